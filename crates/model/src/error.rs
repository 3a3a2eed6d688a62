//! Why a checkpoint does not describe a model that can run.

use std::path::PathBuf;

use corewise_graph::DType;

use crate::FileType;

/// The result of building a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault in a model's configuration or tensors. Fields are named as the checkpoint spells them.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model uses something that is not implemented, and would give wrong answers without it.
    #[error("{}: `{field}` is {value}, which is not supported; use a model with {supported}", path.display())]
    #[non_exhaustive]
    Unsupported {
        /// The file that holds the configuration.
        path: PathBuf,
        /// The setting.
        field: String,
        /// Its value.
        value: String,
        /// What is supported.
        supported: String,
    },
    /// A setting is missing, of the wrong type, or out of range.
    #[error("{}: `{field}` is {value}, but must be {expected}; correct it, or download the model again", path.display())]
    #[non_exhaustive]
    Config {
        /// The file that holds the configuration.
        path: PathBuf,
        /// The setting.
        field: String,
        /// Its value.
        value: String,
        /// What it must be.
        expected: String,
    },
    /// A tensor's shape contradicts the configuration.
    #[error(
        "{}: the configuration gives tensor `{tensor}` the shape {expected:?}, but it has {actual:?}; \
         check that configuration and weights are of the same model",
        path.display()
    )]
    #[non_exhaustive]
    Shape {
        /// The file that holds the configuration.
        path: PathBuf,
        /// The tensor's name.
        tensor: String,
        /// The shape that the configuration implies.
        expected: Vec<usize>,
        /// The shape in the checkpoint.
        actual: Vec<usize>,
    },
    /// The checkpoint has no tensors at all.
    #[error("{}: there are no weights here, at most a vocabulary; use the model's full file", .0.display())]
    NoWeights(PathBuf),
    /// No file type has this name.
    #[error(
        "there is no type {0:?}; use one of: {known}",
        known = FileType::ALL.iter().map(|known| known.name()).collect::<Vec<_>>().join(", ")
    )]
    UnknownFileType(String),
    /// Quantising again would add a second error to the first.
    #[error(
        "{}: tensor `{tensor}` is already quantised, as {dtype}; start from the model's folder, or an F16 or BF16 file",
        path.display()
    )]
    #[non_exhaustive]
    AlreadyQuantized {
        /// The checkpoint.
        path: PathBuf,
        /// The first such tensor.
        tensor: String,
        /// Its type.
        dtype: DType,
    },
    /// A weight is not finite, or is too large for the type that it is converted to.
    #[error(
        "{}: tensor `{tensor}` holds {value}, which cannot be converted to {dtype}; download the model again",
        path.display()
    )]
    #[non_exhaustive]
    OutOfRange {
        /// The checkpoint.
        path: PathBuf,
        /// The tensor's name.
        tensor: String,
        /// The first such value.
        value: f32,
        /// The type that it was to have.
        dtype: DType,
    },
    /// The caller asked for weights that the model does not have.
    #[error("cannot read `{weight}`: {problem}")]
    #[non_exhaustive]
    Misread {
        /// What was asked for.
        weight: String,
        /// Why it cannot be read.
        problem: &'static str,
    },
    /// An architecture cannot be [registered](crate::architecture::register), or has built a graph that cannot run.
    #[error("architecture `{name}`: {problem}")]
    #[non_exhaustive]
    Architecture {
        /// Its name.
        name: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// A tensor is missing, or its type is unsupported.
    #[error(transparent)]
    Weights(#[from] corewise_weights::Error),
    /// The graph builder refused an op.
    #[error(transparent)]
    Graph(#[from] corewise_graph::Error),
}

impl Error {
    pub(crate) fn misread(weight: &str, problem: &'static str) -> Self {
        Self::Misread { weight: weight.to_owned(), problem }
    }
}
