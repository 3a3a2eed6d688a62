//! Pages, their layout, and the pool that counts them.

use std::sync::Arc;

use corewise_exec::Executor;
use corewise_graph::KvLayer;
use corewise_kernels::{KvHalf, KvType};
use parking_lot::Mutex;

use super::KvCache;
use crate::Error;
use crate::memory::Memory;

/// Where each head of each layer lies in a page. It is head-major: a worker's attention tiles are a run of heads, in
/// every layer, so each NUMA node reads one contiguous part of a page.
#[derive(Debug, PartialEq)]
pub(crate) struct PageLayout {
    pub(crate) kv_type: KvType,
    pub(crate) layers: Vec<KvLayer>,
    /// By layer and head, where its keys start. Its values follow them.
    offsets: Vec<Vec<usize>>,
    bytes: usize,
}

impl PageLayout {
    fn new(layers: &[KvLayer], kv_type: KvType) -> Self {
        let mut offsets = vec![Vec::new(); layers.len()];
        let mut bytes = 0usize;
        for head in 0..layers.iter().map(|layer| layer.heads).max().unwrap_or(0) {
            for (layer, offsets) in layers.iter().zip(&mut offsets).filter(|(layer, _)| head < layer.heads) {
                offsets.push(bytes);
                bytes = bytes.saturating_add(2 * kv_type.half_bytes(layer.head_dim));
            }
        }
        Self { kv_type, layers: layers.to_vec(), offsets, bytes }
    }

    /// The offset and the length of one head's keys or values.
    fn span(&self, layer: usize, head: usize, half: KvHalf) -> (usize, usize) {
        let len = self.kv_type.half_bytes(self.layers[layer].head_dim);
        (self.offsets[layer][head] + if half == KvHalf::Values { len } else { 0 }, len)
    }
}

#[derive(Debug, Default)]
struct Stock {
    free: Vec<Memory>,
    in_use: usize,
}

/// The source of pages for any number of caches. Clones are the same pool.
///
/// It maps a page when it has no free one, so memory grows with the tokens in use and never with the context length.
#[derive(Clone)]
pub struct KvPool {
    layout: Arc<PageLayout>,
    stock: Arc<Mutex<Stock>>,
    limit: usize,
    executor: Option<Arc<Executor>>,
}

impl KvPool {
    /// An empty pool, with no limit, for a graph that has these layers.
    pub fn new(layers: &[KvLayer], kv_type: KvType) -> Self {
        Self {
            layout: Arc::new(PageLayout::new(layers, kv_type)),
            stock: Arc::default(),
            limit: usize::MAX,
            executor: None,
        }
    }

    /// Lets at most `pages` be in use at once.
    #[must_use]
    pub fn with_limit(self, pages: usize) -> Self {
        Self { limit: pages, ..self }
    }

    /// Puts each part of a new page on the NUMA node whose workers, in `executor`, will read it.
    #[must_use]
    pub fn placed_for(self, executor: Arc<Executor>) -> Self {
        Self { executor: Some(executor), ..self }
    }

    /// An empty cache that takes its pages from here.
    pub fn cache(&self) -> KvCache {
        KvCache::new(self.clone())
    }

    /// A page with the contents that [`KvPage::bytes`] gave, for a pool of the same layers and type.
    pub fn page_from_bytes(&self, bytes: &[u8]) -> Result<KvPage, Error> {
        if bytes.len() != self.page_bytes() {
            return Err(Error::Misuse("the bytes are not the size of this pool's pages"));
        }
        let page = self.take()?;
        // SAFETY: nothing else refers to a page that was just taken.
        unsafe { &mut *page.0.memory().span(0, bytes.len()) }.copy_from_slice(bytes);
        Ok(page)
    }

    /// How its pages store keys and values.
    pub fn kv_type(&self) -> KvType {
        self.layout.kv_type
    }

    /// The size of a page.
    pub fn page_bytes(&self) -> usize {
        self.layout.bytes
    }

    /// How many of its pages something refers to.
    pub fn pages_in_use(&self) -> usize {
        self.stock.lock().in_use
    }

    pub(crate) fn layout(&self) -> &PageLayout {
        &self.layout
    }

    pub(super) fn owns(&self, page: &KvPage) -> bool {
        Arc::ptr_eq(&self.stock, &page.0.stock)
    }

    /// A page that may hold anything.
    pub(super) fn take(&self) -> Result<KvPage, Error> {
        let mut stock = self.stock.lock();
        if stock.in_use >= self.limit {
            return Err(Error::PoolFull { limit: self.limit });
        }
        let memory = match stock.free.pop() {
            Some(memory) => memory,
            None => {
                let memory = Memory::new("the KV cache", self.page_bytes())?;
                if let Some(executor) = &self.executor {
                    executor.distribute(memory.span(0, self.page_bytes()));
                }
                memory
            }
        };
        stock.in_use += 1;
        Ok(KvPage(Arc::new(Lease { memory: Some(memory), layout: self.layout.clone(), stock: self.stock.clone() })))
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
    memory: Option<Memory>,
    layout: Arc<PageLayout>,
    stock: Arc<Mutex<Stock>>,
}

impl Lease {
    fn memory(&self) -> &Memory {
        self.memory.as_ref().expect("a live page has its memory")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut stock = self.stock.lock();
        stock.in_use -= 1;
        stock.free.extend(self.memory.take());
    }
}

/// A reference to a page. While there are two, the page does not change.
#[derive(Clone)]
pub struct KvPage(Arc<Lease>);

impl KvPage {
    /// Its contents, in a layout that depends on the layers, the type and this crate's version. Slots that its cache
    /// has not filled may hold what an earlier user of the page left there.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: a page is written only through the one reference to it, borrowed exclusively, and this is a borrow.
        unsafe { &*self.0.memory().span(0, self.0.layout.bytes) }
    }

    /// Whether anything else refers to the same page.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Whether this is the only reference. If so, all use through others that were dropped has happened before.
    pub(super) fn is_exclusive(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }

    /// One head's keys or values.
    pub(crate) fn half(&self, layer: usize, head: usize, half: KvHalf) -> *mut [u8] {
        let (offset, len) = self.0.layout.span(layer, head, half);
        self.0.memory().span(offset, len)
    }
}

impl std::fmt::Debug for KvPage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("KvPage").field(&self.0.memory().at(0)).finish()
    }
}
