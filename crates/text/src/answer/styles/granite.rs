//! `<|tool_call|>[{"name": ..., "arguments": ...}, ...]`: Granite 3.
//!
//! Granite 3.1 spells the tag `<tool_call>`, whatever its prompt says. After a thought, 3.3 puts its text in `<response>`.

use serde_json::Value;

use super::{Found, Style, USUAL, bracketed, json_calls};
use crate::Chat;
use crate::answer::cursor::{Cursor, Step, ensure};

const OPEN: &str = "<|tool_call|>";
const OLDER_OPEN: &str = "<tool_call>";
const RESPONSE: [&str; 2] = ["<response>", "</response>"];

pub(super) static STYLE: Style = Style {
    name: "Granite",
    inline: Some(("<|tool_call|>followedbyaJSONlist", write)),
    opens: &[OPEN, OLDER_OPEN],
    marks: &RESPONSE,
    read,
    block: |_, call, several| bracketed(call, several),
    adapt,
    ..USUAL
};

fn read(cursor: &mut Cursor, found: &mut Found) -> Step {
    if !RESPONSE.contains(&found.tag) {
        return json_calls::read_list(cursor, found);
    }
    // Anywhere but around the whole text, the tags are the answer's own.
    ensure(found.follows_thought)?;
    if found.tag == RESPONSE[0] {
        ensure(found.is_first)?;
    } else {
        ensure(found.is_wrapped)?;
        let mut ahead = *cursor;
        ahead.space()?;
        ensure(ahead.peek()?.is_none() || ahead.eat(OPEN)? || ahead.eat(OLDER_OPEN)?)?;
    }
    cursor.space()
}

fn write(calls: &[(&str, &Value)]) -> String {
    format!("{OPEN}[{}]", Vec::from_iter(calls.iter().copied().map(json_calls::write)).join(", "))
}

fn adapt(chat: &mut Chat) {
    if let Some(on) = chat.variables.get("enable_thinking").cloned() {
        chat.variables.entry("thinking").or_insert(on);
    }
}
