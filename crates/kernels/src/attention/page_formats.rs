//! How each [`KvType`](super::KvType) lays out one head's keys and values in a page.
//!
//! Both are *panels*, which a register tile reads from end to end, one vector for each step. A panel of keys is 16
//! slots, feature by feature, and a panel of values is 16 features, slot by slot. The features are padded to whole
//! vectors or blocks. The quantised types put their `f16` scales first, as `[block][slot]`. No byte belongs to two slots.

use half::f16;

use super::{KvHalf, PAGE_POSITIONS, block_scale};
use crate::simd::{LANES, Simd};

/// Evaluates `body` with `format` as the [`PageFormat`] of `kv_type`.
macro_rules! with_page_format {
    ($kv_type:expr, $format:ident => $body:expr) => {{
        use $crate::attention::page_formats::{Floats, Quants};
        match $kv_type {
            $crate::KvType::F32 => with_page_format!(@as $format, Floats<4>, $body),
            $crate::KvType::F16 => with_page_format!(@as $format, Floats<2>, $body),
            $crate::KvType::Q8_0 => with_page_format!(@as $format, Quants<8>, $body),
            $crate::KvType::Q4_0 => with_page_format!(@as $format, Quants<4>, $body),
        }
    }};
    (@as $format:ident, $type:ty, $body:expr) => {{
        type $format = $type;
        $body
    }};
}
pub(super) use with_page_format;

/// The features that share a scale.
pub(super) const BLOCK_LEN: usize = 2 * LANES;

/// Where a page's numbers lie, and how to load them.
pub(super) trait Panels {
    /// The size of a number. Those of 4 bits are two to a byte, and a *unit* is such a byte, or else one number.
    const BITS: usize;
    /// Whether the numbers are levels, which are still to be multiplied by their block's scale.
    const SCALED: bool;
    /// The bytes of a unit.
    const UNIT: usize = Self::BITS.div_ceil(8);

    /// A vector of units. Of 4-bit ones, it takes the upper nibbles if `upper`.
    ///
    /// # Safety
    /// `from` is readable for 16 units.
    unsafe fn load<S: Simd>(s: S, from: *const u8, upper: bool) -> S::F;

    /// Where the panels start.
    #[inline(always)]
    fn scale_bytes(head_dim: usize) -> usize {
        if Self::SCALED { head_dim.div_ceil(BLOCK_LEN) * PAGE_POSITIONS * size_of::<f16>() } else { 0 }
    }

    /// The units of one slot.
    #[inline(always)]
    fn units(head_dim: usize) -> usize {
        head_dim.next_multiple_of(if Self::SCALED { BLOCK_LEN } else { LANES }) * Self::BITS / 8 / Self::UNIT
    }

    /// The bytes of one head's keys, and equally of its values.
    #[inline(always)]
    fn bytes(head_dim: usize) -> usize {
        Self::scale_bytes(head_dim) + Self::units(head_dim) * PAGE_POSITIONS * Self::UNIT
    }

    /// Where a unit of a slot lies.
    #[inline(always)]
    fn offset(half: KvHalf, head_dim: usize, slot: usize, unit: usize) -> usize {
        let index = match half {
            KvHalf::Keys => (slot / LANES * Self::units(head_dim) + unit) * LANES + slot % LANES,
            KvHalf::Values => (unit / LANES * PAGE_POSITIONS + slot) * LANES + unit % LANES,
        };
        Self::scale_bytes(head_dim) + index * Self::UNIT
    }

    /// Where the panel of the 16 slots from `16 * vector` on has `feature`, which is even.
    #[inline(always)]
    fn key_offset(head_dim: usize, vector: usize, feature: usize) -> usize {
        Self::offset(KvHalf::Keys, head_dim, vector * LANES, 0) + feature * (LANES * Self::BITS / 8)
    }

    /// The feature that is `step` after the one at `panel`. A byte of 4-bit keys holds two consecutive features.
    ///
    /// # Safety
    /// `panel` is at a [`key_offset`](Self::key_offset) of a page's keys, and that feature exists or is padding.
    #[inline(always)]
    unsafe fn key<S: Simd>(s: S, panel: *const u8, step: usize) -> S::F {
        let unit = if Self::BITS == 4 { step / 2 } else { step };
        // SAFETY: the caller promises the feature.
        unsafe { Self::load(s, panel.add(unit * LANES * Self::UNIT), step % 2 == 1) }
    }

