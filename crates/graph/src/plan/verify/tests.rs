//! Each test damages a sound plan in one way, and expects the verifier to say so.

use super::*;
use crate::compile::unverified;
use crate::{Activation, Attention, DType, DeltaRule, GraphBuilder, HeadOrder, Options, RopePairs, Target, Work};

fn two_layers(options: Options, workers: usize) -> Unverified {
    let build = || {
        let mut g = GraphBuilder::new();
        let table = g.matrix("table", DType::F16, 96, 256)?;
        let (square, narrow) = (g.matrix("square", DType::Q4_K, 256, 256)?, g.matrix("narrow", DType::Q8_0, 128, 256)?);
        let gain = g.vector("gain", DType::F32, 256)?;
        let angles = g.rope_angles(&[0.5; 16])?;
        let mut x = g.embed(table)?;
        for _ in 0..2 {
            let normal = g.rms_norm(x, gain, 1e-5)?;
            let (q, k, v) = (g.matmul(normal, square)?, g.matmul(normal, narrow)?, g.matmul(normal, narrow)?);
            let (q, k) = (g.rope(q, angles, RopePairs::Halves)?, g.rope(k, angles, RopePairs::Halves)?);
            let kv = g.cache(k, v, 4)?;
            let mixed = g.attention(q, kv, Attention::default())?;
            let projected = g.matmul(mixed, square)?;
            let active = g.activate(projected, Activation::Silu)?;
            x = g.add(x, active)?;
        }
        let logits = g.matmul(x, table)?;
        g.finish(logits)
    };
    unverified(&build().unwrap(), &options, &Target::new(workers, 64 << 10)).unwrap()
}

fn fault(damage: impl FnOnce(&mut Unverified)) -> String {
    let mut plan = two_layers(Options::new(48, 2), 3);
    plan.check().expect("it starts out sound");
    damage(&mut plan);
    plan.verify().expect_err("the damage went unseen").to_string()
}

/// The first access in the second half of the plan that `wanted` picks.
fn access(plan: &mut Unverified, wanted: impl Fn(&Access, Location) -> bool) -> &mut Access {
    let half = plan.tasks.len() / 2;
    let mut all = plan.tasks[half..].iter_mut().flat_map(|task| &mut task.tile).flat_map(|tile| &mut tile.accesses);
    all.find(|access| wanted(access, plan.buffers[access.buffer].location)).unwrap()
}

const READ: bool = false;
const WRITE: bool = true;

/// The verdict on tasks that each read or write the whole output, after these predecessors.
fn check_tasks(tasks: &[(bool, &[usize])]) -> Check {
    let mut plan = two_layers(Options::new(1, 1), 1);
    let (value, buffer) = (plan.graph.output, plan.outputs[0]);
    let task = |&(write, predecessors): &(bool, &[usize])| {
        let accesses = vec![Access { value, buffer, rows: 0..1, bytes: 0..plan.buffers[buffer].row_bytes, write }];
        let tile = Tile { stage: 0, rows: 0..1, cols: 0..1, accesses, work: Work::default(), cost: 1 };
        TaskNode { tile: Some(tile), predecessors: predecessors.to_vec() }
    };
    plan.tasks = tasks.iter().map(task).collect();
    plan.stages[0].steps.clear();
    plan.check()
}

/// Whether some pair of conflicting tasks has no path, by brute force.
fn has_race(plan: &Unverified) -> bool {
    let mut ancestors: Vec<Vec<bool>> = Vec::new();
    for task in &plan.tasks {
        let reaches =
            |from: usize| task.predecessors.iter().any(|&p| p == from || ancestors[p].get(from) == Some(&true));
        ancestors.push((0..ancestors.len()).map(reaches).collect());
    }
    let accesses: Vec<_> = plan.accesses().collect();
    accesses.iter().any(|&(late, a)| {
        accesses
            .iter()
            .any(|&(early, b)| early < late && (a.write || b.write) && a.overlaps(b) && !ancestors[late][early])
    })
}

#[test]
fn removing_an_edge_fails_exactly_when_it_was_needed() {
    for (options, workers) in [(Options::new(1, 1), 4), (Options::new(48, 2), 2), (Options::new(3, 3).fusion(false), 2)]
    {
        let sound = two_layers(options, workers);
        assert!(!has_race(&sound));
        let (mut edges, mut needed) = (0, 0);
        for (task, TaskNode { predecessors, .. }) in sound.tasks.iter().enumerate() {
            for edge in 0..predecessors.len() {
                let mut plan = sound.clone();
                plan.tasks[task].predecessors.remove(edge);
                assert_eq!(plan.check().is_err(), has_race(&plan), "edge {edge} into task {task}");
                (edges, needed) = (edges + 1, needed + usize::from(plan.check().is_err()));
            }
        }
        assert_eq!(needed, edges, "the compiler left edges that nothing needs");
    }
}

#[test]
fn an_overwrite_must_wait_for_every_reader() {
    let overwrite_after = |readers| check_tasks(&[(WRITE, &[]), (READ, &[0]), (READ, &[0]), (WRITE, readers)]);
    assert_eq!(overwrite_after(&[1, 2]), Ok(()));
    assert!(overwrite_after(&[2]).unwrap_err().contains("tasks 1 and 3 conflict"));
    assert!(overwrite_after(&[1]).unwrap_err().contains("tasks 2 and 3 conflict"));
}

