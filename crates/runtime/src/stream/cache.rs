//! The memory of streamed weights, and the threads that read and repack into it.
//!
//! Invariant: a slot is written only between its unit's placing and its last piece, when the unit has no address, and
//! is read only through the address of a pinned unit. The lock is never held during a read.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
// Unlike parking_lot's, these never allocate on Linux.
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use corewise_exec::{Executor, Resumer};
use corewise_graph::WeightInfo;
use corewise_kernels::Packed;

use super::slots::Slots;
use super::{Geometry, MatrixReader, RUN_BYTES, Split, Streaming, readers};
use crate::mapping::Mapping;
use crate::weights::{SHORT_READ, problem};
use crate::{Error, Weights};

/// The address of a unit that is not in the cache, or not yet whole.
const ABSENT: usize = usize::MAX;

/// Columns that lie at most this many bytes apart share a read, since a request costs about as much as reading them.
const GAP_BYTES: usize = 16 << 10;

/// The most columns that share a read.
const RUN_COLUMNS: usize = 64;

const READER_STACK_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Matrix {
    pub(super) info: WeightInfo,
    pub(super) geometry: Geometry,
    /// The number of its first unit among all.
    pub(super) first_unit: usize,
    reader: Box<dyn MatrixReader>,
}

/// Some rows of a unit, counted from its first, that are to be read into the slot at `offset`.
#[derive(Clone, Debug, Default)]
struct Read {
    matrix: usize,
    unit: usize,
    offset: usize,
    rows: Range<usize>,
}

/// A suspended task, and the last thing that it lacked.
#[derive(Debug)]
pub(super) struct Waiter {
    /// The place in the step's order of the demand for `unit`.
    pub(super) demand: usize,
    pub(super) unit: usize,
    pub(super) _resumer: Resumer,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) slots: Slots,
    pub(super) waiters: Vec<Waiter>,
    /// The step's first failure.
    pub(super) error: Option<Error>,
    pub(super) needed_bytes: u64,
    read_bytes: u64,
    /// In the order in which they are needed. It has room for every slot.
    queue: VecDeque<Read>,
    /// By unit, the rows that it lacks while it is being read.
    missing_rows: Vec<usize>,
    /// The pieces that threads have in hand.
    reading: usize,
    closing: bool,
}

#[derive(Debug)]
pub(super) struct Cache {
    /// The slots, and then a buffer for each reader.
    memory: Mapping,
    pub(super) matrices: Vec<Matrix>,
    /// For each size of unit, its slots.
    pub(super) capacity: BTreeMap<usize, usize>,
    /// By unit, its offset in `memory`. They change only under the lock.
    addresses: Box<[AtomicUsize]>,
    /// How many of the step's demands have their units pinned. It changes only under the lock.
    pub(super) granted: AtomicUsize,
    pub(super) failed: AtomicBool,
    state: Mutex<State>,
    has_reads: Condvar,
    is_idle: Condvar,
    /// That of the cache-aware mode.
    pub(super) strength: Option<f32>,
    /// Held throughout a step, since runtimes on different executors may share weights.
    pub(super) turn: Mutex<()>,
}

/// A cache with its threads, which end when this is dropped.
#[derive(Debug)]
pub(crate) struct Stream {
    pub(super) cache: Arc<Cache>,
    /// The weights that could be streamed but stay in memory, in ascending order.
    pub(super) kept: Vec<usize>,
    sizes: Streaming,
    readers: Vec<JoinHandle<()>>,
}

