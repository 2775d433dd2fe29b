//! Accepts connections, and serves HTTP on one.

use std::convert::Infallible;
use std::future::Future;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use hyper::body::Incoming;
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use subtle::ConstantTimeEq;
use tokio::task::JoinSet;

use super::{Listener, Stream};
use crate::POLL_INTERVAL;
use headgate_model::node::Stats;

const MAX_CONNECTIONS: usize = 4_096;
/// Also how long an idle connection is kept.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEADER_SIZE: usize = 128 << 10;
/// The most requests in flight on one HTTP/2 connection.
const MAX_STREAMS: u32 = 128;
/// How long the status shows an error that concerned one connection. It outlasts a sender's usual backoff.
const ERROR_LIFETIME: Duration = Duration::from_secs(60);

/// Gives each connection a task until `stop`, and returns the tasks that are still running. While new connections have
/// to wait, `stats` says why.
pub async fn accept_each<F: Future<Output = ()> + Send + 'static>(
    listener: &Listener,
    stats: &Stats,
    stop: impl Future<Output = ()>,
    handle: impl Fn(Stream, Arc<str>) -> F,
) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    let mut stop = std::pin::pin!(stop);
    let has_error = || stats.status().1.is_some();
    let mut accept_error = None;
    let mut was_blocked = false;
    loop {
        let is_full = tasks.len() >= MAX_CONNECTIONS;
        let obstacle = if is_full {
            Some(format!("{MAX_CONNECTIONS} connections are open, which is the limit"))
        } else {
            accept_error.take()
        };
        match &obstacle {
            // A handshake that succeeds clears the status, so the obstacle may need to be reported again.
            Some(_) if was_blocked && has_error() => {}
            Some(why) => stats.report_error(format!("new connections wait: {why}")),
            None if was_blocked => stats.clear_error(),
            None => stats.clear_error_after(ERROR_LIFETIME),
        }
        was_blocked = obstacle.is_some();
        tokio::select! {
            biased;
            () = &mut stop => return tasks,
            Some(_) = tasks.join_next() => {}
            accepted = listener.accept(), if !is_full => match accepted {
                Ok((stream, peer)) => _ = tasks.spawn(handle(stream, peer)),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // Most likely there is no descriptor to spare. The connection waits in the backlog.
                Err(error) => {
                    accept_error = Some(error.to_string());
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            },
            () = tokio::time::sleep(Duration::from_secs(1)), if has_error() => {}
        }
    }
}

/// After `stop`, a request that has begun is still answered.
pub async fn serve_http<F: Future<Output = Response>>(
    stream: Stream,
    stop: impl Future<Output = ()>,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service = hyper::service::service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_SIZE);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    // A failed connection is left to the client to retry, since its request was not answered 200.
    tokio::select! {
        _ = connection.as_mut() => {}
        () = stop => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

/// The same for a client that may speak HTTP/2, whose requests each get a task.
pub async fn serve_http1_or_2<F: Future<Output = Response> + Send + 'static>(
    stream: Stream,
    stop: impl Future<Output = ()>,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service = hyper::service::service_fn(|request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_SIZE);
    // An HTTP/2 connection is kept for as long as its client answers pings.
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(HEADER_TIMEOUT).max_concurrent_streams(MAX_STREAMS);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => {}
        () = stop => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

pub fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(hyper::header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    given.is_some_and(|(scheme, given)| scheme.eq_ignore_ascii_case(b"bearer ") && given.ct_eq(token.as_bytes()).into())
}
