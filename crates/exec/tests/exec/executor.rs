//! The executor's contract with its caller.

use crate::support::{all_policies, eventually, executor, flat_machine, phases};
use corewise_exec::simulate::Simulator;
use corewise_exec::{Error, Executor, Job, TaskGraph, TaskId, policy};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{thread, time::Duration};

fn count_tasks(executor: &Executor, job: &mut Job) -> usize {
    let count = AtomicUsize::new(0);
    executor.run(job, &|_, _| _ = count.fetch_add(1, Relaxed)).unwrap();
    count.into_inner()
}

#[test]
fn graphs_of_extreme_shapes_run() {
    let mut joins = TaskGraph::builder();
    let chain: Vec<_> = (0..50_000).map(|_| joins.join()).collect();
    chain.windows(2).for_each(|pair| joins.edge(pair[0], pair[1]));
    let graphs = [(phases(&[], 1), 0), (joins.build().unwrap(), 0), (phases(&[70_000], 0), 70_000)];
    for policy in ["locality", "dynamic"] {
        let executor = executor(2, policy);
        for (graph, tasks) in &graphs {
            let mut job = executor.prepare(graph.clone());
            assert_eq!([count_tasks(&executor, &mut job), count_tasks(&executor, &mut job)], [*tasks; 2]);
        }
    }
}

#[test]
fn a_panic_reaches_the_caller_and_leaves_everything_usable() {
    for policy in all_policies() {
        let executor = Executor::builder().threads(3).policy(policy).build().unwrap();
        let mut job = executor.prepare(phases(&[6, 6], 1));
        for culprit in [0, 5] {
            let later = AtomicUsize::new(0);
            let error = executor.run(&mut job, &|task, _| {
                assert!(task.index() != culprit, "bad tile {culprit}");
                later.fetch_add(usize::from(task.index() > 6), Relaxed);
            });
            assert_eq!(error.unwrap_err().to_string(), format!("task {culprit} panicked: bad tile {culprit}"));
            assert_eq!(later.into_inner(), 0);
            assert_eq!(count_tasks(&executor, &mut job), 12);
        }
    }
}

#[test]
fn a_payload_that_panics_when_dropped_still_gives_an_error() {
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("the payload was dropped");
        }
    }

    let executor = executor(2, "locality");
    let mut job = executor.prepare(phases(&[4], 1));
    let error = executor.run(&mut job, &|_, _| std::panic::panic_any(Bomb));
    assert!(matches!(error, Err(Error::TaskPanicked { message, .. }) if message == "(no message)"));
    assert_eq!(count_tasks(&executor, &mut job), 4);
}

#[test]
fn a_chain_whose_costs_overflow_runs() {
    let mut graph = TaskGraph::builder();
    graph.grain(u64::MAX);
    let chain: Vec<_> = (0..3).map(|phase| graph.task(phase, u64::MAX)).collect();
    chain.windows(2).for_each(|pair| graph.edge(pair[0], pair[1]));
    let executor = executor(2, "locality");
    assert_eq!(count_tasks(&executor, &mut executor.prepare(graph.build().unwrap())), 3);
}

#[test]
fn misuse_is_an_error() {
    assert!(matches!(Executor::builder().threads(0).build(), Err(Error::ThreadCount(0))));
    assert!(matches!(Executor::builder().threads(usize::MAX).build(), Err(Error::ThreadCount(_))));
    let message = policy::by_name("fifo").err().unwrap().to_string();
    assert!(message.contains("`fifo`") && message.contains("critical-path"), "{message}");

    let (first, second) = (executor(2, "static"), executor(2, "static"));
    let mut job = first.prepare(phases(&[2], 1));
    assert!(matches!(second.run(&mut job, &|_, _| {}), Err(Error::ForeignJob)));

    let nested = |_, _| {
        assert!(matches!(first.run(&mut first.prepare(phases(&[1], 1)), &|_, _| {}), Err(Error::NestedRun)));
        assert_eq!(count_tasks(&second, &mut second.prepare(phases(&[3], 1))), 3);
    };
    first.run(&mut job, &nested).unwrap();
}

