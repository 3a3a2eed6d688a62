//! Follows a job's requests through the scheduler, and turns their events into deltas.

use std::iter;
use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use corewise_engine::{AnswerParser, Error, Event, Finish, Group, Logprobs, Part, Request, Ticket, Token, Usage};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::delta::{Delta, Ending, Score, Tally};
use crate::access::Tenant;
use crate::app::App;
use crate::exchange::Context;
use crate::refusal::{Refusal, Result};
use crate::request::{Echo, Job};
use crate::services::Service;

/// What the answers to one prompt start with.
struct Opening {
    echo: Echo,
    characters: usize,
    scores: Arc<Vec<Score>>,
}

/// The state of one answer.
#[derive(Clone, Default)]
struct Answer {
    has_started: bool,
    parser: Option<AnswerParser>,
    /// Its last bytes, as long as there are stop strings to look for.
    tail: Vec<u8>,
    calls: usize,
    last_token: Option<Instant>,
}

pub(super) struct Progress {
    app: Arc<App>,
    service: Arc<Service>,
    /// Each with its prompt's index and its time. An answer is no longer than the context, so this is bounded.
    events: UnboundedReceiver<(usize, Instant, Event)>,
    _tickets: Vec<Ticket>,
    openings: Vec<Opening>,
    /// For each prompt.
    choices: usize,
    answers: Vec<Answer>,
    unfinished: usize,
    unscored: Vec<u32>,
    include_reasoning: bool,
    arrived: Instant,
    stops: Vec<String>,
    tally: Tally,
    /// It follows the delta that was last given out.
    failure: Option<Refusal>,
}

impl Progress {
    /// If one of the job's prompts is refused, the others are cancelled.
    pub(super) fn start(cx: &Context, job: Job, arrived: Instant) -> Result<Self> {
        let ((sender, events), group) = (mpsc::unbounded_channel(), Group::new());
        let (mut tickets, mut openings) = (Vec::new(), Vec::new());
        for (index, (prompt, echo)) in job.prompts.into_iter().enumerate() {
            let mut request = Request::new(prompt, job.options.clone()).choices(job.choices).group(group);
            if let Some(Tenant(key)) = cx.tenant {
                request = request.tenant(&**key);
            }
            if let Some(salt) = &job.cache_salt {
                request = request.cache_salt(salt);
            }
            if let Some(top) = job.logprobs.filter(|_| job.scores_prompts) {
                request = request.score_prompt(top);
            }
            let (sender, log) = (sender.clone(), cx.log.clone());
            let sink = move |event| {
                log.observe(&event);
                _ = sender.send((index, Instant::now(), event));
            };
            tickets.push(cx.service.scheduler.submit_with(request, sink)?);
            openings.push(Opening { characters: echo.text.chars().count(), echo, scores: Arc::default() });
        }
        let answers = vec![Answer { parser: job.parser, ..Answer::default() }; openings.len() * job.choices];
        Ok(Self {
            app: cx.app.clone(),
            events,
            _tickets: tickets,
            openings,
            choices: job.choices,
            unfinished: answers.len(),
            answers,
            unscored: job.unscored,
            include_reasoning: job.include_reasoning,
            arrived,
            service: cx.service.clone(),
            stops: job.stops,
            tally: Tally::default(),
            failure: None,
        })
    }

    /// Of all prompts.
    pub(super) fn choices(&self) -> usize {
        self.answers.len()
    }

    /// Of the answers that have finished. Each prompt counts once.
    pub(super) fn tally(&self) -> Tally {
        self.tally
    }

    /// `None` once every answer has finished.
    pub(super) async fn next(&mut self) -> Result<Option<Delta>> {
        self.failure.take().map_or(Ok(()), Err)?;
        while self.unfinished > 0 {
            let (prompt, time, event) = self.events.recv().await.ok_or(Error::Stopped)?;
            let first = prompt * self.choices;
            let mut delta = match event {
                Event::Prompt { logprobs, .. } => {
                    self.openings[prompt].score(logprobs);
                    continue;
                }
                Event::Token { choice, token, .. } => self.token(first + choice, token, time),
                Event::Finished { choice, finish, usage, .. } => {
                    self.count(usage, choice == 0);
                    self.finish(first + choice, finish)
                }
                Event::Failed(error) => return Err(error.as_ref().into()),
                _ => continue,
            };
            let (answer, opening) = (&mut self.answers[delta.index], &self.openings[prompt]);
            if !answer.has_started {
                (answer.has_started, delta.opens, delta.prompt_scores) = (true, true, opening.scores.clone());
                if !opening.echo.text.is_empty() {
                    delta.parts.insert(0, Part::Text(opening.echo.text.clone()));
                }
            }
            if !self.include_reasoning {
                delta.parts.retain(|part| !matches!(part, Part::Reasoning(_)));
            }
            if let Some(at) = delta.parts.iter().position(|part| *part == Part::CallBroken) {
                delta.parts.truncate(at);
                self.failure = Some(broken_call(delta.ending.take()));
                return Ok(Some(delta));
            }
            delta.earlier_calls = answer.calls;
            answer.calls += delta.calls();
            if !delta.is_empty() {
                return Ok(Some(delta));
            }
        }
        Ok(None)
    }

