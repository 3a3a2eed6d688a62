//! AVX2 with FMA and F16C: a vector is two registers.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Dot, LANES, Simd, enter_with, pair_shuffle, register_ops};

pub(crate) type F = [__m256; 2];
pub(crate) type I = [__m256i; 2];

/// Applies an intrinsic to both halves of its arguments.
macro_rules! halves {
    ($intrinsic:expr, $($argument:expr),*) => {
        [$intrinsic($($argument[0]),*), $intrinsic($($argument[1]),*)]
    };
}

pub(super) use halves;

/// Proof of AVX2, FMA and F16C.
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        let present =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

/// Folds sixteen lanes into one with the 256-bit and the 128-bit form of an intrinsic.
macro_rules! reduce {
    ($v:expr, $wide:ident, $narrow:ident) => {{
        let [low, high]: [__m128; 2] = cast($wide($v[0], $v[1]));
        let four: __m128 = cast($narrow(cast(low), cast(high)));
        let two: __m128 = cast($narrow(cast(four), cast(_mm_movehl_ps(four, four))));
        let one: __m128 = cast($narrow(cast(two), cast(_mm_movehdup_ps(two))));
        cast(_mm_cvtss_f32(one))
    }};
}

#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut v: __m256i) -> __m256i {
    // SAFETY: the template is a comment.
    unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) v, options(nomem, nostack, preserves_flags)) };
    v
}

impl Simd for Avx2 {
    type F = F;
    type I = I;

    const ACCUMULATORS: usize = 6;
    /// Such a line is the first to be evicted. On Zen 3, Q8_0 loses a tenth with 1 KB.
    const ONCE_LEAD_BYTES: usize = 160;

    enter_with!("avx2,fma,f16c");

    #[inline(always)]
    unsafe fn load(self, from: *const u8) -> I {
        // SAFETY: `self` proves the instruction, and the caller the 64 bytes.
        unsafe { [_mm256_loadu_si256(from.cast()), _mm256_loadu_si256(from.add(32).cast())] }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8, v: I) {
        // SAFETY: `self` proves the instruction, and the caller the 64 bytes.
        unsafe {
            _mm256_storeu_si256(to.cast(), v[0]);
            _mm256_storeu_si256(to.add(32).cast(), v[1]);
        }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> F {
        // SAFETY: `self` proves the instructions, and the caller the 32 bytes.
        unsafe { halves!(_mm256_cvtph_ps, [_mm_loadu_si128(from.cast()), _mm_loadu_si128(from.add(16).cast())]) }
    }

    #[inline(always)]
    unsafe fn load_i8(self, from: *const u8) -> I {
        // SAFETY: `self` proves the instructions, and the caller the 16 bytes.
        unsafe { halves!(_mm256_cvtepi8_epi32, [_mm_loadl_epi64(from.cast()), _mm_loadl_epi64(from.add(8).cast())]) }
    }

    /// The line bypasses the outer caches, where plans, activations and KV pages then survive from step to step. Intel's
    /// servers stream such lines slowly, so AVX-512 does without.
    #[inline(always)]
    fn prefetch_once(self, address: *const u8) {
        // SAFETY: SSE is part of x86-64, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_NTA>(address.cast()) }
    }

    register_ops! {
        fn to_f16(v: F) -> [u16; LANES] { cast(halves!(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, v)) }
        fn to_i8(v: I) -> [i8; LANES] {
            let [a, b, c, d]: [__m128i; 4] = cast(v);
            cast(_mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d)))
        }

        fn splat(x: f32) -> F { [_mm256_set1_ps(x); 2] }
        fn add(a: F, b: F) -> F { halves!(_mm256_add_ps, a, b) }
        fn sub(a: F, b: F) -> F { halves!(_mm256_sub_ps, a, b) }
        fn mul(a: F, b: F) -> F { halves!(_mm256_mul_ps, a, b) }
        fn div(a: F, b: F) -> F { halves!(_mm256_div_ps, a, b) }
        fn mul_add(a: F, b: F, c: F) -> F { halves!(_mm256_fmadd_ps, a, b, c) }
        fn max(a: F, b: F) -> F { halves!(_mm256_max_ps, a, b) }
        fn min(a: F, b: F) -> F { halves!(_mm256_min_ps, a, b) }
        fn reduce_add(v: F) -> f32 { reduce!(v, _mm256_add_ps, _mm_add_ps) }
        fn reduce_max(v: F) -> f32 { reduce!(v, _mm256_max_ps, _mm_max_ps) }

