//! Makes `$ORIGIN` in a library's search path mean the plugin's folder, although the library is loaded from memory.
//!
//! The loader takes `$ORIGIN` from the path that it is given, without following links. So that path is a link in a
//! temporary copy of the plugin's surroundings, which consists of links too.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// `$ORIGIN/../../lib` reaches this far up.
const LEVELS: usize = 2;

pub(crate) fn is_used_by(library: &[u8]) -> bool {
    [&b"$ORIGIN"[..], b"${ORIGIN}"].iter().any(|word| memchr::memmem::find(library, word).is_some())
}

/// A path that leads to `content`, and has the neighbours of `file`. It lasts until the folder is dropped.
pub(crate) fn beside(file: &Path, content: &Path) -> io::Result<(TempDir, PathBuf)> {
    let (temporary, file) = (TempDir::with_prefix("headgate-plugin-")?, file.canonicalize()?);
    let steps: Vec<_> =
        file.ancestors().take(LEVELS + 1).filter_map(|step| step.parent().zip(step.file_name())).collect();
    let mut copy = temporary.path().to_owned();
    for (folder, next) in steps.into_iter().rev() {
        std::fs::create_dir_all(&copy)?;
        // A folder further up may well be closed to the daemon's user.
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten().filter(|it| it.file_name() != next) {
            symlink(entry.path(), copy.join(entry.file_name()))?;
        }
        copy.push(next);
    }
    symlink(content, &copy)?;
    Ok((temporary, copy))
}
