//! Builds a tokenizer from `tokenizer.json` and its settings. The file's truncation and padding are never applied.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use corewise_weights::Checkpoint;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::pre_tokenizers::{self, PreTokenizerWrapper};
use tokenizers::{AddedToken, Encoding, Model, PostProcessor, Token, Tokenizer as Library};

use super::settings::Settings;
use super::spelling::{self, Spelling};
use super::vet::vet;
use super::{pieces, raw};
use crate::encoder::{Encoder, LibraryEncoder};
use crate::specials::{Special, Specials};
use crate::vocab::{Pair, Roles, Vocab};
use crate::{Error, Tokenizer, ends};

const FILE: &str = "tokenizer.json";
/// Ids may have gaps, but not so many that a small file makes a huge table.
const MAX_UNUSED_IDS: usize = 1 << 20;
const PROBE: u32 = u32::MAX;

pub(crate) fn load(checkpoint: &Checkpoint) -> Result<Tokenizer, Error> {
    let mut settings = Settings::read(checkpoint)?;
    if let Some(json) = checkpoint.read_text(FILE)? {
        from_json(&settings, FILE, json)
    } else if let Some((file, json)) = raw::describe(&mut settings)? {
        from_json(&settings, file, json)
    } else if let Some((file, bytes)) = pieces::find(checkpoint)? {
        pieces::load(&settings, file, &bytes)
    } else {
        Err(Error::invalid(
            checkpoint.path(),
            FILE,
            "is missing, as are vocab.txt, merges.txt and a SentencePiece model",
        ))
    }
}

fn from_json(settings: &Settings<'_>, file: &str, json: String) -> Result<Tokenizer, Error> {
    let path = settings.path(file);
    let damaged = |error: tokenizers::Error| Error::invalid(&path, "the tokenizer", format!("is malformed: {error}"));

    vet(&json, &path)?;
    let mut library = Library::from_bytes(json).map_err(damaged)?;
    if settings.lowercases_first()? {
        let steps = [Lowercase.into()].into_iter().chain(library.get_normalizer().cloned()).collect();
        library.with_normalizer(Some(Sequence::new(steps))).map_err(damaged)?;
    }
    // Some of these files would keep a token for a trailing space. Neither SentencePiece nor transformers has one.
    if let ("t5" | "xlm-roberta", Some(marks @ PreTokenizerWrapper::Metaspace(_))) =
        (settings.model_type(), library.get_pre_tokenizer())
    {
        let steps = vec![WhitespaceSplit.into(), marks.clone()];
        library.with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(steps)));
    }
    add_missing(&mut library, settings.added_tokens()?).map_err(damaged)?;
    let vocab = vocab(&library, &path)?;
    let specials = specials(&library).map_err(damaged)?;
    let (prefix, suffix) = own_tokens(&library).map_err(damaged)?;
    if let Some(id) = written_ids(&library).find(|&id| id as usize >= vocab.len()) {
        return Err(Error::invalid(&path, "post_processor", format!("writes id {id}, which is beyond the vocabulary")));
    }

    let named = |name| settings.named.get(name).and_then(|text| library.token_to_id(text));
    let declared_bos = settings.ids("bos_token_id")?.into_iter().find(|&id| (id as usize) < vocab.len());
    let bos = named("bos_token").or(prefix.first().copied()).or(declared_bos);
    let mut ends = settings.ids("eos_token_id")?;
    let eos = named("eos_token").or(ends.first().copied());
    ends.extend(eos);
    // Qwen adds the tokens for filling in as plain ones.
    let added = |name: &str| library.get_added_vocabulary().get_vocab().get(name).copied();
    ends.extend(ends::turn_ends(|name| added(name).filter(|&id| vocab.is_control(id))));
    ends.extend(ends::fill_in_ends(added));

    let templates = settings.templates([bos, eos].map(|id| library.id_to_token(id?)))?;
    let (unknown, pair) = (named("unk_token"), pair_layout(&library));
    let pair_template = settings.pair_template(&templates)?;
    let roles = Roles { bos, prefix, suffix, ends, unknown, pair, pair_template, ..Roles::default() };
    let encoder = Encoder::Library(Box::new(LibraryEncoder::new(library)));
    Ok(Tokenizer { encoder, vocab: Arc::new(vocab), specials, roles, templates })
}

