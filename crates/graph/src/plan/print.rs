//! A plan as text, Graphviz and JSON.

use std::fmt::{self, Write};

use serde_json::json;

use super::{Location, Plan, Stage, Tile};
use crate::RowSet;

/// The version of [`Plan::to_json`]'s shape. Fields may be added within a version.
const JSON_VERSION: u32 = 1;

/// A compiler pass, whose result [`Plan::describe`] prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pass {
    /// The graph after its rewrites.
    Graph,
    /// The stages, and why a fusion was declined.
    Fuse,
    /// Each stage's tiles.
    Tile,
    /// The buffers, and the values that share each.
    Storage,
    /// What each task waits for.
    Edges,
}

impl Pass {
    /// Every pass, in order.
    pub const ALL: &[Pass] = &[Pass::Graph, Pass::Fuse, Pass::Tile, Pass::Storage, Pass::Edges];

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Pass::Graph => "graph",
            Pass::Fuse => "fuse",
            Pass::Tile => "tile",
            Pass::Storage => "storage",
            Pass::Edges => "edges",
        }
    }
}

fn text(write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    let mut text = String::new();
    write(&mut text).expect("a string takes every write");
    text
}

impl Plan {
    /// A summary, and a line for each stage.
    pub fn to_text(&self) -> String {
        text(|out| {
            let (tokens, outputs) = (self.options().capacity(RowSet::Tokens), self.options().capacity(RowSet::Outputs));
            let (tiles, phases) = (self.tiles().count(), self.stages().last().map_or(0, |stage| stage.phase + 1));
            let edges: usize = self.tasks().iter().map(|task| task.predecessors.len()).sum();
            let (workers, l2) = (self.0.target.workers(), self.0.target.l2_bytes() >> 10);
            writeln!(out, "capacity  {tokens} tokens, {outputs} outputs; {workers} workers with {l2} KiB of L2 each")?;
            writeln!(
                out,
                "stages    {} in {phases} phases, from {} ops",
                self.stages().len(),
                self.graph().nodes.len()
            )?;
            writeln!(out, "tasks     {tiles} tiles and {} joins, with {edges} edges", self.tasks().len() - tiles)?;
            let (arena, scratch) = (self.arena_bytes().div_ceil(1024), self.scratch_bytes().div_ceil(1024));
            writeln!(out, "memory    {arena} KiB of arena, {scratch} KiB of scratch for each worker\n")?;
            writeln!(out, "phase  tiles  largest tile  weights KiB  stage")?;
            for (stage, tiles) in self.stages().iter().zip(self.tiles_by_stage()) {
                let largest =
                    tiles.iter().map(|(_, tile)| (tile.rows.len(), tile.cols.len())).max().unwrap_or_default();
                let largest = format!("{} x {}", largest.0, largest.1);
                let first_reads = tiles.iter().filter(|(_, tile)| tile.rows.start == 0 || tile.work.experts > 0);
                let weights = first_reads.map(|(_, tile)| tile.work.weight_bytes).sum::<u64>() >> 10;
                writeln!(
                    out,
                    "{:>5}  {:>5}  {largest:>12}  {weights:>11}  {}",
                    stage.phase,
                    tiles.len(),
                    title(stage)
                )?;
            }
            Ok(())
        })
    }

    /// What one pass decided.
    pub fn describe(&self, pass: Pass) -> String {
        text(|out| match pass {
            Pass::Graph => write!(out, "{}", self.graph()),
            Pass::Fuse => self.stages().iter().try_for_each(|stage| {
                let values: Vec<String> = stage.steps.iter().map(|step| format!("%{}", step.value.0)).collect();
                let why = stage.declined.map(|why| format!("; not fused with its input: {why}")).unwrap_or_default();
                writeln!(out, "phase {}: {} = {}{why}", stage.phase, title(stage), values.join(" "))
            }),
            Pass::Tile => self.stages().iter().zip(self.tiles_by_stage()).try_for_each(|(stage, tiles)| {
                writeln!(out, "{}", title(stage))?;
                tiles
                    .iter()
                    .try_for_each(|(task, t)| writeln!(out, "  task {task}: rows {:?}, columns {:?}", t.rows, t.cols))
            }),
            Pass::Storage => self.write_storage(out),
            Pass::Edges => self.tasks().iter().enumerate().try_for_each(|(index, task)| {
                let name = task.tile.as_ref().map_or("join", |tile| &self.stages()[tile.stage].name);
                writeln!(out, "task {index} ({name}) after {:?}", task.predecessors)
            }),
        })
    }

