//! One SQLite file for each pipeline: checkpoints, spooled batches, variables and results.

mod checkpoints;
mod errors;
mod folder;
mod node_ids;
mod results;
mod spool;

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction};

pub use folder::{DataDir, file_of, pipelines_in};
pub use results::{Page, StoredResults};

const FORMAT: u32 = 1;
/// "Hdgt", by which SQLite files of other programs are told apart.
const APPLICATION: u32 = 0x4864_6774;

pub struct Store {
    /// `None` for a temporary file that only spools.
    path: Option<PathBuf>,
    connection: Mutex<Connection>,
}

/// Why the store failed, before it is put in words.
enum Fault {
    Sqlite(rusqlite::Error),
    Damaged(String),
    Refused(String),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Fault {
        use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType};
        let is_misread =
            matches!(error, FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..));
        match matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
            || is_misread
        {
            true => Fault::Damaged(error.to_string()),
            false => Fault::Sqlite(error),
        }
    }
}

impl Fault {
    fn explain(self, path: Option<&Path>) -> String {
        let store = path.map_or("the temporary spool".into(), |path| format!("the store {}", path.display()));
        match self {
            Fault::Sqlite(error) => format!("cannot use {store}: {error}"),
            Fault::Damaged(why) => {
                format!("{store} is damaged ({why}); restore it from a backup, or move it away to start afresh")
            }
            Fault::Refused(why) => format!("{store} {why}"),
        }
    }
}

impl Store {
    /// Opens or creates a pipeline's store. Without a path, it lasts only as long as the process.
    pub fn open(path: Option<&Path>) -> Result<Store, String> {
        let is_new = path.map(Store::inspect).transpose()?.flatten().is_none();
        let open = || {
            let connection = Connection::open(path.unwrap_or(Path::new("")))?;
            connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA page_size = 16384;")?;
            if is_new {
                connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL;")?;
            } else {
                let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
                if verdict != "ok" {
                    return Err(Fault::Damaged(verdict.replace('\n', " ")));
                }
            }
            if path.is_some() {
                connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 33554432;")?;
            }
            if is_new {
                let marks = format!("PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};");
                connection.execute_batch(&format!("BEGIN; {} {marks} COMMIT;", include_str!("schema.sql")))?;
            }
            Ok(connection)
        };
        let connection = open().map_err(|fault| fault.explain(path))?;
        Ok(Store { path: path.map(Into::into), connection: Mutex::new(connection) })
    }

    /// Opens a store for reading only, beside a daemon that may be writing it. `None` if there is none yet.
    pub fn inspect(path: &Path) -> Result<Option<Store>, String> {
        if !path.exists() {
            return Ok(None);
        }
        let open = || {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            connection.busy_timeout(Duration::from_secs(5))?;
            let number = |query| connection.query_row(query, [], |row| row.get::<_, i64>(0));
            match (number("PRAGMA application_id")? == i64::from(APPLICATION), number("PRAGMA user_version")?) {
                (true, format) if format > FORMAT.into() => Err(Fault::Refused(format!(
                    "has format {format}, and this version reads up to {FORMAT}; upgrade Headgate"
                ))),
                (true, _) => Ok(Some(connection)),
                (false, _) if number("SELECT count(*) FROM sqlite_schema")? == 0 => Ok(None),
                (false, _) => Err(Fault::Refused("belongs to another program".into())),
            }
        };
        let connection = open().map_err(|fault| fault.explain(Some(path)))?;
        Ok(connection.map(|connection| Store { path: Some(path.into()), connection: Mutex::new(connection) }))
    }

    /// Moves everything into the one file, so that a copy of it is a whole backup.
    pub fn checkpoint_wal(&self) -> Result<(), String> {
        self.read(|connection| Ok(connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()))?))
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, String> {
        work(&self.connection.lock()).map_err(|fault| fault.explain(self.path.as_deref()))
    }

    /// Runs one transaction. A synced one makes all earlier ones outlast a power cut too.
    fn write<T>(&self, sync: Sync, work: impl FnOnce(&Transaction) -> Result<T, Fault>) -> Result<T, String> {
        self.read(|connection| {
            connection.pragma_update(None, "synchronous", if sync == Sync::Now { "FULL" } else { "NORMAL" })?;
            let transaction = connection.unchecked_transaction()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }
}

#[derive(PartialEq)]
enum Sync {
    Now,
    WithNextCheckpoint,
}

/// SQLite checks its own structure, but not the bytes of a blob.
fn verified(crc: u32, bytes: &[u8]) -> Result<&[u8], Fault> {
    (crc32fast::hash(bytes) == crc).then_some(bytes).ok_or_else(|| Fault::Damaged("a checksum does not match".into()))
}

fn blob<'a>(row: &'a rusqlite::Row, column: usize) -> Result<&'a [u8], Fault> {
    row.get_ref(column)?.as_blob().map_err(|error| Fault::Damaged(error.to_string()))
}

/// SQLite's integers are signed, and ours never come near its limit.
fn count<T: TryFrom<i64>>(row: &rusqlite::Row, column: usize) -> Result<T, Fault> {
    row.get::<_, i64>(column)?.try_into().map_err(|_| Fault::Damaged("a count is out of range".into()))
}