fn add_missing(library: &mut Library, mut tokens: Vec<AddedToken>) -> tokenizers::Result<()> {
    let mut known: HashSet<String> = library.get_added_vocabulary().get_vocab().keys().cloned().collect();
    tokens.retain(|token| known.insert(token.content.clone()));
    library.add_tokens(tokens).map(drop)
}

fn vocab(library: &Library, path: &Path) -> Result<Vocab, Error> {
    let decoder = serde_json::to_value(library.get_decoder()).unwrap_or_default();
    let spelling = Spelling::new(&decoder).map_err(|name| Error::Unsupported {
        path: path.into(),
        field: "decoder",
        name,
        supported: spelling::SUPPORTED.to_owned(),
    })?;
    let (model, added) = (library.get_model(), library.get_added_vocabulary().get_added_tokens_decoder());
    let last_added = added.keys().max().map_or(0, |&id| id as usize + 1);
    let (mut vocab, mut remaining) = (Vocab::default(), model.get_vocab_size());
    vocab.space_prefix = spelling.space_prefix;
    while remaining > 0 || vocab.len() < last_added {
        if vocab.len() > model.get_vocab_size() + added.len() + MAX_UNUSED_IDS {
            return Err(Error::invalid(path, "model.vocab", "has ids that are repeated or far out of range"));
        }
        let id = vocab.len() as u32;
        let token = model.id_to_token(id);
        remaining -= usize::from(token.is_some());
        match (added.get(&id), token) {
            (Some(token), _) if token.special => vocab.push(true, |out| out.extend(token.content.bytes())),
            (Some(token), _) => vocab.push(false, |out| spelling.write(&token.content, true, out)),
            (None, Some(token)) => vocab.push(false, |out| spelling.write(&token, false, out)),
            (None, None) => vocab.push(false, |_| {}),
        }
    }
    Ok(vocab)
}

/// The control tokens, for escaping. The library does its own matching.
fn specials(library: &Library) -> tokenizers::Result<Specials> {
    let added = library.get_added_vocabulary().get_added_tokens_decoder();
    let controls = added.iter().filter(|(_, token)| token.special).map(|(&id, token)| Special {
        text: token.content.clone(),
        id,
        control: true,
        strips_right: token.rstrip,
    });
    Ok(Specials::new(controls.collect())?)
}

/// The ids that the post-processor puts before and after a text, found by giving it a text of one false token.
fn own_tokens(library: &Library) -> tokenizers::Result<(Vec<u32>, Vec<u32>)> {
    let Some(processor) = library.get_post_processor() else { return Ok(Default::default()) };
    let processed = processor.process(probe(0), None, true)?;
    match processed.get_ids().split(|&id| id == PROBE).collect::<Vec<_>>()[..] {
        [prefix, suffix] => Ok((prefix.to_vec(), suffix.to_vec())),
        _ => Err("its post_processor does not write the text exactly once".into()),
    }
}

/// Likewise for two texts, if the post-processor writes each once.
fn pair_layout(library: &Library) -> Option<Pair> {
    let processed = library.get_post_processor()?.process(probe(0), Some(probe(1)), true).ok()?;
    let parts: Vec<Vec<u32>> = processed.get_ids().split(|&id| id == PROBE).map(Vec::from).collect();
    let [prefix, middle, suffix] = parts.try_into().ok()?;
    let second = processed.get_type_ids().iter().skip(prefix.len() + 1).position(|&kind| kind == 1);
    Some(Pair { second: second.filter(|&offset| offset <= middle.len()), prefix, middle, suffix })
}

/// Every id that the post-processor adds, to one text or to two.
fn written_ids(library: &Library) -> impl Iterator<Item = u32> {
    let process = |second| library.get_post_processor()?.process(Encoding::default(), second, true).ok();
    [None, Some(Encoding::default())].into_iter().filter_map(process).flat_map(|written| written.get_ids().to_vec())
}

fn probe(segment: u32) -> Encoding {
    Encoding::from_tokens(vec![Token::new(PROBE, "a".to_owned(), (0, 1))], segment)
}
