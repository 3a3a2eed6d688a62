//! Python's objects to Rust's values and back. An argument goes through JSON's types, whose readers C shares.

use std::fmt::Display;
use std::path::PathBuf;

use corewise_bindings::{FromJson, Named};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyInt, PyMapping, PySequence, PyString};
use serde_json::{Map, Value};

use crate::work::raise;

/// It also ends a list that contains itself.
const MAX_DEPTH: usize = 100;
/// A `range` of any length costs its caller nothing.
const MAX_ITEMS: usize = 1 << 24;

/// Reads the argument called `name`.
pub(crate) fn argument<T: FromJson>(object: &Bound<'_, PyAny>, name: &str) -> PyResult<T> {
    T::from_json(&json(object, name, &name, 0)?, &name).map_err(raise)
}

/// Reads keyword arguments.
pub(crate) fn named(keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Named> {
    let mut named = Named::default();
    for (name, value) in keywords.into_iter().flatten() {
        let name: String = name.extract()?;
        named.set(&name, argument(&value, &name)?);
    }
    Ok(named)
}

/// Reads a path, which unlike other texts need not be Unicode.
pub(crate) fn path(object: &Bound<'_, PyAny>, name: &str) -> PyResult<PathBuf> {
    let Ok(path) = object.extract() else {
        let found = object.get_type().name()?;
        return Err(PyTypeError::new_err(format!("{name} must be a string or a path, not {found}")));
    };
    Ok(path)
}

/// `object` is at `place` within the argument `name`.
fn json(object: &Bound<'_, PyAny>, name: &str, place: &dyn Display, depth: usize) -> PyResult<Value> {
    let invalid = |problem: &str| PyValueError::new_err(format!("{place} {problem}"));
    if depth > MAX_DEPTH {
        Err(PyValueError::new_err(format!("{name} is nested more than {MAX_DEPTH} deep")))
    } else if object.is_none() {
        Ok(Value::Null)
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Ok(flag.is_true().into())
    } else if object.is_instance_of::<PyInt>() {
        let integer = object.extract::<i64>().map(Value::from).or_else(|_| object.extract::<u64>().map(Value::from));
        integer.map_err(|_| invalid("does not fit in 64 bits"))
    } else if let Ok(float) = object.cast::<PyFloat>() {
        let number = float.value().clamp(f64::MIN, f64::MAX);
        if number.is_nan() { Err(invalid("is NaN, but must be a number")) } else { Ok(number.into()) }
    } else if let Ok(text) = object.cast::<PyString>() {
        text.to_str().map(Value::from).map_err(|_| invalid("has a lone surrogate, so it cannot be written as UTF-8"))
    } else if let Ok(mapping) = object.cast::<PyMapping>() {
        let mut fields = Map::new();
        for item in mapping.items()? {
            let (key, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
            let key = match json(&key, name, &format_args!("a key of {place}"), depth + 1)? {
                Value::String(key) => key,
                Value::Number(key) => key.to_string(),
                _ => return Err(PyTypeError::new_err(format!("the keys of {place} must be strings or numbers"))),
            };
            let value = json(&value, name, &format_args!("{place}.{key}"), depth + 1)?;
            fields.insert(key, value);
        }
        Ok(fields.into())
    } else if object.hasattr("tolist")? {
        // An array or a scalar of NumPy, pandas or PyTorch.
        json(&object.call_method0("tolist")?, name, place, depth + 1)
    } else if object.hasattr("__fspath__")? {
        json(&object.call_method0("__fspath__")?, name, place, depth + 1)
    } else if object.cast::<PySequence>().is_ok() && !is_bytes(object) {
        if !object.len().is_ok_and(|len| len <= MAX_ITEMS) {
            return Err(invalid(&format!("has over {MAX_ITEMS} items")));
        }
        let item = |(index, item): (_, PyResult<_>)| json(&item?, name, &format_args!("{place}[{index}]"), depth + 1);
        object.try_iter()?.enumerate().map(item).collect()
    } else {
        Err(PyTypeError::new_err(format!("{place} cannot be of type {}", object.get_type().name()?)))
    }
}

fn is_bytes(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyBytes>() || object.is_instance_of::<PyByteArray>()
}

/// The lists, dicts and scalars that a JSON text spells.
pub(crate) fn from_json(py: Python<'_>, json: impl Display) -> PyResult<Bound<'_, PyAny>> {
    py.import("json")?.call_method1("loads", (json.to_string(),))
}

/// A writable NumPy array of one dimension. NumPy is imported only now, so that the command starts without it.
pub(crate) fn array<'py, T: bytemuck::Pod>(py: Python<'py>, items: &[T], dtype: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("numpy")?.call_method1("frombuffer", (PyByteArray::new(py, bytemuck::cast_slice(items)), dtype))
}
