//! The options of a server.

use std::fmt;
use std::net::{TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use crate::access::Access;
use crate::log::Logger;
use crate::{Defaults, Error, Record, Server};

/// The options of a [`Server`].
#[derive(Clone)]
#[must_use]
pub struct ServerBuilder {
    pub(crate) api_keys: Vec<String>,
    pub(crate) origins: Vec<String>,
    pub(crate) hosts: Vec<String>,
    pub(crate) client_timeout: Duration,
    pub(crate) max_body: usize,
    pub(crate) max_choices: usize,
    pub(crate) keep_alive: Duration,
    pub(crate) speculate: usize,
    pub(crate) truncate: bool,
    pub(crate) source_lang: Option<String>,
    pub(crate) target_lang: Option<String>,
    pub(crate) defaults: Defaults,
    pub(crate) logger: Option<Logger>,
}

impl ServerBuilder {
    /// The default for [`max_body`](Self::max_body).
    pub const MAX_BODY: usize = 4 << 20;
    /// The default for [`max_choices`](Self::max_choices).
    pub const MAX_CHOICES: usize = 32;
    /// The default for [`keep_alive`](Self::keep_alive).
    const KEEP_ALIVE: Duration = Duration::from_secs(2);
    /// The default for [`client_timeout`](Self::client_timeout).
    const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

    pub(crate) fn new() -> Self {
        let (max_body, max_choices, keep_alive) = (Self::MAX_BODY, Self::MAX_CHOICES, Self::KEEP_ALIVE);
        Self {
            api_keys: Vec::new(),
            origins: Vec::new(),
            hosts: Vec::new(),
            client_timeout: Self::CLIENT_TIMEOUT,
            max_body,
            max_choices,
            keep_alive,
            speculate: corewise_engine::Options::DRAFT_TOKENS,
            truncate: false,
            source_lang: None,
            target_lang: None,
            defaults: Defaults::default(),
            logger: None,
        }
    }

    /// Adds a key. With any, every route but `/health` demands `Authorization: Bearer KEY`. Each key has a prefix cache
    /// of its own.
    pub fn api_key(mut self, key: impl Into<String>) -> Self {
        self.api_keys.push(key.into());
        self
    }

    /// Lets web pages of `origin` call the server; `*` lets all. Other pages get 403.
    pub fn cors_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// Adds a name under which clients reach the server, such as a reverse proxy's; `*` allows all. On a loopback
    /// address, a `Host` that is neither such a name nor a local one gets 403.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// How long a client may take over its headers, or stall while it sends a body or reads an answer: 30 seconds by
    /// default, and at least a millisecond.
    pub fn client_timeout(self, timeout: Duration) -> Self {
        Self { client_timeout: fit_for_a_timer(timeout), ..self }
    }

    /// The most bytes in a request's body.
    pub fn max_body(self, bytes: usize) -> Self {
        Self { max_body: bytes, ..self }
    }

    /// The most answers to one request: `n` times its number of prompts.
    pub fn max_choices(self, choices: usize) -> Self {
        Self { max_choices: choices, ..self }
    }

    /// How long a stream stays silent before it sends a comment: two seconds by default, and at least a millisecond.
    pub fn keep_alive(self, interval: Duration) -> Self {
        Self { keep_alive: fit_for_a_timer(interval), ..self }
    }

    /// Gives every request [`Options::speculate`](corewise_engine::Options::speculate). It is on by default, and 0 turns it off.
    pub fn speculate(self, tokens: usize) -> Self {
        Self { speculate: tokens, ..self }
    }

    /// Whether a text that is too long for an encoder is cut, for requests that do not say. By default only an
    /// embedding model's is.
    pub fn truncate(self, truncate: bool) -> Self {
        Self { truncate, ..self }
    }

    /// The language that a translation model reads, for requests that name none.
    pub fn source_lang(self, code: impl Into<String>) -> Self {
        Self { source_lang: Some(code.into()), ..self }
    }

    /// The language that a translation model writes, for requests that name none.
    pub fn target_lang(self, code: impl Into<String>) -> Self {
        Self { target_lang: Some(code.into()), ..self }
    }

    /// How answers are sampled and ended, for requests that do not say.
    pub fn defaults(self, defaults: Defaults) -> Self {
        Self { defaults, ..self }
    }

    /// Is told of each request when it ends. `log` runs on the thread that serves all connections, so it must neither
    /// block nor panic.
    pub fn on_request(self, log: impl Fn(&Record) + Send + Sync + 'static) -> Self {
        Self { logger: Some(Arc::new(log)), ..self }
    }

    /// Starts to listen. Port 0 takes any free one.
    pub fn bind(self, address: impl ToSocketAddrs) -> Result<Server, Error> {
        self.defaults.check().map_err(Error::Defaults)?;
        let listener = TcpListener::bind(address).map_err(Error::Listen)?;
        let access = Access::new(&self, listener.local_addr().map_err(Error::Listen)?.ip())?;
        Server::start(listener, self, access)
    }
}

fn fit_for_a_timer(duration: Duration) -> Duration {
    duration.clamp(Duration::from_millis(1), Duration::from_secs(u32::MAX.into()))
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder").field("origins", &self.origins).finish_non_exhaustive()
    }
}
