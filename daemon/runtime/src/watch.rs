//! Notices that configuration or plugin files may have changed. What has is decided by their content.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode};
use notify::{EventKind, EventKindMask};

use crate::daemon::Event;
use headgate_connectors::folders::FolderWatcher;
use headgate_data::event::time::{self, Micros, SECOND};

/// Longer than a tick of the file system's clock, so that any later write changes the file's times.
const QUIET: Duration = Duration::from_millis(20);
/// For file systems that send no notifications, and for links whose folders are not watched.
const POLL: Duration = Duration::from_secs(1);

/// Each file's inode, size and time of last change, or `None` if it is missing.
type Survey = BTreeMap<PathBuf, Option<(u64, u64, Micros)>>;

pub(crate) struct Watch {
    folders: FolderWatcher,
    /// Set while a notification is on its way, so that a storm of them is one event.
    notified: Arc<AtomicBool>,
    known: Survey,
    pub due: Instant,
}

impl Watch {
    pub fn new(events: mpsc::Sender<Event>) -> Watch {
        let notified = Arc::new(AtomicBool::new(false));
        let flag = notified.clone();
        let notice = move |event: notify::Result<notify::Event>| {
            let was_only_read =
                event.is_ok_and(|event| event.kind == EventKind::Access(AccessKind::Close(AccessMode::Read)));
            if !was_only_read && !flag.swap(true, SeqCst) {
                let _ = events.send(Event::FilesTouched);
            }
        };
        // Writes are left out, or a sink's file in the same folder would wake this for every batch.
        let folders = FolderWatcher::new(EventKindMask::ACCESS_CLOSE, notice);
        Watch { folders, notified, known: Survey::new(), due: Instant::now() }
    }

    pub fn touched(&mut self) {
        self.due = self.due.min(Instant::now() + QUIET);
    }

    /// Whether any of the files looks different from the last time that this said so, and has been quiet since.
    pub fn look(&mut self, files: BTreeSet<PathBuf>, folders: &[PathBuf]) -> bool {
        self.notified.store(false, SeqCst);
        // Editors and installers replace a file, so it is its folder that must be watched.
        let real = files.iter().flat_map(|file| [std::path::absolute(file), file.canonicalize()]).flatten();
        let parents = real.filter_map(|file| file.parent().map(Path::to_owned));
        self.folders.watch_only(
            parents
                .chain(folders.iter().filter(|path| path.is_dir()).cloned())
                .filter_map(|folder| folder.canonicalize().ok())
                .collect(),
        );
        let look = |file: PathBuf| {
            let about = file.metadata().ok();
            (file, about.map(|about| (about.ino(), about.len(), about.ctime() * SECOND + about.ctime_nsec() / 1_000)))
        };
        let survey: Survey = files.into_iter().map(look).collect();
        let is_fresh =
            survey.values().flatten().any(|&(.., changed)| (0..time::span(QUIET)).contains(&(time::now() - changed)));
        self.due = Instant::now() + if is_fresh { QUIET } else { POLL };
        !is_fresh && std::mem::replace(&mut self.known, survey) != self.known
    }
}
