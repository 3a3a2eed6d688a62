//! Software prefetch of weights. Requests are spread evenly between the multiplies: a burst fills the core's miss
//! queue, and everything behind it then waits for memory.

use std::ops::Range;

use super::Reading;
use super::reading::MAX_STREAMS;
use crate::Packed;
use crate::format::Layout;
use crate::simd::{Simd, VECTOR_BYTES};

/// What a block's products call as they go.
pub(super) trait Ahead {
    #[inline(always)]
    fn before_group(&mut self, _: impl Simd) {}

    /// `quad` counts from the group's start.
    #[inline(always)]
    fn before_quad(&self, _: impl Simd, _quad: usize) {}
}

/// How far ahead of each of several streams a pass of a few tokens asks.
const LEAD_BYTES: usize = 768;

/// For a pass of `TOKENS` whose streams take turns. The requests go round the streams a group at a time, whatever the
/// length of a turn, because the hardware runs ahead only on streams that it has seen lately.
///
/// `DISTANT` says whether reading is [`Reading::Distant`]. A branch on that among the multiplies costs IQ4_XS a third of
/// its speed.
pub(super) struct Streams<const TOKENS: usize, const DISTANT: bool> {
    /// The group that is being asked for, and how many more streams this round has.
    group: *const u8,
    left: usize,
    streams: usize,
    stream_bytes: usize,
    /// From one stream's request to the next one's. A stream whose turn comes later is asked for less far ahead.
    stride: usize,
    /// Where the first stream's requests are when the last stream's reach its end.
    end: *const u8,
    group_bytes: usize,
}

impl<const TOKENS: usize, const DISTANT: bool> Streams<TOKENS, DISTANT> {
    /// The unpack reads `read_ahead` groups before it multiplies them.
    #[inline(always)]
    pub(super) fn new<S: Simd>(
        reading: Reading,
        start: *const u8,
        streams: usize,
        stream_bytes: usize,
        layout: &Layout,
        read_ahead: usize,
    ) -> Self {
        let group_bytes = layout.panel_bytes() * 32 / layout.len;
        let lead = match reading {
            Reading::Several if TOKENS == 1 && streams == MAX_STREAMS => S::ONCE_LEAD_BYTES,
            Reading::Several => LEAD_BYTES,
            Reading::Single | Reading::Distant => reading.lead_bytes(1),
        };
        let stagger = layout.panel_bytes() / streams;
        let (stride, start) = (stream_bytes - stagger, start.wrapping_add((streams - 1) * stagger));
        let group = start.wrapping_add(lead + read_ahead * group_bytes).wrapping_sub(stride);
        let end = start.wrapping_add(stream_bytes);
        Self { group, left: streams + 1, streams, stream_bytes, stride, end, group_bytes }
    }
}

impl<const TOKENS: usize, const DISTANT: bool> Ahead for Streams<TOKENS, DISTANT> {
    #[inline(always)]
    fn before_group(&mut self, _: impl Simd) {
        (self.group, self.left) = (self.group.wrapping_add(self.stride), self.left - 1);
        if self.left == 0 {
            self.group = self.group.wrapping_add(self.group_bytes).wrapping_sub(self.streams * self.stride);
            self.left = self.streams;
            if self.group >= self.end {
                // A worker's next tile usually follows this one, and is as large.
                self.group = self.group.wrapping_add((self.streams - 1) * self.stream_bytes);
                self.end = self.end.wrapping_add(self.streams * self.stream_bytes);
            }
        }
    }

    #[inline(always)]
    fn before_quad(&self, s: impl Simd, quad: usize) {
        let lines = self.group_bytes.div_ceil(VECTOR_BYTES);
        for line in quad * lines / 8..(quad + 1) * lines / 8 {
            let address = self.group.wrapping_add(line * VECTOR_BYTES);
            (if DISTANT { Reading::Distant } else { Reading::Several }).prefetch(s, address, TOKENS == 1);
        }
    }
}

/// For many tokens: the next slice of a few panels, spread over the steps that use the present one.
#[derive(Clone, Copy)]
pub(super) struct NextSlice {
    reading: Reading,
    next: *const u8,
    due: *const u8,
    bytes_per_step: usize,
    panel_bytes: usize,
    panels: usize,
}

impl NextSlice {
    /// For the slice after the one that covers `bytes` of each of `panels`, when that one will be used in `steps` steps.
    #[inline(always)]
    pub(super) fn new(
        reading: Reading,
        weights: &Packed<'_>,
        panels: Range<usize>,
        bytes: Range<usize>,
        steps: usize,
    ) -> Self {
        let panel_bytes = weights.panel_bytes();
        let first =
            if bytes.end < panel_bytes { panels.start * panel_bytes + bytes.end } else { panels.end * panel_bytes };
        let next = weights.bytes().as_ptr().wrapping_add(first);
        Self {
            reading,
            next,
            due: next,
            bytes_per_step: bytes.len().div_ceil(steps),
            panel_bytes,
            panels: panels.len(),
        }
    }

    /// A copy for a loop to keep in registers, which knows how many panels there are.
    #[inline(always)]
    pub(super) fn of_panels(self, panels: usize) -> Self {
        Self { panels, ..self }
    }
}

impl Ahead for NextSlice {
    #[inline(always)]
    fn before_group(&mut self, s: impl Simd) {
        self.due = self.due.wrapping_add(self.bytes_per_step);
        while self.next < self.due {
            for panel in 0..self.panels {
                self.reading.prefetch(s, self.next.wrapping_add(panel * self.panel_bytes), false);
            }
            self.next = self.next.wrapping_add(VECTOR_BYTES);
        }
    }
}
