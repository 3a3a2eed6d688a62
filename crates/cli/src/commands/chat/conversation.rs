//! The turns of a chat, of which the model sees the system message and as many of the latest as its context holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use corewise_engine::{AnswerParser, Chat, Error, Finish, Kind, Message, Model, Options, Prompt, Session};
use corewise_text::{SavedChat, Turn};

use crate::args::TranslationArgs;
use crate::screen::Screen;
use crate::{answer, prompt, terminal};

/// A prompt leaves a quarter of the context, up to this many tokens, for its answer to start in.
const MOST_RESERVED: usize = 1024;

pub(super) struct Conversation {
    pub(super) session: Session,
    /// With the turns that the model no longer sees.
    pub(super) chat: SavedChat,
    /// The oldest turn that it does.
    pub(super) first: usize,
    pub(super) options: Options,
    pub(super) max_tokens: usize,
    pub(super) translation: TranslationArgs,
    pub(super) interrupted: Arc<AtomicBool>,
    pub(super) verbose: bool,
}

/// The prompt that starts at the turn `first`.
struct Window {
    first: usize,
    chat: Chat,
    prompt: Prompt,
}

/// If not, each message is answered alone.
pub(super) fn holds_conversations(model: &Model) -> bool {
    model.kind() == Kind::Decoder && model.tokenizer().has_chat_template()
}

impl Conversation {
    /// An interrupted answer stays in the history as far as it came. A refused message changes nothing.
    pub(super) fn reply(&mut self, message: &str) -> Result<()> {
        self.interrupted.store(false, Ordering::Relaxed);
        let model = self.session.model().clone();
        if !holds_conversations(&model) {
            let (prompt, parser) =
                prompt::message(&model, &Vec::from_iter(self.chat.messages(0)), message, &self.translation)?;
            let stream = self.session.generate(&prompt, &self.options)?.cancel_on(self.interrupted.clone());
            return answer::print(&model, stream, Screen::new(parser), self.verbose);
        }

        let Window { mut first, chat, mut prompt } = self.window(message, self.first, 0)?;
        self.forget(first);
        let parser = AnswerParser::new(model.tokenizer(), &chat, prompt.tokens())?;
        let options = self.options.clone().parsed_by(&parser);
        let (mut screen, mut written) = (Screen::new(Some(parser)), Vec::new());
        let is_cut = loop {
            let options = options.clone().max_tokens(self.max_tokens - written.len());
            let mut stream = self.session.generate(&prompt, &options)?.cancel_on(self.interrupted.clone());
            answer::pour(&model, &mut stream, &mut screen, self.verbose)?;
            written.extend(stream.generation().answer());
            let is_full = stream.generation().finish() == Some(Finish::ContextFull);
            if !is_full || first == self.chat.turns.len() {
                break is_full;
            }
            // The answer goes on after fewer turns.
            let Ok(window) = self.window(message, first + 1, written.len()) else { break true };
            (first, prompt) = (window.first, Prompt::from_tokens([window.prompt.tokens(), &written].concat()));
        };
        let assistant = screen.finish()?;
        self.forget(first);
        if is_cut {
            answer::warn_of_full_context();
        }
        self.chat.turns.push(Turn { user: message.to_owned(), assistant });
        Ok(())
    }

    /// The prompt for `message` from the turn `first` on, or from a later one, with room for `written` tokens of the
    /// answer and for more.
    ///
    /// Dropping a turn makes the model read the others again, so enough go at once to free half of the context.
    fn window(&self, message: &str, first: usize, written: usize) -> Result<Window> {
        let (context, turns) = (self.session.model().context_length(), self.chat.turns.len());
        let roomy = context - (context / 4).min(MOST_RESERVED).min(self.max_tokens);
        let within = |first, limit: usize| {
            let chat = Chat::new(self.chat.messages(first).chain([Message::user(message)]));
            let prompt = Prompt::chat_within(self.session.model().tokenizer(), &chat, limit.saturating_sub(written))?;
            Ok(Window { first, chat, prompt })
        };
        let fitting = |first, limit| match within(first, limit) {
            Err(Error::ContextOverflow { .. }) => Ok(None),
            window => window.map(Some),
        };
        // A turn has at least one token.
        let (mut low, mut high) = (first.max(turns.saturating_sub(context)), turns);
        if let Some(window) = fitting(low, roomy)? {
            return Ok(window);
        }
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if fitting(middle, context / 2)?.is_some() { (low, middle) } else { (middle + 1, high) };
        }
        // The latest turn is worth more than the half.
        if low == turns
            && first < turns
            && let Some(window) = fitting(turns - 1, roomy)?
        {
            return Ok(window);
        }
        Ok(within(low, context)?)
    }

    fn forget(&mut self, first: usize) {
        let count = first - std::mem::replace(&mut self.first, first);
        if count > 0 {
            let turns = if count == 1 { "turn".to_owned() } else { format!("{count} turns") };
            let kept = if self.chat.system.is_some() { ", and kept the system message" } else { "" };
            terminal::aside(format_args!("the context is full: dropped the oldest {turns}{kept}"));
        }
    }
}
