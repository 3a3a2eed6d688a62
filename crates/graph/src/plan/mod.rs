//! A compiled graph: tile tasks, the regions that each reads and writes, and the order that they need.
//!
//! A [`Plan`] can only come out of the verifier and cannot be changed, so whoever holds one may rely on these facts:
//! every access lies within its buffer; the arena's buffers are aligned and do not overlap; two accesses that overlap,
//! one being a write, belong to different tasks with a path between them; and no instruction writes what it reads.

mod print;
mod verify;

use std::ops::Range;
use std::sync::Arc;

use corewise_kernels::KvHalf;

pub use print::Pass;

use crate::{Graph, Options, RowSet, Target, Value};

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In the arena. Both numbers are in bytes, and multiples of 64.
    #[non_exhaustive]
    Arena {
        /// Where the first row starts.
        offset: usize,
        /// From one row to the next.
        stride: usize,
    },
    /// In the sequences' pages. Regions of it are given as if it held a row of `f32` for each token of the step. They
    /// cover whole heads, and a read covers every row, which stands for all that the pages hold.
    #[non_exhaustive]
    Kv {
        /// The layer of the cache.
        layer: usize,
        /// Its keys or its values.
        half: KvHalf,
    },
    /// In the sequences' pages too, and given likewise: the bounds of each page's keys.
    #[non_exhaustive]
    Bounds {
        /// The layer of the cache.
        layer: usize,
    },
    /// In the recurrent state that the sequences will have after the step. A region of it is given as the rectangle of
    /// results that leads to it. The state from before the step is elsewhere, and no task writes that.
    #[non_exhaustive]
    Recurrent {
        /// The place in [`Graph::recurrent_layers`].
        layer: usize,
    },
}

/// Storage that tasks share.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Buffer {
    /// Where it is.
    pub location: Location,
    /// Its rows.
    pub rows: usize,
    /// The bytes of each.
    pub row_bytes: usize,
}

/// A rectangle of a buffer that a task reads or writes. Its edges and its views both come from this one declaration.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Access {
    /// The value that the rectangle holds.
    pub value: Value,
    /// An index into [`Plan::buffers`].
    pub buffer: usize,
    /// Its rows, before they are clipped to those that a step has.
    pub rows: Range<usize>,
    /// Its bytes within each row.
    pub bytes: Range<usize>,
    /// Whether the task writes it. Later instructions of the same task may then read it.
    pub write: bool,
}

impl Access {
    /// Whether the two have a byte in common.
    pub(crate) fn overlaps(&self, other: &Access) -> bool {
        let meet = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
        self.buffer == other.buffer && meet(&self.rows, &other.rows) && meet(&self.bytes, &other.bytes)
    }
}

/// Where an instruction finds an input or leaves its result.
///
/// Whoever runs a plan must know every case, so there will be no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// An index into [`Tile::accesses`].
    Access(usize),
    /// A tile of `f32` in the worker's scratch memory; see [`Stage::scratch_offset`].
    Scratch(usize),
}

/// One node of a stage.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instruction {
    /// The node, in [`Plan::graph`].
    pub value: Value,
    /// Where each of its inputs is.
    pub inputs: Vec<Operand>,
    /// Where its result goes.
    pub output: Operand,
    /// The recurrent state that it writes.
    pub state: Option<Operand>,
}

/// Fused nodes: the program that each of their tiles runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stage {
    /// Its ops' names, joined by `+`.
    pub name: String,
    /// The part of the model that it belongs to.
    pub scope: Arc<str>,
    /// Stages of one phase are independent, and edges lead only to later phases.
    pub phase: usize,
    /// The rows of its results.
    pub rows: RowSet,
    /// The instructions that each tile runs, in order.
    pub steps: Vec<Instruction>,
    /// The bytes from one row of a scratch slot to the next.
    pub scratch_stride: usize,
    pub(crate) declined: Option<&'static str>,
    pub(crate) scratch_slots: usize,
    pub(crate) scratch_rows: usize,
    pub(crate) kernel_scratch_bytes: usize,
}

