//! Headgate is a streaming pipeline daemon that you change while it runs.
//!
//! [`table`] builds and runs pipelines from Rust.
//!
//! Each module imports only from the groups before its own; `docs/architecture.md` has the map.

mod event;

mod codec;

mod expr;

mod vars;

mod plan;

mod node;

mod operators;

mod script;

mod sql;

mod engine;

mod config;

mod connectors;
mod plugin;
mod store;

mod compile;

mod export;
mod testbed;

mod runtime;

mod admin;
pub mod table;

mod cli;

#[cfg(test)]
mod checks;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;

/// The version of `serde_json` whose values [`table`] takes and gives.
pub use serde_json;

/// The `headgate` binary's entry point. It is no part of the library's interface.
#[doc(hidden)]
pub use cli::main;

/// Enough for the deepest expression in a debug build. Only the pages that are touched cost memory.
const STACK_SIZE: usize = 64 << 20;
