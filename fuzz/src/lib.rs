//! The bodies of the fuzz targets as plain functions, with seeds from our own writers, so that they also run on stable.
//!
//! Any input may be refused. None may panic, or load as something inconsistent.

mod c_api;
mod checkpoints;
mod compiler;
mod configs;
mod executor;
mod input;
mod kernels;
mod machine;
mod saved_chat;
mod scratch;
mod seeds;
mod task_files;
mod vocabularies;

pub use c_api::c_api;
pub use checkpoints::{config, gguf, pytorch, safetensors};
pub use compiler::compiler;
pub use corewise_engine::fuzzing::cache_entry;
pub use corewise_engine::schema_fuzzing::schema;
pub use executor::executor;
pub use kernels::kernels;
pub use machine::machine;
pub use saved_chat::saved_chat;
pub use task_files::task_files;
pub use vocabularies::{sentencepiece, tokenizer_json, vocabulary};

/// Parses a model's answer for tool calls.
pub fn tool_calls(bytes: &[u8]) -> bool {
    corewise_text::fuzzing::tool_calls(bytes) > 0
}

/// Translates a request for `/v1/responses` or `/v1/messages`.
pub fn requests(bytes: &[u8]) -> bool {
    corewise_server::fuzzing::requests(bytes)
}

/// A fuzz target. `fuzz_targets/NAME.rs` calls its body.
pub struct Target {
    /// Its name for cargo-fuzz.
    pub name: &'static str,
    /// Runs one input, and tells whether it was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: &[Target] = &[
    Target { name: "gguf", run: gguf, seeds: seeds::gguf },
    Target { name: "safetensors", run: safetensors, seeds: seeds::safetensors },
    Target { name: "pytorch", run: pytorch, seeds: seeds::pytorch },
    Target { name: "config", run: config, seeds: seeds::config },
    Target { name: "vocabulary", run: vocabulary, seeds: seeds::vocabulary },
    Target { name: "sentencepiece", run: sentencepiece, seeds: seeds::sentencepiece },
    Target { name: "tokenizer_json", run: tokenizer_json, seeds: seeds::tokenizer_json },
    Target { name: "schema", run: schema, seeds: corewise_engine::schema_fuzzing::schema_seeds },
    Target { name: "cache_entry", run: cache_entry, seeds: corewise_engine::fuzzing::cache_entry_seeds },
    Target { name: "tool_calls", run: tool_calls, seeds: corewise_text::fuzzing::tool_call_seeds },
    Target { name: "requests", run: requests, seeds: corewise_server::fuzzing::request_seeds },
    Target { name: "machine", run: machine, seeds: machine::seeds },
    Target { name: "saved_chat", run: saved_chat, seeds: saved_chat::seeds },
    Target { name: "task_files", run: task_files, seeds: task_files::seeds },
    Target { name: "c_api", run: c_api, seeds: c_api::seeds },
    Target { name: "kernels", run: kernels, seeds: input::seeds },
    Target { name: "compiler", run: compiler, seeds: input::seeds },
    Target { name: "executor", run: executor, seeds: input::seeds },
];
