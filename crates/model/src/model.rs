//! A checkpoint's architecture as graphs, with the facts that applications need about it.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use corewise_graph::{Graph, Layout, Node, Op, RowSet, WeightInfo};
use corewise_weights::{Checkpoint, Metadata};

use crate::architectures::Architecture;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::file_type::{Fallback, FileType};
use crate::generation::GenerationConfig;
use crate::graphs::Graphs;
use crate::head::{Classifier, Embedder, Head, Outputs};
use crate::inventory::{Inventory, Source};
use crate::net::Net;
use crate::options::LoadOptions;
use crate::sampling::Sampling;

/// What a model does, and so how its graph is run.
///
/// An encoder's tokens all see each other, so each of its texts must go through in one step, into an empty cache. A
/// decoder that embeds or labels counts as an encoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Continues a text: the graph gives the next token's logits.
    Decoder,
    /// Answers a text. [`Model::encoder_graph`] reads it into a cache, which is the context of every step of
    /// [`Model::graph`]. Those start from [`GenerationConfig::decoder_start`].
    EncoderDecoder,
    /// An encoder that gives each token's state, for [`Model::embedder`].
    Embedder,
    /// An encoder that gives each token's logits, for [`Model::classifier`].
    TokenClassifier,
    /// An encoder that gives the logits of the text or pair at [one token](Model::outputs), for [`Model::classifier`].
    SequenceClassifier,
}

/// A model's equations. It holds no weights, but it knows how to [read](Self::read_weight) each from the checkpoint.
#[derive(Debug)]
pub struct Model {
    architecture: &'static str,
    graphs: Graphs,
    weights: Vec<WeightInfo>,
    inventory: Inventory,
    sampling: Sampling,
}

