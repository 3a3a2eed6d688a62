//! The fields of `/v1/completions`.

use corewise_engine::{Kind, Prompt, Tokenizer};
use serde::Deserialize;
use serde_json::Value;

use super::common::Common;
use super::format::Format;
use super::source::Source;
use super::{Echo, Endpoint, Job, unsupported};
use crate::body::fields;
use crate::exchange::Context;
use crate::refusal::{Refusal, Result, require};

#[derive(Deserialize)]
struct Fields {
    prompt: Option<Prompts>,
    logprobs: Option<usize>,
    echo: Option<bool>,
    best_of: Option<usize>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a list of token ids, or a list of either")]
enum Prompts {
    One(Input),
    Several(Vec<Input>),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Input {
    Text(String),
    Tokens(Vec<u32>),
}

pub(crate) fn completion(cx: &Context, object: &Value) -> Result<Job> {
    unsupported::refuse(object, Endpoint::Completion)?;
    let (common, Fields { prompt, logprobs, echo, best_of }): (Common, _) = (fields(object)?, fields(object)?);
    let inputs = match prompt.ok_or_else(|| Refusal::invalid("prompt", "this field is required"))? {
        Prompts::One(input) => vec![input],
        Prompts::Several(inputs) => inputs,
    };
    let mut job = common.job(cx, Endpoint::Completion, inputs.len(), ("logprobs", logprobs))?;
    require(best_of.is_none_or(|count| count == 1 || count == job.choices), "best_of", "it must be 1, or equal `n`")?;
    job.grammar = Format::read(object)?.map(|format| (format.param, format.form.into()));
    let (echoes, source, tokenizer) = (echo == Some(true), fields::<Source>(object)?, cx.model().tokenizer());
    if echoes && logprobs.is_some() {
        require(cx.model().kind() == Kind::Decoder, "echo", "a source is not scored; leave out `echo` or `logprobs`")?;
        // lm-evaluation-harness asks for one token and cuts off the last score, which must not be the prompt's.
        (job.scores_prompts, job.unscored) = (true, Vec::new());
    }
    for input in inputs {
        cx.check_cancelled()?;
        let (prompt, text) = match input {
            Input::Text(text) => (source.prompt(cx, &text)?, Some(text)),
            Input::Tokens(tokens) => (Prompt::from_tokens(tokens), None),
        };
        let mut echo = Echo::default();
        // The scheduler refuses a prompt that is too long, before its text could be of use.
        if echoes && prompt.tokens().len() <= cx.model().context_length() {
            echo.text = text.unwrap_or_else(|| tokenizer.decode(prompt.tokens()));
            echo.tokens = if job.scores_prompts { locate(tokenizer, prompt.tokens(), &echo.text) } else { Vec::new() };
        }
        job.prompts.push((prompt, echo));
    }
    Ok(job)
}

/// Each token with the characters of `text` before it. A control token that the text does not spell, such as BOS, and
/// the space that SentencePiece adds, take no room.
fn locate(tokenizer: &Tokenizer, tokens: &[u32], text: &str) -> Vec<(u32, usize)> {
    let (mut read, mut counted, mut characters) = (0, 0, 0);
    let locate = |&token: &u32| {
        let start = text.floor_char_boundary(read);
        characters += text[counted..start].chars().count();
        counted = start;
        let (rest, bytes) = (&text.as_bytes()[read..], tokenizer.token_bytes(token));
        read += match bytes {
            _ if rest.starts_with(bytes) => bytes.len(),
            _ if tokenizer.is_control(token) => 0,
            [b' ', word @ ..] if rest.starts_with(word) => word.len(),
            _ => bytes.len().min(rest.len()),
        };
        (token, characters)
    };
    tokens.iter().map(locate).collect()
}
