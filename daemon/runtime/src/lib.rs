//! Threads, supervision, checkpoints, reloads, metrics and systemd.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

mod daemon;
mod deployment;
mod load;
pub mod logging;
mod metrics;
mod outcome;
mod pipeline;
mod plugins;
mod reload;
mod scratch;
mod signals;
mod state_pool;
pub mod store;
mod supervisor;
mod systemd;
mod threads;
mod watch;
mod workers;

pub use daemon::{Attempt, Daemon, PluginView};
pub use load::{Checked, Embedded, Inputs};
pub use outcome::{Failure, Report};
pub use pipeline::{Handle, Pages, Sample, Tap};
pub use supervisor::{Ending, Supervisor};
pub use threads::{exit_on_panic, spawn};
