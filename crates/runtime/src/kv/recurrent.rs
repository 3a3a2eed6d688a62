//! Recurrent state: how it lies in a block, and how it passes from one block to the next.
//!
//! A block starts with every layer's *settled* state, which is that before the last step's draft tokens. A log follows,
//! with an entry for each of those tokens that holds what every layer needs to take it in. The sequence's state is the
//! settled one and the first `pending` entries, so undoing a draft only lowers a count, and a block never changes once
//! its step is over.

use std::ops::Range;

use corewise_graph::RecurrentLayer;
use corewise_kernels::{Rows, RowsMut, STRIP_COLUMNS};

use super::MAX_DRAFTS;
use super::pool::Block;

/// The floats in a cache line.
const LINE: usize = 16;

/// All offsets and lengths are in floats.
#[derive(Debug)]
pub(super) struct RecurrentLayout {
    pub(super) layers: Vec<RecurrentLayer>,
    /// Whether a sequence cannot go on without it.
    pub(super) is_essential: bool,
    /// By layer, where its part of the settled state starts, and its part of an entry.
    starts: Vec<(usize, usize)>,
    settled_len: usize,
    entry_len: usize,
}

impl RecurrentLayout {
    pub(super) fn new(layers: &[RecurrentLayer]) -> Self {
        let is_essential = layers.iter().any(|layer| !matches!(layer, RecurrentLayer::Lookahead { .. }));
        let mut this = Self { layers: layers.to_vec(), is_essential, starts: Vec::new(), settled_len: 0, entry_len: 0 };
        for layer in layers {
            let (settled, entry) = match *layer {
                RecurrentLayer::Convolution { channels, taps, .. } => ((taps - 1) * channels, channels),
                RecurrentLayer::Delta { heads, key_dim, value_dim, .. } => {
                    let end = DeltaParts::new(key_dim, value_dim, heads, 0);
                    (end.matrix.start, end.keys.start)
                }
                RecurrentLayer::Lookahead { heads, floats, .. } => (heads * floats, heads * floats),
                RecurrentLayer::Tally { heads, positions, .. } => (heads * positions, 0),
            };
            this.starts.push((this.settled_len, this.entry_len));
            this.settled_len += settled.next_multiple_of(LINE);
            this.entry_len += entry.next_multiple_of(LINE);
        }
        this
    }

    /// The bytes from the start of a block to the end of the first `entries` of its log.
    pub(super) fn bytes_with(&self, entries: usize) -> usize {
        (self.settled_len + entries * self.entry_len) * size_of::<f32>()
    }

    pub(super) fn block_bytes(&self) -> usize {
        self.bytes_with(MAX_DRAFTS)
    }

    /// Each layer and head of the cache that has a tally, with the bytes of that.
    pub(super) fn tallies(&self) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
        let tallies = self.layers.iter().zip(self.settled_spans()).filter_map(|(layer, span)| match *layer {
            RecurrentLayer::Tally { kv_layer, heads, .. } => Some((kv_layer, heads, span.start, span.len() / heads)),
            _ => None,
        });
        tallies.flat_map(|(layer, heads, start, len)| {
            (0..heads).map(move |head| (layer, head, start + head * len..start + (head + 1) * len))
        })
    }

    /// The bytes of each layer's settled state.
    pub(super) fn settled_spans(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = || self.starts.iter().map(|&(start, _)| start);
        let ends = starts().skip(1).chain([self.settled_len]);
        starts().zip(ends).map(|(start, end)| start * size_of::<f32>()..end * size_of::<f32>())
    }
}

/// Where one strip of a delta rule's head lies within its layer's parts.
pub(crate) struct DeltaParts {
    /// In the settled state.
    pub(crate) matrix: Range<usize>,
    /// In an entry: the head's key and decay.
    pub(crate) keys: Range<usize>,
    /// In an entry.
    pub(crate) deltas: Range<usize>,
}

