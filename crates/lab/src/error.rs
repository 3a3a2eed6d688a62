//! What can go wrong in an experiment.

use std::io;

use crate::Machine;

/// The result of an experiment.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an experiment could not be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options make no experiment.
    #[error("{0}")]
    Options(String),
    /// A machine file is malformed.
    #[error("line {line}, field `{field}`: {problem}")]
    #[non_exhaustive]
    MachineFile {
        /// Counted from 1. For a field that is missing, it is the line of its table.
        line: usize,
        /// With the names of its tables, such as `cluster.cores`.
        field: String,
        /// What is wrong, and what would be right.
        problem: String,
    },
    /// No built-in machine has this name.
    #[error("unknown machine {0:?}; the built-in ones are {names}", names = Machine::names().collect::<Vec<_>>().join(", "))]
    UnknownMachine(String),
    /// The machine's kernel table lacks a type that the model uses.
    #[error("the machine file has no kernel speeds for {0}; measure them again, or remove its [kernels] tables")]
    NoKernelSpeed(String),
    /// The system refused the memory that a probe reads.
    #[error("cannot get {bytes} bytes for the bandwidth probe: {source}; free some memory or raise the limit")]
    #[non_exhaustive]
    Memory {
        /// How much was asked for.
        bytes: usize,
        /// The system's answer.
        source: io::Error,
    },
    /// The model could not be loaded or run.
    #[error(transparent)]
    Engine(#[from] corewise_engine::Error),
    /// The executor or its simulator refused.
    #[error(transparent)]
    Executor(#[from] corewise_exec::Error),
    /// The plan could not be compiled.
    #[error(transparent)]
    Graph(#[from] corewise_graph::Error),
    /// A step failed.
    #[error(transparent)]
    Runtime(#[from] corewise_runtime::Error),
}
