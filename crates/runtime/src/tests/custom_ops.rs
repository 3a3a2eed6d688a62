//! Ops from outside for the random graphs, one for each kind of read, and what each should give.

use corewise_graph::{CustomNode, CustomOp, Footprint, Operands, Reads, RowsMut, TileOp};

use super::interpreter::Matrix;

/// One row of an op's result, from its whole inputs and its first weight.
pub(super) fn oracle(
    custom: &CustomNode,
    inputs: &[&Matrix],
    weight: &Matrix,
    position: usize,
    is_routed: bool,
    width: usize,
) -> Vec<f64> {
    let x = &inputs[0][position];
    match custom.op.name() {
        "reverse" => x.iter().rev().cycle().take(width).copied().collect(),
        "blend" => {
            let shift = if is_routed { 0.0 } else { (position % 5) as f64 / 8.0 };
            let terms = x.iter().zip(&inputs[1][position]).zip(weight[0].iter().cycle());
            terms.map(|((a, b), factor)| a * factor + b / 2.0 + shift).collect()
        }
        "fold" => {
            let ours = custom.footprint.granule.unwrap();
            let heads = x.chunks(x.len() / (width / ours));
            heads.flat_map(|head| head.iter().rev().cycle().take(ours)).copied().collect()
        }
        "project" => weight.iter().map(|row| row.iter().zip(x).map(|(w, x)| w * x).sum()).collect(),
        "centre" => {
            let mean = |col: usize| inputs[1].iter().map(|row| row[col]).sum::<f64>() / inputs[1].len() as f64;
            (0..width).map(|col| x[col] - mean(width - 1 - col)).collect()
        }
        other => panic!("the interpreter lacks {other}"),
    }
}

/// Reverses a row, and repeats or cuts it to the output's width.
#[derive(Debug)]
pub(super) struct Reverse;

impl CustomOp for Reverse {
    fn name(&self) -> &str {
        "reverse"
    }

    fn apply(&self, input: &[f32], output: &mut [f32]) {
        output.iter_mut().zip(input.iter().rev().cycle()).for_each(|(out, &x)| *out = x);
    }
}

/// Mixes two inputs element by element, by a vector and the position.
#[derive(Debug)]
pub(super) struct Blend;

impl TileOp for Blend {
    fn name(&self) -> &str {
        "blend"
    }

    fn footprint(&self) -> Footprint {
        Footprint::new([Reads::Tile; 2]).granule(1)
    }

    fn run(&self, tile: &dyn Operands, mut output: RowsMut<'_, f32>, _: &mut [f32]) {
        let factors = &tile.vector(0)[tile.columns()];
        for row in 0..output.rows() {
            let (a, b) = (tile.input(0).row(row), tile.input(1).row(row));
            let shift = tile.position(row).map_or(0.0, |position| (position % 5) as f32 / 8.0);
            for (col, out) in output.row(row).iter_mut().enumerate() {
                *out = a[col] * factors[col] + b[col] / 2.0 + shift;
            }
        }
    }
}

/// [`Reverse`] for each head, by way of its scratch memory.
#[derive(Debug)]
pub(super) struct Fold {
    pub(super) ours: usize,
    pub(super) theirs: usize,
}

impl TileOp for Fold {
    fn name(&self) -> &str {
        "fold"
    }

    fn footprint(&self) -> Footprint {
        Footprint::new([Reads::Heads]).granule(self.ours).scratch(self.theirs).cost(1000)
    }

    fn run(&self, tile: &dyn Operands, mut output: RowsMut<'_, f32>, scratch: &mut [f32]) {
        for row in 0..output.rows() {
            for (out, head) in output.row(row).chunks_mut(self.ours).zip(tile.input(0).row(row).chunks(self.theirs)) {
                scratch.copy_from_slice(head);
                Reverse.apply(scratch, out);
            }
        }
    }
}

/// A matmul of its own, and one slow enough to be cut by columns.
#[derive(Debug)]
pub(super) struct Project {
    pub(super) inputs: usize,
}

impl TileOp for Project {
    fn name(&self) -> &str {
        "project"
    }

    fn footprint(&self) -> Footprint {
        Footprint::new([Reads::Rows]).granule(1).scratch(self.inputs).cost(8 * self.inputs)
    }

    fn run(&self, tile: &dyn Operands, mut output: RowsMut<'_, f32>, scratch: &mut [f32]) {
        for (col, feature) in tile.columns().enumerate() {
            tile.matrix(0).decode_row(feature, scratch);
            for row in 0..output.rows() {
                output.row(row)[col] = scratch.iter().zip(tile.input(0).row(row)).map(|(w, x)| w * x).sum();
            }
        }
    }
}

/// Subtracts from the first input the second one's mean over the sequence, reversed.
#[derive(Debug)]
pub(super) struct Centre;

impl TileOp for Centre {
    fn name(&self) -> &str {
        "centre"
    }

    fn footprint(&self) -> Footprint {
        Footprint::new([Reads::Tile, Reads::Sequence]).granule(1)
    }

    fn run(&self, tile: &dyn Operands, mut output: RowsMut<'_, f32>, _: &mut [f32]) {
        let (x, all) = (tile.input(0), tile.input(1));
        for (col, feature) in tile.columns().enumerate() {
            let sum: f32 = (0..all.rows()).map(|row| all.row(row)[all.cols() - 1 - feature]).sum();
            (0..output.rows()).for_each(|row| output.row(row)[col] = x.row(row)[col] - sum / all.rows() as f32);
        }
    }
}
