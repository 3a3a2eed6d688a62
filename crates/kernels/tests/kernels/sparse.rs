//! Pruning, and matmul with weights that are held by column.

use corewise_kernels::{
    ColumnLayout, Columns, DType, INPUT_SPLITS, Isa, Rows, RowsMut, SPARSE_TOKENS, ScatteredColumns, prune,
    sparse_matmul, sum_parts,
};
use proptest::prelude::*;

use crate::guarded::Guarded;
use crate::matmul::Input;
use crate::support::{Random, assert_near, bits, cases, decode, isas};

fn dtypes() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|&dtype| ColumnLayout::new(dtype, 1, 256).is_some())
}

/// Only the columns that some token needs.
struct Needed<'a>(Vec<Option<&'a [u8]>>);

impl ScatteredColumns for Needed<'_> {
    fn column(&self, index: usize) -> Option<&[u8]> {
        self.0[index]
    }
}

/// Checks the product against the oracle, and that no way of cutting it changes its bits.
fn check(isa: Isa, dtype: DType, stored: &[u8], values: &[f32], cols: usize, random: &mut Random) {
    let weights = decode(dtype, stored);
    let (features, tokens) = (weights.len() / cols, values.len() / cols);
    let layout = ColumnLayout::new(dtype, features, cols).unwrap();
    let mut bytes = Guarded::filled(layout.bytes(), 0);
    for (index, piece) in stored.chunks(ColumnLayout::PIECE_ROWS * stored.len() / features).enumerate() {
        layout.pack(index * ColumnLayout::PIECE_ROWS, &Guarded::copy(piece), &mut bytes);
    }
    let (input, mut scratch) =
        (Input::new(isa, dtype.activation_type(), values, cols), Guarded::filled(layout.scratch_len(), f32::NAN));
    let mut whole = Guarded::filled(tokens * features, f32::NAN);
    let out = RowsMut::new(&mut whole, features);
    sparse_matmul(isa, Columns::new(layout, &bytes), (0, 0..INPUT_SPLITS), input.rows(), out, &mut scratch);

    let largest = |w: &[f32]| w.iter().fold(0.0, |most, w| w.abs().max(most));
    for token in [0, tokens / 2, tokens - 1] {
        let x = input.decoded(token);
        for (feature, w) in weights.chunks(cols).enumerate() {
            let want = w.iter().zip(&x).map(|(&w, &x)| f64::from(w) * f64::from(x)).sum();
            // A block's offset and its quants are summed apart, so rounding goes by the block's largest weight.
            let blocks = w.chunks(dtype.block_len()).zip(x.chunks(dtype.block_len()));
            let size: f32 = blocks.map(|(w, x)| largest(w) * x.iter().map(|x| x.abs()).sum::<f32>()).sum();
            let tolerance = f64::from(size * f32::EPSILON) * (4.0 + (cols / dtype.block_len()) as f64).sqrt() * 2.0;
            assert_near(whole[token * features + feature], want, tolerance, format_args!("{isa} {dtype}"));
        }
    }

    let (scales, columns) = bytes.split_at(layout.scale_bytes());
    let needed = |(col, bytes)| values.iter().skip(col).step_by(cols).any(|&x: &f32| x != 0.0).then_some(bytes);
    let needed = Needed(columns.chunks(layout.column_bytes()).enumerate().map(needed).collect());
    for height in [1 + random.below(SPARSE_TOKENS), tokens] {
        let (parts, width) = (1 << random.below(4), ColumnLayout::GRANULE * (1 + random.below(9)));
        let mut partial = Guarded::filled(parts * whole.len(), f32::NAN);
        let mut out = RowsMut::new(&mut partial, parts * features);
        for (row, col) in (0..tokens).step_by(height).flat_map(|r| (0..features).step_by(width).map(move |c| (r, c))) {
            for part in 0..parts {
                let (rows, len) = (row..tokens.min(row + height), width.min(features - col));
                let (first, splits) = (part * features + col, INPUT_SPLITS / parts);
                let (weights, share) =
                    (Columns::scattered(layout, scales, &needed), (col, part * splits..(part + 1) * splits));
                let tile_input = input.rows().slice(rows.clone(), 0..input.rows().cols());
                sparse_matmul(isa, weights, share, tile_input, out.slice(rows, first..first + len), &mut scratch);
            }
        }
        let mut tiled = Guarded::filled(whole.len(), f32::NAN);
        sum_parts(parts, features, Rows::new(&partial, parts * features), RowsMut::new(&mut tiled, features));
        assert!(bits(&tiled) == bits(&whole), "{isa} {dtype} in {parts} parts of {height} x {width}");
    }
}

