//! Follows files as they grow, appear, move, shrink and go.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::changes::Changes;
use super::config::{SourceConfig, unreadable};
use super::content::{Content, FilePosition, file_id};
use super::names::is_rotation_of;
use super::positions::FilePositions;
use super::reader::{Reader, Step};
use super::rotation::{CopyDetector, related_files};
use headgate_data::codec::Input;
use headgate_data::event::Partition;
use headgate_model::node::stats::node_log;
use headgate_model::node::{Room, SourceContext, Start};

/// For file systems that send no notifications.
const POLL_EVERY: Duration = Duration::from_millis(500);
/// Limits how often a busy folder is listed.
const LIST_AT_MOST_EVERY: Duration = Duration::from_millis(20);
/// A writer may go on with a file that was renamed or deleted until it is told to reopen.
const LINGER_MOVED: Duration = Duration::from_secs(60);
const LINGER_DELETED: Duration = Duration::from_secs(1);
/// How many reads one file gets before the other files have their turn.
const READS_PER_TURN: usize = 64;

struct Followed {
    reader: Reader,
    /// The file's size when the files were last listed.
    size: u64,
    /// The options match the file's present name.
    is_listed: bool,
    may_have_more: bool,
    active_at: Instant,
    /// The file's size when the source started, until it has been read that far.
    backlog: Option<u64>,
    /// Why the file's compressed data ended too early. The file may still be being written.
    fault: Option<io::Error>,
}

pub(super) struct Follower<'a> {
    config: &'a SourceConfig,
    context: &'a dyn SourceContext,
    positions: FilePositions<'a>,
    changes: Changes,
    /// Oldest first, so that a rotated file is finished before its successor.
    files: Vec<Followed>,
    copies: CopyDetector,
    /// Names have come or gone since the files were last listed.
    must_list: bool,
}

