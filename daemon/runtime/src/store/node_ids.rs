//! Which nodes a store knows. All that a node has stored goes when the node does.

use rusqlite::Connection;

use super::{Fault, Store, Sync};
use headgate_model::node::{NodeId, NodeIds};
use headgate_model::plan::Role;

impl Store {
    pub fn node_ids(&self) -> Result<NodeIds, String> {
        self.read(|connection| {
            let last =
                connection.query_row("SELECT coalesce(max(seq), 0) FROM sqlite_sequence", [], |row| row.get(0))?;
            let mut node_ids = NodeIds { last, ..NodeIds::default() };
            let mut query = connection.prepare("SELECT id, role, name FROM nodes ORDER BY id")?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                let written: String = row.get(1)?;
                let role =
                    [Role::Source, Role::Operator, Role::Sink].into_iter().find(|role| role.to_string() == written);
                let role = role.ok_or_else(|| Fault::Damaged("a node has no role".into()))?;
                node_ids.ids.insert((role, row.get(2)?), row.get(0)?);
            }
            Ok(node_ids)
        })
    }

    /// Adds the roster's new nodes. The others stay until [`Store::retain`], since a reload may yet be refused.
    pub fn register(&self, node_ids: &NodeIds) -> Result<(), String> {
        self.write(Sync::Now, |transaction| {
            let mut insert = transaction.prepare(
                "INSERT INTO nodes (id, role, name) VALUES (?1, ?2, ?3)
                 ON CONFLICT DO UPDATE SET role = ?2, name = ?3 WHERE (role, name) <> (?2, ?3)",
            )?;
            for ((role, name), id) in &node_ids.ids {
                insert.execute((id, role.to_string(), name))?;
            }
            Ok(())
        })
    }

    /// Forgets every node that is not in the roster.
    pub fn retain(&self, node_ids: &NodeIds) -> Result<(), String> {
        let kept = serde_json::Value::from_iter(node_ids.ids.values().copied()).to_string();
        self.write(Sync::WithNextCheckpoint, |transaction| {
            transaction.execute("DELETE FROM nodes WHERE id NOT IN (SELECT value FROM json_each(?))", [kept])?;
            transaction.execute("DELETE FROM variables WHERE node > 0 AND node NOT IN (SELECT id FROM nodes)", [])?;
            Ok(())
        })
    }
}

/// A reload can remove a node while a checkpoint that mentions it is on its way.
pub(super) fn is_registered(connection: &Connection, id: NodeId) -> Result<bool, Fault> {
    Ok(connection.prepare_cached("SELECT 1 FROM nodes WHERE id = ?")?.exists([id])?)
}
