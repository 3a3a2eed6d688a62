//! How much attention each position has drawn, which decides those that a limited cache keeps.

use std::marker::PhantomData;

use super::driver::{PageStream, Slab, scaled_len};
use super::page_formats::{Panels, with_page_format};
use super::softmax::weight;
use super::tile::Destination;
use super::{AttentionSpec, PAGE_POSITIONS, Pages, Queries};
use crate::Isa;
use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd};
use crate::view::assert_shape;

/// The queries whose scores are held at once.
const QUERIES: usize = 8;

/// The floats of scratch memory that [`tally_attention`] needs for up to `positions`.
pub fn tally_scratch_len(spec: &AttentionSpec, positions: usize) -> usize {
    scaled_len(spec.head_dim) + spec.group.min(QUERIES) * positions.next_multiple_of(PAGE_POSITIONS)
}

/// Multiplies `totals` by `decay`, and adds the softmax weight that each query of one token gives to each position.
/// `totals` are of the first positions, and need not reach as far as the token sees.
///
/// # Panics
/// If `queries` is not one token of `spec`, `totals` is not whole pages among those that it sees from the first on, or
/// `scratch` is shorter than [`tally_scratch_len`].
pub fn tally_attention(
    isa: Isa,
    spec: &AttentionSpec,
    queries: Queries<'_>,
    pages: Pages<'_>,
    decay: f32,
    totals: &mut [f32],
    scratch: &mut [f32],
) {
    assert_shape((queries.rows.rows(), queries.rows.cols()), (1, spec.group_width()));
    let visible = spec.mask.visible(queries.first_position, pages.len);
    let is_seen = visible.start == 0 && totals.len() <= visible.end.next_multiple_of(PAGE_POSITIONS);
    assert!(is_seen && totals.len().is_multiple_of(PAGE_POSITIONS), "the totals are not of pages that it sees");
    totals.iter_mut().for_each(|total| *total *= decay);
    let (scratch, count) = (&mut scratch[..tally_scratch_len(spec, visible.end)], visible.end.div_ceil(PAGE_POSITIONS));
    with_page_format!(pages.kv_type, K => {
        isa.run(Tally::<K> { spec, queries, pages, count, totals, scratch, format: PhantomData })
    });
}

struct Tally<'a, 'p, K> {
    spec: &'a AttentionSpec,
    queries: Queries<'a>,
    pages: Pages<'p>,
    /// The pages that the token sees.
    count: usize,
    totals: &'a mut [f32],
    scratch: &'a mut [f32],
    format: PhantomData<K>,
}

impl<K: Panels> SimdKernel for Tally<'_, '_, K> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self { spec, queries, pages, count, totals, scratch, .. } = self;
        let (scaled, lines) = scratch.split_at_mut(scaled_len(spec.head_dim));
        for first in (0..spec.group).step_by(QUERIES) {
            let rows = QUERIES.min(spec.group - first);
            let slab = Slab::new(spec, &queries, pages.len, first..first + rows, scaled);
            let lines = &mut lines.as_chunks_mut::<PAGE_POSITIONS>().0[..count * rows];
            let mut stream = PageStream::new(pages, 0..count);
            for (number, lines) in lines.chunks_exact_mut(rows).enumerate() {
                let (page, ahead) = stream.next();
                slab.tiles(s, number, page, ahead, Destination::Scores(lines)).run::<K>();
            }

            for row in 0..rows {
                let sink = queries.sinks.map(|sinks| sinks[queries.kv_head * spec.group + first + row]);
                let mut largest = s.splat(sink.unwrap_or(f32::NEG_INFINITY));
                for line in lines.iter().skip(row).step_by(rows) {
                    for run in line.as_chunks::<LANES>().0 {
                        largest = s.max(s.read(run), largest);
                    }
                }
                let (largest, mut sum) = (s.reduce_max(largest), s.splat(0.0));
                for line in lines.iter_mut().skip(row).step_by(rows) {
                    for run in line.as_chunks_mut::<LANES>().0 {
                        let weights = weight(s, s.sub(s.read(run), s.splat(largest)));
                        s.write(run, weights);
                        sum = s.add(sum, weights);
                    }
                }
                let factor = s.splat((s.reduce_add(sum) + sink.map_or(0.0, |sink| (sink - largest).exp())).recip());
                for (line, totals) in lines.iter().skip(row).step_by(rows).zip(totals.chunks_exact_mut(PAGE_POSITIONS))
                {
                    for (run, totals) in line.as_chunks::<LANES>().0.iter().zip(totals.as_chunks_mut::<LANES>().0) {
                        let total = s.mul_add(s.read(run), factor, s.read(totals));
                        s.write(totals, total);
                    }
                }
            }
        }
    }
}
