//! The files of the keyed state that has outgrown memory. A durable store has them in the folder `NAME.state`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use headgate_state::{Disk, RunFile};

pub(super) struct StateFolder {
    path: PathBuf,
    /// The files have no name, and go with the process.
    is_temporary: bool,
}

struct StateFile {
    file: File,
    path: PathBuf,
    is_temporary: bool,
}

fn named(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl StateFolder {
    pub fn beside(store: Option<&Path>) -> StateFolder {
        match store {
            Some(store) => StateFolder { path: store.with_extension("state"), is_temporary: false },
            // /tmp is often in memory.
            None => {
                StateFolder { path: std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()).into(), is_temporary: true }
            }
        }
    }

    pub fn path_of(&self, id: u64) -> PathBuf {
        self.path.join(format!("{id:016x}.run"))
    }

    /// Deletes the files that a crash has left, and that no checkpoint needs.
    pub fn retain(&self, is_needed: impl Fn(u64) -> bool) {
        for entry in self.path.read_dir().into_iter().flatten().flatten().filter(|_| !self.is_temporary) {
            let name = entry.file_name();
            let id = name.to_str().and_then(|name| u64::from_str_radix(name.strip_suffix(".run")?, 16).ok());
            if let Some(id) = id.filter(|&id| !is_needed(id)) {
                self.remove(id);
            }
        }
    }
}

impl Disk for StateFolder {
    fn create(&self) -> io::Result<(u64, Box<dyn RunFile>)> {
        // Ids are random, so that a store from a backup never takes a later file for one of its own.
        let id = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let path = self.path_of(id);
        fs::create_dir_all(&self.path).map_err(named(&self.path))?;
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
        let file = file.map_err(named(&path))?;
        if self.is_temporary {
            fs::remove_file(&path).map_err(named(&path))?;
        }
        Ok((id, Box::new(StateFile { file, path, is_temporary: self.is_temporary })))
    }

    fn open(&self, id: u64) -> io::Result<Box<dyn RunFile>> {
        let path = self.path_of(id);
        let file = File::open(&path).map_err(named(&path))?;
        Ok(Box::new(StateFile { file, path, is_temporary: false }))
    }

    fn remove(&self, id: u64) {
        if !self.is_temporary {
            let _ = fs::remove_file(self.path_of(id));
        }
    }
}

impl RunFile for StateFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).map_err(named(&self.path))
    }

    /// The file's name, and that of a new folder, must last too.
    fn sync(&mut self) -> io::Result<()> {
        for path in self.path.ancestors().take(3).filter(|_| !self.is_temporary) {
            let synced = if path == self.path {
                self.file.sync_all()
            } else {
                File::open(path).and_then(|folder| folder.sync_all())
            };
            synced.map_err(named(path))?;
        }
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        self.file.metadata().map(|about| about.len()).map_err(named(&self.path))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(named(&self.path))
    }

    fn name(&self) -> String {
        self.path.display().to_string()
    }
}
