//! Lets any number of files be in use with a limited number of descriptors, by closing files and opening them again.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::file_system::{FileId, FileStat, FileSystem, OpenFile};

pub(super) struct Descriptors {
    pub file_system: Arc<dyn FileSystem>,
    max_open: usize,
    open_count: AtomicUsize,
    /// The open files in the order in which they were opened, among some that have been dropped.
    queue: Mutex<VecDeque<Weak<Handle>>>,
}

/// One file, which is opened again on demand. If it was moved or deleted while it was closed, that fails with `NotFound`.
pub(super) struct Handle {
    descriptors: Arc<Descriptors>,
    id: FileId,
    path: Mutex<PathBuf>,
    file: Mutex<Option<Arc<dyn OpenFile>>>,
    has_unread: AtomicBool,
}

impl Descriptors {
    pub fn new(file_system: Arc<dyn FileSystem>, max_open: usize) -> Arc<Descriptors> {
        Arc::new(Descriptors { file_system, max_open, open_count: AtomicUsize::new(0), queue: Mutex::default() })
    }

    pub fn open(self: &Arc<Self>, path: &Path) -> io::Result<(Arc<Handle>, FileStat)> {
        self.make_room();
        let file = self.file_system.open(path)?;
        let stat = file.stat()?;
        let handle = Arc::new(Handle {
            descriptors: self.clone(),
            id: stat.id,
            path: Mutex::new(path.into()),
            file: Mutex::new(None),
            has_unread: AtomicBool::new(true),
        });
        handle.keep(file);
        Ok((handle, stat))
    }

    /// Only a descriptor keeps unread lines from being deleted. So the files that have been read are closed first, and
    /// then the newest, which rotation deletes last.
    fn make_room(&self) {
        let mut queue = self.queue.lock();
        if queue.len() > 2 * self.open_count.load(Relaxed) + 16 {
            queue.retain(|handle| handle.strong_count() > 0);
        }
        while self.open_count.load(Relaxed) >= self.max_open && !queue.is_empty() {
            let is_read =
                |handle: &Weak<Handle>| handle.upgrade().is_none_or(|handle| !handle.has_unread.load(Relaxed));
            let index = queue.iter().position(is_read).unwrap_or(queue.len() - 1);
            if let Some(handle) = queue.remove(index).and_then(|handle| handle.upgrade()) {
                handle.close();
            }
        }
    }
}

impl Handle {
    pub fn file(self: &Arc<Self>) -> io::Result<Arc<dyn OpenFile>> {
        if let Some(file) = self.file.lock().clone() {
            return Ok(file);
        }
        self.descriptors.make_room();
        let file = self.descriptors.file_system.open(&self.path.lock())?;
        if file.stat()?.id != self.id {
            return Err(io::Error::new(io::ErrorKind::NotFound, "another file has taken its name"));
        }
        self.keep(file.clone());
        Ok(file)
    }

    /// Says where the file is now.
    pub fn set_path(&self, path: &Path) {
        *self.path.lock() = path.into();
    }

    pub fn set_has_unread(&self, has_unread: bool) {
        self.has_unread.store(has_unread, Relaxed);
    }

    fn keep(self: &Arc<Self>, file: Arc<dyn OpenFile>) {
        *self.file.lock() = Some(file);
        self.descriptors.open_count.fetch_add(1, Relaxed);
        self.descriptors.queue.lock().push_back(Arc::downgrade(self));
    }

    fn close(&self) {
        if self.file.lock().take().is_some() {
            self.descriptors.open_count.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close();
    }
}
