//! Turns events into one Parquet file.
//!
//! A file's columns are fixed before its first row, so each event is seen twice:
//!
//! 1. [`Columns::observe`] takes it, either as it arrives or when [`read_lines`] plays it back from disk.
//! 2. [`Writer::write`] takes it, and [`Writer::finish`] ends the file.

mod buffer;
mod columns;
mod lines;
mod names;
mod types;
mod writer;

pub use columns::Columns;
pub use lines::read_lines;
pub use writer::Writer;
