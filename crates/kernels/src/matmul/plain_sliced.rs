//! Many tokens times float weights: a slice of a few panels is widened once, and every token runs against it. Sums are
//! in the order of [`plain`](super::plain).

use std::mem::MaybeUninit;
use std::ops::Range;

use super::ahead::{Ahead, NextSlice};
use super::{Operands, load_sums, store_sums};
use crate::format::{PanelBlock, Plain};
use crate::simd::{LANES, Simd, prefetch};
use crate::{Packed, Rows, RowsMut};

const MAX_PANELS: usize = 2;

/// The columns of a slice. One panel of them fills half of a 32 KB L1. A register tile of two panels is tall enough to
/// be fed from L2.
const SLICE_LEN: usize = 256;

#[repr(align(64))]
struct Slice<S: Simd>([MaybeUninit<S::F>; SLICE_LEN * MAX_PANELS]);

/// The panels of a register tile.
const fn panels<S: Simd>() -> usize {
    if S::ACCUMULATORS >= 16 { MAX_PANELS } else { 1 }
}

#[inline(always)]
pub(super) fn run<S: Simd, F: Plain>(s: S, operands: Operands<'_>) {
    let Operands { weights, input, mut out, reading } = operands;
    let (input, mut slice) = (input.cast::<f32>(), Slice::<S>([MaybeUninit::uninit(); SLICE_LEN * MAX_PANELS]));
    for panel in (0..weights.panels()).step_by(panels::<S>()) {
        for first in (0..weights.cols()).step_by(SLICE_LEN) {
            let cols = first..weights.cols().min(first + SLICE_LEN);
            widen::<S, F>(s, &weights, panel, cols.clone(), &mut slice);
            let byte = |col: usize| col.div_ceil(F::LAYOUT.len) * F::LAYOUT.panel_bytes();
            let steps = input.rows().div_ceil(S::ACCUMULATORS / panels::<S>()) * cols.len().div_ceil(LANES);
            let bytes = byte(cols.start)..byte(cols.end);
            let ahead = NextSlice::new(reading, &weights, panel..panel + panels::<S>(), bytes, steps);
            Pass { s, slice: &slice, cols, panel, input, out: &mut out, ahead }.run();
        }
    }
}

/// Widens `cols` of the panels from `first_panel` on. Where the matrix ends, its last panel stands in again.
#[inline(always)]
fn widen<S: Simd, F: Plain>(s: S, weights: &Packed<'_>, first_panel: usize, cols: Range<usize>, slice: &mut Slice<S>) {
    for p in 0..panels::<S>() {
        let panel = weights.panel((first_panel + p).min(weights.panels() - 1));
        let blocks = panel.chunks_exact(F::LAYOUT.panel_bytes()).skip(cols.start / F::LAYOUT.len);
        for (block, slots) in blocks.zip(slice.0.chunks_exact_mut(F::LAYOUT.len * panels::<S>())) {
            // SAFETY: `block` is one whole block of a panel.
            let block = unsafe { PanelBlock::<S, F>::new(s, block.as_ptr()) };
            for col in 0..F::LAYOUT.len {
                slots[col * panels::<S>() + p].write(F::unpack(block, col));
            }
        }
    }
}

/// The tokens' pass over one widened slice.
struct Pass<'a, 'b, S: Simd> {
    s: S,
    slice: &'a Slice<S>,
    cols: Range<usize>,
    panel: usize,
    input: Rows<'b, f32>,
    out: &'a mut RowsMut<'b, f32>,
    ahead: NextSlice,
}

impl<S: Simd> Pass<'_, '_, S> {
    /// It has a function of its own, which the three formats share.
    fn run(mut self) {
        self.s.enter(
            #[inline(always)]
            move || {
                let mut token = 0;
                if const { S::ACCUMULATORS >= 16 } {
                    self.run_in::<8>(&mut token);
                } else if const { S::ACCUMULATORS >= 6 } {
                    self.run_in::<6>(&mut token);
                }
                if const { S::ACCUMULATORS >= 4 } {
                    self.run_in::<4>(&mut token);
                    self.run_in::<2>(&mut token);
                }
                self.run_in::<1>(&mut token);
            },
        );
    }

    /// Runs as many tiles of `TOKENS` as fit from `token` on.
    #[inline(always)]
    fn run_in<const TOKENS: usize>(&mut self, token: &mut usize) {
        while *token + TOKENS <= self.input.rows() {
            self.register_tile::<TOKENS>(*token);
            *token += TOKENS;
        }
    }

    #[inline(always)]
    fn register_tile<const TOKENS: usize>(&mut self, first: usize) {
        let s = self.s;
        let mut sums = [[s.splat(0.0); MAX_PANELS]; TOKENS];
        let mut tokens = [std::ptr::null::<f32>(); TOKENS];
        for t in 0..TOKENS {
            tokens[t] = self.input.row(first + t)[self.cols.clone()].as_ptr();
            if self.cols.start > 0 {
                for p in 0..panels::<S>() {
                    sums[t][p] = load_sums(s, self.out.row(first + t), self.panel + p);
                }
            }
        }
        let (slice, next_tokens) = (self.slice.0.as_ptr().cast::<S::F>(), TOKENS * self.input.stride());
        let mut ahead = self.ahead.of_panels(panels::<S>());
        for line in (0..self.cols.len()).step_by(LANES) {
            ahead.before_group(s);
            for token in tokens {
                prefetch(token.wrapping_add(line).cast::<u8>().wrapping_add(next_tokens));
            }
            for col in line..self.cols.len().min(line + LANES) {
                for t in 0..TOKENS {
                    // SAFETY: each token's slice was cut to `cols` above.
                    let x = s.splat(unsafe { tokens[t].add(col).read() });
                    for p in 0..panels::<S>() {
                        // SAFETY: `widen` wrote each of `cols` for each panel.
                        let weight = unsafe { slice.add(col * panels::<S>() + p).read() };
                        sums[t][p] = s.mul_add(weight, x, sums[t][p]);
                    }
                }
            }
        }
        self.ahead = ahead;
        for t in 0..TOKENS {
            for p in 0..panels::<S>() {
                store_sums(s, self.out.row(first + t), self.panel + p, sums[t][p]);
            }
        }
    }
}
