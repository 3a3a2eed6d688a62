//! Takes tool calls, and a style's other markup, out of an answer's text.
//!
//! A tag opens a *block*, which the style's reader reads again from its start as it grows. A block's calls stand or fall
//! together. One that falls is text again, and only the white space around calls and markup is dropped.

use std::mem;
use std::sync::Arc;

use super::cursor::{Cursor, Halt};
use super::parts::Channel;
use super::scanner::Scanner;
use super::schema::Tool;
use super::styles::{Found, Style};
use super::{Part, ToolCall};

/// A block is read again once it has grown by one part in this many, so its cost stays linear in its length.
const GROWTH: usize = 128;

#[derive(Clone, Debug)]
pub(super) struct CallParser {
    pub(super) style: Option<&'static Style>,
    pub(super) tools: Arc<[Tool]>,
    /// Whether the calls after the first are kept.
    pub(super) several: bool,
    /// How many bytes of a call's arguments are held back before it is streamed.
    pub(super) held: usize,
    pub(super) channel: Channel,
    pub(super) follows_thought: bool,
    pub(super) has_spoken: bool,
    /// Whether the text began with markup.
    pub(super) is_wrapped: bool,
    tags: Vec<&'static str>,
    scanner: Scanner,
    block: Option<Block>,
    has_called: bool,
    /// Whether nothing but white space has come since a call.
    after_call: bool,
}

#[derive(Clone, Debug, Default)]
struct Block {
    /// Empty for the start of the answer.
    tag: &'static str,
    body: String,
    /// The length of `body` when it was last read.
    read: usize,
    /// How many bytes of its first call's arguments have been given out.
    streamed: usize,
}

impl CallParser {
    pub(super) fn new(style: Option<&'static Style>, tools: Vec<Tool>) -> Self {
        let opens = style.filter(|_| !tools.is_empty()).map_or(&[][..], |style| style.opens);
        let tags = [opens, style.map_or(&[], |style| style.marks)].concat();
        let reads_start = style.is_some_and(|style| style.opens.is_empty()) && !(tools.is_empty() && tags.is_empty());
        Self {
            style,
            tools: tools.into(),
            several: true,
            held: usize::MAX,
            channel: Channel::Text,
            follows_thought: false,
            has_spoken: false,
            is_wrapped: false,
            tags,
            scanner: Scanner::default(),
            block: reads_start.then(Block::default),
            has_called: false,
            after_call: false,
        }
    }

    /// The tags that it must be shown.
    pub(super) fn tags(&self) -> impl Iterator<Item = &'static str> {
        let inner = self.style.filter(|_| !self.tools.is_empty()).map_or(&[][..], |style| style.inner);
        self.tags.iter().chain(inner).copied()
    }

    pub(super) fn push(&mut self, piece: &str, ended: bool, parts: &mut Vec<Part>) {
        let Some(style) = self.style.filter(|_| !self.tags.is_empty() || self.block.is_some()) else {
            return self.channel.say(piece.to_owned(), parts);
        };
        let mut block = self.block.take();
        let text = block.as_mut().map_or(String::new(), |block| mem::take(&mut block.body)) + piece;
        let mut rest = text.as_str();
        while let Some(mut open) = block.take().or_else(|| self.scan(&mut rest, parts)) {
            let is_due = ended || rest.len() > open.read + open.read / GROWTH;
            match is_due.then(|| self.read(style, &mut open, rest, ended, parts)).flatten() {
                Some(after) => rest = after,
                None => {
                    open.body = if rest.len() == text.len() { text } else { rest.to_owned() };
                    self.block = Some(open);
                    return;
                }
            }
        }
        // Without tags there is nothing to wait for, and the next piece would pass the scanner by.
        if ended || self.tags.is_empty() {
            let mut words = String::new();
            self.scanner.finish(&mut words);
            if !self.after_call || !words.is_empty() {
                words += &self.scanner.take_space();
            }
            self.channel.say(words, parts);
        }
    }

    /// Gives out the words up to the next tag, and opens its block.
    fn scan(&mut self, rest: &mut &str, parts: &mut Vec<Part>) -> Option<Block> {
        let mut words = String::new();
        let found = self.scanner.scan(rest, &self.tags, &mut words);
        self.after_call &= words.is_empty();
        self.has_spoken |= !words.is_empty();
        self.channel.say(words, parts);
        let tag;
        (tag, *rest) = found?;
        Some(Block { tag, ..Block::default() })
    }

    /// Returns what follows the block, once it is known where the block ends.
    fn read<'a>(
        &mut self,
        style: &Style,
        block: &mut Block,
        body: &'a str,
        ended: bool,
        parts: &mut Vec<Part>,
    ) -> Option<&'a str> {
        let (mut cursor, tools) = (Cursor::new(body, ended), self.tools.clone());
        let Self { follows_thought, is_wrapped, channel, .. } = *self;
        let (tag, is_first) = (block.tag, !self.has_spoken);
        let mut found = Found { tag, tools: &tools, follows_thought, is_first, is_wrapped, calls: Vec::new(), channel };
        let outcome = (style.read)(&mut cursor, &mut found);
        if outcome == Err(Halt::More) {
            block.read = body.len();
            found.calls.first().into_iter().for_each(|call| self.stream(call, block, parts));
            return None;
        }
        let space = self.scanner.take_space();
        self.has_spoken = true;
        let is_sound = outcome.is_ok() && found.calls.iter().all(|call| self.offers(&call.name));
        self.is_wrapped |= is_sound && is_first && found.calls.is_empty();
        self.after_call = is_sound && (self.after_call || !found.calls.is_empty());
        if !is_sound {
            // What was meant as a call is no thought.
            self.channel = if found.calls.is_empty() { self.channel } else { Channel::Text };
            self.channel.say([&space, block.tag, &body[..body.len() - cursor.rest.len()]].concat(), parts);
            parts.extend((block.streamed > 0).then_some(Part::CallBroken));
            // The rest may lie within the broken call's arguments, where a call is only quoted.
            if outcome.is_err() && !found.calls.is_empty() {
                self.tools = Arc::default();
            }
            return Some(cursor.rest);
        }
        self.channel = found.channel;
        for call in found.calls {
            if self.several || !self.has_called {
                let streamed = mem::take(&mut block.streamed);
                parts.extend((streamed == 0).then(|| Part::CallStart(call.name.clone())));
                parts.extend([Part::Arguments(call.arguments[streamed..].to_owned()), Part::Call(call)]);
            }
            self.has_called = true;
        }
        Some(cursor.rest)
    }

    /// Gives out more of a call whose block is still open, but never its last character.
    fn stream(&self, call: &ToolCall, block: &mut Block, parts: &mut Vec<Part>) {
        // Granite writes the name last. If there is only one tool, any other name breaks the call.
        let name = match &self.tools[..] {
            [only] if call.name.is_empty() => &only.name,
            _ => &call.name,
        };
        let end = call.arguments.floor_char_boundary(call.arguments.len().saturating_sub(1));
        if end > self.held.max(block.streamed) && self.offers(name) && (self.several || !self.has_called) {
            parts.extend((block.streamed == 0).then(|| Part::CallStart(name.clone())));
            parts.push(Part::Arguments(call.arguments[mem::replace(&mut block.streamed, end)..end].to_owned()));
        }
    }

    fn offers(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool.name == name)
    }
}
