//! The routes. Whatever waits for an engine or the store does so off the thread that serves.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::wire;
use crate::connectors::net::has_token;
use crate::engine::{Refusal, Write};
use crate::event::Path as FieldPath;
use crate::expr::unknown;
use crate::runtime::{Daemon, Handle, Report};
use crate::vars::{parse_value, read_time, scrub};

/// A little more than a node may hold in variables, so that the refusal which names that limit comes first.
const MOST_BODY_BYTES: usize = 17 << 20;
const MOST_ROWS: usize = 10_000;

type Shared = State<Arc<Daemon>>;
type Answer<T> = Result<T, Problem>;

struct Problem(StatusCode, String);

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
            Refusal::NotStored(why) => Problem(StatusCode::SERVICE_UNAVAILABLE, why),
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

/// Whoever can open the socket may do anything, and may learn the token.
pub(super) fn for_socket(daemon: Arc<Daemon>, token: String) -> Router {
    let token = get(async move || Json(wire::Token { token }));
    guarded().route("/v1/token", token).merge(open()).with_state(daemon)
}

pub(super) fn for_network(daemon: Arc<Daemon>, token: String) -> Router {
    let check = async |State(token): State<Arc<str>>, request: Request, next: Next| {
        if has_token(request.headers(), &token) {
            return next.run(request).await;
        }
        let why = "this needs `Authorization: Bearer` with the daemon's token; `headgate token` prints it";
        ([(header::WWW_AUTHENTICATE, "Bearer")], Problem(StatusCode::UNAUTHORIZED, why.into())).into_response()
    };
    guarded().layer(middleware::from_fn_with_state(Arc::<str>::from(token), check)).merge(open()).with_state(daemon)
}

fn open() -> Router<Arc<Daemon>> {
    let ready = async |State(daemon): Shared| match daemon.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n"),
    };
    let metrics = async |State(daemon): Shared| {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], daemon.metrics_page())
    };
    Router::new().route("/health", get(async || "ok\n")).route("/ready", get(ready)).route("/metrics", get(metrics))
}

fn guarded() -> Router<Arc<Daemon>> {
    let variables = || get(read_variables).patch(write_variables).delete(write_variables);
    Router::new()
        .route("/v1/pipelines", get(list_pipelines))
        .route("/v1/pipelines/{pipeline}", get(show_pipeline))
        .route("/v1/pipelines/{pipeline}/variables", variables())
        .route("/v1/pipelines/{pipeline}/nodes/{node}/variables", variables())
        .route("/v1/pipelines/{pipeline}/nodes/{node}/results", get(read_results))
        .route("/v1/reload", post(reload))
        .route("/v1/plugins", get(async |State(daemon): Shared| Json(wire::Plugin::all(&daemon))))
        .route("/v1/plugins/{plugin}/rollback", post(roll_back))
        .fallback(async || Problem(StatusCode::NOT_FOUND, "there is no such route".into()))
        .layer(DefaultBodyLimit::max(MOST_BODY_BYTES))
}

#[derive(Deserialize)]
struct Place {
    pipeline: String,
    node: Option<String>,
}

