//! What is timed, and the steps that it takes on a model or in the simulator.

use std::fmt;
use std::time::Duration;

use corewise_engine::{Kind, ModelBuilder, Task};
use corewise_graph::{Graph, KvRetention};
use serde::Serialize;

use crate::{Error, Result};

/// The most tokens that a workload may hold, over all its users.
const MAX_TOKENS: usize = 1 << 26;
/// The source that an encoder-decoder answers, if its workload has no depth.
const SOURCE_TOKENS: usize = 128;

/// How a workload's tokens reach the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// As many in each step as its size allows. An encoder, alone or before a decoder, reads whole texts.
    Prefill,
    /// One for each user in each step.
    Decode,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Prefill { "prefill" } else { "decode" })
    }
}

/// Some users who each run the same number of tokens, in shared steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[must_use]
pub struct Workload {
    /// Prefill or decode.
    pub phase: Phase,
    /// The tokens that each user runs.
    pub tokens: usize,
    /// The tokens in each user's KV cache beforehand. For an encoder-decoder, the length of the source.
    pub depth: usize,
    /// The sequences in each step.
    pub users: usize,
    /// The most prompt tokens in a step, though each user always gets one. It is llama.cpp's `-b`.
    pub batch: usize,
}

/// `users` sequences each add `tokens` tokens to the `depth` that they hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    pub(crate) users: usize,
    pub(crate) tokens: usize,
    pub(crate) depth: usize,
    /// The rows of output that each gets.
    pub(crate) outputs: usize,
    /// The tokens that each one's cross-attention reads.
    pub(crate) context: usize,
}

impl Step {
    /// The steps that it takes where a KV limit ends one at each eviction.
    pub(crate) fn cut_for(self, graph: &Graph) -> impl Iterator<Item = Self> {
        let (retention, end, mut next) = (graph.kv_retention(), self.depth + self.tokens, self.depth);
        std::iter::from_fn(move || {
            let room = if let KvRetention::Limited(limit) = retention { limit.room(next) } else { usize::MAX };
            let (depth, tokens) = (next, room.min(end - next));
            next += tokens;
            (tokens > 0).then_some(Self { depth, tokens, outputs: if next == end { self.outputs } else { 0 }, ..self })
        })
    }

    pub(crate) fn rows(self) -> usize {
        self.users * self.tokens
    }

    pub(crate) fn outputs(self) -> usize {
        self.users * self.outputs
    }
}

impl Workload {
    /// One user's prompt of `tokens` tokens.
    pub fn prefill(tokens: usize) -> Self {
        Self { phase: Phase::Prefill, tokens, depth: 0, users: 1, batch: ModelBuilder::STEP_TOKENS }
    }

    /// One user's answer of `tokens` tokens.
    pub fn decode(tokens: usize) -> Self {
        Self { phase: Phase::Decode, ..Self::prefill(tokens) }
    }

    /// Sets [`depth`](field@Self::depth).
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// Sets [`users`](field@Self::users).
    pub fn users(self, users: usize) -> Self {
        Self { users, ..self }
    }

    /// Sets [`batch`](field@Self::batch).
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// What a model of this kind can run of it. An encoder neither decodes nor has a depth. An encoder-decoder decodes
    /// after a source, which has 128 tokens unless a depth is given.
    pub fn for_kind(self, kind: Kind) -> Option<Self> {
        match (kind, self.phase) {
            (Kind::Decoder, _) => Some(self),
            (_, Phase::Prefill) => Some(self.depth(0)),
            _ if Task::of(kind) != Task::Generate => None,
            _ => Some(if self.depth == 0 { self.depth(SOURCE_TOKENS) } else { self }),
        }
    }

    /// The positions that each user ends up with.
    pub fn context(&self) -> usize {
        self.depth.saturating_add(self.tokens)
    }

    /// All users' tokens per second, if it takes `time`.
    pub fn tokens_per_second(&self, time: Duration) -> f64 {
        self.users as f64 * self.tokens as f64 / time.as_secs_f64().max(1e-9)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.tokens == 0 || self.users == 0 || self.batch == 0 {
            return Err(Error::Options("a workload's tokens, users and step size must each be at least 1".into()));
        }
        if self.context().saturating_mul(self.users) > MAX_TOKENS {
            return Err(Error::Options(format!("the workload holds over {MAX_TOKENS} tokens; use fewer")));
        }
        Ok(())
    }

    pub(crate) fn steps(self) -> impl Iterator<Item = Step> {
        let Self { phase, tokens, depth, users, batch } = self;
        let each = if phase == Phase::Decode { 1 } else { (batch / users).max(1) };
        (0..tokens).step_by(each).map(move |done| Step {
            users,
            tokens: each.min(tokens - done),
            depth: depth + done,
            outputs: (phase == Phase::Decode || tokens - done <= each).into(),
            context: 0,
        })
    }

    /// The steps of an encoder, in which each user's text is whole and gives `outputs` rows.
    pub(crate) fn whole_steps(self, outputs: usize) -> impl Iterator<Item = Step> {
        let (Self { tokens, users, .. }, each) = (self, (self.batch / self.tokens).max(1));
        (0..users).step_by(each).map(move |done| Step {
            users: each.min(users - done),
            tokens,
            depth: 0,
            outputs,
            context: 0,
        })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.phase, self.tokens)?;
        if self.depth > 0 {
            write!(f, " after {}", self.depth)?;
        }
        if self.users > 1 {
            write!(f, " for {} users", self.users)?;
        }
        if self.phase == Phase::Prefill && self.batch < self.tokens.saturating_mul(self.users) {
            write!(f, " in steps of {}", self.batch)?;
        }
        Ok(())
    }
}
