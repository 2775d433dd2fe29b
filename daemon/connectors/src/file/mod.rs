//! Files: read once, followed through rotation, and appended to.

mod config;
mod content;
mod descriptors;
mod file_system;
mod follow;
mod glob;
mod local;
mod names;
mod objects;
mod once;
mod position;
mod positions;
mod reader;
mod selection;
mod sink;
mod source;

pub use sink::SinkOptions;
pub(crate) use source::FileSource;
pub use source::SourceOptions;
