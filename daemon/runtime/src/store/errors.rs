//! Keeps the newest events of `err` ports that have no link.

use rusqlite::OptionalExtension;

use super::connection::{Store, Sync};
use super::fault::{Fault, blob, count};
use super::results::{PAGE_BYTES, Page, lines_of};
use headgate_data::event::Batch;
use headgate_model::node::{NodeId, PortKind};

const KEPT_BYTES: i64 = 64 << 20;

impl Store {
    pub fn keep_errors(&self, node: NodeId, batch: &Batch) -> Result<(), String> {
        let lines = lines_of(batch.iter());
        self.write(Sync::WithNextCheckpoint, lines.len(), |transaction| {
            let mut newest = transaction.prepare_cached(
                "SELECT events_end, bytes_end FROM errors WHERE node = ? ORDER BY events_end DESC LIMIT 1",
            )?;
            let ends: (i64, i64) = newest.query_row([node], |row| row.try_into()).optional()?.unwrap_or_default();
            let (events, bytes_end) = (batch.len() as i64, ends.1 + lines.len() as i64);
            let mut insert = transaction.prepare_cached("INSERT INTO errors VALUES (?, ?, ?, ?, ?)")?;
            insert.execute((node, ends.0 + events, bytes_end, events, &lines))?;
            let mut trim = transaction.prepare_cached(
                "DELETE FROM errors WHERE node = ?1 AND events_end <
                 (SELECT events_end FROM errors WHERE node = ?1 AND bytes_end > ?2 ORDER BY events_end LIMIT 1)",
            )?;
            trim.execute((node, bytes_end - KEPT_BYTES))?;
            Ok(())
        })
    }

    /// Up to `limit` events that follow the one numbered `after`. Numbers count from 1.
    pub fn kept_errors(&self, node: NodeId, after: u64, limit: usize) -> Result<Page, String> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT events_end - events, lines FROM errors WHERE node = ? AND events_end > ? ORDER BY events_end",
            )?;
            let mut rows = query.query((node, i64::try_from(after).unwrap_or(i64::MAX)))?;
            let mut ends = connection
                .prepare_cached("SELECT min(events_end - events), max(events_end) FROM errors WHERE node = ?")?;
            let ends: (Option<i64>, Option<i64>) = ends.query_row([node], |row| row.try_into())?;
            let [dropped, last] = [ends.0, ends.1].map(|end| end.unwrap_or(0).cast_unsigned());
            let (mut page, mut size) =
                (Page { kind: PortKind::Table, rows: Vec::new(), next: after, dropped, last }, 0);
            while page.rows.len() < limit
                && size < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                let lines = std::str::from_utf8(blob(row, 1)?).map_err(|error| Fault::Damaged(error.to_string()))?;
                let numbered = lines.lines().zip(count::<u64>(row, 0)? + 1..).filter(|&(_, number)| number > after);
                for (line, number) in numbered.take(limit - page.rows.len()) {
                    page.rows.push(line.into());
                    (page.next, size) = (number, size + line.len());
                }
            }
            Ok(page)
        })
    }
}
