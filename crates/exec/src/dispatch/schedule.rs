//! A task graph compiled for one policy and one set of workers. It never changes, and holds all the policy's answers.
//!
//! Tasks lie in *slots*, phase by phase: one in each, unless there is a grain. Only *gates* wait: a gate is a join,
//! or a group of slots with the same predecessors, so that one counter and one store release a whole phase.

use super::{grain, homes::CostProfile, prefetch::Hints};
use crate::policy::{Batch, Place, Policy, Thief, Victims};
use crate::sync::MODELLED;
use crate::{NodeId, TaskGraph, TaskId, cpu_map::CpuMap};
use std::{collections::HashMap, ops::Range};

/// A share's two cursors have 16 bits each.
const MAX_GROUP: usize = u16::MAX as usize;
/// Up to this many workers, looking at each costs less than keeping a summary for thieves. loom must reach both ways.
const FEW_WORKERS: usize = if MODELLED { 2 } else { 8 };
/// The most workers that should count their arrivals on one cache line. Again, loom must reach both ways.
const ARRIVALS_PER_COUNTER: usize = if MODELLED { 2 } else { 16 };

#[derive(Debug)]
pub(crate) struct Slot {
    /// Its part of [`Schedule::order`].
    pub(crate) tasks: Range<u32>,
    /// Whether it has peers in its phase, which makes its time a fair measure of the worker.
    pub(crate) comparable: bool,
    pub(crate) cost: u64,
    successors: Range<u32>,
}

#[derive(Debug)]
pub(super) struct Gate {
    /// How many predecessors it waits for.
    pub(super) needs: u32,
    pub(super) opens: Opens,
    /// Whether some group is [`followed_by`](Tasks::followed_by) it.
    pub(super) watched: bool,
}

#[derive(Debug)]
pub(super) enum Opens {
    Join { successors: Range<u32> },
    Group(Tasks),
    End,
}

#[derive(Debug)]
pub(super) struct Tasks {
    pub(super) slots: Range<u32>,
    pub(super) place: Place,
    pub(super) priority: u64,
    /// Its phase's position in [`Schedule::homed_phases`], if its place is home.
    pub(super) phase: u32,
    /// With many workers, a gate that waits for all these slots.
    pub(super) followed_by: Option<u32>,
}

/// A phase that has tasks placed at home.
#[derive(Debug)]
pub(super) struct HomedPhase {
    pub(super) first_slot: u32,
    /// An index into [`Schedule::profiles`].
    pub(super) profile: u32,
}

#[derive(Debug)]
pub(super) struct StealOrder {
    pub(super) victims: Vec<usize>,
    pub(super) random: bool,
    /// By worker, its position in `victims`.
    ranks: Vec<Option<u16>>,
}

impl StealOrder {
    fn new(answer: Victims, thief: usize, workers: usize) -> Self {
        let (asked, random) = match answer {
            Victims::Nobody => (Vec::new(), false),
            Victims::InOrder(victims) => (victims, false),
            Victims::Random(victims) => (victims, true),
        };
        let mut order = Self { victims: Vec::new(), random, ranks: vec![None; workers] };
        for victim in asked {
            if victim != thief && order.ranks.get(victim) == Some(&None) {
                order.ranks[victim] = Some(order.victims.len() as u16);
                order.victims.push(victim);
            }
        }
        order
    }

    pub(super) fn rank(&self, worker: usize) -> Option<usize> {
        self.ranks[worker].map(usize::from)
    }
}

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) slots: Vec<Slot>,
    /// Every task, slot by slot.
    pub(crate) order: Vec<TaskId>,
    pub(super) gates: Vec<Gate>,
    /// The gates that wait only for the run to start.
    pub(super) roots: Vec<u32>,
    /// The gates from this one on only count some of the arrivals at another.
    pub(super) first_relay: u32,
    pub(super) homed_phases: Vec<HomedPhase>,
    pub(super) profiles: Vec<CostProfile>,
    /// For each node, the workers of each core. It is empty if homes are simply cut in proportion.
    pub(super) cores_to_level: Vec<Vec<Range<usize>>>,
    /// Each worker's.
    pub(super) nodes: Vec<NodeId>,
    pub(super) hints: Hints,
    /// One per worker.
    pub(super) steal_orders: Vec<StealOrder>,
    successors: Vec<u32>,
}

