//! The machine file. `docs/lab.md` describes each field.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::{fmt, fs};

use corewise_kernels::Isa;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_path_to_error::Segment;
use toml::Spanned;

use super::fields::{self, Named};
use super::{Cluster, DISTANCES, MAX_CPUS, Machine, Speeds};
use crate::{Error, Result};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;
pub(super) const UNPARK_NS: f64 = 50_000.0;
pub(super) const WAKE_NS: f64 = 2_000.0;
pub(super) const SLICE_NS: f64 = 3e6;

/// Read before the rest, so that a later release's file is refused for its version and not for a new field.
#[derive(Deserialize)]
struct Header {
    #[serde(rename = "version", deserialize_with = "version")]
    _version: (),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    #[serde(deserialize_with = "fields::line")]
    name: String,
    memory: MemoryTable,
    sync: SyncTable,
    cluster: Spanned<Vec<Spanned<Cluster>>>,
    kernels: Option<Speeds>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [memory]")]
struct MemoryTable {
    #[serde(deserialize_with = "fields::rate")]
    node_gb_s: f64,
    #[serde(default, deserialize_with = "fields::rate")]
    remote_gb_s: Option<f64>,
    #[serde(default = "fields::one", deserialize_with = "fields::contention")]
    contention: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [sync]")]
struct SyncTable {
    #[serde(deserialize_with = "fields::time")]
    task_ns: f64,
    #[serde(default, deserialize_with = "fields::time")]
    unpark_ns: Option<f64>,
    #[serde(default, deserialize_with = "fields::time")]
    wake_ns: Option<f64>,
    #[serde(default, deserialize_with = "fields::time_slice")]
    slice_ns: Option<f64>,
    #[serde(default, deserialize_with = "fields::time")]
    core_ns: Option<f64>,
    #[serde(default, deserialize_with = "fields::time")]
    l2_ns: Option<f64>,
    #[serde(default, deserialize_with = "fields::time")]
    l3_ns: Option<f64>,
    #[serde(default, deserialize_with = "fields::time")]
    node_ns: Option<f64>,
    #[serde(default, deserialize_with = "fields::time")]
    remote_ns: Option<f64>,
    #[serde(default = "fields::unlimited", deserialize_with = "fields::rate")]
    overwrite_gb_s: f64,
    #[serde(default, deserialize_with = "fields::jitter")]
    jitter: f64,
}

fn version<'de, D: Deserializer<'de>>(field: D) -> Result<(), D::Error> {
    let expected = format!("version = {VERSION}, the only one that this release reads");
    fields::checked(field, &expected, |version: u32| (version == VERSION).then_some(()))
}

impl Machine {
    /// A [built-in](Self::built_in) machine, a machine file, or `host` to [measure](Self::host) this one.
    pub fn open(name: &Path) -> Result<Self> {
        if name == "host" {
            return Self::host(Isa::best());
        }
        Self::built_in(&name.to_string_lossy()).or_else(|unknown| {
            let (mut text, path) = (String::new(), name.display());
            let machine = match fs::File::open(name).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            {
                Ok(len) if len as u64 <= MAX_BYTES => Self::parse(&text).map_err(|error| format!("{path}: {error}")),
                Ok(_) => Err(format!(
                    "{path} is too large for a machine file; `corewise topology --machine-file` prints one"
                )),
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Err(format!("{unknown}, and no file has that name"))
                }
                Err(error) => Err(format!("cannot read {path}: {error}; a machine file is TOML in UTF-8")),
            };
            machine.map_err(Error::Options)
        })
    }

