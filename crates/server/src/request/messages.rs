//! A conversation in OpenAI's shape, checked and put into the shape that chat templates read.

use std::collections::HashMap;

use corewise_engine::{Chat, Error, Message, Prompt, Tokenizer};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::json;
use crate::parse::Thought;
use crate::refusal::{Refusal, Result, require};
use crate::services::Service;

const NO_IMAGES: &str = "images are not supported; send only text";

#[derive(Deserialize)]
pub(super) struct Conversation {
    messages: Option<Vec<Turn>>,
    pub(super) tools: Option<Vec<Value>>,
    pub(super) tool_choice: Option<Value>,
    add_generation_prompt: Option<bool>,
    continue_final_message: Option<bool>,
    chat_template_kwargs: Option<Map<String, Value>>,
    documents: Option<Vec<Value>>,
    reasoning_effort: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct Turn {
    role: Role,
    content: Option<Content>,
    name: Option<String>,
    reasoning_content: Option<String>,
    /// vLLM's name for it.
    reasoning: Option<String>,
    /// Where Ollama's clients put them.
    images: Option<Vec<IgnoredAny>>,
    tool_calls: Option<Vec<PastCall>>,
    tool_call_id: Option<String>,
}

/// Templates write a role into the prompt as it is, or drop its message without a word.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Role {
    System,
    Developer,
    User,
    Assistant,
    Tool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of parts")]
enum Content {
    Text(String),
    Parts(Vec<Map<String, Value>>),
}

#[derive(Deserialize)]
struct PastCall {
    id: Option<String>,
    function: Invocation,
}

#[derive(Deserialize)]
struct Invocation {
    name: String,
    arguments: Option<Value>,
}

impl Conversation {
    /// The one message that an encoder-decoder can answer.
    pub(super) fn only_text(&self) -> Result<String> {
        require(self.tools.as_ref().is_none_or(Vec::is_empty), "tools", "the model takes none; leave them out")?;
        require(!self.continues(), "continue_final_message", "an encoder-decoder starts its own text")?;
        match self.messages.as_deref() {
            Some([turn]) => turn.text("messages[0]"),
            _ => Err(Refusal::invalid("messages", "an encoder-decoder answers one text; give exactly one message")),
        }
    }

    /// It is refused if it has more than `limit` tokens.
    pub(super) fn prompt(&self, service: &Service, limit: usize) -> Result<Prompt> {
        let (tokenizer, turns) = (service.model().tokenizer(), self.messages.as_deref().unwrap_or_default());
        require(!turns.is_empty(), "messages", "give at least one message")?;
        let mut tools = self.tools.as_deref().unwrap_or_default();
        if !tools.is_empty() && !tokenizer.supports_tools().map_err(Error::from)? {
            let problem = "the model's chat template does not take tools; leave them out, or serve another model";
            return Err(Refusal::invalid("tools", problem));
        }
        if self.tool_choice.as_ref().is_some_and(|choice| choice == "none") {
            tools = &[];
        }
        if let [turn] = turns
            && !tokenizer.has_chat_template()
        {
            return Ok(Prompt::raw_within(tokenizer, &turn.text("messages[0]")?, limit)?);
        }
        let is_clear = !(self.continues() && self.add_generation_prompt == Some(true));
        require(is_clear, "continue_final_message", "`add_generation_prompt` would open another message; give one")?;
        let one_call_each = service.tool_style.is_some_and(|style| !style.parallel);
        let chat = Chat::new(messages(turns, one_call_each)?)
            .tools(tools.iter().cloned())
            .generation_prompt(self.add_generation_prompt.unwrap_or(!self.continues()))
            .continue_final_message(self.continues());
        let chat = self.variables().fold(chat, |chat, (name, value)| chat.variable(name, value));
        Ok(Prompt::chat_within(tokenizer, &chat, limit)?)
    }

    /// Where `prompt`, which is this conversation's, leaves the model.
    pub(super) fn thought(&self, tokenizer: &Tokenizer, prompt: &Prompt) -> Result<Thought> {
        let last = self.messages.iter().flatten().last().filter(|_| self.continues());
        Ok(match last.map(|turn| turn.text("messages")).transpose()? {
            Some(start) if !start.trim().is_empty() => Thought::after_text(&start),
            _ => Thought::after_prompt(tokenizer, prompt.tokens()),
        })
    }

    fn continues(&self) -> bool {
        self.continue_final_message == Some(true)
    }

