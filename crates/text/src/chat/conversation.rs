//! A conversation, in the JSON shapes that transformers hands to a template. Fields keep their order.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::answer::{Style, write_calls};
use crate::escape::escape_json;
use crate::specials::Specials;

/// One turn of a conversation: a role, content and any other fields that a template reads.
///
/// It converts to and from a JSON object through serde.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Message(pub(crate) Map<String, Value>);

impl Message {
    /// A message with any role, such as `tool`.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self(Map::new()).with("role", role.into()).with("content", content.into())
    }

    /// Instructions for the model.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model answered.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// Sets a field, such as `tool_calls` or `tool_call_id`. Templates expect a call's `arguments` as an object.
    #[must_use]
    pub fn with(mut self, field: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.insert(field.into(), value.into());
        self
    }

    pub(crate) fn has_role(&self, role: &str) -> bool {
        self.0.get("role").is_some_and(|own| own == role)
    }

    pub(crate) fn calls(&self) -> &[Value] {
        self.0.get("tool_calls").and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

/// The input of a chat template.
#[derive(Clone, Debug, PartialEq)]
pub struct Chat {
    pub(crate) messages: Vec<Message>,
    pub(crate) tools: Vec<Value>,
    pub(crate) variables: Map<String, Value>,
    /// The style in which past calls are written into the content, for a template that would leave them out.
    pub(crate) inline_calls: Option<&'static Style>,
    generation_prompt: bool,
    continues: bool,
}

impl Chat {
    /// A conversation that the model is to answer.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        let messages = messages.into_iter().collect();
        Self {
            messages,
            tools: Vec::new(),
            variables: Map::new(),
            inline_calls: None,
            generation_prompt: true,
            continues: false,
        }
    }

    /// Adds a turn.
    pub fn push(&mut self, message: Message) {
        self.messages.push(message);
    }

    /// Offers tools, each as `{"type": "function", "function": {"name", "description", "parameters"}}`.
    #[must_use]
    pub fn tools(mut self, tools: impl IntoIterator<Item = Value>) -> Self {
        self.tools = tools.into_iter().collect();
        self
    }

    /// Sets another template variable, such as `enable_thinking`. It cannot replace the messages or the tools.
    #[must_use]
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// How long the model is to think: `none`, or one of `minimal`, `low`, `medium`, `high`, `xhigh` and `max`. Most
    /// models know only whether to think.
    #[must_use]
    pub fn reasoning_effort(self, effort: &str) -> Self {
        self.variable("reasoning_effort", effort).variable("enable_thinking", effort != "none")
    }

    /// Whether the prompt ends by opening the model's turn, as it does by default.
    #[must_use]
    pub fn generation_prompt(mut self, add: bool) -> Self {
        self.generation_prompt = add;
        self
    }

    /// Whether the prompt stops just after the last message's text, for the model to go on with it. There is then no
    /// generation prompt.
    #[must_use]
    pub fn continue_final_message(mut self, continues: bool) -> Self {
        self.continues = continues;
        self
    }

    /// What [`continue_final_message`](Self::continue_final_message) set.
    pub fn continues(&self) -> bool {
        self.continues
    }

    /// The template's variables, as one object. With `specials`, the control tokens that its texts spell are escaped.
    pub(crate) fn to_json(&self, specials: Option<&Specials>) -> Value {
        let mut variables = self.variables.clone();
        variables.entry("documents").or_insert(Value::Null);
        variables.insert("messages".into(), self.messages.iter().map(|turn| Value::Object(turn.0.clone())).collect());
        variables.insert("tools".into(), (!self.tools.is_empty()).then(|| self.tools.clone()).into());
        variables.insert("add_generation_prompt".into(), (self.generation_prompt && !self.continues).into());
        let mut variables = specials.into_iter().fold(variables.into(), escape_json);
        self.inline_calls.into_iter().for_each(|style| write_calls(style, &mut variables));
        variables
    }
}
