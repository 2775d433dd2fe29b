//! The handlers for pipelines, variables, reloads and plugins.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::access::By;
use super::request::{ApiResult, DaemonState, PathParams, blocking, duration, find, parse_body, parse_optional_body};
use super::wire;
use headgate_data::event::Path as FieldPath;
use headgate_data::event::time::{self, MILLISECOND};
use headgate_engine::{Refusal, Write};
use headgate_model::vars::read_time;
use headgate_runtime::ReloadOrder;

pub(super) async fn list_pipelines(State(daemon): DaemonState) -> Json<wire::Pipelines> {
    let style = daemon.settings.read().descriptions;
    Json(wire::Pipelines {
        pipelines: daemon.pipelines().iter().map(|pipeline| wire::Pipeline::running(pipeline, style)).collect(),
        configuration: Some(daemon.configuration_status()),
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
    /// The values end after this long, such as `15m`. A message's `@until` does the same with a time.
    r#for: Option<String>,
    /// Writes to the topic of this Kafka control source, so that every daemon which reads it follows.
    via: Option<String>,
    /// Why the change is made, for the history.
    #[expect(dead_code, reason = "`By` reads it")]
    reason: Option<String>,
}

/// PATCH takes a control message, and DELETE a list of names to unset.
pub(super) async fn write_variables(
    State(daemon): DaemonState,
    method: Method,
    By(by): By,
    Path(params): Path<PathParams>,
    query: Result<Query<VariablesQuery>, QueryRejection>,
    body: Result<Bytes, BytesRejection>,
) -> ApiResult<StatusCode> {
    let pipeline = find(&daemon, &params.pipeline)?;
    let Query(VariablesQuery { nested, r#for, via, .. }) = query?;
    let body = body?;
    // A control message spells its times in milliseconds at most.
    let until =
        duration("for", r#for)?.map(|span| time::now().saturating_add(time::span(span)) / MILLISECOND * MILLISECOND);
    let mut write = Write { node: params.node, until, ..Write::default() };
    let mut claimed_by = None;
    let values: Vec<_> = if method == Method::DELETE {
        parse_body::<Vec<String>>(&body, "a JSON list of names")?.into_iter().map(|name| (name, None)).collect()
    } else {
        let mut message: Map<String, Value> = parse_body(&body, "a JSON object")?;
        let mut time_of = |key| message.shift_remove(key).map(|value| read_time(key, &value)).transpose();
        write.time = time_of("@time").map_err(Refusal::Invalid)?;
        if let Some(own) = time_of("@until").map_err(Refusal::Invalid)?
            && write.until.replace(own).is_some()
        {
            return Err(
                Refusal::Invalid("give either `for` or `@until`, since each says when the value ends".into()).into()
            );
        }
        claimed_by = message.shift_remove("@by").map(|by| by.as_str().map_or_else(|| by.to_string(), Into::into));
        message.into_iter().map(|(name, value)| (name, Some(value))).collect()
    };
    let refusal = match () {
        () if method == Method::DELETE && until.is_some() => Some(
            "an unset cannot have an end time; only a value that \
            is set can expire",
        ),
        () if via.is_some() && write.time.is_some() => Some(
            "a write via a topic cannot have `@time`, because it takes \
            its time from its Kafka record",
        ),
        () => write.until.filter(|&until| time::calendar(until).is_none()).map(|_| {
            "the time at which the value \
            expires is too far ahead"
        }),
    };
    refusal.map_or(Ok(()), |why| Err(Refusal::Invalid(why.into())))?;
    let change = |(name, value): (String, _)| {
        Ok((if nested { FieldPath::parse(&name)? } else { FieldPath::field(&name) }, value))
    };
    write.changes = values.into_iter().map(change).collect::<Result<_, _>>().map_err(Refusal::Invalid)?;
    blocking(move || Ok(pipeline.write(write, via.as_deref(), &by, claimed_by)?)).await.map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn reload(
    State(daemon): DaemonState,
    By(by): By,
    body: Result<Bytes, BytesRejection>,
) -> ApiResult<Json<wire::Reloaded>> {
    let wire::ReloadRequest { reset_state, guard } =
        parse_optional_body(&body?, "empty or `{\"reset_state\": [NODE]}`")?;
    let order = ReloadOrder { reset: reset_state, guard: duration("guard", guard)?, by };
    blocking(move || Ok(daemon.reload(order).map_err(Refusal::Invalid)?.into())).await.map(Json)
}

pub(super) async fn roll_back(
    State(daemon): DaemonState,
    By(by): By,
    Path(plugin): Path<String>,
) -> ApiResult<Json<wire::Reloaded>> {
    blocking(move || Ok(daemon.roll_back_plugin(plugin, by).map_err(Refusal::Invalid)?.into())).await.map(Json)
}

pub(super) async fn list_plugins(State(daemon): DaemonState) -> Json<Vec<wire::Plugin>> {
    Json(wire::Plugin::all(&daemon))
}
