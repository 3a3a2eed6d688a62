//! Speculation: which draft tokens a step checks. They come from prompt lookup and from a draft model, and each takes a
//! row only if its odds pay for what a row has been measured to cost.
//!
//! Invariant: nothing here reaches an answer. A wrong guess, or a draft model that fails, costs only time.

mod acceptance;
mod costs;
mod drafter;
mod rounds;

use std::time::Duration;

use costs::{Costs, MOST_ROWS};
pub(super) use drafter::DraftState;
use drafter::Drafter;

use super::{Completion, Goal};
use crate::generation::Guess;
use crate::prefix::PrefixCache;
use crate::{Model, Result};

pub(super) struct Speculation {
    costs: Costs,
    drafter: Option<Drafter>,
    /// The step in hand, if it only continues answers: their number, and what drafting has cost.
    step: Option<(usize, f32)>,
}

/// One answer's guesses for the coming step.
struct Proposal<'a> {
    completion: &'a mut Completion,
    /// The most that it can use.
    room: usize,
    guesses: Vec<Guess>,
}

impl Speculation {
    /// `draft_prefixes` holds the state of the model's draft model, if it has one.
    pub(super) fn new(model: &Model, draft_prefixes: Option<PrefixCache>) -> Result<Self> {
        let drafter = model.draft().zip(draft_prefixes).map(|(draft, prefixes)| Drafter::new(draft, prefixes));
        Ok(Self { costs: Costs::of(model), drafter: drafter.transpose()?, step: None })
    }

    /// Adds up to `room` draft tokens to a step that only continues answers. The draft model reads at most `chunk`
    /// tokens at a time.
    pub(super) fn draft(&mut self, running: &mut [Completion], room: usize, chunk: usize) {
        let users: usize = running.iter().map(Completion::rows).sum();
        if !(1..MOST_ROWS).contains(&users) {
            return;
        }
        let room = room.min(MOST_ROWS - users);
        let mut proposals: Vec<_> = running.iter_mut().filter_map(|each| Proposal::new(each, room)).collect();
        let Self { costs, drafter, step } = self;
        let spent = drafter.as_mut().map_or(0.0, |drafter| drafter.extend(&mut proposals, costs, users, room, chunk));
        *step = Some((users, spent));
        for (count, proposal) in choose(&proposals, costs, users, room).into_iter().zip(proposals) {
            proposal.completion.add_draft(proposal.guesses[..count].iter().map(|guess| guess.token));
        }
    }

    /// Takes the outcome of a step, if it ran: its rows, their time, and the tokens that the answers gained.
    pub(super) fn observe(&mut self, ran: Option<(usize, Duration)>, gained: usize) {
        if let (Some((users, drafting)), Some((rows, time))) = (self.step.take(), ran) {
            self.costs.observe_step(rows, time);
            self.costs.observe_gain(users, rows, drafting, gained);
        }
    }

    /// Takes the draft model's state from a sequence that stops running.
    pub(super) fn release(&mut self, completion: &mut Completion) {
        self.drafter.iter_mut().for_each(|drafter| drafter.release(completion));
    }
}

impl<'a> Proposal<'a> {
    /// With the guesses of prompt lookup. `None` if it takes no draft tokens.
    fn new(completion: &'a mut Completion, room: usize) -> Option<Self> {
        let room = room.min(completion.draft_room());
        let Goal::Sample(generation) = &completion.goal else { return None };
        (room > 0).then(|| generation.look_up(room)).map(|guesses| Self { completion, room, guesses })
    }
}

/// The odds that each guess is right, together with all before it.
fn running_odds(guesses: &[Guess]) -> impl Iterator<Item = f32> {
    guesses.iter().scan(1.0, |odds, guess| {
        *odds *= guess.odds;
        Some(*odds)
    })
}

/// How many of each proposal's guesses to check: the likeliest of them all, and as many as save the most time.
fn choose(proposals: &[Proposal<'_>], costs: &Costs, users: usize, room: usize) -> Vec<usize> {
    let each = proposals.iter().enumerate();
    let mut rows: Vec<_> =
        each.flat_map(|(owner, proposal)| running_odds(&proposal.guesses).map(move |odds| (odds, owner))).collect();
    rows.sort_by(|a, b| b.0.total_cmp(&a.0));
    let worthwhile = costs.best_rows(users, rows.iter().take(room).map(|&(odds, _)| odds));
    let mut counts = vec![0; proposals.len()];
    rows[..worthwhile].iter().for_each(|&(_, owner)| counts[owner] += 1);
    counts
}
