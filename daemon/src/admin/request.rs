//! What the handlers share: path parameters, pipeline lookup and error responses.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::wire;
use headgate_engine::Refusal;
use headgate_model::expr::unknown;
use headgate_model::vars::{parse_duration, parse_value, scrub};
use headgate_runtime::{Daemon, Handle};

pub(super) type DaemonState = State<Arc<Daemon>>;
pub(super) type ApiResult<T> = Result<T, ApiError>;

pub(super) struct ApiError(pub StatusCode, pub String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(wire::Error { error: scrub(&self.1).into_owned() })).into_response()
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> ApiError {
        match refusal {
            Refusal::NoSuchNode(why) => ApiError(StatusCode::NOT_FOUND, why),
            Refusal::Invalid(why) => ApiError(StatusCode::UNPROCESSABLE_ENTITY, why),
            Refusal::Unavailable(why) => ApiError(StatusCode::SERVICE_UNAVAILABLE, why),
        }
    }
}

impl From<BytesRejection> for ApiError {
    fn from(rejection: BytesRejection) -> ApiError {
        ApiError(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> ApiError {
        ApiError(rejection.status(), rejection.body_text())
    }
}

#[derive(Deserialize)]
pub(super) struct PathParams {
    pub pipeline: String,
    pub node: Option<String>,
}

pub(super) fn find(daemon: &Daemon, name: &str) -> ApiResult<Arc<Handle>> {
    let pipelines = daemon.pipelines();
    let missing = || {
        ApiError(
            StatusCode::NOT_FOUND,
            unknown("pipeline", name, pipelines.iter().map(|pipeline| pipeline.name.as_str())),
        )
    };
    pipelines.iter().find(|pipeline| pipeline.name == name).cloned().ok_or_else(missing)
}

/// Runs work that waits for an engine or the store on another thread, because the server's thread must not block.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> ApiResult<T> + Send + 'static) -> ApiResult<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

/// Like [`blocking`], for work that compiles scripts, and needs the stack of the daemon's own threads.
pub(super) async fn with_stack<T: Send + 'static>(
    work: impl FnOnce() -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    let (reply, outcome) = tokio::sync::oneshot::channel();
    headgate_runtime::spawn("request", move || _ = reply.send(work()));
    outcome.await.map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

pub(super) fn parse_body<T: serde::de::DeserializeOwned>(body: &[u8], wanted: &str) -> ApiResult<T> {
    parse_value(body)
        .and_then(serde_json::from_value)
        .map_err(|error| ApiError(StatusCode::BAD_REQUEST, format!("the body must be {wanted}: {error}")))
}

pub(super) fn parse_optional_body<T: Default + serde::de::DeserializeOwned>(body: &[u8], wanted: &str) -> ApiResult<T> {
    if body.is_empty() { Ok(T::default()) } else { parse_body(body, wanted) }
}

pub(super) fn duration(name: &str, text: Option<String>) -> ApiResult<Option<Duration>> {
    let invalid = || ApiError(StatusCode::BAD_REQUEST, format!("`{name}` must be a duration such as 30s or 15m"));
    text.map(|text| parse_duration(&text).filter(|span| !span.is_zero()).ok_or_else(invalid)).transpose()
}
