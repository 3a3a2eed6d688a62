//! Whether steps check draft tokens, and which model guesses them.

use std::path::PathBuf;

use corewise_engine::{ModelBuilder, Options, Source};

use crate::terminal;

#[derive(clap::Args)]
#[command(next_help_heading = "Speculation")]
pub(crate) struct SpeculationArgs {
    /// A much smaller model with the same vocabulary, which guesses ahead; the answer stays the same
    #[arg(long, value_name = "MODEL", conflicts_with = "no_speculate")]
    draft: Option<PathBuf>,
    /// Guess ahead where the answer repeats earlier text; the answer stays the same [default]
    #[arg(long, overrides_with = "no_speculate")]
    speculate: bool,
    /// Compute one token in each step
    #[arg(long)]
    no_speculate: bool,
}

impl SpeculationArgs {
    pub(crate) fn draft_tokens(&self) -> usize {
        if self.no_speculate { 0 } else { Options::DRAFT_TOKENS }
    }

    pub(crate) fn with_draft(&self, builder: ModelBuilder) -> ModelBuilder {
        self.draft.iter().map(|draft| terminal::with_progress(Source::from(draft))).fold(builder, ModelBuilder::draft)
    }
}
