//! Runs the common forms of VRL on the event's bytes, with no value tree on the heap.
//!
//! A run has no effect until it has finished, so it may give up at any point. It gives up on every form and value that
//! it does not support, and on every error whose text matters. VRL's interpreter then runs the script for that event.
//! Both must write the same bytes, which `fuzz.rs` checks.

mod forms;
mod operations;
mod parsers;
mod recogniser;
mod run;
#[cfg(test)]
mod tests;
mod value;
mod write;

pub(super) use forms::NativeProgram;
pub(super) use recogniser::recognise;
pub(super) use run::{Outcome, Runner};
