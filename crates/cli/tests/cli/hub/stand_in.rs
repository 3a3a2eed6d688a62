//! A hub on loopback that serves one repository as Hugging Face does, and misbehaves on request.
//!
//! It redirects files of weights to a store on another port, and other files to a path of its own.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Barrier, Mutex, MutexGuard};
use std::thread;

use serde_json::json;
use sha1::{Digest, Sha1};
use sha2::Sha256;
use tempfile::TempDir;

use crate::harness::{Call, corewise};

pub(super) const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// The commit of the branch `refs/pr/1`, which has the same files.
pub(super) const OTHER_COMMIT: &str = "fedcba9876543210fedcba9876543210fedcba98";
/// Stands for the listing where a file's name is due.
pub(super) const LISTING: &str = "listing";

/// What happens to one download.
#[derive(Clone)]
pub(super) enum Fault {
    /// An error with this status, which asks for no wait.
    Status(u16),
    /// A web page, with the status 200.
    Page,
    /// The right number of bytes, with one wrong.
    Wrong,
    /// More bytes than the file has, for as long as the client reads.
    Endless,
    /// Half of the bytes, and the end of the connection.
    Cut,
    /// Half of the bytes, and silence.
    Stall,
    /// The whole file, whatever range was asked for.
    NoRange,
    /// Half of the bytes, two waits at this barrier, and the rest.
    Pause(Arc<Barrier>),
}

/// A GET of a file's bytes, or of the listing.
#[derive(Debug)]
pub(super) struct Fetch {
    pub(super) file: String,
    pub(super) from: usize,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) files: BTreeMap<String, Vec<u8>>,
    faults: BTreeMap<String, VecDeque<Fault>>,
    fetches: Vec<Fetch>,
    /// For each request, the address that took it and its `Authorization`.
    pub(super) requests: Vec<(String, Option<String>)>,
    /// Whether `main` is now at the other commit.
    pub(super) has_moved: bool,
    store: String,
}

pub(super) struct Hub {
    pub(super) endpoint: String,
    state: Arc<Mutex<State>>,
    pub(super) home: TempDir,
}

impl Hub {
    /// Serves `files` as `test/tiny`, and holds an empty cache.
    pub(super) fn start<'a>(files: impl IntoIterator<Item = (&'a str, Vec<u8>)>) -> Self {
        let files = files.into_iter().map(|(name, bytes)| (name.to_owned(), bytes)).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let [endpoint, store] = [(); 2].map(|()| listen(state.clone()));
        state.lock().unwrap().store = store;
        Self { endpoint, state, home: TempDir::new().unwrap() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The next downloads of `file` meet these in turn.
    pub(super) fn misbehave(&self, file: &str, faults: impl IntoIterator<Item = Fault>) {
        self.state().faults.insert(file.into(), faults.into_iter().collect());
    }

    pub(super) fn call(&self, words: &str) -> Call {
        let call = corewise(words).env("HF_ENDPOINT", &self.endpoint).env("HF_HUB_OFFLINE", "0");
        let call = call.env("HF_HUB_CACHE", self.home.path()).env("HF_HUB_DISABLE_SYMLINKS", "0");
        let call = call.env("HF_HUB_DOWNLOAD_TIMEOUT", "30").env("HF_HUB_ETAG_TIMEOUT", "30");
        call.env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").env("no_proxy", "127.0.0.1")
    }

    pub(super) fn run(&self, model: &str) -> Call {
        self.call("run -t 1 Hello").model(model)
    }

    /// What was fetched since the last call.
    pub(super) fn fetches(&self) -> Vec<Fetch> {
        std::mem::take(&mut self.state().fetches)
    }

    pub(super) fn fetched(&self) -> Vec<String> {
        self.fetches().into_iter().map(|fetch| fetch.file).collect()
    }

    /// A path in the repository's cache folder.
    pub(super) fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("models--test--tiny").join(path)
    }

    pub(super) fn snapshot(&self, file: &str) -> PathBuf {
        self.cached(&format!("snapshots/{COMMIT}/{file}"))
    }

    pub(super) fn hash(&self, file: &str) -> String {
        hash(file, &self.state().files[file])
    }
}

fn is_in_lfs(file: &str) -> bool {
    file.ends_with(".gguf") || file.ends_with(".safetensors")
}

