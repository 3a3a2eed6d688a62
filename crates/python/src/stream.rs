//! `corewise.Stream`.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, TryLockError};

use corewise_bindings::{Local, Session, Summary};
use corewise_engine::Answer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::convert::from_json;
use crate::model::Model;
use crate::work::{in_steps, raise};

/// An answer, as an iterator of pieces of text. It computes only while a piece is being taken.
///
/// Its properties describe the answer so far. After a KeyboardInterrupt it can go on from where it was.
#[pyclass(frozen, module = "corewise")]
pub(crate) struct Stream(Local<Mutex<State>>);

struct State {
    model: Py<Model>,
    /// It goes back to the model when the answer ends.
    session: Option<Local<Session>>,
    summary: Summary,
    answer: Answer,
    tokens: Vec<u32>,
    logprobs: Vec<f64>,
    /// The kinds and texts that are yet to be given out.
    parts: VecDeque<(&'static str, String)>,
}

impl Stream {
    pub(crate) fn new(model: Py<Model>, session: Local<Session>, summary: Summary) -> Self {
        let (answer, tokens, logprobs, parts) = Default::default();
        Self(Local::new(Mutex::new(State { model, session: Some(session), summary, answer, tokens, logprobs, parts })))
    }

    /// Waiting for it with the GIL held would deadlock.
    fn state(&self) -> PyResult<MutexGuard<'_, State>> {
        match self.0.get().map_err(raise)?.try_lock() {
            Ok(state) => Ok(state),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Err(PyValueError::new_err("the stream is in use by another thread")),
        }
    }
}

impl State {
    fn advance(&mut self, py: Python<'_>) -> PyResult<()> {
        let Self { session, summary, .. } = self;
        let piece = in_steps(py, |stop| {
            // If a step fails or panics, the session is not put back, and the stream has ended.
            let Some(mut taken) = session.take() else { return Ok(None) };
            let piece = taken.get_mut()?.next_piece(stop);
            *summary = taken.get()?.summary();
            if piece.as_ref().err().is_none_or(|error| error.cause == corewise_bindings::Cause::Cancelled) {
                *session = Some(taken);
            }
            piece
        })?;
        if piece.is_none() || self.summary.finish.is_some() {
            self.release();
        }
        let Some(piece) = piece else { return Ok(()) };
        self.tokens.push(piece.token);
        self.logprobs.extend(piece.logprob);
        self.answer.reasoning += &piece.said.reasoning;
        self.answer.text += &piece.said.text;
        self.answer.calls.extend(piece.said.calls);
        let parts = [("reasoning", piece.said.reasoning), ("text", piece.said.text)];
        self.parts.extend(parts.into_iter().filter(|(_, text)| !text.is_empty()));
        Ok(())
    }

    fn next_part(&mut self, py: Python<'_>) -> PyResult<Option<(&'static str, String)>> {
        while self.parts.is_empty() && self.session.is_some() {
            self.advance(py)?;
        }
        Ok(self.parts.pop_front())
    }

    fn release(&mut self) {
        if let Some(session) = self.session.take() {
            self.model.get().swap_idle(Some(session));
        }
    }

    fn calls(&self) -> Value {
        let call = |(index, call): (usize, &corewise_engine::ToolCall)| {
            let arguments = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!(call.arguments));
            let id = format!("call_{}_{index}", self.summary.prompt_tokens);
            json!({"id": id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
        };
        self.answer.calls.iter().enumerate().map(call).collect()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.release();
    }
}

#[pymethods]
impl Stream {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let mut state = self.state()?;
        loop {
            match state.next_part(py)? {
                Some(("reasoning", _)) => {}
                part => return Ok(part.map(|(_, text)| text)),
            }
        }
    }

    fn _next_part(&self, py: Python<'_>) -> PyResult<Option<(&'static str, String)>> {
        self.state()?.next_part(py)
    }

    /// An iterator that also gives the model's thought: each item is ("reasoning", piece) or ("text", piece).
    fn parts<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("builtins")?.call_method1("iter", (this.getattr("_next_part")?, this.py().None()))
    }

    /// Runs to the end, and returns the whole text, with the pieces that were taken before.
    fn text(&self, py: Python<'_>) -> PyResult<String> {
        let mut state = self.state()?;
        while state.next_part(py)?.is_some() {}
        Ok(state.answer.text.clone())
    }

    /// Runs to the end, and returns the assistant's message, to append to the conversation.
    ///
    /// It has "reasoning_content" if the model thought, and "tool_calls" if it called tools.
    fn message<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let mut message = json!({"role": "assistant", "content": self.text(py)?});
        let state = self.state()?;
        if !state.answer.reasoning.is_empty() {
            message["reasoning_content"] = json!(state.answer.reasoning);
        }
        if !state.answer.calls.is_empty() {
            message["tool_calls"] = state.calls();
        }
        from_json(py, message)
    }

    /// Ends the answer where it is, as dropping the stream does.
    fn close(&self) -> PyResult<()> {
        let mut state = self.state()?;
        state.parts.clear();
        state.release();
        Ok(())
    }

    /// "stop", "length" or "tool_calls", once the answer has come to its end, and until then None.
    #[getter]
    fn finish_reason(&self) -> PyResult<Option<&str>> {
        let state = self.state()?;
        let ending = if state.answer.calls.is_empty() { "stop" } else { "tool_calls" };
        Ok(state.summary.finish.map(|_| if state.summary.is_cut_short() { "length" } else { ending }))
    }

    /// The answer's token ids, with the one that ended it.
    #[getter]
    fn tokens(&self) -> PyResult<Vec<u32>> {
        Ok(self.state()?.tokens.clone())
    }

    /// The natural log-probability of each of those, with logprobs=True.
    #[getter]
    fn logprobs(&self) -> PyResult<Vec<f64>> {
        Ok(self.state()?.logprobs.clone())
    }

    /// The length of the prompt, in tokens.
    #[getter]
    fn prompt_tokens(&self) -> PyResult<usize> {
        Ok(self.state()?.summary.prompt_tokens)
    }

    /// How many of the prompt's tokens needed no computing.
    #[getter]
    fn cached_tokens(&self) -> PyResult<usize> {
        Ok(self.state()?.summary.cached_tokens)
    }
}
