//! The instructions of a mixture of experts.
//!
//! An expert is chosen by comparisons alone, so no score, however damaged, becomes an index. A token's result depends on
//! no other token: sorting moves its rows but not their sums, which it adds in the order of its own ranking.

use std::ops::Range;

use corewise_graph::{Instruction, MAX_ACTIVE_EXPERTS, Pairs, RowSet};
use corewise_kernels::{self as kernels, Elementwise, Packed, Rows, RowsMut};

use super::TileRun;

/// One of a token's experts. [`Op::Route`](corewise_graph::Op::Route) gives a row of them, the best first.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Choice {
    expert: u32,
    weight: f32,
}

/// A row of the routing table, which is two tables side by side.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    /// With the pairs sorted by expert: this one's expert.
    expert: u32,
    /// Likewise, its token's row.
    token: u32,
    /// With the pairs listed token by token: where this one was sorted to.
    place: u32,
    /// Likewise, its weight.
    weight: f32,
}

const _: () = assert!(size_of::<Entry>() == Pairs::COLUMNS * size_of::<f32>());

/// [`Scoring`](corewise_graph::Scoring), with its bias at hand.
#[derive(Clone, Copy)]
pub(super) enum Scores<'a> {
    Softmax { of_all: bool },
    Sigmoid { bias: Option<&'a [f32]>, normalize: Option<f32> },
}

/// At full strength, the share of the range of a token's scores by which a cached expert ranks higher.
const CACHED_BONUS: f32 = 0.5;

/// Chooses one token's experts. The cache-aware mode's `sway` is its strength, and how much of each expert is cached. It
/// changes ranks but no weight (Skliar et al., 2024).
pub(super) fn route(scores: Scores<'_>, sway: Option<(f32, &[f32])>, logits: &[f32], out: &mut [f32]) {
    let choices: &mut [Choice] = bytemuck::cast_slice_mut(out);
    let sigmoid = |expert: usize| 1.0 / (1.0 + (-logits[expert]).exp());
    let score = |expert: usize| match scores {
        Scores::Sigmoid { bias: Some(bias), .. } => sigmoid(expert) + bias[expert],
        Scores::Sigmoid { bias: None, .. } | Scores::Softmax { .. } => logits[expert],
    };

    // The best expert counts as cached, and so stays the best.
    let sway = sway.map(|(strength, cached)| {
        let (least, most) = (0..logits.len()).map(score).fold((f32::MAX, f32::MIN), |(a, b), x| (a.min(x), b.max(x)));
        (CACHED_BONUS * strength * (most - least), most, cached)
    });
    let score = |expert: usize| match (score(expert), sway) {
        (score, Some((bonus, most, cached))) => score + bonus * if score == most { 1.0 } else { cached[expert] },
        (score, None) => score,
    };

    let (best, mut finite) = (&mut [(f32::NEG_INFINITY, 0); MAX_ACTIVE_EXPERTS][..choices.len()], true);
    for (expert, logit) in logits.iter().enumerate() {
        let score = score(expert);
        finite &= score.is_finite() && logit.is_finite();
        if score > best[best.len() - 1].0 {
            let rank = best.partition_point(|&(better, _)| better >= score);
            best[rank..].rotate_right(1);
            best[rank] = (score, expert);
        }
    }

    if !finite {
        // Its experts must still be distinct.
        choices.iter_mut().zip(0..).for_each(|(choice, expert)| *choice = Choice { expert, weight: f32::NAN });
        return;
    }

    let relative = |logit: f32| (logit - logits[best[0].1]).exp();
    for (choice, &(_, expert)) in choices.iter_mut().zip(&*best) {
        let weight = if let Scores::Softmax { .. } = scores { relative(logits[expert]) } else { sigmoid(expert) };
        *choice = Choice { expert: expert as u32, weight };
    }
    let chosen: f32 = choices.iter().map(|choice| choice.weight).sum();
    let total = match scores {
        Scores::Softmax { of_all: true } => logits.iter().map(|&logit| relative(logit)).sum(),
        Scores::Softmax { of_all: false } => chosen,
        Scores::Sigmoid { normalize, .. } => normalize.map_or(1.0, |eps| chosen + eps),
    };
    choices.iter_mut().for_each(|choice| choice.weight /= total);
}

/// Fills the routing table from every token's choices, by a counting sort.
pub(super) fn sort_pairs(experts: usize, choices: Rows<'_, f32>, table: RowsMut<'_, f32>, scratch: &mut [f32]) {
    let (choices, mut table) = (choices.cast::<Choice>(), table.cast::<Entry>());
    let pairs = || (0..choices.rows()).flat_map(|token| choices.row(token).iter().map(move |choice| (token, choice)));
    let next: &mut [u32] = bytemuck::cast_slice_mut(&mut scratch[..experts]);
    next.fill(0);
    pairs().for_each(|(_, choice)| next[choice.expert as usize] += 1);
    let mut start = 0;
    for count in next.iter_mut() {
        start += std::mem::replace(count, start);
    }
    for (index, (token, &Choice { expert, weight })) in pairs().enumerate() {
        let place = next[expert as usize];
        next[expert as usize] += 1;
        let sorted = &mut table.row(place as usize)[0];
        (sorted.expert, sorted.token) = (expert, token as u32);
        let listed = &mut table.row(index)[0];
        (listed.place, listed.weight) = (place, weight);
    }
}

