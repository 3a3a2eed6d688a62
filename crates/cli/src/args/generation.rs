//! How an answer is prompted, sampled and ended.

use std::path::PathBuf;

use anyhow::Result;
use clap::error::ErrorKind;
use corewise_engine::{Kind, Message, Model, Options, Sampling, Task};

use super::{ModelArgs, SpeculationArgs, positive};
use crate::{input, terminal};

#[derive(clap::Args)]
#[command(next_help_heading = "Generation")]
pub(crate) struct GenerationArgs {
    /// Most tokens in an answer [default: until it ends, or the context is full]
    #[arg(short = 'n', long, value_name = "N")]
    pub(crate) max_tokens: Option<usize>,
    /// A system message
    #[arg(short, long, value_name = "TEXT")]
    pub(crate) system: Option<String>,
    /// Temperature; 0 always takes the likeliest token [default: the model's own, or 0.7; 0 for an encoder-decoder]
    #[arg(long, visible_alias = "temperature", value_name = "T", allow_negative_numbers = true)]
    temp: Option<f32>,
    /// Width of an encoder-decoder's beam search [default: the model's own]
    #[arg(long, visible_alias = "num-beams", value_name = "N", value_parser = positive)]
    beams: Option<usize>,
    /// Above 0, makes a beam search favour longer answers [default: the model's own]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    length_penalty: Option<f32>,
    /// Keep the K likeliest tokens; 0 keeps all [default: the model's own, or 40]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Keep the likeliest tokens up to a total probability of P [default: the model's own, or 0.95]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Keep tokens at least P times as likely as the likeliest [default: the model's own, or 0.05]
    #[arg(long, value_name = "P")]
    min_p: Option<f32>,
    /// Above 1, discourages tokens that are in the prompt or the answer [default: the model's own, or 1]
    #[arg(long, visible_alias = "repeat-penalty", value_name = "X")]
    repetition_penalty: Option<f32>,
    /// Subtracted from a logit for each use of its token in the answer
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    frequency_penalty: f32,
    /// Subtracted from a logit once its token is in the answer
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    presence_penalty: f32,
    /// Add to a token's logit; ID=-inf bans it (repeatable)
    #[arg(long, value_name = "ID=BIAS", value_parser = parse_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Seed, for a repeatable answer [default: random]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// End the answer before this text (repeatable)
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Go on after an end token
    #[arg(long)]
    ignore_eos: bool,
    /// A Jinja chat template, in place of the model's own
    #[arg(long, value_name = "FILE")]
    chat_template: Option<PathBuf>,
    /// Print the sampling settings, token counts and speeds to standard error
    #[arg(short, long)]
    pub(crate) verbose: bool,
    #[command(flatten)]
    speculation: SpeculationArgs,
}

impl GenerationArgs {
    /// A value out of range is a usage error. `stated` is what the model recommends.
    fn options(&self, kind: Kind, stated: &Sampling) -> Result<Options> {
        let mut options = Options::recommended(kind, stated, self.beams)
            .max_tokens(self.max_tokens.unwrap_or(usize::MAX))
            .frequency_penalty(self.frequency_penalty)
            .presence_penalty(self.presence_penalty)
            .speculate(self.speculation.draft_tokens())
            .ignore_eos(self.ignore_eos);
        options = self.logit_bias.iter().fold(options, |options, &(token, bias)| options.logit_bias(token, bias));
        options = self.stop.iter().fold(options, Options::stop);
        options = self.temp.into_iter().fold(options, Options::temperature);
        options = self.top_k.into_iter().fold(options, Options::top_k);
        options = self.top_p.into_iter().fold(options, Options::top_p);
        options = self.min_p.into_iter().fold(options, Options::min_p);
        options = self.repetition_penalty.into_iter().fold(options, Options::repetition_penalty);
        options = self.length_penalty.into_iter().fold(options, Options::length_penalty);
        options = self.seed.into_iter().fold(options, Options::seed);
        options.validate().map_err(|error| clap::Error::raw(ErrorKind::ValueValidation, format!("{error}\n")))?;
        Ok(options)
    }

    pub(crate) fn reads_standard_input(&self) -> bool {
        self.chat_template.as_deref().is_some_and(input::is_standard_input)
    }

    /// What a conversation starts with.
    pub(crate) fn system_messages(&self) -> Vec<Message> {
        self.system.iter().map(Message::system).collect()
    }

    /// Checks the options, and loads the model with the chosen chat template.
    pub(crate) fn load(&self, model: &ModelArgs) -> Result<(Model, Options)> {
        let _ = self.options(Kind::Decoder, &Sampling::default())?;
        let mut builder = self.speculation.with_draft(model.builder()?).task(Task::Generate);
        if let Some(path) = &self.chat_template {
            builder = builder.chat_template(input::read_file(path)?);
        }
        let model = model.load_with(builder)?;
        let options = self.options(model.kind(), model.sampling_defaults())?;
        if self.verbose {
            terminal::note(options.describe_sampling());
        }
        Ok((model, options))
    }
}

fn parse_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parsed = text.split_once('=').and_then(|(token, bias)| token.parse().ok().zip(bias.parse().ok()));
    parsed.ok_or("expected a token id and a number, as in 504=-1.5")
}
