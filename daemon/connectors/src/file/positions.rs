//! The marks of the files that a source is not reading now, and finding the one that a file continues.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::content::{Content, FilePosition, HEAD, Inode};
use super::names::{are_related, is_rotation_of};
use headgate_data::codec::Chunk;
use headgate_model::node::SourceContext;

const PREFIX: &str = "file:";
const STARTED: &str = "file-started";
const MAX_RETIRED: usize = 1_000;

/// Names a mark among the source's positions.
pub(super) type Key = u64;

pub(super) fn position(key: Key, mark: &FilePosition) -> (String, Option<String>) {
    (format!("{PREFIX}{key}"), serde_json::to_string(mark).ok())
}

pub(super) struct FilePositions<'a> {
    context: &'a dyn SourceContext,
    marks: BTreeMap<Key, FilePosition>,
    by_inode: HashMap<Inode, Vec<Key>>,
    last_key: Key,
    pub has_run_before: bool,
}

impl<'a> FilePositions<'a> {
    pub fn load(context: &'a dyn SourceContext) -> Result<FilePositions<'a>, String> {
        let stored = context.positions();
        let has_run_before = stored.keys().any(|key| key == STARTED || key.starts_with(PREFIX));
        let mut positions =
            FilePositions { context, marks: BTreeMap::new(), by_inode: HashMap::new(), last_key: 0, has_run_before };
        for (key, text) in stored.iter().filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?.parse().ok()?, text)))
        {
            let mark: FilePosition =
                serde_json::from_str(text).map_err(|error| format!("a stored position is damaged: {error}"))?;
            positions.by_inode.entry(mark.inode).or_default().push(key);
            positions.last_key = positions.last_key.max(key);
            positions.marks.insert(key, mark);
        }
        Ok(positions)
    }

    /// Records that the files of the first start have been seen, so that any other is new.
    pub fn note_start(&self) {
        self.context.send(Chunk::default(), vec![(STARTED.into(), Some(String::new()))]);
    }

    pub fn fresh(&mut self) -> (Key, FilePosition) {
        self.last_key += 1;
        (self.last_key, FilePosition::default())
    }

    /// The mark of this very file. One that was retired counts only for a file that is known to have been rotated.
    pub fn take_own(&mut self, content: &Content, was_rotated: bool) -> Option<(Key, FilePosition)> {
        let is_own = |key: &&Key| {
            self.marks.get(key).is_some_and(|mark| (was_rotated || !mark.retired) && content.continues(mark))
        };
        let key = *self.by_inode.get(&content.inode())?.iter().find(is_own)?;
        self.marks.remove_entry(&key)
    }

    /// The mark of a file that is gone, if this one is its copy or its archive.
    pub fn take_inherited(&mut self, content: &Content) -> Option<(Key, FilePosition)> {
        let inherits = |(&key, mark): (&Key, &FilePosition)| {
            // A short new file under the old name may well start alike, and reading twice is better than not at all.
            let is_same_name = Path::new(&mark.path) == content.path;
            let least = if is_same_name { HEAD as u64 } else { 1 };
            if mark.read.end < least || !mark.names().any(|name| are_related(name, &content.path)) {
                return None;
            }
            if content.starts_like(mark) && content.has(mark.read) {
                return Some((key, mark.frame_position.clone()));
            }
            // Lines that were written between the copy and the truncation have been read, but are not in the copy.
            let is_rotated = || mark.names().any(|name| is_rotation_of(name, &content.path));
            let may_be_shorter = !mark.trail.is_empty()
                && is_rotated()
                && mark.first_bytes.starts_with(&content.before(HEAD as u64, HEAD));
            let length = may_be_shorter.then(|| content.length()).filter(|&length| length < mark.read.end)?;
            let fingerprint = mark.trail.iter().rfind(|fingerprint| fingerprint.end <= length)?;
            let frame_position = mark.frame_position.clone();
            content.has(*fingerprint).then(|| {
                (key, if frame_position.offset <= length { frame_position } else { frame_position.jump(length, false) })
            })
        };
        let (key, frame_position) = self.marks.iter().rev().find_map(inherits)?;
        self.marks.remove(&key);
        Some((key, FilePosition { frame_position, ..FilePosition::default() }))
    }

    /// The marks that no file has claimed since they were loaded.
    pub fn unclaimed(&self) -> Vec<FilePosition> {
        self.marks.values().filter(|mark| !mark.retired).cloned().collect()
    }

    /// Retires those marks, except where the file is still there and the options merely leave it out.
    pub fn retire_unclaimed(&mut self) {
        let is_there =
            |mark: &FilePosition| Path::new(&mark.path).metadata().is_ok_and(|about| Inode::of(&about) == mark.inode);
        let gone: Vec<_> = self.marks.extract_if(.., |_, mark| !mark.retired && !is_there(mark)).collect();
        for (key, mark) in gone {
            self.retire(key, mark);
        }
    }

    /// Retired marks take a new key, so that the lowest keys among them are the ones retired longest ago.
    /// Returns it, unless nothing had been read.
    pub fn retire(&mut self, old_key: Key, mark: FilePosition) -> Option<Key> {
        let (key, _) = self.fresh();
        let mark = FilePosition { retired: true, ..mark };
        let mut position_updates = vec![(format!("{PREFIX}{old_key}"), None)];
        if mark.read.end > 0 {
            position_updates.push(position(key, &mark));
            self.marks.insert(key, mark);
        }
        let surplus = self.marks.iter().rev().filter(|(_, mark)| mark.retired).nth(MAX_RETIRED).map(|(&key, _)| key);
        if let Some(oldest) = surplus {
            self.marks.remove(&oldest);
            position_updates.push((format!("{PREFIX}{oldest}"), None));
        }
        self.context.send(Chunk::default(), position_updates);
        self.has(key).then_some(key)
    }

    pub fn has(&self, key: Key) -> bool {
        self.marks.contains_key(&key)
    }
}
