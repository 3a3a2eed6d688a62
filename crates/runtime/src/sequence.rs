//! The sequences of a step, and the checks that make it safe for tasks to write their state.

use std::ops::Range;

use corewise_graph::{Graph, Lookup, Op};

use crate::inputs::{Inputs, Tokens};
use crate::temporary::Cache;
use crate::{Error, KvCache};

/// The next tokens of one sequence.
#[derive(Debug)]
#[must_use]
pub struct Sequence<'a> {
    pub(crate) cache: Cache<'a>,
    pub(crate) context: Option<&'a KvCache>,
    pub(crate) tokens: Tokens<'a>,
    pub(crate) inputs: Inputs<'a>,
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
        Self::of_tokens(tokens).cache(cache)
    }

    /// A whole sequence, which needs no cache because nothing is kept of it. Its positions start at 0. If the graph has
    /// attention, the runtime holds the keys and values for the one step.
    pub fn of_tokens(tokens: &'a [u32]) -> Self {
        Self::of(Tokens { ids: tokens, count: tokens.len() })
    }

    /// The same for a graph that looks up no token ids: so many rows, which have only [inputs](Self::input).
    pub fn of_rows(count: usize) -> Self {
        Self::of(Tokens { ids: &[], count })
    }

    fn of(tokens: Tokens<'a>) -> Self {
        let (cache, inputs) = (Cache::Temporary(None), Inputs::default());
        let (second_segment, decodes_from) = (usize::MAX, usize::MAX);
        Self { cache, context: None, tokens, inputs, outputs: 0..0, drafts: 0, second_segment, decodes_from }.outputs(1)
    }

    /// Makes its rows follow what `cache` holds, and be added to that. [`KvCache::reserve`] has made room for them.
    pub fn cache(self, cache: &'a mut KvCache) -> Self {
        Self { cache: Cache::Own(cache), ..self }
    }

    /// Supplies the graph's [input](corewise_graph::GraphBuilder::input) of this name: a row for each token, end to end.
    pub fn input(mut self, name: &'a str, floats: &'a [f32]) -> Self {
        self.inputs.add(name, floats);
        self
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
    /// can undo any number of them. The most is [`KvPool::max_drafts`](crate::KvPool::max_drafts).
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
        self.cache.len().saturating_add(self.tokens.len())
    }

    pub(crate) fn advance(&mut self) {
        if let Cache::Own(cache) = &mut self.cache {
            cache.advance(self.tokens.len(), self.drafts);
        }
    }
}

/// What a graph's embedding tables and custom ops allow.
#[derive(Debug)]
pub(crate) struct Limits {
    vocabulary: usize,
    positions: usize,
    /// Whether an op reads the other rows of its sequence, which only the same step has.
    needs_whole: bool,
}

impl Limits {
    pub(crate) fn of(graph: &Graph) -> Self {
        let needs_whole = graph.nodes().iter().any(|node| matches!(&node.op, Op::Custom(op) if op.reads_sequence()));
        let mut limits = Self { vocabulary: usize::MAX, positions: usize::MAX, needs_whole };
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
    let Limits { vocabulary, positions, needs_whole } = *limits;
    let (mut tokens, mut outputs) = (0usize, 0usize);
    for (index, sequence) in sequences.iter_mut().enumerate() {
        sequence.inputs.check(graph, index, sequence.tokens.len())?;
        if vocabulary != usize::MAX && sequence.tokens.ids.len() != sequence.tokens.len() {
            return Err(Error::Misuse(
                "the graph looks up token ids, and `Sequence::of_rows` has none: use `of_tokens`",
            ));
        }
        if needs_whole && !sequence.cache.is_empty() && !sequence.tokens.is_empty() {
            return Err(Error::Misuse(
                "a custom op reads its whole sequence, so the sequence must go through in one step",
            ));
        }
        if let Some(&token) = sequence.tokens.ids.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(Error::Token { token, vocabulary });
        }
        if sequence.end() > positions {
            return Err(Error::Position { tokens: sequence.end(), positions });
        }
        if !sequence.cache.layout().serves(graph) {
            return Err(Error::Misuse("the KV cache was made for another graph: use `KvPool::for_graph`"));
        }
        if sequence.drafts > sequence.cache.layout().max_drafts() {
            return Err(Error::Misuse(
                "windowed and recurrent layers can undo no more than `MAX_DRAFTS` tokens, and limited ones none",
            ));
        }
        let layers = graph.context_layers();
        if !sequence.context.map_or(layers.is_empty(), |context| context.layout().serves_as_context(layers)) {
            return Err(Error::Misuse("the context cache is missing, or has other layers than the graph reads"));
        }
        if !sequence.cache.is_temporary() && !sequence.cache.can_write(sequence.tokens.len()) {
            return Err(Error::Misuse(
                "the KV cache has no room for the step: call `reserve` after any `clone` or `snapshot`",
            ));
        }
        tokens = tokens.saturating_add(sequence.tokens.len());
        outputs = outputs.saturating_add(sequence.outputs.len());
    }
    Ok((tokens, outputs))
}
