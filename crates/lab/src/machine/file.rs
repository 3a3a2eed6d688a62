//! The machine file. `docs/lab.md` describes each field.

use std::fmt;
use std::ops::RangeInclusive;

use corewise_exec::CoreKind;

use super::fields::{Fields, integer};
use super::{Cluster, DISTANCES, Machine, Speeds};
use crate::Result;

const VERSION: usize = 1;
const MAX_CPUS: usize = 1024;
const MAX_KIB: usize = 1 << 21;
pub(super) const RATE: RangeInclusive<f64> = 1e-4..=1e6;
pub(super) const MAX_CONTENTION: f64 = 10.0;
pub(super) const MAX_JITTER: f64 = 0.9;
pub(super) const SPEED: RangeInclusive<f64> = 0.01..=1.0;
pub(super) const TIME: RangeInclusive<f64> = 0.0..=1e9;
const KINDS: [(&str, CoreKind); 2] = [("performance", CoreKind::Performance), ("efficiency", CoreKind::Efficiency)];

impl Machine {
    /// Reads the text of a machine file. An error names the line and the field.
    pub fn parse(text: &str) -> Result<Self> {
        let mut file = Fields::parse(text.trim_start_matches('\u{feff}'))?;
        let expected = format!("version = {VERSION}, the only one that this release reads");
        file.get("version", None, &expected, |value| integer(value).filter(|&version| version == VERSION))?;
        file.only(&["name", "memory", "sync", "cluster", "kernels"])?;
        let name = file.get("name", None, "one line of text in quotes", |value| {
            value.as_str().filter(|name| !name.chars().any(char::is_control)).map(str::to_owned)
        })?;

        let mut memory = file.table("memory")?;
        memory.only(&["node_gb_s", "remote_gb_s", "contention"])?;
        let node_gb_s = memory.number("node_gb_s", None, RATE)?;
        let remote_gb_s = memory.number("remote_gb_s", Some(node_gb_s), RATE)?;

        let mut sync = file.table("sync")?;
        sync.only(
            &[&["task_ns", "unpark_ns", "slice_ns", "overwrite_gb_s", "jitter"][..], &DISTANCES.map(|(name, _)| name)]
                .concat(),
        )?;
        let (mut latency_ns, mut nearer) = ([0.0; DISTANCES.len()], 0.0);
        for (latency, (name, _)) in latency_ns.iter_mut().zip(DISTANCES) {
            nearer = sync.number(name, Some(nearer), TIME)?;
            *latency = nearer;
        }

        Ok(Self {
            name,
            node_gb_s,
            remote_gb_s,
            contention: memory.number("contention", Some(1.0), 0.0..=MAX_CONTENTION)?,
            task_ns: sync.number("task_ns", None, TIME)?,
            unpark_ns: sync.number("unpark_ns", Some(50_000.0), TIME)?,
            slice_ns: sync.number("slice_ns", Some(3e6), 1e3..=1e9)?,
            latency_ns,
            overwrite_gb_s: sync.number("overwrite_gb_s", Some(*RATE.end()), RATE)?,
            jitter: sync.number("jitter", Some(0.0), 0.0..=MAX_JITTER)?,
            clusters: clusters(&mut file)?,
            speeds: file.has("kernels").then(|| Speeds::read(file.table("kernels")?)).transpose()?,
        })
    }
}

fn clusters(file: &mut Fields<'_>) -> Result<Vec<Cluster>> {
    let (mut clusters, mut cpus) = (Vec::<Cluster>::new(), 0);
    for mut fields in file.tables("cluster")? {
        let cluster = cluster(&mut fields)?;
        cpus += cluster.cores * cluster.threads_per_core;
        if cpus > MAX_CPUS {
            return Err(fields.error("cores", format!("this makes {cpus} CPUs, and the most is {MAX_CPUS}")));
        }
        let sharer = clusters.iter().find(|other| (other.node, other.l3) == (cluster.node, cluster.l3));
        if let Some(Cluster { l3_kib, .. }) = sharer.filter(|other| other.l3_kib != cluster.l3_kib) {
            let problem = format!("an earlier cluster gives this cache {l3_kib} KiB; agree, or set another `l3` label");
            return Err(fields.error("l3_kib", problem));
        }
        clusters.push(cluster);
    }
    Ok(clusters)
}

