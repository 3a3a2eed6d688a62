//! Query-aware retrieval (Quest), chosen a step ahead (FreeKV): a decoded token attends to only some pages.
//!
//! ```text
//! bounds     of each page of keys that the step fills
//! select     each token's pages: those chosen by the query before it, unless its own has turned too far
//! attention      ahead      the next token's pages, by this one's query. Nothing in the step waits for it
//! ```

use std::collections::HashMap;

use super::{Approximations, full_attention, pages_within, refuse};
use crate::compile::Rebuilder;
use crate::{Error, Graph, KvRetention, Lookahead, Node, Op, PageBudget, RecurrentLayer, SelectionOp};

/// The first layers spread their attention widely, so they read every page.
const DENSE_LAYERS: usize = 2;

pub(super) fn rewrite(graph: Graph, approximations: &Approximations) -> Result<Graph, Error> {
    let similarity = approximations.reselect_below.unwrap_or(Approximations::RESELECT_BELOW);
    let threshold = format!("a similarity of {similarity} for choosing pages again");
    let Some(positions) = approximations.attention_budget else {
        let is_given = approximations.reselect_below.is_some();
        return if is_given { refuse(threshold, "it needs an attention budget") } else { Ok(graph) };
    };
    if !(-1.0..=1.0).contains(&similarity) {
        return refuse(threshold, "it must be a cosine, from -1 to 1");
    }
    let name = format!("an attention budget of {positions}");
    let pages = pages_within(&graph, &name, positions)?;
    if approximations.kv_limit.is_some() {
        return refuse(name, "a KV limit moves positions between pages; use one of the two");
    }
    let first_node = after_dense_layers(&graph);
    let Some(first_layer) = graph.nodes[first_node..].iter().filter_map(full_attention).map(|op| op.layer).min() else {
        return refuse(name, format!("the model has no full attention after its first {DENSE_LAYERS} layers"));
    };

    let recent = (pages / 4).max(2);
    let budget = PageBudget { chosen: pages - 1 - recent, recent };
    let (mut bounds, mut states) = (HashMap::new(), graph.recurrent_layers.clone());
    let new = Rebuilder::run(&graph, |new, old, node| {
        let Some(mut op) = full_attention(&node).filter(|_| old.0 >= first_node).cloned() else {
            return new.push(node);
        };
        let (queries, keys, heads) = (node.inputs[0], node.inputs[1], graph.kv_layers[op.layer].heads);
        let bounds = *bounds.entry(op.layer).or_insert_with(|| new.push(new.derived(Op::KeyBounds(op.layer), keys)));
        let lookahead = (similarity < 1.0).then(|| {
            states.push(RecurrentLayer::Lookahead { heads, floats: op.spec.group_width() + budget.choice_cols() });
            Lookahead { layer: states.len() - 1, similarity }
        });
        let selection = SelectionOp { spec: op.spec.clone(), layer: op.layer, budget, lookahead };
        let select = Node {
            op: Op::SelectPages(selection.clone()),
            inputs: vec![queries, bounds],
            width: heads * budget.choice_cols(),
            ..node.clone()
        };
        let choices = new.push(select.clone());
        op.budget = Some(budget);
        let value = new.push(Node { op: Op::Attention(op), inputs: [&node.inputs[..], &[choices]].concat(), ..node });
        if lookahead.is_some() {
            new.push(Node { op: Op::SelectAhead(selection), inputs: vec![queries, bounds, choices], ..select });
        }
        value
    });
    Ok(Graph { recurrent_layers: states, kv_retention: KvRetention::WithBounds(first_layer), ..new })
}

/// The first node after the dense layers. A layer is known by the op that mixes its tokens, of which a convolution is
/// only a part where there are delta rules.
fn after_dense_layers(graph: &Graph) -> usize {
    let has_delta_rules = graph.nodes.iter().any(|node| matches!(node.op, Op::DeltaRule { .. }));
    let mut mixers = graph.nodes.iter().enumerate().filter(|(_, node)| match node.op {
        Op::Attention(_) | Op::DeltaRule { .. } => true,
        Op::Convolve { .. } => !has_delta_rules,
        _ => false,
    });
    mixers.nth(DENSE_LAYERS).map_or(graph.nodes.len(), |(index, _)| index)
}
