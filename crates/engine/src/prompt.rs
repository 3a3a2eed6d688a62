//! The tokens that a model is to continue, and how the continuation joins on to them.

use corewise_text::Detokenizer;

use crate::passage::too_long;
use crate::{Chat, Error, Input, Message, Result, Tokenizer};

/// A tokenized prompt. An encoder-decoder reads it as its source, and starts a text of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    tokens: Vec<u32>,
    /// Whether the answer is a text of its own, which starts with no space, or more of the prompt's text.
    opens_turn: bool,
    /// The token of the language to answer in.
    pub(crate) language: Option<u32>,
    /// The lengths at which a whole message ends, in order, and the one for the last user message.
    pub(crate) message_ends: Vec<usize>,
    pub(crate) last_user_end: Option<usize>,
}

impl Prompt {
    /// One message from the user. A model with no chat template takes it raw.
    pub fn user(tokenizer: &Tokenizer, text: &str) -> Result<Self> {
        if tokenizer.has_chat_template() {
            Self::chat(tokenizer, &Chat::new([Message::user(text)]))
        } else {
            Self::raw(tokenizer, text)
        }
    }

    /// A conversation, through the chat template, to which it is [adapted](Tokenizer::adapt_chat) first.
    /// Control tokens that a message spells stay text.
    pub fn chat(tokenizer: &Tokenizer, chat: &Chat) -> Result<Self> {
        Self::chat_within(tokenizer, chat, usize::MAX)
    }

    /// The same, but more tokens than `context` are refused at a cost that does not grow with the text.
    pub fn chat_within(tokenizer: &Tokenizer, chat: &Chat, context: usize) -> Result<Self> {
        let encoding = tokenizer.encode_chat_within(&tokenizer.adapt_chat(chat), context).map_err(overflow)?;
        let (message_ends, last_user_end) = (encoding.message_ends().to_vec(), encoding.last_user_end());
        Ok(Self {
            opens_turn: !chat.continues(),
            message_ends,
            last_user_end,
            ..Self::from_tokens(encoding.into_ids())
        })
    }

    /// A text to continue. Control tokens that it spells take effect.
    pub fn raw(tokenizer: &Tokenizer, text: &str) -> Result<Self> {
        Self::raw_within(tokenizer, text, usize::MAX)
    }

    /// The same, but more tokens than `context` are refused at a cost that does not grow with the text.
    pub fn raw_within(tokenizer: &Tokenizer, text: &str, context: usize) -> Result<Self> {
        Ok(Self::from_tokens(tokenizer.encode_within(text, context).map_err(overflow)?))
    }

    /// An encoder-decoder's source, which can name its language or be truncated, and the language to translate into.
    pub fn source(tokenizer: &Tokenizer, input: Input<'_>, target_language: Option<&str>) -> Result<Self> {
        let encoding = tokenizer.encode_input(input).map_err(too_long)?;
        Self::from_tokens(encoding.ids().to_vec()).translated_into(tokenizer, target_language)
    }

    /// Sets the language that a translation model answers in.
    pub fn translated_into(self, tokenizer: &Tokenizer, language: Option<&str>) -> Result<Self> {
        Ok(Self { language: language.map(|code| tokenizer.language(code)).transpose()?, ..self })
    }

    /// Token ids to continue, exactly as given.
    pub fn from_tokens(tokens: Vec<u32>) -> Self {
        Self { tokens, opens_turn: false, language: None, message_ends: Vec::new(), last_user_end: None }
    }

    /// The token ids.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub(crate) fn detokenizer(&self, tokenizer: &Tokenizer) -> Detokenizer {
        if self.opens_turn { Detokenizer::new(tokenizer) } else { Detokenizer::after(tokenizer, &self.tokens) }
    }
}

fn overflow(error: corewise_text::Error) -> Error {
    match error {
        corewise_text::Error::TooLong { tokens, exact, limit, .. } => {
            Error::ContextOverflow { tokens, exact, context: limit }
        }
        other => other.into(),
    }
}
