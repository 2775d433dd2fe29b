//! Takes a plugin through its contract in a worker, for `headgate plugin check`.

mod codec;
mod connectors;
mod operator;
mod report;
mod run;

pub use report::{CheckStatus, PluginCheck};
