//! Holds each task's declaration against what its kernels really touch.
//!
//! A task runs with all that it does not declare poisoned. It must leave that as it is, and fill all that it declares
//! as written. Had it needed more than it declares, the poison would reach the output, which is then compared with the
//! interpreter's.

use std::collections::BTreeSet;
use std::sync::Mutex;

use corewise_graph::{Access, Location, Tile};
use corewise_kernels::{PAGE_POSITIONS, Rows};

use super::checks;
use super::random_graph::Random;
use crate::mapping::Mapping;
use crate::task::StepData;
use crate::{Error, Runtime, Sequence};

/// A NaN, as a float or as a block's scale, that no kernel computes.
const POISON: u32 = u32::MAX;

/// The variants of `Op` that have run here.
static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

#[test]
fn every_op_touches_just_what_it_declares() {
    (0..40).for_each(|seed| checks::matches_the_interpreter(&mut Random::new(seed), step));
    (0..2).for_each(|seed| super::approximations::matches_the_oracle(seed, step));
    // Only the enum's own text can say that none was left out.
    let source = include_str!("../../../graph/src/op.rs");
    let body = source.split_once("pub enum Op {").unwrap().1.split_once("\n}").unwrap().0;
    let variants = body.lines().filter_map(|line| line.strip_prefix("    ")).map(variant).filter(|v| !v.is_empty());
    assert_eq!(*SEEN.lock().unwrap(), variants.collect());
}

fn variant(text: &str) -> String {
    text.chars().take_while(char::is_ascii_alphanumeric).collect()
}

fn step<'a>(runtime: &'a mut Runtime, sequences: &mut [Sequence<'_>], _: &mut Random) -> Result<Rows<'a, f32>, Error> {
    runtime.step_with(sequences, |_, _, data| {
        let next_states: Vec<&Mapping> = data.sequences.iter().filter_map(|s| s.cache.spare_mapping()).collect();
        // What the tasks have written so far. The real memory holds only poison between them.
        let mut arena = vec![POISON; data.arena.len() / 4];
        let mut states: Vec<Vec<u32>> = next_states.iter().map(|state| vec![POISON; state.len() / 4]).collect();
        next_states.iter().chain(&[data.arena, &data.scratch[0]]).for_each(|memory| words(memory).fill(POISON));

        for (task, tile) in data.plan.tasks().iter().enumerate().filter_map(|(i, task)| Some((i, task.tile.as_ref()?)))
        {
            let stage = &data.plan.stages()[tile.stage];
            if data.rows.live(stage.rows, &tile.rows) == 0 {
                continue;
            }
            let ops = stage.steps.iter().map(|instruction| &data.plan.graph().node(instruction.value).op);
            SEEN.lock().unwrap().extend(ops.map(|op| variant(&format!("{op:?}"))));
            let declared = |write| tile.accesses.iter().filter(move |a| a.write == write).flat_map(|a| rows(data, a));

            declared(false).for_each(|row| words(data.arena)[row.clone()].copy_from_slice(&arena[row]));
            let pages = other_pages(data, tile);
            // SAFETY: tasks are listed in an order in which they can run, and nothing else is running.
            unsafe { data.run(task, 0) };
            assert!(pages == other_pages(data, tile), "{} wrote pages that it does not declare", stage.name);

            for row in declared(false) {
                assert!(words(data.arena)[row.clone()] == arena[row], "{} wrote an input", stage.name);
            }
            for row in declared(true) {
                arena[row.clone()].copy_from_slice(&words(data.arena)[row]);
            }
            declared(false).chain(declared(true)).for_each(|row| words(data.arena)[row].fill(POISON));
            assert!(is_poison(words(data.arena)), "{} wrote outside its tile", stage.name);
            let (own, beyond) = words(&data.scratch[0]).split_at_mut(stage.kernel_scratch().end / 4);
            assert!(is_poison(beyond), "{} overran its scratch memory", stage.name);
            own.fill(POISON);

            let has_state = stage.steps.iter().any(|instruction| instruction.state.is_some());
            for (real, kept) in next_states.iter().zip(&mut states).filter(|(real, _)| !is_poison(words(real))) {
                assert!(has_state, "{} wrote state that it does not declare", stage.name);
                for (real, kept) in words(real).iter_mut().zip(kept).filter(|(real, _)| **real != POISON) {
                    assert_eq!(*kept, POISON, "{} wrote state that another task has written", stage.name);
                    *kept = std::mem::replace(real, POISON);
                }
            }
        }
        words(data.arena).copy_from_slice(&arena);
        next_states.iter().zip(&states).for_each(|(real, kept)| words(real).copy_from_slice(kept));
        Ok(())
    })
}

/// The words of the arena in each live row of an access.
fn rows(data: &StepData<'_>, access: &Access) -> Vec<std::ops::Range<usize>> {
    let Location::Arena { offset, stride, .. } = data.plan.buffers()[access.buffer].location else { return Vec::new() };
    let live = data.rows.live(data.plan.graph().node(access.value).rows, &access.rows);
    let starts = access.rows.clone().take(live).map(|row| offset + row * stride);
    starts.map(|start| (start + access.bytes.start) / 4..(start + access.bytes.end) / 4).collect()
}

/// For a tile that uses a cache, the keys and values of the step's pages that it declares no write of.
fn other_pages(data: &StepData<'_>, tile: &Tile) -> Vec<Vec<u8>> {
    let location = |access: &Access| data.plan.buffers()[access.buffer].location;
    let mut copies = Vec::new();
    if !tile.accesses.iter().any(|access| matches!(location(access), Location::Kv { .. })) {
        return copies;
    }
    let rows = data.rows.tokens(data.plan.stages()[tile.stage].rows, &tile.rows);
    for buffer in data.plan.buffers() {
        let Location::Kv { layer, half, .. } = buffer.location else { continue };
        let shape = data.plan.graph().kv_layers()[layer];
        for (index, sequence) in data.sequences.iter().enumerate().filter(|(_, s)| !s.tokens.is_empty()) {
            let evicted = sequence.cache.evicted(layer) / PAGE_POSITIONS;
            for page in sequence.cache.len() / PAGE_POSITIONS..sequence.end().div_ceil(PAGE_POSITIONS) {
                let has_row = rows.iter().any(|row| row.sequence == index && row.position / PAGE_POSITIONS == page);
                let writes = |head: usize| {
                    let mut writes = tile.accesses.iter().filter(|a| a.write && location(a) == buffer.location);
                    has_row && writes.any(|access| access.bytes.contains(&(head * shape.head_dim * 4)))
                };
                let heads = (0..shape.heads).filter(|&head| !writes(head));
                copies.extend(heads.map(|head| {
                    // SAFETY: no task is running.
                    unsafe { &*sequence.cache.page(layer, page - evicted).half(layer, head, half) }.to_vec()
                }));
            }
        }
    }
    copies
}

fn is_poison(words: &[u32]) -> bool {
    words.chunks(1024).all(|run| *run == [POISON; 1024][..run.len()])
}

#[expect(clippy::mut_from_ref, reason = "a mapping is written through pointers")]
fn words(memory: &Mapping) -> &mut [u32] {
    // SAFETY: no task is running, and no caller holds two of these for one mapping at once.
    bytemuck::cast_slice_mut(unsafe { &mut *memory.span(0, memory.len()) })
}
