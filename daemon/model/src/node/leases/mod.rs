//! State that moves with its partition.
//!
//! A source with a state topic holds a *lease* on each partition that it reads, and marks each chunk with the lease's id.
//! Every stateful operator behind it has one instance for each lease. What they change, and what exactly-once sinks make,
//! collects in the lease. After a checkpoint the engine publishes a *cut*, and the source commits all that the cut covers.
//! A lease that ends takes all that was not committed with it, and batches that still carry its id are dropped.

mod lease;
mod operator;
mod records;
mod registry;

pub use lease::{Cut, Lease};
pub use operator::IN_STATE_TOPIC;
pub(super) use operator::PartitionedFactory;
pub use records::{Changes, POSITION_KEY, RestoredState};
pub use registry::{Leases, PARTITION_MOVED};
