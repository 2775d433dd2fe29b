//! The folders in which a pipeline's sinks keep files of their own.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use headgate_model::node::NodeId;
use parking_lot::Mutex;

const TEMPORARY_PREFIX: &str = "headgate-sinks-";

pub(super) struct SinkFolders {
    /// The folder beside the store. `None` without a `data_dir`.
    durable: Option<PathBuf>,
    /// The folder that takes its place, with the lock which shows that its process is alive.
    temporary: Mutex<Option<(PathBuf, File)>>,
}

impl SinkFolders {
    pub fn new(store: Option<&Path>) -> SinkFolders {
        SinkFolders { durable: store.map(|store| store.with_extension("sinks")), temporary: Mutex::default() }
    }

    /// Makes a node's folder unless it exists.
    pub fn make(&self, node: NodeId) -> Result<PathBuf, String> {
        let root = self.root()?;
        let folder = root.join(node.to_string());
        let make = || {
            DirBuilder::new().recursive(true).mode(0o750).create(&folder)?;
            if self.durable.is_some() {
                for parent in folder.ancestors().skip(1).take(2) {
                    headgate_connectors::durable::sync_folder(parent)?;
                }
            }
            Ok(())
        };
        make().map_err(|error: io::Error| format!("cannot make {}: {error}", folder.display()))?;
        Ok(folder)
    }

    fn root(&self) -> Result<PathBuf, String> {
        if let Some(root) = &self.durable {
            return Ok(root.clone());
        }
        let (mut temporary, parent) = (self.temporary.lock(), std::env::temp_dir());
        let made = temporary.take().map_or_else(|| make_temporary(&parent), Ok);
        let made = made.map_err(|error| format!("cannot make a folder in {}: {error}", parent.display()))?;
        Ok(temporary.insert(made).0.clone())
    }

    /// Deletes the folder of a node that the store no longer knows. A failure costs only space.
    pub fn remove(&self, node: NodeId) {
        if let Some(root) = &self.durable {
            let _ = fs::remove_dir_all(root.join(node.to_string()));
        }
    }

    pub fn remove_temporary(&self) {
        if let Some((root, _lock)) = self.temporary.lock().take() {
            let _ = fs::remove_dir_all(root);
        }
    }
}

/// Makes a locked folder, and deletes those of the same user that killed daemons have left.
fn make_temporary(parent: &Path) -> io::Result<(PathBuf, File)> {
    let name = format!("{TEMPORARY_PREFIX}{:016x}", RandomState::new().hash_one(std::process::id()));
    // The folder gets its name only once it is locked, so that no other daemon takes it for a leftover.
    let (unlocked, root) = (parent.join(format!(".{name}")), parent.join(name));
    DirBuilder::new().mode(0o700).create(&unlocked)?;
    let lock = File::open(&unlocked)?;
    lock.lock()?;
    fs::rename(unlocked, &root)?;
    let user = lock.metadata()?.uid();
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX)
            && entry.metadata().is_ok_and(|about| about.is_dir() && about.uid() == user)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok((root, lock))
}
