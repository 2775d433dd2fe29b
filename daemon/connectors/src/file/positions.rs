//! A file source's stored positions: writing them, and finding the one that a file continues.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use super::content::Content;
use super::file_system::{Inode, Nanos};
use super::names::{is_rotation_of, related_stems, stem};
use super::position::{FilePosition, HEAD};
use headgate_data::codec::Chunk;
use headgate_model::node::{Rewind, SourceContext, Start};

const PREFIX: &str = "file:";
/// This says that the source has run. Its value is the horizon of logs that have yet to appear.
const STARTED: &str = "file-started";
/// How many retired positions are kept, besides two for each file that is in use.
const MAX_RETIRED: usize = 1_000;

/// Identifies one file's entry among the source's stored positions.
pub(super) type Key = u64;

pub(super) struct FilePositions<'a> {
    context: &'a dyn SourceContext,
    /// The positions that no open file has claimed.
    unclaimed: BTreeMap<Key, FilePosition>,
    by_inode: HashMap<Inode, BTreeSet<Key>>,
    by_stem: HashMap<String, BTreeSet<Key>>,
    retired: BTreeSet<Key>,
    last_key: Key,
    /// Changes that go out with the next chunk. They wait here so that a full pipeline is sent nothing.
    unsent: BTreeMap<String, Option<String>>,
    /// The keys that have been sent, so that a key which came and went meanwhile leaves no trace in `unsent`.
    sent: BTreeSet<Key>,
    pub has_run_before: bool,
    /// Takes the place of the option `start`.
    pub rewound_to: Option<Start>,
    pub horizon_of_new_logs: Option<Nanos>,
}

