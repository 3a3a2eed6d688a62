//! DistilBERT: BERT without segments, under other names, and with ReLU in its classifier.

use corewise_graph::{Activation, Attention, Mask};

use crate::config::Config;
use crate::error::Result;
use crate::file_type::Role;
use crate::graphs::Graphs;
use crate::head::Pooler;
use crate::limits;
use crate::net::Net;
use crate::stack::{Keys, Projections, Stack};

const KEYS: Keys = Keys {
    layers: "n_layers",
    hidden: "dim",
    heads: "n_heads",
    ffn: "hidden_dim",
    activation: ("activation", Activation::Gelu),
};
const ATTENTION: Projections = ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin"];
const POOLER: Pooler = Pooler { dense: "pre_classifier", activation: Activation::Relu, classifier: "classifier" };
const EPS: f32 = 1e-12;

pub(super) fn build(config: &Config<'_>, net: &mut Net<'_>) -> Result<Graphs> {
    let c = &Stack::read(config, KEYS)?;
    let vocab = config.vocab_size()?;
    let context = config.size("max_position_embeddings", limits::CONTEXT)?.or(512);

    let x = net.module("distilbert.embeddings", |net| {
        let table = net.matrix("word_embeddings", [vocab, c.hidden], Role::Logits)?;
        let x = net.ops.embed(table)?;
        let x = net.add_positions("position_embeddings", x, [context, c.hidden], 0)?;
        net.layer_norm("LayerNorm", x, c.hidden, EPS)
    })?;
    let x = net.stack("distilbert.transformer.layer", c.layers, x, |net, x| {
        let x = c.post_norm(net, ("sa_layer_norm", EPS), x, |net, x| {
            c.self_attention(net, ATTENTION, x, Attention::default().mask(Mask::Full))
        })?;
        c.post_norm(net, ("output_layer_norm", EPS), x, |net, x| c.feed_forward(net, ["ffn.lin1", "ffn.lin2"], x))
    })?;

    Graphs::with_head(config, net, c, x, POOLER, context)
}