    /// Where the panel of the 16 features from `16 * vector` on starts. A byte of 4-bit values holds the features `i`
    /// and `i + 16` of a block.
    #[inline(always)]
    fn value_offset(head_dim: usize, vector: usize) -> usize {
        Self::offset(KvHalf::Values, head_dim, 0, if Self::BITS == 4 { vector / 2 } else { vector } * LANES)
    }

    /// # Safety
    /// `panel` is at the [`value_offset`](Self::value_offset) of `vector` in a page's values, and the slot exists.
    #[inline(always)]
    unsafe fn value<S: Simd>(s: S, panel: *const u8, vector: usize, slot: usize) -> S::F {
        // SAFETY: the caller promises the slot.
        unsafe { Self::load(s, panel.add(slot * LANES * Self::UNIT), vector % 2 == 1) }
    }

    /// The scales of `block` in the 16 slots from `16 * vector` on, of keys or values that are [`SCALED`](Self::SCALED).
    #[inline(always)]
    fn scales<S: Simd>(s: S, half: &[u8], block: usize, vector: usize) -> S::F {
        let scales = &half[(block * PAGE_POSITIONS + vector * LANES) * size_of::<f16>()..][..LANES * size_of::<f16>()];
        // SAFETY: `scales` has 32 bytes.
        unsafe { s.load_f16(scales.as_ptr()) }
    }

    /// Zeroes the slots from `filled` on.
    fn clear_unfilled(half: KvHalf, head_dim: usize, bytes: &mut [u8], filled: usize) {
        let (scales, panels) = bytes.split_at_mut(Self::scale_bytes(head_dim));
        let clear = |rows: &mut [u8], slots: usize, size: usize, kept: usize| {
            rows.chunks_exact_mut(slots * size).for_each(|row| row[kept.min(slots) * size..].fill(0));
        };
        clear(scales, PAGE_POSITIONS, size_of::<f16>(), filled);
        if half == KvHalf::Values {
            return clear(panels, PAGE_POSITIONS, LANES * Self::UNIT, filled);
        }
        let panel_bytes = (Self::units(head_dim) * LANES * Self::UNIT).max(1);
        for (vector, panel) in panels.chunks_exact_mut(panel_bytes).enumerate().skip(filled / LANES) {
            clear(panel, LANES, Self::UNIT, filled.saturating_sub(vector * LANES));
        }
    }

    /// Copies a slot of `from` to one of `to`.
    fn copy_slot(half: KvHalf, head_dim: usize, from: (&[u8], usize), to: (&mut [u8], usize)) {
        let ((from, source), (to, target)) = (from, to);
        for block in (0..Self::scale_bytes(head_dim)).step_by(PAGE_POSITIONS * size_of::<f16>()) {
            to[block + 2 * target..][..2].copy_from_slice(&from[block + 2 * source..][..2]);
        }
        let mut copy = |unit: usize, len: usize| {
            let [source, target] = [source, target].map(|slot| Self::offset(half, head_dim, slot, unit));
            to[target..][..len].copy_from_slice(&from[source..][..len]);
        };
        match half {
            KvHalf::Keys => (0..Self::units(head_dim)).for_each(|unit| copy(unit, Self::UNIT)),
            KvHalf::Values => (0..Self::units(head_dim)).step_by(LANES).for_each(|unit| copy(unit, LANES * Self::UNIT)),
        }
    }
}

/// Panels that a cache stores.
pub(super) trait PageFormat: Panels {
    /// The largest magnitude that it can store.
    const LIMIT: f32;

    /// Stores `row` in `slot`, and touches no other slot's bytes.
    ///
    /// # Safety
    /// `start` has `bytes(row.len())`, of which that slot's are writable, and the slot exists.
    unsafe fn write<S: Simd>(s: S, half: KvHalf, start: *mut u8, slot: usize, row: &[f32]);
}

/// Stores `lanes` as 16 consecutive units of a slot.
///
/// # Safety
/// `first` is at the [`Panels::offset`] of a multiple of 16 units, and those 16 are writable.
#[inline(always)]
unsafe fn scatter<T: Copy>(half: KvHalf, first: *mut u8, lanes: [T; LANES]) {
    match half {
        KvHalf::Keys => {
            for (index, lane) in lanes.into_iter().enumerate() {
                // SAFETY: the caller promises this unit.
                unsafe { first.cast::<T>().add(index * LANES).write_unaligned(lane) };
            }
        }
        // SAFETY: the caller promises these units.
        KvHalf::Values => unsafe { first.cast::<[T; LANES]>().write_unaligned(lanes) },
    }
}

