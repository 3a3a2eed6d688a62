//! The heads of GGUF files. llama.cpp keeps the pooling in one key, and a classifier in the tensors `cls` and
//! `cls.output`.

use corewise_graph::Value;

use super::embedding::Pooling;
use super::{Classifier, Embedder, Head, Pooler, Scoring};
use crate::config::Config;
use crate::error::Result;
use crate::file_type::Role;
use crate::net::{Bias, Net};
use crate::recipe::Map;
use crate::{limits, names};

pub(super) const POOLING: &str = "pooling_type";
pub(super) const CLASSIFIER: &str = "cls.output";
/// The values of [`POOLING`] that give an embedding.
pub(super) const POOLINGS: [(u32, Pooling); 3] = [(1, Pooling::Mean), (2, Pooling::First), (3, Pooling::Last)];
const RANK: u32 = 4;
/// No pooling, and none specified as a signed or an unsigned number.
const NONE: [i64; 3] = [0, -1, u32::MAX as i64];

/// What a file says of its head.
pub(super) enum Declared {
    Nothing,
    Pooling(Pooling),
    Classifier,
}

pub(super) fn declared(config: &Config<'_>, net: &Net<'_>) -> Result<Declared> {
    let code = config.find(POOLING).filter(|code| !NONE.iter().any(|&none| **code == none));
    if net.is_stored(&format!("{CLASSIFIER}.weight")) || code.as_deref().is_some_and(|code| *code == RANK) {
        return Ok(Declared::Classifier);
    }
    let Some(code) = code else { return Ok(Declared::Nothing) };
    let known = POOLINGS.iter().find(|(known, _)| *code == *known);
    let supported = "1 (mean), 2 (first token), 3 (last token) or 4 (rank)";
    known.map(|&(_, pooling)| Declared::Pooling(pooling)).ok_or_else(|| config.unsupported(POOLING, supported))
}

/// A file does not say whether its vectors are normalised. llama.cpp's server normalises them all.
pub(super) fn embedder(config: &Config<'_>, net: &Net<'_>, pooling: Pooling, hidden: usize) -> Result<Embedder> {
    let mut layers = ["cls.weight", "dense_2.weight", "dense_2_out.weight", "dense_3.weight"].into_iter();
    match layers.find(|tensor| net.is_stored(tensor)) {
        Some(tensor) => Err(config.unsupported_tensor(tensor, "a layer after the pooling", "such a model's folder")),
        None => Ok(Embedder::normalized(pooling, hidden)),
    }
}

/// Ends an encoder's graph.
pub(super) fn finish(
    config: &Config<'_>,
    net: &mut Net<'_>,
    x: Value,
    hidden: usize,
    pooler: Pooler,
) -> Result<(Value, Head)> {
    let pooling = match declared(config, net)? {
        Declared::Nothing => Pooling::Mean,
        Declared::Pooling(pooling) => pooling,
        Declared::Classifier => {
            config.refuse_unless("classifier.pooling_type", 2, "a classifier that reads the first token")?;
            let labels = labels(config)?;
            // llama.cpp's converter drops BERT's pooler, and the scores are then not the model's.
            if !net.is_stored("cls.weight") {
                let supported = "a classifier with its pooler, which the converter leaves out of BERT; use its folder";
                return Err(config.unsupported_tensor("cls.weight", "missing", supported));
            }
            let x = net.linear("cls", x, [hidden, hidden], Bias::IfStored, Role::Kept)?;
            let x = net.ops.activate(x, config.activation("classifier.activation")?.or(pooler.activation))?;
            let logits = classify(net, x, [labels.len(), hidden])?;
            return Ok((logits, Head::Sequence(Classifier::new(Scoring::exclusive(labels.len()), labels))));
        }
    };
    Ok((x, Head::Embedding(embedder(config, net, pooling, hidden)?)))
}

/// llama.cpp's quantiser stores a matrix of one row as a vector.
pub(super) fn classify(net: &mut Net<'_>, x: Value, [labels, hidden]: [usize; 2]) -> Result<Value> {
    if labels > 1 {
        return net.linear(CLASSIFIER, x, [labels, hidden], Bias::IfStored, Role::Kept);
    }
    let (logit, bias) = (net.dot(CLASSIFIER, x, hidden)?, format!("{CLASSIFIER}.bias"));
    if !net.is_stored(&bias) {
        return Ok(logit);
    }
    let bias = net.vector(&bias, 1, Map::Same)?;
    Ok(net.ops.add_bias(logit, bias)?)
}

/// Those that the file names, or else one for each row of the classifier.
pub(super) fn labels(config: &Config<'_>) -> Result<Vec<String>> {
    const KEY: &str = "classifier.output_labels";
    let file = config.checkpoint()?;
    let key = names::gguf_key(config.dialect().gguf.map_or("", |gguf| gguf.name), KEY);
    let named = file.gguf().map(|metadata| metadata.strings(&key)).transpose()?.flatten();
    let count = match (named, file.tensor(&format!("{CLASSIFIER}.weight"))?.shape()) {
        (Some(names), _) => names.len(),
        (None, &[rows, _]) => rows,
        (None, _) => 1,
    };
    if !(1..=limits::LABELS).contains(&count) {
        return Err(config.invalid(KEY, &format!("from 1 to {} labels", limits::LABELS)));
    }
    Ok(named.map_or_else(|| super::unnamed_labels(count), |names| names.iter().map(String::from).collect()))
}
