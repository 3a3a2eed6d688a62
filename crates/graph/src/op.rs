//! The ops of the IR.
//!
//! The enums here are exhaustive, so that the compiler's table of properties and a runtime's choice of kernels do not
//! compile until they cover a new op.

use std::sync::Arc;

use corewise_kernels::{
    Activation, ActivationType, AttentionSpec, ColumnLayout, KvHalf, NormKind, RopePairs, SPARSE_TOKENS,
};

use crate::{CustomNode, PageBudget, Weight, WeightInfo};

/// Which of a sequence's caches attention reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KvSource {
    /// The sequence's own tokens.
    Own,
    /// A cache that another graph filled beforehand, such as an encoder's.
    Context,
}

/// Which row of an embedding table a token takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The row of its id.
    Token,
    /// The row of its position plus this offset.
    Position(usize),
    /// Row 0 in the first text of a pair, and row 1 in the second.
    Segment,
}

/// Which key head serves each value head of a delta rule, where there are fewer of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadOrder {
    /// Consecutive value heads share one, as in Hugging Face checkpoints.
    Grouped,
    /// The value heads take them in turn, as in GGUF files.
    Tiled,
}

impl HeadOrder {
    /// The key head of value head number `head`.
    pub fn key_head(self, head: usize, key_heads: usize, value_heads: usize) -> usize {
        match self {
            HeadOrder::Grouped => head / (value_heads / key_heads),
            HeadOrder::Tiled => head % key_heads,
        }
    }
}

/// How a router's logits choose a token's experts and weigh them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scoring {
    /// The weights are a softmax over all the experts, so those of the chosen ones sum to less than 1.
    Softmax,
    /// The weights are a softmax over the chosen experts, which is the same as scaling the above to sum to 1.
    TopSoftmax,
    /// The weights are the logits' sigmoids.
    Sigmoid {
        /// Added to the sigmoids to choose the experts, but not to weigh them.
        bias: Option<Weight>,
        /// Divides the weights by their sum plus this.
        normalize: Option<f32>,
    },
}

/// The parameters of an attention node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttentionOp {
    /// Head size, group size, scale, mask and bias.
    pub spec: AttentionSpec,
    /// The cache that it reads.
    pub source: KvSource,
    /// The layer within that cache.
    pub layer: usize,
    /// For each query head, the score of one more key, whose value is zeros.
    pub sinks: Option<Weight>,
    /// If it is set, a decoded token attends only to so many pages, and a fourth input has the chosen ones.
    pub budget: Option<PageBudget>,
}

/// The parameters of a choice of pages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SelectionOp {
    /// That of the attention that it chooses for.
    pub spec: AttentionSpec,
    /// The layer of the sequence's cache.
    pub layer: usize,
    /// How many pages to choose, and among which.
    pub budget: PageBudget,
    /// Unless it is set, each token chooses by its own query.
    pub lookahead: Option<Lookahead>,
}

/// When a decoded token takes the pages that the one before it chose.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Lookahead {
    /// The place in [`Graph::recurrent_layers`](crate::Graph::recurrent_layers) of that choice.
    pub layer: usize,
    /// The least mean cosine between the two tokens' queries of a key/value head.
    pub similarity: f32,
}

/// The parameters of a tally of attention.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TallyOp {
    /// The attention whose weights it adds up.
    pub attention: AttentionOp,
    /// Its place in [`Graph::recurrent_layers`](crate::Graph::recurrent_layers).
    pub layer: usize,
    /// One token in so many counts.
    pub every: usize,
    /// The factor on the totals at each of those.
    pub decay: f32,
}

impl TallyOp {
    /// The columns of its result that stand for one key/value head. They are zeros.
    pub const HEAD_COLS: usize = 16;
}

/// The parameters of a matmul whose matrix is held [by column](crate::Layout::Columns).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SparseMatmul {
    /// The matrix.
    pub weight: Weight,
    /// The most inputs of a row that are not zero. It decides no result.
    pub keep: usize,
    /// If more than 1, a row of the result holds side by side the products with so many parts of the inputs (split-K).
    pub parts: usize,
    /// The multiples on which tiles end.
    pub(crate) granule: usize,
}

impl SparseMatmul {
    pub(crate) fn new(weight: Weight, keep: usize) -> Self {
        // A cache line of a column holds the nibbles of so many rows.
        Self { weight, keep, parts: 1, granule: 2 * ColumnLayout::GRANULE }
    }

