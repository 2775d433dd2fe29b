//! Takes events in requests, and answers 200 once a checkpoint covers them.

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{ALLOW, CONNECTION, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::body::{BadBody, BodyFormat, Compression, MAX_BODY_SIZE};
use crate::net::{
    AsyncSourceContext, ListenSocket, Resumption, TlsOptions, accept_each, block_on, has_token, serve_http, until_stop,
};
use headgate_data::codec::Decoding;
use headgate_model::node::{
    ConnectorError, Context, DecodingOptions, Invalid, NodeShape, Options, Runnable, Size, Source, SourceContext, Span,
    stats,
};

const KIB: usize = 1_024;
/// How long the rest of a refused body is read and discarded.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);

/// Takes events in the bodies of POST and PUT requests, at any path. A GET is answered 200, for health checks.
#[derive(Deserialize, JsonSchema)]
pub struct SourceOptions {
    /// `HOST:PORT`.
    #[schemars(extend("x-fixed" = true))]
    listen: String,
    /// Requests must carry it as `Authorization: Bearer`.
    token: Option<String>,
    tls: Option<TlsOptions>,
    /// A request whose events are not safe by then is answered 503. Default: 30s.
    ack_timeout: Option<Span>,
    /// A larger body is answered 413. Default: 64MiB.
    max_body_size: Option<Size>,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

impl Options for SourceOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(NodeShape { acknowledges: true, ..ListenSocket::shape(options) })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let listen_socket = ListenSocket::new(&self.listen, self.tls, context)?;
        let limit = Size::or(self.max_body_size, MAX_BODY_SIZE);
        if listen_socket.address.has_datagrams() {
            return Err(Invalid::new("listen", "HTTP does not run over datagrams"));
        }
        if self.token.as_deref() == Some("") {
            return Err(Invalid::new("token", "is empty"));
        }
        if limit > 1 << 30 {
            return Err(Invalid::new("max_body_size", "must be at most 1GiB"));
        }
        Ok(Runnable::Source(Arc::new(HttpSource(Arc::new(Endpoint {
            listen_socket,
            token: self.token,
            ack_timeout: Span::or(self.ack_timeout, Duration::from_secs(30)),
            limit,
            decoding: self.decoding.build()?,
            memory: Semaphore::new(2 * limit.max(MAX_BODY_SIZE).div_ceil(KIB)),
        })))))
    }
}

struct HttpSource(Arc<Endpoint>);

struct Endpoint {
    listen_socket: ListenSocket,
    token: Option<String>,
    ack_timeout: Duration,
    limit: usize,
    decoding: Decoding,
    /// KiB for the bodies that are being received, all together.
    memory: Semaphore,
}

/// A status, the label under which it is counted, and the reason for the client.
struct Refusal(StatusCode, &'static str, String);

fn unavailable(why: &str) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, "unavailable", format!("{why}; send it again"))
}

impl Refusal {
    fn into_response(self) -> Response {
        let Refusal(status, _, why) = self;
        let header = match status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::METHOD_NOT_ALLOWED => Some([(ALLOW, "GET, HEAD, POST, PUT")]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        (status, header, axum::Json(serde_json::json!({"error": why}))).into_response()
    }
}

/// Many clients read the answer only once they have sent the whole body. Closing the connection before then would
/// show them a broken pipe in place of the answer.
async fn discard(mut body: Incoming) {
    let read_all = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, read_all).await;
}

impl Endpoint {
    async fn answer(&self, request: Request<Incoming>, peer: &Arc<str>, tasks: &AsyncSourceContext) -> Response {
        let (head, body) = request.into_parts();
        // A GET that has a body is no health check, and a 200 would tell its sender that the events were taken.
        if [Method::GET, Method::HEAD].contains(&head.method) && body.is_end_stream() {
            return StatusCode::OK.into_response();
        }
        let mut unread = Some(body);
        let taken = tokio::time::timeout(self.ack_timeout, self.take(&head, &mut unread, peer, tasks)).await;
        let outcome = taken.unwrap_or_else(|_| Err(unavailable("the events were not safe within ack_timeout")));
        let result = outcome.as_ref().map_or_else(|refusal| refusal.1, |()| "ok");
        tasks.context.stats().cell(stats::HTTP_REQUESTS, &[("result", result)]).add(1);
        let mut response = outcome.map_or_else(Refusal::into_response, |()| StatusCode::OK.into_response());
        if let Some(body) = unread.filter(|body| !body.is_end_stream()) {
            // The client may now leave out the rest of the body, so the start of another request could not be found.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            tokio::spawn(discard(body));
        }
        response
    }

