//! Steps: picks or compiles the plan for a step's size, and runs its tasks on the executor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use corewise_exec::{Executor, Job, Trace};
use corewise_graph::{Buffer, Graph, Layout, Location, Options, Plan, RowSet, Target, Value, Weight};
use corewise_kernels::{Isa, KvType, Packed, Rows};

use crate::inputs::list;
use crate::mapping::Mapping;
use crate::plans::{Compiled, capacity};
use crate::rows::RowTable;
use crate::sequence::{self, Limits};
use crate::stream::{Order, StreamStep};
use crate::task::{FirstFault, StepData};
use crate::temporary::Temporaries;
use crate::{Error, KvPool, Plans, Sequence, Weights, plan_options, target};

/// The options of a [`Runtime`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RuntimeBuilder {
    graph: Arc<Graph>,
    weights: Arc<Weights>,
    executor: Arc<Executor>,
    isa: Isa,
    kv_type: KvType,
    target: Target,
    fusion: bool,
    tiling: bool,
    plans: Plans,
}

impl RuntimeBuilder {
    /// The instruction set; by default the CPU's best.
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// How the keys and values of sequences that have no cache are held during their step; by default as `f32`.
    pub fn kv_type(self, kv_type: KvType) -> Self {
        Self { kv_type, ..self }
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

    /// The cache to take plans from and add them to; by default one of its own.
    pub fn plans(self, plans: Plans) -> Self {
        Self { plans, ..self }
    }

    /// Readies the plan for steps of this size, for the runtimes that this builder and its clones have made
    /// or will make. It runs on the calling thread, and delays no step of another size.
    pub fn compile(&self, tokens: usize, outputs: usize) -> Result<(), Error> {
        let compiled = self.plans.get(&self.graph, self.plan_options(tokens, outputs), self.target)?;
        let weight_index = self.weights.find(self.graph.weights())?;
        compiled.return_job(&self.executor, compiled.take_job(&self.executor, &self.weights, &weight_index));
        Ok(())
    }

    fn plan_options(&self, tokens: usize, outputs: usize) -> Options {
        plan_options(tokens, outputs).fusion(self.fusion).tiling(self.tiling)
    }

    /// The runtime. It fails if the weights are not those of the graph.
    pub fn build(self) -> Result<Runtime, Error> {
        let pool = KvPool::for_graph(&self.graph, self.kv_type).placed_for(self.executor.clone());
        let has_state = !self.graph.kv_layers().is_empty() || !self.graph.recurrent_layers().is_empty();
        Ok(Runtime {
            temporaries: Temporaries::new(pool, has_state),
            weight_index: self.weights.find(self.graph.weights())?,
            limits: Limits::of(&self.graph),
            plans: Vec::new(),
            orders: Vec::new(),
            rows: RowTable::default(),
            arena: Mapping::new("activations", 0)?,
            scratch: Vec::new(),
            tracing: false,
            checking: false,
            cancel: None,
            last_plan: None,
            has_outputs: false,
            expert_loads: Vec::new(),
            options: self,
        })
    }
}

/// Runs steps of one graph. It owns the memory for activations, and shares all else.
pub struct Runtime {
    options: RuntimeBuilder,
    /// For each of the graph's weights, its index in `options.weights`.
    weight_index: Vec<usize>,
    limits: Limits,
    temporaries: Temporaries,
    /// Those that it has used.
    plans: Vec<(Arc<Compiled>, Job)>,
    /// One for each of `plans`, if the weights are streamed.
    orders: Vec<Order>,
    rows: RowTable,
    /// As large as any of `plans` needs, and so is each of `scratch`, which has an entry for each worker.
    arena: Mapping,
    scratch: Vec<Mapping>,
    tracing: bool,
    checking: bool,
    cancel: Option<Arc<AtomicBool>>,
    last_plan: Option<usize>,
    /// Whether the arena holds the outputs of a step of `last_plan`, whose rows are `rows`.
    has_outputs: bool,
    expert_loads: Vec<(Value, Vec<usize>)>,
}

impl Runtime {
    /// Starts on a runtime for `graph`.
    pub fn builder(graph: Arc<Graph>, weights: Arc<Weights>, executor: Arc<Executor>) -> RuntimeBuilder {
        let target = target(executor.topology(), executor.threads());
        RuntimeBuilder {
            graph,
            weights,
            executor,
            isa: Isa::best(),
            kv_type: KvType::F32,
            target,
            fusion: true,
            tiling: true,
            plans: Plans::new(),
        }
    }

