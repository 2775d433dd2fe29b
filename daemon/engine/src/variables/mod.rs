//! Control variables: messages from control ports, requests from the API, and what is remembered of both.

mod control;
mod history;
mod update;
mod view;
mod write;

pub(crate) use control::ControlPorts;
pub(crate) use history::VariableHistory;
pub(crate) use update::convert_to_default;
pub(crate) use view::list;
pub use view::{Refusal, VariableView};
pub use write::{PendingWrite, Write, WriteStep};
