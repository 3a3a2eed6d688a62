//! `corewise.Model`.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use corewise_bindings::{Cause, Local, Request, Result, Session, Stop, Text, builder, detokenize, tokenize};
use corewise_engine::{Isa, Kind, Output, Task};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::{Value, json};

use crate::convert::{argument, array, from_json, named, path};
use crate::stream::Stream;
use crate::work::{in_background, in_steps, raise};

/// A model in memory, with its worker threads. Any number of Python's threads may use it at once.
///
/// `source` is a GGUF file, a Hugging Face folder, "owner/repo" or "owner/repo:Q4_K_M". What is not cached is
/// downloaded. The options are threads, context_length, step_tokens, quantize, kv_type, isa, memory, memory_check,
/// chat_template and draft, and the approximations.
#[pyclass(frozen, weakref, module = "corewise")]
pub(crate) struct Model {
    source: PathBuf,
    shared: Local<Shared>,
}

struct Shared {
    model: corewise_engine::Model,
    /// The session that was used last, whose tokens the next prompt may well begin with.
    idle: Mutex<Option<Local<Session>>>,
}

impl Model {
    fn engine(&self) -> PyResult<&corewise_engine::Model> {
        Ok(&self.shared.get().map_err(raise)?.model)
    }

    /// Swaps the idle session for another, or for none.
    pub(crate) fn swap_idle(&self, session: Option<Local<Session>>) -> Option<Local<Session>> {
        let mut idle = self.shared.get().ok()?.idle.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut idle, session)
    }

    /// Runs `work` on the idle session or a new one. After a panic, or once memory has run out, the session is dropped.
    fn begin<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Send + FnOnce(&mut Session, Stop<'_>) -> Result<T>,
    ) -> PyResult<(Local<Session>, T)> {
        let model = self.engine()?;
        let mut session = self.swap_idle(None).unwrap_or_else(|| Local::new(Session::new(model.clone())));
        let mut is_kept = false;
        let result = in_steps(py, |stop| {
            work(session.get_mut()?, stop).inspect_err(|error| is_kept = error.cause != Cause::OutOfMemory)
        });
        match result {
            Ok(result) => Ok((session, result)),
            Err(error) => {
                is_kept.then(|| self.swap_idle(Some(session)));
                Err(error)
            }
        }
    }

    fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl Send + FnOnce(&mut Session, Stop<'_>) -> Result<T>,
    ) -> PyResult<T> {
        let (session, result) = self.begin(py, work)?;
        self.swap_idle(Some(session));
        Ok(result)
    }

    fn answer(
        this: &Bound<'_, Self>,
        request: impl Send + FnOnce(&corewise_engine::Model) -> Result<Request>,
    ) -> PyResult<Stream> {
        let model = this.get().engine()?;
        let request = in_steps(this.py(), |_| request(model))?;
        let start = |session: &mut Session, _: Stop<'_>| session.start(request).map(|()| session.summary());
        let (session, summary) = this.get().begin(this.py(), start)?;
        Ok(Stream::new(this.clone().unbind(), session, summary))
    }
}

/// The texts of an argument, and whether it was one by itself.
fn texts(object: &Bound<'_, PyAny>) -> PyResult<(Vec<String>, bool)> {
    match argument(object, "texts")? {
        Value::String(text) => Ok((vec![text], true)),
        texts => Ok((corewise_bindings::FromJson::from_json(&texts, &"texts").map_err(raise)?, false)),
    }
}

#[pymethods]
impl Model {
    #[new]
    #[pyo3(signature = (source, **options))]
    fn new(source: &Bound<'_, PyAny>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let (py, source, options) = (source.py(), path(source, "source")?, named(options)?);
        in_background(py, move |waiter| {
            let model = builder(&source, options, |source| waiter.watch(source))?.load()?;
            model.executor().warnings().iter().for_each(|warning| waiter.warn(warning));
            Isa::warnings().iter().for_each(|warning| waiter.warn(warning));
            Ok(Self { source, shared: Local::new(Shared { model, idle: Mutex::default() }) })
        })
    }

    /// Answers a conversation through the model's chat template, and returns a Stream of pieces of text.
    ///
    /// `messages` is a list of dicts with "role" and "content", or one string from the user. Pass the whole
    /// conversation each time: what it shares with the last one is not computed again. It takes the options of
    /// `generate`, and tools, tool_choice, reasoning_effort, template_variables and continue_final_message.
    #[pyo3(signature = (messages, **options))]
    fn chat(
        this: &Bound<'_, Self>,
        messages: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Stream> {
        let (messages, options) = (argument(messages, "messages")?, named(options)?);
        Self::answer(this, |model| Request::chat(model, &messages, options))
    }

    /// Continues a text or a list of token ids as it is, and returns a Stream of pieces of text.
    ///
    /// The options are max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, frequency_penalty,
    /// presence_penalty, logit_bias, seed, stop, stop_tokens, ignore_eos, logprobs, json_schema, grammar and speculate.
    /// An encoder-decoder answers the prompt, and also takes beams, length_penalty, source_language, target_language
    /// and truncate.
    #[pyo3(signature = (prompt, **options))]
    fn generate(
        this: &Bound<'_, Self>,
        prompt: &Bound<'_, PyAny>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Stream> {
        let (prompt, options) = (argument(prompt, "prompt")?, named(options)?);
        Self::answer(this, |model| Request::generate(model, prompt, options))
    }

    /// The natural log-probability of each token after the first, given those before it, as an array of float64.
    ///
    /// `text` is a string or a list of token ids. Its perplexity is `numpy.exp(-scores.mean())`.
    fn score<'py>(&self, text: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, text) = (text.py(), argument::<Text>(text, "text")?);
        array(py, &self.run(py, |session, stop| session.score(text, stop))?, "float64")
    }

