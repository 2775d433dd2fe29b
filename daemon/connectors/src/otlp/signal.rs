//! The three kinds of telemetry, each with its service.

use super::schema::{LOGS_REQUEST, METRICS_REQUEST, SPANS_REQUEST};
use super::table::Message;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Signal {
    Log,
    Span,
    Metric,
}

impl Signal {
    /// In the order of the discriminants.
    pub const ALL: [Signal; 3] = [Signal::Log, Signal::Span, Signal::Metric];

    /// The value of an event's `signal`.
    pub fn name(self) -> &'static str {
        ["log", "span", "metric"][self as usize]
    }

    pub fn request(self) -> &'static Message {
        [&LOGS_REQUEST, &SPANS_REQUEST, &METRICS_REQUEST][self as usize]
    }

    pub fn http_path(self) -> &'static str {
        ["/v1/logs", "/v1/traces", "/v1/metrics"][self as usize]
    }

    pub fn grpc_path(self) -> &'static str {
        match self {
            Signal::Log => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
            Signal::Span => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Signal::Metric => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        }
    }

    /// The name of the count in a partial success, in OTLP/JSON.
    pub fn rejected_name(self) -> &'static str {
        ["rejectedLogRecords", "rejectedSpans", "rejectedDataPoints"][self as usize]
    }
}
