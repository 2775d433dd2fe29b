//! The connection to a store, and its transactions.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use headgate_connectors::durable::sync_folder;
use headgate_model::node::{NodeId, NodeIds};
use headgate_model::plan::Role;
use headgate_state::{Disk, Run};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Transaction};

use super::fault::Fault;
use super::state_folder::StateFolder;
use super::{checksum, format, space};

/// Every method may wait for the disk, or for another thread that does, unless it says otherwise.
pub struct Store {
    /// `None` for a temporary file that only spools.
    file: Option<StoreFile>,
    connection: Mutex<Connection>,
    /// The nodes of the graphs since the last transaction, which the next one adds.
    new_nodes: Mutex<BTreeMap<NodeId, (Role, String)>>,
    pub(super) state_folder: Arc<StateFolder>,
    /// The runs that each node's stored shard names. Holding them keeps their files.
    pub(super) stored_runs: Mutex<BTreeMap<NodeId, Vec<Arc<Run>>>>,
}

struct StoreFile {
    path: PathBuf,
    /// The device and inode that were opened.
    identity: (u64, u64),
}

fn identity(path: &Path) -> std::io::Result<(u64, u64)> {
    path.metadata().map(|file| (file.dev(), file.ino()))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sync {
    /// The transaction, and all before it, outlast a power cut once it has returned.
    Now,
    WithNextCheckpoint,
}

impl Store {
    fn new(path: Option<&Path>, connection: Connection) -> Result<Store, Fault> {
        let file = path.map(|path| identity(path).map(|identity| StoreFile { path: path.into(), identity }));
        let (state_folder, (new_nodes, stored_runs)) = (Arc::new(StateFolder::beside(path)), Default::default());
        Ok(Store { file: file.transpose()?, connection: Mutex::new(connection), new_nodes, state_folder, stored_runs })
    }

    /// Opens or creates a pipeline's store. Without a path, it lasts only as long as the process.
    pub fn open(path: Option<&Path>) -> Result<Store, String> {
        let open = || {
            let connection = match path {
                Some(path) => with_reserve(path, || open_file(path))?,
                None => Connection::open("").and_then(|new| format::create_tables(&new).map(|()| new))?,
            };
            connection.execute_batch("PRAGMA foreign_keys = ON;")?;
            checksum::register(&connection)?;
            Store::new(path, connection)
        };
        open().map_err(|fault| fault.explain(path))
    }

    /// Opens a store for reading only, beside a daemon that may be writing it. `None` if there is none yet.
    pub fn inspect(path: &Path) -> Result<Option<Store>, String> {
        if !path.exists() {
            return Ok(None);
        }
        let store =
            with_reserve(path, || open_read_only(path)).and_then(|(connection, _)| Store::new(Some(path), connection));
        store.map(Some).map_err(|fault| fault.explain(Some(path)))
    }

    /// This never waits.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| file.path.as_path())
    }

    /// Where keyed state goes when it outgrows memory. This never waits.
    pub fn state_folder(&self) -> Arc<dyn Disk> {
        self.state_folder.clone()
    }

    /// Has the next transaction add the new ones among these nodes. This never waits for the disk.
    pub fn register(&self, node_ids: &NodeIds) {
        self.new_nodes.lock().extend(node_ids.ids.iter().map(|(key, &id)| (id, key.clone())));
    }

    /// Fails if a transaction would.
    pub fn check_writable(&self) -> Result<(), String> {
        self.write(Sync::Now, 0, |transaction| Ok(transaction.pragma_update(None, "user_version", format::FORMAT)?))
    }

    /// Empties the log into the store, and gives up the reserve if no events need it.
    pub(super) fn checkpoint_wal(&self) -> Result<(), String> {
        self.read(|connection| {
            if let Some(path) = self.path()
                && !connection.prepare("SELECT 1 FROM spool")?.exists([])?
            {
                space::release_reserve(path);
            }
            Ok(connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()))?)
        })
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, String> {
        self.try_read(work).map_err(|fault| fault.explain(self.path()))
    }

    pub(super) fn try_read<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, Fault> {
        work(&self.connection.lock())
    }

    /// Runs one transaction, which adds `event_bytes` bytes of events.
    pub(super) fn write<T>(
        &self,
        sync: Sync,
        event_bytes: usize,
        work: impl Fn(&Transaction) -> Result<T, Fault>,
    ) -> Result<T, String> {
        self.read(|connection| {
            let Some(file) = &self.file else { return self.transact(connection, sync, &work) };
            // SQLite would go on writing to the deleted file, and no restart would find what it wrote.
            if identity(&file.path).ok() != Some(file.identity) {
                return Err(Fault::Refused("was deleted or replaced while in use; restart the daemon".into()));
            }
            if event_bytes == 0 {
                return with_reserve(&file.path, || self.transact(connection, sync, &work));
            }
            space::check_room(connection, &file.path, event_bytes as u64)?;
            self.transact(connection, sync, &work)
        })
    }

    fn transact<T>(
        &self,
        connection: &Connection,
        sync: Sync,
        work: impl FnOnce(&Transaction) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        connection.pragma_update(None, "synchronous", if sync == Sync::Now { "FULL" } else { "NORMAL" })?;
        let transaction = connection.unchecked_transaction()?;
        let new_nodes = self.new_nodes.lock().clone();
        for (id, (role, name)) in &new_nodes {
            let mut insert =
                transaction.prepare_cached("INSERT OR IGNORE INTO nodes (id, role, name) VALUES (?, ?, ?)")?;
            insert.execute((id, role.to_string(), name))?;
        }
        let result = work(&transaction)?;
        transaction.commit()?;
        self.new_nodes.lock().retain(|id, _| !new_nodes.contains_key(id));
        Ok(result)
    }
}

/// If `work` fails for lack of space, gives up the store's reserve and tries again.
fn with_reserve<T>(path: &Path, work: impl Fn() -> Result<T, Fault>) -> Result<T, Fault> {
    work()
        .or_else(|fault| if fault.may_be_lack_of_space() && space::release_reserve(path) { work() } else { Err(fault) })
}

/// Gives the store's format too.
fn open_read_only(path: &Path) -> Result<(Connection, u32), Fault> {
    format::check_length(path)?;
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    let format = format::recognise(&connection)?;
    Ok((connection, format))
}

/// A crash may have left a checkpoint in the log that was written but not synced. The daemon is about to deliver what that
/// checkpoint covers and to delete what it no longer needs, so a power cut must not take it back.
fn sync_log(path: &Path) -> std::io::Result<()> {
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    match std::fs::File::open(log) {
        Ok(log) => log.sync_data().and_then(|()| path.parent().map_or(Ok(()), sync_folder)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn open_file(path: &Path) -> Result<Connection, Fault> {
    if !path.exists() {
        format::create(path)?;
    }
    // A connection that may write would change a file that is about to be refused.
    let (_, found) = open_read_only(path)?;
    let connection = Connection::open(path)?;
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Fault::Damaged(verdict.replace('\n', " ")));
    }
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 33554432;")?;
    sync_log(path)?;
    if found < format::FORMAT {
        checksum::register(&connection)?;
        format::upgrade(&connection, path, found)?;
    }
    Ok(connection)
}
