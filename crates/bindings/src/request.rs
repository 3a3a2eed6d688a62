//! From a caller's text or messages, and its options by name, to a prompt and the engine's options.

use std::fmt::Display;

use corewise_engine::{Chat, Constraint, EncodeOptions, Input, Kind, Message, Model, Options, Prompt, Task};
use serde_json::{Map, Value};

use crate::named::wrong_type;
use crate::{Cause, Error, FromJson, Named, Result};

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

fn check_tokens(model: &Model, tokens: &[u32], name: &str) -> Result<()> {
    let size = model.vocab_size();
    let Some(at) = tokens.iter().position(|&token| token as usize >= size) else { return Ok(()) };
    Err(Error::new(Cause::Value, format_args!("{name}[{at}] is {}, but the vocabulary has {size} tokens", tokens[at])))
}

/// What is to be answered, and how.
#[derive(Debug)]
pub struct Request {
    pub(crate) prompt: Prompt,
    pub(crate) options: Options,
}

impl Request {
    /// A conversation: a list of messages, or one string from the user.
    pub fn chat(model: &Model, messages: &Value, mut named: Named) -> Result<Self> {
        Task::Generate.check(model.kind())?;
        let messages = match messages {
            Value::String(text) => vec![Message::user(text)],
            _ => Vec::from_json(messages, &"messages")?,
        };
        if messages.is_empty() {
            return Err(Error::new(Cause::Value, "messages is empty; give at least one"));
        }
        let mut chat = named.apply("continue_final_message", Chat::new(messages), Chat::continue_final_message)?;
        for (name, value) in named.take::<Map<_, _>>("template_variables")?.unwrap_or_default() {
            chat = chat.variable(name, value);
        }
        let options = options(model, named)?;
        let prompt = Prompt::chat_within(model.tokenizer(), &chat, model.context_length());
        Ok(Self { prompt: prompt.map_err(Error::about("messages"))?, options })
    }

    /// A text for a decoder to continue, or for an encoder-decoder to answer.
    pub fn generate(model: &Model, text: Text, mut named: Named) -> Result<Self> {
        Task::Generate.check(model.kind())?;
        if model.kind() == Kind::Decoder {
            return Ok(Self { options: options(model, named)?, prompt: text.prompt(model, "prompt")? });
        }
        let target: Option<String> = named.take("target_language")?;
        let prompt = match &text {
            Text::Plain(text) => {
                let language: Option<String> = named.take("source_language")?;
                let input = language.as_deref().into_iter().fold(Input::new(text), Input::language);
                let limit = if named.take("truncate")? == Some(true) { Input::truncate } else { Input::within };
                Prompt::source(model.tokenizer(), limit(input, model.context_length()), None)
                    .map_err(Error::about("prompt"))?
            }
            Text::Tokens(_) => text.prompt(model, "prompt")?,
        };
        let prompt = prompt.translated_into(model.tokenizer(), target.as_deref());
        Ok(Self { options: options(model, named)?, prompt: prompt.map_err(Error::about("target_language"))? })
    }
}

impl FromJson for Message {
    /// Fields other than the role and the content go to the template as they are.
    fn from_json(value: &Value, name: &dyn Display) -> Result<Self> {
        let fields = Map::from_json(value, name)?;
        let text = |field| String::from_json(&value[field], &format_args!("{name}.{field}"));
        let only_calls = value["content"].is_null() && value["tool_calls"].is_array();
        let message = Self::new(text("role")?, if only_calls { String::new() } else { text("content")? });
        let others = fields.into_iter().filter(|(field, value)| field != "content" && !value.is_null());
        Ok(others.fold(message, |message, (field, value)| message.with(field, value)))
    }
}

/// Sampling starts from the publisher's values, and failing those from the command's.
fn options(model: &Model, mut named: Named) -> Result<Options> {
    let (stated, beams) = (model.sampling_defaults(), named.take::<usize>("beams")?);
    let samples = model.kind() == Kind::Decoder && beams.is_none_or(|beams| beams == 1);
    let temperature = if samples { stated.temperature.unwrap_or(0.7) } else { 0.0 };
    let mut options = Options::new()
        .temperature(named.take("temperature")?.unwrap_or(temperature))
        .top_k(named.take("top_k")?.or(stated.top_k).unwrap_or(40))
        .top_p(named.take("top_p")?.or(stated.top_p).unwrap_or(0.95))
        .min_p(named.take("min_p")?.or(stated.min_p).unwrap_or(0.05))
        .repetition_penalty(named.take("repetition_penalty")?.or(stated.repetition_penalty).unwrap_or(1.0));
    options = beams.into_iter().fold(options, Options::beams);
    options = named.apply("length_penalty", options, Options::length_penalty)?;
    options = named.apply("max_tokens", options, Options::max_tokens)?;
    options = named.apply("frequency_penalty", options, Options::frequency_penalty)?;
    options = named.apply("presence_penalty", options, Options::presence_penalty)?;
    options = named.apply("seed", options, Options::seed)?;
    options = named.apply("ignore_eos", options, Options::ignore_eos)?;
    options = named.apply("speculate", options, Options::speculate)?;
    options = named.apply("logprobs", options, |options, on| if on { options.logprobs(0) } else { options })?;
    options = named.take_list::<String>("stop")?.into_iter().fold(options, Options::stop);
    let stop_tokens = named.take_list("stop_tokens")?;
    check_tokens(model, &stop_tokens, "stop_tokens")?;
    options = stop_tokens.into_iter().fold(options, Options::stop_token);
    for (key, bias) in named.take::<Map<_, _>>("logit_bias")?.unwrap_or_default() {
        let token = key.parse().ok().filter(|&token: &u32| (token as usize) < model.vocab_size()).ok_or_else(|| {
            Error::new(
                Cause::Value,
                format_args!("logit_bias has the key {key:?}, which is none of the model's token ids"),
            )
        })?;
        options = options.logit_bias(token, f32::from_json(&bias, &format_args!("logit_bias[{key}]"))?);
    }
    let (schema, grammar) = (named.take::<Map<_, _>>("json_schema")?, named.take::<String>("grammar")?);
    named.finish()?;
    options.validate()?;
    let constraint = match (schema, grammar) {
        (None, None) => return Ok(options),
        (Some(schema), None) => Constraint::json_schema(model, &schema.into()).map_err(Error::about("json_schema"))?,
        (None, Some(grammar)) => Constraint::grammar(model, &grammar, &[]).map_err(Error::about("grammar"))?,
        _ => return Err(Error::new(Cause::Value, "json_schema and grammar are both set; choose one")),
    };
    Ok(options.constraint(constraint))
}
