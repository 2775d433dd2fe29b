//! Takes a consistent look at the folders of the unsettled logs, and opens the files that may be their generations.
//!
//! Rotation goes on meanwhile, so the order matters:
//!
//! 1. The file under each log's name is opened, and its first bytes are noted. Every earlier generation is then already
//!    under another name.
//! 2. The folders are listed, and the candidates are opened.
//! 3. The folders are listed again. If anything of a log has moved, or its file has other first bytes, the log stays
//!    unsettled until the next survey.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::generation::Location;
use super::logs::Logs;
use crate::file::config::{SourceConfig, unreadable};
use crate::file::content::{Content, not_regular};
use crate::file::file_system::{FileId, FileKind, FileStat, FolderEntry};
use crate::file::names::{has_unreadable_compression, related_stems, rotations, stem, uncompressed};
use crate::file::positions::FilePositions;

/// logrotate's `olddir` is sought among a folder's own folders, unless there are more than this.
const MAX_SUBFOLDERS: usize = 32;

/// How a file's name and age relate it to a log.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    /// The file has the log's name.
    Current,
    /// The options match the file's rotated name, so it is read unless it is a copy.
    Matched,
    /// The file has a rotated name, and is new enough to be a generation that was never seen.
    Recent,
    /// The file counts only if it continues a lost position.
    Other,
}

pub(super) struct Candidate {
    pub content: Content,
    /// The log's index.
    pub log: usize,
    pub relation: Relation,
    pub is_in_subfolder: bool,
}

/// What was seen of one log.
#[derive(Default)]
pub(super) struct View {
    /// The file under the log's name.
    pub current: Option<FileStat>,
    pub is_current_unreadable: bool,
    /// The files beside the log that have its rotated names, and that are not followed.
    pub rotated: Vec<(PathBuf, FileStat)>,
    /// Those of them that are new enough to matter, but cannot be read.
    pub unreadable: Vec<(PathBuf, FileStat)>,
    /// The subfolders to which generations are known to have been moved.
    pub archives: HashSet<PathBuf>,
}

#[derive(Default)]
pub(super) struct Survey {
    /// The logs that have held still, by their indices.
    pub views: BTreeMap<usize, View>,
    pub candidates: Vec<Candidate>,
}

struct Surveyor<'a, 'p> {
    config: &'a SourceConfig,
    logs: &'a mut Logs,
    positions: &'a mut FilePositions<'p>,
    now: Duration,
    survey: Survey,
    /// The log of each file that is followed, or is a candidate already.
    owners: HashMap<FileId, usize>,
    /// Each name of an unsettled log, with that log's index.
    names: HashMap<PathBuf, usize>,
    listings: BTreeMap<PathBuf, Vec<FolderEntry>>,
    /// The entries that each log's view rests on.
    relied_on: HashMap<PathBuf, usize>,
    has_moved: BTreeSet<usize>,
}

pub(super) fn survey(config: &SourceConfig, logs: &mut Logs, positions: &mut FilePositions, now: Duration) -> Survey {
    let owners =
        logs.values().enumerate().flat_map(|(index, log)| log.files.iter().map(move |file| (file.id(), index)));
    let mut surveyor = Surveyor {
        config,
        owners: owners.collect(),
        logs,
        positions,
        now,
        survey: Survey::default(),
        names: HashMap::new(),
        listings: BTreeMap::new(),
        relied_on: HashMap::new(),
        has_moved: BTreeSet::new(),
    };
    let unsettled: Vec<_> = (0..surveyor.logs.len()).filter(|&index| !surveyor.logs[index].is_settled).collect();
    for &index in &unsettled {
        surveyor.open_current(index);
    }
    let folders: BTreeSet<PathBuf> = surveyor.names.keys().filter_map(|name| name.parent()).map(Into::into).collect();
    for folder in &folders {
        surveyor.find_rotated(folder);
    }
    for &index in &unsettled {
        surveyor.release_lost(index, None);
        surveyor.open_rotated(index);
    }
    surveyor.seek_lost(&folders);
    surveyor.finish()
}

