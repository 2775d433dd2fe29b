//! Matches the files that a survey has found with the known positions, and settles their logs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use super::copies::{CopyContext, CopyDetector, Likeness};
use super::gaps::Gaps;
use super::generation::{FollowedFile, Location};
use super::logs::{Logs, Lost};
use super::survey::{Candidate, Relation, Survey, View};
use crate::file::config::SourceConfig;
use crate::file::content::Content;
use crate::file::file_system::{Inode, Nanos};
use crate::file::names::{Rank, are_related, related_stems, rotations, stem, uncompressed};
use crate::file::position::{FilePosition, HEAD};
use crate::file::positions::{FilePositions, Key};
use crate::file::reader::{Generation, Reader};
use headgate_data::codec::Packing;
use headgate_model::node::Start;

/// Some file systems keep times only to this many nanoseconds.
const COARSEST_TIME: u64 = 2_000_000_000;

/// What has come of one log's candidates.
#[derive(Default)]
struct Outcome {
    has_new_files: bool,
    /// The files that had no position.
    new_keys: HashSet<Key>,
    /// A generation was found that had never been under the log's name while the source looked.
    has_unseen: bool,
    has_copy: bool,
    /// The file under the log's name was recognised beyond doubt.
    is_current_known: bool,
    needs_another_survey: bool,
}

pub(super) struct Admission<'a, 'p> {
    config: &'a SourceConfig,
    logs: &'a mut Logs,
    positions: &'a mut FilePositions<'p>,
    copies: &'a mut CopyDetector,
    views: BTreeMap<usize, View>,
    outcomes: BTreeMap<usize, Outcome>,
    /// The log of each lost position.
    losers: HashMap<Key, usize>,
    now: Duration,
}

/// A candidate, and its place among the new generations.
type Ordered = (Candidate, u64);

impl<'a, 'p> Admission<'a, 'p> {
    pub fn new(
        config: &'a SourceConfig,
        logs: &'a mut Logs,
        positions: &'a mut FilePositions<'p>,
        copies: &'a mut CopyDetector,
        now: Duration,
    ) -> Admission<'a, 'p> {
        let lost =
            logs.values().enumerate().flat_map(|(index, log)| log.lost.iter().map(move |lost| (lost.key, index)));
        let losers = lost.collect();
        Admission { config, logs, positions, copies, views: BTreeMap::new(), outcomes: BTreeMap::new(), losers, now }
    }

