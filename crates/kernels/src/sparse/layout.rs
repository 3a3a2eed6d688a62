//! Where the codes and scales of a matrix lie when it is held by column.
//!
//! The scales come first, block by block, and then the columns, each in one piece: only long runs of memory reach the
//! bandwidth. Both are cut into *chunks* of 64 rows, in which a row has one byte of a vector, or some bits of that byte.

use std::ops::Range;

use super::codes::Width;
use super::{INPUT_SPLITS, LEVELS, SLICE_TOKENS, SPARSE_TOKENS};
use crate::DType;
use crate::simd::{LANES, VECTOR_BYTES};

pub(super) const CHUNK_ROWS: usize = VECTOR_BYTES;

/// The panels of a chunk.
pub(super) const PANELS: usize = CHUNK_ROWS / LANES;

/// A quantised type. A weight is `d * scale * (code - zero) + dmin * min`. Blocks of 32 have no `scale` or `min`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Form {
    pub(super) width: Width,
    pub(super) block_len: usize,
    /// 0 or a power of two.
    pub(super) zero: u8,
    /// Whether it has `dmin`. It then has no `zero`.
    pub(super) has_min: bool,
}

impl Form {
    /// The sub-blocks that have a byte of scale. A block's scales are a vector for each of them and each chunk.
    #[inline(always)]
    pub(super) fn scaled_subs(self) -> usize {
        if self.block_len == 32 { 0 } else { self.block_len / self.width.sub_len() }
    }

    /// After the scales, each panel has its `d`, its `dmin`, and two vectors whose lanes hold four `min` each.
    #[inline(always)]
    pub(super) fn panel_bytes(self) -> usize {
        2 * LANES + if self.has_min { 2 * LANES + self.scaled_subs() * LANES } else { 0 }
    }

    #[inline(always)]
    pub(super) fn block_bytes(self, chunks: usize) -> usize {
        chunks * (self.scaled_subs() * VECTOR_BYTES + PANELS * self.panel_bytes())
    }

    /// From the start of a block to the scales of a sub-block and chunk.
    #[inline(always)]
    pub(super) fn scales_at(self, chunks: usize, sub: usize, chunk: usize) -> usize {
        (sub * chunks + chunk) * VECTOR_BYTES
    }

    /// From the start of a block to a panel's `d`.
    #[inline(always)]
    pub(super) fn panel_at(self, chunks: usize, panel: usize) -> usize {
        self.scales_at(chunks, self.scaled_subs(), 0) + panel * self.panel_bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Element {
    Float,
    Code(Form),
}

/// The sizes of a matrix that is held by input column. It holds the same weights as the file, in at most 4% more bytes
/// if its rows are a multiple of 512.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnLayout {
    dtype: DType,
    rows: usize,
    cols: usize,
    /// Whole periods of them.
    pub(super) chunks: usize,
    column_bytes: usize,
    pub(super) element: Element,
}

impl ColumnLayout {
    /// A tile's first output feature is a multiple of this.
    pub const GRANULE: usize = CHUNK_ROWS;

    /// A piece that is [packed](Self::pack) starts on a multiple of this many rows.
    pub const PIECE_ROWS: usize = 8 * CHUNK_ROWS;

    /// The layout for `rows` output and `cols` input features, unless `dtype` cannot be held by column. Those that can are
    /// the floats, Q3_K to Q6_K, and Q4_0 to Q8_0.
    ///
    /// # Panics
    /// If the matrix is empty or its size overflows, or `cols` is not whole blocks of `dtype`.
    pub fn new(dtype: DType, rows: usize, cols: usize) -> Option<Self> {
        assert!(rows > 0 && cols > 0 && cols.is_multiple_of(dtype.block_len()), "bad shape");
        // This exceeds every size and offset that is worked out from the shape.
        let padded = rows.checked_next_multiple_of(Self::PIECE_ROWS);
        let bound = padded.and_then(|rows| rows.checked_mul(cols.max(CHUNK_ROWS))?.checked_mul(8));
        assert!(bound.is_some(), "the matrix is too large");
        let code = |width, zero, has_min| Element::Code(Form { width, block_len: dtype.block_len(), zero, has_min });
        let element = match dtype {
            DType::F32 | DType::F16 | DType::BF16 => Element::Float,
            DType::Q3_K => code(Width::Three, 4, false),
            DType::Q4_0 => code(Width::Four, 8, false),
            DType::Q4_1 | DType::Q4_K => code(Width::Four, 0, true),
            DType::Q5_0 => code(Width::Five, 16, false),
            DType::Q5_1 | DType::Q5_K => code(Width::Five, 0, true),
            DType::Q6_K => code(Width::Six, 32, false),
            DType::Q8_0 => code(Width::Eight, 128, false),
            _ => return None,
        };
        let (period, bits) = match element {
            Element::Float => (1, 8 * dtype.block_bytes()),
            Element::Code(form) => (form.width.chunks(), form.width as usize),
        };
        let chunks = rows.div_ceil(CHUNK_ROWS).next_multiple_of(period);
        let column_bytes = chunks * CHUNK_ROWS * bits / 8;
        Some(Self { dtype, rows, cols, chunks, column_bytes, element })
    }

    /// How its elements are stored.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its output features.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Its input features.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The bytes of its scales, which come first, and which every product reads. It is a multiple of 64.
    pub fn scale_bytes(&self) -> usize {
        match self.element {
            Element::Float => 0,
            Element::Code(form) => self.cols / form.block_len * form.block_bytes(self.chunks),
        }
    }

    /// The bytes of each column. It is a multiple of 64.
    pub fn column_bytes(&self) -> usize {
        self.column_bytes
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.scale_bytes() + self.cols * self.column_bytes
    }

    /// The floats of scratch memory that a product needs.
    pub fn scratch_len(&self) -> usize {
        self.sums_len() + LEVELS * (SPARSE_TOKENS * self.rows).max(SLICE_TOKENS * CHUNK_ROWS)
    }

    /// The words in which one token gathers its integer sums: for each row an `i32`, and an `i16` for each plane.
    pub(super) fn sums_len(&self) -> usize {
        2 * self.chunks * CHUNK_ROWS
    }

    /// The columns of one of the [`INPUT_SPLITS`]. They are whole blocks, and may be none.
    pub(super) fn split(&self, index: usize) -> Range<usize> {
        let len = self.dtype.block_len();
        let edge = |index: usize| index * (self.cols / len) / INPUT_SPLITS * len;
        edge(index)..edge(index + 1)
    }
}
