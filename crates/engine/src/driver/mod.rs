//! The one driver of generation. It owns the requests and has no thread: each call of [`Driver::step`] admits, allots
//! tokens, drafts, runs the model, samples and rolls back.
//!
//! A [`Batch`](crate::Batch), and so a session and `corewise bench`, calls it for a fixed set of sequences, which it
//! puts straight into `running`, with the prefix cache off. A [`Scheduler`](crate::Scheduler) calls it from a thread, and
//! submits whatever its queue brings.

mod admission;
mod allot;
mod completion;
mod history;
mod reuse;
mod scoring;
mod sources;
mod speculation;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use allot::StepLimits;
use allot::allot;
pub(crate) use completion::{Completion, Goal};
use corewise_kernels::PAGE_POSITIONS;
use corewise_runtime::{KvPool, Runtime, Sequence};
pub(crate) use history::History;
pub(crate) use reuse::Reuse;
pub(crate) use scoring::Scoring;
use sources::Sources;
use speculation::Speculation;

use crate::diagnosis::diagnose;
use crate::prefix::PrefixCache;
use crate::seq2seq::with_source;
use crate::{Error, Event, Model, Result, Stats};

/// Tells the requests of one driver apart.
pub(crate) type RequestId = usize;
/// What has happened to requests, in order.
pub(crate) type Events = Vec<(RequestId, Event)>;

/// Where a model keeps its sequences' state, and where its draft model does.
pub(crate) struct Caches {
    pub(crate) target: PrefixCache,
    pub(crate) draft: Option<PrefixCache>,
}

pub(crate) struct Driver {
    model: Model,
    pub(crate) runtime: Runtime,
    prefixes: PrefixCache,
    pub(crate) limits: StepLimits,
    /// Oldest first.
    pub(crate) running: Vec<Completion>,
    /// These hold no pages.
    waiting: VecDeque<Completion>,
    /// An encoder-decoder's encoder.
    pub(crate) sources: Option<Sources>,
    speculation: Speculation,
    stats: Stats,
    pub(crate) events: Events,
}

impl Driver {
    /// All its sequences together may take `budget` bytes.
    pub(crate) fn new(model: Model, caches: Caches, budget: usize, limits: StepLimits) -> Result<Self> {
        let (prefixes, speculation) = (caches.target, Speculation::new(&model, caches.draft)?);
        let (runtime, sources) = (model.runtime()?, Sources::of(&model, prefixes.pool(), budget)?);
        let (running, waiting, stats, events) = Default::default();
        Ok(Self { model, runtime, prefixes, limits, running, waiting, sources, speculation, stats, events })
    }

    pub(crate) fn model(&self) -> &Model {
        &self.model
    }

    pub(crate) fn pool(&self) -> &KvPool {
        self.prefixes.pool()
    }

    /// Has the tokens of a running sequence decoded from `position` on, or none of them.
    pub(crate) fn decode_from(&mut self, sequence: usize, position: Option<usize>) {
        self.running[sequence].history.decode_from(&self.model, position);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && !self.running.iter().any(|completion| completion.active)
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = Stats { running: self.running.len(), waiting: self.waiting.len(), ..self.stats };
        self.prefixes.report(&mut stats);
        stats
    }

    /// Runs one step, if there is work for one. Reading an encoder-decoder's sources is a step of its own.
    pub(crate) fn step(&mut self) {
        self.admit();
        let (running, events, stats) = (&mut self.running, &mut self.events, &mut self.stats);
        let ran_encoder = self.sources.as_mut().is_some_and(|sources| sources.read(running, events, stats));
        if !ran_encoder {
            if let Some(room) = allot(&mut self.running, self.limits) {
                self.speculation.draft(&mut self.running, room, self.limits.chunk.min(self.limits.tokens));
            }
            self.reserve();
            let before = self.stats.answer_tokens;
            let ran = self.run();
            self.speculation.observe(ran, (self.stats.answer_tokens - before) as usize);
        }
        self.retire();
    }

