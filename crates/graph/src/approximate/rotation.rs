//! Rotated KV: each head of the queries, keys and values goes through a Hadamard matrix, and the result through it again.
//!
//! That changes nothing but the rounding. A head's few large features no longer decide the scale of a quantised block.

use corewise_kernels::MIN_HADAMARD;

use super::{Approximations, refuse};
use crate::compile::Rebuilder;
use crate::{AttentionOp, Error, Graph, KvLayer, KvSource, Op};

/// The longest runs into which a head divides, if the kernel takes them.
pub(super) fn run_len(layer: &KvLayer) -> Option<usize> {
    Some(1 << layer.head_dim.trailing_zeros()).filter(|&len| len >= MIN_HADAMARD)
}

pub(super) fn rewrite(graph: Graph, approximations: &Approximations) -> Result<Graph, Error> {
    if approximations.kv_rotation != Some(true) {
        return Ok(graph);
    }
    if !graph.kv_layers.iter().any(|layer| run_len(layer).is_some()) {
        return refuse("KV rotation", format!("the model has no heads whose size is a multiple of {MIN_HADAMARD}"));
    }
    Ok(Rebuilder::run(&graph, |new, _, mut node| {
        let (layer, is_attention) = match node.op {
            Op::CacheWrite(layer, _) => (layer, false),
            Op::Attention(AttentionOp { source: KvSource::Own, layer, .. }) => (layer, true),
            _ => return new.push(node),
        };
        let Some(len) = run_len(&graph.kv_layers[layer]) else { return new.push(node) };
        node.inputs[0] = new.push(new.derived(Op::Hadamard(len), node.inputs[0]));
        let value = new.push(node);
        if is_attention { new.push(new.derived(Op::Hadamard(len), value)) } else { value }
    }))
}
