//! Changes what runs: reloads, the guards that watch them, and rollbacks.

mod guard;
mod reloader;
mod rollback;
mod verdict;

pub(crate) use reloader::Reloader;