impl DeltaParts {
    pub(crate) fn new(key_dim: usize, value_dim: usize, head: usize, strip: usize) -> Self {
        let (strips, keys_len) = (value_dim.div_ceil(STRIP_COLUMNS), (key_dim + 1).next_multiple_of(LINE));
        let matrix = (head * strips + strip) * key_dim * STRIP_COLUMNS;
        let keys = head * (keys_len + strips * STRIP_COLUMNS);
        let deltas = keys + keys_len + strip * STRIP_COLUMNS;
        Self {
            matrix: matrix..matrix + key_dim * STRIP_COLUMNS,
            keys: keys..keys + key_dim + 1,
            deltas: deltas..deltas + STRIP_COLUMNS,
        }
    }
}

/// The state of a sequence that has had a token.
#[derive(Clone, Debug)]
pub(super) struct RecurrentState {
    pub(super) block: Block,
    /// The entries of the log that count.
    pub(super) pending: usize,
}

/// One layer of one sequence in a step: its state before, which no task writes, and the block for its state after.
pub(crate) struct Transition<'a> {
    pub(super) layout: &'a RecurrentLayout,
    pub(super) layer: usize,
    pub(super) before: Option<&'a RecurrentState>,
    pub(super) after: &'a Block,
}

impl<'a> Transition<'a> {
    /// Some floats of the settled state before the step; `None` at the start of a sequence.
    pub(crate) fn settled(&self, floats: Range<usize>) -> Option<&'a [f32]> {
        let start = self.settled_start(&self.before?.block, &floats);
        // SAFETY: the floats are within a block that is borrowed for `'a` and never written again.
        Some(unsafe { std::slice::from_raw_parts(start, floats.len()) })
    }

    /// Some floats of each pending entry from before the step.
    pub(crate) fn pending(&self, floats: Range<usize>) -> Option<Rows<'a, f32>> {
        let RecurrentState { block, pending } = self.before?;
        let (start, stride) = self.log_start(block, 0..*pending, &floats);
        // SAFETY: as in `settled`.
        Some(unsafe { Rows::from_raw(start, *pending, floats.len(), stride) })
    }

    /// Some floats of the settled state after the step.
    ///
    /// # Safety
    /// Nothing else uses them while the slice lives.
    pub(crate) unsafe fn settle(&self, floats: Range<usize>) -> &'a mut [f32] {
        // SAFETY: the floats are within a block that is borrowed for `'a`, and the caller has them to itself.
        unsafe { std::slice::from_raw_parts_mut(self.settled_start(self.after, &floats), floats.len()) }
    }

    /// Some floats of each of `entries` in the log after the step.
    ///
    /// # Safety
    /// Nothing else uses them while the view lives.
    pub(crate) unsafe fn log(&self, entries: Range<usize>, floats: Range<usize>) -> RowsMut<'a, f32> {
        let (start, stride) = self.log_start(self.after, entries.clone(), &floats);
        // SAFETY: as in `settle`, and the rows lie in different entries.
        unsafe { RowsMut::from_raw(start, entries.len(), floats.len(), stride) }
    }

    fn settled_start(&self, block: &Block, floats: &Range<usize>) -> *mut f32 {
        let start = self.layout.starts[self.layer].0;
        let end = self.layout.starts.get(self.layer + 1).map_or(self.layout.settled_len, |next| next.0);
        assert!(floats.start <= floats.end && start + floats.end <= end, "the floats are outside the layer");
        block.mapping().at((start + floats.start) * size_of::<f32>()).cast()
    }

    /// The first of `floats` in the first of `entries`, and the bytes from one entry to the next.
    fn log_start(&self, block: &Block, entries: Range<usize>, floats: &Range<usize>) -> (*mut f32, usize) {
        let start = self.layout.starts[self.layer].1;
        let end = self.layout.starts.get(self.layer + 1).map_or(self.layout.entry_len, |next| next.1);
        assert!(floats.start <= floats.end && start + floats.end <= end, "the floats are outside the layer");
        assert!(entries.start <= entries.end && entries.end <= MAX_DRAFTS, "the entries are outside the log");
        let offset = self.layout.bytes_with(entries.start) + (start + floats.start) * size_of::<f32>();
        (block.mapping().at(offset).cast(), self.layout.entry_len * size_of::<f32>())
    }
}
