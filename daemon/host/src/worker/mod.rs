//! Plugins in a process of their own. The daemon keeps their last saved state and the calls since, so a worker that
//! dies costs nothing but the event that killed it.

mod blocking;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod history;
mod launcher;
mod operator;
mod outcome;
mod output_log;
mod process;
mod protocol;
mod remote;
mod serve;
mod supervised;

pub(super) use blocking::Blocking;
pub(super) use launcher::Launcher;
pub use launcher::set_stopping;
pub(super) use output_log::Recording;
pub(super) use process::{Answer, Launch, Worker, is_own_program};
pub use process::{WORKER_COMMAND, set_own_program, wait_for_workers};
pub(super) use protocol::{Reply, Reports, Request, Retry, SendReport};
pub(super) use remote::{Remote, publish};
pub use serve::serve;
