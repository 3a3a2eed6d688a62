//! The instructions that touch pages: cache writes and attention. A tile's rows may belong to several sequences.

use std::ops::Range;

use corewise_graph::{AttentionOp, Instruction, KvSource, Location, Operand};
use corewise_kernels::{self as kernels, KV_SPLITS, KvHalf, KvSlots, PAGE_POSITIONS, Pages, Queries, RowsMut};

use super::TileRun;
use super::fault::Fault;
use crate::rows::Row;

impl TileRun<'_> {
    /// The layer, half and heads of the pages that `operand` declares.
    pub(super) fn declared_heads(&self, operand: Operand) -> (usize, KvHalf, Range<usize>) {
        let Operand::Access(index) = operand else { unreachable!("pages are never in scratch memory") };
        let (plan, access) = (self.data.plan, &self.tile.accesses[index]);
        let Location::Kv { layer, half, .. } = plan.buffers()[access.buffer].location else {
            unreachable!("the compiler puts cached keys and values in pages")
        };
        assert!(!access.write || access.rows == self.tile.rows, "a tile writes its own rows");
        let head_bytes = plan.graph().kv_layers()[layer].head_dim * size_of::<f32>();
        (layer, half, access.bytes.start / head_bytes..access.bytes.end / head_bytes)
    }

    pub(super) fn write_cache(&self, instruction: &Instruction) {
        let (layer, half, heads) = self.declared_heads(instruction.output);
        let (input, head_dim) = (self.input(instruction, 0), self.data.plan.graph().kv_layers()[layer].head_dim);
        let same_page = |a: &_, b: &Row| in_sequence(a, b) && !b.position.is_multiple_of(PAGE_POSITIONS);
        for (first, rows) in self.runs(same_page) {
            let cache = &self.data.sequences[first.sequence].cache;
            let place = first.position - cache.evicted(layer);
            let (page, slot) = (cache.page(layer, place / PAGE_POSITIONS), place % PAGE_POSITIONS);
            for (index, head) in heads.clone().enumerate() {
                let start = page.half(layer, head, half).cast();
                // SAFETY: the step checked that the cache has the graph's layers and that it alone holds this page, so
                // each slot belongs to one row. This task declares a write of these rows and this head; tasks that run
                // meanwhile may write other rows of it, but a read declares every row, and so waits.
                let slots = unsafe {
                    KvSlots::from_raw(cache.layout().kv_type, half, head_dim, start, slot..slot + rows.len())
                };
                if !slots.write(self.data.isa, input.slice(rows.clone(), index * head_dim..(index + 1) * head_dim)) {
                    let fault = Fault::KvRange { sequence: first.sequence, kv_type: cache.layout().kv_type };
                    self.data.first_fault.record(instruction.value, fault);
                }
            }
        }
    }

    pub(super) fn assert_reads_pages(&self, instruction: &Instruction, layer: usize, heads: &Range<usize>) {
        let declared = [1, 2].map(|input| self.declared_heads(instruction.inputs[input]));
        assert_eq!(declared, [KvHalf::Keys, KvHalf::Values].map(|half| (layer, half, heads.clone())));
    }

    pub(super) fn sinks(&self, op: &AttentionOp) -> Option<&[f32]> {
        op.sinks.map(|sinks| self.data.weights.vector(self.data.weight_index[sinks.index()]))
    }

    /// With `by_split`, the tile's columns are splits' states, and otherwise finished heads.
    pub(super) fn attend(
        &self,
        op: &AttentionOp,
        instruction: &Instruction,
        by_split: bool,
        mut out: RowsMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        let (AttentionOp { spec, source, layer, budget, .. }, sinks) = (op, self.sinks(op));
        let (cols, queries) = (&self.tile.cols, self.input(instruction, 0));
        let head_cols = if by_split { KV_SPLITS * spec.split_width() } else { spec.group_width() };
        let heads = cols.start / head_cols..cols.end.div_ceil(head_cols);
        if *source == KvSource::Own {
            self.assert_reads_pages(instruction, *layer, &heads);
        }

        // Under a budget, each decoded token has pages of its own.
        let in_prompt = |a: &Row, b: &Row| in_sequence(a, b) && !b.is_decoded;
        for (first, rows) in self.runs(if budget.is_some() { in_prompt } else { in_sequence }) {
            let sequence = &self.data.sequences[first.sequence];
            let (cache, len) = match (source, sequence.context) {
                (KvSource::Own, _) => (&*sequence.cache, sequence.end()),
                (KvSource::Context, Some(context)) => (context, context.len()),
                (KvSource::Context, None) => unreachable!("the step checked that each sequence has its context"),
            };
            // The kernel sees the pages that count as if there were no others.
            let budget = budget.filter(|budget| first.is_decoded && budget.candidates(first.position).is_some());
            let unread = budget.map_or(0, |budget| first.position + 1 - budget.attended(first.position));
            let skipped = unread + cache.evicted(*layer);
            for (index, head) in heads.clone().enumerate() {
                let chosen = budget.map_or(&[][..], |budget| {
                    &self.input(instruction, 3).row(rows.start)[index * budget.choice_cols()..][..budget.chosen]
                });
                let page = |number: usize| {
                    let later = number + unread / PAGE_POSITIONS;
                    let number =
                        number.checked_sub(1).map_or(0, |at| chosen.get(at).map_or(later, |&page| page as usize));
                    // SAFETY: in a sequence's own cache, this task declares a read of this head, as asserted above, so
                    // the step's writes to it are over. A context is borrowed, so no step writes its pages.
                    unsafe { cache.head(*layer, number, head) }
                };
                let pages = Pages::new(cache.layout().kv_type, len - skipped, &page);
                let group = queries.slice(rows.clone(), index * spec.group_width()..(index + 1) * spec.group_width());
                let group = Queries::new(group, first.position - skipped, head).with_sinks(sinks);
                let ours = cols.start.max(head * head_cols)..cols.end.min((head + 1) * head_cols);
                let out = out.slice(rows.clone(), ours.start - cols.start..ours.end - cols.start);
                if by_split {
                    let split = |col: usize| (col - head * head_cols) / spec.split_width();
                    let splits = split(ours.start)..split(ours.end);
                    kernels::attention_splits(self.data.isa, spec, group, pages, splits, out, scratch);
                } else {
                    kernels::attention(self.data.isa, spec, group, pages, out, scratch);
                }
            }
        }
    }
}

pub(super) fn in_sequence(a: &Row, b: &Row) -> bool {
    a.sequence == b.sequence
}
