//! What a step needs of the cache, and when it gets it.
//!
//! Each matmul with a streamed matrix is a *demand*. Its units are known from the start if it is dense, and otherwise once
//! the tokens are routed or their inputs pruned. Demands are *granted* in the plan's order, as soon as their units are known and can be pinned,
//! and that starts the reads. So reading runs as far ahead of the arithmetic as the cache and the routing allow. The pins
//! last until the demand's stage has finished.
//!
//! No step deadlocks: the first unfinished stage waits only for earlier ones, which hold no pins; no later one has a grant
//! before it has all of its own; and [`Order::new`] has checked that each stage fits the cache.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{MutexGuard, PoisonError};

use corewise_exec::Resumer;
use corewise_graph::{Graph, Op, Operand, Plan, RowSet, Value};
use corewise_kernels::{Rows, ScatteredColumns};

use super::cache::{Cache, State, Stream, Waiter};
use crate::weights::problem;
use crate::{Error, Weights};

/// The most tokens in a step whose choices the cache-aware mode sways. More need nearly every unit between them, so it would
/// cost accuracy and save no read.
const SWAYED_TOKENS: usize = 16;

/// One matmul's need for one streamed matrix. Once it is known, its atomics change only under the cache's lock.
#[derive(Debug)]
struct Demand {
    /// The matmul.
    node: Value,
    matrix: usize,
    first_unit: usize,
    rows: RowSet,
    /// For experts: the routing table, and where the stage's tiles find their part of it.
    routing: Option<(Value, Operand)>,
    /// The node that chooses its units: a route or a prune.
    chooser: Option<Value>,
    /// The step's tokens that it is for.
    tokens: AtomicUsize,
    is_known: AtomicBool,
    /// By unit of the matrix, the rows that it is to multiply.
    counts: Box<[AtomicU32]>,
}

impl Demand {
    fn counts(&self) -> impl Iterator<Item = (usize, u32)> + Clone {
        (self.first_unit..).zip(self.counts.iter().map(|count| count.load(Relaxed)))
    }

    fn units(&self) -> impl Iterator<Item = usize> + Clone {
        self.counts().filter(|&(_, count)| count > 0).map(|(unit, _)| unit)
    }
}

#[derive(Debug)]
struct StageDemands {
    demands: Range<usize>,
    /// The later demands whose inputs it prunes.
    prunes: Vec<usize>,
    tiles: usize,
    unfinished: AtomicUsize,
}

/// The demands of one plan, with the counters of one runtime's steps.
#[derive(Debug)]
pub(crate) struct Order {
    demands: Vec<Demand>,
    stages: Vec<StageDemands>,
    /// The rows and the stored bytes of each matmul of a layer that stays in memory. They count as hits.
    kept: Vec<(RowSet, u64)>,
}

impl Order {
    /// `weight_index` has, for each of the plan's weights, its index in `weights`.
    pub(crate) fn new(plan: &Plan, weights: &Weights, weight_index: &[usize], stream: &Stream) -> Result<Self, Error> {
        let mut order = Self { demands: Vec::new(), stages: Vec::new(), kept: Vec::new() };
        for stage in plan.stages() {
            let (first, mut room): (_, BTreeMap<_, _>) = (order.demands.len(), stream.cache.capacity.clone());
            for instruction in &stage.steps {
                let node = plan.graph().node(instruction.value);
                for &weight in node.op.weights() {
                    let (info, tensor) = (plan.graph().weight(weight), weight_index[weight.index()]);
                    if stream.kept.binary_search(&tensor).is_ok() {
                        order.kept.push((node.rows, info.bytes() as u64));
                    }
                    let Some(matrix) = weights.streamed(tensor) else { continue };
                    let (routing, chooser) = match node.op {
                        Op::Matmul(_) => (None, None),
                        Op::ExpertMatmul(_) => {
                            let table = node.inputs[1];
                            (Some((table, instruction.inputs[1])), Some(plan.graph().node(table).inputs[0]))
                        }
                        Op::SparseMatmul(_) => {
                            let prune =
                                pruned_by(plan.graph(), node.inputs[0]).ok_or_else(|| problem(info, NOT_PRUNED))?;
                            let stage = plan.stages().iter().position(|it| it.steps.iter().any(|it| it.value == prune));
                            order.stages[stage.expect("every node has a stage")].prunes.push(order.demands.len());
                            (None, Some(prune))
                        }
                        _ => return Err(problem(info, "it is streamed, but this graph needs it in memory")),
                    };
                    let (geometry, first_unit) =
                        (stream.cache.matrices[matrix].geometry, stream.cache.matrices[matrix].first_unit);
                    if order.demands[first..].iter().all(|demand| demand.matrix != matrix) {
                        let slots = room.entry(geometry.slot_bytes).or_default();
                        *slots = slots.checked_sub(geometry.units).ok_or_else(|| problem(info, TOO_MANY))?;
                    }
                    let (is_known, counts) = (false.into(), (0..geometry.units).map(|_| 0.into()).collect());
                    order.demands.push(Demand {
                        node: instruction.value,
                        matrix,
                        first_unit,
                        rows: node.rows,
                        routing,
                        chooser,
                        tokens: 0.into(),
                        is_known,
                        counts,
                    });
                }
            }
            order.stages.push(StageDemands {
                demands: first..order.demands.len(),
                prunes: Vec::new(),
                tiles: 0,
                unfinished: 0.into(),
            });
        }
        let tiles = plan.tasks().iter().filter_map(|task| task.tile.as_ref());
        tiles.for_each(|tile| order.stages[tile.stage].tiles += 1);
        Ok(order)
    }
}

