//! Split-K for a few tokens times a matrix that is held by column.
//!
//! Memory is fast only for long runs, so tasks share out the columns, and cut them only once that gives too few tasks.

use corewise_kernels::{ColumnLayout, INPUT_SPLITS, SPARSE_TOKENS};

use super::Rebuilder;
use crate::compile::{Options, Target};
use crate::{Graph, Node, Op, SparseMatmul};

pub(super) fn rewrite(graph: &Graph, options: &Options, target: &Target) -> Graph {
    Rebuilder::run(graph, |new, _, node| {
        let Op::SparseMatmul(op) = node.op else { return new.push(node) };
        if options.capacity(node.rows) > SPARSE_TOKENS {
            return new.push(node);
        }
        let matrix = graph.weight(op.weight);
        let can_split = target.workers > 1 && node.width.is_multiple_of(ColumnLayout::GRANULE);
        let most = if can_split { INPUT_SPLITS.min(matrix.cols / matrix.dtype.block_len()) } else { 1 };
        let parts = (2 * target.workers).next_power_of_two().min(1 << most.ilog2());
        let granule = match target.workers / parts {
            0 | 1 => node.width,
            pieces => node.width.div_ceil(pieces).next_multiple_of(op.granule),
        };
        let op = Op::SparseMatmul(SparseMatmul { parts, granule, ..op });
        let product = new.push(Node { op, width: parts * node.width, ..node.clone() });
        if parts == 1 { product } else { new.push(Node { op: Op::SumParts(parts), inputs: vec![product], ..node }) }
    })
}
