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
#[cfg(any(test, feature = "unstable-fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod json;
mod log;
mod metrics;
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
pub use server::Server;
