//! What the Hugging Face cache holds, under the names that load it. Nothing here writes, or asks a server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use corewise_model::Model as Description;

use super::cache::{Cache, Scrutiny, Snapshot, read_json};
use super::name::{MAIN, Repo, loadable};
use super::select::{gguf_models, select};
use super::{environment, offline};
use crate::{Bytes, Error, Result};

/// One model in the cache: a revision's folder of weights, or one of its GGUF files.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CachedModel {
    /// A name for a [`Source`](crate::Source): `owner/repo`, with the `@revision` and the `:type` that it needs.
    pub name: String,
    /// Its repository, as `owner/repo`.
    pub repository: String,
    /// Its commit, unless no file has arrived yet.
    pub commit: Option<String>,
    /// Its folder, or its first GGUF file.
    pub path: PathBuf,
    /// The size of its files. Revisions share those that are the same.
    pub bytes: Bytes,
    /// Why it would not load without the Hub, if it would not.
    pub problem: Option<String>,
    /// False if its `config.json` is that of a model that cannot run.
    pub is_supported: bool,
}

impl CachedModel {
    /// The cache's folder, which Python's `huggingface_hub` shares.
    pub fn folder() -> PathBuf {
        environment::cache()
    }

    /// The repositories that the cache has anything of, as `owner/repo` and in order.
    pub fn repositories() -> Result<Vec<String>> {
        let folder = Self::folder();
        let entries = match fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(|source| Error::Cache { path: folder, source })?,
        };
        let name = |entry: &fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_prefix("models--")?.replacen("--", "/", 1);
            Repo::parse(&loadable(&id), "").filter(|repo| repo.to_string() == id && entry.path().is_dir()).map(|_| id)
        };
        let mut names: Vec<_> = entries.iter().filter_map(name).collect();
        names.sort_by_key(|name| name.to_lowercase());
        Ok(names)
    }

    /// Every model in the cache, whoever downloaded it.
    pub fn all() -> Result<Vec<Self>> {
        Ok(Self::repositories()?.iter().flat_map(|repository| Self::of(repository)).collect())
    }

    /// Those of one repository.
    pub(super) fn of(repository: &str) -> Vec<Self> {
        let name = loadable(repository);
        let Some(cache) = Repo::parse(&name, "").as_ref().map(Cache::of) else { return Vec::new() };
        let (references, mut models) = (cache.references(), Vec::new());
        for snapshot in cache.commits().iter().map(|commit| cache.snapshot(commit)) {
            let names = || references.iter().filter(|(_, commit)| *commit == snapshot.commit).map(|(name, _)| name);
            let revision = match names().any(|name| name == MAIN) {
                true => name.clone(),
                false => format!("{name}@{}", names().next().unwrap_or(&snapshot.commit)),
            };
            models.extend(Self::in_snapshot(repository, &revision, &cache, &snapshot));
        }
        if models.is_empty() {
            let bytes =
                size(fs::read_dir(cache.folder.join("blobs")).into_iter().flatten().flatten().map(|blob| blob.path()));
            let (repository, problem) = (repository.to_owned(), Some("no file has arrived whole".into()));
            models.push(Self {
                name,
                repository,
                commit: None,
                path: cache.folder,
                bytes,
                problem,
                is_supported: true,
            });
        }
        models.sort_by_key(|model| (model.name.contains('@'), model.name.clone()));
        models
    }

    fn in_snapshot(repository: &str, revision: &str, cache: &Cache, snapshot: &Snapshot) -> Vec<Self> {
        let describe = |name: String, path: PathBuf, files: &[&str]| {
            let found = Repo::parse(&name, "").map(|repo| offline::locate(&repo, cache, Scrutiny::Quick));
            let config = path.join("config.json");
            Self {
                repository: repository.to_owned(),
                commit: Some(snapshot.commit.clone()),
                bytes: size(files.iter().map(|file| snapshot.path.join(file))),
                problem: found.and_then(Result::err),
                is_supported: read_json(&config).is_none_or(|json| Description::check_config(&config, &json).is_ok()),
                name,
                path,
            }
        };
        let present = snapshot.present();
        let listing = cache.listing(snapshot);
        let mut models = Vec::new();
        for files in gguf_models(&present) {
            let tag = short_tag(listing.as_ref().unwrap_or(&present), files[0]);
            models.push(describe(format!("{revision}:{tag}"), snapshot.path.join(files[0]), &files));
        }
        let others: Vec<&str> = present.iter().map(String::as_str).filter(|file| !file.ends_with(".gguf")).collect();
        if (models.is_empty() && !others.is_empty()) || others.contains(&"config.json") {
            models.push(describe(revision.to_owned(), snapshot.path.clone(), &others));
        }
        models
    }
}

/// The fewest words at the end of a GGUF file's name that choose it from `listing`, such as its type.
fn short_tag<'a>(listing: &[String], file: &'a str) -> &'a str {
    let stem = super::select::without_part_number(file.trim_end_matches(".gguf")).0;
    let chooses =
        |tag: &&str| select(listing, Some(tag), |cached| cached == file).is_ok_and(|it| it.weights[0] == file);
    stem.rmatch_indices(['-', '.', '/'])
        .map(|(at, _)| &stem[at + 1..])
        .filter(|tag| !tag.is_empty())
        .find(chooses)
        .unwrap_or(file)
}

/// Of what these paths lead to, each file once.
fn size(paths: impl Iterator<Item = impl AsRef<Path>>) -> Bytes {
    let file = |path: &Path| Some((path.canonicalize().ok()?, path.metadata().ok()?.len()));
    Bytes(paths.filter_map(|path| file(path.as_ref())).collect::<BTreeMap<_, _>>().values().sum())
}
