//! Tokenizers from a raw SentencePiece model. Each family of models numbers its pieces in its own way.

use std::collections::HashMap;
use std::sync::Arc;

use corewise_weights::Checkpoint;

use super::settings::Settings;
use crate::encoder::{Encoder, StringTable};
use crate::sentencepiece::Segmenter;
use crate::sentencepiece::proto::{BYTE, CONTROL, NORMAL, Proto, UNKNOWN, UNUSED, USER_DEFINED};
use crate::specials::{Special, Specials};
use crate::vocab::{Pair, Roles, Vocab};
use crate::{Error, Tokenizer, byte_level, ends};

const FILES: [&str; 3] = ["sentencepiece.bpe.model", "spiece.model", "tokenizer.model"];
const VOCAB: &str = "vocab.json";
const MAX_EXTRA_IDS: u64 = 1 << 16;
/// Their tokens follow the vocabulary, in this order.
const M2M100_LANGUAGES: &str = "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd \
    gl gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns \
    oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu";
const WMT21_LANGUAGES: &str = "en ha is ja cs ru zh de";

/// Each token's text and type, by id.
pub(crate) type Tokens = Vec<(String, i32)>;

/// The name and contents of the folder's model, if it has one.
pub(crate) fn find(checkpoint: &Checkpoint) -> Result<Option<(&'static str, Vec<u8>)>, Error> {
    for file in FILES {
        if let Some(bytes) = checkpoint.read_bytes(file)? {
            return Ok(Some((file, bytes)));
        }
    }
    Ok(None)
}

pub(crate) fn parse<'a>(settings: &Settings<'_>, file: &str, bytes: &'a [u8]) -> Result<Proto<'a>, Error> {
    Proto::parse(bytes).map_err(|problem| Error::invalid(settings.path(file), "the model", problem))
}

pub(super) fn load(settings: &Settings<'_>, file: &str, bytes: &[u8]) -> Result<Tokenizer, Error> {
    let damaged = |problem: &str| Error::invalid(settings.path(file), "the model", problem);
    let proto = parse(settings, file, bytes)?;
    let tokens = tokens(settings, &proto)?;
    let table =
        StringTable::new(tokens.iter().map(|(text, _)| text.as_str())).ok_or_else(|| damaged("is too large"))?;
    let named = |name, default| table.find(settings.named.get(name).map_or(default, String::as_str));
    let unknown = named("unk_token", "<unk>").ok_or_else(|| damaged("has no unknown token"))?;
    let (bos, eos) = (named("bos_token", "<s>"), named("eos_token", "</s>"));

    let mut roles = Roles { bos, unknown: Some(unknown), ends: settings.ids("eos_token_id")?, ..Roles::default() };
    let find = |name: &str| table.find(name);
    roles.ends.extend(eos.into_iter().chain(ends::turn_ends(find)).chain(ends::fill_in_ends(find)));
    let [first, last] = [bos, eos].map(Vec::from_iter);
    match settings.model_type() {
        "t5" => roles.suffix = last,
        "m2m_100" => {
            let codes = languages(settings)?.split(' ');
            roles.languages = codes.filter_map(|code| Some((code, table.find(&format!("__{code}__"))?))).collect();
            roles.prefix = vec![roles.language(settings.text("src_lang")?.unwrap_or("en"))?];
            roles.suffix = last;
        }
        "xlm-roberta" | "roberta" | "bert" => {
            roles.pair =
                Some(Pair { prefix: first.clone(), middle: last.repeat(2), suffix: last.clone(), second: None });
            (roles.prefix, roles.suffix) = (first, last);
        }
        _ => {
            roles.prefix = if settings.flag("add_bos_token")?.unwrap_or(true) { first } else { Vec::new() };
            roles.suffix = if settings.flag("add_eos_token")?.unwrap_or(false) { last } else { Vec::new() };
        }
    }

    let (mut vocab, mut whole) = (Vocab::default(), Vec::new());
    vocab.space_prefix = proto.space_prefix;
    for (id, (text, kind)) in (0..).zip(&tokens) {
        let control = matches!(*kind, UNKNOWN | CONTROL);
        vocab.push(control, |out| match *kind {
            BYTE => out.extend(byte_level::byte_token(text)),
            UNUSED => {}
            _ => byte_level::decode_space_marks(text, out),
        });
        if control || *kind == USER_DEFINED {
            whole.push(Special { text: text.clone(), id, control, strips_right: false });
        }
    }
    let specials = Specials::new(whole).map_err(|problem| damaged(&problem))?;
    let templates = settings.templates([bos, eos].map(|id| id.map(|id| table.get(id).to_owned())))?;
    roles.pair_template = settings.pair_template(&templates)?;
    let segmenter = Segmenter::new(&proto, table, unknown).ok_or_else(|| damaged("has a damaged normaliser"))?;
    let encoder = Encoder::Own(Box::new(segmenter));
    Ok(Tokenizer { encoder, vocab: Arc::new(vocab), specials, roles, templates })
}

