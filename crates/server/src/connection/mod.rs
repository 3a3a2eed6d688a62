//! Accepts connections and runs HTTP/1 on them.
//!
//! Invariant: a new connection always finds room. At the limit, the one that has waited longest for its client is
//! closed, and the requests in hand never take more than three quarters of the limit.

mod patience;
mod socket;
mod state;

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
pub(crate) use patience::Patience;
use socket::Socket;
pub(crate) use state::Connection;
use state::{Phase, Sending};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::{self, AbortHandle, JoinSet};
use tokio::time::{self, Instant};

use crate::app::App;
use crate::log::Pending;
use crate::metrics::Counted;

const MAX_CONNECTIONS: usize = 4096;
/// File descriptors for all else: the model's files, the disk cache and the event loop.
const SPARE_FILES: usize = 64;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// How long a body that is on its way at a shutdown gets to arrive.
const BODY_GRACE: Duration = Duration::from_secs(2);
/// The pause after the system refuses a connection, and between two looks at the connections in a shutdown.
const PAUSE: Duration = Duration::from_millis(20);

/// The most connections that this process can keep open.
pub(crate) fn limit() -> usize {
    #[cfg(unix)]
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    let files = None::<u64>;
    let files = files.and_then(|files| usize::try_from(files).ok()).unwrap_or(usize::MAX);
    (files - SPARE_FILES.min(files / 2)).min(MAX_CONNECTIONS)
}

/// Serves until `stopped` gives the time to drain for, and tells whether that was enough.
pub(crate) async fn serve(
    app: Arc<App>,
    listener: TcpListener,
    router: Router,
    mut stopped: oneshot::Receiver<Duration>,
) -> bool {
    let (mut open, (drain, draining)) = (Open::default(), watch::channel(()));
    let timeout = loop {
        tokio::select! {
            biased;
            timeout = &mut stopped => break timeout.unwrap_or_default(),
            Some(()) = open.reap() => {}
            accepted = listener.accept(), if open.tasks.len() <= app.max_connections => match accepted {
                Ok((stream, _)) => {
                    let connection = Arc::new(Connection::new());
                    let task = run(app.clone(), stream, connection.clone(), router.clone(), draining.clone());
                    open.add(connection, task);
                    if open.tasks.len() > app.max_connections {
                        open.evict(&app);
                    }
                    // Lets it read its request before a flood of others makes it the oldest.
                    task::yield_now().await;
                }
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
                // Something else in the process has taken the descriptors, or the memory.
                Err(_) => {
                    open.evict(&app);
                    _ = time::timeout(PAUSE, async { if open.reap().await.is_none() { time::sleep(PAUSE).await } }).await;
                }
            },
        }
    };
    drop((listener, drain));
    time::timeout(timeout, open.drain()).await.is_ok()
}

/// The open connections, each with the task that serves it.
#[derive(Default)]
struct Open {
    tasks: JoinSet<()>,
    connections: HashMap<task::Id, (Arc<Connection>, AbortHandle)>,
}

impl Open {
    fn add(&mut self, connection: Arc<Connection>, task: impl Future<Output = ()> + Send + 'static) {
        let handle = self.tasks.spawn(task);
        self.connections.insert(handle.id(), (connection, handle));
    }

    /// Waits until one has closed. `None` if there is none.
    async fn reap(&mut self) -> Option<()> {
        let id = self.tasks.join_next_with_id().await?.map_or_else(|error| error.id(), |(id, ())| id);
        self.connections.remove(&id);
        Some(())
    }

    /// Closes the one that has waited longest for its client.
    fn evict(&self, app: &App) {
        let waiting =
            self.connections.values().filter_map(|(connection, task)| Some((connection.waits_since()?, task)));
        if let Some((_, task)) = waiting.min_by_key(|&(since, _)| since) {
            task.abort();
            app.metrics.connections_evicted.inc();
        }
    }

    /// Closes each as soon as it has no request in hand.
    async fn drain(&mut self) {
        let start = Instant::now();
        while !self.tasks.is_empty() {
            for (connection, task) in self.connections.values() {
                match connection.phase() {
                    Phase::Idle => task.abort(),
                    Phase::Receiving if start.elapsed() > BODY_GRACE => task.abort(),
                    _ => {}
                }
            }
            _ = time::timeout(PAUSE, async { while self.reap().await.is_some() {} }).await;
        }
    }
}

async fn run(
    app: Arc<App>,
    stream: TcpStream,
    connection: Arc<Connection>,
    router: Router,
    mut draining: watch::Receiver<()>,
) {
    let (_counted, timeout) = (Counted::new(&app.metrics.connections, 1), app.options.client_timeout);
    let (socket, router) = (Socket::new(stream, connection.clone(), timeout), TowerToHyperService::new(router));
    let service = service_fn(move |mut request: Request<_>| {
        connection.enter(Phase::Receiving);
        request.extensions_mut().insert(connection.clone());
        let record = Pending::begin(&mut request, app.options.logger.clone());
        let (response, sending) = (router.call(request), Sending(connection.clone()));
        async move {
            let response = response.await?;
            sending.0.enter(Phase::Answering);
            record.set_status(response.status());
            // The body keeps `sending` and `record` for as long as it has more to give.
            Ok::<_, Infallible>(response.map(|body| body.map_err(move |error| (&sending, &record, error).2)))
        }
    });
    let mut http = http1::Builder::new();
    // That timeout starts with the wait for a request, so it also ends a connection that is kept alive in vain.
    http.timer(TokioTimer::new()).header_read_timeout(timeout).max_buf_size(MAX_HEADER_BYTES);
    let mut serving = pin!(http.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        _ = &mut serving => return,
        _ = draining.changed() => serving.as_mut().graceful_shutdown(),
    }
    _ = serving.await;
}
