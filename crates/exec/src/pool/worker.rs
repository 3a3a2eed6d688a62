//! What every thread does, the caller included: run tasks, spin, offer its CPU to others, park.
//!
//! Invariant: a thread gives up its CPU of its own accord only while it holds no task.

use super::gauge::Gauge;
use super::job::Stage;
use super::sleep::Dormitory;
use crate::balance::Pace;
use crate::dispatch::{Claim, Dispatcher};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicUsize};
use crate::sync::{MODELLED, Mutex, Parker, patiently, thread, thread_local};
use crate::{TaskSpan, os, seating::Seating};
use crossbeam_utils::CachePadded;
use std::{cell::Cell, ptr, sync::Arc, time::Instant};

/// How long a worker runs before it offers its CPU to other threads. It is shorter than the kernel's time slice, so
/// that a worker that shares its CPU loses it between tasks, when nobody has to wait, and not within one.
pub(crate) const BURST_NS: u64 = 1_000_000;
/// How long an idle worker spins before it parks: enough to bridge a caller's work between two runs.
pub(crate) const SPIN_NS: u64 = if MODELLED { 0 } else { 1_000_000 };
/// How long an idle worker spins before it yields, when another worker has the same CPU and may hold a task.
const CROWDED_SPIN_NS: u64 = 50_000;
/// Tasks so short that reading the clock would show in their cost are timed this many at once.
const STRIDE: u32 = 16;
const SHORT_TASK_NS: u64 = 1_000;

thread_local! {
    /// The address of the pool whose tasks this thread is running.
    static SERVING: Cell<usize> = const { Cell::new(0) };
}

/// What an executor's threads share. Thread `w` is worker `w`'s own; the last thread is whoever calls `run`.
pub(super) struct Pool {
    pub(super) seating: Arc<Seating>,
    pub(super) pinned: bool,
    pub(super) adaptive: bool,
    pub(super) dormitory: Dormitory,
    pub(super) gauges: Box<[CachePadded<Gauge>]>,
    /// The worker whose place the caller takes. That worker's own thread stays parked.
    pub(super) callers_seat: AtomicUsize,
    pub(super) closing: AtomicBool,
    stage: Mutex<Option<Arc<Stage>>>,
    /// The address of `stage`, so that running the same job again takes no lock.
    stage_address: AtomicUsize,
    origin: Instant,
}

impl Pool {
    pub(super) fn new(seating: Arc<Seating>, pinned: bool, adaptive: bool, parkers: &[Parker]) -> Self {
        Self {
            seating,
            pinned,
            adaptive,
            dormitory: Dormitory::new(parkers),
            gauges: parkers.iter().map(|_| CachePadded::default()).collect(),
            callers_seat: AtomicUsize::new(0),
            closing: AtomicBool::new(false),
            stage: Mutex::new(None),
            stage_address: AtomicUsize::new(0),
            origin: Instant::now(),
        }
    }

    pub(super) fn now(&self) -> u64 {
        if MODELLED { 0 } else { self.origin.elapsed().as_nanos() as u64 }
    }

    pub(super) fn caller(&self) -> usize {
        self.seating.workers()
    }

    /// Makes `stage` the one that workers watch.
    pub(super) fn show(&self, stage: &Arc<Stage>) {
        if !self.is_showing(Some(stage)) {
            let mut shown = patiently(|| self.stage.try_lock());
            *shown = Some(stage.clone());
            self.stage_address.store(Arc::as_ptr(stage).addr(), Release);
        }
    }

    fn is_showing(&self, stage: Option<&Arc<Stage>>) -> bool {
        self.stage_address.load(Acquire) == stage.map_or(0, |stage| Arc::as_ptr(stage).addr())
    }

    pub(super) fn is_served_by_this_thread(&self) -> bool {
        SERVING.with(Cell::get) == ptr::from_ref(self).addr()
    }

    /// Calls `serve` with this thread marked as one of the pool's.
    pub(super) fn enlist(&self, serve: impl FnOnce()) {
        let outer = SERVING.with(|serving| serving.replace(ptr::from_ref(self).addr()));
        serve();
        SERVING.with(|serving| serving.set(outer));
    }

    /// Brings the calling thread, which is never pinned, onto a CPU of `worker`'s. Says whether it is there.
    pub(super) fn move_caller_to(&self, worker: usize) -> bool {
        let mask = &self.seating.masks[worker];
        os::current_cpu().is_some_and(|cpu| mask.contains(&cpu) || os::move_to(mask))
    }
}

