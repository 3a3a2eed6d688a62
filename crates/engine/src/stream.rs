//! A session's answer as an iterator. Steps run only when the caller asks for a token.

use std::collections::VecDeque;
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
    /// What the last step gave and the caller has not taken. Speculation gives several tokens at once.
    ready: VecDeque<Result<Token>>,
}

impl<'a> Stream<'a> {
    /// The one sequence of `batch` has been given a prompt.
    pub(crate) fn new(batch: &'a mut Batch, cached_tokens: usize) -> Self {
        Self { batch, cached_tokens, cancel: None, ready: VecDeque::new() }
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
        while self.ready.is_empty() && !self.batch.is_idle() {
            if self.cancel.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                self.batch.cancel(0);
            } else if let Err(error) = self.batch.step(|_, token| self.ready.push_back(Ok(token))) {
                self.ready.push_back(Err(error));
            }
        }
        let next = self.ready.pop_front();
        self.batch.untaken = self.ready.iter().flatten().count();
        next
    }
}

impl FusedIterator for Stream<'_> {}
