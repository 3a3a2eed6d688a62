//! A slice of a few panels, unpacked into L1 so that many tokens can run against it.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::integer::Weights;
use crate::format::{Offset, Quants};
use crate::simd::{Dot, Floats, Ints, Simd, VECTOR_BYTES, unroll_8};

/// Room for a slice of any format.
const SLICE_VECTORS: usize = 360;

#[repr(align(64))]
pub(super) struct Slice<D: Dot, F>([MaybeUninit<Ints<D>>; SLICE_VECTORS], PhantomData<F>);

impl<D: Dot, F: Quants> Slice<D, F> {
    /// An ISA with narrow partial sums multiplies full bytes faster as two nibbles each than by moving their signs.
    const PLANES: usize = if F::SIGNED && D::NARROW_PARTIALS { 2 } else { 1 };
    /// The columns of a slice. With the activations that pass through, it stays within a 32 KB L1.
    pub(super) const COLS: usize = if Self::PLANES * D::PANELS > 2 { 256 } else { 512 };

    // Where the parts of one block lie, in slots. A slot has one vector for each panel, side by side.
    const SUBS: usize = if F::LEN == 32 { 0 } else { F::LEN / F::SUB_LEN };
    const SCALES: usize = Self::PLANES * F::LEN / 4;
    const MINS: usize = Self::SCALES + Self::SUBS;
    const D: usize = Self::MINS + Self::SUBS / 2;
    const OFFSET: usize = Self::D + 1;
    const PER_BLOCK: usize = (Self::OFFSET + 1) * D::PANELS;

    #[inline(always)]
    pub(super) fn new() -> Self {
        const { assert!(Self::COLS / F::LEN * Self::PER_BLOCK <= SLICE_VECTORS) };
        Self([MaybeUninit::uninit(); SLICE_VECTORS], PhantomData)
    }

    /// One panel's block number `index`, which is stored here as it is read from `packed`.
    #[inline(always)]
    pub(super) fn filling<W>(&mut self, simd: D::Simd, index: usize, panel: usize, packed: W) -> Filling<'_, D, F, W> {
        assert!(index < Self::COLS / F::LEN && panel < D::PANELS);
        let start = self.0.as_mut_ptr().wrapping_add(index * Self::PER_BLOCK + panel).cast();
        Filling { simd, packed, start, slice: PhantomData }
    }

    /// # Safety
    /// For each panel, `add_block` has run on the [`filling`](Self::filling) of this block, and it was finished.
    #[inline(always)]
    pub(super) unsafe fn block(&self, simd: D::Simd, index: usize) -> Unpacked<'_, D, F> {
        Unpacked { simd, start: self.0.as_ptr().wrapping_add(index * Self::PER_BLOCK).cast(), slice: PhantomData }
    }
}

/// A packed block that leaves its parts in a slice as the first tokens use them. The stores then hide behind the
/// multiplies, which matters to a step of a few tokens.
#[derive(Clone, Copy)]
pub(super) struct Filling<'a, D: Dot, F, W> {
    simd: D::Simd,
    packed: W,
    start: *mut Ints<D>,
    slice: PhantomData<&'a F>,
}

impl<D: Dot, F: Quants, W: Weights<D>> Filling<'_, D, F, W> {
    #[inline(always)]
    fn keep(self, slot: usize, part: Ints<D>) -> Ints<D> {
        assert!(slot <= Slice::<D, F>::OFFSET);
        // SAFETY: the slot is within the block, which is within the slice, which is borrowed mutably.
        unsafe { self.start.add(slot * D::PANELS).write(part) };
        part
    }

    /// Stores the parts that come after the products.
    #[inline(always)]
    pub(super) fn finish(self) {
        let s = self.simd;
        unroll_8!(D::Simd, pair => if pair < Slice::<D, F>::SUBS / 2 {
            self.keep(Slice::<D, F>::MINS + pair, self.mins(0, pair));
        });
        self.keep(Slice::<D, F>::D, s.float_bits(self.d(0)));
        if const { matches!(F::OFFSET, Offset::Stored) } {
            self.keep(Slice::<D, F>::OFFSET, s.float_bits(self.offset(0)));
        }
    }
}

