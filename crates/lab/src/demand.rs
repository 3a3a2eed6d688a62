//! What a step, and each tile of it, must read and multiply. These are counts from the plan, never measurements.

use std::iter::Sum;
use std::ops::{Add, Range};

use corewise_graph::{AttentionOp, KvRetention, KvSource, Op, Plan, RowSet, Tile, WeightInfo};
use corewise_kernels::{ActivationType, KvType, PAGE_POSITIONS};
use corewise_runtime::KvPool;
use serde::Serialize;

use crate::routing::Routing;
use crate::workload::Step;

/// The least that some work must read and multiply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Demand {
    /// The bytes of matrices, keys, values and recurrent state, each counted once in a step. The experts are those
    /// that the tokens chose in a profile, and are drawn at random elsewhere.
    pub bytes: u64,
    /// Multiply-adds with quantised weights.
    pub integer_multiplies: u64,
    /// Multiply-adds with float weights, in attention and in recurrences.
    pub float_multiplies: u64,
}

impl Add for Demand {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            integer_multiplies: self.integer_multiplies + other.integer_multiplies,
            float_multiplies: self.float_multiplies + other.float_multiplies,
        }
    }
}

impl Sum for Demand {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::add)
    }
}

/// A tile's attention.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attending {
    pub(crate) multiplies: u64,
    /// The keys and values that it reads.
    pub(crate) bytes: u64,
    /// The part of them that no tile of later rows reads too.
    last_read_bytes: u64,
}

/// One expert's part of a tile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ExpertPart {
    pub(crate) expert: usize,
    pub(crate) rows: usize,
    /// Whether no tile of earlier rows has this expert.
    first: bool,
}

