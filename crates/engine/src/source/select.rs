//! Picks one model's files out of a repository's listing. No name that it picks leads out of the repository.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::name::stays_inside;

/// The type to take from a repository of GGUF files when none is named.
const DEFAULT_TAG: &str = "Q4_K_M";

/// The files beside the weights that loading reads, apart from SentencePiece models and sentence-transformers modules.
pub(super) const COMPANIONS: &[&str] = &[
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
];

#[derive(Debug)]
pub(super) struct Selection<'a> {
    /// The files beside the weights.
    pub(super) companions: Vec<&'a str>,
    /// Never empty.
    pub(super) weights: Vec<&'a str>,
    pub(super) is_gguf: bool,
}

impl<'a> Selection<'a> {
    /// The weights come last.
    pub(super) fn files(&self) -> impl Iterator<Item = &'a str> {
        self.companions.iter().chain(&self.weights).copied()
    }

    /// What to open, once the files are in `snapshot`.
    pub(super) fn path(&self, snapshot: &Path) -> PathBuf {
        if self.is_gguf { snapshot.join(self.weights[0]) } else { snapshot.to_owned() }
    }
}

/// With a tag, the GGUF file that it names. Without, the safetensors or PyTorch model, or else the usual GGUF file.
/// Of a merged and a split copy it takes the merged one, unless only the other `is_cached`.
pub(super) fn select<'a>(
    listing: &'a [String],
    tag: Option<&str>,
    is_cached: impl Fn(&str) -> bool,
) -> Result<Selection<'a>, String> {
    let mut files: Vec<&str> = listing.iter().map(String::as_str).filter(|file| stays_inside(file)).collect();
    files.sort_unstable();
    files.dedup();
    match folder(&files, "model", ".safetensors").or_else(|| folder(&files, "pytorch_model", ".bin")) {
        Some(selection) if tag.is_none() => Ok(selection),
        _ => Ok(Selection { companions: Vec::new(), weights: gguf(&files, tag, is_cached)?, is_gguf: true }),
    }
}

/// The files of a Hugging Face model whose weights are `STEM.EXTENSION`, whole or in shards.
fn folder<'a>(files: &[&'a str], stem: &str, extension: &str) -> Option<Selection<'a>> {
    let (whole, index) = (format!("{stem}{extension}"), format!("{stem}{extension}.index.json"));
    let single = files.contains(&whole.as_str());
    let is_shard = |file: &str| {
        file.starts_with(stem) && file.contains("-of-") && file.ends_with(extension) && !file.contains('/')
    };
    let is_weights = |file: &&str| if single { *file == whole } else { is_shard(file) };
    let is_companion = |file: &&str| match file.split_once('/') {
        Some((module, name))
            if ["_Pooling", "_Dense", "_Normalize", "_LogitScore"].iter().any(|end| module.ends_with(end)) =>
        {
            let has_safetensors = files.contains(&format!("{module}/model.safetensors").as_str());
            matches!(name, "config.json" | "model.safetensors") || (name == "pytorch_model.bin" && !has_safetensors)
        }
        None if file.ends_with(".model") => true,
        _ => COMPANIONS.contains(file) || (!single && *file == index),
    };
    let weights: Vec<&str> = files.iter().copied().filter(is_weights).collect();
    let companions = files.iter().copied().filter(is_companion).collect();
    (!weights.is_empty()).then_some(Selection { companions, weights, is_gguf: false })
}

/// One way in which a GGUF model is stored: its path without the part number, and the number of parts (0 if merged).
pub(super) type Storage<'a> = (&'a str, usize);