    fn token(&mut self, index: usize, token: Token, time: Instant) -> Delta {
        let (answer, mut delta) = (&mut self.answers[index], Delta::new(index));
        match answer.last_token.replace(time) {
            Some(last) => self.app.metrics.inter_token.observe((time - last).as_secs_f64()),
            None => self.app.metrics.first_token.observe((time - self.arrived).as_secs_f64()),
        }
        if token.logprobs.is_some() && !self.unscored.contains(&token.id) {
            let offset = self.openings[index / self.choices].characters + token.offset;
            delta.scores.push(Score { token: token.id, offset, logprobs: token.logprobs });
        }
        if let Some(longest) = self.stops.iter().map(String::len).max() {
            answer.tail.drain(..answer.tail.len().saturating_sub(longest));
            answer.tail.extend(self.service.model().tokenizer().token_bytes(token.id));
        }
        match &mut answer.parser {
            Some(parser) => {
                let was_thinking = parser.is_thinking();
                delta.parts = parser.push(&token.text);
                self.tally.reasoning_tokens += usize::from(was_thinking || parser.is_thinking());
            }
            None => delta.parts.extend((!token.text.is_empty()).then_some(Part::Text(token.text))),
        }
        delta
    }

    fn finish(&mut self, index: usize, finish: Finish) -> Delta {
        let (answer, mut delta) = (&mut self.answers[index], Delta::new(index));
        if let Some(parser) = answer.parser.take() {
            delta.parts = parser.finish();
        }
        delta.ending = Some(match finish {
            Finish::MaxTokens => Ending::MaxTokens,
            Finish::ContextFull => Ending::ContextFull,
            _ if answer.calls + delta.calls() > 0 => Ending::Calls,
            Finish::StopString => first_stop(&self.stops, &answer.tail).map_or(Ending::Stop, Ending::StopString),
            _ => Ending::Stop,
        });
        self.unfinished -= 1;
        delta
    }

    fn count(&mut self, usage: Usage, with_prompt: bool) {
        self.tally.usage.answer_tokens += usage.answer_tokens;
        if with_prompt {
            self.tally.usage.prompt_tokens += usage.prompt_tokens;
            self.tally.usage.cached_tokens += usage.cached_tokens;
            self.app.metrics.queue.observe(usage.queued.as_secs_f64());
        }
    }
}

/// The one that `tail` completes first; of two that end together, the longer.
fn first_stop(stops: &[String], tail: &[u8]) -> Option<String> {
    let tail = String::from_utf8_lossy(tail);
    let found = stops.iter().filter(|stop| !stop.is_empty()).filter_map(|stop| Some((tail.find(stop)?, stop)));
    found.min_by_key(|&(start, stop)| (start + stop.len(), start)).map(|(_, stop)| stop.clone())
}

/// Some clients mend half a call's JSON and run it. Only an error keeps them all from that.
fn broken_call(ending: Option<Ending>) -> Refusal {
    let cause = match ending {
        Some(Ending::MaxTokens) => "the answer reached its token limit",
        Some(Ending::ContextFull) => "the context filled up",
        _ => "the model did not finish it in good form",
    };
    let message = format!("a tool call began to stream, but {cause}; it must not be run");
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, message).code("broken_tool_call")
}

impl Opening {
    /// `logprobs` are those of each token after the first.
    fn score(&mut self, logprobs: Vec<Logprobs>) {
        let scores = self.echo.tokens.iter().zip(iter::once(None).chain(logprobs.into_iter().map(Some)));
        self.scores = Arc::new(scores.map(|(&(token, offset), logprobs)| Score { token, offset, logprobs }).collect());
    }
}
