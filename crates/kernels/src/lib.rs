//! Arithmetic on one tile, on one thread: weight formats, packing, matmul, attention, recurrences and norms.
//!
//! Nothing here starts a thread, and no kernel allocates, so they fit into any thread pool. Each takes an [`Isa`],
//! chosen at run time. On one ISA, an element of a result has the same bits however the work is cut into tiles.
//!
//! Operands of the wrong shape are a bug in the caller, and panic. Any bytes are valid weights, activations and pages.
//!
//! The elements of [`Rows`] and [`RowsMut`] are [`bytemuck::Pod`], so version 1 of that crate is part of the API.
#![allow(clippy::needless_range_loop, reason = "register tiles index several arrays by token and by panel")]

#[cfg(target_endian = "big")]
compile_error!("the weight formats are read as little-endian words");

mod attention;
mod convolution;
mod delta_rule;
mod dtype;
mod elementwise;
mod error;
mod format;
mod hadamard;
mod isa;
mod matmul;
#[cfg(feature = "models")]
mod models;
mod norm;
mod pack;
pub mod probe;
mod prune;
mod quantize;
mod rope;
mod simd;
mod sparse;
mod units;
mod view;

pub use attention::{
    AttentionSpec, KV_SPLITS, KvHalf, KvHead, KvSlots, KvType, Mask, PAGE_POSITIONS, Pages, Queries, RelativeBias,
    attention, attention_splits, bounds_bytes, key_bounds, merge_splits, query_similarity, select_pages,
    selection_scratch_len, tally_attention, tally_scratch_len,
};
pub use convolution::convolve;
pub use delta_rule::{DeltaTokens, STRIP_COLUMNS, Strip, StripMut, delta_rule};
pub use dtype::DType;
pub use elementwise::{Activation, Elementwise, elementwise};
pub use error::Error;
pub use hadamard::{MIN_HADAMARD, hadamard};
pub use isa::Isa;
pub use matmul::matmul;
pub use norm::{NormKind, norm, norm_without_gain};
pub use pack::{PANEL_ROWS, Packed};
pub use prune::prune;
pub use quantize::{ActivationType, quantize};
pub use rope::{RopePairs, partial_rope, rope, rope_angles};
pub use sparse::{ColumnLayout, Columns, INPUT_SPLITS, SPARSE_TOKENS, ScatteredColumns, sparse_matmul, sum_parts};
pub use view::{Rows, RowsMut, prefetch};

/// Changes whenever the bits of a result or the layout of a KV page do. Stored results are valid only for their version.
pub const VERSION: u32 = 2;