    /// Runs the tokens of all `sequences` together, adds them to their caches, and returns the outputs that were asked
    /// for, in order. A token's output has the same bits whatever else is in the step.
    pub fn step(&mut self, sequences: &mut [Sequence<'_>]) -> Result<Rows<'_, f32>, Error> {
        let cancel = self.cancel.clone();
        self.step_with(sequences, |executor, job, data| match (data.stream, cancel) {
            // SAFETY: the executor runs each task of the plan's graph once, after its predecessors, and no two at once
            // under one worker index.
            (None, None) => Ok(executor.run(job, &|task, worker| unsafe { data.run(task.index(), worker) })?),
            (None, Some(flag)) => {
                let has_skipped = AtomicBool::new(false);
                executor.run(job, &|task, worker| {
                    if flag.load(Relaxed) || has_skipped.load(Relaxed) {
                        return has_skipped.store(true, Relaxed);
                    }
                    // SAFETY: likewise. A predecessor that was skipped would have set `has_skipped`, which stays set.
                    unsafe { data.run(task.index(), worker) }
                })?;
                if has_skipped.into_inner() { Err(Error::Cancelled) } else { Ok(()) }
            }
            // A tile that was skipped would never release its streamed weights.
            (Some(_), Some(flag)) if flag.load(Relaxed) => Err(Error::Cancelled),
            (Some(step), _) => Ok(executor.run_suspendable(job, &|task, worker, suspender| {
                // SAFETY: as in the first case, and it calls a task again only after a call that suspended it has returned.
                unsafe { data.run_streamed(step, task.index(), worker, suspender) }
            })?),
        })
    }

    /// While `flag` is set, steps fail with [`Error::Cancelled`]. One that is under way skips its remaining tasks, unless
    /// its weights are streamed.
    pub fn cancel_on(&mut self, flag: Option<Arc<AtomicBool>>) {
        self.cancel = flag;
    }

    /// One of the graph's [named outputs](corewise_graph::GraphBuilder::output), as the last step left it. It has a row
    /// for each of that step's tokens, or if it was gathered, for each output that was asked for.
    pub fn output(&self, name: &str) -> Result<Rows<'_, f32>, Error> {
        let refuse = |problem: String| Error::Output { name: name.to_owned(), problem };
        let plan = self.last_outputs().ok_or_else(|| refuse("read it right after a step that succeeded".to_owned()))?;
        let (buffer, rows) = plan.named_output(name).ok_or_else(|| {
            let known = list(plan.graph().named_outputs().iter().map(|(name, _)| &**name));
            refuse(format!("the graph names no such output; it names {known}"))
        })?;
        Ok(self.view(buffer, rows))
    }

    /// The plan whose outputs the arena holds.
    fn last_outputs(&self) -> Option<&Plan> {
        self.last_plan.filter(|_| self.has_outputs).map(|index| &self.plans[index].0.plan)
    }

    /// The last step's rows of an output of one of `plans`.
    fn view(&self, output: &Buffer, rows: RowSet) -> Rows<'_, f32> {
        let Location::Arena { offset, stride, .. } = output.location else { unreachable!("the verifier checked") };
        let (rows, width) = (self.rows.live(rows, &(0..output.rows)), output.row_bytes / size_of::<f32>());
        // SAFETY: the verified buffer is aligned and within the arena, it has at least `rows` rows, and the view borrows
        // `self`, so no task runs while it lives.
        unsafe { Rows::from_raw(self.arena.at(offset).cast(), rows, width, stride) }
    }

    /// The plan that a step of this size runs, compiled now if it was not before.
    pub fn plan(&mut self, tokens: usize, outputs: usize) -> Result<&Plan, Error> {
        let index = self.prepare(tokens, outputs)?;
        Ok(&self.plans[index].0.plan)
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

    /// One of the graph's matrices as the kernels read it, or `None` for a streamed one or any other weight. Its bytes
    /// are the very ones that steps read, so they show where it lies in memory. Their layout may change with any release.
    pub fn matrix(&self, weight: Weight) -> Option<Packed<'_>> {
        self.options.graph.weights().get(weight.index()).filter(|info| info.layout == Layout::Packed)?;
        let (weights, index) = (&self.options.weights, self.weight_index[weight.index()]);
        weights.streamed(index).is_none().then(|| weights.matrix(index))
    }

