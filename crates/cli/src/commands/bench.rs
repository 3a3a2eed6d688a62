//! `corewise bench`: times the steps that `run` takes, logits included, by llama-bench's method and in its shape.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ArgAction;
use corewise_engine::{Kind, Model};
use corewise_lab::{Ceilings, Phase, Probe, Runner, Shares, Workload, csv_text};
use serde::Serialize;

use crate::args::{ModelArgs, positive};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  corewise bench -m model.gguf
  corewise bench -m model.gguf -p 0 -n 32 -d 0,4096 -t 4 -o json
  corewise bench -m model.Q4_K_M.gguf,model.Q8_0.gguf -t 1,2,4 -o csv > speeds.csv
  corewise bench -m model.gguf --ceilings
  corewise bench -m dslim/bert-base-NER --quant Q8_0 -p 128 -u 1,8,32
  corewise bench -m google/flan-t5-small -p 128 -n 64 -u 1,4,8";

const CSV_HEADER: &str =
    "model_filename,isa,scheduler,kv_type,n_batch,n_threads,n_prompt,n_gen,n_depth,n_users,avg_ts,stddev_ts";
const CSV_SHARES: &str = ",read_gb_s,read_share,gmac_s,multiply_share";

#[derive(clap::Args)]
#[command(
    after_help = EXAMPLES,
    mut_arg("model", |model| {
        let help = format!("{}; or a list of them", model.get_help().map(ToString::to_string).unwrap_or_default());
        model.action(ArgAction::Append).value_name("MODEL,...").help(help)
    }),
    mut_arg("threads", |threads| threads.action(ArgAction::Append).value_delimiter(',').value_name("N,...")),
)]
pub(crate) struct Args {
    /// Prompt tokens in the prefill test; 0 skips it
    #[arg(short = 'p', long, value_name = "N,...", value_delimiter = ',', default_value = "512")]
    n_prompt: Vec<u32>,
    /// Tokens generated in the decode test; 0 skips it
    #[arg(short = 'n', long, value_name = "N,...", value_delimiter = ',', default_value = "128")]
    n_gen: Vec<u32>,
    /// Tokens in the KV cache before each test; for an encoder-decoder's decode test, its source [0 means 128]
    #[arg(short = 'd', long, value_name = "N,...", value_delimiter = ',', default_value = "0")]
    n_depth: Vec<u32>,
    /// Concurrent users, who share each step; for an encoder, the texts of a batch
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', value_parser = positive, default_value = "1")]
    users: Vec<usize>,
    /// Timed runs of each test
    #[arg(short, long, value_name = "N", default_value_t = 5, value_parser = positive)]
    repetitions: usize,
    /// Also measure this machine's read bandwidth and peak multiply rate, and give each result as a share of them
    #[arg(long)]
    ceilings: bool,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

/// A test's tokens per second.
#[derive(Serialize)]
struct Speed {
    avg_ts: f64,
    stddev_ts: f64,
    samples_ts: Vec<f64>,
}

#[derive(Serialize)]
struct Row {
    model_filename: String,
    isa: &'static str,
    scheduler: String,
    kv_type: &'static str,
    n_batch: usize,
    n_threads: usize,
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
    n_users: usize,
    #[serde(flatten)]
    speed: Speed,
    #[serde(skip_serializing_if = "Option::is_none")]
    ceilings: Option<Ceilings>,
    #[serde(flatten)]
    shares: Option<Shares>,
    #[serde(skip)]
    test: Workload,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let tests = args.tests();
    let needed = tests.iter().map(Workload::context).max().unwrap_or(1);
    let context = args.model.context.unwrap_or(needed);
    ensure!(needed <= context, "the tests need {needed} tokens, but the context holds {context}; raise or drop -c");
    let names: Vec<PathBuf> = args.model.source.names().iter().flat_map(|name| listed(name)).collect();
    // A bad file shows now, and not after the others have been timed.
    names[1..].iter().try_for_each(|name| terminal::with_progress(name.into()).open().map(drop))?;
    let (counts, mut rows) = (&args.model.compile.threads, Vec::new());
    for name in &names {
        for index in 0..counts.len().max(1) {
            let builder = args.model.builder_for(name)?.context_length(context);
            let builder = counts.get(index).into_iter().fold(builder, |builder, &threads| builder.threads(threads));
            rows.extend(measure(&args, &tests, name, &args.model.load_with(builder)?)?);
        }
    }
    match args.output {
        Format::Json => terminal::print_line(serde_json::to_string_pretty(&rows)?)?,
        Format::Csv => {
            let header = [CSV_HEADER, if args.ceilings { CSV_SHARES } else { "" }, "\r\n"].concat();
            terminal::print(rows.iter().fold(header, |csv, row| csv + &row.csv()))?;
        }
        Format::Text => {
            let [read, multiply] =
                ["GB/s, of the ceiling", "GMAC/s, of the ceiling"].map(|name| if args.ceilings { name } else { "" });
            let header = ["model", "test", "threads", "isa", "tokens/s", read, multiply].map(String::from);
            let table = [header].into_iter().chain(rows.iter().map(Row::cells));
            match names.len() {
                1 => terminal::print_table(table.map(|[_, rest @ ..]| rest))?,
                _ => terminal::print_table(table)?,
            }
        }
    }
    Ok(())
}

/// The models of a list with commas, as llama-bench takes it. A path that exists is one model.
fn listed(names: &Path) -> Vec<PathBuf> {
    let list = names.to_str().filter(|_| !names.exists());
    list.map_or_else(|| vec![names.to_owned()], |list| list.split(',').map(PathBuf::from).collect())
}

fn measure(args: &Args, tests: &[Workload], name: &Path, model: &Model) -> Result<Vec<Row>> {
    let fitted: Vec<_> = tests.iter().filter_map(|test| test.for_kind(model.kind())).collect();
    ensure!(tests.is_empty() || !fitted.is_empty(), "an encoder does not decode; give -p a size above 0");
    let tests = fitted
        .iter()
        .enumerate()
        .filter(|&(index, test)| model.kind() == Kind::Decoder || !fitted[..index].contains(test));
    let tests: Vec<_> = tests.map(|(_, &test)| test).collect();
    let mut runner = Runner::new(model)?;
    let mut probe = args.ceilings.then(|| Probe::new(model.executor(), model.isa())).transpose()?;

    let bar = terminal::progress_bar("measuring {msg} ({pos}/{len} tests done)", tests.len() as u64);
    let mut rows = Vec::new();
    for test in tests {
        bar.set_message(test.to_string());
        runner.warm_up(test)?;
        let mut samples = Vec::new();
        for _ in 0..args.repetitions {
            samples.push(test.tokens_per_second(runner.time(test)?));
            probe.as_mut().map(Probe::round).transpose()?;
        }
        let (speed, ceilings) = (Speed::of(samples), probe.as_mut().map(Probe::finish).transpose()?);
        let time = Duration::from_secs_f64(test.users as f64 * test.tokens as f64 / speed.avg_ts);
        let shares = ceilings.map(|ceilings| runner.demand(test).map(|demand| ceilings.shares(&demand, time)));
        let tokens_if = |phase| if test.phase == phase { test.tokens } else { 0 };
        rows.push(Row {
            model_filename: name.display().to_string(),
            isa: model.isa().name(),
            scheduler: args.model.scheduler.clone(),
            kv_type: model.kv_type().name(),
            n_batch: args.model.batch,
            n_threads: model.executor().threads(),
            n_prompt: tokens_if(Phase::Prefill),
            n_gen: tokens_if(Phase::Decode),
            n_depth: test.depth,
            n_users: test.users,
            speed,
            ceilings,
            shares: shares.transpose()?,
            test,
        });
        bar.inc(1);
    }
    drop(bar);
    Ok(rows)
}

impl Args {
    fn tests(&self) -> Vec<Workload> {
        let prefill = self.n_prompt.iter().map(|&tokens| Workload::prefill(tokens as usize));
        let decode = self.n_gen.iter().map(|&tokens| Workload::decode(tokens as usize));
        let tests = prefill.chain(decode).filter(|test| test.tokens > 0).map(|test| test.batch(self.model.batch));
        let tests = self.n_depth.iter().flat_map(|&depth| tests.clone().map(move |test| test.depth(depth as usize)));
        tests.flat_map(|test| self.users.iter().map(move |&users| test.users(users))).collect()
    }
}

impl Speed {
    fn of(samples_ts: Vec<f64>) -> Self {
        let count = samples_ts.len() as f64;
        let avg_ts = samples_ts.iter().sum::<f64>() / count;
        let squares: f64 = samples_ts.iter().map(|sample| (sample - avg_ts).powi(2)).sum();
        Self { avg_ts, stddev_ts: (squares / (count - 1.0).max(1.0)).sqrt(), samples_ts }
    }
}

impl Row {
    fn csv(&self) -> String {
        let Self { isa, scheduler, kv_type, n_batch, n_threads, n_prompt, n_gen, n_depth, n_users, .. } = self;
        let (model, Speed { avg_ts, stddev_ts, .. }) = (csv_text(&self.model_filename), &self.speed);
        let shares = self.shares.iter().flat_map(|it| [it.read_gb_s, it.read_share, it.gmac_s, it.multiply_share]);
        let shares: String = shares.map(|figure| format!(",{figure}")).collect();
        format!(
            "{model},{isa},{scheduler},{kv_type},{n_batch},{n_threads},{n_prompt},{n_gen},{n_depth},{n_users},\
             {avg_ts},{stddev_ts}{shares}\r\n"
        )
    }

    fn cells(&self) -> [String; 7] {
        let speed = format!("{:.2} ± {:.2}", self.speed.avg_ts, self.speed.stddev_ts);
        let [read, multiply] = self.shares.map_or_else(Default::default, |shares| {
            let rates = [(shares.read_gb_s, shares.read_share), (shares.gmac_s, shares.multiply_share)];
            rates.map(|(rate, share)| format!("{rate:.1}, {:.0}% of {:.1}", 100.0 * share, rate / share))
        });
        [
            self.model_filename.clone(),
            self.test.to_string(),
            self.n_threads.to_string(),
            self.isa.into(),
            speed,
            read,
            multiply,
        ]
    }
}
