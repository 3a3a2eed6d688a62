//! A text's embedding from its tokens' states, by the modules that sentence-transformers lists in `modules.json`.
//!
//! These steps see one vector for each text, so they run after the graph, which knows only tokens.

use corewise_weights::{Checkpoint, GgufHeader};
use serde_json::Value as Json;

use super::sentence_transformers::{check_acts_on_embedding, max_seq_length, prompts, truncate_dim};
use super::{Outputs, gguf};
use crate::config::Config;
use crate::error::Result;
use crate::tensors::shaped;
use crate::{limits, names, recipe};

pub(super) const MODULES: &str = "modules.json";
const SUPPORTED: &str = "a Transformer in the model's own folder, then Pooling, then only Dense and Normalize modules";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pooling {
    First,
    Max,
    Mean,
    SumOverRoot,
    WeightedMean,
    Last,
}

/// Each mode's name and its older flag, in the order in which flagged modes are concatenated.
const POOLINGS: [(&str, &str, Pooling); 6] = [
    ("cls", "pooling_mode_cls_token", Pooling::First),
    ("max", "pooling_mode_max_tokens", Pooling::Max),
    ("mean", "pooling_mode_mean_tokens", Pooling::Mean),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::SumOverRoot),
    ("weightedmean", "pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("lasttoken", "pooling_mode_lasttoken", Pooling::Last),
];

#[derive(Clone, Debug)]
enum Step {
    Dense { weight: Vec<f32>, bias: Vec<f32>, tanh: bool },
    Normalize,
}

/// Turns the rows of an encoder's graph into one embedding. Without `modules.json`, that is their mean.
#[derive(Clone, Debug)]
pub struct Embedder {
    poolings: Vec<Pooling>,
    steps: Vec<Step>,
    hidden: usize,
    width: usize,
    max_seq_length: Option<usize>,
    prompts: Vec<(String, String)>,
    is_causal: bool,
}

impl Embedder {
    /// The rows that [`embed`](Self::embed) needs. More do no harm.
    pub fn outputs(&self) -> Outputs {
        match self.poolings[..] {
            [Pooling::First] => Outputs::First,
            [Pooling::Last] if self.is_causal => Outputs::Last,
            _ => Outputs::All,
        }
    }

    /// The length of an embedding.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The features of each token that it pools.
    pub(crate) fn hidden(&self) -> usize {
        self.hidden
    }

    /// The number of tokens to which sentence-transformers truncates this model's texts, if it declares one.
    pub fn max_seq_length(&self) -> Option<usize> {
        self.max_seq_length
    }

    /// The names and texts of the prompts that its publisher puts before a text, such as `query`. There are none if
    /// the pooling would have to leave a prompt's tokens out.
    pub fn prompts(&self) -> &[(String, String)] {
        &self.prompts
    }

    /// Whether its last module scales a vector to length 1.
    pub fn normalizes(&self) -> bool {
        matches!(self.steps.last(), Some(Step::Normalize))
    }

