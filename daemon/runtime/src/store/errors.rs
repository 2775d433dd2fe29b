//! Keeps the newest events of `err` ports, for reading and for replays.

use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::connection::{Store, Sync};
use super::fault::{Fault, blob, count};
use super::results::{PAGE_BYTES, Page, lines_of};
use headgate_data::event::{Batch, Form, Provenance, RowKind};
use headgate_model::node::{NodeId, PortKind};

const KEPT_BYTES: i64 = 64 << 20;

/// The `err` events of one batch.
pub(crate) struct KeptErrors {
    /// As JSON lines.
    pub lines: Vec<u8>,
    /// `None` if an earlier format has stored them.
    pub context: Option<ErrorContext>,
}

/// What a replay needs besides the events' text. The serde form is part of the store's format.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct ErrorContext {
    /// The operator and the input port by which the events came. `None` if they are no inputs.
    pub input: Option<(NodeId, String)>,
    pub provenance: Provenance,
    /// One for each line.
    pub origins: Vec<u32>,
    /// The lines whose event was no plain object.
    pub unusual: Vec<(usize, Form, RowKind)>,
}

impl KeptErrors {
    pub fn new(batch: &Batch, input: Option<(NodeId, String)>) -> KeptErrors {
        let (provenance, origins) = batch.own_provenance();
        let unusual = provenance.failed_input.as_ref().map(|failed| failed.unusual.clone()).unwrap_or_default();
        KeptErrors {
            lines: lines_of(batch.iter()),
            context: Some(ErrorContext { input, provenance, origins, unusual }),
        }
    }

    pub fn each(&self) -> impl Iterator<Item = &[u8]> {
        self.lines.split_inclusive(|&byte| byte == b'\n')
    }
}

fn append(connection: &Connection, node: NodeId, errors: &KeptErrors) -> Result<(), Fault> {
    let mut newest = connection
        .prepare_cached("SELECT events_end, bytes_end FROM errors WHERE node = ? ORDER BY events_end DESC LIMIT 1")?;
    let ends: (i64, i64) = newest.query_row([node], |row| row.try_into()).optional()?.unwrap_or_default();
    let context = errors.context.as_ref().and_then(|context| serde_json::to_string(context).ok());
    let size = errors.lines.len() + context.as_ref().map_or(0, String::len);
    let (events, bytes_end) = (errors.each().count() as i64, ends.1 + size as i64);
    let mut insert = connection.prepare_cached("INSERT INTO errors VALUES (?, ?, ?, ?, ?, ?)")?;
    insert.execute((node, ends.0 + events, bytes_end, events, &errors.lines, context))?;
    let mut trim = connection.prepare_cached(
        "DELETE FROM errors WHERE node = ?1 AND events_end <
         (SELECT events_end FROM errors WHERE node = ?1 AND bytes_end > ?2 ORDER BY events_end LIMIT 1)",
    )?;
    trim.execute((node, bytes_end - KEPT_BYTES))?;
    Ok(())
}

impl Store {
    pub(crate) fn keep_errors(&self, node: NodeId, errors: &KeptErrors) -> Result<(), String> {
        self.write(Sync::WithNextCheckpoint, errors.lines.len(), |transaction| append(transaction, node, errors))
    }

    /// The oldest batches, as far as the event numbered `last` and the size of a page, and the number that they end with.
    pub(crate) fn oldest_errors(&self, node: NodeId, last: u64) -> Result<(Vec<KeptErrors>, u64), String> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT events_end, lines, context FROM errors WHERE node = ? AND events > 0 AND events_end <= ?
                 ORDER BY events_end",
            )?;
            let mut rows = query.query((node, last.cast_signed()))?;
            let (mut found, mut end, mut size) = (Vec::new(), 0, 0);
            while size < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                let context = row.get::<_, Option<String>>(2)?.as_deref().map(serde_json::from_str).transpose();
                let context = context.map_err(|error| Fault::Damaged(error.to_string()))?;
                size += found.push_mut(KeptErrors { lines: blob(row, 1)?.into(), context }).lines.len();
                end = count(row, 0)?;
            }
            Ok((found, end))
        })
    }

    /// Deletes the events up to the number `end`, and keeps `staying` under new numbers.
    pub(crate) fn replace_errors(&self, node: NodeId, end: u64, staying: &[KeptErrors]) -> Result<(), String> {
        self.write(Sync::Now, 0, |transaction| {
            let place = (node, end.cast_signed());
            transaction.execute("DELETE FROM errors WHERE node = ? AND events_end < ?", place)?;
            let empty = "UPDATE errors SET events = 0, lines = x'', context = NULL WHERE node = ? AND events_end = ?";
            transaction.execute(empty, place)?;
            staying.iter().try_for_each(|errors| append(transaction, node, errors))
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
