//! Storage: gives each value a place, and each tile its declaration of what it reads and writes.
//!
//! A value that leaves its group lives in a buffer of the arena; the others live in the worker's scratch memory. A
//! buffer is reused by a value of the same shape in a later phase than its last reader. That alone would be wrong once
//! tasks overtake each other, so edges are derived from these buffers and not from the values.

use std::collections::HashMap;

use super::fuse::Group;
use super::tile::Rectangle;
use super::{Context, cost};
use crate::{Access, Buffer, Error, Instruction, Location, Operand, Stage, Tile, Value};

const CACHE_LINE: usize = 64;

#[derive(Default)]
pub(super) struct Storage {
    pub(super) stages: Vec<Stage>,
    pub(super) buffers: Vec<Buffer>,
    pub(super) tiles: Vec<Tile>,
    pub(super) arena_bytes: usize,
    pub(super) scratch_bytes: usize,
    pub(super) outputs: Vec<usize>,
}

/// Indices of buffers, by node.
#[derive(Default)]
struct BufferOf {
    results: HashMap<Value, usize>,
    /// The recurrent state that a node writes beside its result.
    states: HashMap<Value, usize>,
}

pub(super) fn assign(cx: &Context<'_>, groups: &[Group], tiles: &[Vec<Rectangle>]) -> Result<Storage, Error> {
    let mut storage = Storage { tiles: Vec::with_capacity(tiles.iter().map(Vec::len).sum()), ..Storage::default() };
    let buffer_of = assign_buffers(cx, groups, &mut storage)?;
    storage.outputs = cx.graph.outputs().map(|output| buffer_of.results[&output]).collect();
    for (index, (group, rectangles)) in groups.iter().zip(tiles).enumerate() {
        let (stage, uses) = program(cx, group, rectangles, &buffer_of);
        storage.scratch_bytes = storage.scratch_bytes.max(stage.scratch_bytes());
        storage.stages.push(stage);
        for Rectangle { rows, cols } in rectangles {
            let accesses = uses.iter().map(|used| used.access(cx, &buffer_of, rows, cols)).collect();
            let work = cost::work(cx, &group.nodes, rows.len(), cols.len());
            let cost = cost::nanoseconds(&work).max(1);
            storage.tiles.push(Tile { stage: index, rows: rows.clone(), cols: cols.clone(), accesses, work, cost });
        }
    }
    Ok(storage)
}

/// The bytes from one row to the next. Rows a multiple of 512 bytes apart would crowd into a few sets of L1.
fn stride_for(row_bytes: usize) -> usize {
    let stride = row_bytes.next_multiple_of(CACHE_LINE);
    if stride.is_multiple_of(512) { stride + CACHE_LINE } else { stride }
}

/// For each value that leaves its group, the last phase that needs it.
fn last_uses(cx: &Context<'_>, groups: &[Group]) -> HashMap<Value, usize> {
    let mut last_use = HashMap::new();
    for group in groups {
        let inputs = group.nodes.iter().flat_map(|&value| &cx.graph.node(value).inputs);
        last_use.extend(inputs.filter(|input| !group.nodes.contains(input)).map(|&input| (input, group.phase)));
    }
    last_use.extend(cx.graph.outputs().map(|output| (output, usize::MAX)));
    last_use
}

fn assign_buffers(cx: &Context<'_>, groups: &[Group], storage: &mut Storage) -> Result<BufferOf, Error> {
    let last_use = last_uses(cx, groups);
    let mut buffer_of = BufferOf::default();
    // For each buffer of the arena: its index, and the last phase that needs what it holds.
    let mut busy_until: Vec<(usize, usize)> = Vec::new();
    for group in groups {
        for &value in &group.nodes {
            let node = cx.graph.node(value);
            let (rows, row_bytes) = (cx.options.capacity(node.rows), node.element.row_bytes(node.width));
            if let Some(location @ Location::Recurrent { .. }) = cx.properties(value).state {
                buffer_of.states.insert(value, storage.buffers.len());
                storage.buffers.push(Buffer { location, rows, row_bytes });
            }
            let location = match (cx.properties(value).state, last_use.get(&value)) {
                (Some(pages @ (Location::Kv { .. } | Location::Bounds { .. })), _) => pages,
                (_, None) => continue,
                (_, Some(&until)) => {
                    let fits = |buffer: &Buffer| buffer.rows == rows && buffer.row_bytes == row_bytes;
                    let free =
                        busy_until.iter_mut().filter(|(b, until)| *until < group.phase && fits(&storage.buffers[*b]));
                    // The one freed last is the likeliest to be in cache.
                    if let Some(free) = free.max_by_key(|(_, until)| *until) {
                        free.1 = until;
                        buffer_of.results.insert(value, free.0);
                        continue;
                    }
                    busy_until.push((storage.buffers.len(), until));
                    let (offset, stride) = (storage.arena_bytes, stride_for(row_bytes));
                    let end = rows.checked_mul(stride).and_then(|bytes| bytes.checked_add(offset));
                    storage.arena_bytes = end.ok_or_else(|| Error::Options("the arena's size overflows".to_owned()))?;
                    Location::Arena { offset, stride }
                }
            };
            buffer_of.results.insert(value, storage.buffers.len());
            storage.buffers.push(Buffer { location, rows, row_bytes });
        }
    }
    Ok(buffer_of)
}

