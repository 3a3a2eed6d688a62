//! Turns stored rows into columns. No weight changes: each block is taken apart into its codes and scales.

use std::array::from_fn;

use super::SLICE_COLS;
use super::codes::Field;
use super::layout::{CHUNK_ROWS, ColumnLayout, Element, Form};
use crate::DType;
use crate::simd::{LANES, VECTOR_BYTES};

/// What a stored block has beside its codes, in the terms of a [`Form`].
#[derive(Default)]
struct Factors {
    d: [u8; 2],
    dmin: [u8; 2],
    scales: [u8; 16],
    mins: [u8; 8],
}

impl ColumnLayout {
    /// Packs the `stored` rows, which start at row `first`, into their places in `out`, which is the whole matrix and
    /// starts as zeros.
    ///
    /// # Panics
    /// If `first` is no multiple of [`PIECE_ROWS`](Self::PIECE_ROWS), `stored` is not whole rows up to another or up to
    /// the end, or `out` is not of the matrix's [size](Self::bytes).
    pub fn pack(&self, first: usize, stored: &[u8], out: &mut [u8]) {
        let row_bytes = self.cols() / self.dtype().block_len() * self.dtype().block_bytes();
        let (end, is_edge) = (first + stored.len() / row_bytes, |row: usize| row.is_multiple_of(Self::PIECE_ROWS));
        let is_piece = is_edge(first) && (end == self.rows() || end < self.rows() && is_edge(end));
        assert!(is_piece && stored.len().is_multiple_of(row_bytes) && out.len() == self.bytes(), "bad piece");

        let (scales, columns) = out.split_at_mut(self.scale_bytes());
        let mut vectors = vec![[0; SLICE_COLS]; 8 * VECTOR_BYTES];
        for (index, stored) in stored.chunks(Self::PIECE_ROWS * row_bytes).enumerate() {
            let first = first + index * Self::PIECE_ROWS;
            let rows = || (first..).zip(stored.chunks_exact(row_bytes));
            for (slice, columns) in columns.chunks_mut(SLICE_COLS * self.column_bytes()).enumerate() {
                match self.element {
                    Element::Float => self.pack_floats(slice * SLICE_COLS, rows(), columns),
                    Element::Code(form) => {
                        let [start, end] =
                            [first, first + Self::PIECE_ROWS].map(|row| form.width.period_at(row / CHUNK_ROWS));
                        let vectors = &mut vectors[..end.min(self.column_bytes()) - start];
                        vectors.fill([0; _]);
                        for (row, stored) in rows() {
                            let codes = self.take_slice(form, row, slice, stored, scales);
                            put_codes(form, row - first, &codes, vectors);
                        }
                        transpose(vectors, columns, self.column_bytes(), start);
                    }
                }
            }
        }
    }

    /// BF16 has the rows of two panels in the halves of one vector's lanes, from which either widens in one step.
    fn pack_floats<'a>(&self, first_col: usize, rows: impl Iterator<Item = (usize, &'a [u8])>, columns: &mut [u8]) {
        let size = self.dtype().block_bytes();
        let rows: Vec<_> = rows.collect();
        for rows in rows.chunks(2 * LANES) {
            for (col, column) in (first_col..).zip(columns.chunks_exact_mut(self.column_bytes())) {
                for &(row, stored) in rows {
                    let paired = row - row % (2 * LANES) + 2 * (row % LANES) + row / LANES % 2;
                    match self.dtype() {
                        DType::F32 => column[4 * row..][..4].copy_from_slice(&stored[size * col..][..4]),
                        DType::F16 => column[2 * row..][..2].copy_from_slice(&stored[size * col..][..2]),
                        _ => column[2 * paired..][..2].copy_from_slice(&stored[size * col..][..2]),
                    }
                }
            }
        }
    }

    /// The codes of one row in a slice of the columns. Its factors go to their places in `scales`.
    fn take_slice(&self, form: Form, row: usize, slice: usize, stored: &[u8], scales: &mut [u8]) -> [u8; SLICE_COLS] {
        let (chunks, lane, first) = (self.chunks, row % LANES, slice * SLICE_COLS / form.block_len);
        let blocks = stored.chunks_exact(self.dtype().block_bytes()).skip(first);
        let mut codes = [0; SLICE_COLS];
        for ((index, block), codes) in (first..).zip(blocks).zip(codes.chunks_exact_mut(form.block_len)) {
            let factors = take_apart(self.dtype(), block, codes);
            let out = &mut scales[index * form.block_bytes(chunks)..];
            for sub in 0..form.scaled_subs() {
                let byte = 4 * lane + row % CHUNK_ROWS / LANES;
                out[form.scales_at(chunks, sub, row / CHUNK_ROWS) + byte] = factors.scales[sub];
            }
            let panel = &mut out[form.panel_at(chunks, row / LANES)..];
            panel[2 * lane..][..2].copy_from_slice(&factors.d);
            if form.has_min {
                panel[2 * (LANES + lane)..][..2].copy_from_slice(&factors.dmin);
                for (word, mins) in factors.mins[..form.scaled_subs()].chunks_exact(4).enumerate() {
                    panel[(1 + word) * VECTOR_BYTES + 4 * lane..][..4].copy_from_slice(mins);
                }
            }
        }
        codes
    }
}

