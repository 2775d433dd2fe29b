//! Lookup tables: rows by key, which one node keeps current and any number of nodes read.

mod field;
pub mod key;
mod key_map;
mod leaf;
mod maxmind;
mod row;
mod rows;
mod table;

pub use field::Field;
pub use key_map::KeyMap;
pub use maxmind::MaxMind;
pub use row::{Cell, Row};
pub use rows::{RowBuffer, Rows};
pub use table::{Pins, Table, TableKind, TableMeters, TableSet, Tables, Version};