fn hash(file: &str, bytes: &[u8]) -> String {
    let git = || Sha1::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize().to_vec();
    let digest = if is_in_lfs(file) { Sha256::digest(bytes).to_vec() } else { git() };
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn listen(state: Arc<Mutex<State>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let state = state.clone();
            // A client may hang up at any time.
            thread::spawn(move || _ = respond(&stream, &state));
        }
    });
    address
}

fn respond(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let head: Vec<String> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let words: Vec<&str> = head.iter().take(1).flat_map(|line| line.split(' ')).collect();
    let [method, path, _] = words[..] else { return Ok(()) };
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).map(String::from);
    let begin = |status: u16, headers: &str, length: usize| {
        write!(&mut { stream }, "HTTP/1.1 {status} \r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n")
    };
    let mut state = state.lock().unwrap();
    state.requests.push((format!("http://{}", stream.local_addr()?), header("authorization: ")));
    let listing = |commit| {
        let siblings: Vec<_> = state.files.keys().map(|file| json!({"rfilename": file})).collect();
        json!({"sha": commit, "siblings": siblings}).to_string().into_bytes()
    };
    let (file, bytes) = match path.splitn(6, '/').collect::<Vec<_>>()[1..] {
        ["api", "models", "test", "tiny"] => (LISTING, listing(if state.has_moved { OTHER_COMMIT } else { COMMIT })),
        ["api", "models", "test", "tiny", "revision/refs%2Fpr%2F1"] => (LISTING, listing(OTHER_COMMIT)),
        ["api", "models", "test", "tiny", _] => return begin(404, "X-Error-Code: RevisionNotFound\r\n", 0),
        ["api", "models", "test", "gated"] => return begin(403, "X-Error-Code: GatedRepo\r\n", 0),
        ["test", "tiny", "resolve", revision, file] => {
            let Some(bytes) = state.files.get(file) else { return begin(404, "X-Error-Code: EntryNotFound\r\n", 0) };
            let commit = if revision == "main" { COMMIT } else { revision };
            let known = format!("X-Repo-Commit: {commit}\r\nX-Linked-Etag: \"{}\"\r\n", hash(file, bytes));
            let (store, size) = (&state.store, bytes.len());
            return match is_in_lfs(file) {
                true => begin(302, &format!("{known}X-Linked-Size: {size}\r\nLocation: {store}/a/b/c/d/{file}\r\n"), 0),
                false => begin(307, &format!("{known}Location: /a/b/c/d/{file}\r\n"), 0),
            };
        }
        ["a", "b", "c", "d", file] => (file, state.files[file].clone()),
        _ => return begin(401, "", 0),
    };
    if method == "HEAD" {
        return begin(200, "ETag: \"the-store's-own\"\r\n", bytes.len());
    }
    let from = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
    let fault = state.faults.get_mut(file).and_then(VecDeque::pop_front);
    state.fetches.push(Fetch { file: file.into(), from });
    drop(state);

    let from = if matches!(fault, Some(Fault::NoRange)) { 0 } else { from };
    let mut body = bytes[from..].to_vec();
    match &fault {
        Some(Fault::Status(status)) => return begin(*status, "Retry-After: 0\r\n", 4).and(stream.write_all(b"busy")),
        Some(Fault::Page) => return begin(200, "", 6).and(stream.write_all(b"<html>")),
        Some(Fault::Endless) => {
            stream.write_all(b"HTTP/1.1 200 \r\nConnection: close\r\n\r\n")?;
            return io::copy(&mut io::repeat(0), &mut stream).map(drop);
        }
        Some(Fault::Wrong) => *body.last_mut().unwrap() ^= 1,
        _ => {}
    }
    let range = format!("Content-Range: bytes {from}-{}/{}\r\n", bytes.len() - 1, bytes.len());
    if from > 0 {
        begin(206, &range, body.len())?
    } else {
        begin(200, "", body.len())?
    }
    let (first, second) = body.split_at(body.len() / 2);
    stream.write_all(first)?;
    match fault {
        Some(Fault::Cut) => return Ok(()),
        Some(Fault::Stall) => return stream.read_to_end(&mut Vec::new()).map(drop),
        Some(Fault::Pause(barrier)) => (0..2).for_each(|_| _ = barrier.wait()),
        _ => {}
    }
    stream.write_all(second)
}
