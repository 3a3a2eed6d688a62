//! Agreement with transformers in f32, from the text to the printed or served result. COREWISE_REFERENCES may name a
//! folder that keeps the reference values from one run to the next.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};

use crate::harness::{corewise, floats};
use crate::reference::{online, python};
use crate::serve::client::{CHAT, COMPLETIONS, Response, Served, pieces, with};

pub(super) const TOLERANCE: f64 = 0.002;

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The folder of the manifest that `script` writes, and its cases.
pub(super) fn cases(scratch: &Path, name: &str, script: &str, flags: &[&str]) -> (PathBuf, Vec<Value>) {
    let folder = env::var_os("COREWISE_REFERENCES").map_or(scratch.to_owned(), PathBuf::from).join(name);
    if !folder.join("manifest.json").exists() {
        python(script, &[&[folder.to_str().unwrap()], flags].concat());
    }
    let manifest: Value = serde_json::from_slice(&fs::read(folder.join("manifest.json")).unwrap()).unwrap();
    assert!(!list(&manifest["cases"]).is_empty());
    (folder, list(&manifest["cases"]).to_vec())
}

/// Lists of objects are equal but for the rounding of their scores.
#[track_caller]
fn assert_same(ours: &Value, theirs: &Value) {
    assert_eq!(list(ours).len(), list(theirs).len(), "{ours} is not {theirs}");
    for (ours, theirs) in list(ours).iter().zip(list(theirs)) {
        assert!((ours["score"].as_f64().unwrap() - theirs["score"].as_f64().unwrap()).abs() <= TOLERANCE);
        assert_eq!(&with(ours.clone(), json!({"score": theirs["score"]})), theirs);
    }
}

fn check(model: &Path, case: &Value) {
    println!("{}", case["name"]);
    let call = |words: &str| online(words).model(model);
    let served = |route: &str, expected: &[Value]| {
        let input: Value = expected.iter().map(|one| one["text"].clone()).collect();
        Served::start(call("serve --truncate")).post(route, &json!({"input": input})).json()["data"].take()
    };
    if let Some(expected) = case["embed"].as_array() {
        for (ours, theirs) in list(&served("/v1/embeddings", expected)).iter().zip(expected) {
            let (ours, theirs) = (floats(&ours["embedding"]), floats(&theirs["embedding"]));
            assert!(ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= TOLERANCE));
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            assert!(dot(&ours, &theirs) / (dot(&ours, &ours) * dot(&theirs, &theirs)).sqrt() > 0.999);
        }
    }
    if let Some(expected) = case["entities"].as_array() {
        let found = served("/classify", expected);
        list(&found)
            .iter()
            .zip(expected)
            .for_each(|(ours, theirs)| assert_same(&ours["entities"], &theirs["entities"]));
        assert_same(&call("classify --json").arg(text(&expected[0]["text"])).json(), &expected[0]["entities"]);
    }
    if let Some(expected) = case["labels"].as_array() {
        let ranked = |one: &Value| -> Value {
            one["scores"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(label, score)| json!({"label": label, "score": score}))
                .collect()
        };
        let (single, pair) = (&expected[..3], &expected[3]);
        let found = served("/classify", single);
        list(&found).iter().zip(single).for_each(|(ours, theirs)| assert_same(&ours["labels"], &ranked(theirs)));
        assert_same(
            &call("classify --json").arg("--query").arg(text(&pair["text"])).arg(text(&pair["second"])).json(),
            &ranked(pair),
        );
    }
    if let Some(expected) = case["generate"].as_array() {
        check_answers(model, expected);
    }
}

