//! Answers, which go to a callback token by token.

use std::ffi::{c_char, c_void};

use corewise_bindings::{self as shared, Request, Stop, Text};
use serde_json::{Map, Value};

use crate::arguments::{check, invalid, json, list, put, text};
use crate::options::named;
use crate::session::using;
use crate::status::Result;
use crate::{Options, Session, Status};

/// One turn of a conversation.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// "system", "user", "assistant" or "tool".
    pub role: *const c_char,
    /// What was said. Control tokens that it spells stay text.
    pub content: *const c_char,
    /// Null, or a JSON object of further fields for the chat template, such as `tool_calls`.
    pub fields: *const c_char,
}

/// One token of an answer. It lasts until the callback returns.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// Whole UTF-8 characters, and then a NUL. It is empty while part of a character, a stop string or a tag waits.
    pub text: *const c_char,
    /// The text's length in bytes.
    pub length: usize,
    /// The token's id.
    pub token: u32,
    /// Its log-probability if the option `logprobs` is set, and otherwise NaN.
    pub logprob: f64,
    /// More of the model's thought, which is no part of `text`, or "". Only a chat has thoughts and calls.
    pub reasoning: *const c_char,
    /// The calls of the option `tools` that this token completes.
    pub calls: *const ToolCall,
    /// How many those are.
    pub call_count: usize,
}

/// A well-formed call of a tool that was offered.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ToolCall {
    /// The tool's name.
    pub name: *const c_char,
    /// A JSON object.
    pub arguments: *const c_char,
}

/// Takes a piece and the caller's `data`, on the caller's thread, and returns whether to go on. It must return: no
/// `longjmp`, and no C++ exception.
pub type Callback = Option<unsafe extern "C" fn(piece: *const Piece, data: *mut c_void) -> bool>;

/// Why an answer ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Finish {
    /// The model ended it, or it reached a stop string or completed its schema.
    #[default]
    Stop = 0,
    /// It reached `max_tokens`, or the context is full.
    Length = 1,
    /// The callback returned false.
    Callback = 2,
}

/// How an answer went.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// Why it ended.
    pub finish: Finish,
    /// The length of its prompt.
    pub prompt_tokens: usize,
    /// How many of those the session held already.
    pub cached_tokens: usize,
    /// The tokens that went to the callback.
    pub answer_tokens: usize,
}

/// Answers a conversation of `count` messages, through the model's chat template. `summary` may be null.
///
/// Pass the whole conversation each time: the session computes only what follows the tokens that it already holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_chat(
    session: *mut Session,
    messages: *const Message,
    count: usize,
    options: *const Options,
    callback: Callback,
    data: *mut c_void,
    summary: *mut Summary,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        using(session, |session, stop| {
            let messages = list(messages, count, "messages")?.iter().enumerate();
            let messages = messages.map(|(index, message)| message.to_json(index)).collect::<Result<_>>()?;
            let request = Request::chat(session.model(), &messages, named(options)?)?;
            answer(session, request, stop, callback, data, summary)
        })
    }
}

/// Continues a text as it is, or has an encoder-decoder answer it. `summary` may be null.
///
/// The prompt replaces the session's tokens. Control tokens that it spells take effect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn corewise_generate(
    session: *mut Session,
    prompt: *const c_char,
    options: *const Options,
    callback: Callback,
    data: *mut c_void,
    summary: *mut Summary,
) -> Status {
    // SAFETY: the crate's contract.
    unsafe {
        using(session, |session, stop| {
            let request =
                Request::generate(session.model(), Text::Plain(text(prompt, "prompt")?.into()), named(options)?)?;
            answer(session, request, stop, callback, data, summary)
        })
    }
}

impl Message {
    unsafe fn to_json(self, index: usize) -> Result<Value> {
        let name = |field| format!("messages[{index}].{field}");
        // SAFETY: the caller vouches for the three strings.
        unsafe {
            let fields = if self.fields.is_null() { Map::new().into() } else { json(self.fields, name("fields"))? };
            let Value::Object(mut fields) = fields else { return Err(invalid(name("fields"), "is not a JSON object")) };
            fields.insert("role".into(), text(self.role, name("role"))?.into());
            fields.insert("content".into(), text(self.content, name("content"))?.into());
            Ok(fields.into())
        }
    }
}

unsafe fn answer(
    session: &mut shared::Session,
    request: Request,
    stop: Stop<'_>,
    callback: Callback,
    data: *mut c_void,
    summary: *mut Summary,
) -> Result<()> {
    let callback = callback.ok_or_else(|| invalid("callback", "is null"))?;
    check(summary, usize::from(!summary.is_null()), "summary")?;
    session.start(request)?;
    let finish = loop {
        let Some(shared::Piece { token, logprob, said }) = session.next_piece(stop)? else {
            break if session.summary().is_cut_short() { Finish::Length } else { Finish::Stop };
        };
        let (length, text, reasoning) = (said.text.len(), said.text + "\0", said.reasoning + "\0");
        let strings: Vec<_> = said.calls.into_iter().map(|call| [call.name + "\0", call.arguments + "\0"]).collect();
        let call =
            |[name, json]: &[String; 2]| ToolCall { name: name.as_ptr().cast(), arguments: json.as_ptr().cast() };
        let calls: Vec<_> = strings.iter().map(call).collect();
        let piece = Piece {
            text: text.as_ptr().cast(),
            length,
            token,
            logprob: logprob.unwrap_or(f64::NAN),
            reasoning: reasoning.as_ptr().cast(),
            calls: calls.as_ptr(),
            call_count: calls.len(),
        };
        // SAFETY: the caller vouches for the function, and what the piece points to outlives the call.
        if !unsafe { callback(&piece, data) } {
            break Finish::Callback;
        }
    };
    if summary.is_null() {
        return Ok(());
    }
    let shared::Summary { prompt_tokens, cached_tokens, answer_tokens, .. } = session.summary();
    // SAFETY: the caller vouches for the room.
    unsafe { put(summary, Summary { finish, prompt_tokens, cached_tokens, answer_tokens }, "summary") }
}
