//! The layers that have weights. Each finds its tensors by Hugging Face module name, checks their shapes, and declares
//! them to the graph, in the types that a file type calls for.

mod experts;

use corewise_graph::{DType, Graph, GraphBuilder, RopePairs, Value, Weight};

use crate::config::Config;
use crate::details::Details;
use crate::error::Result;
use crate::file_type::{Depth, FileType, Role};
use crate::inventory::{Inventory, Source};
use crate::projection::{Location, Projection};
use crate::recipe::{self, Map, Order, Recipe};
use crate::tensors::Tensors;

pub(crate) use experts::{ExpertMatrix, ExpertSizes};

/// Whether a linear layer adds a bias.
#[derive(Clone, Copy)]
pub enum Bias {
    /// It does not.
    Never,
    /// It does, and the checkpoint must have one.
    Always,
    /// It does if the checkpoint has one.
    IfStored,
}

impl From<bool> for Bias {
    fn from(present: bool) -> Self {
        if present { Self::Always } else { Self::Never }
    }
}

impl Bias {
    /// As the flag `key` says. GGUF has no keys for biases: which tensors it stores says it all.
    pub fn read(config: &Config<'_>, key: &str) -> Result<Self> {
        Ok(if config.is_gguf() { Self::IfStored } else { config.flag(key)?.or(false).into() })
    }
}

/// The modules that hold the token embeddings and the projection to logits, which may be one.
#[derive(Clone, Copy)]
pub struct Vocabulary {
    input: &'static str,
    output: &'static str,
    shape: [usize; 2],
}

impl Vocabulary {
    /// The projection to logits.
    pub(crate) fn output(self) -> Projection<'static> {
        Projection::new(self.output, self.shape)
    }
}

/// A graph under construction, and the checkpoint that its weights come from.
pub struct Net<'a> {
    /// For the ops that have no weights, and for those whose weights this type has declared.
    pub ops: GraphBuilder,
    /// The weights of this graph and of those finished before it.
    pub(crate) inventory: Inventory,
    pub(crate) details: Details,
    pub(crate) depth: Depth,
    /// The context that the model is loaded for, if that is not the one that it declares.
    pub(crate) context: Option<usize>,
    /// The model's settings, for the parts that all architectures share.
    pub(crate) config: Config<'a>,
    tensors: Tensors<'a>,
    /// The RoPE angles made so far, by their frequencies and magnitude.
    angles: Vec<(Vec<f32>, f32, Value)>,
}

impl<'a> Net<'a> {
    pub(crate) fn new(config: &Config<'a>, file_type: Option<FileType>) -> Self {
        Self {
            ops: GraphBuilder::new(),
            inventory: Inventory::new(file_type),
            details: Details::default(),
            depth: Depth::default(),
            context: None,
            config: config.clone(),
            tensors: Tensors { checkpoint: config.checkpoint().ok(), dialect: config.dialect(), prefix: String::new() },
            angles: Vec::new(),
        }
    }

    /// Ends this graph, and starts another.
    pub fn finish(&mut self, output: Value) -> Result<Graph> {
        self.angles.clear();
        Ok(std::mem::take(&mut self.ops).finish(output)?)
    }

    /// Whether the tensors are as transformers saves them, and not as llama.cpp's converter leaves them.
    pub fn is_folder(&self) -> bool {
        self.tensors.is_folder()
    }

    /// Whether the checkpoint has this tensor, in the present module. It is false while only settings are checked.
    pub fn is_stored(&self, tensor: &str) -> bool {
        self.tensors.contains(tensor)
    }

    /// The number of the layer that [`stack`](Self::stack) is building.
    pub fn layer(&self) -> usize {
        self.depth.layer
    }

    /// Runs `body` with module names relative to `name`, which also labels its ops.
    pub fn module<T>(&mut self, name: &str, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.within(format!("{}{name}.", self.tensors.prefix), body)
    }

    /// Runs `body` with `label` added to that of its ops. Module names stay as they are.
    pub(crate) fn labelled<T>(&mut self, label: &str, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.within(self.tensors.prefix.clone(), |net| {
            net.ops.scope(format!("{}{label}", net.tensors.prefix));
            body(net)
        })
    }

