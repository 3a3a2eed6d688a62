//! The options of a server.

use std::fmt;
use std::net::{TcpListener, ToSocketAddrs};
use std::time::Duration;

use axum::http::{HeaderValue, Method};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::{Error, Server};

/// The options of a [`Server`].
#[derive(Clone)]
#[must_use]
pub struct ServerBuilder {
    pub(crate) api_key: Option<String>,
    origins: Vec<String>,
    pub(crate) max_body: usize,
    pub(crate) max_choices: usize,
    pub(crate) keep_alive: Duration,
    pub(crate) speculate: usize,
    pub(crate) truncate: bool,
    pub(crate) source_lang: Option<String>,
    pub(crate) target_lang: Option<String>,
}

impl ServerBuilder {
    /// The default for [`max_body`](Self::max_body).
    pub const MAX_BODY: usize = 4 << 20;
    /// The default for [`max_choices`](Self::max_choices).
    pub const MAX_CHOICES: usize = 32;
    /// The default for [`keep_alive`](Self::keep_alive).
    const KEEP_ALIVE: Duration = Duration::from_secs(2);

    pub(crate) fn new() -> Self {
        let (max_body, max_choices, keep_alive) = (Self::MAX_BODY, Self::MAX_CHOICES, Self::KEEP_ALIVE);
        Self {
            api_key: None,
            origins: Vec::new(),
            max_body,
            max_choices,
            keep_alive,
            speculate: 0,
            truncate: false,
            source_lang: None,
            target_lang: None,
        }
    }

    /// Demands `Authorization: Bearer KEY` on every route but `/health`.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        Self { api_key: Some(key.into()), ..self }
    }

    /// Lets web pages of `origin` read the answers; `*` lets all. By default there are no CORS headers.
    pub fn cors_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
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
        Self { keep_alive: interval.clamp(Duration::from_millis(1), Duration::from_secs(u32::MAX.into())), ..self }
    }

    /// Gives every request [`Options::speculate`](corewise_engine::Options::speculate).
    pub fn speculate(self, tokens: usize) -> Self {
        Self { speculate: tokens, ..self }
    }

    /// Whether a text that is too long for an encoder is cut, for requests that do not say. By default it is refused.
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

    /// Starts to listen. Port 0 takes any free one.
    pub fn bind(self, address: impl ToSocketAddrs) -> Result<Server, Error> {
        if self.api_key.as_ref().is_some_and(|key| key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::ApiKey);
        }
        let cors = self.cors()?;
        Server::start(TcpListener::bind(address).map_err(Error::Listen)?, self, cors)
    }

    fn cors(&self) -> Result<Option<CorsLayer>, Error> {
        if self.origins.is_empty() {
            return Ok(None);
        }
        let parse = |origin: &String| {
            let valid = origin.split_once("://").is_some_and(|(_, host)| !host.is_empty() && !host.contains('/'));
            HeaderValue::from_str(origin).ok().filter(|_| valid).ok_or_else(|| Error::Origin(origin.clone()))
        };
        let origins = if self.origins.iter().any(|origin| origin == "*") {
            AllowOrigin::any()
        } else {
            AllowOrigin::list(self.origins.iter().map(parse).collect::<Result<Vec<_>, _>>()?)
        };
        let layer = CorsLayer::new().allow_origin(origins).allow_methods([Method::GET, Method::POST]);
        Ok(Some(layer.allow_headers(AllowHeaders::mirror_request())))
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder").field("origins", &self.origins).finish_non_exhaustive()
    }
}
