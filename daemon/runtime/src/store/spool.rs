//! The batches that buffers keep in the store.

use headgate_data::event::Batch;
use headgate_engine::{BatchHeader, ReadError};
use headgate_model::node::NodeId;
use rusqlite::Connection;

use super::checksum::verified;
use super::connection::{Store, Sync};
use super::fault::{Fault, blob};

impl Store {
    pub fn write_batch(&self, node: NodeId, header: &BatchHeader, batch: &Batch) -> Result<(), String> {
        self.write(Sync::WithNextCheckpoint, header.weight, |transaction| insert(transaction, node, header, batch))
    }

    pub fn read_batch(&self, node: NodeId, number: u64) -> Result<Batch, ReadError> {
        let read = self.try_read(|connection| {
            let mut query = connection.prepare_cached("SELECT crc, bytes FROM spool WHERE node = ? AND number = ?")?;
            let mut rows = query.query((node, number as i64))?;
            let row = rows.next()?.ok_or_else(|| Fault::Damaged("it is missing".into()))?;
            Batch::from_stored(verified(row.get(0)?, blob(row, 1)?)?)
                .ok_or_else(|| Fault::Damaged("it cannot be decoded".into()))
        });
        read.map_err(|fault| match fault {
            Fault::Damaged(why) => ReadError::Damaged(why),
            fault => ReadError::Unavailable(fault.explain(self.path())),
        })
    }

    /// Deletes a node's batches below a number.
    pub fn delete_batches(&self, node: NodeId, end: u64) -> Result<(), String> {
        self.write(Sync::WithNextCheckpoint, 0, |transaction| {
            transaction
                .prepare_cached("DELETE FROM spool WHERE node = ? AND number < ?")?
                .execute((node, end as i64))?;
            Ok(())
        })
    }
}

/// Adds a batch, unless it is there already: a checkpoint and a spill may both bring it.
pub(super) fn insert(connection: &Connection, node: NodeId, header: &BatchHeader, batch: &Batch) -> Result<(), Fault> {
    let (BatchHeader { port, events, weight, .. }, number) = (header, header.number as i64);
    if !connection.prepare_cached("SELECT 1 FROM spool WHERE node = ? AND number = ?")?.exists((node, number))? {
        let bytes = batch.to_stored();
        let row = (node, number, port, *events as i64, *weight as i64, crc32fast::hash(&bytes), &bytes);
        connection.prepare_cached("INSERT INTO spool VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(row)?;
    }
    Ok(())
}
