//! Several tokens times quantised columns. A slice of one chunk is unpacked into L1, and every token runs against it,
//! zeros and all.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::codes::{Code, Field, Width};
use super::layout::{CHUNK_ROWS, Form, PANELS};
use super::token::Inputs;
use super::{Columns, Operands, SLICE_COLS};
use crate::isa::DotKernel;
use crate::simd::{Dot, Floats, Ints, LANES, Simd, VECTOR_BYTES, prefetch, unroll_8};

/// The most tokens and panels of a register tile.
const TILE: (usize, usize) = (4, 2);

/// One vector for each panel. [`Slice::fill`] writes all that its columns have.
type Vectors<V, const LEN: usize> = [[MaybeUninit<V>; LEN]; PANELS];

/// Some columns of a chunk, ready to be multiplied.
#[repr(align(64))]
struct Slice<D: Dot> {
    quads: Vectors<Ints<D>, { SLICE_COLS / 4 }>,
    /// By sub-block.
    scales: Vectors<Ints<D>, 16>,
    /// For each two sub-blocks of a long block, their minimums if it has them, and otherwise their scales.
    pairs: Vectors<Ints<D>, 8>,
    /// By block.
    d: Vectors<Floats<D>, 8>,
    dmin: Vectors<Floats<D>, 8>,
}

/// How many quads a partial sum takes: a whole sub-block, unless 16 bits would overflow first.
const fn run_len<D: Dot, C: Code>() -> usize {
    match C::WIDTH {
        Width::Eight if D::NARROW_PARTIALS => 1,
        Width::Six if D::NARROW_PARTIALS => 2,
        Width::Five if D::NARROW_PARTIALS => 4,
        width => width.sub_len() / 4,
    }
}

/// Whether codes are multiplied as signed bytes, which they must be if they reach 128 and the ISA has no bias.
const fn is_signed<D: Dot, C: Code>() -> bool {
    matches!(C::WIDTH, Width::Eight) && D::SIGNED_BIAS == 0
}

pub(super) struct Slices<'a, C>(pub(super) Form, pub(super) Operands<'a>, pub(super) PhantomData<C>);

impl<C: Code> DotKernel for Slices<'_, C> {
    type Output = ();

    fn run<D: Dot>(self, dot: D) {
        run::<D, C>(dot, self.0, self.1);
    }
}

fn run<D: Dot, C: Code>(dot: D, form: Form, operands: Operands<'_>) {
    let Operands { weights, cols, first, input, mut out, .. } = operands;
    let (chunk, tokens) = (first / CHUNK_ROWS, input.rows());
    let (period, fields) = (C::WIDTH.period_at(chunk), C::WIDTH.fields(chunk));
    // SAFETY: all its fields are `MaybeUninit`.
    let slice = &mut unsafe { MaybeUninit::<Slice<D>>::uninit().assume_init() };
    for start in cols.clone().step_by(SLICE_COLS) {
        let cols = start..cols.end.min(start + SLICE_COLS);
        dot.enter(
            #[inline(always)]
            || slice.fill::<C>(dot, &weights, form, chunk, cols.clone()),
        );
        // The lines of the next slice lie far apart, so only software can ask for them.
        let mut ahead = cols.end..weights.layout.cols().min(cols.end + SLICE_COLS);
        let per_tile = ahead.len().div_ceil(tokens.div_ceil(D::TOKENS) * PANELS / D::PANELS);
        dot.enter(
            #[inline(always)]
            || {
                let s = dot.simd();
                for token in (0..tokens).step_by(D::TOKENS) {
                    // The last token stands in for those that its tile lacks.
                    let rows = [0, 1, 2, 3].map(|t| input.row((token + t).min(tokens - 1)));
                    for panel in (0..out.cols().div_ceil(LANES)).step_by(D::PANELS) {
                        for col in ahead.by_ref().take(per_tile) {
                            let period = weights.part_of_column(col, period);
                            for field in &fields[..C::WIDTH.most_fields()] {
                                prefetch(period.wrapping_add(field.vector * VECTOR_BYTES));
                            }
                        }
                        for block in 0..cols.len() / form.block_len {
                            let index = cols.start / form.block_len + block;
                            let inputs = rows.map(
                                #[inline(always)]
                                |row| Inputs::of(row, form.block_len, index),
                            );
                            // SAFETY: the slice was filled with this block.
                            let products = unsafe { slice.products::<C>(dot, panel, block, &inputs) };
                            for t in 0..D::TOKENS {
                                if token + t < tokens {
                                    for p in 0..D::PANELS {
                                        let out = out.row(token + t).get_mut((panel + p) * LANES..).unwrap_or_default();
                                        let (at, sum) = ((panel + p, block), s.read(out));
                                        // SAFETY: likewise.
                                        s.write(out, unsafe {
                                            slice.finish::<C>(s, form, at, inputs[t], products[t][p], sum)
                                        });
                                    }
                                }
                            }
                        }
                    }
                }
            },
        );
    }
}

