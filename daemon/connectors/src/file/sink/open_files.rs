//! The files that a sink with a template has open. Their number is bounded, and idle ones are closed.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::appender::{Appender, FileSettings};
use super::syncer::Syncer;
use headgate_model::node::Stats;

const MAX_OPEN: usize = 1_000;
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct OpenFiles<'a> {
    settings: &'a FileSettings,
    syncer: &'a Syncer,
    stats: &'a Stats,
    max_open: usize,
    /// Each with the time of its last use.
    files: foldhash::HashMap<PathBuf, (Appender<'a>, Instant)>,
}

impl<'a> OpenFiles<'a> {
    pub fn new(settings: &'a FileSettings, syncer: &'a Syncer, stats: &'a Stats) -> OpenFiles<'a> {
        // As many again may be waiting for their sync, and as many be in the middle of it. Sources take up to a half.
        let share = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize / 16);
        OpenFiles { settings, syncer, stats, max_open: share.clamp(1, MAX_OPEN), files: Default::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Opens the file if need be, and closes the one that has been unused for longest to make room.
    pub fn get(&mut self, path: &Path) -> io::Result<&mut Appender<'a>> {
        let appender = match self.files.remove(path).filter(|(appender, _)| !appender.is_moved()) {
            Some((appender, _)) => appender,
            None => self.open(path)?,
        };
        Ok(&mut self.files.entry(path.into()).or_insert((appender, Instant::now())).0)
    }

    fn open(&mut self, path: &Path) -> io::Result<Appender<'a>> {
        // Opening a pipe would wait for its reader, and hold up all other files.
        if path.metadata().is_ok_and(|about| !about.is_file()) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it exists, and is not a regular file"));
        }
        if self.files.len() >= self.max_open
            && let Some(oldest) = self.files.iter().min_by_key(|(_, (_, used))| *used).map(|(path, _)| path.clone())
        {
            self.files.remove(&oldest);
        }
        if self.syncer.file_count() >= self.max_open {
            // A failure is kept for the next checkpoint.
            let _ = self.syncer.sync();
        }
        Appender::open(path, self.settings, self.stats)
    }

    pub fn close_idle(&mut self) {
        let now = Instant::now();
        let count = self.files.len();
        self.files.retain(|_, (_, used)| now.duration_since(*used) < IDLE_TIMEOUT);
        // A file stays open until its sync, and without a store there may be no checkpoint to ask for one.
        if self.files.len() < count {
            let _ = self.syncer.sync();
        }
    }
}

/// Whether a file cannot be opened because of its name or of what has that name, so that other files are not affected.
pub(super) fn is_collision(error: &io::Error) -> bool {
    use ErrorKind::{AlreadyExists, InvalidData, InvalidFilename, InvalidInput, IsADirectory, NotADirectory};
    matches!(error.kind(), AlreadyExists | InvalidData | InvalidFilename | InvalidInput | IsADirectory | NotADirectory)
        || matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::ILSEQ))
}
