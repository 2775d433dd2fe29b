//! Runs a plugin in a unit test, with no daemon.

mod connectors;
mod host;
mod operator;

pub use connectors::{CodecHarness, Sent, SinkHarness, SourceHarness};
pub use operator::Harness;
