//! What steps cost, learnt from their times.
//!
//! A machine's speed drifts and a sequence grows, so costs are held as multiples of one unit of time, which follows the
//! drift. A step of one token costs about 1.

use std::time::Duration;

use corewise_runtime::Weights;

use crate::Model;

/// The most rows in a step with draft tokens. Larger steps are bound by arithmetic, and a row costs what a token does.
pub(super) const MOST_ROWS: usize = 16;

/// What each further row is taken to cost, until steps show better.
const PRIOR_ROW: f32 = 0.15;
/// The least that it ever costs.
const LEAST_ROW: f32 = 0.02;
/// A step that took this many times as long as expected, or as short, counts as no more. Another program may have run.
const MOST_SURPRISE: f32 = 1.5;
/// A cost that has not been measured for so many steps returns to its prior at this rate, so that it is tried again.
const STALE_AFTER: u32 = 64;
const FORGETTING: f32 = 0.005;
/// What is left of a step's weight in the pace after the next one.
const PACE_DECAY: f32 = 0.97;
/// With at least this many rows, the draft model's time is mostly theirs.
pub(super) const MANY_ROWS: usize = 16;

#[derive(Clone, Copy)]
struct Cost {
    value: f32,
    prior: f32,
    /// How often it has been measured, and how many steps ago that last was.
    measured: u32,
    age: u32,
}

impl Cost {
    fn new(prior: f32) -> Self {
        Self { value: prior, prior, measured: 0, age: 0 }
    }

    /// The first surprises count most, and none for less than `least_weight`.
    fn learn(&mut self, surprise: f32, least_weight: f32) {
        self.value *= surprise.powf((1.5 + self.measured as f32).recip().max(least_weight));
        (self.measured, self.age) = (self.measured.saturating_add(1), 0);
    }

    fn grow_older(&mut self) {
        self.age = self.age.saturating_add(1);
        if self.age > STALE_AFTER {
            self.value += FORGETTING * (self.prior - self.value);
        }
    }
}

pub(super) struct Costs {
    learns: bool,
    /// In seconds, once a step has run.
    unit: Option<f32>,
    /// For each number of rows from 1 on.
    steps: [Cost; MOST_ROWS],
    last_rows: usize,
    /// A step of the draft model, and each of its further rows.
    draft_step: Cost,
    draft_row: Cost,
    /// What recent steps have cost, and what their tokens would have cost without speculation.
    spent: f32,
    plain: f32,
}

impl Costs {
    pub(super) fn of(model: &Model) -> Self {
        let size = |model: &Model| Weights::size(model.description.weights()) as f32;
        let measured = model.draft().filter(|_| model.settings.times_drafts);
        Self::new(model.settings.times_drafts, measured.map_or(0.1, |draft| size(draft) / size(model)))
    }

    /// `draft_share` is the draft model's size over its target's.
    fn new(learns: bool, draft_share: f32) -> Self {
        let steps = std::array::from_fn(|index| Cost::new(1.0 + PRIOR_ROW * index as f32));
        let (draft_step, draft_row) = (Cost::new(draft_share), Cost::new(draft_share * PRIOR_ROW));
        Self { learns, unit: None, steps, last_rows: 0, draft_step, draft_row, spent: 8.0, plain: 8.0 }
    }

    /// A step of `rows` never costs less than a smaller one.
    fn step(&self, rows: usize) -> f32 {
        let sizes = self.steps.iter().zip(1..=rows);
        sizes.map(|(cost, fewer)| cost.value + LEAST_ROW * (rows - fewer) as f32).fold(0.0, f32::max)
    }

    /// What one more row costs beside `rows` others, at the best rate that the next few sizes offer.
    pub(super) fn row(&self, rows: usize) -> f32 {
        let more = (1..=3).filter(|more| rows + more <= MOST_ROWS);
        more.map(|more| (self.step(rows + more) - self.step(rows)) / more as f32).fold(f32::INFINITY, f32::min)
    }

    /// What an accepted guess saves: the cost of a token at the pace that speculation has lately kept.
    pub(super) fn token(&self, users: usize) -> f32 {
        self.step(users) / users as f32 * (self.spent / self.plain).min(1.0)
    }

    /// A step of the draft model.
    pub(super) fn draft(&self, rows: usize) -> f32 {
        self.draft_step.value + self.draft_row.value * rows.saturating_sub(1) as f32
    }

