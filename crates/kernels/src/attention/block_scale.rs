//! The scale of a block of quantised keys or values.

use half::f16;

use crate::quantize::largest_magnitude;
use crate::simd::{LANES, Simd};

/// The levels that the largest magnitude of a 4-bit block is tried at. The first clips the least.
const TRIED_LEVELS: [f32; 9] = [8.0, 6.8, 7.1, 7.4, 7.7, 8.25, 8.5, 8.8, 9.1];
/// The largest magnitude of a 4-bit block in fixed point. Its 32 products with levels then sum to at most 2²³, which is
/// exact in any order, so every ISA chooses the same scale.
const FIXED_ONE: f32 = 32768.0;

/// The nearest levels within `range` to `values` times `inverse`.
#[inline(always)]
pub(super) fn levels<S: Simd>(s: S, values: S::F, inverse: f32, (lowest, highest): (f32, f32)) -> S::I {
    s.round(s.min(s.splat(highest), s.max(s.splat(lowest), s.mul(values, s.splat(inverse)))))
}

#[inline(always)]
pub(super) fn for_bytes<S: Simd>(s: S, block: &[f32]) -> f16 {
    let largest = largest_magnitude(s, block);
    if largest.is_finite() { f16::from_f32_const(largest / 127.0) } else { f16::NAN }
}

/// Four bits have one more negative level than positive, which goes to the largest magnitude. Each way of rounding gets
/// its least-squares scale, and the best is kept that leaves no number off by more than an eighth of that magnitude.
#[inline(always)]
pub(super) fn for_nibbles<S: Simd>(s: S, block: &[f32]) -> f16 {
    let largest = largest_magnitude(s, block);
    if !largest.is_finite() {
        return f16::NAN;
    }
    let sign = if block.contains(&-largest) { 1.0 } else { -1.0 };
    let (low, high) = block.split_at(block.len().min(LANES));
    let (low, high) = (s.mul(s.read(low), s.splat(sign)), s.mul(s.read(high), s.splat(sign)));
    let opposite = s.reduce_max(s.max(low, high));
    let fixed_low = s.to_float(levels(s, low, FIXED_ONE / largest, (-FIXED_ONE, FIXED_ONE)));
    let fixed_high = s.to_float(levels(s, high, FIXED_ONE / largest, (-FIXED_ONE, FIXED_ONE)));

    let (mut best_scale, mut best_fit) = (largest / 8.0, 0.0);
    for (index, level) in TRIED_LEVELS.into_iter().enumerate() {
        let a = s.to_float(levels(s, low, level / largest, (-8.0, 7.0)));
        let b = s.to_float(levels(s, high, level / largest, (-8.0, 7.0)));
        let product = s.reduce_add(s.mul_add(a, fixed_low, s.mul(b, fixed_high))) * (largest / FIXED_ONE);
        let scale = product / s.reduce_add(s.mul_add(a, a, s.mul(b, b)));
        let clipped = (largest - 8.0 * scale).max(opposite - 7.0 * scale);
        // The squared error is that of the values less the fit. A gain within rounding is none.
        let is_better = product * scale > 1.00001 * best_fit && clipped <= largest / 8.0 && scale <= f16::MAX.into();
        if is_better {
            best_scale = scale;
        }
        if is_better || index == 0 {
            best_fit = product * scale;
        }
    }
    f16::from_f32_const(sign * best_scale)
}
