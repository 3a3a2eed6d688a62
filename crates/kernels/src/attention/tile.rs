//! Register tiles of a few queries against one page: scores, softmax weights, and the weighted sum of values.
//!
//! The scales of a quantised page stay out of the inner loops. A block's part of a score is scaled as a whole, and the
//! values' scales go into the weights.

use std::ops::Range;

use super::ahead::Ahead;
use super::page_formats::{BLOCK_LEN, Panels};
use super::softmax::{absorb, state_len};
use super::{AttentionSpec, KvHead, PAGE_POSITIONS};
use crate::simd::{LANES, Simd, unroll_8};

/// The vectors of scores that one query has in a page, and the most that a register tile is wide.
pub(super) const PAGE_VECTORS: usize = PAGE_POSITIONS / LANES;

/// The steps of an unrolled loop.
const RUN: usize = 8;

/// A page's scores or weights for one query, or as many of its features.
pub(super) type Line = [f32; PAGE_POSITIONS];

/// What the mask and the bias need to know of a query.
#[derive(Clone, Default)]
pub(super) struct Query {
    pub(super) position: usize,
    pub(super) head: usize,
    pub(super) visible: Range<usize>,
}

impl Query {
    /// The positions that any of consecutive `queries` sees. Both ends of a mask only ever move forward.
    #[inline(always)]
    pub(super) fn visible_to(queries: &[Self]) -> Range<usize> {
        queries[0].visible.start..queries[queries.len() - 1].visible.end
    }
}

/// What becomes of a page's scores.
pub(super) enum Destination<'a> {
    /// Each query's state takes them in, with the values.
    States(&'a mut [f32]),
    /// They are stored, with a line for each query.
    Scores(&'a mut [Line]),
}

/// Some queries and one page.
pub(super) struct Tiles<'a, S> {
    pub(super) s: S,
    pub(super) spec: &'a AttentionSpec,
    pub(super) queries: &'a [Query],
    /// The queries times the scale, padded with zeros: the first line of each, then the second of each, and so on.
    pub(super) scaled: &'a [Line],
    pub(super) first_position: usize,
    pub(super) page: KvHead<'a>,
    pub(super) ahead: Ahead,
    pub(super) destination: Destination<'a>,
}

/// Adds one step to the sums of a register tile: each `vector` times the number of each `row` that `sees` it.
macro_rules! add_products {
    ($s:ident, $sums:ident, $width:ident, |$v:ident| $vector:expr, |$row:ident| $x:expr, $sees:expr) => {{
        let mut xs = [$s.splat(0.0); ROWS];
        for $v in 0..$width {
            let vector = $vector;
            for $row in 0..ROWS {
                if $v == 0 {
                    xs[$row] = $s.splat($x);
                }
                if $sees {
                    // Left alone, the optimiser shuffles the steps of an unrolled loop until the sums spill.
                    let sum = $s.mul_add(vector, xs[$row], $sums[$row][$v]);
                    $sums[$row][$v] = $s.bits_float($s.in_register($s.float_bits(sum)));
                }
            }
        }
    }};
}

