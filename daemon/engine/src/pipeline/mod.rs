//! An engine together with the lifetime of its connectors, and its shutdown.

mod connector;
mod connectors;
mod driver;
mod environment;
mod shutdown;

pub use driver::Pipeline;
pub use environment::{Environment, Notice, Now, RunId};
