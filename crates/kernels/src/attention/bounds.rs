//! The bounds of a page's keys, and the scores that they suggest.
//!
//! *Bounds* are the least and the greatest key in every feature, as in Quest, and for each key the quarter of that range
//! in which it lies. The two extremes of 64 keys alone say too little: one key that matches hardly moves them.
//!
//! The extremes come first, as `f16`. Then each panel of 16 slots has a vector for each 16 features, with a lane for each
//! slot. Feature `4 * field + byte` of those is in that byte of the lane, at bit `2 * field`.

use std::marker::PhantomData;

use half::f16;

use super::page_formats::{BLOCK_LEN, Panels, with_page_format};
use super::tile::PAGE_VECTORS;
use super::{KvType, block_scale};
use crate::Isa;
use crate::isa::{DotKernel, SimdKernel};
use crate::quantize::largest_magnitude;
use crate::simd::{Dot, LANES, Simd, VECTOR_BYTES, prefetch};

/// The runs of 16 features whose products fit a narrow partial sum.
const NARROW_RUNS: usize = 8;

/// How many pages ahead of its use a page's bounds are fetched.
pub(super) const FETCHED_AHEAD: usize = 4;

/// The bytes of one head's bounds in one page: whole cache lines.
pub fn bounds_bytes(head_dim: usize) -> usize {
    head_dim.div_ceil(LANES) * (1 + PAGE_VECTORS) * VECTOR_BYTES
}

/// Writes the bounds of one head's `keys` in a full page to `out`.
///
/// # Panics
/// If `keys` is not of [`KvType::half_bytes`], or `out` not of [`bounds_bytes`].
pub fn key_bounds(isa: Isa, kv_type: KvType, head_dim: usize, keys: &[u8], out: &mut [u8]) {
    assert_eq!((keys.len(), out.len()), (kv_type.half_bytes(head_dim), bounds_bytes(head_dim)), "the sizes do not fit");
    with_page_format!(kv_type, K => isa.run(Bound::<K> { head_dim, keys, out, format: PhantomData }));
}

struct Bound<'a, K> {
    head_dim: usize,
    keys: &'a [u8],
    out: &'a mut [u8],
    format: PhantomData<K>,
}

impl<K: Panels> SimdKernel for Bound<'_, K> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self { head_dim, keys, out, .. } = self;
        let runs = head_dim.div_ceil(LANES);
        out.fill(0);
        let (extremes, quarters) = out.split_at_mut(runs * VECTOR_BYTES);
        let (least, greatest) = extremes.split_at_mut(extremes.len() / 2);
        for feature in 0..head_dim {
            let mut lanes = [s.splat(0.0); PAGE_VECTORS];
            let (mut low, mut high) = (s.splat(f32::INFINITY), s.splat(f32::NEG_INFINITY));
            for vector in 0..PAGE_VECTORS {
                let panel = keys.as_ptr().wrapping_add(K::key_offset(head_dim, vector, feature & !1));
                // SAFETY: the page has the size of this head, and the feature exists.
                lanes[vector] = unsafe { K::key(s, panel, feature % 2) };
                if K::SCALED {
                    lanes[vector] = s.mul(lanes[vector], K::scales(s, keys, feature / BLOCK_LEN, vector));
                }
                (low, high) = (s.min(low, lanes[vector]), s.max(high, lanes[vector]));
            }
            let half = |x: f32| f16::from_f32_const(x.clamp(f16::MIN.into(), f16::MAX.into()));
            let (low, high) = (half(-s.reduce_max(s.sub(s.splat(0.0), low))), half(s.reduce_max(high)));
            least[2 * feature..][..2].copy_from_slice(&low.to_le_bytes());
            greatest[2 * feature..][..2].copy_from_slice(&high.to_le_bytes());

            let (low, range) = (low.to_f32_const(), high.to_f32_const() - low.to_f32_const());
            let (middle, inverse) = (s.splat(low + range / 8.0), if range > 0.0 { 4.0 / range } else { 0.0 });
            for vector in 0..PAGE_VECTORS {
                let quarter = block_scale::levels(s, s.sub(lanes[vector], middle), inverse, (0.0, 3.0));
                let field = s.shl(s.and(quarter, s.splat_i(3)), (feature % 4 * 8 + feature % LANES / 4 * 2) as u32);
                let at = quarters.as_chunks_mut::<VECTOR_BYTES>().0[vector * runs + feature / LANES].as_mut_ptr();
                // SAFETY: `at` has 64 bytes.
                unsafe { s.store(at, s.or(s.load(at), field)) };
            }
        }
    }
}

/// A score, and the number of its page.
pub(super) type Entry = [f32; 2];