fn cluster(fields: &mut Fields<'_>) -> Result<Cluster> {
    let shape = ["kind", "cores", "threads_per_core", "cores_per_l2", "node", "l3", "l1d_kib", "l2_kib", "l3_kib"];
    let rates = ["core_gmac_s", "smt_gain", "all_core_speed", "l3_gb_s", "core_gb_s", "cluster_gb_s"];
    fields.only(&[&shape[..], &rates].concat())?;
    let kind = fields.get("kind", Some(CoreKind::Performance), "\"performance\" or \"efficiency\"", |value| {
        KINDS.iter().find(|(name, _)| Some(*name) == value.as_str()).map(|&(_, kind)| kind)
    })?;
    Ok(Cluster {
        kind,
        cores: fields.count("cores", None, 1..=MAX_CPUS)?,
        threads_per_core: fields.count("threads_per_core", Some(1), 1..=8)?,
        cores_per_l2: fields.count("cores_per_l2", Some(1), 1..=MAX_CPUS)?,
        node: fields.count("node", Some(0), 0..=MAX_CPUS - 1)?,
        l3: fields.count("l3", Some(0), 0..=1 << 20)?,
        l1d_kib: fields.count("l1d_kib", None, 1..=MAX_KIB)?,
        l2_kib: fields.count("l2_kib", None, 1..=MAX_KIB)?,
        l3_kib: fields.count("l3_kib", None, 0..=MAX_KIB)?,
        core_gmac_s: fields.number("core_gmac_s", None, RATE)?,
        smt_gain: fields.number("smt_gain", Some(1.0), 1.0..=8.0)?,
        all_core_speed: fields.number("all_core_speed", Some(1.0), SPEED)?,
        l3_gb_s: fields.number("l3_gb_s", None, RATE)?,
        core_gb_s: fields.number("core_gb_s", None, RATE)?,
        cluster_gb_s: fields.number("cluster_gb_s", Some(*RATE.end()), RATE)?,
    })
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node_gb_s, remote_gb_s, contention, task_ns, unpark_ns, slice_ns, .. } = self;
        // Without control characters, a JSON string is also a TOML string.
        writeln!(f, "version = {VERSION}\nname = {}", serde_json::Value::from(self.name.as_str()))?;
        writeln!(f, "\n[memory]\nnode_gb_s = {node_gb_s}\nremote_gb_s = {remote_gb_s}\ncontention = {contention}")?;
        writeln!(f, "\n[sync]\ntask_ns = {task_ns}\nunpark_ns = {unpark_ns}\nslice_ns = {slice_ns}")?;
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
        let kind = KINDS[usize::from(self.kind == CoreKind::Efficiency)].0;
        writeln!(f, "\n[[cluster]]\nkind = \"{kind}\"\ncores = {cores}\nthreads_per_core = {threads_per_core}")?;
        writeln!(f, "cores_per_l2 = {cores_per_l2}\nnode = {node}\nl3 = {l3}")?;
        writeln!(f, "l1d_kib = {l1d_kib}\nl2_kib = {l2_kib}\nl3_kib = {l3_kib}")?;
        writeln!(f, "core_gmac_s = {core_gmac_s}\nsmt_gain = {smt_gain}\nall_core_speed = {all_core_speed}")?;
        writeln!(f, "l3_gb_s = {l3_gb_s}\ncore_gb_s = {core_gb_s}\ncluster_gb_s = {cluster_gb_s}")
    }
}
