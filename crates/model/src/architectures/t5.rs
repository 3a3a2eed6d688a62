//! T5 and Flan-T5: a pre-norm encoder and decoder without biases. Scores are not scaled, and positions enter only as a
//! learned bias on them, which all layers of a stack share.
//!
//! ```text
//! x ← x + layer(rms_norm(x))    for self-attention, the decoder's cross-attention, and the feed-forward network:
//! Wo · relu(Wi · n)             in T5
//! Wo · (gelu(W0 · n) ⊙ W1 · n)  in T5 1.1 and Flan-T5
//! ```

use corewise_graph::{Activation, Attention, Mask, RelativeBias, Value};

use crate::config::Config;
use crate::error::Result;
use crate::file_type::Role;
use crate::generation::GenerationConfig;
use crate::graphs::Graphs;
use crate::limits;
use crate::net::{Bias, Net};
use crate::stack::{Projections, Stack};

const EMBEDDINGS: &[&str] = &["shared", "encoder.embed_tokens", "decoder.embed_tokens"];
const SELF: Projections = ["SelfAttention.q", "SelfAttention.k", "SelfAttention.v", "SelfAttention.o"];
const CROSS: Projections = ["EncDecAttention.q", "EncDecAttention.k", "EncDecAttention.v", "EncDecAttention.o"];
/// The activation, and whether it gates a second projection.
const FEED_FORWARDS: &[(&str, (Activation, bool))] = &[
    ("relu", (Activation::Relu, false)),
    ("gelu", (Activation::Gelu, false)),
    ("gated-gelu", (Activation::GeluTanh, true)),
    ("gated-relu", (Activation::Relu, true)),
    ("gated-silu", (Activation::Silu, true)),
];

struct T5 {
    stack: Stack,
    gated: bool,
    eps: f32,
    buckets: usize,
    reach: usize,
}

pub(super) fn build(config: &Config<'_>, net: &mut Net<'_>) -> Result<Graphs> {
    let c = &read(config)?;
    let Stack { layers, hidden, .. } = c.stack;
    let decoder_layers = config.size("num_decoder_layers", limits::LAYERS)?.or(layers);
    let (vocab, tied) = (config.vocab_size()?, config.may_tie(true)?);
    let vocabulary = net.vocabulary(EMBEDDINGS, "lm_head", [vocab, hidden], tied);

    let how = biased(net, c, "encoder", Mask::Full)?;
    let x = net.embed(vocabulary)?;
    let x = net.stack("encoder.block", layers, x, |net, x| {
        let x = residual(net, c, "layer.0", x, |net, n| c.stack.self_attention(net, SELF, n, how.clone()))?;
        residual(net, c, "layer.1", x, |net, n| feed_forward(net, c, n))
    })?;
    let x = net.rms_norm("encoder.final_layer_norm", x, hidden, c.eps)?;
    net.stack("decoder.block", decoder_layers, x, |net, x| {
        net.module("layer.1", |net| c.stack.cache(net, CROSS, x).map(|_| x))
    })?;
    let encoder = net.finish(x)?;

    c.stack.skip_context(net)?;
    let (how, across) = (biased(net, c, "decoder", Mask::Causal)?, Attention::default().mask(Mask::Full).scale(1.0));
    let x = net.embed(vocabulary)?;
    let x = net.stack("decoder.block", decoder_layers, x, |net, x| {
        let x = residual(net, c, "layer.0", x, |net, n| c.stack.self_attention(net, SELF, n, how.clone()))?;
        let x = residual(net, c, "layer.1", x, |net, n| c.stack.cross_attention(net, CROSS, n, across.clone()))?;
        residual(net, c, "layer.2", x, |net, n| feed_forward(net, c, n))
    })?;
    let x = net.ops.gather(x)?;
    let mut x = net.rms_norm("decoder.final_layer_norm", x, hidden, c.eps)?;
    if config.flag("scale_decoder_outputs")?.or(tied) {
        x = net.ops.scale(x, (hidden as f32).sqrt().recip())?;
    }
    let logits = net.logits(vocabulary, x)?;
    let context = config.size("n_positions", limits::CONTEXT)?.or(512);
    let details = Stack { layers: decoder_layers, ..c.stack }.details();
    let decoder = Graphs::decoder(net.finish(logits)?, context, vocab, details);
    Ok(decoder.after(encoder, layers, GenerationConfig::read(config, vocab, 0)?))
}

