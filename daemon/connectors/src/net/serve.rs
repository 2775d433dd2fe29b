//! Accepts connections, and serves HTTP on one.

use std::convert::Infallible;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use hyper::body::Incoming;
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioIo, TokioTimer};
use subtle::ConstantTimeEq;
use tokio::task::JoinSet;

use super::{Listener, Stream};
use crate::POLL_INTERVAL;

const MAX_CONNECTIONS: usize = 4_096;
/// Also how long an idle connection is kept.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

/// Gives each connection a task until `stop`, and returns the tasks that are still running.
pub async fn accept_each<F: Future<Output = ()> + Send + 'static>(
    listener: &Listener,
    stop: impl Future<Output = ()>,
    handle: impl Fn(Stream, Arc<str>) -> F,
) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    let mut stop = std::pin::pin!(stop);
    loop {
        tokio::select! {
            biased;
            () = &mut stop => return tasks,
            Some(_) = tasks.join_next() => {}
            accepted = listener.accept(), if tasks.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, peer)) => _ = tasks.spawn(handle(stream, peer)),
                // Most likely there is no descriptor to spare. The connection waits in the backlog.
                Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
            },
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
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(128 << 10);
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

pub fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(hyper::header::AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    given.is_some_and(|(scheme, given)| scheme.eq_ignore_ascii_case(b"bearer ") && given.ct_eq(token.as_bytes()).into())
}