impl Surveyor<'_, '_> {
    fn release_lost(&mut self, index: usize, only: Option<FileId>) {
        let log = &mut self.logs[index];
        let before = log.lost.len();
        let has_lost = log.release_lost(self.positions, |file| only.is_none_or(|id| id == file.id()));
        for reader in log.lost[before..].iter().filter_map(|lost| lost.reader.as_ref()) {
            self.owners.remove(&reader.content.stat.id);
        }
        log.has_rotated |= has_lost;
    }

    /// Notes a followed file's new name. Returns false if the file is not followed.
    fn relocate(&mut self, path: &Path, stat: FileStat, location: Location) -> bool {
        let Some(&owner) = self.owners.get(&stat.id) else { return false };
        let is_elsewhere = |path: &Path| !self.config.file_system().stat(path).is_ok_and(|found| found.id == stat.id);
        if let Some(file) = self.logs[owner].files.iter_mut().find(|file| file.id() == stat.id)
            && (file.location == Location::Unknown || is_elsewhere(file.path()))
        {
            file.found_at(path, location, self.config, self.now);
        }
        true
    }

    fn open_current(&mut self, index: usize) {
        let Some((name, log)) = self.logs.get_index_mut(index) else { return };
        let name = name.clone();
        let current = self.config.file_system().stat(&name).ok().filter(|stat| stat.kind != FileKind::Folder);
        log.fault = None;
        log.has_rotated |= log.current.is_some() && log.current != current.map(|stat| stat.id);
        self.names.extend(log.target.clone().map(|target| (target, index)));
        self.names.insert(name.clone(), index);
        self.survey.views.insert(index, View { current, ..View::default() });
        let Some(stat) = current else { return };
        self.relocate(&name, stat, Location::Matched);
        self.release_lost(index, Some(stat.id));
        if self.owners.contains_key(&stat.id) {
            return;
        }
        match if stat.kind == FileKind::Regular { self.config.open(&name) } else { Err(not_regular()) } {
            Ok(content) if content.stat.id == stat.id => {
                self.names.insert(content.real_path.clone(), index);
                self.add(content, index, Relation::Current, false);
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                self.logs[index].fault = Some(unreadable(&name, error));
                self.survey.views.entry(index).or_default().is_current_unreadable = true;
            }
            _ => _ = self.has_moved.insert(index),
        }
    }

    fn add(&mut self, content: Content, log: usize, relation: Relation, is_in_subfolder: bool) {
        self.owners.insert(content.stat.id, log);
        self.survey.candidates.push(Candidate { content, log, relation, is_in_subfolder });
    }

    fn list(&mut self, folder: &Path) -> Vec<FolderEntry> {
        let list = || self.config.file_system().list(folder).unwrap_or_default();
        self.listings.entry(folder.into()).or_insert_with(list).clone()
    }

    /// The log whose rotated name a file would have if it were in `home`.
    fn rotated_from(&self, home: &Path, entry: &FolderEntry) -> Option<usize> {
        rotations(&home.join(&entry.name)).iter().find_map(|rotation| self.names.get(&rotation.original).copied())
    }

    /// The state of a regular file that the options do not exclude. The log's view rests on this entry from now on.
    fn inspect(&mut self, path: &Path, log: usize) -> Option<FileStat> {
        self.relied_on.insert(path.into(), log);
        let stat = self.config.file_system().stat(path).ok()?;
        (stat.kind == FileKind::Regular && !self.config.selection.is_excluded(path)).then_some(stat)
    }

    fn location_of(&self, path: &Path) -> Location {
        if self.config.selection.matches(path) { Location::Matched } else { Location::Unmatched }
    }

