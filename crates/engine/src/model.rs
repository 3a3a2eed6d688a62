//! A loaded model: everything that sessions share. Only its caches change after loading.

use std::fmt;
use std::sync::Arc;

use corewise_exec::Executor;
use corewise_graph::{Graph, Lookup, Op};
use corewise_model::Sampling;
use corewise_runtime::{KvPool, Plans, Runtime, RuntimeBuilder, Weights};

use crate::constraint::Compiler;
use crate::error::require;
use crate::neighbours::Neighbours;
use crate::{
    Approximations, Batch, Bytes, Encoder, Error, Fallback, Isa, Kind, KvType, ModelBuilder, Outputs, Result,
    SchedulerBuilder, Session, Source, Streaming, Task, Tokenizer,
};

/// A model in memory, with its worker threads. Clones share both, and can go to any thread.
#[derive(Clone)]
pub struct Model {
    pub(crate) description: Arc<corewise_model::Model>,
    pub(crate) graph: Arc<Graph>,
    /// An encoder-decoder's encoder.
    pub(crate) source_graph: Option<Arc<Graph>>,
    pub(crate) weights: Arc<Weights>,
    pub(crate) plans: Plans,
    pub(crate) executor: Arc<Executor>,
    /// The models that share the workers, with this one, and what the user allows for all their weights.
    pub(crate) neighbours: (Neighbours, Option<Bytes>),
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) constraints: Arc<Compiler>,
    pub(crate) draft: Option<Arc<Model>>,
    pub(crate) limits: Limits,
    pub(crate) settings: StepSettings,
}

/// How steps are run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepSettings {
    pub(crate) step_tokens: usize,
    pub(crate) kv_type: KvType,
    pub(crate) isa: Isa,
    pub(crate) fusion: bool,
    pub(crate) tiling: bool,
    pub(crate) times_drafts: bool,
    pub(crate) approximations: Approximations,
}

/// What a sequence of tokens must stay within.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) context: usize,
    pub(crate) vocab_size: usize,
}

impl Limits {
    /// Checks that `tokens` can follow `held` others.
    pub(crate) fn check(self, held: usize, tokens: &[u32]) -> Result<()> {
        if tokens.is_empty() {
            return Err(Error::EmptyPrompt);
        }
        if held + tokens.len() > self.context {
            return Err(Error::ContextOverflow { tokens: held + tokens.len(), exact: true, context: self.context });
        }
        tokens.iter().try_for_each(|&token| self.check_token(token))
    }

    /// The same for a text that an encoder reads.
    pub(crate) fn check_whole(self, tokens: &[u32]) -> Result<()> {
        if tokens.len() > self.context {
            return Err(Error::TooLong { tokens: tokens.len(), exact: true, limit: self.context });
        }
        self.check(0, tokens)
    }

    pub(crate) fn check_token(self, token: u32) -> Result<()> {
        let Self { vocab_size, .. } = self;
        if (token as usize) < vocab_size { Ok(()) } else { Err(Error::UnknownToken { token, vocab_size }) }
    }
}

impl Model {
    /// Loads a GGUF file, a Hugging Face folder, `owner/repo` or `owner/repo:Q4_K_M`, with the default options.
    pub fn load(source: impl Into<Source>) -> Result<Self> {
        Self::builder(source).load()
    }

    /// Starts to load a model with other options.
    pub fn builder(source: impl Into<Source>) -> ModelBuilder {
        ModelBuilder::new(source.into())
    }

    /// Opens a session with an empty KV cache. Sessions take turns on the workers, a step at a time.
    pub fn session(&self) -> Result<Session> {
        self.batch(1).map(Session)
    }

    /// Opens a [`Batch`] of empty sequences.
    pub fn batch(&self, sequences: usize) -> Result<Batch> {
        Batch::new(self, sequences)
    }

    /// The sampling that the model's publisher recommends, where its files say so.
    pub fn sampling_defaults(&self) -> &Sampling {
        self.description.sampling()
    }

    /// Opens an [`Encoder`], if this is an embedding model or a classifier.
    pub fn encoder(&self) -> Result<Encoder> {
        if Task::of(self.kind()) == Task::Generate {
            Task::Embed.check(self.kind())?;
        }
        self.check_positions()?;
        Encoder::new(self)
    }

    /// What it does.
    pub fn kind(&self) -> Kind {
        self.description.kind()
    }

    /// A classifier's labels, in the order of their ids. Other models have none.
    pub fn labels(&self) -> &[String] {
        self.description.classifier().map_or(&[], |classifier| classifier.labels())
    }

    /// The length of an embedding model's vectors.
    pub fn embedding_size(&self) -> Option<usize> {
        self.description.embedder().map(|embedder| embedder.width())
    }

    /// The tokens of a text whose rows an encoder's head reads.
    pub fn outputs(&self) -> Outputs {
        self.description.outputs().unwrap_or(Outputs::All)
    }

    /// The text that an embedding model's publisher puts before texts of the kind `name`, such as `query`.
    pub fn embedding_prompt(&self, name: &str) -> Result<&str> {
        let prompts = self.description.embedder().map_or(&[][..], |embedder| embedder.prompts());
        let known = prompts.iter().map(|(name, _)| name.clone());
        let unknown = || Error::UnknownPrompt { name: name.to_owned(), known: known.collect() };
        prompts.iter().find(|(known, _)| known == name).map(|(_, text)| text.as_str()).ok_or_else(unknown)
    }

