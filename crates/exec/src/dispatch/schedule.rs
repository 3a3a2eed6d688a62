//! A task graph compiled for one policy and one set of workers. It never changes, and holds all the policy's answers.
//!
//! Tasks lie in *slots*, phase by phase: one in each, unless there is a grain. Only *gates* wait: a gate is a join,
//! or a batch of slots with the same predecessors, so that one counter and one store release a whole phase.

use super::grain;
use crate::policy::{Batch, Place, Policy, Thief, Victims};
use crate::{TaskGraph, TaskId, seating::Seating};
use std::ops::Range;

/// A share's two cursors have 16 bits each.
const MAX_BATCH: usize = u16::MAX as usize;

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
}

#[derive(Debug)]
pub(super) enum Opens {
    Join { successors: Range<u32> },
    Batch(Tasks),
    End,
}

#[derive(Debug)]
pub(super) struct Tasks {
    pub(super) slots: Range<u32>,
    pub(super) place: Place,
    pub(super) priority: u64,
    /// Its phase's position in [`Schedule::homed_phases`], if its place is home.
    pub(super) phase: u32,
}

#[derive(Debug)]
pub(super) struct Robbery {
    pub(super) victims: Vec<usize>,
    pub(super) random: bool,
}

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) slots: Vec<Slot>,
    /// Every task, slot by slot.
    pub(crate) order: Vec<TaskId>,
    pub(super) gates: Vec<Gate>,
    /// The gates that wait only for the run to start.
    pub(super) roots: Vec<u32>,
    /// The slots of each phase that has tasks placed at home.
    pub(super) homed_phases: Vec<Range<u32>>,
    /// One per worker.
    pub(super) robberies: Vec<Robbery>,
    successors: Vec<u32>,
}

impl Schedule {
    pub(crate) fn new(graph: &TaskGraph, policy: &dyn Policy, seating: &Seating) -> Self {
        let staged = policy.lock_step().then(|| graph.in_lock_step());
        let mut schedule = Self {
            slots: Vec::new(),
            order: Vec::new(),
            gates: Vec::new(),
            roots: Vec::new(),
            homed_phases: Vec::new(),
            robberies: (0..seating.workers()).map(|worker| robbery(policy, seating, worker)).collect(),
            successors: Vec::new(),
        };
        let wiring = staged.as_ref().unwrap_or(graph);
        let keepers = schedule.add_batches(graph, wiring, policy);
        schedule.wire(wiring, keepers);
        schedule
    }

    pub(super) fn workers(&self) -> usize {
        self.robberies.len()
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
            Opens::Batch(tasks) => tasks,
            _ => unreachable!("only batches are posted"),
        }
    }

    /// Fills the slots and adds a gate per batch. Returns, for each gate, the task whose incoming edges it counts.
    fn add_batches(&mut self, graph: &TaskGraph, wiring: &TaskGraph, policy: &dyn Policy) -> Vec<TaskId> {
        let levels = graph.bottom_levels(|id| graph.cost(id));
        let mut order: Vec<TaskId> = wiring.ids().filter(|&id| wiring.phase(id).is_some()).collect();
        order.sort_by_key(|&id| wiring.phase(id));
        let mut keepers = Vec::new();
        for phase in order.chunk_by(|&a, &b| wiring.phase(a) == wiring.phase(b)) {
            if self.extend_chain(wiring, phase) {
                continue;
            }
            let (phase_start, mut homed) = (self.slots.len() as u32, false);
            let alike = phase.chunk_by(|&a, &b| wiring.predecessors(a) == wiring.predecessors(b));
            let cut = |tasks| (tasks, grain::cut(wiring, tasks, self.workers()));
            let batches: Vec<_> = alike.flat_map(|tasks| tasks.chunks(MAX_BATCH)).map(cut).collect();
            let phase_len = batches.iter().map(|(_, slots)| slots.len()).sum();
            for (tasks, slots) in batches {
                let batch = Batch {
                    tasks,
                    phase: graph.phase(tasks[0]).unwrap_or(0),
                    phase_len,
                    cost: grain::cost(graph, tasks),
                    critical_path: tasks.iter().map(|id| levels[id.index()]).max().unwrap_or(0),
                    workers: self.workers(),
                };
                homed |= self.add_batch(graph, &batch, &slots, policy) == Place::Home;
                keepers.push(tasks[0]);
            }
            if homed {
                self.homed_phases.push(phase_start..self.slots.len() as u32);
            }
        }
        keepers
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

    fn add_batch(&mut self, graph: &TaskGraph, batch: &Batch<'_>, slots: &[&[TaskId]], policy: &dyn Policy) -> Place {
        let (start, comparable) = (self.slots.len() as u32, batch.phase_len > 1);
        for &tasks in slots {
            let (first, cost) = (self.order.len() as u32, grain::cost(graph, tasks));
            self.order.extend(tasks);
            self.slots.push(Slot { tasks: first..self.order.len() as u32, comparable, cost, successors: 0..0 });
        }
        let place = match policy.place(batch) {
            Place::Worker(worker) => Place::Worker(worker % batch.workers),
            place => place,
        };
        let slots = start..self.slots.len() as u32;
        let tasks = Tasks { slots, place, priority: policy.priority(batch), phase: self.homed_phases.len() as u32 };
        self.gates.push(Gate { needs: 0, opens: Opens::Batch(tasks) });
        place
    }

    /// Adds the joins and the end, and turns edges between nodes into edges to gates.
    fn wire(&mut self, wiring: &TaskGraph, mut keepers: Vec<TaskId>) {
        let batches = keepers.len();
        keepers.extend(wiring.ids().filter(|&id| wiring.phase(id).is_none()));
        let end = keepers.len() as u32;
        let mut gate_of = vec![None; wiring.ids().len()];
        for (gate, keeper) in (0..).zip(&keepers) {
            gate_of[keeper.index()] = Some(gate);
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
        let joins = keepers[batches..].iter().map(|&id| Opens::Join { successors: link(id) });
        self.gates.extend(joins.chain([Opens::End]).map(|opens| Gate { needs: 0, opens }));
        for &gate in &self.successors {
            self.gates[gate as usize].needs += 1;
        }
        self.roots = (0..=end).filter(|&gate| self.gates[gate as usize].needs == 0).collect();
    }
}

fn robbery(policy: &dyn Policy, seating: &Seating, worker: usize) -> Robbery {
    let thief = Thief { worker, nearest_first: &seating.nearest_first[worker], cpus: &seating.cpus };
    let (mut victims, random) = match policy.victims(&thief) {
        Victims::Nobody => (Vec::new(), false),
        Victims::InOrder(victims) => (victims, false),
        Victims::Random(victims) => (victims, true),
    };
    victims.retain(|&victim| victim != worker && victim < seating.workers());
    Robbery { victims, random }
}
