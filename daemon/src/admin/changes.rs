//! The handlers that make a change safe: the history, candidates, rollbacks, replays, rewinds and backups.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;

use super::access::{By, Owner};
use super::request::{
    ApiError, ApiResult, DaemonState, PathParams, blocking, duration, find, parse_body, parse_optional_body, with_stack,
};
use super::wire;
use headgate_data::event::{Path as FieldPath, time};
use headgate_engine::Refusal;
use headgate_model::node::Rewind;
use headgate_runtime::{CandidateFiles, Diff, HistoryEntry, ReplayReport, ShadowOptions, ShadowReport};

type RawBody = Result<Bytes, BytesRejection>;

const SHADOW_SPAN: Duration = Duration::from_secs(30);
/// A backup is given up if its client reads nothing for this long.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HistoryQuery {
    /// Default: 100.
    limit: Option<usize>,
    /// Only the entries with a lower number.
    before: Option<u64>,
}

pub(super) async fn history(
    State(daemon): DaemonState,
    query: Result<Query<HistoryQuery>, QueryRejection>,
) -> ApiResult<Json<Vec<HistoryEntry>>> {
    let Query(HistoryQuery { limit, before }) = query?;
    blocking(move || Ok(daemon.history().entries(before, limit.unwrap_or(100)).map_err(Refusal::Unavailable)?))
        .await
        .map(Json)
}

pub(super) async fn diff(
    State(daemon): DaemonState,
    _: Owner,
    Path(params): Path<PathParams>,
    body: RawBody,
) -> ApiResult<Json<Diff>> {
    let pipeline = find(&daemon, &params.pipeline)?;
    let files: CandidateFiles = parse_body(&body?, "a candidate")?;
    with_stack(move || Ok(daemon.diff(&pipeline, &files).map_err(Refusal::Invalid)?)).await.map(Json)
}

pub(super) async fn shadow(
    State(daemon): DaemonState,
    _: Owner,
    Path(params): Path<PathParams>,
    body: RawBody,
) -> ApiResult<Json<ShadowReport>> {
    let pipeline = find(&daemon, &params.pipeline)?;
    let wire::ShadowRequest { candidate, r#for, events, ignore } = parse_body(&body?, "a candidate")?;
    let ignored =
        ignore.iter().map(|field| FieldPath::parse(field)).collect::<Result<_, _>>().map_err(Refusal::Invalid)?;
    let options = ShadowOptions { span: duration("for", r#for)?.unwrap_or(SHADOW_SPAN), events, ignored };
    // This goes with the handler, which is dropped when the client goes away.
    let waiting = Arc::new(());
    let client = Arc::downgrade(&waiting);
    let run = move || {
        Ok(daemon.shadow(&pipeline, &candidate, options, || client.strong_count() == 0).map_err(Refusal::Invalid)?)
    };
    with_stack(run).await.map(Json)
}

pub(super) async fn last_shadow(
    State(daemon): DaemonState,
    Path(params): Path<PathParams>,
) -> ApiResult<Json<Option<Value>>> {
    Ok(Json(find(&daemon, &params.pipeline)?.last_shadow().lock().clone()))
}

pub(super) async fn roll_back(
    State(daemon): DaemonState,
    _: Owner,
    By(by): By,
    body: RawBody,
) -> ApiResult<Json<wire::Reloaded>> {
    let wire::RollbackRequest { number, reset_state } = parse_optional_body(&body?, "empty or `{\"number\": NUMBER}`")?;
    blocking(move || Ok(daemon.roll_back(number, reset_state, by).map_err(Refusal::Invalid)?.into())).await.map(Json)
}

pub(super) async fn replay(
    State(daemon): DaemonState,
    By(by): By,
    Path(params): Path<PathParams>,
) -> ApiResult<Json<ReplayReport>> {
    let pipeline = find(&daemon, &params.pipeline)?;
    blocking(move || Ok(pipeline.replay(&params.node.unwrap_or_default(), &by).map_err(Refusal::Invalid)?))
        .await
        .map(Json)
}

pub(super) async fn rewind(
    State(daemon): DaemonState,
    _: Owner,
    By(by): By,
    Path(params): Path<PathParams>,
    body: RawBody,
) -> ApiResult<Json<wire::Reloaded>> {
    let pipeline = find(&daemon, &params.pipeline)?;
    let wire::RewindRequest { to, reset_state } = parse_body(&body?, "`{\"to\": PLACE}`")?;
    let misspelt =
        || Refusal::Invalid("`to` must be `beginning`, `end`, or a time such as 2026-01-31T10:00:00Z".into());
    let to = match to.as_str() {
        "beginning" => Rewind::Beginning,
        "end" => Rewind::End,
        time => Rewind::Time(time::parse_strict(time).ok_or_else(misspelt)?),
    };
    let rewind = move || daemon.rewind(&pipeline, &params.node.unwrap_or_default(), to, &reset_state, &by);
    blocking(move || Ok(rewind().map_err(Refusal::Invalid)?.into())).await.map(Json)
}

/// Hands what is written to the response. An empty chunk is the end.
struct Chunks(mpsc::Sender<Result<Vec<u8>, String>>, tokio::runtime::Handle);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() {
            let sent = self.1.block_on(self.0.send_timeout(Ok(bytes.into()), SEND_TIMEOUT));
            sent.map_err(|_| io::Error::other("the command has stopped reading"))?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) async fn back_up(State(daemon): DaemonState, _: Owner, By(by): By) -> ApiResult<impl IntoResponse> {
    let ((sender, mut chunks), runtime) = (mpsc::channel(2), tokio::runtime::Handle::current());
    tokio::task::spawn_blocking(move || {
        let outcome = daemon.back_up(BufWriter::with_capacity(1 << 20, Chunks(sender.clone(), runtime.clone())), &by);
        let _ = runtime.block_on(sender.send_timeout(outcome.map(|()| Vec::new()), SEND_TIMEOUT));
    });
    let cut_short = || Err("the backup was cut short".to_owned());
    let first =
        chunks.recv().await.unwrap_or_else(cut_short).map_err(|why| ApiError(StatusCode::UNPROCESSABLE_ENTITY, why))?;
    // A later failure ends the response with an error, so that the client cannot take it for a whole backup.
    let rest = futures_util::stream::unfold(chunks, move |mut chunks| async move {
        let chunk = chunks.recv().await.unwrap_or_else(cut_short);
        (!chunk.as_ref().is_ok_and(Vec::is_empty)).then_some((chunk, chunks))
    });
    let stream = futures_util::stream::iter([Ok(first)]).chain(rest);
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], Body::from_stream(stream)))
}
