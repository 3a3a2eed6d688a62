//! Caches for the sequences that bring none. Attention still needs somewhere to put a step's keys and values.
//!
//! Invariant: a temporary cache never advances. So it is always empty, and keeps the room that it has once reserved.

use std::ops::{Deref, DerefMut};

use crate::{Error, KvCache, KvPool, Sequence};

/// A sequence's cache. During a step there always is one.
#[derive(Debug)]
pub(crate) enum Cache<'a> {
    Own(&'a mut KvCache),
    Temporary(Option<KvCache>),
}

impl Cache<'_> {
    pub(crate) fn is_temporary(&self) -> bool {
        matches!(self, Cache::Temporary(_))
    }
}

const LENT: &str = "the step has lent it a cache";

impl Deref for Cache<'_> {
    type Target = KvCache;

    fn deref(&self) -> &KvCache {
        match self {
            Cache::Own(cache) => cache,
            Cache::Temporary(cache) => cache.as_ref().expect(LENT),
        }
    }
}

impl DerefMut for Cache<'_> {
    fn deref_mut(&mut self) -> &mut KvCache {
        match self {
            Cache::Own(cache) => cache,
            Cache::Temporary(cache) => cache.as_mut().expect(LENT),
        }
    }
}

/// A runtime's stock of temporary caches.
pub(crate) struct Temporaries {
    pool: KvPool,
    idle: Vec<KvCache>,
    /// Whether the graph has keys, values or recurrent state. If not, no cache ever takes memory.
    has_state: bool,
}

impl Temporaries {
    pub(crate) fn new(pool: KvPool, has_state: bool) -> Self {
        Self { pool, idle: Vec::new(), has_state }
    }

    pub(crate) fn lend(&mut self, sequences: &mut [Sequence<'_>]) {
        for sequence in sequences {
            if let Cache::Temporary(cache) = &mut sequence.cache {
                *cache = Some(self.idle.pop().unwrap_or_else(|| self.pool.cache()));
            }
        }
    }

    /// Makes room in those that are lent. Call it once the step's size is known to be sane.
    pub(crate) fn reserve(&self, sequences: &mut [Sequence<'_>]) -> Result<(), Error> {
        let mut lent = sequences.iter_mut().filter(|sequence| self.has_state && sequence.cache.is_temporary());
        lent.try_for_each(|sequence| sequence.cache.reserve(sequence.tokens.len()))
    }

    /// In reverse, so that each place in a step gets the same cache next time.
    pub(crate) fn take_back(&mut self, sequences: &mut [Sequence<'_>]) {
        for sequence in sequences.iter_mut().rev() {
            if let Cache::Temporary(cache) = &mut sequence.cache {
                self.idle.extend(cache.take());
            }
        }
    }
}
