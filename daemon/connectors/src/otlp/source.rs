//! The `otlp` source: which requests it takes, and how it answers them.

use axum::response::{IntoResponse, Response};
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use prost::Message;
use schemars::JsonSchema;
use serde::Deserialize;

use super::grpc::{self, Code};
use super::replies::{ExportResponse, PartialSuccess, Status};
use super::signal::Signal;
use super::ungrouping::{BadRequest, Limits, Ungrouped, Ungrouper};
use crate::http::body::{Compression, media_type};
use crate::http::receiver::{Api, Received, ReceiverOptions, Refusal};
use headgate_data::codec::{Chunk, MAX_EVENT_SIZE};
use headgate_model::node::{Context, Invalid, NodeShape, Options, Runnable, Size};

const PROTOBUF: &str = "application/x-protobuf";
/// The events of a request may be this many times `max_body_size`, since each repeats its resource and scope.
const MAX_EXPANSION: usize = 4;
/// They may always be this large.
const LEAST_TOTAL_SIZE: usize = 64 << 20;

/// Takes logs, spans and metrics from OpenTelemetry's SDKs and collectors, over gRPC and HTTP. See [OTLP](otlp.md).
#[derive(Deserialize, JsonSchema)]
pub struct SourceOptions {
    #[serde(flatten)]
    receiver: ReceiverOptions,
    /// The size limit of one event. A record whose event would be larger goes to the `err` port. Default: 16MiB.
    max_event_size: Option<Size>,
}

impl Options for SourceOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(ReceiverOptions::shape(options))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let max_event_size = Size::or(self.max_event_size, MAX_EVENT_SIZE);
        if max_event_size > 256 << 20 {
            return Err(Invalid::new("max_event_size", "must be at most 256MiB"));
        }
        self.receiver.runnable(OtlpApi { max_event_size }, context)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Grpc,
    Protobuf,
    Json,
}

impl Transport {
    fn of(head: &Parts) -> Option<Transport> {
        match &*media_type(&head.headers).to_ascii_lowercase() {
            grpc::CONTENT_TYPE | "application/grpc+proto" => Some(Transport::Grpc),
            PROTOBUF | "application/protobuf" => Some(Transport::Protobuf),
            "application/json" => Some(Transport::Json),
            _ => None,
        }
    }
}

struct Format {
    transport: Transport,
    signal: Signal,
    layers: Vec<Compression>,
}

struct OtlpApi {
    max_event_size: usize,
}

impl Api for OtlpApi {
    const TAKES_HTTP2: bool = true;
    type Format = Format;
    type Receipt = (Signal, ExportResponse);

    fn format(&self, head: &Parts) -> Result<Format, Refusal> {
        let unsupported = |why| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why);
        if head.method != Method::POST {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "send OTLP with POST"));
        }
        let transport = Transport::of(head).ok_or_else(|| {
            unsupported(format!("Content-Type must be {PROTOBUF}, application/json or application/grpc"))
        })?;
        let (paths, layers) = match transport {
            Transport::Grpc => {
                (Signal::ALL.map(Signal::grpc_path), Compression::named_by(grpc::ENCODING, &head.headers))
            }
            _ => (Signal::ALL.map(Signal::http_path), Compression::declared(&head.headers)),
        };
        let Some(found) = paths.iter().position(|path| *path == head.uri.path()) else {
            return Err(Refusal::new(StatusCode::NOT_FOUND, format!("the path must be one of {}", paths.join(", "))));
        };
        Ok(Format { transport, signal: Signal::ALL[found], layers: layers.map_err(unsupported)? })
    }

    fn decode(&self, format: Format, body: Received) -> Result<(Vec<Chunk>, Self::Receipt), Refusal> {
        let Format { transport, signal, layers } = format;
        let request = match transport {
            Transport::Grpc => grpc::unframe(body.bytes, &layers, body.limit),
            _ => Compression::undo_all(&layers, body.bytes, body.limit),
        };
        let request = request.map_err(|bad| Refusal::of_body(bad, body.limit))?;
        let total_size = body.limit.saturating_mul(MAX_EXPANSION).max(LEAST_TOTAL_SIZE);
        let ungrouper = Ungrouper::new(signal, Limits { event_size: self.max_event_size, total_size }, body.peer);
        let ungrouped = match transport {
            Transport::Json => ungrouper.read_json(&request),
            _ => ungrouper.read_protobuf(&request),
        };
        let Ungrouped { chunks, rejected, first_reason, unknown_field } = ungrouped.map_err(|bad| match bad {
            BadRequest::Damaged(why) => Refusal::damaged(why),
            BadRequest::TooLarge => Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the events, each with its resource and scope, would take more than {total_size} bytes"),
            ),
        })?;
        let warning = unknown_field.map(|field| format!("unknown fields were ignored, such as {field}"));
        if let Some(warning) = &warning
            && body.stats.may_log_error()
        {
            headgate_model::node_log!(warn, body.stats, "in a request from {}, {warning}", body.peer);
        }
        let partial_success =
            first_reason.or(warning).map(|error_message| PartialSuccess { rejected: rejected as i64, error_message });
        Ok((chunks, (signal, ExportResponse { partial_success })))
    }

    fn respond(&self, head: &Parts, outcome: Result<Self::Receipt, Refusal>) -> Response {
        let protobuf = |body: Vec<u8>| ([(CONTENT_TYPE, PROTOBUF)], body).into_response();
        let transport = Transport::of(head).unwrap_or(Transport::Json);
        let refusal = match (outcome, transport) {
            (Ok((_, response)), Transport::Grpc) => return grpc::success(&response.encode_to_vec()),
            (Ok((_, response)), Transport::Protobuf) => return protobuf(response.encode_to_vec()),
            (Ok((signal, response)), Transport::Json) => return axum::Json(response.to_json(signal)).into_response(),
            (Err(refusal), _) => refusal,
        };
        let (code, header) = (code_of(refusal.status), refusal.header("GET, HEAD, POST"));
        let body = match transport {
            Transport::Grpc => return grpc::failure(code, &refusal.why),
            Transport::Protobuf => {
                protobuf(Status { code: code as i32, message: refusal.why, details: Vec::new() }.encode_to_vec())
            }
            Transport::Json => {
                axum::Json(serde_json::json!({"code": code as i32, "message": refusal.why})).into_response()
            }
        };
        (refusal.status, header, body).into_response()
    }
}

/// By the specification, a client tries again after `UNAVAILABLE` alone. It would after `RESOURCE_EXHAUSTED` only if
/// that came with a delay.
fn code_of(status: StatusCode) -> Code {
    match status {
        StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::PAYLOAD_TOO_LARGE => Code::ResourceExhausted,
        StatusCode::BAD_REQUEST => Code::InvalidArgument,
        _ => Code::Unimplemented,
    }
}
