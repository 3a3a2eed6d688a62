//! Steps: picks or compiles the plan for a step's size, and runs its tasks on the executor.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use corewise_exec::{Executor, Job, TaskGraph, TaskId, Topology, Trace};
use corewise_graph::{Graph, Location, Options, Plan, Target, Weight, compile};
use corewise_kernels::{Isa, Packed, Rows};

use crate::batch::{self, Batch, Limits};
use crate::memory::Memory;
use crate::task::StepData;
use crate::{Error, Sequence, Weights};

/// The target for `threads` workers on `topology`. Workers beyond its CPUs only take turns, so they need no tiles of
/// their own.
pub fn target(topology: &Topology, threads: usize) -> Target {
    Target::new(threads.min(topology.cpus().len()), topology.l2_bytes())
}

/// The tasks and edges of `plan`, for an executor. Task ids are indices into [`Plan::tasks`].
pub fn task_graph(plan: &Plan) -> TaskGraph {
    let mut graph = TaskGraph::builder();
    let mut ids: Vec<TaskId> = Vec::with_capacity(plan.tasks().len());
    for task in plan.tasks() {
        let id = match &task.tile {
            Some(tile) => graph.task(plan.stages()[tile.stage].phase as u32, tile.cost),
            None => graph.join(),
        };
        task.predecessors.iter().for_each(|&before| graph.edge(ids[before], id));
        ids.push(id);
    }
    graph.build().expect("a verified plan's edges all lead forward")
}

/// The options of the plan that a [`Runtime`] compiles for a step of this size. Steps of similar sizes share a plan;
/// which ones do may change with any release.
pub fn plan_options(tokens: usize, outputs: usize) -> Options {
    Options::new(capacity(tokens), capacity(outputs))
}

/// Steps clip tiles to their rows, so a few sizes serve them all, but they are close enough together that work is
/// still shared out evenly.
fn capacity(rows: usize) -> usize {
    let rows = rows.min(u32::MAX as usize);
    if rows <= 64 { rows.next_power_of_two() } else { rows.next_multiple_of(rows.next_power_of_two() / 4) }
}

/// The options of a [`Runtime`].
#[derive(Debug)]
#[must_use]
pub struct RuntimeBuilder {
    graph: Arc<Graph>,
    weights: Arc<Weights>,
    executor: Arc<Executor>,
    isa: Isa,
    target: Target,
    fusion: bool,
    tiling: bool,
}

impl RuntimeBuilder {
    /// The instruction set; by default the CPU's best.
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// The machine to cut tiles for; by default the executor's.
    pub fn target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// Whether plans are fused, as they are by default.
    pub fn fusion(self, fusion: bool) -> Self {
        Self { fusion, ..self }
    }

    /// Whether plans are tiled, as they are by default.
    pub fn tiling(self, tiling: bool) -> Self {
        Self { tiling, ..self }
    }

    /// The runtime. It fails if the weights are not those of the graph.
    pub fn build(self) -> Result<Runtime, Error> {
        Ok(Runtime {
            weight_index: self.weights.find(self.graph.weights())?,
            limits: Limits::of(&self.graph),
            plans: Vec::new(),
            batch: Batch::default(),
            arena: Memory::new("activations", 0)?,
            scratch: Vec::new(),
            tracing: false,
            checking: false,
            last_plan: None,
            options: self,
        })
    }
}

/// Runs steps of one graph. It owns the memory for activations and a cache of plans, and shares all else.
pub struct Runtime {
    options: RuntimeBuilder,
    /// For each of the graph's weights, its index in `options.weights`.
    weight_index: Vec<usize>,
    limits: Limits,
    plans: Vec<(Plan, Job)>,
    batch: Batch,
    /// As large as any of `plans` needs, and so is each of `scratch`, which has an entry for each worker.
    arena: Memory,
    scratch: Vec<Memory>,
    tracing: bool,
    checking: bool,
    last_plan: Option<usize>,
}

impl Runtime {
    /// Starts on a runtime for `graph`.
    pub fn builder(graph: Arc<Graph>, weights: Arc<Weights>, executor: Arc<Executor>) -> RuntimeBuilder {
        let target = target(executor.topology(), executor.threads());
        RuntimeBuilder { graph, weights, executor, isa: Isa::best(), target, fusion: true, tiling: true }
    }