    pub fn run(mut self, Survey { views, mut candidates }: Survey, gaps: &mut Gaps) {
        self.views = views;
        sort_by_age(&mut candidates);
        let candidates: Vec<Ordered> = candidates.into_iter().map(|it| (it, self.positions.next_key())).collect();
        let unchanged = |_: &Content, position| position;
        // Every file takes its own position before any other may inherit it.
        let mut candidates = self.claim(candidates, unchanged, |positions, Candidate { content, relation, .. }| {
            positions.find_own(content, |position| match relation {
                // A truncated file keeps its inode, and may well be filled with the same first lines again.
                Relation::Current | Relation::Other => !position.retired,
                Relation::Matched | Relation::Recent => true,
            })
        });
        self.note_rotations();
        let on_disk: HashSet<Inode> =
            self.views.values().flat_map(|view| &view.rotated).map(|(_, stat)| stat.id.inode).collect();
        // A file and its unfinished archive may both be there, and the plain one must win.
        candidates.sort_by_key(|(it, _)| (it.relation == Relation::Current, it.content.packing == Packing::Compressed));
        let candidates = self.claim(candidates, unchanged, |positions, Candidate { content, relation, .. }| {
            let is_archive = content.packing == Packing::Compressed;
            positions.find_original(content, |position| {
                !position.retired
                    || (*relation != Relation::Other && (is_archive || !on_disk.contains(&position.inode)))
            })
        });
        let mut candidates =
            self.claim(candidates, Reader::end_of_copy, |positions, Candidate { content, relation, .. }| {
                positions.find_longer_original(content).filter(|_| *relation != Relation::Current)
            });
        // An original is followed before its copies are judged.
        candidates.sort_by_key(|(it, _)| (it.content.packing == Packing::Compressed, it.relation != Relation::Current));
        let mut by_stem: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, name) in self.logs.keys().enumerate() {
            by_stem.entry(stem(name)).or_default().push(index);
        }
        for (candidate, order) in candidates {
            self.admit_unknown(candidate, order, &by_stem);
        }
        for (index, view) in std::mem::take(&mut self.views) {
            self.settle(index, &view, gaps);
        }
    }

    /// Follows the candidates for which `find` has a position, and returns the others.
    fn claim(
        &mut self,
        candidates: Vec<Ordered>,
        adapt: fn(&Content, FilePosition) -> FilePosition,
        find: impl Fn(&FilePositions, &Candidate) -> Option<Key>,
    ) -> Vec<Ordered> {
        let mut unclaimed = Vec::new();
        for (candidate, order) in candidates {
            let Some(key) = find(self.positions, &candidate).filter(|_| !candidate.content.is_blank()) else {
                unclaimed.push((candidate, order));
                continue;
            };
            let loser = self.losers.get(&key).copied();
            if loser.is_some_and(|loser| !self.views.contains_key(&loser)) {
                self.outcome(candidate.log).needs_another_survey = true;
            } else if let Some(position) = self.positions.claim(key) {
                let position = adapt(&candidate.content, position);
                self.continue_at(candidate, key, position, loser);
            }
        }
        unclaimed
    }

    fn outcome(&mut self, log: usize) -> &mut Outcome {
        self.outcomes.entry(log).or_default()
    }

    fn continue_at(&mut self, candidate: Candidate, key: Key, position: FilePosition, loser: Option<usize>) {
        let Candidate { content, relation, is_in_subfolder, .. } = &candidate;
        let is_related =
            |&log: &usize| self.logs.get_index(log).is_some_and(|(name, _)| are_related(name, &content.path));
        let log = loser.filter(|log| *relation != Relation::Current || is_related(log)).unwrap_or(candidate.log);
        if *is_in_subfolder {
            self.views.entry(log).or_default().archives.extend(content.path.parent().map(Into::into));
        }
        if *relation == Relation::Current && position.head_length() == HEAD && position.inode == content.stat.id.inode {
            self.outcome(candidate.log).is_current_known = true;
        }
        self.follow(candidate, log, key, position);
    }

    /// At a start there is no earlier look to compare with, so a log has rotated unless all is as it was left.
    fn note_rotations(&mut self) {
        for &index in self.views.keys() {
            let log = &mut self.logs[index];
            let is_as_left = self.outcomes.get(&index).is_some_and(|outcome| outcome.is_current_known)
                && log.lost.iter().all(|lost| self.positions.get(lost.key).is_none());
            log.has_rotated |= log.current.is_none() && !is_as_left;
        }
    }

    fn admit_unknown(&mut self, candidate: Candidate, order: u64, by_stem: &HashMap<String, Vec<usize>>) {
        let Candidate { content, relation, log: index, is_in_subfolder } = &candidate;
        let log = &self.logs[*index];
        let lost = log.lost.iter().filter_map(|lost| self.positions.get(lost.key));
        let was_blank = lost.into_iter().any(|it| it.is_blank() && it.inode == content.stat.id.inode);
        let is_archived = |folder: &Path| self.views.get(index).is_some_and(|view| view.archives.contains(folder));
        let is_wanted = match relation {
            Relation::Current | Relation::Matched => true,
            Relation::Recent | Relation::Other if was_blank => true,
            Relation::Recent => {
                log.has_rotated
                    && !content.is_blank()
                    && (!is_in_subfolder || content.path.parent().is_some_and(is_archived))
            }
            Relation::Other => false,
        };
        let stems = related_stems(&content.path);
        let related = stems.iter().filter_map(|stem| by_stem.get(stem)).flatten().filter(|other| *other != index);
        // The file under a log's name is no copy of that log's earlier generations, however alike they are.
        let own = Some(index).filter(|_| *relation != Relation::Current);
        let followed = own.into_iter().chain(related).flat_map(|&log| &self.logs[log].files).map(|file| &file.reader);
        let is_first_start = log.is_from_first_start;
        let copy_context = CopyContext { is_urgent: log.has_rotated, is_first_start, now: self.now };
        match is_wanted.then(|| self.copies.judge(content, followed, copy_context)) {
            // A file that was closed and has moved since the survey matches nothing, whatever it holds.
            _ if !content.has_same_head() => {
                self.copies.forget(content.stat.id);
                self.outcome(*index).needs_another_survey = true;
            }
            None => {}
            Some(Likeness::Copy) => self.outcome(*index).has_copy = true,
            Some(Likeness::Outdated) => self.outcome(*index).needs_another_survey = true,
            Some(Likeness::New) => {
                self.outcome(*index).new_keys.insert(order);
                let position = if is_first_start && self.positions.rewound_to.unwrap_or(self.config.start) == Start::End
                {
                    Reader::end_of(content)
                } else if self.config.is_too_old(&content.stat) {
                    Reader::skipping(content)
                } else {
                    FilePosition::default()
                };
                self.outcome(*index).has_unseen |= *relation != Relation::Current && !was_blank && !content.is_blank();
                let index = *index;
                self.follow(candidate, index, order, FilePosition { order, ..position });
            }
        }
    }

    fn follow(&mut self, candidate: Candidate, index: usize, key: Key, position: FilePosition) {
        let is_matched = matches!(candidate.relation, Relation::Current | Relation::Matched);
        let location = if is_matched { Location::Matched } else { Location::Unmatched };
        self.outcome(index).has_new_files = true;
        let Some((name, log)) = self.logs.get_index_mut(index) else { return };
        let generation = Generation { log: name.clone(), order: position.order, horizon: log.horizon };
        let mut reader = Reader::new(candidate.content, key, position);
        reader.generation = generation;
        log.files.push(FollowedFile::new(reader, location, self.now));
    }

    fn settle(&mut self, index: usize, view: &View, gaps: &mut Gaps) {
        let outcome = self.outcomes.remove(&index).unwrap_or_default();
        // The positions of a log that cannot be read are kept for when it can.
        if !outcome.needs_another_survey && !view.is_current_unreadable {
            self.report_gaps(index, view, &outcome, gaps);
            self.advance_horizon(index, view);
            self.logs[index].has_rotated = false;
            self.logs[index].is_from_first_start = false;
            self.logs[index].current = view.current.map(|stat| stat.id);
        }
        let Some((name, log)) = self.logs.get_index_mut(index) else { return };
        log.lost.retain(|lost| self.positions.get(lost.key).is_some());
        log.is_settled = !outcome.needs_another_survey;
        // The next survey may find an older generation than these, which must come first.
        log.files.retain(|file| log.is_settled || !outcome.new_keys.contains(&file.reader.key));
        let current = view.current.map(|stat| stat.id);
        let clock = self.config.file_system().now();
        for file in &mut log.files {
            if Some(file.id()) == current {
                let real_path = &file.reader.content.real_path;
                file.has_ambiguous_time = file.reader.content.stat.modified.abs_diff(clock) < COARSEST_TIME;
                log.target = (real_path != name).then(|| real_path.clone());
                if outcome.has_new_files {
                    file.reader.generation.order = self.positions.next_key();
                    file.is_unsaved = true;
                }
            }
            file.is_unsaved |= std::mem::replace(&mut file.reader.generation.horizon, log.horizon) != log.horizon;
            if outcome.has_new_files {
                file.set_backlog();
                file.delays_catching_up |= log.delays_catching_up;
            }
        }
        log.delays_catching_up &= !log.is_settled;
        log.files.sort_by_key(|file| (file.reader.generation.order, file.reader.content.stat.modified));
    }

    /// Retires the lost positions that nothing has claimed.
    fn report_gaps(&mut self, index: usize, view: &View, outcome: &Outcome, gaps: &mut Gaps) {
        let Some((name, log)) = self.logs.get_index_mut(index) else { return };
        let mut last_known_write = None;
        let mut has_reported = false;
        for Lost { key, reader } in std::mem::take(&mut log.lost) {
            let Some(position) = self.positions.claim(key) else { continue };
            let was_current = position.log.is_none();
            // A truncation that the source has seen, with all lines read, is how some programs start their log anew.
            let was_watched = reader.as_ref().is_some_and(|reader| reader.content.handle.file().is_ok());
            let may_have_grown = was_current && view.current.is_some() && (!was_watched || outcome.has_unseen);
            if position.has_unread || (may_have_grown && !position.is_blank()) {
                gaps.lost(&position);
                has_reported = true;
            }
            self.positions.retire(key, position);
            // A copy would have finished the half-read record. Without one, the record is sent as it is.
            if let Some(mut reader) = reader {
                reader.flush_retired(self.positions);
            }
        }
        for file in log.files.iter().filter(|file| Some(file.id()) == log.current) {
            let Ok(stat) = file.reader.content.handle.file().and_then(|file| file.stat()) else { continue };
            last_known_write = Some(stat.modified);
            if stat.is_deleted && outcome.has_unseen && !outcome.has_copy {
                gaps.outrun(name);
            }
        }
        let is_unseen = |modified| last_known_write.or(log.horizon).is_some_and(|known| known < modified);
        if let Some((path, _)) = view.unreadable.iter().find(|(_, stat)| is_unseen(stat.modified))
            && log.has_rotated
            && !has_reported
        {
            gaps.unreadable(path);
        }
    }

    fn advance_horizon(&mut self, index: usize, view: &View) {
        let log = &mut self.logs[index];
        // A file that is dated in the future must not hide the generations that come until then.
        let now = self.config.file_system().now();
        let is_first_look = log.horizon.is_none();
        if is_first_look {
            log.horizon = view.rotated.iter().map(|(_, stat)| stat.modified.min(now).saturating_add(1)).max();
        }
        if log.has_rotated || is_first_look {
            log.horizon = log.horizon.max(view.current.map(|stat| stat.modified.min(now))).or(Some(now));
        }
        // The newest of the files from before the source may yet be compressed, and would then look like a new one.
        let plain = view.rotated.iter().filter(|(path, _)| is_first_look && uncompressed(path).is_none());
        if let Some((path, _)) = plain.max_by_key(|(_, stat)| stat.modified)
            && !self.config.selection.matches(path)
            && let Ok(content) = self.config.open(path)
        {
            let position = Reader::end_of(&content);
            let key = self.positions.next_key();
            self.positions.retire(key, Reader::new(content, key, position).position());
        }
    }
}

/// Sorts candidates from the oldest generation to the newest.
fn sort_by_age(candidates: &mut [Candidate]) {
    let style = |content: &Content| rotations(&content.path).first().map(|it| (it.is_dated(), it.rank()));
    // An archive may be dated when it was made. It is still older than the plain files that are named in its style.
    let mut oldest_plain: HashMap<(usize, bool), Nanos> = HashMap::new();
    for Candidate { content, log, .. } in candidates.iter().filter(|it| it.content.packing != Packing::Compressed) {
        if let Some((is_dated, _)) = style(content) {
            let oldest = oldest_plain.entry((*log, is_dated)).or_insert(Nanos::MAX);
            *oldest = content.stat.modified.min(*oldest);
        }
    }
    candidates.sort_by_cached_key(|Candidate { content, log, relation, .. }| {
        let (is_dated, rank): (bool, Rank) = style(content).unwrap_or_default();
        let limit = oldest_plain.get(&(*log, is_dated)).filter(|_| content.packing == Packing::Compressed);
        (*relation == Relation::Current, content.stat.modified.min(limit.copied().unwrap_or(Nanos::MAX)), rank)
    });
}
