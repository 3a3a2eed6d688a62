//! How a caller stops work: between steps, or within one that is long.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{mem, panic, thread};

use corewise_engine::{Encoder, Model, ModelBuilder, Output, Passage};

use crate::process::check_not_forked;
use crate::{Cause, Error, Result};

/// How often a [`Stop`] is asked during a long step.
const PERIOD: Duration = Duration::from_millis(20);

/// Is asked before each step whether to give up. The work then fails with [`Cause::Cancelled`].
pub type Stop<'a> = &'a mut dyn FnMut() -> bool;

pub(crate) fn go_on(stop: Stop<'_>) -> Result<()> {
    let stops = stop();
    check_not_forked()?;
    if stops { Err(Error::new(Cause::Cancelled, "the call was cancelled")) } else { Ok(()) }
}

/// Runs `passages` on the encoder in `slot`, which gets one if it is empty.
///
/// A text goes through in one step, however long it is. Only the caller's thread may ask `stop`, so such a step runs on
/// another.
pub(crate) fn encode(
    model: &Model,
    slot: &mut Option<Encoder>,
    passages: Vec<Passage>,
    stop: Stop<'_>,
) -> Result<Vec<Output>> {
    go_on(stop)?;
    let mut encoder = slot.take().map_or_else(|| model.encoder(), Ok)?;
    if passages.iter().all(|passage| passage.tokens().len() <= ModelBuilder::STEP_TOKENS) {
        return Ok(slot.insert(encoder).run(&passages)?);
    }
    let (flag, (running, ended)) = (Arc::new(AtomicBool::new(false)), mpsc::channel::<()>());
    encoder.runtime().cancel_on(Some(flag.clone()));
    let worker = thread::Builder::new().name("corewise".into()).spawn(move || {
        let _running = running;
        let outputs = encoder.run(&passages)?;
        encoder.runtime().cancel_on(None);
        Ok((encoder, outputs))
    });
    let worker = worker.map_err(|error| Error::new(Cause::Failed, format_args!("cannot start a thread: {error}")))?;
    let mut allowed = Ok(());
    while allowed.is_ok() && ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
        allowed = go_on(stop);
    }
    if let Err(forked) = check_not_forked() {
        mem::forget((worker, ended));
        return Err(forked);
    }
    flag.store(true, Relaxed);
    let (encoder, outputs) = allowed.and(worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload)))?;
    *slot = Some(encoder);
    Ok(outputs)
}