    /// The plan of the last step, and its trace if it was traced.
    pub fn last_trace(&self) -> Option<(&Plan, Trace)> {
        let (compiled, job) = &self.plans[self.last_plan?];
        Some((&compiled.plan, job.trace()?))
    }

    /// If the last step was traced: each routing table of its plan, in no order, with the tokens that each expert had.
    pub fn last_expert_loads(&self) -> &[(Value, Vec<usize>)] {
        &self.expert_loads
    }

    /// A step whose tasks `run_tasks` runs.
    pub(crate) fn step_with(
        &mut self,
        sequences: &mut [Sequence<'_>],
        run_tasks: impl FnOnce(&Executor, &mut Job, &StepData<'_>) -> Result<(), Error>,
    ) -> Result<Rows<'_, f32>, Error> {
        self.has_outputs = false;
        self.temporaries.lend(sequences);
        let outcome = self.run_step(sequences, run_tasks);
        self.temporaries.take_back(sequences);
        let index = outcome?;
        self.has_outputs = true;
        Ok(self.view(self.plans[index].0.plan.output(), RowSet::Outputs))
    }

    /// Every sequence has a cache by now. It gives the index of the plan that ran.
    fn run_step(
        &mut self,
        sequences: &mut [Sequence<'_>],
        run_tasks: impl FnOnce(&Executor, &mut Job, &StepData<'_>) -> Result<(), Error>,
    ) -> Result<usize, Error> {
        let (tokens, outputs) = sequence::check(&self.options.graph, &self.limits, sequences)?;
        let index = self.prepare(tokens, outputs)?;
        self.temporaries.reserve(sequences)?;
        self.last_plan = Some(index);
        self.rows.fill(sequences);
        let (compiled, job) = &mut self.plans[index];
        let plan = &compiled.plan;
        job.set_tracing(self.tracing);
        // An outer step would hold the turn at the streamed weights for ever.
        self.options.executor.check_not_nested()?;
        let stream = self.options.weights.stream.as_ref();
        let stream = stream.map(|stream| StreamStep::begin(stream, &self.orders[index], tokens, outputs));
        let data = StepData {
            plan,
            isa: self.options.isa,
            weights: &self.options.weights,
            weight_index: &self.weight_index,
            stream: stream.as_ref(),
            sequences,
            rows: &self.rows,
            arena: &self.arena,
            scratch: &self.scratch,
            checking: self.checking,
            first_fault: FirstFault::default(),
            expert_loads: self.tracing.then(Default::default),
        };
        run_tasks(&self.options.executor, job, &data)?;
        self.expert_loads = data.expert_loads.unwrap_or_default().into_inner();
        let first_fault = data.first_fault;
        stream.map(StreamStep::finish).transpose()?;
        first_fault.into_result(plan.graph())?;
        sequences.iter_mut().for_each(Sequence::advance);
        Ok(index)
    }

    /// The index of the plan for a step of this size. Memory grows only here, and before the plan is kept.
    fn prepare(&mut self, tokens: usize, outputs: usize) -> Result<usize, Error> {
        let RuntimeBuilder { graph, executor, target, plans, .. } = &self.options;
        let options = self.options.plan_options(tokens, outputs);
        if let Some(index) = self.plans.iter().position(|(compiled, _)| *compiled.plan.options() == options) {
            return Ok(index);
        }
        let compiled = plans.get(graph, options, *target)?;
        let plan = &compiled.plan;
        if self.arena.len() < plan.arena_bytes() {
            self.has_outputs = false;
            self.arena = Mapping::new("activations", plan.arena_bytes())?;
            executor.interleave(self.arena.span(0, self.arena.len()));
        }
        if self.scratch.first().is_none_or(|scratch| scratch.len() < plan.scratch_bytes()) {
            // Only its own worker ever touches each, which puts it on that worker's node.
            let fresh = (0..executor.threads()).map(|_| Mapping::new("scratch tiles", plan.scratch_bytes()));
            self.scratch = fresh.collect::<Result<_, _>>()?;
        }
        self.rows.reserve(capacity(tokens));
        if let Some(stream) = &self.options.weights.stream {
            self.orders.push(Order::new(plan, &self.options.weights, &self.weight_index, stream)?);
        }
        let job = compiled.take_job(executor, &self.options.weights, &self.weight_index);
        self.plans.push((compiled, job));
        Ok(self.plans.len() - 1)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.plans.drain(..).for_each(|(compiled, job)| compiled.return_job(&self.options.executor, job));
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
