//! `corewise quantize`: writes a GGUF file beside its destination, and gives it that name only once it is whole.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};
use corewise_engine::{Bytes, FileType};
use corewise_exec::{Executor, TaskGraph};
use corewise_model::Export;
use tempfile::NamedTempFile;

use crate::args::{SourceArgs, positive, report_fallbacks};
use crate::terminal;

/// Pieces in memory for each worker: enough to keep all of them busy, and few enough that Ctrl-C acts at once.
const PIECES_PER_WORKER: usize = 16;

const EXAMPLES: &str = "\
The types are F32, F16, Q8_0, Q6_K, Q5_K_M, Q5_K_S, Q5_0, Q4_K_M, Q4_K_S, Q4_0, Q3_K_L, Q3_K_M, Q3_K_S and Q2_K.

Examples:
  corewise quantize -m HuggingFaceTB/SmolLM2-135M-Instruct --type Q4_K_M -o smollm2.gguf
  corewise quantize -m model.F16.gguf --type Q8_0 -o model.Q8_0.gguf --force";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The mix of types, such as Q4_K_M or Q8_0
    #[arg(long = "type", visible_alias = "quant", value_name = "TYPE")]
    file_type: FileType,
    /// The GGUF file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Worker threads [default: one per usable core]
    #[arg(short, long, value_name = "N", value_parser = positive)]
    threads: Option<usize>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (path, shown) = (&args.output, args.output.display());
    let is_folder = path.as_os_str().to_string_lossy().ends_with(std::path::is_separator);
    ensure!(!is_folder && (path.is_file() || !path.exists()), "{shown} is not a regular file; give -o a file's name");
    ensure!(args.force || path.symlink_metadata().is_err(), "{shown} exists; choose another name, or give --force");
    let checkpoint = args.source.open()?;
    let export = Export::new(&checkpoint, args.file_type)?;
    let mut header = export.header();
    if checkpoint.gguf().is_none() {
        corewise_text::export_vocabulary(&checkpoint, export.vocab_size(), &mut header)?;
    }
    let executor =
        args.threads.into_iter().fold(Executor::builder(), |builder, count| builder.threads(count)).build()?;

    let failed = |error: io::Error| anyhow!("cannot write {shown}: {error}; check the folder and its free space");
    let interrupted = catch_signals()?;
    let partial = partial_file(path).map_err(failed)?;
    let mut writer = header.write(BufWriter::new(partial.as_file())).map_err(failed)?;
    let bar = terminal::progress_bar("writing [{wide_bar}] {bytes}/{total_bytes}, {eta} left", export.data_bytes());
    let round = PIECES_PER_WORKER * executor.threads();
    for first in (0..export.pieces()).step_by(round) {
        let pieces = encode(&export, first..export.pieces().min(first + round), &executor);
        checkpoint.check_unchanged()?;
        for piece in pieces? {
            writer.write_all(&piece).map_err(failed)?;
            bar.inc(piece.len() as u64);
        }
        ensure!(!interrupted.load(Ordering::Relaxed), "interrupted; {shown} was not written");
    }
    writer.finish().map(drop).and_then(|()| partial.as_file().sync_all()).map_err(failed)?;
    drop(bar);
    let file = if args.force { partial.persist(path) } else { partial.persist_noclobber(path) };
    let size = file.map_err(|error| error.error).and_then(|file| file.metadata()).map_err(failed)?.len();

    report_fallbacks(export.fallbacks());
    terminal::note(format_args!("wrote {shown}: {}, {}", args.file_type, Bytes(size)));
    Ok(())
}

/// A file in the folder of `path`, with the usual permissions, that is deleted when dropped.
fn partial_file(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix("corewise-").suffix(".partial").make_in(folder, |path| File::create_new(path))
}

fn encode(export: &Export<'_>, pieces: Range<usize>, executor: &Executor) -> Result<Vec<Vec<u8>>> {
    let (mut tasks, slots) = (TaskGraph::builder(), Vec::from_iter(pieces.clone().map(|_| OnceLock::new())));
    slots.iter().for_each(|_| _ = tasks.task(0, 1));
    let mut job = executor.prepare(tasks.build()?);
    executor.run(&mut job, &|task, _| _ = slots[task.index()].set(export.encode(pieces.start + task.index())))?;
    Ok(slots.into_iter().filter_map(OnceLock::into_inner).collect::<Result<_, _>>()?)
}

/// A flag that is set by the signals that would otherwise end the process with its partial file in place.
fn catch_signals() -> io::Result<Arc<AtomicBool>> {
    use signal_hook::consts::signal;

    let flag = Arc::<AtomicBool>::default();
    #[cfg(unix)]
    let signals = [signal::SIGINT, signal::SIGTERM, signal::SIGHUP, signal::SIGQUIT, signal::SIGXFSZ];
    #[cfg(not(unix))]
    let signals = [signal::SIGINT, signal::SIGTERM];
    for signal in signals {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}
