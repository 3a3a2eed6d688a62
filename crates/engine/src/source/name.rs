//! A repository's name, in the forms in which people paste it. No part of a parsed name can lead out of a folder.

use std::fmt;

use percent_encoding::percent_decode_str;

/// What may precede `owner/repo`, after any scheme.
const HOSTS: [&str; 4] = ["hf.co/", "www.hf.co/", "huggingface.co/", "www.huggingface.co/"];
/// Parts of the Hub's site that hold no models.
const SECTIONS: [&str; 6] = ["datasets", "spaces", "collections", "docs", "blog", "papers"];
pub(super) const MAIN: &str = "main";

#[derive(Debug, PartialEq)]
pub(super) struct Repo {
    pub(super) owner: String,
    pub(super) name: String,
    /// A branch, a git tag or a commit.
    pub(super) revision: String,
    /// Whether the name gave the revision, even if that is the default.
    pub(super) names_revision: bool,
    /// Which GGUF file: its type, its folder or its name.
    pub(super) tag: Option<String>,
    /// Whether the name had a host, and so cannot be meant as anything else.
    pub(super) is_address: bool,
}

impl Repo {
    /// Gives `None` for what can only be a mistyped path, so that it never goes to the network. Pages of the mirror at
    /// `endpoint` count as the Hub's own.
    pub(super) fn parse(text: &str, endpoint: &str) -> Option<Self> {
        let text = text.trim();
        let bare = text.strip_prefix("https://").or(text.strip_prefix("http://")).unwrap_or(text);
        let below_host = (HOSTS.iter().find_map(|host| bare.strip_prefix(host)))
            .or_else(|| text.strip_prefix(endpoint)?.strip_prefix('/'));
        let repo = match (below_host, text.strip_prefix("hf://")) {
            (Some(address), _) => Self::from_page(address)?,
            (_, Some(uri)) => Self::from_uri(uri.strip_prefix("models/").unwrap_or(uri))?,
            _ => Self::from_id(text).filter(|repo| !is_weights(&repo.name))?,
        };
        let is_valid = is_name(&repo.owner) && is_name(&repo.name) && stays_inside(&repo.revision);
        (is_valid && repo.tag.as_deref() != Some("")).then_some(repo)
    }

    /// `owner/repo`, then `@revision` and `:tag` in either order.
    fn from_id(text: &str) -> Option<Self> {
        let after = |mark, until| text.split_once(mark).and_then(|(_, rest)| rest.split(until).next());
        let (owner, name) = text.split(['@', ':']).next()?.split_once('/')?;
        Some(Self {
            owner: owner.into(),
            name: name.into(),
            revision: decoded(after('@', ':').unwrap_or(MAIN))?,
            names_revision: text.contains('@'),
            // Ollama's name for no choice.
            tag: after(':', '@').filter(|&tag| tag != "latest").map(String::from),
            is_address: false,
        })
    }

    /// What follows the host in the address of a repository, or of a folder or a file in it.
    fn from_page(address: &str) -> Option<Self> {
        let address = address.split('#').next()?;
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let parts: Vec<&str> = path.trim_end_matches('/').split('/').collect();
        let (id, rest) = if parts.get(1)?.contains(['@', ':']) { (&parts[..], &[][..]) } else { parts.split_at(2) };
        let mut repo = Self::from_id(&id.join("/")).filter(|repo| !SECTIONS.contains(&repo.owner.as_str()))?;
        repo.is_address = true;
        if let ["tree" | "blob" | "resolve" | "raw" | "commit", rest @ ..] = rest {
            let (revision, file) = rest.split_at_checked(if rest.starts_with(&["refs", "pr"]) { 3 } else { 1 })?;
            (repo.revision, repo.names_revision) = (decoded(&revision.join("/"))?, true);
            repo.point_at(&decoded(&file.join("/"))?, parts[2] == "tree");
        }
        if let Some(file) = query.split('&').find_map(|pair| pair.strip_prefix("show_file_info=")) {
            repo.point_at(&decoded(file)?, false);
        }
        Some(repo)
    }

    /// What follows `hf://`: a name, and perhaps a file.
    fn from_uri(uri: &str) -> Option<Self> {
        let parts: Vec<&str> = uri.trim_end_matches('/').split('/').collect();
        let is_pull_request = parts.get(1)?.ends_with("@refs") && parts.get(2) == Some(&"pr");
        let (id, file) = parts.split_at_checked(if is_pull_request { 4 } else { 2 })?;
        let mut repo = Self::from_page(&id.join("/"))?;
        repo.point_at(&file.join("/"), false);
        Some(repo)
    }

