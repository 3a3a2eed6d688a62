//! A sequence's tokens, with the state that the model has computed from them.
//!
//! Invariant: the cache holds a prefix of the tokens, and each snapshot a prefix of the cache.

use std::collections::VecDeque;

use corewise_kernels::PAGE_POSITIONS;
use corewise_runtime::{KvCache, KvPool, Snapshot};

use crate::Model;

/// A chat goes back to the end of its last user message, prompt or answer, so older snapshots are seldom of use.
const SNAPSHOTS: usize = 3;

pub(crate) struct History {
    pub(crate) tokens: Vec<u32>,
    pub(crate) cache: KvCache,
    /// What an encoder-decoder's encoder has made of the source, once that has been read.
    pub(crate) source: Option<KvCache>,
    /// The position from which the tokens of its present work count as decoded.
    pub(super) decodes_from: usize,
    /// The first position that may have been decoded. The state from there on is not what a prompt would leave.
    first_decoded: usize,
    pool: KvPool,
    /// Oldest first.
    snapshots: VecDeque<Snapshot>,
}

impl History {
    pub(crate) fn new(pool: &KvPool, tokens: Vec<u32>) -> Self {
        let (decodes_from, first_decoded) = (usize::MAX, usize::MAX);
        Self {
            tokens,
            cache: pool.cache(),
            source: None,
            decodes_from,
            first_decoded,
            pool: pool.clone(),
            snapshots: VecDeque::new(),
        }
    }

    pub(crate) fn pool(&self) -> &KvPool {
        &self.pool
    }

    /// Has the tokens from `position` on decoded, or none of them, if that makes a difference to `model`.
    pub(crate) fn decode_from(&mut self, model: &Model, position: Option<usize>) {
        self.decodes_from = position.filter(|_| model.approximations().changes_decoding()).unwrap_or(usize::MAX);
        self.first_decoded = self.first_decoded.min(self.decodes_from);
    }

    /// The same tokens and source, with nothing computed.
    pub(super) fn fork(&self) -> Self {
        let Self { decodes_from, first_decoded, .. } = *self;
        Self { source: self.source.clone(), decodes_from, first_decoded, ..Self::new(&self.pool, self.tokens.clone()) }
    }

    /// The most tokens whose state is that of a prompt, and so can stand for one's, or come from one.
    pub(crate) fn prompt_like(&self) -> usize {
        self.first_decoded
    }

    /// The tokens that the cache lacks.
    pub(crate) fn pending(&self) -> &[u32] {
        &self.tokens[self.cache.len()..]
    }

    /// Makes the end of the cache a place that [`truncate`](Self::truncate) can go back to.
    pub(crate) fn snapshot(&mut self) {
        if self.pool.needs_snapshots() && self.snapshots.back().map_or(0, Snapshot::len) < self.cache.len() {
            self.snapshots.drain(..(self.snapshots.len() + 1).saturating_sub(SNAPSHOTS));
            self.snapshots.push_back(self.cache.snapshot());
        }
    }

    /// Forgets the tokens from `len` on. If the cache has to go further back, the tokens between become pending.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        if len <= self.first_decoded {
            self.first_decoded = usize::MAX;
        }
        self.roll_back(len);
    }

    /// Drops the state that was decoded. Its tokens become pending, and are computed again as a prompt's.
    pub(crate) fn forget_decoded(&mut self) {
        let first = std::mem::replace(&mut self.first_decoded, usize::MAX);
        self.roll_back(first);
    }

    /// Takes the cache back to `len`, or to the last place before it that can be reached.
    pub(crate) fn roll_back(&mut self, len: usize) {
        self.snapshots.retain(|snapshot| snapshot.len() <= len);
        match self.snapshots.back().filter(|snapshot| snapshot.len() > self.cache.reach(len)) {
            Some(snapshot) => {
                let pages = self.cache.pages()[..snapshot.len().div_ceil(PAGE_POSITIONS)].to_vec();
                self.cache = KvCache::resume(&self.pool, pages, snapshot).expect("the snapshot is this cache's own");
            }
            None => self.cache.truncate(len),
        }
    }
}
