//! All that the file source asks of a file system. Tests put a model in its place.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A time since 1970, as files are stamped with it.
pub(super) type Nanos = i64;

pub(super) trait FileSystem: Send + Sync {
    /// The entries of a folder, in the order of their names.
    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>>;

    /// Follows links, as `open` does.
    fn stat(&self, path: &Path) -> io::Result<FileStat>;

    /// The path without links.
    fn real_path(&self, path: &Path) -> io::Result<PathBuf>;

    fn open(&self, path: &Path) -> io::Result<Arc<dyn OpenFile>>;

    fn now(&self) -> Nanos;
}

pub(super) trait OpenFile: Send + Sync {
    fn stat(&self) -> io::Result<FileStat>;

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// Reads into the spare capacity of `buffer`, which saves clearing it first.
    fn append_to(&self, buffer: &mut Vec<u8>, offset: u64) -> io::Result<usize>;
}

#[derive(Clone, PartialEq)]
pub(super) struct FolderEntry {
    pub name: OsString,
    pub inode_number: u64,
    /// The entry is a folder or a link.
    pub may_be_folder: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct FileStat {
    pub id: FileId,
    pub kind: FileKind,
    pub size: u64,
    pub modified: Nanos,
    /// The file has no name left, and lasts only while it is open.
    pub is_deleted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileKind {
    Regular,
    Folder,
    Other,
}

/// Identifies a file while the daemon runs.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(super) struct FileId {
    pub device: u64,
    pub inode: Inode,
}

/// Identifies a file across a reboot, at which device numbers can change. The birth time tells a reused inode apart.
#[derive(Clone, Copy, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub(super) struct Inode {
    pub number: u64,
    pub born: Option<u64>,
}
