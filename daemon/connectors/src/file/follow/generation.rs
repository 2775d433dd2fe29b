//! One followed file: whether it has more to read, and what is due when it stays quiet.

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::file::config::{SourceConfig, unreadable};
use crate::file::file_system::{FileId, FileStat};
use crate::file::positions::FilePositions;
use crate::file::reader::{Reader, Step};
use headgate_data::codec::{Input, Packing, UNFINISHED_LINE_TIMEOUT};

/// A writer may go on with a file that was renamed or deleted until it is told to reopen.
const LINGER_MOVED: Duration = Duration::from_secs(60);
const LINGER_DELETED: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Location {
    /// The options match the file's name.
    Matched,
    /// The file has a known name that the options do not match.
    Unmatched,
    /// Only the file's descriptor leads to it.
    Unknown,
}

pub(super) struct FollowedFile {
    pub reader: Reader,
    pub location: Location,
    pub may_have_more: bool,
    /// The offset up to which the file is read before any later generation is.
    pub backlog: Option<u64>,
    /// The file was there at the start, and has not been read as far as it went then.
    pub delays_catching_up: bool,
    /// The stored position is out of date although nothing has been read.
    pub is_unsaved: bool,
    /// The file was blank, and so recently changed that another change might not alter its time.
    pub has_ambiguous_time: bool,
    /// The last read failed, for this reason.
    pub fault: Option<String>,
    active_at: Duration,
    /// What a pause completes has been sent.
    is_flushed: bool,
    /// Why the file's compressed data ended too early. The file may still be being written.
    damage: Option<io::Error>,
}

impl FollowedFile {
    pub fn new(reader: Reader, location: Location, now: Duration) -> FollowedFile {
        let mut file = FollowedFile {
            reader,
            location,
            may_have_more: true,
            backlog: None,
            delays_catching_up: false,
            is_unsaved: true,
            has_ambiguous_time: false,
            fault: None,
            active_at: now,
            is_flushed: false,
            damage: None,
        };
        file.relabel();
        file
    }

    pub fn id(&self) -> FileId {
        self.reader.content.stat.id
    }

    pub fn path(&self) -> &Path {
        &self.reader.content.path
    }

    /// Events carry the file's name if the options match that, and else the name of its log.
    pub fn relabel(&mut self) {
        let name = if self.location == Location::Matched { self.path() } else { &self.reader.generation.log };
        self.reader.label = name.to_string_lossy().into();
    }

    pub fn set_location(&mut self, location: Location, now: Duration) {
        if std::mem::replace(&mut self.location, location) != location {
            self.active_at = now;
            self.relabel();
        }
    }

    /// The file has been found under this name.
    pub fn found_at(&mut self, path: &Path, location: Location, config: &SourceConfig, now: Duration) {
        if path.as_os_str() != self.path().as_os_str() {
            let content = &mut self.reader.content;
            content.path = path.into();
            content.real_path = config.file_system().real_path(path).unwrap_or_else(|_| path.into());
            content.handle.set_path(&content.real_path);
            self.is_unsaved = true;
            self.relabel();
        }
        self.set_location(location, now);
    }

    /// Takes note of the file's present state, and returns whether that shows a truncation.
    pub fn observe(&mut self, stat: FileStat) -> bool {
        let had_unread = self.reader.has_unread();
        let known = std::mem::replace(&mut self.reader.content.stat, stat);
        if stat.size < known.size {
            // The larger size stays, as evidence of lines that were not read.
            self.reader.content.stat.size = known.size;
            self.reader.mark_replaced();
            return true;
        }
        if stat != known || self.reader.has_unfilled_space() || self.fault.is_some() {
            self.may_have_more = true;
            self.reader.content.handle.set_has_unread(true);
        }
        self.is_unsaved |= self.reader.has_unread() && !had_unread;
        // A blank file that has changed, and is blank again, may have been copied in between.
        self.reader.content.is_blank() && (stat.modified != known.modified || self.has_ambiguous_time)
    }

    /// Has the file read to its present end before later generations.
    pub fn set_backlog(&mut self) {
        let content = &self.reader.content;
        let size = content.handle.file().and_then(|file| file.stat()).map_or(u64::MAX, |stat| stat.size);
        self.backlog = Some(if content.packing == Packing::None { size } else { u64::MAX });
        self.may_have_more = true;
    }

    /// Reads once. Returns false if the file has been replaced.
    pub fn read(&mut self, positions: &mut FilePositions, now: Duration) -> bool {
        self.fault = None;
        self.may_have_more = false;
        match self.reader.step(positions) {
            Ok(Step::Read) => {
                self.may_have_more = true;
                self.active_at = now;
                self.is_flushed = false;
                self.damage = None;
            }
            Ok(Step::Replaced) => return false,
            Ok(Step::AtEnd) => {}
            Ok(Step::Broken(damage)) => self.damage = Some(damage),
            Err(error) => self.fault = Some(unreadable(self.path(), error)),
        }
        self.backlog.take_if(|end| !self.may_have_more || self.reader.offset() >= *end);
        self.delays_catching_up &= self.backlog.is_some();
        true
    }

    fn awaits_flush(&self) -> bool {
        !self.is_flushed && self.reader.has_partial_record() && self.reader.content.decoding.heeds_quiet()
    }

    /// Sends the last record if it could be whole.
    pub fn flush(&mut self, positions: &mut FilePositions) {
        if self.awaits_flush() {
            self.is_flushed = true;
            self.reader.cut(Input::Quiet, positions);
        }
    }

    fn finishes_at(&self) -> Option<Duration> {
        let linger = if self.reader.content.stat.is_deleted { LINGER_DELETED } else { LINGER_MOVED };
        (self.location != Location::Matched).then(|| self.active_at + linger)
    }

    /// When [`FollowedFile::rest`] has something to do.
    pub fn next_timer(&self, quiet_after: Duration) -> Option<Duration> {
        let flush = self.awaits_flush().then(|| self.active_at.saturating_add(quiet_after));
        let damage = self.damage.as_ref().map(|_| self.active_at + LINGER_MOVED);
        let line = self.reader.has_unfinished_line().then(|| self.active_at + UNFINISHED_LINE_TIMEOUT);
        [flush, line, damage, self.finishes_at()].into_iter().flatten().min().filter(|_| !self.may_have_more)
    }

    /// Does what is due for a file that has been read to its end. Returns whether the file is finished.
    pub fn rest(&mut self, quiet_after: Duration, positions: &mut FilePositions, now: Duration) -> bool {
        if self.next_timer(quiet_after).is_none_or(|due| due > now) {
            return false;
        }
        // A write may have come since the last look.
        if !self.read(positions, now) || self.may_have_more {
            self.may_have_more = true;
            return false;
        }
        let is_finished = self.finishes_at().is_some_and(|due| due <= now);
        if let Some(damage) = self.damage.take_if(|_| is_finished || self.active_at + LINGER_MOVED <= now) {
            self.reader.abandon(&damage, positions);
        }
        if is_finished {
            self.reader.cut(Input::Ended, positions);
        } else if self.reader.has_unfinished_line() && self.active_at + UNFINISHED_LINE_TIMEOUT <= now {
            self.reader.cut_unfinished(positions);
        } else if self.active_at.saturating_add(quiet_after) <= now {
            self.flush(positions);
        }
        is_finished
    }
}