    /// The logits of the token that follows a string or a list of token ids, as an array of float32.
    ///
    /// What the text shares with the last one is not computed again, unless an approximation changes decoding.
    fn logits<'py>(&self, text: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, text) = (text.py(), argument::<Text>(text, "text")?);
        let logits = self.run(py, |session, stop| {
            let prompt = text.prompt(session.model(), "text")?;
            let (_, head) = prompt.tokens().split_last().expect("a prompt has a token");
            // One token by itself would count as decoded, and so might those of the last answer.
            let held = if session.model().approximations().changes_decoding() { &[] } else { session.tokens() };
            let shared = head.iter().zip(held).take_while(|(wanted, held)| wanted == held).count();
            session.truncate(shared);
            session.feed(&prompt.tokens()[shared..], stop)?;
            Ok(session.logits().unwrap_or_default().to_vec())
        })?;
        array(py, &logits, "float32")
    }

    /// The embeddings of a list of texts, as the rows of an array of float32. One string gives one vector.
    ///
    /// A text that is longer than the model's own length is cut, as in sentence-transformers, unless truncate=False.
    /// With prompt_name, the model's prompt of that name, such as "query", goes before each text.
    #[pyo3(signature = (texts, **options))]
    fn embed<'py>(
        &self,
        texts: &Bound<'py, PyAny>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, (texts, is_one), options) = (texts.py(), self::texts(texts)?, named(options)?);
        let vectors = array(py, &self.run(py, |session, stop| session.embed(&texts, options, stop))?, "float32")?;
        if is_one { Ok(vectors) } else { vectors.call_method1("reshape", (texts.len(), self.embedding_size()?)) }
    }

    /// For each of a list of texts, its labels from the best down, or its entities. One string gives one such list.
    ///
    /// With a query, each text is paired with it, as a reranker needs; one that is a decoder also takes an instruction. A
    /// text that is too long is refused, unless truncate=True.
    #[pyo3(signature = (texts, **options))]
    fn classify<'py>(
        &self,
        texts: &Bound<'py, PyAny>,
        options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, (texts, is_one), options) = (texts.py(), self::texts(texts)?, named(options)?);
        let outputs = self.run(py, |session, stop| session.encode(Task::Classify, &texts, options, stop))?;
        let rows = |output| match output {
            Output::Labels(labels) => labels
                .iter()
                .map(|label| json!({"label": label.name, "score": label.score, "logit": label.logit}))
                .collect(),
            Output::Entities(entities) => json!(entities),
            _ => Value::Null,
        };
        let all = from_json(py, outputs.into_iter().map(rows).collect::<Value>())?;
        if is_one { all.get_item(0) } else { Ok(all) }
    }

    /// The token ids of a text.
    ///
    /// Unless special=False, the tokenizer adds its own tokens, such as BOS, and control tokens in the text take effect.
    #[pyo3(signature = (text, **options))]
    fn tokenize(&self, text: &Bound<'_, PyAny>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Vec<u32>> {
        let (py, model, text, mut options) =
            (text.py(), self.engine()?, argument::<String>(text, "text")?, named(options)?);
        in_steps(py, |_| {
            let special = options.take("special")?.unwrap_or(true);
            options.finish().and_then(|()| tokenize(model, &text, special))
        })
    }

    /// The text of a list of token ids, without control tokens.
    fn detokenize(&self, tokens: &Bound<'_, PyAny>) -> PyResult<String> {
        let (py, model, tokens) = (tokens.py(), self.engine()?, argument::<Vec<u32>>(tokens, "tokens")?);
        in_steps(py, |_| detokenize(model, &tokens))
    }

    /// "decoder", "encoder-decoder", "embedder", "sequence-classifier" or "token-classifier".
    #[getter]
    fn kind(&self) -> PyResult<&str> {
        Ok(match self.engine()?.kind() {
            Kind::EncoderDecoder => "encoder-decoder",
            Kind::Embedder => "embedder",
            Kind::SequenceClassifier => "sequence-classifier",
            Kind::TokenClassifier => "token-classifier",
            _ => "decoder",
        })
    }

    /// The number of token ids, and of logits.
    #[getter]
    fn vocab_size(&self) -> PyResult<usize> {
        Ok(self.engine()?.vocab_size())
    }

    /// The most tokens in a sequence.
    #[getter]
    fn context_length(&self) -> PyResult<usize> {
        Ok(self.engine()?.context_length())
    }

    /// The length of an embedding, or None if it gives none.
    #[getter]
    fn embedding_size(&self) -> PyResult<Option<usize>> {
        Ok(self.engine()?.embedding_size())
    }

    /// The number of workers.
    #[getter]
    fn threads(&self) -> PyResult<usize> {
        Ok(self.engine()?.executor().threads())
    }

    fn __repr__(&self) -> String {
        format!("corewise.Model({:?})", self.source)
    }
}
