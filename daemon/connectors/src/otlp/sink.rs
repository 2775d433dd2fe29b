//! The `otlp` sink: its requests, and what the answers to them mean.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use reqwest::header::{HeaderValue, TE};
use reqwest::{StatusCode, Url};
use schemars::JsonSchema;
use serde::Deserialize;

use super::grouping::{RecordEncoder, request_body, signal_of};
use super::grpc::{self, CallStatus, Code};
use super::replies::{ExportResponse, PartialSuccess, Status};
use super::signal::Signal;
use crate::batching::{BatchDefaults, BatchingSink, ItemEncoder, Protocol, Reply, Request, Verdict};
use crate::compression::Compression;
use crate::http::body::{self, media_type};
use crate::http::endpoint::{Answer, Call, Connections, Endpoint, EndpointDefaults, EndpointOptions};
use headgate_model::node::{Context, Invalid, Options, Runnable, Stats};

/// Most receivers refuse a request of more than 4 MB.
const DEFAULTS: EndpointDefaults = EndpointDefaults {
    batch: BatchDefaults { max_events: 8_192, max_size: 1 << 20, linger: Duration::from_millis(100) },
    concurrency: 4,
    compression: Compression::Gzip,
    takes_zstd: true,
};
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3_600);
/// The most that a compressed answer may unpack to.
const MAX_RESPONSE_SIZE: usize = 4 << 20;
/// How much of a receiver's message is quoted.
const SHOWN_CHARACTERS: usize = 512;

/// Sends logs, spans and metrics to an OpenTelemetry collector or backend. See [OTLP](otlp.md).
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    #[serde(flatten)]
    endpoint: EndpointOptions,
    /// `http` sends Protobuf over HTTP, usually to port 4318. `grpc` usually goes to port 4317. Default: `http`.
    protocol: Option<Transport>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Transport {
    Http,
    Grpc,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        context.stats.dropped("rejected");
        let (endpoint, limits) = self.endpoint.build(context, &DEFAULTS)?;
        let transport = self.protocol.unwrap_or(Transport::Http);
        let (endpoint, paths) = match transport {
            Transport::Http => (endpoint, Signal::ALL.map(Signal::http_path)),
            Transport::Grpc => (endpoint.with_http2(), Signal::ALL.map(Signal::grpc_path)),
        };
        // A backend often gives its address with the path of one signal.
        let base = endpoint.base_url().path().trim_end_matches('/');
        let base = paths.iter().find_map(|path| base.strip_suffix(path)).unwrap_or(base);
        let urls = paths.map(|path| {
            let mut url = endpoint.base_url().clone();
            url.set_path(&format!("{base}{path}"));
            url
        });
        Ok(BatchingSink::runnable(Otlp { endpoint, transport, urls, stats: context.stats.clone() }, limits))
    }
}

struct Otlp {
    endpoint: Endpoint,
    transport: Transport,
    /// For each signal.
    urls: [Url; 3],
    stats: Arc<Stats>,
}

impl Protocol for Otlp {
    type Client = Connections;

    fn client(&self) -> Result<Connections, String> {
        self.endpoint.connections()
    }

    fn encoder(&self) -> impl ItemEncoder {
        RecordEncoder::new()
    }

    async fn send(&self, connections: &Connections, request: &Request) -> Reply {
        let signal = signal_of(request.key());
        let (url, body) = (self.urls[signal as usize].clone(), request_body(&request.by_group()));
        if self.transport == Transport::Http {
            let call = Call::post(url, "application/x-protobuf", body);
            return self.endpoint.exchange(connections, call, |answer| self.judge_http(&answer, signal)).await;
        }
        let message = match self.endpoint.compress(body.into()).await {
            Ok(message) => message,
            Err(why) => return Reply { verdict: Verdict::retry(why), bytes: 0 },
        };
        let coding = self.endpoint.compression().coding();
        let mut call = Call::post(url, grpc::CONTENT_TYPE, grpc::frame(&message, coding.is_some()));
        drop(message);
        call.headers.insert(TE, HeaderValue::from_static("trailers"));
        for (name, value) in coding.map(|coding| (grpc::ENCODING, coding)).into_iter().chain([grpc::ACCEPT_ENCODING]) {
            call.headers.insert(name, HeaderValue::from_static(value));
        }
        self.endpoint.exchange_verbatim(connections, call, |answer| self.judge_grpc(&answer)).await
    }
}

