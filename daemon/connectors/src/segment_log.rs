//! An append-only log in a folder of segment files. Its end can be cut off, and its oldest segments deleted.
//!
//! A segment is named after the offset of its first byte, in hexadecimal. It starts with a header, which has no offsets.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

const MAGIC: &[u8] = b"headgate-arc";
/// The version of the segments and of the records in them.
const VERSION: u32 = 1;
const HEADER_SIZE: u64 = 16;
const EXTENSION: &str = ".segment";

#[derive(Clone)]
struct Segment {
    start: u64,
    file: Arc<File>,
}

/// Some neighbouring segments, for another thread to use.
#[derive(Clone)]
pub struct Segments(Vec<Segment>);

impl Segments {
    fn locate(&self, offset: u64) -> io::Result<(&File, u64)> {
        let segment = self.0.iter().rfind(|segment| segment.start <= offset).ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((&segment.file, HEADER_SIZE + offset - segment.start))
    }

    /// The bytes must have been appended in one call.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let (file, place) = self.locate(offset)?;
        file.read_exact_at(bytes, place)
    }

    pub fn overwrite(&self, offset: u64, byte: u8) -> io::Result<()> {
        let (file, place) = self.locate(offset)?;
        file.write_all_at(&[byte], place)
    }

    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|segment| segment.start)
    }
}

/// The segments that have been appended to since the last checkpoint. It has their paths, since it can outlive its run,
/// and a descriptor would then keep the space of a deleted segment in use.
#[derive(Default)]
pub struct Unsynced(Mutex<BTreeSet<PathBuf>>);

impl Unsynced {
    pub fn sync(&self) -> io::Result<()> {
        let paths = std::mem::take(&mut *self.0.lock());
        for path in paths {
            match File::open(path) {
                Ok(file) => file.sync_data()?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

pub struct Log {
    path: PathBuf,
    /// The folder is locked, since a run that was given up as stuck may still be writing.
    folder: File,
    /// Never empty. The last one is appended to.
    segments: Segments,
    end: u64,
    segment_size: u64,
    unsynced: Arc<Unsynced>,
    was_missing: bool,
}

impl Log {
    /// Discards all from `end` on. Another run that has the log gives an error of the kind `WouldBlock`.
    pub fn open(path: &Path, end: u64, segment_size: u64, unsynced: Arc<Unsynced>) -> io::Result<Log> {
        let folder = File::open(path)?;
        // Not every file system has locks.
        if let Err(TryLockError::WouldBlock) = folder.try_lock() {
            return Err(io::Error::new(io::ErrorKind::WouldBlock, "the node's last run is still using it"));
        }
        let segments = find_segments(path)?;
        let was_missing = segments.0.is_empty();
        let mut log = Log { path: path.into(), folder, segments, end, segment_size, unsynced, was_missing };
        while let Some(segment) = log.segments.0.pop_if(|segment| segment.start > end) {
            log.delete(&segment)?;
        }
        match log.segments.0.last() {
            // A crash can tear the header of a segment that has no records yet, so such a segment is made anew.
            Some(last) if last.start < end => last.file.set_len(HEADER_SIZE + end - last.start)?,
            _ => {
                log.segments.0.pop();
                log.create_segment()?;
            }
        }
        Ok(log)
    }

    /// Whether the folder had no segment when the log was opened.
    pub fn was_missing(&self) -> bool {
        self.was_missing
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// The segments that have the bytes from `start` to `end`.
    pub fn segments(&self, start: u64, end: u64) -> Segments {
        let all = &self.segments.0;
        let first = all.partition_point(|segment| segment.start <= start).saturating_sub(1);
        Segments(all[first..].iter().take_while(|segment| segment.start < end).cloned().collect())
    }

    fn last_size(&self) -> u64 {
        self.segments.0.last().map_or(0, |last| self.end - last.start)
    }

    /// After an error the log is as long as it was, and the call can be repeated.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.last_size() >= self.segment_size {
            self.rotate()?;
        }
        let (file, place) = self.segments.locate(self.end)?;
        file.write_all_at(bytes, place)?;
        if let Some(last) = self.segments.0.last() {
            self.unsynced.0.lock().insert(self.path_of(last.start));
        }
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// Makes the next bytes begin a segment.
    pub fn rotate(&mut self) -> io::Result<()> {
        if self.last_size() > 0 { self.create_segment() } else { Ok(()) }
    }

    fn create_segment(&mut self) -> io::Result<()> {
        let path = self.path_of(self.end);
        let file = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        if let Err(error) =
            file.write_all_at(&[MAGIC, &VERSION.to_le_bytes()].concat(), 0).and_then(|()| self.folder.sync_all())
        {
            // Appending goes on in the segment before, and after a restart this file would hide all of that.
            let _ = fs::remove_file(path).and_then(|()| self.folder.sync_all());
            return Err(error);
        }
        self.segments.0.push(Segment { start: self.end, file: Arc::new(file) });
        Ok(())
    }

    /// Deletes the segments that lie wholly before `offset`.
    pub fn delete_before(&mut self, offset: u64) -> io::Result<()> {
        if offset >= self.end {
            // On a full disk this fails, and the older segments must go all the same.
            let _ = self.rotate();
        }
        while self.segments.0.get(1).is_some_and(|second| second.start <= offset) {
            self.delete(&self.segments.0[0])?;
            self.segments.0.remove(0);
        }
        Ok(())
    }

    /// Each deletion is synced, so that a power cut cannot leave a gap between segments.
    fn delete(&self, segment: &Segment) -> io::Result<()> {
        let path = self.path_of(segment.start);
        self.unsynced.0.lock().remove(&path);
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => self.folder.sync_all(),
        }
    }

    fn path_of(&self, start: u64) -> PathBuf {
        self.path.join(format!("{start:016x}{EXTENSION}"))
    }
}

impl Drop for Log {
    /// A child process that is being started shares the descriptor for a moment, so closing it would not be enough.
    fn drop(&mut self) {
        let _ = self.folder.unlock();
    }
}

/// Opens the segments in a folder, and changes nothing.
fn find_segments(folder: &Path) -> io::Result<Segments> {
    let mut segments = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        let digits = path.file_name().and_then(|name| name.to_str()?.strip_suffix(EXTENSION));
        let Some(start) = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()) else { continue };
        let file = File::options().read(true).write(true).open(&path)?;
        let mut header = [0; HEADER_SIZE as usize];
        // Damage to a header does not matter, since each record has checksums.
        if file.read_exact_at(&mut header, 0).is_ok()
            && let [magic @ .., a, b, c, d] = header
            && let version = u32::from_le_bytes([a, b, c, d])
            && magic == MAGIC
            && version > VERSION
        {
            let why = format!("it has format {version}, from a newer Headgate; this one reads up to {VERSION}");
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        segments.push(Segment { start, file: Arc::new(file) });
    }
    segments.sort_by_key(|segment| segment.start);
    Ok(Segments(segments))
}
