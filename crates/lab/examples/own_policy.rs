//! A scheduling policy from outside, beside the default: simulated on a two-socket server, or measured on a model file.
//!
//!     cargo run -p corewise-lab --example own_policy [MODEL]

use std::{env, error::Error, path::Path, sync::Arc};

use corewise_engine::Model;
use corewise_exec::policy::{Batch, Locality, Place, Policy, Thief, Victims};
use corewise_lab::{FileType, Machine, Shape, Simulation, Sweep, Workload};

/// Places tasks as the default does, but nobody steals from another NUMA node.
struct StayOnNode;

impl Policy for StayOnNode {
    fn name(&self) -> &str {
        "stay-on-node"
    }

    fn place(&self, group: &Batch<'_>) -> Place {
        Locality.place(group)
    }

    fn victims(&self, thief: &Thief<'_>) -> Victims {
        let is_local = |&victim: &usize| thief.cpus[victim].node == thief.cpus[thief.worker].node;
        Victims::InOrder(thief.nearest_first.iter().copied().filter(is_local).collect())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let policies: [Arc<dyn Policy>; 2] = [Arc::new(Locality), Arc::new(StayOnNode)];
    let sweep = Sweep::new([Workload::decode(4)]).policies(policies);
    let report = if let Some(path) = env::args().nth(1) {
        sweep.measure(&[(path.clone(), Model::builder(Path::new(&path)))], |_| ())?
    } else {
        let models = [("TinyLlama".to_owned(), Shape::TINYLLAMA.graph(FileType::Q8_0)?)];
        sweep.threads([8, 64]).simulate(&Simulation::new(Machine::built_in("two-socket")?), &models, |_| ())?
    };
    println!("tokens per second on {}{}", report.machine, if report.simulated { ", simulated" } else { "" });
    for point in &report.points {
        println!("{:3} threads  {:12}  {:.1}", point.threads, point.policy, point.tokens_per_second.median);
    }
    Ok(())
}
