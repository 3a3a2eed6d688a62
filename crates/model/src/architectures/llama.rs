//! LLaMA 1 to 3.2, TinyLlama, SmolLM2 and Mistral: a pre-norm decoder with rotary, grouped-query attention and a gated
//! feed-forward network.
//!
//! ```text
//! x ← x + Wo · attention(rope(Wq · n), rope(Wk · n), Wv · n)    where n = rms_norm(x)
//! x ← x + Wdown · (silu(Wgate · n) ⊙ Wup · n)                   where n = rms_norm(x)
//! ```

use corewise_graph::{Attention, Value};

use crate::config::Config;
use crate::decoder::Decoder;
use crate::error::Result;
use crate::file_type::Role;
use crate::model::Built;
use crate::net::Net;

pub(super) fn build(config: &Config<'_>, net: &mut Net<'_>) -> Result<Built> {
    decoder(net, &Decoder::read(config)?)
}

pub(crate) fn decoder(net: &mut Net<'_>, c: &Decoder) -> Result<Built> {
    let vocabulary = net.vocabulary(&["model.embed_tokens"], "lm_head", [c.vocab, c.hidden], c.may_tie);
    let angles = net.ops.rope_angles(&c.rope.frequencies)?;
    let x = net.embed(vocabulary)?;
    let x = net.stack("model.layers", c.layers, x, |net, x| block(net, c, x, angles))?;

    let x = net.ops.gather(x)?;
    let x = net.rms_norm("model.norm", x, c.hidden, c.eps)?;
    let logits = net.logits(vocabulary, x)?;
    Ok(Built::decoder(net.finish(logits)?, c.context, c.vocab, c.details()))
}

fn block(net: &mut Net<'_>, c: &Decoder, x: Value, angles: Value) -> Result<Value> {
    let n = net.rms_norm("input_layernorm", x, c.hidden, c.eps)?;
    let attended = attention(net, c, n, angles)?;
    let x = net.ops.add(x, attended)?;

    let n = net.rms_norm("post_attention_layernorm", x, c.hidden, c.eps)?;
    let fed = feed_forward(net, c, n)?;
    Ok(net.ops.add(x, fed)?)
}

pub(super) fn attention(net: &mut Net<'_>, c: &Decoder, x: Value, angles: Value) -> Result<Value> {
    let (q_width, kv_width, group) = (c.heads * c.head_dim, c.kv_heads * c.head_dim, c.heads / c.kv_heads);
    let mut q = net.linear("self_attn.q_proj", x, [q_width, c.hidden], c.qkv_bias, Role::Other)?;
    let mut k = net.linear("self_attn.k_proj", x, [kv_width, c.hidden], c.qkv_bias, Role::Other)?;
    let v = net.linear("self_attn.v_proj", x, [kv_width, c.hidden], c.qkv_bias, Role::Values { group })?;
    if c.head_norms {
        q = net.rms_norm("self_attn.q_norm", q, c.head_dim, c.eps)?;
        k = net.rms_norm("self_attn.k_norm", k, c.head_dim, c.eps)?;
    }

    let q = net.ops.rope(q, angles, c.rope.pairs)?;
    let k = net.ops.rope(k, angles, c.rope.pairs)?;
    let kv = net.ops.cache(k, v, c.kv_heads)?;
    let mixed = net.ops.attention(q, kv, Attention::default().mask(c.mask))?;
    net.linear("self_attn.o_proj", mixed, [c.hidden, q_width], c.output_bias, Role::AttentionOutput)
}

pub(super) fn feed_forward(net: &mut Net<'_>, c: &Decoder, x: Value) -> Result<Value> {
    let gate = net.linear("mlp.gate_proj", x, [c.ffn, c.hidden], c.mlp_bias, Role::Other)?;
    let up = net.linear("mlp.up_proj", x, [c.ffn, c.hidden], c.mlp_bias, Role::Other)?;
    let gate = net.ops.activate(gate, c.activation)?;
    let gated = net.ops.mul(gate, up)?;
    net.linear("mlp.down_proj", gated, [c.hidden, c.ffn], c.mlp_bias, Role::FeedForwardOutput)
}
