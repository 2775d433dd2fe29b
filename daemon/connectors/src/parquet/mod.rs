//! Parquet files: `write/` makes them from events.

mod write;

pub use write::{Columns, Writer, read_lines};

/// The key in a file's metadata whose value names the column that holds the fields without a column of their own.
const EXTRA_COLUMN_KEY: &str = "headgate.extra_column";
