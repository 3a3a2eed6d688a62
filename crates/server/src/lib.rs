#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod access;
mod app;
mod body;
mod builder;
mod connection;
mod defaults;
mod encode;
mod error;
mod exchange;
mod json;
mod log;
mod metrics;
mod parse;
mod queue;
mod refusal;
mod reply;
mod request;
mod routes;
mod server;
mod services;

pub use builder::ServerBuilder;
pub use defaults::Defaults;
pub use error::Error;
pub use log::Record;
#[cfg(feature = "unstable-fuzzing")]
#[doc(hidden)]
pub use parse::fuzzing;
pub use server::Server;