impl Model {
    /// Builds the graphs of the model in `checkpoint`, with its weights in the types that they are stored in.
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        Self::load(checkpoint, LoadOptions::new())
    }

    /// As [`from_checkpoint`](Self::from_checkpoint), with each matrix in the type that llama.cpp's mix would give it.
    /// [`read_weight`](Self::read_weight) then converts. A quantised checkpoint converts only to F32 or F16.
    pub fn quantized(checkpoint: &Checkpoint, file_type: FileType) -> Result<Self> {
        Self::load(checkpoint, LoadOptions::new().file_type(Some(file_type)))
    }

    /// As [`from_checkpoint`](Self::from_checkpoint), with options.
    pub fn load(checkpoint: &Checkpoint, options: LoadOptions) -> Result<Self> {
        if checkpoint.tensor_names().len() == 0 {
            return Err(Error::NoWeights(checkpoint.path().to_owned()));
        }
        Self::build(Config::new(checkpoint), options)
    }

    /// Gives the error that loading would give for the settings in a folder's `config.json`, without any other file.
    /// `name` stands for the file in the message.
    pub fn check_config(name: &Path, config: &serde_json::Value) -> Result<()> {
        Self::check(Config::from_json(name, config))
    }

    /// As [`check_config`](Self::check_config), for the metadata of a GGUF file, or of the first part of a split one.
    pub fn check_gguf(name: &Path, metadata: &Metadata) -> Result<()> {
        Self::check(Config::from_gguf(name, metadata))
    }

    fn check(config: Config<'_>) -> Result<()> {
        match Self::build(config, LoadOptions::new()) {
            // The rest cannot be told without the other files.
            Ok(_) | Err(Error::Misread { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn build(config: Config<'_>, options: LoadOptions) -> Result<Self> {
        let architecture = Architecture::identify(config)?;
        let mut net = Net::new(&architecture.config, options.file_type);
        net.context = options.context_length;
        let graphs = architecture.build(&mut net)?;
        let is_decoder = graphs.head.is_none() && graphs.encoder.is_none();
        let sampling = if is_decoder { Sampling::read(&architecture.config)? } else { Sampling::default() };
        let mut seen = HashSet::new();
        let all = graphs.encoder.iter().map(|(graph, _)| graph).chain([&graphs.main]);
        let weights = all.flat_map(Graph::weights).filter(|weight| seen.insert(&weight.name)).cloned().collect();
        Ok(Self { architecture: architecture.name, graphs, weights, inventory: net.inventory, sampling })
    }

    /// What it does.
    pub fn kind(&self) -> Kind {
        match &self.graphs.head {
            Some(Head::Embedding(_)) => Kind::Embedder,
            Some(Head::Tokens(_)) => Kind::TokenClassifier,
            Some(Head::Sequence(_)) => Kind::SequenceClassifier,
            None if self.graphs.encoder.is_some() => Kind::EncoderDecoder,
            None => Kind::Decoder,
        }
    }

    /// The graph from token ids to the outputs that its [`Kind`] describes. For an encoder-decoder, the decoder's.
    pub fn graph(&self) -> &Graph {
        &self.graphs.main
    }

    /// As [`graph`](Self::graph), by value.
    pub fn into_graph(self) -> Graph {
        self.graphs.main
    }

    /// An encoder-decoder's encoder. It computes the keys and values of every cross-attention, once, and leaves them in
    /// its cache. Its output, the tokens' states, is not needed.
    pub fn encoder_graph(&self) -> Option<&Graph> {
        self.graphs.encoder.as_ref().map(|(graph, _)| graph)
    }

    /// An encoder-decoder's start token and search settings.
    pub fn generation(&self) -> Option<&GenerationConfig> {
        self.graphs.encoder.as_ref().map(|(_, generation)| generation)
    }

    /// How its publisher would have its answers sampled.
    pub fn sampling(&self) -> &Sampling {
        &self.sampling
    }

    /// The tokens of a text whose rows its head reads. A model that generates text has no such head.
    pub fn outputs(&self) -> Option<Outputs> {
        self.graphs.head.as_ref().map(Head::outputs)
    }

    /// The pooling of a [`Kind::Embedder`].
    pub fn embedder(&self) -> Option<&Embedder> {
        if let Some(Head::Embedding(embedder)) = &self.graphs.head { Some(embedder) } else { None }
    }

    /// The labels of a [`Kind::TokenClassifier`] or a [`Kind::SequenceClassifier`].
    pub fn classifier(&self) -> Option<&Classifier> {
        if let Some(Head::Tokens(labels) | Head::Sequence(labels)) = &self.graphs.head { Some(labels) } else { None }
    }

    /// The weights of all its graphs, each once. Some are derived, and have no tensor of the same name or layout.
    pub fn weights(&self) -> &[WeightInfo] {
        &self.weights
    }

    /// Calls `consume` once with `bytes` of one of the [`weights`](Self::weights), which must be whole rows.
    ///
    /// `checkpoint` is the one that the model was built from. Its pages are released afterwards. Any slicing,
    /// transposing or quantising happens on the calling thread, and any number of threads may call at once.
    pub fn read_weight(
        &self,
        checkpoint: &Checkpoint,
        weight: &WeightInfo,
        bytes: Range<usize>,
        consume: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let mut declared = weight.clone();
        if declared.layout == Layout::Columns {
            // An approximation changes how a matrix is held, but not how it is stored.
            declared.layout = Layout::Packed;
        }
        let recipe = self.inventory.recipes.get(&weight.name).filter(|_| self.weights.contains(&declared));
        let recipe = recipe.ok_or_else(|| Error::misread(&weight.name, "it is not one of this model's weights"))?;
        recipe.read(checkpoint, &weight.into(), bytes, consume)
    }

    /// The tensor that holds `bytes` of one of the matrices among its [`weights`](Self::weights), and their offset in it.
    ///
    /// It is `None` unless they are whole rows that lie there in one run and need no conversion. The rows of one expert
    /// do so in every GGUF file, and in every folder but gpt-oss's.
    pub fn locate_weight(
        &self,
        checkpoint: &Checkpoint,
        weight: &WeightInfo,
        bytes: Range<usize>,
    ) -> Option<(&str, usize)> {
        let recipe = self.inventory.recipes.get(&weight.name).filter(|_| self.weights.contains(weight))?;
        recipe.locate(checkpoint, &weight.into(), bytes)
    }

    /// The checkpoint's tensors that the weights come from.
    pub(crate) fn sources(&self) -> &[Source] {
        &self.inventory.sources
    }

    /// The matrices that [`quantized`](Self::quantized) could not give the type that the mix calls for.
    pub fn fallbacks(&self) -> &[Fallback] {
        &self.inventory.fallbacks
    }

    /// The architecture's name: `model_type` in `config.json`, or `general.architecture` in GGUF.
    pub fn architecture(&self) -> &'static str {
        self.architecture
    }

    /// The most tokens in a sequence that the model declares. An encoder-decoder has that many on each side.
    pub fn context_length(&self) -> usize {
        self.graphs.context_length
    }

    /// The number of token ids, and of a decoder's logits for each token. It can exceed the tokenizer's.
    pub fn vocab_size(&self) -> usize {
        self.graphs.vocab_size
    }

    /// The number of weights that the graphs use, counting tied ones once.
    pub fn parameters(&self) -> u64 {
        self.weights.iter().map(|weight| weight.rows.unwrap_or(1) as u64 * weight.cols as u64).sum()
    }

    /// Those of the [`parameters`](Self::parameters) that count for one token: all but the matrices of the experts that
    /// it is not routed to.
    pub fn active_parameters(&self) -> u64 {
        let graph = self.graph();
        let idle = |node: &Node| {
            let (&Op::ExpertMatmul(weight), RowSet::Pairs(pairs)) = (&node.op, node.rows) else { return None };
            let &WeightInfo { layout: Layout::Experts(count), cols, .. } = graph.weight(weight) else { return None };
            Some((count - pairs.active) as u64 * node.width as u64 * cols as u64)
        };
        self.parameters() - graph.nodes().iter().filter_map(idle).sum::<u64>()
    }

    /// Labels and values that describe the model to a person. Their wording may change.
    pub fn summary(&self) -> Vec<(&'static str, String)> {
        let (parameters, active) = (self.parameters(), self.active_parameters());
        let mut common = vec![("architecture", self.architecture.to_owned()), ("parameters", parameters.to_string())];
        common.extend((active < parameters).then(|| ("active parameters", active.to_string())));
        common.push(("context length", self.context_length().to_string()));
        common.push(("vocabulary", self.vocab_size().to_string()));
        let head = self.graphs.head.as_ref().map(|head| match head {
            Head::Embedding(embedder) => ("embedding size", embedder.width().to_string()),
            Head::Tokens(classifier) => ("token labels", format!("{:.200}", classifier.labels().join(", "))),
            Head::Sequence(classifier) => ("sequence labels", format!("{:.200}", classifier.labels().join(", "))),
        });
        common.into_iter().chain(self.graphs.details.iter().cloned()).chain(head).collect()
    }
}