impl Schedule {
    /// If the job is `online`, each task is a group of its own, and `policy` places none.
    pub(crate) fn new(graph: &TaskGraph, policy: &dyn Policy, cpu_map: &CpuMap, online: bool) -> Self {
        let steal_order = |worker| {
            let thief = Thief { worker, nearest_first: &cpu_map.nearest_first[worker], cpus: &cpu_map.cpus };
            StealOrder::new(if online { Victims::Nobody } else { policy.victims(&thief) }, worker, cpu_map.workers())
        };
        let with_barriers = policy.lock_step().then(|| graph.in_lock_step());
        let nodes: Vec<NodeId> = cpu_map.cpus.iter().map(|cpu| cpu.node).collect();
        // With two workers there is one cut, which rounding already puts well.
        let cores = if policy.lock_step() || cpu_map.workers() <= 2 { Vec::new() } else { cpu_map.cores() };
        let mut schedule = Self {
            slots: Vec::new(),
            order: Vec::new(),
            gates: Vec::new(),
            roots: Vec::new(),
            first_relay: 0,
            homed_phases: Vec::new(),
            profiles: Vec::new(),
            cores_to_level: cores.chunk_by(|a, b| nodes[a.start] == nodes[b.start]).map(<[_]>::to_vec).collect(),
            nodes,
            hints: Hints::default(),
            steal_orders: (0..cpu_map.workers()).map(steal_order).collect(),
            successors: Vec::new(),
        };
        let wiring = with_barriers.as_ref().unwrap_or(graph);
        let representatives =
            if online { schedule.add_single_tasks(wiring) } else { schedule.add_groups(graph, wiring, policy) };
        schedule.wire(wiring, representatives);
        schedule.first_relay = schedule.gates.len() as u32;
        if schedule.has_many_workers() && !online {
            schedule.find_followers();
            schedule.add_relays();
        }
        if policy.prefetches() && schedule.workers() > 1 {
            schedule.hints = Hints::new(graph, &schedule, cpu_map);
        }
        schedule
    }

    pub(super) fn has_many_workers(&self) -> bool {
        self.workers() > FEW_WORKERS
    }

    pub(super) fn has_priorities(&self) -> bool {
        self.gates.iter().any(|gate| matches!(gate.opens, Opens::Group(Tasks { priority: 1.., .. })))
    }

    pub(super) fn workers(&self) -> usize {
        self.steal_orders.len()
    }

    pub(crate) fn tasks_in(&self, slot: &Slot) -> &[TaskId] {
        &self.order[slot.tasks.start as usize..slot.tasks.end as usize]
    }

    pub(super) fn successors(&self, range: &Range<u32>) -> &[u32] {
        &self.successors[range.start as usize..range.end as usize]
    }

    pub(super) fn successors_of(&self, slot: u32) -> &[u32] {
        self.successors(&self.slots[slot as usize].successors)
    }

    pub(super) fn tasks(&self, gate: u32) -> &Tasks {
        match &self.gates[gate as usize].opens {
            Opens::Group(tasks) => tasks,
            _ => unreachable!("only groups are posted"),
        }
    }