    /// Runs `body` with whole module names, wherever it is called from.
    pub fn root<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.within(String::new(), body)
    }

    fn within<T>(&mut self, prefix: String, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.enter(prefix);
        let result = body(self);
        self.enter(outer);
        result
    }

    fn enter(&mut self, prefix: String) -> String {
        self.ops.scope(prefix.trim_end_matches('.'));
        std::mem::replace(&mut self.tensors.prefix, prefix)
    }

    /// Passes `x` through the modules `name.0`, `name.1` and so on.
    pub fn stack(
        &mut self,
        name: &str,
        layers: usize,
        x: Value,
        mut block: impl FnMut(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        (0..layers).try_fold(x, |x, layer| {
            self.depth = Depth { layer, layers, ..self.depth };
            self.module(&format!("{name}.{layer}"), |net| block(net, x))
        })
    }

    /// `x · weightᵀ + bias`, for a weight of `[outputs, inputs]`.
    pub fn linear(&mut self, module: &str, x: Value, shape: [usize; 2], bias: Bias, role: Role) -> Result<Value> {
        self.project(Projection::new(module, shape), x, bias, role)
    }

    /// As [`linear`](Self::linear), for a weight that may be a part of a tensor.
    pub(crate) fn project(&mut self, projection: Projection<'_>, x: Value, bias: Bias, role: Role) -> Result<Value> {
        let weight = self.matrix_part(projection, role)?;
        let y = self.ops.matmul(x, weight)?;
        self.add_bias(projection, y, bias)
    }

    /// `x · weightᵀ`, for a weight with one row of `len`. GGUF may store it as a vector.
    pub(crate) fn dot(&mut self, module: &str, x: Value, len: usize) -> Result<Value> {
        let at = self.locate(Projection::new(module, [1, len]), "weight");
        let shape: &[usize] = if self.tensors.get(&at.tensor, &[len]).is_ok() { &[len] } else { &[1, len] };
        let (name, stored, recipe) = self.rows(&at, shape, 1, Map::Same, Role::Kept)?;
        let weight = self.declare_matrix(&name, stored, [1, len], Role::Kept, recipe)?;
        Ok(self.ops.matmul(x, weight)?)
    }

    /// `x · weight + bias`, for a weight of `[inputs, outputs]`. It holds one part of `outputs` for each of `roles`.
    pub fn conv1d<const N: usize>(
        &mut self,
        module: &str,
        x: Value,
        [outputs, inputs]: [usize; 2],
        roles: [Role; N],
    ) -> Result<[Value; N]> {
        let (tensor, stored) = self.tensors.describe(&format!("{module}.weight"), &[inputs, N * outputs])?;
        let parts = Projection::new(module, [N * outputs, inputs]).split([outputs; N]);
        let mut results = [x; N];
        for (index, (part, role)) in parts.into_iter().zip(roles).enumerate() {
            let skip = index * outputs;
            let name = if N == 1 { tensor.clone() } else { part_name(&tensor, skip) };
            let recipe = Recipe::Transposed { tensor: tensor.clone(), order: Order::From(skip) };
            let matrix = self.declare_matrix(&name, stored, [outputs, inputs], role, recipe)?;
            let y = self.ops.matmul(x, matrix)?;
            results[index] = self.add_bias(part, y, Bias::Always)?;
        }
        Ok(results)
    }

    /// The causal convolution of each feature over the last tokens. `filter` has a row of taps for each feature.
    pub(crate) fn convolve(&mut self, filter: Projection<'_>, x: Value, bias: Bias) -> Result<Value> {
        let (at, taps) = (self.locate(filter, "weight"), filter.inputs);
        let shape: &[usize] = if self.is_folder() { &[at.rows, 1, taps] } else { &[at.rows, taps] };
        let (name, stored, recipe) = self.rows(&at, shape, filter.outputs, Map::Same, Role::Kept)?;
        self.inventory.record(&name, recipe);
        let weight = self.ops.filter(&name, self.inventory.vector_type(stored), filter.outputs, taps)?;
        let y = self.ops.convolve(x, weight)?;
        self.add_bias(filter, y, bias)
    }

    /// Normalises each run of `width` features.
    pub fn rms_norm(&mut self, module: &str, x: Value, width: usize, eps: f32) -> Result<Value> {
        let map = if self.tensors.dialect.zero_centred_gains && self.is_folder() { Map::PlusOne } else { Map::Same };
        let gain = self.vector(&format!("{module}.weight"), width, map)?;
        Ok(self.ops.rms_norm(x, gain, eps)?)
    }

    /// A layer norm over `width` features, with its gain and its bias.
    pub fn layer_norm(&mut self, module: &str, x: Value, width: usize, eps: f32) -> Result<Value> {
        let gain = self.vector(&format!("{module}.weight"), width, Map::Same)?;
        let y = self.ops.layer_norm(x, gain, eps)?;
        self.add_bias(Projection::new(module, [width, 1]), y, Bias::Always)
    }

    /// `x * factor`, with no op for a factor of 1.
    pub fn scale(&mut self, x: Value, factor: f32) -> Result<Value> {
        Ok(if factor == 1.0 { x } else { self.ops.scale(x, factor)? })
    }

    /// RoPE's angles, made once for all the layers that turn alike, and the features that they pair up.
    pub fn angles(&mut self, frequencies: Vec<f32>, magnitude: f32) -> Result<(Value, RopePairs)> {
        let pairs = self.tensors.dialect.gguf.filter(|_| !self.is_folder()).map_or(RopePairs::Halves, |it| it.pairs);
        if let Some(&(.., angles)) = self.angles.iter().find(|known| (&known.0, known.1) == (&frequencies, magnitude)) {
            return Ok((angles, pairs));
        }
        let angles = self.root(|net| Ok(net.ops.scaled_rope_angles(&frequencies, magnitude)?))?;
        self.angles.push((frequencies, magnitude, angles));
        Ok((angles, pairs))
    }

    /// The embeddings are the first of `inputs` that is stored. If they `may_tie` with `output`, either of the two can
    /// stand in for the other.
    pub fn vocabulary(
        &self,
        inputs: &[&'static str],
        output: &'static str,
        shape: [usize; 2],
        may_tie: bool,
    ) -> Vocabulary {
        let is_stored = |module| self.is_stored(&format!("{module}.weight"));
        let input = inputs.iter().find(|&&module| is_stored(module)).or(inputs.first()).copied().unwrap_or(output);
        let address = |module| self.tensors.get(&format!("{module}.weight"), &shape).ok().map(|it| it.bytes().as_ptr());
        let [input, output] = match [input, output].map(is_stored) {
            [_, false] if may_tie => [input; 2],
            [false, true] if may_tie => [output; 2],
            // PyTorch stores a tied matrix once, under both names.
            _ if address(input).is_some() && address(input) == address(output) => [input; 2],
            _ => [input, output],
        };
        Vocabulary { input, output, shape }
    }

    /// Each token's row of the embeddings.
    pub fn embed(&mut self, Vocabulary { input, output, shape }: Vocabulary) -> Result<Value> {
        let table = self.matrix(input, shape, if input == output { Role::Logits } else { Role::Other })?;
        Ok(self.ops.embed(table)?)
    }

    /// Each token's row of a table that stays in the file, in its stored type.
    pub(crate) fn embed_from_file(&mut self, module: &str, shape: [usize; 2]) -> Result<Value> {
        let at = self.locate(Projection::new(module, shape), "weight");
        let (name, stored, recipe) = self.rows(&at, &shape, shape[0], Map::Same, Role::Table)?;
        self.inventory.record(&name, recipe);
        let table = self.ops.table(&name, stored, shape[0], shape[1])?;
        Ok(self.ops.embed(table)?)
    }

    /// The projection of `x` to logits. Gather `x` first.
    pub fn logits(&mut self, vocabulary: Vocabulary, x: Value) -> Result<Value> {
        self.project(vocabulary.output(), x, Bias::Never, Role::Logits)
    }

    /// Adds the row of a learned table for each token's position plus `offset`.
    pub fn add_positions(&mut self, module: &str, x: Value, shape: [usize; 2], offset: usize) -> Result<Value> {
        let table = self.matrix(module, shape, Role::Kept)?;
        let positions = self.ops.embed_position(table, offset)?;
        Ok(self.ops.add(x, positions)?)
    }

    /// Adds the sinusoids of each token's position plus `first`.
    pub(crate) fn add_sinusoids(&mut self, x: Value, shape: [usize; 2], first: usize) -> Result<Value> {
        let table = self.declare_matrix("sinusoids", DType::F32, shape, Role::Kept, Recipe::Sinusoids { first })?;
        let positions = self.ops.embed_position(table, 0)?;
        Ok(self.ops.add(x, positions)?)
    }

    /// Adds a table's first row to every token.
    pub(crate) fn add_first_row(&mut self, module: &str, x: Value, shape: [usize; 2]) -> Result<Value> {
        let (table, stored) = self.tensors.describe(&format!("{module}.weight"), &shape)?;
        let recipe = Recipe::rows(&table, Order::From(0), Map::Same);
        let row = self.declare_vector(&format!("{table}[0]"), stored, shape[1], recipe)?;
        Ok(self.ops.add_bias(x, row)?)
    }

    /// The values of a small matrix that the graph holds as constants.
    pub(crate) fn constants(&self, module: &str, shape: [usize; 2]) -> Result<Vec<f32>> {
        recipe::values(self.tensors.get(&format!("{module}.weight"), &shape)?)
    }

    /// Declares a module's `weight`, of `[outputs, inputs]`, for an op of your own or for a lookup.
    pub fn matrix(&mut self, module: &str, shape: [usize; 2], role: Role) -> Result<Weight> {
        self.matrix_part(Projection::new(module, shape), role)
    }

    /// Declares all the values of a small tensor of this `shape` as one vector, which is never quantised. `tensor` is its
    /// whole name within the present module, and a scalar's shape is `[]`.
    pub fn parameter(&mut self, tensor: &str, shape: &[usize]) -> Result<Weight> {
        let len = shape.iter().fold(1, |len: usize, &side| len.saturating_mul(side));
        let at = Location { tensor: tensor.to_owned(), rows: len, order: Order::From(0) };
        let (name, stored, recipe) = self.rows(&at, shape, len, Map::Same, Role::Kept)?;
        self.declare_vector(&name, stored, len, recipe)
    }

    pub(crate) fn vector(&mut self, tensor: &str, len: usize, map: Map) -> Result<Weight> {
        let at = Location { tensor: tensor.to_owned(), rows: len, order: Order::From(0) };
        let (name, stored, recipe) = self.rows(&at, &[len], len, map, Role::Kept)?;
        self.declare_vector(&name, if map == Map::Same { stored } else { DType::F32 }, len, recipe)
    }

    fn matrix_part(&mut self, part: Projection<'_>, role: Role) -> Result<Weight> {
        let at = self.locate(part, "weight");
        let (name, stored, recipe) = self.rows(&at, &[at.rows, part.inputs], part.outputs, Map::Same, role)?;
        self.declare_matrix(&name, stored, [part.outputs, part.inputs], role, recipe)
    }

    fn add_bias(&mut self, part: Projection<'_>, x: Value, bias: Bias) -> Result<Value> {
        let at = self.locate(part, "bias");
        match bias {
            Bias::Never => Ok(x),
            Bias::IfStored if !self.is_stored(&at.tensor) => Ok(x),
            Bias::Always | Bias::IfStored => {
                let (name, stored, recipe) = self.rows(&at, &[at.rows], part.outputs, Map::Same, Role::Kept)?;
                let bias = self.declare_vector(&name, stored, part.outputs, recipe)?;
                Ok(self.ops.add_bias(x, bias)?)
            }
        }
    }

    fn locate(&self, part: Projection<'_>, parameter: &str) -> Location {
        part.locate(parameter, |tensor| self.is_stored(tensor))
    }

    /// The name, stored type and recipe of the weight that is `rows` rows of a tensor of this `shape`.
    fn rows(
        &mut self,
        at: &Location,
        shape: &[usize],
        rows: usize,
        map: Map,
        role: Role,
    ) -> Result<(String, DType, Recipe)> {
        let (tensor, stored) = self.tensors.describe(&at.tensor, shape)?;
        let name = if rows == at.rows { tensor.clone() } else { part_name(&tensor, at.order.source(0)) };
        let (recipe, gguf_name) = (Recipe::rows(&tensor, at.order, map), self.tensors.gguf_name(&at.tensor));
        self.inventory.add_source(Source { tensor, gguf_name, map, role, depth: self.depth });
        Ok((name, stored, recipe))
    }

    fn declare_matrix(
        &mut self,
        name: &str,
        stored: DType,
        [rows, cols]: [usize; 2],
        role: Role,
        recipe: Recipe,
    ) -> Result<Weight> {
        let dtype = self.record_matrix(name, stored, cols, role, recipe)?;
        Ok(self.ops.matrix(name, dtype, rows, cols)?)
    }

    /// Keeps its recipe, and gives the type that it is to have.
    fn record_matrix(&mut self, name: &str, stored: DType, cols: usize, role: Role, recipe: Recipe) -> Result<DType> {
        let dtype = self.inventory.choose(self.tensors.checkpoint, name, stored, cols, role, self.depth)?;
        self.inventory.record(name, recipe);
        Ok(dtype)
    }

    fn declare_vector(&mut self, name: &str, stored: DType, len: usize, recipe: Recipe) -> Result<Weight> {
        self.inventory.record(name, recipe);
        Ok(self.ops.vector(name, self.inventory.vector_type(stored), len)?)
    }
}

/// The name of the part of a tensor that starts at its output `first`.
fn part_name(tensor: &str, first: usize) -> String {
    format!("{tensor}[{first}..]")
}
