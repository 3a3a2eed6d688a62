//! Several tokens times quantised weights: a slice of a few panels is unpacked once, by the first two tokens as they go,
//! and the others run against it.

use std::ops::Range;

use super::ahead::{Ahead, NextSlice};
use super::integer::{MAX_PANELS, Tile, Weights, activation_bytes, add_block, add_products};
use super::slice::Slice;
use super::unpack::{Room, Unpack};
use super::{Operands, load_sums, store_sums};
use crate::format::{PanelBlock, Quants};
use crate::simd::{Dot, Floats, Simd};
use crate::units::{MatrixUnit, SubBlock, TokenVectors, UNIT_TOKENS};
use crate::{Packed, Rows, RowsMut};

pub(super) fn run<D: Dot, U: Unpack>(dot: D, unit: Option<&dyn MatrixUnit>, operands: Operands<'_>) {
    let mut operands = Some(operands);
    let mut slices = |unit| operands.take().map_or((), |operands| run_slices::<D, U>(dot, unit, operands));
    match unit {
        Some(unit) => unit.session(U::Quants::SUB_LEN / 4, &mut || slices(Some(unit))),
        None => slices(None),
    }
}

/// A `unit` is in a session for this format's sub-blocks.
fn run_slices<D: Dot, U: Unpack>(dot: D, unit: Option<&dyn MatrixUnit>, operands: Operands<'_>) {
    let Operands { weights, input, mut out, reading } = operands;
    let input = input.cast::<u32>();
    let (tokens, blocks, slice_blocks) =
        (input.rows(), weights.cols() / U::LAYOUT.len, Slice::<D, U::Quants>::COLS / U::LAYOUT.len);
    let mut slice = Slice::<D, U::Quants>::new();
    for panel in (0..weights.panels()).step_by(D::PANELS) {
        for first in (0..blocks).step_by(slice_blocks) {
            let blocks = first..blocks.min(first + slice_blocks);
            let bytes = blocks.start * U::LAYOUT.panel_bytes()..blocks.end * U::LAYOUT.panel_bytes();
            let passes = 1 + (tokens - 2).div_ceil(if unit.is_some() { UNIT_TOKENS } else { D::TOKENS });
            let groups = blocks.len() * U::LAYOUT.len / 32;
            let ahead = NextSlice::new(reading, &weights, panel..panel + D::PANELS, bytes, passes * groups);
            let mut pass = Pass { dot, slice: &mut slice, blocks, panel, input, out: &mut out, ahead, token: 0 };
            pass.fill::<U>(&weights, unit.is_none());
            if const { D::MAY_HAVE_MATRIX_UNIT } {
                unit.inspect(|&unit| pass.run_on(unit));
            }
            if const { D::TOKENS == 4 } {
                pass.run::<4>();
            } else {
                pass.run::<3>();
            }
            pass.run::<2>();
            pass.run::<1>();
        }
    }
}

/// The tokens' pass over one slice, which holds `blocks` of the panels from `panel` on.
struct Pass<'a, 'b, D: Dot, F> {
    dot: D,
    slice: &'a mut Slice<D, F>,
    blocks: Range<usize>,
    panel: usize,
    input: Rows<'b, u32>,
    out: &'a mut RowsMut<'b, f32>,
    ahead: NextSlice,
    /// The first token that has not run yet.
    token: usize,
}

impl<D: Dot, F: Quants> Pass<'_, '_, D, F> {
    /// Fills the slice. The first two tokens' sums `count` unless a unit will do them again in a whole tile. Where the
    /// matrix ends, its last panel stands in again.
    fn fill<U: Unpack<Quants = F>>(&mut self, weights: &Packed<'_>, count: bool) {
        assert!(self.has(2) && self.blocks.end * F::LEN <= weights.cols());
        self.dot.enter(
            #[inline(always)]
            || {
                let (s, mut sums) = (self.dot.simd(), self.load::<2>(0));
                let (mut ahead, mut room) = (self.ahead.of_panels(D::PANELS), Room::new());
                for p in 0..D::PANELS {
                    let panel = weights.panel((self.panel + p).min(weights.panels() - 1)).as_ptr();
                    let mut own = [[sums[0][p]; MAX_PANELS], [sums[1][p]; MAX_PANELS]];
                    for (index, block) in self.blocks.clone().enumerate() {
                        let tokens = [0, 1].map(|t| self.activations(t).wrapping_add(index * activation_bytes::<F>()));
                        // SAFETY: the block is within the panel, as asserted above, and the tokens are as for
                        // `register_tile`.
                        unsafe {
                            let packed = PanelBlock::new(s, panel.add(block * U::LAYOUT.panel_bytes()));
                            let filling = self.slice.filling(s, index, p, U::open(self.dot, packed, &mut room));
                            add_block::<D, F, _, 2>(self.dot, filling, tokens, &mut own, &mut ahead);
                            filling.finish();
                        }
                    }
                    (sums[0][p], sums[1][p]) = (own[0][0], own[1][0]);
                }
                self.ahead = ahead;
                if count {
                    self.store(0, &sums);
                    self.token = 2;
                }
            },
        );
    }

