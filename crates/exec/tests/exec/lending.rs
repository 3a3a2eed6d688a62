//! Parallel loops, and runs that lend each task its own item.

use crate::support::{all_policies, executor, phases, random_graph};
use corewise_exec::{Error, Executor, TaskGraph, TaskId};
use std::sync::Mutex;

#[test]
fn a_loop_visits_each_index_once_at_any_length() {
    for policy in all_policies() {
        let executor = Executor::builder().threads(3).policy(policy).build().unwrap();
        let parallel = &mut executor.prepare_loop();
        for len in [0, 1, 2, 47, 48, 49, 1000] {
            let mut items = vec![0; len];
            executor.for_each_mut(parallel, &mut items, &|index, item, _| *item += index).unwrap();
            assert!(items.iter().copied().eq(0..len));
            for chunk_len in [7, usize::MAX] {
                let mut items = vec![0; len];
                let number = |index, chunk: &mut [usize], _| chunk.iter_mut().for_each(|item| *item += index + 1);
                executor.for_each_chunk(parallel, &mut items, chunk_len, &number).unwrap();
                assert!(items.iter().copied().eq((0..len).map(|index| index / chunk_len + 1)));
            }
            let (seen, range) = (Mutex::new(Vec::new()), usize::MAX - len..usize::MAX);
            executor.for_each(parallel, range.clone(), &|index, _| seen.lock().unwrap().push(index)).unwrap();
            let mut seen = seen.into_inner().unwrap();
            seen.sort_unstable();
            assert!(seen.into_iter().eq(range));
        }
    }
}

/// A number that depends on all that a task waits for, by an edge or through one join.
fn digest(graph: &TaskGraph, id: TaskId, of: impl Fn(TaskId) -> u64) -> u64 {
    let through = |before: &TaskId| match graph.phase(*before) {
        Some(_) => of(*before),
        None => graph.predecessors(*before).iter().map(|&id| of(id)).fold(0, u64::wrapping_add),
    };
    graph.predecessors(id).iter().map(through).fold(id.index() as u64, |sum, x| sum.wrapping_mul(31).wrapping_add(x))
}

#[test]
fn a_task_writes_its_item_and_reads_those_before_it() {
    for (seed, policy) in (1..).zip(all_policies()) {
        let (executor, graph) = (Executor::builder().threads(3).policy(policy).build().unwrap(), random_graph(seed));
        let [mut want, mut got] = [(); 2].map(|()| vec![0; graph.ids().len()]);
        for &id in graph.topological_order().iter().filter(|&&id| graph.phase(id).is_some()) {
            want[id.index()] = digest(&graph, id, |before| want[before.index()]);
        }
        let mut job = executor.prepare(graph.clone());
        let run = executor
            .run_mut(&mut job, &mut got, &|task, item| *item += digest(&graph, task.id(), |id| *task.input(id)));
        assert_eq!((run.unwrap(), got), ((), want));
    }
}

#[test]
fn misuse_is_an_error_that_names_it() {
    let (executor, graph) = (executor(2, "locality"), phases(&[2], 1));
    let (first, mut job) = (graph.ids().next().unwrap(), executor.prepare(graph));
    let error = executor.run_mut(&mut job, &mut [0; 2], &|_, _| ()).unwrap_err();
    assert!(matches!(error, Error::Items { given: 2, needed: 3, .. }), "{error}");
    let error = executor.run_mut(&mut job, &mut [0; 3], &|task, item| *item = *task.input(first)).unwrap_err();
    assert!(error.to_string().contains("it reads task 0, which it does not wait for"), "{error}");

    let parallel = &mut executor.prepare_loop();
    assert!(matches!(executor.for_each_chunk(parallel, &mut [0], 0, &|_, _, _| ()), Err(Error::EmptyChunks)));
    let error = executor.for_each(parallel, 0..9, &|index, _| assert_ne!(index, 5)).unwrap_err();
    assert!(matches!(error, Error::TaskPanicked { .. }), "{error}");
    executor.for_each(parallel, 0..9, &|_, _| ()).unwrap();
}
