//! Columns of floats. A sum takes its columns from the left, and adding a product with zero leaves it as it is, so
//! skipping those changes no bit.

use std::mem::MaybeUninit;

use super::Operands;
use super::layout::{CHUNK_ROWS, PANELS};
use crate::DType;
use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd, prefetch, prefetch_range};

/// The columns that one token reads side by side.
const STREAMS: usize = 4;

/// By how many bytes each of them is prefetched ahead.
const LEAD: usize = 512;

/// The columns of a chunk that several tokens widen into L1.
const SLICE_COLS: usize = 64;

/// The most tokens of a register tile, which has two panels.
const MAX_TOKENS: usize = 8;

pub(super) struct Multiply<'a>(pub(super) Operands<'a>);

impl SimdKernel for Multiply<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        if self.0.input.rows() == 1 { sweep(s, self.0) } else { slices(s, self.0) }
    }
}

/// The weights of two panels.
///
/// # Safety
/// `from` is readable for 32 elements.
#[inline(always)]
unsafe fn widen<S: Simd>(s: S, dtype: DType, from: *const u8) -> [S::F; 2] {
    // SAFETY: the caller promises these bytes.
    unsafe {
        match dtype {
            DType::F32 => [s.load_f(from.cast()), s.load_f(from.add(4 * LANES).cast())],
            DType::F16 => [s.load_f16(from), s.load_f16(from.add(2 * LANES))],
            _ => [s.bits_float(s.shl(s.load(from), 16)), s.bits_float(s.and(s.load(from), s.splat_i(!0xffff)))],
        }
    }
}

#[inline(always)]
fn sweep<S: Simd>(s: S, Operands { weights, cols, first, input, mut out, .. }: Operands<'_>) {
    let (dtype, inputs, out) = (weights.layout.dtype(), input.cast::<f32>().row(0), out.row(0));
    let (size, mut kept) = (dtype.block_bytes(), cols.filter(|&col| inputs[col] != 0.0));
    while let Some(col) = kept.next() {
        let mut pass = [(weights.needed_column(col), 0.0); STREAMS];
        for (stream, col) in pass.iter_mut().zip([col].into_iter().chain(&mut kept)) {
            *stream = (weights.needed_column(col), inputs[col]);
        }
        for (index, out) in out.chunks_mut(2 * LANES).enumerate() {
            let (left, right) = out.split_at_mut(out.len().min(LANES));
            let mut sums = [s.read(left), s.read(right)];
            for (column, x) in pass {
                let from = column.wrapping_add((first + index * 2 * LANES) * size);
                prefetch(from.wrapping_add(LEAD));
                // SAFETY: a column is whole chunks, and `Operands` promises that these rows are in one.
                let [a, b] = unsafe { widen(s, dtype, from) };
                sums = [s.mul_add(a, s.splat(x), sums[0]), s.mul_add(b, s.splat(x), sums[1])];
            }
            s.write(left, sums[0]);
            s.write(right, sums[1]);
        }
    }
}

#[inline(always)]
fn slices<S: Simd>(s: S, Operands { weights, cols, first, input, mut out, .. }: Operands<'_>) {
    let (dtype, input, height) =
        (weights.layout.dtype(), input.cast::<f32>(), (S::ACCUMULATORS / 2).clamp(1, MAX_TOKENS));
    let (size, tokens) = (dtype.block_bytes(), input.rows());
    let mut slice = [[MaybeUninit::<[S::F; 2]>::uninit(); SLICE_COLS]; PANELS / 2];
    for start in cols.clone().step_by(SLICE_COLS) {
        let len = SLICE_COLS.min(cols.end - start);
        for col in 0..len {
            let chunk = weights.part_of_column(start + col, first * size);
            for (half, slice) in slice.iter_mut().enumerate() {
                // SAFETY: `Operands` promises that the chunk is within the column.
                slice[col].write(unsafe { widen(s, dtype, chunk.add(half * 2 * LANES * size)) });
            }
        }
        let mut ahead = start + len..weights.layout.cols().min(start + len + SLICE_COLS);
        let per_tile = ahead.len().div_ceil(tokens.div_ceil(height));
        for token in (0..tokens).step_by(height) {
            for col in ahead.by_ref().take(per_tile) {
                prefetch_range(weights.part_of_column(col, first * size), CHUNK_ROWS * size);
            }
            for (half, slice) in slice.iter().enumerate() {
                let (mut sums, mut inputs) = ([[s.splat(0.0); 2]; MAX_TOKENS], [&[][..]; MAX_TOKENS]);
                for t in 0..height {
                    // The last token stands in for those that its tile lacks.
                    let row = (token + t).min(tokens - 1);
                    inputs[t] = &input.row(row)[start..][..len];
                    for p in 0..2 {
                        sums[t][p] = s.read(out.row(row).get((2 * half + p) * LANES..).unwrap_or_default());
                    }
                }
                for col in 0..len {
                    // SAFETY: the first `len` were written above.
                    let [a, b] = unsafe { slice[col].assume_init() };
                    for t in 0..height {
                        let x = s.splat(inputs[t][col]);
                        sums[t] = [s.mul_add(a, x, sums[t][0]), s.mul_add(b, x, sums[t][1])];
                    }
                }
                for t in 0..height {
                    let row = out.row((token + t).min(tokens - 1));
                    for p in 0..2 {
                        s.write(row.get_mut((2 * half + p) * LANES..).unwrap_or_default(), sums[t][p]);
                    }
                }
            }
        }
    }
}
