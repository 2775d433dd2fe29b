//! One call into a plugin: the host's services, in safe code.

mod connectors;
mod context;
mod events;
mod state;

pub(crate) use context::{Call, Returned};