    /// Runs the tokens of all `sequences` together, adds them to their caches, and returns the outputs that were asked
    /// for, in order. A token's output has the same bits whatever else is in the step.
    pub fn step(&mut self, sequences: &mut [Sequence<'_>]) -> Result<Rows<'_, f32>, Error> {
        self.step_with(sequences, |executor, job, data| {
            // SAFETY: the executor runs each task of the plan's graph once, after its predecessors, and no two at once
            // under one worker index.
            Ok(executor.run(job, &|task, worker| unsafe { data.run(task.index(), worker) })?)
        })
    }

    /// The plan that a step of this size runs, compiled now if it was not before.
    pub fn plan(&mut self, tokens: usize, outputs: usize) -> Result<&Plan, Error> {
        let index = self.prepare(tokens, outputs)?;
        Ok(&self.plans[index].0)
    }

    /// Whether steps record when and where each task ran. Tracing may allocate.
    pub fn set_tracing(&mut self, on: bool) {
        self.tracing = on;
    }

    /// Whether steps look at every op's result, and fail with [`Error::NonFinite`] at the first NaN or infinity. It
    /// slows them, so use it to find the cause once an output has gone wrong.
    pub fn set_checking(&mut self, on: bool) {
        self.checking = on;
    }

    /// One of the graph's matrices as the kernels read it, or `None` for a vector. Its bytes are the very ones
    /// that steps read, so they show where it lies in memory. Their layout may change with any release.
    pub fn matrix(&self, weight: Weight) -> Option<Packed<'_>> {
        self.options.graph.weights().get(weight.index())?.rows?;
        Some(self.options.weights.matrix(self.weight_index[weight.index()]))
    }

    /// The plan of the last step, and its trace if it was traced.
    pub fn last_trace(&self) -> Option<(&Plan, Trace)> {
        let (plan, job) = &self.plans[self.last_plan?];
        Some((plan, job.trace()?))
    }

    /// A step whose tasks `run_tasks` runs.
    pub(crate) fn step_with(
        &mut self,
        sequences: &mut [Sequence<'_>],
        run_tasks: impl FnOnce(&Executor, &mut Job, &StepData<'_>) -> Result<(), Error>,
    ) -> Result<Rows<'_, f32>, Error> {
        let (tokens, outputs) = batch::check(&self.options.graph, &self.limits, sequences)?;
        let index = self.prepare(tokens, outputs)?;
        self.last_plan = Some(index);
        self.batch.fill(sequences);
        let (plan, job) = &mut self.plans[index];
        job.set_tracing(self.tracing);
        let data = StepData {
            plan,
            isa: self.options.isa,
            weights: &self.options.weights,
            weight_index: &self.weight_index,
            sequences,
            batch: &self.batch,
            arena: &self.arena,
            scratch: &self.scratch,
            first_fault: self.checking.then(|| AtomicUsize::new(usize::MAX)),
        };
        run_tasks(&self.options.executor, job, &data)?;
        if let Some(node) = data.first_fault.and_then(|fault| plan.graph().nodes().get(fault.into_inner())) {
            return Err(Error::non_finite(plan.graph(), node));
        }
        sequences.iter_mut().for_each(Sequence::advance);

        let output = plan.output();
        let Location::Arena { offset, stride, .. } = output.location else { unreachable!("the verifier checked") };
        let width = output.row_bytes / size_of::<f32>();
        // SAFETY: the verified buffer is aligned and within the arena, the plan's capacity is at least `outputs`, and
        // the view borrows `self`, so no task runs while it lives.
        Ok(unsafe { Rows::from_raw(self.arena.at(offset).cast(), outputs, width, stride) })
    }

    /// The index of the plan for a step of this size. Memory grows only here, and before the plan is kept.
    fn prepare(&mut self, tokens: usize, outputs: usize) -> Result<usize, Error> {
        let RuntimeBuilder { graph, executor, target, fusion, tiling, .. } = &self.options;
        let options = plan_options(tokens, outputs).fusion(*fusion).tiling(*tiling);
        if let Some(index) = self.plans.iter().position(|(plan, _)| *plan.options() == options) {
            return Ok(index);
        }
        let plan = compile(graph, &options, target)?;
        if self.arena.len() < plan.arena_bytes() {
            self.arena = Memory::new("activations", plan.arena_bytes())?;
            executor.interleave(self.arena.span(0, self.arena.len()));
        }
        if self.scratch.first().is_none_or(|scratch| scratch.len() < plan.scratch_bytes()) {
            // Only its own worker ever touches each, which puts it on that worker's node.
            let fresh = (0..executor.threads()).map(|_| Memory::new("scratch tiles", plan.scratch_bytes()));
            self.scratch = fresh.collect::<Result<_, _>>()?;
        }
        self.batch.reserve(capacity(tokens));
        let job = executor.prepare(task_graph(&plan));
        self.plans.push((plan, job));
        Ok(self.plans.len() - 1)
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime")
            .field("isa", &self.options.isa)
            .field("plans", &self.plans.len())
            .finish_non_exhaustive()
    }
}
