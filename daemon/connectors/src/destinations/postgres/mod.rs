//! PostgreSQL. One request is one transaction, and the server converts its rows from JSON.

mod changes;
mod encoder;
mod server;
mod sink;
mod statements;
mod table;

pub use sink::SinkOptions;