/// Adds a row's codes to `vectors`, which has for each byte of a piece of a column that byte of every column. A row's byte
/// is the one that zipping two columns, and then parting the even `i16` from the odd, takes to its panel and lane.
fn put_codes(form: Form, row: usize, codes: &[u8; SLICE_COLS], vectors: &mut [[u8; SLICE_COLS]]) {
    let (chunk, panel, lane) = (row / CHUNK_ROWS, row % CHUNK_ROWS / LANES, row % LANES);
    let byte = form.width.period_at(chunk) + lane / 4 * 16 + panel / 2 * 8 + lane % 4 * 2 + panel % 2;
    for Field { vector, from, width, to } in form.width.fields(chunk).into_iter().filter(|field| field.width > 0) {
        let (out, mask) = (&mut vectors[byte + vector * VECTOR_BYTES], u8::MAX >> (8 - width));
        out.iter_mut().zip(codes).for_each(|(out, code)| *out |= (code >> to & mask) << from);
    }
}

/// Writes `vectors` down the columns, from byte `start` of each on.
fn transpose(vectors: &[[u8; SLICE_COLS]], columns: &mut [u8], column_bytes: usize, start: usize) {
    for (index, bytes) in vectors.as_chunks::<VECTOR_BYTES>().0.iter().enumerate() {
        for (col, column) in (0..SLICE_COLS).zip(columns.chunks_exact_mut(column_bytes)) {
            let line: [u8; VECTOR_BYTES] = from_fn(|byte| bytes[byte][col]);
            column[start + index * VECTOR_BYTES..][..VECTOR_BYTES].copy_from_slice(&line);
        }
    }
}

/// Sets `codes` to those of a stored block. The files in [`format`](crate::format) describe each type's fields.
fn take_apart(dtype: DType, block: &[u8], codes: &mut [u8]) -> Factors {
    let half = |at: usize| [block[at], block[at + 1]];
    let mut factors = Factors { d: half(0), dmin: half(2), ..Factors::default() };
    match dtype {
        DType::Q8_0 => codes.iter_mut().zip(&block[2..]).for_each(|(code, byte)| *code = byte ^ 0x80),
        DType::Q4_0 | DType::Q4_1 => nibbles(&block[block.len() - 16..], codes),
        DType::Q5_0 | DType::Q5_1 => {
            let (fifths, low) = block[block.len() - 20..].split_at(4);
            nibbles(low, codes);
            (0..32).for_each(|index| codes[index] |= (fifths[index / 8] >> (index % 8) & 1) << 4);
        }
        DType::Q3_K => {
            for (group, codes) in codes.chunks_exact_mut(32).enumerate() {
                add_field(codes, &block[32 + 32 * (group / 4)..], (2 * (group % 4), 2), 0);
                add_field(codes, block, (group, 1), 2);
            }
            let low = |sub: usize| block[96 + sub % 8] >> (4 * (sub / 8)) & 15;
            let top = |sub: usize| block[104 + sub % 4] >> (2 * (sub / 4)) & 3;
            (factors.d, factors.scales) = (half(108), from_fn(|sub| (low(sub) | top(sub) << 4).wrapping_sub(32)));
        }
        DType::Q4_K | DType::Q5_K => {
            let six_bits = |which: usize, group: usize| {
                let own = block[4 + 4 * which + group % 4];
                if group < 4 { own & 63 } else { block[8 + group] >> (4 * which) & 15 | own >> 6 << 4 }
            };
            for (group, codes) in codes.chunks_exact_mut(32).enumerate() {
                add_field(codes, &block[block.len() - 128 + 32 * (group / 2)..], (4 * (group % 2), 4), 0);
                if dtype == DType::Q5_K {
                    add_field(codes, &block[16..], (group, 1), 4);
                }
                (factors.scales[group], factors.mins[group]) = (six_bits(0, group), six_bits(1, group));
            }
            // The file subtracts its minimums.
            factors.dmin[1] ^= 0x80;
        }
        DType::Q6_K => {
            for (index, codes) in codes.chunks_exact_mut(32).enumerate() {
                let (part, group) = (index / 4, index % 4);
                add_field(codes, &block[64 * part + 32 * (group % 2)..], (4 * (group / 2), 4), 0);
                add_field(codes, &block[128 + 32 * part..], (2 * group, 2), 4);
            }
            (factors.d, factors.scales) = (half(208), from_fn(|sub| block[192 + sub]));
        }
        _ => unreachable!("{dtype} has no layout by column"),
    }
    factors
}

/// Moves a field of each of the first 32 `bytes`, given by its first bit and its width, to bit `to` of its code.
fn add_field(codes: &mut [u8], bytes: &[u8], (from, width): (usize, usize), to: usize) {
    codes[..32]
        .iter_mut()
        .zip(&bytes[..32])
        .for_each(|(code, byte)| *code |= (byte >> from & ((1 << width) - 1)) << to);
}

/// The low nibbles of 16 bytes, and then the high ones.
fn nibbles(bytes: &[u8], codes: &mut [u8]) {
    for (shift, codes) in [0, 4].into_iter().zip(codes.chunks_exact_mut(16)) {
        codes.iter_mut().zip(bytes).for_each(|(code, byte)| *code = byte >> shift & 15);
    }
}
