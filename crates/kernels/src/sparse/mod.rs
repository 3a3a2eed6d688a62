//! Matmul with weights that are held by input column, so that a column whose input is zero is not read.
//!
//! A matrix keeps its file's codes and scales, and only their order changes. A few tokens each [`sweep`] down their
//! own columns; more share [`slices`] of all of them. A block's sum is an exact integer either way, and the blocks'
//! sums are added in one order, so a result does not depend on the tile or on the other tokens.

mod codes;
mod convert;
mod floats;
mod layout;
mod passes;
mod slices;
mod sweep;
mod token;

use std::marker::PhantomData;
use std::ops::Range;

use codes::{Code, Width};
pub use layout::ColumnLayout;
use layout::{CHUNK_ROWS, Element, Form};

use crate::view::assert_shape;
use crate::{Isa, Rows, RowsMut};

/// A product's inputs are cut into this many runs, whose sums are added pairwise. Tasks can share them out (split-K).
pub const INPUT_SPLITS: usize = 8;

/// With at most this many tokens, each multiplies just its own columns. For more it pays to unpack them all once.
pub const SPARSE_TOKENS: usize = 16;

/// The most tokens that run against one slice.
const SLICE_TOKENS: usize = 256;

/// The columns of a slice.
const SLICE_COLS: usize = 256;

/// The sums that wait for their partners while a product's splits are added, at most.
const LEVELS: usize = INPUT_SPLITS.ilog2() as usize;

/// A matrix that is held by input column.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    layout: ColumnLayout,
    scales: &'a [u8],
    places: Places<'a>,
}

#[derive(Clone, Copy)]
enum Places<'a> {
    Together(&'a [u8]),
    Scattered(&'a dyn ScatteredColumns),
}

/// The columns of a matrix, where they lie apart, as in a cache.
pub trait ScatteredColumns {
    /// The bytes of a column. There may be none if its input is zero for every token.
    fn column(&self, index: usize) -> Option<&[u8]>;
}

impl<'a> Columns<'a> {
    /// Views bytes that [`ColumnLayout::pack`] wrote. They are read fastest when aligned to 64 bytes.
    ///
    /// # Panics
    /// If `bytes` is not of the layout's [size](ColumnLayout::bytes).
    pub fn new(layout: ColumnLayout, bytes: &'a [u8]) -> Self {
        assert_eq!(bytes.len(), layout.bytes(), "the bytes are not such a matrix");
        let (scales, columns) = bytes.split_at(layout.scale_bytes());
        Self { layout, scales, places: Places::Together(columns) }
    }

    /// A matrix whose columns lie apart from its scales.
    ///
    /// # Panics
    /// If `scales` is not of their [size](ColumnLayout::scale_bytes).
    pub fn scattered(layout: ColumnLayout, scales: &'a [u8], columns: &'a dyn ScatteredColumns) -> Self {
        assert_eq!(scales.len(), layout.scale_bytes(), "the scales are not those of such a matrix");
        Self { layout, scales, places: Places::Scattered(columns) }
    }

    /// The start of a column, which is readable for [`ColumnLayout::column_bytes`].
    #[inline(always)]
    fn column(&self, index: usize) -> Option<*const u8> {
        let len = self.layout.column_bytes();
        match self.places {
            Places::Together(all) => Some(all[index * len..][..len].as_ptr()),
            Places::Scattered(all) => Some(all.column(index)?[..len].as_ptr()),
        }
    }

    #[inline(always)]
    fn needed_column(&self, index: usize) -> *const u8 {
        self.column(index).expect("a column whose input is not zero is missing")
    }

    /// The byte at `offset` of a column, or zeros in place of an absent one's. The codes of a chunk can be read from it.
    #[inline(always)]
    fn part_of_column(&self, index: usize, offset: usize) -> *const u8 {
        static ZEROS: [u8; 512] = [0; _];
        match self.column(index) {
            Some(column) => column.wrapping_add(offset),
            None => ZEROS.as_ptr(),
        }
    }
}

impl std::fmt::Debug for Columns<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Columns").field("layout", &self.layout).finish_non_exhaustive()
    }
}

/// The part of a product that some of its columns give. The drivers' unchecked reads rest on its shapes: `cols` is whole
/// blocks of the matrix and of `input`, and `out` has a row for each of `input`'s, of features that start at `first`.
struct Operands<'a> {
    weights: Columns<'a>,
    cols: Range<usize>,
    /// A multiple of [`CHUNK_ROWS`]. Several tokens take one chunk at a time.
    first: usize,
    input: Rows<'a, u8>,
    out: RowsMut<'a, f32>,
    /// Room for one token's integer sums.
    sums: &'a mut [i32],
}

