//! The OpenTelemetry protocol: a source and a sink for logs, spans and metrics, over gRPC and HTTP.
//!
//! `schema` lists each field of the protocol once, and three converters follow it without building a tree:
//!
//! ```text
//! OTLP/JSON ── from_json ──► Protobuf ── to_event ──► events ── from_event ──► Protobuf
//! ```

mod from_event;
mod from_json;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod grouping;
mod grpc;
mod hints;
mod leaf;
mod replies;
mod scalar;
mod schema;
mod signal;
mod sink;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod to_event;
mod ungrouping;
mod wire;

pub use sink::SinkOptions;
pub use source::SourceOptions;
