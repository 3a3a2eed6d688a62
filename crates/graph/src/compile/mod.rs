//! The compiler: rewrite, fuse, tile, assign storage, derive edges, verify. No pass changes the bits of a result.

mod cost;
mod edges;
mod fuse;
mod properties;
mod rewrite;
mod storage;
#[cfg(test)]
mod tests;
mod tile;

use crate::plan::{Plan, Unverified};
use crate::{Error, Graph, RowSet, Value};
use properties::Properties;
pub(crate) use rewrite::Rebuilder;

/// The most tokens in a step, and the most workers.
const MAX_COUNT: usize = 1 << 20;

/// The machine that a plan is cut for. It decides tile sizes, so it affects speed and never results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    workers: usize,
    l2_bytes: usize,
}

impl Target {
    /// A machine on which `workers` threads each have `l2_bytes` of L2 cache to themselves. The kernels block for L1
    /// on their own.
    pub fn new(workers: usize, l2_bytes: usize) -> Self {
        Self { workers, l2_bytes }
    }

    /// The threads that will run the plan.
    pub(crate) fn workers(&self) -> usize {
        self.workers
    }

    /// Each one's L2 cache.
    pub(crate) fn l2_bytes(&self) -> usize {
        self.l2_bytes
    }
}

/// What to compile a graph for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Options {
    tokens: usize,
    outputs: usize,
    fusion: bool,
    tiling: bool,
}

impl Options {
    /// Steps of at most `tokens` tokens, of which at most `outputs` need an output.
    pub fn new(tokens: usize, outputs: usize) -> Self {
        Self { tokens, outputs, fusion: true, tiling: true }
    }

    /// Without fusion, each op is a stage of its own and stores its result in the arena.
    pub fn fusion(self, fusion: bool) -> Self {
        Self { fusion, ..self }
    }

    /// Without tiling, each stage is cut into one piece per worker, whatever the caches hold.
    pub fn tiling(self, tiling: bool) -> Self {
        Self { tiling, ..self }
    }

    /// The most rows that a value of this kind has.
    pub(crate) fn capacity(&self, rows: RowSet) -> usize {
        rows.count(self.tokens, self.outputs)
    }
}

/// Compiles `graph` to a verified plan.
pub fn compile(graph: &Graph, options: &Options, target: &Target) -> Result<Plan, Error> {
    unverified(graph, options, target)?.verify()
}

pub(crate) fn unverified(graph: &Graph, options: &Options, target: &Target) -> Result<Unverified, Error> {
    for (what, count) in [("tokens", options.tokens), ("outputs", options.outputs), ("workers", target.workers)] {
        if !(1..=MAX_COUNT).contains(&count) {
            return Err(Error::Options(format!("{what} must be from 1 to {MAX_COUNT}, not {count}")));
        }
    }
    let graph = rewrite::apply(graph, options, target);
    let properties = graph.nodes.iter().map(|node| Properties::of(&graph, node)).collect();
    let cx = Context { graph: &graph, properties, options, target };
    let groups = fuse::fuse(&cx);
    let tiles: Vec<_> = groups.iter().map(|group| tile::tile(&cx, &group.nodes)).collect();
    let mut storage = storage::assign(&cx, &groups, &tiles)?;
    let tasks = edges::derive(std::mem::take(&mut storage.tiles), storage.buffers.len());
    let storage::Storage { stages, buffers, arena_bytes, scratch_bytes, outputs, .. } = storage;
    Ok(Unverified {
        graph,
        options: *options,
        target: *target,
        stages,
        buffers,
        tasks,
        arena_bytes,
        scratch_bytes,
        outputs,
    })
}

/// What every pass after the rewrites reads.
struct Context<'a> {
    graph: &'a Graph,
    /// By node.
    properties: Vec<Properties>,
    options: &'a Options,
    target: &'a Target,
}

impl Context<'_> {
    fn properties(&self, value: Value) -> &Properties {
        &self.properties[value.0]
    }
}