impl<'a> Follower<'a> {
    pub fn new(config: &'a SourceConfig, context: &'a Arc<dyn SourceContext>) -> Result<Follower<'a>, String> {
        let positions = FilePositions::load(&**context)?;
        let changes = Changes::new(context);
        Ok(Follower {
            config,
            context: &**context,
            positions,
            changes,
            files: Vec::new(),
            copies: CopyDetector::default(),
            must_list: true,
        })
    }

    pub fn run(mut self) -> Result<(), String> {
        self.begin();
        let mut listed_at = Instant::now();
        let mut caught_up = false;
        loop {
            let noticed = self.changes.take();
            self.must_list |= noticed.anything;
            let interval = |must_list| if must_list { LIST_AT_MOST_EVERY } else { POLL_EVERY };
            let lists = listed_at.elapsed() >= interval(self.must_list);
            for file in &mut self.files {
                file.may_have_more |=
                    lists || !file.is_listed || noticed.written.contains(&file.reader.content.real_path);
            }
            if !self.read_round() {
                return Ok(());
            }
            if lists {
                self.list(false);
                listed_at = Instant::now();
                self.must_list = false;
            }
            if !caught_up && self.files.iter().all(|file| file.backlog.is_none()) {
                caught_up = true;
                self.context.caught_up();
            }
            let has_more = self.files.iter().any(|file| file.may_have_more);
            let mut pause =
                if has_more { Duration::ZERO } else { interval(self.must_list).saturating_sub(listed_at.elapsed()) };
            if self.config.decoding.multiline.is_some()
                && self.files.iter().any(|file| file.reader.has_partial_record())
            {
                pause = pause.min((self.config.quiet_after / 4).max(LIST_AT_MOST_EVERY));
            }
            if !self.context.sleep(pause) {
                return Ok(());
            }
        }
    }

    fn begin(&mut self) {
        // A file that was empty and is empty again gives no sign of having been copied and truncated meanwhile.
        let unread =
            self.positions.unclaimed().into_iter().filter(|position| position.read.end == 0).collect::<Vec<_>>();
        self.list(true);
        for position in self.positions.unclaimed().iter().chain(&unread) {
            self.follow_rotated(position);
        }
        self.positions.retire_unclaimed();
        self.files.sort_by_key(|file| file.reader.content.about.modified().ok());
        for file in &mut self.files {
            let content = &file.reader.content;
            file.backlog = Some(if content.is_packed() { u64::MAX } else { content.about.len() });
        }
        if !self.positions.has_run_before {
            self.positions.note_start();
            if self.files.is_empty() {
                node_log!(info, self.context.stats(), "no file matches yet; waiting for one");
            }
        }
    }

    /// Starts following the files that match and are new, and notes which of the known ones have moved.
    fn list(&mut self, is_start: bool) {
        let known: HashMap<_, _> =
            self.files.iter().zip(0..).map(|(file, index)| (file_id(&file.reader.content.about), index)).collect();
        let mut names = vec![None; self.files.len()];
        let mut new = indexmap::IndexMap::new();
        let mut fault = None;
        for path in self.config.selection.list().0 {
            let found = path.metadata().and_then(|about| {
                if let Some(&index) = known.get(&file_id(&about)) {
                    Option::get_or_insert(&mut names[index], (path.clone(), about.len()));
                } else if about.is_file() {
                    let content = self.config.open(&path)?;
                    new.entry(file_id(&content.about)).or_insert(content);
                } else {
                    return Err(io::Error::other("only regular files can be followed"));
                }
                Ok(())
            });
            if let Err(error) = found
                && error.kind() != ErrorKind::NotFound
            {
                fault = Some(unreadable(&path, error));
            }
        }
        match fault {
            Some(fault) => self.context.stats().report_error(fault),
            None => self.context.stats().clear_error(),
        }
        let mut emptied = Vec::new();
        for (file, found) in self.files.iter_mut().zip(names) {
            let (name, size) = found.unzip();
            // The reader detects truncation by the content it has read. With nothing read yet, only the size shows it.
            if size.is_some_and(|size| std::mem::replace(&mut file.size, size) > size) && file.reader.offset() == 0 {
                emptied.push(file.reader.position_with_history());
            }
            if std::mem::replace(&mut file.is_listed, name.is_some()) != file.is_listed {
                file.active_at = Instant::now();
            }
            if let Some(name) = name.filter(|name| *name != file.reader.content.path) {
                file.reader.content.real_path = name.canonicalize().unwrap_or_default();
                file.reader.content.path = name;
                file.reader.store_position(self.context);
            }
        }
        // A name can change between being listed and being opened.
        new.retain(|id, _| !known.contains_key(id));
        self.copies.retain(|id| new.contains_key(id));
        self.follow_new(new.into_values().collect(), is_start);
        for position in &emptied {
            self.follow_rotated(position);
        }
        self.context.announce(self.files.iter().map(|file| Partition::file(&file.reader.content.path)).collect());
        let parents = self.files.iter().filter_map(|file| file.reader.content.real_path.parent().map(Into::into));
        self.changes.folders.watch_only(
            self.config.selection.folders().filter_map(|folder| folder.canonicalize().ok()).chain(parents).collect(),
        );
    }

    fn follow_new(&mut self, mut new: Vec<Content>, is_start: bool) {
        new.sort_by_key(|content| content.about.modified().ok());
        // Every file takes its own position before any other may inherit it.
        let mut unknown = Vec::new();
        for content in new {
            match self.positions.take_own(&content, false) {
                Some(position) => self.follow(Reader::new(content, position, &self.config.decoding), true),
                None => unknown.push(content),
            }
        }
        let is_first_start = is_start && !self.positions.has_run_before;
        let skips_backlog = is_first_start && self.config.start == Start::End;
        for content in unknown {
            let reader = match self.positions.take_inherited(&content) {
                Some(position) => Reader::new(content, position, &self.config.decoding),
                None if skips_backlog => Reader::at_end(content, self.positions.fresh().0, &self.config.decoding),
                None if !is_first_start && self.may_be_a_copy(&content) => continue,
                None => Reader::new(content, self.positions.fresh(), &self.config.decoding),
            };
            self.follow(reader, true);
        }
    }

    fn may_be_a_copy(&mut self, content: &Content) -> bool {
        self.copies.may_be_a_copy(content, self.files.iter().map(|file| &file.reader))
    }

    /// Looks beside a rotated file for the lines that come after its position.
    fn follow_rotated(&mut self, position: &FilePosition) {
        for original in position.names() {
            // Each adopted file goes to the front, which leaves the oldest first.
            for path in related_files(original, &self.config.selection) {
                let Ok(content) = self.config.open(&path) else { continue };
                let is_newer = is_rotation_of(original, &path)
                    && position.modified.is_some_and(|known| content.modified() > known);
                self.adopt(content, is_newer);
            }
        }
    }

    /// Follows a file that was found beside a rotated one. A file with no known position is followed only if it
    /// `is_newer` than the rotated one.
    fn adopt(&mut self, content: Content, is_newer: bool) {
        if self.files.iter().any(|file| file_id(&file.reader.content.about) == file_id(&content.about)) {
            return;
        }
        let known = self.positions.take_own(&content, true).or_else(|| self.positions.take_inherited(&content));
        let position = match known {
            Some(known) => known,
            None if is_newer && !self.may_be_a_copy(&content) => self.positions.fresh(),
            None => return,
        };
        self.follow(Reader::new(content, position, &self.config.decoding), false);
        self.files.rotate_right(1);
    }

    fn follow(&mut self, reader: Reader, is_listed: bool) {
        // Even an empty file needs a position, or its rotation during an outage would go unnoticed.
        reader.store_position(self.context);
        let size = reader.content.about.len();
        let active_at = Instant::now();
        self.files.push(Followed {
            reader,
            size,
            is_listed,
            may_have_more: true,
            active_at,
            backlog: None,
            fault: None,
        });
    }

    /// Gives each file a turn, and retires the files that are finished. False means stop.
    fn read_round(&mut self) -> bool {
        let config = self.config;
        let context = self.context;
        // A full pipeline ends the round, so that new files are still opened before rotation takes them away.
        let mut is_full = false;
        let mut has_room = || {
            is_full = is_full || context.room(POLL_EVERY) != Room::Free;
            !is_full
        };
        let over: Vec<_> = self.files.extract_if(.., |file| !file.take_turn(config, context, &mut has_room)).collect();
        for file in over {
            self.retire(file);
        }
        !context.stopping()
    }

    fn retire(&mut self, Followed { mut reader, is_listed, .. }: Followed) {
        let position = reader.position_with_history();
        let kept = self.positions.retire(reader.key, position.clone());
        if is_listed {
            self.follow_rotated(&position);
            self.must_list = true;
        }
        // A copy of the file would finish the half-read record. Without a copy, the record is sent as it is.
        if reader.has_partial_record() && kept.is_none_or(|key| self.positions.has(key)) {
            reader.flush_retired(self.context);
        }
    }
}

