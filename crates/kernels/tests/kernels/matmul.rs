//! Matmul and the rounding of its activations.

use corewise_kernels::{ActivationType, DType, Isa, PANEL_ROWS, Packed, Rows, RowsMut, matmul, quantize};
use proptest::prelude::*;

use crate::guarded::Guarded;
use crate::support::{Random, assert_near, bits, cases, decode, isas};

/// Activations as a matmul takes them. They are held as words, for their alignment.
pub(crate) struct Input {
    element: ActivationType,
    cols: usize,
    words: Guarded<u32>,
}

impl Input {
    pub(crate) fn new(isa: Isa, element: ActivationType, values: &[f32], cols: usize) -> Self {
        let mut words = Guarded::filled(values.len() / cols * element.row_bytes(cols) / 4, 0);
        let values = &*Guarded::copy(values);
        quantize(isa, element, Rows::new(values, cols), RowsMut::new(&mut words, element.row_bytes(cols) / 4).cast());
        Self { element, cols, words }
    }

    pub(crate) fn rows(&self) -> Rows<'_, u8> {
        Rows::new(&self.words, self.element.row_bytes(self.cols) / 4).cast()
    }

    pub(crate) fn decoded(&self, row: usize) -> Vec<f32> {
        let mut values = vec![0.0; self.cols];
        self.element.decode(self.rows().row(row), &mut values);
        values
    }
}

/// Checks the product against the oracle, and that cutting it anywhere keeps its bits.
fn check(isa: Isa, dtype: DType, stored: &[u8], values: &[f32], cols: usize, random: &mut Random) {
    let weights = decode(dtype, stored);
    let (features, tokens) = (weights.len() / cols, values.len() / cols);
    let mut bytes = Guarded::filled(Packed::size(dtype, features, cols), 0);
    let packed = Packed::pack(dtype, cols, &Guarded::copy(stored), &mut bytes);
    let input = Input::new(isa, dtype.activation_type(), values, cols);
    let mut whole = Guarded::filled(tokens * features, f32::NAN);
    matmul(isa, packed, input.rows(), RowsMut::new(&mut whole, features));

    for token in 0..tokens {
        let x = input.decoded(token);
        for (feature, w) in weights.chunks(cols).enumerate() {
            let want = w.iter().zip(&x).map(|(&w, &x)| f64::from(w) * f64::from(x)).sum();
            // A block's offset and its quants are summed apart, so rounding goes by the block's largest weight.
            let blocks = w.chunks(dtype.block_len()).zip(x.chunks(dtype.block_len()));
            let largest = |w: &[f32]| w.iter().fold(0.0, |most, w| w.abs().max(most));
            let size: f32 = blocks.map(|(w, x)| largest(w) * x.iter().map(|x| x.abs()).sum::<f32>()).sum();
            let rounding = if dtype == DType::BF16 && isa.rounds_to_bf16() { f64::from(size) / 256.0 } else { 0.0 };
            let tolerance =
                rounding + f64::from(size * f32::EPSILON) * (4.0 + (cols / dtype.block_len()) as f64).sqrt() * 2.0;
            assert_near(whole[token * features + feature], want, tolerance, format_args!("{isa} {dtype}"));
        }
    }

    for height in [1, 2 + random.below(6)] {
        let mut tiled = Guarded::filled(whole.len(), f32::NAN);
        let mut out = RowsMut::new(&mut tiled, features);
        let width = PANEL_ROWS * (1 + random.below(7));
        for (row, col) in (0..tokens).step_by(height).flat_map(|r| (0..features).step_by(width).map(move |c| (r, c))) {
            let (rows, features) = (row..tokens.min(row + height), col..features.min(col + width));
            let tile_input = input.rows().slice(rows.clone(), 0..input.rows().cols());
            matmul(isa, packed.slice(features.clone()), tile_input, out.slice(rows, features));
        }
        assert_eq!(bits(&tiled), bits(&whole), "{isa} {dtype} in tiles of {height} x {width}");
    }
}

proptest! {
    #![proptest_config(cases(12))]

    #[test]
    fn matmul_matches_the_oracle_in_any_tiles(seed: u64, features in 1..150usize, len in 1..1300usize, tokens in 1..60usize) {
        let mut random = Random(seed);
        for &dtype in DType::ALL {
            let cols = len.next_multiple_of(dtype.block_len());
            let stored = random.weights(dtype, features * cols, Random::any_byte);
            let values = random.floats(tokens * cols, 30.0);
            isas().iter().for_each(|&isa| check(isa, dtype, &stored, &values, cols, &mut random));
        }
    }

    #[test]
    fn rounding_errs_by_half_a_step(seed: u64, exponent in -30..30i32) {
        let values = Random(seed).floats(512, 10f32.powi(exponent));
        for (&isa, element) in isas().iter().flat_map(|isa| [(isa, ActivationType::Q8x32), (isa, ActivationType::Q8x256)]) {
            let rounded = Input::new(isa, element, &values, 512).decoded(0);
            for (block, rounded) in values.chunks(element.block_len()).zip(rounded.chunks(element.block_len())) {
                let step = f64::from(block.iter().fold(0.0, |most, x| x.abs().max(most))) / 127.0;
                for (&x, &rounded) in block.iter().zip(rounded) {
                    assert_near(rounded, x.into(), 0.5001 * step, format_args!("{isa} {element:?}"));
                }
            }
        }
    }
}

