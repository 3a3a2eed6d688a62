//! Reads and checks the `tokenizer.*` keys of a GGUF file. An absent key takes llama.cpp's default.

use std::path::Path;
use std::sync::Arc;

use corewise_weights::Metadata;

use super::bpe::{Bpe, Words};
use super::pretokenizer::Scheme;
use super::sentencepiece::SentencePiece;
use super::wordpiece::WordPiece;
use crate::chat::Templates;
use crate::encoder::{Encoder, Model, StringTable};
use crate::pair_template::PairTemplate;
use crate::sentencepiece::Segmenter;
use crate::sentencepiece::proto::{NORMAL, Piece, Proto};
use crate::specials::{Special, Specials};
use crate::vocab::{Pair, Roles, Vocab};
use crate::{Error, Tokenizer, byte_level, ends};

/// Tokens, or merges. The largest published vocabularies have about a quarter as many.
const MAX_STRINGS: usize = 1 << 21;

const MODEL: &str = "tokenizer.ggml.model";
const PRE: &str = "tokenizer.ggml.pre";
const TOKENS: &str = "tokenizer.ggml.tokens";
const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
const SCORES: &str = "tokenizer.ggml.scores";
const BOS: &str = "tokenizer.ggml.bos_token_id";
const EOS: &str = "tokenizer.ggml.eos_token_id";
const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
const PADDING: &str = "tokenizer.ggml.padding_token_id";
const CHARSMAP: &str = "tokenizer.ggml.precompiled_charsmap";
const MERGES: &str = "tokenizer.ggml.merges";
/// The format has this spelling.
const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
/// The ends of a turn, of a message, and of a middle that is filled in.
const OTHER_ENDS: [&str; 5] = ["eot", "eom", "fim_pad", "fim_rep", "fim_sep"];
/// Control tokens in Gemma 4's folders. llama.cpp's converter retypes them so that its own parser sees them, which
/// would let a message's text spell them.
const GEMMA4_MARKERS: [&str; 6] =
    ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", "<|\"|>"];

#[derive(Clone, Copy)]
enum Family {
    SentencePiece,
    Bpe(&'static Scheme),
    Gemma4,
    WordPiece,
    /// SentencePiece's unigram model, as in XLM-RoBERTa.
    Unigram,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Normal,
    Control,
    UserDefined,
    Byte,
    Unused,
}

pub(crate) fn load(metadata: &Metadata, path: &Path) -> Result<Tokenizer, Error> {
    let family = family(metadata, path)?;
    let source = Source { metadata, path, family, tokens: table(metadata, path, TOKENS)? };
    let kinds = source.kinds()?;
    Ok(Tokenizer {
        vocab: Arc::new(source.vocab(&kinds)?),
        specials: source.specials(&kinds)?,
        roles: source.roles()?,
        templates: source.templates()?,
        encoder: Encoder::Own(source.into_model(&kinds)?),
    })
}

fn family(metadata: &Metadata, path: &Path) -> Result<Family, Error> {
    let unsupported =
        |field, name: &str, supported| Error::Unsupported { path: path.into(), field, name: name.into(), supported };
    match metadata.string(MODEL)?.ok_or_else(|| Error::invalid(path, MODEL, "is missing"))? {
        "llama" => Ok(Family::SentencePiece),
        "bert" => Ok(Family::WordPiece),
        "t5" => Ok(Family::Unigram),
        "gemma4" => Ok(Family::Gemma4),
        "gpt2" => {
            let name = metadata.string(PRE)?.unwrap_or("default");
            Scheme::named(name).map(Family::Bpe).ok_or_else(|| unsupported(PRE, name, Scheme::known_names()))
        }
        name => Err(unsupported(MODEL, name, "llama, gpt2, gemma4, bert, t5".to_owned())),
    }
}

fn table(metadata: &Metadata, path: &Path, key: &str) -> Result<StringTable, Error> {
    let strings = metadata.strings(key)?.ok_or_else(|| Error::invalid(path, key, "is missing"))?;
    if strings.len() > MAX_STRINGS {
        return Err(Error::invalid(
            path,
            key,
            format!("has {} entries, over the limit of {MAX_STRINGS}", strings.len()),
        ));
    }
    StringTable::new(strings.iter()).ok_or_else(|| Error::invalid(path, key, "is larger than 4 GiB"))
}

struct Source<'a> {
    metadata: &'a Metadata,
    path: &'a Path,
    family: Family,
    tokens: StringTable,
}

