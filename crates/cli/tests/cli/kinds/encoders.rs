//! Batches, blank lines and refusals, on models that need no Python.

use std::fs;

use corewise_engine::{Input, Model, Passage};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::bert::bert;
use crate::harness::{corewise, floats};
use crate::serve::client::{COMPLETIONS, Response, Served};
use crate::tiny::{SMALL, Tiny};

const TEXTS: [&str; 4] = ["a b c", "z", "q r s t u v w x y z a b", "c b a"];
const MODULE: &str = "sentence_bert_config.json";
const TAGS: [&str; 3] = ["O", "B-X", "I-X"];

fn long() -> String {
    "a ".repeat(20)
}

#[test]
fn a_line_gets_what_it_would_alone_and_blank_ones_keep_their_place() {
    let cases = [
        ("embed", bert("Model", &[]), r#"{"embedding":null}"#),
        ("classify", bert("ForTokenClassification", &TAGS), "[]"),
        ("classify --query b", bert("ForSequenceClassification", &["no", "yes"]), "[]"),
    ];
    for (command, model, blank) in cases {
        let call = |flags: &str| corewise(&format!("{command} {flags}")).model(model.path());
        let alone = TEXTS.map(|text| call("--json -t 1").arg(text).text());
        assert_ne!(alone[0], alone[2]);
        let file = format!("\u{feff}\n{}\r\n \r\n{}", TEXTS[0], TEXTS[1..].join("\n"));
        for flags in ["--json", "--json -b 1", "--json -b 9 -t 3"] {
            let expected = format!("{blank}\n{}{blank}\n{}", alone[0], alone[1..].concat());
            assert_eq!(call(flags).input(&file).text(), expected, "{command} {flags}");
        }
        let plain = call("").input(&file).text();
        assert!(plain.starts_with('\n') && plain.lines().count() == 6, "{plain}");
        assert_eq!(call("").text(), "");
    }
}

/// Adds the files of sentence-transformers, with mean pooling and normalising, and then `files`.
fn with_settings(model: TempDir, files: &[(&str, Value)]) -> TempDir {
    let module = |class, path| json!({"type": format!("sentence_transformers.base.modules.{class}"), "path": path});
    let modules =
        json!([module("Transformer", ""), module("Pooling", "1_Pooling"), module("Normalize", "2_Normalize")]);
    let usual = [("modules.json", modules), ("1_Pooling/config.json", json!({"pooling_mode": "mean"}))];
    for (name, json) in usual.iter().chain(files) {
        let path = model.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, json.to_string())).unwrap();
    }
    model
}

#[test]
fn a_long_text_is_cut_for_an_embedding_and_refused_for_a_label() {
    let model = with_settings(bert("Model", &[]), &[(MODULE, json!({"max_seq_length": 8}))]);
    let embed = |flags: &str| corewise(&format!("embed {flags}")).model(model.path());
    let (vectors, note) =
        embed("").input(format!("a b c d e f\n\na b c d e f g\na b c d e f {}", "z ".repeat(1 << 20))).exits(0);
    let whole = embed("--no-truncate").arg("a b c d e f").text();
    assert_eq!(vectors, format!("{whole}\n{whole}{whole}"));
    assert!(note.contains("cut 2 of 3 texts to 8 tokens"), "{note}");
    embed("--no-truncate").input("a\n\na b c d e f g").fails(1, &["line 3", "9 tokens", "at most 8"]);
    assert_ne!(embed("--max-length 16").arg("a b c d e f g").text(), whole);
    embed("--max-length 17 a").fails(1, &["at most 16"]);
    embed("-c 17 a").fails(1, &["at most the model's own"]);
    embed("").arg(" ").fails(1, &["empty"]);

    let tagger = bert("ForTokenClassification", &TAGS);
    let classify = |words| corewise(words).model(tagger.path()).arg(long());
    classify("classify").fails(1, &["22 tokens", "at most 16", "--truncate"]);
    assert!(classify("classify --truncate").exits(0).1.contains("cut 1 of 1 texts to 16 tokens"));
}