/// The prune whose result `input` is, rounded or gathered or as it is.
fn pruned_by(graph: &Graph, input: Value) -> Option<Value> {
    match graph.node(input).op {
        Op::Prune(_) => Some(input),
        Op::Quantize(_) | Op::Gather => pruned_by(graph, graph.node(input).inputs[0]),
        _ => None,
    }
}

const NOT_PRUNED: &str = "its columns are streamed, but this graph does not prune its inputs";
const TOO_MANY: &str = "the cache cannot hold it with the matrices that it is fused with; raise the budget";

/// A step's hold on the cache.
pub(crate) struct StreamStep<'a> {
    cache: &'a Cache,
    order: &'a Order,
    /// That of the cache-aware mode, if it sways this step.
    strength: Option<f32>,
    is_complete: bool,
    _turn: MutexGuard<'a, ()>,
}

impl<'a> StreamStep<'a> {
    /// Waits for any other runtime's step, and starts the reads that need no routing.
    pub(crate) fn begin(stream: &'a Stream, order: &'a Order, tokens: usize, outputs: usize) -> Self {
        let cache = &*stream.cache;
        let _turn = cache.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let mut state = cache.lock();
        let streaming = order.stages.iter().filter(|stage| !stage.demands.is_empty());
        state.waiters.reserve(streaming.map(|stage| stage.tiles).sum());
        let kept = order.kept.iter().filter(|(rows, _)| rows.count(tokens, outputs) > 0);
        state.needed_bytes += kept.map(|(_, bytes)| bytes).sum::<u64>();
        order.stages.iter().for_each(|stage| stage.unfinished.store(stage.tiles, Relaxed));
        for demand in &order.demands {
            let (rows, is_dense) = (demand.rows.count(tokens, outputs), demand.chooser.is_none());
            demand.tokens.store(rows / demand.rows.count(1, 1), Relaxed);
            demand.counts.iter().for_each(|count| count.store(if is_dense { rows as u32 } else { 0 }, Relaxed));
            demand.is_known.store(is_dense || rows == 0, Relaxed);
        }
        cache.granted.store(0, Relaxed);
        let step = Self {
            cache,
            order,
            strength: cache.strength.filter(|_| tokens <= SWAYED_TOKENS),
            is_complete: false,
            _turn,
        };
        step.grant(state);
        step
    }

    /// Whether a read has failed. The tasks that are left must then do nothing, as their inputs may be missing.
    pub(crate) fn has_failed(&self) -> bool {
        self.cache.failed.load(Relaxed)
    }

    /// A demand and a unit that a tile of `stage` still lacks: the last, which is read last. `experts` lists those in
    /// the tile's part of a routing table.
    pub(crate) fn lacks<E: Iterator<Item = usize>>(
        &self,
        stage: usize,
        experts: impl Fn(Operand) -> E,
    ) -> Option<(usize, usize)> {
        self.order.stages[stage].demands.clone().rev().find_map(|index| {
            let demand @ &Demand { first_unit, routing, .. } = &self.order.demands[index];
            let is_lacking = |unit: &usize| !self.cache.is_ready(index, *unit);
            let unit = match routing {
                Some((_, table)) => experts(table).map(|expert| first_unit + expert).filter(is_lacking).last(),
                // Other tiles may still be adding columns, but those of this tile's rows are there, and await the grant.
                None => demand.units().filter(is_lacking).last(),
            };
            unit.map(|unit| (index, unit))
        })
    }

    /// Resumes a task once it has what it [lacks](Self::lacks), or the step has failed.
    pub(crate) fn wait(&self, (demand, unit): (usize, usize), resumer: Resumer) {
        let mut state = self.cache.lock();
        if !self.has_failed() && !self.cache.is_ready(demand, unit) {
            state.waiters.push(Waiter { demand, unit, _resumer: resumer });
        }
    }

    /// Takes note of a routing `table`: `rows` lists each expert that it has, with its number of rows.
    pub(crate) fn routed<E: Iterator<Item = (usize, usize)>>(&self, table: Value, rows: impl Fn() -> E) {
        let state = self.cache.lock();
        for demand in self.order.demands.iter().filter(|it| it.routing.is_some_and(|(value, _)| value == table)) {
            rows().for_each(|(expert, rows)| demand.counts[expert].store(rows as u32, Relaxed));
            demand.is_known.store(true, Relaxed);
        }
        self.grant(state);
    }

