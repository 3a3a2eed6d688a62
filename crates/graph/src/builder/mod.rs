//! Builds a [`Graph`] op by op. Every shape is checked here, so that later passes can trust them.

mod custom;
mod experts;
mod ports;
mod sparse;
mod state;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use corewise_kernels::{Activation, ActivationType, DType, NormKind, RopePairs};

pub use experts::{MAX_ACTIVE_EXPERTS, Routing};
pub use ports::MAX_INPUTS;
pub use state::{Attention, DeltaRule, Kv};

use crate::{
    Error, Graph, Input, KvLayer, Layout, Lookup, Node, Op, RecurrentLayer, RowSet, Value, Weight, WeightInfo,
};

/// The most taps of a convolution.
pub const MAX_TAPS: usize = 16;

/// The most rows or columns of a tensor. It keeps every size computed from them far from overflow.
const MAX_DIM: usize = 1 << 24;

type Result<T> = std::result::Result<T, Error>;

/// Writes down a model's equations, unfused.
///
/// ```
/// use corewise_graph::{Activation, DType, GraphBuilder};
///
/// let mut g = GraphBuilder::new();
/// let table = g.matrix("embeddings", DType::F32, 100, 64)?;
/// let up = g.matrix("up", DType::Q8_0, 256, 64)?;
/// let x = g.embed(table)?;
/// let x = g.matmul(x, up)?;
/// let x = g.activate(x, Activation::Silu)?;
/// let graph = g.finish(x)?;
/// assert_eq!(graph.node(graph.output()).width, 256);
/// # Ok::<(), corewise_graph::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct GraphBuilder {
    nodes: Vec<Node>,
    weights: Vec<WeightInfo>,
    kv_layers: Vec<KvLayer>,
    recurrent_layers: Vec<RecurrentLayer>,
    context_layers: Vec<KvLayer>,
    inputs: Vec<Input>,
    named_outputs: Vec<(String, Value)>,
    scope: Arc<str>,
}

