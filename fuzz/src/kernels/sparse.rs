//! Pruned inputs times a matrix that is held by column.

use corewise_kernels::{ColumnLayout, Columns, DType, INPUT_SPLITS, Rows, RowsMut, prune, quantize, sparse_matmul};

use super::{decode, isas, largest_term};
use crate::input::Input;

pub(super) fn multiply(input: &mut Input<'_>) {
    let (dtype, features, tokens) = (input.pick(DType::ALL), 1 + 3 * input.below(200), 1 + input.below(24));
    let cols = (1 + 2 * input.below(256)).next_multiple_of(dtype.block_len());
    let Some(layout) = ColumnLayout::new(dtype, features, cols) else { return };
    let (keep, size, token) = (1 + input.below(cols), input.pick(&[0.0, 1e-20, 1.0, 6e4]), input.below(tokens));
    let values = if size == 0.0 { input.any_floats(tokens * cols) } else { input.floats(tokens * cols, size) };
    let (stored, mut packed) = (input.bytes(dtype.row_bytes(features * cols).unwrap()), vec![0; layout.bytes()]);
    layout.pack(0, &stored, &mut packed);
    let (element, weights, scratch) =
        (dtype.activation_type(), Columns::new(layout, &packed), &mut vec![0.0; layout.scratch_len()]);

    for isa in isas() {
        let (mut pruned, words) = (vec![0.0; values.len()], element.row_bytes(cols) / 4);
        prune(isa, keep, None, Rows::new(&values, cols), RowsMut::new(&mut pruned, cols));
        assert!(pruned.chunks(cols).all(|row| row.iter().filter(|&&x| x != 0.0).count() <= keep));
        let (mut rounded, mut out, mut alone) =
            (vec![0u32; tokens * words], vec![0.0; tokens * features], vec![0.0; features]);
        quantize(isa, element, Rows::new(&pruned, cols), RowsMut::new(&mut rounded, words).cast());
        let rounded = Rows::new(&rounded, words).cast();
        sparse_matmul(isa, weights, (0, 0..INPUT_SPLITS), rounded, RowsMut::new(&mut out, features), scratch);
        let one_token = rounded.slice(token..token + 1, 0..rounded.cols());
        sparse_matmul(isa, weights, (0, 0..INPUT_SPLITS), one_token, RowsMut::new(&mut alone, features), scratch);

        let mut x = vec![0.0; cols];
        element.decode(rounded.row(token), &mut x);
        for (feature, row) in stored.chunks(stored.len() / features).enumerate().step_by(37) {
            let want: f64 = decode(dtype, row).iter().zip(&x).map(|(&w, &x)| f64::from(w) * f64::from(x)).sum();
            let blocks = row.chunks(dtype.block_bytes()).zip(x.chunks(dtype.block_len()));
            let size: f64 =
                blocks.map(|(w, x)| largest_term(dtype, w) * x.iter().map(|&x| f64::from(x.abs())).sum::<f64>()).sum();
            // A weight that is not finite shows only if its column is read.
            if want.is_finite() && size < 1e37 {
                let tolerance = (size * f64::from(f32::EPSILON) + 1e-30) * (8 + cols / dtype.block_len()) as f64;
                let got = out[token * features + feature];
                assert!(
                    (f64::from(got) - want).abs() <= tolerance,
                    "{isa} {dtype}: got {got}, want {want} within {tolerance}"
                );
                assert!(got == alone[feature], "{isa} {dtype}: one token differs from {tokens}");
            }
        }
    }
}
