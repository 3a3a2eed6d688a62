//! Turns the user's text into a model's prompt. One that cannot fit is refused before it is all tokenized.

use anyhow::{Result, ensure};
use corewise_engine::{AnswerParser, Chat, Input, Kind, Length, Message, Model, Prompt};

use crate::args::TranslationArgs;

/// The prompt for the user's `text` after `history`, and for a chat, what tells a thought from the answer. A decoder with
/// no chat template takes a first message raw.
pub(crate) fn message(
    model: &Model,
    history: &[Message],
    text: &str,
    translation: &TranslationArgs,
) -> Result<(Prompt, Option<AnswerParser>)> {
    if model.kind() != Kind::Decoder {
        ensure!(history.is_empty(), "an encoder-decoder answers one text; put the system message in that");
        return Ok((source(model, text, translation)?, None));
    }
    if history.is_empty() && !model.tokenizer().has_chat_template() {
        return Ok((raw(model, text)?, None));
    }
    let chat = Chat::new(history.iter().cloned().chain([Message::user(text)]));
    let prompt = Prompt::chat_within(model.tokenizer(), &chat, model.context_length())?;
    let parser = AnswerParser::new(model.tokenizer(), &chat, prompt.tokens())?;
    Ok((prompt, Some(parser)))
}

/// A text for a decoder to continue.
pub(crate) fn raw(model: &Model, text: &str) -> Result<Prompt> {
    Ok(Prompt::raw_within(model.tokenizer(), text, model.context_length())?)
}

fn source(model: &Model, text: &str, translation: &TranslationArgs) -> Result<Prompt> {
    let input = translation.source_lang.as_deref().into_iter().fold(Input::new(text), Input::language);
    let input = Length::of(model, Some(translation.truncate)).bound(input);
    Ok(Prompt::source(model.tokenizer(), input, translation.target_lang.as_deref())?)
}
