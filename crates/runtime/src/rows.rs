//! The rows of a step. Positions and sequence bounds are data, not part of a plan.

use std::ops::Range;

use corewise_graph::RowSet;

use crate::Sequence;

/// One token of a step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    /// Its place among all the step's tokens.
    pub(crate) index: usize,
    /// Its place among those of its sequence in the step.
    pub(crate) offset: usize,
    pub(crate) token: usize,
    pub(crate) position: usize,
    pub(crate) sequence: usize,
    pub(crate) in_second_segment: bool,
    /// Whether it is no part of a prompt.
    pub(crate) is_decoded: bool,
}

/// The tables that tasks look rows up in. In both, a sequence's rows are consecutive, and so are their positions.
#[derive(Debug, Default)]
pub(crate) struct RowTable {
    tokens: Vec<Row>,
    outputs: Vec<Row>,
}

impl RowTable {
    /// Makes room, so that [`fill`](Self::fill) allocates nothing.
    pub(crate) fn reserve(&mut self, tokens: usize) {
        self.tokens.reserve(tokens.saturating_sub(self.tokens.len()));
        self.outputs.reserve(tokens.saturating_sub(self.outputs.len()));
    }

    pub(crate) fn fill(&mut self, sequences: &[Sequence<'_>]) {
        self.tokens.clear();
        self.outputs.clear();
        for (sequence, Sequence { cache, tokens, outputs, second_segment, decodes_from, .. }) in
            sequences.iter().enumerate()
        {
            let first = self.tokens.len();
            self.tokens.extend((0..tokens.len()).map(|offset| Row {
                index: first + offset,
                offset,
                token: tokens.ids.get(offset).map_or(0, |&token| token as usize),
                position: cache.len() + offset,
                sequence,
                in_second_segment: cache.len() + offset >= *second_segment,
                is_decoded: cache.len() + offset >= *decodes_from,
            }));
            self.outputs.extend_from_slice(&self.tokens[first..][outputs.clone()]);
        }
    }

    /// How many of `rows` this step has.
    pub(crate) fn live(&self, set: RowSet, rows: &Range<usize>) -> usize {
        rows.end.min(set.count(self.tokens.len(), self.outputs.len())).saturating_sub(rows.start)
    }

    /// The tokens of those of `rows` that this step has. For routed rows there are none: their table is in the arena.
    pub(crate) fn tokens(&self, set: RowSet, rows: &Range<usize>) -> &[Row] {
        let all = match set {
            RowSet::Tokens => &self.tokens[..],
            RowSet::Outputs => &self.outputs,
            RowSet::Pairs(_) => &[],
        };
        &all[rows.start.min(all.len())..rows.end.min(all.len())]
    }
}
