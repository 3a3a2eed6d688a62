//! The instructions that run code or read memory from outside: custom ops, and float inputs.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use corewise_graph::{CustomNode, Instruction, Layout, Operands, Reads};
use corewise_kernels::{Isa, Packed, Rows, RowsMut};

use super::TileRun;
use super::fault::Fault;

impl TileRun<'_> {
    /// Copies the tile's part of the graph's input number `index` from the sequences.
    pub(super) fn copy_input(&self, index: usize, mut out: RowsMut<'_, f32>) {
        let input = &self.data.plan.graph().inputs()[index];
        for (first, rows) in self.runs(|a, b| a.sequence == b.sequence) {
            let floats = self.data.sequences[first.sequence].inputs.get(&input.name);
            let given = Rows::new(floats.expect("the step checked each sequence's inputs"), input.width);
            for row in rows {
                out.row(row).copy_from_slice(&given.row(self.rows[row].offset)[self.tile.cols.clone()]);
            }
        }
    }

    pub(super) fn custom(
        &self,
        node: &CustomNode,
        instruction: &Instruction,
        mut out: RowsMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        // What an op leaves unwritten must not show an earlier step's values.
        (0..self.live).for_each(|row| out.row(row).fill(0.0));
        let mut call = |rows: Range<usize>| {
            let (out, scratch) = (out.slice(rows.clone(), 0..out.cols()), &mut scratch[..node.footprint.scratch]);
            node.op.run(&Call { run: self, node, instruction, rows }, out, scratch);
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| match node.reads_sequence() {
            true => self.runs(|a, b| a.sequence == b.sequence).for_each(|(_, rows)| call(rows)),
            false => call(0..self.live),
        }));
        if let Err(payload) = outcome {
            let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
            self.data.first_fault.record(instruction.value, Fault::Panicked(text.unwrap_or("no message").to_owned()));
        }
    }
}

/// One call of a custom op, for some `rows` of a tile. It hands out nothing but parts of the instruction's own views.
struct Call<'a> {
    run: &'a TileRun<'a>,
    node: &'a CustomNode,
    instruction: &'a Instruction,
    rows: Range<usize>,
}

impl Call<'_> {
    /// The place among the loaded weights of the op's weight number `index`.
    fn weight(&self, index: usize, layout: Layout, kind: &str) -> usize {
        let (data, weights) = (self.run.data, &self.node.weights);
        assert!(index < weights.len(), "it asked for weight {index}, but has {}", weights.len());
        let info = data.plan.graph().weight(weights[index]);
        assert!(info.layout == layout, "its weight {index}, {}, is not a {kind}", info.name);
        data.weight_index[weights[index].index()]
    }
}

impl Operands for Call<'_> {
    fn input(&self, index: usize) -> Rows<'_, f32> {
        let reads = &self.node.footprint.reads;
        assert!(index < reads.len(), "it asked for input {index}, but has {}", reads.len());
        let rows = if reads[index] == Reads::Sequence {
            let row = self.run.rows[self.rows.start];
            let first = row.index - row.offset;
            first..first + self.run.data.sequences[row.sequence].tokens.len()
        } else {
            self.rows.clone()
        };
        let declared = self.run.input(self.instruction, index);
        declared.slice(rows, 0..declared.cols())
    }

    fn vector(&self, index: usize) -> &[f32] {
        self.run.data.weights.vector(self.weight(index, Layout::Vector, "vector"))
    }

    fn matrix(&self, index: usize) -> Packed<'_> {
        // Only the matrices of matmuls are ever streamed.
        self.run.data.weights.matrix(self.weight(index, Layout::Packed, "matrix"))
    }

    fn columns(&self) -> Range<usize> {
        self.run.tile.cols.clone()
    }

    fn position(&self, row: usize) -> Option<usize> {
        assert!(row < self.rows.len(), "the row is outside the tile");
        self.run.rows.get(self.rows.start + row).map(|row| row.position)
    }

    fn isa(&self) -> Isa {
        self.run.data.isa
    }
}
