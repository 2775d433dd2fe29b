//! Writes a checked pipeline as SQL.

mod flink;
mod native;

pub use flink::to_flink;
pub use native::to_sql;
