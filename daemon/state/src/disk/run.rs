//! A run: an immutable file of entries, sorted by the sortable form of their keys. Numbers are little-endian.
//!
//! | Part | Holds |
//! |---|---|
//! | Blocks | Entries, and then their CRC-32. An entry is its key after a varint length, and then 0 for a tombstone or 1 and the value after a varint length |
//! | Index | For each block, a separator after a varint length, and the block's size as a varint |
//! | Filter | A Bloom filter of the keys' hashes |
//! | Footer | The offsets of the index and the filter and the number of entries (u64), the CRC-32 of all since the blocks, the format's version (u32), and `HdgtRun` |
//!
//! A block's separator is greater than every key before the block, and not greater than its first.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::bloom::{self, Bloom};
use super::files::{Disk, RunFile};
use crate::varint;

pub(super) const VERSION: u32 = 1;
pub(super) const MAGIC: &[u8; 7] = b"HdgtRun";
const FOOTER_SIZE: usize = 3 * 8 + 2 * 4 + MAGIC.len();

/// A file that is deleted when it is dropped, unless a stored checkpoint needs it.
pub(super) struct OwnedFile {
    pub id: u64,
    pub file: Box<dyn RunFile>,
    disk: Arc<dyn Disk>,
    is_stored: AtomicBool,
}

impl OwnedFile {
    pub fn create(disk: &Arc<dyn Disk>) -> io::Result<OwnedFile> {
        let (id, file) = disk.create()?;
        Ok(OwnedFile { id, file, disk: disk.clone(), is_stored: false.into() })
    }
}

impl Drop for OwnedFile {
    fn drop(&mut self) {
        if !self.is_stored.load(Relaxed) {
            self.disk.remove(self.id);
        }
    }
}

pub struct Run {
    file: OwnedFile,
    size: u64,
    entries: u64,
    bloom: Bloom,
    separators: Vec<u8>,
    /// For each block, the end of its separator in `separators` and its own end in the file.
    ends: Vec<(usize, u64)>,
}

impl Run {
    /// Opens a run that a stored checkpoint names.
    pub(crate) fn open(disk: &Arc<dyn Disk>, id: u64) -> io::Result<Run> {
        Run::read(OwnedFile { id, file: disk.open(id)?, disk: disk.clone(), is_stored: true.into() })
    }

    pub(super) fn read(owned: OwnedFile) -> io::Result<Run> {
        let file = &*owned.file;
        let (size, damaged) = (file.size()?, || damaged(file));
        let footer_start = size.checked_sub(FOOTER_SIZE as u64).ok_or_else(damaged)?;
        let footer = read_range(file, footer_start, size)?;
        let number = |at: usize| footer[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        let (index_start, bloom_start, entries) = (number(0), number(8), number(16));
        let (crc, version) = (number(24) as u32, number(28) as u32);
        if !footer.ends_with(MAGIC) || index_start > bloom_start || bloom_start >= footer_start {
            return Err(damaged());
        } else if version > VERSION {
            return Err(io::Error::other(format!("{} is from a newer version of Headgate", file.name())));
        }
        let index = read_range(file, index_start, bloom_start)?;
        let bloom = read_range(file, bloom_start, footer_start)?;
        if checksum([&index, &bloom, &footer[..24]]) != crc || !bloom.len().is_multiple_of(bloom::BLOCK_SIZE) {
            return Err(damaged());
        }
        let (mut rest, mut separators, mut ends, mut end) = (&index[..], Vec::new(), Vec::new(), 0);
        while !rest.is_empty() {
            separators.extend_from_slice(varint::take_bytes(&mut rest).ok_or_else(damaged)?);
            end += varint::take(&mut rest).ok_or_else(damaged)?;
            ends.push((separators.len(), end));
        }
        separators.shrink_to_fit();
        ends.shrink_to_fit();
        Ok(Run { file: owned, size, entries, bloom: Bloom(bloom), separators, ends })
    }

    pub fn id(&self) -> u64 {
        self.file.id
    }

    /// Says whether the store's latest checkpoint may need the file. One that it does not need is deleted with the run.
    pub fn set_stored(&self, is_stored: bool) {
        self.file.is_stored.store(is_stored, Relaxed);
    }

    pub(crate) fn file_size(&self) -> u64 {
        self.size
    }

    /// The memory that the index and the filter take.
    pub(crate) fn memory_size(&self) -> usize {
        self.bloom.0.len() + self.separators.len() + size_of_val(&self.ends[..])
    }

    pub(crate) fn entries(&self) -> u64 {
        self.entries
    }

    #[inline]
    pub(crate) fn may_contain(&self, hash: u64) -> bool {
        self.bloom.may_contain(hash)
    }

    #[inline]
    pub(crate) fn prefetch(&self, hash: u64) {
        self.bloom.prefetch(hash);
    }

    pub(super) fn blocks(&self) -> usize {
        self.ends.len()
    }

    fn starts(&self, block: usize) -> (usize, u64) {
        block.checked_sub(1).map_or((0, 0), |before| self.ends[before])
    }

    /// The only block that can hold this key.
    pub(super) fn block_of(&self, sortable: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.ends.len());
        while high - low > 1 {
            let middle = low.midpoint(high);
            if &self.separators[self.starts(middle).0..self.ends[middle].0] <= sortable {
                low = middle;
            } else {
                high = middle;
            }
        }
        low
    }

    /// Replaces `out` with a block's entries.
    pub(super) fn read_block(&self, block: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let start = self.starts(block).1;
        out.resize((self.ends[block].1 - start) as usize, 0);
        self.file.file.read_at(out, start)?;
        let (entries, crc) = out.split_last_chunk().ok_or_else(|| self.damaged())?;
        if crc32fast::hash(entries) != u32::from_le_bytes(*crc) {
            return Err(self.damaged());
        }
        out.truncate(entries.len());
        Ok(())
    }

    pub(super) fn damaged(&self) -> io::Error {
        damaged(&*self.file.file)
    }
}

pub(super) fn checksum(parts: [&[u8]; 3]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize()
}

fn damaged(file: &dyn RunFile) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{} is damaged", file.name()))
}

fn read_range(file: &dyn RunFile, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_at(&mut bytes, start).map(|()| bytes)
}
