//! Lists the columns that one token needs, in the order in which it reads them.

use std::ops::Range;

use super::Columns;
use super::layout::Form;
use super::token::Inputs;

/// Up to four columns of one sub-block, which are read side by side. Any that it lacks repeat one, with an input of zero.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    /// Counted through the whole row.
    pub(super) sub: usize,
    pub(super) columns: [*const u8; 4],
    pub(super) inputs: [i8; 4],
}

/// The passes over some sub-blocks.
pub(super) struct Passes<'a> {
    weights: Columns<'a>,
    form: Form,
    row: &'a [u8],
    subs: Range<usize>,
    /// Of the present sub-block: the columns that have an input, with it, and the passes that are left.
    kept: [(u8, i8); 32],
    len: usize,
    left: Range<usize>,
}

impl<'a> Passes<'a> {
    /// For the columns `cols`, given the token's `row` of inputs.
    pub(super) fn new(weights: Columns<'a>, form: Form, row: &'a [u8], cols: &Range<usize>) -> Self {
        let subs = cols.start / form.width.sub_len()..cols.end / form.width.sub_len();
        Self { weights, form, row, subs, kept: [(0, 0); _], len: 0, left: 0..0 }
    }
}

impl Iterator for Passes<'_> {
    type Item = Pass;

    #[inline(never)]
    fn next(&mut self) -> Option<Pass> {
        let (sub_len, block_len) = (self.form.width.sub_len(), self.form.block_len);
        while self.left.is_empty() {
            let first = self.subs.next()? * sub_len;
            let quants = Inputs::of(self.row, block_len, first >> block_len.ilog2()).quants();
            let mut len = 0;
            for (index, &quant) in quants[first & (block_len - 1)..][..sub_len].iter().enumerate() {
                self.kept[len % 32] = (index as u8, quant);
                len += usize::from(quant != 0);
            }
            (self.len, self.left) = (len, 0..len.div_ceil(4));
        }
        // The columns are dealt out, so each that a pass reads is followed in memory by one that the next pass reads. One
        // or two that are left over come first.
        let (sub, index, dealt) = (self.subs.start - 1, self.left.next()?, (self.len + 1) / 4);
        let (first, step) = match index.checked_sub(self.left.end - dealt) {
            Some(index) => (index, dealt),
            None => (4 * dealt, 1),
        };
        let mut pass = Pass { sub, columns: [std::ptr::null(); 4], inputs: [0; 4] };
        for n in 0..4 {
            let is_kept = first + n * step < self.len;
            let (within, quant) = self.kept[if is_kept { first + n * step } else { first }];
            pass.columns[n] = self.weights.needed_column(sub * sub_len + usize::from(within));
            pass.inputs[n] = if is_kept { quant } else { 0 };
        }
        Some(pass)
    }
}
