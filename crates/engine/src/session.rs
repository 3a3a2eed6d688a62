//! One sequence on a model: a batch of one, whose work is done by the call that asks for it.

use std::fmt;

use crate::{Batch, Model, Options, Prompt, Result, Stream};

/// A sequence of tokens with its KV cache. It is `Send`, and borrows nothing.
pub struct Session(pub(crate) Batch);

impl Session {
    /// The model that it runs.
    pub fn model(&self) -> &Model {
        self.0.model()
    }

    /// The tokens that it holds.
    pub fn tokens(&self) -> &[u32] {
        self.0.tokens(0)
    }

    /// Forgets all but the first `len` tokens. With windowed or recurrent layers, the next call first computes again
    /// those since the last [`snapshot`](Self::snapshot).
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(0, len);
    }

    /// Makes this a place that [`truncate`](Self::truncate) goes back to at no cost. It keeps the last three, of which
    /// [`generate`](Self::generate) takes its own.
    /// Under an attention budget, a cut among decoded tokens still computes those before it again.
    pub fn snapshot(&mut self) {
        self.0.snapshot(0);
    }

    /// Starts to answer `prompt`, which replaces the session's tokens. What the two begin with is not computed again.
    pub fn generate(&mut self, prompt: &Prompt, options: &Options) -> Result<Stream<'_>> {
        let cached_tokens = self.0.generate(0, prompt, options)?;
        Ok(Stream::new(&mut self.0, cached_tokens))
    }

    /// Appends `tokens`, and returns the logits of the token that follows them.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        self.0.feed(0, tokens, true)?;
        while !self.0.is_idle() {
            self.0.step(|_, _| ())?;
        }
        Ok(self.0.logits(0))
    }

    /// Calls `report` with the log-probability of each of `tokens` after the first, given the session's tokens and
    /// those before it. All but the last are appended. In steps of one token, it is
    /// [`score_decoded`](Self::score_decoded).
    pub fn score(&mut self, tokens: &[u32], report: impl FnMut(f64)) -> Result<()> {
        self.0.score(0, tokens, false)?;
        self.report_scores(report)
    }

    /// The same as if the model had written `tokens`, so with the [approximations](crate::Approximations) that prompts
    /// are spared. It gives the bits of steps of one token, in steps of any size.
    pub fn score_decoded(&mut self, tokens: &[u32], report: impl FnMut(f64)) -> Result<()> {
        self.0.score(0, tokens, true)?;
        self.report_scores(report)
    }

    fn report_scores(&mut self, mut report: impl FnMut(f64)) -> Result<()> {
        while !self.0.is_idle() {
            let outcome = self.0.step(|_, _| ());
            self.0.take_scores(0).into_iter().for_each(|score| report(score.chosen));
            outcome?;
        }
        Ok(())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("tokens", &self.tokens().len()).finish_non_exhaustive()
    }
}
