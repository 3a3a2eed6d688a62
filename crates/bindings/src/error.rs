//! Errors, sorted into the few causes that become C's status codes and Python's exception classes.

use std::fmt::Display;

/// The result of a call from another language.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// An argument has the wrong type or shape, or an option has an unknown name.
    Type,
    /// An argument is out of range, or of no use with this model.
    Value,
    /// There is no such model file or folder.
    NotFound,
    /// A repository cannot supply the model.
    Download,
    /// The text has more tokens than the model reads.
    TooLong,
    /// The weights or the KV cache do not fit in memory.
    OutOfMemory,
    /// The caller stopped the work.
    Cancelled,
    /// The threads that the call needs stayed behind in the parent process.
    Forked,
    /// The model cannot be loaded or run.
    Failed,
    /// A bug in Corewise.
    Panic,
}

/// A failure, with a message that names the argument at fault if there is one.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// Its class.
    pub cause: Cause,
    /// The cause and a remedy, in words.
    pub message: String,
}

impl Error {
    /// An error with this message.
    pub fn new(cause: Cause, message: impl Display) -> Self {
        Self { cause, message: message.to_string() }
    }

    /// A function that puts the name of `argument` before an error's message.
    pub fn about<E: Into<Self>>(argument: impl Display) -> impl FnOnce(E) -> Self {
        move |error| {
            let Self { cause, message } = error.into();
            Self::new(cause, format_args!("{argument}: {message}"))
        }
    }
}

impl From<corewise_engine::Error> for Error {
    fn from(error: corewise_engine::Error) -> Self {
        Self::new(Cause::of(&error), error)
    }
}

impl Cause {
    fn of(error: &corewise_engine::Error) -> Self {
        use corewise_engine::Error as Engine;
        use corewise_runtime::Error as Runtime;
        use corewise_text::Error as Text;
        match error {
            Engine::Draft(error) => Self::of(error),
            Engine::NotFound(_) => Cause::NotFound,
            Engine::Hub { .. } => Cause::Download,
            Engine::ContextOverflow { .. } | Engine::TooLong { .. } | Engine::Text(Text::TooLong { .. }) => {
                Cause::TooLong
            }
            Engine::OutOfMemory { .. }
            | Engine::MemoryBudget { .. }
            | Engine::KvMemory { .. }
            | Engine::Runtime(Runtime::OutOfMemory { .. }) => Cause::OutOfMemory,
            Engine::WrongTask { .. }
            | Engine::NoTargetLanguage(_)
            | Engine::EmptyPrompt
            | Engine::UnknownToken { .. }
            | Engine::UnknownPrompt { .. }
            | Engine::InvalidOption { .. }
            | Engine::Constraint(_)
            | Engine::Approximation(_)
            | Engine::DraftVocabulary { .. }
            | Engine::Executor(corewise_exec::Error::ThreadCount(_))
            | Engine::Text(
                Text::Encode(_)
                | Text::UnknownLanguage { .. }
                | Text::NoChatTemplate
                | Text::ToolsUnsupported
                | Text::Tools(_)
                | Text::ChatRefused(_)
                | Text::Template(_),
            ) => Cause::Value,
            _ => Cause::Failed,
        }
    }
}

impl From<corewise_text::Error> for Error {
    fn from(error: corewise_text::Error) -> Self {
        corewise_engine::Error::from(error).into()
    }
}
