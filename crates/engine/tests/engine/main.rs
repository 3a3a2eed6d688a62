//! The library as an application uses it.

mod approximations;
mod constraints;
mod crowds;
mod disk;
mod drafts;
mod families;
mod generating;
mod neighbours;
mod prefixes;
mod requests;
mod same_bits;
mod schemas;
mod sessions;
mod tiny;
mod triggers;

use corewise_engine::{Model, ModelBuilder, Prompt};

fn builder(tiny: &tiny::Tiny) -> ModelBuilder {
    Model::builder(&tiny.path).threads(2)
}

fn raw(model: &Model, text: &str) -> Prompt {
    Prompt::raw(model.tokenizer(), text).unwrap()
}
