//! Keeps events from filling the store's disk to the last byte, since deleting them needs room too.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::fault::Fault;
use super::format::beside;

/// The size of a file that is deleted when something else has filled the disk.
const RESERVE: u64 = 4 << 20;
/// Events leave this much free, for the checkpoints that store none.
const MARGIN: u64 = 1 << 20;
/// With less free space than this, the pages that the log has yet to add to the store must be accounted for.
const PLENTY: u64 = 128 << 20;

fn reserve_of(store: &Path) -> PathBuf {
    beside(store, "-reserve")
}

fn free_space(store: &Path) -> Result<u64, Fault> {
    let disk = rustix::fs::statvfs(store).map_err(std::io::Error::from)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn disk_is_full() -> Fault {
    Fault::Refused("has no room for more events on its disk".into())
}

/// Refuses to store this many bytes of events unless room is left afterwards. Call it outside a transaction.
pub(super) fn check_room(connection: &Connection, store: &Path, bytes: u64) -> Result<(), Fault> {
    create_reserve(store)?;
    let max_file_size = getrlimit(Resource::Fsize).current;
    if max_file_size.is_none() && free_space(store)? > PLENTY + 2 * bytes {
        return Ok(());
    }
    // A log whose pages do not fit into the store can never be emptied, so it is emptied while they still do.
    connection.pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(()))?;
    let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0).map(u64::from));
    let (page_size, pages) = (number("page_size")?, number("page_count")?);
    let growth = bytes.saturating_sub(number("freelist_count")? * page_size);
    let log_growth = bytes.saturating_sub(beside(store, "-wal").metadata().map_or(0, |log| log.len()));
    let fits_disk = growth + log_growth + MARGIN <= free_space(store)?;
    let fits_file = max_file_size.is_none_or(|limit| growth == 0 || pages * page_size + growth + MARGIN <= limit);
    if fits_disk && fits_file { Ok(()) } else { Err(disk_is_full()) }
}

fn create_reserve(store: &Path) -> Result<(), Fault> {
    let path = reserve_of(store);
    if path.exists() {
        return Ok(());
    }
    // A file system that cannot set space aside leaves an empty file, and the store then relies on its margin alone.
    match rustix::fs::fallocate(File::create(&path)?, FallocateFlags::empty(), 0, RESERVE) {
        Err(Errno::NOSPC | Errno::DQUOT) => {
            release_reserve(store);
            Err(disk_is_full())
        }
        _ => Ok(()),
    }
}

/// Gives the reserve back to the disk, and returns whether there was one.
pub(super) fn release_reserve(store: &Path) -> bool {
    fs::remove_file(reserve_of(store)).is_ok()
}
