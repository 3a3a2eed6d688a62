//! The JSON and the events of OpenAI's Responses API.

use axum::response::sse::Event;
use serde_json::{Value, json};

use super::blocks::{Block, Blocks, Change, Kind};
use super::delta::{Delta, Ending, Tally};
use super::{Protocol, named};
use crate::app::{unique_id, unix_time};
use crate::exchange::Context;
use crate::refusal::Refusal;
use crate::request::Job;

pub(crate) struct Responses {
    /// The fields of the response that are known from the start. Most repeat the request.
    settings: Value,
    settings_bytes: usize,
    blocks: Blocks,
    items: Items,
    sequence_number: usize,
}

/// How blocks are written as items.
#[derive(Clone, Copy)]
struct Items {
    /// Whether a thought is given as its own summary. A client that asks for one reads nothing else.
    summarises: bool,
    /// Whether the answer has run out of tokens.
    is_cut: bool,
}

impl Protocol for Responses {
    fn new(cx: &Context, _: &Job, request: &Value) -> Self {
        let or = |field: &str, default: Value| request.get(field).filter(|v| !v.is_null()).cloned().unwrap_or(default);
        let settings = json!({
            "id": unique_id("resp_"),
            "object": "response",
            "created_at": unix_time(),
            "model": cx.service.name,
            "instructions": request["instructions"],
            "max_output_tokens": request["max_output_tokens"],
            "metadata": or("metadata", json!({})),
            "parallel_tool_calls": or("parallel_tool_calls", json!(true)),
            "previous_response_id": null,
            "reasoning": request["reasoning"],
            "store": false,
            "temperature": request["temperature"],
            "text": or("text", json!({"format": {"type": "text"}})),
            "tool_choice": or("tool_choice", json!("auto")),
            "tools": or("tools", json!([])),
            "top_p": request["top_p"],
            "truncation": "disabled",
        });
        let items = Items { summarises: request["reasoning"]["summary"].is_string(), is_cut: false };
        let (settings_bytes, blocks) = (settings.to_string().len(), Blocks::new(cx.service));
        Self { settings, settings_bytes, blocks, items, sequence_number: 0 }
    }

    fn whole(&mut self, answers: Vec<Delta>, tally: Tally) -> String {
        answers.into_iter().for_each(|answer| self.take(answer, &mut |_, _| {}));
        self.blocks.finish(&mut |_, _| {});
        self.finished(tally).to_string()
    }

    fn begin(&mut self) -> Vec<Event> {
        let response = self.response("in_progress");
        self.numbered(
            ["response.created", "response.in_progress"].map(|kind| json!({"type": kind, "response": response})),
        )
    }

    fn more(&mut self, delta: Delta) -> Vec<Event> {
        let (items, mut events) = (self.items, Vec::new());
        self.take(delta, &mut |blocks, change| items.report(blocks, change, &mut events));
        self.numbered(events)
    }

    fn end(&mut self, tally: Tally) -> Vec<Event> {
        let (items, mut events) = (self.items, Vec::new());
        self.blocks.finish(&mut |blocks, change| items.report(blocks, change, &mut events));
        let kind = if items.is_cut { "response.incomplete" } else { "response.completed" };
        events.push(json!({"type": kind, "response": self.finished(tally)}));
        self.numbered(events)
    }

    /// The clients' types have the error's fields at the top, but they raise only on those under `error`.
    fn fail(&mut self, refusal: &Refusal) -> Vec<Event> {
        let (mut error, mut response) = (refusal.body()["error"].take(), self.response("failed"));
        error["code"] = error["code"].as_str().unwrap_or("server_error").into();
        response["error"] = json!({"code": "server_error", "message": error["message"]});
        let [code, message, param] = ["code", "message", "param"].map(|field| &error[field]);
        let event = json!({"type": "error", "code": code, "message": message, "param": param, "error": error});
        self.numbered([event, json!({"type": "response.failed", "response": response})])
    }

    fn own_bytes(&self) -> usize {
        self.settings_bytes + self.blocks.all.iter().map(|block| block.text.len()).sum::<usize>()
    }
}

impl Responses {
    fn take(&mut self, delta: Delta, watch: &mut impl FnMut(&Blocks, Change)) {
        self.blocks.extend(delta.parts, watch);
        self.items.is_cut = matches!(delta.ending, Some(Ending::MaxTokens | Ending::ContextFull));
    }

