//! From a source to a [`Model`]. Whatever can be refused from the headers is refused before a weight is read.

use std::collections::HashMap;
use std::sync::Arc;
use std::{panic, thread};

use corewise_exec::{Executor, ExecutorBuilder, Policy};
use corewise_graph::{DType, Graph, WeightInfo};
use corewise_model::{LoadOptions, Model as Description};
use corewise_runtime::{Plans, Residency, Weights};
use corewise_weights::Checkpoint;

use crate::budget::Budget;
use crate::draft::check_vocabulary;
use crate::error::require;
use crate::model::{Limits, StepSettings};
use crate::neighbours::Neighbours;
use crate::stored::Mapped;
use crate::{
    Approximations, Bytes, Error, FileType, Isa, Kind, KvType, Memory, Model, Result, Source, Task, Tokenizer,
};

/// The options of a [`Model`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ModelBuilder {
    source: Source,
    executor: ExecutorBuilder,
    beside: Option<(Arc<Executor>, Neighbours)>,
    context: Option<usize>,
    chat_template: Option<String>,
    memory: Option<Bytes>,
    memory_check: bool,
    file_type: Option<FileType>,
    kv_type: Option<KvType>,
    task: Option<Task>,
    draft: Option<Source>,
    settings: StepSettings,
}

impl ModelBuilder {
    /// The default for [`step_tokens`](Self::step_tokens).
    pub const STEP_TOKENS: usize = 512;

    pub(crate) fn new(source: Source) -> Self {
        let settings = StepSettings {
            step_tokens: Self::STEP_TOKENS,
            kv_type: KvType::default(),
            isa: Isa::best(),
            fusion: true,
            tiling: true,
            times_drafts: true,
            approximations: Approximations::new(),
        };
        Self {
            source,
            executor: Executor::builder(),
            beside: None,
            context: None,
            chat_template: None,
            memory: None,
            memory_check: true,
            file_type: None,
            kv_type: None,
            task: None,
            draft: None,
            settings,
        }
    }

