//! Writes what a checkpoint has changed, in one transaction.

use std::sync::Arc;

use headgate_engine::{BufferRange, BufferSnapshot, Checkpoint, NodeSnapshot};
use headgate_model::node::NodeId;
use headgate_state::Run;
use rusqlite::Connection;

use super::connection::{Store, Sync};
use super::fault::Fault;
use super::{shards, spool, variables};

/// A state is stored in segments of this size, since SQLite holds a whole blob in memory while it writes one.
const SEGMENT_SIZE: usize = 4 << 20;

impl Store {
    /// The spooled batches that the checkpoint has passed stay until [`Store::clean_up`], so that the transaction is small.
    pub fn write_checkpoint(
        &self,
        Checkpoint { nodes, buffers, removed, variables }: &Checkpoint,
    ) -> Result<(), String> {
        // A commit that reports an error may still have reached the disk, so its runs are kept in any case.
        for (id, delta) in nodes.iter().filter_map(|(id, snapshot)| Some((id, snapshot.delta.as_ref()?))) {
            let mut stored = self.stored_runs.lock();
            for run in &delta.runs {
                run.set_stored(true);
                let known = stored.entry(*id).or_default();
                if known.iter().all(|known| known.id() != run.id()) {
                    known.push(run.clone());
                }
            }
        }
        let batches = buffers.iter().flat_map(|(_, buffer)| &buffer.batches);
        self.write(Sync::Now, batches.map(|(header, _)| header.weight).sum(), |transaction| {
            for id in removed {
                transaction.execute("DELETE FROM nodes WHERE id = ?", [id])?;
                transaction.execute("DELETE FROM variables WHERE node = ?", [id])?;
                transaction.execute("DELETE FROM ending_variables WHERE node = ?", [id])?;
            }
            nodes.iter().try_for_each(|(id, snapshot)| write_node(transaction, *id, snapshot))?;
            buffers.iter().try_for_each(|(id, buffer)| write_buffer(transaction, *id, buffer))?;
            variables.iter().try_for_each(|variable| variables::save(transaction, variable))
        })?;
        for (id, snapshot) in nodes.iter().filter(|(_, snapshot)| snapshot.state.is_some()) {
            self.replace_runs(*id, snapshot.delta.as_ref().map_or(&[], |delta| &delta.runs));
        }
        for &id in removed {
            self.replace_runs(id, &[]);
        }
        Ok(())
    }

    /// Lets go of the runs that a node's last checkpoint needed, and its new one does not.
    fn replace_runs(&self, id: NodeId, runs: &[Arc<Run>]) {
        let mut stored = self.stored_runs.lock();
        for old in stored.remove(&id).into_iter().flatten() {
            old.set_stored(runs.iter().any(|run| run.id() == old.id()));
        }
        stored.extend((!runs.is_empty()).then(|| (id, runs.to_vec())));
    }
}

fn write_node(connection: &Connection, id: NodeId, snapshot: &NodeSnapshot) -> Result<(), Fault> {
    let statement = |text| connection.prepare_cached(text);
    if snapshot.clears_positions {
        statement("DELETE FROM positions WHERE node = ?")?.execute([id])?;
    }
    for (key, value) in &snapshot.position_updates {
        match value {
            Some(value) => statement("REPLACE INTO positions VALUES (?1, ?2, ?3, checksum(?1, ?2, ?3))")?
                .execute((id, key, value))?,
            None => statement("DELETE FROM positions WHERE node = ? AND key = ?")?.execute((id, key))?,
        };
    }
    if let Some((owner, state)) = &snapshot.state {
        if state.whole {
            statement("DELETE FROM state WHERE node = ?")?.execute([id])?;
        }
        let mut describe = statement("UPDATE nodes SET state_owner = ?, state_version = ? WHERE id = ?")?;
        describe.execute((owner, state.version, id))?;
        let mut insert = statement("INSERT INTO state (node, crc, bytes) VALUES (?, ?, ?)")?;
        for segment in state.log.chunks(SEGMENT_SIZE) {
            insert.execute((id, crc32fast::hash(segment), segment))?;
        }
        shards::write(connection, id, snapshot.delta.as_ref())?;
    }
    let mut update = statement("UPDATE nodes SET has_caught_up = ?, has_finished = ? WHERE id = ?")?;
    update.execute((snapshot.has_caught_up, snapshot.has_finished, id))?;
    Ok(())
}

fn write_buffer(
    connection: &Connection,
    id: NodeId,
    BufferSnapshot { range, batches }: &BufferSnapshot,
) -> Result<(), Fault> {
    for (header, batch) in batches {
        spool::insert(connection, id, header, batch)?;
    }
    let BufferRange { first, end, done } = *range;
    let mut update =
        connection.prepare_cached("UPDATE nodes SET held_first = ?, held_end = ?, held_done = ? WHERE id = ?")?;
    update.execute((first as i64, end as i64, done as i64, id))?;
    Ok(())
}
