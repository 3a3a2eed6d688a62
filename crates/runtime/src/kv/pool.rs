//! The pool that hands out blocks of state, and counts them against one limit.

use std::sync::Arc;

use corewise_exec::Executor;
use corewise_graph::{Graph, KvLayer, KvRetention};
use corewise_kernels::{KvType, PAGE_POSITIONS};
use parking_lot::Mutex;

use super::layout::{Group, StateLayout};
use super::{KvCache, KvPage, MAX_DRAFTS};
use crate::Error;
use crate::mapping::{Mapping, Slab};

/// What the clones of a pool, and all its blocks, have in common.
struct Shared {
    layout: StateLayout,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    /// By group. Each list has room for all that group's blocks, so that a step can give one back without allocating.
    free: [Vec<Mapping>; 4],
    /// By group.
    in_use: [usize; 4],
    /// By group, what its next blocks are cut from.
    slabs: [Slab; 4],
}

/// The source of state for any number of caches. Clones are the same pool.
///
/// It maps a block when it has no free one, so memory grows with the tokens in use and never with the context length.
/// It counts in *pages*: units of [`unit_bytes`](Self::unit_bytes), of which a block of a larger kind takes several.
#[derive(Clone)]
pub struct KvPool {
    shared: Arc<Shared>,
    limit: usize,
    executor: Option<Arc<Executor>>,
}

impl KvPool {
    /// An empty pool, with no limit, for a graph that has these layers and no recurrent ones. It keeps every position of
    /// every layer, windowed or not.
    pub fn new(layers: &[KvLayer], kv_type: KvType) -> Self {
        Self::with_layout(StateLayout::new(layers, &vec![None; layers.len()], KvRetention::Whole, &[], kv_type))
    }

    /// An empty pool, with no limit, that keeps for each layer of `graph` just what it reads.
    pub fn for_graph(graph: &Graph, kv_type: KvType) -> Self {
        Self::with_layout(StateLayout::new(
            graph.kv_layers(),
            graph.kv_windows(),
            graph.kv_retention(),
            graph.recurrent_layers(),
            kv_type,
        ))
    }

    fn with_layout(layout: StateLayout) -> Self {
        Self { shared: Arc::new(Shared { layout, stock: Mutex::default() }), limit: usize::MAX, executor: None }
    }

    /// Lets at most `pages` be in use at once. Memory that it keeps for later counts too.
    #[must_use]
    pub fn with_limit(self, pages: usize) -> Self {
        Self { limit: pages, ..self }
    }

    /// Puts each part of a new block on the NUMA node whose workers, in `executor`, will read it.
    #[must_use]
    pub fn placed_for(self, executor: Arc<Executor>) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// An empty cache that takes its state from here.
    pub fn cache(&self) -> KvCache {
        KvCache::new(self.clone())
    }

    /// A page with the contents that [`KvPage::bytes`] gave, for a pool of the same layers and type.
    pub fn page_from_bytes(&self, bytes: &[u8]) -> Result<KvPage, Error> {
        if bytes.len() != self.page_bytes() {
            return Err(Error::Misuse("the bytes are not the size of this pool's pages"));
        }
        self.take_copy(Group::Full, bytes).map(KvPage)
    }

    /// How its pages store keys and values. Recurrent state is always `f32`.
    pub fn kv_type(&self) -> KvType {
        self.layout().kv_type
    }

    /// The size of a page of the full-attention layers, which is 0 if there are none.
    pub fn page_bytes(&self) -> usize {
        self.layout().block_bytes(Group::Full)
    }

    /// What one page counts for in [`with_limit`](Self::with_limit) and [`pages_in_use`](Self::pages_in_use). It is
    /// [`page_bytes`](Self::page_bytes) unless that is 0, and is never 0 itself.
    pub fn unit_bytes(&self) -> usize {
        self.layout().unit_bytes()
    }

    /// How many pages something refers to.
    pub fn pages_in_use(&self) -> usize {
        self.count(self.shared.stock.lock().in_use)
    }

    /// Gives the memory of the pages that nothing refers to back to the system.
    pub fn release_free(&self) {
        let mut stock = self.shared.stock.lock();
        stock.free.iter_mut().for_each(Vec::clear);
        stock.slabs = Default::default();
    }

    /// The most pages that one cache takes on its way to `tokens`, in steps of at most `step_tokens`.
    pub fn pages_for(&self, tokens: usize, step_tokens: usize) -> usize {
        let full = tokens.div_ceil(PAGE_POSITIONS);
        let windowed = self.layout().window.map_or(0, |window| {
            let positions = (window - 1).saturating_add(MAX_DRAFTS).saturating_add(step_tokens);
            full.min((positions - 1).div_ceil(PAGE_POSITIONS) + 1)
        });
        let limited = self.layout().limit().map_or(0, |limit| full.min(limit.positions() / PAGE_POSITIONS));
        self.count([full, windowed, limited, tokens.min(2)])
    }

    /// Whether it has windowed, limited or recurrent layers. If so, pages alone do not make a cache, and going back by
    /// more than a step's drafts takes a [`Snapshot`](crate::Snapshot).
    pub fn needs_snapshots(&self) -> bool {
        self.layout().needs_snapshots()
    }

    /// The most [draft tokens](crate::Sequence::drafts) in one sequence's step. With a KV limit it is 0.
    pub fn max_drafts(&self) -> usize {
        self.layout().max_drafts()
    }

