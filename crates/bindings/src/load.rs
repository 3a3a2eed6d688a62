//! The options of loading a model. Each has the name of its method on `ModelBuilder`.

use std::path::Path;

use corewise_engine::{Approximations, Bytes, Model, ModelBuilder, Source};

use crate::{Named, Parsed, Result};

/// A builder for the model at `source`. That and any draft model's go through `watch`, which may add callbacks.
pub fn builder(source: &Path, mut named: Named, watch: impl Fn(Source) -> Source) -> Result<ModelBuilder> {
    let mut builder = Model::builder(watch(source.into()));
    builder = named.apply("draft", builder, |builder, draft: String| builder.draft(watch(draft.into())))?;
    builder = named.apply("threads", builder, ModelBuilder::threads)?;
    builder = named.apply("context_length", builder, ModelBuilder::context_length)?;
    builder = named.apply("step_tokens", builder, ModelBuilder::step_tokens)?;
    builder = named.apply("quantize", builder, |builder, Parsed(file_type)| builder.quantize(file_type))?;
    builder = named.apply("kv_type", builder, |builder, Parsed(kv_type)| builder.kv_type(kv_type))?;
    builder = named.apply("isa", builder, |builder, Parsed(isa)| builder.isa(isa))?;
    builder = named.apply("memory", builder, |builder, bytes| builder.memory(Bytes(bytes)))?;
    builder = named.apply("memory_check", builder, ModelBuilder::memory_check)?;
    builder = named.apply("chat_template", builder, |builder, template: String| builder.chat_template(template))?;
    let mut approximations = Approximations::new();
    approximations.attention_budget = named.take("attention_budget")?;
    approximations.kv_limit = named.take("kv_limit")?;
    approximations.kv_rotation = named.take("kv_rotation")?;
    approximations.reselect_below = named.take("reselect_below")?;
    approximations.sparsity = named.take("sparsity")?;
    approximations.cache_aware = named.take("cache_aware")?;
    named.finish()?;
    Ok(builder.approximations(approximations))
}
