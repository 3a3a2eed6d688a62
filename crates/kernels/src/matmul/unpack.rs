//! A packed block as [`Weights`], unpacked in registers as it is read.

use std::mem::MaybeUninit;

use super::integer::Weights;
use crate::format::codebook::Codebook;
use crate::format::codebook::packed::{Indexed, IndexedBlock, WideIndices};
use crate::format::{Format, PanelBlock, Quantized, Quants};
use crate::simd::{Dot, Floats, Ints, Simd, unroll_8};

/// A packed form that the integer drivers can read.
pub(crate) trait Unpack: Format {
    type Quants: Quants;

    /// By how many groups of 32 columns the unpack reads ahead of the multiplies.
    const READ_AHEAD: usize = 0;

    fn open<'a, D: Dot>(dot: D, packed: PanelBlock<'a, D::Simd, Self>, room: &'a mut Room<D>) -> impl Weights<D>;

    /// The same for a loop over the groups. With several tokens, eight copies of a group's code would outgrow the cache
    /// of decoded instructions.
    #[inline(always)]
    fn open_for_loop<'a, D: Dot>(
        dot: D,
        packed: PanelBlock<'a, D::Simd, Self>,
        room: &'a mut Room<D>,
    ) -> impl Weights<D> {
        Self::open(dot, packed, room)
    }
}

/// Where an unpack may keep what it has worked out for one block.
#[repr(C, align(64))]
pub(crate) struct Room<D: Dot> {
    indices: WideIndices<D::Simd>,
    scales: [MaybeUninit<Ints<D>>; 16],
}

impl<D: Dot> Room<D> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { indices: [const { MaybeUninit::uninit() }; _], scales: [const { MaybeUninit::uninit() }; _] }
    }
}

impl<F: Quantized> Unpack for F {
    type Quants = F;

    #[inline(always)]
    fn open<'a, D: Dot>(dot: D, packed: PanelBlock<'a, D::Simd, F>, _: &'a mut Room<D>) -> impl Weights<D> {
        BitFields(dot, packed)
    }

    #[inline(always)]
    fn open_for_loop<'a, D: Dot>(dot: D, packed: PanelBlock<'a, D::Simd, F>, room: &'a mut Room<D>) -> impl Weights<D> {
        let fields = BitFields(dot, packed);
        if const { F::LAYOUT.len == 256 } {
            unroll_8!(D::Simd, sub => room.scales[sub].write(fields.scale(0, sub)));
            if const { F::SUB_LEN == 16 } {
                unroll_8!(D::Simd, sub => room.scales[8 + sub].write(fields.scale(0, 8 + sub)));
            }
        }
        ScalesAside { fields, scales: &room.scales }
    }
}

/// A block that holds its quants.
#[derive(Clone, Copy)]
struct BitFields<'a, D: Dot, F>(D, PanelBlock<'a, D::Simd, F>);

impl<D: Dot, F: Quantized> Weights<D> for BitFields<'_, D, F> {
    const PANELS: usize = 1;
    const UNROLL: usize = 8;
    const IN_PLACE: bool = D::SIGNED_BIAS != 0;

    #[inline(always)]
    fn for_group(self) -> Self {
        Self(self.0, self.1.afresh())
    }

    #[inline(always)]
    fn lowest_bit(group: usize) -> u32 {
        F::lowest_bit(group)
    }

    #[inline(always)]
    fn quants(self, _: usize, group: usize, _: usize, quad: usize, _: &mut Ints<D>) -> Ints<D> {
        let (s, quants) = (self.1.simd, F::quants(self.1, group, quad));
        if const { F::SIGNED && D::SIGNED_BIAS != 0 } {
            s.sub_bytes(quants, s.splat_byte(128))
        } else if const { D::MASKS_FIRST } && F::lowest_bit(group) > 0 {
            // The optimiser cancels the first shift against that of the unpack.
            s.shr(s.in_register(s.shl(quants, F::lowest_bit(group))), F::lowest_bit(group))
        } else {
            quants
        }
    }

    #[inline(always)]
    fn scale(self, _: usize, sub: usize) -> Ints<D> {
        self.0.scale(F::scales(self.1, sub / 4), sub % 4)
    }

    #[inline(always)]
    fn mins(self, _: usize, pair: usize) -> Ints<D> {
        self.1.simd.byte_pair(F::mins(self.1, pair / 2), 2 * (pair % 2), 2 * (pair % 2) + 1)
    }

    #[inline(always)]
    fn d(self, _: usize) -> Floats<D> {
        F::d(self.1)
    }

    #[inline(always)]
    fn offset(self, _: usize) -> Floats<D> {
        let s = self.1.simd;
        if F::LAYOUT.len == 32 { self.1.half(1) } else { s.sub(s.splat(0.0), self.1.half(1)) }
    }
}

