//! What an architecture makes of a checkpoint.

use corewise_graph::{Graph, Value};

use crate::config::Config;
use crate::error::Result;
use crate::generation::GenerationConfig;
use crate::head::{self, Head, Pooler};
use crate::net::Net;
use crate::stack::Stack;

/// Labels and values for a model's summary.
type Lines = Vec<(&'static str, String)>;

/// A model's graph, and an encoder-decoder's second one, with the facts that go with them.
#[derive(Debug)]
pub struct Graphs {
    pub(crate) main: Graph,
    pub(crate) encoder: Option<(Graph, GenerationConfig)>,
    pub(crate) head: Option<Head>,
    pub(crate) context_length: usize,
    pub(crate) vocab_size: usize,
    pub(crate) details: Lines,
}

impl Graphs {
    /// A decoder, whose graph gives `vocab_size` logits. `details` are labels and values for its summary.
    pub fn decoder(main: Graph, context_length: usize, vocab_size: usize, details: Lines) -> Self {
        Self { main, encoder: None, head: None, context_length, vocab_size, details }
    }

    /// An encoder, whose `stack` has left each token's state in `x`. Its class in `architectures` decides whether it
    /// embeds, labels tokens or labels sequences.
    pub fn with_head(
        config: &Config<'_>,
        net: &mut Net<'_>,
        stack: &Stack,
        x: Value,
        pooler: Pooler,
        context_length: usize,
    ) -> Result<Self> {
        let (graph, head) = head::finish(config, net, x, stack.hidden, pooler)?;
        Ok(Self::encoder(graph, head, context_length, config.vocab_size()?, stack.details()))
    }

    pub(crate) fn encoder(main: Graph, head: Head, context_length: usize, vocab_size: usize, details: Lines) -> Self {
        Self { head: Some(head), ..Self::decoder(main, context_length, vocab_size, details) }
    }

    /// This decoder, reading what an `encoder` of so many `layers` has left in its cache.
    pub(crate) fn after(mut self, encoder: Graph, layers: usize, generation: GenerationConfig) -> Self {
        self.details.insert(0, ("encoder layers", layers.to_string()));
        Self { encoder: Some((encoder, generation)), ..self }
    }
}
