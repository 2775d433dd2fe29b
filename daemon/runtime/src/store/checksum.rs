//! Checksums of stored values. SQLite checks its own structure, but not the bytes in it.

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;

use super::fault::Fault;

/// The checksums of a row of `positions`, of `variables` and of `ending_variables`, as SQL.
pub(super) const OF_POSITION: &str = "checksum(node, key, value)";
pub(super) const OF_VARIABLE: &str = "checksum(node, port, name, time, origin, sequence, hidden_default, value)";
pub(super) const OF_ENDING_VARIABLE: &str =
    "checksum(node, port, name, time, origin, sequence, hidden_default, value, until)";

/// Gives SQL the function `checksum`: the CRC-32 of its arguments, each as a type byte, a length and its bytes.
pub(super) fn register(connection: &Connection) -> rusqlite::Result<()> {
    connection.create_scalar_function("checksum", -1, FunctionFlags::SQLITE_DETERMINISTIC, |arguments| {
        let mut hasher = crc32fast::Hasher::new();
        let mut add = |kind: u8, bytes: &[u8]| {
            hasher.update(&[kind]);
            hasher.update(&(bytes.len() as u64).to_le_bytes());
            hasher.update(bytes);
        };
        for index in 0..arguments.len() {
            match arguments.get_raw(index) {
                ValueRef::Null => add(0, &[]),
                ValueRef::Integer(number) => add(1, &number.to_le_bytes()),
                ValueRef::Real(number) => add(2, &number.to_le_bytes()),
                ValueRef::Text(bytes) => add(3, bytes),
                ValueRef::Blob(bytes) => add(4, bytes),
            }
        }
        Ok(hasher.finalize())
    })
}

pub(super) fn verified(crc: u32, bytes: &[u8]) -> Result<&[u8], Fault> {
    if crc32fast::hash(bytes) == crc { Ok(bytes) } else { Err(Fault::Damaged("a checksum does not match".into())) }
}
