//! `{"name": ..., "parameters": ...}` as the whole answer, with semicolons between several: Llama 3.1 to 3.3.

use super::{Found, Style, USUAL, json_calls};
use crate::answer::cursor::{Cursor, Step};

/// A control token that the model may write first.
const PREFIX: &str = "<|python_tag|>";

pub(super) static STYLE: Style = Style {
    name: "Llama 3",
    samples: &[r#"{"name":"probe","parameters":{"x":1}}"#],
    read,
    call: |lark, tool| json_calls::call(lark, tool, "parameters"),
    block: |lark, call, _| lark.control(PREFIX).map_or(call.to_owned(), |prefix| format!("{prefix}? {call}")),
    parallel: false,
    ..USUAL
};

fn read(cursor: &mut Cursor, found: &mut Found) -> Step {
    cursor.accept(PREFIX)?;
    while found.calls.is_empty() || cursor.peek()?.is_some() {
        json_calls::read(cursor, found)?;
        cursor.take_while(|character| character == ';' || character.is_whitespace())?;
    }
    Ok(())
}