        fn round(v: F) -> I { halves!(_mm256_cvtps_epi32, v) }
        fn to_float(v: I) -> F { halves!(_mm256_cvtepi32_ps, v) }
        fn float_bits(v: F) -> I { halves!(_mm256_castps_si256, v) }
        fn bits_float(v: I) -> F { halves!(_mm256_castsi256_ps, v) }

        fn splat_i(x: i32) -> I { [_mm256_set1_epi32(x); 2] }
        fn add_i(a: I, b: I) -> I { halves!(_mm256_add_epi32, a, b) }
        fn sub_i(a: I, b: I) -> I { halves!(_mm256_sub_epi32, a, b) }
        fn max_i(a: I, b: I) -> I { halves!(_mm256_max_epi32, a, b) }
        fn reduce_add_i(v: I) -> i32 { reduce!(v, _mm256_add_epi32, _mm_add_epi32) }
        fn reduce_max_i(v: I) -> i32 { reduce!(v, _mm256_max_epi32, _mm_max_epi32) }
        fn and(a: I, b: I) -> I { halves!(_mm256_and_si256, a, b) }
        fn or(a: I, b: I) -> I { halves!(_mm256_or_si256, a, b) }
        fn xor(a: I, b: I) -> I { halves!(_mm256_xor_si256, a, b) }
        fn shl(v: I, bits: u32) -> I { halves!(_mm256_sllv_epi32, v, [_mm256_set1_epi32(bits as i32); 2]) }
        fn shr(v: I, bits: u32) -> I { halves!(_mm256_srlv_epi32, v, [_mm256_set1_epi32(bits as i32); 2]) }
        fn sar(v: I, bits: u32) -> I { halves!(_mm256_srav_epi32, v, [_mm256_set1_epi32(bits as i32); 2]) }
        fn sub_bytes(a: I, b: I) -> I { halves!(_mm256_sub_epi8, a, b) }
        fn look_up(table: &[i8; 16], v: I) -> I {
            halves!(_mm256_shuffle_epi8, [_mm256_broadcastsi128_si256(cast(*table)); 2], v)
        }
        fn byte_pair(v: I, low: usize, high: usize) -> I {
            let tops = halves!(_mm256_shuffle_epi8, v, [_mm256_broadcastsi128_si256(cast(pair_shuffle(low, high))); 2]);
            halves!(_mm256_srai_epi16::<8>, tops)
        }
        fn zip_bytes(a: I, b: I, last: bool) -> I {
            if last { halves!(_mm256_unpackhi_epi8, a, b) } else { halves!(_mm256_unpacklo_epi8, a, b) }
        }
        fn dot_bytes(weights: I, signed: I) -> I { halves!(_mm256_maddubs_epi16, weights, signed) }
        fn add_halves(a: I, b: I) -> I { halves!(_mm256_add_epi16, a, b) }
        fn in_register(v: I) -> I { halves!(opaque, v) }
        fn dot_pairs(a: I, b: I) -> I { halves!(_mm256_madd_epi16, a, b) }
    }
}

impl Dot for Avx2 {
    type Simd = Self;

    const PANELS: usize = 1;
    const TOKENS: usize = 3;
    const STREAMS_SEVERAL: bool = true;
    const MASKS_FIRST: bool = true;
    const NARROW_PARTIALS: bool = true;
    const SIGNED_BIAS: i32 = 0;

    enter_with!("avx2,fma,f16c");

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    register_ops! {
        fn unsigned(partial: I, weights: I, activations: I) -> I {
            let products = halves!(_mm256_maddubs_epi16, weights, activations);
            halves!(_mm256_add_epi16, partial, products)
        }
        fn signed(partial: I, weights: I, activations: I) -> I {
            // The weights' signs move to the activations, since `vpmaddubsw` saturates on unsigned bytes above 128.
            let magnitudes = halves!(_mm256_abs_epi8, weights);
            let flipped = halves!(_mm256_sign_epi8, activations, weights);
            let products = halves!(_mm256_maddubs_epi16, magnitudes, flipped);
            halves!(_mm256_add_epi16, partial, products)
        }
        fn widen(partial: I) -> I { halves!(_mm256_madd_epi16, partial, [_mm256_set1_epi16(1); 2]) }
    }

    #[inline(always)]
    fn scale(self, bytes: I, index: usize) -> I {
        self.byte_pair(bytes, index, index)
    }

    #[inline(always)]
    fn widen_scaled(self, partial: I, scale: I) -> I {
        self.dot_pairs(partial, scale)
    }
}