/// Counts the work of a plan's tiles in one step, which may have fewer rows than the plan has room for.
pub(crate) struct Meter<'a> {
    plan: &'a Plan,
    step: Step,
    routing: &'a Routing,
    kv_element_bytes: f64,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(plan: &'a Plan, kv_type: KvType, step: Step, routing: &'a Routing) -> Self {
        let layers = plan.graph().kv_layers();
        let elements: usize = layers.iter().map(|layer| 2 * PAGE_POSITIONS * layer.heads * layer.head_dim).sum();
        Self {
            plan,
            step,
            routing,
            kv_element_bytes: KvPool::new(layers, kv_type).page_bytes() as f64 / elements.max(1) as f64,
        }
    }

    pub(crate) fn total(&self) -> Demand {
        self.plan.tasks().iter().filter_map(|task| task.tile.as_ref()).map(|tile| self.demand(tile)).sum()
    }

    pub(crate) fn demand(&self, tile: &Tile) -> Demand {
        let (attending, recurring) = (self.attending(tile), self.recurring(tile));
        let own = Demand {
            bytes: attending.last_read_bytes + self.first_reads(tile) * self.matrix_bytes(tile),
            integer_multiplies: 0,
            float_multiplies: attending.multiplies,
        };
        let mut demand = own + recurring;
        let (rows, cols) = (self.rows(tile).len(), tile.cols.len());
        let dense = self.matrices(tile).map(|matrix| (matrix, (0, (rows * cols) as u64 * matrix.cols as u64)));
        let sparse = self.ops(tile).filter_map(|op| {
            let Op::SparseMatmul(op) = op else { return None };
            let matrix = self.plan.graph().weight(op.weight);
            Some((matrix, op.work(matrix, rows, cols)))
        });
        for (matrix, (further_bytes, multiplies)) in dense.chain(sparse) {
            demand.bytes += self.first_reads(tile) * further_bytes;
            match matrix.dtype.activation_type() {
                ActivationType::F32 => demand.float_multiplies += multiplies,
                _ => demand.integer_multiplies += multiplies,
            }
        }
        demand
    }

    /// How many times it reads [`matrix_bytes`](Self::matrix_bytes) that no tile of earlier rows reads.
    fn first_reads(&self, tile: &Tile) -> u64 {
        match tile.work.experts {
            0 => self.rows(tile).contains(&0).into(),
            _ => self.experts(tile).filter(|part| part.first).count() as u64,
        }
    }

    /// The bytes of the tile's columns of its matrices, or of one expert's.
    pub(crate) fn matrix_bytes(&self, tile: &Tile) -> u64 {
        self.matrices(tile).map(|matrix| (tile.cols.len() * matrix.row_bytes()) as u64).sum()
    }

    /// The experts that the tile multiplies by in this step.
    pub(crate) fn experts(&self, tile: &Tile) -> impl Iterator<Item = ExpertPart> {
        let mut nodes = self.plan.stages()[tile.stage].steps.iter().map(|step| self.plan.graph().node(step.value));
        let table = nodes.find(|node| matches!(node.op, Op::ExpertMatmul(_))).map(|node| node.inputs[1].index());
        let Range { start, end } = self.rows(tile);
        let experts = table.into_iter().flat_map(move |table| self.routing.experts(table, start..end));
        experts.map(move |(expert, own)| ExpertPart {
            expert,
            rows: own.end.min(end) - own.start.max(start),
            first: own.start >= start,
        })
    }

    /// What a tile's recurrence asks for. It has every row, and each user's state is read and written once.
    pub(crate) fn recurring(&self, tile: &Tile) -> Demand {
        let per_row = tile.work.recurrent_multiplies / tile.rows.len() as u64;
        Demand {
            bytes: tile.work.state_bytes * self.step.users as u64,
            integer_multiplies: 0,
            float_multiplies: per_row * self.rows(tile).len() as u64,
        }
    }

    /// The matrices that `tile` multiplies by.
    pub(crate) fn matrices(&self, tile: &Tile) -> impl Iterator<Item = &'a WeightInfo> {
        let graph = self.plan.graph();
        self.ops(tile).filter_map(|op| {
            if let Op::Matmul(weight) | Op::ExpertMatmul(weight) = op { Some(graph.weight(*weight)) } else { None }
        })
    }

    pub(crate) fn attending(&self, tile: &Tile) -> Attending {
        let Some(AttentionOp { spec, source, layer, budget, .. }) = self.ops(tile).find_map(|op| match op {
            Op::Attention(op) | Op::AttentionSplits(op) => Some(op),
            _ => None,
        }) else {
            return Attending::default();
        };
        let Step { tokens, depth, context, .. } = self.step;
        let len = if *source == KvSource::Context { context } else { depth + tokens };

        let per_key = tile.work.multiplies_per_key / tile.rows.len() as u64;
        let key_bytes = per_key as f64 * self.kv_element_bytes * spec.head_dim() as f64 / spec.group_width() as f64;

        let (rows, each, mut attending) = (self.rows(tile), self.rows_per_user(tile), Attending::default());
        for row in rows.clone() {
            let (position, graph) = (depth + tokens - each + row % each, self.plan.graph());
            let keys = match (budget, graph.kv_retention()) {
                (Some(budget), _) if tokens == 1 => budget.attended(position),
                (_, KvRetention::Limited(limit)) if graph.kv_windows()[*layer].is_none() => {
                    position + 1 - limit.evicted(position)
                }
                _ => spec.mask().visible(position, len).len(),
            };
            let (bytes, ends_sequence) = ((keys as f64 * key_bytes) as u64, (row + 1).is_multiple_of(each));
            attending.multiplies += per_key * keys as u64;
            attending.bytes += if ends_sequence || row + 1 == rows.end { bytes } else { 0 };
            attending.last_read_bytes += if ends_sequence { bytes } else { 0 };
        }
        attending
    }

    /// The tile's rows that the step has.
    pub(crate) fn rows(&self, tile: &Tile) -> Range<usize> {
        let live = self.plan.stages()[tile.stage].rows.count(self.step.rows(), self.step.outputs());
        tile.rows.start.min(live)..tile.rows.end.min(live)
    }

    /// How many of each user's last tokens have a row in the tile's stage.
    pub(crate) fn rows_per_user(&self, tile: &Tile) -> usize {
        if self.plan.stages()[tile.stage].rows == RowSet::Tokens { self.step.tokens } else { self.step.outputs }
    }

    fn ops(&self, tile: &Tile) -> impl Iterator<Item = &'a Op> {
        let graph = self.plan.graph();
        self.plan.stages()[tile.stage].steps.iter().map(|step| &graph.node(step.value).op)
    }
}

