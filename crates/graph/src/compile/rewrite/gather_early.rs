//! Moves the gather up past every op that writes no state.
//!
//! After the last write to a cache, only the rows that need an output matter. So a prompt skips most of its last layer,
//! and all of any layers that only read another's keys and values.

use std::collections::HashMap;

use super::Rebuilder;
use crate::compile::properties::{Properties, Rows};
use crate::compile::{Options, Target};
use crate::{Graph, Node, Op, RowSet};

pub(super) fn rewrite(graph: &Graph, options: &Options, _: &Target) -> Graph {
    if options.outputs >= options.tokens {
        return graph.clone();
    }
    let properties: Vec<_> = graph.nodes.iter().map(|node| Properties::of(graph, node)).collect();
    let narrowed = narrowed(graph, &properties);
    let mut gathers = HashMap::new();
    Rebuilder::run(graph, |new, old, mut node| {
        let is_gather = matches!(node.op, Op::Gather);
        if !narrowed[old.0] && !is_gather {
            return new.push(node);
        }
        let reads = graph.node(old).inputs.iter().zip(&properties[old.0].reads);
        for (input, (before, read)) in node.inputs.iter_mut().zip(reads) {
            let stays_whole = properties[before.0].is_cached() || read.rows == Rows::Sequence;
            if new.nodes[input.0].rows == RowSet::Tokens && !stays_whole {
                let gather = Node { rows: RowSet::Outputs, ..new.derived(Op::Gather, *input) };
                *input = *gathers.entry(*input).or_insert_with(|| new.push(gather));
            }
        }
        if is_gather { node.inputs[0] } else { new.push(Node { rows: node.rows.of_outputs(), ..node }) }
    })
}

/// For each node, whether it need only be computed for the tokens that have an output.
fn narrowed(graph: &Graph, properties: &[Properties]) -> Vec<bool> {
    let by_token = |(node, own): (&Node, &Properties)| {
        let mut reads = own.reads.iter().zip(&node.inputs);
        let own_rows = reads.all(|(read, input)| {
            matches!(read.rows, Rows::Same | Rows::Routed | Rows::Sequence) || properties[input.0].is_cached()
        });
        node.rows != RowSet::Outputs && own.state.is_none() && own_rows
    };
    let mut narrowed: Vec<bool> = graph.nodes.iter().zip(properties).map(by_token).collect();
    graph.outputs().for_each(|output| narrowed[output.0] = false);
    for (node, own) in graph.nodes.iter().zip(properties) {
        let read_whole = node.inputs.iter().zip(&own.reads).filter(|(_, read)| read.rows == Rows::Sequence);
        read_whole.for_each(|(input, _)| narrowed[input.0] = false);
    }
    // A node that keeps every row needs every row of its inputs. Routed rows cannot be gathered, so for those it also
    // holds the other way round.
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (index, node) in graph.nodes.iter().enumerate().rev().filter(|(_, node)| !matches!(node.op, Op::Gather)) {
            for input in &node.inputs {
                let is_routed = matches!(graph.node(*input).rows, RowSet::Pairs(_));
                if narrowed[index] != narrowed[input.0] && (is_routed || narrowed[input.0]) {
                    (narrowed[index], narrowed[input.0], changed) = (false, false, true);
                }
            }
        }
    }
    narrowed
}
