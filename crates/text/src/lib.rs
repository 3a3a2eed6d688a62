#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod answer;
mod byte_level;
mod chat;
mod detokenizer;
mod encode;
mod encoder;
mod ends;
mod entities;
mod error;
mod escape;
mod export;
mod folder;
mod gguf;
mod head;
mod input;
mod load;
mod pair_template;
mod prompt;
mod prompt_file;
mod saved_chat;
mod sentencepiece;
mod specials;
mod stop;
mod tokenizer;
mod unicode;
mod vocab;

#[cfg(feature = "unstable-fuzzing")]
#[doc(hidden)]
pub use answer::fuzzing;
pub use answer::{Answer, AnswerParser, Form, Grammar, Part, ToolCall};
pub use chat::{Chat, Message};
pub use detokenizer::Detokenizer;
pub use encode::EncodeOptions;
pub use entities::Entity;
pub use error::Error;
pub use export::export_vocabulary;
pub use input::{Encoding, Input, Pairs};
pub use prompt::ChatEncoding;
pub use prompt_file::{decode_lines, decode_text};
pub use saved_chat::{SavedChat, Turn};
pub use stop::StopStrings;
pub use tokenizer::Tokenizer;
