//! Load a transformer and stream tokens on the CPU.
//!
//! ```no_run
//! use corewise_engine::{Model, Options, Prompt};
//!
//! let model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
//! let prompt = Prompt::user(model.tokenizer(), "What is the capital of France?")?;
//! let mut session = model.session()?;
//! for token in session.generate(&prompt, &Options::new().max_tokens(64))? {
//!     print!("{}", token?.text);
//! }
//! # Ok::<(), corewise_engine::Error>(())
//! ```
//!
//! A [`Model`] holds the weights and the worker threads, and is shared. A [`Session`] holds one sequence's KV cache.
//! A [`Scheduler`] runs many requests together, and reuses the prefixes that they share.
//! A [`Generation`] turns logits into text, whoever computed them. An [`Encoder`] embeds or classifies.
//!
//! Schemas are `serde_json::Value`s, so version 1 of `serde_json` is part of this API. No other third-party crate is.
#![forbid(unsafe_code)]

mod answer;
mod batch;
mod budget;
mod constraint;
mod diagnosis;
mod draft;
mod driver;
mod encoder;
mod error;
mod generation;
mod length;
mod load;
mod memory;
mod model;
mod neighbours;
mod options;
mod passage;
mod prefix;
mod prompt;
mod sampler;
mod scheduler;
mod seq2seq;
mod session;
mod source;
mod stored;
mod stream;
mod task;

pub use batch::Batch;
pub use constraint::Constraint;
#[cfg(feature = "unstable-fuzzing")]
#[doc(hidden)]
pub use constraint::fuzzing as schema_fuzzing;
pub use corewise_graph::Approximations;
pub use corewise_kernels::{Isa, KvType};
pub use corewise_model::{Fallback, FileType, Kind, Outputs, Sampling};
pub use corewise_runtime::Streaming;
pub use corewise_text::{
    Answer, AnswerParser, Chat, EncodeOptions, Entity, Form, Grammar, Input, Message, Part, Tokenizer, ToolCall,
};
pub use encoder::{Encoder, Label, Output};
pub use error::{Error, Result};
pub use generation::{Finish, Generation, Logprobs, Token};
pub use length::Length;
pub use load::ModelBuilder;
pub use memory::{Bytes, Memory};
pub use model::Model;
pub use options::Options;
pub use passage::Passage;
#[cfg(feature = "unstable-fuzzing")]
#[doc(hidden)]
pub use prefix::fuzzing;
pub use prompt::Prompt;
pub use scheduler::{Event, Group, Reply, Request, Scheduler, SchedulerBuilder, Stats, Ticket, Usage};
pub use session::Session;
pub use source::{CachedModel, Download, Pulled, Removal, Source};
pub use stream::Stream;
pub use task::Task;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
