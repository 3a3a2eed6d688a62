//! The routes of encoders: embeddings in OpenAI's shape, classification and reranking.

mod length;
mod rerank;

use axum::Json;
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use corewise_engine::{Error, Event, Input, Kind, Length, Output, Passage, Task};
pub(crate) use length::length;
pub(crate) use rerank::{INFINITY_RERANK, RERANK};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::body::fields;
use crate::exchange::{Context, Exchange};
use crate::refusal::{Refusal, Result, require};
use crate::request::refuse_for_encoders;
use crate::services::Suits;

/// OpenAI's limit on the texts of one request.
const MAX_INPUTS: usize = 2048;

/// Makes the response's own fields from each passage's output.
type Shape = Box<dyn FnOnce(Vec<Output>) -> Value + Send>;
type Job = (Vec<Passage>, Shape);

/// Which models a route is for, and how it reads a request.
pub(crate) struct Route {
    suits: Suits,
    read: fn(&Context, &Value) -> Result<Job>,
}

pub(crate) const EMBEDDINGS: Route = Route { suits: |model| model.kind() == Kind::Embedder, read: embeddings };
pub(crate) const CLASSIFY: Route = Route { suits: |model| Task::of(model.kind()) == Task::Classify, read: classify };

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a list of token ids, or a list of either")]
enum Inputs {
    Several(Vec<Text>),
    One(Text),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Text {
    Plain(String),
    Tokens(Vec<u32>),
}

#[derive(Deserialize)]
struct Texts {
    #[serde(alias = "inputs")]
    input: Option<Inputs>,
    encoding_format: Option<Format>,
    dimensions: Option<usize>,
    normalize: Option<bool>,
    /// llama-server's: -1 for none, and 2 for the Euclidean norm.
    embd_normalize: Option<i64>,
    prompt_name: Option<String>,
    instruction: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Format {
    Float,
    Base64,
}

/// Runs the passages that `read` finds in the body. If the client leaves, the ticket is dropped with this future.
pub(crate) async fn answer(exchange: Exchange, Route { suits, read }: Route) -> Result<Response> {
    let exchange = exchange.wanting(suits);
    let app = exchange.app.clone();
    let (sender, mut events) = mpsc::unbounded_channel();
    let start = move |cx: &Context, object: &Value| {
        refuse_for_encoders(object)?;
        let (passages, shape) = read(cx, object)?;
        let (count, truncated) = (passages.len(), passages.iter().filter(|passage| passage.dropped() > 0).count());
        let log = cx.log.clone();
        let ticket = cx.service.scheduler.encode_with(passages, move |event| {
            log.observe(&event);
            _ = sender.send(event);
        })?;
        Ok((ticket, count, truncated, shape, cx.service.name.clone()))
    };
    let (_ticket, count, truncated, shape, name) = exchange.prepare(start).await?;
    let (mut outputs, mut tokens) = (Vec::with_capacity(count), 0);
    while outputs.len() < count {
        match events.recv().await.ok_or(Error::Stopped)? {
            Event::Output { index, output, usage, .. } => {
                if index == 0 {
                    app.metrics.queue.observe(usage.queued.as_secs_f64());
                }
                tokens += usage.prompt_tokens;
                outputs.push((index, output));
            }
            Event::Failed(error) => return Err(error.as_ref().into()),
            _ => {}
        }
    }
    let write = move || {
        outputs.sort_unstable_by_key(|&(index, _)| index);
        let mut response = shape(outputs.into_iter().map(|(_, output)| output).collect());
        response["model"] = name.into();
        response["usage"] = json!({"prompt_tokens": tokens, "total_tokens": tokens});
        response["truncated"] = truncated.into();
        Json(response).into_response()
    };
    app.queue.write(write).await
}

fn embeddings(cx: &Context, object: &Value) -> Result<Job> {
    let model = cx.model();
    Task::Embed.check(model.kind())?;
    let texts: Texts = fields(object)?;
    let size = model.embedding_size().unwrap_or_default();
    let problem = format_args!("this model's embeddings have {size}; leave it out");
    require(texts.dimensions.is_none_or(|wanted| wanted == size), "dimensions", problem)?;
    let normalizes = model.normalizes_embeddings();
    let problem =
        format_args!("this model's vectors are {}normalised; leave it out", if normalizes { "" } else { "not " });
    require(texts.normalize.is_none_or(|wanted| wanted == normalizes), "normalize", problem)?;
    let norm = if normalizes { 2 } else { -1 };
    require(texts.embd_normalize.is_none_or(|wanted| wanted == norm), "embd_normalize", problem)?;
    let base64 = texts.encoding_format == Some(Format::Base64);
    let entry = move |(index, output): (usize, Output)| {
        let vector = if let Output::Embedding(vector) = output { vector } else { Vec::new() };
        let embedding: Value = if base64 {
            let bytes: Vec<u8> = vector.iter().flat_map(|value| value.to_le_bytes()).collect();
            base64::engine::general_purpose::STANDARD.encode(bytes).into()
        } else {
            vector.into()
        };
        json!({"object": "embedding", "index": index, "embedding": embedding})
    };
    Ok((texts.passages(cx, length::read(cx, object)?)?, list(entry)))
}

fn classify(cx: &Context, object: &Value) -> Result<Job> {
    let model = cx.model();
    Task::Classify.check(model.kind())?;
    let entry = |(index, output): (usize, Output)| match output {
        Output::Labels(mut labels) => {
            let ranked: Value = labels.iter().map(|label| json!({"label": label.name, "score": label.score})).collect();
            labels.sort_unstable_by_key(|label| label.id);
            let probs: Value = labels.iter().map(|label| label.score).collect();
            json!({"index": index, "label": ranked[0]["label"], "probs": probs, "num_classes": labels.len(), "labels": ranked})
        }
        Output::Entities(entities) => json!({"index": index, "entities": entities}),
        _ => json!({"index": index}),
    };
    Ok((fields::<Texts>(object)?.passages(cx, length::read(cx, object)?)?, list(entry)))
}

impl Texts {
    fn passages(self, cx: &Context, length: Length) -> Result<Vec<Passage>> {
        let model = cx.model();
        require(
            self.instruction.unwrap_or_default().is_empty(),
            "instruction",
            "it is for reranking; put it in the text",
        )?;
        let prompt = self.prompt_name.filter(|name| !name.is_empty()).map(|name| model.embedding_prompt(&name));
        let prompt = prompt.transpose().map_err(|error| Refusal::invalid("prompt_name", error))?;
        let texts = match self.input.ok_or_else(|| Refusal::invalid("input", "this field is required"))? {
            Inputs::One(text) => vec![text],
            Inputs::Several(texts) => texts,
        };
        check_count("input", texts.len())?;
        let passage = |(index, text)| {
            cx.check_cancelled()?;
            let passage = match text {
                Text::Plain(text) if text.is_empty() => Err(Error::EmptyPrompt),
                Text::Plain(text) => {
                    Passage::new(model, length.bound(Input::new(&[prompt.unwrap_or(""), &text].concat())))
                }
                Text::Tokens(tokens) => {
                    require(prompt.is_none(), "prompt_name", "a prompt goes before a text, not before token ids")?;
                    require(model.kind() != Kind::TokenClassifier, "input", "entities need a text, not token ids")?;
                    Passage::from_checked_tokens(model, tokens, length.limit(), length.truncates())
                }
            };
            passage.map_err(|error| Refusal::from(error).at(&format!("input[{index}]")))
        };
        texts.into_iter().enumerate().map(passage).collect()
    }
}

fn check_count(param: &str, count: usize) -> Result<()> {
    require((1..=MAX_INPUTS).contains(&count), param, format_args!("give from 1 to {MAX_INPUTS} texts, not {count}"))
}

fn list(entry: impl Fn((usize, Output)) -> Value + Send + 'static) -> Shape {
    Box::new(|outputs| json!({"object": "list", "data": outputs.into_iter().enumerate().map(entry).collect::<Value>()}))
}
