//! What a weight format supplies: its layout, a scalar decoder, an unpack to vector lanes, and perhaps an encoder.
//!
//! Packing knows only a format's layout. It interleaves the stored blocks of 16 rows four bytes at a time, so that each
//! lane of a vector holds one word of one row's block. A format's unpack is then its own bit twiddling, on 16 rows at
//! once, and leaves four consecutive weights of one row in each lane. No horizontal sum is ever needed. If the format
//! has a [`bit_packing`], its unpack numbers the words as that has arranged them. The [`codebook`] formats are
//! transcoded to a form of their own.

pub(crate) mod bit_packing;
pub(crate) mod codebook;
mod fit;
pub(crate) mod iq4;
pub(crate) mod mxfp4;
pub(crate) mod plain;
pub(crate) mod q2_k;
pub(crate) mod q3_k;
pub(crate) mod q4;
pub(crate) mod q45_k;
pub(crate) mod q5;
pub(crate) mod q6_k;
pub(crate) mod q8;

use std::marker::PhantomData;

use half::f16;

use crate::simd::{LANES, Simd, VECTOR_BYTES, afresh};
use bit_packing::BitPacking;

/// The bytes of the largest block.
pub(crate) const MAX_BLOCK_BYTES: usize = 256;

/// A block: a run of 32-bit words, with 16-bit fields before or after it, or one byte before it.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// Its elements.
    pub(crate) len: usize,
    pub(crate) bytes: usize,
    /// Its bytes in a file, which are fewer if packing transcodes it.
    pub(crate) stored_bytes: usize,
    /// The byte offsets of its 16-bit fields.
    pub(crate) halves: &'static [usize],
    /// The byte offset of its first word. The words fill what the other fields leave.
    pub(crate) words_at: usize,
    /// How packing rearranges the words, if it does.
    pub(crate) packing: Option<BitPacking>,
}

impl Layout {
    pub(crate) const fn new(len: usize, bytes: usize, halves: &'static [usize], words_at: usize) -> Self {
        assert!(bytes <= MAX_BLOCK_BYTES && (bytes - 2 * halves.len()).is_multiple_of(4));
        Self { len, bytes, stored_bytes: bytes, halves, words_at, packing: None }
    }

    const fn led_by_byte(len: usize, bytes: usize) -> Self {
        Self { bytes, stored_bytes: bytes, ..Self::new(len, bytes - 1, &[], 1) }
    }

    const fn bit_packed(self, packing: BitPacking) -> Self {
        Self { packing: Some(packing), ..self }
    }

    pub(crate) const fn has_byte(&self) -> bool {
        self.words_at == 1
    }

    pub(crate) const fn words(&self) -> usize {
        (self.bytes - 2 * self.halves.len()) / 4
    }

    /// The bytes of one block of a whole panel: its words as vectors, then each other field of all 16 rows.
    pub(crate) const fn panel_bytes(&self) -> usize {
        self.bytes * LANES
    }
}

/// A format with a layout.
pub(crate) trait Format: Copy + 'static {
    const LAYOUT: Layout;
}

/// One block of each of a panel's 16 rows.
#[derive(Clone, Copy)]
pub(crate) struct PanelBlock<'a, S, F> {
    pub(crate) simd: S,
    start: *const u8,
    borrow: PhantomData<(&'a [u8], F)>,
}

