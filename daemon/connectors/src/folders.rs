//! Notifications about a changing set of folders. They are only hints, so whoever takes them also polls.

use std::collections::BTreeSet;
use std::path::PathBuf;

use notify::{Config, EventHandler, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

pub struct FolderWatcher {
    /// `None` where the system has run out of watchers.
    watcher: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
}

impl FolderWatcher {
    /// Reports names that come, go or change, and the events of `also`.
    pub fn new(also: EventKindMask, notice: impl EventHandler) -> FolderWatcher {
        let kinds = EventKindMask::CREATE | EventKindMask::REMOVE | EventKindMask::MODIFY_NAME | also;
        let watcher = RecommendedWatcher::new(notice, Config::default().with_event_kinds(kinds)).ok();
        FolderWatcher { watcher, watched: BTreeSet::new() }
    }

    pub fn watch_only(&mut self, mut folders: BTreeSet<PathBuf>) {
        let Some(watcher) = &mut self.watcher else { return };
        for folder in self.watched.difference(&folders) {
            let _ = watcher.unwatch(folder);
        }
        folders.retain(|folder| {
            self.watched.contains(folder) || watcher.watch(folder, RecursiveMode::NonRecursive).is_ok()
        });
        self.watched = folders;
    }
}
