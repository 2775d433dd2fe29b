//! The positions of the files that a source is not reading now, and finding the one that a file continues.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::content::{Content, FilePosition, HEAD, Inode};
use super::names::{are_related, is_rotation_of};
use headgate_data::codec::Chunk;
use headgate_model::node::SourceContext;

const PREFIX: &str = "file:";
const STARTED: &str = "file-started";
const MAX_RETIRED: usize = 1_000;

/// Identifies one file's entry among the source's stored positions.
pub(super) type Key = u64;

pub(super) fn position_update(key: Key, position: &FilePosition) -> (String, Option<String>) {
    (format!("{PREFIX}{key}"), serde_json::to_string(position).ok())
}

pub(super) struct FilePositions<'a> {
    context: &'a dyn SourceContext,
    by_key: BTreeMap<Key, FilePosition>,
    by_inode: HashMap<Inode, Vec<Key>>,
    last_key: Key,
    pub has_run_before: bool,
}

impl<'a> FilePositions<'a> {
    pub fn load(context: &'a dyn SourceContext) -> Result<FilePositions<'a>, String> {
        let stored = context.positions();
        let has_run_before = stored.keys().any(|key| key == STARTED || key.starts_with(PREFIX));
        let mut positions =
            FilePositions { context, by_key: BTreeMap::new(), by_inode: HashMap::new(), last_key: 0, has_run_before };
        for (key, text) in stored.iter().filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?.parse().ok()?, text)))
        {
            let position: FilePosition =
                serde_json::from_str(text).map_err(|error| format!("a stored position is damaged: {error}"))?;
            positions.by_inode.entry(position.inode).or_default().push(key);
            positions.last_key = positions.last_key.max(key);
            positions.by_key.insert(key, position);
        }
        Ok(positions)
    }

    /// Records that the first start has happened, so that any file found later counts as new.
    pub fn note_start(&self) {
        self.context.send(Chunk::default(), vec![(STARTED.into(), Some(String::new()))]);
    }

    pub fn fresh(&mut self) -> (Key, FilePosition) {
        self.last_key += 1;
        (self.last_key, FilePosition::default())
    }

    /// Takes the position stored for this very file. A retired position counts only for a file that is known to have
    /// been rotated.
    pub fn take_own(&mut self, content: &Content, was_rotated: bool) -> Option<(Key, FilePosition)> {
        let is_own = |key: &&Key| {
            self.by_key
                .get(key)
                .is_some_and(|position| (was_rotated || !position.retired) && content.continues(position))
        };
        let key = *self.by_inode.get(&content.inode())?.iter().find(is_own)?;
        self.by_key.remove_entry(&key)
    }

    /// Takes the position of a file that is gone, if `content` is a copy or an archive of that file.
    pub fn take_inherited(&mut self, content: &Content) -> Option<(Key, FilePosition)> {
        let inherits = |(&key, position): (&Key, &FilePosition)| {
            // A short new file under the old name may well start alike, and reading twice is better than not at all.
            let is_same_name = Path::new(&position.path) == content.path;
            let least = if is_same_name { HEAD as u64 } else { 1 };
            if position.read.end < least || !position.names().any(|name| are_related(name, &content.path)) {
                return None;
            }
            if content.starts_like(position) && content.has(position.read) {
                return Some((key, position.frame_position.clone()));
            }
            // Lines that were written between the copy and the truncation have been read, but are not in the copy.
            let is_rotated = || position.names().any(|name| is_rotation_of(name, &content.path));
            let may_be_shorter = !position.trail.is_empty()
                && is_rotated()
                && position.first_bytes.starts_with(&content.before(HEAD as u64, HEAD));
            let length = may_be_shorter.then(|| content.length()).filter(|&length| length < position.read.end)?;
            let fingerprint = position.trail.iter().rfind(|fingerprint| fingerprint.end <= length)?;
            let frame_position = position.frame_position.clone();
            content.has(*fingerprint).then(|| {
                (key, if frame_position.offset <= length { frame_position } else { frame_position.jump(length, false) })
            })
        };
        let (key, frame_position) = self.by_key.iter().rev().find_map(inherits)?;
        self.by_key.remove(&key);
        Some((key, FilePosition { frame_position, ..FilePosition::default() }))
    }

    /// The positions that no file has claimed since they were loaded.
    pub fn unclaimed(&self) -> Vec<FilePosition> {
        self.by_key.values().filter(|position| !position.retired).cloned().collect()
    }

    /// Retires the unclaimed positions, except where the file still exists and the options merely leave it out.
    pub fn retire_unclaimed(&mut self) {
        let is_there = |position: &FilePosition| {
            Path::new(&position.path).metadata().is_ok_and(|about| Inode::of(&about) == position.inode)
        };
        let gone: Vec<_> = self.by_key.extract_if(.., |_, position| !position.retired && !is_there(position)).collect();
        for (key, position) in gone {
            self.retire(key, position);
        }
    }

    /// Retired positions take a new key, so that the lowest keys among them are the ones retired longest ago.
    /// Returns the new key, unless nothing had been read.
    pub fn retire(&mut self, old_key: Key, position: FilePosition) -> Option<Key> {
        let (key, _) = self.fresh();
        let position = FilePosition { retired: true, ..position };
        let mut position_updates = vec![(format!("{PREFIX}{old_key}"), None)];
        if position.read.end > 0 {
            position_updates.push(position_update(key, &position));
            self.by_key.insert(key, position);
        }
        let surplus =
            self.by_key.iter().rev().filter(|(_, position)| position.retired).nth(MAX_RETIRED).map(|(&key, _)| key);
        if let Some(oldest) = surplus {
            self.by_key.remove(&oldest);
            position_updates.push((format!("{PREFIX}{oldest}"), None));
        }
        self.context.send(Chunk::default(), position_updates);
        self.has(key).then_some(key)
    }

    pub fn has(&self, key: Key) -> bool {
        self.by_key.contains_key(&key)
    }
}
