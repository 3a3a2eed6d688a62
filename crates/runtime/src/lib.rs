//! Runs compiled plans: it owns the arena, the packed weights and the sequences' state.
//!
//! [`Weights::load`] repacks a graph's tensors once, for any number of runtimes. A [`Runtime`] then runs steps, each
//! over the next tokens of any number of [`Sequence`]s, whose state lives in [`KvCache`]s from one [`KvPool`].
//! A sequence may bring rows of floats beside its tokens or in their place, and needs no cache if it takes one step.
//! A step allocates nothing and compiles nothing once a step of its size has run. Weights that do not fit in memory
//! can be [streamed](Weights::load_within).

mod error;
mod inputs;
mod kv;
mod mapping;
mod os;
mod plans;
mod rows;
mod runtime;
mod sequence;
mod stream;
mod task;
mod temporary;
mod weights;

#[cfg(test)]
mod tests;

pub use error::Error;
pub use kv::{KvCache, KvPage, KvPool, MAX_DRAFTS, Snapshot};
pub use plans::{Plans, plan_options, target, task_graph, task_graph_with_prefetch};
pub use runtime::{Runtime, RuntimeBuilder};
pub use sequence::Sequence;
pub use stream::{MatrixReader, READ_SLACK, Residency, Streaming};
pub use weights::{TableReader, WeightSource, Weights};
