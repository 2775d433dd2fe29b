//! Writes a checked pipeline as SQL.

mod flink;
mod native;

pub(crate) use flink::to_flink;
pub(crate) use native::to_sql;