    fn numbered(&mut self, events: impl IntoIterator<Item = Value>) -> Vec<Event> {
        let number = |mut event: Value| {
            event["sequence_number"] = self.sequence_number.into();
            self.sequence_number += 1;
            named(&event)
        };
        events.into_iter().map(number).collect()
    }

    /// With the items that are done.
    fn response(&self, status: &str) -> Value {
        let done = self.blocks.all.iter().filter(|block| !block.is_open);
        let output: Value = done.map(|block| self.items.item(&self.blocks, block)).collect();
        let state =
            json!({"status": status, "output": output, "error": null, "incomplete_details": null, "usage": null});
        merged(self.settings.clone(), state)
    }

    fn finished(&self, Tally { usage, reasoning_tokens }: Tally) -> Value {
        let mut response = self.response(if self.items.is_cut { "incomplete" } else { "completed" });
        response["incomplete_details"] = self.items.is_cut.then(|| json!({"reason": "max_output_tokens"})).into();
        response["usage"] = json!({
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.answer_tokens,
            "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.answer_tokens,
        });
        response
    }
}

impl Items {
    fn item(self, blocks: &Blocks, block: &Block) -> Value {
        let parts = if block.is_open { json!([]) } else { json!([self.part(block)]) };
        let status = match block.kind {
            _ if block.is_open => "in_progress",
            Kind::Reasoning | Kind::Text if self.is_cut && blocks.last().1.id == block.id => "incomplete",
            _ => "completed",
        };
        let item = match &block.kind {
            Kind::Reasoning if self.summarises => json!({"type": "reasoning", "summary": parts}),
            Kind::Reasoning => json!({"type": "reasoning", "summary": [], "content": parts}),
            Kind::Text => json!({"type": "message", "role": "assistant", "content": parts}),
            Kind::Call(name) => {
                let id = blocks.call_id("call_", block);
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": block.text})
            }
        };
        merged(json!({"id": item_id(block), "status": status}), item)
    }

    /// The one part of a thought or a text.
    fn part(self, block: &Block) -> Value {
        match block.kind {
            Kind::Reasoning if self.summarises => json!({"type": "summary_text", "text": block.text}),
            Kind::Reasoning => json!({"type": "reasoning_text", "text": block.text}),
            _ => json!({"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}),
        }
    }

    fn report(self, blocks: &Blocks, change: Change, events: &mut Vec<Value>) {
        let (index, block) = blocks.last();
        // What the events of its part and of its text are called, the field for that text, and what else they have.
        let (part, text, field, place) = match block.kind {
            Kind::Reasoning if self.summarises => {
                (Some("reasoning_summary_part"), "reasoning_summary_text", "text", json!({"summary_index": 0}))
            }
            Kind::Reasoning => (Some("content_part"), "reasoning_text", "text", json!({"content_index": 0})),
            Kind::Text => (Some("content_part"), "output_text", "text", json!({"content_index": 0, "logprobs": []})),
            Kind::Call(_) => (None, "function_call_arguments", "arguments", json!({})),
        };
        let event = |subject: &str, verb: &str, field: &str, value: Value| {
            let kind = format!("response.{subject}.{verb}");
            merged(json!({"type": kind, "item_id": item_id(block), "output_index": index, field: value}), place.clone())
        };
        let of_item = |verb: &str| {
            let kind = format!("response.output_item.{verb}");
            json!({"type": kind, "output_index": index, "item": self.item(blocks, block)})
        };
        let of_part = |verb| part.map(|part| event(part, verb, "part", self.part(block)));
        match change {
            Change::Opened => events.extend([of_item("added")].into_iter().chain(of_part("added"))),
            Change::Grew(more) => events.push(event(text, "delta", "delta", more.into())),
            Change::Closed => {
                events.push(event(text, "done", field, block.text.as_str().into()));
                events.extend(of_part("done").into_iter().chain([of_item("done")]));
            }
        }
    }
}

fn item_id(block: &Block) -> String {
    let prefix = match block.kind {
        Kind::Reasoning => "rs",
        Kind::Text => "msg",
        Kind::Call(_) => "fc",
    };
    format!("{prefix}_{}", block.id)
}

/// The fields of both objects.
fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}
