//! Files of weights and configurations, through the readers and the model builder.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::LazyLock;

use corewise_model::{Export, FileType, Model};
use corewise_weights::{Checkpoint, Metadata, Tensor};
use serde_json::Value;

use crate::configs::{configs, families};
use crate::scratch::{accepted, open, split};
use crate::seeds;

/// Any bytes as a GGUF file.
pub fn gguf(bytes: &[u8]) -> bool {
    let name = "model.gguf".as_ref();
    let early = accepted(Metadata::from_header(name, bytes)).map(|header| accepted(Model::check_gguf(name, &header)));
    let is_model = accepted(open(&[("model.gguf", bytes)])).is_some_and(|checkpoint| exercise(&checkpoint));
    assert!(!is_model || early != Some(None), "a download would refuse a model that loads");
    is_model
}

/// `config.json`, the byte 0xFF, then `model.safetensors`.
pub fn safetensors(bytes: &[u8]) -> bool {
    let (config, weights) = split(bytes);
    accepted(open(&[("model.safetensors", weights), ("config.json", config)])).is_some_and(|it| exercise(&it))
}

/// A PyTorch zip checkpoint, or a pickle that is first wrapped in one, so that it can grow and shrink.
pub fn pytorch(bytes: &[u8]) -> bool {
    let archive = if bytes.starts_with(b"PK") { bytes.to_vec() } else { seeds::archive(bytes) };
    let checkpoint = accepted(open(&[("pytorch_model.bin", &archive), ("config.json", b"{}")]));
    checkpoint.inspect(|checkpoint| checkpoint.tensors().filter_map(accepted).for_each(check_tensor)).is_some()
}

/// `config.json` and, after the byte 0xFF, `generation_config.json`, beside the tensors of its `model_type`.
pub fn config(bytes: &[u8]) -> bool {
    static COMMON: LazyLock<Vec<u8>> = LazyLock::new(|| seeds::weights_for(&configs()));
    static OWN: LazyLock<HashMap<Value, Vec<u8>>> = LazyLock::new(|| {
        families().into_iter().map(|config| (config["model_type"].clone(), seeds::weights_for(&[config]))).collect()
    });
    let (config, generation) = split(bytes);
    let own = serde_json::from_slice::<Value>(config).ok().and_then(|config| OWN.get(&config["model_type"]));
    let mut files = vec![("model.safetensors", &own.unwrap_or(&COMMON)[..]), ("config.json", config)];
    files.extend((!generation.is_empty()).then_some(("generation_config.json", generation)));
    accepted(open(&files)).is_some_and(|checkpoint| exercise(&checkpoint))
}

/// Uses all that a checkpoint offers, and tells whether it is a model.
fn exercise(checkpoint: &Checkpoint) -> bool {
    for (_, value) in checkpoint.gguf().into_iter().flat_map(|metadata| metadata.iter()) {
        black_box(value.to_string());
    }
    checkpoint.tensors().filter_map(accepted).for_each(check_tensor);
    let Some(model) = accepted(Model::from_checkpoint(checkpoint)) else { return false };
    read_weights(checkpoint, &model);
    if let Some(model) = accepted(Model::quantized(checkpoint, FileType::Q4_K_M)) {
        read_weights(checkpoint, &model);
    }
    if let Some(export) = accepted(Export::new(checkpoint, FileType::Q8_0)) {
        black_box(accepted(export.header().write(Vec::new())).is_some());
        (0..export.pieces()).for_each(|piece| _ = black_box(accepted(export.encode(piece))));
    }
    true
}

fn read_weights(checkpoint: &Checkpoint, model: &Model) {
    black_box(model.summary());
    for weight in model.weights() {
        let last_row = weight.bytes() - weight.row_bytes()..weight.bytes();
        let read =
            model.read_weight(checkpoint, weight, last_row, &mut |row| assert_eq!(row.len(), weight.row_bytes()));
        assert!(matches!(read, Ok(()) | Err(corewise_model::Error::OutOfRange { .. })), "{read:?}");
    }
}

fn check_tensor(tensor: Tensor<'_>) {
    let blocks = tensor.shape().iter().product::<usize>() / tensor.dtype().block_len();
    assert_eq!(tensor.bytes().len(), blocks * tensor.dtype().block_bytes());
    black_box(tensor.bytes().last().copied());
}
