//! The store's format: recognising it, creating it, and upgrading an older one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::checksum::{OF_POSITION, OF_VARIABLE};
use super::fault::Fault;

pub(super) const FORMAT: u32 = 4;
const SHARD_TABLES: &str = include_str!("shards.sql");
const CHANGE_TABLES: &str = include_str!("changes.sql");
/// "Hdgt", by which SQLite files of other programs are told apart.
const APPLICATION: u32 = 0x4864_6774;
/// SQLite takes a file that is shorter than its header for an empty database, and deletes the log beside it.
const HEADER_SIZE: u64 = 100;

/// The path with something added to its file name.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// A store gets its name only when it is whole, so one that is too short has been cut.
pub(super) fn check_length(path: &Path) -> Result<(), Fault> {
    match path.metadata()?.len() {
        length @ ..HEADER_SIZE => Err(Fault::Damaged(format!("it is only {length} bytes long"))),
        _ => Ok(()),
    }
}

/// The format of a store that this version can read.
pub(super) fn recognise(connection: &Connection) -> Result<u32, Fault> {
    let number = |query| connection.query_row(query, [], |row| row.get::<_, i64>(0));
    if number("PRAGMA application_id")? != i64::from(APPLICATION) {
        let is_empty = number("SELECT count(*) FROM sqlite_schema")? == 0;
        return Err(if is_empty {
            Fault::Damaged("it has no tables".into())
        } else {
            Fault::Refused("belongs to another program".into())
        });
    }
    match number("PRAGMA user_version")? {
        ..=0 => Err(Fault::Damaged("it has no format version".into())),
        format if format > FORMAT.into() => {
            Err(Fault::Refused(format!("has format {format}, and this version reads up to {FORMAT}; upgrade Headgate")))
        }
        format => Ok(format as u32),
    }
}

pub(super) fn create_tables(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL;
         BEGIN; {} {SHARD_TABLES} {CHANGE_TABLES}
         PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; COMMIT;",
        include_str!("schema.sql")
    ))
}

/// Writes a file under a temporary name, so that a crash never leaves a part of it under its own.
pub(super) fn write_whole(path: &Path, write: impl FnOnce(&Path) -> Result<(), Fault>) -> Result<(), Fault> {
    let temporary = beside(path, ".new");
    for leftover in [&temporary, &beside(&temporary, "-journal")] {
        let _ = fs::remove_file(leftover);
    }
    if let Err(fault) = write(&temporary) {
        let _ = fs::remove_file(&temporary);
        return Err(fault);
    }
    File::open(&temporary)?.sync_all()?;
    fs::rename(&temporary, path)?;
    Ok(headgate_connectors::durable::sync_folder(path.parent().unwrap_or(path))?)
}

pub(super) fn create(path: &Path) -> Result<(), Fault> {
    // The log of a store that was moved away must not be applied to the new one.
    for suffix in ["-wal", "-shm"] {
        let _ = fs::remove_file(beside(path, suffix));
    }
    write_whole(path, |temporary| {
        let connection = Connection::open(temporary)?;
        connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")?;
        Ok(create_tables(&connection)?)
    })
}

/// Upgrades a store in one transaction, after copying it, since the release that wrote it cannot read the new format.
/// Each operator converts its own state when it is built, and its next checkpoint replaces the old form with the new.
pub(super) fn upgrade(connection: &Connection, path: &Path, found: u32) -> Result<(), Fault> {
    let copy = beside(path, &format!(".format-{found}"));
    write_whole(&copy, |temporary| {
        connection.execute("VACUUM INTO CAST(? AS TEXT)", [temporary.as_os_str().as_encoded_bytes()])?;
        Ok(())
    })?;
    let to_format_2 = format!(
        "ALTER TABLE nodes ADD has_caught_up INTEGER NOT NULL DEFAULT 0;
         ALTER TABLE nodes ADD has_finished INTEGER NOT NULL DEFAULT 0;
         ALTER TABLE positions ADD crc INTEGER NOT NULL DEFAULT 0;
         ALTER TABLE variables ADD crc INTEGER NOT NULL DEFAULT 0;
         UPDATE positions SET crc = {OF_POSITION};
         UPDATE variables SET crc = {OF_VARIABLE};"
    );
    let steps = [to_format_2.as_str(), SHARD_TABLES, CHANGE_TABLES][found as usize - 1..].concat();
    connection.execute_batch(&format!("BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    let (path, copy) = (path.display(), copy.display());
    tracing::info!("upgraded the store {path} to format {FORMAT}; its copy in format {found} is {copy}");
    Ok(())
}
