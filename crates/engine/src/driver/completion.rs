//! One sequence that the driver works on, and what it makes of its rows of logits.
//!
//! Invariant: while it is active, it has a pending token or a live beam.

use std::sync::Arc;
use std::time::{Duration, Instant};

use corewise_runtime::{KvPool, MAX_DRAFTS, Sequence};

use super::speculation::DraftState;
use super::{Events, History, RequestId, Reuse, Scoring};
use crate::prefix::Query;
use crate::seq2seq::{Search, with_source};
use crate::{Error, Event, Generation, Group, Result, Stats, Usage};

/// What a sequence's tokens are read for.
pub(crate) enum Goal {
    /// Only for their state, or for their scores.
    Prefill,
    /// For the logits after the last one, which are copied here.
    Logits(Vec<f32>),
    Sample(Box<Generation>),
    /// The beams have caches of their own.
    Search(Box<Generation>, Box<Search>),
}

impl Goal {
    pub(crate) fn answer(generation: Generation, pool: &KvPool) -> Self {
        match generation.search(pool.cache()) {
            Some(search) => Self::Search(Box::new(generation), Box::new(search)),
            None => Self::Sample(Box::new(generation)),
        }
    }

    pub(crate) fn generation(&self) -> Option<&Generation> {
        match self {
            Self::Prefill | Self::Logits(_) => None,
            Self::Sample(generation) | Self::Search(generation, _) => Some(generation),
        }
    }
}

pub(crate) struct Completion {
    pub(super) request: RequestId,
    pub(super) group: Group,
    choice: usize,
    /// How many other choices it stands for, until the prompt has been read.
    pub(crate) forks: usize,
    pub(crate) history: History,
    pub(crate) goal: Goal,
    pub(crate) scoring: Option<Scoring>,
    pub(crate) reuse: Reuse,
    /// Whether it keeps its place and its state when its goal is met, as a session's does.
    pub(crate) persistent: bool,
    pub(crate) active: bool,
    pub(super) has_failed: bool,
    /// Its tokens in the coming step. The last `drafted` are draft tokens.
    pub(super) feed: Vec<u32>,
    pub(super) drafted: usize,
    /// Whether its last step failed with draft tokens, which may have been the cause.
    pub(super) skips_draft: bool,
    pub(super) draft: Option<Box<DraftState>>,
    /// How many of the prompt's tokens it has computed.
    computed: usize,
    arrived: Instant,
    queued: Option<Duration>,
}

impl Completion {
    pub(crate) fn new(request: RequestId, group: Group, history: History, goal: Goal) -> Self {
        Self {
            request,
            group,
            choice: 0,
            forks: 0,
            history,
            goal,
            scoring: None,
            reuse: Reuse::default(),
            persistent: false,
            active: true,
            has_failed: false,
            feed: Vec::new(),
            drafted: 0,
            skips_draft: false,
            draft: None,
            computed: 0,
            arrived: Instant::now(),
            queued: None,
        }
    }

