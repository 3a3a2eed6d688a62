//! `corewise.simulate` and `corewise.sweep`: the laboratory's studies, as rows.

use corewise_bindings::{Cause, Error, Named, Parsed, Result};
use corewise_engine::{FileType, Kind, Model, ModelBuilder, Source};
use corewise_exec::policy;
use corewise_lab::{Machine, Point, Report, Scaling, Shape, Simulation, Sweep, Workload};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::{Value, json};

use crate::convert::{argument, from_json, named};
use crate::work::{Waiter, in_background};

const MAX_WORKLOADS: usize = 100_000;

/// Predicts speeds on a described machine from shapes alone, and returns a dict for each combination.
///
/// `machine` is a built-in name such as "265kf", a machine file, or "host". `model` is a source, as for Model; the
/// option shape names built-in shapes instead, such as "llama8b", in the types that quantize gives. The axes are model,
/// shape, quantize, threads, policy, prefill, decode, depth, batch, users and scaling, and each takes one value or a
/// list. The other options are kernels, busy_cpus, kv_type, fusion and tiling. Every figure is simulated.
#[pyfunction]
#[pyo3(signature = (machine, model=None, **options))]
pub(crate) fn simulate<'py>(
    machine: &Bound<'py, PyAny>,
    model: Option<&Bound<'py, PyAny>>,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, machine, mut named) = (machine.py(), argument::<String>(machine, "machine")?, with_model(model, options)?);
    let report = in_background(py, move |waiter| {
        let mut machine = read_machine(&machine).map_err(Error::about("machine"))?;
        if let Some(kernels) = named.take::<String>("kernels")? {
            machine = machine.with_kernels_of(&read_machine(&kernels).map_err(Error::about("kernels"))?);
        }
        let sweep = axes(&mut named, [0, 10], Some(machine.topology().default_threads()))?;
        let mut simulation =
            named.take_list("busy_cpus")?.into_iter().fold(Simulation::new(machine), Simulation::busy_cpu);
        simulation = named.apply("kv_type", simulation, |simulation, Parsed(kv_type)| simulation.kv_type(kv_type))?;
        simulation = named.apply("fusion", simulation, Simulation::fusion)?;
        simulation = named.apply("tiling", simulation, Simulation::tiling)?;
        let (sources, shapes) = (sources(&mut named, waiter)?, named.take_list::<String>("shape")?);
        let mut file_types = named.take_list::<Parsed<FileType>>("quantize")?;
        named.finish()?;
        if sources.is_empty() && shapes.is_empty() {
            return Err(invalid("model and shape are both missing; give either"));
        }
        if shapes.is_empty() && !file_types.is_empty() {
            return Err(invalid("quantize is for a shape; a model is simulated in its own types"));
        }
        file_types.extend(file_types.is_empty().then_some(Parsed(FileType::Q4_K_M)));

        let mut graphs = Vec::new();
        for (name, source) in sources {
            let model =
                corewise_model::Model::from_checkpoint(&source.open()?).map_err(corewise_engine::Error::from)?;
            if model.kind() != Kind::Decoder {
                return Err(invalid(format_args!(
                    "model: {name} is not a decoder, so it cannot be simulated; sweep it"
                )));
            }
            graphs.push((name, model.into_graph()));
        }
        for name in shapes {
            let names = || Shape::ALL.iter().map(|shape| shape.name()).collect::<Vec<_>>().join(", ");
            let shape = Shape::ALL.iter().find(|shape| shape.name() == name);
            let shape =
                shape.ok_or_else(|| invalid(format_args!("shape is {name:?}, but must be one of {}", names())))?;
            for &Parsed(file_type) in &file_types {
                graphs.push((format!("{name} {file_type}"), shape.graph(file_type).map_err(invalid)?));
            }
        }
        sweep.simulate(&simulation, &graphs, |_| waiter.check()).map_err(lab_error)
    })?;
    rows(py, &report)
}

/// Measures speeds on this machine, and returns a dict for each combination.
///
/// `model` is a source, as for Model. The axes are model, threads, policy, prefill, decode, depth, batch, users and
/// scaling, and each takes one value or a list. The other options are repeats, quantize, isa, kv_type, fusion and tiling.
#[pyfunction]
#[pyo3(signature = (model, **options))]
pub(crate) fn sweep<'py>(
    model: &Bound<'py, PyAny>,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, mut named) = (model.py(), with_model(Some(model), options)?);
    let report = in_background(py, move |waiter| {
        let sweep = axes(&mut named, [128, 32], None)?;
        let (sweep, sources) = (named.apply("repeats", sweep, Sweep::repeats)?, sources(&mut named, waiter)?);
        let mut builders = Vec::new();
        for (name, source) in sources {
            let (mut named, mut builder) = (named.clone(), Model::builder(source.clone()));
            builder = named.apply("quantize", builder, |builder, Parsed(file_type)| builder.quantize(file_type))?;
            builder = named.apply("kv_type", builder, |builder, Parsed(kv_type)| builder.kv_type(kv_type))?;
            builder = named.apply("isa", builder, |builder, Parsed(isa)| builder.isa(isa))?;
            builder = named.apply("fusion", builder, ModelBuilder::fusion)?;
            builder = named.apply("tiling", builder, ModelBuilder::tiling)?;
            named.finish()?;
            // A bad file shows now, and not after hours spent on the others.
            corewise_model::Model::from_checkpoint(&source.open()?).map_err(corewise_engine::Error::from)?;
            builders.push((name, builder));
        }
        sweep.measure(&builders, |_| waiter.check()).map_err(lab_error)
    })?;
    rows(py, &report)
}

