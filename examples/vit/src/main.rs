//! Prints the likeliest labels of each image.
#![forbid(unsafe_code)]

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use corewise_exec::Executor;
use corewise_graph::DType;
use serde_json::json;
use vit::{Classifier, Error, Image, Prediction};

const USAGE: &str = "usage: vit [--threads N] [--type F32|F16|Q8_0|...] [--json] FOLDER IMAGE.ppm...";

fn run() -> Result<(), Error> {
    let (mut executor, mut dtype, mut as_json, mut paths) = (Executor::builder(), DType::F32, false, Vec::new());
    let mut arguments = std::env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().and_then(|value| value.into_string().ok()).ok_or(USAGE);
        match argument.to_str() {
            Some("--threads") => executor = executor.threads(value()?.parse().map_err(|_| "--threads takes a number")?),
            Some("--type") => dtype = value()?.parse()?,
            Some("--json") => as_json = true,
            Some(flag) if flag.starts_with('-') => return Err(USAGE.into()),
            _ => paths.push(PathBuf::from(argument)),
        }
    }
    let (folder, images) = paths.split_first().filter(|(_, images)| !images.is_empty()).ok_or(USAGE)?;

    let (mut classifier, mut out) = (Classifier::load(folder, dtype, Arc::new(executor.build()?))?, std::io::stdout());
    for path in images {
        let image = std::fs::read(path).map_err(Error::from).and_then(|bytes| Image::from_ppm(&bytes));
        let patches = classifier.patches(&image.map_err(|problem| format!("{}: {problem}", path.display()))?);
        let start = Instant::now();
        let Prediction { logits, embedding } = classifier.classify(&[patches])?.remove(0);
        let seconds = start.elapsed().as_secs_f64();
        if as_json {
            writeln!(out, "{}", json!({"logits": logits, "embedding": embedding, "seconds": seconds}))?;
            continue;
        }
        let mut ranked: Vec<_> = logits.into_iter().zip(classifier.labels()).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let odds = |logit: f32| (logit - ranked[0].0).exp();
        let total: f32 = ranked.iter().map(|&(logit, _)| odds(logit)).sum();
        writeln!(out, "{}", path.display())?;
        for &(logit, label) in ranked.iter().take(5) {
            writeln!(out, "{:7.1}%  {label}", 100.0 * odds(logit) / total)?;
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