/// `out = input · weightsᵀ`, for the output features from `first` on, and over the inputs of `splits`. Those are all the
/// [`INPUT_SPLITS`], or a half, quarter or eighth of them, whose results [`sum_parts`] then adds with the same bits.
///
/// `input` holds a row for each token, stored as the weights' [`activation_type`](crate::DType::activation_type).
///
/// # Panics
/// If the shapes do not fit, `first` is no multiple of [`ColumnLayout::GRANULE`], `splits` is no such part, `scratch` is
/// shorter than [`ColumnLayout::scratch_len`], or `input` is misaligned.
pub fn sparse_matmul(
    isa: Isa,
    weights: Columns<'_>,
    (first, splits): (usize, Range<usize>),
    input: Rows<'_, u8>,
    mut out: RowsMut<'_, f32>,
    scratch: &mut [f32],
) {
    let (layout, tokens, features) = (weights.layout, out.rows(), out.cols());
    assert_shape((input.rows(), input.cols()), (tokens, layout.dtype().activation_type().row_bytes(layout.cols())));
    let fits = first.checked_add(features).is_some_and(|end| end <= layout.rows());
    assert!(first.is_multiple_of(ColumnLayout::GRANULE) && fits, "bad features");
    let is_part = splits.len().is_power_of_two() && splits.start.is_multiple_of(splits.len());
    assert!(is_part && splits.end <= INPUT_SPLITS, "bad splits");

    let (height, width) = if tokens <= SPARSE_TOKENS { (1, features.max(1)) } else { (SLICE_TOKENS, CHUNK_ROWS) };
    let (sums, waiting) = scratch[..layout.scratch_len()].split_at_mut(layout.sums_len());
    for start in (0..features).step_by(width) {
        for token in (0..tokens).step_by(SLICE_TOKENS) {
            let rows = token..tokens.min(token + SLICE_TOKENS);
            let (first, input) = (first + start, input.slice(rows.clone(), 0..input.cols()));
            let out = out.slice(rows, start..features.min(start + width));
            // A few tokens take turns within each split, whose columns the later ones then find in the cache.
            add_pairwise(splits.clone(), out, waiting, &mut |split, mut out| {
                for rows in (0..out.rows()).step_by(height).map(|row| row..input.rows().min(row + height)) {
                    let (input, out) = (input.slice(rows.clone(), 0..input.cols()), out.slice(rows, 0..out.cols()));
                    let (cols, sums) = (layout.split(split), bytemuck::cast_slice_mut(sums));
                    multiply(isa, Operands { weights, cols, first, input, out, sums });
                }
            });
        }
    }
}

/// Adds up the results of [`sparse_matmul`] for `parts` equal parts of the splits, which lie `stride` apart in `input`.
///
/// # Panics
/// If the shapes do not fit, or `parts` does not divide [`INPUT_SPLITS`].
pub fn sum_parts(parts: usize, stride: usize, input: Rows<'_, f32>, mut out: RowsMut<'_, f32>) {
    const RUN: usize = 256;
    assert!(INPUT_SPLITS.is_multiple_of(parts) && input.rows() == out.rows(), "the operands' shapes do not fit");
    let (width, mut waiting) = (out.cols(), [0.0; LEVELS * RUN]);
    for row in 0..out.rows() {
        for start in (0..width).step_by(RUN) {
            let out = out.slice(row..row + 1, start..width.min(start + RUN));
            add_pairwise(0..parts, out, &mut waiting, &mut |part, mut out| {
                let out = out.row(0);
                out.copy_from_slice(&input.row(row)[part * stride + start..][..out.len()]);
            });
        }
    }
}

/// Sets `out` to the sum of what `fill` writes for each of `terms`, as a balanced tree.
fn add_pairwise(
    terms: Range<usize>,
    mut out: RowsMut<'_, f32>,
    waiting: &mut [f32],
    fill: &mut dyn FnMut(usize, RowsMut<'_, f32>),
) {
    if terms.len() == 1 {
        return fill(terms.start, out);
    }
    let (middle, rows, cols) = (terms.start + terms.len() / 2, out.rows(), out.cols());
    add_pairwise(terms.start..middle, out.slice(0..rows, 0..cols), waiting, fill);
    let (right, waiting) = waiting.split_at_mut(rows * cols);
    add_pairwise(middle..terms.end, RowsMut::new(right, cols), waiting, fill);
    for (row, right) in right.chunks_exact(cols).enumerate() {
        out.row(row).iter_mut().zip(right).for_each(|(sum, term)| *sum += term);
    }
}

fn multiply(isa: Isa, mut operands: Operands<'_>) {
    fn with<C: Code>(isa: Isa, form: Form, operands: Operands<'_>) {
        if operands.input.rows() == 1 {
            isa.run(sweep::Sweep::<C>(form, operands, PhantomData));
        } else {
            isa.run_dot(slices::Slices::<C>(form, operands, PhantomData));
        }
    }

    (0..operands.out.rows()).for_each(|row| operands.out.row(row).fill(0.0));
    let Element::Code(form) = operands.weights.layout.element else { return isa.run(floats::Multiply(operands)) };
    match form.width {
        Width::Three => with::<codes::Three>(isa, form, operands),
        Width::Four => with::<codes::Four>(isa, form, operands),
        Width::Five => with::<codes::Five>(isa, form, operands),
        Width::Six => with::<codes::Six>(isa, form, operands),
        Width::Eight => with::<codes::Eight>(isa, form, operands),
    }
}
