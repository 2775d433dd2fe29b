//! Small files and folders that must outlast a power cut.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// After a crash the file has either its old content or the new one.
pub(crate) fn replace_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let unfinished = path.with_extension("new");
    let mut file = File::create(&unfinished)?;
    file.write_all(content)?;
    file.sync_data()?;
    fs::rename(unfinished, path)?;
    path.parent().map_or(Ok(()), sync_folder)
}

/// Makes a folder and the missing ones above it, so that they outlast a power cut.
pub(crate) fn make_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    if missing > 0 {
        fs::create_dir_all(folder)?;
    }
    folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

/// A folder and those above it on its file system. All must be synced for its files to outlast a power cut, since an
/// earlier run may have made any of them and been killed before it synced.
pub(crate) fn with_ancestors(folder: &Path) -> Vec<PathBuf> {
    let device = |path: &Path| path.metadata().map(|about| about.dev()).ok();
    let folder = Path::new(".").join(folder).canonicalize().unwrap_or_else(|_| folder.into());
    let own = device(&folder);
    folder.ancestors().take_while(|path| device(path) == own).map(Into::into).collect()
}

/// Makes the names in a folder, and the path that leads to it, outlast a power cut.
pub fn sync_with_ancestors(folder: &Path) -> io::Result<()> {
    with_ancestors(folder).iter().try_for_each(|folder| sync_folder(folder))
}

/// Makes the names in a folder outlast a power cut.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    // A folder may be writable without being readable, and some file systems cannot sync one.
    match File::open(folder).map(|folder| folder.sync_all()) {
        Ok(Err(error)) if !matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            Err(error)
        }
        _ => Ok(()),
    }
}
