//! NEON, with or without the dot-product extension: a vector is four registers.
//!
//! `sdot` and the half-precision conversions are written in assembly, as their intrinsics are not stable.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;

use super::{Dot, LANES, Simd, enter_with, register_ops};

type F = [float32x4_t; 4];
type I = [int32x4_t; 4];

/// Applies an intrinsic to each quarter of its arguments, whose lanes it may see as another type.
macro_rules! quarters {
    ($intrinsic:expr, $($argument:expr),*) => {
        [
            cast($intrinsic($(cast($argument[0])),*)),
            cast($intrinsic($(cast($argument[1])),*)),
            cast($intrinsic($(cast($argument[2])),*)),
            cast($intrinsic($(cast($argument[3])),*)),
        ]
    };
}

/// Proof of NEON.
#[derive(Clone, Copy)]
pub(crate) struct Neon(());

impl Neon {
    pub(crate) fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Self(()))
    }
}

#[inline]
#[target_feature(enable = "neon")]
fn widen_halves(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: it computes on registers only.
    unsafe { asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack)) };
    floats
}

#[inline]
#[target_feature(enable = "neon")]
fn narrow_floats(floats: float32x4_t) -> [u16; 4] {
    let halves: uint16x4_t;
    // SAFETY: it computes on registers only.
    unsafe { asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) floats, options(pure, nomem, nostack)) };
    cast(halves)
}

#[inline]
#[target_feature(enable = "neon")]
fn dot_pairs(a: int16x8_t, b: int16x8_t) -> int32x4_t {
    vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))
}

#[inline]
#[target_feature(enable = "neon")]
fn dot_byte_pairs(a: int8x16_t, b: int8x16_t) -> int16x8_t {
    vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))
}

#[inline]
#[target_feature(enable = "neon")]
fn dot_bytes(sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // Two products fit in 16 bits, since activations are never -128.
    vpadalq_s16(sums, dot_byte_pairs(a, b))
}

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: it computes on registers only.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sums
}

impl Simd for Neon {
    type F = F;
    type I = I;

    const ACCUMULATORS: usize = 6;

    enter_with!("neon");

