//! The product of one block of quantised weights with one block of quantised activations, for a register tile of
//! panels and tokens. Decode and prefill both come here, which is what gives them the same bits.

use super::ahead::Ahead;
use crate::format::{Offset, Quants};
use crate::quantize::{Block32, Block256};
use crate::simd::{Dot, Floats, Ints, Simd, unroll_8};

/// The most panels in a register tile.
pub(super) const MAX_PANELS: usize = 2;

/// One value for each token and panel of a register tile.
pub(super) type Tile<V, const TOKENS: usize> = [[V; MAX_PANELS]; TOKENS];

/// One block of each of a few panels, either still packed or unpacked beforehand.
pub(crate) trait Weights<D: Dot>: Copy {
    const PANELS: usize;
    /// The methods below are cheap only when a group's number is known modulo this: 1, 2, 4 or 8.
    const UNROLL: usize = 1;
    /// Whether a sub-block's scale is asked for once, and then kept in a register.
    const KEEPS_SCALE: bool = Self::UNROLL == 8;
    /// Whether quants are multiplied where they lie in their bytes, and their sum is shifted down instead.
    const IN_PLACE: bool = false;

    /// 2 if each weight comes as two nibbles, low then high, and otherwise 1.
    const PLANES: usize = 1;
    /// What has been added to each quant of a signed format.
    const SIGNED_BIAS: i32 = D::SIGNED_BIAS;

    /// The block as it is to be read for one group.
    #[inline(always)]
    fn for_group(self) -> Self {
        self
    }

    /// If [`IN_PLACE`](Self::IN_PLACE), the bit of each byte at which a group's quants lie.
    #[inline(always)]
    fn lowest_bit(_group: usize) -> u32 {
        0
    }

    /// A group's quads are asked for in order, and `held` keeps what one leaves there for the next.
    fn quants(self, panel: usize, group: usize, plane: usize, quad: usize, held: &mut Ints<D>) -> Ints<D>;
    /// The scale of a sub-block.
    fn scale(self, panel: usize, sub: usize) -> Ints<D>;
    /// The minimums of the sub-blocks `2 * pair` and the next, as two `i16`.
    fn mins(self, panel: usize, pair: usize) -> Ints<D>;
    /// The factor on the sum of products.
    fn d(self, panel: usize) -> Floats<D>;
    /// With stored minimums, the factor on the sum of activations, or in a block of 256 on the sums weighted by `mins`.
    fn offset(self, panel: usize) -> Floats<D>;
}

/// The quant that stands for zero as `W` gives it, unless the format stores minimums. It is taken off exactly, so
/// results do not depend on the bias.
const fn zero_point<D: Dot, F: Quants, W: Weights<D>>() -> Option<i32> {
    match F::OFFSET {
        Offset::Zero(zero) => Some(if F::SIGNED { zero + W::SIGNED_BIAS } else { zero }),
        Offset::Stored => None,
    }
}

/// How many quads a partial sum takes: a whole sub-block, unless 16 bits would overflow first.
const fn run_len<D: Dot, F: Quants>(planes: usize) -> usize {
    let fit = i16::MAX as usize / (2 * 127 * if planes == 2 { 15 } else { F::MAX_QUANT });
    if D::NARROW_PARTIALS && fit < F::SUB_LEN / 4 { 1 << fit.ilog2() } else { F::SUB_LEN / 4 }
}

/// The bytes of the activations that go with one block of `F`.
pub(super) const fn activation_bytes<F: Quants>() -> usize {
    if F::LEN == 32 { size_of::<Block32>() } else { size_of::<Block256>() }
}

/// Adds one block's products to `sums`, and asks `ahead` for more weights as it goes.
///
/// # Safety
/// Each of `tokens` is aligned to 4 bytes and readable for [`activation_bytes`].
#[inline(always)]
pub(super) unsafe fn add_block<D: Dot, F: Quants, W: Weights<D>, const TOKENS: usize>(
    dot: D,
    weights: W,
    tokens: [*const u8; TOKENS],
    sums: &mut Tile<Floats<D>, TOKENS>,
    ahead: &mut impl Ahead,
) {
    let mut products = [[dot.simd().splat_i(0); MAX_PANELS]; TOKENS];
    macro_rules! add_group {
        ($group:expr) => {{
            ahead.before_group(dot.simd());
            add_plane::<D, F, W, TOKENS>(dot, weights.for_group(), ($group, 0), tokens, &mut products, ahead);
            if const { W::PLANES == 2 } {
                add_plane::<D, F, W, TOKENS>(dot, weights, ($group, 1), tokens, &mut products, ahead);
            }
        }};
    }
    // SAFETY: the caller promises each token's block, which starts with its quants.
    unsafe {
        if const { W::UNROLL == 8 && F::LEN == 256 } {
            unroll_8!(D::Simd, group => add_group!(group));
        } else if const { W::UNROLL > 1 && F::LEN == 256 } {
            for round in 0..8 / W::UNROLL {
                add_group!(W::UNROLL * round);
                add_group!(W::UNROLL * round + 1);
                if const { W::UNROLL == 4 } {
                    add_group!(W::UNROLL * round + 2);
                    add_group!(W::UNROLL * round + 3);
                }
            }
        } else {
            for group in 0..F::LEN / 32 {
                add_group!(group);
            }
        }
        add_products::<D, F, W, TOKENS>(dot, weights.for_group(), tokens, &products, sums);
    }
}