    /// The number of workers. By default, one for each physical core that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.executor = self.executor.threads(threads);
        self
    }

    /// The scheduling policy.
    pub fn policy(mut self, policy: Arc<dyn Policy>) -> Self {
        self.executor = self.executor.policy(policy);
        self
    }

    /// Runs on the workers of `other`, in place of [`threads`](Self::threads) and [`policy`](Self::policy) of its own.
    /// The models take turns on them, a step at a time.
    ///
    /// They also share one [`memory`](Self::memory) budget, which is that of `other` unless another is given. This model
    /// gets what those that are loaded have left, so load the largest last: it is then the one that streams.
    pub fn beside(mut self, other: &Model) -> Self {
        let (neighbours, memory) = other.neighbours.clone();
        (self.beside, self.memory) = (Some((other.executor.clone(), neighbours)), self.memory.or(memory));
        self
    }

    /// The most tokens in a sequence. By default, what the model declares. Positions take memory only once used.
    pub fn context_length(mut self, tokens: usize) -> Self {
        self.context = Some(tokens);
        self
    }

    /// The most tokens in one step. Longer prompts take several, but an encoder's text always goes through whole.
    pub fn step_tokens(mut self, tokens: usize) -> Self {
        self.settings.step_tokens = tokens;
        self
    }

    /// Converts the weights to this mix of types as they load. [`Model::fallbacks`] lists those that it does not fit.
    pub fn quantize(mut self, file_type: FileType) -> Self {
        self.file_type = Some(file_type);
        self
    }

    /// A much smaller decoder with the same vocabulary, which guesses tokens for [speculation](crate::Options::speculate).
    /// It changes the speed, never an answer.
    ///
    /// It shares the model's workers and memory budget. Float weights are converted to Q8_0.
    pub fn draft(mut self, source: impl Into<Source>) -> Self {
        self.draft = Some(source.into());
        self
    }

    /// Whether the number of draft tokens follows the measured times of steps, as it does by default. If not, it follows
    /// fixed costs, and the same requests take the same steps on every run.
    pub fn time_drafts(mut self, timed: bool) -> Self {
        self.settings.times_drafts = timed;
        self
    }

    /// Refuses a model that cannot do `task`, before its weights are read.
    pub fn task(mut self, task: Task) -> Self {
        self.task = Some(task);
        self
    }

    /// F16, but F32 for an encoder or encoder-decoder in F32: its cache is small, and rounding could flip a label.
    pub fn default_kv_type(description: &Description) -> KvType {
        let is_f32 = description.weights().iter().all(|weight| weight.rows.is_none() || weight.dtype == DType::F32);
        if is_f32 && description.kind() != Kind::Decoder { KvType::F32 } else { KvType::default() }
    }

    /// How keys and values are stored, in place of [the default](Self::default_kv_type).
    pub fn kv_type(mut self, kv_type: KvType) -> Self {
        self.kv_type = Some(kv_type);
        self
    }

    /// Trades accuracy for speed or memory. They hold for every sequence of the model, and by default there are none.
    pub fn approximations(mut self, approximations: Approximations) -> Self {
        self.settings.approximations = approximations;
        self
    }

    /// The instruction set. By default, the best that this CPU has.
    pub fn isa(mut self, isa: Isa) -> Self {
        self.settings.isa = isa;
        self
    }

    /// Whether the compiler fuses ops, as it does by default.
    pub fn fusion(mut self, fusion: bool) -> Self {
        self.settings.fusion = fusion;
        self
    }

    /// Whether the compiler cuts ops into cache-sized tiles, as it does by default.
    pub fn tiling(mut self, tiling: bool) -> Self {
        self.settings.tiling = tiling;
        self
    }

    /// A Jinja chat template, in place of the model's own. Loading fails if it does not parse.
    pub fn chat_template(mut self, template: impl Into<String>) -> Self {
        self.chat_template = Some(template.into());
        self
    }

    /// The most memory for the weights. By default, and at most, that is [`Memory::available`] less some room to run in.
    ///
    /// A larger model is streamed from its files, more slowly but with the same logits: a mixture's experts, or some of a
    /// dense model's layers. [`Model::streaming`] tells. The KV cache counts only as far as one step fills it.
    pub fn memory(mut self, budget: Bytes) -> Self {
        self.memory = Some(budget);
        self
    }

    /// Whether [`Memory::available`] bounds the weights, as it does by default. If not, only [`memory`](Self::memory) does.
    pub fn memory_check(mut self, check: bool) -> Self {
        self.memory_check = check;
        self
    }

    /// Finds or downloads the model, starts the workers and loads the weights. A file that changes meanwhile is an error.
    ///
    /// The files may be deleted afterwards. Only streamed weights and tables that are too large to load, such as Gemma 4's
    /// embeddings for each layer, are read from the open files as they are needed. Such a read fails its step if the file
    /// has been written to.
    pub fn load(self) -> Result<Model> {
        require(self.settings.step_tokens > 0, "step_tokens", 0, "at least 1")?;
        require(self.context != Some(0), "context_length", 0, "at least 1")?;
        let is_blank = self.chat_template.as_ref().is_some_and(|template| template.trim().is_empty());
        require(!is_blank, "chat_template", "empty", "a Jinja template")?;
        self.load_for(None)
    }

    /// A draft is given the tokenizer of its `target`.
    fn load_for(&self, target: Option<&Tokenizer>) -> Result<Model> {
        self.source.read(|path| {
            let checkpoint = Checkpoint::open(path)?;
            let model = self.load_from(&checkpoint, target);
            // A file that has changed meanwhile explains any other error too.
            checkpoint.check_unchanged()?;
            model
        })
    }

    fn load_from(&self, checkpoint: &Checkpoint, target: Option<&Tokenizer>) -> Result<Model> {
        let mut settings = self.settings;
        let description = Arc::new(self.describe(checkpoint, target.is_some())?);
        self.task.map(|task| task.check(description.kind())).transpose()?;
        settings.kv_type = self.kv_type.unwrap_or_else(|| Self::default_kv_type(&description));
        let context = self.context.unwrap_or(description.context_length());
        let limits = Limits { context, vocab_size: description.vocab_size() };
        settings.approximations = settings.approximations.with_defaults(description.graph(), settings.kv_type);
        let graph = Arc::new(description.graph().approximate(&settings.approximations).map_err(Error::Approximation)?);
        let Approximations { attention_budget, kv_limit, .. } = settings.approximations;
        for (name, positions) in [("attention_budget", attention_budget), ("kv_limit", kv_limit)] {
            let Some(positions) = positions else { continue };
            let most = context.max(description.context_length());
            require(positions <= most, name, positions, "at most the model's context length")?;
            let decodes = Task::of(description.kind()) == Task::Generate;
            require(decodes, name, positions, "unset for a model that does not decode")?;
        }
        let source_graph = description.encoder_graph().cloned().map(Arc::new);
        // A pair's vocabularies are compared before a weight is read. Any other is parsed while the weights load.
        let parse = || Tokenizer::from_checkpoint(checkpoint);
        let early = (target.is_some() || self.draft.is_some()).then(parse).transpose()?;
        target.zip(early.as_ref()).map(|(target, own)| check_vocabulary(target, own)).transpose()?;
        let draft = self.draft.as_ref().zip(early.as_ref());
        let draft = draft.map(|(source, own)| self.load_draft(source, own, description.kind()));
        let draft = draft.transpose()?.map(Arc::new);
        let beside_draft = draft.as_ref().map(|draft| (draft.executor.clone(), draft.neighbours.0.clone()));
        let (executor, neighbours) = beside_draft.or_else(|| self.beside.clone()).unzip();
        let neighbours = neighbours.unwrap_or_default();
        let available = self.memory_check.then(Memory::available).flatten();
        let available = available.map(|memory| memory.less(neighbours.promised()));
        let budget = Budget { limit: self.memory, taken: neighbours.bytes(), available };
        let source = Mapped::new(&description, checkpoint);
        let held = held_weights(&description, &graph);
        let graphs: Vec<&Graph> = source_graph.iter().chain([&graph]).map(Arc::as_ref).collect();
        let streaming = budget.plan(&held, &graphs, limits.vocab_size, &source, settings)?;
        check_approximations(&settings.approximations, description.kind(), streaming.is_some())?;
        let bytes = streaming.as_ref().map_or_else(|| Weights::size(&held), |&(_, bytes)| bytes);

        let executor = executor.map_or_else(|| self.executor.clone().build().map(Arc::new), Ok)?;
        let (late, weights) = side_by_side(
            || early.is_none().then(parse),
            || match streaming {
                None => Weights::load(&held, &source, &executor),
                Some((residency, bytes)) => {
                    let residency =
                        settings.approximations.cache_aware.into_iter().fold(residency, Residency::cache_aware);
                    Weights::load_within(residency, bytes, &source, &executor).inspect(|_| checkpoint.evict())
                }
            },
        );
        let mut tokenizer = early.or(late.transpose()?).expect("it is parsed early or late");
        let weights = Arc::new(weights?);
        if let Some(template) = self.chat_template.clone() {
            tokenizer.set_chat_template(template);
            tokenizer.check_chat_template()?;
        }
        let (tokenizer, constraints) = (Arc::new(tokenizer), Arc::default());
        neighbours.add(&weights, bytes as u64);
        Ok(Model {
            description,
            graph,
            source_graph,
            weights,
            plans: Plans::new(),
            executor,
            neighbours: (neighbours, self.memory),
            tokenizer,
            constraints,
            draft,
            limits,
            settings,
        })
    }

    fn describe(&self, checkpoint: &Checkpoint, is_draft: bool) -> Result<Description> {
        let load = |mix| Description::load(checkpoint, LoadOptions::new().file_type(mix).context_length(self.context));
        let description = load(self.file_type)?;
        let is_float = description.weights().iter().all(|weight| weight.dtype.block_len() == 1);
        Ok(if is_draft && is_float { load(Some(FileType::Q8_0))? } else { description })
    }

    /// It loads first, so that if either model has to stream, it is the target.
    fn load_draft(&self, source: &Source, target: &Tokenizer, kind: Kind) -> Result<Model> {
        require(kind == Kind::Decoder, "draft", "set", "left out unless the model is a decoder")?;
        let is_limited = self.settings.approximations.kv_limit.is_some();
        require(!is_limited, "draft", "set", "left out under a KV limit, which takes no guesses")?;
        let builder = Self {
            executor: self.executor.clone(),
            beside: self.beside.clone(),
            memory: self.memory,
            memory_check: self.memory_check,
            task: Some(Task::Score),
            settings: StepSettings { approximations: Approximations::new(), ..self.settings },
            ..Self::new(source.clone())
        };
        builder.load_for(Some(target)).map_err(|error| match error {
            Error::DraftVocabulary { .. } => error,
            _ => Error::Draft(Box::new(error)),
        })
    }
}

