//! The JSON of OpenAI's chats and completions.

use std::sync::Arc;

use axum::response::sse::Event;
use corewise_engine::{Answer, Part, Usage};
use serde::Serialize;
use serde_json::{Value, json};

use super::Protocol;
use super::delta::{Delta, Ending, Tally};
use super::logprobs::Scores;
use crate::app::{unique_id, unix_time};
use crate::exchange::Context;
use crate::refusal::Refusal;
use crate::request::{Endpoint, Job};
use crate::services::Service;

/// What all the pieces of one response have in common.
pub(crate) struct Shape {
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
    content: Content,
    logprobs: Option<Scores<'a>>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    Message(Value),
    Delta(Value),
    Text(String),
}

impl Protocol for Shape {
    fn new(cx: &Context, job: &Job, _: &Value) -> Self {
        let service = cx.service.clone();
        let Job { endpoint, logprobs, stream, include_usage, .. } = *job;
        let id = unique_id(if endpoint == Endpoint::Chat { "chatcmpl-" } else { "cmpl-" });
        Self { service, id, created: unix_time(), endpoint, logprobs: logprobs.is_some(), stream, include_usage }
    }

    fn whole(&mut self, answers: Vec<Delta>, tally: Tally) -> String {
        self.write(&answers, Some(tally.usage))
    }

    fn begin(&mut self) -> Vec<Event> {
        Vec::new()
    }

    fn more(&mut self, delta: Delta) -> Vec<Event> {
        vec![Event::default().data(self.write(&[delta], None))]
    }

    fn end(&mut self, tally: Tally) -> Vec<Event> {
        last_events(self.include_usage.then(|| self.write(&[], Some(tally.usage))))
    }

    fn fail(&mut self, refusal: &Refusal) -> Vec<Event> {
        last_events(Some(refusal.body().to_string()))
    }
}

fn last_events(chunk: Option<String>) -> Vec<Event> {
    chunk.into_iter().chain(["[DONE]".to_owned()]).map(|data| Event::default().data(data)).collect()
}

impl Shape {
    /// The whole response, or one chunk.
    fn write(&self, deltas: &[Delta], usage: Option<Usage>) -> String {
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
        let answer: Answer = delta.parts.iter().cloned().collect();
        let content = match (self.endpoint, self.stream) {
            (Endpoint::Chat, false) => Content::Message(self.message(delta, answer)),
            (Endpoint::Chat, true) => Content::Delta(self.message(delta, answer)),
            (Endpoint::Completion, _) => Content::Text(answer.text),
        };
        let scores = if self.endpoint == Endpoint::Chat { Scores::chat } else { Scores::completion };
        let logprobs = self.logprobs.then(|| scores(self.service.model().tokenizer(), delta));
        let finish_reason = delta.ending.as_ref().map(|ending| match ending {
            Ending::Stop | Ending::StopString(_) => "stop",
            Ending::MaxTokens | Ending::ContextFull => "length",
            Ending::Calls => "tool_calls",
        });
        Choice { index: delta.index, content, logprobs, finish_reason }
    }

    fn message(&self, delta: &Delta, Answer { reasoning, text, .. }: Answer) -> Value {
        let (calls, mut message) = (self.calls(delta), json!({}));
        if delta.opens || !self.stream {
            let only_calls = text.is_empty() && !calls.is_empty();
            message = json!({"role": "assistant", "content": (!only_calls).then_some(text)});
        } else if !text.is_empty() {
            message["content"] = text.into();
        }
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        message
    }

    /// In a stream, only the first piece of a call has its id and its name.
    fn calls(&self, delta: &Delta) -> Vec<Value> {
        let (tokenizer, mut calls, mut index) = (self.service.model().tokenizer(), Vec::new(), delta.earlier_calls);
        let mut begun = None;
        for part in &delta.parts {
            match part {
                Part::CallStart(name) => begun = Some(name),
                Part::Arguments(more) => {
                    let mut call = begun.take().map_or(json!({}), |name| {
                        json!({"id": tokenizer.call_id(&unique_id("call_")), "type": "function", "function": {"name": name}})
                    });
                    call["function"]["arguments"] = more.as_str().into();
                    if self.stream {
                        call["index"] = index.into();
                    }
                    calls.push(call);
                }
                Part::Call(_) => index += 1,
                _ => {}
            }
        }
        calls
    }
}
