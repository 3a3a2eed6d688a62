//! The tokens that a model's `generation_config.json` forbids or forces. Lengths count the decoder's start token.

use corewise_model::GenerationConfig;
use llguidance::toktrie::SimpleVob;

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(super) settings: GenerationConfig,
    /// Empty if they are ignored.
    pub(super) end_tokens: Vec<u32>,
    /// The length at which an answer is cut off.
    pub(super) max_length: usize,
}

impl Rules {
    pub(crate) fn new(settings: &GenerationConfig, end_tokens: &[u32], max_length: usize) -> Self {
        Self { settings: settings.clone(), end_tokens: end_tokens.to_vec(), max_length }
    }

    /// The only token that may follow `tokens`, if there is such a one.
    pub(super) fn forced(&self, tokens: &[u32]) -> Option<u32> {
        self.settings.forced_eos.filter(|_| tokens.len() + 1 == self.max_length && !self.end_tokens.is_empty())
    }

    /// The tokens that may not follow `tokens`.
    pub(super) fn banned(&self, tokens: &[u32]) -> Vec<u32> {
        let mut banned = if tokens.len() < self.settings.min_length { self.end_tokens.clone() } else { Vec::new() };
        if let Some(lead) = self.settings.no_repeat_ngram_size.checked_sub(1)
            && lead <= tokens.len()
        {
            let last = &tokens[tokens.len() - lead..];
            banned.extend(tokens.windows(lead + 1).filter(|run| run[..lead] == *last).map(|run| run[lead]));
        }
        banned
    }

    /// The tokens that may follow `tokens`, unless all may.
    pub(crate) fn allowed(&self, tokens: &[u32], vocab_size: usize) -> Option<SimpleVob> {
        if let Some(token) = self.forced(tokens) {
            let mut allowed = SimpleVob::alloc(vocab_size);
            allowed.allow_token(token);
            return Some(allowed);
        }
        let banned = Some(self.banned(tokens)).filter(|banned| !banned.is_empty())?;
        let mut allowed = SimpleVob::alloc_ones(vocab_size);
        let known = banned.into_iter().filter(|&token| (token as usize) < vocab_size);
        known.for_each(|token| allowed.disallow_token(token));
        Some(allowed)
    }
}
