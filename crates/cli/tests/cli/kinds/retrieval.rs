//! Decoders that embed or rerank, and encoders from GGUF, against transformers in f32.

use std::path::Path;

use serde_json::{Value, json};

use super::reference::{TOLERANCE, cases, list, text};
use crate::harness::{corewise, floats};
use crate::serve::client::{CHAT, Served};

/// The largest difference from the reference. Steps of 32 tokens make a decoder read a text in parts.
fn error(model: &Path, task: &str, one: &Value) -> f64 {
    let run = |flags: &str| {
        let call = corewise(&format!("{task} --json -t 1 {flags}")).model(model).arg(text(&one["text"]));
        list(&one["flags"]).iter().fold(call, |call, flag| call.arg(text(flag))).json()
    };
    let (ours, expected) = (run(""), &one["expected"]);
    assert_eq!(ours, run("-b 32"));
    let (ours, theirs): (Vec<f64>, Vec<f64>) = match expected.as_object() {
        None => (floats(&ours["embedding"]), floats(expected)),
        Some(labels) => {
            let score = |name: &String| list(&ours).iter().find(|label| label["label"] == *name)?["score"].as_f64();
            (labels.keys().filter_map(score).collect(), labels.values().filter_map(Value::as_f64).collect())
        }
    };
    assert_eq!(ours.len(), theirs.len());
    ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs).abs()).fold(0.0, f64::max)
}

#[test]
#[ignore = "needs COREWISE_PYTHON and COREWISE_LLAMA_CPP"]
fn tiny_retrieval_models_match() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, cases) = cases(scratch.path(), "retrieval", "retrieval.py", &[]);
    let worst = |model: &Path, case: &Value| {
        let task = if case["embed"].is_array() { "embed" } else { "classify" };
        let worst = list(&case[task]).iter().map(|one| error(model, task, one)).max_by(f64::total_cmp).unwrap();
        println!("{}, {:?}: largest error {worst:.6}", case["name"], model.file_name().unwrap());
        worst
    };
    for case in &cases {
        list(&case["models"]).iter().for_each(|model| assert!(worst(&folder.join(text(model)), case) <= TOLERANCE));
        for model in case["refused"].as_array().into_iter().flatten() {
            corewise("classify hi").model(folder.join(text(model))).fails(1, &["pooler", "folder"]);
        }
    }

    // `quantize` keeps an embedding model one, and refuses what it would turn into a generator.
    let (embedder, reranker) = (folder.join("qwen3-embedding"), folder.join("qwen3-reranker"));
    let quantize = |model| corewise("quantize --type F32 --force -o").arg(scratch.path().join("own.gguf")).model(model);
    quantize(&embedder).exits(0);
    assert!(worst(&scratch.path().join("own.gguf"), &cases[0]) <= TOLERANCE);
    quantize(&reranker).fails(1, &["--quant"]);
    corewise("run hi").model(&embedder).fails(1, &["an embedding model", "`corewise embed`"]);
    corewise("embed hi --prompt-name title").model(&embedder).fails(1, &["`title`", "query, document"]);
    let judge = |flags: &str| corewise(&format!("classify hi --query why {flags}"));
    judge("--instruction no").model(folder.join("qwen3-reranker.gguf")).fails(1, &["no place for an instruction"]);
    judge("--max-length 20 --truncate").model(&reranker).fails(1, &["leave no room within 20 tokens"]);

    let named = |name: &str| cases.iter().find(|case| case["name"] == name).unwrap();
    let (server, one) =
        (Served::start(corewise("serve -t 1").model(&embedder)), &named("qwen3-embedding, prompted")["embed"][0]);
    let answer = server.post("/v1/embeddings", &json!({"input": one["text"], "prompt_name": "query"})).json();
    assert!((floats(&answer["data"][0]["embedding"])[0] - floats(&one["expected"])[0]).abs() <= TOLERANCE);
    server.post(CHAT, &json!({"messages": []})).refused(400, &["/v1/embeddings"]);
    let (server, one) =
        (Served::start(corewise("serve -t 1").model(&reranker)), &named("qwen3-reranker, instructed")["classify"][0]);
    let request = json!({"query": one["flags"][1], "instruction": one["flags"][3], "documents": [one["text"]]});
    let score = server.post("/v2/rerank", &request).json()["results"][0]["relevance_score"].as_f64().unwrap();
    assert!((score - one["expected"]["relevant"].as_f64().unwrap()).abs() <= TOLERANCE);
}
