//! The flags for requests that do not choose their own sampling.

use corewise_server::Defaults;

use crate::args::positive;

#[derive(clap::Args)]
#[command(next_help_heading = "Defaults for requests")]
pub(super) struct DefaultArgs {
    /// Most tokens in an answer [default: no limit for a chat, and 16 for a completion]
    #[arg(short = 'n', long, value_name = "N", value_parser = positive)]
    max_tokens: Option<usize>,
    /// Temperature; 0 always takes the likeliest token [default: the model's own, or 1]
    #[arg(long, visible_alias = "temperature", value_name = "T", allow_negative_numbers = true)]
    temp: Option<f32>,
    /// Keep the K likeliest tokens; 0 keeps all [default: the model's own, or 0]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Keep the likeliest tokens up to a total probability of P [default: the model's own, or 1]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Keep tokens at least P times as likely as the likeliest [default: the model's own, or 0]
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Above 1, discourages tokens that are in the prompt or the answer [default: the model's own, or 1]
    #[arg(long, visible_alias = "repeat-penalty", value_name = "X")]
    repetition_penalty: Option<f32>,
    /// Subtracted from a logit for each use of its token in the answer [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
    /// Subtracted from a logit once its token is in the answer [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
}

impl DefaultArgs {
    pub(super) fn defaults(&self) -> Defaults {
        let mut defaults = Defaults::default();
        let sampling = &mut defaults.sampling;
        (sampling.temperature, sampling.repetition_penalty) = (self.temp, self.repetition_penalty);
        (sampling.top_k, sampling.top_p, sampling.min_p) = (self.top_k, self.top_p, self.min_p);
        (defaults.frequency_penalty, defaults.presence_penalty) = (self.frequency_penalty, self.presence_penalty);
        defaults.max_tokens = self.max_tokens;
        defaults
    }
}
