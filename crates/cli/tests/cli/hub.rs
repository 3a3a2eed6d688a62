//! Downloads, from a stand-in for the Hugging Face Hub that each test runs on a loopback port.

mod cache;
mod managing;
mod network;
mod stand_in;

use std::fs;

use corewise_weights::{DType, GgufHeader};
use serde_json::json;
use stand_in::{Fault, Hub, LISTING, OTHER_COMMIT};

use crate::kinds::bert::bert;
use crate::tiny::{ANSWER, SMALL, Tiny};

const FILE: &str = "tiny-Q4_K_M.gguf";

fn model() -> Vec<u8> {
    fs::read(&Tiny::scripted(&SMALL).path).unwrap()
}

fn gguf_hub() -> Hub {
    Hub::start([(FILE, model())])
}

/// An embedding model with its pooling in a folder of its own.
fn folder_hub() -> Hub {
    let folder = bert("Model", &[]);
    let files = ["config.json", "vocab.txt", "model.safetensors"]
        .map(|file| (file, fs::read(folder.path().join(file)).unwrap()));
    let module = |class, path| json!({"type": format!("sentence_transformers.models.{class}"), "path": path});
    let modules = json!([module("Transformer", ""), module("Pooling", "1_Pooling")]);
    let settings = [("modules.json", modules), ("1_Pooling/config.json", json!({"pooling_mode": "cls"}))];
    Hub::start(files.into_iter().chain(settings.map(|(file, json)| (file, json.to_string().into_bytes()))))
}

/// Checks that the model answers, and gives what else was said.
#[track_caller]
fn answers(call: crate::harness::Call) -> String {
    let (out, err) = call.exits(0);
    assert_eq!(out, format!("{ANSWER}\n"));
    err
}

#[test]
fn only_the_needed_file_is_fetched_and_only_once() {
    let hub = Hub::start([
        ("README.md", b"Read me".into()),
        (FILE, model()),
        ("tiny-UD-Q8_K_XL.gguf", [model(), vec![0]].concat()),
    ]);
    for (model, fetched) in [
        ("test/tiny:ud-q8_k_xl", &[LISTING, "tiny-UD-Q8_K_XL.gguf"][..]),
        ("hf.co/test/tiny:UD-Q8_K_XL", &[]),
        ("test/tiny", &[LISTING, FILE]),
        ("https://huggingface.co/test/tiny/blob/main/tiny-Q4_K_M.gguf", &[]),
        // Another commit shares the blob.
        ("test/tiny@refs/pr/1", &[LISTING]),
        (&format!("test/tiny@{OTHER_COMMIT}"), &[]),
    ] {
        assert_eq!(hub.run(model).text(), format!("{ANSWER}\n"));
        assert_eq!(hub.fetched(), fetched, "{model}");
    }
    assert_eq!(fs::read_to_string(hub.cached("refs/refs/pr/1")).unwrap(), OTHER_COMMIT);
}

#[test]
fn what_the_hub_lacks_is_named() {
    let hub = Hub::start([(FILE, model()), ("tiny-Q8_0.gguf", model())]);
    hub.run("test/tiny:Q2_K").fails(1, &["test/tiny", "no Q2_K file", "tiny-Q4_K_M, tiny-Q8_0"]);
    hub.run("test/absent").fails(1, &["test/absent", "spelling", "HF_TOKEN"]);
    hub.run("test/gated").fails(1, &["test/gated", "licence", "HF_TOKEN"]);
    hub.run("test/tiny@absent").fails(1, &["absent", "no such revision"]);
    hub.misbehave(LISTING, [Fault::Page]);
    hub.run("test/tiny").fails(1, &["not JSON", "HF_ENDPOINT"]);
}

#[test]
fn a_folder_is_fetched_from_a_mirror_that_serves_no_listing() {
    let (hub, mirror) = (folder_hub(), folder_hub());
    mirror.misbehave(LISTING, [Fault::Status(404)]);
    let [expected, found] = [&hub, &mirror].map(|hub| hub.call("embed a -m test/tiny").text());
    assert_eq!(found, expected);
    assert!(mirror.snapshot("1_Pooling/config.json").is_file());
}

#[test]
fn an_unsupported_folder_is_refused_before_its_weights() {
    let hub = folder_hub();
    hub.state().files.insert("config.json".into(), br#"{"model_type": "zebra"}"#.into());
    for (command, fetched) in [("run a", &[LISTING, "config.json"][..]), ("inspect", &[LISTING])] {
        hub.call(command).model("test/tiny").fails(1, &["test/tiny/config.json", "zebra"]);
        assert_eq!(hub.fetched(), fetched);
    }
}

#[test]
fn an_unsupported_gguf_file_is_refused_by_its_header() {
    let mut zebra = GgufHeader::new();
    // A header that takes several looks to arrive.
    zebra.set("general.architecture", "zebra").set("padding", "x".repeat(300_000)).tensor("t", DType::F32, &[1 << 19]);
    let mut writer = zebra.write(Vec::new()).unwrap();
    std::io::Write::write_all(&mut writer, &[0; 4 << 19]).unwrap();
    let mut ternary = model();
    // A matrix's type follows its name, its rank and its two dimensions.
    let name = ternary.windows(17).position(|name| name == b"token_embd.weight").unwrap();
    ternary[name + 17 + 4 + 16] = 34;

    for (file, cause) in [(writer.finish().unwrap(), "zebra"), (ternary, "TQ1_0")] {
        let hub = Hub::start([(FILE, file)]);
        // The second half never comes.
        hub.misbehave(FILE, [Fault::Stall]);
        hub.run("test/tiny").fails(1, &[FILE, cause]);
        assert_eq!(hub.fetched(), [LISTING, FILE]);
        assert_eq!(fs::read_dir(hub.cached("blobs")).unwrap().count(), 0);
    }
}

#[test]
fn a_repository_as_the_first_argument_is_the_model_if_that_is_plain() {
    let hub = gguf_hub();
    let tiny = Tiny::scripted(&SMALL);
    let run = || hub.call("run test/tiny").env("COREWISE_MODEL", &tiny.path);
    answers(run());
    assert!(hub.fetched().is_empty(), "words were sent to the Hub");
    answers(hub.call("run test/tiny Hello"));
    assert_eq!(hub.fetched(), [LISTING, FILE]);
    answers(hub.call("run test/tiny").input("Hello"));

    hub.call("run test/tinny").fails(2, &["did you mean `test/tiny`?", "-m"]);
    for words in ["run tiny Hello", "chat test/tinny", "inspect -m Test/Tiny", "pull test/tinny"] {
        hub.call(words).fails(1, &["did you mean `test/tiny`?"]);
    }
}
