//! TCP, UDP and Unix sockets.

mod framing;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod peers;
mod sink;
mod source;

pub(crate) use sink::SinkOptions;
pub(crate) use source::SourceOptions;
