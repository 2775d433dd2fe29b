//! An open file, and what it is recognised by later: its inode and its content.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use headgate_data::codec::{Codec, FramePosition, is_packed, unpack};

pub(super) const HEAD: usize = 1_024;
pub(super) const TAIL: usize = 256;

/// What has been read of one file. It is a source's position, so its serde form is part of the store's format.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct FilePosition {
    pub path: String,
    /// Where the path leads, if it goes through a link.
    pub real_path: Option<String>,
    /// The file's modification time when it was opened, in nanoseconds.
    pub modified: Option<i64>,
    pub inode: Inode,
    /// The hash of the first bytes, up to [`HEAD`] of those read. All offsets count bytes after unpacking.
    pub head: u64,
    pub read: Fingerprint,
    #[serde(rename = "bookmark")]
    pub frame_position: FramePosition,
    /// The size on disk of a packed file that has been read to its end.
    pub packed_size: Option<u64>,
    /// The file is gone or was truncated. A copy of it may still turn up.
    pub retired: bool,
    /// Earlier ends of reads, by which a copy that is shorter than what was read is recognised.
    #[serde(skip)]
    pub trail: Vec<Fingerprint>,
    #[serde(skip)]
    pub first_bytes: Vec<u8>,
}

impl FilePosition {
    pub fn names(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(&self.path).chain(&self.real_path).map(Path::new)
    }
}

/// An offset, and the hash of up to [`TAIL`] bytes before it.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Fingerprint {
    pub end: u64,
    pub hash: u64,
}

/// Device numbers can change at a reboot, so they are left out. The birth time tells a reused inode apart.
#[derive(Clone, Copy, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub(super) struct Inode {
    number: u64,
    born: Option<u64>,
}

impl Inode {
    pub fn of(about: &Metadata) -> Inode {
        let born = about.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Inode { number: about.ino(), born: born.map(|born| born.as_nanos() as u64) }
    }
}

/// The device and inode numbers, which identify a file while the daemon runs.
pub(super) type FileId = (u64, u64);

pub(super) fn file_id(about: &Metadata) -> FileId {
    (about.dev(), about.ino())
}

pub(super) struct Content {
    pub path: PathBuf,
    pub real_path: PathBuf,
    pub file: Arc<File>,
    pub about: Metadata,
    codec: Codec,
}

/// Reads from an offset of its own, so that several can share a descriptor.
struct Cursor(Arc<File>, u64);

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read_at(buffer, self.1)?;
        self.1 += read as u64;
        Ok(read)
    }
}

impl Content {
    /// `real` is where `path` leads. A pipe opens without waiting for its writer.
    pub fn open(path: &Path, real: &Path, codec: Codec) -> io::Result<Content> {
        let file = File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(real)?;
        Ok(Content {
            path: path.into(),
            real_path: real.canonicalize().unwrap_or_else(|_| real.into()),
            about: file.metadata()?,
            file: Arc::new(file),
            codec,
        })
    }

    pub fn inode(&self) -> Inode {
        Inode::of(&self.about)
    }

    pub fn modified(&self) -> i64 {
        self.about.mtime().saturating_mul(1_000_000_000).saturating_add(self.about.mtime_nsec())
    }

    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|about| about.nlink() == 0)
    }

    pub fn magic(&self) -> Vec<u8> {
        let mut magic = Vec::new();
        let _ = Cursor(self.file.clone(), 0).take(4).read_to_end(&mut magic);
        magic
    }

    pub fn is_packed(&self) -> bool {
        is_packed(&self.magic())
    }

    /// The unpacked content from `offset` on.
    pub fn stream(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        if !self.is_packed() {
            return Ok(Box::new(Cursor(self.file.clone(), offset)));
        }
        let mut stream = unpack(Cursor(self.file.clone(), 0), self.codec)?;
        io::copy(&mut stream.by_ref().take(offset), &mut io::sink())?;
        Ok(stream)
    }

    /// The unpacked bytes before `end`, up to `limit` of them. Fewer come back if the content ends earlier.
    pub fn before(&self, end: u64, limit: usize) -> Vec<u8> {
        let start = end.saturating_sub(limit as u64);
        let mut bytes = Vec::with_capacity(limit);
        let _ = self.stream(start).and_then(|stream| stream.take(end - start).read_to_end(&mut bytes));
        bytes
    }

    /// The unpacked length, as far as it can be read.
    pub fn length(&self) -> u64 {
        if !self.is_packed() {
            return self.file.metadata().map_or(0, |about| about.len());
        }
        let mut length = 0;
        let mut block = vec![0; 64 << 10];
        if let Ok(mut stream) = self.stream(0) {
            while let Ok(read @ 1..) = stream.read(&mut block) {
                length += read as u64;
            }
        }
        length
    }

    pub fn starts_like(&self, position: &FilePosition) -> bool {
        xxh3_64(&self.before(position.read.end.min(HEAD as u64), HEAD)) == position.head
    }

    pub fn has(&self, fingerprint: Fingerprint) -> bool {
        xxh3_64(&self.before(fingerprint.end, TAIL)) == fingerprint.hash
    }

    /// Whether the file still holds everything that was read up to `position`.
    pub fn continues(&self, position: &FilePosition) -> bool {
        let is_unchanged_archive = self.inode() == position.inode && position.packed_size == Some(self.about.len());
        position.read.end == 0 || (self.starts_like(position) && (is_unchanged_archive || self.has(position.read)))
    }
}
