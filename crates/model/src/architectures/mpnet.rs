//! MPNet: RoBERTa without segments, whose layers all add one learned bias to their scores, bucketed by distance as in
//! T5's encoder.

use corewise_graph::{Activation, Attention, Mask};

use super::{bert, t5};
use crate::config::Config;
use crate::error::Result;
use crate::file_type::Role;
use crate::graphs::Graphs;
use crate::head::{self, Pooler};
use crate::limits;
use crate::net::Net;
use crate::stack::{Projections, Stack};

const ATTENTION: Projections = ["attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o"];
const POOLER: Pooler =
    Pooler { dense: "classifier.dense", activation: Activation::Tanh, classifier: "classifier.out_proj" };
/// transformers fixes these three, whatever the configuration says.
const FIRST_POSITION: usize = 2;
const BUCKETS: usize = 32;
const REACH: usize = 128;

pub(super) fn build(config: &Config<'_>, net: &mut Net<'_>) -> Result<Graphs> {
    config.refuse_unless("relative_attention_num_buckets", BUCKETS, "32 buckets")?;
    let c = &Stack::read(config, bert::KEYS)?;
    let vocab = config.vocab_size()?;
    let positions = config.size("max_position_embeddings", limits::CONTEXT)?.or(512);
    let eps = config.positive("layer_norm_eps")?.or(1e-12) as f32;

    let x = net.module("mpnet.embeddings", |net| {
        let table = net.matrix("word_embeddings", [vocab, c.hidden], Role::Logits)?;
        let x = net.ops.embed(table)?;
        let x = net.add_positions("position_embeddings", x, [positions, c.hidden], FIRST_POSITION)?;
        net.layer_norm("LayerNorm", x, c.hidden, eps)
    })?;
    let table = net.constants("mpnet.encoder.relative_attention_bias", [BUCKETS, c.heads])?;
    let how = Attention::default().mask(Mask::Full).bias(t5::relative_bias(&table, c.heads, REACH, Mask::Full));
    let x = net.stack("mpnet.encoder.layer", c.layers, x, |net, x| {
        let x = c.post_norm(net, ("attention.LayerNorm", eps), x, |net, x| {
            c.self_attention(net, ATTENTION, x, how.clone())
        })?;
        c.post_norm(net, ("output.LayerNorm", eps), x, |net, x| {
            c.feed_forward(net, ["intermediate.dense", "output.dense"], x)
        })
    })?;

    let (graph, head) = head::finish(config, net, x, c.hidden, POOLER)?;
    Ok(Graphs::encoder(graph, head, positions - FIRST_POSITION, vocab, c.details()))
}
