//! An answer as messages, each with a header that names its channel and any tool that it is for: gpt-oss.
//!
//! ```text
//! <|channel|>analysis<|message|>A thought.<|end|>
//! <|start|>assistant<|channel|>commentary to=functions.name <|constrain|>json<|message|>{...}<|call|>
//! ```

use serde_json::Value;

use super::{Found, Style, USUAL, text_into_thought};
use crate::answer::cursor::{Cursor, Halt, Step, ensure};
use crate::answer::lark::{Lark, Written, literal};
use crate::answer::literal::Notation;
use crate::answer::parts::Channel;
use crate::answer::schema::Tool;
use crate::{Chat, Error};

const START: &str = "<|start|>";
const CHANNEL: &str = "<|channel|>";
const CONSTRAIN: &str = "<|constrain|>";
const MESSAGE: &str = "<|message|>";
const END: &str = "<|end|>";

pub(super) static STYLE: Style = Style {
    name: "Harmony",
    samples: &[r#"to=functions.probe<|channel|>commentaryjson<|message|>{"x":1}<|call|>"#],
    thought: None,
    marks: &[START, CHANNEL, END],
    inner: &[MESSAGE],
    read,
    call,
    frame: Some(frame),
    parallel: false,
    adapt,
    ..USUAL
};

fn read(cursor: &mut Cursor, found: &mut Found) -> Step {
    if found.tag == END {
        found.channel = Channel::Text;
        return Ok(());
    }
    let (mut recipient, mut is_analysis) = (None, false);
    while !cursor.accept(MESSAGE)? {
        if cursor.eat("to=")? {
            recipient = Some(cursor.take_while(|character| character != '<' && !character.is_whitespace())?);
        } else if cursor.eat("analysis")? {
            is_analysis = true;
        } else {
            other_word(cursor)?;
        }
    }
    found.channel = if is_analysis && recipient.is_none() { Channel::Reasoning } else { Channel::Text };
    let Some(recipient) = recipient else { return Ok(()) };
    // No tool has this name, whereas an empty one would mean that the name is yet to come.
    let call = found.call(recipient.strip_prefix("functions.").unwrap_or("\n"));
    Notation::Json.object(cursor, &mut call.arguments)?;
    // `<|call|>` ends the answer, and so is not shown.
    ensure(cursor.closes(END)? || cursor.eat("<|call|>")?)
}

fn other_word(cursor: &mut Cursor) -> Step {
    for word in [CHANNEL, CONSTRAIN, "assistant", "commentary", "final", "json", "code"] {
        if cursor.eat(word)? {
            return Ok(());
        }
    }
    Err(Halt::Broken)
}

fn call(lark: &mut Lark, tool: &Tool) -> Written {
    let (recipient, arguments) =
        (literal(&format!(" to=functions.{}", tool.name)), lark.json(tool.parameters.clone())?);
    let [channel, constrain, message] = [CHANNEL, CONSTRAIN, MESSAGE].map(|tag| lark.tag(tag));
    Ok(format!(r#"{channel} "commentary" {recipient} (" " {constrain}? "json")? {message} {arguments}"#))
}

/// A thought starts with the same token as the rest, so the grammar has to cover it.
fn frame(lark: &mut Lark) -> Result<(String, String), Error> {
    let thought = lark.text_until(0, None, END)?;
    let [start, channel, message] = [START, CHANNEL, MESSAGE].map(|tag| lark.tag(tag));
    let prelude = format!(r#"({channel} "analysis" {message} {thought} {start} "assistant")?"#);
    Ok((prelude, format!(r#"{channel} "final" {message}"#)))
}

/// The model knows three efforts, and always thinks. Its template needs a description of each tool, and refuses a call
/// with both a thought and a text.
fn adapt(chat: &mut Chat) {
    let is_off = chat.variables.get("enable_thinking").is_some_and(|on| on == false);
    let effort = match chat.variables.get("reasoning_effort").and_then(Value::as_str) {
        Some("none" | "minimal") => Some("low"),
        Some("xhigh" | "max") => Some("high"),
        given => (given.is_none() && is_off).then_some("low"),
    };
    chat.variables.extend(effort.map(|effort| ("reasoning_effort".into(), effort.into())));
    for function in chat.tools.iter_mut().filter_map(|tool| tool.get_mut("function").filter(|f| f.is_object())) {
        if function["description"].is_null() {
            function["description"] = "".into();
        }
    }
    for message in chat.messages.iter_mut().filter(|message| message.0.contains_key("thinking")) {
        text_into_thought(message, "thinking");
    }
}
