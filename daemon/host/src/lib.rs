//! Plugins: reading and trying their files, and running them behind the C ABI or in a worker process.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

mod call;
mod codec;
mod connector;
mod event_time;
mod faults;
mod handle;
mod host;
mod image;
mod keyed;
mod library;
mod manifest;
mod metadata;
mod node_type;
mod operator;
mod origin;
mod series;
mod session;
mod trial;
mod values;
mod version;
mod worker;

pub use faults::note_faults_in;
pub use node_type::{Resolver, codec_schema, option_schema};
pub use trial::{CheckStatus, PluginCheck};
pub use version::Version;
#[cfg(any(test, fuzzing))]
pub use worker::fuzz::worker_protocol;
pub use worker::{WORKER_COMMAND, serve, set_own_program, set_stopping, wait_for_workers};
