//! One running pipeline: the thread that owns its engine, and the threads of its connectors and its store.

mod activity;
mod control_topics;
mod engine_thread;
mod error_queue;
mod forking;
mod handle;
mod inbox;
mod read_ahead;
mod reloading;
mod replay;
mod shadow_feed;
mod shared;
mod sink_context;
mod sink_folders;
mod source_context;
mod store_thread;
mod taps;
mod threads;
mod unhandled;
mod views;
mod writing;

pub use activity::Counts;
pub use handle::{Handle, Pages, Tap};
pub(crate) use reloading::{Change, StagedChange};
pub use replay::ReplayReport;
pub(crate) use shadow_feed::{FeedEnd, ShadowFeed};
pub(crate) use shared::Services;
pub use taps::Sample;
