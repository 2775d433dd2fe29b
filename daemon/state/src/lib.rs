//! The keyed state of operators: tables from bytes to bytes, in a [`Shard`] that the engine keeps for each operator.
//!
//! A shard is a log-structured merge tree.
//!
//! - Writes go to a log of pages in memory, under an index. A checkpoint seals the new pages and stores them as they are,
//!   so it costs what has changed, and the operator does not wait for it.
//! - When all shards together near their [`Pool`]'s limit, the largest one's log is *spilled*: written out as a sorted,
//!   immutable *run*. A key that is used again moves back into the log. Runs are merged in the background.
//!
//! The crate has no thread or file of its own. It reaches runs through [`Disk`], and its caller drives the pool.
//!
//! This crate is internal to Headgate. Its items may change in any release; only the `headgate` crate has a public API.

mod delta;
mod disk;
mod journal;
mod key;
mod layers;
mod memory;
mod pool;
mod shard;
mod tables;
#[cfg(test)]
mod tests;
pub mod varint;

pub use delta::Delta;
pub use disk::{Disk, MemoryDisk, Run, RunFile};
pub use key::{Key, Table};
pub use pool::{Pool, PoolRoom, Storage};
pub use shard::{Gauge, Shard, Snapshot};
pub use tables::{Direction, Tables};
