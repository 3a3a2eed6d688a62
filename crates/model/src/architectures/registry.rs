//! The rows that a program adds to the table of architectures. None replaces another, so a name never changes meaning.

use std::sync::{PoisonError, RwLock};

use corewise_graph::{Mask, Op};

use super::{ARCHITECTURES, MULTIMODAL, Row};
use crate::config::Config;
use crate::dialect::Dialect;
use crate::error::{Error, Result};
use crate::graphs::Graphs;
use crate::head::{Head, Outputs};
use crate::net::Net;

static REGISTERED: RwLock<Vec<Row>> = RwLock::new(Vec::new());

/// Makes this process load checkpoints whose `model_type` is the given one with `build`, and GGUF files too if the
/// dialect [names them](Dialect::gguf). It fails if either name is taken.
///
/// `build` is also called without any tensors, to check a model's settings before its weights are downloaded.
pub fn register(
    model_type: &'static str,
    build: fn(&Config<'_>, &mut Net<'_>) -> Result<Graphs>,
    dialect: Dialect,
) -> Result<()> {
    let refuse = |problem: String| Err(Error::Architecture { name: model_type, problem });
    if let Err(why) = serde_json::from_str::<serde_json::Map<_, _>>(dialect.defaults) {
        return refuse(format!("its defaults are not a JSON object: {why}"));
    }
    let mut registered = REGISTERED.write().unwrap_or_else(PoisonError::into_inner);
    let rows = || ARCHITECTURES.iter().chain(&*registered);
    if rows().any(|row| row.0 == model_type) || MULTIMODAL.iter().any(|row| row.0 == model_type) {
        return refuse("that name is taken; register each architecture once, under a name of its own".to_owned());
    }
    if let Some(name) = dialect.gguf.map(|gguf| gguf.name)
        && let Some(row) = rows().find(|row| row.2.gguf.is_some_and(|theirs| theirs.name == name))
    {
        return refuse(format!("its GGUF name `{name}` is taken, by `{}`", row.0));
    }
    registered.push((model_type, build, Box::leak(Box::new(dialect))));
    Ok(())
}

/// The built-in rows, then the registered ones.
pub(super) fn rows() -> Vec<Row> {
    [ARCHITECTURES, &REGISTERED.read().unwrap_or_else(PoisonError::into_inner)].concat()
}

/// What keeps an engine from running the `graphs` that were built in `net`, if anything does.
pub(super) fn fault(graphs: &Graphs, net: &Net<'_>) -> Option<String> {
    let (graph, is_decoder) = (&graphs.main, graphs.head.is_none());
    let looks_ahead = |op: &Op| match op {
        Op::Custom(custom) => custom.reads_sequence(),
        Op::Attention(attention) => attention.spec.mask() == Mask::Full,
        _ => false,
    };
    let logits = graph.node(graph.output()).width;
    Some(if let Some(weight) = graph.weights().iter().find(|it| !net.inventory.recipes.contains_key(&it.name)) {
        format!("nothing says where to read `{}`; declare it with a method of `Net`, not of `Net::ops`", weight.name)
    } else if let Some(input) = graph.inputs().first() {
        format!("it takes the input `{}`, but a model is given only token ids", input.name)
    } else if graphs.context_length == 0 {
        "its context length is 0".to_owned()
    } else if graphs.encoder.is_none() && !graph.context_layers().is_empty() {
        "it reads a context cache, which only an encoder would fill".to_owned()
    } else if is_decoder && logits != graphs.vocab_size {
        format!("it gives {logits} logits for a vocabulary of {}", graphs.vocab_size)
    } else if let Some(Head::Embedding(embedder)) = &graphs.head
        && embedder.hidden() != logits
    {
        format!("it gives {logits} features for each token, but its stack has {}", embedder.hidden())
    } else {
        // These read a text in several steps.
        let is_causal = graphs.encoder.is_none() && graphs.head.as_ref().is_none_or(|it| it.outputs() == Outputs::Last);
        let node = graph.nodes().iter().find(|node| is_causal && looks_ahead(&node.op))?;
        format!("its {} in {} reads later tokens, which a decoder does not have yet", node.op.name(), node.scope)
    })
}
