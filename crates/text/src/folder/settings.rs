//! The files beside `tokenizer.json`: token names, end tokens and chat templates. Every one of them is optional.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use corewise_weights::Checkpoint;
use serde_json::Value;
use tokenizers::AddedToken;

use crate::Error;
use crate::chat::Templates;
use crate::pair_template::PairTemplate;

const CONFIG: &str = "tokenizer_config.json";
const ADDED: &str = "added_tokens.json";
const GENERATION_CONFIG: &str = "generation_config.json";
const TOKEN_NAMES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

pub(crate) struct Settings<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    config: Value,
    /// The text of `bos_token` and its like.
    pub(crate) named: BTreeMap<String, String>,
}

impl<'a> Settings<'a> {
    pub(crate) fn read(checkpoint: &'a Checkpoint) -> Result<Self, Error> {
        let config = checkpoint.read_json(CONFIG)?.unwrap_or_default();
        let older = checkpoint.read_json("special_tokens_map.json")?.unwrap_or_default();
        let named = TOKEN_NAMES.into_iter().filter_map(|name| {
            let text = token_text(&config[name]).or_else(|| token_text(&older[name]))?;
            Some((name.to_owned(), text.to_owned()))
        });
        Ok(Self { checkpoint, named: named.collect(), config })
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.checkpoint.folder().unwrap_or(self.checkpoint.path()).join(file)
    }