impl Source<'_> {
    fn flag(&self, key: &str, default: bool) -> Result<bool, Error> {
        Ok(self.metadata.bool(key)?.unwrap_or(default))
    }

    /// A token id. One beyond the vocabulary is ignored, as is the -1 that converters write for "none".
    fn id(&self, key: &str) -> Result<Option<u32>, Error> {
        let count = self.tokens.len();
        let default = match (self.family, key) {
            (Family::SentencePiece, UNKNOWN) => Some(0),
            (Family::SentencePiece, BOS) => Some(1),
            (Family::SentencePiece, EOS) => Some(2),
            (Family::WordPiece, UNKNOWN) => Some(100),
            (Family::WordPiece, BOS) => Some(101),
            (Family::WordPiece, SEPARATOR) => Some(102),
            (Family::Unigram, EOS) => Some(1),
            (Family::Unigram, UNKNOWN) => Some(2),
            _ => None,
        };
        match self.metadata.integer::<i64>(key)? {
            Some(id) if (0..i64::from(count)).contains(&id) => Ok(Some(id as u32)),
            _ => Ok(default.filter(|&id| id < count)),
        }
    }

    fn required_id(&self, key: &str) -> Result<u32, Error> {
        self.id(key)?.ok_or_else(|| Error::invalid(self.path, key, "is missing, and this tokenizer needs it"))
    }

    /// An array with an entry for each token; all `default` if it is absent.
    fn per_token<T: Clone>(&self, key: &str, values: Option<Vec<T>>, default: T) -> Result<Vec<T>, Error> {
        let count = self.tokens.len() as usize;
        let mut values = values.unwrap_or_else(|| vec![default; count]);
        if values.len() < count {
            return Err(Error::invalid(self.path, key, format!("has {} entries for {count} tokens", values.len())));
        }
        values.truncate(count);
        Ok(values)
    }

    fn named_ends(&self) -> Vec<u32> {
        let find = |name: &str| self.tokens.find(name);
        [ends::turn_ends(find), ends::fill_in_ends(find)].concat()
    }

    fn kinds(&self) -> Result<Vec<Kind>, Error> {
        let codes = self.per_token(TOKEN_TYPES, self.metadata.integers::<i32>(TOKEN_TYPES)?, 1)?;
        let kind = |code| match code {
            1 => Kind::Normal,
            // The unknown token, 2, is parsed and hidden as control tokens are.
            2 | 3 => Kind::Control,
            4 => Kind::UserDefined,
            6 => Kind::Byte,
            _ => Kind::Unused,
        };
        let mut kinds: Vec<Kind> = codes.into_iter().map(kind).collect();
        // Many files give their end-of-turn token the wrong type.
        let mut controls = self.named_ends();
        if matches!(self.family, Family::Gemma4) {
            controls.extend(GEMMA4_MARKERS.iter().filter_map(|name| self.tokens.find(name)));
        }
        controls.into_iter().for_each(|id| kinds[id as usize] = Kind::Control);
        Ok(kinds)
    }

    fn space_prefix(&self) -> Result<bool, Error> {
        match self.family {
            Family::SentencePiece => self.flag("tokenizer.ggml.add_space_prefix", true),
            Family::Bpe(_) | Family::Gemma4 => Ok(false),
            Family::WordPiece => Ok(true),
            Family::Unigram => self.flag("tokenizer.ggml.add_space_prefix", false),
        }
    }

    fn vocab(&self, kinds: &[Kind]) -> Result<Vocab, Error> {
        let mut vocab = Vocab::default();
        vocab.space_prefix = self.space_prefix()?;
        for (token, &kind) in self.tokens.iter().zip(kinds) {
            vocab.push(kind == Kind::Control, |out| match (kind, self.family) {
                (Kind::Normal, Family::Bpe(_)) => byte_level::decode_letters(token, out),
                (Kind::Normal, _) => byte_level::decode_space_marks(token, out),
                (Kind::Control | Kind::UserDefined, _) => out.extend_from_slice(token.as_bytes()),
                (Kind::Byte, _) => out.extend(byte_level::byte_token(token)),
                (Kind::Unused, _) => {}
            });
        }
        Ok(vocab)
    }

    fn specials(&self, kinds: &[Kind]) -> Result<Specials, Error> {
        // GGUF has no key for tokens that swallow white space, so Phi-3, whose markers do, is known by its name.
        let name = self.metadata.string("general.name")?.unwrap_or_default().to_lowercase();
        let is_phi3 = name.contains("phi-3") || name.contains("phi3");
        let whole = (0..).zip(kinds).filter(|(_, kind)| matches!(kind, Kind::Control | Kind::UserDefined));
        let tokens = whole.map(|(id, &kind)| {
            let text = self.tokens.get(id);
            let strips_right = is_phi3 && !matches!(text, "<unk>" | "<s>" | "<|endoftext|>");
            Special { text: text.to_owned(), id, control: kind == Kind::Control, strips_right }
        });
        Specials::new(tokens.collect()).map_err(|error| Error::invalid(self.path, TOKENS, error))
    }

    fn roles(&self) -> Result<Roles, Error> {
        let added = |flag, default, key| match (self.flag(flag, default)?, self.metadata.integer::<i64>(key)?) {
            (false, _) => Ok(None),
            (true, None) => self.required_id(key).map(Some),
            (true, Some(_)) => self.id(key),
        };
        let is_encoder = self.metadata.string("general.architecture")? == Some("bert");
        let (prefix, suffix) = match self.family {
            Family::WordPiece => (Some(self.required_id(BOS)?), Some(self.required_id(SEPARATOR)?)),
            _ if is_encoder => (Some(self.required_id(BOS)?), Some(self.required_id(EOS)?)),
            Family::Unigram => {
                (added("tokenizer.ggml.add_bos_token", false, BOS)?, added("tokenizer.ggml.add_eos_token", true, EOS)?)
            }
            // Its first files say that it adds no BOS, without which the model fails.
            Family::Gemma4 => (self.id(BOS)?, added("tokenizer.ggml.add_eos_token", false, EOS)?),
            family => {
                let adds_bos = !matches!(family, Family::Bpe(scheme) if !scheme.whole_words);
                let prefix = added("tokenizer.ggml.add_bos_token", adds_bos, BOS)?;
                (prefix, added("tokenizer.ggml.add_eos_token", false, EOS)?)
            }
        };
        let mut ends = self.named_ends();
        ends.extend(self.id(EOS)?);
        for role in OTHER_ENDS {
            ends.extend(self.id(&format!("tokenizer.ggml.{role}_token_id"))?);
        }
        let [prefix, suffix] = [prefix, suffix].map(Vec::from_iter);
        let pair = |middle, second| Pair { prefix: prefix.clone(), middle, suffix: suffix.clone(), second };
        let pair = match self.family {
            Family::WordPiece => Some(pair(suffix.clone(), Some(1))),
            // RoBERTa's.
            _ => is_encoder.then(|| pair(suffix.repeat(2), None)),
        };
        let pair_template = self.metadata.string("tokenizer.chat_template.rerank")?;
        let pair_template = pair_template.map(|text| PairTemplate::Text(text.to_owned()));
        Ok(Roles {
            bos: self.id(BOS)?,
            prefix,
            suffix,
            ends,
            unknown: self.id(UNKNOWN)?,
            pair,
            pair_template,
            ..Roles::default()
        })
    }

    fn templates(&self) -> Result<Templates, Error> {
        let mut templates = Templates {
            default: self.metadata.string("tokenizer.chat_template")?.map(str::to_owned),
            tool_use: self.metadata.string("tokenizer.chat_template.tool_use")?.map(str::to_owned),
            ..Templates::default()
        };
        for (name, key) in [("bos_token", BOS), ("eos_token", EOS), ("unk_token", UNKNOWN), ("pad_token", PADDING)] {
            templates.tokens.extend(self.id(key)?.map(|id| (name.to_owned(), self.tokens.get(id).to_owned())));
        }
        Ok(templates)
    }

    fn unigram(&self, kinds: &[Kind]) -> Result<Segmenter, Error> {
        let scores = self.per_token(SCORES, self.metadata.floats(SCORES)?.map(<[f32]>::to_vec), 0.0)?;
        let normal = self.tokens.iter().zip(scores).zip(kinds).filter(|(_, kind)| **kind == Kind::Normal);
        let pieces = normal.map(|((text, score), _)| Piece { text, score, kind: NORMAL }).collect();
        let charsmap = self.metadata.integers::<u8>(CHARSMAP)?.unwrap_or_default();
        let collapse_spaces = self.flag("tokenizer.ggml.remove_extra_whitespaces", false)?;
        let proto = Proto::unigram(pieces, &charsmap, self.space_prefix()?, collapse_spaces);
        let unsound =
            || Error::invalid(self.path, TOKENS, "has a piece that is empty, too long or without a finite score");
        let segmenter = Segmenter::new(
            &proto.ok_or_else(unsound)?,
            table(self.metadata, self.path, TOKENS)?,
            self.required_id(UNKNOWN)?,
        );
        segmenter.ok_or_else(|| Error::invalid(self.path, CHARSMAP, "is damaged"))
    }

    fn into_model(self, kinds: &[Kind]) -> Result<Box<dyn Model>, Error> {
        Ok(match self.family {
            Family::Unigram => Box::new(self.unigram(kinds)?),
            Family::SentencePiece => {
                let scores = self.per_token(SCORES, self.metadata.floats(SCORES)?.map(<[f32]>::to_vec), 0.0)?;
                let space_prefix = self.space_prefix()?;
                Box::new(SentencePiece::new(self.tokens, &scores, space_prefix))
            }
            Family::Bpe(scheme) => Box::new(Bpe {
                merges: table(self.metadata, self.path, MERGES)?,
                words: Words::Bytes { pretokenizer: scheme.compile(), whole: scheme.whole_words },
                tokens: self.tokens,
            }),
            Family::Gemma4 => Box::new(Bpe {
                merges: table(self.metadata, self.path, MERGES)?,
                words: Words::Lines,
                tokens: self.tokens,
            }),
            Family::WordPiece => {
                let lowercase = self.flag("tokenizer.ggml.normalizer.lowercase", true)?;
                Box::new(WordPiece {
                    longest: self.tokens.iter().map(str::len).max().unwrap_or(0),
                    unknown: self.required_id(UNKNOWN)?,
                    lowercase,
                    strip_accents: self.flag("tokenizer.ggml.normalizer.strip_accents", lowercase)?,
                    tokens: self.tokens,
                })
            }
        })
    }
}
