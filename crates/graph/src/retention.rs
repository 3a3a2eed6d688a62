//! What the layers of full attention keep of a sequence, and how much of it a token reads.

use std::ops::Range;

use corewise_kernels::PAGE_POSITIONS;

/// What a graph's layers of full attention keep. Windowed layers keep their windows in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KvRetention {
    /// Every position.
    #[default]
    Whole,
    /// Every position, and in the layers from this one on, the bounds of each full page's keys.
    WithBounds(usize),
    /// Some positions, which each head chooses for itself.
    Limited(KvLimit),
}

/// The pages that a decoded token attends to: the first, the recent ones, and some that are chosen among the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageBudget {
    /// How many are chosen.
    pub chosen: usize,
    /// How many are recent, the token's own included. It is at least 2.
    pub recent: usize,
}

impl PageBudget {
    /// All the pages that a token attends to.
    pub fn pages(self) -> usize {
        1 + self.chosen + self.recent
    }

    /// The pages to choose among for the token at `position`, unless it may attend to all.
    pub fn candidates(self, position: usize) -> Option<Range<usize>> {
        let pages = position / PAGE_POSITIONS + 1;
        (pages > self.pages()).then(|| 1..pages - self.recent)
    }

    /// How many positions the token at `position` attends to.
    pub fn attended(self, position: usize) -> usize {
        (position + 1).min((self.pages() - 1) * PAGE_POSITIONS + position % PAGE_POSITIONS + 1)
    }

    /// The columns of one head's choice: the pages' numbers, and in the last a mark, in whole cache lines.
    pub fn choice_cols(self) -> usize {
        (self.chosen + 1).next_multiple_of(16)
    }
}

/// The pages of a limited cache. When a token finds them full, the positions in the older ones are thinned out.
///
/// That happens at fixed positions, so it does not depend on where steps end. No step reaches over such a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KvLimit {
    /// The pages that hold the older positions that are kept.
    pub kept: usize,
    /// The pages that an eviction frees.
    pub freed: usize,
    /// The pages of recent positions, which it leaves alone.
    pub recent: usize,
}

impl KvLimit {
    /// The most positions that are held.
    pub fn positions(self) -> usize {
        (self.kept + self.freed + self.recent) * PAGE_POSITIONS
    }

    /// How many positions have been evicted when the token at `position` runs.
    pub fn evicted(self, position: usize) -> usize {
        (position + 1).saturating_sub(self.positions()).next_multiple_of(self.freed * PAGE_POSITIONS)
    }

    /// The most tokens in a step that starts at `position`.
    pub fn room(self, position: usize) -> usize {
        self.positions() + self.evicted(position) - position
    }
}
