//! One open file: opening and repairing it, and appending to it.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Access;

use super::journal::Journal;
use super::syncer::Syncer;
use super::{frames, repair};
use crate::compression::Compression;
use crate::file::names::tidy;
use headgate_data::codec::{Encoder, Encoding, Framing};
use headgate_model::node::Stats;
use headgate_model::node::stats::node_log;

const MARK_EVERY: u64 = 64 << 20;
const HEAD_SIZE: usize = 64 << 10;

/// What all files of a sink have in common.
#[derive(Clone)]
pub(super) struct FileSettings {
    pub root: Option<PathBuf>,
    pub encoding: Encoding,
    pub compression: Compression,
    /// Set with `delivery: exactly_once`.
    pub journal: Option<Arc<Journal>>,
}

impl FileSettings {
    /// With a `root`, the folders that a `..` passes through must not be made.
    pub fn normalize(&self, path: PathBuf) -> PathBuf {
        if self.root.is_some() { tidy(&path) } else { path }
    }

    /// Fails with `InvalidData` if appending would make the file unreadable.
    pub fn check_format(&self, file: &File) -> io::Result<()> {
        // Raw bytes may start like anything.
        if self.compression == Compression::None && !self.encoding.codec.framing().is_text() {
            return Ok(());
        }
        frames::check_format(file, self.compression)
    }

    /// Fails with `InvalidInput` if a link leads the path out of `root`.
    pub fn check_root(&self, path: &Path) -> io::Result<()> {
        let Some(root) = &self.root else { return Ok(()) };
        std::fs::create_dir_all(root)?;
        let nearest = path.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(root);
        if nearest.exists() && nearest.canonicalize()?.starts_with(root.canonicalize()?) {
            Ok(())
        } else {
            Err(io::Error::new(io::ErrorKind::InvalidInput, "it leads outside `root`"))
        }
    }
}

pub(super) fn explain(path: &Path, error: &io::Error) -> String {
    format!("cannot write to {}: {error}", path.display())
}

/// Whether a file at this path could be written or made.
pub(super) fn check_access(path: &Path) -> io::Result<()> {
    let nearest = path.ancestors().find(|path| path.exists()).unwrap_or(path);
    let verdict = match (nearest == path, nearest.is_dir()) {
        (true, true) => Err(rustix::io::Errno::ISDIR),
        (false, false) => Err(rustix::io::Errno::NOTDIR),
        _ => rustix::fs::access(nearest, Access::WRITE_OK),
    };
    verdict.map_err(Into::into)
}

pub(super) struct Appender<'a> {
    settings: &'a FileSettings,
    path: PathBuf,
    file: Arc<File>,
    identity: (u64, u64),
    is_regular: bool,
    encoder: Encoder,
    /// The length that the file's mark has.
    marked_at: u64,
    /// Nothing has been written since the file was opened.
    is_new: bool,
}

impl Drop for Appender<'_> {
    fn drop(&mut self) {
        repair::mark_closed(&self.file);
    }
}

/// Room for what one append writes.
#[derive(Default)]
pub(super) struct Buffers {
    lines: Vec<Vec<u8>>,
    compressed: Vec<u8>,
}

