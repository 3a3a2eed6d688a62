//! A warm run allocates nothing, on any thread, and what a job allocates does not grow as workers times tasks.

use crate::support::{all_policies, eventually, flat_machine, random_graph};
use corewise_exec::{Executor, Pattern, TaskGraph, policy, simulate::Simulator};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{cell::Cell, hint::black_box, thread, time::Duration};

thread_local! {
    /// Other tests run in this process at the same time, so only marked threads count.
    static WATCHED: Cell<bool> = const { Cell::new(false) };
    static BYTES: Cell<usize> = const { Cell::new(0) };
}
static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(usize::from(WATCHED.get()), Relaxed);
        BYTES.set(BYTES.get().wrapping_add(layout.size()));
        // SAFETY: the caller's obligations are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get().wrapping_sub(layout.size()));
        // SAFETY: the caller's obligations are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn allocations_in(action: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.load(Relaxed);
    action();
    ALLOCATIONS.load(Relaxed) - before
}

/// Single tasks, all ready at once, and more of them than a deque holds.
fn crowd() -> TaskGraph {
    let mut graph = TaskGraph::builder();
    for phase in 0..500 {
        graph.task(phase, 1);
    }
    graph.build().unwrap()
}

#[test]
fn warm_runs_allocate_nothing() {
    WATCHED.set(true);
    assert_eq!(allocations_in(|| drop(black_box(Box::new(0)))), 1);

    for policy in all_policies() {
        let executor = Executor::builder().threads(3).policy(policy).build().unwrap();
        let mut jobs = [crowd(), random_graph(1), random_graph(2)].map(|graph| executor.prepare(graph));
        jobs[1].set_tracing(true);
        let watched = AtomicUsize::new(1);
        let watch = |_, _| {
            if !WATCHED.replace(true) {
                watched.fetch_add(1, Relaxed);
            }
            if watched.load(Relaxed) < executor.threads() {
                thread::sleep(Duration::from_micros(20));
            }
        };
        eventually("every worker has run a task", || {
            executor.run(&mut jobs[1], &watch).unwrap();
            watched.load(Relaxed) >= executor.threads()
        });
        let (mut parallel, mut items) = (executor.prepare_loop(), vec![0; 500]);
        let count = allocations_in(|| {
            executor.run_mut(&mut jobs[0], &mut items, &|_, item| *item += 1).unwrap();
            executor.for_each_mut(&mut parallel, &mut items, &|_, item, _| *item += 1).unwrap();
            for round in 0..12 {
                jobs.iter_mut().for_each(|job| executor.run(job, &watch).unwrap());
                // Long enough, some of the time, for workers to park and for homes to move.
                thread::sleep(Duration::from_millis(round % 2 * 4));
            }
        });
        assert_eq!(count, 0, "{executor:?}");
        let first_run = || {
            WATCHED.set(true);
            let mut parallel = executor.prepare_loop();
            allocations_in(|| executor.for_each_mut(&mut parallel, &mut items, &|_, item, _| *item += 1).unwrap())
        };
        assert_eq!(thread::scope(|scope| scope.spawn(first_run).join().unwrap()), 0, "{executor:?}");
    }
}

#[test]
fn more_workers_add_nothing_to_what_a_task_takes_in_a_job() {
    for name in policy::NAMES {
        let bytes_for_more_tasks = |workers| {
            let builder = Simulator::builder(flat_machine(workers)).policy(policy::by_name(name).unwrap());
            let simulator = builder.build().unwrap();
            let [short, long] = [1_100, 2_200].map(|rows| {
                let (graph, before) = (Pattern::Stencil.graph(4, rows, 1_000, 0).unwrap(), BYTES.get());
                let _job = simulator.prepare(graph);
                BYTES.get().wrapping_sub(before)
            });
            long - short
        };
        let (few, many) = (bytes_for_more_tasks(2), bytes_for_more_tasks(192));
        assert!(few > 0 && many <= few, "{name}: {few} bytes with 2 workers, {many} with 192");
    }
}
