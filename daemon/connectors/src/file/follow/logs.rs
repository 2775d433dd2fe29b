//! The logs that a source follows, each with its generations.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::generation::FollowedFile;
use crate::file::file_system::{FileId, Nanos};
use crate::file::names::rotations;
use crate::file::position::FilePosition;
use crate::file::positions::{FilePositions, Key};
use crate::file::reader::Reader;

/// Logs by their names.
pub(super) type Logs = IndexMap<PathBuf, Log>;

#[derive(Default)]
pub(super) struct Log {
    /// Oldest first, so the file that has the log's name is last.
    pub files: Vec<FollowedFile>,
    /// Generations whose content is no longer where it was, and whose copies have yet to be sought.
    pub lost: Vec<Lost>,
    /// The file that had the log's name when the log was last settled.
    pub current: Option<FileId>,
    /// Where the log's name has led, if it is a link. Rotated files may be beside that too.
    pub target: Option<PathBuf>,
    /// A rotated file that was last written before this time is no unseen generation. `None` at the source's first start,
    /// when no rotated file is.
    pub horizon: Option<Nanos>,
    pub is_settled: bool,
    /// There is evidence of a rotation since the log was last settled.
    pub has_rotated: bool,
    /// The log was there when the source started for the first time.
    pub is_from_first_start: bool,
    /// The log was there when this run started, and has not been settled since.
    pub delays_catching_up: bool,
    pub is_queued: bool,
    /// Why one of the log's matched files cannot be opened.
    pub fault: Option<String>,
}

/// A position that has been released, for the file that continues it to claim.
pub(super) struct Lost {
    pub key: Key,
    /// `None` for a position from before this run.
    pub reader: Option<Reader>,
}

impl Log {
    pub fn unsettle(&mut self, has_rotated: bool) {
        self.is_settled = false;
        self.has_rotated |= has_rotated;
    }

    pub fn has_work(&self) -> bool {
        self.is_settled && self.files.iter().any(|file| file.may_have_more)
    }

    /// Releases the positions of the files that `picks` and that are no longer intact. Returns whether there were any.
    pub fn release_lost(&mut self, positions: &mut FilePositions, picks: impl Fn(&FollowedFile) -> bool) -> bool {
        let before = self.lost.len();
        for FollowedFile { reader, .. } in self.files.extract_if(.., |file| picks(file) && !file.reader.is_intact()) {
            positions
                .release(reader.key, FilePosition { first_bytes: reader.content.head.clone(), ..reader.position() });
            self.lost.push(Lost { key: reader.key, reader: Some(reader) });
        }
        self.lost.len() > before
    }
}

/// The log that a file with this name belongs to: the one that it was rotated from, if `is_log` knows such a one.
pub(super) fn log_name(path: &Path, is_log: impl Fn(&Path) -> bool) -> PathBuf {
    let mut originals = rotations(path).into_iter().map(|rotation| rotation.original);
    originals.find(|original| is_log(original)).unwrap_or_else(|| path.into())
}