impl<'a> FilePositions<'a> {
    pub fn load(context: &'a dyn SourceContext) -> Result<FilePositions<'a>, String> {
        let stored = context.positions();
        let mut positions = FilePositions {
            context,
            unclaimed: BTreeMap::new(),
            by_inode: HashMap::new(),
            by_stem: HashMap::new(),
            retired: BTreeSet::new(),
            last_key: 0,
            unsent: BTreeMap::new(),
            sent: BTreeSet::new(),
            has_run_before: stored.keys().any(|key| key == STARTED || key.starts_with(PREFIX)),
            rewound_to: Rewind::start(&stored),
            horizon_of_new_logs: stored.get(STARTED).and_then(|text| text.parse().ok()),
        };
        for (key, text) in stored.iter().filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?.parse().ok()?, text)))
        {
            let position: FilePosition =
                serde_json::from_str(text).map_err(|error| format!("a stored position is damaged: {error}"))?;
            positions.last_key = positions.last_key.max(key).max(position.order);
            positions.sent.insert(key);
            positions.release(key, position);
        }
        Ok(positions)
    }

    /// A number above all keys and orders so far.
    pub fn next_key(&mut self) -> Key {
        self.last_key += 1;
        self.last_key
    }

    pub fn save(&mut self, key: Key, position: &FilePosition) {
        self.unsent.insert(format!("{PREFIX}{key}"), serde_json::to_string(position).ok());
    }

    fn delete(&mut self, key: Key) {
        if self.sent.remove(&key) {
            self.unsent.insert(format!("{PREFIX}{key}"), None);
        } else {
            self.unsent.remove(&format!("{PREFIX}{key}"));
        }
    }

    /// Records that the source has run, so that any file found later counts as new.
    pub fn save_start(&mut self) {
        let horizon = self.horizon_of_new_logs.map(|horizon| horizon.to_string());
        self.unsent.insert(STARTED.into(), Some(horizon.unwrap_or_default()));
    }

    /// Sends a chunk together with all changes, which a checkpoint therefore has all or none of.
    pub fn send(&mut self, chunk: Chunk) {
        let saved = self.unsent.iter().filter(|(_, text)| text.is_some());
        self.sent.extend(saved.filter_map(|(name, _)| name.strip_prefix(PREFIX)?.parse::<Key>().ok()));
        self.context.send(chunk, std::mem::take(&mut self.unsent).into_iter().collect());
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn flush(&mut self) {
        if self.has_unsent() {
            self.send(Chunk::default());
        }
    }

    /// Adds a position that its file no longer continues, for a copy of the file to claim.
    pub fn release(&mut self, key: Key, position: FilePosition) {
        self.by_inode.entry(position.inode).or_default().insert(key);
        for name in position.names() {
            self.by_stem.entry(stem(name)).or_default().insert(key);
        }
        if position.retired {
            self.retired.insert(key);
        }
        self.unclaimed.insert(key, position);
    }

    pub fn get(&self, key: Key) -> Option<&FilePosition> {
        self.unclaimed.get(&key)
    }

    pub fn claim(&mut self, key: Key) -> Option<FilePosition> {
        fn unlist<K: Eq + std::hash::Hash>(index: &mut HashMap<K, BTreeSet<Key>>, under: &K, key: Key) {
            if index.get_mut(under).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
                index.remove(under);
            }
        }
        let position = self.unclaimed.remove(&key)?;
        self.retired.remove(&key);
        unlist(&mut self.by_inode, &position.inode, key);
        for name in position.names() {
            unlist(&mut self.by_stem, &stem(name), key);
        }
        Some(position)
    }

    /// The unclaimed positions that have not been retired.
    pub fn live(&self) -> impl Iterator<Item = (Key, &FilePosition)> {
        self.unclaimed.iter().filter(|(_, position)| !position.retired).map(|(&key, position)| (key, position))
    }

    /// The position of this very file, among those that `allows` lets it have.
    pub fn find_own(&self, content: &Content, allows: impl Fn(&FilePosition) -> bool) -> Option<Key> {
        let is_own = |position: &FilePosition| !position.is_blank() && allows(position) && content.continues(position);
        let keys = self.by_inode.get(&content.stat.id.inode)?;
        keys.iter().rev().copied().find(|&key| self.get(key).is_some_and(is_own))
    }

    /// The position of a file of which `content` is a copy or an archive.
    pub fn find_original(&self, content: &Content, allows: impl Fn(&FilePosition) -> bool) -> Option<Key> {
        self.find_related(content, |position| {
            // A short new file under the old name may well start alike, and reading twice is better than not at all.
            let is_same_name = Path::new(&position.path) == content.path;
            (!is_same_name || position.read.end >= HEAD as u64) && allows(position) && content.continues(position)
        })
    }

    /// The position of a file that was read further than its copy goes, since it grew between the copy and its
    /// truncation.
    pub fn find_longer_original(&self, content: &Content) -> Option<Key> {
        self.find_related(content, |position| {
            !position.retired
                && (content.starts_like(position) || position.first_bytes.starts_with(&content.head))
                && position.horizon.is_some_and(|horizon| horizon <= content.stat.modified)
                && position.names().any(|name| is_rotation_of(name, &content.path))
                && (1..position.read.end.max(position.head_length() as u64)).contains(&content.length())
        })
    }

    /// Of the positions that fit, the one that was read furthest has the best evidence.
    fn find_related(&self, content: &Content, fits: impl Fn(&FilePosition) -> bool) -> Option<Key> {
        let stems = related_stems(&content.path);
        let keys = stems.iter().filter_map(|stem| self.by_stem.get(stem)).flatten();
        let fitting = keys.filter_map(|&key| Some((key, self.get(key).filter(|it| !it.is_blank() && fits(it))?)));
        fitting.max_by_key(|(key, position)| (position.read.end, position.head_length(), *key)).map(|(key, _)| key)
    }

    /// Keeps the position of a file that is no longer followed, in case it turns up again. Retired positions take a new
    /// key, so that the lowest keys among them are the first to be dropped.
    pub fn retire(&mut self, old_key: Key, position: FilePosition) {
        self.delete(old_key);
        if position.read.end > 0 {
            let key = self.next_key();
            let position = FilePosition { retired: true, first_bytes: Vec::new(), ..position };
            self.save(key, &position);
            self.release(key, position);
        }
    }

    pub fn drop_oldest_retired(&mut self, files_in_use: usize) {
        while self.retired.len() > MAX_RETIRED + 2 * files_in_use
            && let Some(oldest) = self.retired.pop_first()
        {
            self.claim(oldest);
            self.delete(oldest);
        }
    }

    /// Retires the live positions that `is_gone` picks.
    pub fn retire_where(&mut self, is_gone: impl Fn(Key, &FilePosition) -> bool) {
        let gone: Vec<_> = self.live().filter(|(key, position)| is_gone(*key, position)).map(|(key, _)| key).collect();
        for key in gone {
            if let Some(position) = self.claim(key) {
                self.retire(key, position);
            }
        }
    }
}
