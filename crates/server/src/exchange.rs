//! A POST that has been let in: its body has arrived, and it holds one of the server's places until it is answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use corewise_engine::{Model, Task};
use serde::Deserialize;
use serde_json::Value;

use crate::access::Tenant;
use crate::app::App;
use crate::body::{Body, fields};
use crate::connection::Connection;
use crate::log::Entry;
use crate::metrics::Counted;
use crate::queue::Lane;
use crate::refusal::{Refusal, Result};
use crate::services::{Service, Suits};

pub(crate) struct Exchange {
    pub(crate) app: Arc<App>,
    /// Which model a request means if it names none.
    suits: Suits,
    log: Entry,
    tenant: Option<Tenant>,
    body: Body,
}

/// What preparing a request may use.
pub(crate) struct Context<'a> {
    pub(crate) app: &'a Arc<App>,
    pub(crate) service: &'a Arc<Service>,
    pub(crate) tenant: Option<&'a Tenant>,
    /// Is to see every event of the request.
    pub(crate) log: &'a Entry,
    cancelled: &'a AtomicBool,
}

#[derive(Deserialize)]
struct Named {
    model: Option<String>,
}

impl FromRequest<Arc<App>> for Exchange {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let (mut head, body) = request.into_parts();
        let body = Body::read(app, body).await?;
        let capacities = app.services()?.iter().map(|service| service.scheduler.capacity());
        // The other connections are for `/health`, and for telling clients to wait.
        let places = capacities.fold(0, usize::saturating_add).min(app.max_connections * 3 / 4);
        let mut place = Counted::new(&app.metrics.requests, 0);
        if !place.add_within(1, places) {
            return Err(Refusal::busy(format_args!("the queue is full, with {places} requests in hand")));
        }
        head.extensions.get::<Arc<Connection>>().expect("every request has its connection").admit(place);
        let log = head.extensions.remove().expect("every request has its entry in the log");
        let suits = |model: &Model| Task::of(model.kind()) == Task::Generate;
        Ok(Self { app: app.clone(), suits, log, tenant: head.extensions.remove(), body })
    }
}

impl Exchange {
    /// For a route that wants another model than one that generates text.
    pub(crate) fn wanting(self, suits: Suits) -> Self {
        Self { suits, ..self }
    }

    /// Gives `work` the body, which is a JSON object, and the model that it names, on a thread where it may take its time.
    pub(crate) async fn prepare<T: Send + 'static>(
        self,
        work: impl FnOnce(&Context, &Value) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.prepare_then(work, |_| false, |_, prepared| Ok(prepared)).await
    }

    /// The same in two parts. If what `read` gives `is_costly`, `finish` waits its turn among the heavy work.
    pub(crate) async fn prepare_then<A: Send + 'static, T: Send + 'static>(
        self,
        read: impl FnOnce(&Context, &Value) -> Result<A> + Send + 'static,
        is_costly: fn(&A) -> bool,
        finish: impl FnOnce(&Context, A) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        enum Stage<T, Rest> {
            Done(T),
            Deferred(Rest),
        }
        let (app, lane) = (self.app.clone(), if self.body.is_large() { Lane::Heavy } else { Lane::Light });
        let _timer = app.metrics.preparation.start_timer();
        let first = move |cancelled: &AtomicBool| {
            let mut exchange = self;
            let object = exchange.body.parse()?;
            let name = fields::<Named>(&object)?.model;
            let service = exchange.app.services()?.find(name.as_deref(), exchange.suits)?.clone();
            exchange.log.set_model(&service.name);
            let read = read(&exchange.context(&service, cancelled), &object)?;
            drop(object);
            let defers = lane == Lane::Light && is_costly(&read);
            let rest = move |cancelled: &AtomicBool| {
                let cx = exchange.context(&service, cancelled);
                cx.check_cancelled()?;
                finish(&cx, read)
            };
            if defers { Ok(Stage::Deferred(rest)) } else { rest(cancelled).map(Stage::Done) }
        };
        match app.queue.prepare(lane, &app.metrics, first).await? {
            Stage::Done(prepared) => Ok(prepared),
            Stage::Deferred(rest) => app.queue.prepare(Lane::Heavy, &app.metrics, rest).await,
        }
    }

    fn context<'a>(&'a self, service: &'a Arc<Service>, cancelled: &'a AtomicBool) -> Context<'a> {
        Context { app: &self.app, service, tenant: self.tenant.as_ref(), log: &self.log, cancelled }
    }
}

impl Context<'_> {
    pub(crate) fn model(&self) -> &Model {
        self.service.model()
    }

    /// Fails once the client has left. Nobody reads that error; it only ends the work.
    pub(crate) fn check_cancelled(&self) -> Result<()> {
        let left = self.cancelled.load(Ordering::Relaxed);
        if left { Err(Refusal::new(StatusCode::BAD_REQUEST, "the client has left")) } else { Ok(()) }
    }
}
