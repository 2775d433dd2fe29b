//! What the sources that take HTTP requests share. A request is answered with success once a checkpoint covers its events.

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{ALLOW, CONNECTION, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode, Version};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::body::{BadBody, MAX_BODY_SIZE};
use crate::net::{
    AsyncSourceContext, ListenSocket, Resumption, Stream, TlsOptions, accept_each, block_on, has_token, serve_http,
    serve_http1_or_2, until_stop,
};
use headgate_data::codec::{Chunk, Decoding};
use headgate_model::node::{
    ConnectorError, Context, Invalid, NodeShape, Runnable, Size, Source, SourceContext, Span, Stats, stats,
};

const KIB: usize = 1_024;
/// How long the rest of a refused body is read and discarded.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize, JsonSchema)]
pub struct ReceiverOptions {
    /// The address to listen on, as `HOST:PORT`.
    #[schemars(extend("x-fixed" = true))]
    listen: String,
    /// A secret that every request must send in the header `Authorization: Bearer TOKEN`.
    token: Option<String>,
    tls: Option<TlsOptions>,
    /// How long a request may wait for its events to be delivered or stored. After that it is answered with status 503.
    /// Default: 30s.
    ack_timeout: Option<Span>,
    /// The size limit of a request's body. A larger request is answered with status 413. Default: 64MiB.
    max_body_size: Option<Size>,
}

/// What the requests to a source mean. The methods are called in this order.
pub trait Api: Send + Sync + 'static {
    const TAKES_HTTP2: bool;
    /// What the headers say about a body.
    type Format: Send;
    /// What the client is told about a body that was taken.
    type Receipt: Send;

    /// See [`Source::decoding`].
    fn decoding(&self) -> Option<&Decoding> {
        None
    }

    fn format(&self, head: &Parts) -> Result<Self::Format, Refusal>;

    fn decode(&self, format: Self::Format, body: Received) -> Result<(Vec<Chunk>, Self::Receipt), Refusal>;

    fn respond(&self, head: &Parts, outcome: Result<Self::Receipt, Refusal>) -> Response;
}

/// A whole body, as it was sent.
pub struct Received<'a> {
    pub bytes: &'a [u8],
    /// The most that the body may unpack to.
    pub limit: usize,
    pub peer: &'a str,
    pub stats: &'a Stats,
}

impl ReceiverOptions {
    pub fn shape(options: &serde_json::Value) -> NodeShape {
        NodeShape { acknowledges: true, ..ListenSocket::shape(options) }
    }

    pub fn runnable<A: Api>(self, api: A, context: &Context) -> Result<Runnable, Invalid> {
        let mut listen_socket = ListenSocket::new(&self.listen, self.tls, context)?;
        if A::TAKES_HTTP2 {
            listen_socket.offer_http2();
        }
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
        Ok(Runnable::Source(Arc::new(HttpSource(Arc::new(Receiver {
            api,
            listen_socket,
            token: self.token,
            ack_timeout: Span::or(self.ack_timeout, Duration::from_secs(30)),
            limit,
            memory: Semaphore::new(2 * limit.max(MAX_BODY_SIZE).div_ceil(KIB)),
        })))))
    }
}

struct HttpSource<A>(Arc<Receiver<A>>);

struct Receiver<A> {
    api: A,
    listen_socket: ListenSocket,
    token: Option<String>,
    ack_timeout: Duration,
    limit: usize,
    /// KiB for the bodies that are being received, all together.
    memory: Semaphore,
}

/// Why a request was not taken.
pub struct Refusal {
    pub status: StatusCode,
    pub why: String,
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Refusal {
        Refusal { status, why: why.into() }
    }

    pub fn of_body(bad: BadBody, limit: usize) -> Refusal {
        match bad {
            BadBody::TooLarge => Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is larger than max_body_size ({limit} bytes)"),
            ),
            BadBody::Damaged(error) => Refusal::damaged(error),
        }
    }

    pub fn damaged(why: impl std::fmt::Display) -> Refusal {
        Refusal::new(StatusCode::BAD_REQUEST, format!("cannot read the body: {why}"))
    }

    fn unavailable(why: &str) -> Refusal {
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("{why}; send it again"))
    }

    /// The label under which the request is counted.
    fn result(&self) -> &'static str {
        match self.status {
            StatusCode::UNAUTHORIZED => "unauthorized",
            StatusCode::PAYLOAD_TOO_LARGE => "too_large",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable",
            _ => "invalid",
        }
    }

    /// The header that HTTP wants with the status. `methods` are those that the source allows.
    pub fn header(&self, methods: &'static str) -> Option<[(HeaderName, &'static str); 1]> {
        match self.status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::METHOD_NOT_ALLOWED => Some([(ALLOW, methods)]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            _ => None,
        }
    }
}

