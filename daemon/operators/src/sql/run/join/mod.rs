//! The joins that keep both sides' rows. Without times they keep them by key, and with times until the watermark passes.

mod backlog;
mod by_key;
mod by_time;
mod emitter;
mod layout;
mod operator;
mod setup;

pub(super) use operator::JoinOperator;
pub(super) use setup::Setup;
pub use setup::time_bounds;
