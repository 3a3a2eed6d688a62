//! A task of a step whose weights are streamed: it runs once the cache holds what it reads, and is suspended until then.

use std::ops::Range;

use corewise_exec::Suspender;
use corewise_graph::{Instruction, Op, Operand};
use corewise_kernels::Rows;

use super::{StepData, TileRun, experts};
use crate::stream::StreamStep;

impl StepData<'_> {
    /// # Safety
    /// As for [`run`](Self::run), but for the weights, which this sees to.
    pub(crate) unsafe fn run_streamed(
        &self,
        step: &StreamStep<'_>,
        task: usize,
        worker: usize,
        suspender: Suspender<'_>,
    ) {
        let Some(tile) = self.plan.tasks()[task].tile.as_ref().filter(|_| !step.has_failed()) else { return };
        if let Some(run) = self.tile_run(tile, worker) {
            if let Some(lack) = step.lacks(tile.stage, |table| run.experts_in(table).map(|(expert, _)| expert)) {
                return step.wait(lack, suspender.suspend());
            }
            for instruction in &run.stage.steps {
                run.execute(instruction);
                match self.plan.graph().node(instruction.value).op {
                    Op::SortPairs(_) => {
                        let counts = || run.experts_in(instruction.output).map(|(expert, rows)| (expert, rows.len()));
                        step.routed(instruction.value, counts);
                    }
                    Op::Prune(_) => step.pruned(tile.stage, instruction.value, run.between(instruction.output).cast()),
                    _ => {}
                }
            }
        }
        step.finish_tile(tile.stage);
    }
}

impl TileRun<'_> {
    /// Each expert in this tile's part of a routing table, with its rows. Use it only between instructions.
    fn experts_in(&self, table: Operand) -> impl Iterator<Item = (usize, Range<usize>)> {
        experts::runs(self.between(table).cast())
    }

    /// An operand's rows. Use them only between instructions.
    fn between(&self, operand: Operand) -> Rows<'_, u8> {
        let (start, rows, row_bytes, stride) = self.view(operand);
        // SAFETY: the region is in bounds, and declared or this worker's scratch, so no other task writes it, and no
        // instruction is under way.
        unsafe { Rows::from_raw(start, rows, row_bytes, stride) }
    }

    /// If the cache-aware mode sways this route or prune: its strength, and in `room` how much of each choice is cached.
    pub(super) fn sway<'a>(&self, instruction: &Instruction, room: &'a mut [f32]) -> Option<(f32, &'a mut [f32])> {
        Some((self.data.stream?.sway(instruction.value, room)?, room))
    }
}
