//! A draft model: its state for each sequence, and whether it is worth running for one.
//!
//! It reads a sequence only when it is about to guess, so a model that is of no use, or has no rows to fill, costs nothing.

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
/// A model that has guessed badly may be tried again for this share of the steps' cost, and of what it has saved.
const TRIAL_SHARE: f32 = 0.01;
const SAVINGS_SHARE: f32 = 0.1;
/// The most that it can put by for that, in steps.
const MOST_CREDIT: f32 = 64.0;

pub(super) struct Drafter {
    pub(super) model: Model,
    pub(super) runtime: Runtime,
    pub(super) prefixes: PrefixCache,
    /// The latest of any sequence, with which a new one starts.
    acceptance: Acceptance,
    credit: f32,
}

/// What the draft model holds of one sequence.
pub(in crate::driver) struct DraftState {
    /// It ends in the last step's guesses.
    pub(super) history: History,
    pub(super) acceptance: Acceptance,
    /// Those of the guesses that the model made itself.
    pub(super) classes: Vec<Class>,
    /// Whether the model has failed on it, or found no memory.
    pub(super) has_failed: bool,
}

impl Drafter {
    pub(super) fn new(model: &Model, prefixes: PrefixCache) -> Result<Self> {
        Ok(Self {
            runtime: model.runtime()?,
            model: model.clone(),
            prefixes,
            acceptance: Default::default(),
            credit: 0.0,
        })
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
        let mut credit = self.credit;
        for Proposal { completion, room, guesses } in proposals {
            self.follow(completion);
            let Completion { goal: Goal::Sample(generation), draft: Some(state), .. } = &mut **completion else {
                continue;
            };
            let trusted = guesses.iter().take_while(|guess| guess.odds >= TRUSTED).count();
            let room = (*room).min(self.model.context_length().saturating_sub(generation.tokens().len()));
            if state.has_failed || trusted >= room {
                continue;
            }
            let (odds, row) = (running_odds(&guesses[..trusted]).last().unwrap_or(1.0), costs.row(users + trusted));
            let lag = state.history.pending().len();
            let reading = if lag > MANY_ROWS { costs.draft(lag) } else { 0.0 };
            let horizon = generation.answer().len().max(HORIZON).min(generation.tokens_left()) as f32;
            let pays =
                |acceptance: Acceptance| (acceptance.expected_saving(odds * token, row) - share) * horizon > reading;
            let is_trial = !pays(state.acceptance);
            if is_trial && !(pays(Acceptance::default()) && credit >= costs.draft(lag)) {
                continue;
            }
            if is_trial {
                credit -= costs.draft(lag);
                self.credit -= costs.draft(lag.min(chunk));
            }
            runs.extend(Run::new(state, generation, guesses, trusted, room));
        }
        run_rounds(self, runs, costs, users, room, chunk)
    }

    /// Takes a step that has cost `spent`, where plain steps would have cost `plain`.
    pub(super) fn earn(&mut self, spent: f32, plain: f32) {
        let earned = TRIAL_SHARE * spent + SAVINGS_SHARE * (plain - spent).max(0.0);
        self.credit = (self.credit + earned).min(MOST_CREDIT);
        self.acceptance.age();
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

    /// Gives up on the sequence, and frees its memory.
    pub(super) fn fail(&mut self) {
        self.history.cache.truncate(0);
        self.has_failed = true;
    }
}
