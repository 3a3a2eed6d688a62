//! Adds up the traces of a workload's steps.

use std::cmp::Reverse;
use std::time::Duration;

use corewise_exec::{Cpu, TaskGraph, Trace};
use corewise_graph::{Op, Options, Plan, Stage};
use corewise_kernels::KvType;

use super::{ExpertLoad, FORMAT_VERSION, OpProfile, Profile, Setting, Span, WorkerProfile};
use crate::Counters;
use crate::counters::CacheTraffic;
use crate::demand::Meter;
use crate::routing::Routing;
use crate::workload::Step;

/// No further step joins the timeline once it has this many tasks, which keeps a trace file near 30 MB.
const MAX_SPANS: usize = 200_000;

pub(crate) struct Recorder {
    profile: Profile,
    kv_type: KvType,
    steps: usize,
    /// The latest plan's tasks, and the op of each of its stages.
    plan: Option<(Options, TaskGraph, Vec<usize>)>,
}

impl Recorder {
    pub(crate) fn new(setting: Setting, cpus: &[Cpu], kv_type: KvType) -> Self {
        let profile = Profile {
            version: FORMAT_VERSION,
            simulated: false,
            tokens_per_second: 0.0,
            setting,
            elapsed_ns: 0,
            critical_path_ns: 0,
            critical_path_tasks: 0,
            ceilings: None,
            shares: None,
            ops: Vec::new(),
            workers: cpus.iter().map(|cpu| WorkerProfile { cpu: cpu.id, ..Default::default() }).collect(),
            experts: Vec::new(),
            counters: None,
            timeline: Default::default(),
        };
        Self { profile, kv_type, steps: 0, plan: None }
    }

    pub(crate) fn add(&mut self, step: Step, plan: &Plan, routing: &Routing, trace: &Trace) {
        let known = self.plan.take().filter(|(options, ..)| options == plan.options()).unwrap_or_else(|| {
            let ops = plan.stages().iter().map(|stage| self.op_named(op_name(plan, stage))).collect();
            (*plan.options(), corewise_runtime::task_graph(plan), ops)
        });
        let ((_, graph, ops), profile) = (self.plan.insert(known), &mut self.profile);

        let (mut durations, mut critical) = (vec![0; plan.tasks().len()], vec![false; plan.tasks().len()]);
        trace.tasks.iter().for_each(|span| durations[span.task.index()] = span.end_ns - span.start_ns);
        graph.critical_path(|task| durations[task.index()]).iter().for_each(|task| critical[task.index()] = true);

        let (meter, keep) = (Meter::new(plan, self.kv_type, step, routing), profile.timeline.spans.len() < MAX_SPANS);
        for span in &trace.tasks {
            let Some(tile) = &plan.tasks()[span.task.index()].tile else { continue };
            let (ns, critical) = (durations[span.task.index()], critical[span.task.index()]);
            let op = &mut profile.ops[ops[tile.stage]];
            op.tasks += 1;
            op.busy_ns += ns;
            op.demand = op.demand + meter.demand(tile);
            if critical {
                op.critical_path_ns += ns;
                profile.critical_path_ns += ns;
                profile.critical_path_tasks += 1;
            }
            if keep {
                profile.timeline.spans.push(Span {
                    op: ops[tile.stage],
                    scope: plan.stages()[tile.stage].scope.clone(),
                    step: self.steps,
                    worker: span.worker,
                    start_ns: profile.elapsed_ns + span.start_ns,
                    end_ns: profile.elapsed_ns + span.end_ns,
                    victim: span.victim,
                    critical,
                });
            }
        }
        for (worker, times) in profile.workers.iter_mut().zip(&trace.workers) {
            worker.times += times;
        }
        for (layer, (table, tokens)) in routing.loads().enumerate() {
            if layer == profile.experts.len() {
                let scope = plan.graph().nodes()[table].scope.to_string();
                profile.experts.push(ExpertLoad { scope, ..Default::default() });
            }
            profile.experts[layer].add_step(tokens);
        }
        profile.elapsed_ns += trace.elapsed_ns;
        profile.timeline.options = Some(*plan.options());
        self.steps += 1;
    }

    pub(crate) fn finish_measured(self, untraced: Duration, counters: Counters) -> Profile {
        Profile { counters: Some(counters), ..self.finish(untraced) }
    }

    /// The workers wait for `between_steps_ns` in all, besides the steps.
    pub(crate) fn finish_simulated(self, between_steps_ns: u64, caches: CacheTraffic) -> Profile {
        let time = Duration::from_nanos(self.profile.elapsed_ns + between_steps_ns);
        Profile { simulated: true, counters: Some(Counters::of_simulation(caches, time)), ..self.finish(time) }
    }

    fn finish(mut self, time: Duration) -> Profile {
        self.profile.ops.sort_by_key(|op| Reverse(op.busy_ns));
        Profile { tokens_per_second: self.profile.setting.workload.tokens_per_second(time), ..self.profile }
    }

    fn op_named(&mut self, name: String) -> usize {
        let names = &mut self.profile.timeline.ops;
        names.iter().position(|known| *known == name).unwrap_or_else(|| {
            names.push(name.clone());
            self.profile.ops.push(OpProfile { name, ..Default::default() });
            names.len() - 1
        })
    }
}

/// The stage's name, and those of its matrices without their layer: `blk.3.attn_q.weight` gives `attn_q`.
fn op_name(plan: &Plan, stage: &Stage) -> String {
    let graph = plan.graph();
    let matrices = stage.steps.iter().filter_map(|step| match graph.node(step.value).op {
        Op::Matmul(weight)
        | Op::ExpertMatmul(weight)
        | Op::SparseMatmul(corewise_graph::SparseMatmul { weight, .. }) => {
            Some(graph.weight(weight).name.trim_end_matches(".weight"))
        }
        _ => None,
    });
    let without_layer = |name: &str| {
        let parts: Vec<&str> = name.split('.').collect();
        parts.rsplit(|part| part.parse::<usize>().is_ok()).next().unwrap_or_default().join(".")
    };
    let matrices: Vec<String> = matrices.map(without_layer).collect();
    if matrices.is_empty() { stage.name.clone() } else { format!("{} ({})", stage.name, matrices.join(", ")) }
}
