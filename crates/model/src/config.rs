//! Typed, range-checked settings from `config.json` or GGUF metadata, asked for by their Hugging Face names.
//!
//! A null is an absent value. A value of the wrong type is an error, never a default.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use corewise_graph::Activation;
use corewise_weights::{Array, Checkpoint, Metadata, Value as Gguf};
use serde_json::Value as Json;

use crate::dialect::{Dialect, Names};
use crate::error::{Error, Result};
use crate::{limits, names};

/// Where a multimodal model keeps its decoder's settings.
const TEXT: &str = "text_config";
const ACTIVATIONS: &[(&str, Activation)] = &[
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
    ("relu", Activation::Relu),
    ("gelu", Activation::Gelu),
    ("gelu_new", Activation::GeluTanh),
    ("gelu_fast", Activation::GeluTanh),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
];

/// A model's settings, from `config.json` or GGUF metadata, by their Hugging Face names. Dots lead into nested objects.
///
/// A getter fails if the value is there but does not fit. If it is absent or null, the [`Setting`] says so. A GGUF key
/// that LLaMA lacks is asked for as it stands after the architecture's name.
#[derive(Clone)]
pub struct Config<'a> {
    /// `None` while only the settings are at hand.
    checkpoint: Option<&'a Checkpoint>,
    path: PathBuf,
    source: Source<'a>,
    dialect: &'static Dialect,
    defaults: Rc<Json>,
    /// Whether the settings are those in [`TEXT`].
    is_nested: bool,
    /// The layer whose settings these are, where a file gives each layer its own.
    layer: Option<usize>,
    /// Keys that stand in for others, if they are present.
    stand_ins: Names,
}

