//! One request's state: logits in, text out. It knows nothing of who runs the steps, or of a KV cache.

mod constraints;
mod guesser;
mod prompt_lookup;
mod transcript;

use std::iter;
use std::sync::Arc;

use constraints::Constraints;
use corewise_kernels::PAGE_POSITIONS;
use corewise_runtime::KvCache;
use corewise_text::Detokenizer;
pub(crate) use guesser::{Guess, Guesser};
use llguidance::toktrie::SimpleVob;
use prompt_lookup::PromptLookup;
use transcript::Transcript;

use crate::error::require;
use crate::model::Limits;
use crate::sampler::{self, Sampler};
use crate::seq2seq::{Rules, Search};
use crate::{Error, Model, Options, Prompt, Result, Task, Tokenizer};

/// Why a generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model chose an end token.
    EndToken,
    /// The text reached a stop string.
    StopString,
    /// The answer fits its [`Constraint`](crate::Constraint), which allows nothing more.
    Complete,
    /// The answer reached [`Options::max_tokens`].
    MaxTokens,
    /// The context has no position left.
    ContextFull,
    /// The caller cancelled it.
    Cancelled,
}

/// A generated token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its id.
    pub id: u32,
    /// The text that is now certain. Part of a character, or of what may be a stop string, waits for a later token.
    pub text: String,
    /// How many characters of the answer come before its own, those that are held back included.
    pub offset: usize,
    /// How likely it was, if [`Options::logprobs`] asked.
    pub logprobs: Option<Logprobs>,
}

/// Natural logarithms of the model's own probabilities, before penalties, constraints and temperature.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// That of the chosen token.
    pub chosen: f64,
    /// The likeliest tokens with theirs, best first.
    pub top: Vec<(u32, f64)>,
}

/// The sampler, detokenizer, stop strings and limits of one request.
///
/// Until it has a [`finish`](Self::finish), compute the logits that follow [`tokens`](Self::tokens) and pass them to
/// [`advance`](Self::advance). A [`Stream`](crate::Stream) does that for you.
#[derive(Clone, Debug)]
pub struct Generation {
    tokens: Vec<u32>,
    prompt_len: usize,
    source: Vec<u32>,
    rules: Option<Rules>,
    beams: usize,
    sampler: Sampler,
    tokenizer: Arc<Tokenizer>,
    transcript: Transcript,
    constraints: Option<Constraints>,
    lookup: Option<PromptLookup>,
    /// The most draft tokens in a step, how many there have been, and how many of those were right.
    speculate: usize,
    drafted: usize,
    accepted: usize,
    logprobs: Option<usize>,
    end_tokens: Vec<u32>,
    max_tokens: usize,
    limits: Limits,
    finish: Option<Finish>,
}

impl Generation {
    /// Checks the prompt and the options against the model.
    pub fn new(model: &Model, prompt: &Prompt, options: &Options) -> Result<Self> {
        Self::within(model.limits, model, prompt, options)
    }

