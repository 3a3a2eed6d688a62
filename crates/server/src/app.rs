//! What every handler shares.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::time::SystemTime;

use axum::http::StatusCode;

use crate::ServerBuilder;
use crate::access::Access;
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::refusal::{Refusal, Result};
use crate::services::Services;

pub(crate) struct App {
    pub(crate) options: ServerBuilder,
    pub(crate) access: Access,
    pub(crate) metrics: Metrics,
    pub(crate) queue: Queue,
    /// The most connections that are open at once.
    pub(crate) max_connections: usize,
    /// Empty while the models load.
    pub(crate) services: OnceLock<Services>,
}

impl App {
    pub(crate) fn new(options: ServerBuilder, access: Access, max_connections: usize) -> Self {
        let (metrics, queue) = (Metrics::new(), Queue::new());
        Self { options, access, metrics, queue, max_connections, services: OnceLock::new() }
    }

    pub(crate) fn services(&self) -> Result<&Services> {
        let loading = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the model is loading; try again shortly");
        let services = self.services.get().ok_or_else(|| loading().code("loading"))?;
        let all_run = services.iter().all(|service| service.scheduler.is_running());
        if all_run { Ok(services) } else { Err(corewise_engine::Error::Stopped.into()) }
    }
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

/// An id that no other replica gives out either.
pub(crate) fn unique_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", RandomState::new().hash_one(()))
}
