//! The JSON and the events of Anthropic's Messages API.

use axum::response::sse::Event;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::blocks::{Block, Blocks, Change, Kind};
use super::delta::{Delta, Ending, Tally};
use super::{Protocol, named};
use crate::app::unique_id;
use crate::exchange::Context;
use crate::refusal::Refusal;
use crate::request::Job;

pub(crate) struct Anthropic {
    id: String,
    prompt_tokens: usize,
    blocks: Blocks,
    ending: Option<Ending>,
}

#[derive(Serialize)]
struct Message<'a> {
    #[serde(flatten)]
    envelope: Value,
    content: Vec<Content<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    Thinking {
        thinking: &'a str,
        signature: &'a str,
    },
    Text {
        text: &'a str,
    },
    /// Its input is raw, so that numbers keep their digits.
    ToolUse {
        id: String,
        name: &'a str,
        input: &'a RawValue,
    },
}

impl Protocol for Anthropic {
    fn new(cx: &Context, job: &Job, _: &Value) -> Self {
        let prompt_tokens = job.prompts.iter().map(|(prompt, _)| prompt.tokens().len()).sum();
        Self { id: unique_id("msg_"), prompt_tokens, blocks: Blocks::new(cx.service), ending: None }
    }

    fn whole(&mut self, answers: Vec<Delta>, tally: Tally) -> String {
        for answer in answers {
            self.blocks.extend(answer.parts, &mut |_, _| {});
            self.ending = answer.ending;
        }
        self.blocks.finish(&mut |_, _| {});
        let content = self.blocks.all.iter().map(|block| content(&self.blocks, block)).collect();
        serde_json::to_string(&Message { envelope: self.envelope(usage(tally)), content })
            .expect("its keys are strings")
    }

    fn begin(&mut self) -> Vec<Event> {
        let envelope = self.envelope(json!({"input_tokens": self.prompt_tokens, "output_tokens": 0}));
        vec![named(&json!({"type": "message_start", "message": Message { envelope, content: Vec::new() }}))]
    }

    fn more(&mut self, delta: Delta) -> Vec<Event> {
        let mut events = Vec::new();
        self.blocks.extend(delta.parts, &mut |blocks, change| report(blocks, change, &mut events));
        self.ending = delta.ending;
        events
    }

    fn end(&mut self, tally: Tally) -> Vec<Event> {
        let (mut events, (reason, sequence)) = (Vec::new(), stop(self.ending.as_ref()));
        self.blocks.finish(&mut |blocks, change| report(blocks, change, &mut events));
        let delta = json!({"stop_reason": reason, "stop_sequence": sequence});
        events.push(named(&json!({"type": "message_delta", "delta": delta, "usage": usage(tally)})));
        events.push(named(&json!({"type": "message_stop"})));
        events
    }

    fn fail(&mut self, refusal: &Refusal) -> Vec<Event> {
        vec![named(&refusal.anthropic_body())]
    }
}

impl Anthropic {
    /// A message without its content.
    fn envelope(&self, usage: Value) -> Value {
        let (reason, sequence) = stop(self.ending.as_ref());
        json!({
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.blocks.service.name,
            "stop_reason": reason,
            "stop_sequence": sequence,
            "usage": usage,
        })
    }
}

fn stop(ending: Option<&Ending>) -> (Option<&'static str>, Option<&str>) {
    match ending {
        None => (None, None),
        Some(Ending::Stop) => (Some("end_turn"), None),
        Some(Ending::StopString(text)) => (Some("stop_sequence"), Some(text)),
        Some(Ending::MaxTokens) => (Some("max_tokens"), None),
        Some(Ending::ContextFull) => (Some("model_context_window_exceeded"), None),
        Some(Ending::Calls) => (Some("tool_use"), None),
    }
}

/// Here the input does not include what was cached.
fn usage(Tally { usage, .. }: Tally) -> Value {
    json!({
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.answer_tokens,
    })
}

/// Clients send a thought back only if it has a signature. Nothing checks it.
fn content<'a>(blocks: &Blocks, block: &'a Block) -> Content<'a> {
    match &block.kind {
        Kind::Reasoning => {
            Content::Thinking { thinking: &block.text, signature: if block.is_open { "" } else { &block.id } }
        }
        Kind::Text => Content::Text { text: &block.text },
        Kind::Call(name) => {
            let input = serde_json::from_str(if block.is_open { "{}" } else { &block.text });
            Content::ToolUse { id: blocks.call_id("toolu_", block), name, input: input.expect("a whole call is JSON") }
        }
    }
}

fn report(blocks: &Blocks, change: Change, events: &mut Vec<Event>) {
    let (index, block) = blocks.last();
    let delta = |kind: &str, field: &str, more: &str| {
        named(&json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: more}}))
    };
    let event = match (change, &block.kind) {
        (Change::Opened, _) => {
            named(&json!({"type": "content_block_start", "index": index, "content_block": content(blocks, block)}))
        }
        (Change::Grew(more), Kind::Reasoning) => delta("thinking_delta", "thinking", more),
        (Change::Grew(more), Kind::Text) => delta("text_delta", "text", more),
        (Change::Grew(more), Kind::Call(_)) => delta("input_json_delta", "partial_json", more),
        (Change::Closed, kind) => {
            events.extend((*kind == Kind::Reasoning).then(|| delta("signature_delta", "signature", &block.id)));
            named(&json!({"type": "content_block_stop", "index": index}))
        }
    };
    events.push(event);
}
