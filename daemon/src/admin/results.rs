//! The handlers for kept events, and for trying events on a node.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{Semaphore, mpsc};

use super::export::{ExportFile, Format};
use super::request::{ApiError, ApiResult, DaemonState, PathParams, blocking, find};
use super::wire;
use headgate_data::event::json::write_compact;
use headgate_engine::{Graph, GraphNode, Refusal};
use headgate_model::expr::unknown;
use headgate_runtime::{Attempt, Daemon, Pages};

const MAX_ROWS: usize = 10_000;
/// An export is aborted if its client reads nothing for this long.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// Each export or trial holds a copy of its events, so only a few run at a time and the rest wait.
static EXPORTS: Semaphore = Semaphore::const_new(4);
static TRIES: Semaphore = Semaphore::const_new(2);

/// The graph node that owns this port of the configured node, and the port's index. A query has several graph nodes.
pub(super) fn find_port<'a>(graph: &'a Graph, node: &'a str, port: Option<&str>) -> ApiResult<(&'a GraphNode, usize)> {
    let ports = graph.ports(node);
    let wanted = port.unwrap_or("out");
    let name = |&(owner, port): &(&'a GraphNode, usize)| owner.outputs[port].name.as_str();
    let why = match ports.iter().find(|port| name(port) == wanted) {
        Some(&found) => return Ok(found),
        None if ports.is_empty() => unknown("node", node, graph.nodes.iter().map(GraphNode::config_name)),
        None if wanted == "metrics" => format!("`{node}.metrics` has events only while something is linked to it"),
        None => unknown("port", wanted, ports.iter().map(name)),
    };
    Err(ApiError(StatusCode::NOT_FOUND, why))
}

fn pages(daemon: &Daemon, params: &PathParams, port: Option<&str>) -> ApiResult<Pages> {
    let pipeline = find(daemon, &params.pipeline)?;
    let graph = pipeline.graph();
    let name = params.node.as_deref().unwrap_or_default();
    let (node, port) = find_port(&graph, name, port)?;
    pipeline.results(&graph, node, port).ok_or_else(|| {
        let port = &node.outputs[port].name;
        let why =
            format!("`{name}.{port}` keeps no events; give the node `view: true`, or watch it with `headgate tap`");
        ApiError(StatusCode::NOT_FOUND, why)
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PageQuery {
    /// Default: `out`.
    port: Option<String>,
    /// The `next` of the page before. Default: from the oldest event that is kept.
    after: Option<u64>,
    /// Default: 100. A page has at most 10,000 events, and ends after 8 MiB.
    limit: Option<usize>,
}

pub(super) async fn read(
    State(daemon): DaemonState,
    Path(params): Path<PathParams>,
    query: Result<Query<PageQuery>, QueryRejection>,
) -> ApiResult<Json<wire::Results>> {
    let Query(PageQuery { port, after, limit }) = query?;
    let pages = pages(&daemon, &params, port.as_deref())?;
    let after = after.unwrap_or(0);
    let read = move || {
        let page = pages(after, limit.unwrap_or(100).min(MAX_ROWS)).map_err(Refusal::Unavailable)?;
        wire::Results::after(after, page).map_err(|why| ApiError(StatusCode::BAD_REQUEST, why))
    };
    blocking(read).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ExportQuery {
    /// Default: `out`.
    port: Option<String>,
    /// Default: `jsonl`.
    format: Option<Format>,
}

pub(super) async fn export(
    State(daemon): DaemonState,
    Path(params): Path<PathParams>,
    query: Result<Query<ExportQuery>, QueryRejection>,
) -> ApiResult<impl IntoResponse> {
    let Query(ExportQuery { port, format }) = query?;
    let permit = EXPORTS.acquire().await;
    let pages = pages(&daemon, &params, port.as_deref())?;
    let format = format.unwrap_or(Format::Jsonl);
    let title = format!("{}.{}", params.node.unwrap_or_default(), port.as_deref().unwrap_or("out"));
    let file = format!(
        "attachment; filename*=UTF-8''{}",
        utf8_percent_encode(&format!("{title}.{}", format.extension()), NON_ALPHANUMERIC)
    );
    let gather = move || {
        let all =
            wire::Results::gather(0, usize::MAX, |after, limit| wire::Results::after(after, pages(after, limit)?));
        Ok(ExportFile::new(all.map_err(Refusal::Unavailable)?, format, &title).map_err(Refusal::Invalid)?)
    };
    let sheet = blocking(gather).await?;
    let (sender, chunks) = mpsc::channel(1);
    tokio::spawn(async move {
        for chunk in sheet {
            if sender.send_timeout(Some(chunk), SEND_TIMEOUT).await.is_err() {
                return;
            }
        }
        let _ = sender.send_timeout(None, SEND_TIMEOUT).await;
        drop(permit);
    });
    // An aborted export ends with an error, so that the client cannot take it for a complete file.
    let stream = futures_util::stream::unfold(chunks, async |mut chunks| {
        let chunk = chunks.recv().await.ok_or("the reader was too slow").transpose()?;
        Some((chunk, chunks))
    });
    Ok((
        [(header::CONTENT_TYPE, format.media_type().into()), (header::CONTENT_DISPOSITION, file)],
        Body::from_stream(stream),
    ))
}

pub(super) async fn try_events(
    State(daemon): DaemonState,
    Path(params): Path<PathParams>,
    body: Result<Bytes, BytesRejection>,
) -> ApiResult<Json<wire::Tried>> {
    let pipeline = find(&daemon, &params.pipeline)?;
    let node = params.node.unwrap_or_default();
    find_port(&pipeline.graph(), &node, None)?;
    let malformed =
        |why: String| ApiError(StatusCode::BAD_REQUEST, format!("the body must be `{{\"events\": [OBJECT]}}`: {why}"));
    let wire::TryRequest { events, port, variables } =
        serde_json::from_slice(&body?).map_err(|error| malformed(error.to_string()))?;
    let line = |(event, number): (&wire::Row, usize)| {
        let mut line = Vec::new();
        write_compact(&mut line, event.get().as_bytes());
        String::from_utf8(line)
            .ok()
            .filter(|line| line.starts_with('{'))
            .ok_or_else(|| malformed(format!("event {number} is no object")))
    };
    let attempt =
        Attempt { node, input: port, events: events.iter().zip(1..).map(line).collect::<ApiResult<_>>()?, variables };
    let permit = TRIES.acquire().await;
    let run = move || {
        let tried = daemon.try_events(&pipeline, attempt);
        drop(permit);
        Ok(tried.map_err(Refusal::Invalid)?)
    };
    let tried = blocking(run).await?;
    Ok(Json(tried.into_iter().map(|(port, kind, rows)| (port, wire::Rows { kind, rows: wire::rows(rows) })).collect()))
}