fn find(daemon: &Daemon, name: &str) -> Answer<Arc<Handle>> {
    let pipelines = daemon.pipelines();
    let missing = || {
        Problem(
            StatusCode::NOT_FOUND,
            unknown("pipeline", name, pipelines.iter().map(|pipeline| pipeline.name.as_str())),
        )
    };
    pipelines.iter().find(|pipeline| pipeline.name == name).cloned().ok_or_else(missing)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Answer<T> + Send + 'static) -> Answer<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

fn parse_body<T: serde::de::DeserializeOwned>(body: &[u8], wanted: &str) -> Answer<T> {
    parse_value(body)
        .and_then(serde_json::from_value)
        .map_err(|error| Problem(StatusCode::BAD_REQUEST, format!("the body must be {wanted}: {error}")))
}

async fn list_pipelines(State(daemon): Shared) -> Json<wire::Pipelines> {
    let style = daemon.settings.read().descriptions;
    Json(wire::Pipelines {
        pipelines: daemon
            .pipelines()
            .iter()
            .map(|pipeline| wire::Pipeline::running(&pipeline.graph(), style))
            .collect(),
    })
}

async fn show_pipeline(State(daemon): Shared, Path(place): Path<Place>) -> Answer<Json<wire::Pipeline>> {
    let style = daemon.settings.read().descriptions;
    Ok(Json(wire::Pipeline::running(&find(&daemon, &place.pipeline)?.graph(), style)))
}

async fn read_variables(State(daemon): Shared, Path(place): Path<Place>) -> Answer<Json<Vec<wire::Variable>>> {
    let pipeline = find(&daemon, &place.pipeline)?;
    let read = move || {
        Ok(pipeline.variables(place.node)?.into_iter().map(|view| wire::Variable::new(&pipeline.name, view)).collect())
    };
    blocking(read).await.map(Json)
}

#[derive(Deserialize)]
struct Naming {
    /// Names are paths such as `limits.acme`, each of which changes one key.
    #[serde(default)]
    nested: bool,
}

/// PATCH takes a control message, and DELETE a list of names to unset.
async fn write_variables(
    State(daemon): Shared,
    method: Method,
    Path(place): Path<Place>,
    naming: Result<Query<Naming>, QueryRejection>,
    body: Result<Bytes, BytesRejection>,
) -> Answer<StatusCode> {
    let (pipeline, nested, body) = (find(&daemon, &place.pipeline)?, naming?.nested, body?);
    let (time, values): (_, Vec<_>) = if method == Method::DELETE {
        (None, parse_body::<Vec<String>>(&body, "a JSON list of names")?.into_iter().map(|name| (name, None)).collect())
    } else {
        let mut message: Map<String, Value> = parse_body(&body, "a JSON object")?;
        let time = message.shift_remove("@time").as_ref().map(read_time).transpose().map_err(Refusal::Invalid)?;
        (time, message.into_iter().map(|(name, value)| (name, Some(value))).collect())
    };
    let change = |(name, value): (String, _)| {
        Ok((if nested { FieldPath::parse(&name)? } else { FieldPath::field(&name) }, value))
    };
    let changes = values.into_iter().map(change).collect::<Result<_, _>>().map_err(Refusal::Invalid)?;
    blocking(move || Ok(pipeline.write(Write { node: place.node, time, changes })?))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Paging {
    port: Option<String>,
    after: Option<u64>,
    limit: Option<usize>,
}

async fn read_results(
    State(daemon): Shared,
    Path(place): Path<Place>,
    paging: Result<Query<Paging>, QueryRejection>,
) -> Answer<Json<wire::Results>> {
    let (pipeline, Query(Paging { port, after, limit })) = (find(&daemon, &place.pipeline)?, paging?);
    let (graph, name, port) = (pipeline.graph(), place.node.unwrap_or_default(), port.unwrap_or("out".into()));
    let missing = |why| Problem(StatusCode::NOT_FOUND, why);
    let node = graph.nodes.iter().find(|node| node.node() == name);
    let node = node.ok_or_else(|| missing(unknown("node", &name, graph.nodes.iter().map(|node| node.node()))))?;
    if !node.outputs.iter().any(|known| known.name == port) {
        return Err(missing(unknown("port", &port, node.outputs.iter().map(|known| known.name.as_str()))));
    }
    if port != "err" || !pipeline.is_durable() {
        return Err(missing(format!(
            "`{name}.{port}` keeps no events; an `err` port does, if it has no link and there is a `data_dir`"
        )));
    }
    let (id, limit) = (graph.first_id(&name).unwrap_or(node.id), limit.unwrap_or(100).min(MOST_ROWS));
    let read = move || Ok(pipeline.store.kept_errors(id, after.unwrap_or(0), limit).map_err(Refusal::NotStored)?);
    blocking(read).await.map(|page| Json(wire::Results::of_errors(page)))
}

async fn reload(State(daemon): Shared, body: Result<Bytes, BytesRejection>) -> Answer<Json<wire::Reloaded>> {
    let request = Some(body?)
        .filter(|body| !body.is_empty())
        .map(|body| parse_body(&body, "empty or `{\"reset_state\": [NODE]}`"));
    let wire::ReloadRequest { reset_state } = request.transpose()?.unwrap_or_default();
    blocking(move || reported(daemon.reload(reset_state))).await
}

async fn roll_back(State(daemon): Shared, Path(plugin): Path<String>) -> Answer<Json<wire::Reloaded>> {
    blocking(move || reported(daemon.roll_back(plugin))).await
}

fn reported(outcome: Result<Report, String>) -> Answer<Json<wire::Reloaded>> {
    let report = outcome.map_err(Refusal::Invalid)?;
    Ok(Json(wire::Reloaded {
        changes: report.changes,
        warnings: report.warnings.iter().map(|warning| scrub(warning).into()).collect(),
    }))
}