#[derive(Clone)]
enum Source<'a> {
    Json(&'a Json),
    Beside(Rc<Json>),
    Gguf(&'a Metadata),
}

/// A valid setting, or the error to give if it turns out to be needed.
pub struct Setting<T>(Result<T>);

impl<T> Setting<T> {
    /// The value, or an error that names the missing setting.
    pub fn required(self) -> Result<T> {
        self.0
    }

    /// The value, if there is one.
    pub fn optional(self) -> Option<T> {
        self.0.ok()
    }

    /// The value, or `default`.
    pub fn or(self, default: T) -> T {
        self.0.unwrap_or(default)
    }
}

impl<'a> Config<'a> {
    pub(crate) fn new(checkpoint: &'a Checkpoint) -> Self {
        let config = match checkpoint.gguf() {
            Some(metadata) => Self::from_gguf(checkpoint.path(), metadata),
            None => Self::from_json(&path_of(checkpoint, "config.json"), checkpoint.config().unwrap_or(&Json::Null)),
        };
        Self { checkpoint: Some(checkpoint), ..config }
    }

    pub(crate) fn from_json(path: &Path, json: &'a Json) -> Self {
        Self::from_source(path, Source::Json(json))
    }

    pub(crate) fn from_gguf(path: &Path, metadata: &'a Metadata) -> Self {
        Self::from_source(path, Source::Gguf(metadata))
    }

    fn from_source(path: &Path, source: Source<'a>) -> Self {
        let (path, dialect, defaults) = (path.to_owned(), &Dialect::PLAIN, Rc::default());
        Self { checkpoint: None, path, source, dialect, defaults, is_nested: false, layer: None, stand_ins: &[] }
    }

    pub(crate) fn in_dialect(self, dialect: &'static Dialect) -> Self {
        let defaults = serde_json::from_str(dialect.defaults).expect("a dialect's defaults are JSON");
        Self { dialect, defaults: Rc::new(defaults), ..self }
    }

    /// The settings of a multimodal model's decoder.
    pub(crate) fn text(&self) -> Result<Self> {
        self.typed(TEXT, "an object", |value| value.is_object().then_some(()))?.required()?;
        Ok(Self { is_nested: true, ..self.clone() })
    }

    /// The settings of one layer: its entry in `per_layer_config`, or its element of each GGUF array.
    pub fn layer(&self, layer: usize) -> Self {
        Self { layer: Some(layer), ..self.clone() }
    }

    /// These settings, with the second key of each pair read in place of the first wherever it is present.
    pub(crate) fn preferring(&self, stand_ins: Names) -> Self {
        Self { stand_ins, ..self.clone() }
    }

    /// The settings in another JSON file of the folder, if there is such a file.
    pub(crate) fn beside(&self, name: &str) -> Result<Option<Self>> {
        let Some(checkpoint) = self.checkpoint else { return Ok(None) };
        match checkpoint.read_json(name)? {
            Some(json) if !json.is_object() => Err(self.unsupported_file(name, "the file", &json, "an object there")),
            json => Ok(json.map(|json| Self {
                checkpoint: self.checkpoint,
                ..Self::from_source(&path_of(checkpoint, name), Source::Beside(Rc::new(json)))
            })),
        }
    }

    /// The files that the settings came with; [`Error::Misread`] if only the settings are at hand.
    pub(crate) fn checkpoint(&self) -> Result<&'a Checkpoint> {
        self.checkpoint.ok_or_else(|| Error::misread("the tensors", "there is no checkpoint"))
    }

    /// Whether the settings are a GGUF file's.
    pub fn is_gguf(&self) -> bool {
        matches!(self.source, Source::Gguf(_))
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    /// The file that holds the configuration.
    pub(crate) fn path(&self) -> PathBuf {
        self.path.clone()
    }

    /// The setting's name as the file spells it.
    fn field(&self, key: &str) -> String {
        let spell = |key| match self.source {
            Source::Gguf(_) => names::gguf_key(self.dialect.gguf.map_or("", |gguf| gguf.name), key),
            _ => names::translate(self.dialect.renamed, key).to_owned(),
        };
        let stand_in = spell(names::translate(self.stand_ins, key));
        if self.stored(&stand_in).is_some_and(|value| !value.is_null()) { stand_in } else { spell(key) }
    }

    /// The value of a field, in which dots lead into nested objects.
    fn stored(&self, field: &str) -> Option<Cow<'_, Json>> {
        let root: &Json = match &self.source {
            Source::Json(json) if self.is_nested => &json[TEXT],
            Source::Json(json) => json,
            Source::Beside(json) => json,
            Source::Gguf(metadata) => {
                let value = to_json(metadata, field)?;
                let element = self.layer.and_then(|layer| value.get(layer).cloned());
                return Some(Cow::Owned(element.unwrap_or(value)));
            }
        };
        let mut names = field.split('.');
        let first = names.next().filter(|name| !self.dialect.ignored.contains(name))?;
        let overrides = self.layer.and_then(|layer| {
            let entries = root.get("per_layer_config")?.as_object()?;
            entries.iter().take(limits::LAYERS).find(|(index, _)| index.parse() == Ok(layer)).map(|(_, entry)| entry)
        });
        let top = overrides.into_iter().chain([root, &self.defaults]).find_map(|object| object.get(first))?;
        names.try_fold(top, |object, name| object.get(name)).map(Cow::Borrowed)
    }

    /// The value at `key`, in which dots lead into nested objects.
    pub(crate) fn find(&self, key: &str) -> Option<Cow<'_, Json>> {
        self.stored(&self.field(key)).filter(|value| !value.is_null())
    }

    /// As [`find`](Self::find), by value.
    pub(crate) fn get(&self, key: &str) -> Option<Json> {
        self.find(key).map(Cow::into_owned)
    }

    /// Whether the file spells out a null for `key`.
    pub(crate) fn is_null(&self, key: &str) -> bool {
        self.stored(&self.field(key)).is_some_and(|value| value.is_null())
    }

    /// An integer from 1 to `max`.
    pub fn size(&self, key: &str, max: usize) -> Result<Setting<usize>> {
        let cast = |value: &Json| usize::try_from(value.as_u64()?).ok().filter(|size| (1..=max).contains(size));
        self.typed(key, &format!("an integer from 1 to {max}"), cast)
    }

    /// An integer from 0 to `max`.
    pub fn index(&self, key: &str, max: usize) -> Result<Setting<usize>> {
        let cast = |value: &Json| usize::try_from(value.as_u64()?).ok().filter(|&index| index <= max);
        self.typed(key, &format!("an integer from 0 to {max}"), cast)
    }

    /// A number that is finite in `f32`.
    pub fn number(&self, key: &str) -> Result<Setting<f32>> {
        self.typed(key, "a number", |value| Some(value.as_f64()? as f32).filter(|x| x.is_finite()))
    }

    /// The name of one of the built-in activation functions.
    pub fn activation(&self, key: &str) -> Result<Setting<Activation>> {
        self.choice(key, ACTIVATIONS)
    }

    /// The setting `vocab_size`, which must be there unless the file is GGUF.
    pub fn vocab_size(&self) -> Result<usize> {
        match (self.size("vocab_size", limits::VOCAB)?.required(), self.checkpoint) {
            // Most GGUF files leave it to the embeddings. While only the settings are checked, any size will do.
            (Err(_), Some(file)) if self.is_gguf() => {
                Ok(file.tensor("token_embd.weight")?.shape().first().map_or(0, |&n| n))
            }
            (Err(_), None) if self.is_gguf() => Ok(limits::VOCAB),
            (declared, _) => declared,
        }
    }

    /// Whether one matrix may serve as both the embeddings and the output projection.
    pub fn may_tie(&self, default: bool) -> Result<bool> {
        // Versions of transformers differ on which of a multimodal model's two settings counts.
        let outer = self.is_nested && self.outermost().flag("tie_word_embeddings")?.or(true);
        Ok(self.flag("tie_word_embeddings")?.or(default) || outer)
    }

    /// The settings at the top of the file.
    pub(crate) fn outermost(&self) -> Self {
        Self { is_nested: false, defaults: Rc::default(), ..self.clone() }
    }

    /// What follows `For` in the name of the model's class, such as `TokenClassification`.
    pub(crate) fn task(&self) -> Result<Option<String>> {
        let cast = |classes: &Json| classes.as_array()?.first().map_or(Some(""), Json::as_str).map(String::from);
        let class = self.typed("architectures", "a list of class names", cast)?.or(String::new());
        Ok(class.split_once("For").map(|(_, task)| task.to_owned()))
    }

    /// A number that is positive and finite in `f32`.
    pub fn positive(&self, key: &str) -> Result<Setting<f64>> {
        self.typed(key, "a positive number", |value| value.as_f64().filter(|&x| x > 0.0 && (x as f32).is_normal()))
    }

    /// True or false.
    pub fn flag(&self, key: &str) -> Result<Setting<bool>> {
        self.typed(key, "true or false", Json::as_bool)
    }

    /// One of the named `choices`; any other name is unsupported.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Setting<T>> {
        let names = format!("one of: {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "));
        let cast = |value: &Json| choices.iter().find(|(name, _)| value == name).map(|&(_, choice)| choice);
        self.typed(key, &names, cast).map_err(|_| self.unsupported(key, &names))
    }

    /// Whether `key` turns something on: it is present, and not zero, false or empty.
    pub fn is_set(&self, key: &str) -> bool {
        let is_off = |value: &Json| *value == 0.0 || *value == false || value.as_object().is_some_and(|o| o.is_empty());
        !self.find(key).as_deref().is_none_or(is_off)
    }

    /// Refuses the model if `key` [is set](Self::is_set).
    pub fn refuse(&self, key: &str, supported: &str) -> Result<()> {
        if self.is_set(key) { Err(self.unsupported(key, supported)) } else { Ok(()) }
    }

    /// Refuses the model if `key` is present with any value but `only`.
    pub fn refuse_unless<T>(&self, key: &str, only: T, supported: &str) -> Result<()>
    where
        Json: PartialEq<T>,
    {
        if self.find(key).is_some_and(|value| *value != only) { Err(self.unsupported(key, supported)) } else { Ok(()) }
    }

    /// The error for a value of `key` that the equations do not cover. `supported` follows "use a model with".
    pub fn unsupported(&self, key: &str, supported: &str) -> Error {
        let (path, field, value) = self.describe(key);
        Error::Unsupported { path, field, value, supported: supported.to_owned() }
    }

    /// As [`unsupported`](Self::unsupported), for a setting that is stored as a tensor.
    pub(crate) fn unsupported_tensor(&self, name: &str, found: &str, supported: &str) -> Error {
        let [field, value, supported] = [name, found, supported].map(str::to_owned);
        Error::Unsupported { path: self.path(), field, value, supported }
    }

    /// As [`unsupported`](Self::unsupported), for a part of another file of the folder.
    pub(crate) fn unsupported_file(&self, file: &str, field: &str, found: &Json, supported: &str) -> Error {
        let (field, value, supported) = (field.to_owned(), format!("{:.200}", found.to_string()), supported.to_owned());
        let path = self.checkpoint.map_or_else(|| self.path(), |checkpoint| path_of(checkpoint, file));
        Error::Unsupported { path, field, value, supported }
    }

    /// The error for a value of `key` that makes no sense. `expected` follows "must be".
    pub fn invalid(&self, key: &str, expected: &str) -> Error {
        let (path, field, value) = self.describe(key);
        Error::Config { path, field, value, expected: expected.to_owned() }
    }

    fn describe(&self, key: &str) -> (PathBuf, String, String) {
        let value = self.find(key).map_or_else(|| "missing".to_owned(), |value| format!("{:.120}", value.to_string()));
        (self.path(), if self.is_nested { format!("{TEXT}.{}", self.field(key)) } else { self.field(key) }, value)
    }

    /// Any other setting, such as a list. `cast` gives `None` for a value that is not what is `expected`.
    pub fn typed<T>(&self, key: &str, expected: &str, cast: impl Fn(&Json) -> Option<T>) -> Result<Setting<T>> {
        let invalid = || self.invalid(key, expected);
        match self.find(key) {
            Some(value) => cast(&value).map(|value| Setting(Ok(value))).ok_or_else(invalid),
            None => Ok(Setting(Err(invalid()))),
        }
    }
}

fn path_of(checkpoint: &Checkpoint, file: &str) -> PathBuf {
    checkpoint.folder().map_or_else(|| checkpoint.path().to_owned(), |folder| folder.join(file))
}

/// Whatever is no scalar of JSON's, and no list of flags or integers by layer, becomes its description, which no getter
/// accepts.
fn to_json(metadata: &Metadata, key: &str) -> Option<Json> {
    let value = metadata.get(key)?;
    let by_layer = |len: usize| len <= limits::LAYERS;
    let json = match (value, value.as_integer()) {
        (Gguf::Bool(flag), _) => Some(Json::Bool(*flag)),
        (Gguf::Array(Array::Bool(flags)), _) => by_layer(flags.len()).then(|| flags.as_slice().into()),
        (Gguf::Array(_), _) => {
            metadata.integers::<i64>(key).ok().flatten().filter(|list| by_layer(list.len())).map(Json::from)
        }
        (_, Some(integer)) => serde_json::Number::from_i128(integer).map(Json::Number),
        (_, None) => value.as_float().and_then(serde_json::Number::from_f64).map(Json::Number),
    };
    Some(json.unwrap_or_else(|| Json::String(value.to_string())))
}
