//! A one-layer BERT with random weights, 16 positions and a word for each letter, written as a Hugging Face folder.

use std::fs;

use serde_json::{Map, json};
use tempfile::TempDir;

const WIDTH: usize = 32;

/// `class` is what follows `Bert` in the name of its class.
pub(crate) fn bert(class: &str, labels: &[&str]) -> TempDir {
    bert_with_positions(16, class, labels)
}

pub(crate) fn bert_with_positions(positions: usize, class: &str, labels: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    let letters = ('a'..='z').map(String::from);
    let words: Vec<_> =
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].map(String::from).into_iter().chain(letters).collect();
    let mut config = json!({
        "model_type": "bert", "architectures": [format!("Bert{class}")], "vocab_size": words.len(),
        "hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2,
        "max_position_embeddings": positions, "type_vocab_size": 2,
    });
    if !labels.is_empty() {
        config["id2label"] = labels.iter().enumerate().map(|(id, &label)| (id.to_string(), label)).collect();
    }

    let mut shapes = Vec::new();
    for (table, rows) in [("word", words.len()), ("position", positions), ("token_type", 2)] {
        shapes.push((format!("bert.embeddings.{table}_embeddings.weight"), vec![rows, WIDTH]));
    }
    let layer = "attention.self.query attention.self.key attention.self.value attention.output.dense \
        attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm";
    let layer = layer.split(' ').map(|module| format!("bert.encoder.layer.0.{module}"));
    for module in layer.chain(["bert.embeddings.LayerNorm", "bert.pooler.dense", "classifier"].map(String::from)) {
        let rows = if module == "classifier" { labels.len().max(1) } else { WIDTH };
        shapes
            .push((format!("{module}.weight"), if module.ends_with("Norm") { vec![rows] } else { vec![rows, WIDTH] }));
        shapes.push((format!("{module}.bias"), vec![rows]));
    }
    let (mut header, mut data, mut state) = (Map::new(), Vec::new(), 1u64);
    for (name, shape) in shapes {
        let (start, mean) = (data.len(), f32::from(name.ends_with("Norm.weight")));
        for _ in 0..shape.iter().product() {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            data.extend((mean + f32::from((state >> 56) as i8) / 400.0).to_le_bytes());
        }
        header.insert(name, json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]}));
    }
    let header = serde_json::to_vec(&header).unwrap();
    let weights = [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat();
    let files = [
        ("config.json", config.to_string().into()),
        ("vocab.txt", words.join("\n").into()),
        ("model.safetensors", weights),
    ];
    files.into_iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}
