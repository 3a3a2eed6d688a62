//! Separates a chat's answer into reasoning, text and tool calls, as it streams.

use super::calls::CallParser;
use super::parts::Channel;
use super::schema::Tool;
use super::styles::Style;
use super::thought::{Tags, Thought, ThoughtSplitter};
use super::{Answer, Part};
use crate::{Chat, Error, Tokenizer};

/// Reads one answer in the style of the model's chat template.
///
/// Many styles have control tokens for tags, so decode the answer as [`shows_control`](Self::shows_control) says.
#[derive(Clone, Debug)]
pub struct AnswerParser {
    pub(super) start: Thought,
    /// The token with which the model may yet open a thought.
    pub(super) thought_token: Option<u32>,
    pub(super) thought: ThoughtSplitter,
    pub(super) calls: CallParser,
    shows_control: bool,
    banned: Option<u32>,
}

impl AnswerParser {
    /// For the answer to `chat`, whose tokens are `prompt`. It takes calls of the chat's tools.
    ///
    /// # Errors
    /// [`Error::Tools`] if there are tools, but the template's calls are in no known style.
    pub fn new(tokenizer: &Tokenizer, chat: &Chat, prompt: &[u32]) -> Result<Self, Error> {
        let (syntax, tools) = (tokenizer.syntax(), Vec::from_iter(chat.tools.iter().filter_map(Tool::read)));
        if syntax.style.is_none() && !tools.is_empty() {
            let styles = Style::names();
            return Err(Error::Tools(format!(
                "the model's calls are in none of the styles that can be read ({styles})"
            )));
        }
        let begun = chat.messages.last().and_then(|message| message.0.get("content")?.as_str());
        let start = match (syntax.thought, begun.filter(|text| chat.continues() && !text.trim().is_empty())) {
            (Some(tags), Some(text)) => Thought::after_text(tags, text),
            (Some(tags), None) => Thought::after_prompt(tags, tokenizer, prompt),
            (None, _) if chat.continues() => Thought::Closed,
            (None, _) => Thought::Optional,
        };
        let mut parser = Self::in_style(syntax.style, syntax.thought, start, tools);
        let after_thought = |(tags, text): (Tags, &str)| {
            Some(text.trim_start().strip_prefix(tags.open)?.split_once(tags.close)?.1.trim_start().to_owned())
        };
        if let Some(said) = syntax.thought.zip(begun.filter(|_| chat.continues())).and_then(after_thought) {
            let opening = syntax.style.and_then(|style| style.marks.first());
            (parser.thought.has_thought, parser.calls.has_spoken) = (true, !said.is_empty());
            parser.calls.is_wrapped = opening.is_some_and(|mark| said.starts_with(mark));
        }
        let thought_tags = parser.thought.tags().into_iter().flat_map(|tags| [tags.open, tags.close]);
        let is_control = |tag| tokenizer.single_token(tag).is_some_and(|id| tokenizer.is_control(id));
        parser.shows_control = thought_tags.chain(parser.calls.tags()).any(is_control);
        parser.thought_token = syntax.thought_token.filter(|_| start == Thought::Optional);
        if chat.variables.get("enable_thinking").is_some_and(|on| on == false) && !syntax.has_switch {
            parser.banned = parser.thought_token.take();
        }
        Ok(parser)
    }

    pub(super) fn in_style(
        style: Option<&'static Style>,
        tags: Option<Tags>,
        start: Thought,
        tools: Vec<Tool>,
    ) -> Self {
        let (thought, calls) = (ThoughtSplitter::new(tags, start), CallParser::new(style, tools));
        Self { start, thought_token: None, thought, calls, shows_control: false, banned: None }
    }

    /// Takes only calls of the tools with these names, though the model was shown others.
    #[must_use]
    pub fn only_tools(mut self, names: &[&str]) -> Self {
        self.calls.tools = self.calls.tools.iter().filter(|tool| names.contains(&&*tool.name)).cloned().collect();
        self
    }

    /// Whether the calls after the first are kept, as they are by default.
    #[must_use]
    pub fn parallel_calls(mut self, several: bool) -> Self {
        self.calls.several = several;
        self
    }

    /// Gives out a call's arguments as they come, once there are more than `held` bytes of them. Such a call can still
    /// end in [`Part::CallBroken`]. By default, a call waits until it is known to be well formed.
    #[must_use]
    pub fn stream_calls(mut self, held: usize) -> Self {
        self.calls.held = held;
        self
    }

    /// Whether the pieces must spell out control tokens.
    pub fn shows_control(&self) -> bool {
        self.shows_control
    }

    /// The token that opens a thought, if the chat turns thinking off and its template has no switch for that.
    pub fn banned_token(&self) -> Option<u32> {
        self.banned
    }

    /// Whether the answer is now within a thought.
    pub fn is_thinking(&self) -> bool {
        self.thought.is_thinking() || self.calls.channel == Channel::Reasoning
    }

    /// Takes the next piece, and returns what is now certain.
    pub fn push(&mut self, piece: &str) -> Vec<Part> {
        let mut reasoning = String::new();
        let text = self.thought.push(piece, &mut reasoning);
        self.parts(reasoning, &text, false)
    }

    /// Ends the answer, and returns what was held back.
    pub fn finish(mut self) -> Vec<Part> {
        let mut reasoning = String::new();
        let text = self.thought.finish(&mut reasoning);
        self.parts(reasoning, &text, true)
    }

    /// Reads a whole answer.
    pub fn parse(mut self, answer: &str) -> Answer {
        self.push(answer).into_iter().chain(self.finish()).collect()
    }

    fn parts(&mut self, reasoning: String, text: &str, ended: bool) -> Vec<Part> {
        let mut parts = Vec::new();
        Channel::Reasoning.say(reasoning, &mut parts);
        self.calls.follows_thought = self.thought.has_thought;
        self.calls.push(text, ended, &mut parts);
        parts
    }
}
