//! The file `history.db`: the history's entries, the configurations that they refer to, and a rollback that holds.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::backup::Progress;
use rusqlite::{Connection, OptionalExtension, Transaction};

use super::fault::{Fault, count};
use super::format::{check_length, write_whole};

pub(crate) const FILE: &str = "history.db";
const FORMAT: i64 = 1;
/// "Hdgh"
const APPLICATION: i64 = 0x4864_6768;
const MAX_ENTRIES: i64 = 10_000;
/// In a full history, the entries that no command has caused give way to others until this many are left.
const MIN_AUTOMATIC_ENTRIES: i64 = 1_000;
const MAX_CONFIGURATIONS: i64 = 100;

const TABLES: &str = "
    CREATE TABLE entries (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        class INTEGER NOT NULL,
        -- The digest of the configuration that ran before.
        configuration TEXT,
        json TEXT NOT NULL
    );
    CREATE INDEX entries_by_class ON entries (class);
    -- The one with the highest rowid runs. If `held_while` is set, it does so while that is the digest of the files.
    CREATE TABLE configurations (digest TEXT NOT NULL UNIQUE, json TEXT NOT NULL, held_while TEXT);";

#[derive(Clone, Copy)]
pub(crate) enum EntryClass {
    Command = 0,
    /// A control input or the clock has caused it.
    Automatic = 1,
    /// It has changed the configuration, and a rollback without a number undoes it.
    Reload = 2,
}

pub(crate) struct SavedConfiguration {
    pub digest: String,
    pub json: String,
    pub held_while: Option<String>,
}

pub(crate) struct HistoryFile {
    /// `None` without a `data_dir`.
    path: Option<PathBuf>,
    /// The file is made at the first write.
    connection: Option<Connection>,
}

fn create_tables(connection: &Connection) -> rusqlite::Result<()> {
    let marks = format!("PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};");
    connection.execute_batch(&format!("BEGIN; {TABLES} {marks} COMMIT;"))
}

fn connect(path: &Path) -> Result<Connection, Fault> {
    check_length(path)?;
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    let number = |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
    match (number("application_id")?, number("user_version")?) {
        (APPLICATION, FORMAT) => Ok(connection),
        (APPLICATION, format) => {
            Err(Fault::Refused(format!("has format {format}, and this version reads up to {FORMAT}; upgrade Headgate")))
        }
        _ => Err(Fault::Refused("belongs to another program".into())),
    }
}

impl HistoryFile {
    pub fn open(data_dir: Option<&Path>) -> Result<HistoryFile, String> {
        let path = data_dir.map(|folder| folder.join(FILE));
        let connection = path.as_deref().filter(|path| path.exists()).map(connect).transpose();
        Ok(HistoryFile { connection: connection.map_err(|fault| fault.explain(path.as_deref()))?, path })
    }

    fn create(&self) -> Result<Connection, Fault> {
        let Some(path) = &self.path else {
            return Ok(Connection::open_in_memory().and_then(|new| create_tables(&new).map(|()| new))?);
        };
        write_whole(path, |temporary| {
            create_tables(&Connection::open(temporary)?)?;
            // A configuration may hold a password that is written out.
            Ok(std::fs::set_permissions(temporary, std::fs::Permissions::from_mode(0o600))?)
        })?;
        connect(path)
    }

    fn read<T: Default>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, String> {
        self.connection.as_ref().map_or(Ok(T::default()), work).map_err(|fault| fault.explain(self.path.as_deref()))
    }

