//! Float activations times F32, F16 or BF16 weights. Each output is one chain of multiply-adds from left to right.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::ahead::{Ahead, LEAD_BYTES, MAX_STREAMS, NextSlice, Reading};
use super::{Operands, load_sums, store_sums};
use crate::format::{PanelBlock, Plain};
use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd, VECTOR_BYTES, prefetch};
use crate::{Packed, Rows, RowsMut};

const MAX_PANELS: usize = 2;

/// The most vectors in a widened slice.
const SLICE_VECTORS: usize = 512;

#[repr(align(64))]
struct Slice<S: Simd>([MaybeUninit<S::F>; SLICE_VECTORS]);

/// The panels of a register tile.
const fn panels<S: Simd>() -> usize {
    if S::ACCUMULATORS >= 16 { 2 } else { 1 }
}

/// The columns of a slice. It fills half of a 32 KB L1, unless the register tile is tall enough to be fed from L2 and
/// there are enough tokens to pay for that. Sums are then loaded and stored half as often.
fn slice_len<S: Simd>(tokens: usize) -> usize {
    let vectors = if panels::<S>() > 1 && tokens >= 32 { SLICE_VECTORS } else { SLICE_VECTORS / 2 };
    vectors / panels::<S>()
}

pub(super) struct Matmul<'a, F>(Operands<'a>, PhantomData<F>);

impl<'a, F> Matmul<'a, F> {
    pub(super) fn new(operands: Operands<'a>) -> Self {
        Self(operands, PhantomData)
    }
}

impl<F: Plain> SimdKernel for Matmul<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Operands { weights, input, mut out, reading } = self.0;
        let input = input.cast::<f32>();
        if input.rows() == 1 {
            let (input, out) = (input.row(0), out.row(0));
            return match reading {
                Reading::Single => gemv::<S, F, 1>(s, &weights, input, out),
                Reading::Several => gemv::<S, F, MAX_STREAMS>(s, &weights, input, out),
            };
        }
        let mut slice = Slice::<S>([MaybeUninit::uninit(); SLICE_VECTORS]);
        let slice_len = slice_len::<S>(input.rows());
        for panel in (0..weights.panels()).step_by(panels::<S>()) {
            for first in (0..weights.cols()).step_by(slice_len) {
                let cols = first..weights.cols().min(first + slice_len);
                widen::<S, F>(s, &weights, panel, cols.clone(), &mut slice);
                let byte = |col: usize| col.div_ceil(F::LAYOUT.len) * F::LAYOUT.panel_bytes();
                let passes = input.rows().div_ceil(S::ACCUMULATORS / panels::<S>()) * cols.len().div_ceil(LANES);
                let ahead =
                    NextSlice::new(&weights, panel..panel + panels::<S>(), byte(cols.start)..byte(cols.end), passes);
                Pass { s, slice: &slice, cols, panel, input, out: &mut out, ahead }.run();
            }
        }
    }
}

/// The streams advance together, which also hides the latency of each one's chain.
#[inline(always)]
fn gemv<S: Simd, F: Plain, const STREAMS: usize>(s: S, weights: &Packed<'_>, input: &[f32], out: &mut [f32]) {
    let (panels, block_bytes) = (weights.panels(), F::LAYOUT.panel_bytes());
    // The columns in one cache line of a panel.
    let line_len = VECTOR_BYTES / block_bytes * F::LAYOUT.len;
    let stream_len = panels.div_ceil(STREAMS);
    for step in 0..stream_len {
        let mut streams = [weights.bytes().as_ptr(); STREAMS];
        for (stream, start) in streams.iter_mut().enumerate() {
            *start = start.wrapping_add((stream * stream_len + step).min(panels - 1) * weights.panel_bytes());
        }
        let mut sums = [s.splat(0.0); STREAMS];
        let lines = input.chunks_exact(line_len);
        let (whole, rest) = (lines.len(), lines.remainder());
        for (line, input) in lines.enumerate() {
            // SAFETY: each stream is a panel of the matrix, which has a block for each column of the input.
            unsafe { add_line::<S, F, STREAMS>(s, streams, line, input, &mut sums) };
        }
        // SAFETY: likewise.
        unsafe { add_line::<S, F, STREAMS>(s, streams, whole, rest, &mut sums) };
        for (stream, &sum) in sums.iter().enumerate() {
            store_sums(s, out, stream * stream_len + step, sum);
        }
    }
}

/// Adds the products of `input` with one cache line of each stream.
///
/// # Safety
/// From that line on, each stream has blocks for all of `input`.
#[inline(always)]
unsafe fn add_line<S: Simd, F: Plain, const STREAMS: usize>(
    s: S,
    streams: [*const u8; STREAMS],
    line: usize,
    input: &[f32],
    sums: &mut [S::F; STREAMS],
) {
    for (stream, sum) in streams.into_iter().zip(sums) {
        let start = stream.wrapping_add(line * VECTOR_BYTES);
        s.prefetch_once(start.wrapping_add(LEAD_BYTES));
        for (col, &x) in input.iter().enumerate() {
            // SAFETY: the caller promises this block.
            let block = unsafe { PanelBlock::<S, F>::new(s, start.add(col / F::LAYOUT.len * F::LAYOUT.panel_bytes())) };
            *sum = s.mul_add(F::unpack(block, col % F::LAYOUT.len), s.splat(x), *sum);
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
