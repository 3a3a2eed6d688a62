//! Sessions: feeding tokens, reading logits, embedding, and cancelling from another thread.

use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, TryLockError};

use corewise_bindings::{self as shared, Local, Stop};

use crate::arguments::{check_room, create, fill, free, invalid, list, one, put, text};
use crate::model::loaded;
use crate::options::named;
use crate::status::{Failure, Result, report, status};
use crate::{Model, Options, Status};

/// One sequence of tokens with its KV cache. It serves one call at a time, from any thread, and refuses a second.
/// Sessions of one model take turns on its workers.
#[derive(Debug)]
pub struct Session {
    state: Local<Mutex<shared::Session>>,
    cancelled: AtomicBool,
}

/// The body of an exported function that has a session to itself, under the crate's contract.
pub(crate) unsafe fn using(
    session: *const Session,
    body: impl FnOnce(&mut shared::Session, Stop<'_>) -> Result<()>,
) -> Status {
    status(|| {
        // SAFETY: the caller vouches for the handle, of which only shared references are ever made.
        let Session { state, cancelled } = unsafe { one(session, "session") }?;
        let lock = state.get()?;
        let mut state = match lock.try_lock() {
            Ok(state) => state,
            Err(TryLockError::WouldBlock) => {
                return Err(Failure(Status::Busy, "session is in use by another call; give each its own".into()));
            }
            Err(TryLockError::Poisoned(poisoned)) => {
                let mut state = poisoned.into_inner();
                *state = shared::Session::new(state.model().clone());
                lock.clear_poison();
                state
            }
        };
        cancelled.store(false, Relaxed);
        body(&mut state, &mut || cancelled.load(Relaxed))
    })
}

/// Opens an empty session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_session_new(model: *const Model, session: *mut *mut Session) -> Status {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        create(session, "session", || {
            let state = shared::Session::new(loaded(model)?.clone());
            Ok(Session { state: Local::new(Mutex::new(state)), cancelled: AtomicBool::new(false) })
        })
    })
}

/// Frees a session, which no call may be using. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_session_free(session: *mut Session) {
    // SAFETY: the crate's contract.
    unsafe { free(session) }
}

/// Makes the call that is using the session fail before its next step, also within a long prompt. Unless the weights are
/// streamed, it also stops the one step that embeds a long text. If there is no such call, it has no effect. Any thread
/// may call it, and with a valid session so may a signal handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_cancel(session: *const Session) -> Status {
    // SAFETY: the crate's contract.
    unsafe { one(session, "session") }.map_or_else(report, |session| {
        session.cancelled.store(true, Relaxed);
        Status::Ok
    })
}

/// Appends `count` tokens, and computes the logits of the token after them. If it fails, it appends none.
///
/// After an answer, the session holds the prompt and each token that went to the callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_feed(session: *mut Session, tokens: *const u32, count: usize) -> Status {
    // SAFETY: the crate's contract.
    unsafe { using(session, |session, stop| Ok(session.feed(list(tokens, count, "tokens")?, stop)?)) }
}

/// Writes the `vocab_size` logits from the last `corewise_feed`. That call must have succeeded, with no answer or
/// `corewise_truncate` since.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_logits(session: *mut Session, logits: *mut f32, capacity: usize) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        using(session, |session, _| {
            let found =
                session.logits().ok_or_else(|| invalid("session", "has no logits; call corewise_feed first"))?;
            fill(logits, capacity, found, "logits")
        })
    }
}

/// Writes the tokens that the session holds. Their number goes to `count`, even if `capacity` is too small.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_session_tokens(
    session: *mut Session,
    tokens: *mut u32,
    capacity: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        using(session, |session, _| {
            put(count, session.tokens().len(), "count")?;
            fill(tokens, capacity, session.tokens(), "tokens")
        })
    }
}

/// Makes the session forget all but its first `count` tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_truncate(session: *mut Session, count: usize) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        using(session, |session, _| {
            session.truncate(count);
            Ok(())
        })
    }
}

/// Writes a vector of `embedding_size` floats for each of `count` texts, one after another. `capacity` counts floats.
///
/// A text that is longer than the model's own length is cut, unless the option `truncate` is false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_embed(
    session: *mut Session,
    texts: *const *const c_char,
    count: usize,
    options: *const Options,
    vectors: *mut f32,
    capacity: usize,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        using(session, |session, stop| {
            let read = |(index, &pointer)| text(pointer, format_args!("texts[{index}]"));
            let texts = list(texts, count, "texts")?.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
            let width = session.model().embedding_size().unwrap_or(0);
            check_room(vectors, capacity, count.saturating_mul(width), "vectors")?;
            fill(vectors, capacity, &session.embed(&texts, named(options)?, stop)?, "vectors")
        })
    }
}
