//! Plugins in a process of their own. The daemon keeps their last saved state and the calls since, so a worker that
//! dies costs nothing but the event that killed it.

#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod launcher;
mod operator;
mod output_log;
mod process;
mod protocol;
mod remote;
mod serve;
mod supervised;

pub(super) use launcher::Launcher;
pub use launcher::set_stopping;
pub(super) use output_log::Recording;
pub(super) use process::{Launch, is_own_program};
pub use process::{WORKER_COMMAND, set_own_program, wait_for_workers};
pub(super) use protocol::Reports;
pub(super) use remote::Remote;
pub use serve::serve;
