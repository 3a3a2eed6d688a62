//! A model as a GGUF file, in the conventions of llama.cpp's converter: a header, and pieces of tensor data.

mod settings;

use std::collections::HashMap;
use std::ops::Range;

use corewise_graph::DType;
use corewise_weights::{Checkpoint, GgufHeader, Metadata};

use crate::architectures::Architecture;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::file_type::{Depth, Fallback, FileType, Role};
use crate::inventory::{Inventory, Source};
use crate::model::Model;
use crate::recipe::{Map, Order, Recipe, Target};
use crate::rope;
use settings::Settings;

/// About how many values a piece holds. Quantising them takes some tens of milliseconds.
const PIECE_VALUES: usize = 1 << 18;
/// The version of the block layouts, which llama.cpp expects in every quantised file.
const QUANTIZATION_VERSION: u32 = 2;

/// The contents of a GGUF file, made from an unquantised GGUF file, or from a folder of LLaMA, Mistral, Qwen or Gemma 3.
///
/// Pieces can be encoded on any threads and in any order. The file takes them in order.
///
/// ```no_run
/// use std::io::Write;
/// use corewise_model::{Export, FileType};
///
/// let checkpoint = corewise_weights::Checkpoint::open("model.F16.gguf")?;
/// let export = Export::new(&checkpoint, FileType::Q4_K_M)?;
/// let mut file = export.header().write(std::fs::File::create_new("model.Q4_K_M.gguf")?)?;
/// for piece in 0..export.pieces() {
///     file.write_all(&export.encode(piece)?)?;
/// }
/// file.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Export<'a> {
    checkpoint: &'a Checkpoint,
    header: GgufHeader,
    tensors: Vec<(Target, Recipe)>,
    /// A tensor's index, and some of its bytes.
    pieces: Vec<(usize, Range<usize>)>,
    fallbacks: Vec<Fallback>,
    vocab_size: usize,
}

impl<'a> Export<'a> {
    /// Checks the model and chooses each tensor's type. No weight is read yet.
    pub fn new(checkpoint: &'a Checkpoint, file_type: FileType) -> Result<Self> {
        let model = Model::from_checkpoint(checkpoint)?;
        let mut tensors = Tensors { checkpoint, types: Inventory::new(Some(file_type)), list: Vec::new() };
        let mut header = match checkpoint.gguf() {
            Some(metadata) => tensors.add_file(metadata, model.sources())?,
            None => tensors.add_folder(&model)?,
        };
        header.set("general.file_type", file_type.gguf_id()).set("general.quantization_version", QUANTIZATION_VERSION);
        model.sampling().write(&mut header);

        let mut pieces = Vec::new();
        for (index, (target, _)) in tensors.list.iter().enumerate() {
            let flat = Vec::from_iter(target.rows.into_iter().chain([target.cols]));
            let shape = if checkpoint.gguf().is_some() { checkpoint.tensor(&target.name)?.shape() } else { &flat };
            header.tensor(&target.name, target.dtype, shape);
            let (step, end) = ((PIECE_VALUES / target.cols).max(1) * target.row_bytes(), target.bytes());
            pieces.extend((0..end).step_by(step).map(|start| (index, start..end.min(start + step))));
        }
        let Tensors { types: Inventory { fallbacks, .. }, list: tensors, .. } = tensors;
        Ok(Self { checkpoint, header, tensors, pieces, fallbacks, vocab_size: model.vocab_size() })
    }

    /// The metadata and the table of tensors. From a folder it lacks the tokenizer, which
    /// `corewise_text::export_vocabulary` adds.
    pub fn header(&self) -> GgufHeader {
        self.header.clone()
    }

    /// The number of tokens that the file's vocabulary must have.
    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    /// The matrices that do not get the type that the mix calls for, by their GGUF names.
    pub fn fallbacks(&self) -> &[Fallback] {
        &self.fallbacks
    }

    /// The size of all pieces together.
    pub fn data_bytes(&self) -> u64 {
        self.tensors.iter().map(|(info, _)| info.bytes() as u64).sum()
    }

    /// The number of pieces. Each is at most about a megabyte, or one row.
    pub fn pieces(&self) -> usize {
        self.pieces.len()
    }