fn shortened(message: &str) -> &str {
    message.char_indices().nth(SHOWN_CHARACTERS).map_or(message, |(end, _)| &message[..end])
}

impl Otlp {
    fn judge_http(&self, answer: &Answer, signal: Signal) -> Verdict {
        if !answer.status.is_success() {
            let why = match Status::decode(&answer.body[..]) {
                Ok(status) if !status.message.is_empty() => self.endpoint.explain_with(answer, &status.message),
                _ => self.endpoint.explain(answer),
            };
            // The specification lists 429, 502, 503 and 504. No event can be the cause of 408 or 501 either.
            let is_temporary = matches!(answer.status.as_u16(), 408 | 429 | 501..=504);
            return self.endpoint.judge_failure_as(answer, why, is_temporary);
        }
        if let Some(why) = &answer.cut_short {
            return Verdict::retry(why);
        }
        let response = ExportResponse::decode(&answer.body[..]).ok();
        self.judge_response(response.or_else(|| ExportResponse::from_json(&answer.body, signal)), answer)
    }

    fn judge_grpc(&self, answer: &Answer) -> Verdict {
        let status = CallStatus::read(&answer.trailers).or_else(|| CallStatus::read(&answer.headers));
        let Some(CallStatus { code, message, retry_delay }) = status else {
            // The answer is from a proxy, or from a server that does not speak gRPC.
            let why = answer.cut_short.clone().unwrap_or_else(|| self.endpoint.explain(answer));
            let why = format!("{why} (the answer has no gRPC status)");
            return self.endpoint.judge_failure_as(answer, why, answer.status != StatusCode::PAYLOAD_TOO_LARGE);
        };
        let why = || format!("{} answered {}: {}", self.endpoint.name(), code.name(), shortened(&message));
        let after = retry_delay.unwrap_or_default().min(MAX_RETRY_DELAY);
        match code {
            Code::Ok => {
                let layers = body::Compression::named_by(grpc::ENCODING, &answer.headers).unwrap_or_default();
                let message = grpc::unframe(&answer.body, &layers, MAX_RESPONSE_SIZE).ok();
                self.judge_response(message.and_then(|message| ExportResponse::decode(&*message).ok()), answer)
            }
            Code::ResourceExhausted if retry_delay.is_some() => Verdict::Throttled { why: why(), after },
            Code::ResourceExhausted => Verdict::TooLarge(why()),
            Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Aborted
            | Code::OutOfRange
            | Code::Unavailable
            | Code::DataLoss => Verdict::Retry { why: why(), after },
            // The specification does not retry these, but they are faults of the set-up.
            Code::Unauthenticated | Code::PermissionDenied | Code::NotFound | Code::Unimplemented => {
                Verdict::Retry { why: why(), after }
            }
            Code::Unknown | Code::InvalidArgument | Code::AlreadyExists | Code::FailedPrecondition | Code::Internal => {
                Verdict::Invalid(why())
            }
        }
    }

    /// What an answer with a status of success means. `response` is `None` if its body could not be read.
    fn judge_response(&self, response: Option<ExportResponse>, answer: &Answer) -> Verdict {
        // A page is from something else, such as a proxy's login form. Some receivers answer with plain text, such as `OK`.
        let is_foreign =
            || answer.body.trim_ascii_start().starts_with(b"<") || media_type(&answer.headers) != "text/plain";
        if response.is_none() && is_foreign() {
            return Verdict::retry(format!("{} (this is not an OTLP response)", self.endpoint.explain(answer)));
        }
        let PartialSuccess { rejected, error_message } =
            response.unwrap_or_default().partial_success.unwrap_or_default();
        if rejected > 0 {
            return Verdict::Dropped { count: rejected as u64, why: shortened(&error_message).into() };
        }
        if !error_message.is_empty() && self.stats.may_log_error() {
            headgate_model::node_log!(
                warn,
                self.stats,
                "{} warns: {}",
                self.endpoint.name(),
                shortened(&error_message)
            );
        }
        Verdict::Stored
    }
}
