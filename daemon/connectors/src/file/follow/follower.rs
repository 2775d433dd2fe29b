//! The state of a source that follows files. It reaches the world only through a `FileSystem` and its context.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::admit::Admission;
use super::copies::CopyDetector;
use super::gaps::Gaps;
use super::generation::{FollowedFile, Location};
use super::logs::{Log, Logs, Lost, log_name};
use super::survey::survey;
use crate::file::config::SourceConfig;
use crate::file::file_system::{FileId, FileStat, Nanos};
use crate::file::names::are_related;
use crate::file::positions::FilePositions;
use crate::file::selection::Listing;
use headgate_data::codec::Packing;
use headgate_data::event::Partition;
use headgate_model::node::SourceContext;
use headgate_model::node::stats;

/// A log may be rotated just before it is first seen, so its rotated files of this last minute count as its generations.
const NEW_LOG_MARGIN: Nanos = 60_000_000_000;
/// Files are stamped by a clock that lags the system's by up to this much.
const STAMP_LAG: Nanos = 20_000_000;

/// In the middle of a rotation a log has no file, which is no fault.
const MISMATCH_GRACE: Duration = Duration::from_secs(5);

/// # Order of calls
///
/// Call [`scan`](Self::scan) first. After that call it at intervals, and sooner if names have changed or
/// [`needs_scan`](Self::needs_scan) says so. In between, call [`poll_timers`](Self::poll_timers), and call
/// [`work`](Self::work) while [`has_work`](Self::has_work) says so and the pipeline has room. Call [`stop`](Self::stop)
/// last.
pub(super) struct Follower<'a> {
    config: &'a SourceConfig,
    context: &'a dyn SourceContext,
    positions: FilePositions<'a>,
    logs: Logs,
    copies: CopyDetector,
    /// The logs that have more to read. Each gets one read in its turn.
    turns: VecDeque<PathBuf>,
    /// The log of each file, by the real path that notifications name.
    by_real_path: HashMap<PathBuf, PathBuf>,
    /// The folders in which the options could match a new file.
    matched_folders: BTreeSet<PathBuf>,
    partitions: Vec<Partition>,
    next_timer: Option<Duration>,
    needs_scan: bool,
    /// A file has been given up since the last scan, so a copy of it may now take its position.
    has_retired: bool,
    has_scanned: bool,
    has_caught_up: bool,
    /// From when on the status says that a glob matches nothing.
    mismatch_due: Option<Duration>,
    fault: Option<String>,
}

