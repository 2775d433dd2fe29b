//! Makes appends to files atomic. Before a transaction first writes to a file, the journal notes the file's length. A
//! commit replaces the journal, and after a crash the files are cut back to the lengths in it.
//!
//! The journal is JSON lines, and a stored format: first the last marker, and then one line for each file.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::durable::replace_durably;

const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Commit {
    version: u32,
    marker: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct Undo {
    path: OsString,
    /// The device's number can change at a boot, so the time of creation tells a reused inode apart.
    inode: u64,
    created: Option<std::time::SystemTime>,
    length: u64,
}

impl Undo {
    fn is_for(&self, about: &Metadata) -> bool {
        about.is_file() && (about.ino(), about.created().ok()) == (self.inode, self.created)
    }

    /// The file may have been rotated since, and is then looked for in its folder.
    fn apply(&self) -> io::Result<()> {
        let path = Path::new(&self.path);
        let siblings = path.parent().into_iter().flat_map(Path::read_dir).flatten().flatten().map(|entry| entry.path());
        let is_longer = |about: Metadata| self.is_for(&about) && about.len() > self.length;
        let Some(found) =
            [path.into()].into_iter().chain(siblings).find(|path: &PathBuf| path.metadata().is_ok_and(is_longer))
        else {
            return Ok(());
        };
        let file = File::options().write(true).open(found)?;
        file.set_len(self.length)?;
        file.sync_data()
    }
}

pub(super) struct Journal {
    path: PathBuf,
    /// The files that the open transaction has written to.
    noted: Mutex<BTreeSet<(u64, u64)>>,
}

impl Journal {
    pub fn new(path: PathBuf) -> Journal {
        Journal { path, noted: Mutex::default() }
    }

    /// Takes back what the open transaction has written, and returns the last marker.
    pub fn roll_back(&self) -> io::Result<Option<String>> {
        let text = if self.path.try_exists()? { std::fs::read(&self.path)? } else { Vec::new() };
        // A line that a crash has torn was never followed by its write.
        let mut lines = text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let commit = lines.next().map(serde_json::from_slice::<Commit>).transpose()?;
        if commit.as_ref().is_some_and(|commit| commit.version > VERSION) {
            return Err(io::Error::other("its journal is from a newer Headgate"));
        }
        for undo in lines.flat_map(serde_json::from_slice::<Undo>) {
            undo.apply()?;
        }
        let marker = commit.and_then(|commit| commit.marker);
        self.commit(marker.as_deref()).map(|()| marker)
    }

    /// Call this before each append to a file.
    pub fn note(&self, path: &Path, about: &Metadata) -> io::Result<()> {
        if !about.is_file() {
            return Err(io::Error::other("`exactly_once` needs a regular file"));
        } else if !self.noted.lock().insert((about.dev(), about.ino())) {
            return Ok(());
        }
        let undo = Undo {
            path: std::path::absolute(path)?.into(),
            inode: about.ino(),
            created: about.created().ok(),
            length: about.len(),
        };
        let mut journal = File::options().append(true).open(&self.path)?;
        journal.write_all((serde_json::to_string(&undo)? + "\n").as_bytes())?;
        journal.sync_data()
    }

    /// The files must have been synced.
    pub fn commit(&self, marker: Option<&str>) -> io::Result<()> {
        self.noted.lock().clear();
        let commit = Commit { version: VERSION, marker: marker.map(String::from) };
        replace_durably(&self.path, (serde_json::to_string(&commit)? + "\n").as_bytes())
    }
}
