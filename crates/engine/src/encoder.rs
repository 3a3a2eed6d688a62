//! Embeds and classifies. Texts share a step without padding, and each goes into an empty cache.
//!
//! A text goes through whole, unless a decoder reads only its last token: that takes a long one a step at a time.

use std::fmt;

use corewise_model::Outputs;
use corewise_runtime::{KvPool, Runtime, Sequence};

use crate::diagnosis::diagnose;
use crate::{Entity, Error, Kind, Model, Passage, Result};

/// What an encoder makes of a [`Passage`]. The model's [`Kind`] decides which.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Output {
    /// The vector, pooled and normalised as the model's sentence-transformers files say.
    Embedding(Vec<f32>),
    /// The entities, in the order of the text.
    Entities(Vec<Entity>),
    /// Every label, best first.
    Labels(Vec<Label>),
}

/// How well a label fits a text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Label {
    /// Its place among the model's labels.
    pub id: usize,
    /// Its name.
    pub name: String,
    /// The score that transformers' pipeline gives: a probability, or a regression's value.
    pub score: f32,
    /// The model's raw output.
    pub logit: f32,
}

/// Runs an embedding model or a classifier. A result has the same bits whatever else is in its batch.
///
/// ```no_run
/// use corewise_engine::{Input, Model, Output, Passage};
///
/// let model = Model::load("sentence-transformers/all-MiniLM-L6-v2")?;
/// let passage = Passage::new(&model, Input::new("A cat sat on the mat."))?;
/// if let [Output::Embedding(vector)] = &model.encoder()?.run(&[passage])?[..] {
///     println!("{vector:?}");
/// }
/// # Ok::<(), corewise_engine::Error>(())
/// ```
pub struct Encoder {
    model: Model,
    runtime: Runtime,
    pool: KvPool,
}

impl Encoder {
    pub(crate) fn new(model: &Model) -> Result<Self> {
        Ok(Self { runtime: model.runtime()?, pool: model.kv_pool(), model: model.clone() })
    }

    /// The output for each of `passages`, in as many steps as [`step_tokens`](crate::ModelBuilder::step_tokens) needs.
    pub fn run(&mut self, mut passages: &[Passage]) -> Result<Vec<Output>> {
        let mut outputs = Vec::with_capacity(passages.len());
        while !passages.is_empty() {
            let mut room = Room::of(&self.model);
            let count = passages.iter().take_while(|passage| room.take(passage.tokens().len())).count();
            for output in self.step(&passages[..count])? {
                outputs.push(output?);
            }
            passages = &passages[count..];
        }
        Ok(outputs)
    }

    /// One step, however many `passages` there are. One whose output is no use fails alone.
    pub fn step(&mut self, passages: &[Passage]) -> Result<Vec<Result<Output>>> {
        let Self { model, runtime, pool } = self;
        let mut outputs = match attempt(model, runtime, pool, passages) {
            Err(error @ corewise_runtime::Error::KvRange { sequence, .. }) => {
                let others = [&passages[..sequence], &passages[sequence + 1..]].concat();
                let mut outputs = if others.is_empty() { Vec::new() } else { self.step(&others)? };
                outputs.insert(sequence, Err(error.into()));
                return Ok(outputs);
            }
            outcome => outcome?,
        };
        // One replay names the op at fault, and the others most likely have the same cause.
        if let Some(index) = outputs.iter().position(|output| matches!(output, Err(Error::NonFiniteLogits))) {
            let replay = |runtime: &mut Runtime| attempt(model, runtime, pool, &passages[index..=index]).map(drop);
            outputs[index] = Err(diagnose(model, Error::NonFiniteLogits, replay));
        }
        Ok(outputs)
    }

    /// The runtime that takes its steps, for their plans and traces.
    pub fn runtime(&mut self) -> &mut Runtime {
        &mut self.runtime
    }
}

