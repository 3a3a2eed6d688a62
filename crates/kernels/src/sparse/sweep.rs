//! One token times quantised columns. It reads only those whose input is not zero, four at a time, from top to bottom.
//!
//! A row's products gather in 16 bits until their sub-block ends, or could overflow. They are then scaled into 32 bits,
//! and those become floats as their block ends.

use std::marker::PhantomData;
use std::ops::Range;

use super::Operands;
use super::codes::{Code, MAX_VECTORS};
use super::layout::{CHUNK_ROWS, Form, PANELS};
use super::passes::{Pass, Passes};
use super::token::Inputs;
use crate::isa::SimdKernel;
use crate::simd::{LANES, Simd, VECTOR_BYTES, prefetch, unroll_8};

/// By how many bytes each column, and the scales, are prefetched ahead. The hardware takes that long to find a new stream.
const LEAD: usize = 1024;

type Vector = [i32; LANES];

pub(super) struct Sweep<'a, C>(pub(super) Form, pub(super) Operands<'a>, pub(super) PhantomData<C>);

impl<C: Code> SimdKernel for Sweep<'_, C> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self(form, Operands { weights, cols, first, input, mut out, sums }, _) = self;
        let (row, out, width, all_chunks) = (input.row(0), out.row(0), C::WIDTH, weights.layout.chunks);
        let period_rows = width.chunks() * CHUNK_ROWS;
        let periods = first / period_rows..(first + out.len()).div_ceil(period_rows);
        let (first_chunk, chunks) = (periods.start * width.chunks(), periods.len() * width.chunks());
        let sums = &mut sums.as_chunks_mut().0[..chunks * (PANELS + 2 * width.planes())];
        sums.fill([0; _]);
        let (products, partials) = sums.split_at_mut(chunks * PANELS);
        let mut sums = Sums::<C> { periods, partials, products, code: PhantomData };

        // Inputs whose magnitudes add up to more than this could overflow a partial sum. Those of one pass never do.
        let plane_bits = width as usize / width.planes();
        let room = i32::from(i16::MAX) >> if form.has_min || width.planes() > 1 { plane_bits } else { plane_bits - 1 };
        let magnitude = |pass: &Pass| pass.inputs.iter().map(|&x| i32::from(x).abs()).sum::<i32>();
        // The code for zero comes off the highest plane.
        let zero = i32::from(form.zero >> (width as usize - plane_bits));

        let mut passes = Passes::new(weights, form, row, &cols);
        let (mut next, mut total, mut used) = (passes.next(), 0, 0);
        for index in cols.start / form.block_len..cols.end / form.block_len {
            let block = &weights.scales[index * form.block_bytes(all_chunks)..][..form.block_bytes(all_chunks)];
            let (subs, panels) = (form.block_len / width.sub_len(), &block[form.panel_at(all_chunks, first / LANES)..]);
            while let Some(pass) = next.take_if(|pass| pass.sub < (index + 1) * subs) {
                next = passes.next();
                total += pass.inputs.iter().map(|&x| i32::from(x)).sum::<i32>();
                used += magnitude(&pass);
                let scales = form.scaled_subs().min(1) * chunks * VECTOR_BYTES;
                let scales = &block[form.scales_at(all_chunks, pass.sub - index * subs, first_chunk)..][..scales];
                let (ahead, offset) = (next.as_ref().unwrap_or(&pass), (-zero * total) as i16);
                if next.is_none_or(|next| next.sub != pass.sub || used + magnitude(&next) > room) {
                    sums.add::<S, 2, true>(s, &pass, ahead, scales, offset);
                    (total, used) = (0, 0);
                } else if pass.inputs[2] == 0 {
                    sums.add::<S, 1, false>(s, &pass, ahead, scales, offset);
                } else {
                    sums.add::<S, 2, false>(s, &pass, ahead, scales, offset);
                }
            }
            let products = &mut sums.products[first % period_rows / LANES..];
            finish(s, form, panels, Inputs::of(row, form.block_len, index), products, out);
        }
    }
}

/// The integer sums of some periods.
struct Sums<'a, C> {
    periods: Range<usize>,
    /// For each plane of each chunk, two vectors of `i16`.
    partials: &'a mut [Vector],
    /// For each panel.
    products: &'a mut [Vector],
    code: PhantomData<C>,
}

#[inline(always)]
fn load<S: Simd>(s: S, from: &Vector) -> S::I {
    // SAFETY: it is one vector.
    unsafe { s.load(from.as_ptr().cast()) }
}

#[inline(always)]
fn store<S: Simd>(s: S, to: &mut Vector, v: S::I) {
    // SAFETY: it is one vector.
    unsafe { s.store(to.as_mut_ptr().cast(), v) }
}

