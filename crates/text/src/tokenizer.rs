//! The tokenizer that applications see: one interface over a GGUF vocabulary and a `tokenizer.json`.

use std::fmt;
use std::sync::Arc;

use crate::Error;
use crate::chat::Templates;
use crate::encoder::Encoder;
use crate::specials::Specials;
use crate::vocab::{Roles, Vocab};

/// A model's vocabulary and chat template. It is `Send` and `Sync`, and borrows nothing from the checkpoint.
pub struct Tokenizer {
    pub(crate) encoder: Encoder,
    pub(crate) vocab: Arc<Vocab>,
    pub(crate) specials: Specials,
    pub(crate) roles: Roles,
    pub(crate) templates: Templates,
}

impl Tokenizer {
    /// The bytes that a token stands for in the middle of a text; they may be part of a character.
    ///
    /// A control token gives its name. An id beyond the vocabulary, as padded embeddings yield, gives nothing.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        self.vocab.bytes(id)
    }

    /// One more than the highest id. The model's embedding table may be longer.
    pub fn vocab_size(&self) -> usize {
        self.vocab.len()
    }

    /// Whether `id` is a control token, such as BOS or `<|im_end|>`.
    pub fn is_control(&self, id: u32) -> bool {
        self.vocab.is_control(id)
    }

    /// The beginning-of-sequence token, whether or not the tokenizer adds it.
    pub fn bos(&self) -> Option<u32> {
        self.roles.bos
    }

    /// Every token that ends generation, in ascending order: EOS and the end-of-turn tokens.
    pub fn end_tokens(&self) -> &[u32] {
        &self.roles.ends
    }

    /// Whether `id` is one of the [end tokens](Self::end_tokens).
    pub fn is_end(&self, id: u32) -> bool {
        self.roles.ends.contains(&id)
    }

    /// Whether there is a chat template. A model without one takes its prompt raw.
    pub fn has_chat_template(&self) -> bool {
        self.templates.default.is_some()
    }

    /// Whether the chat template reads the `tools` list.
    ///
    /// # Errors
    /// If the template does not parse.
    pub fn supports_tools(&self) -> Result<bool, Error> {
        self.templates.supports_tools()
    }

    /// Replaces the model's chat templates with the Jinja template `source`.
    pub fn set_chat_template(&mut self, source: impl Into<String>) {
        self.templates.default = Some(source.into());
        self.templates.tool_use = None;
        self.templates.syntax.take();
    }

    /// Finds a fault in the chat templates ahead of the first conversation. Having none is no fault.
    ///
    /// # Errors
    /// [`Error::Template`] if one does not parse, or is past a limit on its source.
    pub fn check_chat_template(&self) -> Result<(), Error> {
        self.templates.check()
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("vocab_size", &self.vocab_size()).finish_non_exhaustive()
    }
}
