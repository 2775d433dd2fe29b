//! Threads, supervision, checkpoints, reloads, metrics and systemd.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

mod backup;
mod candidate;
mod daemon;
mod deployment;
mod history;
mod load;
pub mod logging;
mod metrics;
mod node_changes;
mod outcome;
mod pipeline;
mod plugins;
mod reload;
mod rewind;
mod scratch;
mod signals;
mod state_pool;
pub mod store;
mod supervisor;
mod systemd;
mod threads;
mod watch;
mod workers;

pub use backup::restore;
pub use candidate::{
    CandidateFiles, ComparedPort, Diff, DiffedNode, FieldDifference, ShadowOptions, ShadowReport, ShadowVerdict,
    StateFate,
};
pub use daemon::{ConfigurationStatus, Daemon, PluginView, ReloadOrder};
pub use history::{EntryOutcome, HistoryEntry, Requester};
pub use load::{Checked, Embedded, Inputs};
pub use node_changes::{ChangeKind, OptionChange};
pub use outcome::{Failure, Report};
pub use pipeline::{Counts, Handle, Pages, ReplayReport, Sample, Tap};
pub use scratch::Attempt;
pub use supervisor::{Ending, Supervisor};
pub use threads::{exit_on_panic, spawn};
