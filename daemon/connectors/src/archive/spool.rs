//! The files that wait in the log, from their first event until they are published.
//!
//! Changes collect in memory until [`Spool::write`], and [`Spool::position`] holds only after that. The spool has no
//! thread and no clock.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::file::{ClosedFile, Extent, Settings, SpooledFile};
use super::record::{HEADER_SIZE, Header, Kind, State};
use super::recovery::Recovered;
use crate::segment_log::{Log, Segments};
use headgate_data::codec::{Encoder, Encoding};
use headgate_data::event::time::{self, Micros};
use headgate_data::event::{Event, json};
use headgate_model::node::SinkPosition;

/// A record of events ends with the event that takes it past this size.
const RECORD_SIZE: usize = 1 << 20;
/// About what a file takes in memory, besides its partition and its extents.
const FILE_WEIGHT: u64 = 512;
/// From this share of a limit on, the oldest files are closed, so that they are published before the spool is full.
const HIGH_FILL: f64 = 0.75;
/// A closed file waits this long for a regular checkpoint, and then asks for one.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Limits {
    pub file_size: u64,
    pub file_age: Duration,
    pub open_files: usize,
    /// The length of the log from the oldest unpublished file on.
    pub log_size: u64,
    /// The memory that the files and extents in that stretch take.
    pub index_size: u64,
}

#[derive(Clone, Copy)]
pub struct Now {
    /// The time of day, for expressions and for the names of files.
    pub wall: Micros,
    pub uptime: Duration,
}

struct OpenFile {
    file: SpooledFile,
    encoder: Encoder,
    size: u64,
    opened: Duration,
}

pub struct Spool {
    log: Log,
    limits: Limits,
    settings: Arc<Settings>,
    encoding: Encoding,
    /// The records that have yet to be appended to the log.
    unwritten: Vec<u8>,
    /// The lines of the next record.
    lines: Vec<u8>,
    /// By their ids, and so oldest first.
    open: BTreeMap<u64, OpenFile>,
    ids_by_partition: HashMap<Arc<str>, u64>,
    /// The closed files that no checkpoint covers yet, each with the time at which it was closed.
    uncommitted: VecDeque<(ClosedFile, Duration)>,
    /// The id of each unpublished file, with what `indexed` was when the file was opened.
    unpublished: BTreeMap<u64, u64>,
    /// The memory that all files and extents of this run have taken, whether they still exist or not.
    indexed: u64,
    events: usize,
}

impl Spool {
    /// The files that an earlier run has left open are closed, since the options may have changed.
    pub fn new(
        log: Log,
        recovered: Recovered,
        settings: Arc<Settings>,
        encoding: Encoding,
        limits: Limits,
        now: Now,
    ) -> Spool {
        let (unwritten, lines, open, ids_by_partition, uncommitted, unpublished, indexed) = Default::default();
        let events = recovered.events();
        let mut spool = Spool {
            log,
            limits,
            settings,
            encoding,
            unwritten,
            lines,
            open,
            ids_by_partition,
            uncommitted,
            unpublished,
            indexed,
            events,
        };
        for file in recovered.open.values().chain(recovered.closed.iter().map(|closed| &closed.file)) {
            spool.unpublished.insert(file.id, 0);
            spool.indexed += weight(file);
        }
        spool.uncommitted.extend(recovered.closed.into_iter().map(|closed| (closed, now.uptime)));
        for file in recovered.open.into_values() {
            spool.close_file(file, now);
        }
        spool
    }

    /// Adds events, each with its row, to a partition's file. `refused` gets the rows that cannot be encoded.
    pub fn add<'a>(
        &mut self,
        partition: &str,
        events: impl Iterator<Item = (usize, Event<'a>)>,
        now: Now,
        refused: &mut Vec<(usize, String)>,
    ) {
        let mut events = events.peekable();
        while events.peek().is_some() {
            let (mut new_encoder, mut count) = (None, 0);
            let known = self.ids_by_partition.get(partition).copied();
            let (encoder, size) = match known.and_then(|id| self.open.get_mut(&id)) {
                Some(open) => (&mut open.encoder, open.size),
                None => (new_encoder.insert(Encoder::new(&self.encoding)), 0),
            };
            let room = (self.limits.file_size - size).min(RECORD_SIZE as u64) as usize;
            self.lines.clear();
            while self.lines.len() < room
                && let Some((row, event)) = events.next()
            {
                match encoder.record(event, &mut self.lines) {
                    Ok(()) => {
                        self.lines.push(b'\n');
                        count += 1;
                    }
                    Err(why) => refused.push((row, why)),
                }
            }
            if count > 0
                && let Some(id) = new_encoder.map(|encoder| self.open_file(partition, encoder, now)).or(known)
            {
                self.add_lines(id, count, now);
            }
        }
    }

    fn open_file(&mut self, partition: &str, encoder: Encoder, now: Now) -> u64 {
        if self.open.len() >= self.limits.open_files {
            self.close_oldest(now);
        }
        let id = self.end();
        let mut payload = [partition.as_bytes(), b"\0"].concat();
        json::write_value(&mut payload, &self.settings);
        push_record(&mut self.unwritten, Header::new(Kind::Open, id, 0, &payload), &payload);
        let file =
            SpooledFile { id, partition: partition.into(), settings: self.settings.clone(), extents: Vec::new() };
        self.unpublished.insert(id, self.indexed);
        self.indexed += weight(&file);
        self.ids_by_partition.insert(file.partition.clone(), id);
        self.open.insert(id, OpenFile { file, encoder, size: 0, opened: now.uptime });
        id
    }

