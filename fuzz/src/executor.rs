//! The executor on arbitrary task graphs.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use corewise_exec::{Executor, TaskGraph, TaskId, policy};

use crate::input::Input;
use crate::scratch::accepted;

static EXECUTORS: LazyLock<Vec<Executor>> = LazyLock::new(|| {
    let build = |threads, name| Executor::builder().threads(threads).policy(policy::by_name(name).unwrap()).build();
    policy::NAMES.iter().flat_map(|name| [1, 2, 5].map(|threads| build(threads, name).unwrap())).collect()
});

/// A graph is refused exactly if it has a cycle. Otherwise each task runs once, after all that it depends on, and alone
/// under its worker's index.
pub fn executor(bytes: &[u8]) -> bool {
    let mut input = Input::new(bytes);
    let (executor, len, any_direction) =
        (&EXECUTORS[input.below(EXECUTORS.len())], 1 + input.below(128), input.byte() == 1);
    let mut builder = TaskGraph::builder();
    builder.grain(input.pick(&[0, 2, 30_000, u64::MAX]));
    let node = |_| match input.below(12) {
        0 => builder.join(),
        phase => builder.task(phase as u32, input.pick(&[0, 1, 5_000, 20_000, u64::MAX])),
    };
    let ids: Vec<TaskId> = (0..len).map(node).collect();

    // For each node, the set of those before it, as bits.
    let mut before = vec![0u128; len];
    for _ in 0..input.below(256) {
        let (a, b) = (input.below(len), input.below(len));
        let (from, to) = if any_direction { (a, b) } else { (a.min(b), a.max(b)) };
        if any_direction || from != to {
            builder.edge(ids[from], ids[to]);
            before[to] |= 1 << from;
        }
    }
    for (through, node) in (0..len).flat_map(|through| (0..len).map(move |node| (through, node))) {
        before[node] |= if before[node] >> through & 1 == 1 { before[through] } else { 0 };
    }
    let graph = accepted(builder.build());
    assert_eq!(graph.is_none(), (0..len).any(|node| before[node] >> node & 1 == 1), "only a cycle is refused");
    let Some(graph) = graph else { return false };

    let tasks: Vec<usize> = graph.ids().filter(|&id| graph.phase(id).is_some()).map(TaskId::index).collect();
    let runs: Vec<_> = (0..len).map(|_| AtomicUsize::new(0)).collect();
    let busy: Vec<_> = (0..executor.threads()).map(|_| AtomicBool::new(false)).collect();
    let mut job = executor.prepare(graph.clone());
    for round in 1..=2 {
        let body = |task: TaskId, worker: usize| {
            assert!(!busy[worker].swap(true, Relaxed), "two tasks under one worker index");
            let mut needed = tasks.iter().filter(|&&other| before[task.index()] >> other & 1 == 1);
            assert!(needed.all(|&other| runs[other].load(Relaxed) == round), "a task ran early");
            runs[task.index()].fetch_add(1, Relaxed);
            busy[worker].store(false, Relaxed);
        };
        if round == 1 {
            executor.run(&mut job, &body).unwrap();
        } else {
            let mut done = vec![false; len];
            let lent = executor.run_mut(&mut job, &mut done, &|task, done| {
                body(task.id(), task.worker());
                let inputs = graph.predecessors(task.id()).iter().filter(|&&id| graph.phase(id).is_some());
                *done = inputs.copied().all(|id| *task.input(id));
            });
            assert!(lent.is_ok() && tasks.iter().all(|&task| done[task]), "an item was read before it was written");
        }
        assert!(tasks.iter().all(|&task| runs[task].load(Relaxed) == round));
    }
    true
}
