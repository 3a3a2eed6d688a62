//! Why a server cannot start.

use std::io;

/// A failure to set up a [`Server`](crate::Server). What goes wrong with a request goes to its client.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is taken, or is not this machine's.
    #[error("cannot listen there: {0}; choose another host or port")]
    Listen(io::Error),
    /// The system refused a thread or a file descriptor.
    #[error("cannot start the server: {0}; raise the limits on processes and open files")]
    Start(io::Error),
    /// No client could send the API key.
    #[error("the API key is empty, or has spaces or characters outside ASCII; choose another, or give none")]
    ApiKey,
    /// No browser would send this origin.
    #[error("{0:?} is not an origin; write it as https://example.com, with no path, or give *")]
    Origin(String),
    /// No client would send this as its `Host`.
    #[error("{0:?} is not a host name; write it as example.com, with no scheme, port or path, or give *")]
    Host(String),
    /// The model's chat template does not parse, so every chat would fail.
    #[error(transparent)]
    Template(corewise_engine::Error),
    /// One of the [`Defaults`](crate::Defaults) is out of range.
    #[error(transparent)]
    Defaults(corewise_engine::Error),
    /// The server was given its models twice.
    #[error("the server has its models already; give them all in one call of `serve_all`")]
    AlreadyServing,
    /// [`Server::serve_all`](crate::Server::serve_all) was given nothing.
    #[error("there is no model to serve; give at least one")]
    NoModel,
    /// No request could tell two models apart.
    #[error("two models are named `{0}`; give each a name of its own")]
    SameName(String),
}
