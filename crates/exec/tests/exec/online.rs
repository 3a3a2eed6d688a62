//! Policies that decide during the run, policies for one job, and policies that go wrong.

use crate::support::{executor, flat_machine, phases};
use corewise_exec::policy::{Assignment, Batch, OnlineScheduler, Place, Policy, RunView, Static, Theft};
use corewise_exec::simulate::Simulator;
use corewise_exec::{Cpu, Error, TaskGraph, TaskId};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Places tasks by a closure, and steals as told.
#[derive(Clone)]
struct Scripted<F>(F, Option<Theft>);

impl<F: Fn(TaskId, &RunView<'_>) -> (usize, u64) + Clone + Send + Sync + 'static> Policy for Scripted<F> {
    fn name(&self) -> &str {
        "scripted"
    }

    fn online(&self, _graph: &TaskGraph, _cpus: &[Cpu]) -> Option<Box<dyn OnlineScheduler>> {
        Some(Box::new(self.clone()))
    }
}

impl<F: Fn(TaskId, &RunView<'_>) -> (usize, u64) + Send> OnlineScheduler for Scripted<F> {
    fn assign(&mut self, task: TaskId, run: &RunView<'_>) -> Assignment {
        let (worker, priority) = self.0(task, run);
        Assignment { worker, priority }
    }

    fn steal(&mut self, _run: &RunView<'_>) -> Option<Theft> {
        self.1
    }
}

fn simulator(workers: usize) -> Simulator {
    Simulator::builder(flat_machine(workers)).build().unwrap()
}

#[test]
fn a_queue_runs_by_priority_and_then_by_age() {
    let (mut simulator, priority) = (simulator(2), |task: usize| (task * 7919 % 13) as u64);
    let policy = Scripted(move |task: TaskId, _: &RunView<'_>| (1, priority(task.index())), None);
    let mut job = simulator.prepare_with(phases(&[300], 1), &policy);
    let trace = simulator.run(&mut job, |start| start.cost).unwrap();
    let mut expected: Vec<_> = (0..300).map(|task| (task, 1)).collect();
    expected.sort_by_key(|&(task, _)| std::cmp::Reverse(priority(task)));
    assert_eq!(trace.tasks.iter().map(|span| (span.task.index(), span.worker)).collect::<Vec<_>>(), expected);
}

#[test]
fn a_scheduler_sees_the_clock_the_queues_and_where_its_inputs_ran() {
    let mut graph = TaskGraph::builder();
    let [long, _, short, last] = [100, 7, 30, 1].map(|cost| graph.task(0, cost));
    graph.data_edge(short, last, 64);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let notes = seen.clone();
    let place = move |task: TaskId, run: &RunView<'_>| {
        if task == last {
            let loads: Vec<_> = run.loads.iter().map(|load| (load.queued, load.queued_cost, load.running)).collect();
            let input = (run.ran_on(short), run.ran_on(last), run.graph.edge_bytes(short, last));
            notes.lock().unwrap().push((run.now_ns, run.worker, loads, input));
        }
        (usize::from(task == short), 0)
    };
    let mut simulator = simulator(2);
    let mut job = simulator.prepare_with(graph.build().unwrap(), &Scripted(place, None));
    (0..2).for_each(|_| drop(simulator.run(&mut job, |start| start.cost).unwrap()));
    let expected = (30, 1, vec![(1, 7, Some((long, 0))), (0, 0, None)], (Some(1), None, 64));
    assert_eq!(*seen.lock().unwrap(), [expected.clone(), expected]);
}

#[test]
fn a_theft_takes_as_many_as_it_asks_for() {
    let (mut simulator, theft) = (simulator(2), Theft { victim: 0, tasks: 3 });
    let mut job = simulator.prepare_with(phases(&[6], 1), &Scripted(|_, _: &RunView<'_>| (0, 0), Some(theft)));
    let trace = simulator.run(&mut job, |start| [1, 100][start.worker]).unwrap();
    let stolen = trace.tasks.iter().filter(|span| span.victim == Some(0) && span.worker == 1);
    assert_eq!(stolen.map(|span| span.task.index()).collect::<Vec<_>>(), [1, 2, 3]);
}

#[test]
fn a_scheduler_that_goes_wrong_fails_that_run_alone() {
    let executor = executor(3, "locality");
    for (panics, words) in [(true, "`scripted` panicked: no idea"), (false, "`scripted` named worker 3")] {
        let calls = Arc::new(AtomicUsize::new(0));
        let place = move |task: TaskId, _: &RunView<'_>| match calls.fetch_add(1, Relaxed) {
            5 if panics => panic!("no idea"),
            5 => (3, 0),
            _ => (task.index() % 3, 0),
        };
        let (mut job, ran) = (executor.prepare_with(phases(&[4; 4], 1), &Scripted(place, None)), AtomicUsize::new(0));
        let mut run = || executor.run(&mut job, &|_, _| _ = ran.fetch_add(1, Relaxed));
        let error = run().unwrap_err();
        assert!(matches!(error, Error::Policy { .. }) && error.to_string().contains(words), "{error}");
        run().unwrap();
        assert_eq!(ran.into_inner(), 32);
    }

    let (mut simulator, theft) = (simulator(2), Theft { victim: 9, tasks: 1 });
    let mut job = simulator.prepare_with(phases(&[4], 1), &Scripted(|_, _: &RunView<'_>| (0, 0), Some(theft)));
    assert!(simulator.run(&mut job, |_| 1).unwrap_err().to_string().contains("named worker 9"));
}

#[test]
fn a_policy_that_panics_while_a_job_is_prepared_fails_that_job_alone() {
    struct Broken;
    impl Policy for Broken {
        fn name(&self) -> &str {
            "broken"
        }

        fn place(&self, _group: &Batch<'_>) -> Place {
            panic!("nowhere")
        }
    }
    let executor = executor(2, "locality");
    let error = executor.run(&mut executor.prepare_with(phases(&[2], 1), &Broken), &|_, _| unreachable!()).unwrap_err();
    assert_eq!(error.to_string(), "the scheduling policy `broken` panicked: nowhere");
    executor.run(&mut executor.prepare(phases(&[2], 1)), &|_, _| ()).unwrap();
}

#[test]
fn a_lock_step_job_keeps_equal_homes_whatever_the_executor_has_learned() {
    let (mut simulator, graph) = (simulator(2), phases(&[16; 40], 20_000));
    let mut jobs = [simulator.prepare(graph.clone()), simulator.prepare_with(graph, &Static)];
    let mut slow_workers_tasks = [0; 2];
    for job in (0..60).map(|round| round % 2) {
        let trace = simulator.run(&mut jobs[job], |start| start.cost * [1, 3][start.worker]).unwrap();
        slow_workers_tasks[job] = trace.workers[1].tasks;
    }
    assert_eq!(slow_workers_tasks, [4 * 40, 8 * 40]);
}
