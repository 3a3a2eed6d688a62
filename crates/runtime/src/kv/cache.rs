//! One sequence's state.

use std::ops::Range;

use corewise_graph::KvLimit;
use corewise_kernels::{KvHalf, KvHead, PAGE_POSITIONS};

use super::layout::{Group, StateLayout};
use super::page::{PageTable, pages_written};
use super::pool::Block;
use super::recurrent::{RecurrentState, Transition};
use super::{KvPage, KvPool, MAX_DRAFTS, Snapshot, eviction};
use crate::Error;

/// All that the layers keep of one sequence's tokens so far. A clone is a fork: it shares all until either writes.
#[derive(Debug)]
pub struct KvCache {
    pool: KvPool,
    len: usize,
    full: PageTable,
    /// Empty unless there are windowed layers.
    windowed: PageTable,
    /// Empty unless there is a limit. It is numbered as if the `evicted` positions had never been.
    limited: PageTable,
    evicted: usize,
    /// `None` with no tokens, or no recurrent layers, or if they are not essential and it has gone back too far.
    recurrent: Option<RecurrentState>,
    /// Where the next step writes its recurrent state. Nothing else refers to it.
    spare: Option<Block>,
}

impl KvCache {
    pub(super) fn new(pool: KvPool) -> Self {
        let (full, windowed, limited) = Default::default();
        Self { pool, len: 0, full, windowed, limited, evicted: 0, recurrent: None, spare: None }
    }

    /// The cache whose first `len` positions are in `pages`, which came from `pool`. For a pool that
    /// [needs snapshots](KvPool::needs_snapshots), use [`resume`](Self::resume).
    pub fn from_pages(pool: &KvPool, pages: Vec<KvPage>, len: usize) -> Result<Self, Error> {
        if pool.needs_snapshots() && len > 0 {
            return Err(Error::Misuse("pages do not hold windowed or recurrent layers: resume from a snapshot"));
        }
        Self::new(pool.clone()).with_pages(pages, len)
    }

    /// The cache that `snapshot` was taken of, given its [`pages`](Self::pages) up to that length.
    pub fn resume(pool: &KvPool, pages: Vec<KvPage>, snapshot: &Snapshot) -> Result<Self, Error> {
        if !pool.is(&snapshot.pool) {
            return Err(Error::Misuse("the snapshot is not this pool's"));
        }
        let Snapshot { len, windowed, limited, evicted, recurrent, .. } = snapshot.clone();
        Self { windowed, limited, evicted, recurrent, ..Self::new(pool.clone()) }.with_pages(pages, len)
    }

    fn with_pages(self, pages: Vec<KvPage>, len: usize) -> Result<Self, Error> {
        if pages.len() != len.div_ceil(PAGE_POSITIONS) || !pages.iter().all(|page| self.pool.owns(page)) {
            return Err(Error::Misuse("the pages are not this pool's, or not as many as the length needs"));
        }
        Ok(Self { full: PageTable { first: 0, pages }, len, ..self })
    }

    /// The positions that it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The full-attention layers' pages of those positions.
    pub fn pages(&self) -> &[KvPage] {
        &self.full.pages[..self.len.div_ceil(PAGE_POSITIONS)]
    }

    /// All its state but for its [`pages`](Self::pages). It copies nothing.
    pub fn snapshot(&self) -> Snapshot {
        let windowed = self.share_window(self.layout().first_page_seen_from(self.len));
        let (limited, evicted) = (self.share_limited(), self.evicted);
        Snapshot {
            pool: self.pool.clone(),
            len: self.len,
            windowed,
            limited,
            evicted,
            recurrent: self.recurrent.clone(),
        }
    }

    /// The most tokens in its next step. Only a KV limit bounds them: a step ends where the next eviction is due.
    pub fn room(&self) -> usize {
        self.layout().limit().map_or(usize::MAX, |limit| limit.room(self.len))
    }

