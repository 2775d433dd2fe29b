//! The written values of variables.

use std::sync::Arc;

use headgate_engine::{Scope, Variable};
use headgate_model::node::NodeId;
use headgate_model::vars::{Stamp, Written};
use rusqlite::Connection;

use super::checksum::OF_VARIABLE;
use super::connection::{Store, Sync};
use super::fault::Fault;
use super::node_ids::is_registered;

impl Store {
    pub fn save_variables(&self, variables: &[Variable]) -> Result<(), String> {
        self.write(Sync::Now, 0, |transaction| variables.iter().try_for_each(|variable| save(transaction, variable)))
    }

    /// Deletes values that were saved for a write which was then refused, unless later ones have replaced them.
    pub fn delete_variables(&self, variables: &[Variable]) -> Result<(), String> {
        self.write(Sync::Now, 0, |transaction| {
            let mut delete = transaction.prepare(
                "DELETE FROM variables WHERE (node, port, name, time, origin, sequence) = (?, ?, ?, ?, ?, ?)",
            )?;
            for Variable { scope, name, written: Written { stamp, .. } } in variables {
                let (node, port) = owner(scope);
                delete.execute((node, port, name, stamp.time, &stamp.origin, stamp.sequence))?;
            }
            Ok(())
        })
    }
}

fn owner(scope: &Scope) -> (NodeId, &str) {
    match scope {
        Scope::Pipeline => (0, ""),
        Scope::Node(id) => (*id, ""),
        Scope::Port(id, port) => (*id, port),
    }
}

/// The later stamp wins here too, since a checkpoint may carry an older value than the API has just stored.
pub(super) fn save(connection: &Connection, Variable { scope, name, written }: &Variable) -> Result<(), Fault> {
    let (node, port) = owner(scope);
    if node > 0 && !is_registered(connection, node)? {
        return Ok(());
    }
    let Written { value, stamp, hidden_default, .. } = written;
    let (value, hidden_default) = (value.as_ref().map(ToString::to_string), hidden_default.map(u64::cast_signed));
    let mut upsert = connection.prepare_cached(
        "INSERT INTO variables VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, checksum(?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8))
         ON CONFLICT DO UPDATE SET time = ?4, origin = ?5, sequence = ?6, hidden_default = ?7, value = ?8, crc = excluded.crc
         WHERE (?4, ?5, ?6) >= (time, origin, sequence)",
    )?;
    upsert.execute((node, port, name, stamp.time, &stamp.origin, stamp.sequence, hidden_default, value))?;
    Ok(())
}

pub(super) fn load(connection: &Connection) -> Result<Vec<Variable>, Fault> {
    let mut query = connection.prepare(&format!(
        "SELECT node, port, name, time, origin, sequence, hidden_default, value, crc = {OF_VARIABLE} FROM variables"
    ))?;
    let (mut rows, mut variables) = (query.query([])?, Vec::new());
    while let Some(row) = rows.next()? {
        let scope = match (row.get(0)?, row.get::<_, String>(1)?) {
            (0, _) => Scope::Pipeline,
            (id, port) if port.is_empty() => Scope::Node(id),
            (id, port) => Scope::Port(id, port),
        };
        let (name, text): (String, Option<String>) = (row.get(2)?, row.get(7)?);
        if !row.get::<_, bool>(8)? {
            return Err(Fault::Damaged(format!("the checksum of ${name} does not match")));
        }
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
