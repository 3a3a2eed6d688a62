//! `corewise simulate`: a profile or a sweep on a described machine. It reads no weights.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use corewise_exec::policy;
use corewise_graph::Graph;
use corewise_lab::{FileType, Machine, Shape, Simulation};

use super::{files::Files, options::Axes, output};
use crate::terminal;

const EXAMPLES: &str = "\
Without -p and -n it runs -n 10. One combination prints a profile, and several print a table.

Examples:
  corewise simulate --machine 265kf -m model.gguf
  corewise simulate --machine host -m model.gguf --busy-cpu 1 --scheduler all
  corewise simulate --machine 7845hx --shape llama8b -t 1-24 --scheduler locality,static --out study";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// 7845hx, 265kf, two-socket, zen4-vm, a machine file, or host to measure this one
    #[arg(long, value_name = "NAME|FILE|host")]
    machine: PathBuf,
    /// Take the kernels' speeds from this machine instead
    #[arg(long, value_name = "NAME|FILE|host")]
    kernels: Option<PathBuf>,
    /// Built-in model shapes, in place of -m
    #[arg(
        long, value_name = "NAME,...", value_delimiter = ',',
        value_parser = PossibleValuesParser::new(Shape::ALL.iter().map(|shape| shape.name())),
    )]
    shape: Vec<String>,
    /// The shapes' file types [default: Q4_K_M]
    #[arg(
        long, value_name = "TYPE,...", value_delimiter = ',', requires = "shape", ignore_case = true,
        value_parser = PossibleValuesParser::new(file_types().map(FileType::name).chain(["all"])),
    )]
    quant: Vec<String>,
    /// CPUs on which another process spins
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    busy_cpu: Vec<usize>,
    #[command(flatten)]
    axes: Axes,
    /// Also write report.html, results.json, results.csv and the charts here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write a trace of the one combination, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    files: Files,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (axes, mut machine) = (&args.axes, Machine::open(&args.machine)?);
    if let Some(kernels) = &args.kernels {
        machine = machine.with_kernels_of(&Machine::open(kernels)?);
    }
    let (sweep, models) = (axes.sweep([0, 10], Some(machine.topology().default_threads()))?, args.models()?);
    let simulation = Simulation::new(machine)
        .kv_type(axes.kv_type.unwrap_or_default())
        .fusion(!axes.no_fusion)
        .tiling(!axes.no_tiling);
    let simulation = args.busy_cpu.iter().fold(simulation, |simulation, &cpu| simulation.busy_cpu(cpu));
    args.out.as_deref().map(|folder| args.files.prepare_folder(folder)).transpose()?;
    args.trace.as_deref().map(|path| args.files.prepare_file(path)).transpose()?;

    let report = sweep.simulate(&simulation, &models, output::progress())?;
    args.out.map(|folder| args.files.write_report(&report, &folder)).transpose()?;
    let [point] = &report.points[..] else {
        ensure!(args.trace.is_none(), "a trace is of one combination; give each option one value, or drop --trace");
        let json = || serde_json::to_string_pretty(&report);
        return Ok(if args.json { terminal::print_line(json()?) } else { output::print_report(&report) }?);
    };
    if let Some(path) = &args.trace {
        // A sweep keeps only the start of each timeline.
        let simulation = simulation.threads(point.threads).policy(policy::by_name(&point.policy)?);
        args.files.write_trace(&simulation.run(&point.model, &models[0].1, point.workload)?, path)?;
    }
    let json = || serde_json::to_string_pretty(point.profile());
    Ok(if args.json { terminal::print_line(json()?) } else { output::print_profile(point.profile()) }?)
}

impl Args {
    fn models(&self) -> Result<Vec<(String, Graph)>> {
        let mut models = Vec::new();
        if self.shape.is_empty() {
            for (name, source) in self.axes.models() {
                let model = corewise_model::Model::from_checkpoint(&source.open()?)?;
                let is_decoder = model.kind() == corewise_model::Kind::Decoder;
                anyhow::ensure!(
                    is_decoder,
                    "{name} is not a decoder, so it cannot be simulated; `corewise sweep` measures it"
                );
                models.push((name, model.into_graph()));
            }
        }
        let asked = |name: &str| self.quant.iter().any(|quant| quant.eq_ignore_ascii_case(name));
        let wanted =
            |mix: &FileType| asked(mix.name()) || asked("all") || (self.quant.is_empty() && *mix == FileType::Q4_K_M);
        for shape in self.shape.iter().filter_map(|name| Shape::ALL.iter().find(|shape| shape.name() == name)) {
            for file_type in file_types().filter(wanted) {
                models.push((format!("{} {file_type}", shape.name()), shape.graph(file_type)?));
            }
        }
        Ok(models)
    }
}

/// The types that models are published in, smallest first.
fn file_types() -> impl Iterator<Item = FileType> {
    FileType::ALL.iter().rev().copied().filter(|&file_type| file_type != FileType::F32)
}
