//! Takes the thought off the start of an answer. A tag anywhere else is text.
//!
//! Only the tags, the white space around the thought and the line breaks after it are dropped.

use super::scanner::Scanner;
use crate::Tokenizer;

/// The texts that a model writes around a thought.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tags {
    pub(super) open: &'static str,
    pub(super) close: &'static str,
}

/// Those of most models.
pub(super) const THINK: Tags = Tags { open: "<think>", close: "</think>" };
/// Enough of a prompt's tokens for a tag and some white space, even at a byte each.
const TAIL_TOKENS: usize = 24;

/// Where the prompt has left the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Thought {
    /// It may open one.
    Optional,
    Open,
    /// The time for it has passed.
    Closed,
}

impl Thought {
    /// A template opens the tag to force a thought, and closes it at once to prevent one.
    pub(super) fn after_prompt(tags: Tags, tokenizer: &Tokenizer, prompt: &[u32]) -> Self {
        let tail = &prompt[prompt.len().saturating_sub(TAIL_TOKENS)..];
        let tail: Vec<u8> = tail.iter().flat_map(|&id| tokenizer.token_bytes(id)).copied().collect();
        match tail.trim_ascii_end() {
            tail if tail.ends_with(tags.open.as_bytes()) => Self::Open,
            tail if tail.ends_with(tags.close.as_bytes()) => Self::Closed,
            _ => Self::Optional,
        }
    }

    /// For an answer that goes on from `start`.
    pub(super) fn after_text(tags: Tags, start: &str) -> Self {
        let is_open = start.trim_start().starts_with(tags.open) && !start.contains(tags.close);
        if is_open { Self::Open } else { Self::Closed }
    }
}

#[derive(Clone, Debug)]
pub(super) struct ThoughtSplitter {
    tags: Tags,
    state: State,
    pub(super) has_thought: bool,
    /// Drops the line breaks before the text even if there is no thought, for a grammar that allows them.
    pub(super) always_drops_gap: bool,
}

#[derive(Clone, Debug)]
enum State {
    /// There has been only white space, and then part of the opening tag. After a template's tag, a second is dropped.
    Start {
        is_open: bool,
        space: String,
        partial: String,
    },
    /// Before the thought's first word.
    Opened,
    Thinking(Scanner),
    /// Before the text.
    Gap,
    Text,
}

impl ThoughtSplitter {
    /// Without `tags`, all is text.
    pub(super) fn new(tags: Option<Tags>, thought: Thought) -> Self {
        let start = State::Start { is_open: thought == Thought::Open, space: String::new(), partial: String::new() };
        let state = if thought == Thought::Closed || tags.is_none() { State::Text } else { start };
        Self { tags: tags.unwrap_or(THINK), state, has_thought: false, always_drops_gap: false }
    }

    /// The tags, while there may be a thought.
    pub(super) fn tags(&self) -> Option<Tags> {
        (!matches!(self.state, State::Gap | State::Text)).then_some(self.tags)
    }

    pub(super) fn is_thinking(&self) -> bool {
        matches!(self.state, State::Start { is_open: true, .. } | State::Opened | State::Thinking(_))
    }

    /// Adds to `reasoning`, and returns what belongs after it.
    pub(super) fn push(&mut self, piece: &str, reasoning: &mut String) -> String {
        let (state, rest) = match &mut self.state {
            State::Start { space, partial, .. } => {
                let spaces = if partial.is_empty() { piece.len() - piece.trim_start().len() } else { 0 };
                *space += &piece[..spaces];
                *partial += &piece[spaces..];
                if let Some(rest) = partial.strip_prefix(self.tags.open).map(str::to_owned) {
                    self.state = State::Opened;
                    return self.push(&rest, reasoning);
                }
                return if self.tags.open.starts_with(&**partial) {
                    String::new()
                } else {
                    self.give_up_on_tag(reasoning)
                };
            }
            State::Opened => match piece.trim_start() {
                "" => return String::new(),
                rest => (State::Thinking(Scanner::default()), rest),
            },
            State::Thinking(scanner) => match scanner.scan(piece, &[self.tags.close], reasoning) {
                None => return String::new(),
                Some((_, rest)) => {
                    self.has_thought = true;
                    (State::Gap, rest)
                }
            },
            State::Gap => match piece.trim_start_matches(['\r', '\n']) {
                "" => return String::new(),
                rest => (State::Text, rest),
            },
            State::Text => return piece.to_owned(),
        };
        self.state = state;
        self.push(rest, reasoning)
    }

    /// A thought that was never closed stays a thought.
    pub(super) fn finish(&mut self, reasoning: &mut String) -> String {
        let text = self.give_up_on_tag(reasoning);
        if let State::Thinking(scanner) = &mut self.state {
            scanner.finish(reasoning);
        }
        text
    }

    /// Reads what was held back at the start again, now that it is no opening tag.
    fn give_up_on_tag(&mut self, reasoning: &mut String) -> String {
        let State::Start { is_open, space, partial } = &mut self.state else { return String::new() };
        let held = std::mem::take(space) + partial;
        self.state = match (*is_open, self.always_drops_gap) {
            (true, _) => State::Opened,
            (false, true) => State::Gap,
            (false, false) => State::Text,
        };
        self.push(&held, reasoning)
    }
}
