//! Runs a step's tasks on one thread in a random legal order, and poisons all memory that holds no live value.

use std::collections::HashMap;

use corewise_graph::{Access, Location, Plan, Value};
use corewise_kernels::Rows;

use super::random_graph::Random;
use crate::mapping::Mapping;
use crate::{Error, Runtime, Sequence};

/// As bytes of a float, or of a block's scale, this is a NaN.
const POISON: u8 = 0xff;

pub(super) fn step<'a>(
    runtime: &'a mut Runtime,
    sequences: &mut [Sequence<'_>],
    random: &mut Random,
) -> Result<Rows<'a, f32>, Error> {
    runtime.step_with(sequences, |_, job, data| {
        let (plan, graph) = (data.plan, job.graph());
        let accesses = |task: usize| plan.tasks()[task].tile.iter().flat_map(|tile| &tile.accesses);
        // For each cell of each value, how many reads are still to come.
        let mut reads: HashMap<(Value, usize), usize> = HashMap::new();
        for access in (0..plan.tasks().len()).flat_map(accesses).filter(|access| !access.write) {
            cells(plan, access).for_each(|cell| *reads.entry((access.value, cell)).or_default() += 1);
        }

        poison(data.arena, 0, data.arena.len());
        let mut waiting: Vec<usize> = graph.ids().map(|id| graph.predecessors(id).len()).collect();
        let mut ready: Vec<_> = graph.ids().filter(|id| waiting[id.index()] == 0).collect();
        // Newest first runs far ahead along one path, which is what shows a missing write-after-read edge.
        let eager = random.below(2) == 0;
        while !ready.is_empty() {
            let id =
                ready.remove(if eager && random.below(8) > 0 { ready.len() - 1 } else { random.below(ready.len()) });
            poison(&data.scratch[0], 0, plan.scratch_bytes());
            // SAFETY: its predecessors have run, and nothing else is running.
            unsafe { data.run(id.index(), 0) };
            for access in accesses(id.index()).filter(|access| !access.write) {
                for cell in cells(plan, access) {
                    let left = reads.get_mut(&(access.value, cell)).unwrap();
                    *left -= 1;
                    if *left == 0 && plan.graph().outputs().all(|output| output != access.value) {
                        poison(data.arena, cell, 4);
                    }
                }
            }
            for &next in graph.successors(id) {
                waiting[next.index()] -= 1;
                ready.extend((waiting[next.index()] == 0).then_some(next));
            }
        }
        Ok(())
    })
}

/// The arena offsets of a sample of the access's words: one in each 32 bytes of a row, which takes in every scale of a
/// block sooner or later and keeps the test quick.
fn cells(plan: &Plan, access: &Access) -> impl Iterator<Item = usize> {
    let place = match plan.buffers()[access.buffer].location {
        Location::Arena { offset, stride, .. } => Some((offset, stride)),
        _ => None,
    };
    place.into_iter().flat_map(move |(offset, stride)| {
        let bytes = (access.bytes.start.next_multiple_of(32)..access.bytes.end).step_by(32);
        access.rows.clone().flat_map(move |row| bytes.clone().map(move |byte| offset + row * stride + byte))
    })
}

fn poison(memory: &Mapping, offset: usize, len: usize) {
    // SAFETY: no task is running, so nothing else refers to the memory.
    unsafe { &mut *memory.span(offset, len) }.fill(POISON);
}
