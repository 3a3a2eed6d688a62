//! `[TOOL_CALLS]name[ARGS]{...}` for each call: Mistral Small 3.2, which has a `[CALL_ID]` in between, Devstral and
//! Ministral 3.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::{Found, Style, USUAL};
use crate::answer::cursor::{Cursor, Step, ensure};
use crate::answer::history::is_empty_answer;
use crate::answer::lark::{Lark, Written, literal};
use crate::answer::literal::Notation;
use crate::answer::schema::Tool;
use crate::answer::thought::Tags;
use crate::{Chat, Message};

const ID: &str = "[CALL_ID]";
const ARGUMENTS: &str = "[ARGS]";
const ID_LEN: usize = 9;

/// What both of Mistral's styles have.
pub(super) const MISTRAL: Style =
    Style { thought: Some(Tags { open: "[THINK]", close: "[/THINK]" }), opens: &["[TOOL_CALLS]"], id, adapt, ..USUAL };

pub(super) static STYLE: Style = Style {
    name: "Mistral",
    samples: &[r#"[TOOL_CALLS]probe[ARGS]{"x":1}"#, r#"[TOOL_CALLS]probe[CALL_ID]123456789[ARGS]{"x":1}"#],
    inner: &[ID, ARGUMENTS],
    read,
    call,
    between: Some(""),
    ..MISTRAL
};

fn read(cursor: &mut Cursor, found: &mut Found) -> Step {
    let call = found.call(cursor.name("[{")?);
    if cursor.eat(ID)? {
        cursor.name("[{")?;
    }
    cursor.accept(ARGUMENTS)?;
    Notation::Json.object(cursor, &mut call.arguments)?;
    // No tag closes the call, so only what follows can show that a brace came too early.
    let mut ahead = *cursor;
    ahead.space()?;
    ensure(!matches!(ahead.peek()?, Some(',' | '}' | ']' | '"')))
}

fn call(lark: &mut Lark, tool: &Tool) -> Written {
    let (name, arguments) = (literal(&tool.name), lark.json(tool.parameters.clone())?);
    Ok(format!("{name} ({} /[a-zA-Z0-9]{{{ID_LEN}}}/)? {} {arguments}", lark.tag(ID), lark.tag(ARGUMENTS)))
}

/// The same id gives the same one, so a call finds its result, and a conversation its cached prefix.
fn id(id: &str) -> String {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    if id.len() == ID_LEN && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return id.to_owned();
    }
    let (mut hasher, base) = (DefaultHasher::new(), DIGITS.len() as u64);
    id.hash(&mut hasher);
    (0..ID_LEN as u32).map(|place| char::from(DIGITS[(hasher.finish() / base.pow(place) % base) as usize])).collect()
}

/// The templates also want an answer, and one that is not empty, between a tool's result and the user's next message.
fn adapt(chat: &mut Chat) {
    let fit = |given: &mut Value| *given = id(given.as_str().unwrap_or_default()).into();
    let continued = chat.messages.len().checked_sub(1).filter(|_| chat.continues());
    for (at, mut message) in std::mem::take(&mut chat.messages).into_iter().enumerate() {
        let calls = message.0.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
        calls.filter(|call| call.is_object()).for_each(|call| fit(&mut call["id"]));
        if message.has_role("tool") {
            fit(message.0.entry("tool_call_id").or_insert(Value::Null));
        } else if message.has_role("user") && chat.messages.last().is_some_and(|last| last.has_role("tool")) {
            chat.push(Message::assistant(" "));
        } else if is_empty_answer(&message) && continued != Some(at) {
            message = message.with("content", " ");
        }
        chat.push(message);
    }
}