fn residual(
    net: &mut Net<'_>,
    c: &T5,
    module: &str,
    x: Value,
    layer: impl FnOnce(&mut Net<'_>, Value) -> Result<Value>,
) -> Result<Value> {
    net.module(module, |net| {
        let n = net.rms_norm("layer_norm", x, c.stack.hidden, c.eps)?;
        let y = layer(net, n)?;
        Ok(net.ops.add(x, y)?)
    })
}

fn feed_forward(net: &mut Net<'_>, c: &T5, x: Value) -> Result<Value> {
    let Stack { hidden, ffn, activation, .. } = c.stack;
    if !c.gated {
        return c.stack.feed_forward(net, ["DenseReluDense.wi", "DenseReluDense.wo"], x);
    }
    let gate = net.linear("DenseReluDense.wi_0", x, [ffn, hidden], Bias::Never, Role::Other)?;
    let up = net.linear("DenseReluDense.wi_1", x, [ffn, hidden], Bias::Never, Role::Other)?;
    let gate = net.ops.activate(gate, activation)?;
    let gated = net.ops.mul(gate, up)?;
    net.linear("DenseReluDense.wo", gated, [hidden, ffn], Bias::Never, Role::FeedForwardOutput)
}

/// Self-attention with a stack's bias.
fn biased(net: &Net<'_>, c: &T5, stack: &str, mask: Mask) -> Result<Attention> {
    let module = format!("{stack}.block.0.layer.0.SelfAttention.relative_attention_bias");
    let table = net.constants(&module, [c.buckets, c.stack.heads])?;
    Ok(Attention::default().mask(mask).scale(1.0).bias(relative_bias(&table, c.stack.heads, c.reach, mask)))
}

/// `table` has a row of `heads` for each bucket. An encoder gives half of its buckets to the keys after the query.
pub(super) fn relative_bias(table: &[f32], heads: usize, reach: usize, mask: Mask) -> RelativeBias {
    let buckets = table.len() / heads;
    let half = buckets / 2;
    RelativeBias::from_fn(heads, reach, |head, distance| {
        let bucket = match (mask, distance) {
            (Mask::Full, 1..) => half + bucket(distance.unsigned_abs(), half, reach),
            (Mask::Full, _) => bucket(distance.unsigned_abs(), half, reach),
            _ => bucket(distance.min(0).unsigned_abs(), buckets, reach),
        };
        table[bucket * heads + head]
    })
}

/// Half of the buckets hold one distance each, and the rest widen geometrically up to `reach`. Some distances lie
/// exactly on an edge, so this rounds as transformers does.
fn bucket(distance: usize, buckets: usize, reach: usize) -> usize {
    let exact = buckets / 2;
    if distance < exact {
        return distance;
    }
    let fraction = (distance as f32 / exact as f32).ln() / (reach as f64 / exact as f64).ln() as f32;
    (exact + (fraction * (buckets - exact) as f32) as usize).min(buckets - 1)
}

fn read(config: &Config<'_>) -> Result<T5> {
    const BUCKETS: &str = "relative_attention_num_buckets";
    let (activation, gated) = config.choice("feed_forward_proj", FEED_FORWARDS)?.or(FEED_FORWARDS[0].1);
    let buckets = config.size(BUCKETS, limits::RELATIVE_DISTANCE)?.or(32);
    let reach = config.size("relative_attention_max_distance", limits::RELATIVE_DISTANCE)?.or(128);
    if buckets < 4 || buckets / 2 >= reach {
        return Err(config.invalid(BUCKETS, &format!("at least 4, and under twice the maximum distance of {reach}")));
    }
    let stack = Stack {
        layers: config.size("num_layers", limits::LAYERS)?.required()?,
        hidden: config.size("d_model", limits::WIDTH)?.required()?,
        heads: config.size("num_heads", limits::HEADS)?.required()?,
        head_dim: config.size("d_kv", limits::HEAD_DIM)?.required()?,
        ffn: config.size("d_ff", limits::WIDTH)?.required()?,
        activation: config.activation("dense_act_fn")?.or(activation),
        bias: Bias::Never,
    };
    let (gated, eps) = (config.flag("is_gated_act")?.or(gated), config.positive("layer_norm_epsilon")?.or(1e-6));
    Ok(T5 { stack, gated, eps: eps as f32, buckets, reach })
}
