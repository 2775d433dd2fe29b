//! Tells a copy of a followed file from a new one. Rotation copies or compresses a file before it truncates or deletes the
//! original, and only then can the copy take over the original's position.

use std::collections::HashMap;
use std::time::Duration;

use crate::file::content::Content;
use crate::file::file_system::{FileId, FileStat};
use crate::file::names::{are_related, is_rotation_of};
use crate::file::position::TAIL;
use crate::file::reader::Reader;
use headgate_data::codec::Packing;

/// How long a file that may be an unfinished copy must stay unchanged before it is judged.
const MIN_STABLE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    New,
    /// The file is left alone for now.
    Copy,
    /// The file that it may be a copy of has just been replaced, so the log must be surveyed again.
    Outdated,
}

/// A file that has been taken for a copy.
struct Parked {
    stat: FileStat,
    since: Duration,
    /// The verdict stands until the file or its original changes.
    is_certain: bool,
}

#[derive(Default)]
pub(super) struct CopyDetector {
    parked: HashMap<FileId, Parked>,
}

impl CopyDetector {
    /// Forgets the files that `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&FileId) -> bool) {
        self.parked.retain(|id, _| keep(id));
    }

    pub fn forget(&mut self, id: FileId) {
        self.parked.remove(&id);
    }

    pub fn is_known_copy(&self, stat: &FileStat) -> bool {
        self.parked.get(&stat.id).is_some_and(|parked| parked.is_certain && parked.stat == *stat)
    }

    pub fn judge<'a>(
        &mut self,
        content: &Content,
        followed: impl Iterator<Item = &'a Reader>,
        CopyContext { is_urgent, is_first_start, now }: CopyContext,
    ) -> Likeness {
        let known = self.parked.remove(&content.stat.id).filter(|parked| parked.stat == content.stat);
        let since = known.as_ref().map_or(now, |parked| parked.since);
        let is_stable = now >= since + MIN_STABLE_TIME;
        let mut end = None;
        for reader in followed.filter(|reader| starts_alike(&reader.content.head, &content.head)) {
            let original = &reader.content;
            let names = [&original.path, &original.real_path, &reader.generation.log];
            let is_rotated = names.iter().any(|name| is_rotation_of(name, &content.path));
            let is_related = || names.iter().any(|name| are_related(name, &content.path));
            if !is_rotated && (is_first_start || is_stable && !original.stat.is_deleted || !is_related()) {
                continue;
            }
            // Finding the end of an archive means unpacking it, which is put off while it grows.
            let is_put_off = content.packing == Packing::Compressed && !is_stable && !is_urgent;
            let is_copy = is_put_off || known.as_ref().is_some_and(|parked| parked.is_certain) || {
                let (length, tail) = end.get_or_insert_with(|| end_of(content));
                original.before(*length, TAIL) == *tail
            };
            if !reader.is_intact() {
                return Likeness::Outdated;
            } else if is_copy {
                let parked = Parked { stat: content.stat, since, is_certain: is_rotated && !is_put_off };
                self.parked.insert(content.stat.id, parked);
                return Likeness::Copy;
            }
        }
        Likeness::New
    }
}

#[derive(Clone, Copy)]
pub(super) struct CopyContext {
    /// Later generations wait for the verdict.
    pub is_urgent: bool,
    /// A file with no rotated name is read whatever it holds.
    pub is_first_start: bool,
    pub now: Duration,
}

fn starts_alike(left: &[u8], right: &[u8]) -> bool {
    !left.is_empty() && !right.is_empty() && (left.starts_with(right) || right.starts_with(left))
}

fn end_of(content: &Content) -> (u64, Vec<u8>) {
    let length = content.length();
    (length, content.before(length, TAIL))
}
