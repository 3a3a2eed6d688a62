//! Whether the cache can serve a model when the Hub cannot be asked. It never serves one that may lack a file which
//! changes the answers, such as the chat template.

use std::path::PathBuf;

use super::cache::{Cache, Scrutiny, Snapshot, read_json};
use super::name::Repo;
use super::select::{Selection, select};

const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

/// The model's path, or what is wrong with the cache's copy.
pub(super) fn locate(repo: &Repo, cache: &Cache, scrutiny: Scrutiny) -> Result<PathBuf, String> {
    let absent = || "this is neither a local path nor a cached model".to_owned();
    let snapshot = cache.snapshot_of(&repo.revision).ok_or_else(absent)?;
    let listing = cache.listing(&snapshot);
    let is_listed = listing.is_some();
    let files = listing.unwrap_or_else(|| snapshot.present());
    let no_weights =
        || format!("the cache's copy is incomplete: it lacks the {} weights", repo.tag.as_deref().unwrap_or("model's"));
    let selection = select(&files, repo.tag.as_deref(), |file| snapshot.has(file));
    let selection = selection.map_err(|problem| if is_listed { problem } else { no_weights() })?;

    // A Normalize module's settings are read only to refuse them, and a version 1 record may list them unfetched.
    let is_needed = |file: &&str| {
        !(file.ends_with("_Normalize/config.json") || is_vocabulary(file) && snapshot.has("tokenizer.json"))
    };
    let missing: Vec<&str> = selection.files().filter(|file| !snapshot.has(file)).filter(is_needed).collect();
    if !missing.is_empty() {
        return Err(format!("the cache's copy is incomplete: it lacks {}", missing.join(", ")));
    }
    if let damaged @ [_, ..] = &snapshot.damaged(&selection, scrutiny)[..] {
        return Err(format!("the cache's copy of {} is damaged", damaged.join(", ")));
    }
    match if is_listed { Vec::new() } else { unaccounted(cache, &snapshot, &selection) }[..] {
        [] => Ok(selection.path(&snapshot.path)),
        ref files => Err(format!(
            "the cache's copy may be incomplete: it lacks {}, which the repository may have (to use it as it is, give \
             its path, {})",
            files.join(", "),
            snapshot.path.display()
        )),
    }
}

/// The files that `tokenizer.json` makes needless.
fn is_vocabulary(file: &str) -> bool {
    matches!(file, "vocab.txt" | "vocab.json" | "merges.txt") || file.ends_with(".model")
}

/// With no listing: the files that such a model loads without, wrongly, and that are neither here nor known not to exist.
fn unaccounted(cache: &Cache, snapshot: &Snapshot, selection: &Selection<'_>) -> Vec<&'static str> {
    if selection.is_gguf {
        return Vec::new();
    }
    let json = |file| read_json(&snapshot.path.join(file)).unwrap_or_default();
    let config = json("config.json");
    let class = config["architectures"][0].as_str().unwrap_or("ForCausalLM");
    let generates = ["CausalLM", "LMHeadModel", "ConditionalGeneration"].iter().any(|end| class.ends_with(end));
    let embeds = !generates && !class.ends_with("Classification");
    let decisive = [
        ("config.json", true),
        (TOKENIZER_CONFIG, true),
        ("generation_config.json", generates),
        ("chat_template.jinja", generates && json(TOKENIZER_CONFIG)["chat_template"].is_null()),
        // With this file, a decoder embeds or reranks.
        ("modules.json", embeds || snapshot.has("config_sentence_transformers.json")),
        ("sentence_bert_config.json", embeds && snapshot.has("modules.json")),
        ("config_sentence_transformers.json", embeds && snapshot.has("modules.json")),
    ];
    let is_unknown = |file: &&str| !snapshot.has(file) && !cache.is_known_absent(&snapshot.commit, file);
    decisive.into_iter().filter_map(|(file, matters)| matters.then_some(file)).filter(is_unknown).collect()
}
