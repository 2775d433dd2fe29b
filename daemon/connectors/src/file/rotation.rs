//! Telling a rotated file from a new one, and finding rotated files that the options do not match.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::content::{Content, FilePosition, HEAD, TAIL};
use super::follow::{Followed, Follower, identity};
use super::names::{are_related, is_rotation_of};
use super::reader::Reader;

/// How long a file that looks like a copy in the making must hold still before it is judged.
const SETTLE: Duration = Duration::from_secs(2);

/// A file that may be a copy of one that is being followed.
pub(super) struct Suspect {
    size: u64,
    since: Instant,
    /// Whether all of it is in the original, once that has been looked at.
    is_copy: Option<bool>,
}

impl Follower<'_> {
    /// Rotation copies or compresses a file before it truncates or deletes it. Only then can the copy inherit its mark.
    pub(super) fn may_be_a_copy(&mut self, content: &Content) -> bool {
        let head = content.before(HEAD as u64, HEAD);
        let could_be_original = |file: &&Followed| {
            let path = &file.reader.content.path;
            *path != content.path && are_related(path, &content.path) && file.reader.starts_like(&head)
        };
        let Some(Followed { reader, .. }) = self.files.iter().find(could_be_original) else { return false };
        let fresh = || Suspect { size: content.about.len(), since: Instant::now(), is_copy: None };
        let suspect = self.suspects.entry(identity(&content.about)).or_insert_with(fresh);
        if suspect.size != content.about.len() {
            *suspect = fresh();
        }
        let original = &reader.content;
        if head.is_empty() || original.is_deleted() || !reader.is_intact() {
            return true;
        }
        if suspect.since.elapsed() < SETTLE {
            // A file that has grown past the other is no copy of it.
            return content.is_packed() || content.about.len() <= original.length();
        }
        let ends_alike = || content.before(content.length(), TAIL) == original.before(content.length(), TAIL);
        *suspect.is_copy.get_or_insert_with(|| is_rotation_of(&original.path, &content.path) && ends_alike())
    }

    /// Looks beside a file that was rotated for the lines that it had or got since its mark was made.
    pub(super) fn rescue(&mut self, mark: &FilePosition) {
        for original in mark.names() {
            let siblings = original.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
            let is_candidate = |other: &PathBuf| {
                other != original
                    && are_related(original, other)
                    && other.is_file()
                    && !self.source.selection.is_excluded(other)
            };
            let mut candidates: Vec<_> = siblings.map(|entry| entry.path()).filter(is_candidate).collect();
            // Each goes to the front in turn, which leaves the oldest first.
            candidates
                .sort_by_cached_key(|path| std::cmp::Reverse(path.metadata().and_then(|about| about.modified()).ok()));
            for path in candidates {
                let Ok(content) = self.source.open(&path) else { continue };
                let is_newer =
                    is_rotation_of(original, &path) && mark.modified.is_some_and(|known| content.modified() > known);
                self.adopt(content, is_newer);
            }
        }
    }

    /// A file that no mark knows is adopted only if `is_newer` than the one that was rotated.
    fn adopt(&mut self, content: Content, is_newer: bool) {
        if self.files.iter().any(|file| identity(&file.reader.content.about) == identity(&content.about)) {
            return;
        }
        let known = self.positions.take_own(&content, true).or_else(|| self.positions.take_inherited(&content));
        if let Some(mark) =
            known.or_else(|| (is_newer && !self.may_be_a_copy(&content)).then(|| self.positions.fresh()))
        {
            self.follow(Reader::new(content, mark, &self.source.decoding), false);
            self.files.rotate_right(1);
        }
    }
}
