//! Rewrites that trade accuracy for memory traffic. Unlike the compiler's, they change the result, so they run once, on
//! request, and give a graph of its own.

mod sparsity;

use crate::{Error, Graph};

/// Which approximations a model makes. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Approximations {
    /// The most positions that a decoded token attends to, in each layer but the first ones.
    pub attention_budget: Option<usize>,
    /// The most positions that a sequence holds.
    pub kv_limit: Option<usize>,
    /// The share of each feed-forward matrix's inputs that a token skips, from 0 to less than 1. It keeps the largest.
    pub sparsity: Option<f32>,
    /// How strongly a model whose weights are streamed prefers the experts or pruned columns that it has in memory, between
    /// 0 and 1. **Results then depend on the memory budget and on what ran before**, other requests included.
    pub cache_aware: Option<f32>,
}

impl Approximations {
    /// None.
    pub fn new() -> Self {
        Self::default()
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
const REWRITES: &[Rewrite] = &[sparsity::rewrite, sparsity::check_cache_aware];

impl Graph {
    /// The graph that makes these approximations. It fails if a value is out of range, or if one cannot apply.
    pub fn approximate(&self, approximations: &Approximations) -> Result<Graph, Error> {
        REWRITES.iter().try_fold(self.clone(), |graph, rewrite| rewrite(graph, approximations))
    }
}
