//! The options that trade accuracy for speed or memory.

use corewise_engine::Approximations;

use super::positive;

#[derive(clap::Args)]
#[command(next_help_heading = "Approximations")]
pub(crate) struct ApproximationArgs {
    /// Decode with attention to at most N positions, chosen by the query [default: all]
    #[arg(long, value_name = "N", value_parser = positive)]
    attention_budget: Option<usize>,
    /// Hold at most N positions of a sequence, and free those that draw the least attention [default: all]
    #[arg(long, value_name = "N", value_parser = positive)]
    kv_limit: Option<usize>,
}

impl ApproximationArgs {
    pub(crate) fn approximations(&self) -> Approximations {
        let mut approximations = Approximations::new();
        approximations.attention_budget = self.attention_budget;
        approximations.kv_limit = self.kv_limit;
        approximations
    }
}
