//! The shape of plans, in what the verifier does not judge and at sizes that random graphs do not reach.

use super::*;
use crate::{DType, GraphBuilder, Op, Tile};

/// One token through matmuls of these widths and then maybe a bias, with a tile of each for each worker.
fn matmuls(widths: &[usize], bias_len: Option<usize>, workers: usize) -> Plan {
    let build = || {
        let (mut g, mut cols) = (GraphBuilder::new(), 32);
        let table = g.matrix("table", DType::F32, 2, cols)?;
        let mut x = g.embed(table)?;
        for (index, &rows) in widths.iter().enumerate() {
            let weight = g.matrix(&format!("w{index}"), DType::F32, rows, cols)?;
            (x, cols) = (g.matmul(x, weight)?, rows);
        }
        if let Some(len) = bias_len {
            let bias = g.vector("bias", DType::F32, len)?;
            x = g.add_bias(x, bias)?;
        }
        g.finish(x)
    };
    compile(&build().unwrap(), &Options::new(1, 1).tiling(false), &Target::new(workers, 64 << 10)).unwrap()
}

/// The tiles that compute an op that `wanted` picks, with the numbers of their tasks.
fn tiles(plan: &Plan, wanted: fn(&Op) -> bool) -> Vec<(usize, &Tile)> {
    let all = plan.tasks().iter().enumerate().filter_map(|(index, task)| Some((index, task.tile.as_ref()?)));
    let steps = |tile: &Tile| &plan.stages()[tile.stage].steps;
    all.filter(|(_, tile)| steps(tile).iter().any(|step| wanted(&plan.graph().node(step.value).op))).collect()
}

/// The search for implied edges looks back over fewer tasks than these.
#[test]
fn a_tile_waits_for_all_of_thousands_of_writers() {
    let plan = matmuls(&[96_000, 32], None, 3_000);
    let mut writers: Vec<usize> = tiles(&plan, |op| matches!(op, Op::Matmul(_))).iter().map(|tile| tile.0).collect();
    let reader = writers.pop().unwrap();
    assert_eq!(writers.len(), 3_000);
    writers.retain(|writer| !plan.tasks()[reader].predecessors.contains(writer));
    assert!(writers.is_empty(), "it does not wait for {} of them", writers.len());
}

/// With joins, a tile needs one edge in and one out. Without, it would wait for each of the 24 before it.
#[test]
fn edges_grow_with_the_tasks_and_not_with_their_square() {
    let plan = matmuls(&[768; 4], None, 24);
    assert_eq!(tiles(&plan, |op| matches!(op, Op::Matmul(_))).len(), 4 * 24);
    let edges: usize = plan.tasks().iter().map(|task| task.predecessors.len()).sum();
    assert!(edges <= 2 * plan.tasks().len(), "{edges} edges for {} tasks", plan.tasks().len());
}

/// A matmul alone would be cut at multiples of 32, and 96 is the first of those that 24 divides.
#[test]
fn tiles_hold_whole_repeats_of_a_short_bias() {
    for (width, starts) in [(96, &[0][..]), (288, &[0, 96, 192])] {
        let plan = matmuls(&[width], Some(24), 4);
        let biased = tiles(&plan, |op| matches!(op, Op::AddBias(_)));
        assert_eq!(biased.iter().map(|(_, tile)| tile.cols.start).collect::<Vec<_>>(), starts);
    }
}