/// One thread's private state.
pub(super) struct Worker {
    pool: Arc<Pool>,
    thread: usize,
    parker: Parker,
    /// The worker index that it runs tasks under.
    seat: usize,
    crowded: bool,
    pace: Pace,
    /// When it last got its CPU back.
    burst_start: u64,
    /// When it last had something to do.
    idle_since: u64,
    /// Whether it has announced that it will park.
    drowsy: bool,
}

impl Worker {
    pub(super) fn new(pool: Arc<Pool>, thread: usize, parker: Parker) -> Self {
        let pace = Pace::default();
        let mut worker =
            Self { pool, thread, parker, seat: 0, crowded: false, pace, burst_start: 0, idle_since: 0, drowsy: false };
        worker.sit(thread % worker.pool.caller());
        worker
    }

    pub(super) fn sit(&mut self, seat: usize) {
        self.seat = seat;
        self.crowded = self.pool.seating.is_crowded(seat);
    }

    /// The life of a worker's own thread.
    pub(super) fn help(&mut self) {
        let mut stage: Option<Arc<Stage>> = None;
        while !self.pool.closing.load(Acquire) {
            if self.is_displaced() {
                self.get_up();
                self.park();
            } else if !self.pool.is_showing(stage.as_ref()) {
                stage = patiently(|| self.pool.stage.try_lock()).clone();
            } else if let Some(stage) = stage.as_deref().filter(|stage| stage.board.is_running()) {
                match stage.board.try_dispatcher(self.seat) {
                    Some(dispatcher) => self.serve(stage, dispatcher, None),
                    // The caller has just taken this seat.
                    None => thread::yield_now(),
                }
            } else if self.drowsy {
                self.park();
            } else {
                self.idle(self.pool.now(), 0);
            }
        }
    }

    /// The caller's part: starts a run, and works on it until it has finished.
    pub(super) fn lead(&mut self, stage: &Stage, now: u64) {
        self.idle_since = now;
        let mut dispatcher = stage.board.dispatcher(self.seat);
        let first = dispatcher.start();
        self.announce(&mut dispatcher);
        self.serve(stage, dispatcher, first);
        while stage.board.is_running() {
            self.serve(stage, stage.board.dispatcher(self.seat), None);
        }
        self.get_up();
    }

    /// Works until the run ends, or until it has parked or yielded once. It leaves the board before either, so that
    /// homes can move and its seat can change hands while it is away.
    fn serve(&mut self, stage: &Stage, mut dispatcher: Dispatcher<'_>, mut held: Option<Claim>) {
        let mut now = self.pool.now();
        while held.is_some() || (stage.board.is_running() && !self.is_displaced()) {
            let Some(claim) = held.take().or_else(|| dispatcher.claim(now, self.pace)) else {
                now = self.pool.now();
                if self.drowsy {
                    drop(dispatcher);
                    return self.park();
                }
                if self.should_yield(now, CROWDED_SPIN_NS) {
                    drop(dispatcher);
                    return self.idle(now, CROWDED_SPIN_NS);
                }
                self.spin(now);
                continue;
            };
            self.get_up();
            let carry_on = self.work(stage, &mut dispatcher, claim);
            now = self.idle_since;
            if !carry_on {
                drop(dispatcher);
                return self.yield_cpu(now);
            }
        }
    }

    /// Runs tasks for as long as there are any to hand. Returns false if it stopped because its burst was over.
    fn work(&mut self, stage: &Stage, dispatcher: &mut Dispatcher<'_>, first: Claim) -> bool {
        let mut lap = Lap::starting(self.pool.now());
        let (mut held, mut carry_on) = (Some(first), true);
        while let Some(claim) = held {
            let slot = &stage.board.schedule.slots[claim.slot as usize];
            self.execute(stage, &claim);
            if lap.count(slot.cost, slot.comparable) {
                carry_on = self.end_lap(&mut lap);
            }
            held = dispatcher.complete(claim, carry_on);
            self.announce(dispatcher);
            if held.is_none() && carry_on && !self.is_displaced() {
                held = dispatcher.claim(lap.start, self.pace);
            }
        }
        self.idle_since = lap.start;
        carry_on
    }

