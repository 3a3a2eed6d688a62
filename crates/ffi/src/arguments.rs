//! Turns C's pointers into references, or into an error that names the argument.
//!
//! Each unsafe function here needs the crate's contract to hold for its pointer, for as long as the result is used.

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::{ptr, slice};

use corewise_bindings::call;
use serde_json::Value;

use crate::Status;
use crate::status::{Failure, Result};

pub(crate) fn invalid(name: impl Display, problem: impl Display) -> Failure {
    Failure(Status::InvalidArgument, format!("{name} {problem}"))
}

/// Refuses a pointer that cannot be to `count` items. Any pointer will do for none.
pub(crate) fn check<T>(pointer: *const T, count: usize, name: impl Display) -> Result<()> {
    match count {
        0 => Ok(()),
        _ if pointer.is_null() => Err(invalid(name, "is null")),
        _ if !pointer.is_aligned() => Err(invalid(name, "is misaligned")),
        _ if count > isize::MAX as usize / size_of::<T>() => Err(invalid(name, format!("cannot have {count} items"))),
        _ => Ok(()),
    }
}

pub(crate) unsafe fn list<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    check(pointer, count, name)?;
    // SAFETY: it is aligned, not null and not too long, and the caller vouches for the items.
    Ok(if count == 0 { &[] } else { unsafe { slice::from_raw_parts(pointer, count) } })
}

pub(crate) unsafe fn one<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller vouches for one item.
    Ok(&unsafe { list(pointer, 1, name) }?[0])
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: impl Display) -> Result<&'a str> {
    check(pointer, 1, &name)?;
    // SAFETY: it is not null, and the caller vouches for the NUL.
    let text = unsafe { CStr::from_ptr(pointer) }.to_str();
    text.map_err(|error| invalid(name, format_args!("is not UTF-8, from byte {}", error.valid_up_to())))
}

pub(crate) unsafe fn json(pointer: *const c_char, name: impl Display) -> Result<Value> {
    // SAFETY: the caller vouches for the string.
    let text = unsafe { text(pointer, &name) }?;
    serde_json::from_str(text).map_err(|error| invalid(name, format_args!("is not JSON: {error}")))
}

/// Writes a result. What was there may be uninitialised.
pub(crate) unsafe fn put<T>(pointer: *mut T, value: T, name: &str) -> Result<()> {
    check(pointer, 1, name)?;
    // SAFETY: it is aligned and not null, and the caller vouches for the room.
    unsafe { pointer.write(value) };
    Ok(())
}

/// Refuses a buffer that cannot take `needed` items.
pub(crate) fn check_room<T>(buffer: *mut T, capacity: usize, needed: usize, name: &str) -> Result<()> {
    if needed > capacity {
        return Err(Failure(
            Status::BufferTooSmall,
            format!("{name} has room for {capacity} items, but needs {needed}"),
        ));
    }
    check(buffer, needed, name)
}

/// Copies all of `items` into a buffer, or none.
pub(crate) unsafe fn fill<T: Copy>(buffer: *mut T, capacity: usize, items: &[T], name: &str) -> Result<()> {
    check_room(buffer, capacity, items.len(), name)?;
    if !items.is_empty() {
        // SAFETY: it is aligned and not null, and the caller vouches for `capacity`. C never sees where `items` are.
        unsafe { ptr::copy_nonoverlapping(items.as_ptr(), buffer, items.len()) };
    }
    Ok(())
}

/// Gives C a new handle, or null if `make` fails.
pub(crate) unsafe fn create<T>(handle: *mut *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
    // SAFETY: the caller vouches for room for a pointer.
    unsafe {
        put(handle, ptr::null_mut(), name)?;
        put(handle, Box::into_raw(Box::new(make()?)), name)
    }
}

/// Frees a handle from [`create`], if it is not null.
pub(crate) unsafe fn free<T>(handle: *mut T) {
    if check(handle, 1, "").is_ok() {
        let _ = call(|| {
            // SAFETY: the caller vouches that it came from `create`, and that nothing uses it any more.
            drop(unsafe { Box::from_raw(handle) });
            Ok(())
        });
    }
}
