//! Plugins: reading and trying their files, and running them behind the C ABI or in a worker process.

mod call;
mod host;
mod image;
mod kind;
mod library;
mod manifest;
mod operator;
mod trial;
mod version;
mod worker;

#[cfg(test)]
pub(crate) use kind::PluginOptions;
pub(crate) use kind::Resolver;
pub(crate) use trial::{Trial, Verdict};
pub(crate) use version::Version;
pub(crate) use worker::{WORKER_COMMAND, note_own_program, note_stopping, serve, wait_for_workers};
