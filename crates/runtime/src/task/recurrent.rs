//! The instructions that touch recurrent state: convolutions and the delta rule.
//!
//! Each reads a sequence's state from before the step and writes its state after, which are different blocks. Every
//! float of the latter follows from one element of the result, so the tile that declares that element writes it.

use std::ops::Range;

use corewise_graph::{HeadOrder, Instruction, Location, MAX_TAPS, Operand, RecurrentLayer};
use corewise_kernels::{self as kernels, DeltaTokens, Rows, RowsMut, STRIP_COLUMNS, Strip, StripMut};

use super::TileRun;
use crate::kv::{DeltaParts, Transition};

impl TileRun<'_> {
    /// The recurrent layer of which the instruction declares a write, at just this tile.
    pub(super) fn declared_layer(&self, instruction: &Instruction) -> usize {
        let Some(Operand::Access(index)) = instruction.state else { unreachable!("a recurrent op declares its state") };
        let access = &self.tile.accesses[index];
        let Location::Recurrent { layer, .. } = self.data.plan.buffers()[access.buffer].location else {
            unreachable!("the compiler puts recurrent state in its own buffers")
        };
        let bytes = self.tile.cols.start * size_of::<f32>()..self.tile.cols.end * size_of::<f32>();
        assert!(access.write && access.rows == self.tile.rows && access.bytes == bytes, "a tile writes its own state");
        layer
    }

    /// `filter` has a row for each tap. The settled state is the inputs of the `taps - 1` tokens before the drafts, with
    /// zeros for those before the first token, and an entry of the log is a draft's input.
    pub(super) fn convolve(&self, instruction: &Instruction, filter: Rows<'_, f32>, mut out: RowsMut<'_, f32>) {
        let (layer, cols) = (self.declared_layer(instruction), self.tile.cols.clone());
        let (channels, held) = (filter.cols(), filter.rows() - 1);
        let (filter, input) = (filter.slice(0..held + 1, cols.clone()), self.input(instruction, 0));
        let halo = input.rows() - self.rows.len();
        let settled_row = |index: usize| index * channels + cols.start..index * channels + cols.end;

        for (first, rows) in self.runs(|a, b| a.sequence == b.sequence) {
            let sequence = &self.data.sequences[first.sequence];
            let (state, start) = (sequence.cache.transition(layer), sequence.cache.len());
            let pending = state.pending(cols.clone());
            let (settled_before, settled_after) =
                (start - pending.map_or(0, |log| log.rows()), sequence.end() - sequence.drafts);
            let input_at = |position: usize| match (pending, position.checked_sub(settled_before)) {
                _ if position >= start => input.row(halo + rows.start + position - first.position),
                (Some(pending), Some(entry)) => pending.row(entry),
                _ => state.settled(settled_row(position + held - settled_before)).expect("it has had tokens"),
            };

            let positions = first.position..first.position + rows.len();
            let mut window = [&[][..]; MAX_TAPS];
            for (row, position) in rows.clone().zip(positions.clone()) {
                let seen = position.saturating_sub(held)..position + 1;
                window.iter_mut().zip(seen.clone()).for_each(|(slot, position)| *slot = input_at(position));
                kernels::convolve(self.data.isa, filter, &window[..seen.len()], out.row(row));
            }

            for index in 0..held + sequence.drafts {
                // What is carried over from before the step goes with the step's first token.
                let position = (settled_after + index).checked_sub(held);
                if !positions.contains(&position.unwrap_or(0).max(start)) {
                    continue;
                }
                let store = |row: &mut [f32]| match position {
                    Some(position) => row.copy_from_slice(input_at(position)),
                    None => row.fill(0.0),
                };
                // SAFETY: this task declares a write of these columns for the one token that the row goes with.
                unsafe {
                    match index.checked_sub(held) {
                        None => store(state.settle(settled_row(index))),
                        Some(entry) => store(state.log(entry..entry + 1, cols.clone()).row(0)),
                    }
                }
            }
        }
    }

    pub(super) fn delta_rule(
        &self,
        instruction: &Instruction,
        order: HeadOrder,
        mut out: RowsMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        let layer = self.declared_layer(instruction);
        let RecurrentLayer::Delta { heads, key_dim, value_dim, .. } = self.data.plan.graph().recurrent_layers()[layer]
        else {
            unreachable!("the builder gives a delta rule such a layer")
        };
        let [queries, keys, values, log_decay, beta] = [0, 1, 2, 3, 4].map(|index| self.input(instruction, index));
        for (first, rows) in self.runs(|a, b| a.sequence == b.sequence) {
            let sequence = &self.data.sequences[first.sequence];
            let state = sequence.cache.transition(layer);
            for (head, strip, cols) in strips(self.tile.cols.clone(), value_dim) {
                let key_head = order.key_head(head, keys.cols() / key_dim, heads);
                let key_cols = key_head * key_dim..(key_head + 1) * key_dim;
                let tokens = DeltaTokens {
                    queries: queries.slice(rows.clone(), key_cols.clone()),
                    keys: keys.slice(rows.clone(), key_cols),
                    values: values.slice(rows.clone(), cols.clone()),
                    log_decay: log_decay.slice(rows.clone(), head..head + 1),
                    beta: beta.slice(rows.clone(), head..head + 1),
                };
                let parts = DeltaParts::new(key_dim, value_dim, head, strip);
                // SAFETY: this task declares a write of the strip, which the verifier has checked to be whole and over
                // every row. A head's keys go with its first strip.
                let after = unsafe {
                    StripMut {
                        matrix: state.settle(parts.matrix.clone()),
                        keys: (strip == 0).then(|| state.log(0..sequence.drafts, parts.keys.clone())),
                        deltas: state.log(0..sequence.drafts, parts.deltas.clone()),
                    }
                };
                let out = out.slice(rows.clone(), cols);
                kernels::delta_rule(self.data.isa, tokens, strip_before(&state, parts), after, out, scratch);
            }
        }
    }
}

/// The strips in `cols`: each one's head, its number in that head, and its columns counted from `cols.start`.
fn strips(cols: Range<usize>, value_dim: usize) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
    let mut next = cols.start;
    std::iter::from_fn(move || {
        let (start, within) = (next, next % value_dim);
        next += STRIP_COLUMNS.min(value_dim - within);
        (start < cols.end).then(|| (start / value_dim, within / STRIP_COLUMNS, start - cols.start..next - cols.start))
    })
}

fn strip_before<'a>(state: &Transition<'a>, parts: DeltaParts) -> Option<Strip<'a>> {
    Some(Strip {
        matrix: state.settled(parts.matrix)?,
        keys: state.pending(parts.keys)?,
        deltas: state.pending(parts.deltas)?,
    })
}
