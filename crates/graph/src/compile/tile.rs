//! Tiling: cuts a group's result into rectangles that fit the cache and share out well.
//!
//! Tiles are listed so that neighbours share what is expensive to fetch, because a worker's home is a run of them.

use std::ops::Range;

use super::properties::Class;
use super::{Context, cost};
use crate::{Node, RowSet, Value};

pub(super) struct Rectangle {
    pub(super) rows: Range<usize>,
    pub(super) cols: Range<usize>,
}

/// Below this, in estimated nanoseconds, handing a tile to another core costs more than it saves.
const MIN_TILE_NS: u64 = 4_000;

/// A part of a row is fetched from another core's cache and sent back, so it must be worth more.
const MIN_ROW_PART_NS: u64 = 16_000;

/// A matmul's tile also has to start its streams of weights.
const MIN_MATMUL_NS: u64 = 8_000;

/// With fewer tokens, fetching the weights again costs more than letting long rows of activations spill into L3.
const MIN_MATMUL_ROWS: usize = 96;

/// The most tokens that run against one unpacking of weights. More gain under 1%.
const MAX_MATMUL_ROWS: usize = 256;

/// A matmul whose tiles are wider than this cannot keep them in L2 for a useful number of tokens.
const MAX_MATMUL_GRANULE: usize = 512;

/// The most weights that a tile of one token reads.
const MAX_TILE_BYTES: usize = 1 << 20;

/// Up to this many tokens read a tile's weights as four streams of panels, and so most quickly if its columns are a
/// multiple of [`STREAMED_COLS`]. One panel alone has two thirds of that speed.
const MAX_STREAMED_ROWS: usize = 8;
const STREAMED_COLS: usize = 4 * corewise_kernels::PANEL_ROWS;

/// A worker with this many such runs of columns gains more from whole ones than from small last tiles.
const LONG_HOME: usize = 12;

/// Tiles that read more than this share out badly, unless each worker has many.
const LONG_TILE_BYTES: usize = 512 << 10;

/// The experts in a tile of several tokens. One that two tiles share is fetched twice, so a tile should have many.
const TILE_EXPERTS: f64 = 12.0;

/// An expert with fewer rows than this takes longer to fetch than to multiply, once several cores share the memory.
const FETCH_BOUND_ROWS: f64 = 8.0;

/// The columns of such a tile, where there are tiles to spare. Each copies its tokens' rows together anew.
const EXPERT_TILE_COLS: usize = 128;

/// The query features in a tile of attention: enough to use each page many times while it is in L1.
const ATTENTION_TILE_FEATURES: usize = 8192;

/// The fewest query heads, over all its tokens, in a tile of attention. Each tile fetches the whole context again.
const ATTENTION_TILE_QUERIES: usize = 64;

/// A group, and what its tiles are sized by.
struct Cutter<'a> {
    cx: &'a Context<'a>,
    nodes: &'a [Value],
    rows: usize,
    width: usize,
    granule: usize,
}

/// How a group is cut: as its heaviest node needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Light,
    Matmul,
    Attention,
    Recurrence,
}

impl Kind {
    pub(super) fn of(cx: &Context<'_>, nodes: &[Value]) -> Self {
        let kinds = nodes.iter().map(|&node| match cx.properties(node).class {
            Class::Light => Kind::Light,
            Class::Matmul { .. } => Kind::Matmul,
            Class::Attention { .. } => Kind::Attention,
            Class::Recurrence { .. } | Class::Serial => Kind::Recurrence,
        });
        kinds.max().unwrap_or(Kind::Light)
    }
}

/// The columns on whose multiples a tile of `nodes`, which have one width, may end. It is at most that width.
pub(super) fn granule(cx: &Context<'_>, nodes: &[Value]) -> usize {
    let width = cx.graph.node(nodes[0]).width;
    nodes.iter().fold(1, |granule, &node| lcm(granule, cx.properties(node).granule).min(width))
}

fn lcm(a: usize, b: usize) -> usize {
    let (mut x, mut y) = (a, b);
    while y != 0 {
        (x, y) = (y, x % y);
    }
    a / x * b
}

pub(super) fn tile(cx: &Context<'_>, nodes: &[Value]) -> Vec<Rectangle> {
    let cutter = Cutter::new(cx, nodes);
    match Kind::of(cx, nodes) {
        _ if !cx.options.tiling => cutter.one_per_worker(),
        Kind::Matmul => cutter.matmul(),
        Kind::Recurrence => cutter.recurrence(),
        Kind::Attention => cutter.attention(),
        Kind::Light => cutter.light(),
    }
}

