//! The routes, and the checks that come before them.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use corewise_engine::Task;
use serde_json::{Value, json};

use crate::app::App;
use crate::exchange::{Context, Exchange};
use crate::refusal::{Refusal, Result};
use crate::services::Service;
use crate::{encode, reply, request};

type Shared = State<Arc<App>>;

pub(crate) fn router(app: Arc<App>) -> Router {
    let routes = Router::new()
        .route("/v1/chat/completions", post(|exchange| reply::answer(exchange, request::chat)))
        .route("/v1/completions", post(|exchange| reply::answer(exchange, request::completion)))
        .route("/v1/embeddings", post(|exchange| encode::answer(exchange, encode::EMBEDDINGS)))
        .route("/v1/rerank", post(|exchange| encode::answer(exchange, encode::RERANK)))
        .route("/v2/rerank", post(|exchange| encode::answer(exchange, encode::RERANK)))
        .route("/rerank", post(|exchange| encode::answer(exchange, encode::INFINITY_RERANK)))
        .route("/classify", post(|exchange| encode::answer(exchange, encode::CLASSIFY)))
        .route("/v1/models", get(models))
        .route("/v1/models/{*id}", get(model))
        .route("/tokenize", post(tokenize))
        .route("/server_info", get(info))
        .route("/model_info", get(info))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .fallback(|uri: Uri| async move {
            let message = format!("there is no route {:.200}; a client's base URL ends in /v1", uri.path());
            Refusal::new(StatusCode::NOT_FOUND, message)
        })
        .method_not_allowed_fallback(|method: Method| async move {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
        })
        .layer(middleware::from_fn_with_state(app.clone(), authenticate));
    // A browser's preflight request has an origin, but no key.
    let routes = app.access.cors().into_iter().fold(routes, Router::layer);
    routes.layer(middleware::from_fn_with_state(app.clone(), screen)).with_state(app)
}

/// Keeps foreign web pages out, and counts the response.
async fn screen(State(app): Shared, request: Request, next: Next) -> Response {
    let response = match app.access.check_host_and_origin(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    app.metrics.count_response(response.status());
    response
}

async fn authenticate(State(app): Shared, mut request: Request, next: Next) -> Result<Response> {
    if request.uri().path() != "/health"
        && let Some(tenant) = app.access.tenant(request.headers())?
    {
        request.extensions_mut().insert(tenant);
    }
    Ok(next.run(request).await)
}

fn describe(service: &Service) -> Value {
    json!({
        "id": service.name,
        "object": "model",
        "created": service.created,
        "owned_by": "corewise",
        "max_model_len": service.scheduler.context_length(),
    })
}

async fn models(State(app): Shared) -> Result<Json<Value>> {
    let data: Value = app.services()?.iter().map(|service| describe(service)).collect();
    Ok(Json(json!({"object": "list", "data": data})))
}

async fn model(State(app): Shared, id: std::result::Result<Path<String>, PathRejection>) -> Result<Json<Value>> {
    let id = id.map_err(|rejection| Refusal::invalid("model", rejection))?;
    Ok(Json(describe(app.services()?.find(Some(&id), |_| true)?)))
}

/// vllm-router keys its affinity on these tokens.
async fn tokenize(exchange: Exchange) -> Result<Response> {
    let tokenize = |cx: &Context, object: &Value| {
        let (tokens, context) = (request::tokens(cx, object)?, cx.service.scheduler.context_length());
        Ok(Json(json!({"tokens": tokens, "count": tokens.len(), "max_model_len": context})).into_response())
    };
    exchange.prepare(tokenize).await
}

/// sglang-router registers a replica from these fields. They are those of the first model that generates text.
async fn info(State(app): Shared) -> Result<Json<Value>> {
    let service = app.services()?.find(None, |model| Task::of(model.kind()) == Task::Generate)?;
    Ok(Json(json!({
        "served_model_name": service.name,
        "model_path": service.name,
        "is_generation": Task::of(service.model().kind()) == Task::Generate,
        "context_length": service.scheduler.context_length(),
        "version": env!("CARGO_PKG_VERSION"),
    })))
}

async fn health(State(app): Shared) -> Result<Json<Value>> {
    app.services().map(|_| Json(json!({"status": "ok"})))
}

async fn metrics(State(app): Shared) -> impl IntoResponse {
    let services = app.services.get().into_iter().flat_map(|services| services.iter());
    let stats: Vec<_> = services.map(|service| (service.name.as_str(), service.scheduler.stats())).collect();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], app.metrics.render(&stats))
}
