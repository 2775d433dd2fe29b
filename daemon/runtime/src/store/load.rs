//! Reads the last checkpoint back at a start.

use headgate_engine::{BatchHeader, BufferRange, Stored, StoredNode};
use headgate_model::node::{NodeId, Positions, State};
use rusqlite::Connection;

use super::checksum::{OF_POSITION, verified};
use super::connection::Store;
use super::fault::{Fault, blob, count};
use super::{shards, variables};

impl Store {
    /// Damage to what the nodes in `reset` have stored does not matter, since they are about to lose it.
    pub fn load(&self, reset: &[NodeId]) -> Result<Stored, String> {
        let mut knows_all_runs = true;
        let stored = self.read(|connection| {
            let mut stored = Stored { variables: variables::load(connection)?, ..Stored::default() };
            let mut query = connection.prepare(
                "SELECT id, state_owner, state_version, held_first, held_end, held_done, has_caught_up, has_finished, name
                 FROM nodes",
            )?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                let id = row.get(0)?;
                let range = BufferRange { first: count(row, 3)?, end: count(row, 4)?, done: count(row, 5)? };
                let mut node = StoredNode {
                    name: row.get(8)?, has_caught_up: row.get(6)?,
                    has_finished: row.get(7)?,
                    range,
                    ..StoredNode::default()
                };
                let shard = shards::load(connection, id, &self.state_folder());
                match &shard {
                    Ok(shard) => self.stored_runs.lock().extend(shard.as_ref().map(|shard| (id, shard.runs()))),
                    Err(_) => knows_all_runs = false,
                }
                if reset.contains(&id) {
                    node.batches = load_headers(connection, id, range).unwrap_or_default();
                    node.positions = load_positions(connection, id).unwrap_or_default();
                } else {
                    node.batches = load_headers(connection, id, range)?;
                    node.positions = load_positions(connection, id)?;
                    if let Some(owner) = row.get(1)? {
                        let log = load_log(connection, id)?;
node.state = Some((owner, State { version: row.get(2)?, whole: true, log, shard: shard?, later_calls: None }));
                    }
                }
                stored.nodes.insert(id, node);
            }
            Ok(stored)
        })?;
        self.delete_uncovered_batches()?;
        if knows_all_runs {
            let runs = self.stored_runs.lock();
            self.state_folder.retain(|id| runs.values().flatten().any(|run| run.id() == id));
        }
        Ok(stored)
    }
}

fn load_positions(connection: &Connection, id: NodeId) -> Result<Positions, Fault> {
    let mut query =
        connection.prepare(&format!("SELECT key, value, crc = {OF_POSITION} FROM positions WHERE node = ?"))?;
    let (mut rows, mut positions) = (query.query([id])?, Positions::new());
    while let Some(row) = rows.next()? {
        if !row.get::<_, bool>(2)? {
            return Err(Fault::Damaged("the checksum of a source's position does not match".into()));
        }
        positions.insert(row.get(0)?, row.get(1)?);
    }
    Ok(positions)
}

fn load_log(connection: &Connection, id: NodeId) -> Result<Vec<u8>, Fault> {
    let mut query = connection.prepare_cached("SELECT crc, bytes FROM state WHERE node = ? ORDER BY part")?;
    let (mut rows, mut log) = (query.query([id])?, Vec::new());
    while let Some(row) = rows.next()? {
        log.extend_from_slice(verified(row.get(0)?, blob(row, 1)?)?);
    }
    Ok(log)
}

fn load_headers(connection: &Connection, id: NodeId, range: BufferRange) -> Result<Vec<BatchHeader>, Fault> {
    let mut query = connection.prepare_cached(
        "SELECT number, port, events, weight FROM spool WHERE node = ? AND number >= ? AND number < ? ORDER BY number",
    )?;
    let (mut rows, mut headers) = (query.query((id, range.first as i64, range.end as i64))?, Vec::new());
    while let Some(row) = rows.next()? {
        headers.push(BatchHeader {
            number: count(row, 0)?,
            port: row.get(1)?,
            events: count(row, 2)?,
            weight: count(row, 3)?,
        });
    }
    let is_whole = Some(headers.len() as u64) == range.end.checked_sub(range.first)
        && headers.first().is_none_or(|first| range.done <= first.events);
    if is_whole { Ok(headers) } else { Err(Fault::Damaged("held events are missing".into())) }
}
