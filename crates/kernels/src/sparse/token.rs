//! One block of a token's quantised inputs, and the float arithmetic that ends it. Both drivers come here, which is what
//! gives them the same bits.

use crate::quantize::{Block32, Block256};
use crate::simd::Simd;

#[derive(Clone, Copy)]
pub(super) enum Inputs<'a> {
    Short(&'a Block32),
    Long(&'a Block256),
}

impl<'a> Inputs<'a> {
    /// Block `index` of a row that has blocks of `block_len`.
    #[inline(always)]
    pub(super) fn of(row: &'a [u8], block_len: usize, index: usize) -> Self {
        if block_len == 32 {
            Self::Short(bytemuck::from_bytes(&row[index * size_of::<Block32>()..][..size_of::<Block32>()]))
        } else {
            Self::Long(bytemuck::from_bytes(&row[index * size_of::<Block256>()..][..size_of::<Block256>()]))
        }
    }

    #[inline(always)]
    pub(super) fn quants(self) -> &'a [i8] {
        match self {
            Self::Short(block) => &block.quants,
            Self::Long(block) => &block.quants,
        }
    }

    /// For each row, the sum of the quants, each times its sub-block's weight. `pair` gives the weights of two
    /// sub-blocks as `i16`. A short block has no weights.
    #[inline(always)]
    pub(super) fn weighted_sum<S: Simd>(self, s: S, sub_len: usize, pair: impl Fn(usize) -> S::I) -> S::I {
        let block = match self {
            Self::Short(block) => return s.splat_i(block.sum as i32),
            Self::Long(block) => block,
        };
        let sums: &[i16] = if sub_len == 16 { &block.sums_of_16 } else { &block.sums_of_32 };
        let mut total = s.splat_i(0);
        for (index, &sums) in sums.as_chunks::<2>().0.iter().enumerate() {
            total = s.add_i(total, s.dot_pairs(pair(index), s.splat_i(bytemuck::cast(sums))));
        }
        total
    }

    /// Adds the block to `sum`, given its exact `product`, and with minimums their weighted sum and `dmin`.
    #[inline(always)]
    pub(super) fn finish<S: Simd>(self, s: S, product: S::I, d: S::F, mins: Option<(S::I, S::F)>, sum: S::F) -> S::F {
        let mut block = s.mul(s.to_float(product), d);
        if let Some((weighted, dmin)) = mins {
            block = s.mul_add(s.to_float(weighted), dmin, block);
        }
        let scale = match self {
            Self::Short(block) => block.d,
            Self::Long(block) => block.d,
        };
        s.mul_add(block, s.splat(scale), sum)
    }
}
