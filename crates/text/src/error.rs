//! What can go wrong between text and token ids. Each message gives the cause and a remedy.

use std::path::PathBuf;

/// A failure to load a tokenizer, to render a chat or to read text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of the checkpoint could not be read.
    #[error(transparent)]
    Checkpoint(#[from] corewise_weights::Error),

    /// The tokenizer's data is missing or damaged.
    #[error("{}: {field} {problem}; download or convert the model again", path.display())]
    #[non_exhaustive]
    Invalid {
        /// The file or folder at fault.
        path: PathBuf,
        /// The metadata key, JSON field or file name.
        field: String,
        /// What is wrong with it.
        problem: String,
    },

    /// The tokenizer is of a kind that is not implemented.
    #[error("{}: {field} is {name:?}, which is not supported; use a model with one of: {supported}", path.display())]
    #[non_exhaustive]
    Unsupported {
        /// The file that names it.
        path: PathBuf,
        /// The metadata key or JSON field.
        field: &'static str,
        /// The name found there.
        name: String,
        /// The names that would work.
        supported: String,
    },

    /// A file is not a [`SavedChat`](crate::SavedChat), or is a damaged one.
    #[error("the saved chat cannot be read: {0}; mend the file, or load another")]
    SavedChat(String),

    /// The vocabulary cannot represent the text.
    #[error("cannot tokenize the text: {0}")]
    Encode(String),

    /// The text or conversation has more tokens than were allowed.
    #[error("the text has {}{tokens} tokens, but at most {limit} fit; shorten it", if *exact { "" } else { "at least " })]
    #[non_exhaustive]
    TooLong {
        /// How many tokens were found.
        tokens: usize,
        /// Whether those are all. Counting stops soon after the limit.
        exact: bool,
        /// How many were allowed.
        limit: usize,
    },

    /// The model has no language with this code.
    #[error("the model has no language {code:?}; {}", if known.is_empty() {
        "it takes no language codes".to_owned()
    } else {
        format!("use one of: {}", known.join(", "))
    })]
    #[non_exhaustive]
    UnknownLanguage {
        /// The code that was asked for.
        code: String,
        /// The model's codes.
        known: Vec<&'static str>,
    },

    /// The tokenizer cannot say where in the text a token is from.
    #[error("this tokenizer gives no character offsets; put the model's tokenizer.json in its folder")]
    NoSpans,

    /// A chat was given to a model without a chat template.
    #[error("the model has no chat template; give it a raw prompt, or supply a template")]
    NoChatTemplate,

    /// Tools were given to a template that would drop them.
    #[error("the model's chat template does not take tools; leave them out, or use a model that supports them")]
    ToolsUnsupported,

    /// Calls of the tools cannot be read, or cannot be enforced, in the model's style.
    #[error("the tools cannot be used: {0}")]
    Tools(String),

    /// The template called `raise_exception`: the conversation is at fault.
    #[error("the chat template refused the conversation: {0}")]
    ChatRefused(String),

    /// The template does not parse, failed on this conversation, or passed a limit.
    #[error("the chat template failed: {0}; check the messages, or use a raw prompt or another template")]
    Template(String),

    /// The bytes are not text in a supported encoding.
    #[error("{0}; save the text as UTF-8")]
    TextEncoding(String),
}

impl Error {
    pub(crate) fn require_within(tokens: usize, exact: bool, limit: usize) -> Result<(), Self> {
        if tokens > limit { Err(Self::TooLong { tokens, exact, limit }) } else { Ok(()) }
    }

    pub(crate) fn invalid(path: impl Into<PathBuf>, field: &str, problem: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), field: field.to_owned(), problem: problem.into() }
    }
}
