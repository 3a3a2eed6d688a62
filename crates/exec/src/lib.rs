//! A NUMA- and cache-aware work-stealing executor for task graphs.
//!
//! Describe the work once as a [`TaskGraph`], [`prepare`](Executor::prepare) it, and [`run`](Executor::run) it as often
//! as you like. A run allocates nothing, and calls your closure once per task, after the task's predecessors.
//!
//! ```
//! use corewise_exec::{Executor, TaskGraph};
//! use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
//!
//! let mut graph = TaskGraph::builder();
//! let last = graph.task(1, 1_000);
//! for _ in 0..8 {
//!     let tile = graph.task(0, 20_000);
//!     graph.edge(tile, last);
//! }
//!
//! let executor = Executor::builder().threads(2).build()?;
//! let mut job = executor.prepare(graph.build()?);
//! let tiles = AtomicUsize::new(0);
//! executor.run(&mut job, &|task, _worker| {
//!     let before = tiles.fetch_add(1, Relaxed);
//!     assert_eq!(task == last, before == 8);
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Executor::run_mut`] lends each task its own `&mut`, and a [`Loop`] needs no graph.
//!
//! [`Topology`] and [`WorkerTimes`] implement `Serialize`, so version 1 of `serde` is part of this API.

#![allow(unexpected_cfgs, reason = "`--cfg loom` selects the model checker")]

mod balance;
mod cpu_map;
mod dispatch;
mod error;
mod files;
mod graph;
pub mod memory;
mod os;
mod panics;
mod pattern;
pub mod policy;
mod pool;
pub mod simulate;
mod sync;
mod topology;
mod trace;

pub use error::{Error, FileError, GraphError, Warning};
pub use graph::{TaskGraph, TaskGraphBuilder, TaskId};
pub use pattern::Pattern;
pub use policy::Policy;
pub use pool::{Executor, ExecutorBuilder, Job, Loop, Resumer, Suspender, Task};
pub use topology::{CoreKind, Cpu, Distance, Node, NodeId, Topology, TopologyBuilder};
pub use trace::{TaskSpan, Trace, WorkerTimes};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
