//! Plugins: reading and trying their files, and running them behind the C ABI or in a worker process.

mod call;
mod host;
mod image;
mod kind;
mod library;
mod manifest;
mod operator;
mod session;
mod trial;
mod values;
mod version;
mod worker;

pub(crate) use kind::{PluginOptions, Resolver};
pub(crate) use trial::{Trial, Verdict};
pub(crate) use version::Version;
#[cfg(any(test, fuzzing))]
pub use worker::fuzz::worker_protocol;
pub(crate) use worker::{WORKER_COMMAND, note_own_program, note_stopping, serve, wait_for_workers};
