//! Architectures from outside the workspace, written with the parts that the built-in ones use.
//!
//! Once [registered](register), an architecture loads, is quantised and streamed, and runs in sessions, the scheduler and
//! the server, as any other does. Its `build` function reads settings from a [`Config`], and writes its equations into a
//! [`Net`], which finds each tensor by its Hugging Face name.
//!
//! ```
//! use corewise_graph::Activation;
//! use corewise_model::Result;
//! use corewise_model::architecture::{self, Config, Decoder, Dialect, FeedForward, Graphs, Net, SelfAttention};
//!
//! /// LLaMA, with attention and the feed-forward network side by side.
//! fn build(config: &Config<'_>, net: &mut Net<'_>) -> Result<Graphs> {
//!     let decoder = Decoder::read(config)?;
//!     let attention = SelfAttention::uniform(config, &decoder)?;
//!     let feed_forward = FeedForward::read(config, &decoder, Activation::Silu)?;
//!     decoder.build(net, |net, x| {
//!         decoder.pre_norm(net, "input_layernorm", x, |net, n| {
//!             let (mixed, fed) = (attention.apply(net, n)?, feed_forward.apply(net, n)?);
//!             Ok(net.ops.add(mixed, fed)?)
//!         })
//!     })
//! }
//!
//! architecture::register("parallel_llama", build, Dialect::new())?;
//! # Ok::<(), corewise_model::Error>(())
//! ```

pub use crate::architectures::registry::register;
pub use crate::config::{Config, Setting};
pub use crate::decoder::{Decoder, FeedForward, Mixture, SelfAttention};
pub use crate::dialect::Dialect;
pub use crate::file_type::Role;
pub use crate::graphs::Graphs;
pub use crate::head::Pooler;
pub use crate::net::{Bias, Net, Vocabulary};
pub use crate::stack::{Keys, Stack};
