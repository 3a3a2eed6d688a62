//! Scheduling policies: where a ready task goes, which runs next, and whom to steal from.
//!
//! The executor owns the counters, the queues and sleep, so a policy behaves alike in the simulator, and can cost speed
//! but never correctness. A [`Policy`] is asked its questions when a job is prepared, and then adds nothing to the cost
//! of a task. One that needs to see the run itself gives each job an [`OnlineScheduler`].

mod builtin;
mod online;

pub use builtin::{Locality, NAMES, Static, by_name};
pub use online::{Assignment, Load, OnlineScheduler, RunView, Theft};

use crate::{Cpu, TaskGraph, TaskId};

/// A scheduling policy. Its answers should depend on its arguments alone.
pub trait Policy: Send + Sync {
    /// The name that reports give it.
    fn name(&self) -> &str;

    /// Where these tasks go when they become ready. By default, where [`Locality`] puts them.
    fn place(&self, group: &Batch<'_>) -> Place {
        Locality.place(group)
    }

    /// Among the groups open to it, a worker takes from that of highest priority, and among equals from the oldest.
    /// It chooses among the oldest 4,096 of which it has a share. Single tasks that it made ready itself come before all of them, newest first, if they are placed
    /// [`Here`](Place::Here), or in its home with priority 0.
    fn priority(&self, _group: &Batch<'_>) -> u64 {
        0
    }

    /// Whom a worker steals from when it has nothing of its own. By default everyone, nearest first.
    /// It tries the oldest ready group first. A victim beyond the first 16 for each task of a share is tried only by
    /// chance, which bounds what thieves cost on a large machine.
    fn victims(&self, thief: &Thief<'_>) -> Victims {
        Victims::InOrder(thief.nearest_first.to_vec())
    }

    /// Whether to run as a barrier-based engine does: phases in ascending order, each after the whole of the last,
    /// with equal homes, and with no regard for slow or preempted workers.
    fn lock_step(&self) -> bool {
        false
    }

    /// Whether a waiting worker fetches what its next home [will read](TaskGraph::set_prefetch). By default it does,
    /// unless the policy is a lock-step one.
    fn prefetches(&self) -> bool {
        !self.lock_step()
    }

    /// Sees the whole graph and each worker's CPU, and may return a scheduler that places each task of this job as it
    /// becomes ready. That replaces `place`, `priority`, `victims` and the graph's grain.
    fn online(&self, _graph: &TaskGraph, _cpus: &[Cpu]) -> Option<Box<dyn OnlineScheduler>> {
        None
    }
}

/// A task group: consecutive tasks of one phase that have the same predecessors, and so become ready together.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Batch<'a> {
    /// The tasks, in order of creation.
    pub tasks: &'a [TaskId],
    /// Their phase.
    pub phase: u32,
    /// How many tasks the whole phase has. Those of one [grain](crate::TaskGraphBuilder::grain) count once.
    pub phase_len: usize,
    /// Their total estimated cost.
    pub cost: u64,
    /// The estimated cost of the longest path from any of them to the end of the graph.
    pub critical_path: u64,
    /// How many workers there are.
    pub workers: usize,
}

/// Where a ready group goes. Owners take from the front of their share, and thieves from the back, or from the front
/// of a home whose owner has not begun.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// Each task to its home: a phase is cut into one contiguous run per worker, by cost and by the workers' speeds.
    Home,
    /// To the worker that made it ready.
    Here,
    /// To this worker, modulo the number of workers.
    Worker(usize),
    /// To a counter from which every worker takes the next task.
    Shared,
}

/// A worker that has run out of tasks.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Thief<'a> {
    /// Its index.
    pub worker: usize,
    /// The other workers: SMT sibling, same L2, same L3, same node, then other nodes by distance.
    pub nearest_first: &'a [usize],
    /// Every worker's CPU.
    pub cpus: &'a [Cpu],
}

/// The workers that a thief tries. Indices of no other worker are ignored.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Victims {
    /// It never steals.
    Nobody,
    /// These, from the first on.
    InOrder(Vec<usize>),
    /// These, from a random one on. The sequence is seeded, so a simulation repeats.
    Random(Vec<usize>),
}
