//! The random numbers of sampling: one for each seed, position in the answer, and token.
//!
//! They are a hash of those three, so a draft model can have the very numbers that its target will draw with.

/// The numbers for one position.
#[derive(Clone, Copy, Debug)]
pub(super) struct Noise(u64);

impl Noise {
    pub(super) fn new(seed: u64, position: u64) -> Self {
        Self(split_mix(split_mix(seed, 0), position))
    }

    /// Uniform between 0 and 1, and neither of them.
    pub(super) fn fraction(self, token: u32) -> f64 {
        ((split_mix(self.0, token.into()) >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }
}

/// An output of Steele, Lea and Flood's generator. It is spelt out so that no dependency can change what a seed gives.
fn split_mix(seed: u64, index: u64) -> u64 {
    let z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}
