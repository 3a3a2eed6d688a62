//! A conversation in OpenAI's shape, checked and put into the shape that chat templates read.

use corewise_engine::{Chat, Error, Message, Prompt, Tokenizer};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::json;
use crate::refusal::{Refusal, Result, require};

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
    content: Option<Value>,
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

    /// The tools that the model is shown.
    pub(super) fn offered(&self) -> &[Value] {
        let is_shown = self.tool_choice.as_ref().is_none_or(|choice| choice != "none");
        self.tools.as_deref().filter(|_| is_shown).unwrap_or_default()
    }

    pub(super) fn messages(&self) -> Result<Vec<Message>> {
        self.messages.iter().flatten().enumerate().map(|(index, turn)| turn.message(index)).collect()
    }

    /// The prompt, and the chat that it is made from. It is refused if it has more than `limit` tokens.
    pub(super) fn prompt(&self, tokenizer: &Tokenizer, limit: usize) -> Result<(Prompt, Chat)> {
        let turns = self.messages.as_deref().unwrap_or_default();
        require(!turns.is_empty(), "messages", "give at least one message")?;
        if self.tools.as_ref().is_some_and(|tools| !tools.is_empty())
            && !tokenizer.supports_tools().map_err(Error::from)?
        {
            let problem = "the model's chat template does not take tools; leave them out, or serve another model";
            return Err(Refusal::invalid("tools", problem));
        }
        let chat = Chat::new(self.messages()?).continue_final_message(self.continues());
        if let [turn] = turns
            && !tokenizer.has_chat_template()
        {
            return Ok((Prompt::raw_within(tokenizer, &turn.text("messages[0]")?, limit)?, chat));
        }
        let is_clear = !(self.continues() && self.add_generation_prompt == Some(true));
        require(is_clear, "continue_final_message", "`add_generation_prompt` would open another message; give one")?;
        let opens_turn = self.add_generation_prompt.unwrap_or(!self.continues());
        let chat = chat.tools(self.offered().iter().cloned()).generation_prompt(opens_turn);
        let chat = self.reasoning_effort.as_deref().into_iter().fold(chat, Chat::reasoning_effort);
        let chat = self.documents.iter().fold(chat, |chat, documents| chat.variable("documents", documents.clone()));
        let variables = self.chat_template_kwargs.iter().flatten();
        let chat = variables.fold(chat, |chat, (name, value)| chat.variable(name, value.clone()));
        Ok((Prompt::chat_within(tokenizer, &chat, limit)?, chat))
    }

    fn continues(&self) -> bool {
        self.continue_final_message == Some(true)
    }
}

impl Turn {
    fn message(&self, index: usize) -> Result<Message> {
        let calls = self.tool_calls.as_deref().unwrap_or_default();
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
        let path = format!("{path}.tool_calls");
        let calls = calls.iter().map(|call| call.for_template(&path)).collect::<Result<Vec<_>>>()?;
        // Some templates take even an empty list for a call.
        Ok(if calls.is_empty() { message } else { message.with("tool_calls", calls) })
    }

    fn text(&self, path: &str) -> Result<String> {
        require(self.images.as_ref().is_none_or(Vec::is_empty), &format!("{path}.images"), NO_IMAGES)?;
        let path = &format!("{path}.content");
        match &self.content {
            Some(content) => text_of(content, path),
            None if self.role == Role::Assistant => Ok(String::new()),
            None => Err(Refusal::invalid(path, "only the assistant's messages may have none")),
        }
    }
}

/// The `content` at `path`, in any of the protocols: a string, or parts of text, which are joined by line breaks.
pub(super) fn text_of(content: &Value, path: &str) -> Result<String> {
    match content {
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => {
            Ok(parts.iter().map(|part| part_text(part, path)).collect::<Result<Vec<_>>>()?.join("\n"))
        }
        _ => Err(Refusal::invalid(path, "expected a string or a list of parts")),
    }
}

pub(super) fn part_text<'a>(part: &'a Value, path: &str) -> Result<&'a str> {
    let text = match part["type"].as_str().unwrap_or("text") {
        "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" | "refusal" => {
            let text = part["text"].as_str().or(part["refusal"].as_str());
            text.ok_or_else(|| "a part of text needs the string `text`".to_owned())
        }
        kind if kind.contains("image") => Err(format!("a part is of type `{kind:.40}`, but {NO_IMAGES}")),
        kind => Err(format!("a part is of type `{kind:.40}`, but the model reads only parts of type `text`")),
    };
    text.map_err(|problem| Refusal::invalid(path, problem))
}

impl PastCall {
    fn for_template(&self, path: &str) -> Result<Value> {
        let arguments = match &self.function.arguments {
            Some(Value::String(text)) => json::arguments(text).unwrap_or_default(),
            None => json!({}),
            Some(other) => other.clone(),
        };
        require(arguments.is_object(), path, "`arguments` must spell a JSON object")?;
        let function = json!({"name": self.function.name, "arguments": arguments});
        Ok(json!({"id": self.id.as_deref().unwrap_or_default(), "type": "function", "function": function}))
    }
}
