#![doc = include_str!("../README.md")]

mod checkpoint;
mod error;
mod file;
mod format;
mod gguf;
mod hugging_face;
mod limits;
mod mapping;
mod scratch;
mod store;

pub use checkpoint::Checkpoint;
pub use corewise_kernels::DType;
pub use error::{Error, ErrorKind, Result};
pub use file::{TensorReader, UncachedReader};
pub use gguf::{Array, GgufHeader, GgufWriter, Metadata, Strings, Value};
pub use scratch::{ScratchFile, ScratchReader};
pub use store::Tensor;