impl<D: Dot> Slice<D> {
    #[inline(always)]
    fn fill<C: Code>(&mut self, dot: D, weights: &Columns<'_>, form: Form, chunk: usize, cols: Range<usize>) {
        let (s, fields, chunks) = (dot.simd(), C::WIDTH.fields(chunk), weights.layout.chunks);
        for quad in 0..cols.len() / 4 {
            let mut codes = [s.splat_i(0); 4];
            for n in 0..4 {
                let period = weights.part_of_column(cols.start + 4 * quad + n, C::WIDTH.period_at(chunk));
                for &Field { vector, from, width, to } in &fields[..C::WIDTH.most_fields()] {
                    // SAFETY: `Operands` promises that the chunk is within the columns, which are whole periods.
                    let bits = s.bit_field(unsafe { s.load(period.add(vector * VECTOR_BYTES)) }, from, width, 0);
                    codes[n] = s.or(codes[n], s.shl(bits, to as u32));
                }
                if is_signed::<D, C>() {
                    codes[n] = s.xor(codes[n], s.splat_byte(0x80));
                }
            }
            for half in 0..2 {
                let (a, b) = (s.zip_bytes(codes[0], codes[1], half == 1), s.zip_bytes(codes[2], codes[3], half == 1));
                self.quads[2 * half][quad].write(s.or(s.and(a, s.splat_i(0xffff)), s.shl(b, 16)));
                self.quads[2 * half + 1][quad].write(s.or(s.shr(a, 16), s.and(b, s.splat_i(!0xffff))));
            }
        }

        for block in 0..cols.len() / form.block_len {
            let scales = &weights.scales[(cols.start / form.block_len + block) * form.block_bytes(chunks)..];
            let ahead = form.block_bytes(chunks) * (SLICE_COLS / form.block_len);
            let mut before = s.splat_i(0);
            for sub in 0..form.scaled_subs().max(1) {
                let bytes = if form.block_len == 32 {
                    s.splat_byte(1)
                } else {
                    let bytes = scales[form.scales_at(chunks, sub, chunk)..][..VECTOR_BYTES].as_ptr();
                    prefetch(bytes.wrapping_add(ahead));
                    // SAFETY: it is one vector.
                    unsafe { s.load(bytes) }
                };
                for p in 0..PANELS {
                    self.scales[p][block + sub].write(dot.scale(bytes, p));
                    if sub % 2 == 1 {
                        let (low, high) = (s.byte_pair(before, p, p), s.byte_pair(bytes, p, p));
                        self.pairs[p][sub / 2].write(s.or(s.shr(low, 16), s.shl(high, 16)));
                    }
                }
                before = bytes;
            }
            for p in 0..PANELS {
                let panel = scales[form.panel_at(chunks, chunk * PANELS + p)..][..form.panel_bytes()].as_ptr();
                (0..form.panel_bytes())
                    .step_by(VECTOR_BYTES)
                    .for_each(|line| prefetch(panel.wrapping_add(ahead + line)));
                // SAFETY: the panel has the fields that its form says.
                unsafe {
                    self.d[p][block].write(s.load_f16(panel));
                    if form.has_min {
                        self.dmin[p][block].write(s.load_f16(panel.add(2 * LANES)));
                        for word in 0..form.scaled_subs() / 4 {
                            let mins = s.load(panel.add((1 + word) * VECTOR_BYTES));
                            self.pairs[p][2 * word].write(s.byte_pair(mins, 0, 1));
                            self.pairs[p][2 * word + 1].write(s.byte_pair(mins, 2, 3));
                        }
                    }
                }
            }
        }
    }

