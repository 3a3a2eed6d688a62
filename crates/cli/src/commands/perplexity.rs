//! `corewise perplexity`: scores every token of a text after the first, exactly once.

use anyhow::{Result, ensure};
use corewise_engine::{Model, Task};
use serde_json::json;

use crate::args::ModelArgs;
use crate::input::TextArgs;
use crate::terminal;

const EXAMPLES: &str = "\
A text that fits the context is scored as one sequence. A longer one is scored in windows that overlap by half.

Examples:
  corewise perplexity -f text.txt
  corewise perplexity -m model.gguf -f text.txt -c 2048 --json
  corewise perplexity -f text.txt --attention-budget 512 --decode";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    text: TextArgs,
    /// Print {"tokens", "logprobs", "perplexity"}; logprobs[i] is that of tokens[i+1]
    #[arg(long)]
    json: bool,
    /// Score each token as if it were decoded, as -b 1 does, but in full steps; for --attention-budget
    #[arg(long)]
    decode: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let text = args.text.read()?;
    ensure!(!text.is_empty(), "the text is empty; give one of at least 2 tokens");
    let model = args.model.load_with(args.model.builder()?.task(Task::Score))?;
    let tokens = model.tokenizer().encode(&text)?;
    let (count, context) = (tokens.len(), model.context_length());
    ensure!(count >= 2, "scoring needs at least 2 tokens, but the text has {count}; give a longer one");
    ensure!(context >= 2, "scoring needs a context of at least 2 tokens; raise it with -c");
    if count > context {
        terminal::warn(format_args!(
            "the text has {count} tokens and the context holds {context}, so it is scored in overlapping windows (see -c)"
        ));
    }

    if model.approximations().changes_decoding() && !args.decode && args.model.batch > 1 {
        terminal::warn("the text is scored as a prompt, which --attention-budget leaves exact; add --decode or -b 1");
    }

    let logprobs = score(&model, &tokens, args.decode)?;
    let perplexity = (-logprobs.iter().sum::<f64>() / logprobs.len() as f64).exp();
    if args.json {
        terminal::print_line(json!({"tokens": tokens, "logprobs": logprobs, "perplexity": perplexity}))?;
    } else {
        terminal::print_line(format_args!("perplexity {perplexity:.4} over {} tokens", logprobs.len()))?;
    }
    Ok(())
}

fn score(model: &Model, tokens: &[u32], decode: bool) -> Result<Vec<f64>> {
    let bar = terminal::progress_bar("scoring [{wide_bar}] {pos}/{len} tokens, {eta} left", tokens.len() as u64 - 1);
    let context = model.context_length();
    let mut session = model.session()?;
    let mut logprobs = Vec::with_capacity(tokens.len());
    while logprobs.len() + 1 < tokens.len() {
        // The token at `known` is the last that has been scored, and the first input of this window's scoring.
        let known = logprobs.len();
        let start = known.saturating_sub((context - 1) / 2);
        let mut lead_in = tokens[start..known].to_vec();
        session.truncate(0);
        if let Some(first) = lead_in.first_mut() {
            // A model that was trained with BOS does badly without it.
            *first = model.tokenizer().bos().filter(|&bos| bos == tokens[0]).unwrap_or(*first);
            session.feed(&lead_in)?;
        }
        let window = &tokens[known..tokens.len().min(start.saturating_add(context))];
        let report = |logprob| {
            logprobs.push(logprob);
            bar.inc(1);
        };
        if decode { session.score_decoded(window, report) } else { session.score(window, report) }?;
    }
    Ok(logprobs)
}