    /// For a tile of `rows` by `cols`, given its matrix: the bytes that it reads, if tokens keep inputs at random, and its
    /// multiply-adds.
    pub fn work(&self, matrix: &WeightInfo, rows: usize, cols: usize) -> (u64, u64) {
        let layout = matrix.column_layout().expect("the builder checked");
        let kept = if rows <= SPARSE_TOKENS { self.keep as f64 / matrix.cols as f64 } else { 1.0 };
        let columns = (1.0 - (1.0 - kept).powf(rows as f64)) * (matrix.cols * layout.column_bytes()) as f64;
        let bytes = (layout.scale_bytes() as f64 + columns) * cols as f64 / (layout.rows() * self.parts) as f64;
        (bytes as u64, (kept * rows as f64 * (cols * matrix.cols / self.parts) as f64) as u64)
    }
}

/// What a node computes.
#[derive(Clone, Debug)]
pub enum Op {
    /// A row of a table for each token.
    Embed(Weight, Lookup),
    /// The floats that the sequences supply, by their place in [`Graph::inputs`](crate::Graph::inputs).
    Input(usize),
    /// Normalises each run of `len` features.
    #[non_exhaustive]
    Norm {
        /// What it divides by.
        kind: NormKind,
        /// The features in a run.
        len: usize,
        /// The learned factors on a run's result.
        gain: Option<Weight>,
        /// Added under the root.
        eps: f32,
    },
    /// The input times the transpose of a matrix.
    Matmul(Weight),
    /// Keeps so many of the largest magnitudes in each row, and zeroes the rest.
    Prune(usize),
    /// A matmul that skips the inputs that are zero.
    SparseMatmul(SparseMatmul),
    /// Adds up so many [parts](SparseMatmul::parts) of a product. Only the compiler emits it.
    SumParts(usize),
    /// Adds a vector, repeated across the width if it is shorter.
    AddBias(Weight),
    /// Multiplies by a vector, repeated likewise.
    MulVector(Weight),
    /// The sum of two values.
    Add,
    /// The product of two values, element by element.
    Mul,
    /// The input times a constant.
    Scale(f32),
    /// A non-linearity.
    Activate(Activation),
    /// The input times `1 + beta * ln(1 + floor(position / period))`.
    #[non_exhaustive]
    ScaleByPosition {
        /// How fast the factor grows.
        beta: f32,
        /// The positions that share a factor.
        period: usize,
    },
    /// Each row of the first input times the one number in that row of the second.
    ScaleRows,
    /// The input's columns from this one on.
    Columns(usize),
    /// The cosines, then the sines, of each token's position times each frequency.
    #[non_exhaustive]
    Angles {
        /// One for each pair of features that turns.
        frequencies: Arc<[f32]>,
        /// A factor on the cosines and sines.
        magnitude: f32,
    },
    /// Rotates the start of each head of the first input by the angles in the second.
    #[non_exhaustive]
    Rope {
        /// Which features turn together.
        pairs: RopePairs,
        /// The features of one head.
        head_dim: usize,
    },
    /// A causal convolution of each feature over the tokens.
    #[non_exhaustive]
    Convolve {
        /// Its taps.
        filter: Weight,
        /// Its place in [`Graph::recurrent_layers`](crate::Graph::recurrent_layers).
        layer: usize,
    },
    /// The gated delta rule. Its inputs are the first five fields of [`DeltaRule`](crate::DeltaRule), in order.
    #[non_exhaustive]
    DeltaRule {
        /// Which key head each value head uses.
        order: HeadOrder,
        /// Its place in [`Graph::recurrent_layers`](crate::Graph::recurrent_layers).
        layer: usize,
    },
    /// Stores keys or values in a layer of the sequence's cache.
    CacheWrite(usize, KvHalf),
    /// Attention of the first input over a cache. The other inputs are the writes that it waits for.
    Attention(AttentionOp),
    /// Multiplies each run of so many features by an orthonormal Hadamard matrix.
    Hadamard(usize),
    /// Stores the bounds of the keys in each page that the step fills in this layer.
    KeyBounds(usize),
    /// For each key/value head of a decoded token, the pages to attend to. Its inputs are the queries and the bounds.
    SelectPages(SelectionOp),
    /// Stores the choice for the token after the step. Its inputs are the queries, the bounds and the step's own choice.
    SelectAhead(SelectionOp),
    /// Adds up the attention that each held position draws. Its inputs are that attention's.
    Tally(TallyOp),
    /// For each token, its experts and their weights, from a logit for each expert.
    Route(Scoring),
    /// The routing table: sorts the pairs of a token and one of so many experts. It is the second input of the next four.
    SortPairs(usize),
    /// For each pair, its token's row of the input, or its own, times the transpose of its expert's matrix.
    ExpertMatmul(Weight),
    /// Adds to each pair's row its expert's part of a vector.
    ExpertBias(Weight),
    /// Multiplies each pair's row by its expert's element of a vector.
    ExpertScale(Weight),
    /// For each token, the weighted sum of its pairs' rows.
    Combine,
    /// The rows of the tokens whose output was asked for.
    Gather,
    /// An op supplied from outside.
    Custom(CustomNode),
    /// Rounds activations for an integer matmul. Only the compiler emits it.
    Quantize(ActivationType),
    /// Attention that leaves each split's result unmerged. Only the compiler emits it.
    AttentionSplits(AttentionOp),
    /// Merges the splits of attention. Only the compiler emits it.
    AttentionMerge(AttentionOp),
}

