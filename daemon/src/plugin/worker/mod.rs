//! Plugins in a process of their own. The daemon keeps their last saved state and the calls since, so a worker that
//! dies costs nothing but the event that killed it.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod launcher;
mod operator;
mod process;
mod protocol;
mod sendings;
mod serve;
mod supervised;

pub(crate) use launcher::note_stopping;
pub(super) use launcher::{Launch, Launcher};
pub(super) use operator::Remote;
pub(super) use process::is_own_program;
pub(crate) use process::{WORKER_COMMAND, note_own_program, wait_for_workers};
pub(super) use protocol::Reports;
pub(super) use sendings::Recording;
pub(crate) use serve::serve;
