//! `corewise plan`: the compiled plan of one step. It reads no weights.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use corewise_exec::Topology;
use corewise_graph::{Graph, Options, Pass, Target};
use corewise_model::{FileType, Model, Outputs, Shape};

use super::lab::MAX_THREADS;
use crate::args::{CompileArgs, SourceArgs, describe, positive};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  corewise plan -m model.gguf -b 512 -t 8
  corewise plan -m google/flan-t5-small --encoder -b 128
  corewise plan --shape llama8b --machine two-socket --format tasks > tasks.json
  corewise plan --pass fuse
  corewise plan --format dot | dot -Tsvg > plan.svg";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// A built-in model shape, in place of -m; its type is that of --quant, or Q4_K_M
    #[arg(
        long, value_name = "NAME", conflicts_with = "encoder",
        value_parser = PossibleValuesParser::new(Shape::ALL.iter().map(|shape| shape.name())),
    )]
    shape: Option<String>,
    /// Plan for the cores and caches of one of `corewise simulate`'s machines [default: host]
    #[arg(long, value_name = "NAME|FILE|host")]
    machine: Option<PathBuf>,
    /// Tokens in the step; 1 is decode
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = positive)]
    batch: usize,
    /// Plan an encoder-decoder's encoder, in place of its decoder
    #[arg(long)]
    encoder: bool,
    /// Plan for the weights as --quant would load them
    #[arg(long, value_name = "TYPE")]
    quant: Option<FileType>,
    /// Output format
    #[arg(long, default_value = "text")]
    format: Format,
    /// Print the result of one compiler pass instead
    #[arg(long, conflicts_with = "format", value_parser = PossibleValuesParser::new(Pass::ALL.iter().map(|pass| pass.name())))]
    pass: Option<String>,
    #[command(flatten)]
    compile: CompileArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Dot,
    Json,
    /// The executor's task graph, in its versioned JSON
    Tasks,
}

/// The rows of output in a step of one text.
pub(super) fn outputs(model: &Model, tokens: usize) -> usize {
    if model.outputs() == Some(Outputs::All) { tokens } else { 1 }
}

pub(crate) fn run(args: Args) -> Result<()> {
    if let Some(shape) = Shape::ALL.iter().find(|shape| args.shape.as_deref() == Some(shape.name())) {
        return print(&shape.graph(args.quant.unwrap_or(FileType::Q4_K_M))?, 1, &args);
    }
    let model = describe(&args.source.open()?, args.quant)?;
    let graph = if args.encoder { model.encoder_graph() } else { Some(model.graph()) };
    let graph = graph.context("the model is not an encoder-decoder, so it has one plan; drop --encoder")?;
    print(graph, outputs(&model, args.batch), &args)
}

fn print(graph: &Graph, outputs: usize, args: &Args) -> Result<()> {
    let topology = match args.machine.as_deref().filter(|&name| name != "host") {
        Some(name) => corewise_lab::Machine::open(name)?.topology(),
        None => Topology::host(),
    };
    let threads = args.compile.threads.first().copied().unwrap_or(topology.default_threads());
    ensure!(threads <= MAX_THREADS, "cannot plan for {threads} threads; choose from 1 to {MAX_THREADS}");
    // A runtime would cut no tiles for threads beyond the CPUs, but whoever asks for them here wants to see those.
    let fits = threads <= topology.cpus().len();
    let target =
        if fits { corewise_runtime::target(&topology, threads) } else { Target::new(threads, topology.l2_bytes()) };
    let options = Options::new(args.batch, outputs).fusion(!args.compile.no_fusion).tiling(!args.compile.no_tiling);
    let plan = corewise_graph::compile(graph, &options, &target)?;
    let pass = Pass::ALL.iter().find(|pass| args.pass.as_deref() == Some(pass.name()));
    let text = match (pass, args.format) {
        (Some(&pass), _) => plan.describe(pass),
        (None, Format::Text) => plan.to_text(),
        (None, Format::Dot) => plan.to_dot(),
        (None, Format::Json) => plan.to_json(),
        (None, Format::Tasks) => corewise_runtime::task_graph(&plan).to_json(),
    };
    Ok(terminal::print_line(text.trim_end())?)
}
