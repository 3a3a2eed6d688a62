//! The layers that have weights. Each finds its tensors by Hugging Face module name, checks their shapes, and declares
//! them to the graph, in the types that a file type calls for.

use corewise_graph::{DType, Graph, GraphBuilder, Value, Weight};
use corewise_weights::{Checkpoint, Tensor};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::file_type::{Depth, FileType, Role};
use crate::inventory::Inventory;
use crate::names;
use crate::recipe::{self, Recipe};

/// Whether a linear layer adds a bias.
#[derive(Clone, Copy)]
pub(crate) enum Bias {
    Never,
    Always,
    IfStored,
}

impl From<bool> for Bias {
    fn from(present: bool) -> Self {
        if present { Self::Always } else { Self::Never }
    }
}

/// The modules that hold the token embeddings and the projection to logits, which may be one.
#[derive(Clone, Copy)]
pub(crate) struct Vocabulary {
    input: &'static str,
    output: &'static str,
    shape: [usize; 2],
}

/// A graph under construction, and the checkpoint that its weights come from.
pub(crate) struct Net<'a> {
    /// For the ops that have no weights.
    pub(crate) ops: GraphBuilder,
    /// The weights of this graph and of those finished before it.
    pub(crate) inventory: Inventory,
    pub(crate) depth: Depth,
    /// Without one, every tensor that is asked for counts as stored: in F32, and under its GGUF name.
    checkpoint: Option<&'a Checkpoint>,
    /// The enclosing modules' names, each followed by a dot.
    prefix: String,
}

impl<'a> Net<'a> {
    pub(crate) fn new(checkpoint: Option<&'a Checkpoint>, file_type: Option<FileType>) -> Self {
        let inventory = Inventory::new(file_type);
        Self { ops: GraphBuilder::new(), inventory, depth: Depth::default(), checkpoint, prefix: String::new() }
    }

    /// Ends this graph, and starts another.
    pub(crate) fn finish(&mut self, output: Value) -> Result<Graph> {
        Ok(std::mem::take(&mut self.ops).finish(output)?)
    }

    /// Runs `body` with module names relative to `name`, which also labels its ops.
    pub(crate) fn module<T>(&mut self, name: &str, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.prefix.clone();
        self.enter(format!("{outer}{name}."));
        let result = body(self);
        self.enter(outer);
        result
    }

    fn enter(&mut self, prefix: String) {
        self.ops.scope(prefix.trim_end_matches('.'));
        self.prefix = prefix;
    }

