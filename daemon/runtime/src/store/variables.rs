//! The written values of variables.

use std::sync::Arc;

use headgate_data::event::time;
use headgate_engine::{Scope, Variable};
use headgate_model::node::NodeId;
use headgate_model::vars::{Stamp, Written};
use rusqlite::Connection;

use super::checksum::{OF_ENDING_VARIABLE, OF_VARIABLE};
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
            for Variable { scope, name, written: Written { stamp, until, .. } } in variables {
                let (node, port) = owner(scope);
                let table = if until.is_some() { "ending_variables" } else { "variables" };
                let mut delete = transaction.prepare_cached(&format!(
                    "DELETE FROM {table} WHERE (node, port, name, time, origin, sequence) = (?, ?, ?, ?, ?, ?)"
                ))?;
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
    let Written { value, stamp, hidden_default, until, .. } = written;
    let (value, hidden_default) = (value.as_ref().map(ToString::to_string), hidden_default.map(u64::cast_signed));
    let mut forget = connection.prepare_cached(
        "DELETE FROM ending_variables WHERE (node, port, name) = (?, ?, ?)
         AND (((time, origin, sequence) < (?, ?, ?) AND until <= ?) OR until <= ?)",
    )?;
    let end = until.unwrap_or(i64::MAX);
    forget.execute((node, port, name, stamp.time, &stamp.origin, stamp.sequence, end, time::now()))?;
    if until.is_some() {
        let mut upsert = connection.prepare_cached(
            "INSERT INTO ending_variables
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, checksum(?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9))
             ON CONFLICT DO UPDATE SET hidden_default = ?7, value = ?8, crc = excluded.crc
             WHERE (?4, ?5, ?6) = (time, origin, sequence)",
        )?;
        upsert.execute((node, port, name, stamp.time, &stamp.origin, stamp.sequence, hidden_default, value, until))?;
        return Ok(());
    }
    let mut upsert = connection.prepare_cached(
        "INSERT INTO variables VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, checksum(?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8))
         ON CONFLICT DO UPDATE SET time = ?4, origin = ?5, sequence = ?6, hidden_default = ?7, value = ?8, crc = excluded.crc
         WHERE (?4, ?5, ?6) >= (time, origin, sequence)",
    )?;
    upsert.execute((node, port, name, stamp.time, &stamp.origin, stamp.sequence, hidden_default, value))?;
    Ok(())
}

/// The writes that have ended are left out.
pub(super) fn load(connection: &Connection) -> Result<Vec<Variable>, Fault> {
    let columns = "node, port, name, time, origin, sequence, hidden_default, value";
    let mut query = connection.prepare(&format!(
        "SELECT {columns}, crc = {OF_VARIABLE}, NULL FROM variables UNION ALL
         SELECT {columns}, crc = {OF_ENDING_VARIABLE}, until FROM ending_variables WHERE until > ?"
    ))?;
    let (mut rows, mut variables) = (query.query([time::now()])?, Vec::new());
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
            until: row.get(9)?,
            size: name.len() + text.map_or(0, |text| text.len()),
            hidden_default: row.get::<_, Option<i64>>(6)?.map(i64::cast_unsigned),
        };
        variables.push(Variable { scope, name, written });
    }
    Ok(variables)
}
