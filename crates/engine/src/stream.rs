//! A session's answer as an iterator. Steps run only when the caller asks for a token.

use std::iter::FusedIterator;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Batch, Generation, Result, Token};

/// The tokens of an answer, computed as they are taken. It ends after an error, and may be dropped at any point.
#[derive(Debug)]
#[must_use = "nothing is computed until tokens are taken"]
pub struct Stream<'a> {
    batch: &'a mut Batch,
    cached_tokens: usize,
    cancel: Option<Arc<AtomicBool>>,
}

impl<'a> Stream<'a> {
    /// The one sequence of `batch` has been given a prompt.
    pub(crate) fn new(batch: &'a mut Batch, cached_tokens: usize) -> Self {
        Self { batch, cached_tokens, cancel: None }
    }

    /// Ends the stream before its next step once `flag` is set, also in the middle of a long prompt.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.cancel = Some(flag);
        self
    }

    /// The tokens so far, and why they ended. With speculation, it may be a few tokens ahead of the iterator.
    pub fn generation(&self) -> &Generation {
        self.batch.generation(0).expect("the stream has the batch to itself")
    }

    /// How many of the prompt's tokens were in the KV cache already.
    pub fn cached_tokens(&self) -> usize {
        self.cached_tokens
    }

    /// Runs to the end, and returns the rest of the text.
    pub fn text(&mut self) -> Result<String> {
        self.map(|token| Ok(token?.text)).collect()
    }
}

impl Iterator for Stream<'_> {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.batch.next_token(|| self.cancel.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)));
        if next.is_none() && !self.batch.is_idle() {
            self.batch.cancel(0);
        }
        next
    }
}

impl FusedIterator for Stream<'_> {}