/// Every quant and scale at an end of its range, against activations that all round to 127 or to -127: what overflows
/// a 16-bit sum, saturates `vpmaddubsw`, or overflows an `f16` sum of activations.
#[test]
fn extremes_do_not_overflow() {
    let mostly: [fn(&mut Random) -> u8; 4] = [
        |r| if r.below(40) == 0 { 0x2c } else { 0xff },
        |r| if r.below(40) == 0 { 0x2c } else { 0x80 },
        |r| if r.below(40) == 0 { 0x2c } else { 0x7f },
        |r| if r.below(40) == 0 { 0x2c } else { 0x00 },
    ];
    let mut random = Random(1);
    let values: Vec<f32> = [6e4, -6e4, 0.0, 1e-38, 6e4].iter().flat_map(|&x| [x; 512]).collect();
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.block_len() > 1) {
        for byte in mostly {
            let stored = random.weights(dtype, 20 * 512, byte);
            isas().iter().for_each(|&isa| check(isa, dtype, &stored, &values, 512, &mut random));
        }
    }
}

/// Its smallest two scales are subnormal, and its largest would be a NaN in the OCP's reading.
#[test]
fn every_mxfp4_exponent_scales_by_its_power_of_two() {
    // The first weight of each row is the smallest step, and the others are zero.
    let stored: Vec<u8> = (0..=255).flat_map(|exponent| [[exponent, 1].as_slice(), &[0; 15]].concat()).collect();
    let want: Vec<f32> = (-128..128).map(|exponent| 2f64.powi(exponent) as f32).collect();
    assert!(decode(DType::MXFP4, &stored).into_iter().step_by(32).eq(want.iter().copied()));

    let mut bytes = vec![0; Packed::size(DType::MXFP4, 256, 32)];
    let packed = Packed::pack(DType::MXFP4, 32, &stored, &mut bytes);
    let mut values = [0.0; 32];
    values[..2].copy_from_slice(&[1.0, 127.0]);
    for &isa in isas() {
        let (input, mut out) = (Input::new(isa, ActivationType::Q8x32, &values, 32), vec![0.0; 256]);
        matmul(isa, packed, input.rows(), RowsMut::new(&mut out, 256));
        assert_eq!(out, want, "{isa}");
    }
}

#[test]
fn a_nan_or_an_infinity_reaches_the_result() {
    for (&isa, &dtype) in isas().iter().flat_map(|isa| DType::ALL.iter().map(move |dtype| (isa, dtype))) {
        let mut bytes = vec![0; Packed::size(dtype, 1, 256)];
        let packed = Packed::pack(dtype, 256, &Random(3).weights(dtype, 256, Random::any_byte), &mut bytes);
        for bad in [f32::NAN, f32::INFINITY] {
            let mut values = [1.0; 256];
            values[77] = bad;
            let mut out = [0.0];
            matmul(
                isa,
                packed,
                Input::new(isa, dtype.activation_type(), &values, 256).rows(),
                RowsMut::new(&mut out, 1),
            );
            assert!(!out[0].is_finite(), "{isa} {dtype} lost a {bad}");
        }
    }
}

#[test]
fn a_matmul_of_no_tokens_writes_nothing() {
    for (&isa, &dtype) in isas().iter().flat_map(|isa| DType::ALL.iter().map(move |dtype| (isa, dtype))) {
        let bytes = vec![0; Packed::size(dtype, 16, 256)];
        let (input, mut out) = (Input::new(isa, dtype.activation_type(), &[1.0; 256], 256), [7.0; 16]);
        let no_tokens = input.rows().slice(0..0, 0..input.rows().cols());
        matmul(isa, Packed::new(dtype, 16, 256, &bytes), no_tokens, RowsMut::new(&mut out, 16).slice(0..0, 0..16));
        assert_eq!(out, [7.0; 16], "{isa} {dtype}");
    }
}

#[test]
#[should_panic(expected = "shapes do not fit")]
fn activations_of_the_wrong_type_are_refused() {
    let bytes = vec![0; Packed::size(DType::Q4_K, 16, 256)];
    let input = Input::new(Isa::best(), ActivationType::F32, &[0.0; 256], 256);
    matmul(Isa::best(), Packed::new(DType::Q4_K, 16, 256, &bytes), input.rows(), RowsMut::new(&mut [0.0; 16], 16));
}
