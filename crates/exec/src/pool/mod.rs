//! The threads that run a schedule for real.
//!
#![doc = include_str!("protocol.md")]

mod builder;
mod caller;
mod executor;
mod job;
mod lend;
mod metrics;
#[cfg(all(test, loom))]
mod model;
mod sleep;
mod suspend;
mod worker;

pub use builder::ExecutorBuilder;
pub use executor::Executor;
pub use job::Job;
pub use lend::{Loop, Task};
pub use suspend::{Resumer, Suspender};
pub(crate) use worker::{BURST_NS, PREFETCH_BYTES, SPIN_NS};
