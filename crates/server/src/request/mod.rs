//! From a request's JSON to what the engine is to do. `null` means absent, and unknown fields are ignored. A field of
//! OpenAI, llama-server or vLLM that would change the answer is honoured or refused.
//!
//! A route's reader makes a [`Job`], which says nothing of the protocol but for its [`Endpoint`]. The other
//! protocols are [`Translated`] into a chat first.

mod anthropic;
mod chat;
mod common;
mod completion;
mod format;
mod messages;
mod responses;
mod source;
mod tools;
mod translated;
mod unsupported;

pub(crate) use anthropic::anthropic;
pub(crate) use chat::chat;
pub(crate) use completion::completion;
use corewise_engine::{AnswerParser, EncodeOptions, Grammar, Options, Prompt};
pub(crate) use responses::responses;
use serde::Deserialize;
use serde_json::Value;
pub(crate) use translated::Translated;
pub(crate) use unsupported::refuse_for_encoders;

use crate::body::fields;
use crate::exchange::Context;
use crate::refusal::{Refusal, Result};

/// `/tokenize` counts beyond a short context, so that a client can learn by how much a text is too long.
const COUNTED_TOKENS: usize = 1 << 17;

/// A request for text, checked as far as that can be done without the scheduler.
pub(crate) struct Job {
    pub(crate) endpoint: Endpoint,
    pub(crate) prompts: Vec<(Prompt, Echo)>,
    pub(crate) options: Options,
    /// Not yet compiled, and so not yet in `options`. It comes with the field to blame.
    pub(crate) grammar: Option<(&'static str, Grammar)>,
    pub(crate) cache_salt: Option<String>,
    /// For each prompt.
    pub(crate) choices: usize,
    /// How many alternatives come with each token's log-probability.
    pub(crate) logprobs: Option<usize>,
    pub(crate) scores_prompts: bool,
    /// The tokens that end an answer. They are no part of its text, so they get no score.
    pub(crate) unscored: Vec<u32>,
    /// The stop strings, which are in `options` too.
    pub(crate) stops: Vec<String>,
    /// Without one, the whole answer is text.
    pub(crate) parser: Option<AnswerParser>,
    pub(crate) include_reasoning: bool,
    pub(crate) stream: bool,
    pub(crate) include_usage: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Endpoint {
    Chat,
    Completion,
}

/// The text that a prompt's answers start with.
#[derive(Default)]
pub(crate) struct Echo {
    pub(crate) text: String,
    /// If the prompt is scored, each of its tokens with the number of characters before it.
    pub(crate) tokens: Vec<(u32, usize)>,
}

#[derive(Deserialize)]
struct Text {
    prompt: Option<String>,
    /// llama-server's name for it.
    content: Option<String>,
    #[serde(alias = "add_special")]
    add_special_tokens: Option<bool>,
}

/// The tokens of the prompt that a chat or a completion with these fields would have.
pub(crate) fn tokens(cx: &Context, object: &Value) -> Result<Vec<u32>> {
    let limit = cx.service.scheduler.context_length().max(COUNTED_TOKENS);
    let prompt = if object["messages"].is_null() {
        let Text { prompt, content, add_special_tokens } = fields(object)?;
        let text = prompt.or(content).ok_or_else(|| Refusal::invalid("prompt", "give `prompt` or `messages`"))?;
        raw_prompt(cx, &text, add_special_tokens.unwrap_or(true), limit)
    } else {
        fields::<messages::Conversation>(object)?.prompt(cx.model().tokenizer(), limit).map(|(prompt, _)| prompt)
    };
    let too_long = || Refusal::invalid("prompt", format_args!("at most {limit} tokens are counted; send it in parts"));
    Ok(prompt.map_err(|refusal| if refusal.is_too_long() { too_long() } else { refusal })?.tokens().to_vec())
}

fn raw_prompt(cx: &Context, text: &str, add_special: bool, limit: usize) -> Result<Prompt> {
    let tokenizer = cx.model().tokenizer();
    let bare = EncodeOptions::default().add_special(false).within(limit);
    if !add_special && let Ok(tokens) = tokenizer.encode_with(text, bare) {
        return Ok(Prompt::from_tokens(tokens));
    }
    // A text that failed bare fails here too, and with the engine's own error.
    Ok(Prompt::raw_within(tokenizer, text, limit)?)
}
