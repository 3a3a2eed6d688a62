//! Rewrites from graph to graph. Each gives the same result, bit for bit.

mod gather_early;
mod quantize_inputs;
mod split_attention;
mod split_sparse;

use super::properties::Properties;
use super::{Options, Target};
use crate::{Graph, Node, Op, Value};

type Rewrite = fn(&Graph, &Options, &Target) -> Graph;

/// In the order in which they run.
const REWRITES: &[Rewrite] =
    &[gather_early::rewrite, split_attention::rewrite, split_sparse::rewrite, quantize_inputs::rewrite];

pub(super) fn apply(graph: &Graph, options: &Options, target: &Target) -> Graph {
    REWRITES.iter().fold(drop_unused(graph), |graph, rewrite| rewrite(&graph, options, target))
}

/// Copies a graph node by node.
pub(crate) struct Rebuilder<'a> {
    old: &'a Graph,
    nodes: Vec<Node>,
    /// For each old value so far, the new one that stands for it.
    renamed: Vec<Value>,
}

impl<'a> Rebuilder<'a> {
    /// `replace` gets each node with its inputs renamed, pushes what it likes, and returns what stands for the node.
    pub(crate) fn run(old: &'a Graph, mut replace: impl FnMut(&mut Self, Value, Node) -> Value) -> Graph {
        let mut this = Self { old, nodes: Vec::new(), renamed: Vec::new() };
        for (index, node) in old.nodes.iter().enumerate() {
            let inputs = node.inputs.iter().map(|input| this.renamed[input.0]).collect();
            let value = replace(&mut this, Value(index), Node { inputs, ..node.clone() });
            this.renamed.push(value);
        }
        this.finish()
    }

    pub(crate) fn push(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        Value(self.nodes.len() - 1)
    }

    /// A node that applies `op` to `input`, and is like it in all else.
    pub(crate) fn derived(&self, op: Op, input: Value) -> Node {
        Node { op, inputs: vec![input], ..self.nodes[input.0].clone() }
    }

    fn finish(self) -> Graph {
        let mut graph = Graph { nodes: self.nodes, output: self.renamed[self.old.output.0], ..self.old.clone() };
        graph.named_outputs.iter_mut().for_each(|(_, value)| *value = self.renamed[value.0]);
        graph
    }
}

/// Drops the nodes that neither an output nor the sequences' state depends on.
fn drop_unused(graph: &Graph) -> Graph {
    let mut used = vec![false; graph.nodes.len()];
    graph.outputs().for_each(|output| used[output.0] = true);
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        used[index] |= Properties::of(graph, node).state.is_some();
        for input in &node.inputs {
            used[input.0] |= used[index];
        }
    }
    // Nothing that stays reads a dropped node, so its stand-in is never looked at.
    Rebuilder::run(graph, |new, old, node| if used[old.0] { new.push(node) } else { old })
}