impl<D: Dot, F: Quants, W: Weights<D>> Weights<D> for Filling<'_, D, F, W> {
    const PANELS: usize = 1;
    const UNROLL: usize = W::UNROLL;
    const KEEPS_SCALE: bool = true;

    #[inline(always)]
    fn for_group(self) -> Self {
        Self { packed: self.packed.for_group(), ..self }
    }

    #[inline(always)]
    fn quants(self, _: usize, group: usize, _: usize, quad: usize, held: &mut Ints<D>) -> Ints<D> {
        let (s, quants) = (self.simd, self.packed.quants(0, group, 0, quad, held));
        if const { Slice::<D, F>::PLANES == 1 } {
            return self.keep(8 * group + quad, quants);
        }
        let biased = s.sub_bytes(quants, s.splat_byte(128));
        self.keep(16 * group + quad, s.bit_field(biased, 0, 4, 0));
        self.keep(16 * group + 8 + quad, s.bit_field(biased, 4, 4, 0));
        quants
    }

    #[inline(always)]
    fn scale(self, _: usize, sub: usize) -> Ints<D> {
        self.keep(Slice::<D, F>::SCALES + sub, self.packed.scale(0, sub))
    }

    #[inline(always)]
    fn mins(self, _: usize, pair: usize) -> Ints<D> {
        self.packed.mins(0, pair)
    }

    #[inline(always)]
    fn d(self, _: usize) -> Floats<D> {
        self.packed.d(0)
    }

    #[inline(always)]
    fn offset(self, _: usize) -> Floats<D> {
        self.packed.offset(0)
    }
}

/// One block of a slice.
#[derive(Clone, Copy)]
pub(super) struct Unpacked<'a, D: Dot, F> {
    simd: D::Simd,
    start: *const Ints<D>,
    slice: PhantomData<&'a F>,
}

impl<D: Dot, F: Quants> Unpacked<'_, D, F> {
    #[inline(always)]
    fn slot(self, slot: usize, panel: usize) -> Ints<D> {
        // SAFETY: `add_block` asks only for parts that the format has, of `D::PANELS` panels, and `block`'s caller had those written.
        unsafe { self.start.add(slot * D::PANELS + panel).read() }
    }

    /// Where one panel's quants for a sub-block start, and the bytes from each quad to the next.
    pub(super) fn sub_block(self, panel: usize, sub: usize) -> (*const u8, usize) {
        (self.start.wrapping_add(sub * F::SUB_LEN / 4 * D::PANELS + panel).cast(), D::PANELS * VECTOR_BYTES)
    }
}

impl<D: Dot, F: Quants> Weights<D> for Unpacked<'_, D, F> {
    const PANELS: usize = D::PANELS;
    const PLANES: usize = Slice::<D, F>::PLANES;
    const SIGNED_BIAS: i32 = if Self::PLANES == 2 { 128 } else { D::SIGNED_BIAS };

    #[inline(always)]
    fn quants(self, panel: usize, group: usize, plane: usize, quad: usize, _: &mut Ints<D>) -> Ints<D> {
        // As two steps in bytes, the second folds into the load. As one index, it costs two more instructions.
        let start = self.start.wrapping_byte_add(8 * Self::PLANES * group * D::PANELS * VECTOR_BYTES);
        Self { start, ..self }.slot(8 * plane + quad, panel)
    }

    #[inline(always)]
    fn scale(self, panel: usize, sub: usize) -> Ints<D> {
        self.slot(Slice::<D, F>::SCALES + sub, panel)
    }

    #[inline(always)]
    fn mins(self, panel: usize, pair: usize) -> Ints<D> {
        self.slot(Slice::<D, F>::MINS + pair, panel)
    }

    #[inline(always)]
    fn d(self, panel: usize) -> Floats<D> {
        self.simd.bits_float(self.slot(Slice::<D, F>::D, panel))
    }

    #[inline(always)]
    fn offset(self, panel: usize) -> Floats<D> {
        self.simd.bits_float(self.slot(Slice::<D, F>::OFFSET, panel))
    }
}
