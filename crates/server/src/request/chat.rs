//! The fields of `/v1/chat/completions`.

use corewise_engine::{AnswerParser, Kind};
use serde::Deserialize;
use serde_json::Value;

use super::common::Common;
use super::format::Format;
use super::messages::Conversation;
use super::source::Source;
use super::tools::Demand;
use super::{Echo, Endpoint, Job, unsupported};
use crate::body::fields;
use crate::exchange::Context;
use crate::refusal::{Refusal, Result, require};

/// A call that no grammar binds may still turn out to be text. So it streams only once it is long enough to be waited for.
const HELD_ARGUMENT_BYTES: usize = 128;

#[derive(Deserialize)]
struct Fields {
    logprobs: Option<bool>,
    top_logprobs: Option<usize>,
    parallel_tool_calls: Option<bool>,
    include_reasoning: Option<bool>,
}

pub(crate) fn chat(cx: &Context, object: &Value) -> Result<Job> {
    unsupported::refuse(object, Endpoint::Chat)?;
    let (common, conversation): (Common, Conversation) = (fields(object)?, fields(object)?);
    let Fields { logprobs, top_logprobs, parallel_tool_calls, include_reasoning } = fields(object)?;
    let (logprobs, top) = (logprobs == Some(true), top_logprobs.unwrap_or(0));
    require(logprobs || top == 0, "top_logprobs", "it needs `logprobs` to be true")?;
    let mut job = common.job(cx, Endpoint::Chat, 1, ("top_logprobs", logprobs.then_some(top)))?;
    let (format, tokenizer) = (Format::read(object)?, cx.model().tokenizer());
    let demand = Demand::read(conversation.tools.as_deref().unwrap_or_default(), conversation.tool_choice.as_ref())?;
    job.include_reasoning = include_reasoning.unwrap_or(true);
    if cx.model().kind() == Kind::EncoderDecoder {
        job.prompts.push((fields::<Source>(object)?.prompt(cx, &conversation.only_text()?)?, Echo::default()));
        job.grammar = format.map(|format| (format.param, format.form.into()));
        return Ok(job);
    }
    let (prompt, chat) = conversation.prompt(tokenizer, cx.service.scheduler.context_length())?;
    let of_tools = |error| Refusal::invalid("tools", error);
    let parser = AnswerParser::new(tokenizer, &chat, prompt.tokens()).map_err(of_tools)?;
    let mut parser = parser.parallel_calls(parallel_tool_calls.unwrap_or(true) && !demand.is_named);
    if let Some(names) = &demand.allowed {
        parser = parser.only_tools(names);
    }
    if job.stream {
        parser = parser.stream_calls(if demand.forced { 0 } else { HELD_ARGUMENT_BYTES });
    }
    let param = format.as_ref().filter(|_| conversation.offered().is_empty()).map_or("tools", |format| format.param);
    let grammar = parser.grammar(tokenizer, demand.forced, format.map(|format| format.form)).map_err(of_tools)?;
    job.grammar = grammar.map(|grammar| (param, grammar));
    job.options = job.options.parsed_by(&parser);
    job.parser = Some(parser);
    job.prompts.push((prompt, Echo::default()));
    Ok(job)
}
