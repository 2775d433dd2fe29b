//! Why the store failed, and how that is put in words.

use std::path::Path;

use rusqlite::{ErrorCode, Row};

pub(super) enum Fault {
    Sqlite(rusqlite::Error),
    Io(std::io::Error),
    Damaged(String),
    /// The rest of a sentence that begins with the store's name.
    Refused(String),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Fault {
        use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, Utf8Error};
        let is_misread = matches!(
            error,
            FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..) | Utf8Error(..)
        );
        let is_corrupt =
            matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase));
        if is_misread || is_corrupt { Fault::Damaged(error.to_string()) } else { Fault::Sqlite(error) }
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Fault {
        Fault::Io(error)
    }
}

impl Fault {
    /// Whether a full disk may be the cause. SQLite reports one as an I/O error where it grows its shared memory file.
    pub fn may_be_lack_of_space(&self) -> bool {
        let Fault::Sqlite(error) = self else { return false };
        matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::CannotOpen)
        )
    }

    pub fn explain(self, path: Option<&Path>) -> String {
        let store = path.map_or("the temporary spool".into(), |path| format!("the store {}", path.display()));
        match self {
            Fault::Sqlite(error) => format!("cannot use {store}: {error}"),
            Fault::Io(error) => format!("cannot use {store}: {error}"),
            Fault::Damaged(why) => {
                format!("{store} is damaged ({why}); restore it from a backup, or move it away to start afresh")
            }
            Fault::Refused(why) => format!("{store} {why}"),
        }
    }
}

pub(super) fn blob<'a>(row: &'a Row, column: usize) -> Result<&'a [u8], Fault> {
    row.get_ref(column)?.as_blob().map_err(|error| Fault::Damaged(error.to_string()))
}

/// Reads a number that cannot be negative. SQLite's integers are signed, and ours never come near their limit.
pub(super) fn count<T: TryFrom<i64>>(row: &Row, column: usize) -> Result<T, Fault> {
    row.get::<_, i64>(column)?.try_into().map_err(|_| Fault::Damaged("a count is out of range".into()))
}