    /// Reads the text of a machine file. An error names the line and the field.
    pub fn parse(text: &str) -> Result<Self> {
        read::<Header>(text)?;
        let File { name, memory, sync, cluster, kernels, .. } = read(text)?;
        let mut nearer = 0.0;
        let latency_ns = [sync.core_ns, sync.l2_ns, sync.l3_ns, sync.node_ns, sync.remote_ns].map(|given| {
            nearer = given.unwrap_or(nearer);
            nearer
        });
        Ok(Self {
            name,
            clusters: clusters(text, cluster)?,
            node_gb_s: memory.node_gb_s,
            remote_gb_s: memory.remote_gb_s.unwrap_or(memory.node_gb_s),
            contention: memory.contention,
            task_ns: sync.task_ns,
            unpark_ns: sync.unpark_ns.unwrap_or(UNPARK_NS),
            wake_ns: sync.wake_ns.unwrap_or(WAKE_NS),
            slice_ns: sync.slice_ns.unwrap_or(SLICE_NS),
            latency_ns,
            overwrite_gb_s: sync.overwrite_gb_s,
            jitter: sync.jitter,
            speeds: kernels,
        })
    }
}

fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    let line_of = |error: &toml::de::Error| line_at(text, error.span().map_or(0, |span| span.start));
    let document = toml::Deserializer::parse(text).map_err(|error| {
        let line = line_of(&error);
        let key = text.lines().nth(line - 1).and_then(|line| line.split('=').next()).unwrap_or_default();
        let field = key.trim().chars().take(40).collect();
        Error::MachineFile { line, field, problem: format!("this is not TOML: {}", error.message()) }
    })?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        // `Spanned` passes its value through a key of its own.
        let keys = error.path().iter().filter_map(|segment| match segment {
            Segment::Map { key } if !key.starts_with("$__") => Some(key.as_str()),
            _ => None,
        });
        let message = error.inner().message();
        // The path to a field that is missing ends at its table.
        let missing = message.strip_prefix("missing field ").map(|name| name.trim_matches('`'));
        Error::MachineFile {
            line: line_of(error.inner()),
            field: keys.chain(missing).collect::<Vec<_>>().join("."),
            problem: if missing.is_some() { "it is missing; add it" } else { message }.to_owned(),
        }
    })
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Checks what no cluster can tell by itself.
fn clusters(text: &str, tables: Spanned<Vec<Spanned<Cluster>>>) -> Result<Vec<Cluster>> {
    let refuse = |offset, field: &str, problem| {
        Err(Error::MachineFile { line: line_at(text, offset), field: field.to_owned(), problem })
    };
    if tables.get_ref().is_empty() {
        return refuse(tables.span().start, "cluster", "expected one or more [[cluster]] tables".into());
    }
    let (mut clusters, mut cpus) = (Vec::<Cluster>::new(), 0);
    for table in tables.into_inner() {
        let (offset, cluster) = (table.span().start, table.into_inner());
        cpus += cluster.cores * cluster.threads_per_core;
        if cpus > MAX_CPUS {
            return refuse(offset, "cluster.cores", format!("this makes {cpus} CPUs, and the most is {MAX_CPUS}"));
        }
        let sharer = clusters.iter().find(|other| (other.node, other.l3) == (cluster.node, cluster.l3));
        if let Some(Cluster { l3_kib, .. }) = sharer.filter(|other| other.l3_kib != cluster.l3_kib) {
            let problem = format!("an earlier cluster gives this cache {l3_kib} KiB; agree, or set another `l3` label");
            return refuse(offset, "cluster.l3_kib", problem);
        }
        clusters.push(cluster);
    }
    Ok(clusters)
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node_gb_s, remote_gb_s, contention, task_ns, unpark_ns, slice_ns, .. } = self;
        // Without control characters, a JSON string is also a TOML string.
        writeln!(f, "version = {VERSION}\nname = {}", serde_json::Value::from(self.name.as_str()))?;
        writeln!(f, "\n[memory]\nnode_gb_s = {node_gb_s}\nremote_gb_s = {remote_gb_s}\ncontention = {contention}")?;
        writeln!(f, "\n[sync]\ntask_ns = {task_ns}\nunpark_ns = {unpark_ns}\nslice_ns = {slice_ns}")?;
        writeln!(f, "wake_ns = {}", self.wake_ns)?;
        DISTANCES.iter().zip(self.latency_ns).try_for_each(|((name, _), ns)| writeln!(f, "{name} = {ns}"))?;
        writeln!(f, "overwrite_gb_s = {}\njitter = {}", self.overwrite_gb_s, self.jitter)?;
        self.clusters.iter().try_for_each(|cluster| cluster.fmt(f))?;
        self.speeds.as_ref().map_or(Ok(()), |speeds| speeds.fmt(f))
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cores, threads_per_core, cores_per_l2, node, l3, l1d_kib, l2_kib, l3_kib, .. } = self;
        let Self { core_gmac_s, smt_gain, all_core_speed, l3_gb_s, core_gb_s, cluster_gb_s, .. } = self;
        let kind = self.kind.name();
        writeln!(f, "\n[[cluster]]\nkind = \"{kind}\"\ncores = {cores}\nthreads_per_core = {threads_per_core}")?;
        writeln!(f, "cores_per_l2 = {cores_per_l2}\nnode = {node}\nl3 = {l3}")?;
        writeln!(f, "l1d_kib = {l1d_kib}\nl2_kib = {l2_kib}\nl3_kib = {l3_kib}")?;
        writeln!(f, "core_gmac_s = {core_gmac_s}\nsmt_gain = {smt_gain}\nall_core_speed = {all_core_speed}")?;
        writeln!(f, "l3_gb_s = {l3_gb_s}\ncore_gb_s = {core_gb_s}\ncluster_gb_s = {cluster_gb_s}")
    }
}
