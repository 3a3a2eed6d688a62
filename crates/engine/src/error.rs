//! What can go wrong between a model's name and its answer. Each message gives the cause and a remedy.

use std::path::PathBuf;

use crate::{Bytes, Kind, Memory, Task};

/// The result of loading or running a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to find, load or run a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name is neither an existing path nor of the form `owner/repo`.
    #[error("{}: no such file or folder; give a GGUF file, a model folder, `owner/repo` or `owner/repo:Q4_K_M`", .0.display())]
    NotFound(PathBuf),
    /// What only works on the cache was asked of a local path, or of another name that is not a repository's.
    #[error("{}: this is not a repository's name; give `owner/repo`, `owner/repo:Q4_K_M` or `owner/repo@revision`", .0.display())]
    NotARepository(PathBuf),
    /// A part of the Hugging Face cache cannot be read or removed.
    #[error("{}: {source}; check who owns the cache, and its permissions", path.display())]
    #[non_exhaustive]
    Cache {
        /// The file or the folder.
        path: PathBuf,
        /// The cause.
        source: std::io::Error,
    },
    /// A Hugging Face repository cannot supply the model.
    #[error("{repo}: {problem}")]
    #[non_exhaustive]
    Hub {
        /// The repository, as `owner/repo`.
        repo: String,
        /// The cause and the remedy.
        problem: String,
    },
    /// Even if they are streamed, the weights need more memory than this process can get.
    #[error(
        "the model needs {needed} of memory, but {available}; free some, or use a smaller or more quantised model{}",
        aside(obstacle)
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// The least memory for the weights.
        needed: Bytes,
        /// What there is.
        available: Memory,
        /// Why that is more than it might be: a matrix that cannot be streamed.
        obstacle: Option<String>,
    },
    /// The [budget for the weights](crate::ModelBuilder::memory) is less than they need even if they are streamed.
    #[error(
        "the weights may take {budget}{}, but their resident part and a cache for one layer need {needed}; raise the budget{}",
        aside(&(taken.0 > 0).then(|| format!("the other models take {taken}"))),
        aside(obstacle)
    )]
    #[non_exhaustive]
    MemoryBudget {
        /// The budget, less `taken`.
        budget: Bytes,
        /// What the models [beside](crate::ModelBuilder::beside) this one have.
        taken: Bytes,
        /// The least that would do.
        needed: Bytes,
        /// Why that is more than it might be: a matrix that cannot be streamed.
        obstacle: Option<String>,
    },
    /// The KV cache is within its budget, but cannot grow and leave the process enough to go on.
    #[error("the KV cache needs {needed} more memory, but only {available}; free some, or shorten the request")]
    #[non_exhaustive]
    KvMemory {
        /// What the next step would take.
        needed: Bytes,
        /// What there is.
        available: Memory,
    },
    /// There are more tokens than the context has positions.
    #[error(
        "the prompt has {}{tokens} tokens, but the context holds {context}; shorten it, or raise the context length",
        if *exact { "" } else { "at least " }
    )]
    #[non_exhaustive]
    ContextOverflow {
        /// The length of the sequence.
        tokens: usize,
        /// Whether all were counted. Counting stops once a text is sure not to fit.
        exact: bool,
        /// The context length in force.
        context: usize,
    },
    /// An encoder's text has more tokens than the model reads.
    #[error(
        "the text has {}{tokens} tokens, but the model reads at most {limit}; shorten it, or have it truncated",
        if *exact { "" } else { "at least " }
    )]
    #[non_exhaustive]
    TooLong {
        /// The length of the text.
        tokens: usize,
        /// Whether all were counted. Counting stops once a text is sure not to fit.
        exact: bool,
        /// The most that it may have.
        limit: usize,
    },
    /// Token ids lack those that the model's tokenizer puts around every text.
    #[error(
        "the ids do not start with {opening:?} and end with {closing:?}, as this model's do, so they may be another \
         tokenizer's; send the text itself"
    )]
    #[non_exhaustive]
    ForeignTokens {
        /// The ids that open a text.
        opening: Vec<u32>,
        /// The ids that close it.
        closing: Vec<u32>,
    },
    /// The model is of a kind that cannot do what was asked.
    #[error("the model is {}, so it cannot {task}; use it to {}", crate::task::describe(*kind), Task::of(*kind))]
    #[non_exhaustive]
    WrongTask {
        /// What was asked.
        task: Task,
        /// What the model is.
        kind: Kind,
    },
    /// The [draft model](crate::ModelBuilder::draft) cannot be loaded.
    #[error("the draft model: {0}")]
    Draft(Box<Error>),
    /// An id means one thing to the model and another to its draft model.
    #[error(
        "the draft model has another vocabulary: token {token} is {} there, and {} in the model; choose a draft of the \
         same family",
        crate::draft::spell(draft),
        crate::draft::spell(target)
    )]
    #[non_exhaustive]
    DraftVocabulary {
        /// The first such id.
        token: u32,
        /// Its bytes in the model.
        target: Vec<u8>,
        /// Its bytes in the draft model.
        draft: Vec<u8>,
    },
    /// A translation model was not told which language to write.
    #[error("the model translates into {}; choose a target language", .0.join(", "))]
    NoTargetLanguage(Vec<String>),
    /// An embedding model has no prompt of this name.
    #[error(
        "the model has no prompt `{name:.80}`; {}",
        if known.is_empty() { "put the prompt in the text".into() } else { format!("choose from {}", known.join(", ")) }
    )]
    #[non_exhaustive]
    UnknownPrompt {
        /// What was asked for.
        name: String,
        /// The names of its prompts.
        known: Vec<String>,
    },
    /// There is no token to continue from.
    #[error("the prompt is empty; give it some text")]
    EmptyPrompt,
    /// A token id has no embedding.
    #[error("token {token} is outside the model's vocabulary of {vocab_size}; use the model's own tokenizer")]
    #[non_exhaustive]
    UnknownToken {
        /// The id.
        token: u32,
        /// The number of ids that the model has.
        vocab_size: usize,
    },
    /// An option is out of range.
    #[error("{name} is {value}, but must be {expected}")]
    #[non_exhaustive]
    InvalidOption {
        /// The option, as its builder method is named.
        name: &'static str,
        /// What was given.
        value: String,
        /// What is allowed.
        expected: &'static str,
    },
    /// The model computed a NaN or an infinity.
    #[error("the model's output is not finite, so its weights are probably damaged; download or convert it again")]
    NonFiniteLogits,
    /// A schema or a grammar cannot be compiled, or is too complex to follow.
    #[error("the schema or grammar cannot be enforced: {0}")]
    Constraint(String),
    /// The scheduler has as many requests as it may hold.
    #[error("the queue is full, with {requests} requests running or waiting; try again shortly")]
    #[non_exhaustive]
    QueueFull {
        /// How many it holds.
        requests: usize,
    },
    /// The scheduler was dropped, or its thread ended, before it answered.
    #[error("the scheduler has stopped; send the request to another")]
    Stopped,
    /// The system refused a thread.
    #[error("cannot start a thread: {0}; raise the limit on processes")]
    Thread(std::io::Error),
    /// The budget for the KV cache is less than the shortest sequence needs.
    #[error("the KV cache may take {budget}, but the shortest sequence needs {page}; give it more memory")]
    #[non_exhaustive]
    BudgetTooSmall {
        /// The budget.
        budget: Bytes,
        /// The size of a page, with the state of any windowed or recurrent layers.
        page: Bytes,
    },
    /// The folder of the disk cache cannot be used.
    #[error("cannot keep the KV cache in {}: {problem}; choose another folder", path.display())]
    #[non_exhaustive]
    CacheFolder {
        /// The folder.
        path: PathBuf,
        /// The cause.
        problem: String,
    },
    /// The checkpoint cannot be read.
    #[error(transparent)]
    Checkpoint(#[from] corewise_weights::Error),
    /// The checkpoint does not describe a model that can run.
    #[error(transparent)]
    Model(#[from] corewise_model::Error),
    /// An [approximation](crate::Approximations) is out of range, or does not fit the model.
    #[error(transparent)]
    Approximation(corewise_graph::Error),
    /// The tokenizer or the chat template failed.
    #[error(transparent)]
    Text(#[from] corewise_text::Error),
    /// The workers cannot start.
    #[error(transparent)]
    Executor(#[from] corewise_exec::Error),
    /// Loading the weights or running a step failed.
    #[error(transparent)]
    Runtime(#[from] corewise_runtime::Error),
}

fn aside(remark: &Option<String>) -> String {
    remark.as_ref().map(|remark| format!(" ({remark})")).unwrap_or_default()
}

/// Refuses the option `name` unless it is `valid`.
pub(crate) fn require(valid: bool, name: &'static str, value: impl ToString, expected: &'static str) -> Result<()> {
    if valid { Ok(()) } else { Err(Error::InvalidOption { name, value: value.to_string(), expected }) }
}
