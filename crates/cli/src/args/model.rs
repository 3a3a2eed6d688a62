//! Which model to use, and how to run it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ArgAction;
use clap::builder::PossibleValuesParser;
use corewise_engine::{Bytes, Fallback, FileType, Isa, KvType, Model, ModelBuilder, Source, Streaming};
use corewise_exec::policy;
use corewise_weights::Checkpoint;

use super::approximations::ApproximationArgs;
use super::{positive, size};
use crate::terminal;

pub(crate) const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(clap::Args)]
pub(crate) struct SourceArgs {
    /// A GGUF file, a Hugging Face folder, owner/repo, owner/repo:Q4_K_M, owner/repo@revision, or a page on the Hub
    #[arg(short, long, env = "COREWISE_MODEL", default_value = DEFAULT_MODEL, action = ArgAction::Set)]
    model: Vec<PathBuf>,
}

impl SourceArgs {
    pub(crate) fn name(&self) -> &Path {
        &self.model[0]
    }

    /// More than one only for a command that lets -m repeat.
    pub(crate) fn names(&self) -> &[PathBuf] {
        &self.model
    }

    /// Opens the model's files without loading them.
    pub(crate) fn open(&self) -> Result<Checkpoint> {
        Ok(self.source().open()?)
    }

    pub(crate) fn source(&self) -> Source {
        terminal::with_progress(Source::from(self.name()))
    }
}

/// The model's graphs, as `--quant` would load them.
pub(crate) fn describe(
    checkpoint: &Checkpoint,
    quant: Option<FileType>,
) -> corewise_model::Result<corewise_model::Model> {
    match quant {
        Some(file_type) => corewise_model::Model::quantized(checkpoint, file_type),
        None => corewise_model::Model::from_checkpoint(checkpoint),
    }
}

/// The options that shape a plan.
#[derive(clap::Args)]
#[command(next_help_heading = "Engine")]
pub(crate) struct CompileArgs {
    /// Worker threads [default: one per usable core; see `corewise topology`]
    #[arg(short, long, value_name = "N", value_parser = positive, action = ArgAction::Set)]
    pub(crate) threads: Vec<usize>,
    /// Do not fuse ops
    #[arg(long)]
    pub(crate) no_fusion: bool,
    /// Do not cut ops into cache-sized tiles
    #[arg(long)]
    pub(crate) no_tiling: bool,
}

#[derive(clap::Args)]
pub(crate) struct ModelArgs {
    #[command(flatten)]
    pub(crate) source: SourceArgs,
    #[command(flatten)]
    pub(crate) compile: CompileArgs,
    /// Most tokens in a sequence [default: the model's own]
    #[arg(short, long, value_name = "N", value_parser = positive)]
    pub(crate) context: Option<usize>,
    /// Most tokens in a step
    #[arg(short, long, value_name = "N", value_parser = positive, default_value_t = ModelBuilder::STEP_TOKENS)]
    pub(crate) batch: usize,
    /// How the KV cache is stored: f32, f16, q8_0 or q4_0 [default: f16; f32 for encoders and encoder-decoders in F32]
    #[arg(long, value_name = "TYPE")]
    kv_type: Option<KvType>,
    /// Convert the weights as they load, to a mix such as Q8_0 or Q4_K_M
    #[arg(long, value_name = "TYPE")]
    pub(crate) quant: Option<FileType>,
    /// Scheduling policy
    #[arg(long, value_name = "POLICY", default_value = "locality", value_parser = PossibleValuesParser::new(policy::NAMES))]
    pub(crate) scheduler: String,
    /// Instruction set, such as scalar or avx2 [default: the best that this CPU has]
    #[arg(long)]
    isa: Option<Isa>,
    /// Most memory for the weights, such as 8G; a larger model streams from its file [default: what is available]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<Bytes>,
    /// Ignore how much memory is available: load the model whole, or within --memory
    #[arg(long)]
    no_memory_check: bool,
    #[command(flatten)]
    approximations: ApproximationArgs,
}

impl ModelArgs {
    pub(crate) fn builder(&self) -> Result<ModelBuilder> {
        self.builder_for(self.source.name())
    }

    /// The same options for the model `name`.
    pub(crate) fn builder_for(&self, name: &Path) -> Result<ModelBuilder> {
        let mut builder = Model::builder(terminal::with_progress(name.into()))
            .step_tokens(self.batch)
            .policy(policy::by_name(&self.scheduler)?)
            .fusion(!self.compile.no_fusion)
            .tiling(!self.compile.no_tiling)
            .approximations(self.approximations.approximations())
            .memory_check(!self.no_memory_check);
        builder = self.kv_type.into_iter().fold(builder, ModelBuilder::kv_type);
        builder = self.memory.into_iter().fold(builder, ModelBuilder::memory);
        builder = self.quant.into_iter().fold(builder, ModelBuilder::quantize);
        if let Some(&threads) = self.compile.threads.first() {
            builder = builder.threads(threads);
        }
        if let Some(context) = self.context {
            builder = builder.context_length(context);
        }
        if let Some(isa) = self.isa {
            builder = builder.isa(isa);
        }
        Ok(builder)
    }

    /// Loads `builder`, and warns if -c asks for more than the model was trained for.
    pub(crate) fn load_with(&self, builder: ModelBuilder) -> Result<Model> {
        let model = builder.load()?;
        model.executor().warnings().iter().for_each(terminal::warn);
        Isa::warnings().iter().for_each(terminal::warn);
        Ok(self.announced(model))
    }

    /// The same on the workers of `other`, whose warnings have been given.
    pub(crate) fn load_beside(&self, builder: ModelBuilder, other: &Model) -> Result<Model> {
        Ok(self.announced(builder.beside(other).load()?))
    }

    fn announced(&self, model: Model) -> Model {
        if let Some(Streaming { total, resident, cache, .. }) = model.streaming() {
            let [total, resident, cache] = [total, resident, cache].map(Bytes);
            terminal::note(format_args!(
                "streaming from the file: of {total} of weights, {resident} stay in memory and the rest share a cache of {cache}"
            ));
        }
        if model.approximations().cache_aware.is_some() {
            terminal::note("cache-aware: results depend on --memory and on what ran before, other requests included");
        }
        report_fallbacks(model.fallbacks());
        let declared = model.declared_context_length();
        if self.context.is_some() && model.context_length() > declared {
            terminal::warn(format_args!("the model declares a context of {declared} tokens, and degrades beyond it"));
        }
        model
    }
}

/// Sums up in one line the matrices that cannot have the type that their mix calls for, if there are any.
pub(crate) fn report_fallbacks(fallbacks: &[Fallback]) {
    let mut counts = BTreeMap::<_, usize>::new();
    fallbacks
        .iter()
        .for_each(|fallback| *counts.entry((fallback.used.name(), fallback.wanted.name())).or_default() += 1);
    let changes: Vec<_> =
        counts.iter().map(|((used, wanted), count)| format!("{used} in place of {wanted} for {count}")).collect();
    if !changes.is_empty() {
        let changes = changes.join(", ");
        terminal::note(format_args!(
            "the rows of {} of the matrices do not divide into whole blocks: {changes}",
            fallbacks.len()
        ));
    }
}
