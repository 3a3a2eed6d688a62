//! The JSON of OpenAI's responses.

use std::sync::Arc;

use corewise_engine::Usage;
use serde::Serialize;
use serde_json::{Value, json};

use super::delta::{Delta, Ending};
use super::logprobs::Scores;
use crate::app::{unique_id, unix_time};
use crate::parse::Parts;
use crate::request::{Endpoint, Job};
use crate::services::Service;

/// What all the pieces of one response have in common.
pub(super) struct Shape {
    service: Arc<Service>,
    id: String,
    created: u64,
    endpoint: Endpoint,
    logprobs: bool,
    stream: bool,
    include_usage: bool,
}

#[derive(Serialize)]
struct Envelope<'a> {
    id: &'a str,
    object: &'static str,
    created: u64,
    model: &'a str,
    choices: Vec<Choice<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Value>,
}

#[derive(Serialize)]
struct Choice<'a> {
    index: usize,
    #[serde(flatten)]
    content: Content<'a>,
    logprobs: Option<Scores<'a>>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Content<'a> {
    Message(Value),
    Delta(Value),
    Text(&'a str),
}

impl Shape {
    pub(super) fn new(service: Arc<Service>, job: &Job) -> Self {
        let Job { endpoint, logprobs, stream, include_usage, .. } = *job;
        let id = unique_id(if endpoint == Endpoint::Chat { "chatcmpl-" } else { "cmpl-" });
        Self { service, id, created: unix_time(), endpoint, logprobs: logprobs.is_some(), stream, include_usage }
    }

    pub(super) fn streams(&self) -> bool {
        self.stream
    }

    /// The last chunk, if the client asked for it.
    pub(super) fn usage_chunk(&self, usage: Usage) -> Option<String> {
        self.include_usage.then(|| self.write(&[], Some(usage)))
    }

    /// The whole response, or one chunk.
    pub(super) fn write(&self, deltas: &[Delta], usage: Option<Usage>) -> String {
        let object = match (self.endpoint, self.stream) {
            (Endpoint::Chat, false) => "chat.completion",
            (Endpoint::Chat, true) => "chat.completion.chunk",
            (Endpoint::Completion, _) => "text_completion",
        };
        let usage = usage.map(|usage| {
            json!({
                "prompt_tokens": usage.prompt_tokens,
                "completion_tokens": usage.answer_tokens,
                "total_tokens": usage.prompt_tokens + usage.answer_tokens,
                "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            })
        });
        let envelope = Envelope {
            id: &self.id,
            object,
            created: self.created,
            model: &self.service.name,
            choices: deltas.iter().map(|delta| self.choice(delta)).collect(),
            usage: usage.or(self.include_usage.then_some(Value::Null)),
        };
        serde_json::to_string(&envelope).expect("its keys are strings")
    }

    fn choice<'a>(&'a self, delta: &'a Delta) -> Choice<'a> {
        let content = match (self.endpoint, self.stream) {
            (Endpoint::Chat, false) => Content::Message(self.message(delta)),
            (Endpoint::Chat, true) => Content::Delta(self.message(delta)),
            (Endpoint::Completion, _) => Content::Text(&delta.parts.text),
        };
        let scores = if self.endpoint == Endpoint::Chat { Scores::chat } else { Scores::completion };
        let logprobs = self.logprobs.then(|| scores(self.service.model().tokenizer(), delta));
        let finish_reason = delta.ending.map(|ending| match ending {
            Ending::Stop => "stop",
            Ending::Length => "length",
            Ending::Calls => "tool_calls",
        });
        Choice { index: delta.index, content, logprobs, finish_reason }
    }

    fn message(&self, delta: &Delta) -> Value {
        let (Parts { reasoning, text, calls }, mut message) = (&delta.parts, json!({}));
        if delta.opens || !self.stream {
            let only_calls = text.is_empty() && !calls.is_empty();
            message = json!({"role": "assistant", "content": (!only_calls).then_some(text)});
        } else if !text.is_empty() {
            message["content"] = text.as_str().into();
        }
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.as_str().into();
        }
        if !calls.is_empty() {
            let calls = calls.iter().zip(delta.earlier_calls..).map(|(call, index)| {
                let function = json!({"name": call.name, "arguments": call.arguments});
                let mut call = json!({"id": unique_id("call_"), "type": "function", "function": function});
                if self.stream {
                    call["index"] = index.into();
                }
                call
            });
            message["tool_calls"] = calls.collect();
        }
        message
    }
}
