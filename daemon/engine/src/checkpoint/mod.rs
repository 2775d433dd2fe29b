//! Checkpoints.
//!
//! A checkpoint ends an *epoch*. It begins with a *cut*: a snapshot, taken while no job is running, of the positions,
//! the state and the extent of the buffers in one group of nodes. Every buffered batch carries its epoch and its
//! sources, and passes them on to the batches that are made from it. The checkpoint is complete when no batch of its
//! epoch is left in any buffer, other than those that it stores. The links of the graph play no part in that.
//!
//! An *aligned* checkpoint waits for blocking sinks to confirm their batches. An *unaligned* one stores those batches
//! instead. It is taken for a reload, for a shutdown, and when a source would otherwise wait for a buffer that holds
//! none of its events. A checkpoint that is still waiting is merged into the unaligned one.

mod checkpointer;
mod cut;
mod group;
mod leases;
mod pending;
mod quiesce;

pub use checkpointer::ChangeStatus;
pub(crate) use checkpointer::Checkpointer;