fn attempt(
    model: &Model,
    runtime: &mut Runtime,
    pool: &KvPool,
    passages: &[Passage],
) -> Result<Vec<Result<Output>>, corewise_runtime::Error> {
    let (outputs, step_tokens) = (model.outputs(), model.settings.step_tokens);
    let mut caches: Vec<_> = passages.iter().map(|_| pool.cache()).collect();
    let mut sequences = Vec::with_capacity(passages.len());
    for (cache, passage) in caches.iter_mut().zip(passages) {
        let mut tokens =
            model.description.classifier().map_or(passage.tokens(), |head| head.unpadded(passage.tokens()));
        // One that is this long has its step to itself.
        while outputs == Outputs::Last && passages.len() == 1 && tokens.len() > step_tokens {
            cache.reserve(step_tokens)?;
            runtime.step(&mut [Sequence::new(cache, &tokens[..step_tokens])])?;
            tokens = &tokens[step_tokens..];
        }
        cache.reserve(tokens.len())?;
        let second = passage.encoding.second_segment().unwrap_or(usize::MAX);
        let sequence = Sequence::new(cache, tokens).second_segment_at(second);
        sequences.push(match outputs {
            Outputs::First => sequence.first_output(),
            Outputs::Last => sequence,
            _ => sequence.outputs(usize::MAX),
        });
    }
    let states = runtime.step(&mut sequences)?;
    let mut rows = (0..states.rows()).map(|row| states.row(row));
    let output = |passage: &Passage| {
        let count = if outputs == Outputs::All { passage.tokens().len() } else { 1 };
        interpret(model, passage, &rows.by_ref().take(count).collect::<Vec<_>>())
    };
    Ok(passages.iter().map(output).collect())
}

fn interpret(model: &Model, passage: &Passage, rows: &[&[f32]]) -> Result<Output> {
    if !rows.iter().all(|row| crate::sampler::all_finite(row)) {
        return Err(Error::NonFiniteLogits);
    }
    if let Some(embedder) = model.description.embedder() {
        return Ok(Output::Embedding(embedder.embed(rows.iter().copied())));
    }
    let classifier = model.description.classifier().expect("an encoder embeds or classifies");
    let names = classifier.labels();
    if model.kind() == Kind::TokenClassifier {
        if passage.encoding.ids().is_empty() {
            return Ok(Output::Entities(Vec::new()));
        }
        let best = |logits: &&[f32]| {
            let id = (0..logits.len()).fold(0, |best, id| if logits[id] > logits[best] { id } else { best });
            (names[id].as_str(), classifier.scores(logits)[id])
        };
        let best: Vec<_> = rows.iter().map(best).collect();
        return Ok(Output::Entities(model.tokenizer().entities(&passage.text, &passage.encoding, &best)?));
    }
    let label = |(id, score): (usize, f32)| Label { id, name: names[id].clone(), score, logit: rows[0][id] };
    let mut labels: Vec<_> = classifier.scores(rows[0]).into_iter().enumerate().map(label).collect();
    labels.sort_by(|a, b| b.logit.total_cmp(&a.logit));
    Ok(Output::Labels(labels))
}

/// What is left of a step of whole texts. The first always fits, however long it is.
pub(crate) struct Room {
    tokens: usize,
    texts: usize,
}

impl Room {
    /// Each text takes at least a page of the KV pool, so a crowd of one-word texts is bounded by their number.
    const TEXTS: usize = 64;

    pub(crate) fn of(model: &Model) -> Self {
        Self { tokens: model.settings.step_tokens, texts: 0 }
    }

    /// Counts a text in, if it fits.
    pub(crate) fn take(&mut self, tokens: usize) -> bool {
        let fits = self.texts == 0 || (tokens <= self.tokens && self.texts < Self::TEXTS);
        if fits {
            (self.tokens, self.texts) = (self.tokens.saturating_sub(tokens), self.texts + 1);
        }
        fits
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").field("model", &self.model).finish_non_exhaustive()
    }
}
