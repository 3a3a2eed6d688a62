//! Quick trials of an ISA on the machine at hand: is it right, and is it faster than another?

use std::ops::Range;
use std::time::{Duration, Instant};

use half::f16;

use super::Isa;
use crate::simd::VECTOR_BYTES;
use crate::units::UNIT_TOKENS;
use crate::{
    AttentionSpec, ColumnLayout, Columns, DType, INPUT_SPLITS, KvHalf, KvHead, KvSlots, KvType, PANEL_ROWS, Packed,
    Pages, Queries, Rows, RowsMut, SPARSE_TOKENS, attention, matmul, prune, quantize, sparse_matmul,
};

/// Compares `isa` with `reference` on every format, in decode and in prefill, and on attention.
pub(super) fn run(isa: Isa, reference: Isa) -> Result<(), String> {
    for &dtype in DType::ALL {
        // Both panels of a register tile and an odd one, and more than one slice. The reference is slow, so it does one
        // token, which has the same bits alone as among others.
        let cols = if dtype.block_len() == 1 { 288 } else { 512 + dtype.block_len() };
        let problem = Problem::new(dtype, 3 * PANEL_ROWS, cols, UNIT_TOKENS + 1);
        let (got, want) = (problem.solve(isa, 0..problem.tokens), problem.solve(reference, 0..1));
        let alone = (0..problem.tokens).flat_map(|token| problem.solve(isa, token..token + 1));
        let tolerance = if dtype == DType::BF16 && isa.rounds_to_bf16() { 2e-2 } else { 1e-4 };
        if !agree(&got, &want, tolerance) || !alone.eq(got.iter().copied()) {
            return Err(format!("its {dtype} matmul disagrees with the scalar one"));
        }
    }
    for dtype in [DType::BF16, DType::Q3_K, DType::Q4_K, DType::Q5_K, DType::Q6_K, DType::Q8_0] {
        if [1, SPARSE_TOKENS + 1]
            .iter()
            .any(|&tokens| !agree(&by_column(isa, dtype, tokens), &by_column(reference, dtype, 1), 1e-4))
        {
            return Err(format!("its sparse {dtype} matmul disagrees with the scalar one"));
        }
    }
    if !agree(&attend(isa), &attend(reference), 1e-4) {
        return Err("its attention disagrees with the scalar one".to_owned());
    }
    Ok(())
}

/// Whichever is faster at a small prefill; `incumbent` unless the difference is clear.
pub(super) fn faster(challenger: Isa, incumbent: Isa) -> Isa {
    let problems = [DType::Q4_K, DType::Q8_0].map(|dtype| Problem::new(dtype, 4 * PANEL_ROWS, 1024, 4 * UNIT_TOKENS));
    let mut best = [Duration::MAX; 2];
    for _ in 0..5 {
        for (isa, best) in [challenger, incumbent].into_iter().zip(&mut best) {
            let start = Instant::now();
            problems.iter().for_each(|problem| drop(std::hint::black_box(problem.solve(isa, 0..problem.tokens))));
            *best = start.elapsed().min(*best);
        }
    }
    if best[0].mul_f32(1.05) < best[1] { challenger } else { incumbent }
}

fn agree(got: &[f32], want: &[f32], tolerance: f32) -> bool {
    let size = want.iter().fold(0.0, |size, x| x.abs().max(size));
    got.iter().zip(want).all(|(got, want)| (got - want).abs() <= tolerance * size)
}

fn noise(index: usize) -> u8 {
    ((index as u32).wrapping_mul(index as u32 | 1).wrapping_mul(0x9e37_79b1) >> 24) as u8
}

/// Multiples of 1/128 from -1 to 1.
fn floats(len: usize) -> Vec<f32> {
    (0..len).map(|index| f32::from(noise(index) as i8) / 128.0).collect()
}

/// The product of pruned tokens with a matrix that is held by column.
fn by_column(isa: Isa, dtype: DType, tokens: usize) -> Vec<f32> {
    let (rows, cols, element) = (PANEL_ROWS, 256, dtype.activation_type());
    let layout = ColumnLayout::new(dtype, rows, cols).expect("the caller's types have columns");
    let (mut stored, mut packed) =
        (vec![0; rows * cols / dtype.block_len() * dtype.block_bytes()], vec![0; layout.bytes()]);
    dtype.encode(&floats(rows * cols), &mut stored);
    layout.pack(0, &stored, &mut packed);

    let (mut pruned, words) = (vec![0.0; tokens * cols], element.row_bytes(cols) / 4);
    prune(isa, cols / 2, None, Rows::new(&floats(tokens * cols), cols), RowsMut::new(&mut pruned, cols));
    let (mut input, mut out) = (vec![0u32; tokens * words], vec![0.0; tokens * rows]);
    quantize(isa, element, Rows::new(&pruned, cols), RowsMut::new(&mut input, words).cast());
    let (weights, input, scratch) =
        (Columns::new(layout, &packed), Rows::new(&input, words).cast(), &mut vec![0.0; layout.scratch_len()]);
    sparse_matmul(isa, weights, (0, 0..INPUT_SPLITS), input, RowsMut::new(&mut out, rows), scratch);
    out
}

struct Problem {
    dtype: DType,
    rows: usize,
    cols: usize,
    tokens: usize,
    packed: Vec<u8>,
    input: Vec<u32>,
}

