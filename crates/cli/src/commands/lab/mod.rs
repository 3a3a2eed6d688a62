//! The laboratory's commands.

mod files;
mod options;
mod output;
mod profile;
mod simulate;
mod sweep;

pub(super) use options::MAX_THREADS;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show where a run's time goes, by op and by worker
    Profile(profile::Args),
    /// Measure scaling over threads, policies, models, step sizes and users
    Sweep(sweep::Args),
    /// Predict a run on a described machine, from shapes alone
    Simulate(simulate::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Profile(args) => profile::run(args),
            Self::Sweep(args) => sweep::run(args),
            Self::Simulate(args) => simulate::run(args),
        }
    }
}
