//! What Corewise's C and Python APIs share, so that both take the same options and fail in the same ways.
//!
//! Options come by name, as JSON values. Work is done a step at a time, and asks between steps whether to stop. Rust
//! programs should use `corewise-engine` instead: nothing here is promised to stay.
#![forbid(unsafe_code)]

mod error;
mod load;
mod named;
mod options;
mod process;
mod request;
mod session;
mod stop;
mod text;

pub use error::{Cause, Error, Result};
pub use load::builder;
pub use named::{FromJson, Named, Parsed};
pub use process::{Local, call};
pub use request::Request;
pub use session::{Piece, Session, Summary};
pub use stop::Stop;
pub use text::{Text, detokenize, tokenize};
