//! This machine's file system.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::UNIX_EPOCH;

use rustix::process::{Resource, getrlimit};

use super::descriptors::Descriptors;
use super::file_system::{FileId, FileKind, FileStat, FileSystem, FolderEntry, Inode, Nanos, OpenFile};

/// All file sources together keep at most half of the process's descriptors open.
pub(super) static DESCRIPTORS: LazyLock<Arc<Descriptors>> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    Descriptors::new(Arc::new(LocalFileSystem), limit / 2)
});

struct LocalFileSystem;

/// A pipe opens without waiting for its writer.
pub(super) fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(path)
}

impl FileSystem for LocalFileSystem {
    fn list(&self, folder: &Path) -> io::Result<Vec<FolderEntry>> {
        let mut entries = Vec::new();
        for entry in folder.read_dir()? {
            let entry = entry?;
            let may_be_folder = entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink());
            entries.push(FolderEntry { name: entry.file_name(), inode_number: entry.ino(), may_be_folder });
        }
        entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(entries)
    }

    fn stat(&self, path: &Path) -> io::Result<FileStat> {
        path.metadata().map(stat_of)
    }

    fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn OpenFile>> {
        Ok(Arc::new(open(path)?))
    }

    fn now(&self) -> Nanos {
        UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as Nanos)
    }
}

impl OpenFile for File {
    fn stat(&self) -> io::Result<FileStat> {
        self.metadata().map(stat_of)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn append_to(&self, buffer: &mut Vec<u8>, offset: u64) -> io::Result<usize> {
        Ok(rustix::io::retry_on_intr(|| rustix::io::pread(self, rustix::buffer::spare_capacity(buffer), offset))?)
    }
}

fn stat_of(metadata: Metadata) -> FileStat {
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let inode = Inode { number: metadata.ino(), born: born.map(|born| born.as_nanos() as u64) };
    FileStat {
        id: FileId { device: metadata.dev(), inode },
        kind: match metadata.file_type() {
            kind if kind.is_file() => FileKind::Regular,
            kind if kind.is_dir() => FileKind::Folder,
            _ => FileKind::Other,
        },
        size: metadata.len(),
        modified: metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec()),
        is_deleted: metadata.nlink() == 0,
    }
}
