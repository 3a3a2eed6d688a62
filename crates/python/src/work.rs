//! Runs work without the GIL, heeds signals meanwhile, and raises what fails.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{panic, thread};

use corewise_bindings::{Cause, Error, Result, Stop, call};
use corewise_engine::{Bytes, Download, Source};
use pyo3::exceptions::{PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;

mod exceptions {
    pyo3::import_exception!(corewise._errors, Error);
    pyo3::import_exception!(corewise._errors, DownloadError);
    pyo3::import_exception!(corewise._errors, ForkError);
    pyo3::import_exception!(corewise._errors, ModelNotFoundError);
    pyo3::import_exception!(corewise._errors, TooLongError);
}

pub(crate) fn raise(Error { cause, message }: Error) -> PyErr {
    match cause {
        Cause::Type => PyTypeError::new_err(message),
        Cause::Value => PyValueError::new_err(message),
        Cause::OutOfMemory => PyMemoryError::new_err(message),
        Cause::NotFound => exceptions::ModelNotFoundError::new_err(message),
        Cause::Download => exceptions::DownloadError::new_err(message),
        Cause::TooLong => exceptions::TooLongError::new_err(message),
        Cause::Forked => exceptions::ForkError::new_err(message),
        Cause::Cancelled | Cause::Failed | Cause::Panic => exceptions::Error::new_err(message),
    }
}

/// Runs `work` on this thread. Python's signal handlers run between its steps, and stop it if they raise.
pub(crate) fn in_steps<T: Send>(py: Python<'_>, work: impl Send + FnOnce(Stop<'_>) -> Result<T>) -> PyResult<T> {
    let mut signal = None;
    let mut stop = || {
        signal = Python::try_attach(|py| py.check_signals().err()).flatten();
        signal.is_some()
    };
    let outcome = py.detach(|| call(|| work(&mut stop)));
    outcome.map_err(|error| signal.unwrap_or_else(|| raise(error)))
}

/// A line to the Python thread that waits for work [in the background](in_background).
#[derive(Clone)]
pub(crate) struct Waiter(Sender<Event>);

enum Event {
    Progress,
    Warning(String),
    Done,
}

impl Waiter {
    /// Unwinds the work, silently, if nobody waits for it any more.
    pub(crate) fn check(&self) {
        if self.0.send(Event::Progress).is_err() {
            panic::resume_unwind(Box::new("abandoned"));
        }
    }

    /// Logs a warning.
    pub(crate) fn warn(&self, text: impl ToString) {
        let _ = self.0.send(Event::Warning(text.to_string()));
    }

    /// Has `source` log its large downloads and its notices, and stop downloading once nobody waits.
    pub(crate) fn watch(&self, source: Source) -> Source {
        const LARGE: u64 = 16 << 20;
        let (notices, waiter, last) = (self.clone(), self.clone(), std::sync::Mutex::new(String::new()));
        source.on_notice(move |text| notices.warn(text)).on_download(move |Download { file, total, .. }| {
            waiter.check();
            if total >= LARGE && last.lock().is_ok_and(|mut last| std::mem::replace(&mut *last, file.into()) != file) {
                waiter.warn(format_args!("downloading {} ({})", file.escape_debug(), Bytes(total)));
            }
        })
    }
}

/// Runs `work`, which has no short steps, on a thread of its own. If a signal handler raises, it is left to end there.
pub(crate) fn in_background<T: Send + 'static>(
    py: Python<'_>,
    work: impl Send + 'static + FnOnce(&Waiter) -> Result<T>,
) -> PyResult<T> {
    let (sender, mut events) = mpsc::channel();
    let worker = thread::Builder::new().name("corewise".into()).spawn(move || {
        let waiter = Waiter(sender);
        let outcome = call(|| work(&waiter));
        let _ = waiter.0.send(Event::Done);
        outcome
    })?;
    loop {
        let events = &mut events;
        match py.detach(move || events.recv_timeout(Duration::from_millis(50))) {
            Ok(Event::Progress) | Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Ok(Event::Warning(text)) => {
                py.import("logging")?.call_method1("getLogger", ("corewise",))?.call_method1("warning", (text,))?;
            }
            Ok(Event::Done) | Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    py.detach(|| worker.join()).unwrap_or_else(|payload| panic::resume_unwind(payload)).map_err(raise)
}
