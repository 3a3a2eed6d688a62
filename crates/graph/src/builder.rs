//! Builds a [`Graph`] op by op. Every shape is checked here, so that later passes can trust them.

use std::sync::Arc;

use corewise_kernels::{Activation, AttentionSpec, DType, KvHalf, Mask, NormKind, RelativeBias, RopePairs};

use crate::Error;
use crate::ir::{AttentionOp, CustomOp, Graph, KvLayer, KvSource, Lookup, Node, Op, RowSet, Value, Weight, WeightInfo};

/// The most rows or columns of a tensor. It keeps every size computed from them far from overflow.
const MAX_DIM: usize = 1 << 24;

type Result<T> = std::result::Result<T, Error>;

/// Keys and values that attention can read.
#[derive(Clone, Copy, Debug)]
pub struct Kv {
    source: KvSource,
    layer: usize,
    writes: Option<[Value; 2]>,
}

/// How attention scores keys. The default is causal, scaled by `1 / sqrt(head_dim)`, with no bias.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attention {
    mask: Mask,
    scale: Option<f32>,
    bias: Option<RelativeBias>,
}

impl Attention {
    /// Sets which keys a query sees.
    pub fn mask(mut self, mask: Mask) -> Self {
        self.mask = mask;
        self
    }

    /// Sets the factor on the dot products.
    pub fn scale(mut self, scale: f32) -> Self {
        self.scale = Some(scale);
        self
    }