    /// What a cache may supply. Logits are not cached, so the last token must run, and so must each that is scored.
    pub(super) fn query(&self) -> Query<'_> {
        let (tokens, Reuse { scope, own, .. }) = (&self.history.tokens[..], &self.reuse);
        let most = self.scoring.as_ref().and_then(Scoring::next).unwrap_or(tokens.len() - 1);
        Query { scope: *scope, tokens, own: *own, most: most.min(self.history.prompt_like()) }
    }

    pub(super) fn start(&mut self) {
        self.queued.get_or_insert_with(|| self.arrived.elapsed());
    }

    /// Lets go of what the prefix cache cannot keep for it: an encoder-decoder's source, and its beams.
    pub(super) fn start_over(&mut self) {
        self.history.source = None;
        if let Goal::Search(generation, _) = &self.goal {
            self.goal = Goal::answer(Generation::clone(generation), self.history.pool());
        }
    }

    /// Whether it has yet to draw the first token of an answer.
    pub(super) fn is_in_prompt(&self) -> bool {
        self.goal.generation().is_some_and(|generation| generation.answer().is_empty())
    }

    /// What an encoder-decoder's encoder must read before it can go on.
    pub(super) fn unread_source(&self) -> Option<&[u32]> {
        let source = self.goal.generation()?.source();
        (self.active && self.history.source.is_none() && !source.is_empty()).then_some(source)
    }

    /// Adds up to `most` pending tokens to its feed, but none beyond its next snapshot or eviction, and counts them.
    pub(super) fn take(&mut self, most: usize) -> usize {
        let History { tokens, cache, .. } = &self.history;
        let end = self.reuse.next_snapshot(cache.len()).map_or(tokens.len(), |at| at.min(tokens.len()));
        let end = end.min(cache.len().saturating_add(cache.room()));
        let untaken = &tokens[cache.len() + self.feed.len()..end];
        let taken = &untaken[..most.min(untaken.len())];
        self.feed.extend_from_slice(taken);
        taken.len()
    }

    /// The most draft tokens that the coming step may add to its feed. A prompt's step has none, so that the state at the
    /// prompt's end can be kept.
    pub(super) fn draft_room(&mut self) -> usize {
        let Goal::Sample(generation) = &self.goal else { return 0 };
        if self.feed.is_empty() || self.is_in_prompt() || std::mem::take(&mut self.skips_draft) {
            return 0;
        }
        generation.draft_room().min(self.history.pool().max_drafts())
    }

    /// Gives the draft model another try at its next answer.
    pub(crate) fn forgive_draft(&mut self) {
        self.draft.take_if(|draft| draft.has_failed);
    }

    pub(super) fn add_draft(&mut self, draft: impl ExactSizeIterator<Item = u32>) {
        self.drafted = draft.len();
        self.feed.extend(draft);
    }

    pub(super) fn drop_draft(&mut self) {
        self.feed.truncate(self.feed.len() - std::mem::take(&mut self.drafted));
    }

    /// Its rows in the coming step.
    pub(super) fn rows(&self) -> usize {
        match &self.goal {
            _ if !self.active => 0,
            Goal::Search(_, search) => search.rows(),
            _ => self.feed.len(),
        }
    }

    /// How many of those give logits. They are the last ones.
    pub(super) fn outputs(&self) -> usize {
        let first_with_logits = match &self.goal {
            Goal::Search(_, search) => return search.rows(),
            Goal::Prefill => usize::MAX,
            Goal::Logits(_) | Goal::Sample(_) => self.history.tokens.len() - 1,
        };
        let first = self.scoring.as_ref().and_then(Scoring::next).unwrap_or(first_with_logits);
        (self.history.cache.len() + self.feed.len()).saturating_sub(first)
    }

    /// Adds its part of the coming step.
    pub(super) fn add_inputs<'a>(&'a mut self, inputs: &mut Vec<Sequence<'a>>) {
        let outputs = self.outputs();
        let History { cache, source, decodes_from, .. } = &mut self.history;
        match &mut self.goal {
            Goal::Search(_, search) => inputs.extend(search.inputs(source.as_ref())),
            _ => {
                let drafts = self.drafted.min(MAX_DRAFTS);
                inputs.push(with_source(
                    Sequence::new(cache, &self.feed).outputs(outputs).drafts(drafts).decodes_from(*decodes_from),
                    source.as_ref(),
                ));
            }
        }
    }

    /// Takes its rows of a step that has run, and returns the choices that now go their own way.
    pub(super) fn advance(&mut self, rows: &[&[f32]], events: &mut Events, stats: &mut Stats) -> Result<Vec<Self>> {
        // An encoder-decoder's prompt was counted with its source.
        let in_prefill = self.is_in_prompt() && self.history.source.is_none();
        if in_prefill {
            self.computed += self.feed.len();
        }
        if let Some(scoring) = &mut self.scoring {
            scoring.advance(rows)?;
        }
        // The row after its last token, then those after its draft tokens.
        let is_prefilled = self.history.cache.len() >= self.history.tokens.len();
        let continuing = &rows[rows.len().saturating_sub(1 + self.drafted)..];
        match &mut self.goal {
            Goal::Search(generation, search) => {
                let answer = search.advance(rows)?.unwrap_or_default();
                generation.adopt(&answer, |token| events.push((self.request, Event::Token { choice: 0, token })));
                stats.answer_tokens += generation.answer().len() as u64;
                self.announce_finish(events);
            }
            _ if !is_prefilled => {}
            Goal::Prefill => self.active = false,
            Goal::Logits(logits) => {
                continuing[0].clone_into(logits);
                self.active = false;
            }
            Goal::Sample(_) => {
                if in_prefill {
                    let usage = self.usage();
                    stats.prompt_tokens += usage.prompt_tokens as u64;
                    stats.cached_tokens += usage.cached_tokens as u64;
                }
                if let Some(Scoring { scores, .. }) = self.scoring.take() {
                    events.push((self.request, Event::Prompt { logprobs: scores }));
                }
                let mut forks = self.fork_choices();
                self.sample(continuing, events, stats)?;
                forks.iter_mut().try_for_each(|fork| fork.sample(continuing, events, stats))?;
                forks.retain(|fork| fork.active);
                return Ok(forks);
            }
        }
        Ok(Vec::new())
    }

    /// The other choices. They start with no pages, and find the prompt's in the prefix cache.
    pub(super) fn fork_choices(&mut self) -> Vec<Self> {
        let Goal::Sample(generation) = &self.goal else { return Vec::new() };
        let forks = (1..=std::mem::take(&mut self.forks)).map(|choice| {
            let history = self.history.fork();
            let fork = Self::new(self.request, self.group, history, Goal::Sample(Box::new(generation.fork(choice))));
            Self { choice, reuse: self.reuse.clone(), computed: self.computed, queued: self.queued, ..fork }
        });
        forks.collect()
    }

    /// Ends it, if its answer has ended.
    pub(super) fn announce_finish(&mut self, events: &mut Events) {
        if let Some(finish) = self.goal.generation().and_then(Generation::finish) {
            self.active = false;
            self.reuse.ends.push(self.history.cache.len());
            events.push((self.request, Event::Finished { choice: self.choice, finish, usage: self.usage() }));
        }
    }

    pub(super) fn fail(&mut self, error: Arc<Error>, events: &mut Events) {
        (self.active, self.has_failed) = (false, true);
        events.push((self.request, Event::Failed(error)));
    }

    /// Draws tokens for as long as they are the drafted ones, and rolls the cache back over the rest of the draft.
    fn sample(&mut self, rows: &[&[f32]], events: &mut Events, stats: &mut Stats) -> Result<()> {
        let Goal::Sample(generation) = &mut self.goal else { return Ok(()) };
        let (draft, choice) = (&self.feed[self.feed.len() - self.drafted..], self.choice);
        let emit = |token| events.push((self.request, Event::Token { choice, token }));
        let (drafted, accepted) = (generation.drafted_tokens(), generation.accepted_tokens());
        let outcome = generation.advance_along(draft, rows, emit);
        let gained = &generation.tokens()[self.history.tokens.len()..];
        stats.answer_tokens += gained.len() as u64;
        stats.drafted_tokens += (generation.drafted_tokens() - drafted) as u64;
        stats.accepted_tokens += (generation.accepted_tokens() - accepted) as u64;
        self.history.tokens.extend_from_slice(gained);
        if self.drafted > 0 {
            self.history.roll_back(self.history.tokens.len() - 1);
        }
        outcome.map(|()| self.announce_finish(events))
    }

    fn usage(&self) -> Usage {
        let lengths = |generation: &Generation| (generation.prompt_tokens(), generation.answer().len());
        let (prompt_tokens, answer_tokens) = self.goal.generation().map_or((0, 0), lengths);
        let cached_tokens = if self.computed == 0 { 0 } else { prompt_tokens.saturating_sub(self.computed) };
        Usage { prompt_tokens, cached_tokens, answer_tokens, queued: self.queued.unwrap_or_default() }
    }
}
