//! Wakes a follower when its folders change. Notifications are only hints, so the follower also polls.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use notify::event::ModifyKind;
use notify::{EventKind, EventKindMask};
use parking_lot::Mutex;

use crate::folders::FolderWatcher;
use headgate_model::node::SourceContext;

const MAX_PATHS: usize = 4_096;

#[derive(Default)]
pub(super) struct PendingChanges {
    /// Files that were written to, by their real paths.
    pub written: HashSet<PathBuf>,
    /// Names came or went, or too much happened to list.
    pub anything: bool,
}

pub(super) struct Changes {
    watcher: FolderWatcher,
    folders: BTreeSet<PathBuf>,
    noticed: Arc<Mutex<PendingChanges>>,
}

impl Changes {
    pub fn new(context: &Arc<dyn SourceContext>) -> Changes {
        let noticed = Arc::<Mutex<PendingChanges>>::default();
        let shared = noticed.clone();
        let context = context.clone();
        let notice = move |event: notify::Result<notify::Event>| {
            let mut noticed = shared.lock();
            match event {
                Ok(event)
                    if matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)))
                        && noticed.written.len() < MAX_PATHS =>
                {
                    noticed.written.extend(event.paths);
                }
                _ => noticed.anything = true,
            }
            context.wake();
        };
        Changes { watcher: FolderWatcher::new(EventKindMask::MODIFY_DATA, notice), folders: BTreeSet::new(), noticed }
    }

    /// Watches these folders and no others, and returns whether any of them is new.
    pub fn watch(&mut self, folders: BTreeSet<PathBuf>) -> bool {
        let has_new = !folders.is_subset(&self.folders);
        self.watcher.watch_only(folders.clone());
        self.folders = folders;
        has_new
    }

    pub fn take(&self) -> PendingChanges {
        std::mem::take(&mut self.noticed.lock())
    }
}
