//! Makes what has been appended outlast a power cut.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// The sink's thread adds files, and the store's thread syncs them before each checkpoint.
use crate::durable;

#[derive(Default)]
pub(super) struct Syncer {
    unsynced: Mutex<Unsynced>,
    /// The kernel reports lost pages once, so the failure is kept and reported to the checkpoint. The lock is held
    /// during a sync, so that a checkpoint waits for one that the sink's own thread has begun.
    failure: Mutex<Option<String>>,
}

#[derive(Default)]
struct Unsynced {
    /// These stay open until they are synced, even if the sink is done with them.
    files: foldhash::HashMap<RawFd, (Arc<File>, PathBuf)>,
    /// A new name outlasts a power cut only once its folder is synced.
    folders: BTreeSet<PathBuf>,
}

impl Syncer {
    /// Call it after each write, and before its events are confirmed. `is_new` has the file's name synced too.
    pub fn add(&self, file: &Arc<File>, path: &Path, is_new: bool) {
        let mut unsynced = self.unsynced.lock();
        unsynced.files.entry(file.as_raw_fd()).or_insert_with(|| (file.clone(), path.into()));
        unsynced.folders.extend(path.parent().filter(|_| is_new).map(Into::into));
    }

    pub fn file_count(&self) -> usize {
        self.unsynced.lock().files.len()
    }

    pub fn sync(&self) -> Result<(), String> {
        let mut failure = self.failure.lock();
        let Unsynced { files, folders } = std::mem::take(&mut *self.unsynced.lock());
        for (file, path) in files.into_values() {
            if let Err(error) = file.sync_data() {
                *failure = Some(format!("cannot write to {}: {error}", path.display()));
            }
        }
        for folder in folders.iter().flat_map(|folder| durable::with_ancestors(folder)).collect::<BTreeSet<_>>() {
            if let Err(error) = durable::sync_folder(&folder) {
                *failure = Some(format!("cannot write to {}: {error}", folder.display()));
            }
        }
        failure.clone().map_or(Ok(()), Err)
    }
}
