//! A store, with the files that belong to it, as they are between two checkpoints.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use super::connection::Store;
use super::fault::Fault;

pub(crate) struct StoreSnapshot {
    path: PathBuf,
    /// Its open transaction keeps showing that moment.
    connection: Connection,
    /// The files of keyed state and of sinks, each with its length. They are open, so their deletion does no harm.
    pub files: Vec<(PathBuf, File, u64)>,
}

fn files_under(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() { files_under(&path, found) } else { found.push(path) }
    }
}

impl Store {
    /// No checkpoint may be written meanwhile. This copies nothing yet.
    pub(crate) fn snapshot(&self) -> Result<StoreSnapshot, String> {
        let path = self.path().ok_or("there is no `data_dir`")?;
        let take = || {
            let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            connection.execute_batch("BEGIN")?;
            connection.prepare("SELECT 1 FROM nodes")?.exists([])?;
            let runs = self.stored_runs.lock();
            let mut paths: Vec<_> = runs.values().flatten().map(|run| self.state_folder.path_of(run.id())).collect();
            let needed = paths.len();
            files_under(&path.with_extension("sinks"), &mut paths);
            let mut files = Vec::new();
            for (place, path) in paths.into_iter().enumerate() {
                match File::open(&path).and_then(|file| Ok((file.metadata()?.len(), file))) {
                    Ok((length, file)) => files.push((path, file, length)),
                    // A sink deletes what it has delivered.
                    Err(error) if place >= needed && error.kind() == std::io::ErrorKind::NotFound => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Ok(StoreSnapshot { path: path.into(), connection, files })
        };
        take().map_err(|fault: Fault| fault.explain(Some(path)))
    }
}

impl StoreSnapshot {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the store to a new file.
    pub fn copy_to(&self, path: &Path) -> Result<(), String> {
        let copy = || {
            let mut target = Connection::open(path)?;
            target.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")?;
            match Backup::new(&self.connection, &mut target)?.step(-1)? {
                StepResult::Done => Ok(()),
                _ => Err(Fault::Refused("is locked".into())),
            }
        };
        copy().map_err(|fault| fault.explain(Some(path)))
    }
}