    fn check(&self, head: &Parts) -> Result<BodyFormat, Refusal> {
        if self.token.as_ref().is_some_and(|token| !has_token(&head.headers, token)) {
            return Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "unauthorized",
                "the bearer token is missing or wrong".into(),
            ));
        }
        if ![Method::POST, Method::PUT].contains(&head.method) {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "invalid", "send events with POST".into()));
        }
        Compression::declared(&head.headers)
            .and_then(|layers| BodyFormat::new(layers, &head.headers, &self.decoding))
            .map_err(|why| Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid", why))
    }

    fn refuse(&self, bad: BadBody) -> Refusal {
        match bad {
            BadBody::TooLarge => {
                let why = format!("the body is larger than max_body_size ({} bytes)", self.limit);
                Refusal(StatusCode::PAYLOAD_TOO_LARGE, "too_large", why)
            }
            BadBody::Damaged(error) => {
                Refusal(StatusCode::BAD_REQUEST, "invalid", format!("cannot read the body: {error}"))
            }
        }
    }

    /// `unread` becomes `None` once the body has been read to its end.
    async fn take(
        &self,
        head: &Parts,
        unread: &mut Option<Incoming>,
        peer: &Arc<str>,
        tasks: &AsyncSourceContext,
    ) -> Result<(), Refusal> {
        let format = self.check(head)?;
        if unread.as_ref().is_some_and(|incoming| incoming.size_hint().lower() > self.limit as u64) {
            return Err(self.refuse(BadBody::TooLarge));
        }
        let mut body = Vec::new();
        let mut permits = Vec::new();
        // Memory is claimed as bytes arrive, so a client that only announces a large body holds none. Waiting for
        // memory could deadlock with other half-received bodies.
        while let Some(incoming) = unread
            && let Some(frame) = incoming.frame().await
        {
            let frame = frame.map_err(|error| self.refuse(BadBody::Damaged(std::io::Error::other(error))))?;
            let part = frame.into_data().unwrap_or_default();
            if body.len() + part.len() > self.limit {
                return Err(self.refuse(BadBody::TooLarge));
            }
            let more = (body.len() + part.len()).div_ceil(KIB) - body.len().div_ceil(KIB);
            if more > 0 {
                permits.push(
                    self.memory
                        .try_acquire_many(more as u32)
                        .map_err(|_| unavailable("too many bodies are waiting"))?,
                );
            }
            body.extend_from_slice(&part);
        }
        *unread = None;
        if !tasks.room().await {
            return Err(unavailable("the source is stopping"));
        }
        let send = |mut chunk: headgate_data::codec::Chunk| {
            chunk.provenance.peer = Some(peer.clone());
            tasks.context.send(chunk, Vec::new())
        };
        let chunk_number =
            format.cut(&body, &self.decoding, self.limit).map_err(|bad| self.refuse(bad))?.into_iter().map(send).max();
        drop((body, permits));
        if tasks.committed(chunk_number.unwrap_or(0)).await {
            Ok(())
        } else {
            Err(unavailable("the source is stopping"))
        }
    }
}

impl Source for HttpSource {
    fn reserve(&self) -> Result<(), String> {
        self.0.listen_socket.open().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.0.listen_socket.load_tls()
    }

    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        block_on(async {
            let listener = self.0.listen_socket.open()?.listener()?;
            let tasks = AsyncSourceContext::new(context);
            context.caught_up();
            let serve = |stream, peer: Arc<str>| {
                let endpoint = self.0.clone();
                let tasks = tasks.clone();
                async move {
                    let handshake =
                        endpoint.listen_socket.handshake(stream, Resumption::Offered, &peer, tasks.context.stats());
                    let Some(stream) = handshake.await else { return };
                    serve_http(stream, tasks.stopped(), |request| endpoint.answer(request, &peer, &tasks)).await
                }
            };
            let open = accept_each(&listener, context.stats(), tasks.stopped(), serve).await;
            context.end();
            let grace_period = async {
                until_stop(|| context.may_commit()).await;
                tokio::time::sleep(crate::POLL_INTERVAL).await;
            };
            tokio::select! { _ = open.join_all() => Ok(()), () = grace_period => Ok(()) }
        })
        .map_err(ConnectorError::Temporary)
    }
}
