//! Changes the graph. A start, a reload and a plugin swap are all this. Preparing may fail, and committing cannot.

mod check;
mod commit;
mod plan;
mod prepare;
mod warnings;

pub(crate) use commit::commit;
pub(crate) use plan::holds_events;
pub(crate) use plan::inherit_values;
pub use prepare::{PreparedReload, Reload, ReloadError};