    fn execute(&self, stage: &Stage, claim: &Claim) {
        // SAFETY: every claim comes from the dispatcher that `help` or `lead` took from this stage's board.
        let (run, schedule) = (unsafe { stage.run(claim) }, &stage.board.schedule);
        let slot = &schedule.slots[claim.slot as usize];
        let Some(spans) = run.spans else { return run.execute(schedule.tasks_in(slot), self.seat) };
        for (&task, span) in schedule.tasks_in(slot).iter().zip(&spans[slot.tasks.start as usize..]) {
            let start_ns = self.pool.now().saturating_sub(run.start_ns);
            run.execute(&[task], self.seat);
            let end_ns = self.pool.now().saturating_sub(run.start_ns);
            *span.lock() = Some(TaskSpan { task, worker: self.seat, start_ns, end_ns, victim: claim.victim });
        }
    }

    /// Records the tasks just run. Returns whether as much again would still fit in this burst.
    fn end_lap(&mut self, lap: &mut Lap) -> bool {
        let now = self.pool.now();
        let ns = now - lap.start;
        if lap.comparable && lap.cost > 0 {
            self.pool.gauges[self.thread].add_work(lap.cost, self.pace.observe(lap.cost, ns));
        }
        let short = ns < SHORT_TASK_NS * u64::from(lap.tasks);
        *lap = Lap { budget: if short { lap.cost.saturating_mul(2).max(1) } else { 0 }, ..Lap::starting(now) };
        !self.is_burst_over(now + ns)
    }

    fn announce(&self, dispatcher: &mut Dispatcher<'_>) {
        let news = dispatcher.take_news();
        let caller = self.pool.caller();
        if news.posted {
            self.pool.dormitory.wake(0..=caller);
        } else if news.finished && self.thread != caller {
            self.pool.dormitory.wake(caller..=caller);
        }
    }

    fn is_displaced(&self) -> bool {
        self.pool.callers_seat.load(Relaxed) == self.thread
    }

    fn is_burst_over(&self, now: u64) -> bool {
        self.pool.adaptive && now - self.burst_start > BURST_NS
    }

    fn should_yield(&self, now: u64, crowded_spin_ns: u64) -> bool {
        let crowded_spin_ns = if self.pool.adaptive { crowded_spin_ns } else { 0 };
        self.is_burst_over(now) || (self.crowded && now - self.idle_since >= crowded_spin_ns)
    }

    /// Passes a moment with nothing to do.
    fn idle(&mut self, now: u64, crowded_spin_ns: u64) {
        if self.should_yield(now, crowded_spin_ns) {
            self.yield_cpu(now);
        }
        self.spin(now.max(self.burst_start));
    }

    fn spin(&mut self, now: u64) {
        if now >= self.idle_since + SPIN_NS {
            self.pool.dormitory.lie_down(self.thread);
            self.drowsy = true;
        }
        std::hint::spin_loop();
    }

    /// Lets any other thread that wants this CPU have it. On a free CPU that takes about a microsecond.
    fn yield_cpu(&mut self, now: u64) {
        let yielded = &self.pool.gauges[self.thread].yielded;
        yielded.start(now);
        thread::yield_now();
        self.burst_start = self.pool.now();
        yielded.stop(self.burst_start);
        // Time away is not time spent spinning.
        self.idle_since += self.burst_start - now;
        self.return_to_seat();
    }

    fn park(&mut self) {
        let parked = &self.pool.gauges[self.thread].parked;
        parked.start(self.pool.now());
        self.parker.park();
        let now = self.pool.now();
        parked.stop(now);
        (self.burst_start, self.idle_since) = (now, now);
        self.get_up();
        self.return_to_seat();
    }

    /// The kernel may have moved the caller onto another worker's CPU.
    fn return_to_seat(&self) {
        if self.pool.pinned && self.thread == self.pool.caller() {
            self.pool.move_caller_to(self.seat);
        }
    }

    fn get_up(&mut self) {
        if std::mem::take(&mut self.drowsy) {
            self.pool.dormitory.get_up(self.thread);
        }
    }
}

/// The tasks run since the clock was last read: one, unless they are very short.
struct Lap {
    start: u64,
    tasks: u32,
    cost: u64,
    comparable: bool,
    /// The cost at which it ends.
    budget: u64,
}

impl Lap {
    fn starting(start: u64) -> Self {
        Self { start, tasks: 0, cost: 0, comparable: true, budget: 0 }
    }

    /// Adds a task, and says whether the lap is over.
    fn count(&mut self, cost: u64, comparable: bool) -> bool {
        self.tasks += 1;
        self.cost = self.cost.saturating_add(cost);
        self.comparable &= comparable;
        self.cost >= self.budget || self.tasks == STRIDE
    }
}