impl Stream {
    /// The other weights take `resident` bytes. The cache takes memory only as it fills.
    pub(crate) fn start(split: Split, resident: usize, executor: &Executor) -> Result<Self, Error> {
        let Split { weights, streamed, kept, slots: capacity, strength } = split;
        let (mut matrices, mut unit_sizes) = (Vec::new(), Vec::new());
        for matrix in streamed {
            let (info, geometry) = (weights[matrix.tensor].clone(), matrix.geometry);
            let reader = matrix.reader.expect("the columns have been spilled");
            matrices.push(Matrix { info, geometry, first_unit: unit_sizes.len(), reader });
            unit_sizes.resize(unit_sizes.len() + geometry.units, geometry.slot_bytes);
        }
        let slots = Slots::new(capacity.clone().into_iter(), unit_sizes.iter().copied());
        let buffer_bytes = matrices.iter().map(|matrix| matrix.geometry.buffer_bytes).max().unwrap_or(0);
        let total = Weights::size(&weights);
        let (buffers, threads) = (slots.free_bytes(), readers(total));
        let memory = Mapping::with_huge_pages("the cache of weights", buffers + threads * buffer_bytes)?;
        // Any worker may meet any slot.
        executor.interleave(memory.span(0, memory.len()));
        let [total, resident, cache] = [total, resident, memory.len()].map(|bytes| bytes as u64);
        let state = State {
            slots,
            waiters: Vec::new(),
            error: None,
            needed_bytes: 0,
            read_bytes: 0,
            queue: VecDeque::with_capacity(capacity.values().sum()),
            missing_rows: vec![0; unit_sizes.len()],
            reading: 0,
            closing: false,
        };
        let sizes = Streaming { total, resident, cache, ..Streaming::default() };
        let cache = Cache {
            memory,
            matrices,
            capacity,
            addresses: unit_sizes.iter().map(|_| AtomicUsize::new(ABSENT)).collect(),
            granted: AtomicUsize::new(0),
            failed: AtomicBool::new(false),
            state: Mutex::new(state),
            has_reads: Condvar::new(),
            is_idle: Condvar::new(),
            strength,
            turn: Mutex::new(()),
        };
        let mut this = Self { cache: Arc::new(cache), kept, sizes, readers: Vec::new() };
        for index in 0..threads {
            let cache = this.cache.clone();
            let thread = thread::Builder::new().name(format!("corewise-read-{index}")).stack_size(READER_STACK_BYTES);
            let spawned = thread.spawn(move || {
                // SAFETY: the buffers lie after the slots, and this one is only this thread's.
                cache.serve(unsafe { &mut *cache.memory.span(buffers + index * buffer_bytes, buffer_bytes) });
            });
            this.readers.push(spawned.map_err(Error::Thread)?);
        }
        Ok(this)
    }

    pub(crate) fn stats(&self) -> Streaming {
        let state = self.cache.lock();
        let unfilled = state.slots.free_bytes() as u64;
        Streaming { unfilled, needed: state.needed_bytes, read: state.read_bytes, ..self.sizes }
    }

    /// Some `rows` of a matrix, which lie in one unit.
    ///
    /// # Safety
    /// That unit is pinned for as long as the result is used.
    pub(crate) unsafe fn rows(&self, matrix: usize, rows: Range<usize>) -> Packed<'_> {
        let Matrix { info, geometry: Geometry { unit_rows, .. }, first_unit, .. } = &self.cache.matrices[matrix];
        let (unit, start) = (first_unit + rows.start / unit_rows, rows.start % unit_rows);
        let (offset, len) = (self.cache.addresses[unit].load(Acquire), Packed::size(info.dtype, *unit_rows, info.cols));
        // SAFETY: `span` refuses `ABSENT`. A unit with an address has been read, and nobody writes a pinned one's slot.
        let bytes = unsafe { &*self.cache.memory.span(offset, len) };
        Packed::new(info.dtype, *unit_rows, info.cols, bytes).slice(start..start + rows.len())
    }

    /// Reads and packs a whole matrix on this thread, piece by piece, past the cache.
    pub(crate) fn read_whole(&self, matrix: usize, consume: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        let matrix @ Matrix { geometry, .. } = &self.cache.matrices[matrix];
        let mut buffer = vec![0; geometry.buffer_bytes];
        if geometry.by_column {
            let run = (RUN_BYTES / geometry.slot_bytes).max(1);
            for first in (0..geometry.units).step_by(run) {
                consume(matrix.read_columns(first..geometry.units.min(first + run), &mut buffer)?);
            }
            return Ok(());
        }
        let mut packed = vec![0; matrix.packed(geometry.piece_rows)];
        for unit in 0..geometry.units {
            for start in (0..geometry.unit_rows).step_by(geometry.piece_rows) {
                let rows = start..geometry.unit_rows.min(start + geometry.piece_rows);
                let packed = &mut packed[..matrix.packed(rows.len())];
                matrix.read(unit, rows, &mut buffer, packed)?;
                consume(packed);
            }
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.cache.lock().closing = true;
        self.cache.has_reads.notify_all();
        // Readers catch their sources' panics, so there is no failure to pass on.
        self.readers.drain(..).for_each(|reader| _ = reader.join());
    }
}