    /// The task graph in Graphviz's language, with a box around each stage.
    pub fn to_dot(&self) -> String {
        text(|out| {
            writeln!(out, "digraph plan {{\n  node [shape=box];")?;
            for (index, (stage, tiles)) in self.stages().iter().zip(self.tiles_by_stage()).enumerate() {
                writeln!(out, "  subgraph cluster_{index} {{\n    label={:?};", title(stage))?;
                for (task, tile) in tiles {
                    writeln!(out, "    t{task} [label=\"{:?} x {:?}\"];", tile.rows, tile.cols)?;
                }
                writeln!(out, "  }}")?;
            }
            for (index, task) in self.tasks().iter().enumerate() {
                if task.tile.is_none() {
                    writeln!(out, "  t{index} [shape=point];")?;
                }
                task.predecessors.iter().try_for_each(|before| writeln!(out, "  t{before} -> t{index};"))?;
            }
            writeln!(out, "}}")
        })
    }

    /// The stages, buffers and tasks as one JSON object. Ranges are `[start, end]`.
    pub fn to_json(&self) -> String {
        let range = |range: &std::ops::Range<usize>| [range.start, range.end];
        let stages = self.stages().iter().map(|s| json!({"name": s.name, "scope": *s.scope, "phase": s.phase}));
        let buffers = self
            .buffers()
            .iter()
            .map(|b| json!({"location": place(b.location), "rows": b.rows, "row_bytes": b.row_bytes}));
        let tasks = self.tasks().iter().map(|task| {
            let tile = task.tile.as_ref().map(|tile| {
                let accesses = tile.accesses.iter();
                let accesses = accesses.map(
                    |a| json!({"buffer": a.buffer, "rows": range(&a.rows), "bytes": range(&a.bytes), "write": a.write}),
                );
                json!({
                    "stage": tile.stage, "rows": range(&tile.rows), "cols": range(&tile.cols),
                    "weight_bytes": tile.work.weight_bytes, "accesses": accesses.collect::<Vec<_>>(),
                })
            });
            json!({"tile": tile, "predecessors": task.predecessors})
        });
        let plan = json!({
            "version": JSON_VERSION,
            "tokens": self.options().capacity(RowSet::Tokens),
            "outputs": self.options().capacity(RowSet::Outputs),
            "workers": self.0.target.workers(),
            "arena_bytes": self.arena_bytes(),
            "scratch_bytes": self.scratch_bytes(),
            "stages": stages.collect::<Vec<_>>(),
            "buffers": buffers.collect::<Vec<_>>(),
            "tasks": tasks.collect::<Vec<_>>(),
        });
        plan.to_string()
    }

    fn write_storage(&self, out: &mut String) -> fmt::Result {
        let mut held = vec![Vec::new(); self.buffers().len()];
        for access in self.tiles().flat_map(|(_, tile)| &tile.accesses).filter(|access| access.write) {
            held[access.buffer].push(format!("%{}", access.value.0));
        }
        for (index, (buffer, mut values)) in self.buffers().iter().zip(held).enumerate() {
            values.dedup();
            let (rows, bytes, place) = (buffer.rows, buffer.row_bytes, place(buffer.location));
            writeln!(out, "buffer {index}: {rows} rows of {bytes} bytes in {place}; holds {}", values.join(" "))?;
        }
        Ok(())
    }

    fn tiles(&self) -> impl Iterator<Item = (usize, &Tile)> {
        self.tasks().iter().enumerate().filter_map(|(index, task)| Some((index, task.tile.as_ref()?)))
    }

    fn tiles_by_stage(&self) -> Vec<Vec<(usize, &Tile)>> {
        let mut by_stage = vec![Vec::new(); self.stages().len()];
        self.tiles().for_each(|(task, tile)| by_stage[tile.stage].push((task, tile)));
        by_stage
    }
}

fn title(stage: &Stage) -> String {
    if stage.scope.is_empty() { stage.name.clone() } else { format!("{} ({})", stage.name, stage.scope) }
}

fn place(location: Location) -> String {
    match location {
        Location::Arena { offset, .. } => format!("the arena at {offset}"),
        Location::Kv { layer, half } => format!("cache layer {layer} ({half:?})"),
        Location::Bounds { layer } => format!("cache layer {layer} (bounds)"),
        Location::Recurrent { layer } => format!("recurrent layer {layer}"),
    }
}
