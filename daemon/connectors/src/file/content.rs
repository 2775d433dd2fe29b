//! The content of one file, unpacked.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::descriptors::{Descriptors, Handle};
use super::file_system::{FileKind, FileStat, OpenFile};
use super::position::{FilePosition, Fingerprint, HEAD, TAIL};
use headgate_data::codec::{Decoding, Packing, unpack};

const BLOCK: usize = 64 << 10;

pub(super) struct Content {
    pub path: PathBuf,
    pub real_path: PathBuf,
    pub handle: Arc<Handle>,
    /// As it was last seen.
    pub stat: FileStat,
    pub packing: Packing,
    /// The first unpacked bytes, up to [`HEAD`]. They tell this content from what a truncation puts in its place.
    pub head: Vec<u8>,
    /// The first bytes on disk, if those are packed.
    packed_head: Vec<u8>,
    pub decoding: Arc<Decoding>,
}

impl Content {
    /// `real_path` is where `path` leads.
    pub fn open(
        descriptors: &Arc<Descriptors>,
        path: &Path,
        real_path: PathBuf,
        decoding: Arc<Decoding>,
    ) -> io::Result<Content> {
        let (handle, stat) = descriptors.open(&real_path)?;
        if stat.kind != FileKind::Regular {
            return Err(not_regular());
        }
        let head = read_range(&*handle.file()?, 0, HEAD)?;
        let packing = Packing::of(&head, &decoding);
        let mut content =
            Content { path: path.into(), real_path, handle, stat, packing, head, packed_head: Vec::new(), decoding };
        if packing != Packing::None {
            content.packed_head = std::mem::take(&mut content.head);
            content.head = content.before(HEAD as u64, HEAD);
        } else if content.may_be_preallocated() && content.head.ends_with(&[0]) {
            // The head is read again, since a writer may have filled it while the data behind it was sought.
            let has_data_behind = content.next_data(HEAD as u64)?.is_some();
            content.head = read_range(&*content.handle.file()?, 0, HEAD)?;
            if !has_data_behind {
                content.head.truncate(without_trailing_zeros(&content.head));
            }
        }
        Ok(content)
    }

    /// Whether zeros at the file's end are space that its writer has yet to fill.
    pub fn may_be_preallocated(&self) -> bool {
        self.packing == Packing::None && self.decoding.codec.framing().is_text()
    }

    /// Whether the file had no content when it was opened.
    pub fn is_blank(&self) -> bool {
        self.head.is_empty()
    }

    /// Whether the file still starts as it did. A blank file must still be blank.
    pub fn has_same_head(&self) -> bool {
        let check = || -> io::Result<bool> {
            let file = self.handle.file()?;
            Ok(match self.packing {
                Packing::None if self.is_blank() && self.may_be_preallocated() => self.next_data(0)?.is_none(),
                Packing::None if !self.is_blank() => holds(&*file, 0, &self.head)?,
                _ if self.is_blank() => {
                    read_range(&*file, 0, HEAD)? == self.packed_head && self.before(1, 1).is_empty()
                }
                _ => holds(&*file, 0, &self.packed_head)?,
            })
        };
        // Any other error says nothing about the content, and shows when the file is read.
        check().unwrap_or_else(|error| error.kind() != io::ErrorKind::NotFound)
    }

    /// The offset of the first byte on disk, from `offset` on, that is not zero.
    pub fn next_data(&self, mut offset: u64) -> io::Result<Option<u64>> {
        let file = self.handle.file()?;
        loop {
            let block = read_range(&*file, offset, BLOCK)?;
            if without_trailing_zeros(&block) > 0 {
                return Ok(block.iter().position(|&byte| byte != 0).map(|at| offset + at as u64));
            } else if block.is_empty() {
                return Ok(None);
            }
            offset += block.len() as u64;
        }
    }

    /// The unpacked content of a packed file, from `offset` on. A read fails with `NotFound` if the file is rewritten.
    pub fn stream(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let head = self.packed_head.clone();
        let mut stream =
            unpack(Cursor { handle: self.handle.clone(), offset: 0, head, tail: Vec::new() }, &self.decoding)?;
        io::copy(&mut stream.by_ref().take(offset), &mut io::sink())?;
        Ok(stream)
    }

