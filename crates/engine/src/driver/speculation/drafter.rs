//! A draft model: its state for each sequence, and whether it is worth running for one.
//!
//! It reads a sequence only when it is about to guess, so a model that is of no use, or has no rows to fill, costs nothing.

use std::ops::RangeInclusive;

use corewise_runtime::Runtime;

use super::acceptance::{Acceptance, Class};
use super::costs::{Costs, MANY_ROWS};
use super::rounds::{Run, run_rounds};
use super::{Proposal, running_odds};
use crate::driver::{Completion, Goal, History};
use crate::prefix::{PrefixCache, Query};
use crate::{Model, Result};

/// A guess of prompt lookup that is this likely is taken as it is, and the model goes on from there.
const TRUSTED: f32 = 0.8;
/// An answer is taken to go on for as long again, and for at least this many tokens. Catching up has to pay within that.
const HORIZON: usize = 160;
/// A model that has guessed badly rests for so many steps before it is tried again, and four times as long after each
/// trial that fails. It has to read all that it has missed, so trials must be rare.
const RESTS: RangeInclusive<usize> = 32..=8192;

pub(super) struct Drafter {
    pub(super) model: Model,
    pub(super) runtime: Runtime,
    pub(super) prefixes: PrefixCache,
    /// The latest of any sequence, with which a new one starts.
    acceptance: Acceptance,
    /// The steps that it has sat out for its bad guesses, and after how many it gets a trial.
    rested: usize,
    rest: usize,
}

/// What the draft model holds of one sequence.
pub(in crate::driver) struct DraftState {
    /// It ends in the last step's guesses.
    pub(super) history: History,
    pub(super) acceptance: Acceptance,
    /// Those of the guesses that the model made itself.
    pub(super) classes: Vec<Class>,
    /// Whether the model has failed on it, or found no memory.
    pub(in crate::driver) has_failed: bool,
}

impl Drafter {
    pub(super) fn new(model: &Model, prefixes: PrefixCache) -> Result<Self> {
        let (runtime, acceptance, rest) = (model.runtime()?, Acceptance::default(), *RESTS.start());
        Ok(Self { model: model.clone(), runtime, prefixes, acceptance, rested: 0, rest })
    }

    /// Adds the model's guesses to those of `proposals` that gain by it, and returns what that has cost.
    pub(super) fn extend(
        &mut self,
        proposals: &mut [Proposal<'_>],
        costs: &mut Costs,
        users: usize,
        room: usize,
        chunk: usize,
    ) -> f32 {
        let (token, mut runs) = (costs.token(users), Vec::new());
        let share = costs.draft(proposals.len()) / proposals.len() as f32;
        let mut is_resting = false;
        for Proposal { completion, room, guesses } in proposals {
            self.follow(completion);
            let Completion { goal: Goal::Sample(generation), draft: Some(state), .. } = &mut **completion else {
                continue;
            };
            let trusted = guesses.iter().take_while(|guess| guess.odds >= TRUSTED).count();
            let room = (*room).min(self.model.context_length().saturating_sub(generation.tokens().len()));
            let room = room.min(state.acceptance.window.saturating_add(trusted));
            if state.has_failed || trusted >= room {
                continue;
            }
            let (odds, row) = (running_odds(&guesses[..trusted]).last().unwrap_or(1.0), costs.row(users + trusted));
            let lag = state.history.pending().len();
            let reading = if lag > MANY_ROWS { costs.draft(lag) } else { 0.0 };
            let horizon = generation.answer().len().max(HORIZON).min(generation.tokens_left()) as f32;
            let pays =
                |acceptance: Acceptance| (acceptance.expected_saving(odds * token, row) - share) * horizon > reading;
            if !pays(state.acceptance) {
                let is_hopeful = pays(Acceptance::default());
                is_resting |= is_hopeful;
                if !is_hopeful || self.rested < self.rest {
                    continue;
                }
                if lag <= chunk {
                    (self.rested, self.rest) = (0, (4 * self.rest).min(*RESTS.end()));
                }
            }
            runs.extend(Run::new(state, generation, guesses, trusted, room));
        }
        self.rested += usize::from(is_resting);
        run_rounds(self, runs, costs, users, room, chunk)
    }

    /// Learns from the last guesses, and gives the model's history the sequence's own tokens in their place.
    fn follow(&mut self, completion: &mut Completion) {
        let tokens = &completion.history.tokens;
        let state = completion.draft.get_or_insert_with(|| {
            let mut history = History::new(self.prefixes.pool(), tokens.clone());
            let query =
                Query { scope: completion.reuse.scope, tokens, own: completion.reuse.own, most: tokens.len() - 1 };
            if let (_, Some(cache)) = self.prefixes.recall(query, &history.cache) {
                history.cache = cache;
            }
            Box::new(DraftState { history, acceptance: self.acceptance, classes: Vec::new(), has_failed: false })
        });
        let (common, first_guess) = (state.common_len(tokens), state.history.tokens.len() - state.classes.len());
        state.acceptance.age();
        for (position, class) in (first_guess..tokens.len().min(common + 1)).zip(state.classes.drain(..)) {
            state.acceptance.observe(class, position < common);
            self.acceptance = state.acceptance;
            if position < common {
                // A trial goes on for as long as it hits.
                self.rest = (self.rest / 2).max(*RESTS.start());
                self.rested = self.rest;
            }
        }
        // Logits are not kept, so the last token is always pending.
        state.history.truncate(common.min(tokens.len() - 1));
        state.history.tokens.extend_from_slice(&tokens[state.history.tokens.len()..]);
    }

    /// Keeps what it has read of a sequence for the next turn, under the rules of the target's prefix cache.
    pub(super) fn release(&mut self, completion: &mut Completion) {
        if let Some(mut state) = completion.draft.take() {
            state.history.truncate(state.common_len(&completion.history.tokens));
            let (History { tokens, cache, .. }, reuse) = (&state.history, &completion.reuse);
            self.prefixes.keep(reuse.scope, &tokens[..cache.len()], &reuse.ends, &[], cache);
        }
    }
}

impl DraftState {
    fn common_len(&self, tokens: &[u32]) -> usize {
        self.history.tokens.iter().zip(tokens).take_while(|(own, other)| own == other).count()
    }

    /// Gives up on the answer, and frees its memory.
    pub(super) fn fail(&mut self) {
        self.history.roll_back(0);
        self.has_failed = true;
    }
}