impl<S: Simd, F: Format> PanelBlock<'_, S, F> {
    /// # Safety
    /// `start` is readable for `F::LAYOUT.panel_bytes()` for as long as the block is used.
    #[inline(always)]
    pub(crate) unsafe fn new(simd: S, start: *const u8) -> Self {
        Self { simd, start, borrow: PhantomData }
    }

    /// The same block, whose words are read again if there are too few registers to keep them from group to group.
    #[inline(always)]
    pub(crate) fn afresh(self) -> Self {
        if const { S::ACCUMULATORS >= 16 } { self } else { Self { start: afresh(self.start), ..self } }
    }

    /// Each row's word number `index`.
    #[inline(always)]
    pub(crate) fn word(self, index: usize) -> S::I {
        assert!(index < F::LAYOUT.words());
        // SAFETY: the word is within the block, which `new`'s caller vouched for.
        unsafe { self.simd.load(self.start.add(index * VECTOR_BYTES)) }
    }

    /// Each row's 16-bit field number `index`, as an `f16`.
    #[inline(always)]
    pub(crate) fn half(self, index: usize) -> S::F {
        // SAFETY: the field is within the block, which `new`'s caller vouched for.
        unsafe { self.simd.load_f16(self.half_start(index)) }
    }

    /// Each row's 16-bit field number `index`, as an unsigned integer.
    #[inline(always)]
    pub(crate) fn half_bits(self, index: usize) -> S::I {
        // SAFETY: the field is within the block, which `new`'s caller vouched for.
        let lanes = unsafe { self.half_start(index).cast::<[u16; LANES]>().read_unaligned() }.map(u32::from);
        // SAFETY: `lanes` has 64 bytes.
        unsafe { self.simd.load(lanes.as_ptr().cast()) }
    }

    /// Each row's leading byte, as an unsigned integer.
    #[inline(always)]
    pub(crate) fn byte(self) -> S::I {
        assert!(F::LAYOUT.has_byte());
        // SAFETY: the field is within the block, which `new`'s caller vouched for.
        let signed = unsafe { self.simd.load_i8(self.start.add(F::LAYOUT.words() * VECTOR_BYTES)) };
        self.simd.and(signed, self.simd.splat_i(0xff))
    }

    #[inline(always)]
    fn half_start(self, index: usize) -> *const u8 {
        assert!(index < F::LAYOUT.halves.len());
        self.start.wrapping_add(F::LAYOUT.words() * VECTOR_BYTES + index * 2 * LANES)
    }

    /// `width` bits of each byte of a word, taken from bit `from` and moved to bit `to`.
    #[inline(always)]
    pub(crate) fn bits(self, word: usize, from: usize, width: usize, to: usize) -> S::I {
        self.simd.bit_field(self.word(word), from, width, to)
    }

    /// Quad `quad` of 32 four-bit values in the four words from `first` on, the low nibbles being the first 16.
    #[inline(always)]
    pub(crate) fn nibbles(self, first: usize, quad: usize) -> S::I {
        self.bits(first + quad % 4, 4 * (quad / 4), 4, 0)
    }
}

/// A format that stores floats. Its blocks are one word or one half.
pub(crate) trait Plain: Format {
    /// One stored element.
    fn decode(element: &[u8]) -> f32;

    /// Stores the nearest element.
    fn encode(value: f32, element: &mut [u8]);

    /// Element `index` of each row's block.
    fn unpack<S: Simd>(block: PanelBlock<S, Self>, index: usize) -> S::F;
}

/// What is added to each weight beside its scaled quant.
#[derive(Clone, Copy)]
pub(crate) enum Offset {
    /// The quant that stands for zero: 0 or a power of two.
    Zero(i32),
    /// A stored minimum: the second `f16` field in a block of 32, and in a block of 256 minus that field times the
    /// sub-block's entry in [`Quantized::mins`].
    Stored,
}

/// What the multiplies know of a block once it is unpacked. The constants are those of [`Quantized`].
pub(crate) trait Quants: Copy + 'static {
    /// The elements of a block: 32 or 256.
    const LEN: usize;
    const SUB_LEN: usize;
    const MAX_QUANT: usize;
    const SIGNED: bool;
    const OFFSET: Offset;
}

impl<F: Quantized> Quants for F {
    const LEN: usize = F::LAYOUT.len;
    const SUB_LEN: usize = F::SUB_LEN;
    const MAX_QUANT: usize = F::MAX_QUANT;
    const SIGNED: bool = F::SIGNED;
    const OFFSET: Offset = F::OFFSET;
}

/// A format whose weights are `d * scale * quant` plus an offset. `scale` is a signed byte for each sub-block of a
/// block of 256; blocks of 32 have none.
pub(crate) trait Quantized: Format {
    /// The elements that share a scale.
    const SUB_LEN: usize;
    /// The largest magnitude of a quant.
    const MAX_QUANT: usize;
    /// Whether quants can be negative.
    const SIGNED: bool = false;
    const OFFSET: Offset;
    /// How many groups of 32 share their words, each in its own bits: 1, 2 or 4.
    const GROUPS_PER_WORD: usize = 1;