/// Whether even the narrowest tiles of `nodes` would overflow the cache, or be too few and too long to share out.
pub(super) fn is_too_coarse(cx: &Context<'_>, nodes: &[Value]) -> bool {
    let cutter = Cutter::new(cx, nodes);
    let few = |rows: usize, per_worker: usize| {
        cx.target.workers > 1 && cutter.rows.div_ceil(rows) * cutter.granules() < per_worker * cx.target.workers
    };
    match Kind::of(cx, nodes) {
        Kind::Matmul => {
            let rows = cutter.matmul_rows();
            let long = cutter.nanoseconds(rows, cutter.granule) > cutter.matmul_budget(rows, LONG_TILE_BYTES);
            cutter.granule > MAX_MATMUL_GRANULE || (long && few(rows, 8))
        }
        Kind::Attention => few(1, 2),
        Kind::Recurrence => few(cutter.rows, 2),
        Kind::Light => false,
    }
}

impl<'a> Cutter<'a> {
    fn new(cx: &'a Context<'a>, nodes: &'a [Value]) -> Self {
        let Node { rows, width, .. } = *cx.graph.node(nodes[0]);
        Self { cx, nodes, rows: cx.options.capacity(rows), width, granule: granule(cx, nodes) }
    }

    fn granules(&self) -> usize {
        self.width.div_ceil(self.granule)
    }

    fn nanoseconds(&self, rows: usize, cols: usize) -> u64 {
        cost::nanoseconds(&cost::work(self.cx, self.nodes, rows, cols)).max(1)
    }

    fn cols(&self, granules: Range<usize>) -> Range<usize> {
        granules.start * self.granule..self.width.min(granules.end * self.granule)
    }

    /// One token's experts share nothing, so each gets tiles of its own, and waits for no other.
    fn is_one_token_routed(&self) -> bool {
        matches!(self.cx.graph.node(self.nodes[0]).rows, RowSet::Pairs(pairs) if pairs.active == self.rows)
    }

    /// If it multiplies by experts, the rows that each can be expected to have.
    fn rows_per_expert(&self) -> Option<f64> {
        self.nodes.iter().find_map(|&node| match self.cx.properties(node).class {
            Class::Matmul { experts, .. } => Some(cost::rows_per_expert(self.cx, node, experts?)),
            Class::Light | Class::Serial | Class::Attention { .. } | Class::Recurrence { .. } => None,
        })
    }

    /// How many times as tall and as narrow as usual a tile of experts is. Two workers find an expert that two tiles share
    /// in L3 the second time. More of them flush it, so where fetching is the limit, they do better with fewer such edges.
    fn expert_tile_stretch(&self) -> usize {
        let (Some(each), workers) = (self.rows_per_expert(), self.cx.target.workers) else { return 1 };
        let tiles = self.granules() * self.rows.div_ceil((2.0 * each * TILE_EXPERTS) as usize);
        if workers > 2 && (2.0..FETCH_BOUND_ROWS).contains(&each) && tiles >= 6 * workers { 2 } else { 1 }
    }

    /// As many rows as keep their activations in half of L2, where they stay from one tile to the next.
    fn matmul_rows(&self) -> usize {
        if let Some(each) = self.rows_per_expert() {
            let experts = TILE_EXPERTS * self.expert_tile_stretch() as f64;
            let most = if self.is_one_token_routed() { 1 } else { ((each * experts) as usize).min(MAX_MATMUL_ROWS) };
            return self.rows.div_ceil(self.rows.div_ceil(most));
        }
        let graph = self.cx.graph;
        let matmuls = self.nodes.iter().filter(|&&node| Kind::of(self.cx, &[node]) == Kind::Matmul);
        let mut inputs: Vec<Value> = matmuls.map(|&node| graph.node(node).inputs[0]).collect();
        inputs.dedup();
        let inputs = inputs.iter().map(|&input| graph.node(input));
        let input_bytes: usize = inputs.map(|input| input.element.row_bytes(input.width)).sum();
        let most = (self.cx.target.l2_bytes / 2 / input_bytes).clamp(MIN_MATMUL_ROWS, MAX_MATMUL_ROWS);
        // Register tiles are 3, 4, 6 or 8 tokens tall.
        self.rows.div_ceil(self.rows.div_ceil(most)).next_multiple_of(8).min(self.rows)
    }

    /// How long a tile should take. For one token that is the time in which one L2 of weights streams in, which is long
    /// enough for the prefetchers to get going. Tiles of more tokens may take longer, as their phases do.
    fn matmul_budget(&self, rows: usize, most_bytes: usize) -> u64 {
        let work = crate::Work {
            weight_bytes: self.cx.target.l2_bytes.clamp(1 << 10, most_bytes) as u64,
            ..Default::default()
        };
        cost::nanoseconds(&work) * (rows / 8).max(1).isqrt() as u64
    }

