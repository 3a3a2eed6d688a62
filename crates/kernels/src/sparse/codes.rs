//! How the codes of a column share its bytes. A *period* is the fewest vectors that hold the codes of whole chunks.

use crate::simd::{Simd, VECTOR_BYTES};

/// The bits of a code. Codes are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    Three = 3,
    Four = 4,
    Five = 5,
    Six = 6,
    Eight = 8,
}

/// `width` bits of each byte of one of a period's vectors, from bit `from` on, which are a code's from bit `to` on.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) vector: usize,
    pub(super) from: usize,
    pub(super) width: usize,
    pub(super) to: usize,
}

/// The most vectors of a period.
pub(super) const MAX_VECTORS: usize = 5;

impl Width {
    /// The columns that share a scale.
    #[inline(always)]
    pub(super) const fn sub_len(self) -> usize {
        if matches!(self, Width::Three | Width::Six) { 16 } else { 32 }
    }

    /// The chunks of a period.
    #[inline(always)]
    pub(super) const fn chunks(self) -> usize {
        8 >> (self as usize).trailing_zeros()
    }

    #[inline(always)]
    pub(super) const fn vectors(self) -> usize {
        self as usize * self.chunks() / 8
    }

    #[inline(always)]
    pub(super) const fn period_bytes(self) -> usize {
        self.vectors() * VECTOR_BYTES
    }

    /// The offset in a column of the period that has `chunk`.
    #[inline(always)]
    pub(super) const fn period_at(self, chunk: usize) -> usize {
        chunk / self.chunks() * self.period_bytes()
    }

    /// The parts of a chunk's codes. Those that it does not need have no bits.
    #[inline(always)]
    pub(super) const fn fields(self, chunk: usize) -> [Field; 3] {
        const fn field(vector: usize, from: usize, width: usize, to: usize) -> Field {
            Field { vector, from, width, to }
        }
        let (c, none) = (chunk % self.chunks(), field(0, 0, 0, 0));
        match self {
            Width::Three => [field(1 + c / 4, 2 * (c % 4), 2, 0), field(0, c, 1, 2), none],
            Width::Four => [field(0, 4 * c, 4, 0), none, none],
            Width::Five => [field(1 + c / 2, 4 * (c % 2), 4, 0), field(0, c, 1, 4), none],
            // Three codes of four then take one mask.
            Width::Six if c < 3 => [field(c, 0, 6, 0), none, none],
            Width::Six => [field(0, 6, 2, 0), field(1, 6, 2, 2), field(2, 6, 2, 4)],
            Width::Eight => [field(0, 0, 8, 0), none, none],
        }
    }

    /// The most fields of any chunk.
    #[inline(always)]
    pub(super) const fn most_fields(self) -> usize {
        match self {
            Width::Four | Width::Eight => 1,
            Width::Three | Width::Five => 2,
            Width::Six => 3,
        }
    }

    /// The sums of 16 bits that a row needs. A whole byte would overflow one, so it runs as two nibbles, low then high.
    #[inline(always)]
    pub(super) const fn planes(self) -> usize {
        if matches!(self, Width::Eight) { 2 } else { 1 }
    }

    /// Plane number `index` of a period, counted through its chunks.
    #[inline(always)]
    pub(super) fn plane<S: Simd>(self, s: S, period: &[S::I; MAX_VECTORS], index: usize) -> S::I {
        let fields = if self.planes() == 2 { Width::Four } else { self }.fields(index);
        let mut codes = s.splat_i(0);
        for Field { vector, from, width, to } in fields {
            if width > 0 {
                codes = s.or(codes, s.bit_field(period[vector], from, width, to));
            }
        }
        codes
    }
}

/// A [`Width`] as a type. The drivers are compiled for each.
pub(super) trait Code {
    const WIDTH: Width;
}

macro_rules! codes {
    ($($name:ident)*) => {$(
        pub(super) struct $name;

        impl Code for $name {
            const WIDTH: Width = Width::$name;
        }
    )*};
}

codes!(Three Four Five Six Eight);
