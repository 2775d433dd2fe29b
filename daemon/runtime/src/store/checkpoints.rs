//! Writes what a checkpoint changed in one transaction, and reads it all back at a start.

use std::sync::Arc;

use rusqlite::Connection;

use super::node_ids::is_registered;
use super::{Fault, Store, Sync, blob, count, verified};
use headgate_model::node::{BatchHeader, BufferRange, NodeSnapshot, Scope, State, Stored, StoredNode, Variable};
use headgate_model::vars::{Stamp, Written};

/// SQLite holds a whole blob in memory while it writes one.
const SEGMENT_SIZE: usize = 4 << 20;
/// Free pages up to 64 MiB are left for the next writes. More go back to the file system.
const SPARE_PAGES: i64 = 4_096;

impl Store {
    pub fn save(&self, nodes: &[NodeSnapshot], variables: &[Variable]) -> Result<(), String> {
        self.write(Sync::Now, |transaction| {
            nodes.iter().try_for_each(|node| save_node(transaction, node))?;
            variables.iter().try_for_each(|variable| save_variable(transaction, variable))?;
            let free: i64 = transaction.query_row("PRAGMA freelist_count", [], |row| row.get(0))?;
            if free > SPARE_PAGES {
                transaction.pragma(None, "incremental_vacuum", (free - SPARE_PAGES).min(SPARE_PAGES), |_| Ok(()))?;
            }
            Ok(())
        })
    }

    /// Also drops the spooled batches that no checkpoint covers, whose events the sources will read again.
    pub fn load(&self) -> Result<Stored, String> {
        self.write(Sync::WithNextCheckpoint, |transaction| {
            transaction.execute(
                "DELETE FROM spool WHERE NOT EXISTS
                 (SELECT 1 FROM nodes WHERE id = node AND number >= held_first AND number < held_end)",
                [],
            )?;
            let mut stored = Stored { variables: load_variables(transaction)?, ..Stored::default() };
            let mut query = transaction
                .prepare("SELECT id, state_owner, state_version, held_first, held_end, held_done FROM nodes")?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                let state = State { version: row.get(2)?, whole: true, log: Vec::new() };
                let range = BufferRange { first: count(row, 3)?, end: count(row, 4)?, done: count(row, 5)? };
                let state = row.get::<_, Option<String>>(1)?.map(|owner| (owner, state));
                let node = StoredNode { state, range, ..StoredNode::default() };
                stored.nodes.insert(row.get(0)?, load_node(transaction, row.get(0)?, node)?);
            }
            Ok(stored)
        })
    }
}

fn save_node(
    connection: &Connection,
    NodeSnapshot { id, position_updates, state, held }: &NodeSnapshot,
) -> Result<(), Fault> {
    if !is_registered(connection, *id)? {
        return Ok(());
    }
    let statement = |text| connection.prepare_cached(text);
    for (key, value) in position_updates {
        match value {
            Some(value) => statement("REPLACE INTO positions VALUES (?, ?, ?)")?.execute((id, key, value))?,
            None => statement("DELETE FROM positions WHERE node = ? AND key = ?")?.execute((id, key))?,
        };
    }
    if let Some((owner, state)) = state {
        if state.whole {
            statement("DELETE FROM state WHERE node = ?")?.execute([id])?;
        }
        statement("UPDATE nodes SET state_owner = ?, state_version = ? WHERE id = ?")?.execute((
            owner,
            state.version,
            id,
        ))?;
        for part in state.log.chunks(SEGMENT_SIZE) {
            statement("INSERT INTO state (node, crc, bytes) VALUES (?, ?, ?)")?.execute((
                id,
                crc32fast::hash(part),
                part,
            ))?;
        }
    }
    if let Some(BufferRange { first, end, done }) = *held {
        statement("UPDATE nodes SET held_first = ?, held_end = ?, held_done = ? WHERE id = ?")?.execute((
            first as i64,
            end as i64,
            done as i64,
            id,
        ))?;
        statement("DELETE FROM spool WHERE node = ? AND number < ?")?.execute((id, first as i64))?;
    }
    Ok(())
}

fn load_node(connection: &Connection, id: u32, mut node: StoredNode) -> Result<StoredNode, Fault> {
    let mut query = connection.prepare_cached("SELECT key, value FROM positions WHERE node = ?")?;
    node.positions = query.query_map([id], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;

    let mut query = connection.prepare_cached("SELECT crc, bytes FROM state WHERE node = ? ORDER BY part")?;
    let mut rows = query.query([id])?;
    while let (Some(row), Some((_, state))) = (rows.next()?, &mut node.state) {
        state.log.extend_from_slice(verified(row.get(0)?, blob(row, 1)?)?);
    }

    let mut query =
        connection.prepare_cached("SELECT number, port, events, weight FROM spool WHERE node = ? ORDER BY number")?;
    let mut rows = query.query([id])?;
    while let Some(row) = rows.next()? {
        node.held.push(BatchHeader {
            number: count(row, 0)?,
            port: row.get(1)?,
            events: count(row, 2)?,
            weight: count(row, 3)?,
        });
    }
    match node.held.len() as u64 == node.range.end.saturating_sub(node.range.first) {
        true => Ok(node),
        false => Err(Fault::Damaged("held events are missing".into())),
    }
}

/// The later stamp wins here too, since the API and checkpoints write from different threads.
fn save_variable(connection: &Connection, Variable { scope, name, written }: &Variable) -> Result<(), Fault> {
    let (node, port) = match scope {
        Scope::Pipeline => (0, ""),
        Scope::Node(id) => (*id, ""),
        Scope::Port(id, port) => (*id, port.as_str()),
    };
    if node > 0 && !is_registered(connection, node)? {
        return Ok(());
    }
    let Written { value, stamp, hidden_default, .. } = written;
    let (value, hidden_default) = (value.as_ref().map(ToString::to_string), hidden_default.map(u64::cast_signed));
    let mut upsert = connection.prepare_cached(
        "INSERT INTO variables VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
         ON CONFLICT DO UPDATE SET time = ?4, origin = ?5, sequence = ?6, hidden_default = ?7, value = ?8
         WHERE (?4, ?5, ?6) >= (time, origin, sequence)",
    )?;
    upsert.execute((node, port, name, stamp.time, &stamp.origin, stamp.sequence, hidden_default, value))?;
    Ok(())
}

fn load_variables(connection: &Connection) -> Result<Vec<Variable>, Fault> {
    let mut query =
        connection.prepare("SELECT node, port, name, time, origin, sequence, hidden_default, value FROM variables")?;
    let (mut rows, mut variables) = (query.query([])?, Vec::new());
    while let Some(row) = rows.next()? {
        let scope = match (row.get(0)?, row.get::<_, String>(1)?) {
            (0, _) => Scope::Pipeline,
            (id, port) if port.is_empty() => Scope::Node(id),
            (id, port) => Scope::Port(id, port),
        };
        let (name, text): (String, Option<String>) = (row.get(2)?, row.get(7)?);
        let value = text.as_deref().map(serde_json::from_str).transpose();
        let written = Written {
            value: value.map_err(|error| Fault::Damaged(format!("${name}: {error}")))?.map(Arc::new),
            stamp: Stamp { time: row.get(3)?, origin: row.get(4)?, sequence: row.get(5)? },
            size: name.len() + text.map_or(0, |text| text.len()),
            hidden_default: row.get::<_, Option<i64>>(6)?.map(i64::cast_unsigned),
        };
        variables.push(Variable { scope, name, written });
    }
    Ok(variables)
}