    pub(crate) fn within(limits: Limits, model: &Model, prompt: &Prompt, options: &Options) -> Result<Self> {
        Task::Generate.check(model.kind())?;
        options.validate()?;
        let (tokenizer, settings) = (model.tokenizer(), model.description.generation());
        let (source, tokens, detokenizer) = match settings {
            None => (Vec::new(), prompt.tokens().to_vec(), prompt.detokenizer(tokenizer)),
            Some(settings) => {
                model.limits.check_whole(prompt.tokens())?;
                let language = prompt.language.or(settings.forced_bos);
                if language.is_none() && tokenizer.languages().len() > 0 {
                    return Err(Error::NoTargetLanguage(tokenizer.languages().map(String::from).collect()));
                }
                let opening = iter::once(settings.decoder_start).chain(language).collect();
                (prompt.tokens().to_vec(), opening, Detokenizer::new(tokenizer))
            }
        };
        limits.check(0, &tokens)?;
        let declared = settings.filter(|_| options.allow_search()).map_or(1, |settings| settings.num_beams);
        let beams = options.beams.unwrap_or(declared.min(Options::MAX_BEAMS));
        require(beams == 1 || settings.is_some(), "beams", beams, "1 unless the model is an encoder-decoder")?;
        let end_tokens = [if options.ignore_eos { &[] } else { tokenizer.end_tokens() }, &options.stop_tokens].concat();
        options.stop_tokens.iter().try_for_each(|&token| limits.check_token(token))?;
        let max_length = tokens.len().saturating_add(options.max_tokens).min(limits.context.saturating_add(1));
        options.logit_bias.iter().try_for_each(|&(token, _)| limits.check_token(token))?;
        Ok(Self {
            prompt_len: tokens.len(),
            source,
            rules: settings.map(|settings| Rules::new(settings, &end_tokens, max_length)),
            beams,
            sampler: Sampler::new(options, &tokens),
            tokenizer: model.tokenizer.clone(),
            transcript: Transcript::new(detokenizer, options),
            constraints: Constraints::of(model, options)?,
            lookup: (options.speculate > 0).then(|| PromptLookup::new(&tokens)),
            speculate: options.speculate,
            drafted: 0,
            accepted: 0,
            logprobs: options.logprobs,
            end_tokens,
            tokens,
            max_tokens: options.max_tokens,
            limits,
            finish: (options.max_tokens == 0).then_some(Finish::MaxTokens),
        })
    }

    /// Chooses the next token.
    ///
    /// # Panics
    /// If the generation has finished. It may also panic if `logits` is shorter than the model's vocabulary.
    pub fn advance(&mut self, logits: &[f32]) -> Result<Token> {
        assert!(self.finish.is_none(), "the generation has finished");
        let allowed = self.constraints.as_mut().map_or(Ok(None), Constraints::allowed)?;
        let mut allowed = allowed.or_else(|| self.rules.as_ref()?.allowed(&self.tokens, logits.len()));
        let id = loop {
            let id = self.sampler.sample(logits, allowed.as_ref())?;
            if self.constraints.as_mut().map_or(Ok(true), |constraints| constraints.accept(&self.tokenizer, id))? {
                break id;
            }
            allowed.get_or_insert_with(|| SimpleVob::alloc_ones(logits.len())).disallow_token(id);
        };
        self.sampler.count(id);
        Ok(Token { logprobs: self.logprobs.map(|top| sampler::logprobs(logits, id, top)), ..self.accept(id) })
    }

    /// The beam search that is to find its answer, if it has more than one beam. `cache` is empty.
    pub(crate) fn search(&self, cache: KvCache) -> Option<Search> {
        let rules = self.rules.as_ref().filter(|_| self.beams > 1)?;
        Some(Search::new(self.beams, rules.clone(), self.sampler.options().clone(), &self.tokens, cache))
    }

    /// Takes the answer that a search found, up to any stop string.
    pub(crate) fn adopt(&mut self, answer: &[u32], mut emit: impl FnMut(Token)) {
        for &id in answer {
            if self.finish.is_none() {
                emit(self.accept(id));
            }
        }
    }

    /// The width of its search. Above 1, a session or a scheduler finds the whole answer before it gives any of it.
    pub fn beams(&self) -> usize {
        self.beams
    }

    /// The most KV pages that all its beams can come to hold.
    pub(crate) fn most_pages(&self) -> usize {
        let positions = self.prompt_len.saturating_add(self.max_tokens).min(self.limits.context);
        positions.div_ceil(PAGE_POSITIONS).saturating_mul(self.beams)
    }