    pub(crate) fn layout(&self) -> &StateLayout {
        &self.shared.layout
    }

    /// The pages that so many blocks of each group count for.
    pub(super) fn count(&self, blocks: [usize; 4]) -> usize {
        let pages = Group::ALL.map(|group| blocks[group as usize].saturating_mul(self.layout().units(group)));
        pages.into_iter().fold(0, usize::saturating_add)
    }

    pub(super) fn is(&self, other: &KvPool) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub(super) fn owns(&self, page: &KvPage) -> bool {
        Arc::ptr_eq(&self.shared, &page.0.0.shared)
    }

    /// A block that may hold anything.
    pub(super) fn take(&self, group: Group) -> Result<Block, Error> {
        let (index, mut stock) = (group as usize, self.shared.stock.lock());
        let wanted = self.count(stock.in_use).checked_add(self.layout().units(group));
        let Some(room) = wanted.and_then(|wanted| self.limit.checked_sub(wanted)) else {
            return Err(Error::PoolFull { limit: self.limit });
        };
        let mapping = match stock.free[index].pop() {
            Some(mapping) => mapping,
            None => {
                for other in Group::ALL.into_iter().filter(|&other| self.layout().units(other) > 0) {
                    while self.count(stock.free.each_ref().map(Vec::len)) > room
                        && stock.free[other as usize].pop().is_some()
                    {}
                }
                let blocks = stock.in_use[index] + 1;
                stock.free[index].reserve(blocks);
                self.map(group, &mut stock.slabs[index])?
            }
        };
        stock.in_use[index] += 1;
        Ok(Block(Arc::new(Lease { mapping: Some(mapping), group, shared: self.shared.clone() })))
    }

    /// A block that starts with `bytes`.
    pub(super) fn take_copy(&self, group: Group, bytes: &[u8]) -> Result<Block, Error> {
        let block = self.take(group)?;
        // SAFETY: nothing else refers to a block that was just taken.
        unsafe { &mut *block.mapping().span(0, bytes.len()) }.copy_from_slice(bytes);
        Ok(block)
    }

    fn map(&self, group: Group, slab: &mut Slab) -> Result<Mapping, Error> {
        // Attention reads a little of every page in each layer, and so would miss the TLB all the time.
        let (what, bytes) = ("the KV cache", self.layout().block_bytes(group));
        let mapping =
            if group == Group::Recurrent { Mapping::with_huge_pages(what, bytes) } else { slab.cut(what, bytes) }?;
        match &self.executor {
            None => {}
            // Each layer's heads are shared out among all the workers.
            Some(executor) if group == Group::Recurrent => {
                let spans = self.layout().recurrent.settled_spans();
                spans.for_each(|span| executor.distribute(mapping.span(span.start, span.len())));
            }
            Some(executor) => executor.distribute(mapping.span(0, mapping.len())),
        }
        Ok(mapping)
    }
}

impl std::fmt::Debug for KvPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut pool = f.debug_struct("KvPool");
        pool.field("kv_type", &self.kv_type()).field("pages_in_use", &self.pages_in_use()).finish_non_exhaustive()
    }
}

struct Lease {
    /// `None` only while it is being dropped.
    mapping: Option<Mapping>,
    group: Group,
    shared: Arc<Shared>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut stock = self.shared.stock.lock();
        stock.in_use[self.group as usize] -= 1;
        stock.free[self.group as usize].extend(self.mapping.take());
    }
}

/// A reference to one block of a group. While there are two, the block does not change.
#[derive(Clone)]
pub(super) struct Block(Arc<Lease>);

impl Block {
    pub(super) fn mapping(&self) -> &Mapping {
        self.0.mapping.as_ref().expect("a live block has its memory")
    }

    pub(super) fn group(&self) -> Group {
        self.0.group
    }

    pub(super) fn layout(&self) -> &StateLayout {
        &self.0.shared.layout
    }

    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: a block is written only through the one reference to it, borrowed exclusively, and this is a borrow.
        unsafe { &*self.mapping().span(0, self.mapping().len()) }
    }

    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Whether this is the only reference. If so, all use through others that were dropped has happened before.
    pub(super) fn is_exclusive(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }
}

impl std::fmt::Debug for Block {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.mapping().at(0).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use corewise_graph::{Attention, DType, GraphBuilder, Mask};

    use super::*;

    #[test]
    fn free_blocks_of_one_group_make_way_for_another() {
        let mut g = GraphBuilder::new();
        let mut x = g.matrix("table", DType::F32, 2, 16).and_then(|table| g.embed(table)).unwrap();
        for mask in [Mask::Causal, Mask::Window(4), Mask::Window(4)] {
            x = g.cache(x, x, 1).and_then(|kv| g.attention(x, kv, Attention::default().mask(mask))).unwrap();
        }
        let pool = KvPool::for_graph(&g.finish(x).unwrap(), KvType::F16).with_limit(10);
        let take = |group, count| (0..count).map(|_| pool.take(group).unwrap()).collect::<Vec<_>>();
        let free = || pool.shared.stock.lock().free.each_ref().map(Vec::len);
        drop(take(Group::Full, 10));
        assert_eq!(free(), [10, 0, 0, 0]);
        let windowed = take(Group::Windowed, 3);
        assert_eq!((free(), pool.pages_in_use()), ([4, 0, 0, 0], 6));
        drop(windowed);
        drop(take(Group::Full, 7));
        assert_eq!(free(), [7, 1, 0, 0]);
    }
}
