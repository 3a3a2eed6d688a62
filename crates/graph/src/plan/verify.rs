//! The verifier. It shares no code with the passes, and takes nothing from them but the plan itself.
//!
//! It replays the tasks in their listed order over a grid of cells for each buffer, notes which earlier task each
//! access conflicts with, and then checks that the edges give a path for every such pair. A read that repeats the last
//! access to its buffer, as those of a matmul's tiles do, finds the same cells, and does not visit them again.

use std::num::NonZeroU32;
use std::ops::Range;

use corewise_kernels::STRIP_COLUMNS;

use super::{Access, Buffer, Location, Operand, Plan, TaskNode, Tile, Unverified};
use crate::{Error, RecurrentLayer, Value};

type Check = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

impl Unverified {
    pub(crate) fn verify(self) -> Result<Plan, Error> {
        self.check().map_err(Error::Unverified)?;
        Ok(Plan(self))
    }

    fn check(&self) -> Check {
        self.check_arena()?;
        ensure!(self.tasks.len().max(self.graph.nodes.len()) < NOBODY as usize, "there are too many tasks");
        for (index, task) in self.tasks.iter().enumerate() {
            ensure!(task.predecessors.iter().all(|&before| before < index), "task {index} waits for a later task");
            if let Some(tile) = &task.tile {
                self.check_tile(tile).map_err(|problem| format!("task {index} {problem}"))?;
            }
        }
        check_paths(&self.tasks, &self.replay()?)
    }

    fn check_arena(&self) -> Check {
        let mut end = 0;
        for (index, buffer) in self.buffers.iter().enumerate() {
            if let Location::Arena { offset, stride } = buffer.location {
                ensure!(offset % 64 == 0 && stride % 64 == 0, "buffer {index} is misaligned");
                ensure!(offset >= end && stride >= buffer.row_bytes, "buffer {index} overlaps another, or itself");
                end = buffer.rows.saturating_mul(stride).saturating_add(offset);
            } else {
                let shared = self.buffers[..index].iter().any(|other| other.location == buffer.location);
                ensure!(!shared, "buffer {index} is a layer of state that has two buffers");
            }
        }
        ensure!(end <= self.arena_bytes, "the buffers overrun the arena");
        ensure!(self.outputs.len() == self.graph.outputs().count(), "an output has no buffer");
        for &output in &self.outputs {
            let location = self.buffers.get(output).map(|buffer| buffer.location);
            ensure!(matches!(location, Some(Location::Arena { .. })), "the output is not in the arena");
        }
        Ok(())
    }

    fn check_tile(&self, tile: &Tile) -> Check {
        for (index, access) in tile.accesses.iter().enumerate() {
            self.check_access(access)?;
            let clash = |other: &Access| (access.write || other.write) && access.overlaps(other);
            ensure!(!tile.accesses[..index].iter().any(clash), "writes a region that it also declares otherwise");
        }
        let stage = self.stages.get(tile.stage).ok_or("has no stage")?;
        let fits = tile.rows.len() <= stage.scratch_rows && tile.cols.len() * size_of::<f32>() <= stage.scratch_stride;
        ensure!(fits && stage.scratch_bytes() <= self.scratch_bytes, "overruns its scratch memory");
        ensure!(stage.scratch_stride % 64 == 0, "has misaligned scratch memory");
        for step in &stage.steps {
            let exists = |slot: &Operand| match *slot {
                Operand::Access(index) => index < tile.accesses.len(),
                Operand::Scratch(index) => index < stage.scratch_slots,
            };
            ensure!(step.inputs.iter().all(exists) && exists(&step.output), "uses a slot that it lacks");
            ensure!(!step.inputs.contains(&step.output), "has an instruction that writes its own input");
            ensure!(step.state.iter().all(exists), "uses a slot that it lacks");
            for written in [step.output].into_iter().chain(step.state) {
                let Operand::Access(index) = written else { continue };
                ensure!(tile.accesses[index].write, "writes a region that it declares as read");
            }
        }
        Ok(())
    }

