//! The sequences of a step, checked and laid out as rows. Positions and page tables are data, not part of a plan.

use std::ops::Range;

use corewise_graph::{Graph, Lookup, Op, RowSet};

use crate::{Error, KvCache};

/// The next tokens of one sequence.
#[derive(Debug)]
#[must_use]
pub struct Sequence<'a> {
    pub(crate) cache: &'a mut KvCache,
    pub(crate) context: Option<&'a KvCache>,
    tokens: &'a [u32],
    /// Those of `tokens` whose output is wanted.
    outputs: Range<usize>,
    second_segment: usize,
}

impl<'a> Sequence<'a> {
    /// `tokens` follow what `cache` holds, and [`KvCache::reserve`] has made room for them. The step returns the output
    /// of the last one.
    pub fn new(cache: &'a mut KvCache, tokens: &'a [u32]) -> Self {
        Self { cache, context: None, tokens, outputs: 0..0, second_segment: usize::MAX }.outputs(1)
    }

    /// Asks for the outputs of the last `count` tokens instead, or of all if there are fewer.
    pub fn outputs(self, count: usize) -> Self {
        Self { outputs: self.tokens.len().saturating_sub(count)..self.tokens.len(), ..self }
    }

    /// Asks for the output of the first token instead, which is what a classifier's head reads.
    pub fn first_output(self) -> Self {
        Self { outputs: 0..self.tokens.len().min(1), ..self }
    }

    /// The position at which the second text of a pair starts. By default there is none.
    pub fn second_segment_at(self, position: usize) -> Self {
        Self { second_segment: position, ..self }
    }

    /// The cache that cross-attention reads.
    pub fn context(self, context: &'a KvCache) -> Self {
        Self { context: Some(context), ..self }
    }

    /// The positions in its cache once its tokens are in.
    pub(crate) fn end(&self) -> usize {
        self.cache.len() + self.tokens.len()
    }

    pub(crate) fn advance(&mut self) {
        self.cache.advance(self.tokens.len());
    }
}

/// What a graph's embedding tables allow.
#[derive(Debug)]
pub(crate) struct Limits {
    vocabulary: usize,
    positions: usize,
}

impl Limits {
    pub(crate) fn of(graph: &Graph) -> Self {
        let mut limits = Self { vocabulary: usize::MAX, positions: usize::MAX };
        for node in graph.nodes() {
            if let Op::Embed(table, lookup) = node.op {
                let rows = graph.weight(table).rows.unwrap_or(0);
                match lookup {
                    Lookup::Position(offset) => limits.positions = limits.positions.min(rows - offset),
                    Lookup::Segment => {}
                    _ => limits.vocabulary = limits.vocabulary.min(rows),
                }
            }
        }
        limits
    }
}

/// Checks every sequence, page tables included, and returns the step's tokens and outputs.
pub(crate) fn check(graph: &Graph, limits: &Limits, sequences: &mut [Sequence<'_>]) -> Result<(usize, usize), Error> {
    let Limits { vocabulary, positions } = *limits;
    let (mut tokens, mut outputs) = (0, 0);
    for sequence in sequences {
        if let Some(&token) = sequence.tokens.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(Error::Token { token, vocabulary });
        }
        if sequence.end() > positions {
            return Err(Error::Position { tokens: sequence.end(), positions });
        }
        if sequence.cache.layout().layers != graph.kv_layers() {
            return Err(Error::Misuse("the KV cache was made for another graph"));
        }
        let context_layers = sequence.context.map_or(&[][..], |context| &context.layout().layers);
        if context_layers != graph.context_layers() {
            return Err(Error::Misuse("the context cache is missing, or has other layers than the graph reads"));
        }
        if !sequence.cache.can_write(sequence.tokens.len()) {
            return Err(Error::Misuse("the KV cache has no room for the step: call `reserve` after any `clone`"));
        }
        tokens += sequence.tokens.len();
        outputs += sequence.outputs.len();
    }
    Ok((tokens, outputs))
}

/// One token of a step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub(crate) token: usize,
    pub(crate) position: usize,
    pub(crate) sequence: usize,
    pub(crate) in_second_segment: bool,
}

/// The tables that tasks look rows up in.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) rows: Vec<Row>,
    /// The rows whose output is wanted.
    pub(crate) outputs: Vec<usize>,
}

impl Batch {
    /// Makes room, so that [`fill`](Self::fill) allocates nothing.
    pub(crate) fn reserve(&mut self, tokens: usize) {
        self.rows.reserve(tokens.saturating_sub(self.rows.len()));
        self.outputs.reserve(tokens.saturating_sub(self.outputs.len()));
    }

    pub(crate) fn fill(&mut self, sequences: &[Sequence<'_>]) {
        self.rows.clear();
        self.outputs.clear();
        for (sequence, Sequence { cache, tokens, outputs, second_segment, .. }) in sequences.iter().enumerate() {
            self.outputs.extend(self.rows.len() + outputs.start..self.rows.len() + outputs.end);
            self.rows.extend(tokens.iter().zip(cache.len()..).map(|(&token, position)| Row {
                token: token as usize,
                position,
                sequence,
                in_second_segment: position >= *second_segment,
            }));
        }
    }

    /// Those of `rows` that this step has.
    pub(crate) fn clip(&self, set: RowSet, rows: &Range<usize>) -> Range<usize> {
        let live = if set == RowSet::Tokens { self.rows.len() } else { self.outputs.len() };
        rows.start.min(live)..rows.end.min(live)
    }

    /// Cuts `rows` into runs that `together` holds within. Each comes with its first row, and counts from `rows.start`.
    pub(crate) fn runs(
        &self,
        rows: Range<usize>,
        together: fn(&Row, &Row) -> bool,
    ) -> impl Iterator<Item = (Row, Range<usize>)> {
        self.rows[rows].chunk_by(together).scan(0, |next, run| {
            *next += run.len();
            Some((run[0], *next - run.len()..*next))
        })
    }
}
