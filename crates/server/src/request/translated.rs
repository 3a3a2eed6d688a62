//! What the protocols share that are translated into a request for `/v1/chat/completions`.
//!
//! A translation checks its own protocol's shapes, so that an error names a field that the client sent. The fields that
//! it does not know pass through, so `top_k`, `seed` or `chat_template_kwargs` work on every route.

use serde_json::{Map, Value, json};

use super::Job;
use crate::exchange::Context;
use crate::refusal::{Refusal, Result, require};

/// Fields of a chat whose results these protocols have no place for.
const WITHOUT_PLACE: [&str; 4] = ["n", "logprobs", "top_logprobs", "stream_options"];

pub(crate) struct Translated {
    pub(super) chat: Value,
    /// The chat's fields that the client knows by other names.
    names: &'static [(&'static str, &'static str)],
}

impl Translated {
    /// Starts with the fields of `object` that are not the protocol's `own`.
    pub(super) fn new(object: &Value, own: &[&str], names: &'static [(&'static str, &'static str)]) -> Result<Self> {
        require(
            object["n"].is_null() || object["n"] == 1,
            "n",
            "this route gives one answer; use /v1/chat/completions",
        )?;
        let passes = |(name, _): &(&String, &Value)| !own.contains(&&***name) && !WITHOUT_PLACE.contains(&&***name);
        let fields = object.as_object().into_iter().flatten().filter(passes);
        let chat: Map<_, _> = fields.map(|(name, value)| (name.clone(), value.clone())).collect();
        Ok(Self { chat: chat.into(), names })
    }

    /// `null` sets nothing.
    pub(super) fn set(&mut self, field: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.chat[field] = value;
        }
    }

    /// Most templates take one system message, at the start, so those at the start become one.
    pub(super) fn set_messages(&mut self, mut messages: Vec<Value>) {
        let count = messages.iter().take_while(|message| message["role"] == "system").count();
        let texts = messages[..count].iter().filter_map(|message| message["content"].as_str());
        let system = texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n");
        messages.splice(..count, (!system.is_empty()).then(|| json!({"role": "system", "content": system})));
        self.set("messages", messages);
    }

    pub(crate) fn job(self, cx: &Context) -> Result<Job> {
        let mut job = super::chat(cx, &self.chat).map_err(|refusal| refusal.renamed(self.names))?;
        if let Some((param, _)) = &mut job.grammar {
            *param = self.names.iter().find(|(name, _)| name == param).map_or(*param, |&(_, own)| own);
        }
        Ok(job)
    }

    #[cfg(any(test, feature = "unstable-fuzzing"))]
    pub(crate) fn check_messages(&self) -> Result<()> {
        let alone = json!({"messages": self.chat["messages"]});
        crate::body::fields::<super::messages::Conversation>(&alone)?.messages().map(drop)
    }

    pub(crate) fn count_tokens(self, cx: &Context) -> Result<usize> {
        Ok(super::tokens(cx, &self.chat).map_err(|refusal| refusal.renamed(self.names))?.len())
    }
}

/// A tool of a chat, from one that has its `name`, `description` and `strict` at the top, and its schema in `schema`.
pub(super) fn function(tool: &Value, schema: &str, path: &str) -> Result<Value> {
    require(tool["name"].as_str().is_some_and(|name| !name.is_empty()), path, "a tool needs a `name`")?;
    let fields = [("name", "name"), ("description", "description"), ("parameters", schema), ("strict", "strict")];
    let given = fields.into_iter().filter(|(_, own)| !tool[own].is_null());
    let function: Map<_, _> = given.map(|(name, own)| (name.to_owned(), tool[own].clone())).collect();
    Ok(json!({"type": "function", "function": function}))
}

/// The string `field` of `object`, which is at `path`.
pub(super) fn string<'a>(object: &'a Value, field: &str, path: &str) -> Result<&'a str> {
    object[field].as_str().ok_or_else(|| Refusal::invalid(&format!("{path}.{field}"), "expected a string"))
}

/// Appends `more` to the text `field` of a message.
pub(super) fn append(message: &mut Value, field: &str, more: &str) {
    match &mut message[field] {
        Value::String(text) if !text.is_empty() => text.extend([if more.is_empty() { "" } else { "\n" }, more]),
        other => *other = more.into(),
    }
}

pub(super) fn append_call(message: &mut Value, id: &str, name: &str, arguments: Value) {
    let call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
    match &mut message["tool_calls"] {
        Value::Array(calls) => calls.push(call),
        none => *none = json!([call]),
    }
}