    fn write<T>(&mut self, work: impl FnOnce(&Transaction) -> Result<T, Fault>) -> Result<T, String> {
        let write = || {
            let connection = self.connection.take().map_or_else(|| self.create(), Ok)?;
            let transaction = self.connection.insert(connection).transaction()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        write().map_err(|fault: Fault| fault.explain(self.path.as_deref()))
    }

    /// Adds entries that were made under the configuration which is saved as running, and returns the last one's number.
    pub fn add(&mut self, entries: &[(EntryClass, String)]) -> Result<u64, String> {
        self.write(|transaction| {
            let mut insert = transaction.prepare_cached(
                "INSERT INTO entries (class, configuration, json)
                 VALUES (?, (SELECT digest FROM configurations ORDER BY rowid DESC LIMIT 1), ?)",
            )?;
            let mut last = 0;
            for (class, json) in entries {
                last = insert.insert((*class as i64, json))?;
            }
            let automatic = EntryClass::Automatic as i64;
            let surplus = format!("max(0, (SELECT count(*) FROM entries) - {MAX_ENTRIES})");
            let spare = format!("max(0, (SELECT count(*) FROM entries WHERE class = {automatic}) - {MIN_AUTOMATIC_ENTRIES})");
            transaction.execute_batch(&format!(
                "DELETE FROM entries WHERE number IN
                     (SELECT number FROM entries WHERE class = {automatic} ORDER BY number LIMIT min({surplus}, {spare}));
                 DELETE FROM entries WHERE number IN (SELECT number FROM entries ORDER BY number LIMIT {surplus});"
            ))?;
            Ok(last.cast_unsigned())
        })
    }

    /// Entries with their numbers, newest first.
    pub fn entries(&self, before: Option<u64>, limit: usize) -> Result<Vec<(u64, String)>, String> {
        self.read(|connection| {
            let mut query =
                connection.prepare("SELECT number, json FROM entries WHERE number < ? ORDER BY number DESC LIMIT ?")?;
            let before = before.and_then(|number| i64::try_from(number).ok()).unwrap_or(i64::MAX);
            let (mut rows, mut found) = (query.query((before, limit.min(MAX_ENTRIES as usize) as i64))?, Vec::new());
            while let Some(row) = rows.next()? {
                found.push((count(row, 0)?, row.get(1)?));
            }
            Ok(found)
        })
    }

    pub fn running(&self) -> Result<Option<SavedConfiguration>, String> {
        self.read(|connection| {
            let query = "SELECT digest, json, held_while FROM configurations ORDER BY rowid DESC LIMIT 1";
            let found: Option<(String, String, _)> =
                connection.query_row(query, [], |row| row.try_into()).optional()?;
            Ok(found.map(|(digest, json, held_while)| SavedConfiguration { digest, json, held_while }))
        })
    }

    pub fn set_running(
        &mut self,
        SavedConfiguration { digest, json, held_while }: &SavedConfiguration,
    ) -> Result<(), String> {
        self.write(|transaction| {
            transaction.execute("REPLACE INTO configurations VALUES (?, ?, ?)", (digest, json, held_while))?;
            let trim = "DELETE FROM configurations
                        WHERE rowid NOT IN (SELECT rowid FROM configurations ORDER BY rowid DESC LIMIT ?)";
            Ok(transaction.execute(trim, [MAX_CONFIGURATIONS]).map(drop)?)
        })
    }

    /// That entry's number, or the last reload's, with the configuration from before it if that is still kept.
    pub fn configuration_before(&self, number: Option<u64>) -> Result<Option<(u64, Option<String>)>, String> {
        self.read(|connection| {
            let query =
                "SELECT number, configurations.json FROM entries LEFT JOIN configurations ON configuration = digest
                         WHERE coalesce(number = ?, class = ?) ORDER BY number DESC LIMIT 1";
            let wanted = (number.map(u64::cast_signed), EntryClass::Reload as i64);
            let found: Option<(i64, Option<String>)> =
                connection.query_row(query, wanted, |row| row.try_into()).optional()?;
            Ok(found.map(|(number, json)| (number.cast_unsigned(), json)))
        })
    }

    /// Returns false if there is nothing to copy.
    pub fn copy_to(&self, path: &Path) -> Result<bool, String> {
        self.read(|connection| Ok(connection.backup("main", path, None::<fn(Progress)>).map(|()| true)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn automatic_entries_do_not_push_out_the_others() {
        let mut file = HistoryFile::open(None).unwrap();
        let add =
            |file: &mut HistoryFile, class, json: &str, count| file.add(&vec![(class, json.into()); count]).unwrap();
        let counts = |file: &HistoryFile| {
            let entries = file.entries(None, usize::MAX).unwrap();
            ["set", "knob"].map(|wanted| entries.iter().filter(|(_, json)| json == wanted).count())
        };
        add(&mut file, EntryClass::Command, "set", 5_000);
        assert_eq!(add(&mut file, EntryClass::Automatic, "knob", 20_000), 25_000);
        assert_eq!(counts(&file), [5_000, 5_000]);
        add(&mut file, EntryClass::Command, "set", 4_500);
        assert_eq!(counts(&file), [9_000, 1_000]);
    }
}