fn gguf<'a>(files: &[&'a str], tag: Option<&str>, is_cached: impl Fn(&str) -> bool) -> Result<Vec<&'a str>, String> {
    let mut copies = BTreeMap::<Storage<'_>, Vec<&str>>::new();
    for &file in files {
        // A vision projector is taken only by its whole name, to be refused for what it is.
        if let Some(stem) = file.strip_suffix(".gguf")
            && (Some(file) == tag || !file.to_lowercase().contains("mmproj"))
        {
            copies.entry(without_part_number(stem)).or_default().push(file);
        }
    }
    let wanted = tag.map_or(DEFAULT_TAG, |tag| tag.trim_end_matches(".gguf"));
    let is_file = tag.is_some_and(|tag| tag.ends_with(".gguf"));
    let narrowed = |keep: &dyn Fn(Storage<'_>) -> bool| -> Vec<Storage<'a>> {
        copies.keys().copied().filter(|&copy| keep(copy)).collect()
    };
    // From the closest match to the loosest. Unsloth's `UD-Q4_K_M` is another mix than the `Q4_K_M` beside it.
    let matches = [
        narrowed(&|copy| is_file && copy == without_part_number(wanted)),
        narrowed(&|(stem, _)| stem == wanted || file_name(stem) == wanted),
        narrowed(&|(stem, _)| has_tag(stem, wanted) && !has_tag(stem, &format!("UD-{wanted}"))),
        narrowed(&|(stem, _)| has_tag(stem, wanted)),
    ];
    let (all, matching) = (narrowed(&|_| true), matches.into_iter().find(|found| !found.is_empty()));
    let candidates = match (&matching, tag) {
        (_, None) if all.is_empty() => {
            return Err("it has neither safetensors nor PyTorch weights, nor a GGUF file; use one that does".into());
        }
        (_, Some(tag)) if all.is_empty() => {
            return Err(format!("it has no GGUF file; leave out `{tag}`, or use a repository of GGUF files"));
        }
        (Some(matching), _) if is_one_model(matching) => matching,
        (None, None) if is_one_model(&all) => &all,
        (Some(matching), _) => return Err(format!("it has several {wanted} files; {}", choose(matching))),
        (None, _) => return Err(format!("it has no {wanted} file; {}", choose(&all))),
    };
    let whole = candidates.iter().filter(|copy| copies[copy].len() == copy.1.max(1));
    let best = whole.min_by_key(|copy| (!copies[copy].iter().all(|file| is_cached(file)), copy.1));
    let (stem, parts) = candidates[0];
    let partial = || format!("it has only {} of the {parts} parts of {stem}", copies[&candidates[0]].len());
    best.map(|copy| copies[copy].clone()).ok_or_else(partial)
}

/// The GGUF files among `files`, with the parts of a split one together and in order.
pub(super) fn gguf_models(files: &[String]) -> Vec<Vec<&str>> {
    let mut models = BTreeMap::<Storage<'_>, Vec<&str>>::new();
    for (stem, file) in files.iter().filter_map(|file| Some((file.strip_suffix(".gguf")?, file))) {
        models.entry(without_part_number(stem)).or_default().push(file);
    }
    models.values_mut().for_each(|parts| parts.sort_unstable());
    models.into_values().collect()
}