    /// The pages that [`reserve`](Self::reserve) would take for `more` tokens.
    pub fn pages_needed(&self, more: usize) -> usize {
        let written = pages_written(self.len, more);
        let windowed = if self.is_windowed() { self.windowed.lacks(&written) } else { 0 };
        let (limited, copies_state) = match self.due_eviction(more) {
            Some(limit) => {
                let older = &self.limited.pages[..limit.kept + limit.freed];
                let is_shared = self.recurrent.as_ref().is_some_and(|state| state.block.is_shared());
                (older.iter().filter(|page| page.is_shared()).count(), is_shared)
            }
            None => (self.limited.lacks(&self.limited_written(more.min(self.room()))), false),
        };
        let recurrent = usize::from(self.lacks_spare(more)) + usize::from(copies_state);
        self.pool.count([self.full.lacks(&written), windowed, limited, recurrent])
    }

    /// Makes room for a step of `more` tokens: takes new pages, copies the last one if it is shared and not full, and
    /// takes a block for the next recurrent state. Under a KV limit it evicts, if that is due. On failure it holds the
    /// same as before.
    pub fn reserve(&mut self, more: usize) -> Result<(), Error> {
        if more > self.room() {
            return Err(Error::Misuse("under a KV limit, a step has at most `KvCache::room` tokens"));
        }
        let written = pages_written(self.len, more);
        let full = self.full.reserve(&self.pool, Group::Full, &written)?;
        let windowed = self.is_windowed().then(|| self.windowed.reserve(&self.pool, Group::Windowed, &written));
        let windowed = windowed.transpose()?;
        if self.lacks_spare(more) {
            self.spare = Some(self.pool.take(Group::Recurrent)?);
        }
        if let Some(limit) = self.due_eviction(more) {
            self.evict(limit)?;
        }
        let limited = self.limited.reserve(&self.pool, Group::Limited, &self.limited_written(more))?;
        self.limited.commit(limited);
        self.full.commit(full);
        if let Some(windowed) = windowed {
            self.windowed.commit(windowed);
        }
        Ok(())
    }

    /// The length that [`truncate`](Self::truncate) would leave: the greatest up to `len` that it can go back to.
    ///
    /// Full attention can go back to any. Windowed layers can while they hold the pages, and recurrent ones over the
    /// last step's [drafts](crate::Sequence::drafts). Limited ones cannot go back. Beyond that it is 0.
    pub fn reach(&self, len: usize) -> usize {
        let len = len.min(self.len);
        let has_window = self.layout().first_page_seen_from(len) >= self.windowed.first;
        let has_log = self.recurrent.as_ref().is_none_or(|state| self.len - len <= state.pending);
        if has_window && (has_log || !self.layout().recurrent.is_essential) { len } else { 0 }
    }

    /// Goes back to [`reach(len)`](Self::reach), and gives back all that it no longer needs or had reserved.
    pub fn truncate(&mut self, len: usize) {
        let len = self.reach(len);
        self.full.truncate(len);
        self.windowed.truncate(len);
        self.evicted = self.evicted.min(len);
        self.limited.truncate(if self.layout().limit().is_some() { len - self.evicted } else { 0 });
        self.recurrent.take_if(|state| len == 0 || self.len - len > state.pending);
        if let Some(state) = &mut self.recurrent {
            state.pending -= self.len - len;
        }
        (self.len, self.spare) = (len, None);
    }

    /// The limit, if `more` tokens find it reached.
    fn due_eviction(&self, more: usize) -> Option<KvLimit> {
        self.layout().limit().filter(|limit| more > 0 && self.len - self.evicted == limit.positions())
    }

    /// The pages that it frees stay in the table, as those of the next tokens. Only the copies that it makes first can fail.
    fn evict(&mut self, limit: KvLimit) -> Result<(), Error> {
        let state = &mut self.recurrent.as_mut().expect("a limit comes with a tally").block;
        let older = self.limited.pages[..limit.kept + limit.freed].iter_mut().map(|page| &mut page.0);
        for block in older.chain([&mut *state]) {
            if !block.is_exclusive() {
                *block = self.pool.take_copy(block.group(), block.bytes())?;
            }
        }
        // SAFETY: each of those blocks has just been found or made exclusive.
        unsafe { eviction::evict(self.pool.layout(), limit, &mut self.limited.pages, state) };
        self.evicted += limit.freed * PAGE_POSITIONS;
        Ok(())
    }

