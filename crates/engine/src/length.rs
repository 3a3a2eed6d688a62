//! How long an encoder's text may be, and whether a longer one is cut or refused. This is the one place that decides.

use crate::error::require;
use crate::{Input, Kind, Model, Result};

/// The bound on the texts of one model: an embedding model's, a classifier's, or an encoder-decoder's sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Length {
    limit: usize,
    truncates: bool,
}

impl Length {
    /// At [`Model::truncation_length`]. Unless `truncate` says otherwise, an embedding model's texts are cut, as in
    /// sentence-transformers, and those of other models are refused.
    pub fn of(model: &Model, truncate: Option<bool>) -> Self {
        Self { limit: model.truncation_length(), truncates: truncate.unwrap_or(model.kind() == Kind::Embedder) }
    }

    /// The same at another number of `tokens`, which must be within the model's context.
    pub fn at(model: &Model, tokens: usize, truncate: Option<bool>) -> Result<Self> {
        require((1..=model.context_length()).contains(&tokens), "max_length", tokens, "from 1 to the context length")?;
        Ok(Self { limit: tokens, ..Self::of(model, truncate) })
    }

    /// The most tokens in a text, with the tokenizer's own.
    pub fn limit(self) -> usize {
        self.limit
    }

    /// Whether a longer text is cut. If not, it is [`Error::TooLong`](crate::Error::TooLong).
    pub fn truncates(self) -> bool {
        self.truncates
    }

    /// `input` within this bound.
    pub fn bound(self, input: Input<'_>) -> Input<'_> {
        if self.truncates { input.truncate(self.limit) } else { input.within(self.limit) }
    }
}
