//! Matmuls that skip their zero inputs, and the op that makes such zeros.

use corewise_kernels::DType;

use super::{GraphBuilder, Result};
use crate::{Layout, Op, SparseMatmul, Value, Weight, WeightInfo};

impl GraphBuilder {
    /// Declares a matrix for [`sparse_matmul`](Self::sparse_matmul). It is stored as any other, and held by input column.
    pub fn matrix_by_column(&mut self, name: &str, dtype: DType, rows: usize, cols: usize) -> Result<Weight> {
        let info = WeightInfo { name: name.to_owned(), dtype, rows: Some(rows), cols, layout: Layout::Columns };
        let block = WeightInfo { rows: Some(1), cols: dtype.block_len(), ..info.clone() };
        self.require("weight", block.column_layout().is_some(), || format!("{name} is {dtype}, which has no columns"))?;
        self.declare(info)
    }

    /// In each row of `x`, keeps the `keep` features of the largest magnitudes and zeroes the rest. Ties go to the lower index.
    pub fn prune(&mut self, x: Value, keep: usize) -> Result<Value> {
        let (_, width) = self.shape("prune", x)?;
        self.require("prune", (1..=width).contains(&keep), || format!("it cannot keep {keep} of {width} features"))?;
        self.map(Op::Prune(keep), x)
    }

    /// `x · weightᵀ`. For a few tokens it reads only the columns whose input is not zero.
    pub fn sparse_matmul(&mut self, x: Value, weight: Weight) -> Result<Value> {
        let (rows, width) = self.shape("sparse", x)?;
        let (features, cols) = self.matrix_shape("sparse", weight, &[Layout::Columns])?;
        let name = &self.weights[weight.0].name;
        self.require("sparse", cols == width, || format!("the input has {width} features but {name} takes {cols}"))?;
        let keep = if let Op::Prune(keep) = self.nodes[x.0].op { keep } else { width };
        Ok(self.push(Op::SparseMatmul(SparseMatmul::new(weight, keep)), &[x], rows, features))
    }
}