impl Matrix {
    /// The stored size of one unit.
    pub(super) fn unit_bytes(&self) -> u64 {
        let Geometry { by_column, slot_bytes, unit_rows, .. } = self.geometry;
        (if by_column { slot_bytes } else { unit_rows * self.info.row_bytes() }) as u64
    }

    fn packed(&self, rows: usize) -> usize {
        Packed::size(self.info.dtype, rows, self.info.cols)
    }

    /// Packs into `out` some `rows` of its unit number `unit`.
    fn read(&self, unit: usize, rows: Range<usize>, buffer: &mut [u8], out: &mut [u8]) -> Result<(), Error> {
        let Self { info, geometry, .. } = self;
        let [start, end] = [rows.start, rows.end].map(|row| (unit * geometry.unit_rows + row) * info.row_bytes());
        Packed::pack(info.dtype, info.cols, self.read_bytes(start..end, buffer)?, out);
        Ok(())
    }

    fn read_columns<'a>(&self, columns: Range<usize>, buffer: &'a mut [u8]) -> Result<&'a [u8], Error> {
        self.read_bytes(columns.start * self.geometry.slot_bytes..columns.end * self.geometry.slot_bytes, buffer)
    }

    /// Reads from a source that is not trusted to deliver.
    fn read_bytes<'a>(&self, bytes: Range<usize>, buffer: &'a mut [u8]) -> Result<&'a [u8], Error> {
        let stored = self.reader.read(bytes.clone(), buffer).map_err(|why| problem(&self.info, &why.to_string()))?;
        if stored.len() == bytes.len() { Ok(stored) } else { Err(problem(&self.info, SHORT_READ)) }
    }
}

impl Cache {
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a task may use `unit` for this demand. Once it may, it may until its stage has finished.
    pub(super) fn is_ready(&self, demand: usize, unit: usize) -> bool {
        // In this order: before the grant, an address may be that of a unit which is about to be evicted.
        demand < self.granted.load(Acquire) && self.addresses[unit].load(Acquire) != ABSENT
    }

    /// The slot of a unit that [is ready](Self::is_ready).
    ///
    /// # Safety
    /// The unit is pinned for as long as the result is used.
    pub(super) unsafe fn slot(&self, matrix: usize, unit: usize) -> &[u8] {
        // SAFETY: `span` refuses `ABSENT`. A unit with an address has been read, and nobody writes a pinned one's slot.
        unsafe { &*self.memory.span(self.addresses[unit].load(Acquire), self.matrices[matrix].geometry.slot_bytes) }
    }

    /// Has a pinned unit read, unless it is in the cache or on its way.
    pub(super) fn fetch(&self, state: &mut State, matrix: usize, unit: usize) {
        let Some((offset, evicted)) = state.slots.place(unit) else { return };
        evicted.into_iter().for_each(|unit| self.addresses[unit].store(ABSENT, Relaxed));
        let rows = self.matrices[matrix].geometry.unit_rows;
        state.missing_rows[unit] = rows;
        state.read_bytes += self.matrices[matrix].unit_bytes();
        state.queue.push_back(Read { matrix, unit, offset, rows: 0..rows });
    }

    /// Resumes the tasks that need wait no longer, and sets a reader to work if there is any. That one wakes the next.
    pub(super) fn notify(&self, mut state: MutexGuard<'_, State>) {
        self.resume(&mut state);
        let has_reads = !state.queue.is_empty();
        drop(state);
        if has_reads {
            self.has_reads.notify_one();
        }
    }

    fn resume(&self, state: &mut State) {
        state.waiters.retain(|waiter| !self.failed.load(Relaxed) && !self.is_ready(waiter.demand, waiter.unit));
    }

