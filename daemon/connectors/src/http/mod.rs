//! HTTP: a source that takes requests, one that fetches, and a sink that posts.

mod body;
mod client;
mod get;
mod sink;
mod source;

pub use get::GetOptions;
pub use sink::SinkOptions;
pub use source::SourceOptions;
