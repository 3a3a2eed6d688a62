//! Errors in OpenAI's shape, or in Anthropic's. A client's mistake is never a 5xx, which a router would
//! try again on every replica.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use corewise_engine::{Error, Task};
use serde_json::{Value, json};

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

const TOO_LONG: &str = "context_length_exceeded";

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), param: None, code: None }
    }

    /// A 400 for the field `param`. A problem may quote the request, so its length is bounded.
    pub(crate) fn invalid(param: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{param:.200}: {:.800}", problem.to_string())).param(param)
    }

    /// A 429, for a request that may well succeed later.
    pub(crate) fn busy(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, format!("{cause}; try again shortly")).code("queue_full")
    }

    pub(crate) fn is_too_long(&self) -> bool {
        self.code == Some(TOO_LONG)
    }

    pub(crate) fn param(self, param: &str) -> Self {
        Self { param: Some(format!("{param:.200}")), ..self }
    }

    /// Says which of a request's texts is at fault.
    pub(crate) fn at(self, param: &str) -> Self {
        Self { message: format!("{param}: {}", self.message), ..self }.param(param)
    }

    /// Calls the field at fault by the second of a pair of `names`, if it has the first.
    pub(crate) fn renamed(self, names: &[(&str, &str)]) -> Self {
        let Some((old, new)) = names.iter().find(|(old, _)| self.param.as_deref() == Some(old)) else { return self };
        let message = self.message.strip_prefix(old).map_or(self.message.clone(), |rest| format!("{new}{rest}"));
        Self { message, ..self }.param(new)
    }

    pub(crate) fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub(crate) fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "server_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }

    pub(crate) fn anthropic_body(&self) -> Value {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::REQUEST_TIMEOUT => "timeout_error",
            StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            StatusCode::SERVICE_UNAVAILABLE => "overloaded_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "api_error",
        };
        // Agents know by these words that they must shorten the conversation.
        let cue = if self.is_too_long() { "prompt is too long: " } else { "" };
        json!({"type": "error", "error": {"type": kind, "message": format!("{cue}{}", self.message)}})
    }

    /// Gives `response` Anthropic's shape if it is a refusal, whichever layer made it.
    pub(crate) fn for_anthropic(mut response: Response) -> Response {
        if let Some(refusal) = response.extensions_mut().remove::<Self>() {
            response.headers_mut().remove(header::CONTENT_LENGTH);
            *response.body_mut() = refusal.anthropic_body().to_string().into();
        }
        response
    }
}

/// Refuses the field `param` unless it is `valid`.
pub(crate) fn require(valid: bool, param: &str, problem: impl std::fmt::Display) -> Result<()> {
    if valid { Ok(()) } else { Err(Refusal::invalid(param, problem)) }
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        let with = |status| Self::new(status, error.to_string());
        let advise = |advice| Self::new(StatusCode::BAD_REQUEST, format!("{error} with {advice}"));
        match error {
            Error::TooLong { .. } => advise("`\"truncate\": true`").code(TOO_LONG),
            Error::ForeignTokens { .. } => Self::new(
                StatusCode::BAD_REQUEST,
                format!("{error} (in LangChain, with `check_embedding_ctx_length=False`)"),
            ),
            Error::NoTargetLanguage(_) => advise("`target_lang`").param("target_lang"),
            Error::WrongTask { kind, .. } => advise(match Task::of(*kind) {
                Task::Embed => "/v1/embeddings",
                Task::Classify => "/classify or /v1/rerank",
                _ => "/v1/completions or /v1/chat/completions",
            }),
            Error::ContextOverflow { .. } => with(StatusCode::BAD_REQUEST).code(TOO_LONG),
            Error::InvalidOption { name, .. } => with(StatusCode::BAD_REQUEST).param(name),
            Error::EmptyPrompt | Error::UnknownToken { .. } | Error::Constraint(_) | Error::Text(_) => {
                with(StatusCode::BAD_REQUEST)
            }
            Error::QueueFull { .. } => with(StatusCode::TOO_MANY_REQUESTS).code("queue_full"),
            Error::Stopped => with(StatusCode::SERVICE_UNAVAILABLE),
            _ => with(StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body())).into_response();
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.extensions_mut().insert(self);
        response
    }
}