    /// Puts things right after a step that failed. It waits for the reads that are under way.
    pub(super) fn recover(&self) {
        let mut state = self.lock();
        state.queue.clear();
        state = self.is_idle.wait_while(state, |state| state.reading > 0).unwrap_or_else(PoisonError::into_inner);
        state.slots.recover(|unit| self.addresses[unit].load(Relaxed) != ABSENT);
        state.waiters.clear();
        state.error = None;
        self.failed.store(false, Relaxed);
    }

    /// The life of a reader.
    fn serve(&self, buffer: &mut [u8]) {
        let mut room: [Read; RUN_COLUMNS] = std::array::from_fn(|_| Read::default());
        while let Some(pieces) = self.next_pieces(&mut room) {
            let panicked = |_| Err(problem(&self.matrices[pieces[0].matrix].info, "its source panicked"));
            let outcome = catch_unwind(AssertUnwindSafe(|| self.read(pieces, buffer))).unwrap_or_else(panicked);

            let mut state = self.lock();
            state.reading -= 1;
            match outcome {
                Ok(()) => {
                    for Read { unit, offset, rows, .. } in pieces {
                        state.missing_rows[*unit] -= rows.len();
                        if state.missing_rows[*unit] == 0 {
                            self.addresses[*unit].store(*offset, Release);
                        }
                    }
                }
                Err(error) => {
                    state.error.get_or_insert(error);
                    state.queue.clear();
                    self.failed.store(true, Relaxed);
                }
            }
            self.resume(&mut state);
            if state.reading == 0 {
                self.is_idle.notify_all();
            }
        }
    }

    /// Fills the slots of what [`next_pieces`](Self::next_pieces) gave.
    fn read(&self, pieces: &[Read], buffer: &mut [u8]) -> Result<(), Error> {
        // SAFETY: a piece's unit is pinned and has no address, so no task reads its slot; pieces do not overlap; and the
        // slot goes to no other unit before `reading` has counted them off.
        let slot = |offset, len| unsafe { &mut *self.memory.span(offset, len) };
        let (first, matrix) = (&pieces[0], &self.matrices[pieces[0].matrix]);
        if !matrix.geometry.by_column {
            let out = slot(first.offset + matrix.packed(first.rows.start), matrix.packed(first.rows.len()));
            return matrix.read(first.unit - matrix.first_unit, first.rows.clone(), buffer, out);
        }
        let (len, end) = (matrix.geometry.slot_bytes, pieces[pieces.len() - 1].unit + 1);
        let columns = matrix.read_columns(first.unit - matrix.first_unit..end - matrix.first_unit, buffer)?;
        for piece in pieces {
            slot(piece.offset, len).copy_from_slice(&columns[(piece.unit - first.unit) * len..][..len]);
        }
        Ok(())
    }

    /// Waits for something to read, or for the end. That is one piece of a unit, or some nearby columns in rising order.
    fn next_pieces<'a>(&self, pieces: &'a mut [Read; RUN_COLUMNS]) -> Option<&'a [Read]> {
        let waited = self.has_reads.wait_while(self.lock(), |state| state.queue.is_empty() && !state.closing);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        let mut piece = state.queue.pop_front()?;
        let (matrix, first, geometry) = (piece.matrix, piece.unit, self.matrices[piece.matrix].geometry);
        let end = piece.rows.start + geometry.piece_rows;
        if end < piece.rows.end {
            state.queue.push_front(Read { rows: end..piece.rows.end, ..piece });
            piece.rows.end = end;
        }
        let mut len = 1;
        pieces[0] = piece;
        while geometry.by_column && len < RUN_COLUMNS {
            let after = pieces[len - 1].unit + 1;
            let near =
                after..(after + GAP_BYTES / geometry.slot_bytes + 1).min(first + RUN_BYTES / geometry.slot_bytes);
            let Some(next) = state.queue.pop_front_if(|next| next.matrix == matrix && near.contains(&next.unit)) else {
                break;
            };
            pieces[len] = next;
            len += 1;
        }
        state.reading += 1;
        let has_more = !state.queue.is_empty();
        drop(state);
        if has_more {
            self.has_reads.notify_one();
        }
        Some(&pieces[..len])
    }
}
