//! The routes, and the checks that come before them.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use corewise_engine::Task;
use serde_json::{Value, json};

use crate::app::App;
use crate::exchange::{Context, Exchange};
use crate::refusal::{Refusal, Result};
use crate::reply::{Anthropic, Responses, Shape};
use crate::request::{Translated, anthropic, responses};
use crate::services::Service;
use crate::{encode, reply, request};

type Shared = State<Arc<App>>;

const MESSAGES: &str = "/v1/messages";

fn routes() -> Vec<(&'static str, MethodRouter<Arc<App>>)> {
    vec![
        ("/v1/chat/completions", post(|exchange| reply::answer::<Shape>(exchange, request::chat))),
        ("/v1/completions", post(|exchange| reply::answer::<Shape>(exchange, request::completion))),
        ("/v1/responses", post(|exchange| reply::answer::<Responses>(exchange, |cx, body| responses(body)?.job(cx)))),
        (
            "/v1/responses/input_tokens",
            post(|exchange| count_tokens(exchange, responses, Some("response.input_tokens"))),
        ),
        (MESSAGES, post(|exchange| reply::answer::<Anthropic>(exchange, |cx, body| anthropic(body)?.job(cx)))),
        ("/v1/messages/count_tokens", post(|exchange| count_tokens(exchange, anthropic, None))),
        ("/v1/embeddings", post(|exchange| encode::answer(exchange, encode::EMBEDDINGS))),
        ("/v1/rerank", post(|exchange| encode::answer(exchange, encode::RERANK))),
        ("/v2/rerank", post(|exchange| encode::answer(exchange, encode::RERANK))),
        ("/rerank", post(|exchange| encode::answer(exchange, encode::INFINITY_RERANK))),
        ("/classify", post(|exchange| encode::answer(exchange, encode::CLASSIFY))),
        ("/v1/models", get(models)),
        ("/v1/models/{*id}", get(model)),
        ("/tokenize", post(tokenize)),
        ("/server_info", get(info)),
        ("/model_info", get(info)),
        ("/health", get(health)),
        ("/metrics", get(metrics)),
    ]
}

pub(crate) fn router(app: Arc<App>) -> Router {
    let routes = routes();
    let paths = routes.iter().map(|(path, _)| path.replace('*', "")).collect::<Vec<_>>().join(", ");
    let routes = routes
        .into_iter()
        .fold(Router::new(), |router, (path, handler)| router.route(path, handler))
        .fallback(|uri: Uri| async move {
            let advice = "an OpenAI client's base URL ends in /v1, and an Anthropic client's does not";
            let message = format!("there is no route {:.200}; {advice}. The routes are {paths}", uri.path());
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

/// Keeps foreign web pages out, counts the response, and gives an error the shape that its client reads.
async fn screen(State(app): Shared, request: Request, next: Next) -> Response {
    let is_anthropic =
        request.uri().path().starts_with(MESSAGES) || request.headers().contains_key("anthropic-version");
    let response = match app.access.check_host_and_origin(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    app.metrics.count_response(response.status());
    if is_anthropic { Refusal::for_anthropic(response) } else { response }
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

/// OpenAI's answer also says what kind of `object` it is.
async fn count_tokens(
    exchange: Exchange,
    translate: fn(&Value) -> Result<Translated>,
    object: Option<&'static str>,
) -> Result<Json<Value>> {
    let tokens = exchange.prepare(move |cx, body| translate(body)?.count_tokens(cx)).await?;
    Ok(Json(match object {
        Some(object) => json!({"object": object, "input_tokens": tokens}),
        None => json!({"input_tokens": tokens}),
    }))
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
