//! What can go wrong, and what is only worth a warning.

use crate::TaskId;
use std::{io, path::PathBuf};

/// Why a [`TaskGraph`](crate::TaskGraph) could not be built.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GraphError {
    /// A task waits, directly or not, for itself.
    #[error("the task graph has a cycle through task {}; remove one of its edges", .0.index())]
    Cycle(TaskId),
    /// An edge names a task that this builder did not create.
    #[error("an edge names task {}, which is not in this graph; use ids from the same builder", .0.index())]
    UnknownTask(TaskId),
    /// There are more tasks or edges than the executor's 32-bit indices can count.
    #[error("the task graph has over 2^30 tasks or edges; use larger tasks, or joins in place of N x M edges")]
    TooLarge,
}

/// Why the file of a graph or of a trace could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
#[non_exhaustive]
pub struct FileError {
    /// A line and column, or a path such as `edges[3]`.
    pub place: String,
    /// What is wrong there.
    pub problem: String,
}

/// Why an executor could not be built or a run did not complete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The thread count is zero or absurd.
    #[error("cannot run on {0} threads; choose from 1 to {max}", max = crate::cpu_map::MAX_WORKERS)]
    ThreadCount(usize),
    /// No built-in policy has this name.
    #[error("there is no scheduling policy `{0}`; choose one of {names}", names = crate::policy::NAMES.join(", "))]
    UnknownPolicy(String),
    /// The system would not start a thread.
    #[error("cannot start a worker thread ({0}); use fewer threads, or raise the process and memory limits")]
    Spawn(#[source] io::Error),
    /// A task panicked. Tasks that had not started were skipped; the executor and the job remain usable.
    #[error("task {} panicked: {message}", .task.index())]
    #[non_exhaustive]
    TaskPanicked {
        /// The first task to panic.
        task: TaskId,
        /// What it said.
        message: String,
    },
    /// The job's policy panicked, or named a worker that does not exist. The executor remains usable.
    #[error("the scheduling policy `{policy}` {problem}")]
    #[non_exhaustive]
    Policy {
        /// Its name.
        policy: String,
        /// What it did.
        problem: String,
    },
    /// The job was laid out for other workers.
    #[error("this job was prepared by another executor; prepare its graph on the one that runs it")]
    ForeignJob,
    /// A task called `run` on its own executor, which would wait for itself.
    #[error("a task cannot start a run on its own executor; add that work to the graph instead")]
    NestedRun,
    /// A run that lends out items was not given one for each task and join.
    #[error("`items` has {given} elements, but the graph has {needed} tasks and joins; give one for each")]
    #[non_exhaustive]
    Items {
        /// How many there were.
        given: usize,
        /// How many the graph needs.
        needed: usize,
    },
    /// A loop was asked for chunks of no elements.
    #[error("`chunk_len` is 0, but must be at least 1")]
    EmptyChunks,
    /// The folder that should hold `sys` and `proc` cannot be read.
    #[error("cannot read {}: {source}; name a folder that holds a copy of /sys and /proc", .path.display())]
    #[non_exhaustive]
    Sysroot {
        /// The folder.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// A machine description contradicts itself.
    #[error("invalid machine description: {0}")]
    Topology(String),
}

/// Something the system refused that costs speed but not correctness. Each kind is reported once per executor.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// A worker could not be pinned; holds the cause.
    #[error("cannot pin workers to their CPUs ({0}); they run unpinned, which may be slower")]
    PinRefused(String),
    /// Memory could not be placed; holds the cause.
    #[error("cannot place memory on NUMA nodes ({0}); it stays where the system puts it, which may be slower")]
    BindRefused(String),
}
