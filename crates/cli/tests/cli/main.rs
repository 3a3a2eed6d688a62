//! The `corewise` binary as a user runs it.

mod bad_input;
mod chat;
mod commands;
#[path = "../../../engine/tests/engine/families.rs"]
mod families;
mod harness;
#[cfg(feature = "download")]
mod hub;
mod kinds;
mod lab;
mod prompts;
mod quantize;
mod reference;
mod same_bits;
mod serve;
mod sparsity;
mod speculation;
mod streaming;
#[path = "../../../engine/tests/engine/tiny.rs"]
mod tiny;
