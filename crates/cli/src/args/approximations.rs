//! The options that trade accuracy for speed or memory.

use corewise_engine::Approximations;

use super::positive;

#[derive(clap::Args)]
#[command(next_help_heading = "Approximations")]
pub(crate) struct ApproximationArgs {
    /// Rotate heads before they are cached, so that quantising loses less [default: true for q8_0 and q4_0]
    #[arg(long, value_name = "BOOL")]
    kv_rotation: Option<bool>,
    /// Decode with attention to at most N positions, chosen by the query [default: all]
    #[arg(long, value_name = "N", value_parser = positive)]
    attention_budget: Option<usize>,
    /// Take the pages that the last token chose, unless the queries' cosine is below X; 1 never does [default: 0.9]
    #[arg(long, value_name = "X", allow_negative_numbers = true, requires = "attention_budget")]
    reselect_below: Option<f32>,
    /// Hold at most N positions of a sequence, and free those that draw the least attention [default: all]
    #[arg(long, value_name = "N", value_parser = positive)]
    kv_limit: Option<usize>,
    /// Skip this share of each feed-forward matrix's inputs, the smallest, and their weights [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    sparsity: Option<f32>,
    /// Under --memory, prefer the experts or pruned columns in memory; answers then depend on what ran before [X: 0.4]
    #[arg(long, value_name = "X", num_args = 0..=1, require_equals = true, default_missing_value = "0.4")]
    cache_aware: Option<f32>,
}

impl ApproximationArgs {
    pub(crate) fn approximations(&self) -> Approximations {
        let mut approximations = Approximations::new();
        approximations.attention_budget = self.attention_budget;
        approximations.kv_rotation = self.kv_rotation;
        approximations.reselect_below = self.reselect_below;
        approximations.kv_limit = self.kv_limit;
        approximations.sparsity = self.sparsity;
        approximations.cache_aware = self.cache_aware;
        approximations
    }
}
