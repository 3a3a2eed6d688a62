//! Float activations times F32, F16 or BF16 weights, which are widened in registers as they are read. Each output is one
//! chain of multiply-adds from left to right.

use std::marker::PhantomData;
use std::ops::Range;

use super::reading::MAX_STREAMS;
use super::{Operands, Reading, plain_sliced, store_sums};
use crate::format::{PanelBlock, Plain};
use crate::isa::SimdKernel;
use crate::simd::{Simd, VECTOR_BYTES, afresh};
use crate::{Packed, Rows, RowsMut};

/// From this many tokens on, it pays to share one widening of the weights, except on Zen 5 with AVX-512.
const SLICED_FROM: usize = 48;

pub(super) struct Matmul<'a, F>(Operands<'a>, PhantomData<F>);

impl<'a, F> Matmul<'a, F> {
    pub(super) fn new(operands: Operands<'a>) -> Self {
        Self(operands, PhantomData)
    }
}

impl<F: Plain> SimdKernel for Matmul<'_, F> {
    type Output = ();

    /// Only other streams and other tokens can hide the latency of a chain. The constant conditions keep tiles that have
    /// no registers from being compiled.
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        match (self.0.input.rows(), self.0.reading) {
            (1, Reading::Several) => stream::<S, F, MAX_STREAMS, 1>(s, self.0),
            (1, Reading::Single) => stream::<S, F, 1, 1>(s, self.0),
            (1, Reading::Distant) => stream::<S, F, 2, 1>(s, self.0),
            (..SLICED_FROM, _) | (_, Reading::Distant) if const { S::ACCUMULATORS >= 16 } => {
                stream::<S, F, 2, 8>(s, self.0)
            }
            (2, _) if const { S::ACCUMULATORS >= 6 } => stream::<S, F, 2, 2>(s, self.0),
            (..SLICED_FROM, _) if const { S::ACCUMULATORS >= 6 } => stream::<S, F, 1, 4>(s, self.0),
            _ => plain_sliced::run::<S, F>(s, self.0),
        }
    }
}

/// Each stream is a run of panels, and the streams advance together. Tokens pass over them `TALLEST` at a time.
#[inline(always)]
fn stream<S: Simd, F: Plain, const STREAMS: usize, const TALLEST: usize>(s: S, operands: Operands<'_>) {
    let Operands { weights, input, mut out, reading } = operands;
    let (input, stream_len) = (input.cast::<f32>(), weights.panels().div_ceil(STREAMS));
    let once = input.rows() <= TALLEST;
    for step in 0..stream_len {
        let panels = std::array::from_fn(|stream| stream * stream_len + step);
        for first in (0..input.rows()).step_by(TALLEST) {
            let tokens = first..input.rows().min(first + TALLEST);
            let pass = Pass::<S, STREAMS> { s, reading, once, weights: &weights, panels, input };
            match tokens.len() {
                ..=2 if const { TALLEST > 2 } => pass.run::<F, 2>(tokens, &mut out),
                ..=4 if const { TALLEST > 4 } => pass.run::<F, 4>(tokens, &mut out),
                _ => pass.run::<F, TALLEST>(tokens, &mut out),
            }
        }
    }
}

/// A pass over a panel of each stream.
struct Pass<'a, S, const STREAMS: usize> {
    s: S,
    reading: Reading,
    /// Whether it is the only one.
    once: bool,
    weights: &'a Packed<'a>,
    panels: [usize; STREAMS],
    input: Rows<'a, f32>,
}

impl<S: Simd, const STREAMS: usize> Pass<'_, S, STREAMS> {
    /// Where `tokens` or the matrix's panels run out, the last one stands in again.
    #[inline(always)]
    fn run<F: Plain, const TOKENS: usize>(self, tokens: Range<usize>, out: &mut RowsMut<'_, f32>) {
        let Self { s, reading, once, weights, panels, input } = self;
        let mut tile = Tile { s, panels: [std::ptr::null(); STREAMS], tokens: [std::ptr::null(); TOKENS] };
        for (start, panel) in tile.panels.iter_mut().zip(panels) {
            *start = weights.panel(panel.min(weights.panels() - 1)).as_ptr();
        }
        for (start, token) in tile.tokens.iter_mut().zip(tokens.start..) {
            *start = input.row(token.min(tokens.end - 1))[..weights.cols()].as_ptr();
        }

        let (cols, lead) = (weights.cols(), reading.lead_bytes(STREAMS));
        // In a function of its own, the loop has registers for all its pointers.
        let sums = s.enter(
            #[inline(always)]
            move || {
                let (line_len, mut sums) = (const { line_len::<F>() }, [[s.splat(0.0); STREAMS]; TOKENS]);
                let lines = cols / line_len;
                for line in 0..lines {
                    for start in tile.panels {
                        reading.prefetch(s, start.wrapping_add(lead + line * VECTOR_BYTES), once);
                    }
                    // SAFETY: each panel is one of the matrix, and each token was cut to its columns above.
                    unsafe { tile.add_line::<F>(line, line_len, &mut sums) };
                }
                // SAFETY: likewise.
                unsafe { tile.add_line::<F>(lines, cols % line_len, &mut sums) };
                sums
            },
        );
        for token in 0..TOKENS {
            if token < tokens.len() {
                for stream in 0..STREAMS {
                    store_sums(s, out.row(tokens.start + token), panels[stream], sums[token][stream]);
                }
            }
        }
    }
}

/// The columns in one cache line of a panel.
const fn line_len<F: Plain>() -> usize {
    VECTOR_BYTES / F::LAYOUT.panel_bytes() * F::LAYOUT.len
}

/// Where the operands of a register tile start.
struct Tile<S, const STREAMS: usize, const TOKENS: usize> {
    s: S,
    panels: [*const u8; STREAMS],
    tokens: [*const f32; TOKENS],
}

impl<S: Simd, const STREAMS: usize, const TOKENS: usize> Tile<S, STREAMS, TOKENS> {
    /// Adds the products with the first `len` columns in one cache line of each panel.
    ///
    /// # Safety
    /// Each panel and each token has those columns.
    #[inline(always)]
    unsafe fn add_line<F: Plain>(&self, line: usize, len: usize, sums: &mut [[S::F; STREAMS]; TOKENS]) {
        let s = self.s;
        for col in 0..len {
            let offset = line * VECTOR_BYTES + col / F::LAYOUT.len * F::LAYOUT.panel_bytes();
            let mut weights = [s.splat(0.0); STREAMS];
            for stream in 0..STREAMS {
                // SAFETY: the caller promises this column, and so its block.
                let block = unsafe { PanelBlock::<S, F>::new(s, self.panels[stream].add(offset)) };
                weights[stream] = F::unpack(block, col % F::LAYOUT.len);
            }
            for token in 0..TOKENS {
                // With few registers, loads that the optimiser has moved up would push the sums out.
                let start = if const { S::ACCUMULATORS < 16 && TOKENS > 2 } {
                    afresh(self.tokens[token].cast()).cast()
                } else {
                    self.tokens[token]
                };
                // SAFETY: the caller promises this column.
                let x = s.splat(unsafe { start.add(line * const { line_len::<F>() } + col).read() });
                for stream in 0..STREAMS {
                    sums[token][stream] = s.mul_add(weights[stream], x, sums[token][stream]);
                }
            }
        }
    }
}
