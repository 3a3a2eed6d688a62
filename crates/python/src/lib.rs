//! The native part of the `corewise` Python package. `docs/python.md` is the guide.
//!
//! Comments on what Python sees are its docstrings. No computation holds the GIL.
#![cfg(feature = "module")]
#![forbid(unsafe_code)]

mod convert;
mod lab;
mod model;
mod stream;
mod work;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `corewise` command, which may end the process, and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| corewise_cli::main(arguments))
}

/// The native part of `corewise`.
#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<model::Model>()?;
    module.add_class::<stream::Stream>()?;
    module.add_function(wrap_pyfunction!(lab::simulate, module)?)?;
    module.add_function(wrap_pyfunction!(lab::sweep, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)
}