    fn check_access(&self, Access { buffer: index, rows, bytes, write, .. }: &Access) -> Check {
        let buffer = self.buffers.get(*index).ok_or("uses a buffer that does not exist")?;
        let within = |range: &Range<usize>, len: usize| range.start < range.end && range.end <= len;
        ensure!(within(rows, buffer.rows) && within(bytes, buffer.row_bytes), "reaches outside buffer {index}");
        if let Location::Kv { layer, .. } | Location::Bounds { layer } = buffer.location {
            let head = self.graph.kv_layers.get(layer).ok_or("uses a cache layer that does not exist")?.head_dim * 4;
            ensure!(bytes.start % head == 0 && bytes.end % head == 0, "uses part of a cached head");
            ensure!(*write || rows.len() == buffer.rows, "reads pages without declaring all their rows");
        }
        if let Location::Recurrent { layer } = buffer.location {
            let layer = self.graph.recurrent_layers.get(layer).ok_or("uses a recurrent layer that does not exist")?;
            ensure!(*write, "reads the recurrent state that the step is writing");
            if let RecurrentLayer::Delta { value_dim, .. } = *layer {
                let between_strips = |byte: usize| (byte % (value_dim * 4)).is_multiple_of(STRIP_COLUMNS * 4);
                ensure!(between_strips(bytes.start) && between_strips(bytes.end), "writes part of a strip");
            }
            if let RecurrentLayer::Delta { .. } | RecurrentLayer::Tally { .. } = layer {
                ensure!(rows.len() == buffer.rows, "runs a recurrence over only some of the rows");
            }
        }
        Ok(())
    }

    fn accesses(&self) -> impl Iterator<Item = (usize, &Access)> {
        let tiles = self.tasks.iter().enumerate().filter_map(|(index, task)| Some((index, task.tile.as_ref()?)));
        tiles.flat_map(|(index, tile)| tile.accesses.iter().map(move |access| (index, access)))
    }

    /// Checks that each read finds the value that it expects, and returns the pairs of tasks that must be ordered.
    fn replay(&self) -> Result<Pairs, String> {
        let mut grids: Vec<Grid> = self.buffers.iter().map(Grid::new).collect();
        for (_, access) in self.accesses() {
            let Grid { rows, cols, .. } = &mut grids[access.buffer];
            for (edges, range) in [(rows, &access.rows), (cols, &access.bytes)] {
                if !edges.ends_with(&[range.start, range.end]) {
                    edges.extend([range.start, range.end]);
                }
            }
        }
        grids.iter_mut().for_each(Grid::make_cells);

        let mut pairs = vec![Vec::new(); self.tasks.len().div_ceil(64)];
        let mut order = |before: &TaskSet, after: usize| {
            for &(run, bits) in &before.0 {
                match pairs[run].last_mut() {
                    Some((task, mask)) if *task == after => *mask |= bits,
                    _ => pairs[run].push((after, bits)),
                }
            }
        };
        // Those who made the same read in a row, and the last task that was ordered after them.
        let mut readers: Vec<(TaskSet, Option<usize>)> = Vec::new();
        // The cells' lists of reads: a place in `readers`, and the rest of the list. Cells with the same reads share one.
        let mut lists: Vec<(usize, List)> = Vec::new();
        // For each buffer that was last read, not written: that read, its place in `readers`, and the writers that it found.
        let mut last_reads: Vec<Option<(&Access, usize, TaskSet)>> = vec![None; self.buffers.len()];
        // What the line above held before the present read. A line that is like it ends up like it too.
        let mut before: Vec<Cell> = Vec::new();
        for (task, access) in self.accesses() {
            let (grid, last_read) = (&mut grids[access.buffer], &mut last_reads[access.buffer]);
            let mut writers = TaskSet::default();
            if access.write {
                *last_read = None;
                let (written, mut last) =
                    (Cell { writer: task as u32, value: access.value.0 as u32, reads: None }, UNWRITTEN);
                for cell in grid.lines_of(access).flatten() {
                    let old = std::mem::replace(cell, written);
                    if std::mem::replace(&mut last, old) == old {
                        continue;
                    }
                    if old.writer != NOBODY {
                        writers.insert(old.writer as usize);
                    }
                    let mut list = old.reads;
                    while let Some(first) = list {
                        let read;
                        (read, list) = lists[first.get() as usize - 1];
                        if readers[read].1.replace(task) != Some(task) {
                            order(&readers[read].0, task);
                        }
                    }
                }
                order(&writers, task);
                continue;
            }
            let same =
                |last: &Access| (last.value, &last.rows, &last.bytes) == (access.value, &access.rows, &access.bytes);
            if !last_read.as_ref().is_some_and(|(last, ..)| same(last)) {
                let mut above: &[Cell] = &[];
                before.clear();
                for line in grid.lines_of(access) {
                    if before == *line {
                        line.copy_from_slice(above);
                        continue;
                    }
                    line[..].clone_into(&mut before);
                    for alike in line.chunk_by_mut(|a, b| a == b) {
                        let cell = alike[0];
                        ensure!(cell.holds(access.value), "task {task} reads %{} where it is not", access.value.0);
                        writers.insert(cell.writer as usize);
                        if lists.last() != Some(&(readers.len(), cell.reads)) {
                            lists.push((readers.len(), cell.reads));
                        }
                        let reads = NonZeroU32::new(lists.len().try_into().map_err(|_| "there are too many reads")?);
                        alike.fill(Cell { reads, ..cell });
                    }
                    above = line;
                }
                *last_read = Some((access, readers.len(), writers));
                readers.push(Default::default());
            }
            let (_, read, writers) = last_read.as_ref().expect("it was there, or has just been put there");
            order(writers, task);
            readers[*read].0.insert(task);
        }
        for (value, &buffer) in self.graph.outputs().zip(&self.outputs) {
            ensure!(grids[buffer].cells.iter().all(|cell| cell.holds(value)), "the output is incomplete");
        }
        Ok(pairs)
    }
}

