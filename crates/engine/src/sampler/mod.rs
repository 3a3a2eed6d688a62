//! Chooses the next token from a row of logits, in time linear in the vocabulary.
//!
//! The choice depends only on the options, the seed, the tokens so far and the logits.

mod candidates;
mod logits;
mod noise;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use candidates::Candidates;
use llguidance::toktrie::SimpleVob;
use logits::BlockMaxima;
pub(crate) use logits::{all_finite, log_softmax, logprobs};
use noise::Noise;

use crate::error::require;
use crate::{Error, Options, Result};

/// A greater lead over the runner-up, in logits, counts as this.
const MOST_LEAD: f32 = 8.0;

#[derive(Clone, Debug)]
pub(crate) struct Sampler {
    options: Options,
    seed: u64,
    /// How many tokens the answer has.
    position: u64,
    /// How often each token is in the answer; 0 for those only in the prompt. Empty if there are no penalties.
    seen: BTreeMap<u32, u32>,
    adjusted: Vec<f32>,
    maxima: BlockMaxima,
    candidates: Candidates,
}

impl Sampler {
    /// The options must be valid, and their tokens and the prompt's must be in the vocabulary.
    pub(crate) fn new(options: &Options, prompt: &[u32]) -> Self {
        let penalised = if options.repetition_penalty == 1.0 { &[] } else { prompt };
        Self {
            options: options.clone(),
            seed: options.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            position: 0,
            seen: penalised.iter().map(|&token| (token, 0)).collect(),
            adjusted: Vec::new(),
            maxima: BlockMaxima::default(),
            candidates: Candidates::default(),
        }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// Makes a copy that has drawn nothing yet independent of the other copies.
    pub(crate) fn reseed(&mut self, copy: usize) {
        self.seed = self.seed.wrapping_add(copy as u64);
    }

    /// Chooses a token, among the `allowed` ones if they are given. Until one is [counted](Self::count), each call draws
    /// with the same random numbers.
    pub(crate) fn sample(&mut self, logits: &[f32], allowed: Option<&SimpleVob>) -> Result<u32> {
        if !self.maxima.scan(logits) {
            return Err(Error::NonFiniteLogits);
        }
        let logits = if !self.adjusts(allowed) {
            logits
        } else {
            self.adjust(logits);
            if let Some(allowed) = allowed {
                let banned = self.adjusted.iter_mut().zip(0..).filter(|&(_, token)| !allowed.is_allowed(token));
                banned.for_each(|(logit, _)| *logit = f32::NEG_INFINITY);
            }
            self.maxima.scan(&self.adjusted);
            require(self.maxima.max().is_finite(), "logit_bias", "-inf for every token", "finite for at least one")?;
            &self.adjusted
        };
        Ok(if self.options.temperature == 0.0 {
            self.maxima.argmax(logits)
        } else {
            self.candidates.select(logits, &self.maxima, &self.options);
            self.candidates.draw(self.noise()).0
        })
    }

    /// The same, with how far the token's logit could fall before another were chosen.
    pub(crate) fn guess(&mut self, logits: &[f32], allowed: Option<&SimpleVob>) -> Result<(u32, f32)> {
        let (token, temperature) = (self.sample(logits, allowed)?, self.options.temperature);
        if temperature > 0.0
            && let (_, Some(lead)) = self.candidates.draw(self.noise())
        {
            return Ok((token, lead * temperature));
        }
        let logits = if self.adjusts(allowed) { &self.adjusted } else { logits };
        let own = logits[token as usize];
        let rivals = self.maxima.at_least(logits, own - MOST_LEAD).filter(|&(other, _)| other != token);
        Ok((token, rivals.map(|(_, logit)| own - logit).fold(MOST_LEAD, f32::min)))
    }

    fn adjusts(&self, allowed: Option<&SimpleVob>) -> bool {
        !self.seen.is_empty() || !self.options.logit_bias.is_empty() || allowed.is_some()
    }

    fn noise(&self) -> Noise {
        Noise::new(self.seed, self.position)
    }

    /// Takes the answer's next token, and counts it towards the penalties.
    pub(crate) fn count(&mut self, token: u32) {
        self.position += 1;
        let Options { repetition_penalty, frequency_penalty, presence_penalty, .. } = self.options;
        if (repetition_penalty, frequency_penalty, presence_penalty) != (1.0, 0.0, 0.0) {
            *self.seen.entry(token).or_default() += 1;
        }
    }

    /// Extreme options saturate, so that only a ban makes a logit infinite.
    fn adjust(&mut self, logits: &[f32]) {
        let Options { repetition_penalty, frequency_penalty, presence_penalty, .. } = self.options;
        logits.clone_into(&mut self.adjusted);
        for (&token, &count) in &self.seen {
            let logit = &mut self.adjusted[token as usize];
            let factor = if *logit > 0.0 { f64::from(repetition_penalty).recip() } else { repetition_penalty.into() };
            let penalty =
                f64::from(count) * f64::from(frequency_penalty) + f64::from(count.min(1)) * f64::from(presence_penalty);
            *logit = ((f64::from(*logit) * factor - penalty) as f32).clamp(f32::MIN, f32::MAX);
        }
        for &(token, bias) in &self.options.logit_bias {
            let logit = &mut self.adjusted[token as usize];
            *logit = (*logit + bias).min(f32::MAX);
        }
    }
}
