//! The part of a shard that is in memory.

mod index;
mod log;
mod memtable;
mod ordered_key;
mod record;

pub(crate) use memtable::Memtable;
