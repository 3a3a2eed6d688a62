//! A prepared graph, and the loan of the caller's closure to the workers for one run of it.

use crate::balance::{Division, Tally};
use crate::dispatch::{Board, Claim, Schedule};
use crate::sync::atomic::AtomicPtr;
use crate::{Error, Policy, TaskGraph, TaskId, TaskSpan, Trace, seating::Seating};
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{any::Any, fmt, ptr};

/// A [`TaskGraph`] prepared for one [`Executor`](crate::Executor), with all the memory that running it needs.
pub struct Job {
    graph: TaskGraph,
    seating: Arc<Seating>,
    pub(super) stage: Arc<Stage>,
    /// The version of the division that its homes follow.
    division: u64,
    pub(super) recording: Option<Recording>,
}

/// The part of a job that workers may keep after its run, or the job itself, has ended.
pub(super) struct Stage {
    pub(super) board: Board,
    /// The current [`Run`]. It dangles between runs.
    run: AtomicPtr<()>,
}

pub(super) struct Recording {
    /// In the schedule's order.
    pub(super) spans: Box<[Mutex<Option<TaskSpan>>]>,
    pub(super) tallies: Vec<Tally>,
    pub(super) elapsed_ns: Option<u64>,
}

impl Job {
    pub(crate) fn new(graph: TaskGraph, policy: &dyn Policy, seating: Arc<Seating>, division: &Division) -> Self {
        let stage = Stage::new(Arc::new(Schedule::new(&graph, policy, &seating)), division);
        Self { graph, seating, stage, division: division.version, recording: None }
    }

    /// The graph that it runs.
    pub fn graph(&self) -> &TaskGraph {
        &self.graph
    }

    /// Switches tracing on or off for later runs. The buffers are allocated here.
    pub fn set_tracing(&mut self, on: bool) {
        self.recording = on.then(|| Recording {
            spans: self.stage.board.schedule.order.iter().map(|_| Mutex::new(None)).collect(),
            tallies: vec![Tally::default(); self.seating.workers()],
            elapsed_ns: None,
        });
    }

    /// The latest run, if it was traced.
    pub fn trace(&self) -> Option<Trace> {
        let recording = self.recording.as_ref()?;
        let tasks = recording.spans.iter().filter_map(|span| *span.lock()).collect();
        Some(Trace::new(recording.elapsed_ns?, tasks, &recording.tallies, &self.seating))
    }

    pub(crate) fn board(&self) -> &Board {
        &self.stage.board
    }

    pub(crate) fn check_owner(&self, seating: &Arc<Seating>) -> Result<(), Error> {
        if Arc::ptr_eq(&self.seating, seating) { Ok(()) } else { Err(Error::ForeignJob) }
    }

    /// Readies the board for another run, with homes that follow `division` if they can be moved now.
    pub(crate) fn refresh(&mut self, division: &Division) {
        // A simulation whose callback panicked leaves its run unfinished.
        if self.board().is_worn_out() || self.board().is_running() {
            self.stage = Stage::new(self.stage.board.schedule.clone(), division);
        }
        if self.division != division.version && self.stage.board.try_divide(division) {
            self.division = division.version;
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("tasks", &self.stage.board.schedule.order.len()).finish_non_exhaustive()
    }
}

impl Stage {
    fn new(schedule: Arc<Schedule>, division: &Division) -> Arc<Self> {
        Arc::new(Self { board: Board::new(schedule, division), run: AtomicPtr::new(ptr::null_mut()) })
    }

    /// Lends `run` to the workers. Relaxed suffices, as every claim is ordered after the start that follows.
    ///
    /// # Safety
    /// Call it before each start of the board, and keep `run` alive until the board has stopped running.
    pub(super) unsafe fn lend(&self, run: &Run<'_>) {
        self.run.store(ptr::from_ref(run).cast_mut().cast(), Relaxed);
    }

    /// The run that `claim` belongs to.
    ///
    /// # Safety
    /// `claim` comes from this stage's board.
    pub(super) unsafe fn run<'a>(&'a self, _claim: &'a Claim) -> &'a Run<'a> {
        // SAFETY: the board runs until every claim is consumed by completing it, which ends this borrow, and `lend`'s
        // caller keeps the run alive that long. `Run` is `Sync`.
        unsafe { &*self.run.load(Relaxed).cast() }
    }
}

type Panic = (TaskId, Box<dyn Any + Send>);

/// Runs tasks in order under a worker index, up to the first that panics.
pub(super) type Body<'a> = dyn Fn(&[TaskId], usize) -> Result<(), Panic> + Sync + 'a;

/// The loop is compiled with the caller's closure, so that tiny tasks cost no indirect call each.
pub(super) fn in_turn(body: &(impl Fn(TaskId, usize) + Sync)) -> impl Fn(&[TaskId], usize) -> Result<(), Panic> + Sync {
    move |tasks, worker| {
        let attempt = |&task| catch_unwind(AssertUnwindSafe(|| body(task, worker))).map_err(|payload| (task, payload));
        tasks.iter().try_for_each(attempt)
    }
}

/// What workers borrow from the caller's stack. It has cache lines to itself, as the stack around it keeps changing.
#[repr(align(128))]
pub(super) struct Run<'a> {
    body: &'a Body<'a>,
    pub(super) spans: Option<&'a [Mutex<Option<TaskSpan>>]>,
    pub(super) start_ns: u64,
    failed: AtomicBool,
    failure: Mutex<Option<Panic>>,
}

// Workers reach a run through an untyped pointer, which hides from the compiler that threads share it.
const _: () = {
    const fn assert_sync<T: Sync>() {}
    assert_sync::<Run<'_>>();
};

impl<'a> Run<'a> {
    pub(super) fn new(body: &'a Body<'a>, recording: Option<&'a Recording>, start_ns: u64) -> Self {
        let spans = recording.map(|recording| &*recording.spans);
        Self { body, spans, start_ns, failed: AtomicBool::new(false), failure: Mutex::new(None) }
    }

    /// Runs tasks. After a panic the rest pass through undone, which leaves the board as any run does.
    pub(super) fn execute(&self, tasks: &[TaskId], worker: usize) {
        if self.failed.load(Relaxed) {
            return;
        }
        let Err((task, payload)) = (self.body)(tasks, worker) else { return };
        if !self.failed.swap(true, Relaxed) {
            *self.failure.lock() = Some((task, payload));
        } else {
            discard(payload);
        }
    }

    pub(super) fn outcome(self) -> Result<(), Error> {
        let Some((task, payload)) = self.failure.into_inner() else { return Ok(()) };
        let text =
            payload.downcast_ref::<&str>().copied().or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let message = text.unwrap_or("(no message)").to_owned();
        discard(payload);
        Err(Error::TaskPanicked { task, message })
    }
}

/// A payload may panic when dropped. A worker must not unwind while it holds a claim, and the caller is owed an error.
fn discard(payload: Box<dyn Any + Send>) {
    if let Err(nested) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(nested);
    }
}
