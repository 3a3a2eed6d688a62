//! How this CPU reads weights from memory fastest. It changes no result.

use crate::simd::{Simd, prefetch};

/// The most streams that are read at once.
pub(super) const MAX_STREAMS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only x86 cores differ so far"))]
pub(crate) enum Reading {
    /// Most cores keep more lines in flight for several streams than for one.
    Several,
    /// Zen 4 reads one stream about 1.4 times as fast as four.
    Single,
    /// Zen 5 also reads one, but its own prefetchers lose the thread in an unrolled block. Asking for lines far ahead,
    /// and all the way into L1, doubles the speed of Q4_K.
    Distant,
}

impl Reading {
    /// For an ISA with AVX-512 on this CPU. AMD's have it from Zen 4 on.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn with_avx512() -> Self {
        use std::arch::x86_64::__cpuid;
        const ZEN_5: u32 = 0x1a;
        let (vendor, version) = (__cpuid(0), __cpuid(1).eax);
        let (name, family) = ([vendor.ebx, vendor.edx, vendor.ecx], (version >> 8 & 0xf) + (version >> 20 & 0xff));
        match bytemuck::bytes_of(&name) {
            b"AuthenticAMD" if family >= ZEN_5 => Self::Distant,
            b"AuthenticAMD" => Self::Single,
            _ => Self::Several,
        }
    }

    /// For one token and quantised weights.
    pub(super) fn streams(self) -> usize {
        if self == Self::Several { MAX_STREAMS } else { 1 }
    }

    /// By how much each of `streams` is prefetched ahead.
    #[inline(always)]
    pub(super) fn lead_bytes(self, streams: usize) -> usize {
        if self == Self::Distant { 8192 / streams } else { 1024 }
    }

    /// Asks for a line of weights that will be read `once`, or else by several passes.
    #[inline(always)]
    pub(super) fn prefetch<S: Simd>(self, s: S, address: *const u8, once: bool) {
        // The constant condition spares narrower ISAs the branch.
        if const { S::ACCUMULATORS >= 16 } && self == Self::Distant {
            prefetch(address);
        } else if once {
            s.prefetch_once(address);
        } else {
            s.prefetch_weights(address);
        }
    }
}
