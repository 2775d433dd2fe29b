//! TCP, UDP and Unix sockets.

mod framing;
mod peers;
mod sink;
mod source;

pub(crate) use sink::SinkOptions;
pub(crate) use source::SourceOptions;
