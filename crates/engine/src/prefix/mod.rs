//! The KV pool with its prefix cache: the pages that no request needs stay in a tree until their memory is wanted.
//!
//! A page in the tree never changes. A sequence that goes on from the middle of one copies it first, which is what
//! makes reuse exact to the token.

mod disk;
mod entry;
mod folder;
#[cfg(test)]
mod tests;
mod tree;

use std::hash::{BuildHasher, RandomState};

use corewise_kernels::PAGE_POSITIONS;
use corewise_runtime::{Error, KvCache, KvPage, KvPool};
pub(crate) use disk::{Disk, Warn};
#[cfg(feature = "unstable-fuzzing")]
pub use entry::fuzzing;
use tree::Tree;

use crate::Stats;

pub(crate) struct PrefixCache {
    pool: KvPool,
    limit: usize,
    tree: Tree<KvPage>,
    disk: Option<Disk>,
    /// Whether pages depend on their tokens alone.
    reusable: bool,
}

impl PrefixCache {
    /// `limit` is in pages.
    pub(crate) fn new(pool: KvPool, limit: usize, disk: Option<Disk>) -> Self {
        // A client that cannot know the root cannot aim for a collision of ids.
        let tree = Tree::new(RandomState::new().hash_one(()).into());
        Self { pool: pool.with_limit(limit), limit, tree, disk, reusable: true }
    }

    /// A pool that keeps nothing, and whose limit is the caller's to observe.
    pub(crate) fn disabled(pool: KvPool) -> Self {
        Self { reusable: false, ..Self::new(pool, usize::MAX, None) }
    }

    /// Replaces `cache`, which holds a prefix of `tokens`, if memory has a longer one.
    pub(crate) fn recall(&mut self, tokens: &[u32], cache: &mut KvCache) {
        let path = self.tree.find(tokens);
        let pages = path.ids.iter().map(|&id| self.tree.get(id).clone()).collect();
        adopt(&self.pool, pages, path.len, cache);
    }

    /// The same for the disk, of which only the pages that `cache` lacks are read.
    pub(crate) fn restore(&mut self, tokens: &[u32], cache: &mut KvCache) {
        let Some(disk) = &mut self.disk else { return };
        let path = disk.find(tokens);
        if path.len <= cache.len() {
            return;
        }
        let mut pages = cache.pages()[..cache.len() / PAGE_POSITIONS].to_vec();
        for &id in &path.ids[pages.len()..] {
            let page = disk.read(id).map(|bytes| evicting(&mut self.tree, || self.pool.page_from_bytes(bytes)));
            let Some(Ok(page)) = page else { break };
            pages.push(page);
        }
        let len = path.len.min(pages.len() * PAGE_POSITIONS);
        adopt(&self.pool, pages, len, cache);
    }

    /// Offers the pages of `tokens`, which `cache` begins with, to other sequences.
    pub(crate) fn share(&mut self, tokens: &[u32], cache: &KvCache) {
        if self.reusable {
            self.tree.extend(tokens, |depth| cache.pages()[depth].clone());
        }
    }

    /// Takes over the pages of a sequence that stops running, in memory and on disk. `tokens` begin with the cache's.
    pub(crate) fn keep(&mut self, tokens: &[u32], cache: &mut KvCache) {
        let tokens = &tokens[..cache.len()];
        self.share(tokens, cache);
        if let Some(disk) = &mut self.disk {
            disk.store(tokens, cache.pages());
        }
        cache.truncate(0);
    }

    /// Makes room in `cache` for `more` tokens. It fails only if running sequences hold all the pages.
    pub(crate) fn reserve(&mut self, cache: &mut KvCache, more: usize) -> Result<(), Error> {
        evicting(&mut self.tree, || cache.reserve(more)).or_else(|error| {
            self.disk.as_ref().ok_or(error)?.flush();
            evicting(&mut self.tree, || cache.reserve(more))
        })
    }

    /// Whether so many pages are free or could be evicted.
    pub(crate) fn has_room(&self, pages: usize) -> bool {
        let lacking = pages.saturating_sub(self.limit - self.pool.pages_in_use());
        self.tree.oldest().filter(|(_, page)| !page.is_shared()).take(lacking).count() == lacking
    }

    /// Lets go of every page in memory, so that a sequence need not copy one. Tells whether there were any.
    pub(crate) fn clear(&mut self) -> bool {
        let had_pages = self.tree.len() > 0;
        self.tree.clear();
        had_pages
    }

    pub(crate) fn report(&self, stats: &mut Stats) {
        stats.cached_pages = self.tree.len();
        stats.disk_bytes = self.disk.as_ref().map_or(0, Disk::bytes);
    }

    pub(crate) fn pool(&self) -> &KvPool {
        &self.pool
    }
}

fn adopt(pool: &KvPool, pages: Vec<KvPage>, len: usize, cache: &mut KvCache) {
    if len > cache.len() {
        *cache = KvCache::from_pages(pool, pages, len).expect("the pages are the pool's, and cover the length");
    }
}

/// Evicts the least recently used pages that only the tree holds, until `attempt` succeeds or none is left.
fn evicting<T>(tree: &mut Tree<KvPage>, mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    loop {
        let outcome = attempt();
        let victim = outcome.as_ref().err().and_then(|_| tree.oldest().find(|(_, page)| !page.is_shared()));
        let Some((id, _)) = victim else { return outcome };
        tree.remove(id);
    }
}
