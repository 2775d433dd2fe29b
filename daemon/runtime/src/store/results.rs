//! The newest events of a port with `view`. They are served from memory, and stored with each checkpoint.

use std::collections::VecDeque;
use std::sync::Arc;

use super::connection::{Store, Sync};
use super::fault::{Fault, blob, count};
use headgate_data::event::{Batch, Builder, Event, Provenance};
use headgate_model::node::{NodeId, PortKind};

const KEPT_BYTES: usize = 64 << 20;
pub(super) const PAGE_BYTES: usize = 8 << 20;

/// Kept events, oldest first, as JSON text. A port's events are numbered from 1.
pub struct Page {
    pub kind: PortKind,
    pub rows: Vec<String>,
    /// The number of the last of them, after which the next page starts.
    pub next: u64,
    /// The events up to this number are no longer kept.
    pub dropped: u64,
    pub last: u64,
}

/// A copy shares its events.
#[derive(Clone, Default)]
pub struct StoredResults {
    pub kind: PortKind,
    /// Each with the number of its last event. The first may begin with events that count as dropped.
    batches: VecDeque<(u64, Batch)>,
    weight: usize,
    dropped: u64,
    last: u64,
    /// The store has been given the events up to this number.
    saved: Option<u64>,
}

pub(super) fn lines_of<'a>(events: impl Iterator<Item = Event<'a>>) -> Vec<u8> {
    let mut lines = Vec::new();
    for event in events {
        event.write_json(&mut lines);
        lines.push(b'\n');
    }
    lines
}

impl StoredResults {
    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn push(&mut self, batch: Batch) {
        (self.last, self.weight) = (self.last + batch.len() as u64, self.weight + batch.weight());
        self.batches.push_back((self.last, batch));
    }

    /// Drops all but the newest `keep` events, or the newest one of a visualization.
    pub fn trim(&mut self, keep: usize) {
        let keep = if self.kind == PortKind::Visualization { 1 } else { keep as u64 };
        self.dropped = self.dropped.max(self.last.saturating_sub(keep));
        while let Some((end, batch)) =
            self.batches.pop_front_if(|(end, _)| *end <= self.dropped || (self.weight > KEPT_BYTES && *end < self.last))
        {
            (self.dropped, self.weight) = (self.dropped.max(end), self.weight - batch.weight());
        }
    }

    /// The events after a number, each with its own.
    fn after(&self, after: u64) -> impl Iterator<Item = (u64, Event<'_>)> {
        let after = after.max(self.dropped);
        let batches = self.batches.range(self.batches.partition_point(|(end, _)| *end <= after)..);
        batches
            .flat_map(|(end, batch)| (end + 1 - batch.len() as u64..).zip(batch.iter()))
            .skip_while(move |(number, _)| *number <= after)
    }

    pub fn page(&self, after: u64, limit: usize) -> Page {
        let (mut page, mut size) =
            (Page { kind: self.kind, rows: Vec::new(), next: after, dropped: self.dropped, last: self.last }, 0);
        for (number, event) in self.after(after).take(limit) {
            let mut text = Vec::new();
            event.write_json(&mut text);
            (page.next, size) = (number, size + text.len());
            page.rows.push(String::from_utf8_lossy(&text).into());
            if size >= PAGE_BYTES {
                break;
            }
        }
        page
    }

    /// The store could not take the last copy, so the next one replaces all that it has.
    pub fn mark_unsaved(&mut self) {
        self.saved = None;
    }

    /// A copy for [`Store::keep_results`], if there is anything new in it.
    pub fn take_unsaved(&mut self) -> Option<StoredResults> {
        let copy = (self.saved != Some(self.last)).then(|| self.clone());
        self.saved = Some(self.last);
        copy
    }
}

impl Store {
    pub fn keep_results(&self, ports: &[(NodeId, String, StoredResults)]) -> Result<(), String> {
        self.write(Sync::WithNextCheckpoint, 0, |transaction| {
            let statement = |text| transaction.prepare_cached(text);
            for (node, port, kept) in ports {
                if !super::node_ids::is_registered(transaction, *node)? {
                    continue;
                }
                let (dropped, is_visualization) = (kept.dropped as i64, kept.kind == PortKind::Visualization);
                statement("INSERT INTO views VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET is_visualization = ?3, events_dropped = ?4")?
                    .execute((node, port, is_visualization, dropped))?;
                // What was never loaded is replaced whole.
                let stale = kept.saved.map_or(i64::MAX, |_| dropped);
                statement("DELETE FROM results WHERE node = ? AND port = ? AND events_end <= ?")?.execute((node, port, stale))?;
                let known = kept.saved.unwrap_or(0).max(kept.dropped);
                if known < kept.last {
                    let lines = lines_of(kept.after(known).map(|(_, event)| event));
                    let row = (node, port, kept.last as i64, (kept.last - known) as i64, lines);
                    statement("REPLACE INTO results VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
                }
            }
            Ok(())
        })
    }

    /// The ports of a node that have had `view`.
    pub fn kept_results(&self, node: NodeId) -> Result<Vec<(String, StoredResults)>, String> {
        self.read(|connection| {
            let _snapshot = connection.unchecked_transaction()?;
            let mut views =
                connection.prepare("SELECT port, is_visualization, events_dropped FROM views WHERE node = ?")?;
            let mut results = connection.prepare(
                "SELECT events_end, events, lines FROM results WHERE node = ? AND port = ? ORDER BY events_end",
            )?;
            let (mut views, mut ports) = (views.query([node])?, Vec::new());
            while let Some(view) = views.next()? {
                let (port, dropped): (String, u64) = (view.get(0)?, count(view, 2)?);
                let kind = if view.get(1)? { PortKind::Visualization } else { PortKind::Table };
                let (mut kept, mut rows) = (
                    StoredResults { kind, dropped, last: dropped, ..StoredResults::default() },
                    results.query((node, &port))?,
                );
                while let Some(row) = rows.next()? {
                    let (end, events, mut builder) =
                        (count::<u64>(row, 0)?, count::<usize>(row, 1)?, Builder::default());
                    for line in blob(row, 2)?.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
                        builder.push_written(Provenance::NOWHERE, |out| out.extend_from_slice(line));
                    }
                    let batch = builder.finish(Arc::default());
                    let start = end.checked_sub(events as u64).filter(|_| batch.len() == events);
                    kept.last = start.ok_or_else(|| Fault::Damaged("results cannot be read".into()))?;
                    kept.push(batch);
                }
                ports.push((port, StoredResults { saved: Some(kept.last), ..kept }));
            }
            Ok(ports)
        })
    }

    /// Forgets the results of every port but these.
    pub fn retain_results(&self, ports: &[(NodeId, String)]) -> Result<(), String> {
        let kept = serde_json::Value::from_iter(ports.iter().map(|(node, port)| format!("{node}.{port}"))).to_string();
        self.write(Sync::WithNextCheckpoint, 0, |transaction| {
            transaction.execute(
                "DELETE FROM views WHERE node || '.' || port NOT IN (SELECT value FROM json_each(?))",
                [&kept],
            )?;
            Ok(())
        })
    }
}