    /// Notes the files that have rotated names of the logs in their folder.
    fn find_rotated(&mut self, folder: &Path) {
        for entry in self.list(folder) {
            let path = folder.join(&entry.name);
            let Some(log) = self.rotated_from(folder, &entry) else { continue };
            let Some(stat) = self.inspect(&path, log) else { continue };
            self.relocate(&path, stat, self.location_of(&path));
            if let Some(view) = self.survey.views.get_mut(&log) {
                view.rotated.push((path, stat));
            }
        }
    }

    fn open_rotated(&mut self, index: usize) {
        let Some(view) = self.survey.views.get_mut(&index) else { return };
        let mut rotated = std::mem::take(&mut view.rotated);
        let names: HashSet<_> = rotated.iter().map(|(path, _)| path.clone()).collect();
        rotated.retain(|(_, stat)| !self.owners.contains_key(&stat.id));
        for (path, stat) in &rotated {
            let is_being_compressed = uncompressed(path).is_some_and(|plain| names.contains(&plain));
            if self.config.selection.matches(path) {
                self.open(path, *stat, index, Relation::Matched, false);
            } else if !is_being_compressed {
                self.open_unmatched(path, *stat, index, true, false);
            }
        }
        self.survey.views.entry(index).or_default().rotated = rotated;
    }

    fn open_unmatched(&mut self, path: &Path, stat: FileStat, index: usize, is_rotated: bool, is_in_subfolder: bool) {
        let log = &self.logs[index];
        if is_rotated && log.horizon.is_some_and(|horizon| horizon <= stat.modified) {
            self.open(path, stat, index, Relation::Recent, is_in_subfolder);
        } else if !log.lost.is_empty() {
            self.open(path, stat, index, Relation::Other, is_in_subfolder);
        }
    }

    fn open(&mut self, path: &Path, stat: FileStat, log: usize, relation: Relation, is_in_subfolder: bool) {
        if self.owners.contains_key(&stat.id) {
            return;
        }
        let opened = match relation {
            Relation::Recent | Relation::Other if has_unreadable_compression(path) => {
                Err(ErrorKind::Unsupported.into())
            }
            _ => self.config.open(path),
        };
        match opened {
            Ok(content) if content.stat.id == stat.id => self.add(content, log, relation, is_in_subfolder),
            Err(error) if error.kind() != ErrorKind::NotFound => match relation {
                Relation::Matched => self.logs[log].fault = Some(unreadable(path, error)),
                Relation::Recent if !is_in_subfolder => {
                    self.survey.views.entry(log).or_default().unreadable.push((path.into(), stat));
                }
                _ => {}
            },
            _ => _ = self.has_moved.insert(log),
        }
    }

    /// Looks further for the generations that are not under a rotated name: under related names, by their inodes, and in
    /// subfolders.
    fn seek_lost(&mut self, folders: &BTreeSet<PathBuf>) {
        let mut by_stem: HashMap<(PathBuf, String), usize> = HashMap::new();
        let mut by_inode: HashMap<u64, usize> = HashMap::new();
        for (name, &index) in &self.names {
            let log = &self.logs[index];
            let lost = log.lost.iter().filter_map(|lost| self.positions.get(lost.key)).map(|position| position.inode);
            let moved = log.files.iter().filter(|file| file.location == Location::Unknown).map(|file| file.id().inode);
            for inode in lost.chain(moved) {
                by_inode.insert(inode.number, index);
                by_stem.insert((name.parent().unwrap_or(name).into(), stem(name)), index);
            }
        }
        let homes: BTreeSet<_> = by_stem.keys().map(|(home, _)| home.clone()).collect();
        for home in folders.intersection(&homes) {
            let subfolders: Vec<_> = self.list(home).into_iter().filter(|entry| entry.may_be_folder).collect();
            let subfolders = subfolders.iter().filter(|_| subfolders.len() <= MAX_SUBFOLDERS);
            for folder in std::iter::once(home.clone()).chain(subfolders.map(|entry| home.join(&entry.name))) {
                for entry in self.list(&folder) {
                    let path = folder.join(&entry.name);
                    let rotated = self.rotated_from(home, &entry);
                    let related = || {
                        related_stems(&path).into_iter().find_map(|stem| by_stem.get(&(home.clone(), stem)).copied())
                    };
                    let same_inode = by_inode.get(&entry.inode_number).copied();
                    // Rotated names in the log's own folder have been dealt with, and a matched name is a log itself.
                    if let Some(log) = rotated.or(same_inode).or_else(related)
                        && !(rotated.is_some() && folder == *home)
                        && !self.config.selection.matches(&path)
                    {
                        self.examine(&path, log, rotated.is_some(), folder != *home);
                    }
                }
            }
        }
    }

