//! The compiler from configuration files to checked graphs.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

pub mod compile;
pub mod config;
pub mod export;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod import;
pub mod testbed;