    /// Adds a bias that depends on the head and on the distance from query to key.
    pub fn bias(mut self, bias: RelativeBias) -> Self {
        self.bias = Some(bias);
        self
    }
}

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
    context_layers: Vec<KvLayer>,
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
        self.declare(WeightInfo { name: name.to_owned(), dtype, rows: Some(rows), cols })
    }

    /// Declares a vector: a norm's gain, or a bias.
    pub fn vector(&mut self, name: &str, dtype: DType, len: usize) -> Result<Weight> {
        self.declare(WeightInfo { name: name.to_owned(), dtype, rows: None, cols: len })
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
        self.norm(x, NormKind::Rms, gain, eps)
    }

    /// `(x - mean(x)) / sqrt(variance(x) + eps) * gain`. Follow it with [`add_bias`](Self::add_bias) for the shift.
    pub fn layer_norm(&mut self, x: Value, gain: Weight, eps: f32) -> Result<Value> {
        self.norm(x, NormKind::Layer, gain, eps)
    }

    /// `x · weightᵀ`.
    pub fn matmul(&mut self, x: Value, weight: Weight) -> Result<Value> {
        let (rows, width) = self.shape("matmul", x)?;
        let (features, cols) = self.matrix_shape("matmul", weight)?;
        let name = &self.weights[weight.0].name;
        self.require("matmul", cols == width, || format!("the input has {width} features but {name} takes {cols}"))?;
        Ok(self.push(Op::Matmul(weight), &[x], rows, features))
    }

    /// `x + bias`.
    pub fn add_bias(&mut self, x: Value, bias: Weight) -> Result<Value> {
        self.check_vector("bias", x, bias)?;
        self.map(Op::AddBias(bias), x)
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

    /// `function(x)`.
    pub fn activate(&mut self, x: Value, function: Activation) -> Result<Value> {
        self.map(Op::Activate(function), x)
    }

    /// The angles for [`rope`](Self::rope): each token's position times each of `frequencies`, one for each pair of a
    /// head's features. Make them once and use them in every layer.
    pub fn rope_angles(&mut self, frequencies: &[f32]) -> Result<Value> {
        let usable = (1..MAX_DIM).contains(&frequencies.len()) && frequencies.iter().all(|f| f.is_finite());
        self.require("angles", usable, || "it needs at least one frequency, and all of them finite".to_owned())?;
        Ok(self.push(Op::Angles(frequencies.into()), &[], RowSet::Tokens, 2 * frequencies.len()))
    }

    /// Rotates each head of `x` by `angles`.
    pub fn rope(&mut self, x: Value, angles: Value, pairs: RopePairs) -> Result<Value> {
        let (width, head_dim) = (self.token_width("rope", x)?, self.token_width("rope", angles)?);
        let are_angles = matches!(self.nodes[angles.0].op, Op::Angles(_));
        self.require("rope", are_angles, || "its angles must come from `rope_angles`".to_owned())?;
        self.require("rope", width % head_dim == 0, || format!("{width} features are not whole heads of {head_dim}"))?;
        Ok(self.push(Op::Rope(pairs), &[x, angles], RowSet::Tokens, width))
    }

    /// Appends `keys` and `values`, each of `heads` heads, to a new layer of the sequence's cache.
    pub fn cache(&mut self, keys: Value, values: Value, heads: usize) -> Result<Kv> {
        let (width, other) = (self.token_width("cache", keys)?, self.token_width("cache", values)?);
        self.require("cache", width == other, || format!("keys have {width} features but values have {other}"))?;
        self.require("cache", width.is_multiple_of(heads), || format!("{width} features are not {heads} heads"))?;
        let layer = self.kv_layers.len();
        self.kv_layers.push(KvLayer { heads, head_dim: width / heads });
        let writes = [(keys, KvHalf::Keys), (values, KvHalf::Values)]
            .map(|(x, half)| self.push(Op::CacheWrite(layer, half), &[x], RowSet::Tokens, width));
        Ok(Kv { source: KvSource::Own, layer, writes: Some(writes) })
    }

    /// The next layer of the context cache, which another graph's [`cache`](Self::cache) calls have filled.
    pub fn context(&mut self, heads: usize, head_dim: usize) -> Result<Kv> {
        let usable = (1..=MAX_DIM).contains(&heads.saturating_mul(head_dim));
        self.require("context", usable, || format!("{heads} heads of {head_dim} are out of range"))?;
        self.context_layers.push(KvLayer { heads, head_dim });
        Ok(Kv { source: KvSource::Context, layer: self.context_layers.len() - 1, writes: None })
    }

    /// `softmax(queries · keysᵀ) · values`. Consecutive query heads share a key/value head.
    pub fn attention(&mut self, queries: Value, kv: Kv, options: Attention) -> Result<Value> {
        let width = self.token_width("attention", queries)?;
        let KvLayer { heads, head_dim } = self.kv_layer(kv)?;
        self.require("attention", width % (heads * head_dim) == 0, || {
            format!("{width} query features are not whole groups for {heads} key/value heads of {head_dim}")
        })?;
        self.require("attention", options.mask != Mask::Window(0), || "its window is empty".to_owned())?;
        self.require("attention", kv.source == KvSource::Own || options.mask == Mask::Full, || {
            "a context is not ordered with the queries, so its mask must be `Mask::Full`".to_owned()
        })?;
        let mut spec = AttentionSpec::new(head_dim, width / (heads * head_dim)).with_mask(options.mask);
        if let Some(scale) = options.scale {
            spec = spec.with_scale(scale);
        }
        if let Some(bias) = options.bias {
            let (have, want) = (bias.heads(), width / head_dim);
            self.require("attention", have == want, || format!("the bias has {have} heads, the queries {want}"))?;
            spec = spec.with_bias(bias);
        }
        let inputs: Vec<Value> = [queries].into_iter().chain(kv.writes.into_iter().flatten()).collect();
        let op = Op::Attention(AttentionOp { spec, source: kv.source, layer: kv.layer });
        Ok(self.push(op, &inputs, RowSet::Tokens, width))
    }

    /// Keeps the rows of the tokens whose output is asked for. Put it before the output projection.
    pub fn gather(&mut self, x: Value) -> Result<Value> {
        let width = self.token_width("gather", x)?;
        Ok(self.push(Op::Gather, &[x], RowSet::Outputs, width))
    }

    /// Applies an op from outside to each row of `x`, giving `width` features.
    pub fn custom(&mut self, x: Value, op: Arc<dyn CustomOp>, width: usize) -> Result<Value> {
        let (rows, _) = self.shape(op.name(), x)?;
        self.require(op.name(), (1..=MAX_DIM).contains(&width), || format!("a width of {width} is out of range"))?;
        Ok(self.push(Op::Custom(op), &[x], rows, width))
    }

    /// The graph whose steps return `output`, gathered if it was not.
    pub fn finish(mut self, mut output: Value) -> Result<Graph> {
        if self.shape("output", output)?.0 == RowSet::Tokens {
            output = self.gather(output)?;
        }
        let Self { nodes, weights, kv_layers, context_layers, .. } = self;
        Ok(Graph { nodes, weights, kv_layers, context_layers, output })
    }

    fn declare(&mut self, info: WeightInfo) -> Result<Weight> {
        let WeightInfo { name, dtype, rows, cols } = &info;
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
        let (rows, cols) = self.matrix_shape("embed", table)?;
        if let Lookup::Position(offset) = lookup {
            self.require("embed", offset < rows, || format!("the offset {offset} is past the table's {rows} rows"))?;
        }
        Ok(self.push(Op::Embed(table, lookup), &[], RowSet::Tokens, cols))
    }

    fn norm(&mut self, x: Value, kind: NormKind, gain: Weight, eps: f32) -> Result<Value> {
        self.check_vector("norm", x, gain)?;
        self.require("norm", eps.is_finite() && eps >= 0.0, || format!("an epsilon of {eps} is out of range"))?;
        self.map(Op::Norm { kind, gain, eps }, x)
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
        self.nodes.push(Node { op, inputs: inputs.to_vec(), rows, width, scope: self.scope.clone() });
        Value(self.nodes.len() - 1)
    }

    fn shape(&self, op: &str, x: Value) -> Result<(RowSet, usize)> {
        let node = self.nodes.get(x.0).filter(|node| !matches!(node.op, Op::CacheWrite(..)));
        node.map(|node| (node.rows, node.width)).ok_or_else(|| self.foreign(op))
    }

    /// The width of a value that must still have a row for every token.
    fn token_width(&self, op: &str, x: Value) -> Result<usize> {
        let (rows, width) = self.shape(op, x)?;
        self.require(op, rows == RowSet::Tokens, || "it needs every token, but its input was gathered".to_owned())?;
        Ok(width)
    }

    fn kv_layer(&self, kv: Kv) -> Result<KvLayer> {
        let layers = if kv.source == KvSource::Own { &self.kv_layers } else { &self.context_layers };
        let writes_layer = |write: &Value| matches!(self.nodes.get(write.0), Some(Node { op: Op::CacheWrite(layer, _), .. }) if *layer == kv.layer);
        let ours = kv.writes.iter().flatten().all(writes_layer);
        layers.get(kv.layer).filter(|_| ours).copied().ok_or_else(|| self.foreign("attention"))
    }

    fn matrix_shape(&self, op: &str, weight: Weight) -> Result<(usize, usize)> {
        let info = self.weights.get(weight.0).ok_or_else(|| self.foreign(op))?;
        let rows = info.rows.ok_or_else(|| self.error(op, format!("{} is a vector, not a matrix", info.name)))?;
        Ok((rows, info.cols))
    }

    fn check_vector(&self, op: &str, x: Value, vector: Weight) -> Result<()> {
        let (_, width) = self.shape(op, x)?;
        let WeightInfo { name, rows, cols, .. } = self.weights.get(vector.0).ok_or_else(|| self.foreign(op))?;
        self.require(op, rows.is_none(), || format!("{name} is a matrix, not a vector"))?;
        self.require(op, width % cols == 0, || format!("the input has {width} features but {name} has {cols}"))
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