/// Many clients read the answer only once they have sent the whole body. Closing the connection before then would
/// show them a broken pipe in place of the answer.
async fn discard(mut body: Incoming) {
    let read_all = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, read_all).await;
}

impl<A: Api> Receiver<A> {
    async fn serve(self: Arc<Self>, stream: Stream, peer: Arc<str>, tasks: AsyncSourceContext) {
        let handshake = self.listen_socket.handshake(stream, Resumption::Offered, &peer, tasks.context.stats());
        let Some(stream) = handshake.await else { return };
        if !A::TAKES_HTTP2 {
            return serve_http(stream, tasks.stopped(), |request| self.answer(request, &peer, &tasks)).await;
        }
        let answer = |request| {
            let (receiver, peer, tasks) = (self.clone(), peer.clone(), tasks.clone());
            async move { receiver.answer(request, &peer, &tasks).await }
        };
        serve_http1_or_2(stream, tasks.stopped(), answer).await
    }

    async fn answer(&self, request: Request<Incoming>, peer: &Arc<str>, tasks: &AsyncSourceContext) -> Response {
        let (head, body) = request.into_parts();
        // A GET that has a body is no health check, and a 200 would tell its sender that the events were taken.
        if [Method::GET, Method::HEAD].contains(&head.method) && body.is_end_stream() {
            return StatusCode::OK.into_response();
        }
        let mut unread = Some(body);
        let taken = tokio::time::timeout(self.ack_timeout, self.take(&head, &mut unread, peer, tasks)).await;
        let outcome = taken.unwrap_or_else(|_| {
            Err(Refusal::unavailable(
                "the events were not delivered or stored within \
                ack_timeout; send the request again",
            ))
        });
        let result = outcome.as_ref().map_or_else(Refusal::result, |_| "ok");
        tasks.context.stats().cell(stats::HTTP_REQUESTS, &[("result", result)]).add(1);
        let mut response = self.api.respond(&head, outcome);
        if let Some(body) = unread.filter(|body| !body.is_end_stream()) {
            if head.version < Version::HTTP_2 {
                // The client may now leave out the rest of the body, so the start of another request could not be found.
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            tokio::spawn(discard(body));
        }
        response
    }

    /// `unread` becomes `None` once the body has been read to its end.
    async fn take(
        &self,
        head: &Parts,
        unread: &mut Option<Incoming>,
        peer: &Arc<str>,
        tasks: &AsyncSourceContext,
    ) -> Result<A::Receipt, Refusal> {
        if self.token.as_ref().is_some_and(|token| !has_token(&head.headers, token)) {
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "the bearer token is missing or wrong"));
        }
        let format = self.api.format(head)?;
        if unread.as_ref().is_some_and(|incoming| incoming.size_hint().lower() > self.limit as u64) {
            return Err(Refusal::of_body(BadBody::TooLarge, self.limit));
        }
        let mut body = Vec::new();
        let mut permits = Vec::new();
        // Memory is claimed as bytes arrive, so a client that only announces a large body holds none. Waiting for
        // memory could deadlock with other half-received bodies.
        while let Some(incoming) = unread
            && let Some(frame) = incoming.frame().await
        {
            let frame = frame.map_err(Refusal::damaged)?;
            let part = frame.into_data().unwrap_or_default();
            if body.len() + part.len() > self.limit {
                return Err(Refusal::of_body(BadBody::TooLarge, self.limit));
            }
            let more = (body.len() + part.len()).div_ceil(KIB) - body.len().div_ceil(KIB);
            if more > 0 {
                permits.push(self.memory.try_acquire_many(more as u32).map_err(|_| {
                    Refusal::unavailable(
                        "too many bodies are waiting to be processed; send the \
                            request again later",
                    )
                })?);
            }
            body.extend_from_slice(&part);
        }
        *unread = None;
        if !tasks.room().await {
            return Err(Refusal::unavailable("the source is stopping"));
        }
        let send = |mut chunk: Chunk| {
            chunk.provenance.peer = Some(peer.clone());
            tasks.context.send(chunk, Vec::new())
        };
        let received = Received { bytes: &body, limit: self.limit, peer, stats: tasks.context.stats() };
        let (chunks, receipt) = self.api.decode(format, received)?;
        let chunk_number = chunks.into_iter().map(send).max();
        drop((body, permits));
        if tasks.committed(chunk_number.unwrap_or(0)).await {
            Ok(receipt)
        } else {
            Err(Refusal::unavailable("the source is stopping"))
        }
    }
}

impl<A: Api> Source for HttpSource<A> {
    fn decoding(&self) -> Option<&Decoding> {
        self.0.api.decoding()
    }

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
            let serve = |stream, peer| self.0.clone().serve(stream, peer, tasks.clone());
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
