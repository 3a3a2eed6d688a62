//! Dynamic input pruning (Federici et al., 2024): each feed-forward matrix takes only a token's largest inputs.
//!
//! A feed-forward network is known by its shape, so any architecture's is found: matmuls of one value, element-wise ops with
//! a non-linearity among them, and a matmul back to that value's width.

use std::collections::{BTreeSet, HashMap};

use super::Approximations;
use crate::compile::Rebuilder;
use crate::{Error, Graph, Layout, Node, Op, Reads, SparseMatmul, Value, WeightInfo};

pub(super) fn rewrite(mut graph: Graph, approximations: &Approximations) -> Result<Graph, Error> {
    let Some(sparsity) = approximations.sparsity.filter(|&sparsity| sparsity != 0.0) else { return Ok(graph) };
    let refuse =
        |problem: &str| Error::Approximation { name: format!("a sparsity of {sparsity}"), problem: problem.to_owned() };
    if !(0.0..1.0).contains(&sparsity) {
        return Err(refuse("it is the share of the inputs to skip, from 0 to less than 1, such as 0.4"));
    }
    if graph.is_mixture() {
        return Err(refuse("a mixture of experts already skips most of its feed-forward weights"));
    }

    let mut uses = vec![0; graph.weights.len()];
    graph.nodes.iter().flat_map(|node| node.op.weights()).for_each(|weight| uses[weight.0] += 1);
    let (mut pruned, mut unfit) = (BTreeSet::new(), None);
    for matmul in
        (0..graph.nodes.len()).filter_map(|index| feed_forward(&graph, Value(index))).flatten().collect::<Vec<_>>()
    {
        let weight = graph.node(matmul).op.weights()[0];
        let info = WeightInfo { layout: Layout::Columns, ..graph.weight(weight).clone() };
        if info.column_layout().is_none() {
            unfit = Some(info.dtype);
        } else if uses[weight.0] == 1 {
            graph.weights[weight.0] = info;
            pruned.insert(matmul);
        }
    }
    if pruned.is_empty() {
        return Err(refuse(&unfit.map_or("the model has no feed-forward network".to_owned(), |dtype| {
            format!("{dtype} matrices cannot be held by column; use floats, Q3_K to Q6_K, or Q4_0 to Q8_0")
        })));
    }

    let mut inputs = HashMap::new();
    Ok(Rebuilder::run(&graph, |new, old, node| {
        if !pruned.contains(&old) {
            return new.push(node);
        }
        let (weight, input) = (node.op.weights()[0], node.inputs[0]);
        let keep = (((1.0 - f64::from(sparsity)) * graph.weight(weight).cols as f64).round() as usize).max(1);
        let input = *inputs.entry(input).or_insert_with(|| {
            let prune = new.derived(Op::Prune(keep), input);
            new.push(Node { scope: node.scope.clone(), ..prune })
        });
        new.push(Node { op: Op::SparseMatmul(SparseMatmul::new(weight, keep)), inputs: vec![input], ..node })
    }))
}

/// A cache-aware model has the same graph, but must have something to choose.
pub(super) fn check_cache_aware(graph: Graph, approximations: &Approximations) -> Result<Graph, Error> {
    let Some(strength) = approximations.cache_aware else { return Ok(graph) };
    let problem = if !(strength > 0.0 && strength < 1.0) {
        format!("its strength must lie between 0 and 1, and {strength} does not")
    } else if !graph.is_mixture() && !graph.nodes.iter().any(|node| matches!(node.op, Op::Prune(_))) {
        "the model has no experts to choose among; give a sparsity, and it chooses among columns".to_owned()
    } else {
        return Ok(graph);
    };
    Err(Error::Approximation { name: "the cache-aware mode".to_owned(), problem })
}

impl Graph {
    fn is_mixture(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::ExpertMatmul(_)))
    }
}

/// The matmuls of the feed-forward network that ends in `last`, if one does.
fn feed_forward(graph: &Graph, last: Value) -> Option<Vec<Value>> {
    let Node { op: Op::Matmul(_), inputs, width, .. } = graph.node(last) else { return None };
    let (mut firsts, mut is_linear) = (Vec::new(), true);
    let mut waiting = BTreeSet::from([inputs[0]]);
    while let Some(value) = waiting.pop_last() {
        let node = graph.node(value);
        match node.op {
            Op::Matmul(_) => firsts.push(value),
            Op::Activate(_) | Op::Mul | Op::AddBias(_) | Op::MulVector(_) | Op::Scale(_) | Op::Columns(_) => {
                is_linear &= !matches!(node.op, Op::Activate(_));
                waiting.extend(&node.inputs);
            }
            Op::Custom(ref op) if !node.inputs.is_empty() && op.footprint.reads.iter().all(|&it| it == Reads::Tile) => {
                is_linear = false;
                waiting.extend(&node.inputs);
            }
            _ => return None,
        }
    }
    let input = graph.node(*firsts.first()?).inputs[0];
    let share_input = firsts.iter().all(|&first| graph.node(first).inputs[0] == input);
    (!is_linear && share_input && graph.node(input).width == *width).then(|| [firsts, vec![last]].concat())
}
