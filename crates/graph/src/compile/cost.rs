//! How much work a tile is, and roughly how long it takes.

use super::Context;
use super::properties::Class;
use crate::{RowSet, Value, Work};

/// The context length that attention's cost is estimated for. A plan serves every length.
const NOMINAL_CONTEXT: u64 = 256;

/// The work of `nodes` on a tile of `rows` by `cols`.
pub(super) fn work(cx: &Context<'_>, nodes: &[Value], rows: usize, cols: usize) -> Work {
    let mut work = Work::default();
    for &value in nodes {
        match cx.properties(value).class {
            Class::Light | Class::Serial => work.elements += (rows * cols * cx.properties(value).passes) as u64,
            Class::Matmul { weight, sparse: Some(op), .. } => {
                let (bytes, multiplies) = op.work(cx.graph.weight(weight), rows, cols);
                work.weight_bytes += bytes;
                work.multiplies += multiplies;
            }
            Class::Matmul { weight, experts, .. } => {
                let met =
                    experts.map(|count| (rows as f64 / rows_per_expert(cx, value, count)).round().max(1.0) as usize);
                work.experts = work.experts.max(met.unwrap_or(0) as u64);
                work.weight_bytes += (met.unwrap_or(1) * cols * cx.graph.weight(weight).row_bytes()) as u64;
                work.multiplies += rows as u64 * (cols * cx.graph.weight(weight).cols) as u64;
            }
            Class::Attention { head_cols, query_cols, .. } => {
                work.multiplies_per_key += 2 * (rows * (cols * query_cols / head_cols)) as u64;
            }
            Class::Recurrence { depth } => {
                // Each element of the state is decayed, updated, and read by a query and by a key.
                work.recurrent_multiplies += 4 * rows as u64 * (cols * depth) as u64;
                work.state_bytes += (2 * cols * depth * size_of::<f32>()) as u64;
            }
        }
    }
    work
}

/// The rows of `node` for each of its `experts` that has any, in a full step whose tokens choose at random.
pub(super) fn rows_per_expert(cx: &Context<'_>, node: Value, experts: usize) -> f64 {
    let rows = cx.graph.node(node).rows;
    let RowSet::Pairs(pairs) = rows else { unreachable!("experts have routed rows") };
    let (count, active, experts) = (cx.options.capacity(rows) as f64, pairs.active as f64, experts as f64);
    count / (experts * (1.0 - (1.0 - active / experts).powf(count / active)))
}

/// Roughly how long `work` takes one core, in nanoseconds. Only ratios matter, so the rates need not be this machine's.
pub(super) fn nanoseconds(work: &Work) -> u64 {
    const BYTES_PER_NS: u64 = 8;
    const MULTIPLIES_PER_NS: u64 = 64;
    const FLOAT_MULTIPLIES_PER_NS: u64 = 24;
    const ELEMENTS_PER_NS: u64 = 2;
    (work.weight_bytes / BYTES_PER_NS).max(work.multiplies / MULTIPLIES_PER_NS)
        + work.multiplies_per_key * NOMINAL_CONTEXT / FLOAT_MULTIPLIES_PER_NS
        + (work.state_bytes / BYTES_PER_NS).max(work.recurrent_multiplies / FLOAT_MULTIPLIES_PER_NS)
        + work.elements / ELEMENTS_PER_NS
}