pub(crate) fn tokens(settings: &Settings<'_>, proto: &Proto<'_>) -> Result<Tokens, Error> {
    let pieces = proto.pieces.iter().map(|piece| (piece.text.to_owned(), piece.kind));
    let control = |text: &str| (text.to_owned(), CONTROL);
    let mut tokens: Tokens = match settings.model_type() {
        "m2m_100" => {
            let languages = languages(settings)?.split(' ').map(|code| control(&format!("__{code}__")));
            listed_tokens(settings)?.into_iter().chain(languages).collect()
        }
        "t5" => {
            let extra = settings.count("extra_ids", MAX_EXTRA_IDS)?.unwrap_or(100);
            pieces.chain((0..extra).rev().map(|index| control(&format!("<extra_id_{index}>")))).collect()
        }
        // fairseq's four special tokens take the place of SentencePiece's three.
        "xlm-roberta" | "roberta" | "bert" => {
            let specials = ["<s>", "<pad>", "</s>", "<unk>"].map(control);
            specials.into_iter().chain(pieces.skip(3)).chain([control("<mask>")]).collect()
        }
        _ => pieces.collect(),
    };
    let mut ids: HashMap<String, usize> = tokens.iter().map(|(text, _)| text.clone()).zip(0..).collect();
    for added in settings.added_tokens()? {
        let id = *ids.entry(added.content.clone()).or_insert(tokens.len());
        if id == tokens.len() {
            tokens.push((added.content, USER_DEFINED));
        }
        if added.special && tokens[id].1 != UNKNOWN {
            tokens[id].1 = CONTROL;
        }
    }
    Ok(tokens)
}

fn languages(settings: &Settings<'_>) -> Result<&'static str, Error> {
    match settings.text("language_codes")? {
        None | Some("m2m100") => Ok(M2M100_LANGUAGES),
        Some("wmt21") => Ok(WMT21_LANGUAGES),
        Some(other) => Err(settings.unsupported("language_codes", other, "m2m100, wmt21")),
    }
}

/// The tokens of `vocab.json`, which must have each id once.
fn listed_tokens(settings: &Settings<'_>) -> Result<Tokens, Error> {
    let invalid = |problem| Error::invalid(settings.path(VOCAB), "the vocabulary", problem);
    let json = settings.checkpoint.read_json(VOCAB)?.ok_or_else(|| invalid("is missing"))?;
    let ids = json.as_object().ok_or_else(|| invalid("is not an object"))?;
    let mut tokens = vec![None; ids.len()];
    for (text, id) in ids {
        let kind = if matches!(&**text, "<s>" | "<pad>" | "</s>" | "<unk>") { CONTROL } else { NORMAL };
        if let Some(slot) = id.as_u64().and_then(|id| tokens.get_mut(usize::try_from(id).ok()?)) {
            *slot = Some((text.clone(), kind));
        }
    }
    tokens.into_iter().collect::<Option<_>>().ok_or_else(|| invalid("has ids that are repeated or out of range"))
}
