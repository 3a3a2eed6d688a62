//! All that the compiler knows of each op, in one exhaustive table.
//!
//! Rewrites, fusion, tiling and storage see ops only through [`Properties`]. The table has no wildcard, so an op that
//! is left out does not compile, and the runtime's tests hold each row to what its kernel really touches.
#![deny(clippy::wildcard_enum_match_arm)]

use std::ops::Range;

use corewise_kernels::{
    ActivationType, KV_SPLITS, PANEL_ROWS, STRIP_COLUMNS, selection_scratch_len, tally_scratch_len,
};

use crate::{
    AttentionOp, Footprint, Graph, Layout, Location, Node, Op, Reads, RecurrentLayer, RowSet, SelectionOp,
    SparseMatmul, TallyOp, Weight,
};

/// The floats in a cache line.
const LINE: usize = 16;

/// The most rows that an expert's matmul copies together at once.
const GATHERED_ROWS: usize = 256;

/// What a node needs of a tile, and what a tile of it touches.
pub(super) struct Properties {
    /// Tile edges fall on multiples of this many columns.
    pub(super) granule: usize,
    /// What a tile reads of each input.
    pub(super) reads: Vec<Read>,
    pub(super) class: Class,
    /// The part of the sequences' state that it writes. Such a node runs for every token, even if nothing reads it.
    pub(super) state: Option<Location>,
    /// For a light op that reads much more than it writes, about how many elements it goes through for each of its own.
    pub(super) passes: usize,
    /// The memory that its kernel needs for itself.
    pub(super) scratch_bytes: usize,
}

/// What takes a node's time, which decides how it is tiled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    /// It does little for each element.
    Light,
    /// It multiplies its first input, rounded to `input`, by a matrix, which may be one of so many `experts`.
    Matmul { weight: Weight, input: ActivationType, experts: Option<usize>, sparse: Option<SparseMatmul> },
    /// Each key/value head has `head_cols` of its columns, and serves `query_cols` of its queries', in heads of `head_dim`.
    Attention { head_cols: usize, query_cols: usize, head_dim: usize, by_split: bool },
    /// Each token waits for the one before, so a tile has every row. A column has `depth` floats of state.
    Recurrence { depth: usize },
    /// It does little, but one tile must do it all.
    Serial,
}

