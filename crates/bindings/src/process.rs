//! Keeps panics and `fork` from harming the host program.
//!
//! A forked child has its parent's memory but only one of its threads. It must not wait for the others, nor for a lock
//! that one of them held. Between calls, Corewise's threads hold no lock but those inside their own model.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{mem, process};

use crate::{Cause, Error, Result};

/// A process id in the high half, and in the low half the number of calls that are running in that process.
static CALLS: AtomicU64 = AtomicU64::new(0);

/// Runs one call from another language. A panic becomes an error.
///
/// It is refused in a process that was forked during another call, which may have held any global lock.
pub fn call<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let process = u64::from(process::id());
    let enter =
        |calls: u64| (calls >> 32 == process || calls as u32 == 0).then(|| process << 32 | u64::from(calls as u32 + 1));
    CALLS.fetch_update(SeqCst, SeqCst, enter).map_err(|_| {
        let problem = "this process was forked while another thread was inside Corewise; spawn a new process instead";
        Error::new(Cause::Forked, problem)
    })?;
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CALLS.fetch_sub(1, SeqCst);
    outcome.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::new(Cause::Panic, format_args!("a bug in Corewise: {}", text.unwrap_or("it panicked"))))
    })
}

/// Refuses a child that was forked during the present call, as by a callback or a signal handler.
pub(crate) fn check_not_forked() -> Result<()> {
    if CALLS.load(SeqCst) >> 32 == u64::from(process::id()) { Ok(()) } else { Err(forked()) }
}

/// A value that relies on threads, and so serves only in the process that made it. In any other it is never dropped.
#[derive(Debug)]
pub struct Local<T> {
    /// Taken only by `drop`.
    value: Option<T>,
    process: u32,
}

impl<T> Local<T> {
    /// Ties `value` to this process.
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: process::id() }
    }

    /// The value, unless this is a forked child.
    pub fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| self.process == process::id()).ok_or_else(forked)
    }

    /// The same, to change it.
    pub fn get_mut(&mut self) -> Result<&mut T> {
        self.value.as_mut().filter(|_| self.process == process::id()).ok_or_else(forked)
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}

fn forked() -> Error {
    Error::new(
        Cause::Forked,
        "the model was loaded before a fork, which left its threads behind; load it in this process",
    )
}
