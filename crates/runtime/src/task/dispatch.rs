//! The kernel of each op. The choice has no wildcard, so an op without a kernel does not compile.
#![deny(clippy::wildcard_enum_match_arm)]

use corewise_graph::{Instruction, Lookup, Op, Scoring, Weight};
use corewise_kernels::{self as kernels, Elementwise, Rows, RowsMut};

use super::TileRun;
use super::experts::{self, Scores};
use super::fault::Fault;

impl TileRun<'_> {
    pub(super) fn execute(&self, instruction: &Instruction) {
        let (data, isa, cols) = (self.data, self.data.isa, &self.tile.cols);
        let input = |index: usize| self.input(instruction, index);
        // SAFETY: no arm below calls either twice, and what they give ends with the arm.
        let (bytes, scratch) = (|| unsafe { self.output(instruction) }, || unsafe { self.kernel_scratch() });
        let out = || bytes().cast::<f32>();
        let map = |op: Elementwise<'_>| kernels::elementwise(isa, op, input(0), out());
        // SAFETY: the arms ask only for this tile's matrices and experts, which are in memory while it runs.
        let matrix = |weight: Weight, rows| unsafe { data.weights.rows(data.weight_index[weight.index()], rows) };
        let vector = |weight: Weight| data.weights.vector(data.weight_index[weight.index()]);

        let node = data.plan.graph().node(instruction.value);
        match &node.op {
            // These give no floats to check.
            Op::CacheWrite(..) => return self.write_cache(instruction),
            Op::KeyBounds(_) => return self.write_bounds(instruction),
            Op::Quantize(element) => return kernels::quantize(isa, *element, input(0), bytes()),

            Op::Embed(table, lookup) => self.embed(instruction, *table, *lookup, out(), scratch()),
            Op::Angles { frequencies, magnitude, .. } => self.each_row(out(), |index, out| {
                kernels::rope_angles(self.rows[index].position, frequencies, out);
                out.iter_mut().for_each(|x| *x *= magnitude);
            }),
            Op::Gather => self.each_row(out(), |index, out| out.copy_from_slice(input(0).row(self.rows[index].index))),
            Op::Columns(_) => self.each_row(out(), |index, out| out.copy_from_slice(input(0).row(index))),
            Op::Input(index) => self.copy_input(*index, out()),
            Op::Custom(custom) => self.custom(custom, instruction, out(), scratch()),
            Op::Norm { kind, gain: Some(gain), eps, .. } => {
                kernels::norm(isa, *kind, vector(*gain), *eps, input(0), out())
            }
            Op::Norm { kind, len, gain: None, eps, .. } => {
                kernels::norm_without_gain(isa, *kind, *len, *eps, input(0), out());
            }
            Op::Matmul(weight) => {
                kernels::matmul(isa, matrix(*weight, cols.clone()), self.input_bytes(instruction, 0), out());
            }
            Op::Prune(keep) => self.prune(*keep, instruction, out(), scratch()),
            Op::SparseMatmul(op) => self.sparse_matmul(op, instruction, out(), scratch()),
            Op::SumParts(parts) => self.sum_parts(*parts, instruction, out()),
            Op::AddBias(bias) => self.with_vector(vector(*bias), Elementwise::AddRow, input(0), out()),
            Op::MulVector(factors) => match vector(*factors) {
                &[factor] => map(Elementwise::Scale(factor)),
                factors => self.with_vector(factors, Elementwise::MulRow, input(0), out()),
            },
            Op::Add => map(Elementwise::Add(input(1))),
            Op::Mul => map(Elementwise::Mul(input(1))),
            Op::Scale(factor) => map(Elementwise::Scale(*factor)),
            Op::ScaleByPosition { beta, period, .. } => {
                let factor = |row: usize| 1.0 + beta * ((self.rows[row].position / period) as f32).ln_1p();
                self.scale_rows(factor, input(0), out());
            }
            Op::ScaleRows => self.scale_rows(|row| input(1).row(row)[0], input(0), out()),
            Op::Activate(function) => map(Elementwise::Activate(*function)),
            Op::Rope { pairs, head_dim, .. } => {
                kernels::partial_rope(isa, *pairs, *head_dim, input(1), input(0), out())
            }
            Op::Attention(op) => self.attend(op, instruction, false, out(), scratch()),
            Op::AttentionSplits(op) => self.attend(op, instruction, true, out(), scratch()),
            Op::AttentionMerge(op) => kernels::merge_splits(isa, &op.spec, input(0), out(), scratch()),
            Op::Hadamard(len) => kernels::hadamard(isa, *len, input(0), out()),
            Op::SelectPages(op) => self.select_pages(op, instruction, out(), scratch()),
            Op::SelectAhead(op) => self.select_ahead(op, instruction, out(), scratch()),
            Op::Tally(op) => self.tally(op, instruction, out(), scratch()),
            Op::Convolve { filter, .. } => {
                self.convolve(instruction, data.weights.filter(data.weight_index[filter.index()]), out());
            }
            Op::Route(scoring) => {
                let scores = match *scoring {
                    Scoring::Softmax => Scores::Softmax { of_all: true },
                    Scoring::TopSoftmax => Scores::Softmax { of_all: false },
                    Scoring::Sigmoid { bias, normalize } => Scores::Sigmoid { bias: bias.map(vector), normalize },
                };
                let sway = self.sway(instruction, &mut scratch()[..input(0).cols()]).map(|(it, cached)| (it, &*cached));
                self.each_row(out(), |index, out| experts::route(scores, sway, input(0).row(index), out));
            }
            Op::SortPairs(count) => {
                experts::sort_pairs(*count, input(0), out(), scratch());
                if let Some(loads) = &data.expert_loads {
                    loads.lock().push((instruction.value, experts::loads(*count, input(0))));
                }
            }
            Op::ExpertMatmul(weight) => self.expert_matmul(instruction, |rows| matrix(*weight, rows), out(), scratch()),
            Op::ExpertBias(biases) => {
                let add = |expert: usize| Elementwise::AddRow(&vector(*biases)[expert * node.width..][cols.clone()]);
                self.map_by_expert(instruction, add, out());
            }
            Op::ExpertScale(factors) => {
                self.map_by_expert(instruction, |expert| Elementwise::Scale(vector(*factors)[expert]), out());
            }
            Op::Combine => self.combine(instruction, out()),
            Op::DeltaRule { order, .. } => self.delta_rule(instruction, *order, out(), scratch()),
        }

        if data.checking {
            let mut out = out();
            if (0..out.rows()).any(|row| !out.row(row).iter().all(|x| x.is_finite())) {
                data.first_fault.record(instruction.value, Fault::NonFinite);
            }
        }
    }

    pub(super) fn each_row(&self, mut out: RowsMut<'_, f32>, mut fill: impl FnMut(usize, &mut [f32])) {
        (0..self.live).for_each(|index| fill(index, out.row(index)));
    }

    fn scale_rows(&self, factor: impl Fn(usize) -> f32, input: Rows<'_, f32>, mut out: RowsMut<'_, f32>) {
        for row in 0..self.live {
            let (input, out) = (input.slice(row..row + 1, 0..input.cols()), out.slice(row..row + 1, 0..input.cols()));
            kernels::elementwise(self.data.isa, Elementwise::Scale(factor(row)), input, out);
        }
    }

    fn embed(
        &self,
        instruction: &Instruction,
        table: Weight,
        lookup: Lookup,
        out: RowsMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        let data = self.data;
        let last = data.plan.graph().weight(table).rows.map_or(0, |rows| rows - 1);
        self.each_row(out, |index, out| {
            let row = self.rows[index];
            let entry = match lookup {
                Lookup::Token => row.token,
                Lookup::Position(offset) => row.position + offset,
                Lookup::Segment => usize::from(row.in_second_segment).min(last),
            };
            let stored = bytemuck::cast_slice_mut(scratch);
            if let Err(error) = data.weights.decode_row(data.weight_index[table.index()], entry, stored, out) {
                data.first_fault.record(instruction.value, Fault::Unreadable(error));
            }
        });
    }

    /// A tile is part of the vector, or whole repeats of a short one.
    fn with_vector<'v>(
        &self,
        vector: &'v [f32],
        op: impl Fn(&'v [f32]) -> Elementwise<'v>,
        input: Rows<'_, f32>,
        mut out: RowsMut<'_, f32>,
    ) {
        let (first, len) = (self.tile.cols.start % vector.len(), vector.len().min(input.cols()));
        for col in (0..input.cols()).step_by(len) {
            let (rows, cols) = (0..input.rows(), col..col + len);
            let part = &vector[first..first + len];
            kernels::elementwise(
                self.data.isa,
                op(part),
                input.slice(rows.clone(), cols.clone()),
                out.slice(rows, cols),
            );
        }
    }
}
