//! Rewrites that trade accuracy for memory traffic. Unlike the compiler's, they change the result, so they run once, on
//! request, and give a graph of its own.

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
}

/// Changes the graph if its approximation is asked for, or says why it cannot.
type Rewrite = fn(Graph, &Approximations) -> Result<Graph, Error>;

/// In the order in which they run.
const REWRITES: &[Rewrite] = &[];

impl Graph {
    /// The graph that makes these approximations. It fails if a value is out of range, or if one cannot apply.
    pub fn approximate(&self, approximations: &Approximations) -> Result<Graph, Error> {
        REWRITES.iter().try_fold(self.clone(), |graph, rewrite| rewrite(graph, approximations))
    }
}
