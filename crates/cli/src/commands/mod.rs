//! The subcommands: one file and one row each.

mod bench;
mod cache;
mod chat;
mod completions;
mod encode;
mod inspect;
mod lab;
mod perplexity;
mod plan;
mod quantize;
mod run;
mod serve;
mod tokenize;
mod topology;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Answer one prompt
    Run(run::Args),
    /// Hold a conversation
    Chat(chat::Args),
    /// Turn texts into vectors
    Embed(encode::EmbedArgs),
    /// Label texts, or find the entities in them
    Classify(encode::ClassifyArgs),
    /// Serve the OpenAI API over HTTP
    Serve(serve::Args),
    /// Download a model, or bring it up to date
    Pull(cache::PullArgs),
    /// List the downloaded models
    #[command(visible_alias = "ls")]
    List(cache::ListArgs),
    /// Remove a downloaded model
    Rm(cache::RmArgs),
    /// Write a model as a GGUF file of a chosen type
    Quantize(quantize::Args),
    /// Print a text's token ids
    Tokenize(tokenize::Args),
    /// Measure how well a model predicts a text
    Perplexity(perplexity::Args),
    /// Measure prefill and decode speed
    Bench(bench::Args),
    /// Show what a model holds, and the memory that it needs
    Inspect(inspect::Args),
    /// Show the tile tasks that a step compiles to
    Plan(plan::Args),
    /// Show this machine's cores and caches, and the default thread count
    Topology(topology::Args),
    #[command(flatten)]
    Lab(lab::Command),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::run(args),
            Self::Chat(args) => chat::run(args),
            Self::Embed(args) => encode::embed(args),
            Self::Classify(args) => encode::classify(args),
            Self::Pull(args) => cache::pull(args),
            Self::List(args) => cache::list(args),
            Self::Rm(args) => cache::rm(args),
            Self::Quantize(args) => quantize::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Tokenize(args) => tokenize::run(args),
            Self::Perplexity(args) => perplexity::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Plan(args) => plan::run(args),
            Self::Topology(args) => topology::run(args),
            Self::Lab(command) => command.run(),
        }
    }
}
