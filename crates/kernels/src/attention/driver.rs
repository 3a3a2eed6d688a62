//! The loops of attention: slabs of queries, splits and pages.
//!
//! A *query* here is one head of one token.

use std::marker::PhantomData;
use std::ops::Range;

use super::ahead::{Ahead, STREAMS};
use super::page_formats::{Panels, Widened, with_page_format};
use super::softmax::{finish, merge, reset, reset_to_sink, state_len};
use super::tile::{Destination, Line, PAGE_VECTORS, Query, Tiles};
use super::{AttentionSpec, KV_SPLITS, KvHead, PAGE_POSITIONS, Pages, Queries};
use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd};
use crate::view::assert_shape;
use crate::{Isa, RowsMut};

/// The queries that run against a page while it is in L1.
pub(super) const SLAB_ROWS: usize = 64;

/// From this many queries on, the levels of a quantised page are turned into floats once for all of them.
const WIDEN_FROM: usize = 24;

/// The floats that a slab's scaled queries take.
pub(super) fn scaled_len(head_dim: usize) -> usize {
    SLAB_ROWS * head_dim.next_multiple_of(PAGE_POSITIONS)
}

/// The floats that [`run`] needs.
pub(super) fn scratch_len(head_dim: usize) -> usize {
    scaled_len(head_dim) + 2 * SLAB_ROWS * state_len(head_dim) + 2 * Widened::bytes(head_dim) / size_of::<f32>()
}

/// With `splits`, leaves those splits' states in `out`; without, the finished result.
pub(super) fn run(
    isa: Isa,
    spec: &AttentionSpec,
    queries: Queries<'_>,
    pages: Pages<'_>,
    splits: Option<Range<usize>>,
    out: RowsMut<'_, f32>,
    scratch: &mut [f32],
) {
    assert_shape((queries.rows.rows(), queries.rows.cols()), (out.rows(), spec.group_width()));
    let scratch = &mut scratch[..spec.scratch_len()];
    with_page_format!(pages.kv_type, K => {
        isa.run(Attend::<K> { spec, queries, pages, splits, out, scratch, format: PhantomData })
    });
}

struct Attend<'a, 'p, 'o, K> {
    spec: &'a AttentionSpec,
    queries: Queries<'a>,
    pages: Pages<'p>,
    splits: Option<Range<usize>>,
    out: RowsMut<'o, f32>,
    scratch: &'a mut [f32],
    format: PhantomData<K>,
}

impl<K: Panels> SimdKernel for Attend<'_, '_, '_, K> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self { spec, queries, pages, splits, mut out, scratch, .. } = self;
        let AttentionSpec { head_dim, group, .. } = *spec;
        let (len, count) = (state_len(head_dim), queries.rows.rows() * group);
        let (scaled, states) = scratch.split_at_mut(scaled_len(head_dim));
        let (states, merged) = states.split_at_mut(SLAB_ROWS * len);
        let (merged, widened) = merged.split_at_mut(SLAB_ROWS * len);
        let ours = splits.clone().unwrap_or(0..KV_SPLITS);

        for first in (0..count).step_by(SLAB_ROWS) {
            let rows = SLAB_ROWS.min(count - first);
            let (states, merged) = (&mut states[..rows * len], &mut merged[..rows * len]);
            let slab = Slab::new(spec, &queries, pages.len, first..first + rows, scaled);
            let mut stream = PageStream::new(pages, ours.clone().flat_map(|split| slab.pages_of(split)));
            merged.chunks_exact_mut(len).for_each(reset);
            for (index, split) in ours.clone().enumerate() {
                let (sinks, numbers) = (queries.sinks.filter(|_| split == 0), slab.pages_of(split));
                if splits.is_none() && sinks.is_none() && numbers.len() == 0 {
                    continue;
                }
                for (state, query) in states.chunks_exact_mut(len).zip(&slab.queries) {
                    match sinks {
                        Some(sinks) => reset_to_sink(state, sinks[query.head]),
                        None => reset(state),
                    }
                }
                for number in numbers {
                    let ((page, ahead), destination) = (stream.next(), Destination::States(states));
                    if const { K::SCALED } && rows >= WIDEN_FROM {
                        let page = widen::<S, K>(s, page, head_dim, widened);
                        slab.tiles(s, number, page, ahead, destination).run::<Widened>();
                    } else {
                        slab.tiles(s, number, page, ahead, destination).run::<K>();
                    }
                }
                for (row, state) in states.chunks_exact(len).enumerate() {
                    let (token, head) = ((first + row) / group, (first + row) % group);
                    match splits {
                        None => merge(s, &mut merged[row * len..][..len], state),
                        Some(_) => out.row(token)[(index * group + head) * len..][..len].copy_from_slice(state),
                    }
                }
            }
            if splits.is_none() {
                for (row, state) in merged.chunks_exact(len).enumerate() {
                    let (token, head) = ((first + row) / group, (first + row) % group);
                    finish(s, state, &mut out.row(token)[head * head_dim..][..head_dim]);
                }
            }
        }
    }
}

/// Up to [`SLAB_ROWS`] consecutive queries.
pub(super) struct Slab<'a> {
    spec: &'a AttentionSpec,
    rows: usize,
    queries: [Query; SLAB_ROWS],
    scaled: &'a [Line],
}