    /// The embedding of the text that gave `rows`, in the order of its tokens, special ones included.
    pub fn embed<'r>(&self, rows: impl IntoIterator<Item = &'r [f32]>) -> Vec<f32> {
        let rows: Vec<&[f32]> = rows.into_iter().collect();
        let pooled: Vec<f32> = self.poolings.iter().flat_map(|pooling| pooling.apply(&rows, self.hidden)).collect();
        let mut embedding = self.steps.iter().fold(pooled, |x, step| step.apply(&x));
        // As in sentence-transformers, what `truncate_dim` leaves is not normalised again.
        embedding.truncate(self.width);
        embedding
    }

    /// One pooling, and then scaling to length 1.
    pub(super) fn normalized(pooling: Pooling, hidden: usize) -> Self {
        let (poolings, steps, prompts) = (vec![pooling], vec![Step::Normalize], Vec::new());
        Self { poolings, steps, hidden, width: hidden, max_seq_length: None, prompts, is_causal: false }
    }

    /// For a model whose tokens see none after them.
    pub(super) fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }

    /// Adds its pooling to a GGUF file's metadata. GGUF has no place for anything else.
    pub(crate) fn write(&self, config: &Config<'_>, header: &mut GgufHeader) -> Result<()> {
        let is_plain = self.width == self.hidden && self.steps.iter().all(|step| matches!(step, Step::Normalize));
        let code = gguf::POOLINGS.iter().find(|(_, pooling)| is_plain && self.poolings == [*pooling]);
        let supported =
            "pooling by the mean, the first token or the last, with no Dense module, for `quantize` to write";
        let unfit = || config.unsupported_file(MODULES, "modules", &"more than GGUF holds".into(), supported);
        let architecture = config.dialect().gguf.map_or("", |gguf| gguf.name);
        header.set(&names::gguf_key(architecture, gguf::POOLING), code.ok_or_else(unfit)?.0);
        Ok(())
    }

    pub(super) fn read(config: &Config<'_>, hidden: usize) -> Result<Self> {
        let mut this = Self { steps: Vec::new(), ..Self::normalized(Pooling::Mean, hidden) };
        let modules = config.checkpoint()?.read_json(MODULES)?;
        this.max_seq_length = max_seq_length(config, modules.is_some())?;
        let Some(modules) = modules else { return Ok(this) };
        let unsupported = |found: &Json| config.unsupported_file(MODULES, "modules", found, SUPPORTED);
        let list = modules.as_array().filter(|list| (2..=limits::MODULES).contains(&list.len()));
        for (index, module) in list.ok_or_else(|| unsupported(&modules))?.iter().enumerate() {
            match (index, module_class(module), module["path"].as_str()) {
                (0, Some("Transformer"), Some("")) => {}
                (1, Some("Pooling"), Some(folder)) => {
                    let missing =
                        || config.unsupported_file(MODULES, "path", &folder.into(), "a config.json in that folder");
                    let settings = config.beside(&format!("{folder}/config.json"))?.ok_or_else(missing)?;
                    this.poolings = poolings(&settings)?;
                    this.prompts =
                        if settings.flag("include_prompt")?.or(true) { prompts(config)? } else { Vec::new() };
                    this.width = hidden * this.poolings.len();
                }
                (2.., Some("Dense"), Some(folder)) => this.add_dense(&config.checkpoint()?.subfolder(folder)?)?,
                (2.., Some("Normalize"), folder) => {
                    if let Some(folder) = folder.filter(|folder| !folder.is_empty()) {
                        config
                            .beside(&format!("{folder}/config.json"))?
                            .iter()
                            .try_for_each(check_acts_on_embedding)?;
                    }
                    this.steps.push(Step::Normalize);
                }
                _ => return Err(unsupported(module)),
            }
        }
        this.width = this.width.min(truncate_dim(config)?.unwrap_or(usize::MAX));
        Ok(this)
    }

    fn add_dense(&mut self, module: &Checkpoint) -> Result<()> {
        const ACTIVATIONS: [(&str, bool); 2] =
            [("torch.nn.modules.activation.Tanh", true), ("torch.nn.modules.linear.Identity", false)];
        let config = Config::new(module);
        check_acts_on_embedding(&config)?;
        config.refuse("use_residual", "Dense modules without a residual")?;
        let outputs = config.size("out_features", limits::WIDTH)?.required()?;
        let weight = recipe::values(shaped(module, "linear.weight", &[outputs, self.width])?)?;
        let bias = match config.flag("bias")?.or(true) {
            true => recipe::values(shaped(module, "linear.bias", &[outputs])?)?,
            false => vec![0.0; outputs],
        };
        let tanh = config.choice("activation_function", &ACTIVATIONS)?.or(true);
        self.steps.push(Step::Dense { weight, bias, tanh });
        self.width = outputs;
        Ok(())
    }
}

/// The class of an entry of `modules.json`, if it is one of sentence-transformers' own.
pub(super) fn module_class(module: &Json) -> Option<&str> {
    module["type"].as_str()?.strip_prefix("sentence_transformers.")?.rsplit('.').next()
}

fn poolings(settings: &Config<'_>) -> Result<Vec<Pooling>> {
    let modes = match settings.get("pooling_mode") {
        Some(Json::Array(names)) => names,
        Some(name) => vec![name],
        None => {
            let mut flagged = Vec::new();
            for (name, flag, _) in POOLINGS {
                flagged.extend(settings.flag(flag)?.or(false).then(|| name.into()));
            }
            if flagged.is_empty() { vec!["mean".into()] } else { flagged }
        }
    };
    let known = |mode: &Json| POOLINGS.iter().find(|(name, ..)| mode == name).map(|&(.., pooling)| pooling);
    let poolings: Option<Vec<_>> = modes.iter().map(known).collect();
    let supported = format!("one or more of: {}", POOLINGS.map(|(name, ..)| name).join(", "));
    let poolings = poolings.filter(|poolings| (1..=POOLINGS.len()).contains(&poolings.len()));
    poolings.ok_or_else(|| settings.unsupported("pooling_mode", &supported))
}

impl Pooling {
    fn apply(self, rows: &[&[f32]], width: usize) -> Vec<f32> {
        let count = rows.len() as f32;
        let mut pooled = vec![if self == Self::Max { f32::MIN } else { 0.0 }; width];
        for (index, row) in rows.iter().enumerate() {
            let weight = match self {
                Self::First if index > 0 => continue,
                Self::Last if index + 1 < rows.len() => continue,
                Self::First | Self::Last | Self::Max => 1.0,
                Self::Mean => count.recip(),
                Self::SumOverRoot => count.sqrt().recip(),
                Self::WeightedMean => (index + 1) as f32 / (count * (count + 1.0) / 2.0),
            };
            for (pooled, &value) in pooled.iter_mut().zip(*row) {
                *pooled = if self == Self::Max { pooled.max(value) } else { *pooled + weight * value };
            }
        }
        pooled
    }
}

impl Step {
    fn apply(&self, x: &[f32]) -> Vec<f32> {
        let dot = |row: &[f32]| row.iter().zip(x).map(|(a, b)| a * b).sum::<f32>();
        match self {
            Self::Dense { weight, bias, tanh } => {
                let sums = weight.chunks(x.len()).zip(bias).map(|(row, bias)| dot(row) + bias);
                sums.map(|sum| if *tanh { sum.tanh() } else { sum }).collect()
            }
            Self::Normalize => {
                let norm = dot(x).sqrt().max(1e-12);
                x.iter().map(|value| value / norm).collect()
            }
        }
    }
}
