//! TCP, UDP and Unix sockets.

mod framing;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod peers;
mod sink;
mod source;

pub use sink::SinkOptions;
pub use source::SourceOptions;
