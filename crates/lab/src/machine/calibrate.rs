//! Describes this machine by timing kernels, reads and empty tasks. No model runs, so a simulation is a prediction.
//!
//! Each figure is a median: the aim is a typical run, where a ceiling wants the best.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use corewise_exec::{Cpu, Distance, Executor, Job, TaskGraph, Topology, policy::Static};
use corewise_kernels::{ActivationType, DType, Isa, KvType, probe};

use super::file::{MAX_CONTENTION, RATE};
use super::speeds::{Attention, Matmul, TOKENS, WIDTHS};
use super::{Cluster, DISTANCES, Machine, Speeds};
use crate::ceilings::{PATTERNS, multiply, read};
use crate::crew::{Buffer, Crew};
use crate::statistics::median;
use crate::{Result, host, specimen};

const PERIOD: Duration = Duration::from_millis(4);
const ROUNDS: usize = 5;
/// About what a tile of one token reads.
const TILE_BYTES: usize = 256 << 10;
const FEW_KEYS: usize = 16;
const MANY_KEYS: usize = 1024;

struct Bench {
    crew: Crew,
    buffers: Vec<Buffer>,
    isa: Isa,
}

impl Machine {
    /// Measures the CPUs that this process may use, with kernels of `isa`. It takes a few seconds, and wants a quiet
    /// machine. The times to unpark a thread and of the kernel's slice are assumed.
    pub fn host(isa: Isa) -> Result<Self> {
        let topology = Topology::host();
        let crew = Crew::new(topology.clone(), topology.cpus().len())?;
        let bench = Bench { buffers: crew.buffers(&[specimen::WEIGHT_BYTE; 4096])?, crew, isa };
        let cpus = bench.crew.cpus();
        let those = |keep: &dyn Fn(&Cpu) -> bool| (0..cpus.len()).filter(|&w| keep(&cpus[w])).collect::<Vec<_>>();

        let keys: BTreeSet<_> = cpus.iter().map(|cpu| (cpu.node, cpu.kind, cpu.l3)).collect();
        let groups: Vec<_> = keys.iter().map(|&key| those(&|cpu| (cpu.node, cpu.kind, cpu.l3) == key)).collect();
        let clusters = groups.iter().map(|workers| bench.cluster(workers)).collect::<Result<Vec<_>>>()?;
        let (first, local) = (groups[0][0], those(&|cpu| cpu.node == cpus[groups[0][0]].node));
        let node_gb_s = bench.bandwidth(&local, |worker| worker)?;
        let remote = those(&|cpu| cpu.node != cpus[first].node);
        let borrowed = |worker: usize| remote[worker % remote.len()];
        let remote_gb_s = if remote.is_empty() { node_gb_s } else { bench.bandwidth(&local, borrowed)? };

        let neighbour = groups[0].iter().find(|&&worker| cpus[worker].core != cpus[first].core);

        let task_ns = phase_ns(&[&cpus[first]], 16)? / 16.0;
        let (mut latency_ns, mut nearer) = ([0.0; DISTANCES.len()], 0.0);
        for (latency, (_, distance)) in latency_ns.iter_mut().zip(DISTANCES) {
            let is_partner = |cpu: &&Cpu| cpu.id != cpus[first].id && cpu.distance(&cpus[first]) == distance;
            if let Some(partner) = cpus.iter().find(is_partner) {
                nearer = (phase_ns(&[&cpus[first], partner], 2)? - task_ns).max(0.0).round();
            }
            *latency = nearer;
        }

        Ok(Self {
            name: format!("{}, {}", host::name(), isa.name()),
            speeds: Some(bench.speeds(first, &clusters[0])?),
            contention: neighbour.map_or(Ok(0.0), |&other| bench.contention([first, other], node_gb_s))?,
            clusters,
            node_gb_s,
            remote_gb_s,
            task_ns: task_ns.round(),
            unpark_ns: 50_000.0,
            slice_ns: 3e6,
            latency_ns,
            overwrite_gb_s: neighbour.map_or(Ok(*RATE.end()), |&other| overwrite_gb_s([&cpus[first], &cpus[other]]))?,
        })
    }
}

impl Bench {
    fn typical(&self, workers: &[usize], work: impl Fn(usize) -> u64 + Sync) -> Result<f64> {
        let rates = (0..ROUNDS).map(|_| self.crew.rate(workers, PERIOD, &work)).collect::<Result<Vec<_>>>()?;
        Ok(rounded(median(&rates)))
    }

    /// With the best pattern, when each worker reads the buffer of its `owner`.
    fn bandwidth(&self, workers: &[usize], owner: impl Fn(usize) -> usize + Sync) -> Result<f64> {
        PATTERNS.iter().try_fold(0.0, |best: f64, &pattern| {
            Ok(best.max(self.typical(workers, |worker| read(self.isa, &self.buffers[owner(worker)], pattern))?))
        })
    }

