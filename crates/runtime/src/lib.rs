//! Runs compiled plans: it owns the arena, the packed weights and the pages of the KV cache.
//!
//! [`Weights::load`] repacks a graph's tensors once, for any number of runtimes. A [`Runtime`] then runs steps, each
//! over the next tokens of any number of [`Sequence`]s, whose keys and values live in [`KvCache`]s from one [`KvPool`].
//! A step allocates nothing and compiles nothing once a step of its size has run.

mod batch;
mod error;
mod kv;
mod memory;
mod os;
mod runtime;
mod task;
mod weights;

#[cfg(test)]
mod tests;

pub use batch::Sequence;
pub use error::Error;
pub use kv::{KvCache, KvPage, KvPool};
pub use runtime::{Runtime, RuntimeBuilder, plan_options, target, task_graph};
pub use weights::{WeightSource, Weights};
