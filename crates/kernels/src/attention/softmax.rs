//! The running state of one query's online softmax, and the merging of splits.
//!
//! A state is whole vectors: the weighted sum of values, then the sum of weights spread over 16 lanes, then the
//! largest score so far in every lane. All weights are relative to that score.

use super::tile::Line;
use super::{AttentionSpec, KV_SPLITS};
use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd};
use crate::view::assert_shape;
use crate::{Isa, Rows, RowsMut};

/// The largest score of a state that has seen no key. It is finite, so that two such states differ by 0 and not NaN.
const NO_SCORE: f32 = -1e30;

pub(super) fn state_len(head_dim: usize) -> usize {
    head_dim.next_multiple_of(LANES) + 2 * LANES
}

#[inline(always)]
pub(super) fn reset(state: &mut [f32]) {
    let (sums, largest) = state.split_at_mut(state.len() - LANES);
    sums.fill(0.0);
    largest.fill(NO_SCORE);
}

/// The state of a query that has seen only its sink.
#[inline(always)]
pub(super) fn reset_to_sink(state: &mut [f32], sink: f32) {
    let (sums, largest) = state.split_at_mut(state.len() - LANES);
    sums.fill(0.0);
    sums[sums.len() - LANES] = 1.0;
    largest.fill(sink);
}

/// `e^x` for `x` up to 0, within 2e-7 of it, in two thirds of the instructions of [`Simd::exp`]. It too is exactly 1 at 0
/// and exactly 0 below -88.
#[inline(always)]
pub(super) fn weight<S: Simd>(s: S, x: S::F) -> S::F {
    // Adding it rounds to an integer, and leaves that integer's biased exponent in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    // Of the polynomials that start with 1, this is the closest to `2^x` from -1/2 to 1/2.
    #[allow(clippy::approx_constant, reason = "the fit is near the Taylor series")]
    const SERIES: [f32; 6] = [1.3264728e-3, 9.671514e-3, 5.5507336e-2, 2.4022242e-1, 6.93147e-1, 1.0];

    let (x, log2_e) = (s.max(s.splat(-88.0), x), s.splat(std::f32::consts::LOG2_E));
    let rounded = s.mul_add(x, log2_e, s.splat(ROUNDER));
    let rest = s.mul_add(x, log2_e, s.sub(s.splat(ROUNDER), rounded));
    let mut series = s.splat(SERIES[0]);
    for coefficient in &SERIES[1..] {
        series = s.mul_add(series, rest, s.splat(*coefficient));
    }
    s.mul(series, s.bits_float(s.shl(s.float_bits(rounded), 23)))
}

/// Turns each query's `scores` into weights and counts them in its state. Returns the factors by which the states' sums
/// of values must shrink, now that the largest scores may have grown.
#[inline(always)]
pub(super) fn absorb<S: Simd, const ROWS: usize>(s: S, states: &mut [f32], scores: &mut [Line; ROWS]) -> [f32; LANES] {
    let len = states.len() / ROWS;
    let (mut largest, mut growth) = ([0.0; ROWS], [0.0; LANES]);
    for row in 0..ROWS {
        let before = states[(row + 1) * len - 1];
        let mut lanes = s.splat(before);
        for run in scores[row].as_chunks::<LANES>().0 {
            lanes = s.max(s.read(run), lanes);
        }
        largest[row] = s.reduce_max(lanes);
        growth[row] = before - largest[row];
    }
    let shrink = s.to_array(weight(s, s.read(&growth)));
    for row in 0..ROWS {
        let tail = states[..(row + 1) * len].last_chunk_mut::<{ 2 * LANES }>().expect("a state ends so");
        let mut sum = s.mul(s.read(tail), s.splat(shrink[row]));
        for run in scores[row].as_chunks_mut::<LANES>().0 {
            let weights = weight(s, s.sub(s.read(run), s.splat(largest[row])));
            s.write(run, weights);
            sum = s.add(sum, weights);
        }
        s.write(tail, sum);
        s.write(&mut tail[LANES..], s.splat(largest[row]));
    }
    shrink
}

/// Adds the next split's state to `merged`.
#[inline(always)]
pub(super) fn merge<S: Simd>(s: S, merged: &mut [f32], split: &[f32]) {
    let at = merged.len() - LANES;
    // A split whose only scores were NaN may have no largest one, but it has a NaN in some lane of its weights.
    if split[at] == NO_SCORE && s.reduce_add(s.read(&split[at - LANES..])) == 0.0 {
        return;
    }
    let (ours, theirs) = (s.read(&merged[at..]), s.read(&split[at..]));
    let largest = s.max(ours, theirs);
    let (keep, take) = (weight(s, s.sub(ours, largest)), weight(s, s.sub(theirs, largest)));
    for (sums, more) in merged[..at].as_chunks_mut::<LANES>().0.iter_mut().zip(split.as_chunks::<LANES>().0) {
        let sum = s.mul_add(s.read(more), take, s.mul(s.read(sums), keep));
        s.write(sums, sum);
    }
    s.write(&mut merged[at..], largest);
}

/// Writes the weighted mean of the values; zeros if the query saw no key.
#[inline(always)]
pub(super) fn finish<S: Simd>(s: S, state: &[f32], out: &mut [f32]) {
    let total = s.reduce_add(s.read(&state[state.len() - 2 * LANES..]));
    let factor = s.splat(if total == 0.0 { 0.0 } else { total.recip() });
    for (out, sums) in out.chunks_mut(LANES).zip(state.as_chunks::<LANES>().0) {
        s.write(out, s.mul(s.read(sums), factor));
    }
}

/// Finishes attention from what [`attention_splits`](super::attention_splits) wrote. Each row of `splits` holds all
/// the splits of one key/value head, then of the next, for as many heads as `out` has.
///
/// # Panics
/// If the shapes do not fit `spec`, or `scratch` is shorter than [`AttentionSpec::scratch_len`].
pub fn merge_splits(isa: Isa, spec: &AttentionSpec, splits: Rows<'_, f32>, out: RowsMut<'_, f32>, scratch: &mut [f32]) {
    let kv_heads = out.cols() / spec.group_width();
    assert_shape((out.rows(), out.cols()), (splits.rows(), kv_heads * spec.group_width()));
    assert_shape((splits.rows(), splits.cols()), (out.rows(), kv_heads * KV_SPLITS * spec.split_width()));
    isa.run(Merge { spec, splits, out, merged: &mut scratch[..state_len(spec.head_dim)] });
}

struct Merge<'a, 'b> {
    spec: &'a AttentionSpec,
    splits: Rows<'a, f32>,
    out: RowsMut<'b, f32>,
    merged: &'a mut [f32],
}

impl SimdKernel for Merge<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        let (group, len) = (self.spec.group, self.merged.len());
        for row in 0..self.out.rows() {
            for (head, out) in self.out.row(row).chunks_exact_mut(self.spec.head_dim).enumerate() {
                reset(self.merged);
                for split in 0..KV_SPLITS {
                    let index = (head / group * KV_SPLITS + split) * group + head % group;
                    merge(s, self.merged, &self.splits.row(row)[index * len..][..len]);
                }
                finish(s, self.merged, out);
            }
        }
    }
}