#[test]
fn the_library_cuts_where_sentence_transformers_would() {
    let tokenizer = |length: Value| ("tokenizer_config.json", json!({"model_max_length": length}));
    let nested = json!({"max_seq_length": 9, "processing_kwargs": {"text": {"max_length": 5, "truncation": true}}});
    for (files, length) in [
        (vec![tokenizer(json!(7))], 7),
        (vec![tokenizer(json!(1e30))], 16),
        (vec![tokenizer(json!(7)), (MODULE, json!({"max_seq_length": 9}))], 9),
        (vec![tokenizer(json!(7)), (MODULE, json!({"max_seq_length": null}))], 7),
        (vec![(MODULE, nested)], 5),
    ] {
        let folder = with_settings(bert("Model", &[]), &files);
        let model = Model::builder(folder.path()).threads(1).load().unwrap();
        let passage = Passage::new(&model, Input::new(&long())).unwrap();
        assert_eq!((passage.tokens().len(), passage.dropped()), (length, 22 - length), "{files:?}");
    }
}

#[test]
fn settings_that_change_an_embedding_are_honoured_or_refused() {
    let with = |file, json| with_settings(bert("Model", &[]), &[(file, json)]);
    let embed = |model: &TempDir| corewise("embed --json").arg("a b").model(model.path());
    let vector = |file, json| floats(&embed(&with(file, json)).json()["embedding"]);
    let (settings, pooling) = ("config_sentence_transformers.json", "1_Pooling/config.json");
    assert_eq!(vector(settings, json!({"truncate_dim": 5})), vector(settings, json!({"truncate_dim": 99}))[..5]);
    assert_eq!(
        vector(pooling, json!({"pooling_mode_cls_token": true})),
        vector(pooling, json!({"pooling_mode": "cls"}))
    );
    for (file, json, field) in [
        (settings, json!({"truncate_dim": 0}), "truncate_dim"),
        ("tokenizer_config.json", json!({"model_max_length": "long"}), "model_max_length"),
        ("tokenizer_config.json", json!({"truncation_side": "left"}), "truncation_side"),
        (MODULE, json!({"transformer_task": "fill-mask"}), "transformer_task"),
        (MODULE, json!({"processing_kwargs": {"text": {"add_special_tokens": false}}}), "add_special_tokens"),
        ("2_Normalize/config.json", json!({"module_input_name": "token_embeddings"}), "module_input_name"),
    ] {
        embed(&with(file, json)).fails(1, &[file, field]);
    }
}

#[test]
fn the_wrong_command_names_the_right_one() {
    let (embedder, tagger, decoder) =
        (bert("Model", &[]), bert("ForTokenClassification", &TAGS), Tiny::scripted(&SMALL));
    for command in ["run a", "chat", "perplexity a", "classify a"] {
        corewise(command).model(embedder.path()).fails(1, &["`corewise embed`"]);
    }
    corewise("embed a").model(tagger.path()).fails(1, &["`corewise classify`"]);
    corewise("classify a --query b").model(tagger.path()).fails(1, &["drop --query"]);
    corewise("embed a").model(&decoder.path).fails(1, &["`corewise run`"]);
    corewise("run a --beams 2").model(&decoder.path).fails(1, &["encoder-decoder"]);
    corewise("run a --beams 2 --temp 1").model(&decoder.path).fails(2, &["beams", "temperature"]);
    corewise("run a --target-lang fr").model(&decoder.path).fails(1, &["takes no language"]);
    corewise("run a --truncate").model(&decoder.path).fails(1, &["--truncate"]);
}

#[test]
fn quantising_on_load_reports_fallbacks_and_changes_the_vector_a_little() {
    let model = bert("Model", &[]);
    let embed = |flags: &str| corewise(&format!("embed --json a {flags}")).model(model.path());
    let (exact, (rounded, notes)) = (floats(&embed("").json()["embedding"]), embed("--quant Q6_K").exits(0));
    assert!(notes.contains("Q8_0 in place of Q6_K"), "{notes}");
    let rounded = floats(&serde_json::from_str::<Value>(&rounded).unwrap()["embedding"]);
    let error = exact.iter().zip(rounded).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    assert!(error > 0.0 && error < 0.1, "{error}");
}