    /// Fills the slots and adds a gate per group. Returns, for each gate, the task whose incoming edges it counts.
    fn add_groups(&mut self, graph: &TaskGraph, wiring: &TaskGraph, policy: &dyn Policy) -> Vec<TaskId> {
        let levels = graph.bottom_levels(|id| graph.cost(id));
        let mut order: Vec<TaskId> = wiring.ids().filter(|&id| wiring.phase(id).is_some()).collect();
        order.sort_by_key(|&id| wiring.phase(id));
        let (mut representatives, mut profiles) = (Vec::new(), HashMap::new());
        for phase in order.chunk_by(|&a, &b| wiring.phase(a) == wiring.phase(b)) {
            if self.extend_chain(wiring, phase) {
                continue;
            }
            let (phase_start, mut homed) = (self.slots.len() as u32, false);
            let alike = phase.chunk_by(|&a, &b| wiring.predecessors(a) == wiring.predecessors(b));
            let cut = |tasks| (tasks, grain::cut(wiring, tasks, self.workers()));
            let groups: Vec<_> = alike.flat_map(|tasks| tasks.chunks(MAX_GROUP)).map(cut).collect();
            let phase_len = groups.iter().map(|(_, slots)| slots.len()).sum();
            for (tasks, slots) in groups {
                let group = Batch {
                    tasks,
                    phase: graph.phase(tasks[0]).unwrap_or(0),
                    phase_len,
                    cost: grain::cost(graph, tasks),
                    critical_path: tasks.iter().map(|id| levels[id.index()]).max().unwrap_or(0),
                    workers: self.workers(),
                };
                homed |= self.add_group(graph, &group, &slots, policy) == Place::Home;
                representatives.push(tasks[0]);
            }
            if homed {
                let costs: Vec<u64> = self.slots[phase_start as usize..].iter().map(|slot| slot.cost).collect();
                let profile = *profiles.entry(costs).or_insert_with_key(|costs| {
                    self.profiles.push(CostProfile::new(costs));
                    self.profiles.len() as u32 - 1
                });
                self.homed_phases.push(HomedPhase { first_slot: phase_start, profile });
            }
        }
        representatives
    }

    /// The same, with a slot and a gate for each task.
    fn add_single_tasks(&mut self, wiring: &TaskGraph) -> Vec<TaskId> {
        self.order = wiring.ids().filter(|&id| wiring.phase(id).is_some()).collect();
        self.order.sort_by_key(|&id| wiring.phase(id));
        for phase in self.order.chunk_by(|&a, &b| wiring.phase(a) == wiring.phase(b)) {
            for &task in phase {
                let (slot, comparable) = (self.slots.len() as u32, phase.len() > 1);
                self.slots.push(Slot { tasks: slot..slot + 1, comparable, cost: wiring.cost(task), successors: 0..0 });
                let tasks =
                    Tasks { slots: slot..slot + 1, place: Place::Shared, priority: 0, phase: 0, followed_by: None };
                self.gates.push(Gate { needs: 0, watched: false, opens: Opens::Group(tasks) });
            }
        }
        self.order.clone()
    }

    /// Adds a phase of one task to the last slot, if it is the next link of that slot's chain and fits the grain.
    fn extend_chain(&mut self, wiring: &TaskGraph, phase: &[TaskId]) -> bool {
        let (Some(slot), Some(&last), &[next]) = (self.slots.last_mut(), self.order.last(), phase) else {
            return false;
        };
        let follows = grain::follows(wiring, last, slot.cost, next);
        if follows {
            self.order.push(next);
            slot.tasks.end += 1;
            slot.cost = slot.cost.saturating_add(wiring.cost(next));
        }
        follows
    }

    fn add_group(&mut self, graph: &TaskGraph, group: &Batch<'_>, slots: &[&[TaskId]], policy: &dyn Policy) -> Place {
        let (start, comparable) = (self.slots.len() as u32, group.phase_len > 1);
        for &tasks in slots {
            let (first, cost) = (self.order.len() as u32, grain::cost(graph, tasks));
            self.order.extend(tasks);
            self.slots.push(Slot { tasks: first..self.order.len() as u32, comparable, cost, successors: 0..0 });
        }
        let place = match policy.place(group) {
            Place::Worker(worker) => Place::Worker(worker % group.workers),
            place => place,
        };
        let slots = start..self.slots.len() as u32;
        let tasks = Tasks {
            slots,
            place,
            priority: policy.priority(group),
            phase: self.homed_phases.len() as u32,
            followed_by: None,
        };
        self.gates.push(Gate { needs: 0, watched: false, opens: Opens::Group(tasks) });
        place
    }

