//! TCP, UDP and Unix sockets.

mod budget;
mod config;
mod connection;
mod datagrams;
mod deframer;
mod frames;
mod framing;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod joiner;
mod peers;
mod sink;
mod source;
mod terminator;

pub use sink::SinkOptions;
pub use source::SourceOptions;
