//! What follows an encoder, or a decoder that is used as one: the last ops of its graph, and the way from that graph's rows to a result.

mod causal;
mod embedding;
mod gguf;
mod sentence_transformers;

pub(crate) use causal::Purpose;
use corewise_graph::{Activation, Graph, Value};
pub use embedding::Embedder;

use crate::config::Config;
use crate::error::Result;
use crate::file_type::Role;
use crate::limits;
use crate::net::{Bias, Net};

const SUPPORTED: &str = "a class that ends in Model, ForMaskedLM, ForTokenClassification or ForSequenceClassification";

/// The tokens of a text whose outputs a head needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outputs {
    /// Only the first token's.
    First,
    /// Every token's.
    All,
    /// Only the last token's, of a model whose tokens see none after them. A text may so be read in several steps.
    Last,
}

/// The labels of a token or sequence classifier. Its graph gives a logit for each.
#[derive(Clone, Debug)]
pub struct Classifier {
    labels: Vec<String>,
    scoring: Scoring,
    is_causal: bool,
    /// The token that a causal classifier passes over at the end of a text.
    padding: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
enum Scoring {
    Softmax,
    Sigmoid,
    Identity,
}

impl Scoring {
    /// For labels of which one applies.
    fn exclusive(labels: usize) -> Self {
        if labels == 1 { Self::Sigmoid } else { Self::Softmax }
    }
}

impl Classifier {
    fn new(scoring: Scoring, labels: Vec<String>) -> Self {
        Self { labels, scoring, is_causal: false, padding: None }
    }

    /// The part of a text that is to go through the graph. As in transformers, a decoder's label is read at the last
    /// token that is not padding.
    pub fn unpadded<'t>(&self, tokens: &'t [u32]) -> &'t [u32] {
        let last = tokens.iter().rposition(|&token| Some(token) != self.padding).unwrap_or(0);
        &tokens[..tokens.len().min(last + 1)]
    }

    /// The labels, in the order of the logits.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The scores that transformers' pipelines give for one row of logits: their softmax; their sigmoids for a
    /// multi-label model or a cross-encoder's single label; or the logits themselves for a regression.
    pub fn scores(&self, logits: &[f32]) -> Vec<f32> {
        match self.scoring {
            Scoring::Identity => logits.to_vec(),
            Scoring::Sigmoid => logits.iter().map(|logit| (1.0 + (-logit).exp()).recip()).collect(),
            Scoring::Softmax => {
                let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                let sum: f32 = logits.iter().map(|logit| (logit - top).exp()).sum();
                logits.iter().map(|logit| (logit - top).exp() / sum).collect()
            }
        }
    }
}

#[derive(Debug)]
pub(crate) enum Head {
    Embedding(Embedder),
    Tokens(Classifier),
    Sequence(Classifier),
}

impl Head {
    pub(crate) fn outputs(&self) -> Outputs {
        match self {
            Self::Embedding(embedder) => embedder.outputs(),
            Self::Tokens(_) => Outputs::All,
            Self::Sequence(classifier) if classifier.is_causal => Outputs::Last,
            Self::Sequence(_) => Outputs::First,
        }
    }
}

/// The modules of `classifier · activation(dense · x)`, which labels a sequence by its first token.
#[derive(Clone, Copy)]
pub struct Pooler {
    /// The first linear layer.
    pub dense: &'static str,
    /// What follows it.
    pub activation: Activation,
    /// The linear layer that gives the logits.
    pub classifier: &'static str,
}

/// Ends an encoder's graph with the head that its class calls for.
pub(crate) fn finish(
    config: &Config<'_>,
    net: &mut Net<'_>,
    x: Value,
    hidden: usize,
    pooler: Pooler,
) -> Result<(Graph, Head)> {
    let mut x = net.ops.gather(x)?;
    if config.is_gguf() {
        let (x, head) = gguf::finish(config, net, x, hidden, pooler)?;
        return Ok((net.finish(x)?, head));
    }
    let has_classifier =
        || config.checkpoint().is_ok_and(|it| it.tensor_names().any(|name| name.starts_with("classifier.")));
    let head = match config.task()?.as_deref() {
        Some("TokenClassification") => {
            let labels = labels(config)?;
            x = net.linear("classifier", x, [labels.len(), hidden], Bias::Always, Role::Kept)?;
            Head::Tokens(Classifier::new(Scoring::Softmax, labels))
        }
        Some("SequenceClassification") => {
            let labels = labels(config)?;
            x = net.linear(pooler.dense, x, [hidden, hidden], Bias::Always, Role::Kept)?;
            x = net.ops.activate(x, pooler.activation)?;
            x = net.linear(pooler.classifier, x, [labels.len(), hidden], Bias::Always, Role::Kept)?;
            Head::Sequence(Classifier::new(scoring(config, labels.len())?, labels))
        }
        None if config.get("architectures").is_none() && has_classifier() => {
            return Err(config.invalid("architectures", "the model's class, which says what its classifier labels"));
        }
        None | Some("MaskedLM" | "PreTraining") => Head::Embedding(Embedder::read(config, hidden)?),
        Some(_) => return Err(config.unsupported("architectures", SUPPORTED)),
    };
    Ok((net.finish(x)?, head))
}

fn labels(config: &Config<'_>) -> Result<Vec<String>> {
    let Some(names) = config.get("id2label") else {
        return Ok(unnamed_labels(config.size("num_labels", limits::LABELS)?.or(2)));
    };
    let count = names.as_object().map(|names| names.len()).filter(|count| (1..=limits::LABELS).contains(count));
    let labels =
        count.and_then(|count| (0..count).map(|id| names[id.to_string()].as_str().map(String::from)).collect());
    let expected = format!("an object with a name for each id from 0 on, and at most {} of them", limits::LABELS);
    labels.ok_or_else(|| config.invalid("id2label", &expected))
}

fn unnamed_labels(count: usize) -> Vec<String> {
    (0..count).map(|id| format!("LABEL_{id}")).collect()
}

fn scoring(config: &Config<'_>, labels: usize) -> Result<Scoring> {
    let exclusive = Scoring::exclusive(labels);
    let problems = [
        ("single_label_classification", exclusive),
        ("multi_label_classification", Scoring::Sigmoid),
        ("regression", Scoring::Identity),
    ];
    Ok(config.choice("problem_type", &problems)?.or(exclusive))
}