impl<'a> Slab<'a> {
    /// Those of `indices` in `source`, which attend to `len` positions. `scaled` has [`scaled_len`].
    #[inline(always)]
    pub(super) fn new(
        spec: &'a AttentionSpec,
        source: &Queries<'_>,
        len: usize,
        indices: Range<usize>,
        scaled: &'a mut [f32],
    ) -> Self {
        let AttentionSpec { head_dim, group, .. } = *spec;
        let (rows, scaled) = (indices.len(), scaled.as_chunks_mut::<PAGE_POSITIONS>().0);
        let mut queries: [Query; SLAB_ROWS] = std::array::from_fn(|_| Query::default());
        for (row, index) in indices.enumerate() {
            let (token, head) = (index / group, index % group);
            let position = source.first_position + token;
            let visible = spec.mask.visible(position, len);
            queries[row] = Query { position, head: source.kv_head * group + head, visible };
            let features = &source.rows.row(token)[head * head_dim..][..head_dim];
            for (line, features) in scaled[row..].iter_mut().step_by(rows).zip(features.chunks(PAGE_POSITIONS)) {
                line.iter_mut().zip(features).for_each(|(scaled, x)| *scaled = x * spec.scale);
                line[features.len()..].fill(0.0);
            }
        }
        Self { spec, rows, queries, scaled }
    }

    /// The pages of `split` that any of them sees.
    #[inline(always)]
    fn pages_of(&self, split: usize) -> std::iter::StepBy<Range<usize>> {
        let visible = Query::visible_to(&self.queries[..self.rows]);
        let (first, end) = (visible.start / PAGE_POSITIONS, visible.end.div_ceil(PAGE_POSITIONS));
        (first + (split + KV_SPLITS - first % KV_SPLITS) % KV_SPLITS..end).step_by(KV_SPLITS)
    }

    /// Them against page `number`.
    #[inline(always)]
    pub(super) fn tiles<'t, S>(
        &'t self,
        s: S,
        number: usize,
        page: KvHead<'t>,
        ahead: Ahead,
        destination: Destination<'t>,
    ) -> Tiles<'t, S> {
        let (queries, first_position) = (&self.queries[..self.rows], number * PAGE_POSITIONS);
        Tiles { s, spec: self.spec, queries, scaled: self.scaled, first_position, page, ahead, destination }
    }
}

/// Pages in some order, looked up a few before their use.
pub(super) struct PageStream<'p, I> {
    pages: Pages<'p>,
    order: I,
    /// Once there are no more, the last one repeats.
    next: [KvHead<'p>; STREAMS],
}

impl<'p, I: Iterator<Item = usize>> PageStream<'p, I> {
    #[inline(always)]
    pub(super) fn new(pages: Pages<'p>, order: I) -> Self {
        let mut stream = Self { pages, order, next: [KvHead::new(&[], &[]); STREAMS] };
        (0..STREAMS).for_each(|_| _ = stream.next());
        stream
    }

    /// The next page, and what to fetch meanwhile.
    #[inline(always)]
    pub(super) fn next(&mut self) -> (KvHead<'p>, Ahead) {
        let [page, second, third, last] = self.next;
        self.next = [second, third, last, self.order.next().map_or(last, self.pages.page)];
        (page, Ahead::new(&self.next))
    }
}

/// Copies a quantised page to `floats`, as [`Widened`].
#[inline(always)]
fn widen<'f, S: Simd, K: Panels>(s: S, page: KvHead<'_>, head_dim: usize, floats: &'f mut [f32]) -> KvHead<'f> {
    page.assert_fits::<K>(head_dim);
    let (keys, values) = floats.split_at_mut(floats.len() / 2);
    let (scales, features) = (K::scale_bytes(head_dim), Widened::units(head_dim));
    bytemuck::cast_slice_mut(keys)[..scales].copy_from_slice(&page.keys[..scales]);
    bytemuck::cast_slice_mut(values)[..scales].copy_from_slice(&page.values[..scales]);
    let panels = keys[scales / size_of::<f32>()..].chunks_exact_mut(features * LANES).take(PAGE_VECTORS);
    for (vector, panel) in panels.enumerate() {
        for (pair, out) in panel.as_chunks_mut::<{ 2 * LANES }>().0.iter_mut().enumerate() {
            let from = page.keys.as_ptr().wrapping_add(K::key_offset(head_dim, vector, 2 * pair));
            for step in 0..2 {
                // SAFETY: the page has the size of this head, whose features are padded as the copy's are.
                s.write(&mut out[step * LANES..], unsafe { K::key(s, from, step) });
            }
        }
    }
    let panels = values[scales / size_of::<f32>()..].as_chunks_mut::<{ PAGE_POSITIONS * LANES }>().0;
    for (vector, panel) in panels.iter_mut().take(features / LANES).enumerate() {
        let from = page.values.as_ptr().wrapping_add(K::value_offset(head_dim, vector));
        for (slot, out) in panel.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            // SAFETY: likewise.
            s.write(out, unsafe { K::value(s, from, vector, slot) });
        }
    }
    KvHead::new(bytemuck::cast_slice(keys), bytemuck::cast_slice(values))
}
