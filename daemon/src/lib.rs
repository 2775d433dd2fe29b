//! Headgate is a streaming pipeline daemon that you change while it runs.
//!
//! [`table`] builds and runs pipelines from Rust. The public items of this crate are Headgate's whole Rust API. The
//! `headgate-*` crates that it is built from are internal, apart from the plugin SDK `headgate-plugin`.

mod admin;
#[cfg(test)]
mod checks;
mod cli;
pub mod table;

/// The version of `serde_json` whose values [`table`] takes and gives.
pub use serde_json;

/// The `headgate` binary's entry point. It is no part of the library's interface.
#[doc(hidden)]
pub use cli::main;
