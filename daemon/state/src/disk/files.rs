//! Where runs are kept.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

/// Each error names the file.
pub trait Disk: Send + Sync {
    /// An empty file, with an id that no file on this disk has.
    fn create(&self) -> io::Result<(u64, Box<dyn RunFile>)>;

    fn open(&self, id: u64) -> io::Result<Box<dyn RunFile>>;

    fn remove(&self, id: u64);
}

pub trait RunFile: Send + Sync {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Makes the file outlast a power cut.
    fn sync(&mut self) -> io::Result<()>;

    fn size(&self) -> io::Result<u64>;

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// How a message names the file.
    fn name(&self) -> String;
}

/// A model of a disk, for tests and simulations.
#[derive(Default)]
pub struct MemoryDisk {
    pub files: Mutex<BTreeMap<u64, Arc<Mutex<Vec<u8>>>>>,
    /// While the disk is full, no file can be created.
    pub is_full: AtomicBool,
    last_id: AtomicU64,
}

impl Disk for MemoryDisk {
    fn create(&self) -> io::Result<(u64, Box<dyn RunFile>)> {
        if self.is_full.load(Relaxed) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        Ok((id, Box::new(self.files.lock().entry(id).or_default().clone())))
    }

    fn open(&self, id: u64) -> io::Result<Box<dyn RunFile>> {
        Ok(Box::new(self.files.lock().get(&id).ok_or(io::ErrorKind::NotFound)?.clone()))
    }

    fn remove(&self, id: u64) {
        self.files.lock().remove(&id);
    }
}

impl RunFile for Arc<Mutex<Vec<u8>>> {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.lock().extend_from_slice(bytes);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.lock().len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let range = offset as usize..offset as usize + buffer.len();
        buffer.copy_from_slice(self.lock().get(range).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn name(&self) -> String {
        "a file in memory".into()
    }
}
