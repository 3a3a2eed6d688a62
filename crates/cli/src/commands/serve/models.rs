//! Names and loads the models of one server, which share their workers and their memory.

use std::path::Path;

use anyhow::Result;
use clap::error::ErrorKind;
use corewise_engine::{Approximations, Kind, Model, ModelBuilder, Task};
use corewise_runtime::Weights;

use crate::args::{ModelArgs, SpeculationArgs, describe};
use crate::terminal;

/// The name of each model in the API.
pub(super) fn names(args: &ModelArgs, aliases: &[String]) -> Result<Vec<String>> {
    let refuse = |problem: String| Err(clap::Error::raw(ErrorKind::ValueValidation, problem + "\n").into());
    let models = args.source.names();
    if !aliases.is_empty() && aliases.len() != models.len() {
        let (aliases, models) = (aliases.len(), models.len());
        return refuse(format!("there are {aliases} of --alias for {models} of -m; give one for each, in order"));
    }
    let names =
        if aliases.is_empty() { models.iter().map(|model| default_name(model)).collect() } else { aliases.to_vec() };
    match names.iter().enumerate().find(|&(index, name)| names[..index].contains(name)) {
        Some((_, name)) => refuse(format!("two models are named `{name}`; give each an --alias of its own")),
        None => Ok(names),
    }
}

/// A local path says nothing that clients need, and may say something private.
fn default_name(model: &Path) -> String {
    let local = model.exists().then(|| std::path::absolute(model).ok()).flatten();
    match local.as_deref().and_then(Path::file_name) {
        Some(name) => name.to_string_lossy().trim_end_matches(".gguf").to_owned(),
        None => model.to_string_lossy().into_owned(),
    }
}

/// The models, in the order in which they were given. `template` is for the decoders, and a draft model for the first of them.
pub(super) fn load(args: &ModelArgs, speculation: &SpeculationArgs, template: Option<String>) -> Result<Vec<Model>> {
    let with_template = |builder| template.iter().fold(builder, ModelBuilder::chat_template);
    if let [_] = args.source.names() {
        return Ok(vec![args.load_with(with_template(speculation.with_draft(args.builder()?)))?]);
    }
    // A bad name or file shows before any weights are read.
    let (mut waiting, mut first_decoder) = (Vec::new(), None);
    for (index, name) in args.source.names().iter().enumerate() {
        let description = describe(&terminal::with_progress(name.into()).open()?, args.quant)?;
        let builder = match (description.kind(), args.context) {
            (Kind::Decoder, _) => with_template(args.builder_for(name)?),
            // -c is meant for the decoders, and is often more than an encoder has positions.
            (_, Some(context)) => args.builder_for(name)?.context_length(context.min(description.context_length())),
            _ => args.builder_for(name)?,
        };
        // Approximations speed up decoding, and an encoder beside such a model would refuse them.
        let decodes = Task::of(description.kind()) == Task::Generate;
        let builder = if decodes { builder } else { builder.approximations(Approximations::new()) };
        waiting.push((Weights::size(description.weights()), index, builder));
        first_decoder = first_decoder.or((description.kind() == Kind::Decoder).then_some(index));
    }
    // With no decoder, the first model refuses it.
    let (size, index, builder) = waiting.remove(first_decoder.unwrap_or(0));
    waiting.push((size, index, speculation.with_draft(builder)));
    // If they do not all fit, it is the largest that streams.
    waiting.sort_by_key(|&(size, ..)| size);
    let mut loaded: Vec<(usize, Model)> = Vec::new();
    for (_, index, builder) in waiting {
        let model = match loaded.first() {
            Some((_, first)) => args.load_beside(builder, first)?,
            None => args.load_with(builder)?,
        };
        loaded.push((index, model));
    }
    loaded.sort_by_key(|&(index, _)| index);
    Ok(loaded.into_iter().map(|(_, model)| model).collect())
}