    /// Runs the tokens that were allotted, and gives each sequence its logits. Returns the rows and the model's time, unless
    /// it had none or failed.
    fn run(&mut self) -> Option<(usize, Duration)> {
        let mut fed: Vec<_> = self.running.iter_mut().filter(|completion| completion.rows() > 0).collect();
        if fed.is_empty() {
            return None;
        }
        let tokens: usize = fed.iter().map(|completion| completion.rows()).sum();
        self.stats.steps += 1;
        self.stats.step_tokens += tokens as u64;
        let outputs: Vec<usize> = fed.iter().map(|completion| completion.outputs()).collect();
        let (mut inputs, mut owners) = (Vec::with_capacity(fed.len()), Vec::with_capacity(fed.len()));
        for (index, completion) in fed.iter_mut().enumerate() {
            completion.add_inputs(&mut inputs);
            owners.resize(inputs.len(), index);
        }
        // Compiling is no part of a step's cost. If it fails, so does the step.
        let _ = self.runtime.plan(tokens, outputs.iter().sum());
        let start = Instant::now();
        let logits = match self.runtime.step(&mut inputs) {
            Ok(logits) => logits,
            Err(error) => {
                // A failed step advances no cache, so those that are not at fault simply run again.
                let at_fault = match error {
                    corewise_runtime::Error::KvRange { sequence, .. } if fed[owners[sequence]].drafted > 0 => {
                        fed[owners[sequence]].skips_draft = true;
                        return None;
                    }
                    corewise_runtime::Error::KvRange { sequence, .. } => &mut fed[owners[sequence]..=owners[sequence]],
                    _ => &mut fed,
                };
                let error = Arc::new(Error::from(error));
                at_fault.iter_mut().for_each(|completion| completion.fail(error.clone(), &mut self.events));
                return None;
            }
        };
        let time = start.elapsed();
        let mut rows = (0..logits.rows()).map(|row| logits.row(row));
        for (completion, outputs) in fed.into_iter().zip(outputs) {
            cache_prompt(completion, &mut self.prefixes);
            let rows: Vec<_> = rows.by_ref().take(outputs).collect();
            match completion.advance(&rows, &mut self.events, &mut self.stats) {
                Ok(forks) => forks.into_iter().rev().for_each(|fork| self.waiting.push_front(fork)),
                Err(error) => {
                    let replay = |runtime: &mut Runtime| replay(&self.model, runtime, &completion.history);
                    let error = diagnose(&self.model, error, replay);
                    completion.fail(Arc::new(error), &mut self.events);
                }
            }
        }
        Some((tokens, time))
    }
}

/// Keeps as much of a prompt as has been read. Its last page waits for the end, since a shared page must be copied.
fn cache_prompt(completion: &mut Completion, prefixes: &mut PrefixCache) {
    if !completion.is_in_prompt() {
        return;
    }
    let Completion { history, reuse, .. } = completion;
    let held = history.cache.len();
    if reuse.snapshots.binary_search(&held).is_err() {
        let len = if history.pending().is_empty() { held } else { held - held % PAGE_POSITIONS };
        prefixes.share(reuse.scope, &history.tokens[..len], &reuse.ends, &history.cache);
    } else if completion.persistent {
        history.snapshot();
    } else {
        prefixes.share_whole(reuse.scope, &history.tokens[..held], &reuse.ends, &history.cache);
    }
}

/// Computes the tokens of `history` again, from nothing.
fn replay(model: &Model, runtime: &mut Runtime, history: &History) -> Result<(), corewise_runtime::Error> {
    let mut cache = model.kv_pool().cache();
    let mut rest = &history.tokens[..];
    while !rest.is_empty() {
        let tokens;
        (tokens, rest) = rest.split_at(rest.len().min(model.settings.step_tokens).min(cache.room()));
        cache.reserve(tokens.len())?;
        let sequence = Sequence::new(&mut cache, tokens).decodes_from(history.decodes_from);
        runtime.step(&mut [with_source(sequence, history.source.as_ref())])?;
    }
    Ok(())
}
