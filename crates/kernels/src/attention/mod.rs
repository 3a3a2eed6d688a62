//! Attention over paged keys and values, with an online softmax.
//!
//! One call serves all the query heads of one key/value head, so a page is read once for the whole group.
//!
//! The order of every sum is fixed by absolute positions alone. Pages are dealt round-robin to [`KV_SPLITS`] splits.
//! Each split runs its own online softmax over its pages in position order, and the splits are then merged in order.
//! One task can do all of that, or several can share out the splits, at any context length and with the same bits.
//! A key that a query may not see scores minus infinity, which leaves every sum exactly as it was, so neither does it
//! matter which queries share a call.

mod ahead;
mod block_scale;
mod bounds;
mod driver;
mod page;
mod page_formats;
mod selection;
mod softmax;
mod spec;
mod tally;
mod tile;

use std::ops::Range;

pub use bounds::{bounds_bytes, key_bounds};
pub use page::{KvHalf, KvHead, KvSlots, KvType, PAGE_POSITIONS};
pub use selection::{query_similarity, select_pages, selection_scratch_len};
pub use softmax::merge_splits;
pub use spec::{AttentionSpec, Mask, RelativeBias};
pub use tally::{tally_attention, tally_scratch_len};

use crate::view::assert_shape;
use crate::{Isa, Rows, RowsMut};

/// How many independent splits the pages of a sequence are dealt to. The number may change with a release.
pub const KV_SPLITS: usize = 8;

/// Consecutive tokens of one sequence, for the query heads of one key/value head.
#[derive(Clone, Copy, Debug)]
pub struct Queries<'a> {
    rows: Rows<'a, f32>,
    first_position: usize,
    kv_head: usize,
    sinks: Option<&'a [f32]>,
}

impl<'a> Queries<'a> {
    /// Each of `rows` holds the query heads of `kv_head` side by side. The first is the token at `first_position`.
    pub fn new(rows: Rows<'a, f32>, first_position: usize, kv_head: usize) -> Self {
        Self { rows, first_position, kv_head, sinks: None }
    }

    /// Gives each query head of the layer a *sink*: the score of one more key, whose value is zeros and which no mask
    /// hides. It belongs to the first split, so it counts once however the splits are shared out.
    #[must_use]
    pub fn with_sinks(self, sinks: Option<&'a [f32]>) -> Self {
        Self { sinks, ..self }
    }
}

/// The cached keys and values of one head of one sequence.
#[derive(Clone, Copy)]
pub struct Pages<'a> {
    kv_type: KvType,
    len: usize,
    page: &'a dyn Fn(usize) -> KvHead<'a>,
}

impl<'a> Pages<'a> {
    /// `len` positions, of which `page(i)` holds those from `i * PAGE_POSITIONS` on.
    pub fn new(kv_type: KvType, len: usize, page: &'a dyn Fn(usize) -> KvHead<'a>) -> Self {
        Self { kv_type, len, page }
    }
}

impl std::fmt::Debug for Pages<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pages").field("kv_type", &self.kv_type).field("len", &self.len).finish_non_exhaustive()
    }
}

/// Writes the attention of `queries` to `out`, which has their shape.
///
/// # Panics
/// If the shapes do not fit `spec`, or `scratch` is shorter than [`AttentionSpec::scratch_len`].
pub fn attention(
    isa: Isa,
    spec: &AttentionSpec,
    queries: Queries<'_>,
    pages: Pages<'_>,
    out: RowsMut<'_, f32>,
    scratch: &mut [f32],
) {
    assert_shape((queries.rows.rows(), spec.group_width()), (out.rows(), out.cols()));
    driver::run(isa, spec, queries, pages, None, out, scratch);
}

/// Computes only `splits` of the attention of `queries`. Each takes [`AttentionSpec::split_width`] columns of `out`;
/// [`merge_splits`] turns all of them into the result that [`attention`] gives.
///
/// # Panics
/// If the shapes do not fit `spec`, or `scratch` is shorter than [`AttentionSpec::scratch_len`].
pub fn attention_splits(
    isa: Isa,
    spec: &AttentionSpec,
    queries: Queries<'_>,
    pages: Pages<'_>,
    splits: Range<usize>,
    out: RowsMut<'_, f32>,
    scratch: &mut [f32],
) {
    assert!(splits.end <= KV_SPLITS, "there are only {KV_SPLITS} splits");
    assert_shape((queries.rows.rows(), splits.len() * spec.split_width()), (out.rows(), out.cols()));
    driver::run(isa, spec, queries, pages, Some(splits), out, scratch);
}
