//! Removes models from the cache that Python shares.
//!
//! Invariant: only what lies within one repository's folder is removed, no link is followed, and a blob goes only with
//! the last file that links to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::cache::Cache;
use super::environment;
use super::name::Repo;
use super::select::select;
use crate::{Bytes, CachedModel, Error, Result};

/// The folders of a repository that only describe its files.
const BOOKKEEPING: [&str; 4] = ["refs", "corewise", "trees", ".no_exist"];
/// git's shortest abbreviation of a commit.
const SHORT_COMMIT: usize = 7;

/// What removing a name from the cache would do. Nothing is removed before [`execute`](Self::execute).
///
/// | name | goes |
/// | --- | --- |
/// | `owner/repo` | the repository's folder, with every revision |
/// | `owner/repo@revision` | that revision; only the name, if another branch or tag has the same commit |
/// | `owner/repo:Q8_0` | that GGUF file, from every revision or from the one that is named |
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Removal {
    name: String,
    folder: PathBuf,
    /// In the order in which they go.
    paths: Vec<PathBuf>,
    /// All that is at or below those.
    files: Files,
    models: Vec<String>,
}

/// Files and links, by their paths.
type Files = BTreeMap<PathBuf, Entry>;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Entry {
    File(u64),
    Link(PathBuf),
}

impl Removal {
    /// Finds what `name` stands for in the cache. It never means a local path.
    pub fn plan(name: &str) -> Result<Self> {
        // `:latest`, or the page of some file, loads the repository's model, but does not mean all of the repository.
        let is_exact = |repo: &Repo| {
            let last_part = if repo.names_revision { repo.revision.clone() } else { repo.to_string() };
            repo.tag.is_some() || name.trim().trim_end_matches('/').ends_with(&last_part)
        };
        let repo = Repo::parse(name, &environment::endpoint())
            .filter(is_exact)
            .ok_or_else(|| Error::NotARepository(name.into()))?;
        let (cache, refuse) = (Cache::of(&repo), |problem: String| Error::Hub { repo: repo.to_string(), problem });
        match cache.folder.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(refuse("it is not in the cache".into()));
            }
            Ok(metadata) if !metadata.is_dir() => return Err(refuse(leads_elsewhere(&cache.folder))),
            metadata => _ = metadata.map_err(at(&cache.folder))?,
        }
        let mut files = Files::new();
        walk(&cache.folder, &mut files)?;
        let known = CachedModel::of(&repo.to_string());
        let mut paths = vec![cache.folder.clone()];
        if repo.tag.is_some() || repo.names_revision {
            // What lies behind such a link is not ours to remove, and may link to any blob.
            if let Some(link) = files.keys().find(|path| path.is_dir()) {
                return Err(refuse(leads_elsewhere(link)));
            }
            let names = known.iter().map(|model| model.name.as_str()).collect::<Vec<_>>().join(", ");
            let mut part = part(&repo, &cache).map_err(|problem| refuse(format!("{problem}; it has {names}")))?;
            part.extend(orphans(&cache, &files, &part));
            let describes = |path: &Path| BOOKKEEPING.iter().any(|name| path.starts_with(cache.folder.join(name)));
            if !files.keys().all(|path| is_within(path, &part) || describes(path)) {
                paths = part;
            }
        }
        files.retain(|path, _| is_within(path, &paths));
        let models = known.into_iter().filter(|model| is_within(&model.path, &paths)).map(|model| model.name).collect();
        Ok(Self { name: name.to_owned(), folder: cache.folder, paths, files, models })
    }

    /// The repository's folder in the cache.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The [names](CachedModel::name) of the models that go.
    pub fn models(&self) -> &[String] {
        &self.models
    }

    /// The space that it frees.
    pub fn bytes(&self) -> Bytes {
        Bytes(self.files.values().map(|entry| if let Entry::File(len) = entry { *len } else { 0 }).sum())
    }

    /// The size of the files that stay because its blobs only link to them, as they do to the store in which recent
    /// versions of Python's library keep what repositories share.
    pub fn linked_bytes(&self) -> Bytes {
        let blobs = self.folder.join("blobs");
        let links =
            self.files.iter().filter(|(path, entry)| matches!(entry, Entry::Link(_)) && path.starts_with(&blobs));
        Bytes(links.filter_map(|(path, _)| path.metadata().ok()).map(|metadata| metadata.len()).sum())
    }

    /// Removes it, unless a download is writing to the repository, or its files are no longer those that were planned.
    pub fn execute(self) -> Result<()> {
        let refuse =
            |problem: &str| Error::Hub { repo: self.name.clone(), problem: format!("{problem}; nothing was removed") };
        let Some(_locks) = self.lock() else { return Err(refuse("another process is downloading it")) };
        if Self::plan(&self.name)? != self {
            return Err(refuse("its files have changed meanwhile"));
        }
        self.paths.iter().try_for_each(|path| {
            let is_folder = path.symlink_metadata().map_err(at(path))?.is_dir();
            if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) }.map_err(at(path))
        })
    }

    /// The locks that downloads take, unless one is taken. Their files stay, since a process may be about to lock one.
    fn lock(&self) -> Option<Vec<File>> {
        let folder = self.folder.with_file_name(".locks").join(self.folder.file_name()?);
        let files =
            fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| File::open(entry.path()).ok());
        files.map(|file| (!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file)).collect()
    }
}

