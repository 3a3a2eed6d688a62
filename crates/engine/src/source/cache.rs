//! One repository in the Hugging Face cache, which Python shares.
//!
//! `refs/REVISION` names a commit, `snapshots/COMMIT/FILE` links to `blobs/HASH`, and `corewise/COMMIT.json` is our
//! record of the commit's files. Python fetches files one by one, so only such a listing shows that a model is whole.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::name::{Repo, is_commit};
use super::select::Selection;
use super::{environment, hash};

pub(super) const RECORD_VERSION: u32 = 1;
/// Weights up to this size are hashed at every start, as other files are. An error page is smaller.
const SMALL_BYTES: u64 = 1 << 20;

pub(super) struct Cache {
    pub(super) folder: PathBuf,
}

/// How closely cached files are looked at.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scrutiny {
    /// Large weights are taken on trust, since hashing them would take longer than loading them.
    Quick,
    Full,
}

impl Cache {
    pub(super) fn of(repo: &Repo) -> Self {
        Self { folder: environment::cache().join(format!("models--{}--{}", repo.owner, repo.name)) }
    }

    /// The commit that `revision` last stood for.
    pub(super) fn snapshot_of(&self, revision: &str) -> Option<Snapshot> {
        let named = || fs::read_to_string(self.reference(revision)).ok();
        let commit = if is_commit(revision) { revision.to_owned() } else { named()?.trim().to_owned() };
        is_commit(&commit).then(|| self.snapshot(&commit))
    }

    pub(super) fn snapshot(&self, commit: &str) -> Snapshot {
        let record = read_json(&self.record(commit)).filter(|record| record["version"] == RECORD_VERSION);
        let field = |name| record.as_ref().map(|record| record[name].clone()).unwrap_or_default();
        Snapshot {
            commit: commit.into(),
            path: self.folder.join("snapshots").join(commit),
            listing: serde_json::from_value(field("files")).ok(),
            copies: serde_json::from_value(field("copies")).unwrap_or_default(),
        }
    }

    /// The commits that it has files of, in order.
    pub(super) fn commits(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten();
        let mut commits: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        commits.retain(|name| is_commit(name));
        commits.sort_unstable();
        commits
    }

    /// The branches and git tags that it knows, in order, each with its commit.
    pub(super) fn references(&self) -> Vec<(String, String)> {
        let resolve = |name: String| self.snapshot_of(&name).map(|snapshot| (name, snapshot.commit));
        let mut references: Vec<_> =
            files_under(&self.folder.join("refs"), "").into_iter().filter_map(resolve).collect();
        references.sort_unstable();
        references
    }

    /// A commit's files, by our record or else by Python's.
    pub(super) fn listing(&self, snapshot: &Snapshot) -> Option<Vec<String>> {
        snapshot.listing.clone().or_else(|| self.pythons_listing(&snapshot.commit))
    }

    /// The listing that Python's `snapshot_download` keeps.
    fn pythons_listing(&self, commit: &str) -> Option<Vec<String>> {
        let tree = read_json(&self.folder.join(format!("trees/{commit}.json")))?;
        Some(tree["files"].as_object().filter(|_| tree["format_version"] == 1)?.keys().cloned().collect())
    }

    /// Whether Python has asked for `file`, and found that the commit lacks it.
    pub(super) fn is_known_absent(&self, commit: &str, file: &str) -> bool {
        self.folder.join(".no_exist").join(commit).join(file).exists()
    }

    pub(super) fn reference(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    pub(super) fn record(&self, commit: &str) -> PathBuf {
        self.folder.join(format!("corewise/{commit}.json"))
    }
}

/// What the cache has of one commit.
pub(super) struct Snapshot {
    pub(super) commit: String,
    pub(super) path: PathBuf,
    /// All the commit's files, if we have recorded them.
    pub(super) listing: Option<Vec<String>>,
    /// The hashes of the files that are no links, on a system that has none.
    pub(super) copies: BTreeMap<String, String>,
}

impl Snapshot {
    pub(super) fn has(&self, file: &str) -> bool {
        self.path.join(file).is_file()
    }

    /// The files that are here, named as a repository names them.
    pub(super) fn present(&self) -> Vec<String> {
        files_under(&self.path, "")
    }

    /// Those of the selection's files that are here, and lack the hash that they came under. A file that the user has
    /// put in place of a link has no such hash.
    pub(super) fn damaged<'a>(&self, selection: &Selection<'a>, scrutiny: Scrutiny) -> Vec<&'a str> {
        let is_damaged = |file: &&str| {
            let path = self.path.join(file);
            let is_small = || path.metadata().is_ok_and(|metadata| metadata.len() <= SMALL_BYTES);
            let is_due = scrutiny == Scrutiny::Full || selection.companions.contains(file) || is_small();
            let blob = path.read_link().ok().and_then(|blob| Some(blob.file_name()?.to_str()?.to_owned()));
            let hash = blob.as_ref().or(self.copies.get(*file)).filter(|_| is_due);
            hash.is_some_and(|hash| matches!(hash::matches(&path, hash), Ok(Some(false))))
        };
        selection.files().filter(is_damaged).collect()
    }
}

pub(super) fn read_json(path: &Path) -> Option<Value> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn files_under(folder: &Path, prefix: &str) -> Vec<String> {
    let names = |entry: fs::DirEntry| {
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_folder { files_under(&entry.path(), &format!("{name}/")) } else { vec![name] }
    };
    fs::read_dir(folder).into_iter().flatten().flatten().flat_map(names).collect()
}