/// Something outside scratch memory that each tile of a stage uses.
#[derive(Clone, Copy)]
enum Use {
    Result(Value),
    State(Value),
    /// An input, by the node that reads it and its number there.
    Input(Value, usize),
}

impl Use {
    fn access(
        self,
        cx: &Context<'_>,
        buffer_of: &BufferOf,
        rows: &std::ops::Range<usize>,
        cols: &std::ops::Range<usize>,
    ) -> Access {
        let (value, rows, cols) = match self {
            Use::Result(value) | Use::State(value) => (value, rows.clone(), cols.clone()),
            Use::Input(reader, input) => {
                let (value, read) = (cx.graph.node(reader).inputs[input], cx.properties(reader).reads[input]);
                let input = cx.graph.node(value);
                (value, read.rows(rows, cx.options.capacity(input.rows)), read.cols(cols, input.width))
            }
        };
        let buffers = if matches!(self, Use::State(_)) { &buffer_of.states } else { &buffer_of.results };
        let (bytes, write) = (cx.graph.node(value).byte_range(&cols), !matches!(self, Use::Input(..)));
        Access { value, buffer: buffers[&value], rows, bytes, write }
    }
}

/// The instructions that each tile of `group` runs, and what their [`Operand::Access`] numbers stand for.
fn program(cx: &Context<'_>, group: &Group, rectangles: &[Rectangle], buffer_of: &BufferOf) -> (Stage, Vec<Use>) {
    let mut uses = Vec::new();
    let mut declare = |used| {
        uses.push(used);
        Operand::Access(uses.len() - 1)
    };
    let mut instructions: Vec<Instruction> = Vec::new();
    let mut scratch: Vec<Value> = Vec::new();
    let mut kernel_scratch_bytes = 0;
    for (position, &value) in group.nodes.iter().enumerate() {
        let node = cx.graph.node(value);
        let computed =
            |input: Value| instructions.iter().find(|earlier| earlier.value == input).map(|earlier| earlier.output);
        let inputs = node.inputs.iter().enumerate();
        let inputs =
            inputs.map(|(i, &input)| computed(input).unwrap_or_else(|| declare(Use::Input(value, i)))).collect();
        let output = if buffer_of.results.contains_key(&value) {
            declare(Use::Result(value))
        } else {
            let needed = |held: &Value| group.nodes[position..].iter().any(|&n| cx.graph.node(n).inputs.contains(held));
            let slot = scratch.iter().position(|held| !needed(held)).unwrap_or_else(|| {
                scratch.push(value);
                scratch.len() - 1
            });
            scratch[slot] = value;
            Operand::Scratch(slot)
        };
        let state = buffer_of.states.contains_key(&value).then(|| declare(Use::State(value)));
        kernel_scratch_bytes =
            kernel_scratch_bytes.max(cx.properties(value).scratch_bytes.next_multiple_of(CACHE_LINE));
        instructions.push(Instruction { value, inputs, output, state });
    }

    let largest = |side: fn(&Rectangle) -> usize| rectangles.iter().map(side).max().unwrap_or(0);
    let last = cx.graph.node(group.nodes[group.nodes.len() - 1]);
    let stage = Stage {
        name: group.nodes.iter().map(|&value| cx.graph.node(value).op.name()).collect::<Vec<_>>().join("+"),
        scope: last.scope.clone(),
        phase: group.phase,
        rows: last.rows,
        steps: instructions,
        declined: group.declined,
        scratch_slots: scratch.len(),
        scratch_rows: largest(|tile| tile.rows.len()),
        scratch_stride: stride_for(largest(|tile| tile.cols.len()) * size_of::<f32>()),
        kernel_scratch_bytes,
    };
    (stage, uses)
}
