//! BF16 weights on a [`Bf16Unit`]. Activations are rounded to BF16, and one token takes the same path as many, so
//! results still do not depend on the step size.

use half::bf16;

use super::Operands;
use crate::simd::{LANES, prefetch_range};
use crate::units::{Bf16Unit, PanelPairs, TokenVectors, UNIT_PAIRS, UNIT_TOKENS};

const CHUNK_COLS: usize = 2 * UNIT_PAIRS;

/// The chunks of activations that are rounded at once: half of a 32 KB L1.
const SLICE_CHUNKS: usize = 16;

pub(super) fn run(unit: &dyn Bf16Unit, operands: Operands<'_>) {
    let Operands { weights, input, mut out, .. } = operands;
    let input = input.cast::<f32>();
    let mut rounded = [TokenVectors([[0; LANES]; UNIT_TOKENS]); SLICE_CHUNKS];
    unit.session(&mut || {
        for first_token in (0..input.rows()).step_by(UNIT_TOKENS) {
            let tokens = UNIT_TOKENS.min(input.rows() - first_token);
            for first_col in (0..input.cols()).step_by(SLICE_CHUNKS * CHUNK_COLS) {
                let cols = first_col..input.cols().min(first_col + SLICE_CHUNKS * CHUNK_COLS);
                for token in 0..tokens {
                    for (values, chunk) in
                        input.row(first_token + token)[cols.clone()].chunks(CHUNK_COLS).zip(&mut rounded)
                    {
                        chunk.0[token] = round(values);
                    }
                }
                for panel in 0..weights.panels() {
                    let features = panel * LANES..weights.rows().min((panel + 1) * LANES);
                    let mut sums = TokenVectors([[0.0; LANES]; UNIT_TOKENS]);
                    for token in (0..tokens).filter(|_| first_col > 0) {
                        sums.0[token][..features.len()]
                            .copy_from_slice(&out.row(first_token + token)[features.clone()]);
                    }
                    let bytes = &weights.panel(panel)[2 * LANES * cols.start..2 * LANES * cols.end.next_multiple_of(2)];
                    prefetch_range(bytes.as_ptr().wrapping_add(weights.panel_bytes()), bytes.len());
                    // SAFETY: this is within the session.
                    unsafe { accumulate(unit, bytes, &rounded, tokens, &mut sums) };
                    for token in 0..tokens {
                        out.row(first_token + token)[features.clone()]
                            .copy_from_slice(&sums.0[token][..features.len()]);
                    }
                }
            }
        }
    });
}

/// To the nearest BF16, with zeros after the last.
fn round(values: &[f32]) -> [u32; LANES] {
    let mut halves = [0u16; CHUNK_COLS];
    for (half, &value) in halves.iter_mut().zip(values) {
        *half = bf16::from_f32(value).to_bits();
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
