//! One caller's work on a model. Unlike the engine's `Stream`, an answer in progress borrows nothing.

use corewise_engine::{
    Answer, AnswerParser, Batch, Encoder, Finish, Input, Kind, Length, Model, ModelBuilder, Output, Passage, Task,
    Token,
};

use crate::stop::{encode, go_on};
use crate::{Cause, Error, Local, Named, Request, Result, Stop, Text};

/// One token of an answer.
#[derive(Clone, Debug)]
pub struct Piece {
    /// Its id.
    pub token: u32,
    /// Its log-probability, if that was asked for.
    pub logprob: Option<f64>,
    /// What has become certain with it. Only a chat has thoughts and calls.
    pub said: Answer,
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
    /// The caller's view. The batch may be behind it, as by an answer's last token, or ahead.
    tokens: Vec<u32>,
    parser: Option<AnswerParser>,
    summary: Summary,
    has_logits: bool,
}

impl Session {
    /// An empty session.
    pub fn new(model: Model) -> Self {
        let (tokens, summary) = Default::default();
        Self { model, batch: None, encoder: None, tokens, parser: None, summary, has_logits: false }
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
    pub fn start(&mut self, request: Request) -> Result<()> {
        let batch = self.batch()?;
        let cached_tokens = batch.generate(0, &request.prompt, &request.options)?;
        let generation = batch.generation(0).expect("it was just given a prompt");
        let prompt_tokens = generation.prompt_tokens();
        self.tokens = generation.tokens().to_vec();
        self.summary = Summary { prompt_tokens, cached_tokens, ..Summary::default() };
        (self.parser, self.has_logits) = (request.parser, false);
        Ok(())
    }

    /// The answer's next token. After it has been stopped, it can go on from where it was.
    pub fn next_piece(&mut self, stop: Stop<'_>) -> Result<Option<Piece>> {
        let Some(batch) = &mut self.batch else { return Ok(None) };
        let mut allowed = Ok(());
        let token = batch.next_token(|| {
            allowed = go_on(stop);
            allowed.is_err()
        });
        allowed?;
        let token = token.transpose()?;
        if batch.is_drained() {
            self.summary.finish = batch.generation(0).and_then(|generation| generation.finish());
        }
        let Some(Token { id, text, logprobs, .. }) = token else { return Ok(None) };
        self.summary.answer_tokens += 1;
        self.tokens.push(id);
        let mut said = Answer::default();
        match &mut self.parser {
            Some(parser) => said.extend(parser.push(&text)),
            None => said.text = text,
        }
        said.extend(self.parser.take_if(|_| self.summary.finish.is_some()).into_iter().flat_map(AnswerParser::finish));
        Ok(Some(Piece { token: id, logprob: logprobs.map(|logprobs| logprobs.chosen), said }))
    }

    /// How the last answer stands.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// What was fed, or a prompt and the tokens that were taken of its answer.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Forgets all but the first `len` tokens, and the logits.
    pub fn truncate(&mut self, len: usize) {
        self.tokens.truncate(len);
        self.has_logits = false;
        self.batch.iter_mut().for_each(|batch| batch.truncate(0, self.tokens.len()));
    }

    /// Appends `tokens`, and computes the [logits](Self::logits) after them. If that fails, it appends none.
    pub fn feed(&mut self, tokens: &[u32], stop: Stop<'_>) -> Result<()> {
        Task::Score.check(self.model.kind())?;
        if tokens.is_empty() {
            return Err(Error::about("tokens")(corewise_engine::Error::EmptyPrompt));
        }
        let held = self.tokens.len();
        self.truncate(held);
        let computed = self.batch()?.tokens(0).len();
        let (due, batch) = ([&self.tokens[computed..], tokens].concat(), self.batch()?);
        batch.feed(0, &due, true).map_err(Error::about("tokens"))?;
        while !batch.is_idle() {
            go_on(stop)?;
            batch.step(|_, _| ())?;
        }
        self.tokens.extend(tokens);
        self.has_logits = true;
        Ok(())
    }

    /// The logits from [`feed`](Self::feed), if the tokens have not changed since.
    pub fn logits(&self) -> Option<&[f32]> {
        self.batch.as_ref().filter(|_| self.has_logits).map(|batch| batch.logits(0))
    }

    /// The log-probability of each token of `text` after the first. The session's own tokens play no part.
    pub fn score(&self, text: Text, stop: Stop<'_>) -> Result<Vec<f64>> {
        Task::Score.check(self.model.kind())?;
        let prompt = text.prompt(&self.model, "text")?;
        let (tokens, mut session, mut scores) = (prompt.tokens(), Local::new(self.model.session()?), Vec::new());
        for start in (0..tokens.len().saturating_sub(1)).step_by(ModelBuilder::STEP_TOKENS) {
            go_on(stop)?;
            let end = tokens.len().min(start + ModelBuilder::STEP_TOKENS + 1);
            session.get_mut()?.score(&tokens[start..end], |score| scores.push(score))?;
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
        let length = Length::of(model, named.take("truncate")?);
        let mut text_for = |wanted, name| if task == wanted { named.take::<String>(name) } else { Ok(None) };
        let (query, instruction) = (text_for(Task::Classify, "query")?, text_for(Task::Classify, "instruction")?);
        let prompt = text_for(Task::Embed, "prompt_name")?.map(|name| model.embedding_prompt(&name));
        let prompt = prompt.transpose().map_err(Error::about("prompt_name"))?.unwrap_or_default();
        named.finish()?;
        if query.is_some() && model.kind() != Kind::SequenceClassifier {
            return Err(Error::new(Cause::Value, "query is set, but entities are found in one text"));
        }
        if query.is_none() && instruction.is_some() {
            return Err(Error::new(Cause::Value, "instruction is set, so query must be too"));
        }
        let alone = |text| Passage::new(model, length.bound(Input::new(&[prompt, text].concat())));
        let instructed = |query| instruction.as_deref().into_iter().fold(Input::new(query), Input::instruction);
        let pair = query.as_deref().map(|query| Passage::pairs(model, length.bound(instructed(query))));
        let pair = pair.transpose().map_err(Error::about("query"))?;

        let (mut outputs, mut waiting, mut tokens) = (Vec::new(), Vec::new(), 0);
        for (index, text) in texts.iter().map(AsRef::as_ref).enumerate() {
            let passage = pair.as_ref().map_or_else(|| alone(text), |pair| pair(text));
            let passage = passage.map_err(Error::about(format_args!("texts[{index}]")))?;
            if tokens + passage.tokens().len() > ModelBuilder::STEP_TOKENS {
                outputs.extend(encode(model, &mut self.encoder, waiting, stop)?);
                (waiting, tokens) = (Vec::new(), 0);
            }
            tokens += passage.tokens().len();
            waiting.push(passage);
        }
        outputs.extend(encode(model, &mut self.encoder, waiting, stop)?);
        Ok(outputs)
    }
}