    /// Passes `x` through the modules `name.0`, `name.1` and so on.
    pub(crate) fn stack(
        &mut self,
        name: &str,
        layers: usize,
        x: Value,
        mut block: impl FnMut(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        (0..layers).try_fold(x, |x, layer| {
            self.depth = Depth { layer, layers };
            self.module(&format!("{name}.{layer}"), |net| block(net, x))
        })
    }

    /// `x · weightᵀ + bias`, for a weight of `[outputs, inputs]`.
    pub(crate) fn linear(
        &mut self,
        module: &str,
        x: Value,
        shape: [usize; 2],
        bias: Bias,
        role: Role,
    ) -> Result<Value> {
        let weight = self.matrix(module, shape, role)?;
        let y = self.ops.matmul(x, weight)?;
        match bias {
            Bias::Never => Ok(y),
            Bias::IfStored if !self.is_stored(module, "bias") => Ok(y),
            Bias::Always | Bias::IfStored => self.add_bias(module, y, shape[0]),
        }
    }

    /// `x · weight + bias`, for a weight of `[inputs, outputs]`. It holds one part of `outputs` for each of `roles`.
    pub(crate) fn conv1d<const N: usize>(
        &mut self,
        module: &str,
        x: Value,
        [outputs, inputs]: [usize; 2],
        roles: [Role; N],
    ) -> Result<[Value; N]> {
        let weight = self.tensor(module, "weight", &[inputs, N * outputs])?;
        let bias = self.tensor(module, "bias", &[N * outputs])?;
        let mut results = [x; N];
        for (part, role) in roles.into_iter().enumerate() {
            let (skip, suffix) = (part * outputs, if N == 1 { String::new() } else { format!("[{part}]") });
            let recipe = Recipe::Transposed { tensor: weight.name().to_owned(), skip };
            let name = format!("{}{suffix}", weight.name());
            let matrix = self.declare_matrix(&name, weight.dtype(), [outputs, inputs], role, recipe)?;
            let recipe = Recipe::Stored { tensor: bias.name().to_owned(), skip };
            let vector = self.declare_vector(&format!("{}{suffix}", bias.name()), bias.dtype(), outputs, recipe)?;
            let y = self.ops.matmul(x, matrix)?;
            results[part] = self.ops.add_bias(y, vector)?;
        }
        Ok(results)
    }

    /// Normalises each run of `width` features.
    pub(crate) fn rms_norm(&mut self, module: &str, x: Value, width: usize, eps: f32) -> Result<Value> {
        let gain = self.vector(module, "weight", width)?;
        Ok(self.ops.rms_norm(x, gain, eps)?)
    }

    pub(crate) fn layer_norm(&mut self, module: &str, x: Value, width: usize, eps: f32) -> Result<Value> {
        let gain = self.vector(module, "weight", width)?;
        let y = self.ops.layer_norm(x, gain, eps)?;
        self.add_bias(module, y, width)
    }

    /// The embeddings are the first of `inputs` that is stored. If they `may_tie` with `output`, either of the two can
    /// stand in for the other.
    pub(crate) fn vocabulary(
        &self,
        inputs: &[&'static str],
        output: &'static str,
        shape: [usize; 2],
        may_tie: bool,
    ) -> Vocabulary {
        let input = inputs.iter().copied().find(|module| self.is_stored(module, "weight")).unwrap_or(inputs[0]);
        let address = |module| self.tensor(module, "weight", &shape).ok().map(|tensor| tensor.bytes().as_ptr());
        let [input, output] = match [input, output].map(|module| self.is_stored(module, "weight")) {
            [true, false] if may_tie => [input; 2],
            [false, true] if may_tie => [output; 2],
            // PyTorch stores a tied matrix once, under both names.
            _ if address(input).is_some() && address(input) == address(output) => [input; 2],
            _ => [input, output],
        };
        Vocabulary { input, output, shape }
    }

    pub(crate) fn embed(&mut self, Vocabulary { input, output, shape }: Vocabulary) -> Result<Value> {
        let table = self.matrix(input, shape, if input == output { Role::Logits } else { Role::Other })?;
        Ok(self.ops.embed(table)?)
    }

    pub(crate) fn logits(&mut self, vocabulary: Vocabulary, x: Value) -> Result<Value> {
        self.linear(vocabulary.output, x, vocabulary.shape, Bias::Never, Role::Logits)
    }

    /// Adds the row of a learned table for each token's position plus `offset`.
    pub(crate) fn add_positions(&mut self, module: &str, x: Value, shape: [usize; 2], offset: usize) -> Result<Value> {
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
        let table = self.tensor(module, "weight", &shape)?;
        let name = format!("{}[0]", table.name());
        let row = self.declare_vector(&name, table.dtype(), shape[1], Recipe::stored(table.name()))?;
        Ok(self.ops.add_bias(x, row)?)
    }

    /// The values of a small matrix that the graph holds as constants.
    pub(crate) fn constants(&self, module: &str, shape: [usize; 2]) -> Result<Vec<f32>> {
        recipe::values(self.tensor(module, "weight", &shape)?)
    }

    pub(crate) fn matrix(&mut self, module: &str, shape: [usize; 2], role: Role) -> Result<Weight> {
        let (name, stored) = self.name_and_type(module, "weight", &shape)?;
        self.declare_matrix(&name, stored, shape, role, Recipe::stored(&name))
    }

    fn add_bias(&mut self, module: &str, x: Value, len: usize) -> Result<Value> {
        let bias = self.vector(module, "bias", len)?;
        Ok(self.ops.add_bias(x, bias)?)
    }

    fn vector(&mut self, module: &str, parameter: &str, len: usize) -> Result<Weight> {
        let (name, stored) = self.name_and_type(module, parameter, &[len])?;
        self.declare_vector(&name, stored, len, Recipe::stored(&name))
    }

    fn declare_matrix(
        &mut self,
        name: &str,
        stored: DType,
        [rows, cols]: [usize; 2],
        role: Role,
        recipe: Recipe,
    ) -> Result<Weight> {
        let dtype = self.inventory.choose(self.checkpoint, name, stored, cols, role, self.depth)?;
        self.inventory.record(name, recipe);
        Ok(self.ops.matrix(name, dtype, rows, cols)?)
    }

    fn declare_vector(&mut self, name: &str, stored: DType, len: usize, recipe: Recipe) -> Result<Weight> {
        self.inventory.record(name, recipe);
        Ok(self.ops.vector(name, self.inventory.vector_type(stored), len)?)
    }

    fn tensor(&self, module: &str, parameter: &str, shape: &[usize]) -> Result<Tensor<'a>> {
        let name = self.tensor_name(module, parameter);
        shaped(self.checkpoint.ok_or_else(|| Error::misread(&name, "there is no checkpoint"))?, &name, shape)
    }

    fn name_and_type(&self, module: &str, parameter: &str, shape: &[usize]) -> Result<(String, DType)> {
        let name = self.tensor_name(module, parameter);
        let tensor = self.checkpoint.map(|checkpoint| shaped(checkpoint, &name, shape)).transpose()?;
        Ok((name, tensor.map_or(DType::F32, |tensor| tensor.dtype())))
    }

    fn is_stored(&self, module: &str, parameter: &str) -> bool {
        self.checkpoint.is_none_or(|checkpoint| checkpoint.contains(&self.tensor_name(module, parameter)))
    }

    fn tensor_name(&self, module: &str, parameter: &str) -> String {
        let module = format!("{}{module}", self.prefix);
        let Some(folder) = self.checkpoint.filter(|checkpoint| checkpoint.gguf().is_none()) else {
            return format!("{}.{parameter}", names::gguf_module(&module));
        };
        // The first BERT checkpoints have TensorFlow's names for a norm's parameters.
        let older = if parameter == "weight" { "gamma" } else { "beta" };
        let names = [parameter, older].map(|parameter| format!("{module}.{parameter}"));
        // A model saved without its head lacks the first part of every name.
        let spellings = names.iter().flat_map(|name| [Some(&name[..]), name.split_once('.').map(|(_, bare)| bare)]);
        spellings.flatten().find(|name| folder.contains(name)).unwrap_or(&names[0]).to_owned()
    }
}

/// The tensor that the checkpoint calls `name`, if it has the shape that the configuration implies.
pub(crate) fn shaped<'a>(checkpoint: &'a Checkpoint, name: &str, expected: &[usize]) -> Result<Tensor<'a>> {
    let tensor = checkpoint.tensor(name)?;
    if tensor.shape() != expected {
        let (expected, actual) = (expected.to_vec(), tensor.shape().to_vec());
        return Err(Error::Shape { path: Config::new(checkpoint).path(), tensor: name.to_owned(), expected, actual });
    }
    Ok(tensor)
}