    /// The unpacked bytes before `end`, up to `limit` of them. Fewer come back if the content ends earlier.
    pub fn before(&self, end: u64, limit: usize) -> Vec<u8> {
        let start = end.saturating_sub(limit as u64);
        if self.packing == Packing::None {
            let file = self.handle.file();
            return file.and_then(|file| read_range(&*file, start, (end - start) as usize)).unwrap_or_default();
        }
        let mut bytes = Vec::new();
        let _ = self.stream(start).and_then(|stream| stream.take(end - start).read_to_end(&mut bytes));
        bytes
    }

    /// The unpacked length, as far as it can be read, and without space that has yet to be filled.
    pub fn length(&self) -> u64 {
        if self.packing == Packing::None {
            let mut length = self.handle.file().and_then(|file| file.stat()).map_or(0, |stat| stat.size);
            while length > 0 && self.may_be_preallocated() {
                let data = without_trailing_zeros(&self.before(length, BLOCK));
                length = length.saturating_sub(BLOCK as u64) + data as u64;
                if data > 0 {
                    break;
                }
            }
            return length;
        }
        let mut length = 0;
        let mut block = vec![0; BLOCK];
        if let Ok(mut stream) = self.stream(0) {
            while let Ok(read @ 1..) = stream.read(&mut block) {
                length += read as u64;
            }
        }
        length
    }

    pub fn starts_like(&self, position: &FilePosition) -> bool {
        self.head.get(..position.head_length()).is_some_and(|head| head.is_empty() || xxh3_64(head) == position.head)
    }

    fn has(&self, fingerprint: Fingerprint) -> bool {
        fingerprint.end == 0 || xxh3_64(&self.before(fingerprint.end, TAIL)) == fingerprint.hash
    }

    /// Whether the file holds everything that was read up to `position`.
    pub fn continues(&self, position: &FilePosition) -> bool {
        let is_unchanged_archive = self.stat.id.inode == position.inode && position.packed_size == Some(self.stat.size);
        self.starts_like(position) && (is_unchanged_archive || self.has(position.read))
    }
}

pub(super) fn not_regular() -> io::Error {
    io::Error::other("only regular files can be followed")
}

/// The length of `bytes` without the zeros at their end.
pub(super) fn without_trailing_zeros(bytes: &[u8]) -> usize {
    const ZEROS: [u8; 256] = [0; 256];
    let blocks = bytes.rchunks_exact(ZEROS.len()).take_while(|block| *block == ZEROS).count();
    bytes[..bytes.len() - blocks * ZEROS.len()].iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}

fn read_range(file: &dyn OpenFile, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let mut filled = 0;
    while filled < length {
        match file.read_at(&mut bytes[filled..], offset + filled as u64)? {
            0 => break,
            read => filled += read,
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}

/// Whether the file has these bytes at this offset.
pub(super) fn holds(file: &dyn OpenFile, offset: u64, bytes: &[u8]) -> io::Result<bool> {
    Ok(read_range(file, offset, bytes.len())? == bytes)
}

/// Keeps the last [`TAIL`] bytes of all that is added.
pub(super) fn extend_tail(tail: &mut Vec<u8>, new: &[u8]) {
    tail.extend_from_slice(&new[new.len().saturating_sub(TAIL)..]);
    tail.drain(..tail.len().saturating_sub(TAIL));
}

/// Reads the bytes on disk in order, and checks after each read that they still follow those before.
struct Cursor {
    handle: Arc<Handle>,
    offset: u64,
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let file = self.handle.file()?;
        let read = file.read_at(buffer, self.offset)?;
        if !holds(&*file, 0, &self.head)? || !holds(&*file, self.offset - self.tail.len() as u64, &self.tail)? {
            return Err(io::Error::new(io::ErrorKind::NotFound, "it was truncated or rewritten"));
        }
        extend_tail(&mut self.tail, &buffer[..read]);
        self.offset += read as u64;
        Ok(read)
    }
}
