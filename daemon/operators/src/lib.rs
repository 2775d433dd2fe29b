//! The built-in operators, scripts and SQL.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

pub mod builtin;
mod keyed;
pub mod script;
pub mod sql;
