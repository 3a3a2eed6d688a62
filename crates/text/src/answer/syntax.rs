//! Learns how a model writes calls and thoughts, by giving its chat template small conversations.

use serde_json::{Value, json};

use super::styles::{STYLES, Style};
use super::thought::{THINK, Tags};
use crate::{Chat, EncodeOptions, Message, Tokenizer};

const THOUGHT: &str = "probing";

pub(crate) struct Syntax {
    pub(super) style: Option<&'static Style>,
    /// Whether the template writes a message's `tool_calls`. If not, they belong in its content.
    pub(super) writes_calls: bool,
    /// `None` if the style's own reader finds the thoughts.
    pub(super) thought: Option<Tags>,
    /// The token that a thought starts with.
    pub(super) thought_token: Option<u32>,
    pub(super) carrier: Carrier,
    /// Whether `enable_thinking` changes the prompt.
    pub(super) has_switch: bool,
}

/// Where a template looks for the thought of a past message.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Carrier {
    ReasoningContent,
    Thinking,
    /// In a part of the content.
    Part,
}

impl Syntax {
    fn detect(tokenizer: &Tokenizer) -> Self {
        let render = |chat: Chat| tokenizer.render_chat(&chat).unwrap_or_default();
        let tool = json!({"name": "probe", "description": "", "parameters": {"type": "object", "properties": {}}});
        let call = json!({"id": "123456789", "type": "function", "function": {"name": "probe", "arguments": {"x": 1}}});
        let calling = Message::assistant("").with("tool_calls", vec![call]);
        let with_tools = |message| {
            render(Chat::new([Message::user("?"), message]).tools([json!({"type": "function", "function": tool})]))
        };
        let text: String = with_tools(calling.clone()).split_whitespace().collect();
        let written = STYLES.into_iter().find(|style| style.samples.iter().any(|sample| text.contains(sample)));
        let told = || STYLES.into_iter().find(|style| style.inline.is_some_and(|(sign, _)| text.contains(sign)));
        let style = written.or_else(told);

        let carries = |carrier: &Carrier| {
            let mut message = calling.clone().with("reasoning_content", THOUGHT);
            carrier.carry(&mut message);
            with_tools(message).contains(THOUGHT)
        };
        // A template that does not know parts may write them out as data.
        let takes_parts = tokenizer.templates.mentions("block['thinking']");
        let carriers = [Carrier::ReasoningContent, Carrier::Thinking].into_iter();
        let carrier = carriers.chain(takes_parts.then_some(Carrier::Part)).find(carries);

        let first_token = |tags: Tags| tokenizer.single_token(tags.open.split_inclusive('>').next()?);
        let is_known = |tags: Tags| first_token(tags).is_some() || tokenizer.templates.mentions(tags.open);
        let thought = style.map_or(Some(THINK), |style| style.thought);
        let thought = thought.map(|tags| if is_known(tags) { tags } else { THINK });
        let [on, off] = [true, false].map(|on| {
            let mut chat = Chat::new([Message::user("?")]).variable("enable_thinking", on);
            style.into_iter().for_each(|style| (style.adapt)(&mut chat));
            render(chat)
        });
        Self {
            style,
            writes_calls: written.is_some(),
            thought,
            thought_token: thought.and_then(first_token),
            carrier: carrier.unwrap_or(Carrier::ReasoningContent),
            has_switch: on != off,
        }
    }
}

impl Carrier {
    /// Puts the message's `reasoning_content` where the template looks.
    pub(super) fn carry(self, Message(message): &mut Message) {
        let Some(thought) = message.get("reasoning_content").filter(|thought| *thought != "").cloned() else { return };
        match (self, message.get("content")) {
            (Self::Thinking, _) => _ = message.entry("thinking").or_insert(thought),
            (Self::Part, Some(text @ Value::String(_))) => {
                let parts = json!([{"type": "thinking", "thinking": thought}, {"type": "text", "text": text}]);
                message.insert("content".into(), parts);
            }
            _ => {}
        }
    }
}

impl Tokenizer {
    pub(super) fn syntax(&self) -> &Syntax {
        self.templates.syntax.get_or_init(|| Syntax::detect(self))
    }

    /// The name of the style in which the model calls tools, if its chat template takes tools and the style is known.
    pub fn tool_style(&self) -> Option<&'static str> {
        self.syntax().style.map(|style| style.name)
    }

    /// The token that spells `text`, if there is one. SentencePiece may put a space before it.
    pub(super) fn single_token(&self, text: &str) -> Option<u32> {
        let ids = self.encode_with(text, EncodeOptions::default().add_special(false)).ok()?;
        ids.last().copied().filter(|&id| self.token_bytes(id) == text.as_bytes())
    }
}
