//! Many requests on one model: a queue and a thread around the driver, or around an encoder.

mod builder;
mod client;
mod passages;
mod precompile;
mod request;
mod stats;
mod thread;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::mpsc;
use std::time::Instant;

pub use builder::SchedulerBuilder;
use client::Client;
use corewise_runtime::KvPool;
use passages::Passages;
use precompile::Precompiler;
pub use request::{Event, Group, Reply, Request, Ticket, Usage};
pub use stats::Stats;
use thread::Thread;

use crate::driver::{Caches, Completion, Driver, Goal, History, Reuse, Scoring, StepLimits};
use crate::error::require;
use crate::model::Limits;
use crate::{Error, Generation, Model, Passage, Result, Task};

/// What a scheduler may hold at once.
#[derive(Clone, Copy)]
struct Capacity {
    requests: usize,
    pages: usize,
    /// The tokens of one sequence.
    context: usize,
    step: StepLimits,
}

enum Backend {
    Generating(Thread<Driver>),
    Encoding(Thread<Passages>),
}

/// Runs requests from any number of threads together. Each gets the tokens that it would get alone, bit for bit.
///
/// Dropping it fails the unfinished requests with [`Error::Stopped`], and waits for the disk cache to be written.
///
/// ```no_run
/// use corewise_engine::{Event, Model, Options, Prompt, Request};
///
/// let model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let scheduler = model.scheduler().start()?;
/// let prompt = Prompt::user(model.tokenizer(), "Name a colour.")?;
/// for event in scheduler.submit(Request::new(prompt, Options::new().max_tokens(16)))? {
///     if let Event::Token { token, .. } = event {
///         print!("{}", token.text);
///     }
/// }
/// # Ok::<(), corewise_engine::Error>(())
/// ```
pub struct Scheduler {
    model: Model,
    capacity: Capacity,
    pool: KvPool,
    requests: Arc<AtomicUsize>,
    backend: Backend,
    _precompiler: Precompiler,
}

impl Scheduler {
    fn spawn(model: Model, caches: Caches, capacity: Capacity) -> Result<Self> {
        let pool = caches.target.pool().clone();
        let backend = if Task::of(model.kind()) == Task::Generate {
            let budget = capacity.pages.saturating_mul(pool.unit_bytes());
            Backend::Generating(Thread::spawn(Driver::new(model.clone(), caches, budget, capacity.step)?)?)
        } else {
            Backend::Encoding(Thread::spawn(Passages::new(&model)?)?)
        };
        let _precompiler = Precompiler::start(&model, capacity.step);
        Ok(Self { model, capacity, pool, requests: Arc::default(), backend, _precompiler })
    }

    /// Queues a request. What is wrong with it, and a full queue, are errors here and not later.
    pub fn submit(&self, request: Request) -> Result<Reply> {
        let (sender, events) = mpsc::channel();
        Ok(Reply { events, _ticket: self.submit_with(request, move |event| _ = sender.send(event))? })
    }

    /// The same with a callback, which suits asynchronous code. `sink` runs between steps on the scheduler's thread,
    /// so it must neither block nor panic. It is dropped when the request is over.
    pub fn submit_with(&self, request: Request, sink: impl Fn(Event) + Send + Sync + 'static) -> Result<Ticket> {
        let Request { prompt, mut options, choices, group, scope, score_prompt } = request;
        let Backend::Generating(thread) = &self.backend else { return Err(self.cannot(Task::Generate)) };
        require(choices > 0, "choices", 0, "at least 1")?;
        if choices > 1 {
            let beams = *options.beams.get_or_insert(1);
            require(beams == 1, "beams", beams, "1 when there are several choices")?;
        }
        score_prompt.map(|_| Task::Score.check(self.model.kind())).transpose()?;
        let limits = Limits { context: self.capacity.context, ..self.model.limits };
        let generation = Generation::within(limits, &self.model, &prompt, &options)?;
        let fits = generation.beams() == 1 || generation.most_pages() <= self.capacity.pages;
        require(fits, "beams", generation.beams(), "few enough for the KV cache; or limit the answer's length")?;
        let client = Client::new(Box::new(sink), choices, &self.requests, self.capacity.requests)?;

        let history = History::new(&self.pool, generation.tokens().to_vec());
        let mut completion =
            Completion::new(0, group.unwrap_or_default(), history, Goal::answer(generation, &self.pool));
        completion.forks = choices - 1;
        completion.scoring = score_prompt.map(|top| Scoring::new(0, prompt.tokens(), top));
        completion.reuse = Reuse::of(&prompt, scope);
        if self.pool.needs_snapshots() {
            completion.reuse.snapshot_turns(&prompt);
            completion.reuse.snapshot_sparsely(&prompt);
        }
        thread.send(client, completion)
    }

    /// Queues passages for an embedding model or a classifier, as one request. Each gets an [`Event::Output`].
    pub fn encode(&self, passages: Vec<Passage>) -> Result<Reply> {
        let (sender, events) = mpsc::channel();
        Ok(Reply { events, _ticket: self.encode_with(passages, move |event| _ = sender.send(event))? })
    }

    /// The same with a callback, as in [`submit_with`](Self::submit_with).
    pub fn encode_with(&self, passages: Vec<Passage>, sink: impl Fn(Event) + Send + Sync + 'static) -> Result<Ticket> {
        let Backend::Encoding(thread) = &self.backend else { return Err(self.cannot(Task::Embed)) };
        require(!passages.is_empty(), "passages", "empty", "at least one")?;
        passages.iter().try_for_each(|passage| self.model.limits.check_whole(passage.tokens()))?;
        let client = Client::new(Box::new(sink), passages.len(), &self.requests, self.capacity.requests)?;
        thread.send(client, (passages, Instant::now()))
    }

    fn cannot(&self, task: Task) -> Error {
        Error::WrongTask { task, kind: self.model.kind() }
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The most tokens in a sequence: the model's context length, or fewer if the KV budget holds fewer.
    pub fn context_length(&self) -> usize {
        self.capacity.context
    }

    /// The most requests that it holds: [`parallel`](SchedulerBuilder::parallel) plus [`queue`](SchedulerBuilder::queue).
    pub fn capacity(&self) -> usize {
        self.capacity.requests
    }

    /// Its figures. They cover every event that has been delivered.
    pub fn stats(&self) -> Stats {
        let stats = match &self.backend {
            Backend::Generating(thread) => thread.stats(),
            Backend::Encoding(thread) => thread.stats(),
        };
        let (pages_in_use, streaming) = (self.pool.pages_in_use(), self.model.streaming());
        Stats { page_limit: self.capacity.pages, pages_in_use, streaming, ..stats }
    }

    /// Whether it takes requests. Only a panic on its thread makes it stop.
    pub fn is_running(&self) -> bool {
        match &self.backend {
            Backend::Generating(thread) => thread.is_running(),
            Backend::Encoding(thread) => thread.is_running(),
        }
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