#[test]
fn two_unordered_writes_fail() {
    assert_eq!(check_tasks(&[(WRITE, &[]), (WRITE, &[0])]), Ok(()));
    assert!(check_tasks(&[(WRITE, &[]), (WRITE, &[])]).unwrap_err().contains("tasks 0 and 1 conflict"));
}

#[test]
fn a_backward_edge_fails() {
    assert!(fault(|plan| plan.tasks[3].predecessors.push(3)).contains("waits for a later task"));
}

#[test]
fn an_access_past_its_buffer_fails() {
    assert!(fault(|plan| access(plan, |a, _| a.write).rows.end = 49).contains("reaches outside"));
    assert!(fault(|plan| access(plan, |a, _| !a.write).bytes.end = 1 << 20).contains("reaches outside"));
}

#[test]
fn a_read_of_what_was_never_written_fails() {
    let in_arena = |a: &Access, at| a.write && a.rows.len() > 1 && matches!(at, Location::Arena { .. });
    assert!(fault(|plan| access(plan, in_arena).rows.start += 1).contains("where it is not"));
}

#[test]
fn a_read_of_a_buffer_that_holds_another_value_fails() {
    assert!(fault(|plan| access(plan, |a, _| !a.write).value = plan.graph.output).contains("where it is not"));
}

#[test]
fn a_write_through_a_read_fails() {
    assert!(fault(|plan| access(plan, |a, _| a.write).write = false).contains("declares as read"));
}

#[test]
fn a_partial_read_of_pages_fails() {
    let of_pages = |a: &Access, at| !a.write && matches!(at, Location::Kv { .. });
    assert!(fault(|plan| access(plan, of_pages).rows.end -= 1).contains("all their rows"));
    assert!(fault(|plan| access(plan, of_pages).bytes.end -= 4).contains("part of a cached head"));
}

#[test]
fn bad_storage_fails() {
    assert!(fault(|plan| plan.arena_bytes -= 1).contains("overrun the arena"));
    assert!(fault(|plan| plan.scratch_bytes -= 1).contains("overruns its scratch"));
    assert!(fault(|plan| plan.buffers[0].rows += 1).contains("overlaps another"));
}

#[test]
fn rows_that_overlap_fail() {
    let problem = fault(|plan| {
        let Buffer { location: Location::Arena { stride, .. }, row_bytes, .. } = &mut plan.buffers[plan.outputs[0]]
        else {
            panic!("the output is in the arena")
        };
        *stride = row_bytes.next_multiple_of(64) - 64;
    });
    assert!(problem.contains("overlaps another, or itself"));
}

#[test]
fn a_step_that_writes_its_own_input_fails() {
    let problem = fault(|plan| {
        let step = &mut plan.stages[0].steps[0];
        step.inputs.push(step.output);
    });
    assert!(problem.contains("writes its own input"));
}

#[test]
fn a_scratch_slot_past_the_last_fails() {
    let problem = fault(|plan| {
        let stage = &mut plan.stages[0];
        stage.steps[0].inputs.push(Operand::Scratch(stage.scratch_slots));
    });
    assert!(problem.contains("a slot that it lacks"));
}

#[test]
fn a_tile_taller_than_its_scratch_slots_fails() {
    assert!(fault(|plan| plan.stages[0].scratch_rows -= 1).contains("overruns its scratch"));
}

#[test]
fn two_buffers_for_the_same_pages_fail() {
    let problem = fault(|plan| {
        let pages = plan.buffers.iter().find(|buffer| matches!(buffer.location, Location::Kv { .. }));
        plan.buffers.push(pages.unwrap().clone());
    });
    assert!(problem.contains("has two buffers"));
}

#[test]
fn a_missing_last_tile_fails() {
    assert!(fault(|plan| drop(plan.tasks.pop())).contains("output is incomplete"));
}

#[test]
fn recurrent_state_must_be_written_in_whole_strips_and_over_all_rows() {
    let fault = |damage: fn(&mut Access)| {
        let mut g = GraphBuilder::new();
        let [x, gate] = [64, 1].map(|width| {
            g.matrix(&format!("table {width}"), DType::F32, 2, width).and_then(|table| g.embed(table)).unwrap()
        });
        let order = HeadOrder::Grouped;
        let x = g.delta_rule(DeltaRule {
            queries: x,
            keys: x,
            values: x,
            log_decay: gate,
            beta: gate,
            key_heads: 1,
            order,
        });
        let mut plan =
            unverified(&g.finish(x.unwrap()).unwrap(), &Options::new(48, 48), &Target::new(2, 64 << 10)).unwrap();
        plan.check().expect("it starts out sound");
        let accesses = plan.tasks.iter_mut().flat_map(|task| &mut task.tile).flat_map(|tile| &mut tile.accesses);
        damage(
            accesses.filter(|a| matches!(plan.buffers[a.buffer].location, Location::Recurrent { .. })).nth(1).unwrap(),
        );
        plan.check().unwrap_err()
    };
    assert!(fault(|access| access.bytes.start += 64).contains("part of a strip"));
    assert!(fault(|access| access.rows.end -= 1).contains("only some of the rows"));
    assert!(fault(|access| access.write = false).contains("that the step is writing"));
    assert!(fault(|access| access.bytes.start = 0).contains("conflict"));
}
