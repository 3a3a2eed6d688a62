//! The sequences of a step, and the checks that make it safe for tasks to write their state.

use std::ops::Range;

use corewise_graph::{Graph, Lookup, Op};

use crate::{Error, KvCache, MAX_DRAFTS};

/// The next tokens of one sequence.
#[derive(Debug)]
#[must_use]
pub struct Sequence<'a> {
    pub(crate) cache: &'a mut KvCache,
    pub(crate) context: Option<&'a KvCache>,
    pub(crate) tokens: &'a [u32],
    /// Those of `tokens` whose output is wanted.
    pub(crate) outputs: Range<usize>,
    /// How many of the last of `tokens` may be undone.
    pub(crate) drafts: usize,
    pub(crate) second_segment: usize,
    pub(crate) decodes_from: usize,
}

impl<'a> Sequence<'a> {
    /// `tokens` follow what `cache` holds, and [`KvCache::reserve`] has made room for them. The step returns the output
    /// of the last one.
    pub fn new(cache: &'a mut KvCache, tokens: &'a [u32]) -> Self {
        let (second_segment, decodes_from) = (usize::MAX, usize::MAX);
        Self { cache, context: None, tokens, outputs: 0..0, drafts: 0, second_segment, decodes_from }.outputs(1)
    }

    /// Asks for the outputs of the last `count` tokens instead, or of all if there are fewer.
    pub fn outputs(self, count: usize) -> Self {
        Self { outputs: self.tokens.len().saturating_sub(count)..self.tokens.len(), ..self }
    }

    /// Asks for the output of the first token instead, which is what a classifier's head reads.
    pub fn first_output(self) -> Self {
        Self { outputs: 0..self.tokens.len().min(1), ..self }
    }

    /// Marks the last `count` tokens, or all if there are fewer, as drafts: until the next step, [`KvCache::truncate`]
    /// can undo any number of them. With windowed or recurrent layers, the most is [`MAX_DRAFTS`].
    pub fn drafts(self, count: usize) -> Self {
        Self { drafts: count.min(self.tokens.len()), ..self }
    }

    /// The position at which the second text of a pair starts. By default there is none.
    pub fn second_segment_at(self, position: usize) -> Self {
        Self { second_segment: position, ..self }
    }

    /// The position from which its tokens count as decoded, not as a prompt's. By default none do. Only a graph with
    /// [approximations](corewise_graph::Approximations) tells the two apart.
    pub fn decodes_from(self, position: usize) -> Self {
        Self { decodes_from: position, ..self }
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
        self.cache.advance(self.tokens.len(), self.drafts);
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
                    Lookup::Token => limits.vocabulary = limits.vocabulary.min(rows),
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
        if !sequence.cache.layout().serves(graph) {
            return Err(Error::Misuse("the KV cache was made for another graph: use `KvPool::for_graph`"));
        }
        if sequence.drafts > MAX_DRAFTS && sequence.cache.layout().needs_snapshots() {
            return Err(Error::Misuse("windowed and recurrent layers can undo no more than `MAX_DRAFTS` tokens"));
        }
        let layers = graph.context_layers();
        if !sequence.context.map_or(layers.is_empty(), |context| context.layout().serves_as_context(layers)) {
            return Err(Error::Misuse("the context cache is missing, or has other layers than the graph reads"));
        }
        if !sequence.cache.can_write(sequence.tokens.len()) {
            return Err(Error::Misuse(
                "the KV cache has no room for the step: call `reserve` after any `clone` or `snapshot`",
            ));
        }
        tokens += sequence.tokens.len();
        outputs += sequence.outputs.len();
    }
    Ok((tokens, outputs))
}
