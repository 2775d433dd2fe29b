//! Which nodes a store knows. All that a node has stored goes when the node does.

use rusqlite::Connection;

use headgate_model::node::{NodeId, NodeIds};
use headgate_model::plan::Role;

use super::connection::Store;
use super::fault::Fault;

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
}

/// A reload can remove a node while its results or variables are on their way.
pub(super) fn is_registered(connection: &Connection, id: NodeId) -> Result<bool, Fault> {
    Ok(connection.prepare_cached("SELECT 1 FROM nodes WHERE id = ?")?.exists([id])?)
}