    /// Row by row, so that a worker keeps its tokens' activations and streams weights past them.
    fn matmul(&self) -> Vec<Rectangle> {
        let rows = self.matmul_rows();
        let granules_in = |ns: u64| (ns / self.nanoseconds(rows, self.granule)).max(1) as usize;
        let (narrowest, widest) =
            (granules_in(MIN_MATMUL_NS), granules_in(self.matmul_budget(rows, MAX_TILE_BYTES).max(MIN_MATMUL_NS)));
        let spare = self.granules() * self.rows.div_ceil(rows) / (4 * self.cx.target.workers);
        let expert_granules = EXPERT_TILE_COLS / self.expert_tile_stretch() / self.granule;
        let least = if rows > 1 && self.rows_per_expert().is_some() { spare.min(expert_granules) } else { 0 };
        let (narrowest, widest) = (narrowest.max(least), widest.max(least));
        let homes = self.cx.target.workers.div_ceil(self.rows.div_ceil(rows)).min(self.granules().div_ceil(narrowest));

        // Each worker's run ends in ever smaller tiles. Thieves take from that end, so all finish close together.
        // A slow core keeps the tile that it has begun. The more workers would wait for it, the smaller that must be.
        let parts = self.cx.target.workers.min(4);
        let streamed = if rows <= MAX_STREAMED_ROWS { STREAMED_COLS.div_ceil(self.granule) } else { 1 };
        let mut cuts = Vec::new();
        for Range { mut start, end } in split_evenly(self.granules(), homes) {
            let narrowest = if end - start >= LONG_HOME * streamed { narrowest.max(streamed) } else { narrowest };
            while start < end {
                let len = (end - start).div_ceil(parts).min(widest).max(narrowest);
                let next = end.min(start + if len > streamed { len - len % streamed } else { len });
                cuts.push(self.cols(start..next));
                start = next;
            }
        }
        let row_cuts = split_by(self.rows, rows);
        row_cuts
            .flat_map(|rows| cuts.iter().map(move |cols| Rectangle { rows: rows.clone(), cols: cols.clone() }))
            .collect()
    }

    /// Head by head, so that a worker keeps reading the same keys and values.
    fn attention(&self) -> Vec<Rectangle> {
        let wanted = 4 * self.cx.target.workers;
        let shape = self.nodes.iter().find_map(|&node| match self.cx.properties(node).class {
            Class::Attention { head_dim, by_split, .. } => Some((head_dim, by_split)),
            Class::Light | Class::Serial | Class::Matmul { .. } | Class::Recurrence { .. } => None,
        });
        let (head_dim, by_split) = shape.expect("a group of this kind has attention");
        let (rows, granules) = if by_split {
            // A power of two, so that no tile has splits of two heads.
            let splits = (self.rows * self.granules() / wanted).clamp(1, corewise_kernels::KV_SPLITS);
            (1, 1 << splits.ilog2())
        } else {
            let features = ATTENTION_TILE_FEATURES.max(ATTENTION_TILE_QUERIES * head_dim);
            let rows = (features / self.granule).min(self.rows * self.granules() / wanted);
            (rows.max(1), 1)
        };
        let col_cuts = split_by(self.granules(), granules).map(|granules| self.cols(granules));
        col_cuts
            .flat_map(|cols| split_by(self.rows, rows).map(move |rows| Rectangle { rows, cols: cols.clone() }))
            .collect()
    }

    /// Every row, since each token needs the one before, by as few columns as are worth a task.
    fn recurrence(&self) -> Vec<Rectangle> {
        let granules = MIN_TILE_NS.div_ceil(self.nanoseconds(self.rows, self.granule)) as usize;
        split_by(self.granules(), granules).map(|run| Rectangle { rows: 0..self.rows, cols: self.cols(run) }).collect()
    }

    /// Whole rows, as many as fill a small part of L2. Rows that are slow, and too few to go round, are cut up.
    fn light(&self) -> Vec<Rectangle> {
        let fit = self.cx.target.l2_bytes / 16 / (self.width * size_of::<f32>());
        let worthwhile = (MIN_TILE_NS / self.nanoseconds(1, self.width)) as usize;
        let rows = fit.min(self.rows.div_ceil(self.cx.target.workers)).max(worthwhile).max(1);
        let rows = if self.is_one_token_routed() { 1 } else { rows };
        let wanted = self.cx.target.workers / self.rows.div_ceil(rows);
        let parts = wanted.min((self.nanoseconds(1, self.width) / MIN_ROW_PART_NS) as usize).max(1);
        let cuts = || split_evenly(self.granules(), parts).map(|granules| self.cols(granules));
        split_by(self.rows, rows)
            .flat_map(|rows| cuts().map(move |cols| Rectangle { rows: rows.clone(), cols }))
            .collect()
    }

    /// Shares out columns where there is heavy work in them, and otherwise rows.
    fn one_per_worker(&self) -> Vec<Rectangle> {
        let workers = self.cx.target.workers;
        if Kind::of(self.cx, self.nodes) == Kind::Light {
            split_evenly(self.rows, workers).map(|rows| Rectangle { rows, cols: 0..self.width }).collect()
        } else {
            split_evenly(self.granules(), workers)
                .map(|run| Rectangle { rows: 0..self.rows, cols: self.cols(run) })
                .collect()
        }
    }
}

fn split_by(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// At most `parts` runs, none of them empty.
fn split_evenly(len: usize, parts: usize) -> impl Iterator<Item = Range<usize>> {
    let parts = parts.min(len);
    (0..parts).map(move |part| part * len / parts..(part + 1) * len / parts)
}
