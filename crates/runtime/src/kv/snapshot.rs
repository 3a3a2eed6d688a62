//! The state that a cache cannot go back to by itself, kept at one length.
//!
//! As bytes, it is a version, the number of pending log entries, the windowed pages, the limited ones, and the
//! recurrent block up to the end of those entries. All that lies beyond its length is left out or zero. Under a limit
//! there are no entries, and that number says whether the next token's eviction has been made.

use corewise_kernels::PAGE_POSITIONS;

use super::layout::Group;
use super::page::PageTable;
use super::recurrent::RecurrentState;
use super::{KvPage, KvPool};
use crate::Error;

/// Changes whenever the layout of recurrent state, or of these bytes, does.
const VERSION: u8 = 1;

/// A sequence's windowed, limited and recurrent state at one length. With the sequence's
/// [pages](crate::KvCache::pages), it [resumes](crate::KvCache::resume) from there. It never changes, and clones share its memory.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(super) pool: KvPool,
    pub(super) len: usize,
    /// Just the pages that the next token sees.
    pub(super) windowed: PageTable,
    pub(super) limited: PageTable,
    pub(super) evicted: usize,
    pub(super) recurrent: Option<RecurrentState>,
}

impl Snapshot {
    /// The length of the cache that it was taken of.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether that was empty.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The pages that it holds of its pool. Caches and other snapshots may hold some of them too.
    pub fn pages(&self) -> usize {
        self.pool.count([0, self.windowed.pages.len(), self.limited.pages.len(), usize::from(self.recurrent.is_some())])
    }

    /// Its contents, for [`KvPool::snapshot_from_bytes`]. They depend on nothing but the sequence's first
    /// [`len`](Self::len) tokens, and on how many of those were drafts.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (layout, held) = (self.pool.layout(), self.len - self.evicted);
        let pending = self.recurrent.as_ref().map_or(0, |state| state.pending);
        let is_ahead = layout.limit().is_some_and(|limit| self.evicted > limit.evicted(self.len.saturating_sub(1)));
        let mut bytes = Vec::with_capacity(2 + self.pages() * layout.unit_bytes());
        bytes.extend([VERSION, pending as u8 + u8::from(is_ahead)]);
        for (table, len) in [(&self.windowed, self.len), (&self.limited, held)] {
            for (index, page) in table.pages.iter().enumerate() {
                let (start, filled) = (bytes.len(), len - (table.first + index) * PAGE_POSITIONS);
                bytes.resize(start + page.bytes().len(), 0);
                page.copy_filled(filled.min(PAGE_POSITIONS), &mut bytes[start..]);
            }
        }
        if let Some(state) = &self.recurrent {
            let start = bytes.len();
            bytes.extend_from_slice(&state.block.bytes()[..layout.recurrent.bytes_with(pending)]);
            layout
                .recurrent
                .tallies()
                .for_each(|(_, _, tally)| bytes[start..][tally][held * size_of::<f32>()..].fill(0));
        }
        bytes
    }
}

impl KvPool {
    /// The snapshot of length `len` whose [`to_bytes`](Snapshot::to_bytes) gave `bytes`, in a pool of the same graph
    /// and type.
    pub fn snapshot_from_bytes(&self, len: usize, bytes: &[u8]) -> Result<Snapshot, Error> {
        let layout = self.layout();
        let [VERSION, pending, body @ ..] = bytes else {
            return Err(Error::Misuse("the bytes are not a snapshot of this version"));
        };
        let (pending, evicted) = match (layout.limit(), usize::from(*pending)) {
            (Some(limit), is_ahead @ 0..=1) => (0, limit.evicted(len.saturating_sub(1 - is_ahead))),
            (_, pending) => (pending, 0),
        };
        let first = layout.first_page_seen_from(len);
        let windowed = layout.window.map_or(0, |_| len.div_ceil(PAGE_POSITIONS) - first);
        let limited = layout.limit().map_or(0, |_| (len - evicted).div_ceil(PAGE_POSITIONS));
        let size = |group, pages: usize| pages.saturating_mul(layout.block_bytes(group));
        let page_bytes = size(Group::Windowed, windowed).saturating_add(size(Group::Limited, limited));
        let has_recurrent =
            layout.has_recurrent() && len > 0 && (layout.recurrent.is_essential || body.len() > page_bytes);
        let (most_pending, recurrent_bytes) =
            if has_recurrent { (layout.max_drafts().min(len), layout.recurrent.bytes_with(pending)) } else { (0, 0) };
        if pending > most_pending || body.len() != page_bytes.saturating_add(recurrent_bytes) {
            return Err(Error::Misuse("the bytes are not the size of this pool's snapshots of that length"));
        }

        let mut rest = body;
        let mut take =
            |group, bytes: usize| self.take_copy(group, rest.split_off(..bytes).expect("the size was checked"));
        let mut table = |group, first, pages: usize| {
            let pages = (0..pages).map(|_| take(group, layout.block_bytes(group)).map(KvPage));
            pages.collect::<Result<_, _>>().map(|pages| PageTable { first, pages })
        };
        let (windowed, limited) = (table(Group::Windowed, first, windowed)?, table(Group::Limited, 0, limited)?);
        let block = has_recurrent.then(|| take(Group::Recurrent, recurrent_bytes)).transpose()?;
        let recurrent = block.map(|block| RecurrentState { block, pending });
        Ok(Snapshot { pool: self.clone(), len, windowed, limited, evicted, recurrent })
    }
}