impl Followed {
    /// Reads the file for one turn. False if the file is finished.
    fn take_turn(
        &mut self,
        config: &SourceConfig,
        context: &dyn SourceContext,
        has_room: &mut dyn FnMut() -> bool,
    ) -> bool {
        for _ in 0..READS_PER_TURN {
            if !self.may_have_more || !has_room() {
                break;
            }
            match self.reader.step(context) {
                Ok(Step::Read) => {
                    self.active_at = Instant::now();
                    self.fault = None;
                }
                Ok(Step::Replaced) => return false,
                Ok(Step::AtEnd) => self.may_have_more = false,
                Ok(Step::Broken(fault)) => {
                    self.may_have_more = false;
                    self.fault = Some(fault);
                }
                Err(error) => {
                    context.stats().report_error(unreadable(&self.reader.content.path, error));
                    self.may_have_more = false;
                }
            }
        }
        self.backlog.take_if(|size| !self.may_have_more || self.reader.offset() >= *size);
        self.may_have_more || self.rest(config, context)
    }

    /// Does what is due for a file that has been read to its end. False if the file is finished.
    fn rest(&mut self, config: &SourceConfig, context: &dyn SourceContext) -> bool {
        let quiet = self.active_at.elapsed();
        if let Some(fault) = self.fault.take_if(|_| quiet > LINGER_MOVED) {
            self.reader.abandon(&fault, context);
        }
        let is_over =
            !self.is_listed && (quiet > LINGER_MOVED || (quiet > LINGER_DELETED && self.reader.content.is_deleted()));
        if is_over {
            self.reader.cut(Input::Ended, context);
        } else if config.decoding.multiline.is_some() && quiet >= config.quiet_after && self.reader.has_partial_record()
        {
            self.reader.cut(Input::Quiet, context);
        }
        !is_over
    }
}
