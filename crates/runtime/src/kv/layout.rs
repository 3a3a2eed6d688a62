//! Which group each layer belongs to, where it lies in that group's blocks, and what a block counts for.

use corewise_graph::{Graph, KvLayer, KvLimit, KvRetention, RecurrentLayer};
use corewise_kernels::{KvHalf, KvType, PAGE_POSITIONS, bounds_bytes};

use super::MAX_DRAFTS;
use super::recurrent::RecurrentLayout;

/// A kind of layer, and so a size of block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Group {
    Full,
    Windowed,
    Limited,
    Recurrent,
}

impl Group {
    pub(super) const ALL: [Group; 4] = [Group::Full, Group::Windowed, Group::Limited, Group::Recurrent];
}

#[derive(Debug)]
pub(crate) struct StateLayout {
    pub(crate) kv_type: KvType,
    layers: Vec<KvLayer>,
    /// By layer, its group and where each of its heads' keys start in a page. The head's values follow them.
    places: Vec<(Group, Vec<usize>)>,
    /// By layer, where the bounds of its first head start in a page, if it has any. The other heads' follow them.
    bounds: Vec<Option<usize>>,
    retention: KvRetention,
    /// The widest window of the windowed layers, if there are any.
    pub(super) window: Option<usize>,
    pub(super) recurrent: RecurrentLayout,
    /// By group, the size of a block.
    bytes: [usize; 4],
}

impl StateLayout {
    /// A page is head-major: a worker's attention tiles are a run of heads, in every layer, so each NUMA node reads one
    /// contiguous part of it. Any bounds come last, close together, since a step reads them in every page.
    pub(super) fn new(
        layers: &[KvLayer],
        windows: &[Option<usize>],
        retention: KvRetention,
        recurrent: &[RecurrentLayer],
        kv_type: KvType,
    ) -> Self {
        let recurrent = RecurrentLayout::new(recurrent);
        let unwindowed = if matches!(retention, KvRetention::Limited(_)) { Group::Limited } else { Group::Full };
        let group = |window: &Option<usize>| if window.is_some() { Group::Windowed } else { unwindowed };
        let mut places: Vec<_> = windows.iter().map(|window| (group(window), Vec::new())).collect();
        let mut bytes = [0, 0, 0, recurrent.block_bytes()];
        for head in 0..layers.iter().map(|layer| layer.heads).max().unwrap_or(0) {
            for (layer, (group, offsets)) in layers.iter().zip(&mut places).filter(|(layer, _)| head < layer.heads) {
                let end = &mut bytes[*group as usize];
                offsets.push(*end);
                *end = end.saturating_add(2 * kv_type.half_bytes(layer.head_dim));
            }
        }
        let mut bounds = vec![None; layers.len()];
        if let KvRetention::WithBounds(first) = retention {
            for (index, layer) in layers.iter().enumerate().skip(first).filter(|&(index, _)| windows[index].is_none()) {
                let end = &mut bytes[Group::Full as usize];
                bounds[index] = Some(*end);
                *end = end.saturating_add(layer.heads * bounds_bytes(layer.head_dim));
            }
        }
        let window = windows.iter().copied().max().flatten();
        Self { kv_type, layers: layers.to_vec(), places, bounds, retention, window, recurrent, bytes }
    }

    /// Whether it keeps all that `graph` reads of a sequence's own state.
    pub(crate) fn serves(&self, graph: &Graph) -> bool {
        let keeps = |(place, read): (&(Group, _), &Option<usize>)| match place.0 {
            Group::Windowed => read.is_some_and(|read| Some(read) <= self.window),
            _ => read.is_none() || self.retention == KvRetention::Whole,
        };
        self.layers == graph.kv_layers()
            && self.retention == graph.kv_retention()
            && self.recurrent.layers == graph.recurrent_layers()
            && self.places.iter().zip(graph.kv_windows()).all(keeps)
    }

    /// Whether it keeps every position of just these layers.
    pub(crate) fn serves_as_context(&self, layers: &[KvLayer]) -> bool {
        self.layers == layers && self.window.is_none() && self.limit().is_none()
    }

    pub(crate) fn needs_snapshots(&self) -> bool {
        self.window.is_some() || self.recurrent.is_essential
    }

    pub(crate) fn max_drafts(&self) -> usize {
        match self.limit() {
            Some(_) => 0,
            None if self.window.is_some() || self.has_recurrent() => MAX_DRAFTS,
            None => usize::MAX,
        }
    }

    pub(crate) fn limit(&self) -> Option<KvLimit> {
        if let KvRetention::Limited(limit) = self.retention { Some(limit) } else { None }
    }

    pub(crate) fn head_dim(&self, layer: usize) -> usize {
        self.layers[layer].head_dim
    }

    pub(super) fn has_recurrent(&self) -> bool {
        !self.recurrent.layers.is_empty()
    }

    pub(super) fn block_bytes(&self, group: Group) -> usize {
        self.bytes[group as usize]
    }

    /// The size of a block of the first group that has one.
    pub(super) fn unit_bytes(&self) -> usize {
        self.bytes.into_iter().find(|&bytes| bytes > 0).unwrap_or(1)
    }

    /// What a block counts for against the pool's limit. With no state at all, a page still stands for its positions.
    pub(super) fn units(&self, group: Group) -> usize {
        let stateless = usize::from(self.bytes == [0; 4] && group == Group::Full);
        self.block_bytes(group).div_ceil(self.unit_bytes()).max(stateless)
    }

    /// The first windowed page that the token at `position`, or any later one, reads.
    pub(super) fn first_page_seen_from(&self, position: usize) -> usize {
        self.window.map_or(0, |window| position.saturating_sub(window - 1) / PAGE_POSITIONS)
    }

    pub(super) fn group_of(&self, layer: usize) -> Group {
        self.places[layer].0
    }

    /// The offset and the length of one head's keys or values in a page of its layer's group.
    pub(super) fn span(&self, layer: usize, head: usize, half: KvHalf) -> (usize, usize) {
        let len = self.kv_type.half_bytes(self.layers[layer].head_dim);
        (self.places[layer].1[head] + if half == KvHalf::Values { len } else { 0 }, len)
    }

    /// The same for the bounds of its keys.
    pub(super) fn bounds_span(&self, layer: usize, head: usize) -> Option<(usize, usize)> {
        let len = bounds_bytes(self.layers[layer].head_dim);
        self.bounds[layer].filter(|_| head < self.layers[layer].heads).map(|start| (start + head * len, len))
    }

    /// Zeroes all of a page of `group` but for its first `filled` positions.
    pub(super) fn clear_unfilled(&self, group: Group, page: &mut [u8], filled: usize) {
        for (index, layer) in self.layers.iter().enumerate().filter(|&(index, _)| self.group_of(index) == group) {
            for (head, half) in (0..layer.heads).flat_map(|head| [(head, KvHalf::Keys), (head, KvHalf::Values)]) {
                let (offset, len) = self.span(index, head, half);
                self.kv_type.clear_unfilled(half, layer.head_dim, &mut page[offset..][..len], filled);
                if let Some((offset, len)) = self.bounds_span(index, head).filter(|_| filled < PAGE_POSITIONS) {
                    page[offset..][..len].fill(0);
                }
            }
        }
    }
}
