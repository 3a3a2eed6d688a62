//! Reranking. Cohere's and Jina's shape has each document as an object, and Infinity's as a string.

use corewise_engine::{Input, Kind, Model, Output, Passage, Task};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Job, Route, check_count, length};
use crate::app::unique_id;
use crate::body::fields;
use crate::exchange::Context;
use crate::refusal::{Refusal, Result, require};

pub(crate) const RERANK: Route = Route { suits, read: |cx, object| read(cx, object, |text| json!({"text": text})) };
pub(crate) const INFINITY_RERANK: Route = Route { suits, read: |cx, object| read(cx, object, |text| text.into()) };

#[derive(Deserialize)]
struct Ranking {
    query: String,
    #[serde(alias = "texts")]
    documents: Vec<Document>,
    top_n: Option<usize>,
    return_documents: Option<bool>,
    instruction: Option<String>,
    rank_fields: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or an object with `text`")]
enum Document {
    Plain(String),
    Object { text: String },
}

fn suits(model: &Model) -> bool {
    model.kind() == Kind::SequenceClassifier && model.labels().len() == 1
}

fn read(cx: &Context, object: &Value, document: fn(&str) -> Value) -> Result<Job> {
    let model = cx.model();
    Task::Classify.check(model.kind())?;
    require(suits(model), "model", "reranking needs a cross-encoder with one label; for this model, use /classify")?;
    let Ranking { query, documents, top_n, return_documents, instruction, rank_fields } = fields(object)?;
    require(!query.trim().is_empty(), "query", "it is empty; give some text")?;
    let reads_text = rank_fields.iter().flatten().all(|field| field == "text");
    require(reads_text, "rank_fields", "only `text` is read; join the fields into that")?;
    check_count("documents", documents.len())?;
    let instruction = instruction.as_deref().filter(|instruction| !instruction.is_empty());
    let input = instruction.into_iter().fold(Input::new(&query), Input::instruction);
    let with_query = Passage::pairs(model, length::read(cx, object)?.bound(input));
    let with_query = with_query.map_err(|error| Refusal::from(error).at("query"))?;
    let texts: Vec<_> = documents.into_iter().map(|(Document::Plain(text) | Document::Object { text })| text).collect();
    let pair = |(index, text): (usize, &String)| {
        cx.check_cancelled()?;
        with_query(text).map_err(|error| Refusal::from(error).at(&format!("documents[{index}]")))
    };
    let passages: Vec<_> = texts.iter().enumerate().map(pair).collect::<Result<_>>()?;
    let tokens: usize = passages.iter().map(|passage| passage.tokens().len()).sum();
    let shape = move |outputs: Vec<Output>| {
        let label = |output| if let Output::Labels(labels) = output { labels } else { Vec::new() };
        let mut ranked: Vec<_> = outputs.into_iter().flat_map(label).enumerate().collect();
        ranked.sort_by(|a, b| b.1.logit.total_cmp(&a.1.logit));
        let results = ranked.into_iter().take(top_n.filter(|&count| count > 0).unwrap_or(usize::MAX));
        let results = results.map(|(index, label)| {
            let mut result = json!({"index": index, "relevance_score": label.score});
            if return_documents != Some(false) {
                result["document"] = document(&texts[index]);
            }
            result
        });
        let meta = json!({"tokens": {"input_tokens": tokens, "output_tokens": 0}});
        json!({"id": unique_id("rerank-"), "object": "list", "results": results.collect::<Value>(), "meta": meta})
    };
    Ok((passages, Box::new(shape)))
}
