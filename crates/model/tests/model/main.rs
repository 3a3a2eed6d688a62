//! How configurations become graphs, and which are refused. Tests in `reference` and `peer` are opt-in: they run the
//! graphs beside transformers, and give exported files to llama.cpp.

mod converting;
mod families;
mod fixtures;
mod heads;
mod mixtures;
mod peer;
mod reference;
mod refusals;
mod registry;
mod runner;
mod sampling;
mod settings;