    fn cluster(&self, workers: &[usize]) -> Result<Cluster> {
        let (cpus, one) = (self.crew.cpus(), &workers[..1]);
        let cpu = &cpus[one[0]];
        let within = |distance| -> Vec<usize> {
            workers.iter().copied().filter(|&worker| cpus[worker].distance(cpu) <= distance).collect()
        };
        let cores = |workers: &[usize]| workers.iter().map(|&w| cpus[w].core).collect::<BTreeSet<_>>().len();
        let siblings = within(Distance::Core);
        let in_l3 = self.buffers[one[0]].next((4 * cpu.l2_bytes).min(Buffer::MIN_BYTES));
        Ok(Cluster {
            kind: cpu.kind,
            cores: cores(workers),
            threads_per_core: siblings.len(),
            cores_per_l2: cores(&within(Distance::L2)),
            node: cpu.node.0,
            l3: cpu.l3,
            l1d_kib: (cpu.l1d_bytes >> 10).max(1),
            l2_kib: (cpu.l2_bytes >> 10).max(1),
            l3_kib: cpu.l3_bytes >> 10,
            core_gmac_s: self.typical(one, |_| multiply(self.isa, ActivationType::F32))?,
            smt_gain: if siblings.len() > 1 {
                self.gain(&siblings, DType::Q4_K, TOKENS[0])?.0.clamp(1.0, 8.0)
            } else {
                1.0
            },
            l3_gb_s: self.typical(one, |_| probe::read(self.isa, in_l3, 4, 0) as u64)?,
            core_gb_s: self.bandwidth(one, |worker| worker)?,
            cluster_gb_s: self.bandwidth(workers, |worker| worker)?,
        })
    }

    /// What a matmul gains from running on all of `workers` over the first alone, and the GB/s that they then read.
    fn gain(&self, workers: &[usize], dtype: DType, tokens: usize) -> Result<(f64, f64)> {
        let call = |_| Mutex::new(specimen::Matmul::new(self.isa, dtype, tokens, [64, 2048]));
        let calls: Vec<_> = self.crew.everyone().into_iter().map(call).collect();
        let work = |worker: usize| {
            let mut call = calls[worker].lock().unwrap_or_else(PoisonError::into_inner);
            let weights = self.buffers[worker].next(call.weight_bytes());
            call.run(self.isa, weights);
            weights.len() as u64
        };
        let (mut gains, mut rates) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            rates.push(self.typical(workers, work)?);
            gains.push(rates[rates.len() - 1] / self.typical(&workers[..1], work)?);
        }
        Ok((rounded(median(&gains)), median(&rates)))
    }

    /// How much each of two cores is slowed by the other's reads, scaled up to a node that is fully used.
    fn contention(&self, pair: [usize; 2], node_gb_s: f64) -> Result<f64> {
        let (gain, gb_s) = self.gain(&pair, DType::Q8_0, 1)?;
        Ok(rounded((2.0 / gain - 1.0) / (gb_s / 2.0 / node_gb_s)).min(MAX_CONTENTION))
    }

    /// How much longer a small tile takes if the worker skips the one before it.
    fn cold_tile_ns(&self, worker: usize) -> Result<f64> {
        let call = Mutex::new(specimen::Matmul::new(self.isa, DType::Q8_0, 1, [64, 1024]));
        let ns = |stride: usize| {
            let work = |_| {
                let mut call = call.lock().unwrap_or_else(PoisonError::into_inner);
                let len = call.weight_bytes();
                call.run(self.isa, &self.buffers[worker].next(stride * len)[..len]).min(1)
            };
            self.crew.rate(&[worker], PERIOD, work).map(f64::recip)
        };
        let losses = (0..3 * ROUNDS).map(|_| Ok(ns(2)? - ns(1)?)).collect::<Result<Vec<_>>>()?;
        Ok(median(&losses).max(0.0).round())
    }

    fn speeds(&self, worker: usize, cluster: &Cluster) -> Result<Speeds> {
        let (isa, buffer) = (self.isa, &self.buffers[worker]);
        let mut calls: Vec<Box<dyn FnMut() -> u64 + Send + '_>> = Vec::new();
        for &dtype in DType::ALL {
            let ([few, many], [narrow, wide]) = (TOKENS, WIDTHS);
            let cases = [(1, 2048, true), (1, narrow, false), (1, wide, false), (few, 2048, true), (many, 2048, false)];
            for (tokens, cols, cached) in cases {
                let rows = (TILE_BYTES / dtype.row_bytes(cols).unwrap_or(cols)).next_multiple_of(32).max(32);
                let mut call = specimen::Matmul::new(isa, dtype, tokens, [rows, cols]);
                let same = buffer.next(call.weight_bytes());
                calls.push(Box::new(move || call.run(isa, if cached { same } else { buffer.next(same.len()) })));
            }
        }
        for &kv_type in KvType::ALL {
            for (queries, len) in [(1, FEW_KEYS), (1, MANY_KEYS), (16, MANY_KEYS)] {
                let mut call = specimen::Attention::new(isa, kv_type, queries, len);
                calls.push(Box::new(move || call.run(isa) * if len == FEW_KEYS { 1 } else { 2 * len as u64 }));
            }
        }
        let mut light = specimen::Light::new();
        calls.push(Box::new(move || light.run(isa)));

        // Rounds go over all the calls, so that a slow spell touches each once at most.
        let mut timed: Vec<_> = calls.into_iter().map(|call| (Mutex::new(call), Vec::new())).collect();
        for _ in 0..ROUNDS {
            for (call, rates) in &mut timed {
                let call = &*call;
                let work = |_| call.lock().unwrap_or_else(PoisonError::into_inner)();
                rates.push(self.crew.rate(&[worker], PERIOD, work)?);
            }
        }
        let mut rates = timed.iter().map(|(_, rates)| rounded(median(rates)));
        let mut next = |()| rates.next().expect("there is a rate for each call");
        Ok(Speeds {
            core_gmac_s: cluster.core_gmac_s,
            integer_gmac_s: self.typical(&[worker], |_| multiply(isa, ActivationType::Q8x256))?,
            core_gb_s: cluster.core_gb_s,
            matmul: DType::ALL.iter().map(|&dtype| (dtype, Matmul([(); 5].map(&mut next)))).collect(),
            attention: KvType::ALL.iter().map(|&kv_type| (kv_type, Attention([(); 3].map(&mut next)))).collect(),
            elements_per_ns: next(()),
            cold_tile_ns: self.cold_tile_ns(worker)?,
        })
    }
}