#[test]
fn bench_sweep_inspect_and_plan_take_an_encoder() {
    let (model, out) = (bert("ForTokenClassification", &TAGS), tempfile::tempdir().unwrap());
    let call = |words: &str| corewise(words).model(model.path());
    let rows = call("bench -p 8 -u 1,5 -b 16 -r 1 -o json").json();
    let sizes: Value = rows.as_array().unwrap().iter().map(|row| json!([row["n_prompt"], row["n_users"]])).collect();
    assert_eq!(sizes, json!([[8, 1], [8, 5]]));
    call("bench -p 0").fails(1, &["does not decode"]);
    let (table, _) = call("sweep -p 8 -n 4 -t 1 -r 1").arg("--out").arg(out.path()).exits(0);
    assert!(table.contains("prefill 8") && !table.contains("decode"), "{table}");
    assert_eq!(call("inspect --json").json()["memory"]["kv_type"], "f32");
    assert!(call("plan -b 8").text().contains("8 x 3 "));
    call("plan --encoder").fails(1, &["--encoder"]);
}

#[test]
fn embeddings_are_served_as_floats_and_base64() {
    let model = bert("Model", &[]);
    let server = Served::start(corewise("serve -t 1").model(model.path()));
    let post = |body: Value| server.post("/v1/embeddings", &body);
    let whole = post(json!({"input": TEXTS})).json();
    assert_eq!((&whole["usage"]["prompt_tokens"], server.metric("steps_total")), (&json!(27), 1.0));
    let pending = TEXTS.map(|text| server.begin("/v1/embeddings", &json!({"input": text})));
    for (index, socket) in pending.into_iter().enumerate() {
        let vector = &whole["data"][index]["embedding"];
        assert_eq!(&Response::read(socket).json()["data"][0]["embedding"], vector);
        let printed = corewise("embed --json").model(model.path()).arg(TEXTS[index]).json();
        assert!(floats(vector).iter().zip(floats(&printed["embedding"])).all(|(&a, b)| a as f32 == b as f32));
    }
    assert_eq!(post(json!({"input": [2, 5, 6, 7, 3]})).json()["data"][0], whole["data"][0]);

    let packed = post(json!({"input": TEXTS[0], "encoding_format": "base64"})).json();
    let digits: Vec<char> = ('A'..='Z').chain('a'..='z').chain('0'..='9').chain(['+', '/']).collect();
    let sextets =
        packed["data"][0]["embedding"].as_str().unwrap().chars().filter_map(|c| digits.iter().position(|&d| d == c));
    let bits: Vec<u8> = sextets.flat_map(|sextet| (0..6).rev().map(move |bit| (sextet >> bit & 1) as u8)).collect();
    let bytes: Vec<u8> =
        bits.as_chunks::<8>().0.iter().map(|bits| bits.iter().fold(0, |byte, bit| byte << 1 | bit)).collect();
    let unpacked: Vec<f64> = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect();
    assert_eq!(unpacked, floats(&whole["data"][0]["embedding"]));

    post(json!({"input": []})).refused(400, &["from 1 to"]);
    post(json!({"input": ""})).refused(400, &["empty"]);
    post(json!({"input": [2, 99, 3]})).refused(400, &["vocabulary"]);
    post(json!({"input": "a", "dimensions": 8})).refused(400, &["32"]);
    server.post(COMPLETIONS, &json!({"prompt": "a"})).refused(400, &["/v1/embeddings"]);
    server.post("/classify", &json!({"input": "a"})).refused(400, &["/v1/embeddings"]);
}