    /// How many guesses with these odds, likeliest first, save the most.
    pub(super) fn best_rows(&self, users: usize, odds: impl Iterator<Item = f32>) -> usize {
        let (token, mut saved, mut best) = (self.token(users), 0.0, (0, -self.step(users)));
        for (count, odds) in (1..).zip(odds) {
            saved += odds * token;
            let net = saved - self.step(users + count);
            best = if net > best.1 { (count, net) } else { best };
        }
        best.0
    }

    /// The time taken over the time that `cost` stands for.
    fn surprise(&self, cost: f32, time: Duration) -> Option<f32> {
        let expected = self.unit.filter(|_| self.learns)? * cost;
        Some((time.as_secs_f32() / expected).clamp(MOST_SURPRISE.recip(), MOST_SURPRISE))
    }

    /// A surprise in a step of the same size as the last is put down to drift, and any other mostly to its size.
    pub(super) fn observe_step(&mut self, rows: usize, time: Duration) {
        let surprise = self.surprise(self.steps[rows - 1].value, time).unwrap_or(1.0);
        let cost = &mut self.steps[rows - 1];
        let unit = self.unit.get_or_insert(time.as_secs_f32().max(1e-9) / cost.value);
        if std::mem::replace(&mut self.last_rows, rows) == rows {
            *unit *= surprise.powf(0.3);
            cost.age = 0;
        } else {
            *unit *= surprise.powf(0.1);
            cost.learn(surprise, 0.08);
        }
        self.steps.iter_mut().chain([&mut self.draft_step, &mut self.draft_row]).for_each(Cost::grow_older);
    }

    pub(super) fn observe_draft(&mut self, rows: usize, time: Duration) {
        match self.surprise(self.draft(rows), time) {
            Some(surprise) if rows >= MANY_ROWS => self.draft_row.learn(surprise, 0.3),
            Some(surprise) => self.draft_step.learn(surprise, 0.1),
            None => {}
        }
    }

    /// Takes a step that has gained so many tokens, after drafts that have cost `drafting`.
    pub(super) fn observe_gain(&mut self, users: usize, rows: usize, drafting: f32, gained: usize) {
        self.spent = PACE_DECAY * self.spent + drafting + self.step(rows);
        self.plain = PACE_DECAY * self.plain + gained as f32 * self.step(users) / users as f32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Steps of every size up to 8 on a machine that slows to half its speed, and whose rows cost `row` each.
    fn after_steps(learns: bool, row: f32) -> Costs {
        let mut costs = Costs::new(learns, 0.1);
        for step in 0..400 {
            let rows = [1, 1, 4, 2, 8, 1, 3, 6, 6, 5, 7][step % 11];
            let stall = if step % 53 == 52 { 40.0 } else { 1.0 };
            let seconds = 0.03 * (1.0 + step as f32 / 400.0) * (1.0 + row * (rows - 1) as f32) * stall;
            costs.observe_step(rows, Duration::from_secs_f32(seconds));
        }
        costs
    }

    #[test]
    fn costs_are_learnt_through_drift_and_stalls() {
        for row in [0.03, 0.3, 0.9] {
            let costs = after_steps(true, row);
            for rows in [2, 4, 8] {
                let ratio = costs.step(rows) / costs.step(1) / (1.0 + row * (rows - 1) as f32);
                assert!((0.85..1.15).contains(&ratio), "{rows} rows of {row}: {ratio}");
            }
        }
    }

    #[test]
    fn a_draft_that_once_measured_badly_is_forgiven() {
        let (mut costs, step) = (Costs::new(true, 0.1), Duration::from_millis(30));
        costs.observe_step(1, step);
        (0..100).for_each(|_| costs.observe_draft(1, step));
        assert!(costs.draft(1) > 0.9);
        (0..600).for_each(|_| costs.observe_step(1, step));
        assert!(costs.draft(1) < 0.2);
    }

    #[test]
    fn dearer_rows_take_fewer_guesses_down_to_none() {
        let odds = || [0.75, 0.56, 0.42, 0.32, 0.24, 0.18, 0.13].into_iter();
        let counts = [0.03, 0.37, 0.95].map(|row| after_steps(true, row).best_rows(1, odds()));
        assert!(counts[0] >= 6 && (2..=4).contains(&counts[1]) && counts[2] == 0, "{counts:?}");
        assert_eq!(after_steps(false, 0.95).best_rows(1, odds()), 6);
    }
}
