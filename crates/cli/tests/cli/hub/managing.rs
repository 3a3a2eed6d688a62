//! `pull`, `list` and `rm`, each on a cache that its test has made.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::stand_in::{COMMIT, Hub, LISTING, OTHER_COMMIT};
use super::{FILE, answers, folder_hub, gguf_hub, model};

const LARGER: &str = "tiny-Q8_0.gguf";

/// Every file and link below `folder`.
fn tree(folder: &Path) -> BTreeSet<PathBuf> {
    let below = |entry: fs::DirEntry| {
        if entry.file_type().unwrap().is_dir() { tree(&entry.path()) } else { [entry.path()].into() }
    };
    fs::read_dir(folder).unwrap().map(Result::unwrap).flat_map(below).collect()
}

/// What `rm` takes from the whole cache, relative to the repository's folder.
#[track_caller]
fn removed(hub: &Hub, name: &str) -> Vec<String> {
    let before = tree(hub.home.path());
    hub.call("rm --yes").arg(name).exits(0);
    let after = tree(hub.home.path());
    before.difference(&after).map(|path| path.strip_prefix(hub.cached("")).unwrap().display().to_string()).collect()
}

#[track_caller]
fn refused(hub: &Hub, words: &str, message: &[&str]) {
    let before = tree(hub.home.path());
    hub.call(words).fails(1, message);
    assert_eq!(tree(hub.home.path()), before);
}

fn names(hub: &Hub) -> Vec<String> {
    hub.call("list --json")
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|model| model["name"].as_str().unwrap().into())
        .collect()
}

/// Both types on `main`, and the smaller also on another branch.
fn filled() -> Hub {
    let hub = Hub::start([(FILE, model()), (LARGER, [model(), vec![0]].concat())]);
    hub.call("pull test/tiny test/tiny:Q8_0 test/tiny@refs/pr/1").exits(0);
    hub
}

#[test]
fn pull_fetches_mends_and_updates() {
    let hub = gguf_hub();
    let pull = |said: &str, fetched: &[&str]| {
        let (out, err) = hub.call("pull test/tiny").exits(0);
        assert!(err.contains(said), "{err}");
        assert_eq!(hub.fetched(), fetched);
        fs::read(out.trim_end()).unwrap()
    };
    assert_eq!(pull("pulled test/tiny, at 0123456", &[LISTING, FILE]), model());
    pull("up to date", &[LISTING]);
    fs::write(hub.snapshot(FILE), vec![0; model().len()]).unwrap();
    assert_eq!(pull("damaged", &[LISTING, FILE]), model());

    let newer = [model(), vec![0]].concat();
    hub.state().files.insert(FILE.into(), newer.clone());
    hub.state().has_moved = true;
    answers(hub.run("test/tiny"));
    assert_eq!(pull("updated test/tiny to fedcba9; `corewise rm test/tiny@0123456`", &[LISTING, FILE]), newer);
    assert_eq!(names(&hub), ["test/tiny:Q4_K_M".to_owned(), format!("test/tiny@{COMMIT}:Q4_K_M")]);
    assert_eq!(removed(&hub, "test/tiny@0123456").len(), 3);
    answers(hub.run("test/tiny").env("HF_HUB_OFFLINE", "1"));

    hub.call("pull test/tiny").env("HF_HUB_OFFLINE", "1").fails(1, &["HF_HUB_OFFLINE"]);
    hub.call("pull model.gguf").fails(1, &["not a repository's name"]);
}

#[test]
fn a_second_type_comes_from_the_commit_of_the_first() {
    let hub = Hub::start([(FILE, model()), (LARGER, [model(), vec![0]].concat())]);
    answers(hub.run("test/tiny:Q4_K_M"));
    hub.state().has_moved = true;
    answers(hub.run("test/tiny:Q8_0"));
    assert_eq!(names(&hub), ["test/tiny:Q4_K_M", "test/tiny:Q8_0"]);
    names(&hub).iter().for_each(|name| _ = answers(hub.run(name).env("HF_HUB_OFFLINE", "1")));
}

#[test]
fn a_folder_that_lacks_a_file_stays_at_its_commit() {
    let hub = folder_hub();
    hub.call("pull test/tiny").exits(0);
    fs::remove_file(hub.snapshot("vocab.txt")).unwrap();
    hub.state().has_moved = true;
    hub.call("embed a -m test/tiny").exits(0);
    assert_eq!(fs::read_to_string(hub.cached("refs/main")).unwrap(), COMMIT);
}

#[test]
fn a_repository_that_is_named_like_a_file_is_listed() {
    let (hub, name) = (gguf_hub(), "hf.co/test/tiny.gguf:Q4_K_M");
    hub.call("pull test/tiny").exits(0);
    fs::rename(hub.cached(""), hub.home.path().join("models--test--tiny.gguf")).unwrap();
    assert_eq!(names(&hub), [name]);
    answers(hub.run(name).env("HF_HUB_OFFLINE", "1"));
    assert!(hub.call("rm --yes hf.co/test/tiny.gguf").exits(0).1.contains(name));
}