    /// Runs as many register tiles of `TOKENS` as there are tokens for.
    #[inline(always)]
    fn run<const TOKENS: usize>(&mut self) {
        if self.has(TOKENS) {
            self.dot.enter(
                #[inline(always)]
                || {
                    while self.has(TOKENS) {
                        self.register_tile::<TOKENS>();
                        self.token += TOKENS;
                    }
                },
            );
        }
    }

    #[inline(always)]
    fn has(&self, tokens: usize) -> bool {
        self.token + tokens <= self.input.rows()
    }

    /// A token's activations for the slice's first block.
    #[inline(always)]
    fn activations(&self, token: usize) -> *const u8 {
        self.input.row_start(token).cast::<u8>().wrapping_add(self.blocks.start * activation_bytes::<F>())
    }

    #[inline(always)]
    fn load<const TOKENS: usize>(&mut self, first: usize) -> Tile<Floats<D>, TOKENS> {
        let s = self.dot.simd();
        let mut sums = [[s.splat(0.0); MAX_PANELS]; TOKENS];
        if self.blocks.start > 0 {
            for t in 0..TOKENS {
                for p in 0..D::PANELS {
                    sums[t][p] = load_sums(s, self.out.row(first + t), self.panel + p);
                }
            }
        }
        sums
    }

    #[inline(always)]
    fn store<const TOKENS: usize>(&mut self, first: usize, sums: &Tile<Floats<D>, TOKENS>) {
        for t in 0..TOKENS {
            for p in 0..D::PANELS {
                store_sums(self.dot.simd(), self.out.row(first + t), self.panel + p, sums[t][p]);
            }
        }
    }

    #[inline(always)]
    fn register_tile<const TOKENS: usize>(&mut self) {
        let mut sums = self.load::<TOKENS>(self.token);
        let mut tokens = [std::ptr::null::<u8>(); TOKENS];
        for t in 0..TOKENS {
            tokens[t] = self.activations(self.token + t);
        }
        let mut ahead = self.ahead.of_panels(D::PANELS);
        for block in 0..self.blocks.len() {
            // SAFETY: the slice holds this block, `Operands` promises each token a block of activations for it, and the
            // cast to words checked their alignment.
            unsafe {
                let weights = self.slice.block(self.dot.simd(), block);
                add_block::<D, F, _, TOKENS>(self.dot, weights, tokens, &mut sums, &mut ahead);
            }
            for token in &mut tokens {
                *token = token.wrapping_add(activation_bytes::<F>());
            }
        }
        self.ahead = ahead;
        self.store(self.token, &sums);
    }

    /// Runs as many tiles as there are tokens for with the unit's dot products, and all else as the vectors do it.
    fn run_on(&mut self, unit: &dyn MatrixUnit) {
        self.dot.enter(
            #[inline(always)]
            || {
                let mut products = [TokenVectors([[0; _]; _]); 16];
                while self.has(UNIT_TOKENS) {
                    let mut sums = self.load::<UNIT_TOKENS>(self.token);
                    for block in 0..self.blocks.len() {
                        (0..F::LEN / 32).for_each(|_| self.ahead.before_group(self.dot.simd()));
                        self.unit_block(unit, block, &mut products, &mut sums);
                    }
                    self.store(self.token, &sums);
                    self.token += UNIT_TOKENS;
                }
            },
        );
    }

    #[inline(always)]
    fn unit_block(
        &self,
        unit: &dyn MatrixUnit,
        block: usize,
        products: &mut [TokenVectors<i32>; 16],
        sums: &mut Tile<Floats<D>, UNIT_TOKENS>,
    ) {
        let (s, subs) = (self.dot.simd(), F::LEN / F::SUB_LEN);
        // SAFETY: the caller counts through the slice's blocks.
        let weights = unsafe { self.slice.block(s, block) };
        let (first, stride) =
            (self.activations(self.token).wrapping_add(block * activation_bytes::<F>()), self.input.stride());
        let mut scaled = [[s.splat_i(0); MAX_PANELS]; UNIT_TOKENS];
        for p in 0..D::PANELS {
            let sub_blocks: [SubBlock; 16] = std::array::from_fn(|sub| SubBlock {
                quants: weights.sub_block(p, sub),
                activations: (first.wrapping_add(sub * F::SUB_LEN), stride),
            });
            // SAFETY: `run` opened the session; the block has `subs` sub-blocks; and `has` saw that there are enough
            // tokens, each of whose blocks starts with its quants.
            unsafe { unit.products(F::SUB_LEN / 4, &sub_blocks[..subs], products) };
            for t in 0..UNIT_TOKENS {
                for (sub, products) in products[..subs].iter().enumerate() {
                    // SAFETY: it is one vector.
                    let product = unsafe { s.load(products.0[t].as_ptr().cast()) };
                    let product = if const { F::LEN == 32 } {
                        product
                    } else {
                        self.dot.widen_scaled(product, weights.scale(p, sub))
                    };
                    scaled[t][p] = s.add_i(scaled[t][p], product);
                }
            }
        }
        for t in 0..UNIT_TOKENS {
            let (token, sums) = (first.wrapping_add(t * stride), std::array::from_mut(&mut sums[t]));
            // SAFETY: as for `register_tile`.
            unsafe { add_products::<D, F, _, 1>(self.dot, weights, [token], &[scaled[t]], sums) };
        }
    }
}