    pub(crate) fn model_type(&self) -> &'a str {
        self.checkpoint.config().and_then(|config| config["model_type"].as_str()).unwrap_or_default()
    }

    pub(crate) fn flag(&self, key: &str) -> Result<Option<bool>, Error> {
        self.typed(key, "true or false", Value::as_bool)
    }

    pub(crate) fn text(&self, key: &str) -> Result<Option<&str>, Error> {
        self.typed(key, "text", Value::as_str)
    }

    pub(crate) fn count(&self, key: &str, max: u64) -> Result<Option<u64>, Error> {
        self.typed(key, &format!("a count up to {max}"), |value| value.as_u64().filter(|&count| count <= max))
    }

    /// A null is an absent value. A value of the wrong type is an error, never a default.
    fn typed<'s, T>(
        &'s self,
        key: &str,
        expected: &str,
        cast: impl Fn(&'s Value) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let value = &self.config[key];
        let invalid =
            || Error::invalid(self.path(CONFIG), key, format!("is {:.80}, not {expected}", value.to_string()));
        if value.is_null() { Ok(None) } else { cast(value).map(Some).ok_or_else(invalid) }
    }

    pub(crate) fn unsupported(&self, field: &'static str, name: &str, supported: &str) -> Error {
        Error::Unsupported { path: self.path(CONFIG), field, name: name.to_owned(), supported: supported.to_owned() }
    }

    /// Raw vocabularies do not say how text is split, so an unknown class of tokenizer would be misread.
    pub(super) fn require_class(&self, classes: &[&str]) -> Result<(), Error> {
        match self.text("tokenizer_class")? {
            Some(class) if !classes.contains(&class.trim_end_matches("Fast")) => {
                Err(self.unsupported("tokenizer_class", class, &format!("{}, a tokenizer.json", classes.join(", "))))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn name_defaults(&mut self, defaults: &[(&str, &str)]) {
        for &(name, text) in defaults {
            self.named.entry(name.to_owned()).or_insert_with(|| text.to_owned());
        }
    }

    /// Whether sentence-transformers would lower-case a text before it reaches the tokenizer.
    pub(super) fn lowercases_first(&self) -> Result<bool, Error> {
        Ok(self.checkpoint.read_json("sentence_bert_config.json")?.is_some_and(|json| json["do_lower_case"] == true))
    }

    /// The added tokens that these files declare, in the order in which transformers gives them ids.
    pub(crate) fn added_tokens(&self) -> Result<Vec<AddedToken>, Error> {
        let field = "added_tokens_decoder";
        let by_id: Option<BTreeMap<u32, Value>> = serde_json::from_value(self.config[field].clone())
            .map_err(|error| Error::invalid(self.path(CONFIG), field, format!("is malformed: {error}")))?;
        let declared = by_id.iter().flat_map(BTreeMap::values).filter_map(|token| {
            let flag = |name| token[name] == true;
            let added = AddedToken::from(token_text(token)?, flag("special")).normalized(flag("normalized"));
            Some(added.lstrip(flag("lstrip")).rstrip(flag("rstrip")).single_word(flag("single_word")))
        });
        let lists = ["additional_special_tokens", "extra_special_tokens"].map(|list| self.config[list].as_array());
        let listed = lists.into_iter().flatten().flatten().filter_map(token_text);
        let named = TOKEN_NAMES.iter().filter_map(|&name| self.named.get(name)).map(String::as_str);
        let older: Option<BTreeMap<String, u32>> =
            serde_json::from_value(self.checkpoint.read_json(ADDED)?.unwrap_or_default())
                .map_err(|error| Error::invalid(self.path(ADDED), "the table", format!("is malformed: {error}")))?;
        let older: BTreeMap<u32, String> = older.into_iter().flatten().map(|(text, id)| (id, text)).collect();
        let specials: Vec<&str> = named.chain(self.model_tokens().map(|(_, text)| text)).chain(listed).collect();
        let is_special: HashSet<&str> = specials.iter().copied().collect();
        let older = older.values().map(|text| AddedToken::from(text, is_special.contains(text.as_str())));
        Ok(declared.chain(older).chain(specials.iter().map(|&text| AddedToken::from(text, true))).collect())
    }

    /// The ids under `field`, one or a list, in `generation_config.json` and then in `config.json`, where a
    /// multimodal model has them in `text_config` too.
    pub(crate) fn ids(&self, field: &str) -> Result<Vec<u32>, Error> {
        let generation = self.checkpoint.read_json(GENERATION_CONFIG)?;
        let mut ids = Vec::new();
        let config = self.checkpoint.config();
        let text_config = config.map(|config| &config["text_config"]);
        for (file, json) in
            [(GENERATION_CONFIG, generation.as_ref()), ("config.json", config), ("config.json", text_config)]
        {
            let Some(value) = json.map(|json| &json[field]).filter(|value| !value.is_null()) else { continue };
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                let malformed = || Error::invalid(self.path(file), field, format!("is {value}, not token ids"));
                // Some models write -1 for "none".
                ids.extend(u32::try_from(item.as_i64().ok_or_else(malformed)?).ok());
            }
        }
        Ok(ids)
    }

    /// Template files take the place of the `chat_template` field, which is one template or a list of named ones.
    /// If the settings name no tokens, a template's `bos_token` and `eos_token` are those given.
    pub(crate) fn templates(&self, bos_and_eos: [Option<String>; 2]) -> Result<Templates, Error> {
        let mut default = self.checkpoint.read_text("chat_template.jinja")?;
        let mut tool_use = self.checkpoint.read_text("additional_chat_templates/tool_use.jinja")?;
        if default.is_none() && tool_use.is_none() {
            match &self.config["chat_template"] {
                Value::Null => {}
                Value::String(source) => default = Some(source.clone()),
                Value::Array(list) => {
                    [default, tool_use] = ["default", "tool_use"].map(|name| named_source(list, name))
                }
                _ => return Err(Error::invalid(self.path(CONFIG), "chat_template", "is neither text nor a list")),
            }
        }
        let given = ["bos_token", "eos_token"].into_iter().zip(bos_and_eos);
        let given = given.filter_map(|(name, text)| Some((name.to_owned(), text?)));
        let mut tokens = if self.named.is_empty() { given.collect() } else { self.named.clone() };
        tokens.extend(self.model_tokens().map(|(name, text)| (name.to_owned(), text.to_owned())));
        Ok(Templates { default, tool_use, tokens, ..Templates::default() })
    }

    /// The chat template, if sentence-transformers puts a reranker's pairs through it.
    pub(crate) fn pair_template(&self, templates: &Templates) -> Result<Option<PairTemplate>, Error> {
        let read = |file| self.checkpoint.read_json(file).map(Option::unwrap_or_default);
        let module = read("sentence_bert_config.json")?;
        if module["modality_config"]["message"].is_null() {
            return Ok(None);
        }
        let model = read("config_sentence_transformers.json")?;
        let instruction = model["default_prompt_name"].as_str().and_then(|name| model["prompts"][name].as_str());
        Ok(Some(PairTemplate::Chat {
            templates: Box::new(Templates {
                default: templates.default.clone(),
                tokens: templates.tokens.clone(),
                ..Templates::default()
            }),
            instruction: instruction.filter(|text| !text.is_empty()).map(String::from),
            generation_prompt: module["processing_kwargs"]["chat_template"]["add_generation_prompt"] == true,
        }))
    }

    /// The special tokens to which a model gives names of its own, such as Gemma's `boi_token`.
    fn model_tokens(&self) -> impl Iterator<Item = (&str, &str)> {
        let tables =
            [&self.config, &self.config["extra_special_tokens"], &self.config["model_specific_special_tokens"]];
        let entries = tables.into_iter().filter_map(Value::as_object).flatten();
        let entries = entries.filter(|(name, _)| name.ends_with("_token") && !TOKEN_NAMES.contains(&name.as_str()));
        entries.filter_map(|(name, token)| Some((name.as_str(), token_text(token)?)))
    }
}

fn named_source(list: &[Value], name: &str) -> Option<String> {
    list.iter().find(|entry| entry["name"] == name)?["template"].as_str().map(str::to_owned)
}

/// A token is written as its text, or as an object with its text under `content`.
fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str()).filter(|text| !text.is_empty())
}