/// The paths of a revision or of a GGUF file, without their blobs.
fn part(repo: &Repo, cache: &Cache) -> Result<Vec<PathBuf>, String> {
    let (references, mut commits) = (cache.references(), cache.commits());
    let reference = references.iter().find(|(name, _)| *name == repo.revision);
    if repo.names_revision {
        let abbreviates = |commit: &str| repo.revision.len() >= SHORT_COMMIT && commit.starts_with(&repo.revision);
        commits.retain(|commit| reference.map_or_else(|| abbreviates(commit), |(_, named)| named == commit));
        if commits.len() != 1 {
            return Err(format!("the cache has no one revision {}", repo.revision));
        }
    }
    let exists = |path: &PathBuf| path.symlink_metadata().is_ok();
    if let Some(tag) = &repo.tag {
        let mut paths = Vec::new();
        for snapshot in commits.iter().map(|commit| cache.snapshot(commit)) {
            // Among the cached files alone, a tag might match one that it would not load.
            let listing = cache.listing(&snapshot);
            if let Ok(selection) =
                select(&listing.unwrap_or_else(|| snapshot.present()), Some(tag), |file| snapshot.has(file))
            {
                paths.extend(selection.files().map(|file| snapshot.path.join(file)).filter(exists));
            }
        }
        return if paths.is_empty() { Err(format!("the cache has no one {tag} file")) } else { Ok(paths) };
    }
    let commit = &commits[0];
    let names: Vec<_> =
        references.iter().filter(|(_, named)| named == commit).map(|(name, _)| cache.reference(name)).collect();
    if reference.is_some() && names.len() > 1 {
        return Ok(vec![cache.reference(&repo.revision)]);
    }
    let own = ["snapshots/{}", "corewise/{}.json", "trees/{}.json", ".no_exist/{}"];
    let own = own.map(|pattern| cache.folder.join(pattern.replace("{}", commit)));
    Ok(names.into_iter().chain(own).filter(exists).collect())
}

/// The blobs that links within `paths` lead to, and no other link names.
fn orphans(cache: &Cache, files: &Files, paths: &[PathBuf]) -> BTreeSet<PathBuf> {
    let (blobs, mut dropped, mut kept) = (cache.folder.join("blobs"), BTreeSet::new(), BTreeSet::new());
    let is_among_blobs = |target: &Path| {
        let folder = target.parent().and_then(|folder| folder.canonicalize().ok());
        folder.is_some() && folder == blobs.canonicalize().ok()
    };
    for (path, entry) in files.iter().filter(|(path, _)| !path.starts_with(&blobs)) {
        let Entry::Link(target) = entry else { continue };
        let Some(blob) = target.file_name().map(|name| blobs.join(name)) else { continue };
        if !is_within(path, paths) {
            kept.insert(blob);
        } else if files.contains_key(&blob) && is_among_blobs(&path.with_file_name("").join(target)) {
            dropped.insert(blob);
        }
    }
    &dropped - &kept
}

/// A folder that cannot be read is an error, since it may hold the links that keep a blob.
fn walk(folder: &Path, files: &mut Files) -> Result<()> {
    for entry in fs::read_dir(folder).map_err(at(folder))? {
        let path = entry.map_err(at(folder))?.path();
        let metadata = path.symlink_metadata().map_err(at(&path))?;
        if metadata.is_dir() {
            walk(&path, files)?;
        } else if metadata.is_symlink() {
            files.insert(path.clone(), Entry::Link(path.read_link().map_err(at(&path))?));
        } else {
            files.insert(path, Entry::File(metadata.len()));
        }
    }
    Ok(())
}

fn is_within(path: &Path, paths: &[PathBuf]) -> bool {
    paths.iter().any(|outer| path.starts_with(outer))
}

fn leads_elsewhere(path: &Path) -> String {
    format!("{} is not a folder of the cache's own, but a link or a file; remove what you mean by hand", path.display())
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |source| Error::Cache { path: path.to_owned(), source }
}
