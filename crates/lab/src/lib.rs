//! A laboratory for CPU inference: ceilings, profiles, scaling sweeps, and a simulator of other machines.
//!
//! A [`Runner`] times or profiles a [`Workload`] on a loaded model. A [`Simulation`] gives the same [`Profile`] for any
//! [`Machine`], from shapes alone. A [`Sweep`] does either over many settings, and returns a [`Report`].
//! Results implement `Serialize`, so version 1 of `serde` is part of this API.
//!
//! ```
//! use corewise_lab::{FileType, Machine, Shape, Simulation, Workload};
//!
//! let graph = Shape::TINYLLAMA.graph(FileType::Q4_K_M)?;
//! let profile = Simulation::new(Machine::built_in("265kf")?).run("TinyLlama", &graph, Workload::decode(1))?;
//! assert!(profile.simulated && profile.workers.len() == 20);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod ceilings;
mod counters;
mod demand;
mod error;
mod host;
mod machine;
mod pinned;
mod profile;
mod report;
mod routing;
mod runner;
mod simulate;
mod statistics;
mod sweep;
mod workload;

pub use ceilings::{Ceilings, Probe, Shares};
pub use corewise_model::{FileType, Shape};
pub use counters::Counters;
pub use demand::Demand;
pub use error::{Error, Result};
pub use machine::Machine;
pub use profile::{ExpertLoad, OpProfile, Profile, Setting, WorkerProfile};
pub use report::{Point, Provenance, Report, csv_text};
pub use runner::Runner;
pub use simulate::Simulation;
pub use statistics::Spread;
pub use sweep::{Progress, Scaling, Sweep};
pub use workload::{Phase, Workload};