fn with_model(model: Option<&Bound<'_, PyAny>>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Named> {
    let mut named = named(options)?;
    named.set("model", model.map_or(Ok(Value::Null), |model| argument(model, "model"))?);
    Ok(named)
}

/// Each source under the name that it was given.
fn sources(named: &mut Named, waiter: &Waiter) -> Result<Vec<(String, Source)>> {
    let source = |name: String| (name.clone(), waiter.watch(name.into()));
    Ok(named.take_list("model")?.into_iter().map(source).collect())
}

/// `sizes` are the tokens of prefill and of decode if neither is given.
fn axes(named: &mut Named, sizes: [usize; 2], default_threads: Option<usize>) -> Result<Sweep> {
    let mut counts = |name, default: Option<usize>| {
        let counts = named.take_list::<usize>(name)?;
        Ok::<_, Error>(if counts.is_empty() { Vec::from_iter(default) } else { counts })
    };
    let mut tokens = [counts("prefill", None)?, counts("decode", None)?];
    if tokens.iter().all(Vec::is_empty) {
        tokens = sizes.map(|size| vec![size]);
    }
    let (batches, threads) = (counts("batch", Some(ModelBuilder::STEP_TOKENS))?, counts("threads", default_threads)?);
    let (depths, users) = (counts("depth", Some(0))?, counts("users", Some(1))?);
    let prefill = tokens[0].iter().flat_map(|&tokens| batches.iter().map(move |&n| Workload::prefill(tokens).batch(n)));
    let workloads: Vec<_> = prefill
        .chain(tokens[1].iter().map(|&tokens| Workload::decode(tokens)))
        .filter(|workload| workload.tokens > 0)
        .flat_map(|workload| depths.iter().map(move |&depth| workload.depth(depth)))
        .flat_map(|workload| users.iter().map(move |&users| workload.users(users)))
        .take(MAX_WORKLOADS + 1)
        .collect();
    if !(1..=MAX_WORKLOADS).contains(&workloads.len()) {
        return Err(invalid(format_args!(
            "prefill, decode, batch, depth and users must make 1 to {MAX_WORKLOADS} workloads"
        )));
    }

    let mut sweep = Sweep::new(workloads).threads(threads);
    let (policies, scalings) = (named.take_list::<String>("policy")?, named.take_list::<String>("scaling")?);
    if !policies.is_empty() {
        let names = policies.iter().flat_map(|name| if name == "all" { policy::NAMES.to_vec() } else { vec![&**name] });
        sweep = sweep.policies(names.map(policy::by_name).collect::<Result<Vec<_>, _>>().map_err(invalid)?);
    }
    let scaling = |name: &String| match name.as_str() {
        "strong" => Ok(Scaling::Strong),
        "weak" => Ok(Scaling::Weak),
        _ => Err(invalid(format_args!("scaling is {name:?}, but must be \"strong\" or \"weak\""))),
    };
    Ok(if scalings.is_empty() {
        sweep
    } else {
        sweep.scalings(scalings.iter().map(scaling).collect::<Result<Vec<_>>>()?)
    })
}

fn read_machine(name: &str) -> Result<Machine> {
    Machine::open(name.as_ref()).map_err(lab_error)
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(Cause::Value, message)
}

fn lab_error(error: corewise_lab::Error) -> Error {
    use corewise_lab::Error as Lab;
    match error {
        Lab::Engine(error) => error.into(),
        Lab::Memory { .. } => Error::new(Cause::OutOfMemory, error),
        Lab::Graph(_) | Lab::Runtime(_) => Error::new(Cause::Failed, error),
        _ => invalid(error),
    }
}

/// The keys are the columns of the command's CSV.
fn rows<'py>(py: Python<'py>, report: &Report) -> PyResult<Bound<'py, PyAny>> {
    let row = |point: &Point| {
        let (Point { workload, tokens_per_second: speed, .. }, counters) =
            (point, point.counters.clone().unwrap_or_default());
        json!({
            "version": report.version, "simulated": report.simulated, "machine": report.machine, "model": point.model,
            "policy": point.policy, "threads": point.threads, "scaling": point.scaling, "phase": workload.phase,
            "tokens": workload.tokens, "depth": workload.depth, "users": workload.users, "batch": workload.batch,
            "median_ts": speed.median, "min_ts": speed.min, "max_ts": speed.max, "stddev_ts": speed.stddev,
            "repeats": speed.samples.len(), "slow_outliers": speed.slow_outliers.len(), "speedup": point.speedup,
            "efficiency": point.efficiency, "busy_share": point.busy_share, "caches_simulated": counters.simulated,
            "l2_misses_per_s": counters.l2_misses_per_second, "l2_miss_ratio": counters.l2_miss_ratio,
            "l2_bytes": counters.l2_bytes, "l3_misses_per_s": counters.l3_misses_per_second,
            "l3_miss_ratio": counters.l3_miss_ratio, "load_store_ratio": counters.load_store_ratio,
        })
    };
    from_json(py, report.points.iter().map(row).collect::<Value>())
}
