//! Follows a job's requests through the scheduler, and turns their events into deltas.

use std::iter;
use std::sync::Arc;
use std::time::Instant;

use corewise_engine::{Error, Event, Finish, Group, Logprobs, Request, Ticket, Token, Usage};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::delta::{Delta, Ending, Score};
use crate::access::Tenant;
use crate::app::App;
use crate::exchange::Context;
use crate::parse::Parser;
use crate::refusal::Result;
use crate::request::{Echo, Job};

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
    parser: Option<Parser>,
    calls: usize,
    last_token: Option<Instant>,
}

pub(super) struct Progress {
    app: Arc<App>,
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
    usage: Usage,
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
            usage: Usage::default(),
        })
    }

    /// Of all prompts.
    pub(super) fn choices(&self) -> usize {
        self.answers.len()
    }

    /// Of the answers that have finished. Each prompt counts once.
    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    /// `None` once every answer has finished.
    pub(super) async fn next(&mut self) -> Result<Option<Delta>> {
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
                delta.parts.text.insert_str(0, &opening.echo.text);
            }
            if !self.include_reasoning {
                delta.parts.reasoning.clear();
            }
            delta.earlier_calls = answer.calls;
            answer.calls += delta.parts.calls.len();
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
        match &mut answer.parser {
            Some(parser) => parser.push(&token.text, &mut delta.parts),
            None => delta.parts.text = token.text,
        }
        delta
    }

    fn finish(&mut self, index: usize, finish: Finish) -> Delta {
        let (answer, mut delta) = (&mut self.answers[index], Delta::new(index));
        if let Some(parser) = answer.parser.take() {
            parser.finish(&mut delta.parts);
        }
        delta.ending = Some(match finish {
            Finish::MaxTokens | Finish::ContextFull => Ending::Length,
            _ if answer.calls + delta.parts.calls.len() > 0 => Ending::Calls,
            _ => Ending::Stop,
        });
        self.unfinished -= 1;
        delta
    }

    fn count(&mut self, usage: Usage, with_prompt: bool) {
        self.usage.answer_tokens += usage.answer_tokens;
        if with_prompt {
            self.usage.prompt_tokens += usage.prompt_tokens;
            self.usage.cached_tokens += usage.cached_tokens;
            self.app.metrics.queue.observe(usage.queued.as_secs_f64());
        }
    }
}

impl Opening {
    /// `logprobs` are those of each token after the first.
    fn score(&mut self, logprobs: Vec<Logprobs>) {
        let scores = self.echo.tokens.iter().zip(iter::once(None).chain(logprobs.into_iter().map(Some)));
        self.scores = Arc::new(scores.map(|(&(token, offset), logprobs)| Score { token, offset, logprobs }).collect());
    }
}
