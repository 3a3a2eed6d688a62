#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

pub mod architecture;
mod architectures;
mod config;
mod decoder;
mod details;
mod dialect;
mod error;
mod export;
mod file_type;
mod generation;
mod graphs;
mod head;
mod inventory;
mod limits;
mod model;
mod mxfp4;
mod names;
mod net;
mod options;
mod projection;
mod recipe;
mod rope;
mod sampling;
mod shape;
mod stack;
mod tensors;

pub use error::{Error, Result};
pub use export::Export;
pub use file_type::{Fallback, FileType};
pub use generation::{EarlyStopping, GenerationConfig};
pub use head::{Classifier, Embedder, Outputs};
pub use model::{Kind, Model};
pub use options::LoadOptions;
pub use sampling::Sampling;
pub use shape::Shape;
