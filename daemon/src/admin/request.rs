//! What the handlers share: finding what a request names, and refusing it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::wire;
use headgate_engine::Refusal;
use headgate_model::expr::unknown;
use headgate_model::vars::{parse_value, scrub};
use headgate_runtime::{Daemon, Handle};

pub(super) type Shared = State<Arc<Daemon>>;
pub(super) type Answer<T> = Result<T, Problem>;

pub(super) struct Problem(pub StatusCode, pub String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(wire::Error { error: scrub(&self.1).into_owned() })).into_response()
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Problem {
        match refusal {
            Refusal::NoSuchNode(why) => Problem(StatusCode::NOT_FOUND, why),
            Refusal::Invalid(why) => Problem(StatusCode::UNPROCESSABLE_ENTITY, why),
            Refusal::Unavailable(why) => Problem(StatusCode::SERVICE_UNAVAILABLE, why),
        }
    }
}

impl From<BytesRejection> for Problem {
    fn from(rejection: BytesRejection) -> Problem {
        Problem(rejection.status(), rejection.body_text())
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Problem {
        Problem(rejection.status(), rejection.body_text())
    }
}

#[derive(Deserialize)]
pub(super) struct Place {
    pub pipeline: String,
    pub node: Option<String>,
}

pub(super) fn find(daemon: &Daemon, name: &str) -> Answer<Arc<Handle>> {
    let pipelines = daemon.pipelines();
    let missing = || {
        Problem(
            StatusCode::NOT_FOUND,
            unknown("pipeline", name, pipelines.iter().map(|pipeline| pipeline.name.as_str())),
        )
    };
    pipelines.iter().find(|pipeline| pipeline.name == name).cloned().ok_or_else(missing)
}

/// For whatever waits for an engine or the store, which the thread that serves must not.
pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Answer<T> + Send + 'static) -> Answer<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

pub(super) fn parse_body<T: serde::de::DeserializeOwned>(body: &[u8], wanted: &str) -> Answer<T> {
    parse_value(body)
        .and_then(serde_json::from_value)
        .map_err(|error| Problem(StatusCode::BAD_REQUEST, format!("the body must be {wanted}: {error}")))
}
