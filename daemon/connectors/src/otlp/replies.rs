//! The messages with which a receiver answers.

use std::time::Duration;

use prost::Message;
use serde_json::{Value, json};

use super::signal::Signal;

/// The answer to a request that was taken. All three signals have the same fields.
#[derive(Message)]
pub(super) struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

/// With nothing rejected, the message is a warning.
#[derive(Message)]
pub(super) struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub rejected: i64,
    #[prost(string, tag = "2")]
    pub error_message: String,
}

impl ExportResponse {
    pub fn to_json(&self, signal: Signal) -> Value {
        let Some(PartialSuccess { rejected, error_message }) = &self.partial_success else { return json!({}) };
        json!({"partialSuccess": {signal.rejected_name(): rejected.to_string(), "errorMessage": error_message}})
    }

    /// Some receivers answer in JSON, whatever the request was in.
    pub fn from_json(body: &[u8], signal: Signal) -> Option<ExportResponse> {
        let answer: Value = serde_json::from_slice(body).ok()?;
        let partial_success = answer.get("partialSuccess").map(|partial| {
            let count = &partial[signal.rejected_name()];
            PartialSuccess {
                rejected: count.as_i64().or_else(|| count.as_str()?.parse().ok()).unwrap_or(0),
                error_message: partial["errorMessage"].as_str().unwrap_or_default().into(),
            }
        });
        Some(ExportResponse { partial_success })
    }
}

/// `google.rpc.Status`, which says why a request has failed.
#[derive(Message)]
pub(super) struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    pub details: Vec<Detail>,
}

/// `google.protobuf.Any`.
#[derive(Message)]
pub(super) struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    retry_delay: Option<Delay>,
}

/// `google.protobuf.Duration`.
#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

impl Status {
    /// How long the receiver asks its client to wait, if it invites another try.
    pub fn retry_delay(&self) -> Option<Duration> {
        let detail = self.details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
        let Delay { seconds, nanos } = RetryInfo::decode(&detail.value[..]).ok()?.retry_delay.unwrap_or_default();
        Some(Duration::new(seconds.max(0) as u64, nanos.max(0) as u32))
    }
}