impl<'a> Appender<'a> {
    pub fn open(path: &Path, settings: &'a FileSettings, stats: &Stats) -> io::Result<Appender<'a>> {
        settings.check_root(path)?;
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        // Opening a pipe for reading too would hide that it has no reader.
        let is_regular = path.metadata().map_or(true, |about| about.is_file());
        let file = File::options().read(is_regular).append(true).create(true).open(path)?;
        let mut head = Vec::new();
        if is_regular {
            let _lock = FileLock::take(&file);
            settings.check_format(&file)?;
            repair_end(&file, path, settings, stats)?;
            if settings.encoding.codec.framing() == Framing::CsvRows {
                head = read_head(&file, settings.compression)?;
            }
            repair::mark_open(&file, file.metadata()?.len());
        }
        let about = file.metadata()?;
        Ok(Appender {
            settings,
            path: path.into(),
            file: Arc::new(file),
            identity: (about.dev(), about.ino()),
            is_regular,
            encoder: Encoder::resume(&settings.encoding, &head),
            marked_at: about.len(),
            is_new: true,
        })
    }

    /// Whether the file has been moved away or deleted.
    pub fn is_moved(&self) -> bool {
        !self.path.metadata().is_ok_and(|about| (about.dev(), about.ino()) == self.identity)
    }

    /// Appends the lines of `count` parts, all or none. `encode` gives those of the part with this number, and may write
    /// them to the buffer that it is handed. The parts are compressed at the same time.
    pub fn append<'b>(
        &mut self,
        Buffers { lines, compressed }: &'b mut Buffers,
        syncer: &Syncer,
        count: usize,
        mut encode: impl FnMut(usize, &mut Encoder, &'b mut Vec<u8>) -> &'b [u8],
    ) -> io::Result<()> {
        let mut file = &*self.file;
        let _lock = self.is_regular.then(|| FileLock::take(file));
        let about = file.metadata()?;
        if let Some(journal) = &self.settings.journal {
            journal.note(&self.path, &about)?;
        }
        let length = about.len();
        if length == 0 && self.is_regular {
            self.encoder = Encoder::new(&self.settings.encoding);
        }
        // A repair reads from the mark on, so the mark follows the file's growth and its truncation.
        if self.is_regular && !(self.marked_at..self.marked_at + MARK_EVERY).contains(&length) {
            repair::mark_open(file, length);
            self.marked_at = length;
        }
        lines.resize_with(count.max(lines.len()), Vec::new);
        let parts = lines[..count].iter_mut().enumerate().map(|(part, lines)| encode(part, &mut self.encoder, lines));
        let mut parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
        if self.settings.compression != Compression::None {
            compressed.clear();
            self.settings.compression.compress_each(&parts, compressed)?;
            parts = vec![compressed];
        }
        if let Err(error) = parts.iter().try_for_each(|part| file.write_all(part)) {
            // All the lines will be written again, so the part that fitted on a full disk must go.
            if self.is_regular {
                let _ = file.set_len(length);
            }
            return Err(error);
        }
        if self.is_regular {
            syncer.add(&self.file, &self.path, std::mem::take(&mut self.is_new));
        }
        Ok(())
    }
}

fn repair_end(file: &File, path: &Path, settings: &FileSettings, stats: &Stats) -> io::Result<()> {
    if settings.compression == Compression::None {
        let cut = repair::cut_torn_record(file, settings.encoding.codec.framing())?;
        if cut > 0 {
            node_log!(warn, stats, "removed an incomplete last line of {cut} bytes from {}", path.display());
        }
        return Ok(());
    }
    // Without the mark, the torn part may be another program's, whose lines will not come again.
    let mut copy = path.as_os_str().to_owned();
    copy.push(".torn");
    let copy = Some(Path::new(&copy)).filter(|_| !repair::is_marked(file));
    let cut = frames::cut_torn_frame(file, settings.compression, copy)?;
    if cut > 0 {
        let kept = copy.map(|copy| format!(", and kept it in {}", copy.display())).unwrap_or_default();
        node_log!(
            warn,
            stats,
            "removed an incomplete last compressed frame of {cut} bytes from \
            {}{kept}",
            path.display()
        );
    }
    Ok(())
}

fn read_head(file: &File, compression: Compression) -> io::Result<Vec<u8>> {
    if compression != Compression::None {
        return frames::read_head(file, compression, HEAD_SIZE);
    }
    let mut head = vec![0; HEAD_SIZE];
    let length = file.read_at(&mut head, 0)?;
    head.truncate(length);
    Ok(head)
}

/// A file lock. It keeps sinks that share a file from taking each other's unfinished append for a torn line.
struct FileLock<'a>(&'a File);

impl FileLock<'_> {
    fn take(file: &File) -> FileLock<'_> {
        // Not every file system has locks, and a single writer needs none.
        let _ = file.lock();
        FileLock(file)
    }
}

impl Drop for FileLock<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
