//! Runs one task: turns its declared accesses into views, and calls a kernel for each instruction of its stage.
//!
//! All the aliasing of the arena is in [`TileRun::view`], that of pages in [`attention`], and that of recurrent state in
//! [`recurrent`]. Each takes its bounds from the task's accesses, which the verifier has proved ordered with every access
//! that they conflict with.

mod attention;
mod custom;
mod dispatch;
mod experts;
mod fault;
mod recurrent;
mod selection;
mod sparse;
mod streamed;

use std::ops::Range;

use corewise_graph::{Instruction, Location, Operand, Plan, Stage, Tile, Value};
use corewise_kernels::{self as kernels, Isa, Rows, RowsMut};
use parking_lot::Mutex;

pub(crate) use fault::FirstFault;

use crate::mapping::Mapping;
use crate::rows::{Row, RowTable};
use crate::stream::StreamStep;
use crate::{Sequence, Weights};

/// All that the tasks of one step share. The arena and each scratch are as large as the plan needs, the rows fit its
/// capacities, and each sequence alone holds the blocks that its rows go to.
pub(crate) struct StepData<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) isa: Isa,
    pub(crate) weights: &'a Weights,
    pub(crate) weight_index: &'a [usize],
    pub(crate) stream: Option<&'a StreamStep<'a>>,
    pub(crate) sequences: &'a [Sequence<'a>],
    pub(crate) rows: &'a RowTable,
    pub(crate) arena: &'a Mapping,
    pub(crate) scratch: &'a [Mapping],
    /// Whether a result that is not finite is a fault.
    pub(crate) checking: bool,
    pub(crate) first_fault: FirstFault,
    /// Only a traced step keeps these.
    pub(crate) expert_loads: Option<Mutex<Vec<ExpertLoads>>>,
}

/// A routing table, and the tokens that each of its experts has.
type ExpertLoads = (Value, Vec<usize>);

impl StepData<'_> {
    /// # Safety
    /// The task's predecessors have finished, its successors have not started, and no other call with the same task or
    /// the same worker is under way. None of the weights are streamed.
    pub(crate) unsafe fn run(&self, task: usize, worker: usize) {
        self.prefetch_after(task);
        let Some(tile) = &self.plan.tasks()[task].tile else { return };
        if let Some(run) = self.tile_run(tile, worker) {
            run.stage.steps.iter().for_each(|instruction| run.execute(instruction));
        }
    }

    /// `None` if the step has none of the tile's rows.
    #[inline]
    fn tile_run<'a>(&'a self, tile: &'a Tile, worker: usize) -> Option<TileRun<'a>> {
        let stage = &self.plan.stages()[tile.stage];
        let (live, rows) = (self.rows.live(stage.rows, &tile.rows), self.rows.tokens(stage.rows, &tile.rows));
        (live > 0).then(|| TileRun { data: self, stage, tile, live, rows, scratch: &self.scratch[worker] })
    }

    /// Each step's weights flush the plan from the caches, and a worker usually runs tasks in their order. So this asks
    /// for the next task's accesses, and for the record of the one after it, through which that one's will be found.
    fn prefetch_after(&self, task: usize) {
        let later = &self.plan.tasks()[task + 1..];
        if let Some(tile) = later.first().and_then(|next| next.tile.as_ref()) {
            kernels::prefetch(&tile.accesses);
        }
        kernels::prefetch(later.get(1..2).unwrap_or_default());
    }
}

/// A task that is running, under the promise that [`StepData::run`] asks for.
struct TileRun<'a> {
    data: &'a StepData<'a>,
    stage: &'a Stage,
    tile: &'a Tile,
    /// How many of the tile's rows the step has.
    live: usize,
    /// Their tokens, unless they are routed.
    rows: &'a [Row],
    scratch: &'a Mapping,
}

/// The start, rows, bytes per row and stride of a view.
type RawView = (*mut u8, usize, usize, usize);

impl TileRun<'_> {
    fn view(&self, operand: Operand) -> RawView {
        match operand {
            Operand::Scratch(slot) => {
                let row_bytes = self.tile.cols.len() * size_of::<f32>();
                (self.scratch.at(self.stage.scratch_offset(slot)), self.live, row_bytes, self.stage.scratch_stride)
            }
            Operand::Access(index) => {
                let (plan, access) = (self.data.plan, &self.tile.accesses[index]);
                let Location::Arena { offset, stride, .. } = plan.buffers()[access.buffer].location else {
                    unreachable!("the ops that use a sequence's state do not view it as rows")
                };
                let rows = self.data.rows.live(plan.graph().node(access.value).rows, &access.rows);
                let start = self.data.arena.at(offset + access.rows.start * stride + access.bytes.start);
                (start, rows, access.bytes.len(), stride)
            }
        }
    }

    fn input_bytes(&self, instruction: &Instruction, index: usize) -> Rows<'_, u8> {
        let (start, rows, row_bytes, stride) = self.view(instruction.inputs[index]);
        // SAFETY: the region is in bounds; no other task writes it while this one runs; and this one writes only the
        // instruction's output, which does not overlap it. Views do not outlive their instruction.
        unsafe { Rows::from_raw(start, rows, row_bytes, stride) }
    }

    fn input(&self, instruction: &Instruction, index: usize) -> Rows<'_, f32> {
        self.input_bytes(instruction, index).cast()
    }

    /// # Safety
    /// It is called at most once for each run of an instruction.
    unsafe fn output(&self, instruction: &Instruction) -> RowsMut<'_, u8> {
        let (start, rows, row_bytes, stride) = self.view(instruction.output);
        // SAFETY: the region is in bounds and declared as written, or is this worker's scratch, so no other task uses
        // it meanwhile; it overlaps none of the inputs; and the caller makes no second view of it.
        unsafe { RowsMut::from_raw(start, rows, row_bytes, stride) }
    }

    /// The part of this worker's scratch memory that lies after the slots.
    ///
    /// # Safety
    /// It is called at most once for each run of an instruction.
    #[expect(clippy::mut_from_ref, reason = "the memory is the worker's, not part of `self`")]
    unsafe fn kernel_scratch(&self) -> &mut [f32] {
        let bytes = self.stage.kernel_scratch();
        // SAFETY: no other task uses this worker's scratch meanwhile, and the caller makes no second borrow of it.
        bytemuck::cast_slice_mut(unsafe { &mut *self.scratch.span(bytes.start, bytes.len()) })
    }

    /// Cuts its rows into runs that `together` holds within. Each comes with its first row, and counts from the tile's.
    fn runs(&self, together: fn(&Row, &Row) -> bool) -> impl Iterator<Item = (Row, Range<usize>)> {
        self.rows.chunk_by(together).scan(0, |next, run| {
            *next += run.len();
            Some((run[0], *next - run.len()..*next))
        })
    }
}
