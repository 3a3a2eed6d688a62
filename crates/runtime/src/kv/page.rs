//! Pages of keys and values, and one sequence's table of them for one group.

use std::ops::Range;

use corewise_kernels::{KvHalf, PAGE_POSITIONS};

use super::KvPool;
use super::layout::Group;
use super::pool::Block;
use crate::Error;

/// A reference to a page. While there are two, the page does not change.
#[derive(Clone, Debug)]
pub struct KvPage(pub(super) Block);

impl KvPage {
    /// Its contents, in a layout that depends on the layers, the type and this crate's version. Slots that its cache
    /// has not filled may hold what an earlier user of the page left there: see [`copy_filled`](Self::copy_filled).
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Writes its [`bytes`](Self::bytes) to `out`, with zeros for all but its first `positions` positions.
    ///
    /// # Panics
    /// If `out` is not the size of the page, or `positions` is more than a page has.
    pub fn copy_filled(&self, positions: usize, out: &mut [u8]) {
        assert!(positions <= PAGE_POSITIONS, "the positions reach past the page");
        out.copy_from_slice(self.bytes());
        self.0.layout().clear_unfilled(self.0.group(), out, positions);
    }

    /// Whether anything else refers to the same page.
    pub fn is_shared(&self) -> bool {
        self.0.is_shared()
    }

    /// One head's keys or values, in a layer of the page's group.
    pub(crate) fn half(&self, layer: usize, head: usize, half: KvHalf) -> *mut [u8] {
        let (offset, len) = self.0.layout().span(layer, head, half);
        self.0.mapping().span(offset, len)
    }

    /// The bounds of one head's keys, which mean something once the page is full.
    pub(crate) fn bounds(&self, layer: usize, head: usize) -> *mut [u8] {
        let (offset, len) = self.0.layout().bounds_span(layer, head).expect("the layout serves the graph");
        self.0.mapping().span(offset, len)
    }
}

/// Consecutive pages of a sequence, numbered from its start: those that are filled, and maybe reserved ones after them.
#[derive(Clone, Debug, Default)]
pub(super) struct PageTable {
    /// The number of the first.
    pub(super) first: usize,
    pub(super) pages: Vec<KvPage>,
}

/// Pages that were taken for a table, which does not hold them yet.
pub(super) struct Reservation {
    /// The number of a shared page, and its copy.
    copy: Option<(usize, KvPage)>,
    fresh: Vec<KvPage>,
}

/// The numbers of the pages that `more` positions after `len` go to.
pub(super) fn pages_written(len: usize, more: usize) -> Range<usize> {
    if more == 0 { 0..0 } else { len / PAGE_POSITIONS..len.saturating_add(more).div_ceil(PAGE_POSITIONS) }
}

impl PageTable {
    pub(super) fn get(&self, number: usize) -> Option<&KvPage> {
        self.pages.get(number.checked_sub(self.first)?)
    }

    /// The part that has the pages from `first` on of `len` positions.
    pub(super) fn share(&self, first: usize, len: usize) -> Self {
        Self { first, pages: self.pages[first - self.first..len.div_ceil(PAGE_POSITIONS) - self.first].to_vec() }
    }

    fn end(&self) -> usize {
        self.first + self.pages.len()
    }

    /// The first of `written`, if it must be copied. Only filled pages are ever shared, so no later one need be.
    fn shared(&self, written: &Range<usize>) -> Option<&KvPage> {
        self.get(written.start).filter(|page| !written.is_empty() && page.is_shared())
    }

    /// How many pages [`reserve`](Self::reserve) would take.
    pub(super) fn lacks(&self, written: &Range<usize>) -> usize {
        written.end.saturating_sub(self.end()) + usize::from(self.shared(written).is_some())
    }

    pub(super) fn reserve(&self, pool: &KvPool, group: Group, written: &Range<usize>) -> Result<Reservation, Error> {
        let fresh = (self.end()..written.end).map(|_| pool.take(group).map(KvPage)).collect::<Result<_, _>>()?;
        let copy = self.shared(written).map(|page| pool.take_copy(group, page.bytes())).transpose()?;
        Ok(Reservation { copy: copy.map(|copy| (written.start, KvPage(copy))), fresh })
    }

    pub(super) fn commit(&mut self, Reservation { copy, fresh }: Reservation) {
        if let Some((number, page)) = copy {
            self.pages[number - self.first] = page;
        }
        self.pages.extend(fresh);
    }

    /// Whether it has all of `written`, and nothing else refers to them.
    pub(super) fn can_write(&mut self, written: &Range<usize>) -> bool {
        written.is_empty()
            || self
                .pages
                .get_mut(written.start - self.first..written.end - self.first)
                .is_some_and(|pages| pages.iter_mut().all(|page| page.0.is_exclusive()))
    }

    /// Gives back the pages after those of `len` positions.
    pub(super) fn truncate(&mut self, len: usize) {
        let end = len.div_ceil(PAGE_POSITIONS);
        self.first = self.first.min(end);
        self.pages.truncate(end - self.first);
    }

    /// Gives back the pages before `first`.
    pub(super) fn release_before(&mut self, first: usize) {
        self.pages.drain(..first.saturating_sub(self.first));
        self.first = self.first.max(first);
    }
}
