//! Q2_K: 16 bytes of scales (low nibble) and minimums (high nibble), 64 bytes of quants, `d` and `dmin`.
//!
//! Each half of the block has 32 bytes of quants, whose four bit pairs belong to its four groups of 32.

use super::fit::{Even, Fit256};
use super::{Encode, Format, Layout, Offset, PanelBlock, Quantized, bits, half_at, put_half};
use crate::simd::Simd;

#[derive(Clone, Copy)]
pub(crate) struct Q2K;

impl Format for Q2K {
    const LAYOUT: Layout = Layout::new(256, 84, &[80, 82], 0);
}

impl Quantized for Q2K {
    const SUB_LEN: usize = 16;
    const MAX_QUANT: usize = 3;
    const OFFSET: Offset = Offset::Stored;
    const GROUPS_PER_WORD: usize = 4;

    fn decode(block: &[u8], index: usize) -> f32 {
        let (group, within) = (index / 32, index % 32);
        let quant = bits(block[16 + 32 * (group / 4) + within], 2 * (group % 4), 2);
        let (scale, min) = (bits(block[index / 16], 0, 4), bits(block[index / 16], 4, 4));
        half_at(block, 80) * f32::from(scale) * f32::from(quant) - half_at(block, 82) * f32::from(min)
    }

    #[inline(always)]
    fn quants<S: Simd>(block: PanelBlock<S, Self>, group: usize, quad: usize) -> S::I {
        block.bits(4 + 8 * (group / 4) + quad, 2 * (group % 4), 2, 0)
    }

    #[inline(always)]
    fn lowest_bit(group: usize) -> u32 {
        2 * (group % 4) as u32
    }

    #[inline(always)]
    fn scales<S: Simd>(block: PanelBlock<S, Self>, word: usize) -> S::I {
        block.bits(word, 0, 4, 0)
    }

    #[inline(always)]
    fn mins<S: Simd>(block: PanelBlock<S, Self>, word: usize) -> S::I {
        block.bits(word, 4, 4, 0)
    }
}

impl Encode for Q2K {
    fn encode(values: &[f32], block: &mut [u8]) {
        let fit = Fit256::<16>::with_mins(Even(0, 3), 4, values);
        for sub in 0..16 {
            block[sub] = fit.scales[sub] as u8 | (fit.mins[sub] << 4);
        }
        for (index, quant) in fit.quants.into_iter().enumerate() {
            let (group, within) = (index / 32, index % 32);
            block[16 + 32 * (group / 4) + within] |= quant << (2 * (group % 4));
        }
        put_half(block, 80, fit.d);
        put_half(block, 82, fit.dmin);
    }
}