proptest! {
    #![proptest_config(cases(6))]

    #[test]
    fn sparse_matmul_matches_the_oracle_in_any_tiles(seed: u64, features in 1..700usize, len in 1..2400usize, more in 1..5usize) {
        let mut random = Random(seed);
        // Either many rows or many columns, to stay quick.
        let (features, len) = if seed.is_multiple_of(2) { (features, 1 + len / 5) } else { (1 + features / 10, len) };
        for dtype in dtypes() {
            let (cols, density) = (len.next_multiple_of(dtype.block_len()), 1 + random.below(16));
            let stored = random.weights(dtype, features * cols, Random::any_byte);
            let mut values = random.floats((SPARSE_TOKENS + more) * cols, 30.0);
            values.iter_mut().filter(|_| random.below(16) >= density).for_each(|x| *x = 0.0);
            isas().iter().for_each(|&isa| check(isa, dtype, &stored, &values, cols, &mut random));
        }
    }
}

#[test]
fn the_largest_codes_and_inputs_overflow_no_sum() {
    let mut random = Random(5);
    let extreme: fn(&mut Random) -> u8 = |random| [0x80, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f][random.below(8)];
    let low: fn(&mut Random) -> u8 = |random| [0, 0, 0, 0, 0, 0, 0, 0x80, 0x21][random.below(9)];
    for (dtype, byte) in
        dtypes().filter(|dtype| dtype.block_len() > 1).flat_map(|dtype| [(dtype, extreme), (dtype, low)])
    {
        let stored = random.weights(dtype, 64 * 256, byte);
        let sizes = (0..=SPARSE_TOKENS).map(|token| if token == 0 { 1.0 } else { -1.0 });
        let values: Vec<f32> = sizes.flat_map(|size| [size; 256]).collect();
        isas().iter().for_each(|&isa| check(isa, dtype, &stored, &values, 256, &mut random));
    }
}

#[test]
fn columns_take_hardly_more_room_than_the_file() {
    assert_eq!(dtypes().count(), 12);
    for dtype in dtypes() {
        let (held, stored) =
            (ColumnLayout::new(dtype, 1536, 512).unwrap().bytes(), dtype.row_bytes(1536 * 512).unwrap());
        assert!((stored..=stored * 104 / 100).contains(&held), "{dtype}: {held} of {stored}");
    }
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn pruning_keeps_what_a_stable_sort_puts_first(seed: u64, len in 1..300usize, has_ties: bool, has_priorities: bool) {
        let mut random = Random(seed);
        let (keep, mut values) = (1 + random.below(len), random.floats(2 * len, 3.0));
        if has_ties {
            values.iter_mut().for_each(|x| *x = x.round());
        }
        values[random.below(len)] = [f32::NAN, f32::NEG_INFINITY, f32::MIN_POSITIVE / 2.0, -0.0][random.below(4)];
        let priorities: Vec<f32> = (0..len).map(|_| if has_priorities { [0.25, 0.5, 1.0][random.below(3)] } else { 1.0 }).collect();

        let mut want = vec![0.0; values.len()];
        for (row, want) in values.chunks(len).zip(want.chunks_mut(len)) {
            let mut order: Vec<usize> = (0..len).collect();
            order.sort_by(|&a, &b| (row[b] * priorities[b]).abs().total_cmp(&(row[a] * priorities[a]).abs()));
            order[..keep].iter().for_each(|&index| want[index] = row[index]);
        }
        for &isa in isas() {
            let (input, mut got) = (Guarded::copy(&values), Guarded::filled(values.len(), 7.0));
            prune(isa, keep, has_priorities.then_some(&priorities), Rows::new(&input, len), RowsMut::new(&mut got, len));
            assert_eq!(bits(&got), bits(&want), "{isa}");
        }
    }
}

#[test]
#[should_panic(expected = "bad features")]
fn a_first_feature_that_wraps_is_refused() {
    let layout = ColumnLayout::new(DType::F32, 64, 1).unwrap();
    let (bytes, mut out, mut scratch) = (vec![0; layout.bytes()], [0.0; 64], vec![0.0; layout.scratch_len()]);
    let (weights, input) = (Columns::new(layout, &bytes), Rows::new(&[1.0f32], 1).cast());
    sparse_matmul(Isa::best(), weights, (usize::MAX - 63, 0..8), input, RowsMut::new(&mut out, 64), &mut scratch);
}

#[test]
#[should_panic(expected = "too large")]
fn a_size_that_wraps_is_refused() {
    ColumnLayout::new(DType::F32, 1 << (usize::BITS - 1), 1);
}