    fn examine(&mut self, path: &Path, log: usize, is_rotated: bool, is_in_subfolder: bool) {
        let Some(stat) = self.inspect(path, log) else { return };
        if !self.relocate(path, stat, Location::Unmatched) {
            let is_being_compressed = uncompressed(path).is_some_and(|plain| self.relied_on.contains_key(&plain));
            if !is_being_compressed {
                self.open_unmatched(path, stat, log, is_rotated, is_in_subfolder);
            }
        } else if is_in_subfolder && self.owners.get(&stat.id) == Some(&log) {
            self.survey.views.entry(log).or_default().archives.extend(path.parent().map(Into::into));
        }
    }

    /// Drops the logs that have not held still.
    fn finish(mut self) -> Survey {
        let homes: BTreeSet<_> = self.names.keys().filter_map(|name| name.parent()).collect();
        for (folder, before) in &self.listings {
            let after = self.config.file_system().list(folder).unwrap_or_default();
            let is_in = |listing: &[FolderEntry], entry: &FolderEntry| {
                listing.binary_search_by(|other| other.name.cmp(&entry.name)).is_ok_and(|at| listing[at] == *entry)
            };
            let gone = before.iter().filter(|entry| !is_in(&after, entry));
            for entry in gone.chain(after.iter().filter(|entry| !is_in(before, entry))) {
                let possible_homes = folder.ancestors().take(2).filter(|home| homes.contains(home));
                let rotated: Vec<_> = possible_homes.filter_map(|home| self.rotated_from(home, entry)).collect();
                self.has_moved
                    .extend(rotated.into_iter().chain(self.relied_on.get(&folder.join(&entry.name)).copied()));
            }
        }
        let currents = self.survey.candidates.iter().filter(|candidate| candidate.relation == Relation::Current);
        let currents: HashMap<usize, &Content> = currents.map(|it| (it.log, &it.content)).collect();
        self.has_moved.extend(currents.iter().filter(|(_, content)| !content.has_same_head()).map(|(log, _)| log));
        for (&index, view) in &self.survey.views {
            let Some((name, log)) = self.logs.get_index(index) else { continue };
            let current = view.current.map(|stat| stat.id);
            let found = self.config.file_system().stat(name).ok().filter(|stat| stat.kind != FileKind::Folder);
            let is_replaced = log.files.iter().any(|file| Some(file.id()) == current && !file.reader.is_intact());
            // The file may also have been given up in the middle of this survey, after its first bytes were noted.
            let is_given_up = !view.is_current_unreadable && current.is_some_and(|id| !self.owners.contains_key(&id));
            // A file that was deleted after it was opened can be read only through this survey's descriptor.
            let is_deleted = |content: &&Content| {
                content.handle.file().and_then(|file| file.stat()).is_ok_and(|stat| stat.is_deleted)
            };
            let has_left = found.map(|stat| stat.id) != current && !currents.get(&index).is_some_and(is_deleted);
            if has_left || is_replaced || is_given_up {
                self.has_moved.insert(index);
            }
        }
        self.survey.views.retain(|index, _| !self.has_moved.contains(index));
        self.survey.candidates.retain(|candidate| !self.has_moved.contains(&candidate.log));
        self.survey
    }
}
