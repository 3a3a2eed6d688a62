//! The instructions of dynamic input pruning.

use corewise_graph::{Instruction, SparseMatmul};
use corewise_kernels::{self as kernels, INPUT_SPLITS, RowsMut, ScatteredColumns};

use super::TileRun;

impl TileRun<'_> {
    pub(super) fn prune(&self, keep: usize, instruction: &Instruction, out: RowsMut<'_, f32>, scratch: &mut [f32]) {
        let priorities = self.sway(instruction, &mut scratch[..out.cols()]).map(|(strength, cached)| {
            cached.iter_mut().for_each(|cached| *cached = 1.0 - strength * (1.0 - *cached));
            &*cached
        });
        kernels::prune(self.data.isa, keep, priorities, self.input(instruction, 0), out);
    }

    pub(super) fn sparse_matmul(
        &self,
        op: &SparseMatmul,
        instruction: &Instruction,
        mut out: RowsMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        let (data, cols) = (self.data, &self.tile.cols);
        // SAFETY: this tile is counted as finished only after its instructions.
        let cached = data.stream.and_then(|step| unsafe { step.columns(self.tile.stage, instruction.value) });
        let cached = cached.as_ref().map(|cached| cached as &dyn ScatteredColumns);
        let weights = data.weights.columns(data.weight_index[op.weight.index()], cached);
        let (features, splits) = (data.plan.graph().node(instruction.value).width / op.parts, INPUT_SPLITS / op.parts);
        for part in cols.start / features..cols.end.div_ceil(features) {
            let (start, end) = (cols.start.max(part * features), cols.end.min((part + 1) * features));
            let out = out.slice(0..self.live, start - cols.start..end - cols.start);
            let share = (start - part * features, part * splits..(part + 1) * splits);
            kernels::sparse_matmul(data.isa, weights, share, self.input_bytes(instruction, 0), out, scratch);
        }
    }

    pub(super) fn sum_parts(&self, parts: usize, instruction: &Instruction, out: RowsMut<'_, f32>) {
        let input = self.input(instruction, 0);
        let own = input.slice(0..self.live, self.tile.cols.start..input.cols());
        kernels::sum_parts(parts, input.cols() / parts, own, out);
    }
}
