//! Puts past calls and thoughts, which clients all send in OpenAI's shape, into the shape that a template reads.
//!
//! Invariant: whatever a model has answered can be sent back to it.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::Value;

use super::styles::Style;
use crate::{Chat, Message, Tokenizer};

impl Tokenizer {
    /// `chat` as this model's template needs it, where templates differ: in the ids that they accept, in the field for
    /// a past thought, in how many calls a message may have, in whether they write calls at all, and in their switch
    /// for thinking. A conversation of plain messages, with no empty answer, is left as it is.
    pub fn adapt_chat<'a>(&self, chat: &'a Chat) -> Cow<'a, Chat> {
        let is_plain = |turn: &Message| turn.0.len() <= 2 && !is_empty_answer(turn);
        if chat.tools.is_empty() && chat.variables.is_empty() && chat.messages.iter().all(is_plain) {
            return Cow::Borrowed(chat);
        }
        let (syntax, mut chat) = (self.syntax(), chat.clone());
        if syntax.style.is_some_and(|style| !style.parallel) {
            chat.messages = one_call_each(chat.messages);
        }
        chat.messages.iter_mut().for_each(|message| syntax.carrier.carry(message));
        if let Some(style) = syntax.style {
            (style.adapt)(&mut chat);
            chat.inline_calls = (!syntax.writes_calls).then_some(style);
        }
        Cow::Owned(chat)
    }

    /// The id to give a call, in place of the unique `id`. Mistral's templates accept only nine letters and digits.
    pub fn call_id(&self, id: &str) -> String {
        self.syntax().style.map_or_else(|| id.to_owned(), |style| (style.id)(id))
    }
}

/// An answer is empty if it was stopped before its first word, or within its thought.
pub(super) fn is_empty_answer(turn: &Message) -> bool {
    turn.has_role("assistant") && turn.calls().is_empty() && turn.0.get("content").is_some_and(|text| text == "")
}

/// A model may make several calls at once though its template takes one. Each call then becomes a message of its own,
/// followed by its result.
fn one_call_each(turns: Vec<Message>) -> Vec<Message> {
    let (mut messages, mut turns) = (Vec::new(), turns.into_iter().peekable());
    while let Some(turn) = turns.next() {
        let calls = turn.calls().to_vec();
        if calls.len() < 2 {
            messages.push(turn);
            continue;
        }
        let callers = [turn].into_iter().chain(std::iter::repeat(Message::assistant("")));
        let mut rounds: Vec<_> =
            callers.zip(calls.chunks(1)).map(|(by, one)| vec![by.with("tool_calls", one)]).collect();
        let round_of: HashMap<_, _> = calls.iter().enumerate().map(|(at, call)| (call["id"].as_str(), at)).collect();
        for (at, result) in std::iter::from_fn(|| turns.next_if(|turn| turn.has_role("tool"))).enumerate() {
            // Without distinct ids, the results are in the order of the calls.
            let id = result.0.get("tool_call_id").and_then(Value::as_str);
            let named = round_of.get(&id).copied().filter(|_| round_of.len() == calls.len());
            rounds[named.unwrap_or(at.min(calls.len() - 1))].push(result);
        }
        messages.extend(rounds.into_iter().flatten());
    }
    messages
}

/// Appends each message's calls to its content, among a template's `variables`. They have been escaped by now, so the
/// style's tags become control tokens, and the arguments cannot.
pub(crate) fn write_calls(style: &Style, variables: &mut Value) {
    let Some((_, write)) = style.inline else { return };
    for message in variables["messages"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        if let Some(Value::Array(calls)) = message.shift_remove("tool_calls")
            && !calls.is_empty()
        {
            let functions = calls.iter().map(|call| call.get("function").unwrap_or(call));
            let calls: Vec<_> = functions.map(|f| (f["name"].as_str().unwrap_or_default(), &f["arguments"])).collect();
            let text = message.get("content").and_then(Value::as_str).unwrap_or_default();
            message.insert("content".into(), (text.to_owned() + &write(&calls)).into());
        }
    }
}
