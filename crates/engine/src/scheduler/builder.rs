//! The options of a scheduler.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Capacity, Scheduler};
use crate::driver::{Caches, StepLimits};
use crate::error::require;
use crate::prefix::{Disk, PrefixCache, Warn};
use crate::{Bytes, Error, Kind, Memory, Model, Outputs, Result, Task};

/// The default budget, unless one context needs more or memory is short.
const KV_MEMORY: u64 = 2 << 30;

/// The options of a [`Scheduler`], from [`Model::scheduler`].
#[derive(Clone)]
#[must_use]
pub struct SchedulerBuilder {
    model: Model,
    parallel: usize,
    queue: usize,
    prefill_chunk: usize,
    kv_memory: Option<Bytes>,
    disk: Option<(PathBuf, Bytes)>,
    warn: Warn,
    /// How many schedulers share the KV budget.
    shares: u64,
    has_neighbours: bool,
}

impl SchedulerBuilder {
    /// The default for [`parallel`](Self::parallel).
    pub const PARALLEL: usize = 32;
    /// The default for [`queue`](Self::queue).
    pub const QUEUE: usize = 256;
    /// The default for [`prefill_chunk`](Self::prefill_chunk).
    pub const PREFILL_CHUNK: usize = 64;

    pub(crate) fn new(model: Model) -> Self {
        let (parallel, queue, prefill_chunk) = (Self::PARALLEL, Self::QUEUE, Self::PREFILL_CHUNK);
        let warn = Arc::new(|_: &str| ());
        Self {
            model,
            parallel,
            queue,
            prefill_chunk,
            kv_memory: None,
            disk: None,
            warn,
            shares: 1,
            has_neighbours: false,
        }
    }

    /// The most sequences in a step. The model's [`step_tokens`](crate::ModelBuilder::step_tokens) also bound it.
    pub fn parallel(self, sequences: usize) -> Self {
        Self { parallel: sequences, ..self }
    }

    /// How many requests are held beyond [`parallel`](Self::parallel). One more is refused with [`Error::QueueFull`].
    pub fn queue(self, requests: usize) -> Self {
        Self { queue: requests, ..self }
    }

    /// The most prompt tokens in a step while answers are streaming. Fewer make the pauses in those answers shorter.
    pub fn prefill_chunk(self, tokens: usize) -> Self {
        Self { prefill_chunk: tokens, ..self }
    }

    /// The memory for all sequences and cached prefixes, which is taken only as it fills. By default 2 GiB, or one
    /// full context if that is more, but at most half of [`Memory::available`]. A draft model's state comes out of it too.
    pub fn kv_memory(self, budget: Bytes) -> Self {
        Self { kv_memory: Some(budget), ..self }
    }

    /// Readies it to be one of the schedulers of `models`, which include its own and were loaded
    /// [beside](crate::ModelBuilder::beside) each other.
    ///
    /// Those that generate text, and decoders that embed or rerank, get equal parts of [`kv_memory`](Self::kv_memory). The others wait for a step to end,
    /// so a decoder's steps have at most [`prefill_chunk`](Self::prefill_chunk) plus [`parallel`](Self::parallel) tokens.
    pub fn among(self, models: &[Model]) -> Self {
        // An encoder's state is that of one short step.
        let has_share = |model: &Model| Task::of(model.kind()) == Task::Generate || model.outputs() == Outputs::Last;
        let shares = if has_share(&self.model) { models.iter().filter(|model| has_share(model)).count() } else { 1 };
        Self { shares: shares.max(1) as u64, has_neighbours: models.len() > 1, ..self }
    }

    /// Also keeps prefixes in `folder`, up to `limit`, where a later scheduler finds them.
    pub fn disk_cache(self, folder: impl Into<PathBuf>, limit: Bytes) -> Self {
        Self { disk: Some((folder.into(), limit)), ..self }
    }

    /// Is told of trouble that fails no request, such as a full disk.
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warn: Arc::new(warn), ..self }
    }

    /// Opens the disk cache, if there is one, and starts the scheduler's thread.
    pub fn start(self) -> Result<Scheduler> {
        let model = &self.model;
        require(self.parallel > 0, "parallel", 0, "at least 1")?;
        require(self.prefill_chunk > 0, "prefill_chunk", 0, "at least 1")?;
        model.check_positions()?;
        let has_prefixes = model.kind() == Kind::Decoder;
        require(has_prefixes || self.disk.is_none(), "disk_cache", "set", "left out unless the model is a decoder")?;
        let pool = model.kv_pool();
        let (tokens, unit) = (model.settings.step_tokens, pool.unit_bytes().max(1) as u64);
        let bytes_for = |positions| Bytes((pool.pages_for(positions, tokens) as u64).saturating_mul(unit));
        // A draft model takes the part of the budget in which it can hold the same positions.
        let (own, draft_pool) = (bytes_for(model.context_length()).0, model.draft().map(Model::kv_pool));
        let drafts = draft_pool.as_ref().map_or(0, |pool| {
            (pool.pages_for(model.context_length(), tokens) as u64).saturating_mul(pool.unit_bytes() as u64)
        });
        let by_default = || default_budget(model, Bytes(own.saturating_add(drafts)), self.shares);
        let whole = self.kv_memory.map_or_else(by_default, |budget| Bytes(budget.0 / self.shares)).0;
        let for_draft = (u128::from(whole) * u128::from(drafts) / (u128::from(own) + u128::from(drafts)).max(1)) as u64;
        let draft = draft_pool.map(|pool| {
            let pages = usize::try_from(for_draft / pool.unit_bytes().max(1) as u64).unwrap_or(usize::MAX);
            PrefixCache::new(pool, pages, None)
        });
        let budget = Bytes(whole - for_draft);
        let pages = usize::try_from(budget.0 / unit).unwrap_or(usize::MAX);
        let context = longest(model.context_length(), |positions| bytes_for(positions) <= budget);
        if context == 0 {
            return Err(Error::BudgetTooSmall { budget, page: bytes_for(1) });
        }
        let disk = self.disk.map(|(folder, limit)| Disk::open(&folder, limit.0, model, self.warn)).transpose()?;
        let mut step = StepLimits::new(model, tokens);
        (step.sequences, step.chunk) = (self.parallel.min(tokens), self.prefill_chunk);
        if self.has_neighbours && has_prefixes {
            step.tokens = tokens.min(step.chunk.saturating_add(step.sequences));
        }
        let target = if has_prefixes { PrefixCache::new(pool, pages, disk) } else { PrefixCache::disabled(pool) };
        let capacity = Capacity { requests: self.parallel.saturating_add(self.queue), pages, context, step };
        let model = if Task::of(model.kind()) == Task::Generate { self.model } else { model.within_context(context) };
        Scheduler::spawn(model, Caches { target, draft }, capacity)
    }
}

fn default_budget(model: &Model, context: Bytes, shares: u64) -> Bytes {
    let promised = model.neighbours.0.promised();
    let available = Memory::available().map_or(u64::MAX, |memory| memory.less(promised).bytes().0);
    Bytes(context.0.max(KV_MEMORY / shares).min(available / 2 / shares))
}

/// The greatest length up to `most` that `fits`, or 0. All that are shorter than one that fits do too.
fn longest(most: usize, fits: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = high - (high - low) / 2;
        (low, high) = if fits(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}

impl fmt::Debug for SchedulerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchedulerBuilder").field("parallel", &self.parallel).finish_non_exhaustive()
    }
}