impl Problem {
    fn new(dtype: DType, rows: usize, cols: usize, tokens: usize) -> Self {
        let (layout, element) = (dtype.info().layout, dtype.activation_type());
        // Any bytes are a packed matrix. Only their exponents need taming.
        let mut packed: Vec<u8> = (0..Packed::size(dtype, rows, cols)).map(noise).collect();
        for block in packed.chunks_exact_mut(layout.panel_bytes()) {
            let (words, rest) = block.split_at_mut(layout.words() * VECTOR_BYTES);
            if layout.has_byte() {
                rest.iter_mut().for_each(|exponent| *exponent = 120 + *exponent % 8);
            } else if layout.halves.is_empty() {
                // Every other byte holds an exponent, or in F32 may as well.
                words.iter_mut().skip(1).step_by(2).for_each(|byte| *byte = (*byte & 0x80) | 0x3e);
            } else {
                for half in rest.as_chunks_mut::<2>().0 {
                    *half = f16::from_f32(f32::from(half[0] as i8) / 128.0).to_le_bytes();
                }
            }
        }
        let mut input = vec![0; tokens * element.row_bytes(cols) / 4];
        let out = RowsMut::new(&mut input, element.row_bytes(cols) / 4).cast();
        quantize(super::scalar(), element, Rows::new(&floats(tokens * cols), cols), out);
        Self { dtype, rows, cols, tokens, packed, input }
    }

    /// The product for the first `tokens`.
    fn solve(&self, isa: Isa, tokens: Range<usize>) -> Vec<f32> {
        let (words, mut out) = (self.input.len() / self.tokens, vec![0.0; tokens.len() * self.rows]);
        let input = Rows::new(&self.input[tokens.start * words..tokens.end * words], words).cast();
        matmul(
            isa,
            Packed::new(self.dtype, self.rows, self.cols, &self.packed),
            input,
            RowsMut::new(&mut out, self.rows),
        );
        out
    }
}

/// Attention, then rounding to bytes and back: between them they use every vector primitive that matmul does not.
fn attend(isa: Isa) -> Vec<f32> {
    let (head_dim, len) = (32, 20);
    let (spec, rows) = (AttentionSpec::new(head_dim, 1), floats(len * head_dim));
    let rows = Rows::new(&rows, head_dim);
    let mut results = Vec::new();
    for kv_type in [KvType::F16, KvType::Q8_0] {
        let [keys, values] = [KvHalf::Keys, KvHalf::Values].map(|half| {
            let mut bytes = vec![0; kv_type.half_bytes(head_dim)];
            KvSlots::new(kv_type, half, head_dim, &mut bytes, 0..len).write(isa, rows);
            bytes
        });
        let (page, mut out) = (|_| KvHead::new(&keys, &values), vec![0.0; len * head_dim]);
        let (queries, pages) = (Queries::new(rows, 0, 0), Pages::new(kv_type, len, &page));
        attention(isa, &spec, queries, pages, RowsMut::new(&mut out, head_dim), &mut vec![0.0; spec.scratch_len()]);
        results.extend(out);
    }
    let (element, mut rounded) = (crate::ActivationType::Q8x32, vec![0.0; head_dim]);
    let mut words = vec![0u32; element.row_bytes(head_dim) / 4];
    quantize(
        isa,
        element,
        rows.slice(0..1, 0..head_dim),
        RowsMut::new(bytemuck::cast_slice_mut(&mut words), element.row_bytes(head_dim)),
    );
    element.decode(bytemuck::cast_slice(&words), &mut rounded);
    results.extend(rounded);
    results
}

#[cfg(test)]
mod tests {
    use super::super::table::{Choice, Row};
    use super::super::{Backend, Status, examine, scalar};
    use super::*;
    use crate::matmul::Reading;
    use crate::simd::portable::Portable;
    use crate::units::{Bf16Unit, PanelPairs, TokenVectors};

    struct DoesNothing;

    impl Bf16Unit for DoesNothing {
        fn session(&self, work: &mut dyn FnMut()) {
            work();
        }

        unsafe fn accumulate(&self, _: &[PanelPairs], _: &[TokenVectors<u32>], _: usize, _: &mut TokenVectors<f32>) {}
    }

    #[test]
    fn a_broken_isa_is_caught_and_named() {
        static HOME: std::sync::OnceLock<Backend> = std::sync::OnceLock::new();
        let detect = || Some(Backend { bf16: Some(&DoesNothing), ..Portable.into() });
        let status = examine(&Row { name: "broken", choice: Choice::Always, proven: false, detect }, &HOME);
        assert!(matches!(status, Status::Failed(problem) if problem.contains("BF16 matmul")));
    }

    /// Each CPU uses one way, so nothing else runs the others here.
    #[test]
    fn every_way_of_reading_gives_the_same_bits() {
        for &dtype in DType::ALL {
            let problem = Problem::new(dtype, 5 * PANEL_ROWS, 512 + dtype.block_len(), 53);
            for (isa, tokens) in Isa::available().flat_map(|isa| [1, 2, 11, 53].map(|tokens| (isa, tokens))) {
                let [several, single, distant] = [Reading::Several, Reading::Single, Reading::Distant].map(|reading| {
                    let backend = Box::leak(Box::new(Backend { reading, ..*isa.backend }));
                    problem.solve(Isa { backend, ..isa }, 0..tokens)
                });
                assert!(several == single && several == distant, "{isa} {dtype}, {tokens} tokens");
            }
        }
    }

    #[test]
    fn every_isa_here_passes() {
        Isa::available().for_each(|isa| assert_eq!(run(isa, scalar()), Ok(()), "{isa}"));
        assert_eq!(Isa::warnings(), []);
    }
}