#[cfg(test)]
mod tests {
    use corewise_graph::{
        Attention, DType, DeltaRule, GraphBuilder, HeadOrder, Mask, Options, Scoring, Target, compile,
    };

    use super::*;

    #[test]
    fn a_recurrence_counts_every_token_and_later_attention_only_the_outputs() {
        let mut g = GraphBuilder::new();
        let [x, gate] = [64, 2].map(|width| {
            g.matrix(&format!("table {width}"), DType::F32, 2, width).and_then(|table| g.embed(table)).unwrap()
        });
        let order = HeadOrder::Grouped;
        let x = g.delta_rule(DeltaRule {
            queries: x,
            keys: x,
            values: x,
            log_decay: gate,
            beta: gate,
            key_heads: 2,
            order,
        });
        let x = x.unwrap();
        let x = g.cache(x, x, 1).and_then(|kv| g.attention(x, kv, Attention::default().mask(Mask::Window(12))));
        let plan = compile(&g.finish(x.unwrap()).unwrap(), &Options::new(32, 4), &Target::new(1, 512 << 10)).unwrap();

        let step = Step { users: 3, tokens: 10, depth: 5, outputs: 1, context: 0 };
        let (state, window) = (2 * 32 * 32, 2 * 12 * 64);
        let demand = Meter::new(&plan, KvType::F16, step, &Routing::random(&plan, step, 0)).total();
        assert_eq!(demand.float_multiplies, 3 * (10 * 4 * state + window));
        assert_eq!(demand.bytes, 3 * (2 * 4 * state + 2 * window));
    }

    #[test]
    fn a_step_reads_each_chosen_expert_once() {
        let mut g = GraphBuilder::new();
        let x = g.matrix("table", DType::F32, 2, 32).and_then(|table| g.embed(table)).unwrap();
        let (routing, experts) = (g.route(x, 4, Scoring::Softmax).unwrap(), g.experts("e", DType::F16, 32, 48, 32));
        let x = g.expert_matmul(x, experts.unwrap(), routing).and_then(|x| g.combine(x, routing));
        let graph = g.finish(x.unwrap()).unwrap();
        let plan = compile(&graph, &Options::new(1, 1), &Target::new(2, 512 << 10)).unwrap();
        let step = Step { users: 1, tokens: 1, depth: 5, outputs: 1, context: 0 };
        let demand = Meter::new(&plan, KvType::F16, step, &Routing::random(&plan, step, 0)).total();
        assert_eq!([demand.bytes, demand.float_multiplies], [2 * 4 * 48 * 32, 4 * 48 * 32]);

        // Sixty tokens have chosen five experts among them, each of which reaches over several tiles.
        let plan = compile(&graph, &Options::new(64, 64), &Target::new(2, 512 << 10)).unwrap();
        let table = plan.graph().nodes().iter().position(|node| matches!(node.op, Op::SortPairs(_))).unwrap();
        let mut loads = vec![0; 32];
        (loads[1], loads[2], loads[9], loads[10], loads[31]) = (60, 59, 60, 1, 60);
        let (step, routing) = (Step { users: 60, ..step }, Routing::from_loads([(table, loads)]));
        let demand = Meter::new(&plan, KvType::F16, step, &routing).total();
        assert_eq!([demand.bytes, demand.float_multiplies], [2 * 5 * 48 * 32, 240 * 48 * 32]);
    }
}
