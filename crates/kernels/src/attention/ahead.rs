//! Prefetching of the pages to come. They lie far apart, so the hardware cannot foresee them.
//!
//! A core keeps more lines in flight for several streams than for one. So while a page is in use, a quarter of each of
//! the next four is fetched, at the pace of the arithmetic. Each page is thus read in order, over four pages' time.

use super::KvHead;
use crate::simd::{VECTOR_BYTES, prefetch};

/// The pages that are fetched at once.
pub(super) const STREAMS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Ahead {
    starts: [*const u8; STREAMS],
    /// The bytes to fetch of each, and those that have been.
    len: usize,
    done: usize,
    stride: usize,
}

impl Ahead {
    /// `next` are in the order of their use.
    #[inline(always)]
    pub(super) fn new(next: &[KvHead<'_>; STREAMS]) -> Self {
        let len = next[0].keys.len() / 2;
        let halves = [(next[0].values, len), (next[1].values, 0), (next[2].keys, len), (next[3].keys, 0)];
        Self { starts: halves.map(|(bytes, from)| bytes.as_ptr().wrapping_add(from)), len, done: 0, stride: 0 }
    }

    /// Has the next `steps` calls of [`advance`](Self::advance) fetch `part` in `whole` of it all.
    #[inline(always)]
    pub(super) fn pace(&mut self, steps: usize, part: usize, whole: usize) {
        self.stride = (self.len * part).div_ceil(steps * whole);
    }

    /// `bytes` is about the most that a step can have to fetch.
    #[inline(always)]
    pub(super) fn advance(&mut self, bytes: usize) {
        for line in 0..bytes.div_ceil(STREAMS * VECTOR_BYTES) {
            for start in self.starts {
                prefetch(start.wrapping_add(self.done + line * VECTOR_BYTES));
            }
        }
        self.done += self.stride;
    }
}
