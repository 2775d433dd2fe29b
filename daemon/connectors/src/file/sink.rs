//! Appends to a file, and reopens a path that was moved away.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::Access;
use schemars::JsonSchema;
use serde::Deserialize;

use super::names::tidy;
use super::repair;
use headgate_data::codec::{Encoder, Encoding};
use headgate_data::event::Batch;
use headgate_model::node::stats::node_log;
use headgate_model::node::{
    Ack, ConnectorError, Context, EncodingOptions, FilePath, Invalid, Options, Runnable, Sink, SinkContext, Stats,
};

const MARK_EVERY: u64 = 64 << 20;
const HEAD_SIZE: usize = 64 << 10;

/// Appends events to a file.
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    /// Missing folders are made.
    path: FilePath,
    /// A folder that `path` must stay inside, for when it comes from a variable.
    #[schemars(extend("x-fixed" = true))]
    root: Option<FilePath>,
    #[serde(flatten)]
    encoding: EncodingOptions,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let path = context.path(&self.path);
        let encoding = self.encoding.build()?;
        let root = self.root.map(|root| context.path(&root));
        if root.as_ref().is_some_and(|root| !tidy(&path).starts_with(tidy(root))) {
            return Err(Invalid::new("path", format!("`{}` is outside `root`", self.path.0)));
        }
        // Otherwise the folders that a `..` passes through would be made.
        let path = if root.is_some() { tidy(&path) } else { path };
        Ok(Runnable::Sink(Arc::new(FileSink {
            path,
            root,
            encoding,
            unsynced: Mutex::default(),
            syncing: Mutex::default(),
        })))
    }
}

struct FileSink {
    path: PathBuf,
    root: Option<PathBuf>,
    encoding: Encoding,
    /// The file that has been written to since the last sync.
    unsynced: Mutex<Option<Arc<File>>>,
    /// Held during a sync, so that a checkpoint waits for one that the sink's own thread has begun.
    syncing: Mutex<Syncing>,
}

#[derive(Default)]
struct Syncing {
    /// The file's name may be new, and outlasts a power cut only once its folder is synced.
    has_opened: bool,
    /// The kernel reports lost pages once, so the failure is kept and reported to the checkpoint.
    failure: Option<String>,
}

struct Opened {
    file: Arc<File>,
    identity: (u64, u64),
    is_regular: bool,
    encoder: Encoder,
    /// The length that the file's mark has.
    marked_at: u64,
}

impl Drop for Opened {
    fn drop(&mut self) {
        repair::mark_closed(&self.file);
    }
}

impl FileSink {
    fn open(&self, stats: &Stats) -> io::Result<Opened> {
        let _ = self.sync();
        self.syncing.lock().has_opened = true;
        if let Some(root) = &self.root {
            std::fs::create_dir_all(root)?;
            let nearest = self.path.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(root);
            if !nearest.canonicalize()?.starts_with(root.canonicalize()?) {
                return Err(io::Error::other("it leads outside `root`"));
            }
        }
        if let Some(folder) = self.path.parent() {
            std::fs::create_dir_all(folder)?;
        }
        // Opening a pipe for reading too would hide that it has no reader.
        let is_regular = self.path.metadata().map_or(true, |about| about.is_file());
        let file = File::options().read(is_regular).append(true).create(true).open(&self.path)?;
        let mut head = Vec::new();
        if is_regular {
            let _lock = FileLock::take(&file);
            let cut = repair::cut_torn_record(&file, self.encoding.codec.framing())?;
            if cut > 0 {
                node_log!(warn, stats, "cut a torn last line of {cut} bytes off {}", self.path.display());
            }
            head.resize(HEAD_SIZE, 0);
            let length = file.read_at(&mut head, 0)?;
            head.truncate(length);
            repair::mark_open(&file, file.metadata()?.len());
        }
        let about = file.metadata()?;
        let encoder = Encoder::resume(&self.encoding, &head);
        Ok(Opened {
            file: Arc::new(file),
            identity: (about.dev(), about.ino()),
            is_regular,
            encoder,
            marked_at: about.len(),
        })
    }

    fn append(&self, opened: &mut Opened, batch: &Batch, buffer: &mut Vec<u8>) -> io::Result<Ack> {
        let mut file = &*opened.file;
        let mut refused = Vec::new();
        let _lock = opened.is_regular.then(|| FileLock::take(file));
        let length = file.metadata()?.len();
        if length == 0 && opened.is_regular {
            opened.encoder = Encoder::new(&self.encoding);
        }
        // A repair reads from the mark on, so the mark follows the file's growth and its truncation.
        if opened.is_regular && !(opened.marked_at..opened.marked_at + MARK_EVERY).contains(&length) {
            repair::mark_open(file, length);
            opened.marked_at = length;
        }
        let lines = opened.encoder.lines(batch, buffer, |row, why| refused.push((row, why)));
        if let Err(error) = file.write_all(lines) {
            // The whole batch will be written again, so the part that fitted on a full disk must go.
            if opened.is_regular {
                let _ = file.set_len(length);
            }
            return Err(error);
        }
        *self.unsynced.lock() = opened.is_regular.then(|| opened.file.clone());
        Ok(Ack { events: batch.len(), refused })
    }

    fn explain(&self, error: io::Error) -> String {
        format!("cannot write to {}: {error}", self.path.display())
    }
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

impl Sink for FileSink {
    fn reserve(&self) -> Result<(), String> {
        let nearest = self.path.ancestors().find(|path| path.exists()).unwrap_or(&self.path);
        let verdict = match (nearest == self.path, nearest.is_dir()) {
            (true, true) => Err(rustix::io::Errno::ISDIR),
            (false, false) => Err(rustix::io::Errno::NOTDIR),
            _ => rustix::fs::access(nearest, Access::WRITE_OK),
        };
        verdict.map_err(|error| self.explain(error.into()))
    }

    fn file(&self) -> Option<&std::path::Path> {
        Some(&self.path)
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        let write = || {
            let mut opened = self.open(context.stats())?;
            let mut buffer = Vec::new();
            while let Some(batch) = context.wait() {
                if !self.path.metadata().is_ok_and(|about| (about.dev(), about.ino()) == opened.identity) {
                    opened = self.open(context.stats())?;
                }
                context.confirm(self.append(&mut opened, &batch, &mut buffer)?);
            }
            Ok(())
        };
        write().map_err(|error| ConnectorError::Local(self.explain(error)))
    }

    fn sync(&self) -> Result<(), String> {
        let mut syncing = self.syncing.lock();
        let file = self.unsynced.lock().take();
        if let Some(file) = file {
            if let Err(error) = file.sync_data() {
                syncing.failure = Some(self.explain(error));
            }
            if std::mem::take(&mut syncing.has_opened) {
                // A folder may be writable without being readable, and then there is no way to sync it.
                if let Some(Ok(folder)) = self.path.parent().map(File::open) {
                    let _ = folder.sync_all();
                }
            }
        }
        syncing.failure.clone().map_or(Ok(()), Err)
    }
}
