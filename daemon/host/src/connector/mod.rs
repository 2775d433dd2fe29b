//! Plugins as sources and sinks. Both are driven by the worker's requests, whether they run in a worker or not.

mod connection;
mod exactly_once;
mod items;
mod native;
mod positions;
mod record_log;
mod sink;
mod source;

pub(crate) use connection::Endpoint;
pub(crate) use items::{Items, write_item};
pub(crate) use native::NativeConnector;
pub(crate) use record_log::RecordLog;
pub(crate) use sink::SinkOptions;
pub(crate) use source::PluginSource;
