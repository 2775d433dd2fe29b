//! The store as the engine's spool.

use super::{Fault, Store, Sync, blob, verified};
use headgate_data::event::Batch;
use headgate_model::node::{BatchHeader, NodeId, Spool};

impl Spool for Store {
    fn is_durable(&self) -> bool {
        self.path.is_some()
    }

    fn put(&self, node: NodeId, about: &BatchHeader, batch: &Batch) -> Result<(), String> {
        let bytes = batch.to_stored();
        let BatchHeader { number, port, events, weight } = about;
        let row = (node, *number as i64, port, *events as i64, *weight as i64, crc32fast::hash(&bytes), &bytes);
        self.write(Sync::WithNextCheckpoint, |transaction| {
            transaction.prepare_cached("REPLACE INTO spool VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(row)?;
            Ok(())
        })
    }

    fn get(&self, node: NodeId, number: u64) -> Result<Batch, String> {
        self.read(|connection| {
            let mut query = connection.prepare_cached("SELECT crc, bytes FROM spool WHERE node = ? AND number = ?")?;
            let mut rows = query.query((node, number as i64))?;
            let lost = || Fault::Damaged("held events cannot be read".into());
            let row = rows.next()?.ok_or_else(lost)?;
            Batch::from_stored(verified(row.get(0)?, blob(row, 1)?)?).ok_or_else(lost)
        })
    }

    fn release(&self, node: NodeId, number: u64) {
        if !self.is_durable() {
            // A row that cannot be deleted now goes with a later one, or with the temporary file.
            let _ = self.read(|connection| {
                let mut delete = connection.prepare_cached("DELETE FROM spool WHERE node = ? AND number <= ?")?;
                Ok(delete.execute((node, number as i64))?)
            });
        }
    }
}
