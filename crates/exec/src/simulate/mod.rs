//! Runs task graphs in virtual time, on one thread, on any described machine.
//!
//! The simulator drives the executor's own dispatch and speed learning, under the same [`Policy`]. It replaces only
//! the threads and the clock: you say how long each task takes. The same inputs always give the same trace.
//!
//! ```
//! use corewise_exec::{Cpu, TaskGraph, Topology, simulate::Simulator};
//!
//! let mut graph = TaskGraph::builder();
//! for _ in 0..64 {
//!     graph.task(0, 1_000);
//! }
//! let machine = Topology::builder().cpus((0..16).map(Cpu::new)).build()?;
//! let mut simulator = Simulator::builder(machine).build()?;
//! let mut job = simulator.prepare(graph.build()?);
//! assert_eq!(simulator.run(&mut job, |start| start.cost)?.elapsed_ns, 4_000);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod events;
mod timeline;

use crate::balance::{Balancer, Tally, WINDOW_NS};
use crate::policy::{Locality, Policy};
use crate::{Cpu, Distance, Error, Job, NodeId, TaskGraph, TaskId, Topology, Trace, seating::Seating};
use events::Events;
use std::{collections::BTreeMap, fmt, ops::Range, sync::Arc};
use timeline::{Neighbour, Timeline};

/// A task that is about to start, whose duration the simulator needs.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct TaskStart<'a> {
    /// The task.
    pub task: TaskId,
    /// Its estimated cost.
    pub cost: u64,
    /// Who runs it.
    pub worker: usize,
    /// That worker's CPU.
    pub cpu: &'a Cpu,
    /// The time since the run began.
    pub now_ns: u64,
    /// What each worker is running, this task included, for modelling shared cores and bandwidth.
    pub running: &'a [Option<TaskId>],
}

#[derive(Debug, Clone, Default)]
struct Overheads {
    task_ns: u64,
    unpark_ns: u64,
    latency_ns: BTreeMap<Distance, u64>,
}

/// Configures a [`Simulator`]. Every overhead is zero unless set.
#[must_use]
pub struct SimulatorBuilder {
    topology: Topology,
    threads: usize,
    policy: Arc<dyn Policy>,
    overheads: Overheads,
    neighbours: BTreeMap<usize, Neighbour>,
}

impl SimulatorBuilder {
    /// How many workers there are, at most one per CPU. The default is the machine's.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// The scheduling policy. The default is [`Locality`].
    pub fn policy(mut self, policy: Arc<dyn Policy>) -> Self {
        self.policy = policy;
        self
    }

    /// What it costs to claim and complete one task.
    pub fn task_ns(mut self, ns: u64) -> Self {
        self.overheads.task_ns = ns;
        self
    }

    /// How long a spinning worker takes to see tasks published this far away, and what a steal from there adds.
    /// A distance that is not set takes the value of the next nearer one that is.
    pub fn latency_ns(mut self, distance: Distance, ns: u64) -> Self {
        self.overheads.latency_ns.insert(distance, ns);
        self
    }

    /// How much longer a parked worker takes.
    pub fn unpark_ns(mut self, ns: u64) -> Self {
        self.overheads.unpark_ns = ns;
        self
    }

    /// Puts a busy process on the CPU with this id. It takes the CPU for `away_ns` whenever the worker there yields
    /// it, or has run for `slice_ns`.
    pub fn busy_neighbour(mut self, cpu: usize, slice_ns: u64, away_ns: u64) -> Self {
        self.neighbours.insert(cpu, Neighbour { slice_ns: slice_ns.max(1), away_ns });
        self
    }

