//! Parquet files: `write/` makes them from events, and `read/` turns their rows into events.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use read::{RangeReader, RowReader};
pub use write::{Columns, Writer, read_lines};

/// The key in a file's metadata whose value names the column that holds the fields without a column of their own.
const EXTRA_COLUMN_KEY: &str = "headgate.extra_column";
