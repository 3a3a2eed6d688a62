//! Runs ahead of a generation on a draft model's logits, with its options, its constraints and its random numbers.

use std::sync::Arc;

use super::constraints::Constraints;
use crate::Tokenizer;
use crate::sampler::Sampler;

/// A token that may come next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guess {
    pub(crate) token: u32,
    /// That it does, if the guesses before it were right.
    pub(crate) odds: f32,
}

pub(crate) struct Guesser {
    pub(super) sampler: Sampler,
    pub(super) constraints: Option<Constraints>,
    pub(super) tokenizer: Arc<Tokenizer>,
    pub(super) end_tokens: Vec<u32>,
    /// The target's.
    pub(super) vocab_size: usize,
}

impl Guesser {
    /// What the generation would choose from these logits, and its lead over the runner-up. `None` if it would fail.
    pub(crate) fn guess(&mut self, logits: &[f32]) -> Option<(u32, f32)> {
        let allowed = self.constraints.as_mut().map_or(Ok(None), Constraints::allowed).ok()?;
        let padded;
        let logits = if logits.len() < self.vocab_size {
            padded = [logits, &vec![f32::MIN; self.vocab_size - logits.len()]].concat();
            &padded
        } else {
            &logits[..self.vocab_size]
        };
        self.sampler.guess(logits, allowed.as_ref()).ok()
    }

    /// Goes past `token`, and tells whether the answer could have it and go on.
    pub(crate) fn follow(&mut self, token: u32) -> bool {
        self.sampler.count(token);
        let fits = |constraints: &mut Constraints| {
            constraints.accept(&self.tokenizer, token).unwrap_or(false) && !constraints.is_complete()
        };
        !self.end_tokens.contains(&token) && self.constraints.as_mut().is_none_or(fits)
    }
}
