//! A unary gRPC call over HTTP/2: the frame around its message, and its status.

use std::borrow::Cow;
use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use prost::Message;

use super::replies::Status;
use crate::http::body::{BadBody, Compression};

pub(super) const CONTENT_TYPE: &str = "application/grpc";
pub(super) const ENCODING: &str = "grpc-encoding";
pub(super) const ACCEPT_ENCODING: (&str, &str) = ("grpc-accept-encoding", "identity,gzip,deflate,zstd");
const STATUS: &str = "grpc-status";
const MESSAGE: &str = "grpc-message";
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Code {
    Ok,
    Cancelled,
    Unknown,
    InvalidArgument,
    DeadlineExceeded,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    ResourceExhausted,
    FailedPrecondition,
    Aborted,
    OutOfRange,
    Unimplemented,
    Internal,
    Unavailable,
    DataLoss,
    Unauthenticated,
}

/// In the order of their numbers.
const CODES: [(Code, &str); 17] = [
    (Code::Ok, "OK"),
    (Code::Cancelled, "CANCELLED"),
    (Code::Unknown, "UNKNOWN"),
    (Code::InvalidArgument, "INVALID_ARGUMENT"),
    (Code::DeadlineExceeded, "DEADLINE_EXCEEDED"),
    (Code::NotFound, "NOT_FOUND"),
    (Code::AlreadyExists, "ALREADY_EXISTS"),
    (Code::PermissionDenied, "PERMISSION_DENIED"),
    (Code::ResourceExhausted, "RESOURCE_EXHAUSTED"),
    (Code::FailedPrecondition, "FAILED_PRECONDITION"),
    (Code::Aborted, "ABORTED"),
    (Code::OutOfRange, "OUT_OF_RANGE"),
    (Code::Unimplemented, "UNIMPLEMENTED"),
    (Code::Internal, "INTERNAL"),
    (Code::Unavailable, "UNAVAILABLE"),
    (Code::DataLoss, "DATA_LOSS"),
    (Code::Unauthenticated, "UNAUTHENTICATED"),
];

impl Code {
    pub fn name(self) -> &'static str {
        CODES[self as usize].1
    }
}

/// How a call has ended.
pub(super) struct CallStatus {
    pub code: Code,
    pub message: String,
    pub retry_delay: Option<Duration>,
}

impl CallStatus {
    /// Reads the trailers of an answer, or the headers of one that has no body.
    pub fn read(headers: &HeaderMap) -> Option<CallStatus> {
        let number: usize = headers.get(STATUS)?.to_str().ok()?.parse().ok()?;
        let message = headers.get(MESSAGE).map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy());
        let details = || {
            let text = headers.get("grpc-status-details-bin")?.to_str().ok()?;
            Status::decode(&STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?[..]).ok()
        };
        Some(CallStatus {
            code: CODES.get(number).map_or(Code::Unknown, |known| known.0),
            message: message.unwrap_or_default().into(),
            retry_delay: details().and_then(|status| status.retry_delay()),
        })
    }
}

pub(super) fn frame(message: &[u8], is_compressed: bool) -> Bytes {
    [&[is_compressed.into()][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

/// The one message in a body. `layers` are what `grpc-encoding` names, and `limit` holds after they are undone.
pub(super) fn unframe<'a>(body: &'a [u8], layers: &[Compression], limit: usize) -> Result<Cow<'a, [u8]>, BadBody> {
    let damaged = |why| Err(BadBody::Damaged(std::io::Error::other(why)));
    match *body {
        [flag @ (0 | 1), a, b, c, d, ref message @ ..]
            if u32::from_be_bytes([a, b, c, d]) as usize == message.len() =>
        {
            match flag {
                0 => Ok(message.into()),
                _ if layers.is_empty() => damaged("the message is compressed, but grpc-encoding does not say how"),
                _ => Compression::undo_all(layers, message, limit),
            }
        }
        _ => damaged("it is not exactly one gRPC message"),
    }
}

pub(super) fn success(message: &[u8]) -> Response {
    let trailers = HeaderMap::from_iter([(HeaderName::from_static(STATUS), HeaderValue::from(Code::Ok as u16))]);
    let body = Full::new(frame(message, false)).with_trailers(async { Some(Ok::<_, Infallible>(trailers)) });
    ([("content-type", CONTENT_TYPE), ACCEPT_ENCODING], Body::new(body)).into_response()
}

pub(super) fn failure(code: Code, why: &str) -> Response {
    let status = [(STATUS, (code as u16).to_string()), (MESSAGE, utf8_percent_encode(why, ESCAPED).to_string())];
    ([("content-type", CONTENT_TYPE), ACCEPT_ENCODING], status, Body::empty()).into_response()
}
