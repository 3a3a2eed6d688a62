//! The public face of the pool. Invariant: one run at a time, and no thread outlives the executor.

use super::caller::Caller;
use super::job::{Body, run_in_order, run_until_suspended};
use super::suspend::{Suspender, Suspensions};
use super::worker::{Pool, Worker};
use super::{ExecutorBuilder, Job};
use crate::sync::{Mutex, Parker, atomic::Ordering::Release, mpsc, thread};
use crate::{Cpu, Error, NodeId, Policy, TaskGraph, TaskId, Topology, Warning, memory, os};
use crate::{balance::Balancer, cpu_map::CpuMap};
use std::sync::{Arc, OnceLock};
use std::{fmt, io, ops::Range, ptr};

/// A pool of pinned workers that runs task graphs. Idle workers spin for a millisecond, then use no CPU.
pub struct Executor {
    topology: Topology,
    policy: Arc<dyn Policy>,
    pool: Arc<Pool>,
    pub(super) turn: Mutex<Caller>,
    balancer: parking_lot::Mutex<Balancer>,
    node_shares: Vec<(NodeId, Range<f64>)>,
    threads: Vec<thread::JoinHandle<()>>,
    thread_ids: Vec<u32>,
    pin_warning: Option<Warning>,
    bind_warning: OnceLock<Warning>,
}

impl Executor {
    /// Starts with the defaults: this machine, a thread per core, the `locality` policy.
    pub fn builder() -> ExecutorBuilder {
        ExecutorBuilder::default()
    }

    pub(super) fn start(workers: usize, topology: Topology, policy: Arc<dyn Policy>, pin: bool) -> Result<Self, Error> {
        let cpu_map = Arc::new(CpuMap::new(&topology, workers)?);
        let balancer = Balancer::new(&cpu_map, policy.lock_step());
        let mut parkers: Vec<Parker> = (0..=workers).map(|_| Parker::new()).collect();
        // A lone worker is always the caller.
        let has_threads = workers > 1;
        let adaptive = cpu_map.is_adaptive(&*policy);
        let pool = Arc::new(Pool::new(cpu_map, pin && has_threads, adaptive, &parkers));
        let mut executor = Self {
            turn: Mutex::new(Caller::new(pool.clone(), parkers.remove(workers))),
            node_shares: balancer.node_shares(&pool.cpu_map),
            balancer: parking_lot::Mutex::new(balancer),
            topology,
            policy,
            pool,
            threads: Vec::new(),
            thread_ids: Vec::new(),
            pin_warning: None,
            bind_warning: OnceLock::new(),
        };
        if has_threads {
            executor.spawn(parkers).map_err(Error::Spawn)?;
        }
        Ok(executor)
    }

    fn spawn(&mut self, parkers: Vec<Parker>) -> io::Result<()> {
        let (report, reports) = mpsc::channel();
        for (index, parker) in parkers.into_iter().enumerate() {
            let (pool, report) = (self.pool.clone(), report.clone());
            self.threads.push(thread::Builder::new().name(format!("corewise-{index}")).spawn(move || {
                let pinned = if pool.pinned { os::pin(&pool.cpu_map.masks[index]) } else { Ok(()) };
                prepare_to_steal();
                // Nobody listens if a later thread failed to start.
                let _ = report.send((index, os::thread_id(), pinned));

                pool.enter(|| Worker::new(pool.clone(), index, parker).main_loop());
            })?);
        }
        let mut reports: Vec<_> = self.threads.iter().filter_map(|_| reports.recv().ok()).collect();
        reports.sort_by_key(|&(index, ..)| index);
        self.thread_ids = reports.iter().filter_map(|&(_, id, _)| id).collect();
        let refusal = reports.into_iter().find_map(|(.., pinned)| pinned.err());
        self.pin_warning = refusal.map(|cause| Warning::PinRefused(cause.to_string()));
        Ok(())
    }

    /// Compiles `graph` for these workers under this policy, and allocates all that its runs need.
    pub fn prepare(&self, graph: TaskGraph) -> Job {
        self.prepare_with(graph, &*self.policy)
    }

    /// The same under a policy for this job alone. Whether workers yield their CPUs, and whether their speeds are
    /// learned, still depends on the executor's policy not being a [lock-step](Policy::lock_step) one.
    pub fn prepare_with(&self, graph: TaskGraph, policy: &dyn Policy) -> Job {
        prepare_to_steal();
        let partition = self.balancer.lock().partition().clone();
        Job::new(graph, policy, self.pool.cpu_map.clone(), &partition)
    }

    /// Calls `body(task, worker)` once for each task, after its predecessors, and returns when all are done.
    ///
    /// `worker` is below [`threads`](Self::threads), and no two tasks run at once under the same one. The calling
    /// thread is one of the workers. Concurrent calls take turns. If a task panics, those not yet started are skipped
    /// and the result is [`Error::TaskPanicked`].
    ///
    /// # Deadlocks
    /// A task may run a job on another executor, but nothing that it waits for may call `run` on this one, as that call
    /// would wait for the task. A direct call is refused with [`Error::NestedRun`]. An indirect one is not detected:
    /// `a.run` within `b.run` within `a.run` deadlocks.
    pub fn run(&self, job: &mut Job, body: &(impl Fn(TaskId, usize) + Sync)) -> Result<(), Error> {
        self.run_erased(job, &run_in_order(body))
    }

