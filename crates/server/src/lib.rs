#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod app;
mod body;
mod builder;
mod encode;
mod error;
mod metrics;
mod refusal;
mod reply;
mod request;
mod routes;
mod server;
mod tools;

pub use builder::ServerBuilder;
pub use error::Error;
pub use server::Server;
#[cfg(feature = "unstable-fuzzing")]
#[doc(hidden)]
pub use tools::fuzzing;