/// Floats of `BYTES` bytes.
pub(super) struct Floats<const BYTES: usize>;

impl<const BYTES: usize> Panels for Floats<BYTES> {
    const BITS: usize = 8 * BYTES;
    const SCALED: bool = false;

    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, from: *const u8, _: bool) -> S::F {
        // SAFETY: the caller promises these units.
        unsafe { if BYTES == 2 { s.load_f16(from) } else { s.load_f(from.cast()) } }
    }
}

impl<const BYTES: usize> PageFormat for Floats<BYTES> {
    const LIMIT: f32 = if BYTES == 2 { f16::MAX.to_f32_const() } else { f32::MAX };

    #[inline(always)]
    unsafe fn write<S: Simd>(s: S, half: KvHalf, start: *mut u8, slot: usize, row: &[f32]) {
        for (vector, run) in row.chunks(LANES).enumerate() {
            // This changes only an infinity, to a NaN. A key that scored minus infinity would pass for a masked one.
            let lanes = s.read(run);
            let lanes = s.mul_add(lanes, s.splat(0.0), lanes);
            // SAFETY: the caller promises the slot, and these features are within its padded width.
            unsafe {
                let first = start.add(Self::offset(half, row.len(), slot, vector * LANES));
                if BYTES == 2 { scatter(half, first, s.to_f16(lanes)) } else { scatter(half, first, s.to_array(lanes)) }
            }
        }
    }
}

/// Blocks of 32 features, as signed levels of `BITS` bits each.
pub(super) struct Quants<const BITS: usize>;

impl<const BITS: usize> Panels for Quants<BITS> {
    const BITS: usize = BITS;
    const SCALED: bool = true;

    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, from: *const u8, upper: bool) -> S::F {
        // SAFETY: the caller promises these units.
        let bytes = unsafe { s.load_i8(from) };
        s.to_float(if BITS == 8 { bytes } else { s.sar(s.shl(bytes, if upper { 24 } else { 28 }), 28) })
    }
}

impl<const BITS: usize> PageFormat for Quants<BITS> {
    const LIMIT: f32 = f16::MAX.to_f32_const() * if BITS == 8 { 127.0 } else { 8.0 };

    #[inline(always)]
    unsafe fn write<S: Simd>(s: S, half: KvHalf, start: *mut u8, slot: usize, row: &[f32]) {
        let range = if BITS == 8 { (-127.0, 127.0) } else { (-8.0, 7.0) };
        for (index, block) in row.chunks(BLOCK_LEN).enumerate() {
            let scale = if BITS == 8 { block_scale::for_bytes(s, block) } else { block_scale::for_nibbles(s, block) };
            let inverse = if scale == f16::ZERO { 0.0 } else { scale.to_f32_const().recip() };
            let mut levels = [[0; LANES]; 2];
            for (levels, run) in levels.iter_mut().zip(block.chunks(LANES)) {
                *levels = s.to_i8(block_scale::levels(s, s.read(run), inverse, range));
            }
            let at = |unit: usize| start.wrapping_add(Self::offset(half, row.len(), slot, unit));
            // SAFETY: the caller promises the slot, and this block is within its padded width.
            unsafe {
                start.cast::<f16>().add(index * PAGE_POSITIONS + slot).write_unaligned(scale);
                if BITS == 8 {
                    scatter(half, at(index * BLOCK_LEN), levels[0]);
                    scatter(half, at(index * BLOCK_LEN + LANES), levels[1]);
                } else {
                    let levels = levels.as_flattened();
                    let pair = |lower: usize, upper: usize| levels[lower] & 15 | levels[upper] << 4;
                    let bytes: [i8; LANES] = match half {
                        KvHalf::Keys => std::array::from_fn(|i| pair(2 * i, 2 * i + 1)),
                        KvHalf::Values => std::array::from_fn(|i| pair(i, i + LANES)),
                    };
                    scatter(half, at(index * LANES), bytes);
                }
            }
        }
    }
}

/// A quantised page with its levels as `f32`, in scratch memory. It gives the same bits as the page itself.
pub(super) struct Widened;

impl Panels for Widened {
    const BITS: usize = 32;
    const SCALED: bool = true;

    #[inline(always)]
    unsafe fn load<S: Simd>(s: S, from: *const u8, _: bool) -> S::F {
        // SAFETY: the caller promises these units.
        unsafe { s.load_f(from.cast()) }
    }
}
