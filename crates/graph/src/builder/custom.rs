//! Ops from outside. A footprint is checked against the shapes here, so the compiler treats it as it does its own.

use std::sync::Arc;

use super::{GraphBuilder, MAX_DIM, Result};
use crate::custom::RowByRow;
use crate::{CustomNode, CustomOp, Footprint, Layout, Op, Reads, RowSet, TileOp, Value, Weight};

/// It keeps a tile's estimated time from overflowing.
const MAX_COST: usize = 1 << 16;

impl GraphBuilder {
    /// Applies an op from outside to each row of `x`, giving `width` features.
    pub fn custom(&mut self, x: Value, op: Arc<dyn CustomOp>, width: usize) -> Result<Value> {
        self.tile_op(RowByRow(op), &[x], &[], width)
    }

    /// Applies an op from outside to `inputs`, giving `width` features. Its `weights` are [vectors](Self::vector) and
    /// [matrices](Self::matrix).
    ///
    /// The result has the rows of the inputs, which must agree, but for those that are read [by sequence](Reads::Sequence).
    /// If there are no others, it has a row for each token.
    pub fn tile_op(
        &mut self,
        op: impl TileOp + 'static,
        inputs: &[Value],
        weights: &[Weight],
        width: usize,
    ) -> Result<Value> {
        let (name, footprint) = (op.name(), op.footprint());
        let Footprint { reads, cost, scratch, .. } = &footprint;
        let granule = footprint.granule.unwrap_or(width);
        for (what, count, allowed) in [
            ("width", width, 1..=MAX_DIM),
            ("granule", granule, 1..=MAX_DIM),
            ("cost", *cost, 1..=MAX_COST),
            ("scratch size", *scratch, 0..=MAX_DIM),
        ] {
            self.require(name, allowed.contains(&count), || {
                format!("a {what} of {count} is out of range: it must be from {} to {}", allowed.start(), allowed.end())
            })?;
        }
        self.require(name, reads.len() == inputs.len(), || {
            format!("its footprint declares {} inputs, but it was given {}", reads.len(), inputs.len())
        })?;
        for &weight in weights {
            self.info(name, weight, &[Layout::Packed, Layout::Vector])?;
        }

        let mut own_rows = None;
        for (index, (&input, &read)) in inputs.iter().zip(reads).enumerate() {
            let (rows, theirs) = self.shape(name, input)?;
            self.require(name, read != Reads::Tile || theirs == width, || {
                format!("input {index} has {theirs} features, but `Reads::Tile` needs the result's {width}")
            })?;
            let has_heads = width.is_multiple_of(granule) && theirs.is_multiple_of(width / granule);
            self.require(name, read != Reads::Heads || has_heads, || {
                format!("input {index}, of {theirs} features, lacks a head for each {granule} of the result's {width}")
            })?;
            let wanted = if read == Reads::Sequence { RowSet::Tokens } else { *own_rows.get_or_insert(rows) };
            self.require(name, rows == wanted, || format!("input {index} has the rows {rows}, but needs {wanted}"))?;
        }
        let rows = own_rows.unwrap_or(RowSet::Tokens);
        self.require(name, !(reads.contains(&Reads::Sequence) && matches!(rows, RowSet::Pairs(_))), || {
            "routed rows cannot read their sequence".to_owned()
        })?;
        let node = CustomNode { op: Arc::new(op), footprint, weights: weights.to_vec() };
        Ok(self.push(Op::Custom(node), inputs, rows, width))
    }
}
