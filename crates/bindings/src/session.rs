//! One caller's work on a model. Unlike the engine's `Stream`, an answer in progress borrows nothing.

use std::collections::VecDeque;

use corewise_engine::{Batch, Encoder, Finish, Input, Model, ModelBuilder, Output, Passage, Task, Token};

use crate::{Cause, Error, Named, Request, Result};

/// Is asked before each step whether to give up. The work then fails with [`Cause::Cancelled`].
pub type Stop<'a> = &'a mut dyn FnMut() -> bool;

fn go_on(stop: Stop<'_>) -> Result<()> {
    if stop() { Err(Error::new(Cause::Cancelled, "the call was cancelled")) } else { Ok(()) }
}

/// How an answer stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// Why it ended, once all its tokens have been taken.
    pub finish: Option<Finish>,
    /// The length of its prompt.
    pub prompt_tokens: usize,
    /// How many of those the session held already.
    pub cached_tokens: usize,
    /// The tokens that have been taken.
    pub answer_tokens: usize,
}

impl Summary {
    /// Whether the answer ended at its token limit, or with the context full.
    pub fn is_cut_short(&self) -> bool {
        matches!(self.finish, Some(Finish::MaxTokens | Finish::ContextFull))
    }
}

/// A sequence with its KV cache, or an encoder, whichever the model has a use for. Each is made when first needed.
#[derive(Debug)]
pub struct Session {
    model: Model,
    batch: Option<Batch>,
    encoder: Option<Encoder>,
    /// Speculation and beam search give several tokens in a step.
    ready: VecDeque<Token>,
    summary: Summary,
    has_logits: bool,
}

impl Session {
    /// An empty session.
    pub fn new(model: Model) -> Self {
        let (ready, summary) = Default::default();
        Self { model, batch: None, encoder: None, ready, summary, has_logits: false }
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    fn batch(&mut self) -> Result<&mut Batch> {
        let batch = self.batch.take().map_or_else(|| self.model.batch(1), Ok)?;
        Ok(self.batch.insert(batch))
    }

    /// Starts an answer. Its prompt replaces the session's tokens, of which a shared prefix is not computed again.
    pub fn start(&mut self, request: &Request) -> Result<()> {
        let batch = self.batch()?;
        let cached_tokens = batch.generate(0, &request.prompt, &request.options)?;
        let prompt_tokens = batch.generation(0).map_or(0, |generation| generation.prompt_tokens());
        self.summary = Summary { prompt_tokens, cached_tokens, ..Summary::default() };
        self.has_logits = false;
        self.ready.clear();
        Ok(())
    }

    /// The answer's next token. After it has been stopped, it can go on from where it was.
    pub fn next_token(&mut self, stop: Stop<'_>) -> Result<Option<Token>> {
        let Some(batch) = &mut self.batch else { return Ok(None) };
        while self.ready.is_empty() && !batch.is_idle() {
            go_on(stop)?;
            batch.step(|_, token| self.ready.push_back(token))?;
        }
        let token = self.ready.pop_front();
        self.summary.answer_tokens += usize::from(token.is_some());
        if self.ready.is_empty() {
            self.summary.finish = batch.generation(0).and_then(|generation| generation.finish());
        }
        Ok(token)
    }

    /// How the last answer stands.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// The tokens that it holds.
    pub fn tokens(&self) -> &[u32] {
        self.batch.as_ref().map_or(&[], |batch| batch.tokens(0))
    }

    /// Forgets all but the first `len` tokens, and the logits.
    pub fn truncate(&mut self, len: usize) {
        self.has_logits = false;
        self.batch.iter_mut().for_each(|batch| batch.truncate(0, len));
    }

    /// Appends `tokens`, and computes the [logits](Self::logits) after them. If that fails, it appends none.
    pub fn feed(&mut self, tokens: &[u32], stop: Stop<'_>) -> Result<()> {
        Task::Score.check(self.model.kind())?;
        let (held, batch) = (self.tokens().len(), self.batch()?);
        batch.feed(0, tokens, true).map_err(Error::about("tokens"))?;
        let mut outcome = Ok(());
        while outcome.is_ok() && !batch.is_idle() {
            outcome = go_on(stop).and_then(|()| Ok(batch.step(|_, _| ())?));
        }
        self.has_logits = true;
        outcome.inspect_err(|_| self.truncate(held))
    }

    /// The logits from [`feed`](Self::feed), if the tokens have not changed since.
    pub fn logits(&self) -> Option<&[f32]> {
        self.batch.as_ref().filter(|_| self.has_logits).map(|batch| batch.logits(0))
    }

    /// The log-probability of each of `tokens` after the first. The session's own tokens play no part.
    pub fn score(&self, tokens: &[u32], stop: Stop<'_>) -> Result<Vec<f64>> {
        Task::Score.check(self.model.kind())?;
        let (mut session, mut scores) = (self.model.session()?, Vec::new());
        for start in (0..tokens.len().saturating_sub(1)).step_by(ModelBuilder::STEP_TOKENS) {
            go_on(stop)?;
            let end = tokens.len().min(start + ModelBuilder::STEP_TOKENS + 1);
            session.score(&tokens[start..end], |score| scores.push(score))?;
        }
        Ok(scores)
    }

    /// The vectors of `texts`, one after another.
    pub fn embed(&mut self, texts: &[impl AsRef<str>], named: Named, stop: Stop<'_>) -> Result<Vec<f32>> {
        let outputs = self.encode(Task::Embed, texts, named, stop)?.into_iter();
        Ok(outputs
            .flat_map(|output| if let Output::Embedding(vector) = output { vector } else { Vec::new() })
            .collect())
    }

    /// What an encoder that can do `task` makes of each of `texts`.
    pub fn encode(
        &mut self,
        task: Task,
        texts: &[impl AsRef<str>],
        mut named: Named,
        stop: Stop<'_>,
    ) -> Result<Vec<Output>> {
        let model = &self.model;
        task.check(model.kind())?;
        let truncate = named.take("truncate")?.unwrap_or(task == Task::Embed);
        let query: Option<String> = if task == Task::Classify { named.take("query")? } else { None };
        named.finish()?;
        let input = |text| {
            (if truncate { Input::truncate } else { Input::within })(Input::new(text), model.truncation_length())
        };
        let pair = query.as_deref().map(|query| Passage::pairs(model, input(query)));
        let pair = pair.transpose().map_err(Error::about("query"))?;
        let encoder = self.encoder.take().map_or_else(|| model.encoder(), Ok)?;
        let encoder = self.encoder.insert(encoder);

        let (mut outputs, mut waiting, mut tokens) = (Vec::new(), Vec::new(), 0);
        for (index, text) in texts.iter().map(AsRef::as_ref).enumerate() {
            let passage = pair.as_ref().map_or_else(|| Passage::new(model, input(text)), |pair| pair(text));
            let passage = passage.map_err(Error::about(format_args!("texts[{index}]")))?;
            if tokens + passage.tokens().len() > ModelBuilder::STEP_TOKENS {
                go_on(stop)?;
                outputs.extend(encoder.run(&waiting)?);
                (waiting, tokens) = (Vec::new(), 0);
            }
            tokens += passage.tokens().len();
            waiting.push(passage);
        }
        go_on(stop)?;
        outputs.extend(encoder.run(&waiting)?);
        Ok(outputs)
    }
}