#[test]
fn list_gives_names_that_load() {
    let (hub, folder) = (filled(), folder_hub());
    assert_eq!(names(&hub), ["test/tiny:Q4_K_M", "test/tiny:Q8_0", "test/tiny@refs/pr/1:Q4_K_M"]);
    names(&hub).iter().for_each(|name| _ = answers(hub.run(name).env("HF_HUB_OFFLINE", "1")));
    assert_eq!(hub.call("list --json").json()[1]["bytes"], model().len() + 1);

    assert!(folder.call("list").exits(0).1.contains("no models in"));
    folder.call("pull test/tiny").exits(0);
    fs::create_dir(folder.home.path().join("datasets--test--rows")).unwrap();
    assert_eq!(names(&folder), ["test/tiny"]);
    assert!(folder.call("list").text().ends_with("KiB  0123456\n"));
    fs::remove_file(folder.snapshot("model.safetensors")).unwrap();
    assert!(folder.call("list").text().ends_with("may be incomplete\n"));
}

#[cfg(unix)]
#[test]
fn rm_takes_a_blob_only_with_its_last_link() {
    let hub = filled();
    let (blob, in_snapshot) =
        (|file| format!("blobs/{}", hub.hash(file)), |commit, file| format!("snapshots/{commit}/{file}"));
    assert_eq!(removed(&hub, "test/tiny@main:Q4_K_M"), [in_snapshot(COMMIT, FILE)]);
    answers(hub.run("test/tiny@refs/pr/1").env("HF_HUB_OFFLINE", "1"));
    let record = format!("corewise/{OTHER_COMMIT}.json");
    let expected = [blob(FILE), record, "refs/refs/pr/1".into(), in_snapshot(OTHER_COMMIT, FILE)];
    assert_eq!(removed(&hub, "test/tiny@refs/pr/1"), expected);
    // Two names for one commit.
    fs::write(hub.cached("refs/v1"), COMMIT).unwrap();
    assert_eq!(removed(&hub, "test/tiny@v1"), ["refs/v1"]);
    assert!(removed(&hub, "test/tiny:q8_0").contains(&blob(LARGER)) && !hub.cached("").exists());

    let hub = filled();
    assert_eq!(removed(&hub, "test/tiny:Q4_K_M").len(), 3);
    assert_eq!(names(&hub), ["test/tiny:Q8_0"]);
    let hub = filled();
    removed(&hub, "test/tiny@main");
    assert_eq!(names(&hub), ["test/tiny@refs/pr/1:Q4_K_M"]);
}

#[test]
fn rm_removes_nothing_in_doubt() {
    let hub = filled();
    refused(&hub, "rm test/tiny", &["frees", "test/tiny:Q8_0", "Python", "--yes"]);
    refused(&hub, "rm -y test/tiny test/tinny", &["not in the cache", "did you mean `test/tiny`?"]);
    refused(&hub, "rm -y test/tiny:Q2_K", &["no one Q2_K file", "test/tiny:Q8_0"]);
    refused(&hub, "rm -y test/tiny@012", &["no one revision 012"]);
    for name in ["tiny", "test/..", "test/tiny/..", "test/tiny@../..", "test/tiny:", "test/*"] {
        refused(&hub, &format!("rm -y {name}"), &["not a repository's name"]);
    }
    for name in ["test/tiny:latest", "hf://test/tiny/README.md", "hf.co/test/tiny/blob/main/README.md"] {
        refused(&hub, &format!("rm -y {name}"), &["not a repository's name"]);
    }
    hub.call("rm -y").arg(hub.snapshot(FILE)).fails(1, &["not a repository's name"]);
    let lock = File::open(hub.home.path().join(format!(".locks/models--test--tiny/{}.lock", hub.hash(FILE)))).unwrap();
    lock.lock().unwrap();
    refused(&hub, "rm -y test/tiny", &["another process is downloading it"]);

    // The repository has a Q4_K_M of its own, so that name does not mean the one that is cached.
    let hub = Hub::start([(FILE, model()), ("tiny-UD-Q4_K_M.gguf", model())]);
    hub.call("pull test/tiny:UD-Q4_K_M").exits(0);
    refused(&hub, "rm -y test/tiny:Q4_K_M", &["it has test/tiny:UD-Q4_K_M"]);
}

#[cfg(unix)]
#[test]
fn rm_follows_no_link_out_of_the_repository() {
    use std::os::unix::fs::symlink;

    let hub = filled();
    let (outside, blob) = (hub.home.path().join("blobs"), hub.cached(&format!("blobs/{}", hub.hash(LARGER))));
    fs::create_dir(&outside).unwrap();
    fs::rename(&blob, outside.join("shared")).unwrap();
    symlink("../../blobs/shared", &blob).unwrap();
    assert!(hub.call("rm test/tiny:Q8_0").exits(1).1.contains("frees 0 B"));
    assert_eq!(removed(&hub, "test/tiny:Q8_0").len(), 2);

    symlink(&outside, hub.snapshot("folder")).unwrap();
    symlink(&outside, hub.home.path().join("models--test--moved")).unwrap();
    refused(&hub, "rm -y test/tiny:Q4_K_M", &["a link", "by hand"]);
    refused(&hub, "rm -y test/moved", &["a link", "by hand"]);
    removed(&hub, "test/tiny");
    assert!(!hub.cached("").exists() && outside.join("shared").is_file());
}

#[cfg(unix)]
#[test]
#[ignore = "needs COREWISE_PYTHON"]
fn rm_asks_on_a_terminal() {
    let hub = filled();
    let answer =
        |typed: &str, code| hub.call("rm test/tiny").in_terminal(&[("[y/N] ".into(), typed.into())]).exits(code).0;
    assert!(answer("\r", 1).contains("MiB in") && answer("yeah\r", 1).contains("was not removed"));
    assert_eq!(names(&hub).len(), 3);
    answer("y\r", 0);
    assert!(names(&hub).is_empty());
}
