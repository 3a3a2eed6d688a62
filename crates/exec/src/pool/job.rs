//! A prepared graph, and the loan of the caller's closure to the workers for one run of it.

use super::suspend::{Suspender, Suspensions};
use crate::balance::{Balancer, Partition, Totals};
use crate::dispatch::{Claim, Online, Schedule, SharedState};
use crate::panics::{self, Payload};
use crate::policy::Locality;
use crate::sync::atomic::AtomicPtr;
use crate::{Error, Policy, TaskGraph, TaskId, TaskSpan, Trace, cpu_map::CpuMap};
use parking_lot::Mutex;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{cell::Cell, fmt, ptr};

/// A [`TaskGraph`] prepared for one [`Executor`](crate::Executor), with all the memory that running it needs.
pub struct Job {
    pub(super) graph: Arc<TaskGraph>,
    policy: String,
    /// How the policy failed while the job was prepared, which fails each of its runs.
    fault: Option<String>,
    cpu_map: Arc<CpuMap>,
    pub(super) shared: Arc<SharedJob>,
    /// The version of the partition that its homes follow.
    partition: u64,
    /// The equal homes of a lock-step policy, whatever the executor learns.
    fixed: Option<Partition>,
    pub(super) recording: Option<Recording>,
    /// Only a job that has had a suspendable run has these.
    pub(super) suspensions: Option<Arc<Suspensions>>,
}

/// The part of a job that workers may keep after its run, or the job itself, has ended.
pub(super) struct SharedJob {
    pub(super) state: SharedState,
    /// The current [`Run`]. It dangles between runs.
    run: AtomicPtr<()>,
    /// The job's own, for workers that hold no claim.
    pub(super) suspensions: OnceLock<Arc<Suspensions>>,
}

pub(super) struct Recording {
    /// In the schedule's order.
    pub(super) spans: Box<[Mutex<Option<TaskSpan>>]>,
    pub(super) totals: Vec<Totals>,
    pub(super) elapsed_ns: Option<u64>,
}

impl Job {
    pub(crate) fn new(graph: TaskGraph, policy: &dyn Policy, cpu_map: Arc<CpuMap>, partition: &Partition) -> Self {
        let graph = Arc::new(graph);
        let compile = |policy: &dyn Policy| {
            let scheduler = policy.online(&graph, &cpu_map.cpus);
            let schedule = Arc::new(Schedule::new(&graph, policy, &cpu_map, scheduler.is_some()));
            let online =
                scheduler.map(|it| Arc::new(Online::new(it, graph.clone(), schedule.clone(), cpu_map.clone())));
            let fixed = policy.lock_step().then(|| Balancer::new(&cpu_map, true).partition().clone());
            (SharedJob::new(schedule, online, fixed.as_ref().unwrap_or(partition)), fixed)
        };
        let ((shared, fixed), fault) = match panics::catch(|| compile(policy)) {
            Ok(compiled) => (compiled, None),
            Err(fault) => (compile(&Locality), Some(fault)),
        };
        let (policy, partition) = (policy.name().to_owned(), fixed.as_ref().unwrap_or(partition).version);
        Self { graph, policy, fault, cpu_map, shared, partition, fixed, recording: None, suspensions: None }
    }

    /// The graph that it runs.
    pub fn graph(&self) -> &TaskGraph {
        &self.graph
    }

    /// Switches tracing on or off for later runs. The buffers are allocated here.
    pub fn set_tracing(&mut self, on: bool) {
        self.recording = on.then(|| Recording {
            spans: self.shared.state.schedule.order.iter().map(|_| Mutex::new(None)).collect(),
            totals: vec![Totals::default(); self.cpu_map.workers()],
            elapsed_ns: None,
        });
    }

    /// The latest run, if it was traced.
    pub fn trace(&self) -> Option<Trace> {
        let recording = self.recording.as_ref()?;
        let tasks = recording.spans.iter().filter_map(|span| *span.lock()).collect();
        Some(Trace::new(recording.elapsed_ns?, tasks, &recording.totals, &self.cpu_map))
    }

    pub(crate) fn state(&self) -> &SharedState {
        &self.shared.state
    }

    /// Whether the workers of `cpu_map` can run it.
    pub(crate) fn check(&self, cpu_map: &Arc<CpuMap>) -> Result<(), Error> {
        if Arc::ptr_eq(&self.cpu_map, cpu_map) { self.blame(self.fault.clone()) } else { Err(Error::ForeignJob) }
    }

    /// Whether its online scheduler, if it has one, got through the last run.
    pub(crate) fn check_last_run(&self) -> Result<(), Error> {
        self.blame(self.state().online.as_ref().and_then(|online| online.take_fault()))
    }

    fn blame(&self, fault: Option<String>) -> Result<(), Error> {
        fault.map_or(Ok(()), |problem| Err(Error::Policy { policy: self.policy.clone(), problem }))
    }

