//! BERT and (XLM-)RoBERTa: post-norm encoders. RoBERTa counts positions from just past its padding token, has one
//! segment, and names its classifier's layers differently. GGUF calls them all `bert`, DistilBERT too, and starts
//! every table of positions at the first that is used.
//!
//! ```text
//! x ← layer_norm(token + segment + position)
//! x ← layer_norm(x + Wo · attention(Wq · x, Wk · x, Wv · x))
//! x ← layer_norm(x + Wdown · gelu(Wup · x))
//! ```

use corewise_graph::{Activation, Attention, Mask, RopePairs, Value};

use crate::config::Config;
use crate::dialect::{Dialect, Names, gguf};
use crate::error::Result;
use crate::file_type::Role;
use crate::graphs::Graphs;
use crate::head::{self, Pooler};
use crate::limits;
use crate::net::Net;
use crate::recipe::Map;
use crate::stack::{Keys, Projections, Stack};

pub(super) const DIALECT: Dialect = Dialect { gguf: gguf("bert", RopePairs::Halves, GGUF_MODULES), ..Dialect::PLAIN };

const GGUF_MODULES: Names = &[
    ("bert.embeddings.word_embeddings", "token_embd"),
    ("bert.embeddings.token_type_embeddings", "token_types"),
    ("bert.embeddings.position_embeddings", "position_embd"),
    ("bert.embeddings.LayerNorm", "token_embd_norm"),
    ("attention.self.query", "attn_q"),
    ("attention.self.key", "attn_k"),
    ("attention.self.value", "attn_v"),
    ("attention.output.dense", "attn_output"),
    ("attention.output.LayerNorm", "attn_output_norm"),
    ("intermediate.dense", "ffn_up"),
    ("output.dense", "ffn_down"),
    ("output.LayerNorm", "layer_output_norm"),
];
const GGUF_SEGMENTS: &str = "token_types.weight";

pub(super) const KEYS: Keys = Keys {
    layers: "num_hidden_layers",
    hidden: "hidden_size",
    heads: "num_attention_heads",
    ffn: "intermediate_size",
    activation: ("hidden_act", Activation::Gelu),
};
const ATTENTION: Projections =
    ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"];

struct Variant {
    root: &'static str,
    first_position: usize,
    has_segments: bool,
    pooler: Pooler,
}

pub(super) fn build_bert(config: &Config<'_>, net: &mut Net<'_>) -> Result<Graphs> {
    // Only DistilBERT has no segments, and its file does not name its classifier's activation.
    let is_distilled = config.is_gguf() && !net.is_stored(GGUF_SEGMENTS);
    let activation = if is_distilled { Activation::Relu } else { Activation::Tanh };
    let pooler = Pooler { dense: "bert.pooler.dense", activation, classifier: "classifier" };
    build(config, net, &Variant { root: "bert", first_position: 0, has_segments: true, pooler })
}

pub(super) fn build_roberta(config: &Config<'_>, net: &mut Net<'_>) -> Result<Graphs> {
    let first_position = config.index("pad_token_id", limits::VOCAB)?.or(1) + 1;
    let pooler = Pooler { dense: "classifier.dense", activation: Activation::Tanh, classifier: "classifier.out_proj" };
    build(config, net, &Variant { root: "roberta", first_position, has_segments: false, pooler })
}

fn build(config: &Config<'_>, net: &mut Net<'_>, variant: &Variant) -> Result<Graphs> {
    config.refuse_unless("position_embedding_type", "absolute", "absolute positions")?;
    config.refuse("is_decoder", "attention in both directions")?;
    if config.is_gguf() {
        config.refuse("is_causal", "attention in both directions")?;
    }
    let c = &Stack::read(config, KEYS)?;
    let vocab = config.vocab_size()?;
    let positions = config.size("max_position_embeddings", limits::CONTEXT)?.or(512);
    let segments = config.size("type_vocab_size", limits::VOCAB)?.or(2);
    let eps = config.positive("layer_norm_eps")?.or(1e-12) as f32;

    let x = net.module(&format!("{}.embeddings", variant.root), |net| {
        let table = net.matrix("word_embeddings", [vocab, c.hidden], Role::Logits)?;
        let x = net.ops.embed(table)?;
        let x = match config.is_gguf() {
            true => add_stored_segments(config, net, x, c.hidden)?,
            false => add_segments(net, x, [segments, c.hidden], variant.has_segments)?,
        };
        let x = net.add_positions("position_embeddings", x, [positions, c.hidden], variant.first_position)?;
        net.layer_norm("LayerNorm", x, c.hidden, eps)
    })?;
    let layers = if config.is_gguf() { "model.layers".into() } else { format!("{}.encoder.layer", variant.root) };
    let x = net.stack(&layers, c.layers, x, |net, x| {
        let x = c.post_norm(net, ("attention.output.LayerNorm", eps), x, |net, x| {
            c.self_attention(net, ATTENTION, x, Attention::default().mask(Mask::Full))
        })?;
        c.post_norm(net, ("output.LayerNorm", eps), x, |net, x| {
            c.feed_forward(net, ["intermediate.dense", "output.dense"], x)
        })
    })?;

    let (graph, head) = head::finish(config, net, x, c.hidden, variant.pooler)?;
    Ok(Graphs::encoder(graph, head, positions - variant.first_position, vocab, c.details()))
}

/// As many as a GGUF file has. llama.cpp's quantiser stores a table of one row as a vector.
fn add_stored_segments(config: &Config<'_>, net: &mut Net<'_>, x: Value, hidden: usize) -> Result<Value> {
    let Some(file) = config.checkpoint().ok().filter(|file| file.contains(GGUF_SEGMENTS)) else { return Ok(x) };
    if let &[rows, _] = file.tensor(GGUF_SEGMENTS)?.shape() {
        return add_segments(net, x, [rows, hidden], true);
    }
    let row = net.vector("token_type_embeddings.weight", hidden, Map::Same)?;
    Ok(net.ops.add_bias(x, row)?)
}

fn add_segments(net: &mut Net<'_>, x: Value, shape: [usize; 2], has_segments: bool) -> Result<Value> {
    if !has_segments || shape[0] == 1 {
        return net.add_first_row("token_type_embeddings", x, shape);
    }
    let table = net.matrix("token_type_embeddings", shape, Role::Kept)?;
    let segments = net.ops.embed_segment(table)?;
    Ok(net.ops.add(x, segments)?)
}