    /// As [`run`](Self::run), for tasks that may have to wait for something outside the graph, such as a read.
    ///
    /// Such a task calls [`Suspender::suspend`], hands the [`Resumer`](crate::Resumer) to whoever will know, and returns.
    /// No worker waits for it. It is called again once resumed, and has finished when a call does not suspend it. If any
    /// task panics, the suspended ones are skipped without being resumed. A job's first such run allocates.
    ///
    /// ```
    /// use corewise_exec::{Executor, TaskGraph};
    /// use std::{sync::OnceLock, thread};
    ///
    /// let mut graph = TaskGraph::builder();
    /// graph.task(0, 1_000);
    /// let executor = Executor::builder().threads(1).build()?;
    /// let (mut job, input) = (executor.prepare(graph.build()?), &OnceLock::new());
    /// thread::scope(|scope| {
    ///     executor.run_suspendable(&mut job, &|_task, _worker, suspender| match input.get() {
    ///         Some(&number) => assert_eq!(number, 7),
    ///         None => {
    ///             let resumer = suspender.suspend();
    ///             scope.spawn(move || {
    ///                 input.get_or_init(|| 7);
    ///                 resumer.resume();
    ///             });
    ///         }
    ///     })
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_suspendable(
        &self,
        job: &mut Job,
        body: &(impl Fn(TaskId, usize, Suspender<'_>) + Sync),
    ) -> Result<(), Error> {
        job.check(&self.pool.cpu_map)?;
        let tasks = job.graph().ids().len();
        let suspensions = job.suspensions.get_or_insert_with(|| Arc::new(Suspensions::new(&self.pool, tasks))).clone();
        self.run_erased(job, &run_until_suspended(body, &suspensions))
    }

    /// Fails as a run would, if it is called from one of this executor's tasks.
    pub fn check_not_nested(&self) -> Result<(), Error> {
        if self.pool.is_entered() { Err(Error::NestedRun) } else { Ok(()) }
    }

    fn run_erased(&self, job: &mut Job, body: &Body<'_>) -> Result<(), Error> {
        job.check(&self.pool.cpu_map)?;
        self.check_not_nested()?;
        prepare_to_steal();
        let mut caller = self.turn.lock();
        let mut balancer = self.balancer.lock();
        caller.adapt(&mut balancer);
        job.refresh(balancer.partition());
        drop(balancer);
        caller.run(job, body)?;
        job.check_last_run()
    }

    /// The number of workers.
    pub fn threads(&self) -> usize {
        self.pool.cpu_map.workers()
    }

    /// The machine that it runs on.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Its policy.
    pub fn policy(&self) -> &dyn Policy {
        &*self.policy
    }

    /// Each worker's CPU, and so its node. A worker may also run on spare CPUs of the same node and kind. A lone
    /// worker is the calling thread, wherever that runs.
    pub fn worker_cpus(&self) -> &[Cpu] {
        &self.pool.cpu_map.cpus
    }

    /// The system's ids of the threads that it started, for attaching performance counters; empty outside Linux.
    /// The thread that calls [`run`](Self::run) works too, in the place of one of these.
    pub fn thread_ids(&self) -> &[u32] {
        &self.thread_ids
    }

    /// The fraction of each phase that is at present each worker's home, as learned from recent runs.
    pub fn worker_shares(&self) -> Vec<f64> {
        self.balancer.lock().worker_shares()
    }

    /// The fraction of each phase, by cost, that is at home on each node. The ranges cover 0 to 1 and never change.
    pub fn node_shares(&self) -> Vec<(NodeId, Range<f64>)> {
        self.node_shares.clone()
    }

    /// Puts `memory` on `node`, as [`memory::bind`] does. Like its two siblings, it does nothing unless the workers
    /// span several nodes, and turns a refusal into a [warning](Self::warnings).
    pub fn bind<T>(&self, memory: *const [T], node: NodeId) {
        self.place(|| memory::bind(memory, node));
    }

    /// Splits memory that one phase reads from front to back among the nodes, by [`node_shares`](Self::node_shares).
    pub fn distribute<T>(&self, memory: *const [T]) {
        let index = |fraction: f64| (fraction * memory.len() as f64) as usize;
        for (node, share) in &self.node_shares {
            let (start, end) = (index(share.start), index(share.end));
            self.bind(ptr::slice_from_raw_parts(memory.cast::<T>().wrapping_add(start), end - start), *node);
        }
    }

    /// Deals the pages of memory that every worker reads round the workers' nodes.
    pub fn interleave<T>(&self, memory: *const [T]) {
        self.place(|| memory::interleave(memory, &self.node_shares.iter().map(|(node, _)| *node).collect::<Vec<_>>()));
    }

    fn place(&self, place: impl FnOnce() -> io::Result<()>) {
        if self.node_shares.len() > 1
            && let Err(cause) = place()
        {
            self.bind_warning.get_or_init(|| Warning::BindRefused(cause.to_string()));
        }
    }

    /// What the system has refused so far, at most one warning of each kind. The library never prints.
    pub fn warnings(&self) -> Vec<Warning> {
        self.pin_warning.iter().chain(self.bind_warning.get()).cloned().collect()
    }
}

/// crossbeam allocates on a thread's first steal. This gets that over with before a run that must not allocate.
fn prepare_to_steal() {
    std::thread_local!(static PREPARED: bool = crossbeam_deque::Worker::<u32>::new_lifo().stealer().steal().is_empty());
    PREPARED.with(|_| ());
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.pool.closing.store(true, Release);
        (0..self.threads.len()).for_each(|index| self.pool.sleepers.unpark(index));
        for thread in self.threads.drain(..) {
            // Workers catch their tasks' panics, so there is no failure to pass on.
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("threads", &self.threads())
            .field("policy", &self.policy.name())
            .finish_non_exhaustive()
    }
}
