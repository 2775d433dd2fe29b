//! PostgreSQL. One request is one transaction, and the server converts its rows from JSON.

mod changes;
mod encoder;
mod exactly_once;
mod server;
mod sink;
mod statements;
mod table;
mod writer;

pub use sink::SinkOptions;