    /// Adds the joins and the end, and turns edges between nodes into edges to gates.
    fn wire(&mut self, wiring: &TaskGraph, mut representatives: Vec<TaskId>) {
        let groups = representatives.len();
        representatives.extend(wiring.ids().filter(|&id| wiring.phase(id).is_none()));
        let end = representatives.len() as u32;
        let mut gate_of = vec![None; wiring.ids().len()];
        for (gate, representative) in (0..).zip(&representatives) {
            gate_of[representative.index()] = Some(gate);
        }
        let mut link = |id: TaskId| {
            let start = self.successors.len() as u32;
            match wiring.successors(id) {
                [] => self.successors.push(end),
                next => self.successors.extend(next.iter().filter_map(|next| gate_of[next.index()])),
            }
            start..self.successors.len() as u32
        };
        for slot in &mut self.slots {
            slot.successors = link(self.order[slot.tasks.end as usize - 1]);
        }
        let joins = representatives[groups..].iter().map(|&id| Opens::Join { successors: link(id) });
        self.gates.extend(joins.chain([Opens::End]).map(|opens| Gate { needs: 0, watched: false, opens }));
        for &gate in &self.successors {
            self.gates[gate as usize].needs += 1;
        }
        self.roots = (0..=end).filter(|&gate| self.gates[gate as usize].needs == 0).collect();
    }

    /// Makes a tree of each counter that many workers would queue for. Runs of neighbouring slots, and so of neighbouring
    /// workers, arrive at a join of their own, and only the last of each goes on to the gate.
    fn add_relays(&mut self) {
        // For each gate, the places in `successors` at which slots name it.
        let mut arrivals = vec![Vec::new(); self.gates.len()];
        for place in self.slots.iter().flat_map(|slot| slot.successors.clone()) {
            arrivals[self.successors[place as usize] as usize].push(place);
        }
        for (gate, places) in (0..).zip(arrivals) {
            let workers = places.len().min(self.workers());
            if workers <= ARRIVALS_PER_COUNTER {
                continue;
            }
            let (relays, onward) = (workers.isqrt().next_multiple_of(2), self.successors.len() as u32);
            self.successors.push(gate);
            self.gates[gate as usize].needs -= (places.len() - relays) as u32;
            for relay in 0..relays {
                let run = &places[relay * places.len() / relays..(relay + 1) * places.len() / relays];
                run.iter().for_each(|&place| self.successors[place as usize] = self.gates.len() as u32);
                let opens = Opens::Join { successors: onward..onward + 1 };
                self.gates.push(Gate { needs: run.len() as u32, watched: false, opens });
            }
        }
    }

    /// Finds, for each group of several slots, a gate whose opening shows that the group is done.
    fn find_followers(&mut self) {
        // For each gate, how many slots of the present group it waits for.
        let mut waits_for = vec![0; self.gates.len()];
        for gate in 0..self.gates.len() {
            let Opens::Group(Tasks { slots, .. }) = &self.gates[gate].opens else { break };
            let successors = || slots.clone().flat_map(|slot| self.successors_of(slot)).copied();
            successors().for_each(|next| waits_for[next as usize] += 1);
            let follower = successors().find(|&next| slots.len() > 1 && waits_for[next as usize] == slots.len());
            successors().for_each(|next| waits_for[next as usize] = 0);
            if let (Some(next), Opens::Group(tasks)) = (follower, &mut self.gates[gate].opens) {
                tasks.followed_by = follower;
                self.gates[next as usize].watched = true;
            }
        }
    }
}
