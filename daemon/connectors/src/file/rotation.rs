//! Telling a rotated file from a new one, and finding rotated files that the options do not match.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::content::{Content, FileId, HEAD, TAIL, file_id};
use super::names::{are_related, is_rotation_of};
use super::reader::Reader;
use super::selection::Selection;

/// How long a file that may be an unfinished copy must keep its size before it is judged.
const MIN_STABLE_TIME: Duration = Duration::from_secs(2);

/// A file that may be a copy of one that is being followed.
struct PossibleCopy {
    size: u64,
    since: Instant,
    /// Whether the whole file is in the original, once that has been checked.
    is_copy: Option<bool>,
}

#[derive(Default)]
pub(super) struct CopyDetector {
    candidates: HashMap<FileId, PossibleCopy>,
}

impl CopyDetector {
    /// Forgets the files that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&FileId) -> bool) {
        self.candidates.retain(|id, _| keep(id));
    }

    /// Whether `content` may be a copy of a followed file, and so must not be read yet. Rotation copies or compresses a
    /// file before it truncates or deletes the original. Only then can the copy inherit the original's position.
    pub fn may_be_a_copy<'a>(&mut self, content: &Content, mut followed: impl Iterator<Item = &'a Reader>) -> bool {
        let head = content.before(HEAD as u64, HEAD);
        let could_be_original = |reader: &&Reader| {
            let path = &reader.content.path;
            *path != content.path && are_related(path, &content.path) && reader.starts_like(&head)
        };
        let Some(reader) = followed.find(could_be_original) else { return false };
        let fresh = || PossibleCopy { size: content.about.len(), since: Instant::now(), is_copy: None };
        let candidate = self.candidates.entry(file_id(&content.about)).or_insert_with(fresh);
        if candidate.size != content.about.len() {
            *candidate = fresh();
        }
        let original = &reader.content;
        if head.is_empty() || original.is_deleted() || !reader.is_intact() {
            return true;
        }
        if candidate.since.elapsed() < MIN_STABLE_TIME {
            // A file that has grown past the other is no copy of it.
            return content.is_packed() || content.about.len() <= original.length();
        }
        let ends_alike = || content.before(content.length(), TAIL) == original.before(content.length(), TAIL);
        *candidate.is_copy.get_or_insert_with(|| is_rotation_of(&original.path, &content.path) && ends_alike())
    }
}

/// The files beside `original` whose names rotation could have made from its name, newest first.
pub(super) fn related_files(original: &Path, selection: &Selection) -> Vec<PathBuf> {
    let siblings = original.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let is_candidate = |other: &PathBuf| {
        other != original && are_related(original, other) && other.is_file() && !selection.is_excluded(other)
    };
    let mut candidates: Vec<_> = siblings.map(|entry| entry.path()).filter(is_candidate).collect();
    candidates.sort_by_cached_key(|path| std::cmp::Reverse(path.metadata().and_then(|about| about.modified()).ok()));
    candidates
}
