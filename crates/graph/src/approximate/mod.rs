//! Rewrites that trade accuracy for memory traffic. Unlike the compiler's, they change the result, so they run once, on
//! request, and give a graph of its own.

mod attention_budget;
mod kv_limit;
mod rotation;
mod sparsity;

use corewise_kernels::{KvType, PAGE_POSITIONS};

use crate::{AttentionOp, Error, Graph, KvSource, Mask, Node, Op};

/// The fewest pages of a budget or a limit: the first, two recent ones, and one to choose.
const MIN_PAGES: usize = 4;

/// The most positions of either.
const MAX_POSITIONS: usize = 1 << 24;

/// Which approximations a model makes. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Approximations {
    /// Whether heads are rotated by a Hadamard matrix before they are cached, so that quantising loses less. If it is not
    /// set, [`with_defaults`](Self::with_defaults) decides.
    pub kv_rotation: Option<bool>,
    /// The most positions that a decoded token attends to, in each layer but the first two. It counts in whole pages.
    pub attention_budget: Option<usize>,
    /// Under an attention budget, a token takes the pages that the one before it chose, unless the cosine between their
    /// queries is below this. At 1 it always chooses its own. By default, [`RESELECT_BELOW`](Self::RESELECT_BELOW).
    pub reselect_below: Option<f32>,
    /// The most positions that a sequence holds in each layer of full attention. It counts in whole pages.
    pub kv_limit: Option<usize>,
    /// The share of each feed-forward matrix's inputs that a token skips, from 0 to less than 1. It keeps the largest.
    pub sparsity: Option<f32>,
    /// How strongly a model whose weights are streamed prefers the experts or pruned columns that it has in memory, between
    /// 0 and 1. **Results then depend on the memory budget and on what ran before**, other requests included.
    pub cache_aware: Option<f32>,
}

impl Approximations {
    /// The default of [`reselect_below`](field@Self::reselect_below).
    pub const RESELECT_BELOW: f32 = 0.9;

    /// None.
    pub fn new() -> Self {
        Self::default()
    }

    /// Rotates keys and values if `kv_type` is quantised and `graph` allows it, unless that has been decided.
    pub fn with_defaults(self, graph: &Graph, kv_type: KvType) -> Self {
        let gains = matches!(kv_type, KvType::Q8_0 | KvType::Q4_0);
        let fits = graph.kv_layers.iter().any(|layer| rotation::run_len(layer).is_some());
        Self { kv_rotation: self.kv_rotation.or(Some(gains && fits)), ..self }
    }

    /// Whether a token leaves other state when it is decoded than as part of a prompt.
    pub fn changes_decoding(&self) -> bool {
        self.attention_budget.is_some()
    }

    /// Sets [`kv_rotation`](field@Self::kv_rotation).
    pub fn kv_rotation(self, rotates: bool) -> Self {
        Self { kv_rotation: Some(rotates), ..self }
    }

    /// Sets [`reselect_below`](field@Self::reselect_below).
    pub fn reselect_below(self, cosine: f32) -> Self {
        Self { reselect_below: Some(cosine), ..self }
    }

    /// Sets [`attention_budget`](field@Self::attention_budget).
    pub fn attention_budget(self, positions: usize) -> Self {
        Self { attention_budget: Some(positions), ..self }
    }

    /// Sets [`kv_limit`](field@Self::kv_limit).
    pub fn kv_limit(self, positions: usize) -> Self {
        Self { kv_limit: Some(positions), ..self }
    }

    /// Sets [`sparsity`](field@Self::sparsity).
    pub fn sparsity(self, share: f32) -> Self {
        Self { sparsity: Some(share), ..self }
    }

    /// Sets [`cache_aware`](field@Self::cache_aware).
    pub fn cache_aware(self, strength: f32) -> Self {
        Self { cache_aware: Some(strength), ..self }
    }
}

/// Changes the graph if its approximation is asked for, or says why it cannot.
type Rewrite = fn(Graph, &Approximations) -> Result<Graph, Error>;

/// In the order in which they run.
const REWRITES: &[Rewrite] =
    &[rotation::rewrite, attention_budget::rewrite, kv_limit::rewrite, sparsity::rewrite, sparsity::check_cache_aware];

impl Graph {
    /// The graph that makes these approximations. It fails if a value is out of range, or if one cannot apply.
    pub fn approximate(&self, approximations: &Approximations) -> Result<Graph, Error> {
        REWRITES.iter().try_fold(self.clone(), |graph, rewrite| rewrite(graph, approximations))
    }
}

fn refuse<T>(name: impl Into<String>, problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Approximation { name: name.into(), problem: problem.into() })
}

/// The node's attention, if it is over all the earlier tokens of its own sequence.
fn full_attention(node: &Node) -> Option<&AttentionOp> {
    let Op::Attention(op) = &node.op else { return None };
    (op.source == KvSource::Own && op.spec.mask() == Mask::Causal).then_some(op)
}

/// The whole pages in `positions`, if that is in range and the graph can do without some of its positions.
fn pages_within(graph: &Graph, name: &str, positions: usize) -> Result<usize, Error> {
    let attention =
        || graph.nodes.iter().filter_map(|node| if let Op::Attention(op) = &node.op { Some(op) } else { None });
    if !(MIN_PAGES * PAGE_POSITIONS..=MAX_POSITIONS).contains(&positions) {
        refuse(name, format!("it must be from {} to {MAX_POSITIONS} positions", MIN_PAGES * PAGE_POSITIONS))
    } else if attention().any(|op| op.spec.mask() == Mask::Full) {
        refuse(name, "it is for decoders, and the model is an encoder or an encoder-decoder")
    } else if attention().any(|op| op.spec.bias().is_some()) {
        refuse(name, "the model's attention has a bias by distance, which needs every position in its place")
    } else if !graph.nodes.iter().any(|node| full_attention(node).is_some()) {
        refuse(name, "the model has no layer that attends to its whole context")
    } else {
        Ok(positions / PAGE_POSITIONS)
    }
}
