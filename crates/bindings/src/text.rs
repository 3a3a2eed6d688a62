//! Texts and token ids, checked against a model.

use std::fmt::Display;

use corewise_engine::{EncodeOptions, Model, Prompt};
use serde_json::Value;

use crate::named::wrong_type;
use crate::{Cause, Error, FromJson, Result};

/// A text, or its token ids.
#[derive(Clone, Debug)]
pub enum Text {
    /// It is yet to be tokenized.
    Plain(String),
    /// They are used exactly as given.
    Tokens(Vec<u32>),
}

impl FromJson for Text {
    fn from_json(value: &Value, name: &dyn Display) -> Result<Self> {
        match value {
            Value::String(text) => Ok(Self::Plain(text.clone())),
            Value::Array(_) => Vec::from_json(value, name).map(Self::Tokens),
            _ => Err(wrong_type(name, "a string or a list of token ids", value)),
        }
    }
}

impl Text {
    /// A decoder's prompt for it, which has at least one token and fits the model. `name` is the argument's.
    pub fn prompt(self, model: &Model, name: &str) -> Result<Prompt> {
        let context = model.context_length();
        let prompt = match self {
            Self::Plain(text) => Prompt::raw_within(model.tokenizer(), &text, context).map_err(Error::about(name))?,
            Self::Tokens(tokens) => Prompt::from_tokens(tokens),
        };
        check_tokens(model, prompt.tokens(), name)?;
        match prompt.tokens().len() {
            0 => Err(Error::about(name)(corewise_engine::Error::EmptyPrompt)),
            len if len > context => Err(Error::new(
                Cause::TooLong,
                format_args!("{name} has {len} tokens, but the context holds {context}"),
            )),
            _ => Ok(prompt),
        }
    }
}

/// The ids of `text`. With `special`, the tokenizer adds its own tokens, and control tokens in the text take effect.
pub fn tokenize(model: &Model, text: &str, special: bool) -> Result<Vec<u32>> {
    let options = EncodeOptions::default().add_special(special).parse_control(special);
    model.tokenizer().encode_with(text, options).map_err(Error::about("text"))
}

/// The text of `tokens`, without control tokens.
pub fn detokenize(model: &Model, tokens: &[u32]) -> Result<String> {
    check_tokens(model, tokens, "tokens")?;
    Ok(model.tokenizer().decode(tokens))
}

pub(crate) fn check_tokens(model: &Model, tokens: &[u32], name: &str) -> Result<()> {
    let size = model.vocab_size();
    let Some(at) = tokens.iter().position(|&token| token as usize >= size) else { return Ok(()) };
    Err(Error::new(Cause::Value, format_args!("{name}[{at}] is {}, but the vocabulary has {size} tokens", tokens[at])))
}
