//! Graphs, machines and policies that several tests use.

use corewise_exec::policy::{self, Assignment, Batch, OnlineScheduler, Place, Policy, RunView, Theft, Thief, Victims};
use corewise_exec::{Cpu, Executor, NodeId, TaskGraph, TaskId, Topology};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (mixed >> 33) as usize % bound
    }
}

pub(crate) fn executor(threads: usize, policy: &str) -> Executor {
    Executor::builder().threads(threads).policy(policy::by_name(policy).unwrap()).build().unwrap()
}

/// Phases of these sizes, with a join between each and the next.
pub(crate) fn phases(sizes: &[usize], cost: u64) -> TaskGraph {
    let mut graph = TaskGraph::builder();
    let mut opening = None;
    for (phase, &size) in (0..).zip(sizes) {
        let tasks: Vec<_> = (0..size).map(|_| graph.task(phase, cost)).collect();
        let closing = graph.join();
        for task in tasks {
            opening.into_iter().for_each(|opening| graph.edge(opening, task));
            graph.edge(task, closing);
        }
        opening = Some(closing);
    }
    graph.build().unwrap()
}

/// Groups of tasks or joins that share their predecessors, with phases that ignore the order of the edges.
pub(crate) fn random_graph(seed: u64) -> TaskGraph {
    let (mut random, mut graph) = (Random(seed), TaskGraph::builder());
    graph.grain([0, 2, 30_000, u64::MAX][Random(!seed).below(4)]);
    let mut groups: Vec<Vec<TaskId>> = Vec::new();
    for _ in 0..random.below(40) {
        let mut before = Vec::new();
        for _ in 0..random.below(3).min(groups.len()) {
            let group = &groups[random.below(groups.len())];
            before.extend_from_slice(&group[random.below(2) * random.below(group.len())..]);
        }
        let (phase, style) = (random.below(8) as u32, random.below(8));
        let size = [1, 1, 2, 5, 12, 90][random.below(6)];
        let mut node = |i| match style {
            0 => graph.join(),
            1 => graph.task(100 + groups.len() as u32 * 100 + i, 1_000),
            _ => graph.task(phase, [0, 1, 5_000, 20_000, u64::MAX][random.below(5)]),
        };
        let group: Vec<TaskId> = (0..size).map(&mut node).collect();
        before.iter().for_each(|&from| group.iter().for_each(|&to| graph.edge(from, to)));
        groups.push(group);
    }
    graph.build().unwrap()
}

/// The tasks that each node waits for, looking through joins. Edges must run from earlier nodes to later ones.
pub(crate) fn tasks_before(graph: &TaskGraph) -> Vec<Vec<TaskId>> {
    let mut before: Vec<Vec<TaskId>> = Vec::new();
    for id in graph.ids() {
        let through = |&p: &TaskId| if graph.phase(p).is_some() { vec![p] } else { before[p.index()].clone() };
        let mut tasks: Vec<_> = graph.predecessors(id).iter().flat_map(through).collect();
        tasks.sort();
        tasks.dedup();
        before.push(tasks);
    }
    before
}

/// Gives arbitrary answers, including workers that do not exist.
struct Erratic;

impl Policy for Erratic {
    fn name(&self) -> &str {
        "erratic"
    }

    fn place(&self, group: &Batch<'_>) -> Place {
        let id = group.tasks[0].index();
        [Place::Home, Place::Here, Place::Shared, Place::Worker(id)][Random(id as u64).below(4)]
    }

    fn priority(&self, group: &Batch<'_>) -> u64 {
        Random(group.cost).below(3) as u64
    }

    fn victims(&self, thief: &Thief<'_>) -> Victims {
        [Victims::Nobody, Victims::Random(vec![0, 0, 1, 99]), Victims::Random(vec![])][thief.worker % 3].clone()
    }
}

/// Gives arbitrary answers during the run.
struct ErraticOnline(Random);

impl Policy for ErraticOnline {
    fn name(&self) -> &str {
        "erratic-online"
    }

    fn online(&self, _graph: &TaskGraph, _cpus: &[Cpu]) -> Option<Box<dyn OnlineScheduler>> {
        Some(Box::new(Self(Random(0))))
    }
}

impl OnlineScheduler for ErraticOnline {
    fn assign(&mut self, _task: TaskId, run: &RunView<'_>) -> Assignment {
        Assignment { worker: self.0.below(run.cpus.len()), priority: self.0.below(3) as u64 }
    }

    fn steal(&mut self, run: &RunView<'_>) -> Option<Theft> {
        let theft = Theft { victim: self.0.below(run.cpus.len()), tasks: [0, 1, 3, usize::MAX][self.0.below(4)] };
        (self.0.below(4) > 0).then_some(theft)
    }
}

pub(crate) fn all_policies() -> Vec<Arc<dyn Policy>> {
    let built_in = policy::NAMES.iter().map(|name| policy::by_name(name).unwrap());
    built_in.chain([Arc::new(Erratic) as _, Arc::new(ErraticOnline(Random(0))) as _]).collect()
}

pub(crate) fn flat_machine(cpus: usize) -> Topology {
    Topology::builder().cpus((0..cpus).map(Cpu::new)).build().unwrap()
}

/// 32 CPUs; each bit of the id, from the lowest, picks the SMT sibling, core, L2, L3 and node.
pub(crate) fn deep_machine() -> Topology {
    let cpu = |id| {
        let mut cpu = Cpu::new(id);
        (cpu.core, cpu.l2, cpu.l3, cpu.node) = (id / 2, id / 4, id / 8, NodeId(id / 16));
        cpu
    };
    Topology::builder().cpus((0..32).map(cpu)).build().unwrap()
}

/// Retries until `condition` holds. The limit only turns a hang into a failure.
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(300), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}