    fn add_lines(&mut self, id: u64, events: u32, now: Now) {
        let (offset, header) = (self.end(), Header::new(Kind::Events, id, events, &self.lines));
        let Some(open) = self.open.get_mut(&id) else { return };
        open.file.extents.push(Extent { offset, length: header.length, events });
        open.size += u64::from(header.length);
        push_record(&mut self.unwritten, header, &self.lines);
        self.indexed += size_of::<Extent>() as u64;
        self.events += events as usize;
        if open.size >= self.limits.file_size
            && let Some(full) = self.open.remove(&id)
        {
            self.close_file(full.file, now);
        }
    }

    fn close_oldest(&mut self, now: Now) {
        if let Some((_, oldest)) = self.open.pop_first() {
            self.close_file(oldest.file, now);
        }
    }

    /// A file gets its name only here, so that two copies of a `data_dir` never give one name to different events.
    fn close_file(&mut self, file: SpooledFile, now: Now) {
        let (closed_at, name) = (self.end(), unique_name(now.wall, &file.settings));
        push_record(&mut self.unwritten, Header::new(Kind::Close, file.id, 0, name.as_bytes()), name.as_bytes());
        self.ids_by_partition.remove(&file.partition);
        self.uncommitted.push_back((ClosedFile { file, name, closed_at, state: State::Waiting }, now.uptime));
    }

    /// Closes the files that are old, or that keep too much of the log from being deleted. `must_flush` closes all.
    pub fn roll(&mut self, must_flush: bool, now: Now) {
        while let Some((&id, oldest)) = self.open.first_key_value()
            && (must_flush || now.uptime - oldest.opened >= self.limits.file_age || self.fill_from(id) >= HIGH_FILL)
        {
            self.close_oldest(now);
        }
    }

    /// When the oldest open file is due to be closed.
    pub fn next_roll(&self) -> Option<Duration> {
        self.open.values().next().map(|oldest| oldest.opened.saturating_add(self.limits.file_age))
    }

    /// After an error the records are kept, and the call can be repeated.
    pub fn write(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.log.append(&self.unwritten)?;
            self.unwritten.clear();
            self.unwritten.shrink_to(4 * RECORD_SIZE);
        }
        Ok(())
    }

    fn end(&self) -> u64 {
        self.log.end() + self.unwritten.len() as u64
    }

    /// The offset of the oldest unpublished file.
    fn start(&self) -> u64 {
        self.unpublished.keys().next().copied().unwrap_or(self.end())
    }

    /// How near the log from this file on is to either of its limits, where 1 is the limit.
    fn fill_from(&self, id: u64) -> f64 {
        let Some(indexed_before) = self.unpublished.get(&id) else { return 0.0 };
        let of_log = (self.end() - id) as f64 / self.limits.log_size as f64;
        of_log.max((self.indexed - indexed_before) as f64 / self.limits.index_size as f64)
    }

    pub fn is_full(&self) -> bool {
        self.fill_from(self.start()) >= 1.0
    }

    pub fn size(&self) -> u64 {
        self.end() - self.start()
    }

    pub fn has_closed_files(&self) -> bool {
        self.unpublished.len() > self.open.len()
    }

    /// Whether nothing is being published, and the checkpoint that the next file has asked for has not come.
    pub fn is_commit_overdue(&self, now: Now) -> bool {
        self.unpublished.len() == self.open.len() + self.uncommitted.len()
            && self.uncommitted.front().is_some_and(|&(_, closed)| now.uptime - closed >= 2 * COMMIT_TIMEOUT)
    }

    /// The next closed file that lies before the committed offset. Report its publication to [`Spool::published`].
    pub fn take_committed(&mut self, committed: u64) -> Option<(ClosedFile, Segments)> {
        let (closed, _) = self.uncommitted.pop_front_if(|(closed, _)| closed.closed_at < committed)?;
        let segments = self.log.segments(closed.file.id, closed.closed_at + HEADER_SIZE as u64);
        Some((closed, segments))
    }

    pub fn published(&mut self, file: &SpooledFile) {
        self.unpublished.remove(&file.id);
        self.events -= file.events();
    }

    /// Deletes the segments that hold only published files.
    pub fn clean_up(&mut self) -> io::Result<()> {
        self.log.delete_before(self.start())
    }

    /// `None` while there are records to write.
    pub fn position(&self, must_flush: bool, now: Now) -> Option<SinkPosition> {
        let is_urgent = |&(_, closed): &(ClosedFile, Duration)| {
            must_flush || now.uptime - closed >= COMMIT_TIMEOUT || self.fill_from(self.start()) >= HIGH_FILL
        };
        self.unwritten.is_empty().then(|| SinkPosition {
            staged: self.end(),
            delivered: self.start(),
            undelivered_events: self.events,
            needs_commit: self.uncommitted.front().is_some_and(is_urgent),
        })
    }
}

fn push_record(out: &mut Vec<u8>, header: Header, payload: &[u8]) {
    header.write(out);
    out.extend_from_slice(payload);
}

fn weight(file: &SpooledFile) -> u64 {
    FILE_WEIGHT + (file.partition.len() + size_of_val(&file.extents[..])) as u64
}

/// The time, so that names sort by it, and 128 bits that the system's random source has seeded.
fn unique_name(wall: Micros, settings: &Settings) -> String {
    let time = time::calendar(wall).unwrap_or_default().format("%Y%m%dT%H%M%S%.3fZ").to_string().replace('.', "");
    let random = RandomState::new();
    format!("{time}-{:016x}{:016x}.{}", random.hash_one(0), random.hash_one(1), settings.extension())
}
