//! Reads a file in large blocks, since each read of an object in S3 is a request.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::Result;
use parquet::file::reader::{ChunkReader, Length};

use super::guard::{invalid, unsupported};
use super::thrift;

/// DuckDB, which writes the largest pages, ends one at 100 MB.
const MAX_PAGE_SIZE: u64 = 256 << 20;

/// A file that does not change.
pub(crate) trait RangeReader: Send + Sync {
    fn size(&self) -> u64;

    /// All bytes of a range that is not empty and lies within the file.
    fn read(&self, range: Range<u64>) -> io::Result<Bytes>;
}

/// A part of a file, of which the block that was read last is kept. Clones share that block.
#[derive(Clone)]
pub(super) struct Window {
    file: Arc<dyn RangeReader>,
    end: u64,
    block_size: u64,
    block: Arc<Mutex<(u64, Bytes)>>,
}

impl Window {
    pub fn new(file: Arc<dyn RangeReader>, block_size: u64) -> Window {
        Window { end: file.size(), file, block_size, block: Arc::default() }
    }

    /// A window with blocks of its own, which starts with this one's.
    pub fn part(&self, end: u64, block_size: u64) -> Window {
        let block = Arc::new(Mutex::new(self.block.lock().clone()));
        Window { file: self.file.clone(), end: end.min(self.end), block_size, block }
    }

    pub fn bytes(&self, start: u64, length: u64) -> Result<Bytes> {
        let end = start.checked_add(length).filter(|&end| end <= self.end);
        let end = end.ok_or_else(|| invalid("it refers to bytes that it does not have"))?;
        if length == 0 {
            return Ok(Bytes::new());
        }
        let (offset, block) = &mut *self.block.lock();
        if start < *offset || end > *offset + block.len() as u64 {
            *block = self.file.read(start..end.max(start + self.block_size).min(self.end))?;
            *offset = start;
        }
        Ok(block.slice((start - *offset) as usize..(end - *offset) as usize))
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.end
    }
}

impl ChunkReader for Window {
    type T = HeaderReader;

    /// A reader of pages that never peeks or skips calls this only at the start of a page's header.
    fn get_read(&self, start: u64) -> Result<HeaderReader> {
        let header = self.bytes(start, self.end.saturating_sub(start).min(32))?;
        match thrift::page_size(&header) {
            Some(..=MAX_PAGE_SIZE) => Ok(HeaderReader { window: self.clone(), offset: start }),
            Some(_) => Err(unsupported(format!("a page unpacks to more than {} MiB", MAX_PAGE_SIZE >> 20))),
            None => Err(invalid("a page has no valid header")),
        }
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        if length as u64 > MAX_PAGE_SIZE {
            return Err(unsupported(format!("a page is larger than {} MiB", MAX_PAGE_SIZE >> 20)));
        }
        self.bytes(start, length as u64)
    }
}

pub(super) struct HeaderReader {
    window: Window,
    offset: u64,
}

impl Read for HeaderReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.window.end.saturating_sub(self.offset).min(out.len() as u64);
        let bytes = self.window.bytes(self.offset, length).map_err(io::Error::other)?;
        out[..bytes.len()].copy_from_slice(&bytes);
        self.offset += length;
        Ok(bytes.len())
    }
}