    /// A file at the top other than GGUF, such as `config.json`, stands for the repository's own model.
    fn point_at(&mut self, path: &str, is_folder: bool) {
        if !path.is_empty() && (is_folder || path.contains('/') || path.ends_with(".gguf")) {
            self.tag = Some(path.into());
        }
    }
}

/// `owner/repo`.
impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)
    }
}

/// A name that [`Repo::parse`] reads as `owner/repo`. One that ends like a file of weights needs a host for that.
pub(super) fn loadable(repository: &str) -> String {
    if is_weights(repository) { [HOSTS[0], repository].concat() } else { repository.to_owned() }
}

fn decoded(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8().ok()?.into_owned())
}

/// The Hub forbids `--`, which parts the owner from the name in the cache.
fn is_name(part: &str) -> bool {
    part.starts_with(|first| first != '.' && first != '-')
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && !part.contains("--")
}

pub(super) fn is_weights(name: &str) -> bool {
    [".gguf", ".safetensors", ".bin"].iter().any(|extension| name.ends_with(extension))
}

/// Whether `path`, joined to a folder, names something below it on every system.
pub(super) fn stays_inside(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(['\\', ':', '\0']))
}

pub(super) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub(super) fn is_commit(text: &str) -> bool {
    is_hex(text, 40)
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;

    use super::Repo;

    fn parse(text: &str) -> Option<String> {
        let repo = Repo::parse(text, "https://mirror.example")?;
        Some(format!("{repo} {} {}", repo.revision, repo.tag.as_deref().unwrap_or("-")))
    }

    #[test]
    fn names_are_taken_as_people_paste_them() {
        for (text, meaning) in [
            ("a/b-1.5B", "a/b-1.5B main -"),
            (" a/b:UD-Q4_K_XL\r\n", "a/b main UD-Q4_K_XL"),
            ("a/b@v1.0:Q8_0", "a/b v1.0 Q8_0"),
            ("a/b:Q8_0@refs/pr/3", "a/b refs/pr/3 Q8_0"),
            ("hf.co/a/b:latest", "a/b main -"),
            ("hf.co/a/b:Q8_0/m.gguf", "a/b main Q8_0/m.gguf"),
            ("https://huggingface.co/a/b/", "a/b main -"),
            ("https://www.huggingface.co/a/b?library=transformers#usage", "a/b main -"),
            ("https://huggingface.co/a/b/discussions/4", "a/b main -"),
            ("https://huggingface.co/a/b/tree/dev", "a/b dev -"),
            ("https://huggingface.co/a/b/tree/refs%2Fpr%2F3/Q8_0", "a/b refs/pr/3 Q8_0"),
            ("https://huggingface.co/a/b/blob/refs/pr/3/config.json", "a/b refs/pr/3 -"),
            ("https://huggingface.co/a/b/resolve/main/x/m%20n.gguf?download=true", "a/b main x/m n.gguf"),
            ("https://huggingface.co/a/b?show_file_info=m.gguf", "a/b main m.gguf"),
            ("https://huggingface.co/a/b.gguf", "a/b.gguf main -"),
            ("https://mirror.example/a/b", "a/b main -"),
            ("hf://a/b@v2/m.gguf", "a/b v2 m.gguf"),
            ("hf://models/a/b@refs/pr/3/m.gguf", "a/b refs/pr/3 m.gguf"),
        ] {
            assert_eq!(parse(text).as_deref(), Some(meaning), "{text}");
        }
    }

    #[test]
    fn paths_and_other_addresses_are_no_repositories() {
        let paths = "model ./model ../model /model a/b/c models/m.gguf a/ a/b: a/b@ ~/m a/.. a/b@../x a--b/c C:/m";
        let addresses = "https://other.example/a/b https://huggingface.co/a https://huggingface.co/datasets/a/b \
                         https://huggingface.co.other.example/a/b hf.co/a/b/tree/%2e%2e hf.co/a/b/tree";
        for text in paths.split(' ').chain(addresses.split(' ')) {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn no_name_leads_out_of_the_cache(
            text in r"(hf\.co/|hf://)?a/b(/|@|:|\.\.|%2e|%2f|%5c|\\|tree|blob|refs|pr|é|\?|#|x){0,8}"
        ) {
            if let Some(Repo { owner, name, revision, .. }) = Repo::parse(&text, "") {
                let path = Path::new(&owner).join(name).join(revision);
                prop_assert!(path.components().all(|part| matches!(part, Component::Normal(_))), "{path:?}");
            }
        }
    }
}