/// The part of an input that a tile reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Read {
    pub(super) rows: Rows,
    pub(super) cols: Cols,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rows {
    /// The tile's own.
    Same,
    /// Those, and this many before them.
    Earlier(usize),
    /// Any, as the routing has it, but only those of the same tokens.
    Routed,
    /// Those of the same sequences, and so any, of an input that has a row for every token.
    Sequence,
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cols {
    /// The tile's own.
    Same,
    /// Those that lie this far to the right of them.
    Shifted(usize),
    /// For each head of `ours` columns that the tile meets, that head of `theirs` columns.
    Heads {
        ours: usize,
        theirs: usize,
    },
    All,
}

impl Read {
    /// Just the same tile, which is what lets two nodes fuse.
    pub(super) const LOCAL: Self = Self { rows: Rows::Same, cols: Cols::Same };
    const WHOLE_ROWS: Self = Self { rows: Rows::Same, cols: Cols::All };
    const ROUTED: Self = Self { rows: Rows::Routed, cols: Cols::All };

    /// The rows that a tile of `rows` reads, of an input that has `all`.
    pub(super) fn rows(self, rows: &Range<usize>, all: usize) -> Range<usize> {
        match self.rows {
            Rows::Same => rows.clone(),
            Rows::Earlier(more) => rows.start.saturating_sub(more)..rows.end,
            Rows::Routed | Rows::Sequence | Rows::All => 0..all,
        }
    }

    /// The columns that a tile of `cols` reads, of an input that has `all`.
    pub(super) fn cols(self, cols: &Range<usize>, all: usize) -> Range<usize> {
        match self.cols {
            Cols::Same => cols.clone(),
            Cols::Shifted(by) => cols.start + by..cols.end + by,
            Cols::Heads { ours, theirs } => cols.start / ours * theirs..cols.end.div_ceil(ours) * theirs,
            Cols::All => 0..all,
        }
    }
}

impl Properties {
    pub(super) fn of(graph: &Graph, node: &Node) -> Self {
        let light = |granule, reads: &[Read]| Self {
            granule,
            reads: reads.to_vec(),
            class: Class::Light,
            state: None,
            passes: 1,
            scratch_bytes: 0,
        };
        let properties = match &node.op {
            Op::Embed(table, _) => {
                let table = graph.weight(*table);
                let scratch_bytes = if table.layout == Layout::Table { table.row_bytes() } else { 0 };
                Self { scratch_bytes, ..light(node.width, &[]) }
            }
            Op::Angles { .. } => light(node.width, &[]),
            Op::Input(_) => light(LINE, &[]),
            Op::Custom(custom) => Self::custom(graph, node, &custom.footprint),
            Op::Route(_) => {
                // It looks at each logit in scalar code.
                let experts = graph.node(node.inputs[0]).width;
                let (passes, scratch_bytes) = ((4 * experts).div_ceil(node.width), experts * size_of::<f32>());
                Self { passes, scratch_bytes, ..light(node.width, &[Read::WHOLE_ROWS]) }
            }
            Op::Norm { len, .. } => light(*len, &[Read::LOCAL]),
            Op::AddBias(vector) | Op::MulVector(vector) => {
                // A tile is part of the vector, or whole repeats of a short one.
                let len = graph.weight(*vector).cols;
                light(if len == 1 || len == node.width { LINE } else { len }, &[Read::LOCAL])
            }
            Op::Add | Op::Mul => light(LINE, &[Read::LOCAL; 2]),
            Op::Scale(_) | Op::ScaleByPosition { .. } | Op::Activate(_) => light(LINE, &[Read::LOCAL]),
            Op::ScaleRows | Op::ExpertBias(_) | Op::ExpertScale(_) => light(LINE, &[Read::LOCAL, Read::WHOLE_ROWS]),
            Op::Quantize(element) => light(element.block_len(), &[Read::LOCAL]),
            Op::Rope { head_dim, .. } => light(*head_dim, &[Read::LOCAL, Read::WHOLE_ROWS]),
            Op::Columns(first) => light(LINE, &[Read { rows: Rows::Same, cols: Cols::Shifted(*first) }]),
            Op::Gather => light(LINE, &[Read { rows: Rows::All, cols: Cols::Same }]),
            Op::Matmul(weight) => Self::matmul(graph, *weight, &[Read::WHOLE_ROWS]),
            // It passes over a row for each bit of the threshold, and may rank it by a priority for each column.
            Op::Prune(_) => {
                Self { passes: 4, scratch_bytes: node.width * size_of::<f32>(), ..light(node.width, &[Read::LOCAL]) }
            }
            &Op::SparseMatmul(op) => {
                let layout = graph.weight(op.weight).column_layout().expect("the builder checked");
                let input = layout.dtype().activation_type();
                Self {
                    class: Class::Matmul { weight: op.weight, input, experts: None, sparse: Some(op) },
                    scratch_bytes: layout.scratch_len() * size_of::<f32>(),
                    ..light(op.granule, &[Read::WHOLE_ROWS])
                }
            }
            &Op::SumParts(passes) => Self { passes, ..light(LINE, &[Read::WHOLE_ROWS]) },
            Op::ExpertMatmul(weight) => {
                let input = graph.node(node.inputs[0]);
                if matches!(input.rows, RowSet::Pairs(_)) {
                    Self::matmul(graph, *weight, &[Read::WHOLE_ROWS; 2])
                } else {
                    let stride = input.element.row_bytes(input.width).next_multiple_of(64) + 64;
                    let matmul = Self::matmul(graph, *weight, &[Read::ROUTED, Read::WHOLE_ROWS]);
                    Self { scratch_bytes: GATHERED_ROWS * stride, ..matmul }
                }
            }
            Op::SortPairs(experts) => Self {
                class: Class::Serial,
                scratch_bytes: experts * size_of::<u32>(),
                ..light(node.width, &[Read::ROUTED])
            },
            Op::Combine => Self {
                passes: graph.node(node.inputs[0]).rows.count(1, 1),
                ..light(LINE, &[Read { rows: Rows::Routed, cols: Cols::Same }, Read::ROUTED])
            },
            &Op::CacheWrite(layer, half) => Self {
                state: Some(Location::Kv { layer, half }),
                ..light(graph.kv_layers[layer].head_dim, &[Read::LOCAL])
            },
            Op::Hadamard(len) => Self { passes: 2, ..light(*len, &[Read::LOCAL]) },
            &Op::KeyBounds(layer) => Self {
                state: Some(Location::Bounds { layer }),
                ..light(graph.kv_layers[layer].head_dim, &[Read { rows: Rows::All, cols: Cols::Same }])
            },
            Op::SelectPages(op) => Self::selection(op, false),
            Op::SelectAhead(op) => Self::selection(op, true),
            Op::Tally(op) => Self::tally(graph, op),
            Op::Attention(op) => Self::attention(node, op, false),
            Op::AttentionSplits(op) => Self::attention(node, op, true),
            Op::AttentionMerge(AttentionOp { spec, .. }) => {
                let cols = Cols::Heads { ours: spec.group_width(), theirs: KV_SPLITS * spec.split_width() };
                let scratch_bytes = spec.scratch_len() * size_of::<f32>();
                Self { scratch_bytes, ..light(spec.group_width(), &[Read { rows: Rows::Same, cols }]) }
            }
            &Op::Convolve { filter, layer } => Self {
                state: Some(Location::Recurrent { layer }),
                ..light(LINE, &[Read { rows: Rows::Earlier(graph.weight(filter).cols - 1), cols: Cols::Same }])
            },
            &Op::DeltaRule { layer, .. } => {
                let RecurrentLayer::Delta { key_dim, value_dim, .. } = graph.recurrent_layers[layer] else {
                    unreachable!("the builder gives a delta rule such a layer")
                };
                let (all, values) = (Read::WHOLE_ROWS, Read::LOCAL);
                Self {
                    granule: if value_dim.is_multiple_of(STRIP_COLUMNS) { STRIP_COLUMNS } else { value_dim },
                    reads: vec![all, all, values, all, all],
                    class: Class::Recurrence { depth: key_dim },
                    state: Some(Location::Recurrent { layer }),
                    passes: 1,
                    scratch_bytes: key_dim * STRIP_COLUMNS * size_of::<f32>(),
                }
            }
        };
        assert_eq!(properties.reads.len(), node.inputs.len(), "`{}` declares a read of each input", node.op.name());
        properties
    }

    fn custom(graph: &Graph, node: &Node, footprint: &Footprint) -> Self {
        let ours = footprint.granule.unwrap_or(node.width);
        let read = |(reads, &input)| match reads {
            Reads::Tile => Read::LOCAL,
            Reads::Heads => {
                let theirs = graph.node(input).width / (node.width / ours);
                Read { rows: Rows::Same, cols: Cols::Heads { ours, theirs } }
            }
            Reads::Rows => Read::WHOLE_ROWS,
            Reads::Sequence => Read { rows: Rows::Sequence, cols: Cols::All },
        };
        Self {
            granule: if LINE.is_multiple_of(ours) { LINE } else { ours },
            reads: footprint.reads.iter().copied().zip(&node.inputs).map(read).collect(),
            class: Class::Light,
            state: None,
            passes: footprint.cost,
            scratch_bytes: footprint.scratch * size_of::<f32>(),
        }
    }

    fn matmul(graph: &Graph, weight: Weight, reads: &[Read]) -> Self {
        let info = graph.weight(weight);
        let experts = if let Layout::Experts(count) = info.layout { Some(count) } else { None };
        let class = Class::Matmul { weight, input: info.dtype.activation_type(), experts, sparse: None };
        // The widest register tile is two panels.
        Self { granule: 2 * PANEL_ROWS, reads: reads.to_vec(), class, state: None, passes: 1, scratch_bytes: 0 }
    }

    fn attention(node: &Node, AttentionOp { spec, budget, .. }: &AttentionOp, by_split: bool) -> Self {
        let granule = if by_split { spec.split_width() } else { spec.group_width() };
        let (head_cols, query_cols) = (if by_split { KV_SPLITS * granule } else { granule }, spec.group_width());
        let queries = Read { rows: Rows::Same, cols: Cols::Heads { ours: head_cols, theirs: query_cols } };
        // Causal attention needs only earlier rows, but it loads whole pages, in which later rows are being written.
        let pages = Read { rows: Rows::All, cols: Cols::Heads { ours: head_cols, theirs: spec.head_dim() } };
        let theirs = budget.map_or(0, |budget| budget.choice_cols());
        let choices = Read { rows: Rows::Same, cols: Cols::Heads { ours: head_cols, theirs } };
        Self {
            granule,
            reads: [queries, pages, pages, choices][..node.inputs.len()].to_vec(),
            class: Class::Attention { head_cols, query_cols, head_dim: spec.head_dim(), by_split },
            state: None,
            passes: 1,
            scratch_bytes: spec.scratch_len() * size_of::<f32>(),
        }
    }

    fn selection(SelectionOp { spec, budget, lookahead, .. }: &SelectionOp, is_ahead: bool) -> Self {
        let (ours, head_dim) = (budget.choice_cols(), spec.head_dim());
        let heads = |rows, theirs| Read { rows, cols: Cols::Heads { ours, theirs } };
        let query_rows = if lookahead.is_some() && !is_ahead { Rows::Earlier(1) } else { Rows::Same };
        let reads = [heads(query_rows, spec.group_width()), heads(Rows::All, head_dim), heads(Rows::Same, ours)];
        // It takes about an eighth as long as attention to every page.
        let query_cols = spec.group_width().div_ceil(8);
        Self {
            granule: ours,
            reads: reads[..2 + usize::from(is_ahead)].to_vec(),
            class: Class::Attention { head_cols: ours, query_cols, head_dim, by_split: false },
            state: lookahead.filter(|_| is_ahead).map(|lookahead| Location::Recurrent { layer: lookahead.layer }),
            passes: 1,
            scratch_bytes: selection_scratch_len(spec, budget.chosen) * size_of::<f32>(),
        }
    }

    fn tally(graph: &Graph, TallyOp { attention: AttentionOp { spec, .. }, layer, .. }: &TallyOp) -> Self {
        let RecurrentLayer::Tally { positions, .. } = graph.recurrent_layers[*layer] else {
            unreachable!("the rewrite gives a tally such a layer")
        };
        let heads = |rows, theirs| Read { rows, cols: Cols::Heads { ours: TallyOp::HEAD_COLS, theirs } };
        let pages = heads(Rows::All, spec.head_dim());
        Self {
            granule: TallyOp::HEAD_COLS,
            reads: vec![heads(Rows::Same, spec.group_width()), pages, pages],
            class: Class::Recurrence { depth: positions / TallyOp::HEAD_COLS },
            state: Some(Location::Recurrent { layer: *layer }),
            passes: 1,
            scratch_bytes: tally_scratch_len(spec, positions) * size_of::<f32>(),
        }
    }

    /// Whether its result goes to the KV cache, and nowhere else.
    pub(super) fn is_cached(&self) -> bool {
        matches!(self.state, Some(Location::Kv { .. } | Location::Bounds { .. }))
    }
}
