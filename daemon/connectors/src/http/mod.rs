//! HTTP: a source that takes requests, one that fetches, and a sink that posts.

pub(crate) mod auth;
pub(crate) mod body;
mod client;
pub mod endpoint;
mod envelope;
mod get;
pub(crate) mod receiver;
mod sink;
mod source;

pub use get::GetOptions;
pub use sink::SinkOptions;
pub use source::SourceOptions;
