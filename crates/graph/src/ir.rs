//! The IR: a list of nodes in which each node reads only earlier ones.
//!
//! Every value is a matrix `[rows, width]`. Its rows are the tokens of a step, flat over all sequences, the subset
//! of them that needs an output, or their pairs with experts. How many there are is decided at compile time, not here.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use corewise_kernels::{ActivationType, ColumnLayout, DType};

use crate::{KvRetention, Op};

/// The result of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) usize);

impl Value {
    /// The position of its node in [`Graph::nodes`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// A tensor of the checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Weight(pub(crate) usize);

impl Weight {
    /// Its position in [`Graph::weights`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// How a tensor is held while steps run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// A matrix, repacked for the matmul kernels.
    Packed,
    /// A matrix that is held by input column, so that a matmul can skip the inputs that are zero.
    Columns,
    /// So many matrices, one after another and repacked likewise. Its rows are those of them all.
    Experts(usize),
    /// A vector, as `f32`.
    Vector,
    /// A convolution's taps, as `f32`. It is stored with a row for each channel.
    Filter,
    /// A matrix that stays where it is stored, and is read a row at a time.
    Table,
}

/// What a graph expects of one tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WeightInfo {
    /// The name under which the runtime asks for its bytes.
    pub name: String,
    /// How it is stored.
    pub dtype: DType,
    /// Output features of a matrix; `None` for a vector.
    pub rows: Option<usize>,
    /// Input features of a matrix, or the length of a vector.
    pub cols: usize,
    /// How it is held.
    pub layout: Layout,
}

impl WeightInfo {
    /// Its size as stored.
    pub fn bytes(&self) -> usize {
        self.rows.unwrap_or(1) * self.row_bytes()
    }

    /// Where its weights lie, if it is held [by column](Layout::Columns).
    pub fn column_layout(&self) -> Option<ColumnLayout> {
        ColumnLayout::new(self.dtype, self.rows.filter(|_| self.layout == Layout::Columns)?, self.cols)
    }

    /// The size of one row as stored.
    pub fn row_bytes(&self) -> usize {
        self.cols / self.dtype.block_len() * self.dtype.block_bytes()
    }
}

/// Rows of floats that each sequence of a step supplies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Input {
    /// The name under which they are given.
    pub name: String,
    /// The floats for each token.
    pub width: usize,
}

/// The keys and values that one attention layer keeps for each token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KvLayer {
    /// Key/value heads.
    pub heads: usize,
    /// Features of one head.
    pub head_dim: usize,
}

/// The state, of fixed size, that one recurrent op keeps for each sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecurrentLayer {
    /// The inputs of the last `taps - 1` tokens.
    #[non_exhaustive]
    Convolution {
        /// Features of each.
        channels: usize,
        /// The tokens that a result depends on, its own included.
        taps: usize,
    },
    /// A matrix for each value head.
    #[non_exhaustive]
    Delta {
        /// Value heads.
        heads: usize,
        /// Features of a key, and rows of a matrix.
        key_dim: usize,
        /// Features of a value, and columns of a matrix.
        value_dim: usize,
    },
    /// The last token's queries, and the pages that they chose for the next token. A sequence can go on without it.
    #[non_exhaustive]
    Lookahead {
        /// Key/value heads.
        heads: usize,
        /// The floats for each.
        floats: usize,
    },
    /// The attention that each position of a limited cache has drawn. It cannot undo draft tokens.
    #[non_exhaustive]
    Tally {
        /// The layer of the cache.
        kv_layer: usize,
        /// Key/value heads.
        heads: usize,
        /// The most positions that each holds.
        positions: usize,
    },
}

/// Which rows a value has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowSet {
    /// Every token of the step.
    Tokens,
    /// The tokens whose output was asked for.
    Outputs,
    /// Each pair of a token and one of the experts that it is routed to, sorted by expert and then by token.
    Pairs(Pairs),
}

impl RowSet {
    /// How many rows it has in a step of `tokens` tokens, `outputs` of which need an output.
    pub fn count(self, tokens: usize, outputs: usize) -> usize {
        match self {
            RowSet::Tokens => tokens,
            RowSet::Outputs => outputs,
            RowSet::Pairs(Pairs { active, of_outputs, .. }) => active * if of_outputs { outputs } else { tokens },
        }
    }

    /// The same for only the tokens whose output was asked for.
    pub(crate) fn of_outputs(self) -> Self {
        match self {
            RowSet::Tokens | RowSet::Outputs => RowSet::Outputs,
            RowSet::Pairs(pairs) => RowSet::Pairs(Pairs { of_outputs: true, ..pairs }),
        }
    }
}

