//! Caches that Python, an earlier release or a failing disk has left.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::stand_in::{COMMIT, Fault, Hub, LISTING};
use super::{FILE, answers, folder_hub, gguf_hub, model};
use crate::harness::Call;

fn embed(hub: &Hub) -> Call {
    hub.call("embed a -m test/tiny")
}

fn offline(call: Call) -> Call {
    call.env("HF_HUB_OFFLINE", "1")
}

fn put(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
}

#[cfg(unix)]
#[test]
fn the_layout_is_pythons() {
    let hub = folder_hub();
    embed(&hub).text();
    assert_eq!(fs::read_to_string(hub.cached("refs/main")).unwrap(), COMMIT);
    for (file, up) in [("model.safetensors", "../.."), ("1_Pooling/config.json", "../../..")] {
        assert_eq!(hub.snapshot(file).read_link().unwrap(), Path::new(&format!("{up}/blobs/{}", hub.hash(file))));
    }
}

#[test]
fn the_record_of_an_earlier_release_needs_no_network() {
    let hub = gguf_hub();
    put(&hub.snapshot(FILE), model());
    put(&hub.cached("refs/main"), COMMIT);
    put(&hub.cached(&format!("corewise/{COMMIT}.json")), format!(r#"{{"version":1,"files":["README.md","{FILE}"]}}"#));
    answers(hub.run("test/tiny"));
    assert!(hub.state().requests.is_empty());
}

#[test]
fn a_folder_of_an_earlier_release_needs_no_settings_for_normalizing() {
    let hub = folder_hub();
    let expected = embed(&hub).text();
    let files = Vec::from_iter(hub.state().files.keys().cloned().chain(["2_Normalize/config.json".into()]));
    put(&hub.cached(&format!("corewise/{COMMIT}.json")), json!({"version": 1, "files": files}).to_string());
    assert_eq!(offline(embed(&hub)).text(), expected);
}

#[test]
fn a_damaged_small_file_is_found_at_every_start_and_kept_aside() {
    for has_no_links in ["0", "1"] {
        let hub = folder_hub();
        let embed = || embed(&hub).env("HF_HUB_DISABLE_SYMLINKS", has_no_links);
        let (expected, page) = (embed().text(), r#"{"error": "Too many requests"}"#);
        // It would load, and pool by the mean.
        fs::write(hub.snapshot("1_Pooling/config.json"), page).unwrap();
        offline(embed()).fails(1, &["1_Pooling/config.json", "damaged"]);
        hub.fetched();
        let (vector, note) = embed().exits(0);
        assert_eq!((vector, hub.fetched()), (expected, vec![LISTING.into(), "1_Pooling/config.json".into()]));
        let kept = note.lines().find_map(|line| line.split_once("kept as ")).unwrap().1;
        assert_eq!(fs::read_to_string(kept).unwrap(), page);
    }
}

#[test]
fn damaged_weights_are_fetched_again_when_they_fail_to_load() {
    let (hub, bytes) = (gguf_hub(), model());
    answers(hub.run("test/tiny"));
    let misnamed = bytes.windows(10).position(|name| name == b"token_embd").unwrap();
    let misnamed = [&bytes[..misnamed], b"x", &bytes[misnamed + 1..]].concat();
    for damage in [&b"<html>"[..], &bytes[..bytes.len() - 100], &misnamed] {
        fs::write(hub.snapshot(FILE), damage).unwrap();
        offline(hub.run("test/tiny")).fails(1, &[FILE, "damaged"]);
        assert!(answers(hub.run("test/tiny")).contains("damaged"));
        assert!(fs::read(hub.snapshot(FILE)).unwrap() == bytes);
    }
}

#[test]
fn a_file_that_is_broken_on_the_hub_too_is_fetched_once() {
    let hub = Hub::start([(FILE, model()[..2 << 20].to_vec())]);
    (0..2).for_each(|_| hub.run("test/tiny").fails(1, &["truncated"]));
    assert_eq!(hub.fetched(), [LISTING, FILE]);
}

#[test]
fn a_gguf_file_that_python_fetched_serves_without_the_hub() {
    let hub = gguf_hub();
    answers(hub.run("test/tiny"));
    fs::remove_dir_all(hub.cached("corewise")).unwrap();
    hub.fetched();
    answers(offline(hub.run("test/tiny")));
    assert!(hub.fetched().is_empty());
    hub.misbehave(LISTING, vec![Fault::Status(503); 20]);
    answers(hub.run("test/tiny"));
    assert_eq!(hub.fetched(), [LISTING]);
}

#[test]
fn an_incomplete_folder_is_named_offline_and_completed_online() {
    let hub = folder_hub();
    let expected = embed(&hub).text();
    fs::remove_file(hub.snapshot("modules.json")).unwrap();
    offline(embed(&hub)).fails(1, &["is incomplete", "modules.json", "HF_HUB_OFFLINE"]);

    fs::remove_dir_all(hub.cached("corewise")).unwrap();
    offline(embed(&hub)).fails(1, &["may be incomplete", "modules.json", COMMIT]);

    let files: serde_json::Value = hub.state().files.keys().map(|file| (file.clone(), json!({}))).collect();
    put(&hub.cached(&format!("trees/{COMMIT}.json")), json!({"format_version": 1, "files": files}).to_string());
    offline(embed(&hub)).fails(1, &["is incomplete", "modules.json"]);
    assert_eq!(embed(&hub).text(), expected);
    fs::remove_dir_all(hub.cached("corewise")).unwrap();
    assert_eq!(offline(embed(&hub)).text(), expected);
}

#[test]
fn a_decoder_runs_offline_without_a_template_only_if_it_is_known_to_have_none() {
    let hub = Hub::start([]);
    put(&hub.cached("refs/main"), COMMIT);
    put(&hub.snapshot("config.json"), r#"{"architectures": ["LlamaForCausalLM"]}"#);
    for file in ["model.safetensors", "tokenizer.json", "tokenizer_config.json", "generation_config.json"] {
        put(&hub.snapshot(file), "{}");
    }
    let run = || offline(hub.run("test/tiny"));
    run().fails(1, &["incomplete", "lacks chat_template.jinja,"]);
    // From here on it gets as far as the weights, which are none.
    put(&hub.snapshot("tokenizer_config.json"), r#"{"chat_template": "x"}"#);
    run().fails(1, &["model.safetensors: this is a JSON file"]);
    put(&hub.snapshot("tokenizer_config.json"), "{}");
    put(&hub.cached(&format!(".no_exist/{COMMIT}/chat_template.jinja")), "");
    run().fails(1, &["model.safetensors: this is a JSON file"]);
}
