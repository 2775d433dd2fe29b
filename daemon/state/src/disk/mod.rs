//! The part of a shard that is on disk.

mod bloom;
mod cursor;
mod files;
mod run;
mod writer;

pub(crate) use cursor::Cursor;
pub use files::{Disk, MemoryDisk, RunFile};
pub use run::Run;
pub(crate) use writer::{merge, spill};