impl<C: Code> Sums<'_, C> {
    /// Adds the products of the first `PAIRS` pairs of a pass's columns to the partial sums. If it is to `SCALE`, those go on
    /// to the products, plus `offset` and times `scales`, which a short block lacks. Scaling in a loop of its own would
    /// leave memory idle.
    #[inline(always)]
    fn add<S: Simd, const PAIRS: usize, const SCALE: bool>(
        &mut self,
        s: S,
        pass: &Pass,
        next: &Pass,
        scales: &[u8],
        offset: i16,
    ) {
        static ONES: [u8; VECTOR_BYTES] = [1; _];
        let (chunks, planes, bytes) = (C::WIDTH.chunks(), C::WIDTH.planes(), C::WIDTH.period_bytes());
        let (top, len) = (self.periods.start * bytes, self.periods.len());
        let lead = (LEAD / bytes).min(len);
        let (scales, scale_stride) = if scales.is_empty() { (&ONES[..], 0) } else { (scales, VECTOR_BYTES) };
        assert!(scales.len() >= len * chunks * scale_stride);
        let [a, b, c, d] = pass.inputs;
        let inputs: [i32; 2] = bytemuck::cast([a, b, a, b, c, d, c, d]);

        // The requests run ahead into the next pass's columns.
        let columns = pass.columns.map(|column| column.wrapping_add(top));
        let own = columns.map(|column| column.wrapping_add(lead * bytes));
        let later = next.columns.map(|column| column.wrapping_add(top).wrapping_sub((len - lead) * bytes));
        for (periods, ahead) in [(0..len - lead, own), (len - lead..len, later)] {
            let partials = self.partials[periods.start * chunks * planes * 2..].chunks_exact_mut(chunks * planes * 2);
            let products = self.products[periods.start * chunks * PANELS..].chunks_exact_mut(chunks * PANELS);
            for (period, (partials, products)) in periods.zip(partials.zip(products)) {
                let scales = scales.as_ptr().wrapping_add(period * chunks * scale_stride);
                if SCALE {
                    (0..chunks).for_each(|chunk| prefetch(scales.wrapping_add(LEAD + chunk * VECTOR_BYTES)));
                }
                macro_rules! half {
                    ($half:literal) => {
                        let mut zipped = [[s.splat_i(0); MAX_VECTORS]; PAIRS];
                        for vector in 0..C::WIDTH.vectors() {
                            let at = period * bytes + vector * VECTOR_BYTES;
                            prefetch(ahead[2 * $half].wrapping_add(at));
                            prefetch(ahead[2 * $half + 1].wrapping_add(at));
                            for pair in 0..PAIRS {
                                let (a, b) = (columns[2 * pair], columns[2 * pair + 1]);
                                // SAFETY: `Operands` promises that the rows are within the columns, which are whole
                                // periods.
                                let (a, b) = unsafe { (s.load(a.add(at)), s.load(b.add(at))) };
                                zipped[pair][vector] = s.zip_bytes(a, b, $half == 1);
                            }
                        }
                        unroll_8!(S, index => if index < chunks * planes {
                            let (chunk, plane) = (index / planes, index % planes);
                            let partial = &mut partials[2 * index + $half];
                            let mut sum = load(s, partial);
                            for pair in 0..PAIRS {
                                let codes = C::WIDTH.plane(s, &zipped[pair], index);
                                sum = s.add_halves(sum, s.dot_bytes(codes, s.splat_i(inputs[pair])));
                            }
                            store(s, partial, if SCALE { s.splat_i(0) } else { sum });
                            if SCALE {
                                if plane == planes - 1 {
                                    sum = s.add_halves(sum, s.splat_i(bytemuck::cast([offset; 2])));
                                }
                                // SAFETY: as asserted above, each chunk has a vector of scales.
                                let scales = unsafe { s.load(scales.add(chunk * scale_stride)) };
                                let both = s.byte_pair(scales, 2 * $half, 2 * $half + 1);
                                for odd in 0..2 {
                                    let scaled = s.dot_pairs(sum, s.and(both, s.splat_i(0xffff << (16 * odd))));
                                    let product = &mut products[chunk * PANELS + 2 * $half + odd];
                                    store(s, product, s.add_i(load(s, product), s.shl(scaled, 4 * plane as u32)));
                                }
                            }
                        });
                    };
                }
                half!(0);
                half!(1);
            }
        }
    }
}

/// Moves the `products` of a block to `out`, given its `panels`' factors.
#[inline(always)]
fn finish<S: Simd>(s: S, form: Form, panels: &[u8], inputs: Inputs<'_>, products: &mut [Vector], out: &mut [f32]) {
    for ((panel, product), out) in panels.chunks_exact(form.panel_bytes()).zip(products).zip(out.chunks_mut(LANES)) {
        let ahead = panel.as_ptr().wrapping_add(2 * LEAD);
        prefetch(ahead);
        if panel.len() > VECTOR_BYTES {
            prefetch(ahead.wrapping_add(VECTOR_BYTES));
            prefetch(ahead.wrapping_add(2 * VECTOR_BYTES));
        }
        let panel = panel.as_ptr();
        // SAFETY: the panel has the fields that its form says.
        unsafe {
            let mins = if form.has_min {
                let weighted = inputs.weighted_sum(
                    s,
                    32,
                    #[inline(always)]
                    |pair| {
                        s.byte_pair(
                            s.load(panel.add((1 + pair / 2) * VECTOR_BYTES)),
                            2 * (pair % 2),
                            2 * (pair % 2) + 1,
                        )
                    },
                );
                Some((weighted, s.load_f16(panel.add(2 * LANES))))
            } else {
                None
            };
            s.write(out, inputs.finish(s, load(s, product), s.load_f16(panel), mins, s.read(out)));
        }
        store(s, product, s.splat_i(0));
    }
}
