//! Several models on one port, the request log, and default sampling.

use serde_json::{Value, json};

use super::answers::hello;
use super::client::{CHAT, COMPLETIONS, Served, eventually, with};
use super::scripted;
use crate::harness::corewise;
use crate::kinds::bert::bert;
use crate::tiny::{ANSWER, SMALL, Tiny};

/// An embedding model, a decoder and a reranker, in that order.
fn three(flags: &str) -> Served {
    let (embedder, decoder) = (bert("Model", &[]), Tiny::scripted(&SMALL));
    let reranker = bert("ForSequenceClassification", &["LABEL_0"]);
    let call = corewise(&format!("serve -t 1 -a one/embedder -a one/tiny:Q8_0 -a two/embedder {flags}"));
    Served::start(call.arg(embedder.path()).arg(&decoder.path).model(reranker.path()))
}

#[test]
fn a_request_finds_its_model_by_name_or_by_route() {
    let folder = tempfile::tempdir().unwrap();
    let server = three(&format!("-c 300 --truncate --cache-dir {}", folder.path().display()));
    let listed = server.get("/v1/models").json();
    let listed: Value =
        listed["data"].as_array().unwrap().iter().map(|it| json!([it["id"], it["max_model_len"]])).collect();
    assert_eq!(listed, json!([["one/embedder", 16], ["one/tiny:Q8_0", 300], ["two/embedder", 16]]));
    for name in [json!("one/tiny:Q8_0"), json!("tiny"), Value::Null] {
        let answer = server.post(CHAT, &hello(json!({"model": name}))).json();
        assert_eq!([&answer["model"], &answer["choices"][0]["message"]["content"]], ["one/tiny:Q8_0", ANSWER]);
    }
    assert_eq!(server.get("/v1/models/tiny").json()["id"], "one/tiny:Q8_0");
    assert_eq!(server.post("/v1/embeddings", &json!({"input": "a"})).json()["model"], "one/embedder");
    assert_eq!(server.post("/rerank", &json!({"query": "a", "documents": ["b"]})).json()["model"], "two/embedder");

    let embed = |name| server.post("/v1/embeddings", &json!({"input": "a", "model": name}));
    embed("absent").refused(404, &["`absent`", "`one/embedder`, `one/tiny:Q8_0`, `two/embedder`"]);
    embed("embedder").refused(404, &["may mean `one/embedder`, `two/embedder`"]);
    embed("tiny").refused(400, &["a decoder", "/v1/chat/completions"]);
    assert_eq!(server.get("/metrics").text().matches("# TYPE corewise_steps_total").count(), 1);
    assert_eq!(server.metric(r#"steps_total{model="one/embedder"}"#), 1.0);
}

#[test]
fn a_draft_model_serves_the_decoder_among_several_models() {
    let (embedder, decoder) = (bert("Model", &[]), Tiny::scripted(&SMALL));
    let call = corewise("serve -t 1 -a embedder -a tiny --draft").arg(&decoder.path);
    let server = Served::start(call.model(embedder.path()).model(&decoder.path));
    let answer = server.post(CHAT, &hello(json!({"model": "tiny"}))).json();
    assert_eq!(answer["choices"][0]["message"]["content"], ANSWER);
    assert_eq!(server.post("/v1/embeddings", &json!({"input": "a"})).json()["model"], "embedder");
}

#[test]
fn an_embedding_passes_a_long_prompt() {
    let server = three("--prefill-chunk 16 --parallel 4");
    let metric = |name: &str| server.metric(&format!(r#"{name}{{model="one/tiny:Q8_0"}}"#));
    let _unfinished = server.begin(COMPLETIONS, &json!({"prompt": "a".repeat(100_000)}));
    eventually(|| metric("steps_total") > 0.0);
    server.post("/v1/embeddings", &json!({"input": "a"})).json();
    assert!(metric("step_tokens_total") <= 20.0 * metric("steps_total"));
    assert_eq!([metric("sequences_running"), metric("generated_tokens_total")], [1.0, 0.0]);
}

#[test]
fn names_and_the_budget_are_checked_for_all_models() {
    let tiny = Tiny::scripted(&SMALL);
    let twice = |flags: &str| corewise(&format!("serve --port 0 {flags}")).model(&tiny.path).model(&tiny.path);
    twice("").fails(2, &["two models are named `tiny modèle`", "--alias"]);
    twice("-a one").fails(2, &["1 of --alias for 2 of -m"]);
    // One takes 2.5 MiB.
    twice("-a one -a two --memory 3M").fails(1, &["the other models take", "--memory"]);
    corewise("serve --port 0 --top-p 2").model(&tiny.path).fails(2, &["top_p"]);
}

#[test]
fn each_request_is_logged_without_its_text() {
    let mut server = scripted("");
    let request = json!({"messages": [{"role": "user", "content": "secret"}], "stream": true});
    server.get("/health").json();
    server.post(&format!("{CHAT}?secret"), &request).chunks();
    server.post(CHAT, &with(request, json!({"model": "secret"}))).refused(404, &[]);
    let [answered, refused] = [(); 2].map(|()| server.logged("").replace(|c: char| c.is_ascii_digit(), "0"));
    assert_eq!(
        answered.replace("00.", "0."),
        "POST /v0/chat/completions 000 0.000s model=tiny prompt=00 answer=0 first_token=0.000s"
    );
    assert_eq!(refused, "POST /v0/chat/completions 000 0.000s");

    let abandoned = server.begin(COMPLETIONS, &json!({"prompt": "x", "max_tokens": -1}));
    server.wait_for("sequences_running", 1.0);
    drop(abandoned);
    assert!(server.logged("POST /v1/completions ").starts_with("cancelled "));
}

#[test]
fn flags_are_the_defaults_of_requests() {
    let tiny = Tiny::random(&SMALL, corewise_weights::DType::F16);
    let start = |flags: &str| Served::start(corewise(&format!("serve -t 1 {flags}")).model(&tiny.path));
    let (plain, flagged) = (
        start(""),
        start(
            "-n 24 --temp 1.7 --top-k 20 --top-p 0.9 --min-p 0.01 --repeat-penalty 1.2 --frequency-penalty 0.4 --presence-penalty 0.3",
        ),
    );
    let text = |server: &Served, fields: Value| {
        let request = with(json!({"prompt": "a", "seed": 1, "ignore_eos": true}), fields);
        server.post(COMPLETIONS, &request).json()["choices"][0]["text"].take()
    };
    let same = json!({
        "max_tokens": 24, "temperature": 1.7, "top_k": 20, "top_p": 0.9, "min_p": 0.01,
        "repetition_penalty": 1.2, "frequency_penalty": 0.4, "presence_penalty": 0.3,
    });
    assert_eq!(text(&flagged, json!({})), text(&plain, same));
    let usual = json!({
        "max_tokens": 16, "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0,
        "repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0,
    });
    assert_eq!(text(&flagged, usual), text(&plain, json!({})));
    assert_ne!(text(&flagged, json!({"max_tokens": 16})), text(&plain, json!({})));
}
