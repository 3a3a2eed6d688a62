//! Any number of `<tool_call>{"name": ..., "arguments": ...}</tool_call>` among text: Qwen2.5, Qwen3, Hermes, Granite 4
//! and SmolLM3.

use serde_json::Value;

use super::{Found, Style, USUAL, json_calls};
use crate::answer::cursor::{Cursor, Step};

pub(super) const OPEN: &str = "<tool_call>";
pub(super) const CLOSE: &str = "</tool_call>";

pub(super) static STYLE: Style = Style {
    name: "Qwen",
    samples: &[r#"<tool_call>{"name":"probe","arguments":{"x":1}}</tool_call>"#],
    inline: Some((r#"<tool_call>{"name":<function-name>,"arguments":<args-json-object>}"#, write)),
    opens: &[OPEN],
    inner: &[CLOSE],
    read,
    block: |lark, call, _| format!(r#""\n"? {call} "\n"? {}"#, lark.tag(CLOSE)),
    between: Some("\n"),
    ..USUAL
};

fn read(cursor: &mut Cursor, found: &mut Found) -> Step {
    while found.calls.is_empty() || !cursor.closes(CLOSE)? {
        json_calls::read(cursor, found)?;
    }
    Ok(())
}

fn write(calls: &[(&str, &Value)]) -> String {
    Vec::from_iter(calls.iter().map(|&call| format!("{OPEN}\n{}\n{CLOSE}", json_calls::write(call)))).join("\n")
}