    /// Element `index` of a stored block.
    fn decode(block: &[u8], index: usize) -> f32;

    /// The quants of the elements `32 * group + 4 * quad` and the next three, one in each byte.
    fn quants<S: Simd>(block: PanelBlock<S, Self>, group: usize, quad: usize) -> S::I;

    /// Each row's `d`.
    #[inline(always)]
    fn d<S: Simd>(block: PanelBlock<S, Self>) -> S::F {
        block.half(0)
    }

    /// The bit of each byte at which all of a group's quants are stored, if they are. A driver can then save the shift.
    #[inline(always)]
    fn lowest_bit(_group: usize) -> u32 {
        0
    }

    /// The scales of the sub-blocks `4 * word` and the next three, one in each byte.
    #[inline(always)]
    fn scales<S: Simd>(block: PanelBlock<S, Self>, _word: usize) -> S::I {
        block.simd.splat_byte(1)
    }

    /// Likewise their minimums. Under [`Offset::Zero`] the offset is a multiple of the scale.
    #[inline(always)]
    fn mins<S: Simd>(block: PanelBlock<S, Self>, word: usize) -> S::I {
        Self::scales(block, word)
    }
}

/// A format that can be written.
pub(crate) trait Encode: Quantized {
    /// Stores finite `values` in a block of zeros.
    fn encode(values: &[f32], block: &mut [u8]);
}

pub(crate) fn decode_plain<F: Plain>(bytes: &[u8], out: &mut [f32]) {
    for (element, out) in bytes.chunks_exact(F::LAYOUT.bytes / F::LAYOUT.len).zip(out) {
        *out = F::decode(element);
    }
}

pub(crate) fn decode_quantized<F: Quantized>(bytes: &[u8], out: &mut [f32]) {
    for (block, out) in bytes.chunks_exact(F::LAYOUT.bytes).zip(out.chunks_exact_mut(F::LAYOUT.len)) {
        for (index, out) in out.iter_mut().enumerate() {
            *out = F::decode(block, index);
        }
    }
}

pub(crate) fn encode_plain<F: Plain>(values: &[f32], out: &mut [u8]) {
    for (&value, element) in values.iter().zip(out.chunks_exact_mut(F::LAYOUT.bytes / F::LAYOUT.len)) {
        F::encode(value, element);
    }
}

pub(crate) fn encode_quantized<F: Encode>(values: &[f32], out: &mut [u8]) {
    for (values, block) in values.chunks_exact(F::LAYOUT.len).zip(out.chunks_exact_mut(F::LAYOUT.bytes)) {
        if values.iter().all(|value| value.is_finite()) {
            block.fill(0);
            F::encode(values, block);
        } else {
            // All ones are a NaN in every `f16` field, so the fault stays visible.
            block.fill(0xff);
        }
    }
}

fn put_half(block: &mut [u8], offset: usize, value: f16) {
    block[offset..offset + 2].copy_from_slice(&value.to_le_bytes());
}

/// Sets what [`nibble`] reads, in zeroed bytes, to the low four bits of each of 32 `quants`.
fn put_nibbles(bytes: &mut [u8], quants: &[u8]) {
    for (index, &quant) in quants.iter().enumerate() {
        bytes[index % 16] |= bits(quant, 0, 4) << (4 * (index / 16));
    }
}

/// The `f16` at `offset`.
#[inline]
fn half_at(block: &[u8], offset: usize) -> f32 {
    f16::from_le_bytes([block[offset], block[offset + 1]]).to_f32_const()
}

/// `width` bits of `byte` from bit `from` on.
#[inline]
fn bits(byte: u8, from: usize, width: usize) -> u8 {
    (byte >> from) & ((1 << width) - 1)
}

/// Element `index` of 32 four-bit values in 16 bytes, the low nibbles being the first 16.
#[inline]
fn nibble(bytes: &[u8], index: usize) -> u8 {
    bits(bytes[index % 16], 4 * (index / 16), 4)
}
