//! A model of a file system, in which other programs act between any two calls of the follower.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::file::file_system::{FileId, FileKind, FileStat, FileSystem, FolderEntry, Inode, Nanos, OpenFile};

/// Times are this coarse, so that files often have the same one.
const TICK: Nanos = 4_000_000;

/// One system call of a writer or of a rotation.
pub enum Call {
    Create(PathBuf),
    Append(PathBuf, Vec<u8>),
    Truncate(PathBuf),
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
    /// Gives the first file the modification time of the second.
    CopyTime(PathBuf, PathBuf),
}

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    modified: Nanos,
    is_deleted: bool,
    was_opened: bool,
}

#[derive(Default)]
pub struct State {
    files: Vec<File>,
    names: BTreeMap<PathBuf, usize>,
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub clock: Nanos,
    /// The calls that other programs are about to make.
    pub calls: VecDeque<Call>,
    /// Before each call of the follower, they make more with a chance of this many in 100.
    pub busyness: u8,
}

impl State {
    pub fn paths(&self) -> Vec<PathBuf> {
        self.names.keys().cloned().collect()
    }

    /// Whether the follower has opened a file. Files are numbered as they are created, from 0.
    pub fn was_opened(&self, number: usize) -> bool {
        self.files[number].was_opened
    }

    /// Makes the next call, and returns whether there was one.
    pub fn step(&mut self) -> bool {
        let Some(call) = self.calls.pop_front() else { return false };
        self.clock += TICK * Nanos::from(fastrand::u8(..4) == 0);
        match call {
            Call::Create(path) => {
                self.files.push(File { modified: self.clock, ..File::default() });
                self.bind(path, Some(self.files.len() - 1));
            }
            Call::Append(path, bytes) => self.write(&path).extend(bytes),
            Call::Truncate(path) => self.write(&path).clear(),
            Call::Rename(from, to) => {
                let file = self.names.remove(&from);
                self.bind(to, file);
            }
            Call::Remove(path) => self.bind(path, None),
            Call::CopyTime(to, from) => self.files[self.names[&to]].modified = self.files[self.names[&from]].modified,
        }
        true
    }

    fn write(&mut self, path: &Path) -> &mut Vec<u8> {
        let file = &mut self.files[self.names[path]];
        file.modified = self.clock;
        &mut file.bytes
    }

    fn bind(&mut self, path: PathBuf, file: Option<usize>) {
        if let Some(old) = self.names.remove(&path) {
            self.files[old].is_deleted = true;
        }
        self.names.extend(file.map(|file| (path, file)));
    }

    fn resolve<'a>(&'a self, path: &'a Path) -> &'a Path {
        self.links.get(path).map_or(path, |target| target)
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(self.resolve(path)).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn stat(&self, number: usize) -> FileStat {
        let File { bytes, modified, is_deleted, .. } = &self.files[number];
        let id = FileId { device: 0, inode: Inode { number: number as u64, born: None } };
        FileStat { id, kind: FileKind::Regular, size: bytes.len() as u64, modified: *modified, is_deleted: *is_deleted }
    }
}

#[derive(Clone, Default)]
pub struct Disk(pub Arc<Mutex<State>>);

impl Disk {
    fn enter(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.lock();
        while fastrand::u8(..100) < state.busyness && state.step() {}
        state
    }
}

impl FileSystem for Disk {
    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        let state = self.enter();
        let files = state.names.iter().map(|(path, &number)| (path, number as u64));
        let mut entries = BTreeMap::new();
        for (path, inode_number) in files.chain(state.links.keys().map(|link| (link, u64::MAX))) {
            let Some(name) = path.strip_prefix(folder).ok().and_then(|rest| rest.iter().next()) else { continue };
            let may_be_folder = path.parent() != Some(folder);
            let inode_number = if may_be_folder { u64::MAX } else { inode_number };
            entries.insert(name, FolderEntry { name: name.into(), inode_number, may_be_folder });
        }
        Ok(entries.into_values().collect())
    }

    fn stat(&self, path: &Path) -> io::Result<FileStat> {
        let state = self.enter();
        Ok(state.stat(state.find(path)?))
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.enter().resolve(path).into())
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn OpenFile>> {
        let mut state = self.enter();
        let number = state.find(path)?;
        state.files[number].was_opened = true;
        Ok(Arc::new(Descriptor(self.clone(), number)))
    }

    fn now(&self) -> Nanos {
        self.0.lock().clock
    }
}

struct Descriptor(Disk, usize);

impl OpenFile for Descriptor {
    fn stat(&self) -> io::Result<FileStat> {
        Ok(self.0.enter().stat(self.1))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.0.enter().files[self.1].bytes.get(offset as usize..).unwrap_or_default(), buffer)
    }

    /// Reads are short, so that even a small file makes a backlog.
    fn append_to(&self, buffer: &mut Vec<u8>, offset: u64) -> io::Result<usize> {
        let mut bytes = vec![0; fastrand::usize(1..1_500)];
        let read = self.read_at(&mut bytes, offset)?;
        buffer.extend_from_slice(&bytes[..read]);
        Ok(read)
    }
}