    #[inline(always)]
    unsafe fn load(self, from: *const u8) -> I {
        // SAFETY: the caller promises the 64 bytes.
        unsafe { from.cast::<I>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8, v: I) {
        // SAFETY: the caller promises the 64 bytes.
        unsafe { to.cast::<I>().write_unaligned(v) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> F {
        // SAFETY: `self` proves the instruction, and the caller the 32 bytes.
        unsafe {
            let halves = from.cast::<[uint16x4_t; 4]>().read_unaligned();
            quarters!(widen_halves, halves)
        }
    }

    #[inline(always)]
    unsafe fn load_i8(self, from: *const u8) -> I {
        // SAFETY: `self` proves the instructions, and the caller the 16 bytes.
        unsafe {
            let bytes = vld1q_s8(from.cast());
            let halves: [int16x4_t; 4] = cast([vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)]);
            quarters!(vmovl_s16, halves)
        }
    }

    register_ops! {
        fn to_f16(v: F) -> [u16; LANES] { cast::<[[u16; 4]; 4], _>(quarters!(narrow_floats, v)) }
        fn to_i8(v: I) -> [i8; LANES] {
            let [low, high]: [int16x8_t; 2] = cast::<[int16x4_t; 4], _>(quarters!(vmovn_s32, v));
            cast([vmovn_s16(low), vmovn_s16(high)])
        }

        fn splat(x: f32) -> F { [vdupq_n_f32(x); 4] }
        fn add(a: F, b: F) -> F { quarters!(vaddq_f32, a, b) }
        fn sub(a: F, b: F) -> F { quarters!(vsubq_f32, a, b) }
        fn mul(a: F, b: F) -> F { quarters!(vmulq_f32, a, b) }
        fn div(a: F, b: F) -> F { quarters!(vdivq_f32, a, b) }
        fn mul_add(a: F, b: F, c: F) -> F { quarters!(vfmaq_f32, c, a, b) }
        fn max(a: F, b: F) -> F { quarters!(vmaxq_f32, a, b) }
        fn min(a: F, b: F) -> F { quarters!(vminq_f32, a, b) }
        fn reduce_add(v: F) -> f32 { vaddvq_f32(vaddq_f32(vaddq_f32(v[0], v[1]), vaddq_f32(v[2], v[3]))) }
        fn reduce_max(v: F) -> f32 { vmaxvq_f32(vmaxq_f32(vmaxq_f32(v[0], v[1]), vmaxq_f32(v[2], v[3]))) }

        fn round(v: F) -> I { quarters!(vcvtnq_s32_f32, v) }
        fn to_float(v: I) -> F { quarters!(vcvtq_f32_s32, v) }
        fn float_bits(v: F) -> I { quarters!(vreinterpretq_s32_f32, v) }
        fn bits_float(v: I) -> F { quarters!(vreinterpretq_f32_s32, v) }

        fn splat_i(x: i32) -> I { [vdupq_n_s32(x); 4] }
        fn add_i(a: I, b: I) -> I { quarters!(vaddq_s32, a, b) }
        fn sub_i(a: I, b: I) -> I { quarters!(vsubq_s32, a, b) }
        fn max_i(a: I, b: I) -> I { quarters!(vmaxq_s32, a, b) }
        fn reduce_add_i(v: I) -> i32 { vaddvq_s32(vaddq_s32(vaddq_s32(v[0], v[1]), vaddq_s32(v[2], v[3]))) }
        fn reduce_max_i(v: I) -> i32 { vmaxvq_s32(vmaxq_s32(vmaxq_s32(v[0], v[1]), vmaxq_s32(v[2], v[3]))) }
        fn and(a: I, b: I) -> I { quarters!(vandq_s32, a, b) }
        fn or(a: I, b: I) -> I { quarters!(vorrq_s32, a, b) }
        fn xor(a: I, b: I) -> I { quarters!(veorq_s32, a, b) }
        fn shl(v: I, bits: u32) -> I { quarters!(vshlq_u32, v, [vdupq_n_s32(bits as i32); 4]) }
        fn shr(v: I, bits: u32) -> I { quarters!(vshlq_u32, v, [vdupq_n_s32(-(bits as i32)); 4]) }
        fn sar(v: I, bits: u32) -> I { quarters!(vshlq_s32, v, [vdupq_n_s32(-(bits as i32)); 4]) }
        fn sub_bytes(a: I, b: I) -> I { quarters!(vsubq_s8, a, b) }
        fn look_up(table: &[i8; 16], v: I) -> I { quarters!(vqtbl1q_s8, [*table; 4], v) }
        fn byte_pair(v: I, low: usize, high: usize) -> I {
            let tops: I = quarters!(vqtbl1q_s8, v, [super::pair_shuffle(low, high); 4]);
            quarters!(vshrq_n_s16::<8>, tops)
        }
        fn zip_bytes(a: I, b: I, last: bool) -> I {
            if last { quarters!(vzip2q_u8, a, b) } else { quarters!(vzip1q_u8, a, b) }
        }
        fn dot_bytes(weights: I, signed: I) -> I { quarters!(dot_byte_pairs, weights, signed) }
        fn add_halves(a: I, b: I) -> I { quarters!(vaddq_s16, a, b) }
        fn dot_pairs(a: I, b: I) -> I { quarters!(dot_pairs, a, b) }
    }

    /// The dot products are opaque to the optimiser as they are.
    #[inline(always)]
    fn in_register(self, v: I) -> I {
        v
    }
}

/// Proof of NEON, and with `SDOT` of the dot-product extension.
#[derive(Clone, Copy)]
pub(crate) struct NeonDot<const SDOT: bool>(Neon);

impl<const SDOT: bool> NeonDot<SDOT> {
    pub(crate) fn detect() -> Option<Self> {
        Neon::detect().filter(|_| !SDOT || std::arch::is_aarch64_feature_detected!("dotprod")).map(Self)
    }
}

impl NeonDot<true> {
    enter_with!("neon,dotprod");
}

impl<const SDOT: bool> Dot for NeonDot<SDOT> {
    type Simd = Neon;

    const PANELS: usize = 1;
    const TOKENS: usize = 3;
    const NARROW_PARTIALS: bool = false;
    const SIGNED_BIAS: i32 = 0;
    const MAY_HAVE_MATRIX_UNIT: bool = SDOT;

    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        if SDOT { NeonDot::<true>(self.0).enter(kernel) } else { self.0.enter(kernel) }
    }

    #[inline(always)]
    fn unsigned(self, partial: I, weights: I, activations: I) -> I {
        self.signed(partial, weights, activations)
    }

    #[inline(always)]
    fn widen(self, partial: I) -> I {
        partial
    }

    register_ops! {
        fn signed(partial: I, weights: I, activations: I) -> I {
            if SDOT { quarters!(sdot, partial, weights, activations) } else { quarters!(dot_bytes, partial, weights, activations) }
        }
        fn scale(bytes: I, index: usize) -> I {
            let top: I = quarters!(vshlq_s32, bytes, [vdupq_n_s32(24 - 8 * index as i32); 4]);
            quarters!(vshrq_n_s32::<24>, top)
        }
        fn widen_scaled(partial: I, scale: I) -> I { quarters!(vmulq_s32, partial, scale) }
    }
}
