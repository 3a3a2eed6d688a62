//! The ways in which models write tool calls. A style is one file here, and one row of [`STYLES`].

mod gemma4;
mod granite;
mod harmony;
mod json_calls;
mod lfm2;
mod llama3;
mod mistral;
mod mistral_list;
mod qwen;
mod qwen_xml;

use serde_json::Value;

use super::ToolCall;
use super::cursor::{Cursor, Halt, Step};
use super::lark::{Lark, Written};
use super::parts::Channel;
use super::schema::Tool;
use super::thought::{THINK, Tags};
use crate::{Chat, Error, Message};

/// A template is of the first style of which it writes a sample.
pub(super) static STYLES: [&Style; 9] = [
    &qwen::STYLE,
    &qwen_xml::STYLE,
    &gemma4::STYLE,
    &harmony::STYLE,
    &mistral::STYLE,
    &mistral_list::STYLE,
    &lfm2::STYLE,
    &granite::STYLE,
    &llama3::STYLE,
];

/// Writes past calls, each a name and its arguments, as the model would have.
type WriteCalls = fn(&[(&str, &Value)]) -> String;
/// In Lark: what may come before a call or the text, and what must come before the text.
type Frame = fn(&mut Lark) -> Result<(String, String), Error>;

#[derive(Debug)]
pub(crate) struct Style {
    pub(super) name: &'static str,
    /// How its templates write the call `probe(x=1)` with the id 123456789, without white space.
    pub(super) samples: &'static [&'static str],
    /// For templates that leave past calls out: what they say when they offer tools, without white space, and how to
    /// write the calls for them.
    pub(super) inline: Option<(&'static str, WriteCalls)>,
    /// The tags of a thought at the start of the answer. `None` if `read` finds the thoughts.
    pub(super) thought: Option<Tags>,

    /// The tags that open a block of calls. If there are none, a block is looked for at the start of the answer.
    pub(super) opens: &'static [&'static str],
    /// Other tags that open a block. They are looked for even if there are no tools.
    pub(super) marks: &'static [&'static str],
    /// The tags within a block that may be control tokens.
    pub(super) inner: &'static [&'static str],
    /// Reads a block from the end of its tag.
    pub(super) read: fn(&mut Cursor, &mut Found) -> Step,

    /// A call of one tool, in Lark.
    pub(super) call: fn(&mut Lark, &Tool) -> Written,
    /// Whether that has the arguments as one JSON object.
    pub(super) writes_json: bool,
    /// A block after its tag in Lark, given the rule for a call and whether there may be several.
    pub(super) block: fn(&Lark, &str, bool) -> String,
    /// What stands between blocks, if an answer may have several.
    pub(super) between: Option<&'static str>,
    pub(super) frame: Option<Frame>,

    /// Whether its templates can write a message with several calls.
    pub(super) parallel: bool,
    /// An id that its templates accept, for any id.
    pub(super) id: fn(&str) -> String,
    /// Whatever else its templates need of a conversation.
    pub(super) adapt: fn(&mut Chat),
}

/// What a style has unless it says otherwise.
const USUAL: Style = Style {
    name: "",
    samples: &[],
    inline: None,
    thought: Some(THINK),
    opens: &[],
    marks: &[],
    inner: &[],
    read: |_, _| Err(Halt::Broken),
    call: |lark, tool| json_calls::call(lark, tool, "arguments"),
    writes_json: true,
    block: |_, call, _| call.to_owned(),
    between: None,
    frame: None,
    parallel: true,
    id: str::to_owned,
    adapt: |_| {},
};

impl Style {
    /// The names of all, for a message.
    pub(super) fn names() -> String {
        STYLES.map(|style| style.name).join(", ")
    }
}

impl PartialEq for Style {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// What a reader knows of its block, and what it has found there so far.
pub(super) struct Found<'a> {
    /// The tag that opened the block, or nothing for the start of the answer.
    pub(super) tag: &'static str,
    pub(super) tools: &'a [Tool],
    pub(super) follows_thought: bool,
    /// Whether only a thought and white space have come before the tag.
    pub(super) is_first: bool,
    /// Whether the text began with markup.
    pub(super) is_wrapped: bool,
    /// The last one may be unfinished. Its arguments only ever grow.
    pub(super) calls: Vec<ToolCall>,
    /// Whom the words after the block are for.
    pub(super) channel: Channel,
}

impl Found<'_> {
    /// Starts a call.
    fn call(&mut self, name: &str) -> &mut ToolCall {
        let index = self.calls.len();
        self.calls.push(ToolCall { name: name.to_owned(), arguments: String::new() });
        &mut self.calls[index]
    }
}

/// Moves the text of a message with calls to the end of its thought, which is in `field`.
fn text_into_thought(message: &mut Message, field: &str) {
    let said = |field| message.0.get(field).and_then(Value::as_str).filter(|text| !text.is_empty());
    if !message.calls().is_empty() && said("content").is_some() {
        let thought = Vec::from_iter([field, "content"].into_iter().filter_map(said)).join("\n\n");
        message.0.extend([(field.into(), thought.into()), ("content".into(), "".into())]);
    }
}

/// Calls in brackets, in Lark.
fn bracketed(call: &str, several: bool) -> String {
    if several { format!(r#""[" {call} (", " {call})* "]""#) } else { format!(r#""[" {call} "]""#) }
}