    /// Readies the job for another run, with homes that follow `partition` if they can be moved now.
    pub(crate) fn refresh(&mut self, partition: &Partition) {
        let partition = self.fixed.as_ref().unwrap_or(partition);
        // A simulation whose callback panicked leaves its run unfinished.
        if self.state().epochs_exhausted() || self.state().is_running() {
            // The new state shares an online scheduler's queues, from which a straggler of the old one could claim.
            self.state().wait_for_stragglers();
            self.shared = SharedJob::new(self.shared.state.schedule.clone(), self.state().online.clone(), partition);
        }
        if self.partition != partition.version && self.shared.state.try_partition(partition) {
            self.partition = partition.version;
        }
        if let Some(suspensions) = &self.suspensions {
            self.shared.suspensions.get_or_init(|| suspensions.clone()).begin();
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("tasks", &self.shared.state.schedule.order.len()).finish_non_exhaustive()
    }
}

impl SharedJob {
    fn new(schedule: Arc<Schedule>, online: Option<Arc<Online>>, partition: &Partition) -> Arc<Self> {
        let state = SharedState::new(schedule, online, partition);
        Arc::new(Self { state, run: AtomicPtr::new(ptr::null_mut()), suspensions: OnceLock::new() })
    }

    /// Lends `run` to the workers. Relaxed suffices, as every claim is ordered after the start that follows.
    ///
    /// # Safety
    /// Call it before each start of `state`, and keep `run` alive until that has stopped running.
    pub(super) unsafe fn lend(&self, run: &Run<'_>) {
        self.run.store(ptr::from_ref(run).cast_mut().cast(), Relaxed);
    }

    /// The run that `claim` belongs to.
    ///
    /// # Safety
    /// `claim` comes from this job's state.
    pub(super) unsafe fn run<'a>(&'a self, _claim: &'a Claim) -> &'a Run<'a> {
        // SAFETY: the run lasts until every claim is consumed by completing it, which ends this borrow, and `lend`'s
        // caller keeps the run alive that long. `Run` is `Sync`.
        unsafe { &*self.run.load(Relaxed).cast() }
    }
}

type Panic = (TaskId, Payload);

/// Why a slot's tasks were not all finished.
pub(super) enum Stop {
    Panicked(Panic),
    Suspended(TaskId),
}

/// Runs tasks in order under a worker index, up to the first that panics or suspends itself.
pub(super) type Body<'a> = dyn Fn(&[TaskId], usize) -> Result<(), Stop> + Sync + 'a;

/// The loop is compiled with the caller's closure, so that tiny tasks cost no indirect call each.
pub(super) fn run_in_order(
    body: &(impl Fn(TaskId, usize) + Sync),
) -> impl Fn(&[TaskId], usize) -> Result<(), Stop> + Sync {
    move |tasks, worker| tasks.iter().try_for_each(|&task| attempt(task, || body(task, worker)))
}

/// The same for tasks that may suspend themselves.
pub(super) fn run_until_suspended(
    body: &(impl Fn(TaskId, usize, Suspender<'_>) + Sync),
    suspensions: &Arc<Suspensions>,
) -> impl Fn(&[TaskId], usize) -> Result<(), Stop> + Sync {
    move |tasks, worker| {
        let used = &Cell::new(false);
        tasks.iter().try_for_each(|&task| {
            attempt(task, || body(task, worker, Suspender { task, suspensions, used }))?;
            if used.get() { Err(Stop::Suspended(task)) } else { Ok(()) }
        })
    }
}

fn attempt(task: TaskId, call: impl FnOnce()) -> Result<(), Stop> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|payload| Stop::Panicked((task, payload)))
}

/// What workers borrow from the caller's stack. It has cache lines to itself, as the stack around it keeps changing.
#[repr(align(128))]
pub(super) struct Run<'a> {
    body: &'a Body<'a>,
    pub(super) spans: Option<&'a [Mutex<Option<TaskSpan>>]>,
    pub(super) start_ns: u64,
    suspensions: Option<&'a Suspensions>,
    failed: AtomicBool,
    failure: Mutex<Option<Panic>>,
}

// Workers reach a run through an untyped pointer, which hides from the compiler that threads share it.
const _: () = {
    const fn assert_sync<T: Sync>() {}
    assert_sync::<Run<'_>>();
};

impl<'a> Run<'a> {
    pub(super) fn new(body: &'a Body<'a>, job: &'a Job, start_ns: u64) -> Self {
        let (spans, suspensions) = (job.recording.as_ref().map(|it| &*it.spans), job.suspensions.as_deref());
        Self { body, spans, start_ns, suspensions, failed: AtomicBool::new(false), failure: Mutex::new(None) }
    }

    /// Runs tasks, up to one that suspends itself, which it returns. After a panic the rest pass through undone, which
    /// leaves the counters as any run does.
    pub(super) fn execute(&self, tasks: &[TaskId], worker: usize) -> Option<TaskId> {
        if self.failed.load(Relaxed) {
            return None;
        }
        match (self.body)(tasks, worker).err()? {
            Stop::Suspended(task) => return Some(task),
            Stop::Panicked((_, payload)) if self.failed.swap(true, Relaxed) => panics::discard(payload),
            Stop::Panicked(panic) => {
                *self.failure.lock() = Some(panic);
                self.suspensions.into_iter().for_each(Suspensions::abandon);
            }
        }
        None
    }

    pub(super) fn outcome(self) -> Result<(), Error> {
        let Some((task, payload)) = self.failure.into_inner() else { return Ok(()) };
        Err(Error::TaskPanicked { task, message: panics::message(payload) })
    }
}