impl<'a> Follower<'a> {
    pub fn new(config: &'a SourceConfig, context: &'a dyn SourceContext) -> Result<Follower<'a>, String> {
        Ok(Follower {
            config,
            context,
            positions: FilePositions::load(context)?,
            logs: Logs::default(),
            copies: CopyDetector::default(),
            turns: VecDeque::new(),
            by_real_path: HashMap::new(),
            matched_folders: BTreeSet::new(),
            partitions: Vec::new(),
            next_timer: None,
            needs_scan: true,
            has_retired: false,
            has_scanned: false,
            has_caught_up: false,
            mismatch_due: Some(Duration::ZERO),
            fault: None,
        })
    }

    pub fn needs_scan(&self) -> bool {
        self.needs_scan
    }

    pub fn has_work(&self) -> bool {
        !self.turns.is_empty() || self.positions.has_unsent()
    }

    /// The folders in which a change may concern the source.
    pub fn folders(&self) -> BTreeSet<PathBuf> {
        let followed: HashSet<_> = self.by_real_path.keys().filter_map(|path| path.parent()).collect();
        // A folder that is missing will appear in the nearest one that exists.
        let nearest = |folder: &PathBuf| folder.ancestors().find_map(|it| self.config.file_system().real_path(it).ok());
        let matched = self.matched_folders.iter().filter_map(nearest);
        matched.chain(followed.into_iter().map(Into::into)).collect()
    }

    pub fn notice_write(&mut self, real_path: &Path) {
        let Some((_, name, log)) = self.by_real_path.get(real_path).and_then(|name| self.logs.get_full_mut(name))
        else {
            return;
        };
        for file in log.files.iter_mut().filter(|file| file.reader.content.real_path == real_path) {
            file.may_have_more = true;
        }
        queue(&mut self.turns, name, log);
    }

    /// Compares the files that match with those that are followed, and settles the logs in which anything has changed.
    pub fn scan(&mut self, now: Duration) {
        let began_at = self.config.file_system().now();
        let Listing { files, folders, fault, mismatch } = self.config.selection.list(self.config.file_system());
        self.matched_folders = folders;
        let names: HashSet<&Path> = files.iter().map(|(path, _)| &**path).collect();
        if !self.has_scanned {
            self.restore_logs(&names);
        }
        let mut unknown: HashMap<FileId, &(PathBuf, FileStat)> = files.iter().map(|file| (file.1.id, file)).collect();
        let mut has_changed = self.observe(&mut unknown, now) | self.move_renamed(&names);
        self.copies.retain(|id| unknown.contains_key(id));
        let may_unpark = std::mem::take(&mut self.has_retired) || self.logs.values().any(|log| !log.is_settled);
        for (path, stat) in files.iter().filter(|(_, stat)| unknown.contains_key(&stat.id)) {
            if may_unpark || !self.copies.is_known_copy(stat) {
                self.log(self.log_name(path, &names)).unsettle(false);
            }
        }
        if !self.has_scanned || self.logs.values().any(|log| !log.is_settled) {
            let survey = survey(self.config, &mut self.logs, &mut self.positions, now);
            let admission = Admission::new(self.config, &mut self.logs, &mut self.positions, &mut self.copies, now);
            admission.run(survey, &mut Gaps::new(self.context.stats()));
            has_changed = true;
        }
        self.needs_scan = self.logs.values().any(|log| !log.is_settled);
        let horizon = &mut self.positions.horizon_of_new_logs;
        *horizon = Some(horizon.map_or(began_at - STAMP_LAG, |known| known.max(began_at - NEW_LOG_MARGIN)));
        self.save_and_queue();
        if has_changed || !self.has_scanned {
            self.files_changed();
        }
        self.mismatch_due = mismatch.as_ref().map(|_| self.mismatch_due.unwrap_or(now + MISMATCH_GRACE));
        let mismatch = mismatch.filter(|_| self.mismatch_due.is_some_and(|due| due <= now));
        let own_faults =
            self.logs.values().flat_map(|log| log.files.iter().map(|file| &file.fault).chain([&log.fault]));
        self.show(fault.or_else(|| own_faults.flatten().next().cloned()).or(mismatch));
        self.publish_gauges();
        self.has_scanned = true;
        self.next_timer = Some(now);
        self.check_caught_up();
    }

    /// The sizes are those of the scan. How much a compressed file holds is not known, so it counts as nothing.
    fn publish_gauges(&self) {
        let readers = || self.logs.values().flat_map(|log| &log.files).map(|file| &file.reader);
        let plain = readers().filter(|reader| reader.content.packing != Packing::Compressed);
        let lag = plain.map(|reader| reader.content.stat.size.saturating_sub(reader.offset())).sum();
        self.context.stats().cell(stats::FILE_LAG, &[]).set(lag);
        self.context.stats().cell(stats::FILES_FOLLOWED, &[]).set(readers().count() as u64);
    }

    fn log_name(&self, path: &Path, matched: &HashSet<&Path>) -> PathBuf {
        log_name(path, |name| matched.contains(name) || self.logs.contains_key(name))
    }

    fn log(&mut self, name: PathBuf) -> &mut Log {
        self.logs.entry(name).or_insert_with(|| Log {
            horizon: self.positions.horizon_of_new_logs,
            is_from_first_start: !self.has_scanned && !self.positions.has_run_before,
            delays_catching_up: !self.has_scanned,
            ..Log::default()
        })
    }

    /// At a start no file is open, so every stored position is lost until a file claims it.
    fn restore_logs(&mut self, matched: &HashSet<&Path>) {
        let selection = &self.config.selection;
        let mut restored = HashSet::new();
        let stored: Vec<_> = self.positions.live().map(|(key, position)| (key, position.clone())).collect();
        for (key, position) in stored {
            let path = Path::new(&position.path);
            let is_log = |name: &Path| matched.contains(name) || (!selection.matches(path) && selection.matches(name));
            let name = position.log.as_ref().map_or_else(|| log_name(path, is_log), Into::into);
            if selection.matches(&name) {
                let log = self.logs.entry(name).or_insert_with(|| Log { delays_catching_up: true, ..Log::default() });
                log.horizon = log.horizon.max(position.horizon);
                if position.log.is_none() {
                    log.target = position.real_path.map(Into::into);
                }
                log.lost.push(Lost { key, reader: None });
                restored.insert(key);
            }
        }
        // A file that still exists, and that the options merely leave out, keeps its position.
        let file_system = self.config.file_system();
        self.positions.retire_where(|key, position| {
            !restored.contains(&key)
                && !file_system.stat(position.path.as_ref()).is_ok_and(|stat| stat.id.inode == position.inode)
        });
    }

    /// Brings each followed file up to date, and takes it out of `matched`. Returns whether any has another name now.
    fn observe(&mut self, matched: &mut HashMap<FileId, &(PathBuf, FileStat)>, now: Duration) -> bool {
        let mut has_moved = false;
        for (name, log) in &mut self.logs {
            let mut has_rotated = false;
            for file in &mut log.files {
                let before = (file.location, file.path().as_os_str() == name.as_os_str());
                let stat = match matched.remove(&file.id()) {
                    Some((path, stat)) => {
                        has_moved |= path.as_os_str() != file.path().as_os_str();
                        file.found_at(path, Location::Matched, self.config, now);
                        Some(*stat)
                    }
                    None => locate_unmatched(file, self.config, now),
                };
                has_rotated |= stat.is_none_or(|stat| file.observe(stat));
                has_rotated |= before != (file.location, file.path().as_os_str() == name.as_os_str());
            }
            // Only another survey can show that a fault has passed.
            if has_rotated || log.fault.is_some() {
                log.unsettle(has_rotated);
            }
        }
        has_moved
    }

    /// A file that has been renamed to another log's name joins that log, once its own log need not wait for it.
    fn move_renamed(&mut self, matched: &HashSet<&Path>) -> bool {
        let mut moves = Vec::new();
        for (name, log) in &self.logs {
            let is_renamed = |file: &&FollowedFile| file.location == Location::Matched && file.path() != name;
            for file in log.files.iter().filter(is_renamed) {
                let other = self.log_name(file.path(), matched);
                if other != *name && !(file.may_have_more && are_related(name, &other)) {
                    moves.push((file.id(), name.clone(), other));
                }
            }
        }
        for (id, from, to) in &moves {
            let moved: Vec<_> = self.logs[from].files.extract_if(.., |file| file.id() == *id).collect();
            for mut file in moved {
                file.reader.generation.log.clone_from(to);
                file.is_unsaved = true;
                let log = self.log(to.clone());
                log.files.push(file);
                log.unsettle(false);
            }
        }
        !moves.is_empty()
    }

    fn save_and_queue(&mut self) {
        for (name, log) in &mut self.logs {
            for file in log.files.iter_mut().filter(|file| file.is_unsaved) {
                file.is_unsaved = false;
                file.reader.save(&mut self.positions);
            }
            queue(&mut self.turns, name, log);
        }
    }

    fn files_changed(&mut self) {
        self.logs
            .retain(|_, log| !log.is_settled || !log.files.is_empty() || !log.lost.is_empty() || log.fault.is_some());
        let files = || self.logs.iter().flat_map(|(name, log)| log.files.iter().map(move |file| (name, file)));
        self.by_real_path = files().map(|(name, file)| (file.reader.content.real_path.clone(), name.clone())).collect();
        let mut partitions: Vec<_> =
            files().map(|(_, file)| Partition { name: file.reader.label.clone(), number: 0 }).collect();
        partitions.dedup();
        self.positions.drop_oldest_retired(self.by_real_path.len());
        if self.positions.has_unsent() || !self.has_scanned {
            self.positions.save_start();
        }
        if partitions != self.partitions {
            self.partitions.clone_from(&partitions);
            self.context.announce(partitions);
        }
    }

    fn show(&mut self, fault: Option<String>) {
        match &fault {
            _ if fault == self.fault => {}
            Some(fault) => self.context.stats().report_error(fault),
            None => self.context.stats().clear_error(),
        }
        self.fault = fault;
    }

    fn check_caught_up(&mut self) {
        let is_behind = |log: &Log| log.delays_catching_up || log.files.iter().any(|file| file.delays_catching_up);
        if !self.has_caught_up && !self.logs.values().any(is_behind) {
            self.has_caught_up = true;
            self.context.caught_up();
        }
    }

    /// Gives one log its turn.
    pub fn work(&mut self, now: Duration) {
        let turn = self.turns.pop_front().and_then(|name| self.logs.get_full_mut(&name));
        if let Some((_, name, log)) = turn {
            log.is_queued = false;
            if log.is_settled && !read(log, &mut self.positions, now) {
                log.unsettle(true);
                self.needs_scan = true;
            }
            let timers = log.files.iter().map(|file| file.next_timer(self.config.quiet_after));
            self.next_timer = timers.chain([self.next_timer]).flatten().min();
            queue(&mut self.turns, name, log);
        }
        self.positions.flush();
        if self.turns.is_empty() {
            self.check_caught_up();
        }
    }

    /// Does what is due for the files that have stayed quiet, and returns when to call this again.
    pub fn poll_timers(&mut self, now: Duration) -> Option<Duration> {
        if self.next_timer.is_none_or(|due| due > now) {
            return self.next_timer;
        }
        let quiet_after = self.config.quiet_after;
        let mut has_retired = false;
        self.next_timer = None;
        for (name, log) in self.logs.iter_mut().filter(|(_, log)| log.is_settled) {
            let finished: Vec<_> =
                log.files.extract_if(.., |file| file.rest(quiet_after, &mut self.positions, now)).collect();
            for FollowedFile { reader, .. } in finished {
                self.positions.retire(reader.key, reader.position());
                has_retired = true;
            }
            let timers = log.files.iter().map(|file| file.next_timer(quiet_after));
            self.next_timer = timers.chain([self.next_timer]).flatten().min();
            queue(&mut self.turns, name, log);
        }
        if has_retired {
            self.has_retired = true;
            self.needs_scan = true;
            self.files_changed();
        }
        self.next_timer
    }

    pub fn stop(mut self) {
        if self.has_scanned {
            self.positions.save_start();
        }
        self.positions.flush();
    }
}