/// [`BitFields`] whose scales have been worked out beforehand.
#[derive(Clone, Copy)]
struct ScalesAside<'a, D: Dot, F> {
    fields: BitFields<'a, D, F>,
    scales: &'a [MaybeUninit<Ints<D>>; 16],
}

impl<D: Dot, F: Quantized> Weights<D> for ScalesAside<'_, D, F> {
    const PANELS: usize = 1;
    const UNROLL: usize = F::GROUPS_PER_WORD;

    #[inline(always)]
    fn for_group(self) -> Self {
        Self { fields: self.fields.for_group(), ..self }
    }

    #[inline(always)]
    fn quants(self, panel: usize, group: usize, plane: usize, quad: usize, held: &mut Ints<D>) -> Ints<D> {
        self.fields.quants(panel, group, plane, quad, held)
    }

    #[inline(always)]
    fn scale(self, _: usize, sub: usize) -> Ints<D> {
        let subs = if F::LAYOUT.len == 256 { 256 / F::SUB_LEN } else { 0 };
        // SAFETY: `open_for_loop` wrote the scale of every sub-block.
        unsafe { self.scales[..subs][sub].assume_init() }
    }

    #[inline(always)]
    fn mins(self, panel: usize, pair: usize) -> Ints<D> {
        self.fields.mins(panel, pair)
    }

    #[inline(always)]
    fn d(self, panel: usize) -> Floats<D> {
        self.fields.d(panel)
    }

    #[inline(always)]
    fn offset(self, panel: usize) -> Floats<D> {
        self.fields.offset(panel)
    }
}

impl<C: Codebook> Unpack for Indexed<C> {
    type Quants = C::Quants;

    const READ_AHEAD: usize = 8;

    #[inline(always)]
    fn open<'a, D: Dot>(dot: D, packed: PanelBlock<'a, D::Simd, Self>, room: &'a mut Room<D>) -> impl Weights<D> {
        let block = IndexedBlock::new(packed, &mut room.indices);
        for word in 0..Self::SUBS / 8 {
            let bytes = [block.scales(2 * word), block.scales(2 * word + 1)];
            unroll_8!(D::Simd, sub => room.scales[8 * word + sub].write(dot.scale(bytes[sub / 4], sub % 4)));
        }
        Lookups { dot, block, scales: &room.scales }
    }
}

/// A block that holds indices into a codebook. Its groups are a loop, since eight copies of their lookups would outgrow
/// the cache of decoded instructions, and take long to compile.
#[derive(Clone, Copy)]
struct Lookups<'a, D: Dot, C> {
    dot: D,
    block: IndexedBlock<'a, D::Simd, C>,
    scales: &'a [MaybeUninit<Ints<D>>; 16],
}

impl<D: Dot, C: Codebook> Weights<D> for Lookups<'_, D, C> {
    const PANELS: usize = 1;

    #[inline(always)]
    fn quants(self, _: usize, group: usize, _: usize, quad: usize, held: &mut Ints<D>) -> Ints<D> {
        self.block.quants(group, quad, held)
    }

    #[inline(always)]
    fn scale(self, _: usize, sub: usize) -> Ints<D> {
        // SAFETY: `open` wrote the scale of every sub-block.
        unsafe { self.scales[..Indexed::<C>::SUBS][sub].assume_init() }
    }

    #[inline(always)]
    fn mins(self, _: usize, pair: usize) -> Ints<D> {
        self.dot.simd().byte_pair(self.block.scales(pair / 2), 2 * (pair % 2), 2 * (pair % 2) + 1)
    }

    #[inline(always)]
    fn d(self, _: usize) -> Floats<D> {
        self.block.d()
    }

    #[inline(always)]
    fn offset(self, _: usize) -> Floats<D> {
        self.dot.simd().splat(0.0)
    }
}