/// How many tokens chose each expert.
pub(super) fn loads(experts: usize, choices: Rows<'_, f32>) -> Vec<usize> {
    let (choices, mut loads) = (choices.cast::<Choice>(), vec![0; experts]);
    (0..choices.rows()).flat_map(|token| choices.row(token)).for_each(|choice| loads[choice.expert as usize] += 1);
    loads
}

impl TileRun<'_> {
    /// `experts` gives rows of their matrices, counted through them all. A run of rows whose tokens lie apart is first
    /// copied together in `scratch`.
    pub(super) fn expert_matmul<'w>(
        &self,
        instruction: &Instruction,
        experts: impl Fn(Range<usize>) -> Packed<'w>,
        mut out: RowsMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        let (graph, isa, cols) = (self.data.plan.graph(), self.data.isa, &self.tile.cols);
        let node = graph.node(instruction.value);
        let (input, table) = (self.input_bytes(instruction, 0), self.table(instruction));
        let token = |row: usize| table.row(row)[0].token as usize;
        let (gathered, stride) = (bytemuck::cast_slice_mut::<_, u8>(scratch), input.cols().next_multiple_of(64) + 64);

        for (expert, rows) in runs(table) {
            let matrix = experts(expert * node.width + cols.start..expert * node.width + cols.end);
            let mut multiply = |input, rows| kernels::matmul(isa, matrix, input, out.slice(rows, 0..cols.len()));
            if graph.node(node.inputs[0]).rows == node.rows {
                multiply(input.slice(rows.clone(), 0..input.cols()), rows);
            } else if token(rows.end - 1) - token(rows.start) < rows.len() {
                // The tokens are consecutive, as a single one always is.
                multiply(input.slice(token(rows.start)..token(rows.end - 1) + 1, 0..input.cols()), rows);
            } else {
                let most = gathered.len() / stride;
                for rows in rows.clone().step_by(most).map(|first| first..rows.end.min(first + most)) {
                    for (row, copy) in rows.clone().zip(gathered.chunks_exact_mut(stride)) {
                        copy[..input.cols()].copy_from_slice(input.row(token(row)));
                    }
                    let copies = Rows::new(&gathered[..most * stride], stride).slice(0..rows.len(), 0..input.cols());
                    kernels::matmul(isa, matrix, copies, out.slice(rows, 0..cols.len()));
                }
            }
        }
    }

    /// Applies to each routed row the op that `op` gives for its expert.
    pub(super) fn map_by_expert<'v>(
        &self,
        instruction: &Instruction,
        op: impl Fn(usize) -> Elementwise<'v>,
        mut out: RowsMut<'_, f32>,
    ) {
        let input = self.input(instruction, 0);
        for (expert, rows) in runs(self.table(instruction)) {
            let (input, out) = (input.slice(rows.clone(), 0..input.cols()), out.slice(rows, 0..input.cols()));
            kernels::elementwise(self.data.isa, op(expert), input, out);
        }
    }

    pub(super) fn combine(&self, instruction: &Instruction, mut out: RowsMut<'_, f32>) {
        let graph = self.data.plan.graph();
        let RowSet::Pairs(Pairs { active, .. }) = graph.node(graph.node(instruction.value).inputs[0]).rows else {
            unreachable!("the builder checked that the rows are routed")
        };
        let (input, table) = (self.input(instruction, 0), self.table(instruction));
        for (row, token) in (0..out.rows()).zip(self.tile.rows.clone()) {
            let sums = out.row(row);
            sums.fill(0.0);
            for Entry { place, weight, .. } in (token * active..(token + 1) * active).map(|index| table.row(index)[0]) {
                sums.iter_mut().zip(input.row(place as usize)).for_each(|(sum, x)| *sum += weight * x);
            }
        }
    }

    /// The declared rows of the routing table, which is every such op's second input.
    fn table(&self, instruction: &Instruction) -> Rows<'_, Entry> {
        self.input_bytes(instruction, 1).cast()
    }
}

/// Each expert that has some of the sorted pairs in `table`, with their rows.
pub(super) fn runs(table: Rows<'_, Entry>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        let expert = (start < table.rows()).then(|| table.row(start)[0].expert)?;
        end = (start..table.rows()).find(|&row| table.row(row)[0].expert != expert).unwrap_or(table.rows());
        Some((expert as usize, start..end))
    })
}
