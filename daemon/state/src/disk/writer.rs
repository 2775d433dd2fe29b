//! Writes runs: from a memtable, or from other runs.

use std::io;
use std::ops::Bound;
use std::sync::Arc;

use super::bloom::Bloom;
use super::cursor::Cursor;
use super::files::Disk;
use super::run::{self, OwnedFile, Run};
use crate::key::Key;
use crate::memory::Memtable;
use crate::varint;

/// A lookup reads and checks a whole block, so blocks are small.
const BLOCK_SIZE: usize = 2 << 10;
const WRITE_SIZE: usize = 512 << 10;
/// A memtable is sorted in this many ranges of hashes, so that sorting takes little memory.
const SORTED_RANGES: u64 = 1 << 10;

struct Writer {
    file: OwnedFile,
    /// Whole blocks that have yet to be written, and then the open block.
    buffer: Vec<u8>,
    block_start: usize,
    written: u64,
    index: Vec<u8>,
    bloom: Bloom,
    entries: u64,
    /// The last key of the last whole block.
    last_key: Vec<u8>,
}

impl Writer {
    fn new(disk: &Arc<dyn Disk>, max_entries: usize) -> io::Result<Writer> {
        let (buffer, index, last_key) = Default::default();
        let (file, bloom) = (OwnedFile::create(disk)?, Bloom::for_keys(max_entries));
        Ok(Writer { file, buffer, block_start: 0, written: 0, index, bloom, entries: 0, last_key })
    }

    fn add(&mut self, sortable: &[u8], hash: u64, value: Option<&[u8]>) -> io::Result<()> {
        if self.buffer.len() == self.block_start {
            let common = sortable.iter().zip(&self.last_key).take_while(|(new, old)| new == old).count();
            varint::put_bytes(&mut self.index, &sortable[..sortable.len().min(common + 1)]);
        }
        varint::put_bytes(&mut self.buffer, sortable);
        self.buffer.push(value.is_some().into());
        if let Some(value) = value {
            varint::put_bytes(&mut self.buffer, value);
        }
        self.bloom.add(hash);
        self.entries += 1;
        if self.buffer.len() - self.block_start >= BLOCK_SIZE {
            sortable.clone_into(&mut self.last_key);
            self.end_block();
            if self.buffer.len() >= WRITE_SIZE {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self) {
        self.buffer.extend(crc32fast::hash(&self.buffer[self.block_start..]).to_le_bytes());
        varint::put(&mut self.index, (self.buffer.len() - self.block_start) as u64);
        self.block_start = self.buffer.len();
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.file.append(&self.buffer)?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        self.block_start = 0;
        Ok(())
    }

    fn finish(mut self) -> io::Result<Arc<Run>> {
        if self.buffer.len() > self.block_start {
            self.end_block();
        }
        self.flush()?;
        let Writer { mut file, written, index, bloom, entries, .. } = self;
        let mut footer = [written, written + index.len() as u64, entries].map(u64::to_le_bytes).concat();
        footer.extend(run::checksum([&index, &bloom.0, &footer]).to_le_bytes());
        footer.extend(run::VERSION.to_le_bytes().iter().chain(run::MAGIC));
        for part in [index, bloom.0, footer] {
            file.file.append(&part)?;
        }
        file.file.sync()?;
        Run::read(file).map(Arc::new)
    }
}

pub(crate) fn spill(memtable: &Memtable, seed: u64, disk: &Arc<dyn Disk>) -> io::Result<Arc<Run>> {
    let mut writer = Writer::new(disk, memtable.entries())?;
    let (mut sortable, mut entries) = (Vec::new(), Vec::new());
    let width = u64::MAX / SORTED_RANGES + 1;
    for start in (0..SORTED_RANGES).map(|range| range * width) {
        memtable.scan(&(start..=start + (width - 1)), |key, value| entries.push((key, value)));
        entries.sort_unstable_by_key(|(key, _)| (key.hash, key.table, key.bytes));
        for (key, value) in entries.drain(..) {
            key.write_sortable(&mut sortable);
            writer.add(&sortable, key.hash, value)?;
        }
    }
    for table in memtable.ordered_tables() {
        for (bytes, value) in memtable.range(table, (Bound::Unbounded, Bound::Unbounded)) {
            let key = Key::new(seed, table, bytes);
            key.write_sortable(&mut sortable);
            writer.add(&sortable, key.hash, value)?;
        }
    }
    writer.finish()
}

/// `runs` are in the order of their age, oldest first. Tombstones are needed only if there are runs older than these.
pub(crate) fn merge(
    runs: &[Arc<Run>],
    keeps_tombstones: bool,
    seed: u64,
    disk: &Arc<dyn Disk>,
) -> io::Result<Arc<Run>> {
    let mut writer = Writer::new(disk, runs.iter().map(|run| run.entries() as usize).sum())?;
    let mut cursors: Vec<_> = runs.iter().cloned().map(Cursor::new).collect();
    for cursor in &mut cursors {
        cursor.seek(b"")?;
    }
    let mut written = Vec::new();
    // Of equal keys, `min_by_key` gives the first, which is the newest here.
    while let Some((sortable, value)) = cursors.iter().rev().filter_map(Cursor::entry).min_by_key(|&(key, _)| key) {
        if value.is_some() || keeps_tombstones {
            writer.add(sortable, Key::from_sortable(seed, sortable).map_or(0, |key| key.hash), value)?;
        }
        sortable.clone_into(&mut written);
        for cursor in cursors.iter_mut().filter(|cursor| cursor.entry().is_some_and(|(key, _)| key == written)) {
            cursor.advance()?;
        }
    }
    writer.finish()
}