impl Stage {
    /// Where [`Operand::Scratch`] number `slot` starts in the worker's scratch memory.
    pub fn scratch_offset(&self, slot: usize) -> usize {
        slot * self.scratch_rows * self.scratch_stride
    }

    /// The bytes of the worker's scratch memory, after the slots, that kernels may use for themselves.
    pub fn kernel_scratch(&self) -> Range<usize> {
        self.scratch_offset(self.scratch_slots)..self.scratch_bytes()
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.scratch_offset(self.scratch_slots) + self.kernel_scratch_bytes
    }
}

/// How much a tile does when all its rows are live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// The bytes of matrices that it reads.
    pub weight_bytes: u64,
    /// Its multiply-adds with them.
    pub multiplies: u64,
    /// The experts that those bytes are of, if tokens choose them at random; 0 without experts.
    pub experts: u64,
    /// Its multiply-adds in attention, for each position of the context.
    pub multiplies_per_key: u64,
    /// Its multiply-adds in a recurrence.
    pub recurrent_multiplies: u64,
    /// The bytes of a recurrence's state that it reads and writes, for each sequence.
    pub state_bytes: u64,
    /// The elements that its other ops produce.
    pub elements: u64,
}

/// A rectangle of a stage's results.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tile {
    /// An index into [`Plan::stages`].
    pub stage: usize,
    /// Its rows, before they are clipped to those that a step has.
    pub rows: Range<usize>,
    /// Its features.
    pub cols: Range<usize>,
    /// All that it reads and writes, but for its scratch memory and what no task writes: weights, a context cache,
    /// and the recurrent state from before the step.
    pub accesses: Vec<Access>,
    /// How much it does.
    pub work: Work,
    /// A rough guess at its duration in nanoseconds, for sharing out work.
    pub cost: u64,
}

/// A node of the task graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskNode {
    /// What to compute; `None` for a join, which only waits.
    pub tile: Option<Tile>,
    /// The tasks that must finish first, as indices into [`Plan::tasks`] below its own.
    pub predecessors: Vec<usize>,
}

/// A plan that has not been verified.
#[derive(Clone, Debug)]
pub(crate) struct Unverified {
    pub(crate) graph: Graph,
    pub(crate) options: Options,
    pub(crate) target: Target,
    pub(crate) stages: Vec<Stage>,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) tasks: Vec<TaskNode>,
    pub(crate) arena_bytes: usize,
    pub(crate) scratch_bytes: usize,
    /// The buffer of each of [`Graph::outputs`].
    pub(crate) outputs: Vec<usize>,
}

/// A verified plan for steps of up to some number of tokens, at any context length.
#[derive(Clone, Debug)]
pub struct Plan(Unverified);

impl Plan {
    /// The graph after the compiler's rewrites. Its weights and caches are those of the original.
    pub fn graph(&self) -> &Graph {
        &self.0.graph
    }

    /// What it was compiled for.
    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// Its stages, by phase.
    pub fn stages(&self) -> &[Stage] {
        &self.0.stages
    }

    /// Its buffers.
    pub fn buffers(&self) -> &[Buffer] {
        &self.0.buffers
    }

    /// Its tasks, in an order in which they can run.
    pub fn tasks(&self) -> &[TaskNode] {
        &self.0.tasks
    }

    /// The buffer of the arena that holds the output once every task has run.
    pub fn output(&self) -> &Buffer {
        &self.0.buffers[self.0.outputs[0]]
    }

    /// The same for one of the graph's [named outputs](Graph::named_outputs), with the rows that it has.
    pub fn named_output(&self, name: &str) -> Option<(&Buffer, RowSet)> {
        let mut outputs = self.0.graph.named_outputs.iter().zip(&self.0.outputs[1..]);
        let ((_, value), &buffer) = outputs.find(|((known, _), _)| known == name)?;
        Some((&self.0.buffers[buffer], self.0.graph.node(*value).rows))
    }

    /// The size of the arena.
    pub fn arena_bytes(&self) -> usize {
        self.0.arena_bytes
    }

    /// The scratch memory that each worker needs.
    pub fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes
    }
}
