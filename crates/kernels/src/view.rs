//! Strided views of a tile.
//!
//! Column tiles interleave in memory, so a slice over a tile's whole span would alias its neighbours. A view holds a
//! pointer and a stride instead, and lends out single rows.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

/// Rows of `T` to read.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a, T> {
    start: *const T,
    rows: usize,
    cols: usize,
    /// In bytes, which need not be a whole number of `T`.
    stride: usize,
    borrow: PhantomData<&'a [T]>,
}

/// Rows of `T` to write.
#[derive(Debug)]
pub struct RowsMut<'a, T> {
    view: Rows<'a, T>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it is a set of shared slices.
unsafe impl<T: Sync> Send for Rows<'_, T> {}
// SAFETY: it is a set of shared slices.
unsafe impl<T: Sync> Sync for Rows<'_, T> {}
// SAFETY: it is a set of exclusive slices.
unsafe impl<T: Send> Send for RowsMut<'_, T> {}

impl<'a, T: Pod> Rows<'a, T> {
    /// Views `data` as rows of `cols`.
    ///
    /// # Panics
    /// If `data` is not a whole number of rows.
    pub fn new(data: &'a [T], cols: usize) -> Self {
        let rows = whole_rows(data.len(), cols);
        // SAFETY: these rows are exactly `data`.
        unsafe { Self::from_raw(data.as_ptr(), rows, cols, cols * size_of::<T>()) }
    }

    /// Views `rows` rows of `cols` elements that start `stride` bytes apart.
    ///
    /// # Safety
    /// Each of the rows is aligned, initialised, in one allocation with `start`, and not written during `'a`.
    pub unsafe fn from_raw(start: *const T, rows: usize, cols: usize, stride: usize) -> Self {
        Self { start, rows, cols, stride, borrow: PhantomData }
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many elements each row has.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// One row.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline]
    pub fn row(&self, index: usize) -> &'a [T] {
        // SAFETY: the row exists, and the constructor's caller vouched for every row.
        unsafe { std::slice::from_raw_parts(self.row_start(index), self.cols) }
    }

    /// A rectangle of it.
    ///
    /// # Panics
    /// If the rectangle reaches outside.
    pub fn slice(&self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows, "rows {rows:?} are outside the view");
        assert!(cols.start <= cols.end && cols.end <= self.cols, "columns {cols:?} are outside the view");
        let start = self.start.wrapping_byte_add(rows.start * self.stride).wrapping_add(cols.start);
        Self { start, rows: rows.len(), cols: cols.len(), ..*self }
    }

    /// The same bytes as elements of another type.
    ///
    /// # Panics
    /// If the rows are not aligned for `U`, or not a whole number of them.
    pub fn cast<U: Pod>(self) -> Rows<'a, U> {
        let bytes = self.cols * size_of::<T>();
        let aligned = self.start.cast::<U>().is_aligned() && self.stride.is_multiple_of(align_of::<U>());
        assert!(aligned && bytes.is_multiple_of(size_of::<U>()), "the rows do not hold whole, aligned elements");
        // SAFETY: the same bytes, aligned as just checked, and any bytes are a valid `U`.
        unsafe { Rows::from_raw(self.start.cast(), self.rows, bytes / size_of::<U>(), self.stride) }
    }

    /// The bytes from one row to the next.
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    /// The start of a row. Unlike a pointer from [`row`](Self::row), it may be moved on to later rows.
    #[inline]
    pub(crate) fn row_start(&self, index: usize) -> *const T {
        assert!(index < self.rows, "the row is outside the view");
        self.start.wrapping_byte_add(index * self.stride)
    }
}

impl<'a, T: Pod> RowsMut<'a, T> {
    /// Views `data` as rows of `cols`.
    ///
    /// # Panics
    /// If `data` is not a whole number of rows.
    pub fn new(data: &'a mut [T], cols: usize) -> Self {
        let rows = whole_rows(data.len(), cols);
        // SAFETY: these rows are exactly `data`.
        unsafe { Self::from_raw(data.as_mut_ptr(), rows, cols, cols * size_of::<T>()) }
    }

    /// Views `rows` rows of `cols` elements that start `stride` bytes apart.
    ///
    /// # Safety
    /// The rows do not overlap. Each is aligned, initialised, in one allocation with `start`, and neither read nor
    /// written through any other pointer during `'a`.
    pub unsafe fn from_raw(start: *mut T, rows: usize, cols: usize, stride: usize) -> Self {
        Self::exclusive(Rows { start: start.cast_const(), rows, cols, stride, borrow: PhantomData })
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.view.rows
    }

    /// How many elements each row has.
    pub fn cols(&self) -> usize {
        self.view.cols
    }

    /// One row.
    ///
    /// # Panics
    /// If there is no such row.
    #[inline]
    pub fn row(&mut self, index: usize) -> &mut [T] {
        // SAFETY: the row exists, it is ours alone, and the slice borrows `self` exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.view.row_start(index).cast_mut(), self.view.cols) }
    }

    /// A rectangle of it.
    ///
    /// # Panics
    /// If the rectangle reaches outside.
    pub fn slice(&mut self, rows: Range<usize>, cols: Range<usize>) -> RowsMut<'_, T> {
        RowsMut::exclusive(self.view.slice(rows, cols))
    }

    /// Its columns before `col` and from `col` on, as views that two threads can write at once.
    ///
    /// # Panics
    /// If `col` is past its width.
    pub fn split_cols(self, col: usize) -> (Self, Self) {
        let Rows { rows, cols, .. } = self.view;
        (Self::exclusive(self.view.slice(0..rows, 0..col)), Self::exclusive(self.view.slice(0..rows, col..cols)))
    }

    /// The same bytes as elements of another type.
    ///
    /// # Panics
    /// If the rows are not aligned for `U`, or not a whole number of them.
    pub fn cast<U: Pod>(self) -> RowsMut<'a, U> {
        RowsMut::exclusive(self.view.cast())
    }

    /// `view` must come from a `RowsMut` that is given up, or borrowed exclusively, for `'a`.
    fn exclusive(view: Rows<'a, T>) -> Self {
        Self { view, borrow: PhantomData }
    }
}

fn whole_rows(len: usize, cols: usize) -> usize {
    assert!(cols > 0 && len.is_multiple_of(cols), "{len} elements are not whole rows of {cols}");
    len / cols
}

/// Panics unless `a` and `b`, each as rows and columns, are equal.
#[track_caller]
pub(crate) fn assert_shape(a: (usize, usize), b: (usize, usize)) {
    assert_eq!(a, b, "the operands' shapes do not fit");
}

/// Asks for the cache lines of `data`, without waiting for them. It is for the runtime, and is not promised.
#[doc(hidden)]
#[inline]
pub fn prefetch<T>(data: &[T]) {
    let start = data.as_ptr().cast::<u8>();
    let before = start.addr() % crate::simd::VECTOR_BYTES;
    crate::simd::prefetch_range(start.wrapping_sub(before), before + size_of_val(data));
}
