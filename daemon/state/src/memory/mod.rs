//! The part of a shard that is in memory.

mod index;
mod log;
mod memtable;
mod record;

pub(crate) use memtable::Memtable;
