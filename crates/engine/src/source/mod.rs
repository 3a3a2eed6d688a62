//! From a model's name to a path. An existing path always wins, and a model that was fetched once needs no network.

mod cache;
#[cfg(feature = "download")]
mod download;
mod environment;
mod hash;
mod inventory;
mod name;
mod offline;
mod removal;
mod select;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use cache::{Cache, Scrutiny};
use corewise_weights::{Checkpoint, ErrorKind};
pub use inventory::CachedModel;
use name::{MAIN, Repo, loadable};
pub use removal::Removal;
use select::{Selection, select};

use crate::{Error, Result};

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file's name in its repository.
    pub file: &'a str,
    /// The bytes received, with those of an earlier attempt that is resumed.
    pub done: u64,
    /// Its size, or 0 if that is unknown.
    pub total: u64,
}

/// What [`Source::pull`] has left in the cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pulled {
    /// The repository, as `owner/repo`; after a host, if it would otherwise be taken for a file.
    pub repository: String,
    /// The commit that the revision now stands for.
    pub commit: String,
    /// The one that it stood for before, if that is another. Its files stay.
    pub superseded: Option<String>,
    /// Whether the cache had a sound copy before, at either commit.
    pub was_whole: bool,
    /// The model's folder, or its first GGUF file.
    pub path: PathBuf,
}