    /// Seats the workers as an executor would.
    pub fn build(self) -> Result<Simulator, Error> {
        let cpus = self.topology.cpus();
        if self.threads > cpus.len() {
            let (threads, cpus) = (self.threads, cpus.len());
            return Err(Error::Topology(format!("{threads} threads cannot be simulated on {cpus} CPUs; use fewer")));
        }
        if let Some(id) = self.neighbours.keys().find(|&&id| cpus.iter().all(|cpu| cpu.id != id)) {
            return Err(Error::Topology(format!("it has no CPU {id} for a busy neighbour; name one that it has")));
        }
        let seating = Arc::new(Seating::new(&self.topology, self.threads)?);
        let adaptive = seating.is_adaptive(&*self.policy);
        let timeline = |cpu: &Cpu| Timeline::new(self.neighbours.get(&cpu.id).copied(), adaptive);
        Ok(Simulator {
            balancer: Balancer::new(&seating, self.policy.lock_step()),
            timelines: seating.cpus.iter().map(timeline).collect(),
            baseline: vec![Tally::default(); self.threads],
            policy: self.policy,
            overheads: self.overheads,
            seating,
            now: 0,
            window_start: 0,
        })
    }
}

impl fmt::Debug for SimulatorBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SimulatorBuilder");
        fields.field("threads", &self.threads).field("policy", &self.policy.name()).finish_non_exhaustive()
    }
}

/// An executor in virtual time. Its clock, and what it has learned about its workers, carry over from run to run.
pub struct Simulator {
    seating: Arc<Seating>,
    policy: Arc<dyn Policy>,
    overheads: Overheads,
    balancer: Balancer,
    timelines: Vec<Timeline>,
    now: u64,
    window_start: u64,
    /// Each worker's totals when the window began.
    baseline: Vec<Tally>,
}

impl Simulator {
    /// Starts a simulator of this machine.
    pub fn builder(topology: Topology) -> SimulatorBuilder {
        SimulatorBuilder {
            threads: topology.default_threads(),
            topology,
            policy: Arc::new(Locality),
            overheads: Overheads::default(),
            neighbours: BTreeMap::new(),
        }
    }

    /// As [`Executor::prepare`](crate::Executor::prepare).
    pub fn prepare(&self, graph: TaskGraph) -> Job {
        Job::new(graph, &*self.policy, self.seating.clone(), self.balancer.division())
    }

    /// Simulates one run. `duration` gives the nanoseconds of CPU time that a task needs, and is called once per task
    /// in order of starting.
    pub fn run(&mut self, job: &mut Job, mut duration: impl FnMut(&TaskStart<'_>) -> u64) -> Result<Trace, Error> {
        job.check_owner(&self.seating)?;
        let before = self.tallies();
        self.learn(&before);
        job.refresh(self.balancer.division());
        let start = self.now;
        let (end, spans) = Events::new(self, job).run(&mut duration);
        self.now = end;
        Ok(Trace::new(end - start, spans, &since(&self.tallies(), &before), &self.seating))
    }

    /// Lets time pass between runs, in which workers spin and then park.
    pub fn wait(&mut self, ns: u64) {
        self.now = self.now.saturating_add(ns);
    }

    /// As [`Executor::worker_cpus`](crate::Executor::worker_cpus).
    pub fn worker_cpus(&self) -> &[Cpu] {
        &self.seating.cpus
    }

    /// As [`Executor::worker_shares`](crate::Executor::worker_shares).
    pub fn worker_shares(&self) -> Vec<f64> {
        self.balancer.worker_shares()
    }

    /// As [`Executor::node_shares`](crate::Executor::node_shares).
    pub fn node_shares(&self) -> Vec<(NodeId, Range<f64>)> {
        self.balancer.node_shares(&self.seating)
    }

    fn tallies(&mut self) -> Vec<Tally> {
        self.timelines.iter_mut().map(|timeline| timeline.tally(self.now)).collect()
    }

    fn learn(&mut self, tallies: &[Tally]) {
        if self.seating.is_adaptive(&*self.policy) && self.now - self.window_start >= WINDOW_NS {
            self.balancer.learn(&since(tallies, &self.baseline), self.now - self.window_start);
            (self.window_start, self.baseline) = (self.now, tallies.to_vec());
        }
    }

    fn latency_ns(&self, from: usize, to: usize) -> u64 {
        let known = self.overheads.latency_ns.range(..=self.seating.distance(from, to)).next_back();
        known.map_or(0, |(_, &ns)| ns)
    }
}

fn since(now: &[Tally], earlier: &[Tally]) -> Vec<Tally> {
    now.iter().zip(earlier).map(|(now, &earlier)| now.since(earlier)).collect()
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("policy", &self.policy.name()).finish_non_exhaustive()
    }
}