    /// The exact products of a block's codes, times their scales, for a register tile.
    ///
    /// # Safety
    /// The slice has been filled with that block, and `inputs` are blocks of its length.
    #[inline(always)]
    unsafe fn products<C: Code>(
        &self,
        dot: D,
        panel: usize,
        block: usize,
        inputs: &[Inputs<'_>; TILE.0],
    ) -> [[Ints<D>; TILE.1]; TILE.0] {
        let (s, run, sub_quads) = (dot.simd(), run_len::<D, C>(), C::WIDTH.sub_len() / 4);
        let (words, subs) =
            (inputs.map(|inputs| inputs.quants().as_ptr().cast::<i32>()), inputs[0].quants().len() / 4 / sub_quads);
        let (quads, scales) = (&self.quads[panel..][..D::PANELS], &self.scales[panel..][..D::PANELS]);
        let mut products = [[s.splat_i(0); TILE.1]; TILE.0];
        for sub in 0..subs {
            let mut partials = [[s.splat_i(0); TILE.1]; TILE.0];
            unroll_8!(D::Simd, quad => if quad < sub_quads {
                for t in 0..D::TOKENS {
                    // SAFETY: a block's quants are aligned words, and the caller promises its quads and scales. Only short
                    // blocks, of one sub-block each, are not the slice's first.
                    unsafe {
                        let x = s.splat_i(*words[t].add(sub * sub_quads + quad));
                        for p in 0..D::PANELS {
                            let weights = quads[p].get_unchecked((block + sub) * sub_quads + quad).assume_init();
                            let partial = if is_signed::<D, C>() {
                                dot.signed(partials[t][p], weights, x)
                            } else {
                                dot.unsigned(partials[t][p], weights, x)
                            };
                            partials[t][p] = if quad % run < run - 1 {
                                s.in_register(partial)
                            } else {
                                let scaled = dot.widen_scaled(partial, scales[p].get_unchecked(block + sub).assume_init());
                                products[t][p] = s.in_register(s.add_i(products[t][p], scaled));
                                s.splat_i(0)
                            };
                        }
                    }
                }
            });
        }
        products
    }

    /// Corrects a `product` for the offsets of its panel and block, and adds it to `sum`.
    ///
    /// # Safety
    /// As for [`products`](Self::products).
    #[inline(always)]
    unsafe fn finish<C: Code>(
        &self,
        s: D::Simd,
        form: Form,
        (panel, block): (usize, usize),
        inputs: Inputs<'_>,
        mut product: Ints<D>,
        sum: Floats<D>,
    ) -> Floats<D> {
        // SAFETY: `fill` wrote the block's `d`, the pairs of a long block, and `dmin` if there is one.
        unsafe {
            let (zero, mut mins) = (if is_signed::<D, C>() { 0 } else { form.zero }, None);
            if form.has_min || zero > 0 {
                let weighted = inputs.weighted_sum(
                    s,
                    C::WIDTH.sub_len(),
                    #[inline(always)]
                    |pair| self.pairs[panel][pair].assume_init(),
                );
                if form.has_min {
                    mins = Some((weighted, self.dmin[panel][block].assume_init()));
                } else {
                    product = s.sub_i(product, s.shl(weighted, zero.ilog2()));
                }
            }
            inputs.finish(s, product, self.d[panel][block].assume_init(), mins, sum)
        }
    }
}