/// Whether these are one file, merged or split. Parts are often in a folder of their own.
fn is_one_model(copies: &[Storage<'_>]) -> bool {
    let differs = |a: &Storage<'_>, b: &Storage<'_>| file_name(a.0) != file_name(b.0) || (a.0 != b.0 && a.1 == b.1);
    copies.iter().all(|a| !copies.iter().any(|b| differs(a, b)))
}

fn choose(copies: &[Storage<'_>]) -> String {
    let mut stems: Vec<&str> = copies.iter().map(|&(stem, _)| stem).collect();
    stems.dedup();
    format!("after a colon, give the type or the whole name of one of: {}", stems.join(", "))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Drops the `-00001-of-00003` of a split file.
pub(super) fn without_part_number(stem: &str) -> Storage<'_> {
    let number = |text: &str| text.parse::<usize>().ok().filter(|_| text.len() == 5);
    match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [parts, "of", part, whole] => number(part).and(number(parts)).map_or((stem, 0), |parts| (whole, parts)),
        _ => (stem, 0),
    }
}

/// Whole words only, in any case: `F16` is not in `BF16`, nor `Q4_K` in `Q4_K_M`.
fn has_tag(stem: &str, tag: &str) -> bool {
    let (stem, tag) = (stem.to_lowercase(), tag.to_lowercase());
    stem.match_indices(&tag).any(|(start, _)| {
        let (before, after) = (&stem[..start], &stem[start + tag.len()..]);
        (before.is_empty() || before.ends_with(['-', '.', '/', '_']))
            && (after.is_empty() || after.starts_with(['-', '.', '/']))
    })
}

#[cfg(test)]
mod tests {
    fn select(listing: &str, tag: Option<&str>) -> Result<String, String> {
        let listing: Vec<String> = listing.split(' ').map(String::from).collect();
        let selection = super::select(&listing, tag, |file| file.starts_with("cached/"))?;
        Ok(selection.files().collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn takes_one_copy_of_the_safetensors_weights() {
        let single = "README.md config.json model.safetensors onnx/model.onnx pytorch_model.bin m-Q4_K_M.gguf";
        assert_eq!(select(single, None).unwrap(), "config.json model.safetensors");
        let shards = "model.safetensors.index.json model-00001-of-00002.safetensors model-00002-of-00002.safetensors";
        assert_eq!(select(&format!("consolidated.safetensors {shards}"), None).unwrap(), shards);
    }

    #[test]
    fn takes_vocabularies_modules_and_pytorch_weights() {
        let wanted =
            "1_Pooling/config.json 2_Dense/pytorch_model.bin modules.json spiece.model vocab.txt pytorch_model.bin";
        assert_eq!(select(&format!("onnx/vocab.txt tf_model.h5 training_args.bin {wanted}"), None).unwrap(), wanted);
    }

    #[test]
    fn a_tag_matches_a_whole_word_in_any_case() {
        let listing = "m-BF16.gguf m.f16.gguf mmproj-f16.gguf m-Q4_K_M.gguf m_q4_0.gguf m-Q4_0_4_4.gguf";
        assert_eq!(select(listing, Some("F16")).unwrap(), "m.f16.gguf");
        assert_eq!(select(listing, Some("Q4_0")).unwrap(), "m_q4_0.gguf");
        assert_eq!(select(listing, None).unwrap(), "m-Q4_K_M.gguf");
        assert!(select(listing, Some("Q4_K")).unwrap_err().contains("m-BF16, m-Q4_0_4_4, m-Q4_K_M"));
    }

    #[test]
    fn a_split_file_comes_whole() {
        let parts = "Q8_0/m-Q8_0-00001-of-00002.gguf Q8_0/m-Q8_0-00002-of-00002.gguf";
        assert_eq!(select(&format!("m-Q2_K.gguf {parts}"), Some("q8_0")).unwrap(), parts);
        assert_eq!(select(parts, None).unwrap(), parts);
    }

    #[test]
    fn a_tag_may_have_hyphens() {
        let listing = "m-Q4_K_M.gguf m-UD-Q4_K_M.gguf m-UD-Q4_K_XL.gguf m.i1-IQ4_XS.gguf";
        for (tag, file) in [
            ("Q4_K_M", "m-Q4_K_M.gguf"),
            ("ud-q4_k_m", "m-UD-Q4_K_M.gguf"),
            ("Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
            ("i1-IQ4_XS", "m.i1-IQ4_XS.gguf"),
        ] {
            assert_eq!(select(listing, Some(tag)).unwrap(), file);
        }
    }

    #[test]
    fn of_a_split_and_a_merged_copy_one_is_taken() {
        let parts = |folder| format!("{folder}m-Q8_0-00001-of-00002.gguf {folder}m-Q8_0-00002-of-00002.gguf");
        let pick = |folder, tag| select(&format!("m-Q8_0.gguf {}", parts(folder)), tag).unwrap();
        assert_eq!([pick("", Some("Q8_0")), pick("Q8_0/", Some("Q8_0")), pick("", None)], ["m-Q8_0.gguf"; 3]);
        assert_eq!(pick("cached/", Some("Q8_0")), parts("cached/"));
        assert_eq!(pick("", Some("m-Q8_0-00002-of-00002.gguf")), parts(""));
        assert!(select("m-00002-of-00002.gguf", None).unwrap_err().contains("only 1 of the 2 parts"));
        assert!(select("7B/m-Q8_0.gguf 13B/m-Q8_0.gguf", Some("Q8_0")).unwrap_err().contains("several"));
    }

    #[test]
    fn an_ambiguous_tag_is_settled_by_the_whole_name() {
        let listing = "a-Q8_0.gguf b-Q8_0.gguf";
        assert!(select(listing, Some("Q8_0")).unwrap_err().contains("several"));
        assert_eq!(select(listing, Some("b-Q8_0.gguf")).unwrap(), "b-Q8_0.gguf");
    }

    #[test]
    fn names_that_leave_the_repository_are_ignored() {
        assert!(select("../m-Q8_0.gguf /m-Q8_0.gguf", Some("Q8_0")).unwrap_err().contains("no GGUF file"));
    }
}
