//! The listener and its thread. One thread serves all connections, since the cores belong to the model.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, io};

use corewise_engine::{Kind, Scheduler};
use tokio::sync::oneshot;

use crate::access::Access;
use crate::app::App;
use crate::services::{Service, Services};
use crate::{Error, ServerBuilder, connection, queue, routes};

/// The connections that the system holds until they are accepted. One more would have to try again a second later.
const BACKLOG: i32 = 4096;

/// An HTTP server for one model or several. Dropping it closes its connections at once.
pub struct Server {
    address: SocketAddr,
    app: Arc<App>,
    /// Takes the time to drain for, and ends with whether that was enough.
    thread: Option<(oneshot::Sender<Duration>, JoinHandle<bool>)>,
}

impl Server {
    /// Starts on a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::new()
    }

    pub(crate) fn start(listener: TcpListener, options: ServerBuilder, access: Access) -> Result<Self, Error> {
        let app = Arc::new(App::new(options, access, connection::limit()));
        let router = routes::router(app.clone());
        let spawn = || -> io::Result<Self> {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            builder.enable_all().max_blocking_threads(queue::THREADS).thread_stack_size(queue::STACK);
            let (runtime, address) = (builder.build()?, listener.local_addr()?);
            socket2::SockRef::from(&listener).listen(BACKLOG)?;
            listener.set_nonblocking(true)?;
            let listener = {
                let _context = runtime.enter();
                tokio::net::TcpListener::from_std(listener)?
            };
            let (stop, stopped) = oneshot::channel();
            let thread = thread::Builder::new().name("corewise-http".into());
            let serving = connection::serve(app.clone(), listener, router, stopped);
            let thread = thread.spawn(move || runtime.block_on(serving))?;
            Ok(Self { address, app, thread: Some((stop, thread)) })
        };
        spawn().map_err(Error::Start)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Starts to answer requests for the model `name`. Until now, it has answered 503.
    ///
    /// A chat template that does not parse is an error here, and not in every chat.
    pub fn serve(&self, name: impl Into<String>, scheduler: Scheduler) -> Result<(), Error> {
        self.serve_all([(name.into(), scheduler)])
    }

    /// The same for several models, each with its name. Load them [beside](corewise_engine::ModelBuilder::beside) each
    /// other, and start each scheduler [among](corewise_engine::SchedulerBuilder::among) them.
    ///
    /// A request may leave the owner out of `owner/repo`. One that names no model gets the first that suits its route.
    pub fn serve_all(&self, models: impl IntoIterator<Item = (String, Scheduler)>) -> Result<(), Error> {
        let mut services = Vec::new();
        for (name, scheduler) in models {
            if scheduler.model().kind() == Kind::Decoder {
                scheduler.model().tokenizer().check_chat_template().map_err(|error| Error::Template(error.into()))?;
            }
            services.push(Service::new(name, scheduler));
        }
        self.app.services.set(Services::new(services)?).map_err(|_| Error::AlreadyServing)
    }

    /// Refuses new connections, closes the idle ones, and gives the requests in hand up to `patience` to finish. Tells
    /// whether they did.
    pub fn drain(mut self, patience: Duration) -> bool {
        self.stop(patience)
    }

    fn stop(&mut self, patience: Duration) -> bool {
        self.thread.take().is_none_or(|(stop, thread)| {
            let _ = stop.send(patience);
            thread.join().unwrap_or(false)
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