/// For one query or two, the best score in each page, if every key were at the middle of its quarters.
pub(super) struct Estimate<'a, 'o, const ROWS: usize> {
    /// Times the scale, and padded with zeros to whole vectors.
    pub(super) queries: [&'a [f32]; ROWS],
    /// Those beyond the length of `out` are only fetched.
    pub(super) pages: &'a [&'a [u8]],
    pub(super) first: usize,
    pub(super) out: [&'o mut [Entry]; ROWS],
    /// It is twice as long as a query.
    pub(super) scratch: &'o mut [f32],
}

impl<const ROWS: usize> DotKernel for Estimate<'_, '_, ROWS> {
    type Output = ();

    #[inline(always)]
    fn run<D: Dot>(mut self, d: D) {
        d.enter(
            #[inline(always)]
            || {
                for index in 0..self.out[0].len() {
                    self.page(d, index);
                }
            },
        );
    }
}

impl<const ROWS: usize> Estimate<'_, '_, ROWS> {
    /// A score is the query times the lowest middles, plus integer products: the quarters, times the query times their
    /// widths rounded to bytes.
    #[inline(always)]
    fn page<D: Dot>(&mut self, d: D, index: usize) {
        let (s, runs) = (d.simd(), self.queries[0].len() / LANES);
        let ahead = self.pages.get(index + FETCHED_AHEAD).unwrap_or(&self.pages[index]).as_ptr();
        let (extremes, quarters) = self.pages[index].split_at(runs * VECTOR_BYTES);
        let (extremes, quarters) = (extremes.as_chunks::<{ 2 * LANES }>().0, quarters.as_chunks::<VECTOR_BYTES>().0);
        let (weights, bytes) = self.scratch.split_at_mut(runs * LANES);
        let bytes = bytemuck::cast_slice_mut::<f32, i8>(bytes).as_chunks_mut::<LANES>().0;
        let (mut bases, mut scales) = ([0.0; ROWS], [0.0; ROWS]);
        for row in 0..ROWS {
            let mut base = s.splat(0.0);
            let runs_of = self.queries[row].as_chunks::<LANES>().0.iter().zip(weights.as_chunks_mut::<LANES>().0);
            for (run, (x, weights)) in runs_of.enumerate() {
                prefetch(ahead.wrapping_add(run * VECTOR_BYTES));
                // SAFETY: each has 32 bytes.
                let (low, high) =
                    unsafe { (s.load_f16(extremes[run].as_ptr()), s.load_f16(extremes[runs + run].as_ptr())) };
                let spans = s.mul(s.read(x), s.sub(high, low));
                base = s.mul_add(spans, s.splat(0.125), s.mul_add(s.read(x), low, base));
                s.write(weights, spans);
            }
            let largest = largest_magnitude(s, weights);
            let inverse = s.splat(if largest > 1e-35 { 127.0 / largest } else { 0.0 });
            for (run, weights) in weights.as_chunks::<LANES>().0.iter().enumerate() {
                bytes[run * ROWS + row] = s.to_i8(s.round(s.mul(s.read(weights), inverse)));
            }
            (bases[row], scales[row]) = (s.reduce_add(base), largest * (0.25 / 127.0));
        }

        let (bytes, mut best) = (bytes[..runs * ROWS].as_chunks::<ROWS>().0, [s.splat_i(i32::MIN); ROWS]);
        for (vector, panel) in quarters.chunks_exact(runs).enumerate() {
            let mut sums = [s.splat_i(0); ROWS];
            let mut ahead = ahead.wrapping_add((1 + vector) * runs * VECTOR_BYTES);
            for (panel, bytes) in panel.chunks(NARROW_RUNS).zip(bytes.chunks(NARROW_RUNS)) {
                let mut partials = [s.splat_i(0); ROWS];
                for (packed, bytes) in panel.iter().zip(bytes) {
                    prefetch(ahead);
                    ahead = ahead.wrapping_add(VECTOR_BYTES);
                    // SAFETY: `packed` has 64 bytes.
                    let packed = unsafe { s.load(packed.as_ptr()) };
                    for field in 0..4 {
                        let quarters = s.bit_field(packed, 2 * field, 2, 0);
                        for row in 0..ROWS {
                            let four = s.splat_i(bytemuck::cast(bytes[row].as_chunks::<4>().0[field]));
                            partials[row] = s.in_register(d.unsigned(partials[row], quarters, four));
                        }
                    }
                }
                for row in 0..ROWS {
                    sums[row] = s.add_i(sums[row], d.widen(partials[row]));
                }
            }
            for row in 0..ROWS {
                best[row] = s.max_i(best[row], sums[row]);
            }
        }
        for row in 0..ROWS {
            let score = bases[row] + scales[row] * s.reduce_max_i(best[row]) as f32;
            self.out[row][index] = [score, (self.first + index) as f32];
        }
    }
}
