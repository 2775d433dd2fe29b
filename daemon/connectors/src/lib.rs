//! Sources and sinks. Each runs on a thread of its own and knows only its context.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

pub mod archive;
pub mod batching;
pub mod compression;
pub mod destinations;
pub mod discard;
pub mod durable;
pub mod event_time;
pub mod file;
pub mod folders;
pub mod http;
pub mod inline;
pub mod journald;
pub mod kafka;
pub mod kubernetes;
mod logical;
mod multiline;
pub mod net;
pub mod otlp;
pub mod outbox;
pub mod parquet;
pub mod s3;
pub mod schemas;
mod segment_log;
pub mod socket;
pub mod stdio;
mod stream;
pub mod table;
pub mod tick;

use std::time::Duration;

/// How often a connector that waits on something else looks whether it should stop.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long closing a connection waits for what is on its way.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// An error with its causes, which is where libraries keep the useful part.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
