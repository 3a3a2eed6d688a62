//! The options of loading a model. Each has the name of its method on `ModelBuilder`.

use corewise_engine::{Bytes, Model, ModelBuilder, Source};

use crate::{Named, Parsed, Result};

/// A builder for the model at `source`.
pub fn builder(source: Source, mut named: Named) -> Result<ModelBuilder> {
    let mut builder = Model::builder(source);
    builder = named.apply("threads", builder, ModelBuilder::threads)?;
    builder = named.apply("context_length", builder, ModelBuilder::context_length)?;
    builder = named.apply("step_tokens", builder, ModelBuilder::step_tokens)?;
    builder = named.apply("quantize", builder, |builder, Parsed(file_type)| builder.quantize(file_type))?;
    builder = named.apply("kv_type", builder, |builder, Parsed(kv_type)| builder.kv_type(kv_type))?;
    builder = named.apply("isa", builder, |builder, Parsed(isa)| builder.isa(isa))?;
    builder = named.apply("memory", builder, |builder, bytes| builder.memory(Bytes(bytes)))?;
    builder = named.apply("memory_check", builder, ModelBuilder::memory_check)?;
    builder = named.apply("chat_template", builder, |builder, template: String| builder.chat_template(template))?;
    named.finish()?;
    Ok(builder)
}
