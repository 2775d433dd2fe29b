//! The `data_dir`, which one daemon holds at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use headgate_connectors::durable::sync_with_ancestors;

const EXTENSION: &str = ".sqlite";

/// The kernel drops the lock however the process ends.
pub struct DataDir {
    _lock: File,
}

impl DataDir {
    pub fn lock(folder: &Path) -> Result<DataDir, String> {
        let unusable = |error| format!("cannot use the data_dir {}: {error}", folder.display());
        DirBuilder::new().recursive(true).mode(0o750).create(folder).map_err(unusable)?;
        sync_with_ancestors(folder).map_err(unusable)?;
        let lock = File::options().create(true).append(true).open(folder.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(DataDir { _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(format!("another daemon is using the data_dir {}", folder.display())),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
        }
    }
}

pub fn file_of(folder: &Path, pipeline: &str) -> PathBuf {
    folder.join(format!("{pipeline}{EXTENSION}"))
}

/// The pipelines that have a store in the folder.
pub fn pipelines_in(folder: &Path) -> Result<Vec<String>, String> {
    let entries = folder.read_dir().map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    let name = |entry: std::fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(EXTENSION)?.to_owned());
    let mut names: Vec<_> = entries.flatten().filter_map(name).collect();
    names.sort();
    Ok(names)
}
