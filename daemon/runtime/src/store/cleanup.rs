//! Deletes the spooled batches that are no longer needed, and gives their space back. Each transaction here is small,
//! so that it fits on a full disk and delays no checkpoint.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::connection::{Store, Sync};
use super::fault::Fault;

/// What is left to clean up after this long waits for the next start.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
const BATCHES_AT_ONCE: usize = 32;
const PAGES_AT_ONCE: u32 = 64;
/// Free pages up to 4 MiB are left for the next writes.
const SPARE_PAGES: u32 = 256;

impl Store {
    /// Does one step, and returns whether there was anything to do.
    pub fn clean_up(&self) -> Result<bool, String> {
        Ok(self.delete_batches_where("number < held_first")? || self.shrink()?)
    }

    /// Cleans up for a moment, and moves everything into the one file, so that a copy of that file is a whole backup.
    pub fn close(&self) -> Result<(), String> {
        let began = Instant::now();
        while began.elapsed() < CLOSE_TIMEOUT && self.clean_up()? {}
        self.checkpoint_wal()
    }

    /// Deletes the batches that were spooled after the last checkpoint, whose events the sources will read again.
    pub(super) fn delete_uncovered_batches(&self) -> Result<(), String> {
        while self.delete_batches_where("number >= held_end")? {}
        Ok(())
    }

    fn delete_batches_where(&self, condition: &str) -> Result<bool, String> {
        let rows = format!(
            "SELECT spool.rowid FROM nodes CROSS JOIN spool ON node = id AND {condition} LIMIT {BATCHES_AT_ONCE}"
        );
        let has_any = self.read(|connection| Ok(connection.prepare_cached(&rows)?.exists([])?))?;
        if has_any {
            self.write(Sync::WithNextCheckpoint, 0, |transaction| {
                Ok(transaction.prepare_cached(&format!("DELETE FROM spool WHERE rowid IN ({rows})"))?.execute([])?)
            })?;
        }
        Ok(has_any)
    }

    fn shrink(&self) -> Result<bool, String> {
        let Some(free) = self.read(surplus_pages)? else { return Ok(false) };
        let left = self.write(Sync::WithNextCheckpoint, 0, |transaction| {
            transaction.pragma(None, "incremental_vacuum", PAGES_AT_ONCE, |_| Ok(()))?;
            surplus_pages(transaction)
        })?;
        if left.is_none() {
            // The file gets shorter only when the log is moved into it.
            self.read(|connection| Ok(connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()))?))?;
        }
        Ok(left != Some(free))
    }
}

/// The number of free pages, if they are worth giving back. That moves pages from the end of the file, so it waits until
/// most of the file is free.
fn surplus_pages(connection: &Connection) -> Result<Option<u32>, Fault> {
    let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0));
    let free = number("freelist_count")?;
    Ok((free > SPARE_PAGES && free > number("page_count")? / 2).then_some(free))
}