impl GraphBuilder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the part of the model that the following ops belong to, for errors, plans and profiles.
    pub fn scope(&mut self, name: impl Into<Arc<str>>) {
        self.scope = name.into();
    }

    /// Declares a matrix of `rows` output and `cols` input features. Declaring a name again gives the same weight.
    pub fn matrix(&mut self, name: &str, dtype: DType, rows: usize, cols: usize) -> Result<Weight> {
        self.declare(WeightInfo { name: name.to_owned(), dtype, rows: Some(rows), cols, layout: Layout::Packed })
    }

    /// Declares a vector: a norm's gain, or a bias.
    pub fn vector(&mut self, name: &str, dtype: DType, len: usize) -> Result<Weight> {
        self.declare(WeightInfo { name: name.to_owned(), dtype, rows: None, cols: len, layout: Layout::Vector })
    }

    /// Declares the taps of a [convolution](Self::convolve): a row for each channel, with its oldest token's tap first.
    pub fn filter(&mut self, name: &str, dtype: DType, channels: usize, taps: usize) -> Result<Weight> {
        self.require("weight", taps <= MAX_TAPS, || format!("{name} has {taps} taps, and the most is {MAX_TAPS}"))?;
        self.declare(WeightInfo {
            name: name.to_owned(),
            dtype,
            rows: Some(channels),
            cols: taps,
            layout: Layout::Filter,
        })
    }

    /// Declares a matrix that is only [looked up](Self::embed) in, and is too large to hold in memory for that. Steps read
    /// its rows from where it is stored.
    pub fn table(&mut self, name: &str, dtype: DType, rows: usize, cols: usize) -> Result<Weight> {
        self.declare(WeightInfo { name: name.to_owned(), dtype, rows: Some(rows), cols, layout: Layout::Table })
    }

    /// The row of `table` for each token's id.
    pub fn embed(&mut self, table: Weight) -> Result<Value> {
        self.look_up(table, Lookup::Token)
    }

    /// The row of `table` for each token's position plus `offset`.
    pub fn embed_position(&mut self, table: Weight, offset: usize) -> Result<Value> {
        self.look_up(table, Lookup::Position(offset))
    }

    /// Row 0 of `table` for the tokens of a sequence's first segment, and row 1 for those of its second. A table of one
    /// row serves both.
    pub fn embed_segment(&mut self, table: Weight) -> Result<Value> {
        self.look_up(table, Lookup::Segment)
    }

    /// `x / sqrt(mean(x²) + eps) * gain`. A gain shorter than `x` normalises each run of its length, such as a head.
    pub fn rms_norm(&mut self, x: Value, gain: Weight, eps: f32) -> Result<Value> {
        self.norm(x, NormKind::Rms, self.vector_len("norm", x, gain)?, Some(gain), eps)
    }

    /// `x / sqrt(mean(x²) + eps)`, over each run of `len` features.
    pub fn plain_rms_norm(&mut self, x: Value, len: usize, eps: f32) -> Result<Value> {
        self.norm(x, NormKind::Rms, len, None, eps)
    }

    /// `x / sqrt(sum(x²) + eps)`, over each run of `len` features.
    pub fn l2_norm(&mut self, x: Value, len: usize, eps: f32) -> Result<Value> {
        self.norm(x, NormKind::L2, len, None, eps)
    }

    /// `(x - mean(x)) / sqrt(variance(x) + eps) * gain`. Follow it with [`add_bias`](Self::add_bias) for the shift.
    pub fn layer_norm(&mut self, x: Value, gain: Weight, eps: f32) -> Result<Value> {
        self.norm(x, NormKind::Layer, self.vector_len("norm", x, gain)?, Some(gain), eps)
    }

    /// `x · weightᵀ`.
    pub fn matmul(&mut self, x: Value, weight: Weight) -> Result<Value> {
        let (rows, width) = self.shape("matmul", x)?;
        let (features, cols) = self.matrix_shape("matmul", weight, &[Layout::Packed])?;
        let name = &self.weights[weight.0].name;
        self.require("matmul", cols == width, || format!("the input has {width} features but {name} takes {cols}"))?;
        Ok(self.push(Op::Matmul(weight), &[x], rows, features))
    }

    /// `x + bias`.
    pub fn add_bias(&mut self, x: Value, bias: Weight) -> Result<Value> {
        self.vector_len("bias", x, bias)?;
        self.map(Op::AddBias(bias), x)
    }

    /// `x * vector`, element by element. A shorter vector is repeated.
    pub fn mul_vector(&mut self, x: Value, vector: Weight) -> Result<Value> {
        self.vector_len("mul", x, vector)?;
        self.map(Op::MulVector(vector), x)
    }

    /// `a + b`.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        self.zip(Op::Add, a, b)
    }

    /// `a * b`, element by element.
    pub fn mul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.zip(Op::Mul, a, b)
    }

    /// `x * factor`.
    pub fn scale(&mut self, x: Value, factor: f32) -> Result<Value> {
        self.map(Op::Scale(factor), x)
    }

    /// Each row of `x` times the one number in that row of `factors`, such as a gate on a shared expert.
    pub fn scale_rows(&mut self, x: Value, factors: Value) -> Result<Value> {
        let ((rows, width), other) = (self.shape("scale", x)?, self.shape("scale", factors)?);
        self.require("scale", other == (rows, 1), || "it needs one factor for each row".to_owned())?;
        Ok(self.push(Op::ScaleRows, &[x, factors], rows, width))
    }

    /// `function(x)`.
    pub fn activate(&mut self, x: Value, function: Activation) -> Result<Value> {
        self.map(Op::Activate(function), x)
    }

    /// The angles for [`rope`](Self::rope): each token's position times each of `frequencies`, one for each pair of a
    /// head's features. Make them once and use them in every layer.
    pub fn rope_angles(&mut self, frequencies: &[f32]) -> Result<Value> {
        self.scaled_rope_angles(frequencies, 1.0)
    }

    /// Angles that also multiply the features that they turn by `magnitude`, as YaRN and LongRoPE do.
    pub fn scaled_rope_angles(&mut self, frequencies: &[f32], magnitude: f32) -> Result<Value> {
        let usable = (1..MAX_DIM).contains(&frequencies.len()) && frequencies.iter().all(|f| f.is_finite());
        self.require("angles", usable, || "it needs at least one frequency, and all of them finite".to_owned())?;
        self.require("angles", magnitude.is_finite(), || format!("a magnitude of {magnitude} is out of range"))?;
        let op = Op::Angles { frequencies: frequencies.into(), magnitude };
        Ok(self.push(op, &[], RowSet::Tokens, 2 * frequencies.len()))
    }

    /// Rotates each head of `x` by `angles`.
    pub fn rope(&mut self, x: Value, angles: Value, pairs: RopePairs) -> Result<Value> {
        self.partial_rope(x, angles, pairs, self.token_width("rope", angles)?)
    }

    /// Rotates the start of each head of `head_dim` features: two of them for each frequency of `angles`.
    pub fn partial_rope(&mut self, x: Value, angles: Value, pairs: RopePairs, head_dim: usize) -> Result<Value> {
        let (width, turned) = (self.token_width("rope", x)?, self.token_width("rope", angles)?);
        let are_angles = matches!(self.nodes[angles.0].op, Op::Angles { .. });
        self.require("rope", are_angles, || "its angles must come from `rope_angles`".to_owned())?;
        self.require("rope", turned <= head_dim, || format!("a head of {head_dim} has no {turned} features to turn"))?;
        self.require("rope", width % head_dim == 0, || format!("{width} features are not whole heads of {head_dim}"))?;
        Ok(self.push(Op::Rope { pairs, head_dim }, &[x, angles], RowSet::Tokens, width))
    }

    /// `x * (1 + beta * ln(1 + floor(position / period)))`, which sharpens attention in long contexts.
    pub fn scale_by_position(&mut self, x: Value, beta: f32, period: usize) -> Result<Value> {
        let usable = beta.is_finite() && period > 0;
        self.require("scale", usable, || format!("a beta of {beta} or a period of {period} is out of range"))?;
        self.token_width("scale", x)?;
        self.map(Op::ScaleByPosition { beta, period }, x)
    }

    /// A copy of some of the features of `x`. Where `x` is a projection, one by some rows of its matrix is faster.
    pub fn columns(&mut self, x: Value, columns: Range<usize>) -> Result<Value> {
        let (rows, width) = self.shape("columns", x)?;
        let usable = !columns.is_empty() && columns.end <= width;
        self.require("columns", usable, || format!("{columns:?} are not some of {width} features"))?;
        Ok(self.push(Op::Columns(columns.start), &[x], rows, columns.len()))
    }

    /// Keeps the rows of the tokens whose output is asked for. Put it before the output projection.
    pub fn gather(&mut self, x: Value) -> Result<Value> {
        let width = self.token_width("gather", x)?;
        Ok(self.push(Op::Gather, &[x], RowSet::Outputs, width))
    }

    /// The graph whose steps return `output`, gathered if it was not.
    pub fn finish(mut self, mut output: Value) -> Result<Graph> {
        if self.shape("output", output)?.0 != RowSet::Outputs {
            output = self.gather(output)?;
        }
        let kv_windows = self.kv_windows();
        let Self { nodes, weights, kv_layers, recurrent_layers, context_layers, inputs, named_outputs, .. } = self;
        Ok(Graph {
            nodes,
            weights,
            kv_layers,
            kv_windows,
            kv_retention: crate::KvRetention::Whole,
            recurrent_layers,
            context_layers,
            inputs,
            output,
            named_outputs,
        })
    }

    fn declare(&mut self, info: WeightInfo) -> Result<Weight> {
        let WeightInfo { name, dtype, rows, cols, .. } = &info;
        let in_range = [rows.unwrap_or(1), *cols].iter().all(|dim| (1..=MAX_DIM).contains(dim));
        self.require("weight", in_range, || format!("each dimension of {name} must be from 1 to {MAX_DIM}"))?;
        self.require("weight", cols % dtype.block_len() == 0, || {
            format!("{name} has rows of {cols}, but {dtype} comes in blocks of {}", dtype.block_len())
        })?;
        if let Some(index) = self.weights.iter().position(|known| known.name == *name) {
            self.require("weight", self.weights[index] == info, || format!("{name} was declared with another shape"))?;
            return Ok(Weight(index));
        }
        self.weights.push(info);
        Ok(Weight(self.weights.len() - 1))
    }

    fn look_up(&mut self, table: Weight, lookup: Lookup) -> Result<Value> {
        let (rows, cols) = self.matrix_shape("embed", table, &[Layout::Packed, Layout::Table])?;
        if let Lookup::Position(offset) = lookup {
            self.require("embed", offset < rows, || format!("the offset {offset} is past the table's {rows} rows"))?;
        }
        Ok(self.push(Op::Embed(table, lookup), &[], RowSet::Tokens, cols))
    }

    fn norm(&mut self, x: Value, kind: NormKind, len: usize, gain: Option<Weight>, eps: f32) -> Result<Value> {
        let (_, width) = self.shape("norm", x)?;
        self.require("norm", width.is_multiple_of(len), || format!("{width} features are not whole runs of {len}"))?;
        self.require("norm", eps.is_finite() && eps >= 0.0, || format!("an epsilon of {eps} is out of range"))?;
        self.map(Op::Norm { kind, len, gain, eps }, x)
    }

    fn map(&mut self, op: Op, x: Value) -> Result<Value> {
        let (rows, width) = self.shape(op.name(), x)?;
        Ok(self.push(op, &[x], rows, width))
    }

    fn zip(&mut self, op: Op, a: Value, b: Value) -> Result<Value> {
        let (left, right) = (self.shape(op.name(), a)?, self.shape(op.name(), b)?);
        self.require(op.name(), left == right, || format!("its operands have the shapes {left:?} and {right:?}"))?;
        Ok(self.push(op, &[a, b], left.0, left.1))
    }

    fn push(&mut self, op: Op, inputs: &[Value], rows: RowSet, width: usize) -> Value {
        let (scope, element) = (self.scope.clone(), ActivationType::F32);
        self.nodes.push(Node { op, inputs: inputs.to_vec(), rows, width, scope, element });
        Value(self.nodes.len() - 1)
    }

    fn shape(&self, op: &str, x: Value) -> Result<(RowSet, usize)> {
        let node = self.nodes.get(x.0).filter(|node| !matches!(node.op, Op::CacheWrite(..)));
        node.map(|node| (node.rows, node.width)).ok_or_else(|| self.foreign(op))
    }

    /// The width of a value that must still have a row for every token.
    fn token_width(&self, op: &str, x: Value) -> Result<usize> {
        let (rows, width) = self.shape(op, x)?;
        self.require(op, rows == RowSet::Tokens, || {
            "it needs every token, but its input was gathered or routed".to_owned()
        })?;
        Ok(width)
    }

    /// The declaration of a weight that must be held in one of `layouts`.
    fn info(&self, op: &str, weight: Weight, layouts: &[Layout]) -> Result<&WeightInfo> {
        let kind = |layout| match layout {
            Layout::Packed => "matrix".to_owned(),
            Layout::Columns => "matrix by column".to_owned(),
            Layout::Experts(count) => format!("stack of {count} experts"),
            Layout::Vector => "vector".to_owned(),
            Layout::Filter => "filter".to_owned(),
            Layout::Table => "table".to_owned(),
        };
        let info = self.weights.get(weight.0).ok_or_else(|| self.foreign(op))?;
        self.require(op, layouts.contains(&info.layout), || {
            format!("{} is a {}, not a {}", info.name, kind(info.layout), kind(layouts[0]))
        })?;
        Ok(info)
    }

    fn matrix_shape(&self, op: &str, weight: Weight, layouts: &[Layout]) -> Result<(usize, usize)> {
        self.info(op, weight, layouts).map(|info| (info.rows.unwrap_or(1), info.cols))
    }

    /// The length of a vector that repeats a whole number of times across `x`.
    fn vector_len(&self, op: &str, x: Value, vector: Weight) -> Result<usize> {
        let (_, width) = self.shape(op, x)?;
        let WeightInfo { name, cols, .. } = self.info(op, vector, &[Layout::Vector])?;
        self.require(op, width % cols == 0, || format!("the input has {width} features but {name} has {cols}"))?;
        Ok(*cols)
    }

    fn require(&self, op: &str, holds: bool, problem: impl FnOnce() -> String) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(op, problem())) }
    }

    fn foreign(&self, op: &str) -> Error {
        self.error(op, "an operand belongs to another graph".to_owned())
    }

    fn error(&self, op: &str, problem: String) -> Error {
        Error::Shape { op: op.to_owned(), scope: self.scope.to_string(), problem }
    }
}
