//! Native plugins: reading and trying their files, and running them behind the C ABI.

mod call;
mod host;
mod image;
mod kind;
mod library;
mod manifest;
mod operator;
mod probe;

pub(crate) use image::digest_of;
pub(crate) use kind::Resolver;
pub(crate) use library::Library;
pub(crate) use probe::{PROBE_COMMAND, note_own_program, serve_probe};
