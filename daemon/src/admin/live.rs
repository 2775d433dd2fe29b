//! The streaming handlers: a pipeline's counts, and a tap. Each looks for new data only when its client is ready, so a
//! slow client gets fewer updates and nothing queues up.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::request::{ApiError, ApiResult, DaemonState, PathParams, find};
use super::results::find_port;
use super::wire;
use headgate_runtime::{Daemon, Handle, Sample, Tap};

const UPDATE_EVERY: Duration = Duration::from_millis(500);
const SAMPLE_EVERY: Duration = Duration::from_millis(50);
/// Something is sent at least this often, because only a failed write reveals that a client has gone.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

static WEBSOCKETS: Semaphore = Semaphore::const_new(64);

pub(super) async fn follow(
    State(daemon): DaemonState,
    Path(params): Path<PathParams>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> ApiResult<Response> {
    find(&daemon, &params.pipeline)?;
    let upgrade = upgrade
        .map_err(|rejection| ApiError(rejection.status(), format!("this is a WebSocket: {}", rejection.body_text())))?;
    let permit = WEBSOCKETS
        .try_acquire()
        .map_err(|_| ApiError(StatusCode::TOO_MANY_REQUESTS, "there are already 64 WebSockets".into()))?;
    let upgrade =
        upgrade.protocols(["headgate"]).read_buffer_size(1 << 10).max_message_size(1 << 10).max_frame_size(1 << 10);
    Ok(upgrade.on_upgrade(async move |socket| {
        send_updates(socket, &daemon, &params.pipeline).await;
        drop(permit);
    }))
}

/// The first message has every port. Later messages have only the ports that changed.
async fn send_updates(mut socket: WebSocket, daemon: &Daemon, pipeline: &str) -> Option<()> {
    let mut ticks = interval(UPDATE_EVERY);
    let mut known = wire::Updates::new();
    let mut sent_at = Instant::now();
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            received = socket.recv() => {
                received?.ok()?;
                continue;
            }
        }
        let present = ports(&*find(daemon, pipeline).ok()?);
        let mut changed = present.clone();
        changed.retain(|node, ports| {
            ports.retain(|port, update| known.get(node).and_then(|ports| ports.get(port)) != Some(update));
            !ports.is_empty()
        });
        known = present;
        if !changed.is_empty() || sent_at.elapsed() >= KEEPALIVE_INTERVAL {
            timeout(SEND_TIMEOUT, socket.send(Message::text(serde_json::to_string(&changed).ok()?)))
                .await
                .ok()?
                .ok()?;
            sent_at = Instant::now();
        }
    }
}

fn ports(pipeline: &Handle) -> wire::Updates {
    let mut updates = wire::Updates::new();
    for node in pipeline.graph().nodes.iter().rev() {
        let ports = updates.entry(node.config_name().into()).or_default();
        for (place, port) in node.outputs.iter().enumerate().filter(|&(place, _)| node.shows(place)) {
            let new = || wire::Update {
                kind: port.kind,
                count: 0,
                last: pipeline.last_result(node.config_name(), &port.name),
            };
            ports.entry(port.name.clone()).or_insert_with(new).count += node.events_out(place);
        }
    }
    updates.reverse();
    updates
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TapQuery {
    /// Default: `out`.
    port: Option<String>,
    /// The most events a second. Default: 1,000.
    rate: Option<std::num::NonZeroUsize>,
}

pub(super) async fn tap(
    State(daemon): DaemonState,
    Path(params): Path<PathParams>,
    query: Result<Query<TapQuery>, QueryRejection>,
) -> ApiResult<impl IntoResponse> {
    let pipeline = find(&daemon, &params.pipeline)?;
    let Query(TapQuery { port, rate }) = query?;
    let graph = pipeline.graph();
    let name = params.node.unwrap_or_default();
    let (node, port) = find_port(&graph, &name, port.as_deref())?;
    let tap = Tap::open(pipeline, &name, &node.outputs[port].name, rate.map_or(1_000, Into::into));
    let tap = tap.map_err(|why| ApiError(StatusCode::TOO_MANY_REQUESTS, why))?;
    // The first line goes at once, and tells the reader that the tap is open.
    let lines = futures_util::stream::unfold((tap, Duration::ZERO), async |(tap, timeout)| {
        let began = Instant::now();
        let mut sample = Sample::default();
        while sample.rows.is_empty() && sample.skipped == 0 && began.elapsed() < timeout {
            sleep(SAMPLE_EVERY).await;
            sample = tap.take()?;
        }
        let line =
            serde_json::to_string(&wire::Sample { rows: wire::rows(sample.rows), skipped: sample.skipped }).ok()?;
        Some((Ok::<_, Infallible>(line + "\n"), (tap, KEEPALIVE_INTERVAL)))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)))
}
