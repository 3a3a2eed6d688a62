//! Which head an encoder gets, and what is refused. The numbers are checked in `reference`.

use corewise_model::{Kind, Outputs};
use serde_json::{Value, json};

use crate::fixtures::{Files, folder, gguf};
use crate::refusals::assert_refused;

/// With TensorFlow's names for its norms, a pooler and a classifier of two labels.
fn bert(class: &str, mut changes: Value) -> Files {
    changes["model_type"] = "bert".into();
    changes["architectures"] = if class.is_empty() { Value::Null } else { json!([class]) };
    let mut files = folder(changes).without("");
    for (table, rows) in [("word", 10), ("position", 512), ("token_type", 2)] {
        files = files.with(&format!("bert.embeddings.{table}_embeddings.weight"), &[rows, 64]);
    }
    let layer = |module| format!("bert.encoder.layer.0.{module}");
    for norm in ["bert.embeddings".to_owned(), layer("attention.output"), layer("output")] {
        files = files.with(&format!("{norm}.LayerNorm.gamma"), &[64]).with(&format!("{norm}.LayerNorm.beta"), &[64]);
    }
    let attention = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"];
    let square = attention.map(layer).into_iter().chain(["bert.pooler.dense".to_owned()]).map(|name| (name, [64, 64]));
    let others =
        [(layer("intermediate.dense"), [24, 64]), (layer("output.dense"), [64, 24]), ("classifier".into(), [2, 64])];
    square.chain(others).fold(files, |files, (module, shape)| {
        files.with(&format!("{module}.weight"), &shape).with(&format!("{module}.bias"), &shape[..1])
    })
}

fn pooled(pooling: Value, last: &str) -> Files {
    let module = |class, path| json!({"type": format!("sentence_transformers.models.{class}"), "path": path});
    let path = if last == "Dense" { "../last" } else { "last" };
    let modules = json!([module("Transformer", ""), module("Pooling", "pool"), module(last, path)]);
    bert("BertModel", json!({})).beside("modules.json", modules).beside("pool/config.json", pooling)
}

#[test]
fn the_class_decides_the_kind() {
    let cases = [
        ("BertForMaskedLM", Kind::Embedder),
        ("BertForTokenClassification", Kind::TokenClassifier),
        ("BertForSequenceClassification", Kind::SequenceClassifier),
    ];
    for (class, kind) in cases {
        assert_eq!(bert(class, json!({})).load().unwrap().kind(), kind);
    }
    let model = bert(cases[1].0, json!({"id2label": {"1": "B-X", "0": "O"}})).load().unwrap();
    assert_eq!(model.classifier().unwrap().labels(), ["O", "B-X"]);
    assert_eq!(folder(json!({})).load().unwrap().kind(), Kind::Decoder);
}

#[test]
fn pooling_is_read_in_both_spellings() {
    let flags = json!({"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false});
    for pooling in [flags, json!({"pooling_mode": "cls"})] {
        let model = pooled(pooling, "Normalize").load().unwrap();
        let embedder = model.embedder().unwrap();
        assert_eq!(embedder.outputs(), Outputs::First);
        assert_eq!(embedder.embed([&[3.0; 64][..], &[-9.0; 64]]), [0.125; 64]);
    }
}

/// A decoder that reranks by the logits of `tokens`.
fn judge(tokens: Value) -> Files {
    let modules = json!([
        {"path": "", "type": "sentence_transformers.base.modules.transformer.Transformer"},
        {"path": "1_LogitScore", "type": "sentence_transformers.cross_encoder.modules.logit_score.LogitScore"},
    ]);
    folder(json!({})).beside("modules.json", modules).beside("1_LogitScore/config.json", tokens)
}

#[test]
fn a_decoders_files_say_what_it_is_for() {
    for (files, kind, outputs) in [
        (gguf(json!({"pooling_type": 0})), Kind::Decoder, None),
        (gguf(json!({"pooling_type": 1})), Kind::Embedder, Some(Outputs::All)),
        (gguf(json!({"pooling_type": 3})), Kind::Embedder, Some(Outputs::Last)),
        (judge(json!({"true_token_id": 9})), Kind::SequenceClassifier, Some(Outputs::Last)),
    ] {
        let model = files.load().unwrap();
        assert_eq!((model.kind(), model.outputs()), (kind, outputs));
    }
}

#[test]
fn heads_that_would_be_misread_are_refused() {
    let tagger = |changes| bert("BertForTokenClassification", changes);
    assert_refused([
        (bert("", json!({})), "`architectures` is missing"),
        (bert("BertForQuestionAnswering", json!({})), "BertForQuestionAnswering"),
        (folder(json!({"architectures": ["LlamaForTokenClassification"]})), "LlamaForTokenClassification"),
        (folder(json!({"architectures": ["LlamaForSequenceClassification"]})), "score.weight"),
        (judge(json!({"true_token_id": 10})), "1_LogitScore/config.json|true_token_id|0 to 9"),
        (judge(json!({"true_token_id": 3, "false_token_id": 3})), "false_token_id|another token"),
        (gguf(json!({"pooling_type": 7})), "llama.pooling_type|last token"),
        (gguf(json!({"pooling_type": 4})), "cls.output.weight"),
        (gguf(json!({"pooling_type": 3})).with("dense_2.weight", &[8, 64]), "dense_2.weight|after the pooling"),
        (tagger(json!({"id2label": {"0": "O", "2": "X"}})), "id2label"),
        (tagger(json!({"id2label": {"0": "O"}})), "classifier.weight|[1, 64]"),
        (tagger(json!({"position_embedding_type": "relative_key"})), "relative_key"),
        (tagger(json!({"is_decoder": true})), "is_decoder"),
        (tagger(json!({"num_attention_heads": 5})), "num_attention_heads|divisor"),
        (pooled(json!({"pooling_mode": "median"}), "Normalize"), "pool/config.json|median"),
        (pooled(json!({"pooling_mode_mean_tokens": "yes"}), "Normalize"), "pooling_mode_mean_tokens"),
        (pooled(json!({}), "LSTM"), "modules.json|LSTM"),
        (pooled(json!({}), "Dense"), "outside the folder"),
        (
            folder(json!({"model_type": "qwen3", "use_sliding_window": true, "max_window_layers": 0})),
            "use_sliding_window",
        ),
    ]);
}
