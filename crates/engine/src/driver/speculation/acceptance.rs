//! The odds that a draft model's guess is right, from its lead over the runner-up and from how its guesses have fared.

/// By the least lead, in logits: the odds for a good draft model, and the share of its guesses that have such a lead.
const CLASSES: [(f32, f32, f32); 6] =
    [(0.0, 0.4, 0.15), (0.4, 0.55, 0.15), (1.0, 0.72, 0.15), (1.8, 0.85, 0.15), (3.0, 0.94, 0.15), (4.5, 0.98, 0.25)];

/// The variance of the bias while nothing is known of it, and what it gains with each step.
const MOST_DOUBT: f32 = 2.0;
const DRIFT: f32 = 0.02;
/// The weight of the latest guess in the shares.
const SHARE_RATE: f32 = 0.06;

#[derive(Clone, Copy, Debug)]
pub(super) struct Class(usize);

impl Class {
    pub(super) fn of(lead: f32) -> Self {
        Self(CLASSES.iter().rposition(|&(least, ..)| lead >= least).unwrap_or(0))
    }
}

/// A logistic regression with one bias, which a Kalman filter follows. The default trusts the model.
#[derive(Clone, Copy, Debug)]
pub(super) struct Acceptance {
    /// Added to each class's log-odds.
    bias: f32,
    doubt: f32,
    shares: [f32; CLASSES.len()],
    /// The most guesses in a row. It starts at 1 and doubles with each hit, since a bad model can be very sure of itself.
    pub(super) window: usize,
}

impl Default for Acceptance {
    fn default() -> Self {
        Self { bias: 0.0, doubt: MOST_DOUBT, shares: CLASSES.map(|(.., share)| share), window: 1 }
    }
}

impl Acceptance {
    pub(super) fn odds(&self, Class(class): Class) -> f32 {
        let prior = CLASSES[class].1;
        prior / (prior + (1.0 - prior) * (-self.bias).exp())
    }

    /// What the next guess can be expected to save, if a right one saves `token` and checking it costs `row`. One that
    /// turns out unlikely is not checked.
    pub(super) fn expected_saving(&self, token: f32, row: f32) -> f32 {
        let classes = self.shares.iter().enumerate();
        classes.map(|(class, share)| share * (self.odds(Class(class)) * token - row).max(0.0)).sum()
    }

    pub(super) fn observe(&mut self, class: Class, hit: bool) {
        let odds = self.odds(class);
        self.window = self.window.saturating_mul(1 + usize::from(hit));
        self.doubt /= 1.0 + self.doubt * odds * (1.0 - odds);
        self.bias = (self.bias + self.doubt * (f32::from(hit) - odds)).clamp(-8.0, 3.0);
        for (index, share) in self.shares.iter_mut().enumerate() {
            *share += SHARE_RATE * (f32::from(index == class.0) - *share);
        }
    }

    /// The text has moved on by a step.
    pub(super) fn age(&mut self) {
        self.doubt = (self.doubt + DRIFT).min(MOST_DOUBT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_odds_follow_the_hits_and_recover() {
        let (mut acceptance, class) = (Acceptance::default(), Class::of(2.0));
        for hits_in_ten in [9, 1, 5, 10] {
            for guess in 0..200 {
                acceptance.age();
                acceptance.observe(class, guess * 7 % 10 < hits_in_ten);
            }
            let odds = acceptance.odds(class);
            assert!((odds - hits_in_ten as f32 / 10.0).abs() < 0.1, "{odds} for {hits_in_ten} in ten");
        }
    }
}
