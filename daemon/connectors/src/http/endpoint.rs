//! What the sinks that speak HTTP share: their common options, one exchange with the server, and its status codes.

use std::cell::RefCell;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use reqwest::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Method, StatusCode, Url};
use schemars::JsonSchema;
use serde::Deserialize;

use super::auth::AuthOptions;
use super::client::{ClientOptions, Destination, retry_after};
use crate::batching::{BatchDefaults, BatchLimits, BatchOptions, Reply, Verdict};
use crate::compression::Compression;
use headgate_model::node::{Context, Invalid};

/// How much of an answer is read, unless it has a result for each item.
const MAX_ANSWER_SIZE: usize = 64 << 10;
/// What comes with status 400 for a wrong `url`: from nginx and from Go's servers without TLS, and from VictoriaLogs.
const MISDIRECTED: [&[u8]; 3] =
    [b"request was sent to HTTPS port", b"HTTP request to an HTTPS server", b"unsupported path requested"];

#[derive(Deserialize, JsonSchema)]
pub struct EndpointOptions {
    #[serde(flatten)]
    client: ClientOptions,
    auth: Option<AuthOptions>,
    /// How bodies are compressed. Default: `none` for the `http` sink, and `gzip` for the others.
    compression: Option<Compression>,
    /// The most requests in flight. Default: 1 for the `http` sink, and 4 for the others.
    #[schemars(range(min = 1, max = 256))]
    concurrency: Option<usize>,
    batch: Option<BatchOptions>,
}

/// What suits a destination.
pub struct EndpointDefaults {
    pub batch: BatchDefaults,
    pub concurrency: usize,
    pub compression: Compression,
    pub takes_zstd: bool,
}

impl EndpointOptions {
    pub fn build(self, context: &Context, defaults: &EndpointDefaults) -> Result<(Endpoint, BatchLimits), Invalid> {
        let mut destination = self.client.build(context)?;
        if let Some(auth) = self.auth {
            let has_user = !destination.url.username().is_empty();
            if destination.headers.insert(AUTHORIZATION, auth.header()?).is_some() || has_user {
                return Err(Invalid::new("auth", "cannot go with an `Authorization` header, or with a user in `url`"));
            }
        }
        let compression = self.compression.unwrap_or(defaults.compression);
        if compression == Compression::Zstd && !defaults.takes_zstd {
            return Err(Invalid::new("compression", "this destination takes only `gzip` or `none`"));
        }
        let concurrency = self.concurrency.unwrap_or(defaults.concurrency);
        let limits = self.batch.unwrap_or_default().limits(&defaults.batch, concurrency, destination.max_backoff());
        Ok((Endpoint { destination, compression, is_http2: false }, limits))
    }
}

pub struct Endpoint {
    destination: Destination,
    compression: Compression,
    is_http2: bool,
}

/// The connections of one run.
pub struct Connections(RefCell<Client>);

/// One request, before compression.
pub struct Call {
    pub method: Method,
    pub url: Url,
    /// The user's `headers` replace it.
    pub content_type: &'static str,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The rest of a longer answer is not read.
    pub max_answer_size: usize,
}

impl Call {
    pub fn post(url: Url, content_type: &'static str, body: impl Into<Bytes>) -> Call {
        let headers = HeaderMap::new();
        Call { method: Method::POST, url, content_type, headers, body: body.into(), max_answer_size: MAX_ANSWER_SIZE }
    }
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub trailers: HeaderMap,
    /// Why the body is not whole.
    pub cut_short: Option<String>,
}

impl Endpoint {
    /// The same endpoint for a server that speaks only HTTP/2, with or without TLS.
    pub fn with_http2(self) -> Endpoint {
        Endpoint { is_http2: true, ..self }
    }

    pub fn compression(&self) -> Compression {
        self.compression
    }

    /// The address as the user has written it.
    pub fn base_url(&self) -> &Url {
        &self.destination.url
    }