/// Runs of 64 tasks in rising order, each with the bits of its members.
#[derive(Clone, Default)]
struct TaskSet(Vec<(usize, u64)>);

impl TaskSet {
    fn insert(&mut self, task: usize) {
        let (run, bit) = (task / 64, 1 << (task % 64));
        if let Some((_, bits)) = self.0.last_mut().filter(|(last, _)| *last == run) {
            *bits |= bit;
            return;
        }
        match self.0.binary_search_by_key(&run, |&(run, _)| run) {
            Ok(found) => self.0[found].1 |= bit,
            Err(place) => self.0.insert(place, (run, bit)),
        }
    }
}

/// For each run of 64 tasks: later tasks in rising order, each with the bits of those that must come before it.
type Pairs = Vec<Vec<(usize, u64)>>;

/// Carries the bits of 64 tasks at a time along the edges, as far as the last task that needs one of them.
fn check_paths(tasks: &[TaskNode], pairs: &Pairs) -> Check {
    // Each task is passed many times, so the edges are laid end to end.
    let edges: Vec<u32> = tasks.iter().flat_map(|task| &task.predecessors).map(|&before| before as u32).collect();
    let mut starts = vec![0];
    tasks.iter().for_each(|task| starts.push(starts[starts.len() - 1] + task.predecessors.len()));
    let mut ancestors: Vec<u64> = Vec::new();
    for (run, needs) in pairs.iter().enumerate() {
        let (first, end) = (64 * run, needs.last().map_or(0, |&(task, _)| task + 1));
        ancestors.clear();
        for task in first..end {
            let through = |before: usize| ancestors[before] | if before < 64 { 1 << before } else { 0 };
            let predecessors = edges[starts[task]..starts[task + 1]].iter();
            let inherited = predecessors.filter_map(|&before| (before as usize).checked_sub(first)).map(through);
            ancestors.push(inherited.fold(0, |all, bits| all | bits));
        }
        for &(task, needed) in needs {
            let missing = needed & !ancestors[task - first];
            let other = first + missing.trailing_zeros() as usize;
            ensure!(missing == 0, "tasks {other} and {task} conflict, but no path orders them");
        }
    }
    Ok(())
}

/// The first link of a list, counted from 1.
type List = Option<NonZeroU32>;

/// Neighbours are mostly alike, and a replay looks only at the first of such a run.
#[derive(Clone, Copy, PartialEq)]
struct Cell {
    /// The task that last wrote it, and what it wrote.
    writer: u32,
    value: u32,
    /// The reads of it since then.
    reads: List,
}

const NOBODY: u32 = u32::MAX;
const UNWRITTEN: Cell = Cell { writer: NOBODY, value: 0, reads: None };

impl Cell {
    fn holds(&self, value: Value) -> bool {
        self.writer != NOBODY && self.value as usize == value.0
    }
}

/// A buffer, cut along every edge of every access, so that each access is whole cells.
struct Grid {
    rows: Vec<usize>,
    cols: Vec<usize>,
    cells: Vec<Cell>,
}

impl Grid {
    fn new(buffer: &Buffer) -> Self {
        Self { rows: vec![0, buffer.rows], cols: vec![0, buffer.row_bytes], cells: Vec::new() }
    }

    fn make_cells(&mut self) {
        for edges in [&mut self.rows, &mut self.cols] {
            edges.sort_unstable();
            edges.dedup();
        }
        self.cells = vec![UNWRITTEN; (self.rows.len() - 1) * (self.cols.len() - 1)];
    }

    fn lines_of(&mut self, access: &Access) -> impl Iterator<Item = &mut [Cell]> {
        let span = |edges: &[usize], range: &Range<usize>| {
            edges.partition_point(|&edge| edge < range.start)..edges.partition_point(|&edge| edge < range.end)
        };
        let (rows, cols) = (span(&self.rows, &access.rows), span(&self.cols, &access.bytes));
        let lines = self.cells.chunks_exact_mut(self.cols.len() - 1).skip(rows.start).take(rows.len());
        lines.map(move |line| &mut line[cols.clone()])
    }
}

#[cfg(test)]
mod tests;
