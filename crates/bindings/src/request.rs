//! From a caller's text or messages, and its options by name, to what the engine answers.

use std::fmt::Display;

use corewise_engine::{AnswerParser, Chat, Form, Input, Kind, Message, Model, Options, Prompt, Task};
use serde_json::{Map, Value};

use crate::options::{Constrained, read_options};
use crate::{Cause, Error, FromJson, Named, Result, Text};

const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// What is to be answered, and how.
#[derive(Debug)]
pub struct Request {
    pub(crate) prompt: Prompt,
    pub(crate) options: Options,
    /// It parts a chat's answer into thought, text and tool calls.
    pub(crate) parser: Option<AnswerParser>,
}

impl Request {
    /// A conversation: a list of messages, or one string from the user.
    pub fn chat(model: &Model, messages: &Value, mut named: Named) -> Result<Self> {
        Task::Generate.check(model.kind())?;
        let (tokenizer, (chat, tools)) = (model.tokenizer(), read_chat(messages, &mut named)?);
        let choice = named.take::<String>("tool_choice")?.filter(|choice| choice != "auto");
        let only = choice.as_deref().filter(|&choice| choice != "required");
        if choice.is_some() && !tools.iter().any(|tool| only.is_none_or(|only| only == tool)) {
            let problem = "tool_choice must be \"auto\", or with tools, \"required\" or the name of one";
            return Err(Error::new(Cause::Value, problem));
        }
        let (mut options, form) = read_options(model, named)?;
        let prompt = Prompt::chat_within(tokenizer, &chat, model.context_length()).map_err(Error::about("messages"))?;
        let mut parser = AnswerParser::new(tokenizer, &chat, prompt.tokens())?;
        if let Some(name) = only {
            parser = parser.only_tools(&[name]).parallel_calls(false);
        }
        let (schema, name) = match form {
            Some(Constrained::Grammar(_)) if choice.is_some() => {
                return Err(Error::new(Cause::Value, "grammar and tool_choice are both set; choose one"));
            }
            Some(grammar @ Constrained::Grammar(_)) => {
                let options = grammar.bind(model, options)?.parsed_by(&parser);
                return Ok(Self { prompt, options, parser: Some(parser) });
            }
            Some(Constrained::Schema(schema)) => (Some(Form::Schema(schema)), "json_schema"),
            None => (None, "tools"),
        };
        if let Some(grammar) = parser.grammar(tokenizer, choice.is_some(), schema)? {
            options = options.grammar(model, &grammar).map_err(Error::about(name))?;
        }
        Ok(Self { prompt, options: options.parsed_by(&parser), parser: Some(parser) })
    }

    /// A text for a decoder to continue, or for an encoder-decoder to answer.
    pub fn generate(model: &Model, text: Text, mut named: Named) -> Result<Self> {
        Task::Generate.check(model.kind())?;
        let prompt = match model.kind() {
            Kind::Decoder => text.prompt(model, "prompt")?,
            _ => read_source(model, text, &mut named)?,
        };
        let (options, form) = read_options(model, named)?;
        let options = form.into_iter().try_fold(options, |options, form| form.bind(model, options))?;
        Ok(Self { prompt, options, parser: None })
    }
}

fn read_source(model: &Model, text: Text, named: &mut Named) -> Result<Prompt> {
    let prompt = match &text {
        Text::Plain(text) => {
            let language: Option<String> = named.take("source_language")?;
            let known = language.as_deref().map(|code| model.tokenizer().language(code));
            known.transpose().map_err(Error::about("source_language"))?;
            let input = language.as_deref().into_iter().fold(Input::new(text), Input::language);
            let limit = if named.take("truncate")? == Some(true) { Input::truncate } else { Input::within };
            Prompt::source(model.tokenizer(), limit(input, model.context_length()), None)
                .map_err(Error::about("prompt"))?
        }
        Text::Tokens(_) => text.prompt(model, "prompt")?,
    };
    let target: Option<String> = named.take("target_language")?;
    prompt.translated_into(model.tokenizer(), target.as_deref()).map_err(Error::about("target_language"))
}

/// It also gives the names of the tools.
fn read_chat(messages: &Value, named: &mut Named) -> Result<(Chat, Vec<String>)> {
    let messages = match messages {
        Value::String(text) => vec![Message::user(text)],
        _ => Vec::from_json(messages, &"messages")?,
    };
    if messages.is_empty() {
        return Err(Error::new(Cause::Value, "messages is empty; give at least one"));
    }
    let mut chat = named.apply("continue_final_message", Chat::new(messages), Chat::continue_final_message)?;
    if let Some(effort) = named.take::<String>("reasoning_effort")? {
        if !EFFORTS.contains(&effort.as_str()) {
            let message = format!("reasoning_effort is {effort:?}, but must be one of {}", EFFORTS.join(", "));
            return Err(Error::new(Cause::Value, message));
        }
        chat = chat.reasoning_effort(&effort);
    }
    for (name, value) in named.take::<Map<_, _>>("template_variables")?.unwrap_or_default() {
        chat = chat.variable(name, value);
    }
    let tools: Vec<Value> = named.take("tools")?.unwrap_or_default();
    let name = |(index, tool): (usize, &Value)| {
        String::from_json(&tool["function"]["name"], &format_args!("tools[{index}].function.name"))
    };
    let names = tools.iter().enumerate().map(name).collect::<Result<_>>()?;
    Ok((chat.tools(tools), names))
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
