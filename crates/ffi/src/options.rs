//! Options by name, so that a new one changes no struct.

use std::ffi::c_char;

use corewise_bindings::Named;
use serde_json::Value;

use crate::Status;
use crate::arguments::{check, create, free, invalid, json, one, text};
use crate::status::{Result, status};

/// Options by name. The call that is given them checks the names and values, and keeps no reference. Null gives the
/// defaults.
#[derive(Debug, Default)]
pub struct Options(Named);

/// A copy of the options, under the crate's contract.
pub(crate) unsafe fn named(options: *const Options) -> Result<Named> {
    // SAFETY: the caller vouches for the handle.
    Ok(if options.is_null() { Named::default() } else { unsafe { one(options, "options") }?.0.clone() })
}

/// Makes an empty set of options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_options_new(options: *mut *mut Options) -> Status {
    // SAFETY: the crate's contract.
    status(|| unsafe { create(options, "options", || Ok(Options::default())) })
}

/// Frees options. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_options_free(options: *mut Options) {
    // SAFETY: the crate's contract.
    unsafe { free(options) }
}

unsafe fn set(options: *mut Options, name: *const c_char, value: impl FnOnce(&str) -> Result<Value>) -> Status {
    status(|| {
        check(options, 1, "options")?;
        // SAFETY: the caller vouches for both, and that nothing else uses the options while they change.
        let (options, name) = unsafe { (&mut *options, text(name, "name")?) };
        options.0.set(name, value(name)?);
        Ok(())
    })
}

/// Sets a switch, such as `ignore_eos`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_options_set_bool(options: *mut Options, name: *const c_char, value: bool) -> Status {
    // SAFETY: the crate's contract.
    unsafe { set(options, name, |_| Ok(value.into())) }
}

/// Sets an integer, such as `max_tokens`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_options_set_int(options: *mut Options, name: *const c_char, value: i64) -> Status {
    // SAFETY: the crate's contract.
    unsafe { set(options, name, |_| Ok(value.into())) }
}

/// Sets a finite number, such as `temperature`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_options_set_float(options: *mut Options, name: *const c_char, value: f64) -> Status {
    let finite = |name: &str| match value.is_finite() {
        true => Ok(value.into()),
        false => Err(invalid(name, format_args!("is {value}, but must be finite"))),
    };
    // SAFETY: the crate's contract.
    unsafe { set(options, name, finite) }
}

/// Sets a text, such as `stop` or `quantize`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_options_set_string(
    options: *mut Options,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe { set(options, name, |name| Ok(text(value, format_args!("the value of {name}"))?.into())) }
}

/// Sets any option from JSON, such as `json_schema` or a list for `stop`. "null" restores the default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_options_set_json(
    options: *mut Options,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe { set(options, name, |name| json(value, format_args!("the value of {name}"))) }
}
