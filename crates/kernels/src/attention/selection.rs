//! The choice of the pages that a token attends to, by the best score that each one's [bounds](super::bounds) suggest.
//!
//! It depends on nothing but the queries and the bounds, and ties go to the earlier page.

use std::ops::Range;

use super::AttentionSpec;
use super::bounds::{Entry, Estimate, FETCHED_AHEAD, bounds_bytes};
use crate::Isa;
use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd};

/// The pages that are scored together, before the best so far are sifted out.
const BATCH: usize = 64;

/// The floats of scratch memory that [`select_pages`] needs to choose `count`.
pub fn selection_scratch_len(spec: &AttentionSpec, count: usize) -> usize {
    (spec.group + 2) * spec.head_dim.next_multiple_of(LANES) + spec.group * 2 * (count + BATCH)
}

/// Fills `chosen` with the numbers of the best of `candidates`, in order, for one token's `queries` of one key/value head.
///
/// Each query turns its scores into shares by a softmax over its own best pages, and a page counts with its largest share.
///
/// # Panics
/// If there are fewer candidates than places, or a size does not fit `spec`.
pub fn select_pages<'p>(
    isa: Isa,
    spec: &AttentionSpec,
    queries: &[f32],
    candidates: Range<usize>,
    bounds: &dyn Fn(usize) -> &'p [u8],
    chosen: &mut [f32],
    scratch: &mut [f32],
) {
    let (padded, count) = (spec.head_dim.next_multiple_of(LANES), chosen.len());
    assert!(queries.len() == spec.group_width() && count <= candidates.len(), "the sizes do not fit");
    let (scaled, rest) = scratch[..selection_scratch_len(spec, count)].split_at_mut(spec.group * padded);
    let (scratch, lists) = rest.split_at_mut(2 * padded);
    scaled.fill(0.0);
    for (scaled, query) in scaled.chunks_exact_mut(padded).zip(queries.chunks_exact(spec.head_dim)) {
        scaled.iter_mut().zip(query).for_each(|(scaled, x)| *scaled = x * spec.scale);
    }

    let (lists, room, mut len) = (lists.as_chunks_mut::<2>().0, count + BATCH, 0);
    for first in candidates.clone().step_by(BATCH) {
        let (mut pages, end) = ([&[][..]; BATCH + FETCHED_AHEAD], len + BATCH.min(candidates.end - first));
        let pages = &mut pages[..(BATCH + FETCHED_AHEAD).min(candidates.end - first)];
        for (index, page) in pages.iter_mut().enumerate() {
            *page = bounds(first + index);
            assert_eq!(page.len(), bounds_bytes(spec.head_dim), "the bounds are of another head size");
        }
        for (lists, queries) in lists.chunks_mut(2 * room).zip(scaled.chunks(2 * padded)) {
            let ((ours, theirs), (a, b)) = (lists.split_at_mut(room), queries.split_at(padded));
            if b.is_empty() {
                isa.run_dot(Estimate { queries: [a], pages, first, out: [&mut ours[len..end]], scratch });
            } else {
                let out = [&mut ours[len..end], &mut theirs[len..end]];
                isa.run_dot(Estimate { queries: [a, b], pages, first, out, scratch });
            }
        }
        lists.chunks_exact_mut(room).for_each(|list| keep_best(&mut list[..end], count));
        len = count.min(end);
    }

    for head in 0..spec.group {
        lists.copy_within(head * room..head * room + count, head * count);
        let list = &mut lists[head * count..][..count];
        let largest = list.iter().fold(f32::NEG_INFINITY, |largest, [score, _]| largest.max(*score));
        let total: f32 = list.iter().map(|[score, _]| (score - largest).exp()).sum();
        list.iter_mut().for_each(|[score, _]| *score -= largest + total.ln());
    }
    let (all, mut distinct) = (&mut lists[..spec.group * count], 0);
    all.sort_unstable_by(|a, b| a[1].total_cmp(&b[1]).then(b[0].total_cmp(&a[0])));
    for index in 0..all.len() {
        if distinct == 0 || all[distinct - 1][1] != all[index][1] {
            all[distinct] = all[index];
            distinct += 1;
        }
    }
    keep_best(&mut all[..distinct], count);
    chosen.iter_mut().zip(all).for_each(|(chosen, [_, page])| *chosen = *page);
    chosen.sort_unstable_by(f32::total_cmp);
}

/// Moves the best `count` to the front.
fn keep_best(entries: &mut [Entry], count: usize) {
    if entries.len() > count {
        entries.select_nth_unstable_by(count, |a, b| b[0].total_cmp(&a[0]).then(a[1].total_cmp(&b[1])));
    }
}

/// The mean cosine of the angles between the heads of `a` and those of `b`. It is NaN if a head is zeros.
pub fn query_similarity(isa: Isa, head_dim: usize, a: &[f32], b: &[f32]) -> f32 {
    isa.run(Similarity { head_dim, a, b })
}

struct Similarity<'a> {
    head_dim: usize,
    a: &'a [f32],
    b: &'a [f32],
}

impl SimdKernel for Similarity<'_> {
    type Output = f32;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) -> f32 {
        let mut total = 0.0;
        for (a, b) in self.a.chunks(self.head_dim).zip(self.b.chunks(self.head_dim)) {
            let [mut ab, mut aa, mut bb] = [s.splat(0.0); 3];
            for (a, b) in a.chunks(LANES).zip(b.chunks(LANES)) {
                let (a, b) = (s.read(a), s.read(b));
                (ab, aa, bb) = (s.mul_add(a, b, ab), s.mul_add(a, a, aa), s.mul_add(b, b, bb));
            }
            total += s.reduce_add(ab) / (s.reduce_add(aa).sqrt() * s.reduce_add(bb).sqrt());
        }
        total / self.a.len().div_ceil(self.head_dim) as f32
    }
}
