//! The instructions that decide which positions count: the bounds of pages, the choice among them, and the tally of a
//! limited cache.
//!
//! A token's choice follows from its own query and the one before it, wherever that is: in the step, or in the state
//! that the last step left. So it does not matter where steps end, or whether they had drafts.

use std::ops::Range;

use corewise_graph::{Instruction, Location, Operand, SelectionOp, TallyOp};
use corewise_kernels::{self as kernels, KvHalf, PAGE_POSITIONS, Pages, Queries, RowsMut};

use super::TileRun;
use super::attention::in_sequence;
use crate::KvCache;
use crate::kv::Transition;
use crate::rows::Row;

/// In the last column of a choice: it was made by this very token's query. Otherwise that column is 0.
const OWN: f32 = 1.0;

impl TileRun<'_> {
    /// The layer and the heads of the bounds that `operand` declares.
    fn declared_bounds(&self, operand: Operand) -> (usize, Range<usize>) {
        let Operand::Access(index) = operand else { unreachable!("pages are never in scratch memory") };
        let (plan, access) = (self.data.plan, &self.tile.accesses[index]);
        let Location::Bounds { layer, .. } = plan.buffers()[access.buffer].location else {
            unreachable!("the compiler puts bounds in pages")
        };
        assert!(!access.write || access.rows == self.tile.rows, "a tile writes its own rows");
        let head_bytes = plan.graph().kv_layers()[layer].head_dim * size_of::<f32>();
        (layer, access.bytes.start / head_bytes..access.bytes.end / head_bytes)
    }

    /// A page's bounds go with the token that fills it.
    pub(super) fn write_bounds(&self, instruction: &Instruction) {
        let (layer, heads) = self.declared_bounds(instruction.output);
        assert_eq!(self.declared_heads(instruction.inputs[0]), (layer, KvHalf::Keys, heads.clone()));
        for row in self.rows.iter().filter(|row| (row.position + 1).is_multiple_of(PAGE_POSITIONS)) {
            let cache = &self.data.sequences[row.sequence].cache;
            let (layout, page) = (cache.layout(), cache.page(layer, row.position / PAGE_POSITIONS));
            for head in heads.clone() {
                // SAFETY: this task declares a read of these keys, and a write of these bounds for the one row that they
                // go with. The step checked that the cache alone holds the page.
                let (keys, out) = unsafe { (&*page.half(layer, head, KvHalf::Keys), &mut *page.bounds(layer, head)) };
                kernels::key_bounds(self.data.isa, layout.kv_type, layout.head_dim(layer), keys, out);
            }
        }
    }

    /// The heads of a tile of choices, whose bounds it declares a read of.
    fn choosing_heads(&self, op: &SelectionOp, instruction: &Instruction) -> Range<usize> {
        let heads = self.tile.cols.start / op.budget.choice_cols()..self.tile.cols.end / op.budget.choice_cols();
        assert_eq!(self.declared_bounds(instruction.inputs[1]), (op.layer, heads.clone()));
        heads
    }

    /// Chooses among `candidates` for one of [`choosing_heads`](Self::choosing_heads).
    fn choose(
        &self,
        op: &SelectionOp,
        (cache, head): (&KvCache, usize),
        query: &[f32],
        candidates: Range<usize>,
        choice: &mut [f32],
        scratch: &mut [f32],
    ) {
        // SAFETY: this task declares a read of this head's bounds, so the step's writes to them are over.
        let bounds = |page: usize| unsafe { &*cache.page(op.layer, page).bounds(op.layer, head) };
        let chosen = &mut choice[..op.budget.chosen];
        kernels::select_pages(self.data.isa, &op.spec, query, candidates, &bounds, chosen, scratch);
    }

    pub(super) fn select_pages(
        &self,
        op: &SelectionOp,
        instruction: &Instruction,
        mut out: RowsMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        let (queries, width, cols) = (self.input(instruction, 0), op.spec.group_width(), op.budget.choice_cols());
        let halo = queries.rows() - self.rows.len();
        for (index, head) in self.choosing_heads(op, instruction).enumerate() {
            let query_in = |row: usize| &queries.row(row)[index * width..][..width];
            for (row, token) in self.rows.iter().enumerate() {
                let (sequence, choice) =
                    (&self.data.sequences[token.sequence], &mut out.row(row)[index * cols..][..cols]);
                choice.fill(0.0);
                let Some(candidates) = op.budget.candidates(token.position).filter(|_| token.is_decoded) else {
                    continue;
                };
                let (mut query, mut mark) = (query_in(halo + row), OWN);
                if let Some(lookahead) = op.lookahead {
                    let is_close = |before: &[f32]| {
                        kernels::query_similarity(self.data.isa, op.spec.head_dim(), before, query)
                            >= lookahead.similarity
                    };
                    if token.position == sequence.cache.len() {
                        let entry = last_entry(&sequence.cache.transition(lookahead.layer), entry_floats(op, head));
                        if let Some(entry) =
                            entry.filter(|entry| entry.last() == Some(&OWN) && is_close(&entry[..width]))
                        {
                            choice[..cols - 1].copy_from_slice(&entry[width..][..cols - 1]);
                            continue;
                        }
                    } else if token.position > sequence.decodes_from && is_close(query_in(halo + row - 1)) {
                        (query, mark) = (query_in(halo + row - 1), 0.0);
                    }
                }
                self.choose(op, (&sequence.cache, head), query, candidates, choice, scratch);
                choice[cols - 1] = mark;
            }
        }
    }

    /// The state has an entry for each token that may turn out to be the last: its query, and its choice for the next
    /// token. The settled one is that of the token before the drafts. An entry that has no choice is zeros.
    pub(super) fn select_ahead(
        &self,
        op: &SelectionOp,
        instruction: &Instruction,
        mut out: RowsMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        let (layer, width, cols) = (self.declared_layer(instruction), op.spec.group_width(), op.budget.choice_cols());
        let (queries, choices) = (self.input(instruction, 0), self.input(instruction, 2));
        for (index, head) in self.choosing_heads(op, instruction).enumerate() {
            let floats = entry_floats(op, head);
            for (row, &Row { sequence, position, is_decoded, .. }) in self.rows.iter().enumerate() {
                let (sequence, next) = (&self.data.sequences[sequence], &mut out.row(row)[index * cols..][..cols]);
                next.fill(0.0);
                let Some(place) = (position + 1).checked_sub(sequence.end() - sequence.drafts) else { continue };
                let query = &queries.row(row)[index * width..][..width];
                let candidates = op.budget.candidates(position + 1).filter(|_| is_decoded);
                if let Some(candidates) = candidates.clone() {
                    next.copy_from_slice(&choices.row(row)[index * cols..][..cols]);
                    if next[cols - 1] != OWN || op.budget.candidates(position).as_ref() != Some(&candidates) {
                        self.choose(op, (&sequence.cache, head), query, candidates, next, scratch);
                    }
                    next[cols - 1] = OWN;
                }
                let store = |entry: &mut [f32]| {
                    entry.fill(0.0);
                    if candidates.is_some() {
                        entry[..width].copy_from_slice(query);
                        entry[width..].copy_from_slice(next);
                    }
                };
                let state = sequence.cache.transition(layer);
                // SAFETY: this task declares a write of this head for the one token that each entry goes with. If all
                // the tokens are drafts, the entry from before the step goes with the first.
                unsafe {
                    match place {
                        0 => store(state.settle(floats.clone())),
                        _ => store(state.log(place - 1..place, floats.clone()).row(0)),
                    }
                    if place == 1 && position == sequence.cache.len() {
                        let settled = state.settle(floats.clone());
                        match last_entry(&state, floats.clone()) {
                            Some(entry) => settled.copy_from_slice(entry),
                            None => settled.fill(0.0),
                        }
                    }
                }
            }
        }
    }

    /// Only the totals of the pages that a sequence holds mean anything, and only they are carried over.
    pub(super) fn tally(&self, op: &TallyOp, instruction: &Instruction, out: RowsMut<'_, f32>, scratch: &mut [f32]) {
        let (layer, attention, queries) = (self.declared_layer(instruction), &op.attention, self.input(instruction, 0));
        let heads = self.tile.cols.start / TallyOp::HEAD_COLS..self.tile.cols.end / TallyOp::HEAD_COLS;
        self.assert_reads_pages(instruction, attention.layer, &heads);
        self.each_row(out, |_, out| out.fill(0.0));
        let (width, sinks) = (attention.spec.group_width(), self.sinks(attention));
        for (first, rows) in self.runs(in_sequence) {
            let sequence = &self.data.sequences[first.sequence];
            let (cache, state) = (&*sequence.cache, sequence.cache.transition(layer));
            let (limit, evicted) =
                (cache.layout().limit().expect("it serves the graph"), cache.evicted(attention.layer));
            let (before, after) = (cache.len() - evicted, sequence.end() - evicted);
            for (index, head) in heads.clone().enumerate() {
                let start = head * limit.positions();
                // SAFETY: this task declares a write of this head, which the verifier has checked to be over every row.
                let totals = unsafe { state.settle(start..start + after.next_multiple_of(PAGE_POSITIONS)) };
                totals[..before].copy_from_slice(state.settled(start..start + before).unwrap_or_default());
                totals[before..].fill(0.0);

                // SAFETY: this task declares a read of this head, as asserted above.
                let page = |number: usize| unsafe { cache.head(attention.layer, number, head) };
                let pages = Pages::new(cache.layout().kv_type, after, &page);
                for (row, slot) in rows.clone().zip(before..).filter(|(_, slot)| (slot + evicted + 1) % op.every == 0) {
                    let query =
                        Queries::new(queries.slice(row..row + 1, index * width..(index + 1) * width), slot, head);
                    // Every position draws attention from its neighbours, which says little of its later use.
                    let totals = &mut totals[..slot - slot % PAGE_POSITIONS];
                    let query = query.with_sinks(sinks);
                    kernels::tally_attention(self.data.isa, &attention.spec, query, pages, op.decay, totals, scratch);
                }
            }
        }
    }
}

/// Where a head's entry lies in a layer of lookahead state.
fn entry_floats(op: &SelectionOp, head: usize) -> Range<usize> {
    let len = op.spec.group_width() + op.budget.choice_cols();
    head * len..(head + 1) * len
}

/// The entry of the last token before the step, unless the cache has gone back too far to have it.
fn last_entry<'a>(state: &Transition<'a>, floats: Range<usize>) -> Option<&'a [f32]> {
    let pending = state.pending(floats.clone())?;
    pending.rows().checked_sub(1).map(|last| pending.row(last)).or_else(|| state.settled(floats))
}