impl fmt::Display for RowSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            RowSet::Tokens => f.write_str("Tokens"),
            RowSet::Outputs => f.write_str("Outputs"),
            RowSet::Pairs(Pairs { active, of_outputs: false, .. }) => write!(f, "Tokens x {active}"),
            RowSet::Pairs(Pairs { active, of_outputs: true, .. }) => write!(f, "Outputs x {active}"),
        }
    }
}

/// The rows of one [`Routing`](crate::Routing).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pairs {
    /// The experts of each token.
    pub active: usize,
    pub(crate) of_outputs: bool,
    /// Tells routings apart, since each has its pairs in an order of its own.
    pub(crate) routing: usize,
}

impl Pairs {
    /// The width of a [routing table](Op::SortPairs).
    pub const COLUMNS: usize = 4;
}

/// One op, its inputs, and the shape of its result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub inputs: Vec<Value>,
    /// The rows of its result.
    pub rows: RowSet,
    /// The features of its result.
    pub width: usize,
    /// The part of the model that it belongs to, such as `layer 3`.
    pub scope: Arc<str>,
    /// How its result is stored.
    pub(crate) element: ActivationType,
}

impl Node {
    /// Where the features `cols` lie in one row of its result.
    pub(crate) fn byte_range(&self, cols: &Range<usize>) -> Range<usize> {
        self.element.row_bytes(cols.start)..self.element.row_bytes(cols.end)
    }
}

/// A model's equations, with every shape checked. [`GraphBuilder`](crate::GraphBuilder) makes one.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) weights: Vec<WeightInfo>,
    pub(crate) kv_layers: Vec<KvLayer>,
    pub(crate) kv_windows: Vec<Option<usize>>,
    pub(crate) kv_retention: KvRetention,
    pub(crate) recurrent_layers: Vec<RecurrentLayer>,
    pub(crate) context_layers: Vec<KvLayer>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) output: Value,
    pub(crate) named_outputs: Vec<(String, Value)>,
}

impl Graph {
    /// Its nodes, in an order in which they can run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node that computes `value`.
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    /// The tensors that it reads.
    pub fn weights(&self) -> &[WeightInfo] {
        &self.weights
    }

    /// The declaration of `weight`.
    pub fn weight(&self, weight: Weight) -> &WeightInfo {
        &self.weights[weight.0]
    }

    /// The layers of the cache that it fills.
    pub fn kv_layers(&self) -> &[KvLayer] {
        &self.kv_layers
    }

    /// For each of [`kv_layers`](Self::kv_layers) that only windowed attention reads, the widest of those windows.
    pub fn kv_windows(&self) -> &[Option<usize>] {
        &self.kv_windows
    }

    /// What the others keep.
    pub fn kv_retention(&self) -> KvRetention {
        self.kv_retention
    }

    /// The state of its convolutions and delta rules, and of its approximations.
    pub fn recurrent_layers(&self) -> &[RecurrentLayer] {
        &self.recurrent_layers
    }

    /// The layers that it expects of a context cache; none for most graphs.
    pub fn context_layers(&self) -> &[KvLayer] {
        &self.context_layers
    }

    /// The floats that it takes.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The value that a step returns.
    pub fn output(&self) -> Value {
        self.output
    }

    /// The values that can be read by name after a step.
    pub fn named_outputs(&self) -> &[(String, Value)] {
        &self.named_outputs
    }

    /// Every value that outlives a step: the [output](Self::output), then the [named ones](Self::named_outputs).
    pub fn outputs(&self) -> impl Iterator<Item = Value> {
        [self.output].into_iter().chain(self.named_outputs.iter().map(|&(_, value)| value))
    }

    /// For each node, the nodes that read it.
    pub(crate) fn consumers(&self) -> Vec<Vec<Value>> {
        let mut consumers = vec![Vec::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            for input in &node.inputs {
                consumers[input.0].push(Value(index));
            }
        }
        consumers
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, node) in self.nodes.iter().enumerate() {
            write!(f, "%{index} = {}", node.op.name())?;
            for input in &node.inputs {
                write!(f, " %{}", input.0)?;
            }
            if let Op::Input(input) = node.op {
                write!(f, " {}", self.inputs[input].name)?;
            }
            for &weight in node.op.weights() {
                write!(f, " {} ({})", self.weight(weight).name, self.weight(weight).dtype)?;
            }
            writeln!(f, " : [{}, {}] {:?}", node.rows, node.width, node.element)?;
        }
        self.named_outputs.iter().try_for_each(|(name, value)| writeln!(f, "output {name} = %{}", value.0))?;
        writeln!(f, "return %{}", self.output.0)
    }
}
