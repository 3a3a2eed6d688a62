//! The draft model's steps. Each guesses one more token for every sequence that still gains by it.

use std::time::Instant;

use corewise_runtime::Sequence;

use super::acceptance::Class;
use super::costs::Costs;
use super::drafter::{DraftState, Drafter};
use super::running_odds;
use crate::Generation;
use crate::generation::{Guess, Guesser};

/// One sequence's part in the rounds.
pub(super) struct Run<'a> {
    state: &'a mut DraftState,
    guesser: Guesser,
    /// The history has the first `len` of these. The rest are prompt lookup's, and stand until the model knows better.
    guesses: &'a mut Vec<Guess>,
    len: usize,
    room: usize,
    feed: Vec<u32>,
}

impl<'a> Run<'a> {
    /// It goes on from the first `trusted` guesses, or from as many of them as the answer could have. `None` if that would
    /// end the answer.
    pub(super) fn new(
        state: &'a mut DraftState,
        generation: &Generation,
        guesses: &'a mut Vec<Guess>,
        trusted: usize,
        room: usize,
    ) -> Option<Self> {
        let mut guesser = generation.guesser();
        if let Some(last) = guesses[..trusted].iter().position(|guess| !guesser.follow(guess.token)) {
            guesses.truncate(last);
            return None;
        }
        state.history.tokens.extend(guesses[..trusted].iter().map(|guess| guess.token));
        Some(Self { state, guesser, guesses, len: trusted, room, feed: Vec::new() })
    }

    /// Takes the logits after its history, and tells whether it can go on.
    fn guess(&mut self, logits: &[f32]) -> bool {
        let Some((token, lead)) = self.guesser.guess(logits) else {
            self.state.fail();
            return false;
        };
        let class = Class::of(lead);
        let odds = self.state.acceptance.odds(class);
        self.state.history.tokens.push(token);
        self.state.classes.push(class);
        match self.guesses.get_mut(self.len) {
            Some(looked_up) if looked_up.token == token => looked_up.odds = looked_up.odds.max(odds),
            Some(looked_up) if looked_up.odds > odds => return false,
            _ => {
                self.guesses.truncate(self.len);
                self.guesses.push(Guess { token, odds });
            }
        }
        // Nothing follows the last token of an answer, so it needs no row.
        if !self.guesser.follow(token) {
            self.guesses.truncate(self.len);
            return false;
        }
        self.len += 1;
        self.len < self.room
    }

    fn expected_saving(&self, token: f32, row: f32) -> f32 {
        let odds = running_odds(&self.guesses[..self.len]).last().unwrap_or(1.0);
        self.state.acceptance.expected_saving(odds * token, row)
    }
}

/// Runs rounds for as long as the next can be expected to save more than it costs, and returns what they have cost. A
/// sequence that is more than `chunk` tokens behind only reads on, and guesses in a later step.
pub(super) fn run_rounds(
    drafter: &mut Drafter,
    mut runs: Vec<Run<'_>>,
    costs: &mut Costs,
    users: usize,
    room: usize,
    chunk: usize,
) -> f32 {
    let (token, mut spent) = (costs.token(users), 0.0);
    let mut drafted: usize = runs.iter().map(|run| run.len).sum();
    while !runs.is_empty() {
        let Some((rows, guessed)) = round(drafter, &mut runs, costs, chunk) else { break };
        // Reading a prompt is paid once, and says nothing of the pace.
        spent += costs.draft(rows.min(users + room));
        drafted += guessed;
        if drafted >= room {
            break;
        }
        let row = costs.row(users + drafted);
        runs.retain(|run| run.expected_saving(token, row) > 0.0);
        if runs.iter().map(|run| run.expected_saving(token, row)).sum::<f32>() <= costs.draft(runs.len()) {
            break;
        }
    }
    spent
}

/// Runs one step, and keeps the runs that can go on. Returns its rows and its guesses, or `None` if it did not run.
fn round(drafter: &mut Drafter, runs: &mut Vec<Run<'_>>, costs: &mut Costs, chunk: usize) -> Option<(usize, usize)> {
    // The target may have a few more ids, for control tokens or as padding.
    let (last_id, mut left) = (drafter.model.vocab_size() as u32 - 1, chunk.max(runs.len()));
    runs.sort_by_key(|run| run.state.history.pending().len());
    runs.retain_mut(|Run { state, feed, .. }| {
        feed.clear();
        feed.extend(state.history.pending().iter().take(left).map(|&token| token.min(last_id)));
        if drafter.prefixes.reserve(&mut state.history.cache, feed.len()).is_err() {
            state.fail();
            feed.clear();
        }
        left -= feed.len();
        !feed.is_empty()
    });
    let rows = Some(runs.iter().map(|run| run.feed.len()).sum()).filter(|&rows| rows > 0)?;
    let is_compiled = drafter.runtime.plan(rows, runs.len()).is_ok();
    let start = Instant::now();
    let mut inputs: Vec<_> =
        runs.iter_mut().map(|run| Sequence::new(&mut run.state.history.cache, &run.feed)).collect();
    let Some(Ok(logits)) = is_compiled.then(|| drafter.runtime.step(&mut inputs)) else {
        runs.iter_mut().for_each(|run| run.state.fail());
        return None;
    };
    let (mut logits, mut guessed) = ((0..logits.rows()).map(|row| logits.row(row)), 0);
    runs.retain_mut(|run| {
        let logits = logits.next().expect("each has an output");
        if run.state.classes.is_empty() {
            // Recurrent layers cannot undo several steps, so they come back to here.
            run.state.history.snapshot();
        }
        let has_read_all = run.state.history.pending().is_empty();
        guessed += usize::from(has_read_all);
        has_read_all && run.guess(logits)
    });
    costs.observe_draft(rows, start.elapsed());
    Some((rows, guessed))
}