#[test]
fn every_requested_thread_really_works() {
    let executor = executor(9, "locality");
    let arrived = AtomicUsize::new(0);
    let rendezvous = |_, _| {
        arrived.fetch_add(1, Relaxed);
        eventually("nine tasks run at once", || arrived.load(Relaxed) == 9);
    };
    executor.run(&mut executor.prepare(phases(&[9], 1)), &rendezvous).unwrap();
}

#[test]
fn a_stuck_worker_holds_up_only_the_task_that_it_has() {
    let executor = executor(2, "locality");
    let mut job = executor.prepare(phases(&[20], 1));
    job.set_tracing(true);
    let started = AtomicUsize::new(0);
    let first_is_stuck = |_, _| {
        if started.fetch_add(1, Relaxed) == 0 {
            eventually("the other worker has done the rest", || started.load(Relaxed) == 20);
        }
    };
    executor.run(&mut job, &first_is_stuck).unwrap();

    let trace = job.trace().unwrap();
    let mut tasks: Vec<_> = trace.workers.iter().map(|times| times.tasks).collect();
    tasks.sort();
    assert_eq!(tasks, [1, 19]);
    assert!(trace.workers.iter().flat_map(|times| times.steals.values()).sum::<usize>() >= 9);
    assert!(trace.tasks.iter().all(|span| span.start_ns <= span.end_ns && span.end_ns <= trace.elapsed_ns));
    for times in &trace.workers {
        assert_eq!(times.busy_ns + times.spinning_ns + times.parked_ns + times.yielded_ns, trace.elapsed_ns);
    }
    job.set_tracing(false);
    assert_eq!(job.trace(), None);
}

#[test]
fn static_homes_are_contiguous_and_split_by_cost() {
    let executor = executor(3, "static");
    let mut graph = TaskGraph::builder();
    for cost in [6, 3, 3, 2, 2, 2] {
        graph.task(0, cost);
    }
    let workers = Mutex::new([usize::MAX; 6]);
    let note = |task: TaskId, worker| workers.lock().unwrap()[task.index()] = worker;
    executor.run(&mut executor.prepare(graph.build().unwrap()), &note).unwrap();
    assert_eq!(workers.into_inner().unwrap(), [0, 1, 1, 2, 2, 2]);
}

#[test]
fn a_slow_workers_share_shrinks_and_comes_back() {
    let executor = executor(2, "locality");
    let mut job = executor.prepare(phases(&[16], 1));
    for slow in [1, 0] {
        eventually("the slow worker has the small share", || {
            let micros = |worker| if worker == slow { 3_000 } else { 100 };
            executor.run(&mut job, &|_, worker| thread::sleep(Duration::from_micros(micros(worker)))).unwrap();
            executor.worker_shares()[slow] < 0.3
        });
    }
}

#[test]
fn tasks_of_one_grain_stay_together_and_a_panic_names_its_own() {
    let mut graph = TaskGraph::builder();
    graph.grain(100);
    let wide: Vec<_> = (0..30).map(|_| graph.task(0, 10)).collect();
    let chain: Vec<_> = (1..=25).map(|phase| graph.task(phase, 10)).collect();
    wide.iter().for_each(|&task| graph.edge(task, chain[0]));
    chain.windows(2).for_each(|pair| graph.edge(pair[0], pair[1]));
    let graph = graph.build().unwrap();

    // Every claim costs the simulated worker a gap: four for the wide phase on two workers, and three for the chain.
    let mut simulator = Simulator::builder(flat_machine(2)).task_ns(1_000).build().unwrap();
    let trace = simulator.run(&mut simulator.prepare(graph.clone()), |_| 0).unwrap();
    assert_eq!((trace.tasks.len(), trace.elapsed_ns), (55, 2_000 + 3_000));

    let executor = executor(2, "locality");
    let (mut job, order) = (executor.prepare(graph), Mutex::new(Vec::new()));
    let error = executor.run(&mut job, &|task, _| {
        order.lock().unwrap().push(task);
        assert!(task != chain[13]);
    });
    assert!(matches!(error, Err(Error::TaskPanicked { task, .. }) if task == chain[13]));
    assert_eq!(order.into_inner().unwrap()[wide.len()..], chain[..14]);
}
