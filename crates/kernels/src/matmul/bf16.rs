//! BF16 weights on a [`Bf16Unit`]. Activations are rounded to BF16, and one token takes the same path as many, so
//! results still do not depend on the step size.

use std::ops::Range;

use super::Operands;
use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd, prefetch_range};
use crate::units::{Bf16Unit, PanelPairs, TokenVectors, UNIT_PAIRS, UNIT_TOKENS};
use crate::{Isa, Rows};

const CHUNK_COLS: usize = 2 * UNIT_PAIRS;

/// The chunks of activations that are rounded at once: half of a 32 KB L1.
const SLICE_CHUNKS: usize = 16;

/// A slice of columns at a time, so that its weights come from memory once, and from L2 for the later tokens.
pub(super) fn run(isa: Isa, unit: &dyn Bf16Unit, operands: Operands<'_>) {
    let Operands { weights, input, mut out, .. } = operands;
    let input = input.cast::<f32>();
    let mut rounded = [TokenVectors([[0; LANES]; UNIT_TOKENS]); SLICE_CHUNKS];
    let mut sums = TokenVectors([[0.0; LANES]; UNIT_TOKENS]);
    let runs = |len: usize, step: usize| (0..len).step_by(step).map(move |first| first..len.min(first + step));
    unit.session(&mut || {
        for cols in runs(input.cols(), SLICE_CHUNKS * CHUNK_COLS) {
            for tokens in runs(input.rows(), UNIT_TOKENS) {
                isa.run(Round(input.slice(tokens.clone(), cols.clone()), &mut rounded));
                for (panel, features) in runs(weights.rows(), LANES).enumerate() {
                    for (sums, token) in sums.0.iter_mut().zip(tokens.clone()) {
                        *sums = [0.0; LANES];
                        if cols.start > 0 {
                            copy(&out.row(token)[features.clone()], &mut sums[..features.len()]);
                        }
                    }
                    let bytes = &weights.panel(panel)[bytes_of(&cols)];
                    if tokens.start == 0 {
                        prefetch_range(bytes.as_ptr().wrapping_add(weights.panel_bytes()), bytes.len());
                    }
                    // SAFETY: this is within the session.
                    unsafe { accumulate(unit, bytes, &rounded, tokens.len(), &mut sums) };
                    for (sums, token) in sums.0.iter().zip(tokens.clone()) {
                        copy(&sums[..features.len()], &mut out.row(token)[features.clone()]);
                    }
                }
            }
        }
    });
}

/// Where a panel has these columns.
fn bytes_of(cols: &Range<usize>) -> Range<usize> {
    2 * LANES * cols.start..2 * LANES * cols.end.next_multiple_of(2)
}

/// A whole vector is copied without a call.
#[inline(always)]
fn copy(from: &[f32], to: &mut [f32]) {
    match (from.first_chunk::<LANES>(), to.first_chunk_mut()) {
        (Some(from), Some(to)) => *to = *from,
        _ => to.copy_from_slice(from),
    }
}

/// Rounds each token's values to the nearest BF16, with zeros after the last.
struct Round<'a>(Rows<'a, f32>, &'a mut [TokenVectors<u32>; SLICE_CHUNKS]);

impl SimdKernel for Round<'_> {
    type Output = ();

    /// The compiler vectorises it.
    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for token in 0..self.0.rows() {
            let (whole, rest) = self.0.row(token).as_chunks::<CHUNK_COLS>();
            for (values, chunk) in whole.iter().zip(&mut *self.1) {
                chunk.0[token] = round(values);
            }
            if !rest.is_empty() {
                let mut padded = [0.0; CHUNK_COLS];
                padded[..rest.len()].copy_from_slice(rest);
                self.1[whole.len()].0[token] = round(&padded);
            }
        }
    }
}

/// Ties go to even, and a NaN stays one.
#[inline(always)]
fn round(values: &[f32; CHUNK_COLS]) -> [u32; LANES] {
    let mut halves = [0u16; CHUNK_COLS];
    for (half, value) in halves.iter_mut().zip(values) {
        let bits = value.to_bits();
        let rounded = if value.is_nan() { bits | 0x40_0000 } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
        *half = (rounded >> 16) as u16;
    }
    bytemuck::cast(halves)
}

/// Fills up a last, partial chunk of weights with zeros.
///
/// # Safety
/// It runs within a session of the unit.
unsafe fn accumulate(
    unit: &dyn Bf16Unit,
    weights: &[u8],
    activations: &[TokenVectors<u32>],
    tokens: usize,
    sums: &mut TokenVectors<f32>,
) {
    let (whole, rest) = weights.as_chunks();
    // SAFETY: the caller promises the session.
    unsafe { unit.accumulate(whole, activations, tokens, sums) };
    if !rest.is_empty() {
        let mut padded: PanelPairs = [0; _];
        padded[..rest.len()].copy_from_slice(rest);
        // SAFETY: likewise.
        unsafe { unit.accumulate(&[padded], &activations[whole.len()..], tokens, sums) };
    }
}

#[cfg(test)]
mod tests {
    use half::bf16;

    #[test]
    fn rounding_is_that_of_the_half_crate() {
        for high in 0..=u32::from(u16::MAX) {
            let values =
                [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff, 0x1234, 0xabcd].map(|low| f32::from_bits(high << 16 | low));
            let values = bytemuck::cast([values; 4]);
            let rounded: [u16; 32] = bytemuck::cast(super::round(&values));
            assert_eq!(rounded, values.map(|value| bf16::from_f32(value).to_bits()));
        }
    }
}
