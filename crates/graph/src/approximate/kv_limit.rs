//! KV sparsification (as in H2O): each head keeps the first positions, the recent ones, and those that have drawn the
//! most attention. This adds the op that counts it. The cache evicts between steps.

use std::collections::HashSet;

use super::{Approximations, full_attention, pages_within, refuse};
use crate::compile::Rebuilder;
use crate::{AttentionOp, Error, Graph, KvLimit, KvRetention, Mask, Node, Op, RecurrentLayer, TallyOp};

/// A tally scores the keys a second time, so it samples one token in this many.
const TALLIED_EVERY: usize = 4;

pub(super) fn rewrite(graph: Graph, approximations: &Approximations) -> Result<Graph, Error> {
    let Some(positions) = approximations.kv_limit else { return Ok(graph) };
    let name = format!("a KV limit of {positions}");
    let pages = pages_within(&graph, &name, positions)?;
    let has_mixed_readers = graph.nodes.iter().any(|node| {
        matches!(&node.op, Op::Attention(AttentionOp { spec, layer, .. })
            if spec.mask() != Mask::Causal && graph.kv_windows[*layer].is_none())
    });
    if has_mixed_readers {
        return refuse(name, "the model reads a layer both whole and through a window");
    }

    let freed = (pages / 8).max(1);
    let kept = (pages - freed) / 2;
    let limit = KvLimit { kept, freed, recent: pages - kept - freed };
    // What a position has drawn counts half once half the limit has gone by.
    let decay = 0.5f32.powf((2 * TALLIED_EVERY) as f32 / limit.positions() as f32);
    let (mut tallied, mut states) = (HashSet::new(), graph.recurrent_layers.clone());
    let new = Rebuilder::run(&graph, |new, _, node| {
        let value = new.push(node.clone());
        if let Some(op) = full_attention(&node).filter(|op| tallied.insert(op.layer)) {
            let heads = graph.kv_layers[op.layer].heads;
            states.push(RecurrentLayer::Tally { kv_layer: op.layer, heads, positions: limit.positions() });
            let op = Op::Tally(TallyOp { attention: op.clone(), layer: states.len() - 1, every: TALLIED_EVERY, decay });
            new.push(Node { op, width: heads * TallyOp::HEAD_COLS, ..node });
        }
        value
    });
    Ok(Graph { recurrent_layers: states, kv_retention: KvRetention::Limited(limit), ..new })
}
