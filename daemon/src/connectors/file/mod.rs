//! Files: read once, followed through rotation, and appended to.

mod changes;
mod content;
mod follow;
mod ledger;
mod names;
mod reader;
mod rotation;
mod selection;
mod sink;
mod source;

pub(crate) use sink::SinkOptions;
pub(crate) use source::SourceOptions;
