//! Sinks for particular systems. Each holds a protocol, and leaves batching, retry and confirmation to `batching`.

pub mod clickhouse;
pub mod elasticsearch;
pub mod loki;
pub mod postgres;
pub mod prometheus;