impl<S: Simd> Tiles<'_, S> {
    /// Runs every query against the page.
    #[inline(always)]
    pub(super) fn run<K: Panels>(mut self) {
        self.page.assert_fits::<K>(self.spec.head_dim);
        assert!(self.scaled.len() >= self.queries.len() * self.spec.head_dim.div_ceil(PAGE_POSITIONS));
        let mut row = 0;
        while row < self.queries.len() {
            // The constant conditions keep tiles that have no registers, or no use, from being compiled.
            let left = self.queries.len() - row;
            row += if const { S::ACCUMULATORS >= 16 } && left >= 8 {
                self.tile::<K, 8>(row)
            } else if const { S::ACCUMULATORS >= 6 && S::ACCUMULATORS < 16 } && (left == 6 || left > 8) {
                self.tile::<K, 6>(row)
            } else if const { S::ACCUMULATORS >= 4 } && left >= 4 && left != 5 {
                self.tile::<K, 4>(row)
            } else if const { S::ACCUMULATORS >= 3 } && left >= 3 {
                self.tile::<K, 3>(row)
            } else if const { S::ACCUMULATORS >= 2 } && left >= 2 {
                self.tile::<K, 2>(row)
            } else {
                self.tile::<K, 1>(row)
            };
        }
    }

    /// The slots of the page that are among `positions`.
    #[inline(always)]
    fn slots(&self, positions: Range<usize>) -> Range<usize> {
        let within = |position: usize| position.saturating_sub(self.first_position).min(PAGE_POSITIONS);
        within(positions.start)..within(positions.end)
    }

    /// Runs `ROWS` queries from `first` on against the page, in a function of its own. Returns `ROWS`.
    #[inline(always)]
    fn tile<K: Panels, const ROWS: usize>(&mut self, first: usize) -> usize {
        let (s, slots) = (self.s, self.slots(Query::visible_to(&self.queries[first..first + ROWS])));
        if slots.is_empty() {
            return ROWS;
        }
        s.enter(
            #[inline(always)]
            || {
                let (head_dim, width) = (self.spec.head_dim, const { tile_width::<S, K>(ROWS) });
                let runs = PAGE_VECTORS / width * head_dim.div_ceil(RUN)
                    + head_dim.div_ceil(width * LANES) * PAGE_POSITIONS / RUN;
                self.ahead.pace(runs, ROWS, self.queries.len());

                let mut scores = Lines([[0.0; PAGE_POSITIONS]; ROWS]);
                self.score::<K, ROWS>(first, slots.end, &mut scores.0);
                for (scores, query) in scores.0.iter_mut().zip(&self.queries[first..]) {
                    if let Some(bias) = &self.spec.bias {
                        bias.add_to(scores, query.head, query.position, self.first_position);
                    }
                    let seen = self.slots(query.visible.clone());
                    if seen.len() < PAGE_POSITIONS {
                        scores[..seen.start].fill(f32::NEG_INFINITY);
                        scores[seen.end..].fill(f32::NEG_INFINITY);
                    }
                }
                let states = match &mut self.destination {
                    Destination::States(states) => &mut states[first * state_len(head_dim)..],
                    Destination::Scores(lines) => return lines[first..first + ROWS].copy_from_slice(&scores.0),
                };
                let states = &mut states[..ROWS * state_len(head_dim)];
                let shrink = absorb(s, states, &mut scores.0);
                let states = states.as_mut_ptr();
                // SAFETY: these are the tile's states, and nothing else uses them meanwhile.
                unsafe { self.weigh::<K, ROWS>(first, states, slots, &scores.0, &shrink) };
            },
        );
        ROWS
    }

    /// Adds to `out`, which is zeros, the dot products with the keys in the slots before `end`, and maybe more.
    #[inline(always)]
    fn score<K: Panels, const ROWS: usize>(&mut self, first: usize, end: usize, out: &mut [Line; ROWS]) {
        let (s, head_dim, width) = (self.s, self.spec.head_dim, const { tile_width::<S, K>(ROWS) });
        let (keys, span, mut ahead) = (self.page.keys, if K::SCALED { BLOCK_LEN } else { PAGE_POSITIONS }, self.ahead);
        let (mut vector, panel_bytes) = (0, K::key_offset(head_dim, 1, 0) - K::key_offset(head_dim, 0, 0));
        while vector * LANES < end {
            let mut sums = [[s.splat(0.0); PAGE_VECTORS]; ROWS];
            let (mut panel, mut feature) = (keys.as_ptr().wrapping_add(K::key_offset(head_dim, vector, 0)), 0);
            while feature < head_dim {
                let lines = self.scaled.as_ptr().wrapping_add(feature / PAGE_POSITIONS * self.queries.len() + first);
                let mut x = lines.cast::<f32>().wrapping_add(feature % PAGE_POSITIONS);
                for _ in 0..span.min(head_dim - feature).div_ceil(RUN) {
                    ahead.advance(const { run_bytes::<S, K>(ROWS) });
                    // SAFETY: `run` checked the sizes of the page and of the queries, `width` divides the page's
                    // vectors, and both are padded to whole runs of features.
                    unroll_8!(S, step => unsafe {
                        add_products!(
                            s, sums, width,
                            |v| K::key(s, panel.add(v * panel_bytes), step),
                            |row| x.add(row * PAGE_POSITIONS + step).read(),
                            true
                        )
                    });
                    (panel, x) = (panel.wrapping_add(RUN * LANES * K::BITS / 8), x.wrapping_add(RUN));
                }
                if K::SCALED {
                    for v in 0..width {
                        let scales = K::scales(s, keys, feature / BLOCK_LEN, vector + v);
                        for row in 0..ROWS {
                            let out = &mut out[row].as_chunks_mut::<LANES>().0[(vector + v) % PAGE_VECTORS];
                            let total = s.mul_add(sums[row][v], scales, s.read(out));
                            s.write(out, total);
                            sums[row][v] = s.splat(0.0);
                        }
                    }
                }
                feature += span;
            }
            for row in 0..if K::SCALED { 0 } else { ROWS } {
                for v in 0..width {
                    s.write(&mut out[row].as_chunks_mut::<LANES>().0[(vector + v) % PAGE_VECTORS], sums[row][v]);
                }
            }
            vector += width;
        }
        self.ahead = ahead;
    }

    /// Shrinks each query's sum of values, and adds those of `slots` that it sees by their weights. It takes in no
    /// others: a later token's, or one that was never written, may hold a NaN, which even a weight of zero lets through.
    ///
    /// # Safety
    /// `states` is writable for `ROWS` states.
    #[inline(always)]
    unsafe fn weigh<K: Panels, const ROWS: usize>(
        &mut self,
        first: usize,
        states: *mut f32,
        slots: Range<usize>,
        weights: &[Line; ROWS],
        shrink: &[f32; LANES],
    ) {
        let (s, head_dim, width) = (self.s, self.spec.head_dim, const { tile_width::<S, K>(ROWS) });
        let (len, vectors, values) = (state_len(head_dim), head_dim.div_ceil(LANES), self.page.values);
        let (queries, mut ahead) = (&self.queries[first..first + ROWS], self.ahead);
        let seen_by_all = self.slots(queries[ROWS - 1].visible.start..queries[0].visible.end);
        let (mut vector, mut scaled) = (0, Lines(*weights));
        while vector < vectors {
            if K::SCALED && vector % 2 == 0 {
                for part in 0..PAGE_VECTORS {
                    let scales = K::scales(s, values, vector / 2, part);
                    for row in 0..ROWS {
                        let weights = s.read(&weights[row].as_chunks::<LANES>().0[part]);
                        s.write(&mut scaled.0[row].as_chunks_mut::<LANES>().0[part], s.mul(weights, scales));
                    }
                }
            }
            let weights = if K::SCALED { &scaled.0 } else { weights }.as_ptr().cast::<f32>();
            // Past the head's end, the last vector is computed again, to the same result.
            let (mut columns, mut panels) = ([0; PAGE_VECTORS], [values.as_ptr(); PAGE_VECTORS]);
            let mut sums = [[s.splat(0.0); PAGE_VECTORS]; ROWS];
            for v in 0..width {
                columns[v] = (vector + v).min(vectors - 1);
                panels[v] = panels[v].wrapping_add(K::value_offset(head_dim, columns[v]));
                for row in 0..ROWS {
                    // SAFETY: `states` has `ROWS` states, each of which starts with `vectors` vectors.
                    let sum = unsafe { s.load_f(states.add(row * len + columns[v] * LANES)) };
                    sums[row][v] = s.mul(sum, s.splat(shrink[row]));
                }
            }
            let mut slot = slots.start;
            while slot < slots.end {
                while slot >= seen_by_all.start && slot + RUN <= seen_by_all.end {
                    ahead.advance(const { run_bytes::<S, K>(ROWS) });
                    // SAFETY: `run` checked the page's size, and these slots and vectors exist.
                    unroll_8!(S, step => unsafe {
                        add_products!(
                            s, sums, width,
                            |v| K::value(s, panels[v], columns[v], slot + step),
                            |row| weights.add(row * PAGE_POSITIONS + slot + step).read(),
                            true
                        )
                    });
                    slot += RUN;
                }
                if slot < slots.end {
                    // SAFETY: likewise.
                    unsafe {
                        add_products!(
                            s,
                            sums,
                            width,
                            |v| K::value(s, panels[v], columns[v], slot),
                            |row| weights.add(row * PAGE_POSITIONS + slot).read(),
                            ROWS == 1 || queries[row].visible.contains(&(self.first_position + slot))
                        );
                    }
                    slot += 1;
                }
            }
            for v in 0..width {
                for row in 0..ROWS {
                    // SAFETY: the vector that was loaded above.
                    unsafe { s.store_f(states.add(row * len + columns[v] * LANES), sums[row][v]) };
                }
            }
            vector += width;
        }
        self.ahead = ahead;
    }
}

#[repr(align(64))]
struct Lines<const ROWS: usize>([Line; ROWS]);

/// The vectors in each row of a register tile: 1, 2 or 4, and no more than share a scale.
const fn tile_width<S: Simd, K: Panels>(rows: usize) -> usize {
    match S::ACCUMULATORS / rows {
        4.. if !K::SCALED => 4,
        // Six sums leave no registers for three queries' numbers and a vector.
        2 if rows == 3 => 1,
        2.. => 2,
        _ => 1,
    }
}

/// The bytes of stored keys or values that a tile goes through in one run. Those of a widened page were at most bytes.
const fn run_bytes<S: Simd, K: Panels>(rows: usize) -> usize {
    RUN * tile_width::<S, K>(rows) * LANES * if K::SCALED { 1 } else { K::UNIT }
}