/// Every answer on its own through `run`, and then all at once, twice over, through the server.
fn check_answers(model: &Path, expected: &[Value]) {
    let server = Served::start(online("serve").model(model));
    let (mut requests, mut answers) = (Vec::new(), Vec::new());
    for one in expected {
        // transformers counts the forced language among the new tokens.
        let (languages, beams) = (&one["languages"], &one["beams"]);
        let forced = usize::from(languages.is_array());
        let (limit, tokens) = (one["limit"].as_u64().unwrap() as usize - forced, &list(&one["tokens"])[1 + forced..]);
        let mut words = format!("run -n {limit} --beams {beams}");
        if forced == 1 {
            words += &format!(" --source-lang {} --target-lang {}", text(&languages[0]), text(&languages[1]));
        }
        let (answer, _) = online(&words).model(model).input(text(&one["prompt"])).exits(0);
        assert_eq!(answer.trim(), text(&one["answer"]).trim(), "{words}");
        requests.push(json!({
            "prompt": one["prompt"], "max_tokens": limit, "num_beams": beams,
            "source_lang": languages[0], "target_lang": languages[1],
        }));
        answers.push((answer, list(&one["prompt_tokens"]).len(), tokens.len()));
    }
    // A session must forget one source when it gets the next.
    if expected[0]["languages"].is_null() {
        let alone = ["the ferry left", "when"].map(|text| online("run -n 8").model(model).arg(text).exits(0).0);
        let (turns, _) = online("chat -n 8").model(model).input("the ferry left\nwhen\nwhen\n").exits(0);
        assert_eq!(turns, alone.concat() + &alone[1]);
    }
    let pending: Vec<_> = requests.iter().chain(&requests).map(|request| server.begin(COMPLETIONS, request)).collect();
    for (socket, (answer, prompt_tokens, tokens)) in pending.into_iter().zip(answers.iter().cycle()) {
        let reply = Response::read(socket).json();
        assert_eq!(text(&reply["choices"][0]["text"]).trim(), answer.trim());
        assert_eq!([&reply["usage"]["prompt_tokens"], &reply["usage"]["completion_tokens"]], [prompt_tokens, tokens]);
    }
    assert_eq!(server.metric("kv_pages_in_use"), 0.0);
}

fn check_translation_options(model: &Path) {
    let call = |words: &str| corewise(words).model(model);
    call("run hi").fails(1, &["--target-lang", "fr, "]);
    call("run hi --target-lang xx").fails(1, &["\"xx\"", "fr, "]);
    call("run hi --target-lang fr --source-lang xx").fails(1, &["\"xx\"", "fr, "]);
    call("serve --port 0 --target-lang xx").fails(1, &["\"xx\""]);
    call("perplexity hi").fails(1, &["`corewise run`"]);
    let run = |flags: &str| call(&format!("run --target-lang fr -n 6 {flags}")).input("the ferry ".repeat(10));
    run("-c 8").fails(1, &["at most 8", "--truncate"]);
    assert!(run("-c 8 --truncate -v").exits(0).1.contains("prompt: 8 tokens"));
    let rows = call("bench -p 16 -n 4 -d 16 -u 2 -r 1 -o json").json();
    assert_eq!([&rows[0]["n_depth"], &rows[1]["n_depth"], &rows[1]["n_gen"]], [0, 16, 4]);
    assert_ne!(call("plan").text(), call("plan --encoder").text());

    // With room for one answer at a time, the others wait.
    let server = Served::start(call("serve --target-lang fr --kv-memory 100K"));
    let body = json!({"prompt": "the ferry", "max_tokens": 9, "temperature": 1, "seed": 3, "n": 3});
    let several = server.post(COMPLETIONS, &body).json();
    let chat = json!({"messages": [{"role": "user", "content": "the ferry"}], "seed": 5, "n": 1, "stream": true});
    let chunks = server.post(CHAT, &with(body, chat)).chunks();
    assert_eq!(pieces(&chunks, 0, "/delta/content").concat(), several["choices"][2]["text"]);
    assert_ne!(several["choices"][0]["text"], several["choices"][2]["text"]);
    server.post(COMPLETIONS, &json!({"prompt": "a", "num_beams": 8})).refused(400, &["beams", "KV cache"]);
    server.post(COMPLETIONS, &json!({"prompt": "a", "num_beams": 2, "n": 2})).refused(400, &["beams", "choices"]);
    server.post(COMPLETIONS, &json!({"prompt": "a", "target_lang": "xx"})).refused(400, &["fr, "]);
}

#[test]
#[ignore = "needs COREWISE_PYTHON"]
fn tiny_models_of_every_kind_match() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, cases) = cases(scratch.path(), "families", "families.py", &[]);
    cases.iter().for_each(|case| check(&folder.join(text(&case["model"])), case));
    check_translation_options(&folder.join("m2m100"));
}

/// By the repository's name, so that the choice of files to download is checked too.
#[test]
#[ignore = "needs COREWISE_PYTHON and the Hugging Face hub"]
fn published_models_of_every_kind_match() {
    let scratch = tempfile::tempdir().unwrap();
    cases(scratch.path(), "published", "families.py", &["--published"])
        .1
        .iter()
        .for_each(|case| check(Path::new(text(&case["name"])), case));
}