#[test]
fn the_server_cuts_a_long_text_at_the_models_own_length_and_says_so() {
    let model = with_settings(bert("Model", &[]), &[(MODULE, json!({"max_seq_length": 8}))]);
    let server = Served::start(corewise("serve -t 1").model(model.path()));
    let post = |body: Value| server.post("/v1/embeddings", &body);
    let vector = |answer: &Value, index: usize| floats(&answer["data"][index]["embedding"]);
    let (fits, longer) = ("a b c d e f", "a b c d e f g");
    let answer = post(json!({"input": [fits, longer, [2, 5, 6, 7, 8, 9, 10, 11, 3]]})).json();
    assert_eq!((&answer["truncated"], &answer["usage"]["total_tokens"]), (&json!(2), &json!(24)));
    assert_eq!([vector(&answer, 1), vector(&answer, 2)], [vector(&answer, 0), vector(&answer, 0)]);

    post(json!({"input": [fits, longer], "truncate": false})).refused(400, &["input[1]", "9 tokens", "at most 8"]);
    let whole = post(json!({"input": longer, "truncate_prompt_tokens": 16})).json();
    assert_eq!((&whole["truncated"], &whole["usage"]["total_tokens"]), (&json!(0), &json!(9)));
    assert_eq!(post(json!({"input": longer, "truncate_prompt_tokens": -1})).json()["truncated"], 1);
    post(json!({"input": fits, "truncate_prompt_tokens": 17})).refused(400, &["truncate_prompt_tokens", "16"]);
}

#[test]
fn another_tokenizers_ids_and_other_servers_fields_are_refused() {
    let model = with_settings(bert("Model", &[]), &[]);
    let server = Served::start(corewise("serve -t 1").model(model.path()));
    let post = |body: Value| server.post("/v1/embeddings", &body);
    for ids in [json!([5, 6, 7]), json!([[2, 5, 3], [2, 5]]), json!([5, 3])] {
        post(json!({"input": ids})).refused(400, &["check_embedding_ctx_length=False"]);
    }
    let refused = json!({"normalize": false, "embd_normalize": -1, "prompt_name": "query", "raw_scores": true});
    for (field, value) in refused.as_object().unwrap() {
        post(json!({"input": "a", field: value})).refused(400, &[field]);
    }
    let idle = json!({"input": "a", "normalize": true, "raw_scores": false, "truncation_direction": "Right"});
    assert_eq!(post(idle).json()["data"], post(json!({"input": "a"})).json()["data"]);
}

#[test]
fn reranking_orders_documents_by_the_scores_of_their_pairs() {
    let model = bert("ForSequenceClassification", &["LABEL_0"]);
    let score = |text| corewise("classify --json --query b").arg(text).model(model.path()).json()[0]["score"].as_f64();
    let mut expected: Vec<_> = TEXTS.map(|text| score(text).unwrap() as f32).into_iter().enumerate().collect();
    expected.sort_by(|a, b| b.1.total_cmp(&a.1));
    let server = Served::start(corewise("serve -t 1").model(model.path()));
    let ranked = server.post("/v1/rerank", &json!({"query": "b", "documents": TEXTS, "top_n": 3})).json();
    let entry = |&(index, score): &(usize, f32)| json!({"index": index, "relevance_score": score, "document": {"text": TEXTS[index]}});
    assert_eq!(ranked["results"], expected[..3].iter().map(entry).collect::<Value>());
    // Cohere's second version has the same shape, and Infinity's has each document as a string.
    let request = json!({"query": "b", "documents": TEXTS, "top_n": 3, "rank_fields": ["text"]});
    let [cohere, infinity] = ["/v2/rerank", "/rerank"].map(|route| server.post(route, &request).json());
    assert_eq!(cohere["results"], ranked["results"]);
    assert!(cohere["id"].is_string() && cohere["meta"]["tokens"]["input_tokens"] == cohere["usage"]["prompt_tokens"]);
    assert_eq!(infinity["results"][0]["document"], TEXTS[expected[0].0]);
    for (field, value) in [("rank_fields", json!(["title"])), ("instruction", json!("Judge."))] {
        let request = json!({"query": "b", "documents": ["a"], field: value});
        server.post("/v2/rerank", &request).refused(400, &[field]);
    }
    server.post("/v1/rerank", &json!({"query": "b", "documents": [long()]})).refused(400, &["documents[0]", "24"]);
    server.post("/v1/embeddings", &json!({"input": "a"})).refused(400, &["/v1/rerank"]);
}
