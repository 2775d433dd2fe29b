//! Files: read once, followed through rotation, and appended to.

mod changes;
mod config;
mod content;
mod follow;
mod names;
mod positions;
mod reader;
mod rotation;
mod selection;
mod sink;
mod source;

pub use sink::SinkOptions;
pub use source::SourceOptions;
