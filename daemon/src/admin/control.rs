//! The handlers for pipelines, variables, reloads and plugins.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::request::{ApiResult, DaemonState, PathParams, blocking, find, parse_body};
use super::wire;
use headgate_data::event::Path as FieldPath;
use headgate_engine::{Refusal, Write};
use headgate_model::vars::{read_time, scrub};
use headgate_runtime::Report;

pub(super) async fn list_pipelines(State(daemon): DaemonState) -> Json<wire::Pipelines> {
    let style = daemon.settings.read().descriptions;
    Json(wire::Pipelines {
        pipelines: daemon.pipelines().iter().map(|pipeline| wire::Pipeline::running(pipeline, style)).collect(),
    })
}

pub(super) async fn show_pipeline(
    State(daemon): DaemonState,
    Path(params): Path<PathParams>,
) -> ApiResult<Json<wire::Pipeline>> {
    let style = daemon.settings.read().descriptions;
    Ok(Json(wire::Pipeline::running(&*find(&daemon, &params.pipeline)?, style)))
}

pub(super) async fn read_variables(
    State(daemon): DaemonState,
    Path(params): Path<PathParams>,
) -> ApiResult<Json<Vec<wire::Variable>>> {
    let pipeline = find(&daemon, &params.pipeline)?;
    let read = move || {
        Ok(pipeline.variables(params.node)?.into_iter().map(|view| wire::Variable::new(&pipeline.name, view)).collect())
    };
    blocking(read).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct VariablesQuery {
    /// Names are paths such as `limits.acme`, each of which changes one key.
    #[serde(default)]
    nested: bool,
}

/// PATCH takes a control message, and DELETE a list of names to unset.
pub(super) async fn write_variables(
    State(daemon): DaemonState,
    method: Method,
    Path(params): Path<PathParams>,
    query: Result<Query<VariablesQuery>, QueryRejection>,
    body: Result<Bytes, BytesRejection>,
) -> ApiResult<StatusCode> {
    let pipeline = find(&daemon, &params.pipeline)?;
    let nested = query?.nested;
    let body = body?;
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
    blocking(move || Ok(pipeline.write(Write { node: params.node, time, changes })?))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn reload(
    State(daemon): DaemonState,
    body: Result<Bytes, BytesRejection>,
) -> ApiResult<Json<wire::Reloaded>> {
    let request = Some(body?)
        .filter(|body| !body.is_empty())
        .map(|body| parse_body(&body, "empty or `{\"reset_state\": [NODE]}`"));
    let wire::ReloadRequest { reset_state } = request.transpose()?.unwrap_or_default();
    blocking(move || reported(daemon.reload(reset_state))).await
}

pub(super) async fn roll_back(
    State(daemon): DaemonState,
    Path(plugin): Path<String>,
) -> ApiResult<Json<wire::Reloaded>> {
    blocking(move || reported(daemon.roll_back(plugin))).await
}

fn reported(outcome: Result<Report, String>) -> ApiResult<Json<wire::Reloaded>> {
    let report = outcome.map_err(Refusal::Invalid)?;
    Ok(Json(wire::Reloaded {
        changes: report.changes,
        warnings: report.warnings.iter().map(|warning| scrub(warning).into()).collect(),
    }))
}

pub(super) async fn list_plugins(State(daemon): DaemonState) -> Json<Vec<wire::Plugin>> {
    Json(wire::Plugin::all(&daemon))
}
