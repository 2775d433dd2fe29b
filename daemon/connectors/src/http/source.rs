//! Takes events in the bodies of requests, in the format of a codec.

use axum::response::{IntoResponse, Response};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

use super::body::{BodyFormat, Compression};
use super::receiver::{Api, Received, ReceiverOptions, Refusal};
use headgate_data::codec::{Chunk, Decoding};
use headgate_model::node::{Context, DecodingOptions, Invalid, NodeShape, Options, Runnable};

/// Takes events in the bodies of POST and PUT requests, at any path. A GET is answered 200, for health checks.
#[derive(Deserialize, JsonSchema)]
pub struct SourceOptions {
    #[serde(flatten)]
    receiver: ReceiverOptions,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

impl Options for SourceOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        Ok(ReceiverOptions::shape(options))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        self.receiver.runnable(CodecApi(self.decoding.build(context)?), context)
    }
}

struct CodecApi(Decoding);

impl Api for CodecApi {
    const TAKES_HTTP2: bool = false;
    type Format = BodyFormat;
    type Receipt = ();

    fn decoding(&self) -> Option<&Decoding> {
        Some(&self.0)
    }

    fn format(&self, head: &Parts) -> Result<BodyFormat, Refusal> {
        if ![Method::POST, Method::PUT].contains(&head.method) {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "send events with POST"));
        }
        Compression::declared(&head.headers)
            .and_then(|layers| BodyFormat::new(layers, &head.headers, &self.0))
            .map_err(|why| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why))
    }

    fn decode(&self, format: BodyFormat, body: Received) -> Result<(Vec<Chunk>, ()), Refusal> {
        let chunks = format.cut(body.bytes, &self.0, body.limit).map_err(|bad| Refusal::of_body(bad, body.limit))?;
        Ok((chunks, ()))
    }

    fn respond(&self, _: &Parts, outcome: Result<(), Refusal>) -> Response {
        let Err(refusal) = outcome else { return StatusCode::OK.into_response() };
        let header = refusal.header("GET, HEAD, POST, PUT");
        (refusal.status, header, axum::Json(serde_json::json!({"error": refusal.why}))).into_response()
    }
}
