//! `corewise profile`: where one workload's time goes on this machine.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use corewise_lab::{Ceilings, Runner, Workload};

use super::{files::Files, options::short_name, output};
use crate::args::{ModelArgs, positive};
use crate::terminal;

const DECODE_TOKENS: usize = 16;

/// The share of the workers' time beyond which other processes have spoilt a profile.
const MOST_CONTENDED: f64 = 0.05;

const EXAMPLES: &str = "\
Examples:
  corewise profile -m model.gguf
  corewise profile -m model.gguf -p 512 --no-fusion
  corewise profile -m model.gguf -d 4096 --trace trace.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Profile the prefill of this many tokens, in place of decode
    #[arg(short = 'p', long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    n_prompt: usize,
    /// Tokens to decode [default: 16]
    #[arg(short = 'n', long, value_name = "N")]
    n_gen: Option<usize>,
    /// Tokens in each user's KV cache beforehand
    #[arg(short = 'd', long, value_name = "N", default_value_t = 0)]
    n_depth: usize,
    /// Concurrent users, who share each step
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = positive)]
    users: usize,
    /// Write a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    files: Files,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let workload = match (args.n_prompt, args.n_gen) {
        (0, tokens) => Workload::decode(tokens.unwrap_or(DECODE_TOKENS)),
        (tokens, _) => Workload::prefill(tokens),
    };
    let both = args.n_prompt > 0 && args.n_gen.is_some_and(|tokens| tokens > 0);
    ensure!(workload.tokens > 0 && !both, "a profile is of prefill or of decode; give one of -p and -n a size above 0");
    let workload = workload.depth(args.n_depth).users(args.users).batch(args.model.batch);
    args.trace.as_deref().map(|path| args.files.prepare_file(path)).transpose()?;

    let (needed, context) = (workload.context(), args.model.context.unwrap_or(workload.context()));
    ensure!(needed <= context, "the run needs {needed} tokens, but the context holds {context}; raise or drop -c");
    let model = args.model.load_with(args.model.builder()?.context_length(context))?;
    let workload = workload.for_kind(model.kind()).context("an encoder does not decode; give -p a size above 0")?;
    let (ceilings, mut runner) = (Ceilings::measure(model.executor(), model.isa())?, Runner::new(&model)?);
    runner.warm_up(workload)?;
    let profile = runner.profile(&short_name(args.model.source.name()), workload)?.against(ceilings);
    if let Some(share) = profile.contended_share().filter(|&share| share > MOST_CONTENDED) {
        let percent = 100.0 * share;
        terminal::warn(format_args!(
            "other processes took {percent:.0}% of the workers' time; profile on a quiet machine"
        ));
    }

    args.trace.map(|path| args.files.write_trace(&profile, &path)).transpose()?;
    Ok(if args.json {
        terminal::print_line(serde_json::to_string_pretty(&profile)?)
    } else {
        output::print_profile(&profile)
    }?)
}
