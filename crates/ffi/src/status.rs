//! Status codes, and the message that goes with the last one.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use corewise_bindings::{Cause, Error, call};

/// How a call ended. After any status but OK, `corewise_last_error` says why. Later releases may add codes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It succeeded.
    Ok = 0,
    /// An argument or option is null, malformed, out of range, or of no use with this model.
    InvalidArgument = 1,
    /// The buffer cannot hold the result. Nothing was written to it.
    BufferTooSmall = 2,
    /// There is no such model file or folder.
    NotFound = 3,
    /// The repository cannot supply the model.
    Download = 4,
    /// The text has more tokens than the model reads.
    TooLong = 5,
    /// The weights or the KV cache do not fit in memory.
    OutOfMemory = 6,
    /// `corewise_cancel` stopped the call.
    Cancelled = 7,
    /// Another call is using the session.
    Busy = 8,
    /// The threads that the call needs stayed behind in the parent process.
    Forked = 9,
    /// The model cannot be loaded or run.
    Failed = 10,
    /// A bug in Corewise. The session, if there was one, is now empty.
    Panic = 11,
}

pub(crate) struct Failure(pub(crate) Status, pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let Error { cause, message } = error.into();
        let status = match cause {
            Cause::Type | Cause::Value => Status::InvalidArgument,
            Cause::NotFound => Status::NotFound,
            Cause::Download => Status::Download,
            Cause::TooLong => Status::TooLong,
            Cause::OutOfMemory => Status::OutOfMemory,
            Cause::Cancelled => Status::Cancelled,
            Cause::Forked => Status::Forked,
            Cause::Failed => Status::Failed,
            Cause::Panic => Status::Panic,
        };
        Self(status, message)
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The body of an exported function. Whatever goes wrong in it becomes a status and a message.
pub(crate) fn status(body: impl FnOnce() -> Result<()>) -> Status {
    match call(|| Ok(body())).unwrap_or_else(|error| Err(error.into())) {
        Ok(()) => Status::Ok,
        Err(failure) => report(failure),
    }
}

pub(crate) fn report(Failure(status, message): Failure) -> Status {
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    status
}

/// The UTF-8 message of this thread's last failed call, or "". It lasts until another call fails on this thread.
#[unsafe(no_mangle)]
pub extern "C" fn corewise_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn corewise_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(status(|| panic!("a\0b")), Status::Panic);
        // SAFETY: the message ends in NUL, and no other call fails meanwhile.
        assert_eq!(unsafe { CStr::from_ptr(corewise_last_error()) }, c"a bug in Corewise: a\\0b");
    }
}