type Progress = Arc<dyn Fn(Download<'_>) + Send + Sync>;
type Notices = Arc<dyn Fn(&str) + Send + Sync>;

/// Where a model is: a GGUF file, a Hugging Face folder, or a repository. That is `owner/repo`, perhaps with `:Q4_K_M`
/// and `@revision`, or the address of one of its pages.
///
/// Repositories go into the usual Hugging Face cache. `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`, `HF_ENDPOINT`,
/// `HF_HUB_OFFLINE` and the timeouts mean what they do in Python.
#[derive(Clone)]
#[must_use]
pub struct Source {
    name: PathBuf,
    progress: Option<Progress>,
    notices: Option<Notices>,
    support_check: bool,
}

impl<P: AsRef<Path>> From<P> for Source {
    fn from(name: P) -> Self {
        Self { name: name.as_ref().to_owned(), progress: None, notices: None, support_check: true }
    }
}

impl Source {
    /// Calls `progress`, from any thread, as each file arrives.
    pub fn on_download(mut self, progress: impl Fn(Download<'_>) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(progress));
        self
    }

    /// Calls `notice` with a line for the user when a download retries, waits for another process or mends a file.
    pub fn on_notice(mut self, notice: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.notices = Some(Arc::new(notice));
        self
    }

    /// Whether a model that cannot run is refused before its weights are downloaded, as it is by default.
    pub fn support_check(mut self, check: bool) -> Self {
        self.support_check = check;
        self
    }

    /// The model's local path, after downloading the files that it needs and the cache lacks.
    pub fn resolve(&self) -> Result<PathBuf> {
        match self.repo()? {
            Some(repo) => self.locate(&repo, Scrutiny::Quick),
            None => Ok(self.name.clone()),
        }
    }

    /// Asks the Hub for the revision's present commit, and downloads the files that the cache lacks or has damaged.
    ///
    /// Unlike loading, it fails if the Hub cannot be asked. The name is a repository's even if there is such a path.
    pub fn pull(&self) -> Result<Pulled> {
        let repo = self.name.to_str().and_then(|name| Repo::parse(name, &environment::endpoint()));
        let repo = repo.ok_or_else(|| Error::NotARepository(self.name.clone()))?;
        let cache = Cache::of(&repo);
        let commit = || cache.snapshot_of(&repo.revision).map(|snapshot| snapshot.commit);
        let (before, was_whole) = (commit(), offline::locate(&repo, &cache, Scrutiny::Full).is_ok());
        // Sound files need not be hashed twice.
        let scrutiny = if was_whole { Scrutiny::Quick } else { Scrutiny::Full };
        let path = self.fetch(&repo, &cache, scrutiny, Purpose::Update).map_err(|failure| match failure {
            Failure::Unlisted(problem) | Failure::Refused(problem) => refusal(&repo, problem),
            Failure::Unsupported(error) => error,
        })?;
        let commit = commit().filter(|commit| path.starts_with(cache.snapshot(commit).path));
        let commit =
            commit.ok_or_else(|| refusal(&repo, "the cache cannot record its commit; check its permissions".into()))?;
        let superseded = before.filter(|before| *before != commit && cache.commits().contains(before));
        Ok(Pulled { repository: loadable(&repo.to_string()), commit, superseded, was_whole, path })
    }

    /// Resolves the name, and opens the files. Cached ones that turn out to be damaged are downloaded again.
    pub fn open(&self) -> Result<Checkpoint> {
        self.read(|path| Ok(Checkpoint::open(path)?))
    }

    /// Whether the name is plainly a model's: that of a file of weights, a model's folder, a cached repository, one
    /// of GGUF files or a page of the Hub. It asks no server.
    pub fn names_a_model(&self) -> bool {
        let is_weights =
            self.name.extension().is_some_and(|extension| extension == "gguf" || extension == "safetensors");
        let is_one_word = !self.name.to_string_lossy().contains(char::is_whitespace);
        match self.repo() {
            Ok(Some(repo)) => {
                repo.is_address || repo.name.to_lowercase().ends_with("gguf") || Cache::of(&repo).folder.is_dir()
            }
            Ok(None) => is_weights || Checkpoint::open(&self.name).is_ok(),
            Err(_) => is_weights && is_one_word,
        }
    }

    /// Calls `read` with the model's path. If that fails because cached files are damaged, it replaces them and calls
    /// `read` once more.
    pub(crate) fn read<T>(&self, read: impl Fn(&Path) -> Result<T>) -> Result<T> {
        let Some(repo) = self.repo()? else { return read(&self.name) };
        read(&self.locate(&repo, Scrutiny::Quick)?).or_else(|error| {
            if suggests_damage(&error) && has_damage(&repo) {
                read(&self.locate(&repo, Scrutiny::Full)?)
            } else {
                Err(error)
            }
        })
    }

    /// `None` for a local path.
    fn repo(&self) -> Result<Option<Repo>> {
        let repo = self.name.to_str().and_then(|name| Repo::parse(name, &environment::endpoint()));
        match (self.name.try_exists(), repo) {
            (Ok(false), None) => Err(Error::NotFound(self.name.clone())),
            (Ok(false), repo) => Ok(repo),
            // On Windows, an address is not even a valid path.
            (Err(error), repo) if error.kind() != io::ErrorKind::PermissionDenied => Ok(repo),
            // If the system cannot tell, opening the path will say why.
            _ => Ok(None),
        }
    }

    fn locate(&self, repo: &Repo, scrutiny: Scrutiny) -> Result<PathBuf> {
        let cache = Cache::of(repo);
        if let Some(snapshot) = cache.snapshot_of(&repo.revision)
            && let Some(listing) = &snapshot.listing
            && let Ok(selection) = select(listing, repo.tag.as_deref(), |file| snapshot.has(file))
            && selection.files().all(|file| snapshot.has(file))
            && snapshot.damaged(&selection, scrutiny).is_empty()
        {
            return Ok(selection.path(&snapshot.path));
        }
        let cached = offline::locate(repo, &cache, scrutiny);
        match self.fetch(repo, &cache, scrutiny, if cached.is_ok() { Purpose::Confirm } else { Purpose::Complete }) {
            Ok(path) => Ok(path),
            Err(Failure::Unlisted(why)) => cached.map_err(|problem| refusal(repo, format!("{problem}, and {why}"))),
            Err(Failure::Refused(problem)) => Err(refusal(repo, problem)),
            Err(Failure::Unsupported(error)) => Err(error),
        }
    }

    #[cfg_attr(not(feature = "download"), expect(unused_variables))]
    fn fetch(&self, repo: &Repo, cache: &Cache, scrutiny: Scrutiny, purpose: Purpose) -> Result<PathBuf, Failure> {
        if let Some(variable) = environment::offline() {
            return Err(Failure::Unlisted(format!("{variable} is set; unset it to download the model")));
        }
        #[cfg(feature = "download")]
        return download::fetch(self, repo, cache, scrutiny, purpose);
        #[cfg(not(feature = "download"))]
        Err(Failure::Unlisted("this build cannot download; enable the `download` feature".into()))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Why the Hub is asked.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// The cache could serve by itself, so the Hub is asked only once.
    Confirm,
    /// The cache lacks a file, or has it damaged.
    Complete,
    /// The revision is to move to its present commit.
    Update,
}

/// Why a repository gave no model, with the cause and the remedy in words.
#[cfg_attr(not(feature = "download"), expect(dead_code))]
enum Failure {
    /// Its files could not be listed, so whatever the cache has is the best there is.
    Unlisted(String),
    /// It lacks the model, or a download failed.
    Refused(String),
    /// Loading it would end in this error.
    Unsupported(Error),
}

fn refusal(repo: &Repo, problem: String) -> Error {
    match repo.revision.as_str() {
        MAIN => Error::Hub { repo: repo.to_string(), problem },
        revision => Error::Hub { repo: repo.to_string(), problem: format!("at the revision {revision}, {problem}") },
    }
}

/// Whether `error` is worth hashing all the weights for.
fn suggests_damage(error: &Error) -> bool {
    use corewise_model::Error as Fault;
    match error {
        Error::Checkpoint(error) | Error::Model(Fault::Weights(error)) => {
            !matches!(error.kind(), ErrorKind::UnsupportedType { .. })
        }
        Error::Model(Fault::Unsupported { .. } | Fault::AlreadyQuantized { .. }) => false,
        Error::Model(_) | Error::Text(_) | Error::Runtime(_) => true,
        _ => false,
    }
}

fn has_damage(repo: &Repo) -> bool {
    Cache::of(repo).snapshot_of(&repo.revision).is_some_and(|snapshot| {
        let files = snapshot.listing.clone().unwrap_or_else(|| snapshot.present());
        let is_damaged = |selection: Selection<'_>| !snapshot.damaged(&selection, Scrutiny::Full).is_empty();
        select(&files, repo.tag.as_deref(), |file| snapshot.has(file)).is_ok_and(is_damaged)
    })
}