/// Adds the exact products of one plane of a group of 32 elements, times their sub-blocks' scales.
///
/// # Safety
/// Each of `tokens` is aligned to 4 bytes and readable for `32 * (group + 1)`.
#[inline(always)]
unsafe fn add_plane<D: Dot, F: Quants, W: Weights<D>, const TOKENS: usize>(
    dot: D,
    weights: W,
    (group, plane): (usize, usize),
    tokens: [*const u8; TOKENS],
    products: &mut Tile<Ints<D>, TOKENS>,
    ahead: &impl Ahead,
) {
    let (s, run) = (dot.simd(), const { run_len::<D, F>(W::PLANES) });
    let raised = if const { W::IN_PLACE } { W::lowest_bit(group) } else { 0 };
    let mut partials = [[s.splat_i(0); MAX_PANELS]; TOKENS];
    let mut scales = [s.splat_i(0); MAX_PANELS];
    let mut held = scales;
    unroll_8!(D::Simd, quad => {
        ahead.before_quad(s, quad);
        // A scale that has to be worked out is kept for its sub-block's other runs.
        let sub = (32 * group + 4 * quad) / F::SUB_LEN;
        if const { F::LEN == 256 } && quad % run == run - 1 && (!W::KEEPS_SCALE || 4 * quad % F::SUB_LEN < 4 * run) {
            for p in 0..W::PANELS {
                scales[p] = weights.scale(p, sub);
            }
        }
        // The optimiser cancels this shift against that of the unpack.
        let mut quants = [s.shl(weights.quants(0, group, plane, quad, &mut held[0]), raised); MAX_PANELS];
        if const { W::PANELS > 1 } {
            quants[1] = weights.quants(1, group, plane, quad, &mut held[1]);
        }
        for t in 0..TOKENS {
            // SAFETY: the caller promises this group of each token.
            let x = s.splat_i(unsafe { *tokens[t].add(32 * group).add(4 * quad).cast() });
            for p in 0..W::PANELS {
                let partial = if const { F::SIGNED && W::PLANES == 1 } {
                    dot.signed(partials[t][p], quants[p], x)
                } else {
                    dot.unsigned(partials[t][p], quants[p], x)
                };
                partials[t][p] = if quad % run < run - 1 {
                    s.in_register(partial)
                } else {
                    let scaled = if const { F::LEN == 32 } { dot.widen(partial) } else { dot.widen_scaled(partial, scales[p]) };
                    let scaled = if const { W::IN_PLACE } { s.sar(scaled, raised) } else { scaled };
                    products[t][p] = s.in_register(s.add_i(products[t][p], s.shl(scaled, 4 * plane as u32)));
                    s.splat_i(0)
                };
            }
        }
    });
}

/// Takes a block's exact, scaled products to floats, corrects for its offsets, and adds them to `sums`.
///
/// # Safety
/// As for [`add_block`].
#[inline(always)]
pub(super) unsafe fn add_products<D: Dot, F: Quants, W: Weights<D>, const TOKENS: usize>(
    dot: D,
    weights: W,
    tokens: [*const u8; TOKENS],
    products: &Tile<Ints<D>, TOKENS>,
    sums: &mut Tile<Floats<D>, TOKENS>,
) {
    let s = dot.simd();
    for t in 0..TOKENS {
        for p in 0..W::PANELS {
            let product = products[t][p];
            sums[t][p] = if const { F::LEN == 32 } {
                // SAFETY: the caller promises a block of this type, and any bytes are a valid one.
                finish_32::<D, F, W>(s, weights, p, unsafe { &*tokens[t].cast() }, product, sums[t][p])
            } else {
                // SAFETY: likewise.
                finish_256::<D, F, W>(s, weights, p, unsafe { &*tokens[t].cast() }, product, sums[t][p])
            };
        }
    }
}

#[inline(always)]
fn finish_32<D: Dot, F: Quants, W: Weights<D>>(
    s: D::Simd,
    weights: W,
    panel: usize,
    token: &Block32,
    product: Ints<D>,
    sum: Floats<D>,
) -> Floats<D> {
    let (product, d) = (s.to_float(product), weights.d(panel));
    let block = match const { zero_point::<D, F, W>() } {
        Some(0) => s.mul(product, d),
        Some(zero) => s.mul(s.mul_add(s.splat(token.sum), s.splat(-zero as f32), product), d),
        None => s.mul_add(s.splat(token.sum), weights.offset(panel), s.mul(product, d)),
    };
    s.mul_add(block, s.splat(token.d), sum)
}

#[inline(always)]
fn finish_256<D: Dot, F: Quants, W: Weights<D>>(
    s: D::Simd,
    weights: W,
    panel: usize,
    token: &Block256,
    product: Ints<D>,
    sum: Floats<D>,
) -> Floats<D> {
    let (zero, d) = (const { zero_point::<D, F, W>() }, weights.d(panel));
    let mut offset = s.splat_i(0);
    if zero != Some(0) {
        let sums: &[i16] = if F::SUB_LEN == 16 { &token.sums_of_16 } else { &token.sums_of_32 };
        for (pair, &sums) in sums.as_chunks::<2>().0.iter().enumerate() {
            offset = s.add_i(offset, s.dot_pairs(weights.mins(panel, pair), s.splat_i(bytemuck::cast(sums))));
        }
    }
    let block = match zero {
        Some(0) => s.mul(s.to_float(product), d),
        Some(zero) => s.mul(s.to_float(s.sub_i(product, s.shl(offset, zero.ilog2()))), d),
        None => s.mul_add(s.to_float(offset), weights.offset(panel), s.mul(s.to_float(product), d)),
    };
    s.mul_add(block, s.splat(token.d), sum)
}