/// Phases of equal tasks on `cpus`, with a barrier after each.
fn in_lock_step(cpus: &[&Cpu], phases: u32, tasks: usize) -> Result<(Executor, Job)> {
    let topology = Topology::builder().cpus(cpus.iter().copied().cloned()).build()?;
    let executor = Executor::builder().topology(topology).threads(cpus.len()).policy(Arc::new(Static)).build()?;
    let mut graph = TaskGraph::builder();
    for phase in 0..phases {
        (0..tasks).for_each(|_| _ = graph.task(phase, 20_000));
    }
    let job = executor.prepare(graph.build().expect("a graph without edges has no cycle"));
    Ok((executor, job))
}

/// Two CPUs take turns: each writes a buffer of its own, and then reads the other's.
fn overwrite_gb_s(pair: [&Cpu; 2]) -> Result<f64> {
    const FLOATS: usize = 8 << 10;
    let (executor, mut job) = in_lock_step(&pair, 2000, 2)?;
    let [buffers, rates] = [FLOATS, 0].map(|len| [(); 2].map(|()| Mutex::new(vec![0.0f32; len])));
    executor.run(&mut job, &|task, _| {
        let (reading, side) = (task.index() / 2 % 2, task.index() % 2);
        let mut buffer = buffers[side ^ reading].lock().unwrap_or_else(PoisonError::into_inner);
        if reading == 1 {
            black_box(buffer.iter().fold(0, |all, x| all | x.to_bits()));
        } else {
            let start = Instant::now();
            black_box(&mut buffer).fill(task.index() as f32);
            let rate = size_of_val(&buffer[..]) as f32 / start.elapsed().as_nanos().max(1) as f32;
            rates[side].lock().unwrap_or_else(PoisonError::into_inner).push(rate);
        }
    })?;
    let rates = rates.into_iter().flat_map(|rates| rates.into_inner().unwrap_or_else(PoisonError::into_inner));
    Ok(rounded(median(&rates.map(f64::from).collect::<Vec<_>>())))
}

/// How long a phase of `tasks` empty tasks takes on `cpus`, with its barrier.
fn phase_ns(cpus: &[&Cpu], tasks: usize) -> Result<f64> {
    const PHASES: u32 = 200;
    let (executor, mut job) = in_lock_step(cpus, PHASES, tasks)?;
    let mut run = |_| {
        let start = Instant::now();
        executor.run(&mut job, &|_, _| ())?;
        Ok(start.elapsed().as_nanos() as f64 / f64::from(PHASES))
    };
    Ok(median(&(0..21).map(&mut run).collect::<Result<Vec<_>>>()?))
}

/// To three digits, and within what a file may hold.
fn rounded(rate: f64) -> f64 {
    format!("{rate:.2e}").parse().unwrap_or(rate).clamp(*RATE.start(), *RATE.end())
}
