//! `<|tool_call>call:name{key:<|"|>value<|"|>}<tool_call|>` for each call, and thoughts in a channel: Gemma 4.

use serde_json::Value;

use super::{Found, Style, USUAL, text_into_thought};
use crate::answer::cursor::{Cursor, Step, ensure};
use crate::answer::lark::{Lark, Written, any_of, literal, parameters};
use crate::answer::literal::{GEMMA_QUOTE, Notation};
use crate::answer::parts::Channel;
use crate::answer::schema::{Member, Shape, Tool};
use crate::answer::thought::Tags;

const OPEN: &str = "<|tool_call>";
const CLOSE: &str = "<tool_call|>";
const THOUGHT: Tags = Tags { open: "<|channel>thought", close: "<channel|>" };
/// A grammar has JSON for deeper values, since a schema may be recursive.
const NATIVE_DEPTH: usize = 4;

pub(super) static STYLE: Style = Style {
    name: "Gemma 4",
    samples: &["<|tool_call>call:probe{x:1}<tool_call|>"],
    thought: Some(THOUGHT),
    opens: &[OPEN],
    // The model may open the channel again, or close it twice.
    marks: &[THOUGHT.open, THOUGHT.close],
    inner: &[CLOSE, GEMMA_QUOTE],
    read,
    call: |lark, tool| {
        Ok(format!("{} {}", literal(&format!("call:{}", tool.name)), record(lark, tool, parameters(tool)?, 0)?))
    },
    writes_json: false,
    block: |lark, call, _| format!("{call} {}", lark.tag(CLOSE)),
    between: Some(""),
    // The template puts the text of a message after its calls' results, ends the turn there, and opens no other.
    adapt: |chat| chat.messages.iter_mut().for_each(|message| text_into_thought(message, "reasoning_content")),
    ..USUAL
};

fn read(cursor: &mut Cursor, found: &mut Found) -> Step {
    if found.tag != OPEN {
        found.channel = if found.tag == THOUGHT.open { Channel::Reasoning } else { Channel::Text };
        return if found.tag == THOUGHT.open { cursor.space() } else { Ok(()) };
    }
    ensure(found.channel == Channel::Text)?;
    cursor.expect("call:")?;
    let call = found.call(cursor.name("{<")?);
    Notation::Gemma.object(cursor, &mut call.arguments)?;
    ensure(cursor.closes(CLOSE)?)
}

/// The template sorts the keys, so the model does.
fn record(lark: &mut Lark, tool: &Tool, mut members: Vec<Member>, depth: usize) -> Written {
    members.sort_by_cached_key(|member| member.name.to_lowercase());
    let members = lark.members(&members, ",", |lark, Member { name, schema, .. }| {
        let is_bare = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.$@".contains(c));
        let key = if is_bare { (*name).to_owned() } else { literal(name) };
        Ok(format!("{} {}", literal(&(key + ":")), value(lark, tool, schema, tool.shape(schema), depth + 1)?))
    })?;
    Ok(format!(r#""{{" {members} "}}""#))
}

fn value(lark: &mut Lark, tool: &Tool, schema: &Value, shape: Shape, depth: usize) -> Written {
    let quote = lark.tag(GEMMA_QUOTE);
    Ok(match shape {
        Shape::Text(min, max) => format!("{quote} {}", lark.text_until(min, max, GEMMA_QUOTE)?),
        Shape::Choice(texts) => format!("{quote} {} {quote}", any_of(texts.into_iter().map(literal))),
        Shape::Nullable(text) => format!(r#"("null" | {})"#, value(lark, tool, schema, *text, depth)?),
        Shape::List(items) if depth < NATIVE_DEPTH => {
            let item = value(lark, tool, items, tool.shape(items), depth + 1)?;
            let item = lark.rule(&item)?;
            format!(r#""[" ({item} ("," {item})*)? "]""#)
        }
        Shape::Record(members) if depth < NATIVE_DEPTH && !members.is_empty() => record(lark, tool, members, depth)?,
        _ => lark.json(tool.detach(schema))?,
    })
}
