//! Tokenizers from a Hugging Face folder: `tokenizer.json` runs on the `tokenizers` library, as it is written.
//!
//! The library starts rayon's pool for batches and for padding. Neither is called here.

mod load;
mod raw;
mod settings;
mod spelling;
mod vet;

pub(crate) use load::load;
pub(crate) use settings::Settings;
use tokenizers::{AddedVocabulary, Decoder, Model, OffsetType, PostProcessor, PreTokenizer};

use crate::Error;
use crate::escape::{escape_char, escaped_chars};
use crate::input::Tokens;
use crate::specials::Specials;
use crate::tokenizer::{Controls, Encoder};

pub(crate) struct FolderEncoder {
    pub(crate) library: tokenizers::Tokenizer,
    /// The library's added tokens, set to pass over control tokens. That switch is not one for each call.
    without_controls: AddedVocabulary,
}

impl FolderEncoder {
    fn new(library: tokenizers::Tokenizer) -> Self {
        let mut without_controls = library.get_added_vocabulary().clone();
        without_controls.set_encode_special_tokens(true);
        Self { library, without_controls }
    }

    /// The ids of `text` and the characters that each stands for, which the post-processor may trim of spaces.
    pub(crate) fn encode_with_spans(&self, text: &str, controls: Controls) -> tokenizers::Result<Tokens> {
        let mut encoding = self.run(text, controls, OffsetType::Char)?;
        if let Some(processor) = self.library.get_post_processor() {
            encoding = processor.process(encoding, None, false)?;
        }
        Ok((encoding.get_ids().to_vec(), encoding.get_offsets().iter().map(|&(start, end)| start..end).collect()))
    }

    /// A token as the vocabulary spells it.
    pub(crate) fn token(&self, id: u32) -> Option<String> {
        self.library.id_to_token(id)
    }

    /// The text of tokens in that spelling.
    pub(crate) fn join(&self, tokens: Vec<String>) -> Result<String, Error> {
        let Some(decoder) = self.library.get_decoder() else { return Ok(tokens.join(" ")) };
        decoder.decode(tokens).map_err(|error| Error::Encode(error.to_string()))
    }

    /// The library's own pipeline, with a step that unescapes the text once the added tokens have been found.
    fn run(&self, text: &str, controls: Controls, offsets: OffsetType) -> tokenizers::Result<tokenizers::Encoding> {
        let added = match controls {
            Controls::KeepAsText => &self.without_controls,
            Controls::Parse | Controls::ParseUnescaped => self.library.get_added_vocabulary(),
        };
        let mut pieces = added.extract_and_normalize(self.library.get_normalizer(), text);
        if controls == Controls::ParseUnescaped {
            pieces.normalize(|piece| {
                let mut chars = escaped_chars(piece.get()).into_iter();
                chars.try_for_each(|c| piece.replace(escape_char(c).as_str(), &c.to_string()))
            })?;
        }
        if let Some(pretokenizer) = self.library.get_pre_tokenizer() {
            pretokenizer.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|piece| self.library.get_model().tokenize(piece.get()))?;
        pieces.into_encoding(None, 0, offsets)
    }
}

impl Encoder for FolderEncoder {
    fn encode(&self, text: &str, _: &Specials, controls: Controls, ids: &mut Vec<u32>) -> Result<(), Error> {
        ids.extend(
            self.run(text, controls, OffsetType::None).map_err(|error| Error::Encode(error.to_string()))?.get_ids(),
        );
        Ok(())
    }

    fn library(&self) -> Option<&Self> {
        Some(self)
    }
}