    fn accept(&mut self, id: u32) -> Token {
        let complete = self.constraints.as_ref().is_some_and(Constraints::is_complete);
        self.tokens.push(id);
        if let Some(lookup) = &mut self.lookup {
            lookup.observe(&self.tokens);
        }

        let is_end = self.end_tokens.contains(&id);
        self.finish =
            is_end.then_some(Finish::EndToken).or(complete.then_some(Finish::Complete)).or(self.limit_reached());
        let offset = self.transcript.characters();
        let mut text = if is_end { String::new() } else { self.transcript.push(&self.tokenizer, id) };
        if self.finish.is_some() {
            text += &self.transcript.finish();
        }
        if self.transcript.has_stopped() {
            self.finish = Some(Finish::StopString);
        }
        Token { id, text, offset, logprobs: None }
    }

    /// The most tokens that its limits leave it. It has not finished.
    pub(crate) fn tokens_left(&self) -> usize {
        (self.max_tokens - self.answer().len()).min((self.limits.context - self.tokens.len()).saturating_add(1))
    }

    /// The most draft tokens that it has a use for in one step.
    pub(crate) fn draft_room(&self) -> usize {
        self.speculate.min(self.tokens_left() - 1)
    }

    /// Up to `most` tokens that have followed its last ones before.
    pub(crate) fn look_up(&self, most: usize) -> Vec<Guess> {
        self.lookup.as_ref().map_or(Vec::new(), |lookup| lookup.guesses(&self.tokens, most))
    }

    pub(crate) fn guesser(&self) -> Guesser {
        Guesser {
            sampler: self.sampler.clone(),
            constraints: self.constraints.clone(),
            tokenizer: self.tokenizer.clone(),
            end_tokens: self.end_tokens.clone(),
            vocab_size: self.limits.vocab_size,
        }
    }

    /// How many draft tokens [speculation](Options::speculate) has had checked.
    pub fn drafted_tokens(&self) -> usize {
        self.drafted
    }

    /// How many of those were right.
    pub fn accepted_tokens(&self) -> usize {
        self.accepted
    }

    /// Advances over the logits after its tokens and after each of `draft`, for as long as it chooses what was drafted.
    /// Each token is thus sampled from the row, and with the random number, that it would have had without a draft.
    pub(crate) fn advance_along(&mut self, draft: &[u32], rows: &[&[f32]], mut emit: impl FnMut(Token)) -> Result<()> {
        self.drafted += draft.len();
        for (index, logits) in rows.iter().enumerate() {
            if self.finish.is_some() || (index > 0 && self.tokens.last() != Some(&draft[index - 1])) {
                break;
            }
            self.accepted += usize::from(index > 0);
            emit(self.advance(logits)?);
        }
        Ok(())
    }

    /// Another answer to the same prompt, as if its seed were greater by `choice`. This one must not have advanced.
    pub(crate) fn fork(&self, choice: usize) -> Self {
        let mut fork = self.clone();
        fork.sampler.reseed(choice);
        fork
    }

    /// Ends the generation, unless it has ended already. Text that was held back is dropped.
    pub(crate) fn cancel(&mut self) {
        self.finish.get_or_insert(Finish::Cancelled);
    }

    /// What an encoder-decoder's encoder reads. For a decoder it is empty.
    pub fn source(&self) -> &[u32] {
        &self.source
    }

    /// The length of the prompt as it was given.
    pub fn prompt_tokens(&self) -> usize {
        if self.source.is_empty() { self.prompt_len } else { self.source.len() }
    }

    /// The prompt, or an encoder-decoder's start token and language, followed by the answer so far.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The answer so far, with its end token if it has one.
    pub fn answer(&self) -> &[u32] {
        &self.tokens[self.prompt_len..]
    }

    /// Why it ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    fn limit_reached(&self) -> Option<Finish> {
        if self.answer().len() >= self.max_tokens {
            Some(Finish::MaxTokens)
        } else {
            // The newest token takes a position only when it is continued.
            (self.tokens.len() > self.limits.context).then_some(Finish::ContextFull)
        }
    }
}
