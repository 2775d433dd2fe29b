//! Stores and loads the shards that hold operators' keyed state.

use std::sync::Arc;

use headgate_model::node::NodeId;
use headgate_state::{Delta, Disk, Shard};
use rusqlite::{Connection, OptionalExtension};

use super::checksum::verified;
use super::fault::{Fault, blob, count};

/// Without a delta, the node's shard is deleted.
pub(super) fn write(connection: &Connection, id: NodeId, delta: Option<&Delta>) -> Result<(), Fault> {
    let statement = |text| connection.prepare_cached(text);
    let Some(delta) = delta else {
        statement("DELETE FROM shard_pages WHERE node = ?")?.execute([id])?;
        statement("DELETE FROM shards WHERE node = ?")?.execute([id])?;
        return Ok(());
    };
    let first_page = if delta.is_whole { i64::MAX } else { delta.first_page as i64 };
    statement("DELETE FROM shard_pages WHERE node = ? AND number < ?")?.execute((id, first_page))?;
    let mut delete = statement("DELETE FROM shard_pages WHERE node = ? AND number = ?")?;
    for &number in &delta.freed {
        delete.execute((id, number as i64))?;
    }
    let mut insert = statement("REPLACE INTO shard_pages (node, number, crc, bytes) VALUES (?, ?, ?, ?)")?;
    for (&number, page) in &delta.pages {
        insert.execute((id, number as i64, crc32fast::hash(page) ^ number as u32, &page[..]))?;
    }
    let manifest = &delta.manifest;
    statement("REPLACE INTO shards VALUES (?, ?, ?)")?.execute((id, crc32fast::hash(manifest), manifest))?;
    Ok(())
}

pub(super) fn load(connection: &Connection, id: NodeId, disk: &Arc<dyn Disk>) -> Result<Option<Shard>, Fault> {
    let mut query = connection.prepare_cached("SELECT crc, manifest FROM shards WHERE node = ?")?;
    let found = query.query_row([id], |row| Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?))).optional()?;
    let Some((crc, manifest)) = found else { return Ok(None) };
    let mut query =
        connection.prepare_cached("SELECT number, crc, bytes FROM shard_pages WHERE node = ? ORDER BY number")?;
    let (mut rows, mut pages) = (query.query([id])?, Vec::new());
    while let Some(row) = rows.next()? {
        let number: u64 = count(row, 0)?;
        pages.push((number, verified(row.get::<_, u32>(1)? ^ number as u32, blob(row, 2)?)?.to_vec().into()));
    }
    Shard::restore(verified(crc, &manifest)?, pages, disk).map(Some).map_err(Fault::Damaged)
}