    fn limited_written(&self, more: usize) -> Range<usize> {
        pages_written(self.len - self.evicted, if self.layout().limit().is_some() { more } else { 0 })
    }

    fn share_limited(&self) -> PageTable {
        self.limited.share(0, if self.layout().limit().is_some() { self.len - self.evicted } else { 0 })
    }

    fn is_windowed(&self) -> bool {
        self.layout().window.is_some()
    }

    fn lacks_spare(&self, more: usize) -> bool {
        more > 0 && self.layout().has_recurrent() && self.spare.is_none()
    }

    fn share_window(&self, first: usize) -> PageTable {
        if self.is_windowed() { self.windowed.share(first, self.len) } else { PageTable::default() }
    }

    /// Whether the next `more` positions have memory that nothing else refers to.
    pub(crate) fn can_write(&mut self, more: usize) -> bool {
        let written = pages_written(self.len, more);
        self.full.can_write(&written)
            && self.limited.can_write(&self.limited_written(more))
            && (!self.is_windowed() || self.windowed.can_write(&written))
            && !self.lacks_spare(more)
    }

    /// Takes in a step that has written `tokens`, of which the last `drafts` may be undone.
    pub(crate) fn advance(&mut self, tokens: usize, drafts: usize) {
        if tokens == 0 {
            return;
        }
        self.len += tokens;
        self.windowed.release_before(self.layout().first_page_seen_from(self.len.saturating_sub(MAX_DRAFTS)));
        if let Some(block) = self.spare.take() {
            let before = self.recurrent.replace(RecurrentState { block, pending: drafts });
            self.spare = before.and_then(|mut before| before.block.is_exclusive().then_some(before.block));
        }
    }

    pub(crate) fn layout(&self) -> &StateLayout {
        self.pool.layout()
    }

    /// A page of `layer`'s group, filled or reserved.
    pub(crate) fn page(&self, layer: usize, number: usize) -> &KvPage {
        let table = match self.layout().group_of(layer) {
            Group::Windowed => &self.windowed,
            Group::Limited => &self.limited,
            Group::Full | Group::Recurrent => &self.full,
        };
        table.get(number).expect("a cache holds the pages that its next tokens see")
    }

    /// One head's keys and values in such a page.
    ///
    /// # Safety
    /// Nothing writes them while the view lives.
    pub(crate) unsafe fn head(&self, layer: usize, number: usize, head: usize) -> KvHead<'_> {
        let page = self.page(layer, number);
        // SAFETY: the page lives as long as the cache is borrowed, and the caller rules out writes.
        unsafe { KvHead::new(&*page.half(layer, head, KvHalf::Keys), &*page.half(layer, head, KvHalf::Values)) }
    }

    /// By how much a token's place in the pages of `layer` is less than its position. It is whole pages.
    pub(crate) fn evicted(&self, layer: usize) -> usize {
        if self.layout().group_of(layer) == Group::Limited { self.evicted } else { 0 }
    }

    #[cfg(test)]
    pub(crate) fn spare_mapping(&self) -> Option<&crate::mapping::Mapping> {
        self.spare.as_ref().map(Block::mapping)
    }

    /// A recurrent layer's state, for a step that [`can_write`](Self::can_write) has allowed.
    pub(crate) fn transition(&self, layer: usize) -> Transition<'_> {
        let after = self.spare.as_ref().expect("the step checked that there is a spare block");
        Transition { layout: &self.layout().recurrent, layer, before: self.recurrent.as_ref(), after }
    }
}

impl Clone for KvCache {
    fn clone(&self) -> Self {
        Self {
            pool: self.pool.clone(),
            len: self.len,
            full: self.full.share(0, self.len),
            windowed: self.share_window(self.windowed.first),
            limited: self.share_limited(),
            evicted: self.evicted,
            recurrent: self.recurrent.clone(),
            spare: None,
        }
    }
}
