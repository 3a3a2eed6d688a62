//! Runs in which each task borrows its own part of the caller's data mutably.
//!
//! Invariant: whatever the policy does, a run calls each task at most once, after its predecessors have returned, and
//! ends only when no call is under way. All the aliasing here rests on that.

use super::{Executor, Job};
use crate::{Error, TaskGraph, TaskId};
use std::{fmt, marker::PhantomData, ops::Range};

/// Enough that the last piece to finish keeps the others waiting for a small part of the loop.
const PIECES_PER_WORKER: usize = 16;

/// A parallel loop, prepared for one [`Executor`]. It serves any length, and its runs allocate nothing.
///
/// The indices are cut into equal pieces, several for each worker. A worker gets the same ones from run to run, and an
/// idle one steals. A panic is an [`Error::TaskPanicked`], whose task is the piece.
#[derive(Debug)]
pub struct Loop(Job);

/// A slice that tasks take disjoint parts of.
struct Lent<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: an element is with one thread at a time, except through `Task::input`, which asks for `T: Sync`.
unsafe impl<T: Send> Sync for Lent<'_, T> {}

impl<'a, T> Lent<'a, T> {
    fn new(items: &'a mut [T]) -> Self {
        Self { start: items.as_mut_ptr(), len: items.len(), borrow: PhantomData }
    }

    fn part(&self, range: Range<usize>) -> *mut [T] {
        assert!(range.start <= range.end && range.end <= self.len, "the part is outside the slice");
        std::ptr::slice_from_raw_parts_mut(self.start.wrapping_add(range.start), range.len())
    }

    fn item(&self, task: TaskId) -> *mut T {
        self.part(task.index()..task.index() + 1).cast()
    }
}

/// A running task of [`Executor::run_mut`].
pub struct Task<'a, T> {
    id: TaskId,
    worker: usize,
    graph: &'a TaskGraph,
    items: &'a Lent<'a, T>,
}

impl<T> Task<'_, T> {
    /// Which task it is.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The worker that runs it. No two tasks run at once under the same one.
    pub fn worker(&self) -> usize {
        self.worker
    }

    /// The item of a task that it waits for, by an edge or through one join.
    ///
    /// # Panics
    /// For any other task, which might still be running. That fails the run.
    pub fn input(&self, task: TaskId) -> &T
    where
        T: Sync,
    {
        let waits = |after: TaskId| self.graph.predecessors(after).binary_search(&task).is_ok();
        let mut joins = self.graph.predecessors(self.id).iter().copied().filter(|&id| self.graph.phase(id).is_none());
        assert!(waits(self.id) || joins.any(waits), "it reads task {}, which it does not wait for", task.index());
        // SAFETY: that task has returned, which ended the only mutable borrow of its item in this run.
        unsafe { &*self.items.item(task) }
    }
}

impl<T> fmt::Debug for Task<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("id", &self.id).field("worker", &self.worker).finish_non_exhaustive()
    }
}

impl Executor {
    /// As [`run`](Self::run), and lends each task the one of `items` at its [index](TaskId::index). It may also
    /// [read](Task::input) those of its predecessors. A join has an item too, which nothing writes.
    ///
    /// ```
    /// use corewise_exec::{Executor, TaskGraph};
    ///
    /// let mut graph = TaskGraph::builder();
    /// let (left, right, sum) = (graph.task(0, 1_000), graph.task(0, 1_000), graph.task(1, 1_000));
    /// graph.edge(left, sum);
    /// graph.edge(right, sum);
    ///
    /// let executor = Executor::builder().threads(2).build()?;
    /// let (mut job, mut numbers) = (executor.prepare(graph.build()?), [3, 4, 0]);
    /// executor.run_mut(&mut job, &mut numbers, &|task, number| {
    ///     *number = if task.id() == sum { task.input(left) + task.input(right) } else { *number * *number };
    /// })?;
    /// assert_eq!(numbers, [9, 16, 25]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_mut<T: Send>(
        &self,
        job: &mut Job,
        items: &mut [T],
        body: &(impl Fn(Task<'_, T>, &mut T) + Sync),
    ) -> Result<(), Error> {
        let (graph, items) = (&*job.graph.clone(), &Lent::new(items));
        if items.len != graph.ids().len() {
            return Err(Error::Items { given: items.len, needed: graph.ids().len() });
        }
        // SAFETY: only this call writes the item, and those that read it start after it has returned.
        self.run(job, &|id, worker| body(Task { id, worker, graph, items }, unsafe { &mut *items.item(id) }))
    }

    /// Allocates all that the runs of a parallel loop need.
    pub fn prepare_loop(&self) -> Loop {
        let mut pieces = TaskGraph::builder();
        (0..PIECES_PER_WORKER * self.threads()).for_each(|_| _ = pieces.task(0, 1_000));
        Loop(self.prepare(pieces.build().expect("a graph without edges has no cycle")))
    }

    /// Calls `body(index, worker)` once for each index in `range`. All that [`run`](Self::run) says holds here too.
    pub fn for_each(
        &self,
        parallel: &mut Loop,
        range: Range<usize>,
        body: &(impl Fn(usize, usize) + Sync),
    ) -> Result<(), Error> {
        let (pieces, len) = (parallel.0.graph.ids().len(), range.len());
        // This is `piece * len / pieces`, which could overflow.
        let edge = |piece: usize| range.start + piece * (len / pieces) + piece * (len % pieces) / pieces;
        self.run(&mut parallel.0, &|piece, worker| {
            (edge(piece.index())..edge(piece.index() + 1)).for_each(|index| body(index, worker));
        })
    }

    /// Calls `body(index, item, worker)` once for each of `items`.
    ///
    /// ```
    /// let executor = corewise_exec::Executor::builder().threads(2).build()?;
    /// let (mut parallel, mut squares) = (executor.prepare_loop(), vec![0; 1000]);
    /// executor.for_each_mut(&mut parallel, &mut squares, &|index, square, _worker| *square = index * index)?;
    /// assert_eq!(squares[12], 144);
    /// # Ok::<(), corewise_exec::Error>(())
    /// ```
    pub fn for_each_mut<T: Send>(
        &self,
        parallel: &mut Loop,
        items: &mut [T],
        body: &(impl Fn(usize, &mut T, usize) + Sync),
    ) -> Result<(), Error> {
        self.for_each_chunk(parallel, items, 1, &|index, item, worker| body(index, &mut item[0], worker))
    }

    /// Calls `body(index, chunk, worker)` once for each run of `chunk_len` of `items`, such as a matrix's rows. The last
    /// may be shorter.
    pub fn for_each_chunk<T: Send>(
        &self,
        parallel: &mut Loop,
        items: &mut [T],
        chunk_len: usize,
        body: &(impl Fn(usize, &mut [T], usize) + Sync),
    ) -> Result<(), Error> {
        if chunk_len == 0 {
            return Err(Error::EmptyChunks);
        }
        let items = &Lent::new(items);
        self.for_each(parallel, 0..items.len.div_ceil(chunk_len), &move |index, worker| {
            let start = index * chunk_len;
            // SAFETY: each index comes up once, and the chunks of two indices do not overlap.
            body(index, unsafe { &mut *items.part(start..start + chunk_len.min(items.len - start)) }, worker);
        })
    }
}
