//! AVX-512 without VNNI: a vector is one register.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Dot, LANES, Simd, enter_with, pair_shuffle, register_ops};

/// Proof of AVX-512 F, BW, DQ and VL.
#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(crate) fn detect() -> Option<Self> {
        let present = super::avx2::Avx2::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        present.then_some(Self(()))
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut v: __m512i) -> __m512i {
    // SAFETY: the template is a comment.
    unsafe { std::arch::asm!("/* {} */", inout(zmm_reg) v, options(nomem, nostack, preserves_flags)) };
    v
}

impl Simd for Avx512 {
    type F = __m512;
    type I = __m512i;

    const ACCUMULATORS: usize = 16;

    enter_with!("avx512f,avx512bw,avx512dq,avx512vl");

    #[inline(always)]
    unsafe fn load(self, from: *const u8) -> __m512i {
        // SAFETY: `self` proves the instruction, and the caller the 64 bytes.
        unsafe { _mm512_loadu_si512(from.cast()) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8, v: __m512i) {
        // SAFETY: `self` proves the instruction, and the caller the 64 bytes.
        unsafe { _mm512_storeu_si512(to.cast(), v) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> __m512 {
        // SAFETY: `self` proves the instructions, and the caller the 32 bytes.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_i8(self, from: *const u8) -> __m512i {
        // SAFETY: `self` proves the instructions, and the caller the 16 bytes.
        unsafe { _mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast())) }
    }

    /// Only as far as L2, which tracks more misses than L1 does.
    #[inline(always)]
    fn prefetch_weights(self, address: *const u8) {
        // SAFETY: SSE is part of x86-64, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    register_ops! {
        fn to_f16(v: __m512) -> [u16; LANES] { cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(v)) }
        fn to_i8(v: __m512i) -> [i8; LANES] { cast(_mm512_cvtepi32_epi8(v)) }

        fn splat(x: f32) -> __m512 { _mm512_set1_ps(x) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn reduce_add(v: __m512) -> f32 { _mm512_reduce_add_ps(v) }
        fn reduce_max(v: __m512) -> f32 { _mm512_reduce_max_ps(v) }

        fn round(v: __m512) -> __m512i { _mm512_cvtps_epi32(v) }
        fn to_float(v: __m512i) -> __m512 { _mm512_cvtepi32_ps(v) }
        fn float_bits(v: __m512) -> __m512i { _mm512_castps_si512(v) }
        fn bits_float(v: __m512i) -> __m512 { _mm512_castsi512_ps(v) }

        fn splat_i(x: i32) -> __m512i { _mm512_set1_epi32(x) }
        fn add_i(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn sub_i(a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi32(a, b) }
        fn max_i(a: __m512i, b: __m512i) -> __m512i { _mm512_max_epi32(a, b) }
        fn reduce_add_i(v: __m512i) -> i32 { _mm512_reduce_add_epi32(v) }
        fn reduce_max_i(v: __m512i) -> i32 { _mm512_reduce_max_epi32(v) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shl(v: __m512i, bits: u32) -> __m512i { _mm512_sllv_epi32(v, _mm512_set1_epi32(bits as i32)) }
        fn shr(v: __m512i, bits: u32) -> __m512i { _mm512_srlv_epi32(v, _mm512_set1_epi32(bits as i32)) }
        fn sar(v: __m512i, bits: u32) -> __m512i { _mm512_srav_epi32(v, _mm512_set1_epi32(bits as i32)) }
        fn sub_bytes(a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi8(a, b) }
        fn look_up(table: &[i8; 16], v: __m512i) -> __m512i {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(*table)), v)
        }
        fn byte_pair(v: __m512i, low: usize, high: usize) -> __m512i {
            _mm512_srai_epi16::<8>(_mm512_shuffle_epi8(v, _mm512_broadcast_i32x4(cast(pair_shuffle(low, high)))))
        }
        fn zip_bytes(a: __m512i, b: __m512i, last: bool) -> __m512i {
            if last { _mm512_unpackhi_epi8(a, b) } else { _mm512_unpacklo_epi8(a, b) }
        }
        fn dot_bytes(weights: __m512i, signed: __m512i) -> __m512i { _mm512_maddubs_epi16(weights, signed) }
        fn add_halves(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi16(a, b) }
        fn in_register(v: __m512i) -> __m512i { opaque(v) }
        fn dot_pairs(a: __m512i, b: __m512i) -> __m512i { _mm512_madd_epi16(a, b) }
    }
}

impl Dot for Avx512 {
    type Simd = Self;

    const PANELS: usize = 2;
    const TOKENS: usize = 4;
    const NARROW_PARTIALS: bool = true;
    const SIGNED_BIAS: i32 = 0;

    enter_with!("avx512f,avx512bw,avx512dq,avx512vl");

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    register_ops! {
        fn unsigned(partial: __m512i, weights: __m512i, activations: __m512i) -> __m512i {
            _mm512_add_epi16(partial, _mm512_maddubs_epi16(weights, activations))
        }
        fn signed(partial: __m512i, weights: __m512i, activations: __m512i) -> __m512i {
            // The weights' signs move to the activations. AVX-512 has no `vpsignb`, so a masked negation does it.
            let negative = _mm512_movepi8_mask(weights);
            let flipped = _mm512_mask_sub_epi8(activations, negative, _mm512_setzero_si512(), activations);
            _mm512_add_epi16(partial, _mm512_maddubs_epi16(_mm512_abs_epi8(weights), flipped))
        }
        fn widen(partial: __m512i) -> __m512i { _mm512_madd_epi16(partial, _mm512_set1_epi16(1)) }
    }

    #[inline(always)]
    fn scale(self, bytes: __m512i, index: usize) -> __m512i {
        self.byte_pair(bytes, index, index)
    }

    #[inline(always)]
    fn widen_scaled(self, partial: __m512i, scale: __m512i) -> __m512i {
        self.dot_pairs(partial, scale)
    }
}
