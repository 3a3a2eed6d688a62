//! The dot products of AVX-VNNI and AVX-512 VNNI, written once over the two instructions that they need.

use super::{Dot, Simd};

type Ints<T> = <<T as VnniOps>::Simd as Simd>::I;

/// The instructions, real or modelled.
pub(crate) trait VnniOps: Copy {
    type Simd: Simd;

    /// Whether there are 32 registers of a whole vector each.
    const WIDE: bool;

    fn simd(self) -> Self::Simd;
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// `vpdpbusd`: adds to each lane the products of its four unsigned and four signed bytes.
    fn dpbusd(self, sums: Ints<Self>, unsigned: Ints<Self>, signed: Ints<Self>) -> Ints<Self>;
    /// `vpmulld`.
    fn mulld(self, a: Ints<Self>, b: Ints<Self>) -> Ints<Self>;
}

#[derive(Clone, Copy)]
pub(crate) struct Vnni<T>(pub(crate) T);

impl<T: VnniOps> Dot for Vnni<T> {
    type Simd = T::Simd;

    const PANELS: usize = if T::WIDE { 2 } else { 1 };
    const TOKENS: usize = if T::WIDE { 4 } else { 3 };
    const NARROW_PARTIALS: bool = false;
    const SIGNED_BIAS: i32 = 128;
    const MAY_HAVE_MATRIX_UNIT: bool = T::WIDE;

    #[inline(always)]
    fn simd(self) -> T::Simd {
        self.0.simd()
    }

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.enter(kernel)
    }

    #[inline(always)]
    fn unsigned(self, partial: Ints<T>, weights: Ints<T>, activations: Ints<T>) -> Ints<T> {
        self.0.dpbusd(partial, weights, activations)
    }

    #[inline(always)]
    fn signed(self, partial: Ints<T>, weights: Ints<T>, activations: Ints<T>) -> Ints<T> {
        self.0.dpbusd(partial, weights, activations)
    }

    #[inline(always)]
    fn scale(self, bytes: Ints<T>, index: usize) -> Ints<T> {
        self.simd().sar(self.simd().shl(bytes, 24 - 8 * index as u32), 24)
    }

    #[inline(always)]
    fn widen(self, partial: Ints<T>) -> Ints<T> {
        partial
    }

    #[inline(always)]
    fn widen_scaled(self, partial: Ints<T>, scale: Ints<T>) -> Ints<T> {
        self.0.mulld(partial, scale)
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod native {
    use std::arch::x86_64::*;

    use super::{Vnni, VnniOps};
    use crate::simd::avx2::{Avx2, I, halves};
    use crate::simd::avx512::Avx512;
    use crate::simd::{enter_with, register_ops};

    /// Proof of AVX-VNNI.
    #[derive(Clone, Copy)]
    pub(crate) struct Vnni256(Avx2);

    impl Vnni256 {
        pub(crate) fn detect() -> Option<Vnni<Self>> {
            Avx2::detect().filter(|_| is_x86_feature_detected!("avxvnni")).map(Self).map(Vnni)
        }
    }

    impl VnniOps for Vnni256 {
        type Simd = Avx2;

        const WIDE: bool = false;

        enter_with!("avx2,fma,f16c,avxvnni");

        #[inline(always)]
        fn simd(self) -> Avx2 {
            self.0
        }

        register_ops! {
            fn dpbusd(sums: I, unsigned: I, signed: I) -> I { halves!(_mm256_dpbusd_avx_epi32, sums, unsigned, signed) }
            fn mulld(a: I, b: I) -> I { halves!(_mm256_mullo_epi32, a, b) }
        }
    }

    /// Proof of AVX-512 VNNI.
    #[derive(Clone, Copy)]
    pub(crate) struct Vnni512(Avx512);

    impl Vnni512 {
        pub(crate) fn detect() -> Option<Vnni<Self>> {
            Avx512::detect().filter(|_| is_x86_feature_detected!("avx512vnni")).map(Self).map(Vnni)
        }
    }

    impl VnniOps for Vnni512 {
        type Simd = Avx512;

        const WIDE: bool = true;

        enter_with!("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni");

        #[inline(always)]
        fn simd(self) -> Avx512 {
            self.0
        }

        register_ops! {
            fn dpbusd(sums: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
                _mm512_dpbusd_epi32(sums, unsigned, signed)
            }
            fn mulld(a: __m512i, b: __m512i) -> __m512i { _mm512_mullo_epi32(a, b) }
        }
    }
}
