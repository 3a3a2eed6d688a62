//! One token or a few times quantised weights, which are unpacked in registers as they stream by.

use super::ahead::Streams;
use super::integer::{MAX_PANELS, activation_bytes, add_block};
use super::reading::MAX_STREAMS;
use super::unpack::{Room, Unpack};
use super::{Operands, Reading, store_sums};
use crate::format::{PanelBlock, Quants};
use crate::simd::{Dot, LANES, Simd, afresh};

/// The most tokens in one pass.
const PASS_TOKENS: usize = 4;

/// The weights that several passes share, which stay in L2 meanwhile.
const SHARED_BYTES: usize = 128 << 10;

/// The most tokens for which streaming beats an unpacked slice. Each pass unpacks again, but a slice has to be stored,
/// and loading from it costs nearly what a mask does. Signed bytes would lie there as two planes, with twice the loads.
pub(super) const fn most_tokens<D: Dot, F: Unpack>() -> usize {
    if !D::STREAMS_SEVERAL {
        1
    } else if F::READ_AHEAD > 0 || F::LAYOUT.packing.is_some() {
        PASS_TOKENS
    } else if F::Quants::SIGNED {
        usize::MAX
    } else {
        2 * PASS_TOKENS
    }
}

/// For up to [`most_tokens`], which make as few and as even passes as the registers allow.
pub(super) fn run<D: Dot, F: Unpack>(dot: D, operands: Operands<'_>) {
    let tokens = operands.input.rows();
    if tokens <= PASS_TOKENS {
        return pass::<D, F>(dot, operands);
    }
    let Operands { weights, input, mut out, reading } = operands;
    let shared_rows = (SHARED_BYTES / (MAX_STREAMS * weights.panel_bytes())).max(1) * MAX_STREAMS * LANES;
    for first_row in (0..weights.rows()).step_by(shared_rows) {
        let (rows, mut first) = (first_row..weights.rows().min(first_row + shared_rows), 0);
        for passes_left in (1..=tokens.div_ceil(PASS_TOKENS)).rev() {
            let own = first..first + (tokens - first).div_ceil(passes_left);
            first = own.end;
            let (input, out) = (input.slice(own.clone(), 0..input.cols()), out.slice(own, rows.clone()));
            pass::<D, F>(dot, Operands { weights: weights.slice(rows.clone()), input, out, reading });
        }
    }
}

/// The constant conditions keep needless copies from being compiled.
fn pass<D: Dot, F: Unpack>(dot: D, operands: Operands<'_>) {
    match operands.input.rows() {
        2 if const { D::STREAMS_SEVERAL } => stream::<D, F, 2, false>(dot, operands),
        3 if const { D::STREAMS_SEVERAL } => stream::<D, F, 3, false>(dot, operands),
        4 if const { D::STREAMS_SEVERAL } => stream::<D, F, 4, false>(dot, operands),
        _ if const { D::Simd::ACCUMULATORS >= 16 } && operands.reading == Reading::Distant => {
            stream::<D, F, 1, true>(dot, operands);
        }
        _ => stream::<D, F, 1, false>(dot, operands),
    }
}

/// Each stream reads its own run of panels from end to end, and the streams take turns of one block. The runs are equally
/// long, so the panels that are left over make a second, narrower pass.
fn stream<D: Dot, F: Unpack, const TOKENS: usize, const DISTANT: bool>(dot: D, operands: Operands<'_>) {
    let Operands { weights, input, mut out, reading } = operands;
    assert_eq!(input.rows(), TOKENS);
    let tokens: [_; TOKENS] = std::array::from_fn(|token| input.cast::<u32>().row(token).as_ptr().cast::<u8>());
    let (panel_bytes, blocks) = (weights.panel_bytes(), weights.cols() / F::LAYOUT.len);
    let mut first = 0;
    while first < weights.panels() {
        let streams = reading.streams().min(weights.panels() - first);
        let stream_len = (weights.panels() - first) / streams;
        let (start, stream_bytes) = (weights.panel(first).as_ptr(), stream_len * panel_bytes);
        let out = &mut out;
        dot.enter(
            #[inline(always)]
            move || {
                let (s, mut room) = (dot.simd(), Room::new());
                let mut ahead = Streams::<TOKENS, DISTANT>::new::<D::Simd>(
                    reading,
                    start,
                    streams,
                    stream_bytes,
                    &F::LAYOUT,
                    F::READ_AHEAD,
                );
                for step in 0..stream_len {
                    let mut totals = [[s.splat(0.0); TOKENS]; MAX_STREAMS];
                    for block in 0..blocks {
                        let mut start = start.wrapping_add(step * panel_bytes + block * F::LAYOUT.panel_bytes());
                        for totals in &mut totals[..streams] {
                            let (mut sums, mut tokens) = ([[s.splat(0.0); MAX_PANELS]; TOKENS], tokens);
                            for t in 0..TOKENS {
                                sums[t][0] = totals[t];
                                tokens[t] = afresh(tokens[t].wrapping_add(block * activation_bytes::<F::Quants>()));
                            }
                            // SAFETY: the panel and the block are within the matrix, and `Operands` promises each token a
                            // block of activations for each block of weights; the cast above checked their alignment.
                            unsafe {
                                let packed = PanelBlock::<_, F>::new(s, start);
                                if const { TOKENS == 1 } {
                                    let weights = F::open(dot, packed, &mut room);
                                    add_block::<D, F::Quants, _, TOKENS>(dot, weights, tokens, &mut sums, &mut ahead);
                                } else {
                                    let weights = F::open_for_loop(dot, packed, &mut room);
                                    add_block::<D, F::Quants, _, TOKENS>(dot, weights, tokens, &mut sums, &mut ahead);
                                }
                            }
                            for t in 0..TOKENS {
                                totals[t] = sums[t][0];
                            }
                            start = start.wrapping_add(stream_bytes);
                        }
                    }
                    for (stream, totals) in totals.iter().enumerate().take(streams) {
                        for (token, &total) in totals.iter().enumerate() {
                            store_sums(s, out.row(token), first + stream * stream_len + step, total);
                        }
                    }
                }
            },
        );
        first += streams * stream_len;
    }
}
