//! A folder as a target.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::target::{Content, MayContinue, Target, interrupted};
use crate::durable::{make_folder, sync_folder};

const BUFFER_SIZE: usize = 256 << 10;

pub struct Folder<'a> {
    pub root: PathBuf,
    pub may_continue: MayContinue<'a>,
}

/// Fails if files could not be made under a path.
pub fn check_writable(root: &Path) -> Result<(), String> {
    let nearest = root.ancestors().find(|path| path.exists()).unwrap_or(root);
    let verdict =
        if nearest.is_dir() { rustix::fs::access(nearest, Access::WRITE_OK) } else { Err(rustix::io::Errno::NOTDIR) };
    verdict.map_err(|error| explain(root, error.into()))
}

fn explain(path: &Path, error: io::Error) -> String {
    format!("cannot write to {}: {error}", path.display())
}

impl Folder<'_> {
    fn write(&self, path: &Path, content: Content) -> io::Result<u64> {
        let file = File::create(path)?;
        let mut out = BufWriter::with_capacity(BUFFER_SIZE, Interruptible(&file, self.may_continue));
        content(&mut out)?;
        out.flush()?;
        file.sync_data()?;
        Ok(file.metadata()?.len())
    }
}

impl Target for Folder<'_> {
    fn has(&self, path: &str) -> Result<Option<bool>, String> {
        let path = self.root.join(path);
        let folder = path.parent().unwrap_or(&self.root);
        match path.symlink_metadata() {
            // The attempt that made the file may have ended before it synced the name.
            Ok(_) => sync_folder(folder).map(|()| Some(true)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(Some(false))
            }
            Err(error) => Err(error),
        }
        .map_err(|error| explain(folder, error))
    }

    fn put(&self, path: &str, content: Content) -> Result<u64, String> {
        let path = self.root.join(path);
        let folder = path.parent().unwrap_or(&self.root);
        // Readers pass over hidden files. Each attempt uses the same name, and so replaces what a crash has left.
        let unfinished = folder.join(format!(".{}.tmp", path.file_name().unwrap_or_default().display()));
        let mut put = || {
            make_folder(folder)?;
            let size = self.write(&unfinished, content)?;
            fs::rename(&unfinished, &path)?;
            sync_folder(folder).map(|()| size)
        };
        put().map_err(|error| {
            let _ = fs::remove_file(&unfinished);
            explain(folder, error)
        })
    }
}

struct Interruptible<'a>(&'a File, MayContinue<'a>);

impl Write for Interruptible<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.1)() { self.0.write(bytes) } else { Err(interrupted()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
