//! A table as its readers see it: a name for a succession of versions, none of which ever changes.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

use super::field::Field;
use super::maxmind::MaxMind;
use super::rows::Rows;
use crate::node::stats::{self, Cell, Stats};

/// What a table holds at one moment.
pub enum Version {
    Rows(Rows),
    MaxMind(Box<MaxMind>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum TableKind {
    /// Rows from a CSV or JSON file.
    File,
    /// A MaxMind database, keyed by IP address.
    MaxMind,
    /// Rows from the ports that `from` names.
    Port,
}

/// The table's node publishes versions here. A reload keeps the table, unless it changes the kind or the key.
pub struct Table {
    pub name: String,
    pub kind: TableKind,
    pub key: Vec<Field>,
    /// `None` until the first version is published.
    current: RwLock<Option<Arc<Version>>>,
}

impl Table {
    pub fn new(name: &str, kind: TableKind, key: Vec<Field>) -> Table {
        Table { name: name.into(), kind, key, current: RwLock::default() }
    }

    pub fn is_loaded(&self) -> bool {
        self.current.read().is_some()
    }

    /// The present version, which stays as it is for as long as it is held.
    pub fn pin(&self) -> Arc<Version> {
        self.current.read().clone().unwrap_or_else(|| Arc::new(Version::Rows(Rows::default())))
    }

    pub fn publish(&self, version: Version) {
        let old = self.current.write().replace(Arc::new(version));
        // Freeing a large table takes a while, so readers must have the lock back first.
        drop(old);
    }

    /// Changes the rows that were last published, and publishes them again. The table lets go of its own copy for that
    /// time, so the change copies only what some reader has pinned.
    pub fn update(&self, rows: &mut Rows, change: impl FnOnce(&mut Rows)) {
        let mut current = self.current.write();
        *current = None;
        change(rows);
        *current = Some(Arc::new(Version::Rows(rows.clone())));
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)
    }
}

/// Tables by name: all that a pipeline has, or those that a node reads. Two sets are equal if they have the very same
/// tables.
#[derive(Clone, Default)]
pub struct TableSet(BTreeMap<String, Arc<Table>>);

/// All the tables of a pipeline.
pub type Tables = Arc<TableSet>;

impl TableSet {
    pub fn get(&self, name: &str) -> Option<&Arc<Table>> {
        self.0.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.0.values()
    }

    pub fn insert(&mut self, table: &Arc<Table>) {
        self.0.insert(table.name.clone(), table.clone());
    }

    pub fn extend(&mut self, other: &TableSet) {
        self.0.extend(other.0.clone());
    }

    pub fn contains(&self, table: &Arc<Table>) -> bool {
        self.get(&table.name).is_some_and(|own| Arc::ptr_eq(own, table))
    }
}

impl PartialEq for TableSet {
    fn eq(&self, other: &TableSet) -> bool {
        self.0.len() == other.0.len() && self.iter().all(|table| other.contains(table))
    }
}

/// The versions that one batch sees. Each table is pinned at its first lookup, so later ones take no lock.
#[derive(Default)]
pub struct Pins(OnceCell<Box<Pin>>);

struct Pin {
    table: Arc<Table>,
    version: Arc<Version>,
    others: Pins,
}

impl Pins {
    #[inline]
    pub fn version(&self, table: &Arc<Table>) -> &Version {
        let mut pins = self;
        loop {
            let version = || crate::tape::Tape::constant(Arc::as_ptr(table).addr() as u64, || table.pin());
            let pin = || Box::new(Pin { table: table.clone(), version: version(), others: Pins::default() });
            let pin = pins.0.get_or_init(pin);
            if Arc::ptr_eq(&pin.table, table) {
                return &pin.version;
            }
            pins = &pin.others;
        }
    }
}

/// The gauges of a table's node.
pub struct TableMeters {
    rows: Cell,
    bytes: Cell,
}

impl TableMeters {
    pub fn new(stats: &Stats) -> TableMeters {
        TableMeters { rows: stats.cell(stats::TABLE_ROWS, &[]), bytes: stats.cell(stats::TABLE_BYTES, &[]) }
    }

    pub fn set(&self, rows: usize, bytes: usize) {
        self.rows.set(rows as u64);
        self.bytes.set(bytes as u64);
    }
}
