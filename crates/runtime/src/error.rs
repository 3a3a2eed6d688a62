//! What can go wrong in loading weights or running a step.

use corewise_kernels::KvType;

/// Why weights could not be loaded, or a step could not run. A step that fails advances no cache.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused memory.
    #[error("cannot get {} MiB of memory for {what}: {source}", bytes.div_ceil(1 << 20))]
    #[non_exhaustive]
    OutOfMemory {
        /// What it was for.
        what: &'static str,
        /// How much was asked for.
        bytes: usize,
        /// The system's answer.
        source: std::io::Error,
    },
    /// A weight could not be read, or is not the one that the graph declares.
    #[error("weight {name}: {problem}")]
    #[non_exhaustive]
    Weight {
        /// Its name.
        name: String,
        /// What is wrong.
        problem: String,
    },
    /// A budget for the weights is below their [minimum](crate::Residency::minimum).
    #[error("the weights need at least {minimum} bytes of memory, but their budget is {budget}")]
    #[non_exhaustive]
    Budget {
        /// The bytes that were allowed.
        budget: usize,
        /// The least that would do.
        minimum: usize,
    },
    /// The system refused a thread for reading streamed weights.
    #[error("cannot start a thread to read the weights ({0}); raise the process and memory limits")]
    Thread(#[source] std::io::Error),
    /// Every page that the pool may have is in use.
    #[error("the KV cache is full: all {limit} pages are in use")]
    #[non_exhaustive]
    PoolFull {
        /// The pool's limit.
        limit: usize,
    },
    /// A token has no row in the embedding table.
    #[error("token id {token} is outside the model's vocabulary of {vocabulary}")]
    #[non_exhaustive]
    Token {
        /// The id.
        token: u32,
        /// The table's rows.
        vocabulary: usize,
    },
    /// A sequence's floats are not those that the graph takes.
    #[error("input `{name}` of sequence {sequence}: {problem}")]
    #[non_exhaustive]
    Input {
        /// The sequence, by its place in the step.
        sequence: usize,
        /// The input.
        name: String,
        /// What is wrong.
        problem: String,
    },
    /// The input of this name is not finite, in a step that was [checked](crate::Runtime::set_checking).
    #[error("input `{0}` holds a NaN or an infinity")]
    NonFiniteInput(String),
    /// The [flag](crate::Runtime::cancel_on) was set.
    #[error("the step was cancelled")]
    Cancelled,
    /// An output cannot be read.
    #[error("output `{name}`: {problem}")]
    #[non_exhaustive]
    Output {
        /// The name that was asked for.
        name: String,
        /// What is wrong.
        problem: String,
    },
    /// A custom op panicked, as one does that reaches outside its footprint.
    #[error("the custom op {op}{} panicked: {message}", place(layer, None))]
    #[non_exhaustive]
    CustomOp {
        /// The part of the model, if the graph names it.
        layer: String,
        /// The op's name.
        op: String,
        /// What it said.
        message: String,
    },
    /// A sequence would outgrow the table of position embeddings.
    #[error("{tokens} tokens are more than the model's {positions} positions")]
    #[non_exhaustive]
    Position {
        /// The sequence's length after the step.
        tokens: usize,
        /// The positions that the model has.
        positions: usize,
    },
    /// An op gave a NaN or an infinity, in a step that was [checked](crate::Runtime::set_checking).
    #[error("{op}{} gave a NaN or an infinity; the weights are probably damaged, so download or convert the model again", place(layer, weight.as_deref()))]
    #[non_exhaustive]
    NonFinite {
        /// The part of the model, if the graph names it.
        layer: String,
        /// The first op that did.
        op: String,
        /// The tensor that it read.
        weight: Option<String>,
    },
    /// A key or a value is beyond [what its type can store](KvType::limit).
    #[error("a key or value{} is too large for a KV cache of type {kv_type}, whose limit is {}; use the KV type f32", place(layer, None), kv_type.limit())]
    #[non_exhaustive]
    KvRange {
        /// The first such sequence, by its place in the step. The step can run again without it.
        sequence: usize,
        /// The part of the model, if the graph names it.
        layer: String,
        /// The cache's type.
        kv_type: KvType,
    },
    /// A sequence or a page does not suit the call that it was given to.
    #[error("{0}")]
    Misuse(&'static str),
    /// The graph could not be compiled.
    #[error(transparent)]
    Compile(#[from] corewise_graph::Error),
    /// A task panicked, or the executor failed otherwise.
    #[error(transparent)]
    Executor(#[from] corewise_exec::Error),
}

fn place(layer: &str, weight: Option<&str>) -> String {
    let with = weight.map(|weight| format!(" with {weight}")).unwrap_or_default();
    if layer.is_empty() { with } else { format!("{with} in {layer}") }
}