    /// The address of an API under the base address. A base address that ends in this path is taken as it is.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.destination.url.clone();
        let base = url.path().trim_end_matches('/');
        url.set_path(&format!("{}{path}", base.strip_suffix(path).unwrap_or(base)));
        url
    }

    /// Following a redirect would turn the POST into a GET, whose 200 confirms nothing.
    fn client(&self) -> Result<Client, String> {
        if !self.is_http2 {
            return self.destination.client(Policy::none());
        }
        let builder = self.destination.builder(Policy::none())?.http2_prior_knowledge();
        builder.build().map_err(|error| crate::with_causes(&error))
    }

    pub fn connections(&self) -> Result<Connections, String> {
        self.client().map(|client| Connections(RefCell::new(client)))
    }

    /// Makes the call, and lets `judge` say what the answer means. No answer at all means a retry.
    pub async fn exchange(
        &self,
        connections: &Connections,
        mut call: Call,
        judge: impl FnOnce(Answer) -> Verdict,
    ) -> Reply {
        call.body = match self.compress(call.body).await {
            Ok(body) => body,
            Err(why) => return Reply { verdict: Verdict::retry(why), bytes: 0 },
        };
        let coding = self.compression.coding();
        call.headers.extend(coding.map(|coding| (CONTENT_ENCODING, HeaderValue::from_static(coding))));
        self.exchange_verbatim(connections, call, judge).await
    }

    /// The same without compressing the body, for a protocol that compresses inside it.
    pub async fn exchange_verbatim(
        &self,
        connections: &Connections,
        call: Call,
        judge: impl FnOnce(Answer) -> Verdict,
    ) -> Reply {
        let Call { method, url, content_type, mut headers, body, max_answer_size } = call;
        if !self.destination.headers.contains_key(CONTENT_TYPE) {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        }
        let bytes = body.len();
        let request = connections.0.borrow().request(method, url).headers(headers).body(body);
        let verdict = match request.send().await {
            Ok(response) => judge(self.read(response, max_answer_size).await),
            Err(error) => Verdict::retry(self.destination.explain_error(error)),
        };
        // A new client reads certificates that were renewed, and drops connections that went stale.
        if matches!(verdict, Verdict::Retry { .. })
            && let Ok(client) = self.client()
        {
            connections.0.replace(client);
        }
        Reply { verdict, bytes }
    }

    /// Compresses on another thread, so that the sink's own goes on encoding.
    pub async fn compress(&self, body: Bytes) -> Result<Bytes, String> {
        let compression = self.compression;
        if compression == Compression::None {
            return Ok(body);
        }
        let work = move || {
            let mut packed = Vec::with_capacity(body.len() / 4);
            compression.compress(&body, &mut packed).map(|()| packed.into())
        };
        let packed = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
        packed.map_err(|error| format!("cannot compress a request: {error}"))
    }

    async fn read(&self, mut response: reqwest::Response, max_size: usize) -> Answer {
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let mut frames = reqwest::Body::from(response);
        let (mut body, mut trailers) = (Vec::new(), HeaderMap::new());
        let cut_short = loop {
            match frames.frame().await.map(|frame| frame.map(|frame| frame.into_data())) {
                Some(Ok(Ok(_))) if body.len() >= max_size => {
                    break Some(format!("{} answered with more than {max_size} bytes", self.destination.name()));
                }
                Some(Ok(Ok(data))) => body.extend_from_slice(&data),
                Some(Ok(Err(frame))) => trailers = frame.into_trailers().unwrap_or_default(),
                Some(Err(error)) => break Some(self.destination.explain_error(error)),
                None => break None,
            }
        };
        Answer { status, headers, body, trailers, cut_short }
    }

    /// Scheme, host and port, for messages.
    pub fn name(&self) -> String {
        self.destination.name()
    }

    /// The answer's status and the start of its body, as a reason.
    pub fn explain(&self, answer: &Answer) -> String {
        self.destination.explain_answer(answer.status, &answer.body)
    }

    /// The same, with the part of the body that gives the cause.
    pub fn explain_with(&self, answer: &Answer, cause: &str) -> String {
        self.destination.explain_answer(answer.status, cause.as_bytes())
    }

    /// What a failure means to the `http` sink, which knows nothing about the server.
    pub(super) fn judge_by_statuses(&self, answer: &Answer) -> Verdict {
        let why = self.explain(answer);
        match answer.status {
            status if self.destination.retries(status) => Verdict::Retry { why, after: answer.retry_after() },
            StatusCode::PAYLOAD_TOO_LARGE => Verdict::TooLarge(why),
            _ => Verdict::Refused(why),
        }
    }

    /// What a failure means by its status alone, for a sink that knows its server. Only 400, 413 and 422 can be the
    /// fault of an event, unless `retry.statuses` leaves out others.
    pub fn judge_failure(&self, answer: &Answer, why: String) -> Verdict {
        self.judge_failure_as(answer, why, !matches!(answer.status.as_u16(), 400 | 413 | 422))
    }

    /// The same for a protocol with its own list of temporary failures, which `retry.statuses` replaces.
    pub fn judge_failure_as(&self, answer: &Answer, why: String, is_temporary: bool) -> Verdict {
        let (status, after) = (answer.status.as_u16(), answer.retry_after());
        let is_misdirected = MISDIRECTED.iter().any(|text| memchr::memmem::find(&answer.body, text).is_some());
        let is_set_up_fault = is_misdirected || matches!(status, 0..=399 | 401..=405 | 407 | 415);
        let is_retried = self.destination.lists(answer.status).unwrap_or(is_temporary);
        match status {
            429 if is_retried => Verdict::Throttled { why, after },
            _ if is_retried || is_set_up_fault => Verdict::Retry { why, after },
            413 => Verdict::TooLarge(why),
            _ => Verdict::Invalid(why),
        }
    }
}

impl Answer {
    pub fn retry_after(&self) -> Duration {
        retry_after(&self.headers)
    }
}
