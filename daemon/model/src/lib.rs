//! Expressions, variables, plans, and the traits that nodes implement.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

pub mod expr;
mod files;
mod host;
pub mod lookup;
pub mod node;
pub mod panics;
pub mod plan;
mod tape;
pub mod vars;

pub use files::read_at_most;
pub use host::host_name;

/// The stack size of threads that evaluate expressions: enough for the deepest one in a debug build. Only the pages that
/// are touched cost memory.
pub const STACK_SIZE: usize = 64 << 20;
