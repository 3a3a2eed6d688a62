//! Answers a job, whole or as server-sent events. Both are made of the same deltas, so they cannot disagree.
//!
//! When a client leaves, its future or stream is dropped, and with it the tickets that keep its requests alive.

mod anthropic;
mod blocks;
mod delta;
mod logprobs;
mod progress;
mod responses;
mod shape;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use anthropic::Anthropic;
use axum::http::header;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use corewise_engine::{Error, Task};
use delta::{Delta, Tally};
use futures_util::{Stream, StreamExt, stream};
use progress::Progress;
pub(crate) use responses::Responses;
use serde_json::Value;
pub(crate) use shape::Shape;

use crate::app::App;
use crate::exchange::{Context, Exchange};
use crate::refusal::{Refusal, Result};
use crate::request::Job;

/// JSON of about this size is written on the HTTP thread, in less time than a step takes.
const SMALL_BYTES: usize = 32 << 10;

/// Writes one response. A stream is `begin`, `more` for each delta, and then `end` or `fail`.
pub(crate) trait Protocol: Send + 'static {
    fn new(cx: &Context, job: &Job, request: &Value) -> Self;
    /// From each answer as one delta.
    fn whole(&mut self, answers: Vec<Delta>, tally: Tally) -> String;
    fn begin(&mut self) -> Vec<Event>;
    fn more(&mut self, delta: Delta) -> Vec<Event>;
    fn end(&mut self, tally: Tally) -> Vec<Event>;
    /// The status has been sent by then, so the error is an event.
    fn fail(&mut self, refusal: &Refusal) -> Vec<Event>;
    /// About how much it writes of its own accord, besides the deltas that it is given.
    fn own_bytes(&self) -> usize {
        0
    }
}

pub(crate) async fn answer<P: Protocol>(
    exchange: Exchange,
    read: fn(&Context, &Value) -> Result<Job>,
) -> Result<Response> {
    let (arrived, app) = (Instant::now(), exchange.app.clone());
    let read = move |cx: &Context, object: &Value| {
        Task::Generate.check(cx.model().kind())?;
        let job = read(cx, object)?;
        Ok((P::new(cx, &job, object), job))
    };
    let start = move |cx: &Context, (protocol, mut job): (P, Job)| {
        if let Some((param, grammar)) = job.grammar.take() {
            job.options = job.options.grammar(cx.model(), &grammar).map_err(|error| match error {
                Error::Constraint(_) => Refusal::invalid(param, error),
                error => error.into(),
            })?;
            cx.check_cancelled()?;
        }
        Ok((protocol, job.stream, Progress::start(cx, job, arrived)?))
    };
    let (protocol, streams, progress) = exchange.prepare_then(read, |(_, job)| job.grammar.is_some(), start).await?;
    if !streams {
        let body = whole(&app, protocol, progress).await?;
        return Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response());
    }
    let keep_alive = KeepAlive::new().interval(app.options.keep_alive).text("keep-alive");
    let events = events(app, protocol, progress).map(Ok::<_, Infallible>);
    // nginx would otherwise hold the events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(keep_alive)).into_response())
}

async fn whole(app: &App, mut protocol: impl Protocol, mut progress: Progress) -> Result<String> {
    let mut answers: Vec<Delta> = (0..progress.choices()).map(Delta::new).collect();
    while let Some(delta) = progress.next().await? {
        let index = delta.index;
        answers[index].append(delta);
    }
    let (bytes, tally) = (answers.iter().map(Delta::estimated_bytes).sum::<usize>(), progress.tally());
    write(app, bytes + protocol.own_bytes(), move || protocol.whole(answers, tally)).await
}

fn events<P: Protocol>(app: Arc<App>, protocol: P, progress: Progress) -> impl Stream<Item = Event> {
    let batches = stream::unfold(Some((app, protocol, progress, false)), |state| async {
        let (app, mut protocol, mut progress, has_begun) = state?;
        let next = if has_begun { Some(progress.next().await) } else { None };
        let (bytes, goes_on) = match &next {
            Some(Ok(Some(delta))) => (delta.estimated_bytes(), true),
            other => (protocol.own_bytes(), other.is_none()),
        };
        let tally = progress.tally();
        let work = move || {
            let events = match next {
                None => protocol.begin(),
                Some(Ok(Some(delta))) => protocol.more(delta),
                Some(Ok(None)) => protocol.end(tally),
                Some(Err(refusal)) => protocol.fail(&refusal),
            };
            (events, protocol)
        };
        let (events, protocol) = write(&app, bytes, work).await.ok()?;
        Some((stream::iter(events), goes_on.then_some((app, protocol, progress, true))))
    });
    batches.flatten()
}

/// Large answers are written, and freed, on another thread.
async fn write<T: Send + 'static>(app: &App, bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if bytes <= SMALL_BYTES { Ok(work()) } else { app.queue.write(work).await }
}

/// An event that is named after its `type`.
fn named(data: &Value) -> Event {
    Event::default().event(data["type"].as_str().unwrap_or_default()).data(data.to_string())
}
