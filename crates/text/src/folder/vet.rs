//! Refuses the faults of a `tokenizer.json` on which the `tokenizers` library panics, while loading or on some text.
//!
//! Any other fault is left for the library to report.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use base64::Engine;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::Error;
use crate::sentencepiece::is_sound_table;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a tokenizer")]
struct File<'a> {
    normalizer: Value,
    post_processor: Value,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a model")]
struct Model<'a> {
    continuing_subword_prefix: Option<String>,
    vocab: LongestToken,
    #[serde(borrow)]
    merges: Option<Vec<Merge<'a>>>,
}

pub(super) fn vet(json: &str, path: &Path) -> Result<(), Error> {
    let at = |field| move |problem| Error::invalid(path, field, problem);
    let file: File<'_> =
        serde_json::from_str(json).map_err(|e| format!("is malformed: {e}")).map_err(at("the tokenizer"))?;
    normalizer(&file.normalizer).map_err(at("normalizer"))?;
    post_processor(&file.post_processor, &mut false).map_err(at("post_processor"))?;
    merges(&file.model).map_err(at("model.merges"))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn normalizer(step: &Value) -> Result<(), String> {
    if step["type"] == "Precompiled" || step.get("precompiled_charsmap").is_some() {
        let decode = |text| base64::engine::general_purpose::STANDARD.decode(text).ok();
        if !step["precompiled_charsmap"].as_str().and_then(decode).is_some_and(|table| is_sound_table(&table)) {
            return Err("has a precompiled_charsmap that is missing or damaged".into());
        }
    }
    items(&step["normalizers"]).try_for_each(normalizer)
}

/// A template gives one part for each of its pieces, and takes no more than two. So none may follow another.
fn post_processor(step: &Value, after_template: &mut bool) -> Result<(), String> {
    if step.get("single").is_some() && std::mem::replace(after_template, true) {
        return Err("has more than one template".into());
    }
    if items(&step["single"]).any(|piece| piece["Sequence"]["id"] == "B") {
        return Err("has a second text in its template for a single one".into());
    }
    let pieces = items(&step["single"]).chain(items(&step["pair"]));
    for name in pieces.filter_map(|piece| piece["SpecialToken"]["id"].as_str()) {
        if step["special_tokens"].get(name).is_none() {
            return Err(format!("uses {name:?}, which is not among its special_tokens"));
        }
    }
    items(&step["processors"]).try_for_each(|step| post_processor(step, after_template))
}

fn merges(model: &Model<'_>) -> Result<(), String> {
    let prefix = model.continuing_subword_prefix.as_deref().unwrap_or_default();
    for (left, right) in model.merges.iter().flatten().filter_map(Merge::parts) {
        let Some(rest) = right.strip_prefix(prefix) else {
            return Err(format!("joins {left:?} to {right:?}, which lacks the continuing_subword_prefix {prefix:?}"));
        };
        if left.len() + rest.len() > model.vocab.0 {
            return Err(format!("joins {left:?} to {right:?}, which gives no token of the vocabulary"));
        }
    }
    Ok(())
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge is neither a string nor a pair of strings")]
enum Merge<'a> {
    #[serde(borrow)]
    Line(Text<'a>),
    Pair(Text<'a>, Text<'a>),
}

impl Merge<'_> {
    fn parts(&self) -> Option<(&str, &str)> {
        match self {
            Self::Line(line) if line.0.starts_with("#version") => None,
            Self::Line(line) => line.0.split_once(' '),
            Self::Pair(left, right) => Some((&left.0, &right.0)),
        }
    }
}

/// In bytes, found without keeping the vocabulary. It is 0 for a Unigram model's list, which has no merges.
#[derive(Default)]
struct LongestToken(usize);

impl<'de> Deserialize<'de> for LongestToken {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

impl<'de> Visitor<'de> for LongestToken {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(token), IgnoredAny)) = map.next_entry()? {
            self.0 = self.0.max(token.len());
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| self)
    }
}
