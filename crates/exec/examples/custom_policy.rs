//! A scheduling policy from outside the crate, run on this machine and on a simulated one with two sockets.
//!
//!     cargo run -p corewise-exec --example custom_policy

use corewise_exec::policy::{Batch, Locality, Place, Policy, Thief, Victims};
use corewise_exec::simulate::Simulator;
use corewise_exec::{Cpu, Executor, NodeId, TaskGraph, Topology, Trace};
use std::{error::Error, hint::black_box, sync::Arc};

/// Tasks go home, and nobody steals from another NUMA node.
struct StayOnNode;

impl Policy for StayOnNode {
    fn name(&self) -> &str {
        "stay-on-node"
    }

    fn place(&self, _group: &Batch<'_>) -> Place {
        Place::Home
    }

    fn victims(&self, thief: &Thief<'_>) -> Victims {
        let is_local = |&victim: &usize| thief.cpus[victim].node == thief.cpus[thief.worker].node;
        Victims::InOrder(thief.nearest_first.iter().copied().filter(is_local).collect())
    }
}

const TASKS: usize = 64;

/// The estimates are all alike, but the first tasks really take longest, so there is something to steal.
fn real_ns(index: usize) -> u64 {
    if index < TASKS / 8 { 80_000 } else { 20_000 }
}

fn two_sockets() -> Result<Topology, Box<dyn Error>> {
    let cpu = |id| {
        let mut cpu = Cpu::new(id);
        (cpu.node, cpu.l3) = (NodeId(id / 4), id / 4);
        cpu
    };
    Ok(Topology::builder().cpus((0..8).map(cpu)).build()?)
}

fn report(policy: &dyn Policy, machine: &str, trace: &Trace) {
    let steals: Vec<_> = trace.workers.iter().map(|worker| &worker.steals).collect();
    println!("{:12} {machine:9} {:5} µs, steals {steals:?}", policy.name(), trace.elapsed_ns / 1_000);
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut graph = TaskGraph::builder();
    for _ in 0..TASKS {
        graph.task(0, 20_000);
    }
    let graph = graph.build()?;

    let policies: [Arc<dyn Policy>; 2] = [Arc::new(StayOnNode), Arc::new(Locality)];
    for policy in policies {
        let executor = Executor::builder().policy(policy.clone()).build()?;
        let mut job = executor.prepare(graph.clone());
        job.set_tracing(true);
        executor.run(&mut job, &|task, _worker| (0..real_ns(task.index())).for_each(|i| _ = black_box(i)))?;
        report(&*policy, "real", &job.trace().ok_or("the run was not traced")?);

        // Each half of the data lies on one node, and takes half as long again to read from the other.
        let mut simulator = Simulator::builder(two_sockets()?).policy(policy.clone()).build()?;
        let mut job = simulator.prepare(graph.clone());
        let trace = simulator.run(&mut job, |start| {
            let is_local = start.cpu.node == NodeId(2 * start.task.index() / TASKS);
            real_ns(start.task.index()) * if is_local { 2 } else { 3 } / 2
        })?;
        report(&*policy, "simulated", &trace);
    }
    Ok(())
}