impl Op {
    /// The tensors that it reads.
    pub fn weights(&self) -> &[Weight] {
        match self {
            Op::Embed(weight, _)
            | Op::Matmul(weight)
            | Op::SparseMatmul(SparseMatmul { weight, .. })
            | Op::AddBias(weight)
            | Op::MulVector(weight)
            | Op::ExpertMatmul(weight)
            | Op::ExpertBias(weight)
            | Op::ExpertScale(weight)
            | Op::Convolve { filter: weight, .. } => std::slice::from_ref(weight),
            Op::Norm { gain, .. } => gain.as_slice(),
            Op::Custom(custom) => &custom.weights,
            Op::Route(Scoring::Sigmoid { bias, .. }) => bias.as_slice(),
            Op::Attention(op) | Op::AttentionSplits(op) | Op::Tally(TallyOp { attention: op, .. }) => {
                op.sinks.as_slice()
            }
            Op::Route(Scoring::Softmax | Scoring::TopSoftmax)
            | Op::SortPairs(_)
            | Op::Combine
            | Op::Prune(_)
            | Op::SumParts(_)
            | Op::ScaleRows
            | Op::Add
            | Op::Mul
            | Op::Scale(_)
            | Op::Activate(_)
            | Op::ScaleByPosition { .. }
            | Op::Columns(_)
            | Op::Angles { .. }
            | Op::Rope { .. }
            | Op::DeltaRule { .. }
            | Op::CacheWrite(..)
            | Op::Hadamard(_)
            | Op::KeyBounds(_)
            | Op::SelectPages(_)
            | Op::SelectAhead(_)
            | Op::Gather
            | Op::Input(_)
            | Op::Quantize(_)
            | Op::AttentionMerge(_) => &[],
        }
    }

    /// A short name for plans, profiles and errors.
    pub fn name(&self) -> &str {
        match self {
            Op::Embed(..) => "embed",
            Op::Input(_) => "input",
            Op::Norm { .. } => "norm",
            Op::Matmul(_) => "matmul",
            Op::Prune(_) => "prune",
            Op::SparseMatmul(_) => "sparse",
            Op::SumParts(_) => "sum",
            Op::AddBias(_) | Op::ExpertBias(_) => "bias",
            Op::Add => "add",
            Op::Mul | Op::MulVector(_) => "mul",
            Op::Scale(_) | Op::ScaleByPosition { .. } | Op::ScaleRows | Op::ExpertScale(_) => "scale",
            Op::Activate(_) => "activate",
            Op::Columns(_) => "columns",
            Op::Angles { .. } => "angles",
            Op::Rope { .. } => "rope",
            Op::Convolve { .. } => "convolve",
            Op::DeltaRule { .. } => "delta",
            Op::CacheWrite(..) => "cache",
            Op::Attention(_) | Op::AttentionSplits(_) => "attention",
            Op::AttentionMerge(_) => "merge",
            Op::Hadamard(_) => "hadamard",
            Op::KeyBounds(_) => "bounds",
            Op::SelectPages(_) => "select",
            Op::SelectAhead(_) => "ahead",
            Op::Tally(_) => "tally",
            Op::Route(_) => "route",
            Op::SortPairs(_) => "sort",
            Op::ExpertMatmul(_) => "experts",
            Op::Combine => "combine",
            Op::Gather => "gather",
            Op::Custom(custom) => custom.op.name(),
            Op::Quantize(_) => "quantize",
        }
    }
}
