//! A fixed set of sequences on the driver, stepped by the caller. Each keeps its state from one request to the next.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use corewise_runtime::Runtime;

use crate::driver::{Caches, Completion, Driver, Goal, History, Reuse, Scoring, StepLimits};
use crate::prefix::{PrefixCache, Scope};
use crate::{Event, Generation, Group, Logprobs, Model, Options, Prompt, Result, Task, Token};

/// Sequences that share steps, on the caller's thread. A [`Session`](crate::Session) is a batch of one.
///
/// Give each sequence its work, then call [`step`](Self::step) until the batch [is idle](Self::is_idle). New work
/// replaces what a sequence has not finished. Methods panic if they are given an index beyond its size.
pub struct Batch {
    driver: Driver,
    /// Each sequence's length when it was last truncated. Windowed or recurrent state may have had to go back further,
    /// to a snapshot. The tokens between still count as held, and the next step computes them again.
    held_lens: Vec<usize>,
    /// What [`next_token`](Self::next_token) has yet to give out; a step's error comes after its tokens. They do not count
    /// as held, so that what an abandoned answer leaves does not depend on speculation.
    untaken: VecDeque<Result<Token>>,
}

impl Batch {
    pub(crate) fn new(model: &Model, sequences: usize) -> Result<Self> {
        Task::Generate.check(model.kind())?;
        let limits = StepLimits::new(model, model.settings.step_tokens);
        let uncached = |model: &Model| PrefixCache::disabled(model.kv_pool());
        let caches = Caches { target: uncached(model), draft: model.draft().map(uncached) };
        let driver = Driver::new(model.clone(), caches, usize::MAX, limits)?;
        let mut batch = Self { driver, held_lens: Vec::new(), untaken: VecDeque::new() };
        batch.resize(sequences);
        Ok(batch)
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        self.driver.model()
    }

    /// Adds empty sequences, or drops the last ones.
    pub fn resize(&mut self, sequences: usize) {
        if !self.untaken.is_empty() {
            self.rewind(0, usize::MAX);
        }
        self.driver.running.truncate(sequences);
        for index in self.driver.running.len()..sequences {
            let history = History::new(self.driver.pool(), Vec::new());
            let mut completion = Completion::new(index, Group::new(), history, Goal::Prefill);
            (completion.persistent, completion.active) = (true, false);
            self.driver.running.push(completion);
        }
        self.held_lens.resize(sequences, 0);
    }

    /// The most tokens in a step, in place of [the model's](crate::ModelBuilder::step_tokens). It is at least 1.
    pub fn set_step_tokens(&mut self, tokens: usize) {
        self.driver.limits = StepLimits::new(self.model(), tokens.max(1));
    }

    /// The tokens that a sequence holds.
    pub fn tokens(&self, sequence: usize) -> &[u32] {
        let History { tokens, cache, .. } = &self.driver.running[sequence].history;
        &tokens[..cache.len().saturating_sub(self.untaken.iter().flatten().count()).max(self.held_lens[sequence])]
    }

    /// Makes a sequence forget all but its first `len` tokens, and its work.
    pub fn truncate(&mut self, sequence: usize, len: usize) {
        self.rewind(sequence, len);
        self.driver.running[sequence].history.source.take_if(|_| len == 0);
    }

    /// Makes the end of a sequence a place that [`truncate`](Self::truncate) goes back to at no cost. Only models with
    /// windowed or recurrent layers need it, and a sequence keeps its last three. Under an attention budget, a cut among
    /// decoded tokens still computes those before it again.
    pub fn snapshot(&mut self, sequence: usize) {
        if !self.untaken.is_empty() {
            self.rewind(sequence, usize::MAX);
        }
        self.driver.running[sequence].history.snapshot();
    }

    /// Has `tokens` appended to a sequence, and if `logits` is set, has the [logits](Self::logits) after them kept. A single
    /// token counts as decoded, where [approximations](crate::Approximations) tell that from a prompt's.
    pub fn feed(&mut self, sequence: usize, tokens: &[u32], logits: bool) -> Result<()> {
        Task::Score.check(self.model().kind())?;
        let held = self.tokens(sequence).len();
        self.model().limits.check(held, tokens)?;
        let completion = self.rewind(sequence, held);
        completion.history.tokens.extend_from_slice(tokens);
        completion.goal = if logits { Goal::Logits(Vec::new()) } else { Goal::Prefill };
        completion.active = true;
        self.driver.decode_from(sequence, (tokens.len() == 1).then_some(held));
        Ok(())
    }

    /// Has each of `tokens` after the first scored, and all but the last appended.
    pub(crate) fn score(&mut self, sequence: usize, tokens: &[u32], as_answer: bool) -> Result<()> {
        let held = self.tokens(sequence).len();
        self.feed(sequence, tokens, false)?;
        self.driver.decode_from(sequence, (as_answer || self.driver.limits.tokens == 1).then_some(held));
        let completion = &mut self.driver.running[sequence];
        completion.history.tokens.pop();
        completion.scoring = Some(Scoring::new(held, tokens, 0));
        completion.active = tokens.len() > 1;
        Ok(())
    }

    /// The scores that have come since the last call.
    pub(crate) fn take_scores(&mut self, sequence: usize) -> Vec<Logprobs> {
        let scoring = self.driver.running[sequence].scoring.as_mut();
        scoring.map(|scoring| std::mem::take(&mut scoring.scores)).unwrap_or_default()
    }