fn queue(turns: &mut VecDeque<PathBuf>, name: &Path, log: &mut Log) {
    if !log.is_queued && log.has_work() {
        log.is_queued = true;
        turns.push_back(name.into());
    }
}

/// The state of a file whose name the options do not match. `None` if it can no longer be reached.
fn locate_unmatched(file: &mut FollowedFile, config: &SourceConfig, now: Duration) -> Option<FileStat> {
    let by_name = config.file_system().stat(&file.reader.content.real_path).ok().filter(|stat| stat.id == file.id());
    file.set_location(if by_name.is_some() { Location::Unmatched } else { Location::Unknown }, now);
    by_name.or_else(|| file.reader.content.handle.file().and_then(|file| file.stat()).ok())
}

/// Reads the oldest generation that has a backlog. If none has, each that may have more is read, since a writer may go on
/// with an old one. Returns false if a file has been replaced.
fn read(log: &mut Log, positions: &mut FilePositions, now: Duration) -> bool {
    let Some(oldest) = log.files.iter().position(|file| file.backlog.is_some()) else {
        return (0..log.files.len())
            .all(|index| !log.files[index].may_have_more || read_one(log, index, positions, now));
    };
    read_one(log, oldest, positions, now)
}

fn read_one(log: &mut Log, index: usize, positions: &mut FilePositions, now: Duration) -> bool {
    // The last multiline event of a generation goes before the first of the next.
    if !log.files[index].reader.content.is_blank() {
        for earlier in log.files[..index].iter_mut().filter(|earlier| !earlier.reader.has_unread()) {
            earlier.flush(positions);
            earlier.reader.cut_unfinished(positions);
        }
    }
    log.files[index].read(positions, now)
}