/// The model's weights, those of `graph` being held as it declares them, which an approximation may have changed.
fn held_weights(description: &Description, graph: &Graph) -> Vec<WeightInfo> {
    let declared: HashMap<_, _> = graph.weights().iter().map(|info| (&info.name, info)).collect();
    description.weights().iter().map(|info| declared.get(&info.name).copied().unwrap_or(info).clone()).collect()
}

/// What the graph alone cannot tell.
fn check_approximations(approximations: &Approximations, kind: Kind, is_streamed: bool) -> Result<()> {
    let (sparsity, decodes) = (approximations.sparsity.unwrap_or(0.0), Task::of(kind) == Task::Generate);
    require(
        decodes || sparsity == 0.0,
        "sparsity",
        sparsity,
        "0 for an encoder, which does not decode and so would not gain",
    )?;
    let Some(strength) = approximations.cache_aware else { return Ok(()) };
    require(
        is_streamed,
        "cache_aware",
        strength,
        "unset for a model that fits in memory, where every weight is at hand",
    )
}

/// Runs `aside` on a thread of its own while `main` runs, or after it if the system refuses a thread.
fn side_by_side<A: Send, B>(aside: impl Fn() -> A + Sync, main: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, &aside);
        let main = main();
        match helper {
            Ok(helper) => (helper.join().unwrap_or_else(|payload| panic::resume_unwind(payload)), main),
            Err(_) => (aside(), main),
        }
    })
}
