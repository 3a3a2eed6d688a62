//! One head's part of a KV page, and writing to it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::str::FromStr;

use super::page_formats::{PageFormat, Panels, with_page_format};
use crate::isa::SimdKernel;
use crate::quantize::largest_magnitude;
use crate::simd::Simd;
use crate::view::assert_shape;
use crate::{Error, Isa, Rows};

/// The positions in one page.
/// The number may change with a release.
pub const PAGE_POSITIONS: usize = 64;

/// How cached keys and values are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KvType {
    /// Single precision.
    F32,
    /// Half precision.
    #[default]
    F16,
    /// 8 bits, and a scale per 32 features.
    Q8_0,
    /// 4 bits, and a scale per 32 features.
    Q4_0,
}

impl KvType {
    /// Every type.
    pub const ALL: &[KvType] = &[KvType::F32, KvType::F16, KvType::Q8_0, KvType::Q4_0];

    /// Its name, as [`FromStr`] takes it.
    pub fn name(self) -> &'static str {
        match self {
            KvType::F32 => "f32",
            KvType::F16 => "f16",
            KvType::Q8_0 => "q8_0",
            KvType::Q4_0 => "q4_0",
        }
    }

    /// The bytes of one head's keys in one page, and equally of its values: whole cache lines.
    ///
    /// # Panics
    /// If `head_dim` is above 2^24.
    pub fn half_bytes(self, head_dim: usize) -> usize {
        assert!(head_dim <= 1 << 24, "the head is too large");
        with_page_format!(self, K => K::bytes(head_dim))
    }

    /// The largest magnitude that it can store.
    pub fn limit(self) -> f32 {
        with_page_format!(self, K => K::LIMIT)
    }

    /// Zeroes all of one head's keys or values in `bytes` but for those of its first `filled` positions.
    ///
    /// # Panics
    /// If `bytes` is not of [`half_bytes`](Self::half_bytes), or `filled` is more than a page.
    pub fn clear_unfilled(self, half: KvHalf, head_dim: usize, bytes: &mut [u8], filled: usize) {
        assert_eq!(bytes.len(), self.half_bytes(head_dim), "the bytes are not one head's keys or values");
        assert!(filled <= PAGE_POSITIONS, "the positions reach past the page");
        with_page_format!(self, K => K::clear_unfilled(half, head_dim, bytes, filled));
    }

    /// Copies one position of a head's keys or values. Each of `from` and `to` is a page's bytes of those, and a slot.
    ///
    /// # Panics
    /// If either is not of [`half_bytes`](Self::half_bytes), or has no such slot.
    pub fn copy_slot(self, half: KvHalf, head_dim: usize, from: (&[u8], usize), to: (&mut [u8], usize)) {
        assert_eq!([from.0.len(), to.0.len()], [self.half_bytes(head_dim); 2], "the bytes are not one head's");
        assert!(from.1.max(to.1) < PAGE_POSITIONS, "the slots reach past the page");
        with_page_format!(self, K => K::copy_slot(half, head_dim, from, to));
    }
}

impl FromStr for KvType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        crate::error::by_name("KV type", name, Self::ALL, Self::name)
    }
}

impl fmt::Display for KvType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Keys or values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KvHalf {
    /// Stored transposed, so that a vector holds one feature of 16 positions.
    Keys,
    /// Stored so that a vector holds 16 features of one position.
    Values,
}

/// One head's keys and values in one page, each of [`KvType::half_bytes`].
#[derive(Clone, Copy, Debug)]
pub struct KvHead<'a> {
    pub(super) keys: &'a [u8],
    pub(super) values: &'a [u8],
}

impl<'a> KvHead<'a> {
    /// Views what [`KvSlots::write`] has written. Slots that were never written may hold any bytes.
    pub fn new(keys: &'a [u8], values: &'a [u8]) -> Self {
        Self { keys, values }
    }

    #[inline(always)]
    pub(super) fn assert_fits<K: Panels>(&self, head_dim: usize) {
        let bytes = K::bytes(head_dim);
        assert!(self.keys.len() == bytes && self.values.len() == bytes, "the page has another type or head size");
    }
}

/// The right to write some positions of one head's keys or values in one page.
///
/// Positions interleave in memory, so two tiles that write the same page cannot each hold a slice of it.
#[derive(Debug)]
pub struct KvSlots<'a> {
    kv_type: KvType,
    half: KvHalf,
    head_dim: usize,
    start: *mut u8,
    slots: Range<usize>,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> KvSlots<'a> {
    /// The positions `slots` of the keys or values in `bytes`.
    ///
    /// # Panics
    /// If `bytes` is not of [`KvType::half_bytes`], or `slots` reach past the page.
    pub fn new(kv_type: KvType, half: KvHalf, head_dim: usize, bytes: &'a mut [u8], slots: Range<usize>) -> Self {
        assert_eq!(bytes.len(), kv_type.half_bytes(head_dim), "the bytes are not one head's keys or values");
        // SAFETY: the bytes are of the right size and ours alone.
        unsafe { Self::from_raw(kv_type, half, head_dim, bytes.as_mut_ptr(), slots) }
    }

    /// The positions `slots` of the keys or values at `start`.
    ///
    /// # Safety
    /// `start` is writable for [`KvType::half_bytes`]. During `'a` those bytes are used only through `KvSlots` of the
    /// same type, half and size, whose slots do not overlap.
    ///
    /// # Panics
    /// If `slots` reach past the page.
    pub unsafe fn from_raw(
        kv_type: KvType,
        half: KvHalf,
        head_dim: usize,
        start: *mut u8,
        slots: Range<usize>,
    ) -> Self {
        assert!(slots.end <= PAGE_POSITIONS, "the slots reach past the page");
        Self { kv_type, half, head_dim, start, slots, borrow: PhantomData }
    }

    /// Stores one row of `rows` in each slot, and returns whether every number was within [`KvType::limit`]. If not, the
    /// slots must not be used. A NaN or an infinity is no such number: it is stored, and spoils the queries that see it.
    ///
    /// # Panics
    /// If `rows` is not one head for each slot.
    pub fn write(self, isa: Isa, rows: Rows<'_, f32>) -> bool {
        assert_shape((rows.rows(), rows.cols()), (self.slots.len(), self.head_dim));
        isa.run(Write { to: self, rows })
    }
}

struct Write<'a, 'b> {
    to: KvSlots<'a>,
    rows: Rows<'b, f32>,
}

impl SimdKernel for Write<'_, '_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) -> bool {
        let KvSlots { kv_type, half, start, slots, .. } = self.to;
        let (limit, mut fits) = (kv_type.limit(), true);
        for (row, slot) in slots.enumerate() {
            let largest = largest_magnitude(s, self.rows.row(row));
            fits &= largest <= limit || !largest.is_finite();
            // SAFETY: the slot is within the page and ours to write, and the row is one head long.
            with_page_format!(kv_type, K => unsafe { K::write(s, half, start, slot, self.rows.row(row)) });
        }
        fits
    }
}
