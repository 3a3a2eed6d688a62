//! Weights that do not fit in memory, and are read into a bounded cache as steps need them.
//!
//! What is cached is a *unit*: one expert of a matrix, one column of a pruned one, or the whole of a dense one. [`residency`] shares out a budget,
//! [`slots`] decides what to evict, [`cache`] has the threads that read, and [`step`] says what a step's tasks wait for.
//! A unit is packed exactly as a resident matrix is, so no budget changes a bit of any result, unless
//! the cache-aware mode lets what is cached sway a token's choices.

mod cache;
mod residency;
mod slots;
mod step;

use std::error::Error as StdError;
use std::ops::Range;

use corewise_graph::{Layout, WeightInfo};
use corewise_kernels::{PANEL_ROWS, Packed};

pub(crate) use cache::Stream;
pub use residency::Residency;
pub(crate) use residency::Split;
pub(crate) use step::{Order, StreamStep};

/// The threads that read and repack, for a model of this size. They mostly sleep, and a disk needs several reads under
/// way to reach its rate. Each has a buffer, which a small model's budget would feel.
fn readers(model_bytes: usize) -> usize {
    if model_bytes < 256 << 20 { 8 } else { 16 }
}

/// About how many stored bytes a thread reads at once.
const PIECE_BYTES: usize = 512 << 10;

/// The most bytes that one read of several columns spans.
const RUN_BYTES: usize = 128 << 10;

/// The stored bytes of a matrix that may be streamed.
pub trait MatrixReader: Send + Sync {
    /// Reads `bytes` of the matrix into any part of `buffer`, which is at least [`READ_SLACK`] longer, and returns that
    /// part. They are whole rows, of one expert if it has experts, or whole columns that were
    /// [spilled](crate::WeightSource::spill).
    ///
    /// It is called during steps, on several threads that are not workers. It may block, but should not allocate. An
    /// error fails the step.
    fn read<'a>(&self, bytes: Range<usize>, buffer: &'a mut [u8]) -> Result<&'a [u8], Box<dyn StdError + Send + Sync>>;
}

impl std::fmt::Debug for dyn MatrixReader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("MatrixReader")
    }
}

/// The spare bytes in a [`MatrixReader`]'s buffer, with which it can align a direct read.
pub const READ_SLACK: usize = 16 << 10;

/// How weights that are streamed are held, and what steps have needed of them since they were loaded. All are bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Streaming {
    /// The size of all the weights.
    pub total: u64,
    /// Those that stay in memory.
    pub resident: u64,
    /// The cache for the rest, with the buffers for reading.
    pub cache: u64,
    /// The part of the cache that has not been filled yet, and so takes no memory yet.
    pub unfilled: u64,
    /// What steps have needed of the experts, the pruned columns, or a dense model's layers, as stored. A step needs each at most once.
    pub needed: u64,
    /// How much of that had to be read.
    pub read: u64,
}

impl Streaming {
    /// The part of what was needed that was in memory, from 0 to 1, unless nothing was.
    pub fn hit_rate(&self) -> Option<f64> {
        (self.needed > 0).then(|| 1.0 - self.read as f64 / self.needed as f64)
    }

    /// The same, but counting only what has been needed and read after `earlier`.
    #[must_use]
    pub fn since(self, earlier: &Self) -> Self {
        Self {
            needed: self.needed.saturating_sub(earlier.needed),
            read: self.read.saturating_sub(earlier.read),
            ..self
        }
    }
}

/// How a matrix is cut into units, and a unit into the pieces in which it is read.
#[derive(Clone, Copy, Debug)]
struct Geometry {
    units: usize,
    unit_rows: usize,
    /// A unit's size in the cache. Units of one size are a *class*, and share slots.
    slot_bytes: usize,
    piece_rows: usize,
    buffer_bytes: usize,
    /// Whether units are columns. Each counts as one row, is read as it is held, and may share a read with its neighbours.
    by_column: bool,
}

impl Geometry {
    fn of(info: &WeightInfo) -> Self {
        if let Some(layout) = info.column_layout() {
            let (units, slot_bytes) = (layout.cols(), layout.column_bytes());
            let buffer_bytes = slot_bytes.max(RUN_BYTES) + READ_SLACK;
            return Self { units, unit_rows: 1, slot_bytes, piece_rows: 1, buffer_bytes, by_column: true };
        }
        let units = if let Layout::Experts(count) = info.layout { count } else { 1 };
        let unit_rows = info.rows.unwrap_or(1) / units;
        let pieces = (unit_rows * info.row_bytes()).div_ceil(PIECE_BYTES);
        let piece_rows = unit_rows.div_ceil(pieces).next_multiple_of(PANEL_ROWS);
        Self {
            units,
            unit_rows,
            slot_bytes: Packed::size(info.dtype, unit_rows, info.cols).next_multiple_of(64),
            piece_rows,
            buffer_bytes: (piece_rows * info.row_bytes() + READ_SLACK).next_multiple_of(64),
            by_column: false,
        }
    }
}
