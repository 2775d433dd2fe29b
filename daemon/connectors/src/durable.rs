//! Small files and folders that must outlast a power cut.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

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