    /// Takes note of the columns that some `rows` of the prune `node`, in `stage`, have kept.
    pub(crate) fn pruned(&self, stage: usize, node: Value, rows: Rows<'_, f32>) {
        let demands = self.order.stages[stage].prunes.iter().map(|&index| &self.order.demands[index]);
        // One without rows is known from the start.
        for demand in demands.filter(|demand| demand.chooser == Some(node) && !demand.is_known.load(Relaxed)) {
            for (col, count) in demand.counts.iter().enumerate() {
                count.fetch_add((0..rows.rows()).filter(|&row| rows.row(row)[col] != 0.0).count() as u32, Relaxed);
            }
        }
    }

    /// If the cache-aware mode sways the route or prune `node`, gives its strength, and sets `cached` for each expert or
    /// column to the share of its matrices that the cache has.
    pub(crate) fn sway(&self, node: Value, cached: &mut [f32]) -> Option<f32> {
        let demands = self.order.demands.iter().filter(|demand| demand.chooser == Some(node));
        let (strength, state) = (self.strength?, self.cache.lock());
        let matrices = Some(demands.clone().count()).filter(|&count| count > 0)?;
        cached.fill(0.0);
        for demand in demands {
            for (unit, cached) in (demand.first_unit..).zip(&mut *cached) {
                *cached += f32::from(state.slots.holds(unit)) / matrices as f32;
            }
        }
        Some(strength)
    }

    /// The columns that the step needs for the sparse matmul `node`, if they are streamed.
    ///
    /// # Safety
    /// They are used only by a tile of `stage` that has not been [counted as finished](Self::finish_tile).
    pub(crate) unsafe fn columns(&self, stage: usize, node: Value) -> Option<CachedColumns<'_>> {
        let index = self.order.stages[stage].demands.clone().find(|&index| self.order.demands[index].node == node)?;
        Some(CachedColumns { cache: self.cache, demand: &self.order.demands[index], index })
    }

    /// Counts a tile of `stage` as finished. The last one makes room for later demands, and completes those that it prunes for.
    pub(crate) fn finish_tile(&self, stage: usize) {
        let StageDemands { demands, prunes, unfinished, .. } = &self.order.stages[stage];
        // AcqRel orders every tile's reading of the slots before their next writing, and its counts before the grant.
        if !(demands.is_empty() && prunes.is_empty()) && unfinished.fetch_sub(1, AcqRel) == 1 {
            let mut state = self.cache.lock();
            prunes.iter().for_each(|&index| self.order.demands[index].is_known.store(true, Relaxed));
            // A stage without rows may finish before its grant, but has no units either.
            self.order.demands[demands.clone()].iter().flat_map(Demand::units).for_each(|it| state.slots.unpin(it));
            self.grant(state);
        }
    }

    /// Call it once every task has finished.
    pub(crate) fn finish(mut self) -> Result<(), Error> {
        let error = self.cache.lock().error.take();
        self.is_complete = error.is_none();
        error.map_or(Ok(()), Err)
    }

    /// Grants as many more demands as it can.
    fn grant(&self, mut state: MutexGuard<'_, State>) {
        for (index, demand) in self.order.demands.iter().enumerate().skip(self.cache.granted.load(Relaxed)) {
            if self.has_failed() || !demand.is_known.load(Relaxed) || !state.slots.try_pin(demand.units()) {
                break;
            }
            if let tokens @ 1.. = demand.tokens.load(Relaxed) {
                state.slots.observe(tokens, demand.counts());
            }
            for unit in demand.units() {
                state.needed_bytes += self.cache.matrices[demand.matrix].unit_bytes();
                self.cache.fetch(&mut state, demand.matrix, unit);
            }
            self.cache.granted.store(index + 1, Release);
        }
        self.cache.notify(state);
    }
}

/// The columns of one demand.
pub(crate) struct CachedColumns<'a> {
    cache: &'a Cache,
    demand: &'a Demand,
    index: usize,
}

impl ScatteredColumns for CachedColumns<'_> {
    fn column(&self, col: usize) -> Option<&[u8]> {
        let unit = self.demand.first_unit + col;
        let is_pinned = self.cache.is_ready(self.index, unit) && self.demand.counts[col].load(Relaxed) > 0;
        // SAFETY: a granted demand pins the units that it counts, until its stage has finished, which whoever made this
        // has promised is later.
        is_pinned.then(|| unsafe { self.cache.slot(self.demand.matrix, unit) })
    }
}

impl Drop for StreamStep<'_> {
    fn drop(&mut self) {
        if !self.is_complete {
            self.cache.recover();
        }
    }
}