    /// The bytes of one piece. It fails on a value that the type cannot hold, such as NaN.
    pub fn encode(&self, piece: usize) -> Result<Vec<u8>> {
        let beyond = || Error::misread(&format!("piece {piece}"), "there are not that many");
        let (tensor, bytes) = self.pieces.get(piece).ok_or_else(beyond)?;
        let ((info, recipe), mut encoded) = (&self.tensors[*tensor], Vec::new());
        recipe.read(self.checkpoint, info, bytes.clone(), &mut |bytes| encoded = bytes.to_vec())?;
        Ok(encoded)
    }
}

/// The tensors of the file, as they are gathered.
struct Tensors<'a> {
    checkpoint: &'a Checkpoint,
    types: Inventory,
    list: Vec<(Target, Recipe)>,
}

impl Tensors<'_> {
    /// Keeps all of a GGUF file's tensors and metadata, since other readers may need what we do not.
    fn add_file(&mut self, metadata: &Metadata, sources: &[Source]) -> Result<GgufHeader> {
        let used: HashMap<&str, &Source> = sources.iter().map(|source| (&*source.tensor, source)).collect();
        for name in self.checkpoint.tensor_names() {
            let (role, depth) = used.get(name).map_or((Role::Other, Depth::default()), |it| (it.role, it.depth));
            self.add(name, name, role, depth, Recipe::rows(name, Order::From(0), Map::Same))?;
        }
        let mut header = GgufHeader::new();
        for (key, value) in metadata.iter().filter(|(key, _)| !key.starts_with("split.") && *key != "general.alignment")
        {
            header.set(key, value.clone());
        }
        Ok(header)
    }

    /// Takes the tensors that the model uses, and changes them as llama.cpp's converter does.
    fn add_folder(&mut self, model: &Model) -> Result<GgufHeader> {
        let architecture = Architecture::identify(Config::new(self.checkpoint))?;
        let (config, sources) = (&architecture.config, model.sources());
        let mut settings = Settings::new(config)?;
        if model.classifier().is_some() {
            let supported =
                "a model that generates or embeds, for `quantize` to read; `--quant` converts this one as it loads";
            return Err(config.outermost().unsupported("architectures", supported));
        }
        model.embedder().map(|embedder| embedder.write(config, &mut settings.header)).transpose()?;
        for (index, Source { tensor, gguf_name, map, role, depth }) in sources.iter().enumerate() {
            let module = gguf_name.split('.').nth(2);
            let order = |orders: &[(&str, Order)]| orders.iter().find(|it| Some(it.0) == module).map(|it| it.1);
            let recipe = match order(&settings.columns) {
                Some(order) => Recipe::Columns { tensor: tensor.clone(), order },
                None => Recipe::rows(tensor, order(&settings.rows).unwrap_or(Order::From(0)), *map),
            };
            // A tied matrix that was stored only as the output projection is the embeddings in GGUF.
            self.add(tensor, if index == 0 { "token_embd.weight" } else { gguf_name }, *role, *depth, recipe)?;
        }
        if let Some(divisors) = settings.divisors {
            let target =
                Target { name: rope::DIVISORS.to_owned(), dtype: DType::F32, rows: None, cols: divisors.len() };
            self.list.push((target, Recipe::Values(divisors)));
        }
        Ok(settings.header)
    }

    fn add(&mut self, source: &str, name: &str, role: Role, depth: Depth, recipe: Recipe) -> Result<()> {
        let tensor = self.checkpoint.tensor(source)?;
        // A third dimension is a stack of experts, or the 1 in a folder's filters that GGUF drops.
        let (rows, cols) = match *tensor.shape() {
            [cols] if cols > 0 => (None, cols),
            [rows, cols] if cols > 0 => (Some(rows), cols),
            [matrices, rows, cols] if cols > 0 => (Some(matrices * rows), cols),
            ref shape => {
                let config = Config::new(self.checkpoint);
                return Err(config.unsupported_tensor(
                    source,
                    &format!("of shape {shape:?}"),
                    "vectors, matrices and stacks of them",
                ));
            }
        };
        let dtype = match rows {
            Some(_) => self.types.choose(Some(self.checkpoint), name, tensor.dtype(), cols, role, depth)?,
            None => DType::F32,
        };
        self.list.push((Target { name: name.to_owned(), dtype, rows, cols }, recipe));
        Ok(())
    }
}