    /// Has a sequence answer `prompt`, which replaces its tokens. Returns how many of the prompt's need no computing.
    pub fn generate(&mut self, sequence: usize, prompt: &Prompt, options: &Options) -> Result<usize> {
        let generation = Generation::new(self.model(), prompt, options)?;
        let last_source = self.generation(sequence).map_or(&[][..], Generation::source);
        if last_source != generation.source() {
            self.truncate(sequence, 0);
        }
        let pairs = self.tokens(sequence).iter().zip(generation.tokens());
        // Logits are not kept, so the last token runs again.
        let common = pairs.take_while(|(held, wanted)| held == wanted).count().min(generation.tokens().len() - 1);
        let common = common.min(self.driver.running[sequence].history.prompt_like());
        let Completion { history, reuse, goal, active, .. } = self.rewind(sequence, common);
        history.tokens.extend_from_slice(&generation.tokens()[common..]);
        if history.pool().needs_snapshots() {
            *reuse = Reuse::of(prompt, Scope::default());
            reuse.snapshot_turns(prompt);
            reuse.snapshot_branch(history.cache.len(), common);
        }
        let cached = if history.source.is_some() { generation.source().len() } else { history.cache.len() };
        *active = generation.finish().is_none();
        *goal = Goal::answer(generation, history.pool());
        let prompt_len = history.tokens.len();
        self.driver.decode_from(sequence, Some(prompt_len));
        Ok(cached)
    }

    /// A sequence's answer, if its last work was to [`generate`](Self::generate) one.
    pub fn generation(&self, sequence: usize) -> Option<&Generation> {
        self.driver.running[sequence].goal.generation()
    }

    /// The logits that [`feed`](Self::feed) asked for, once they have been computed. Otherwise there are none.
    pub fn logits(&self, sequence: usize) -> &[f32] {
        match &self.driver.running[sequence].goal {
            Goal::Logits(logits) => logits,
            _ => &[],
        }
    }

    /// Ends a sequence's answer where it is.
    pub fn cancel(&mut self, sequence: usize) {
        let completion = &mut self.driver.running[sequence];
        completion.active = false;
        if let Goal::Sample(generation) | Goal::Search(generation, _) = &mut completion.goal {
            generation.cancel();
        }
    }

    /// Whether no sequence has work left.
    pub fn is_idle(&self) -> bool {
        self.driver.is_idle()
    }

    /// Runs one step, and gives `emit` each new token with its sequence. A sequence that fails loses its work, and the
    /// error is returned; of several errors, the first.
    pub fn step(&mut self, mut emit: impl FnMut(usize, Token)) -> Result<()> {
        self.driver.step();
        let mut errors = Vec::new();
        for (sequence, event) in self.driver.events.drain(..) {
            match event {
                Event::Token { token, .. } => emit(sequence, token),
                Event::Failed(error) => errors.push(error),
                _ => {}
            }
        }
        errors.truncate(1);
        errors.pop().map_or(Ok(()), |error| Err(Arc::into_inner(error).expect("the other references were dropped")))
    }

    /// In place of [`step`](Self::step), for a batch of one: the answer's next token, after as many steps as that takes.
    ///
    /// `stop` is asked before each step. If it says so there is no token, and a later call goes on from there.
    pub fn next_token(&mut self, mut stop: impl FnMut() -> bool) -> Option<Result<Token>> {
        assert_eq!(self.held_lens.len(), 1, "only a batch of one gives its tokens one at a time");
        while self.untaken.is_empty() && !self.is_idle() && !stop() {
            let mut untaken = std::mem::take(&mut self.untaken);
            let outcome = self.step(|_, token| untaken.push_back(Ok(token)));
            untaken.extend(outcome.err().map(Err));
            self.untaken = untaken;
        }
        self.untaken.pop_front()
    }

    /// Whether [`next_token`](Self::next_token) has no more to give.
    pub fn is_drained(&self) -> bool {
        self.untaken.is_empty() && self.is_idle()
    }

    /// The runtime that takes its steps, for their plans and traces.
    pub fn runtime(&mut self) -> &mut Runtime {
        &mut self.driver.runtime
    }

    /// The same for the steps in which an encoder-decoder reads its sources.
    pub fn source_runtime(&mut self) -> Option<&mut Runtime> {
        self.driver.sources.as_mut().map(|sources| &mut sources.runtime)
    }

    /// Leaves a sequence idle, with at most `len` tokens.
    fn rewind(&mut self, sequence: usize, len: usize) -> &mut Completion {
        let is_cut = len < self.tokens(sequence).len();
        self.held_lens[sequence] = len.min(self.tokens(sequence).len());
        self.untaken.clear();
        let completion = &mut self.driver.running[sequence];
        completion.forgive_draft();
        completion.history.truncate(self.held_lens[sequence]);
        // How far state that was decoded under a budget can go back depends on the last step's drafts.
        if is_cut && len > completion.history.prompt_like() {
            completion.history.forget_decoded();
        }
        (completion.active, completion.scoring, completion.reuse) = (false, None, Reuse::default());
        completion
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("sequences", &self.held_lens.len()).finish_non_exhaustive()
    }
}
