//! Batching, concurrency, retry and confirmation for every sink that makes requests.
//!
//! A destination implements [`Protocol`], which encodes an event as an [`Item`] and sends a [`Request`] of items. The
//! `Batcher` decides what is sent when, and has no I/O or clock. [`BatchingSink`] runs the two on the sink's thread.

mod batcher;
mod confirmations;
mod driver;
mod intake;
mod meters;
mod options;
mod protocol;
mod request;
#[cfg(test)]
mod simulation;
mod slot;

pub use driver::BatchingSink;
pub use options::{BatchDefaults, BatchLimits, BatchOptions, MAX_BACKOFF};
pub use protocol::{ItemEncoder, ItemFailure, Protocol, Reply, Verdict};
pub use request::{Item, Order, Request};
