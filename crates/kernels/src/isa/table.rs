//! The table of instruction sets.

use crate::matmul::Reading;
#[cfg(feature = "models")]
use crate::models;
use crate::simd::portable::Portable;
use crate::simd::{self, Dot, Simd};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", feature = "models"))]
use crate::units;
use crate::units::{Bf16Unit, MatrixUnit};

/// Work that is generic over the ISA's byte dot products.
pub(crate) trait DotKernel {
    type Output;
    fn run<D: Dot>(self, dot: D) -> Self::Output;
}

/// Work that needs only vectors. ISAs that differ in their dot products alone share its code.
pub(crate) trait SimdKernel {
    type Output;
    /// Implementations are `#[inline(always)]`: the caller has entered the ISA.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// The tokens that the drivers are compiled for.
macro_rules! tokens {
    ($($(#[$when:meta])? $variant:ident($token:ty),)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Token {
            $($(#[$when])? $variant($token),)*
        }

        impl Token {
            pub(super) fn run_dot<K: DotKernel>(self, kernel: K) -> K::Output {
                match self {
                    $($(#[$when])? Token::$variant(token) => kernel.run(token),)*
                }
            }

            pub(super) fn run<K: SimdKernel>(self, kernel: K) -> K::Output {
                match self {
                    $($(#[$when])? Token::$variant(token) => enter(token.simd(), kernel),)*
                }
            }
        }

        $($(#[$when])? impl From<$token> for Backend {
            fn from(token: $token) -> Self {
                Self { token: Token::$variant(token), matrix: None, bf16: None, reading: Reading::Several }
            }
        })*
    };
}

tokens! {
    Scalar(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(simd::vnni::Vnni<simd::vnni::native::Vnni256>),
    #[cfg(target_arch = "x86_64")]
    Avx512(simd::avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(simd::vnni::Vnni<simd::vnni::native::Vnni512>),
    #[cfg(target_arch = "aarch64")]
    Neon(simd::neon::NeonDot<false>),
    #[cfg(target_arch = "aarch64")]
    NeonSdot(simd::neon::NeonDot<true>),
    #[cfg(feature = "models")]
    AvxVnniModel(simd::vnni::Vnni<models::Vectors<false>>),
    #[cfg(feature = "models")]
    Avx512VnniModel(simd::vnni::Vnni<models::Vectors<true>>),
}

fn enter<S: Simd, K: SimdKernel>(simd: S, kernel: K) -> K::Output {
    simd.enter(
        #[inline(always)]
        move || kernel.run(simd),
    )
}

/// An ISA's vectors, and the units beside them.
#[derive(Clone, Copy)]
pub(crate) struct Backend {
    pub(super) token: Token,
    pub(crate) matrix: Option<&'static dyn MatrixUnit>,
    pub(crate) bf16: Option<&'static dyn Bf16Unit>,
    pub(crate) reading: Reading,
}

/// When [`Isa::best`](super::Isa::best) takes an ISA.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    /// Whenever no later row is taken.
    Always,
    /// If it wins a short race against the best earlier row, which gives the same bits.
    IfFaster,
    /// Never.
    OptIn,
}

pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) choice: Choice,
    /// Whether the tests of all its kernels have passed on real hardware. If not, it checks itself before its first use.
    pub(super) proven: bool,
    pub(super) detect: fn() -> Option<Backend>,
}

const fn row(name: &'static str, choice: Choice, proven: bool, detect: fn() -> Option<Backend>) -> Row {
    Row { name, choice, proven, detect }
}

/// Slowest first.
pub(super) const TABLE: &[Row] = &[
    row("scalar", Choice::Always, true, || Some(Portable.into())),
    #[cfg(target_arch = "x86_64")]
    row("avx2", Choice::Always, true, || Some(simd::avx2::Avx2::detect()?.into())),
    #[cfg(target_arch = "x86_64")]
    row("avx-vnni", Choice::Always, false, || Some(simd::vnni::native::Vnni256::detect()?.into())),
    #[cfg(target_arch = "x86_64")]
    row("avx512", Choice::Always, false, || {
        Some(Backend { reading: Reading::with_avx512(), ..simd::avx512::Avx512::detect()?.into() })
    }),
    #[cfg(target_arch = "x86_64")]
    row("avx512-vnni", Choice::Always, false, avx512_vnni),
    #[cfg(target_arch = "x86_64")]
    row("avx512-bf16", Choice::OptIn, false, || {
        Some(Backend { bf16: Some(units::avx512_bf16::native::detect()?), ..avx512_vnni()? })
    }),
    #[cfg(target_arch = "x86_64")]
    row("amx", Choice::IfFaster, false, || {
        Some(Backend { matrix: Some(units::amx_native::detect()?), ..avx512_vnni()? })
    }),
    #[cfg(target_arch = "x86_64")]
    row("amx-bf16", Choice::OptIn, false, || {
        let amx = units::amx_native::detect()?;
        Some(Backend { matrix: Some(amx), bf16: Some(amx), ..avx512_vnni()? })
    }),
    #[cfg(target_arch = "aarch64")]
    row("neon", Choice::Always, false, || Some(simd::neon::NeonDot::<false>::detect()?.into())),
    #[cfg(target_arch = "aarch64")]
    row("neon-dotprod", Choice::Always, false, || Some(simd::neon::NeonDot::<true>::detect()?.into())),
    #[cfg(target_arch = "aarch64")]
    row("neon-i8mm", Choice::IfFaster, false, || {
        Some(Backend { matrix: Some(units::i8mm::detect()?), ..simd::neon::NeonDot::<true>::detect()?.into() })
    }),
    #[cfg(feature = "models")]
    row("avx-vnni-model", Choice::OptIn, false, || Some(simd::vnni::Vnni(models::Vectors::<false>).into())),
    #[cfg(feature = "models")]
    row("avx512-bf16-model", Choice::OptIn, false, || {
        Some(Backend { bf16: Some(&units::avx512_bf16::Avx512Bf16(models::Vectors::<true>)), ..avx512_vnni_model() })
    }),
    #[cfg(feature = "models")]
    row("amx-bf16-model", Choice::OptIn, false, || {
        let amx = &units::amx::Amx(models::Tiles);
        Some(Backend { matrix: Some(amx), bf16: Some(amx), ..avx512_vnni_model() })
    }),
];

#[cfg(target_arch = "x86_64")]
fn avx512_vnni() -> Option<Backend> {
    Some(Backend { reading: Reading::with_avx512(), ..simd::vnni::native::Vnni512::detect()?.into() })
}

#[cfg(feature = "models")]
fn avx512_vnni_model() -> Backend {
    Backend { reading: Reading::Single, ..simd::vnni::Vnni(models::Vectors::<true>).into() }
}