    /// What the template gets besides messages and tools. Of two with one name, the later counts.
    fn variables(&self) -> impl Iterator<Item = (&str, Value)> {
        let effort = self.reasoning_effort.as_deref();
        let named = [
            ("documents", self.documents.clone().map(Value::from)),
            ("reasoning_effort", effort.map(Value::from)),
            ("enable_thinking", effort.map(|effort| Value::from(effort != "none"))),
        ];
        let others = self.chat_template_kwargs.iter().flatten().map(|(name, value)| (name.as_str(), value.clone()));
        named.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(others)
    }
}

/// A model may make several calls at once though its template takes `one_call_each`. Each call then becomes a message of
/// its own, followed by its result.
fn messages(turns: &[Turn], one_call_each: bool) -> Result<Vec<Message>> {
    let (mut messages, mut turns) = (Vec::new(), turns.iter().enumerate().peekable());
    while let Some((index, turn)) = turns.next() {
        let calls = turn.calls();
        if !one_call_each || calls.len() < 2 {
            messages.push(turn.message(index, calls)?);
            continue;
        }
        let mut rounds = vec![vec![turn.message(index, &calls[..1])?]];
        for call in calls[1..].chunks(1) {
            rounds.push(vec![with_calls(Message::assistant(""), index, call)?]);
        }
        let round_of: HashMap<_, _> = calls.iter().enumerate().map(|(at, call)| (call.id.as_deref(), at)).collect();
        let results = std::iter::from_fn(|| turns.next_if(|(_, turn)| turn.role == Role::Tool));
        for (at, (index, result)) in results.enumerate() {
            // Without distinct ids, the results are in the order of the calls.
            let named = round_of.get(&result.tool_call_id.as_deref()).filter(|_| round_of.len() == calls.len());
            rounds[named.copied().unwrap_or(at.min(calls.len() - 1))].push(result.message(index, result.calls())?);
        }
        messages.extend(rounds.into_iter().flatten());
    }
    Ok(messages)
}

/// Some templates take even an empty list for a call.
fn with_calls(message: Message, index: usize, calls: &[PastCall]) -> Result<Message> {
    let path = format!("messages[{index}].tool_calls");
    let calls = calls.iter().map(|call| call.for_template(&path)).collect::<Result<Vec<_>>>()?;
    Ok(if calls.is_empty() { message } else { message.with("tool_calls", calls) })
}

impl Turn {
    fn calls(&self) -> &[PastCall] {
        self.tool_calls.as_deref().unwrap_or_default()
    }

    fn message(&self, index: usize, calls: &[PastCall]) -> Result<Message> {
        let role = match self.role {
            Role::System | Role::Developer => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool => "tool",
        };
        let path = format!("messages[{index}]");
        let may_call = calls.is_empty() || self.role == Role::Assistant;
        require(may_call, &format!("{path}.tool_calls"), "only the assistant calls tools")?;
        let mut message = Message::new(role, self.text(&path)?);
        let reasoning = self.reasoning_content.as_ref().or(self.reasoning.as_ref());
        let fields = [
            ("name", self.name.as_ref()),
            ("reasoning_content", reasoning),
            ("tool_call_id", self.tool_call_id.as_ref()),
        ];
        for (field, value) in fields {
            message = value.iter().fold(message, |message, value| message.with(field, value.as_str()));
        }
        with_calls(message, index, calls)
    }

    fn text(&self, path: &str) -> Result<String> {
        require(self.images.as_ref().is_none_or(Vec::is_empty), &format!("{path}.images"), NO_IMAGES)?;
        let refuse = |problem| Refusal::invalid(&format!("{path}.content"), problem);
        match &self.content {
            Some(Content::Text(text)) => Ok(text.clone()),
            Some(Content::Parts(parts)) => {
                Ok(parts.iter().map(part_text).collect::<std::result::Result<Vec<_>, _>>().map_err(refuse)?.join("\n"))
            }
            None if self.role == Role::Assistant => Ok(String::new()),
            None => Err(refuse("only the assistant's messages may have none".to_owned())),
        }
    }
}

fn part_text(part: &Map<String, Value>) -> std::result::Result<&str, String> {
    let text = |field| part.get(field).and_then(Value::as_str);
    match text("type").unwrap_or("text") {
        "text" | "input_text" | "output_text" | "refusal" => {
            text("text").or(text("refusal")).ok_or_else(|| "a part of text needs the string `text`".to_owned())
        }
        kind if kind.contains("image") => Err(format!("a part is of type `{kind:.40}`, but {NO_IMAGES}")),
        kind => Err(format!("a part is of type `{kind:.40}`, but the model reads only parts of type `text`")),
    }
}

impl PastCall {
    /// The API spells the arguments as a string, and templates want the object.
    fn for_template(&self, path: &str) -> Result<Value> {
        let arguments = match &self.function.arguments {
            Some(Value::String(text)) if !text.trim().is_empty() => json::exact_object(text).unwrap_or_default(),
            Some(Value::String(_)) | None => json!({}),
            Some(other) => other.clone(),
        };
        require(arguments.is_object(), path, "`arguments` must spell a JSON object")?;
        let function = json!({"name": self.function.name, "arguments": arguments});
        Ok(json!({"id": self.id.as_deref().unwrap_or_default(), "type": "function", "function": function}))
    }
}