    /// Whether it is an embedding model whose last module scales a vector to length 1.
    pub fn normalizes_embeddings(&self) -> bool {
        self.description.embedder().is_some_and(|embedder| embedder.normalizes())
    }

    /// Where to cut an encoder's text: at the context, or sooner if sentence-transformers does so for this model.
    pub fn truncation_length(&self) -> usize {
        let declared = self.description.embedder().and_then(|embedder| embedder.max_seq_length());
        self.limits.context.min(declared.unwrap_or(usize::MAX))
    }

    /// The matrices that [`ModelBuilder::quantize`] could not give the type that its mix calls for.
    pub fn fallbacks(&self) -> &[Fallback] {
        self.description.fallbacks()
    }

    /// How its weights are held, and the cache's hit rate so far, if they do not fit [in memory](ModelBuilder::memory).
    pub fn streaming(&self) -> Option<Streaming> {
        self.weights.streaming()
    }

    /// How keys and values are stored.
    pub fn kv_type(&self) -> KvType {
        self.settings.kv_type
    }

    /// Its [draft model](ModelBuilder::draft), if it has one.
    pub fn draft(&self) -> Option<&Model> {
        self.draft.as_deref()
    }

    /// The approximations that it makes.
    pub fn approximations(&self) -> Approximations {
        self.settings.approximations
    }

    /// Starts on a [`Scheduler`](crate::Scheduler), which runs many requests in each step.
    pub fn scheduler(&self) -> SchedulerBuilder {
        SchedulerBuilder::new(self.clone())
    }

    /// The vocabulary and the chat template.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The workers that run every step.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// The instruction set that the kernels use.
    pub fn isa(&self) -> Isa {
        self.settings.isa
    }

    /// The graph that its steps run; for an encoder-decoder, the decoder's.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The most tokens that a sequence may hold.
    pub fn context_length(&self) -> usize {
        self.limits.context
    }

    /// The context length that the checkpoint declares. Answers degrade beyond it.
    pub fn declared_context_length(&self) -> usize {
        self.description.context_length()
    }

    /// A clone whose context is at most `tokens`.
    pub fn within_context(&self, tokens: usize) -> Self {
        Self { limits: Limits { context: self.limits.context.min(tokens), ..self.limits }, ..self.clone() }
    }

    /// The number of token ids, and of logits for each token.
    pub fn vocab_size(&self) -> usize {
        self.limits.vocab_size
    }

    /// A runtime for the model's graph, to run and trace steps by hand. It shares the weights and the workers, and
    /// leaves it to the caller to stay within the [context length](Self::context_length).
    ///
    /// ```no_run
    /// use corewise_runtime::Sequence;
    ///
    /// let model = corewise_engine::Model::load("model.gguf")?;
    /// let (mut runtime, mut cache) = (model.runtime()?, model.kv_pool().cache());
    /// let tokens = model.tokenizer().encode("Once upon a time")?;
    /// cache.reserve(tokens.len())?;
    /// let logits = runtime.step(&mut [Sequence::new(&mut cache, &tokens)])?;
    /// assert_eq!(logits.row(0).len(), model.vocab_size());
    /// # Ok::<(), corewise_engine::Error>(())
    /// ```
    pub fn runtime(&self) -> Result<Runtime> {
        self.runtime_for(&self.graph)
    }

    /// A new, empty pool with no limit, for the caches that the steps of a [`runtime`](Self::runtime) take.
    pub fn kv_pool(&self) -> KvPool {
        self.pool_for(&self.graph)
    }

    /// A runtime for an encoder-decoder's encoder, with a pool for the caches that its decoder takes as context.
    pub fn source_runtime(&self) -> Result<Option<(Runtime, KvPool)>> {
        self.source_graph.as_ref().map(|graph| Ok((self.runtime_for(graph)?, self.pool_for(graph)))).transpose()
    }

    /// A sequence that outgrew the table of position embeddings would fail the step for all that share it.
    pub(crate) fn check_positions(&self) -> Result<()> {
        let tables = self.graph.nodes().iter().filter_map(|node| match node.op {
            Op::Embed(table, Lookup::Position(offset)) => Some(self.graph.weight(table).rows? - offset),
            _ => None,
        });
        let context = self.limits.context;
        require(tables.min().is_none_or(|rows| context <= rows), "context_length", context, "at most the model's own")
    }

    fn runtime_for(&self, graph: &Arc<Graph>) -> Result<Runtime> {
        Ok(self.runtime_builder(graph).build()?)
    }

    pub(crate) fn runtime_builder(&self, graph: &Arc<Graph>) -> RuntimeBuilder {
        let StepSettings { isa, fusion, tiling, .. } = self.settings;
        let builder = Runtime::builder(graph.clone(), self.weights.clone(), self.executor.clone());
        builder.isa(isa).fusion(fusion).tiling(tiling).plans(self.plans.clone())
    }

    fn pool_for(&self, graph: &Graph) -> KvPool {
        KvPool::for_graph(graph, self.settings.kv_type).placed_for(self.executor.clone())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("limits", &self.limits).field("settings", &self.settings).finish_non_exhaustive()
    }
}
