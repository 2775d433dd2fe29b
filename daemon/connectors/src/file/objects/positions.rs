//! What has been read of each object.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::store::Entry;
use crate::file::file_system::Nanos;
use headgate_data::codec::{Chunk, FramePosition};
use headgate_model::node::{PositionUpdates, SourceContext};

const PREFIX: &str = "object:";
/// This says that the source has run. Its value is the version of the positions' format.
const STARTED: &str = "objects-started";
const VERSION: u32 = 1;
/// How many positions are kept of objects that are no longer listed. A folder may be unmounted for a while, and a glob
/// may be changed back.
const MAX_UNLISTED: usize = 10_000;

/// The serde form is part of the store's format.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Progress {
    /// This many rows of a Parquet file have been read.
    Rows(u64),
    Stream(Box<FramePosition>),
    Finished,
}

#[derive(Deserialize, Serialize)]
struct Position {
    revision: String,
    modified: Nanos,
    progress: Progress,
}

pub(super) struct ObjectPositions<'a> {
    context: &'a dyn SourceContext,
    by_name: HashMap<Arc<str>, Position>,
    /// Changes that go out with the next chunk.
    unsent: PositionUpdates,
    pub has_run_before: bool,
}

impl<'a> ObjectPositions<'a> {
    pub fn load(context: &'a dyn SourceContext) -> Result<ObjectPositions<'a>, String> {
        let stored = context.positions();
        if stored.get(STARTED).is_some_and(|version| version.parse() != Ok(VERSION)) {
            return Err("the stored positions were written by a newer release of Headgate".into());
        }
        let has_run_before = stored.contains_key(STARTED);
        let mut by_name = HashMap::new();
        for (name, text) in stored.iter().filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?, text))) {
            let position =
                serde_json::from_str(text).map_err(|error| format!("a stored position is damaged: {error}"))?;
            by_name.insert(name.into(), position);
        }
        Ok(ObjectPositions { context, by_name, unsent: Vec::new(), has_run_before })
    }

    /// Records that the source has run, so that any object found later counts as new.
    pub fn save_start(&mut self) {
        self.has_run_before = true;
        self.unsent.push((STARTED.into(), Some(VERSION.to_string())));
    }

    /// `None` for an object that is new, or has been replaced.
    pub fn progress(&self, entry: &Entry) -> Option<&Progress> {
        let position = self.by_name.get(&entry.name).filter(|position| position.revision == entry.revision())?;
        Some(&position.progress)
    }

    pub fn save(&mut self, entry: &Entry, progress: Progress) {
        let position = Position { revision: entry.revision(), modified: entry.modified, progress };
        self.unsent.push((format!("{PREFIX}{}", entry.name), serde_json::to_string(&position).ok()));
        self.by_name.insert(entry.name.clone(), position);
    }

    /// Sends a chunk of an object together with the position after it.
    pub fn send(&mut self, entry: &Entry, mut chunk: Chunk, progress: Progress) {
        self.save(entry, progress);
        chunk.provenance.file = Some(entry.name.clone());
        self.context.send(chunk, std::mem::take(&mut self.unsent));
    }

    pub fn flush(&mut self) {
        if !self.unsent.is_empty() && self.context.wait_for_room() {
            self.context.send(Chunk::default(), std::mem::take(&mut self.unsent));
        }
    }

    pub fn drop_oldest_unlisted(&mut self, listed: &[Entry]) {
        if self.by_name.len() <= MAX_UNLISTED {
            return;
        }
        let listed: HashSet<_> = listed.iter().map(|entry| &entry.name).collect();
        let unlisted = self.by_name.iter().filter(|(name, _)| !listed.contains(name));
        let mut unlisted: Vec<_> = unlisted.map(|(name, position)| (position.modified, name.clone())).collect();
        unlisted.sort_unstable();
        for (_, name) in &unlisted[..unlisted.len().saturating_sub(MAX_UNLISTED)] {
            self.by_name.remove(name);
            self.unsent.push((format!("{PREFIX}{name}"), None));
        }
    }
}
