//! The settings that sentence-transformers saves beside a model, in any version up to 6. One that would change an
//! embedding is honoured or refused.

use serde_json::Value as Json;

use crate::config::Config;
use crate::error::Result;
use crate::limits;

/// Where texts are cut, in tokens. The module's settings, if it is one, come before the tokenizer's.
pub(super) fn max_seq_length(config: &Config<'_>, is_module: bool) -> Result<Option<usize>> {
    const KEYS: [&str; 5] = [
        "processing_kwargs.text.max_length",
        "processing_kwargs.common.max_length",
        "tokenizer_args.model_max_length",
        "processor_kwargs.model_max_length",
        "max_seq_length",
    ];
    let tokenizer = config.beside("tokenizer_config.json")?;
    if let Some(tokenizer) = &tokenizer {
        tokenizer.refuse_unless("truncation_side", "right", "texts that are cut at their end")?;
    }
    let module = if is_module { config.beside("sentence_bert_config.json")? } else { None };
    module.iter().try_for_each(check_transformer)?;
    let stated = module.iter().flat_map(|file| KEYS.map(|key| (file, key)));
    let mut stated =
        stated.chain(tokenizer.iter().flat_map(|file| ["model_max_length", "max_len"].map(|key| (file, key))));
    let Some((file, key, length)) = stated.find_map(|(file, key)| Some((file, key, file.get(key)?))) else {
        return Ok(None);
    };
    // transformers writes 10^30 for no limit.
    match length.as_f64().filter(|&length| length >= 1.0 && length.fract() == 0.0) {
        Some(length) => Ok((length <= limits::CONTEXT as f64).then_some(length as usize)),
        None => Err(file.invalid(key, "a positive integer")),
    }
}

/// How many of an embedding's first numbers are kept.
pub(super) fn truncate_dim(config: &Config<'_>) -> Result<Option<usize>> {
    let Some(settings) = config.beside("config_sentence_transformers.json")? else { return Ok(None) };
    if let Some(Json::String(name)) = settings.get("default_prompt_name")
        && settings.get("prompts").is_none_or(|prompts| prompts[&name] != "")
    {
        return Err(settings.unsupported("default_prompt_name", "no default prompt"));
    }
    Ok(settings.size("truncate_dim", limits::WIDTH)?.optional())
}

/// The named prompts, each of which goes before a text.
pub(super) fn prompts(config: &Config<'_>) -> Result<Vec<(String, String)>> {
    let Some(settings) = config.beside("config_sentence_transformers.json")? else { return Ok(Vec::new()) };
    let entry = |(name, text): (&String, &Json)| {
        Some((name.clone(), text.as_str().or(text.is_null().then_some(""))?.to_owned()))
    };
    let cast = |prompts: &Json| prompts.as_object()?.iter().map(entry).collect();
    Ok(settings.typed("prompts", "an object of texts", cast)?.or(Vec::new()))
}

/// A reranker's template may be asked for its generation prompt, and for nothing else.
pub(super) fn check_reranker(config: &Config<'_>) -> Result<()> {
    const OPTIONS: &str = "processing_kwargs.chat_template";
    let Some(module) = config.beside("sentence_bert_config.json")? else { return Ok(()) };
    module.refuse_unless("modality_config.message.format", "flat", "messages that are plain text")?;
    let options = module.get(OPTIONS);
    let mut names = options.as_ref().and_then(Json::as_object).into_iter().flat_map(|options| options.keys());
    match names.find(|name| *name != "add_generation_prompt") {
        Some(name) => Err(module.unsupported(&format!("{OPTIONS}.{name}"), "only `add_generation_prompt`")),
        None => Ok(()),
    }
}

/// A Dense or Normalize module can be pointed at the tokens' states.
pub(super) fn check_acts_on_embedding(module: &Config<'_>) -> Result<()> {
    let check = |key| module.refuse_unless(key, "sentence_embedding", "modules that act on the pooled embedding");
    check("module_input_name").and_then(|()| check("module_output_name"))
}

fn check_transformer(module: &Config<'_>) -> Result<()> {
    const STATES: &str = "a Transformer module that gives the last states of a text's tokens";
    module.refuse_unless("transformer_task", "feature-extraction", STATES)?;
    module.refuse_unless("module_output_name", "token_embeddings", STATES)?;
    module.refuse_unless("modality_config.text.method", "forward", STATES)?;
    module.refuse_unless("modality_config.text.method_output_name", "last_hidden_state", STATES)?;
    module.refuse("modality_config.message", "texts that go through no chat template")?;
    for group in ["processing_kwargs.text", "processing_kwargs.common"] {
        for (name, value) in module.get(group).as_ref().and_then(Json::as_object).into_iter().flatten() {
            let is_usual = match name.as_str() {
                "max_length" | "padding" | "pad_to_multiple_of" | "return_tensors" => true,
                "truncation" => value == true || value == "longest_first",
                "add_special_tokens" => value == true,
                _ => false,
            };
            if !is_usual {
                return Err(module.unsupported(&format!("{group}.{name}"), "the tokenizer's usual options"));
            }
        }
    }
    Ok(())
}
