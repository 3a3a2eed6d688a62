//! Q4_K and Q5_K: `d`, `dmin`, 12 bytes of scales and minimums, in Q5_K 32 bytes of fifth bits, and 128 of nibbles.
//!
//! Each 32 bytes of nibbles hold two groups. The first four scales are the low six bits of the first word, and their
//! minimums those of the second. The last four keep their low bits in the third word, scale below minimum, and their
//! top two bits above the first four.

use super::bit_packing::{self, BitPacking, Field};
use super::fit::{Even, Fit256};
use super::{Encode, Format, Layout, Offset, PanelBlock, Quantized, bits, half_at, put_half};
use crate::simd::Simd;

pub(crate) type Q4K = Nibbles<false>;
pub(crate) type Q5K = Nibbles<true>;

#[derive(Clone, Copy)]
pub(crate) struct Nibbles<const FIFTH_BIT: bool>;

const SCALE: usize = 0;
const MIN: usize = 1;

impl<const FIFTH_BIT: bool> Nibbles<FIFTH_BIT> {
    /// The word at which the nibbles start.
    const FIRST: usize = if FIFTH_BIT { 11 } else { 3 };

    fn six_bits(words: &[u8], which: usize, group: usize) -> f32 {
        let own = words[4 * which + group % 4];
        f32::from(if group < 4 {
            bits(own, 0, 6)
        } else {
            bits(words[4 + group], 4 * which, 4) | (bits(own, 6, 2) << 4)
        })
    }

    fn put_six_bits(words: &mut [u8], which: usize, group: usize, value: u8) {
        if group < 4 {
            words[4 * which + group] |= value;
        } else {
            words[4 + group] |= bits(value, 0, 4) << (4 * which);
            words[4 * which + group % 4] |= bits(value, 4, 2) << 6;
        }
    }

    #[inline(always)]
    fn six_bit_lanes<S: Simd>(block: PanelBlock<S, Self>, which: usize, word: usize) -> S::I {
        if word == 0 {
            block.bits(which, 0, 6, 0)
        } else {
            block.simd.or(block.bits(2, 4 * which, 4, 0), block.bits(which, 6, 2, 4))
        }
    }
}

impl<const FIFTH_BIT: bool> Format for Nibbles<FIFTH_BIT> {
    const LAYOUT: Layout = if FIFTH_BIT {
        Layout::new(256, 176, &[0, 2], 4).bit_packed(BitPacking {
            widths: [4, 1],
            parts: |group, quad| {
                [
                    Field { word: Self::FIRST + 8 * (group / 2) + quad, from: 4 * (group % 2) },
                    Field { word: 3 + quad, from: group },
                ]
            },
            high_stride: 8,
            header: (0, 3),
        })
    } else {
        Layout::new(256, 144, &[0, 2], 4)
    };
}

impl<const FIFTH_BIT: bool> Quantized for Nibbles<FIFTH_BIT> {
    const SUB_LEN: usize = 32;
    const MAX_QUANT: usize = if FIFTH_BIT { 31 } else { 15 };
    const OFFSET: Offset = Offset::Stored;
    const GROUPS_PER_WORD: usize = if FIFTH_BIT { 1 } else { 2 };

    fn decode(block: &[u8], index: usize) -> f32 {
        let (group, within, words) = (index / 32, index % 32, &block[4..]);
        let low = bits(words[4 * Self::FIRST + 32 * (group / 2) + within], 4 * (group % 2), 4);
        let quant = if FIFTH_BIT { low | (bits(words[12 + within], group, 1) << 4) } else { low };
        half_at(block, 0) * Self::six_bits(words, SCALE, group) * f32::from(quant)
            - half_at(block, 2) * Self::six_bits(words, MIN, group)
    }

    #[inline(always)]
    fn quants<S: Simd>(block: PanelBlock<S, Self>, group: usize, quad: usize) -> S::I {
        if FIFTH_BIT {
            bit_packing::quants(block, group, quad)
        } else {
            block.bits(Self::FIRST + 8 * (group / 2) + quad, 4 * (group % 2), 4, 0)
        }
    }

    #[inline(always)]
    fn lowest_bit(group: usize) -> u32 {
        if FIFTH_BIT { 0 } else { 4 * (group % 2) as u32 }
    }

    #[inline(always)]
    fn scales<S: Simd>(block: PanelBlock<S, Self>, word: usize) -> S::I {
        Self::six_bit_lanes(block, SCALE, word)
    }

    #[inline(always)]
    fn mins<S: Simd>(block: PanelBlock<S, Self>, word: usize) -> S::I {
        Self::six_bit_lanes(block, MIN, word)
    }
}

impl<const FIFTH_BIT: bool> Encode for Nibbles<FIFTH_BIT> {
    fn encode(values: &[f32], block: &mut [u8]) {
        let fit = Fit256::<8>::with_mins(Even(0, Self::MAX_QUANT as i8), 6, values);
        put_half(block, 0, fit.d);
        put_half(block, 2, fit.dmin);
        let words = &mut block[4..];
        for group in 0..8 {
            Self::put_six_bits(words, SCALE, group, fit.scales[group] as u8);
            Self::put_six_bits(words, MIN, group, fit.mins[group]);
        }
        for (index, quant) in fit.quants.into_iter().enumerate() {
            let (group, within) = (index / 32, index % 32);
            words[4 * Self::FIRST + 32 * (group / 2) + within] |= bits(quant, 0, 4) << (4 * (group % 2));
            if FIFTH_BIT {
                words[12 + within] |= bits(quant, 4, 1) << group;
            }
        }
    }
}
