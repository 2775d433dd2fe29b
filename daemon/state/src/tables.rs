//! What an operator reads and writes.

use std::collections::BTreeMap;
use std::io;
use std::ops::{Bound, RangeInclusive};

use crate::journal::Journal;
use crate::key::{Key, TABLE_COUNT, Table};
use crate::layers::OlderLayers;
use crate::memory::Memtable;

/// The tables of one shard.
///
/// No method fails. If a run cannot be read, its keys count as absent and [`Tables::failure`] says why. The engine then
/// discards what the operator has made, and stores no more checkpoints.
pub struct Tables {
    /// Keeps a sender from choosing keys whose hashes collide.
    pub(crate) seed: u64,
    pub(crate) active: Memtable,
    pub(crate) older: OlderLayers,
    pub(crate) lengths: [u64; TABLE_COUNT],
    pub(crate) headers: BTreeMap<String, Vec<u8>>,
    /// For an ordered table: no key is before this one. A queue would otherwise pass all its tombstones again and again.
    floors: BTreeMap<Table, Vec<u8>>,
    /// The pages before this number have been given to the store. `None` if it must be given all.
    pub(crate) stored_end: Option<u64>,
    /// Those of them that were freed before the active memtable began.
    pub(crate) freed: Vec<u64>,
    failure: Option<String>,
    journal: Option<Box<Journal>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

/// An entry of an ordered table.
pub type Entry = (Vec<u8>, Vec<u8>);

impl Tables {
    pub(crate) fn new(seed: u64, first_page: u64) -> Tables {
        Tables {
            seed,
            active: Memtable::new(seed, first_page),
            older: OlderLayers::default(),
            lengths: [0; TABLE_COUNT],
            headers: BTreeMap::new(),
            floors: BTreeMap::new(),
            stored_end: None,
            freed: Vec::new(),
            failure: None,
            journal: None,
        }
    }

    #[inline]
    pub fn key<'a>(&self, table: Table, bytes: &'a [u8]) -> Key<'a> {
        Key::new(self.seed, table, bytes)
    }

    #[inline]
    pub fn len(&self, table: Table) -> usize {
        self.lengths[usize::from(table.0)] as usize
    }

    /// Whether no table has a key. Headers do not count.
    pub fn is_empty(&self) -> bool {
        self.lengths.iter().all(|&length| length == 0)
    }

    /// Whether some keys may be on disk.
    pub fn has_spilled(&self) -> bool {
        !self.older.is_empty()
    }

    /// A small value that every checkpoint stores whole, such as what the operator's keys mean.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.get(name).map(Vec::as_slice)
    }

    pub fn set_header(&mut self, name: &str, value: Vec<u8>) {
        self.headers.insert(name.into(), value);
    }

    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    pub fn clear_headers(&mut self) {
        self.headers.clear();
    }

    /// From now on, remembers which keys are written or removed.
    pub fn start_journal(&mut self) {
        self.journal.get_or_insert_default();
    }

    /// Gives `visit` each key that has changed since the last call: its table's number, the key, and its value now.
    pub fn drain_journal(&mut self, mut visit: impl FnMut(u8, &[u8], Option<&[u8]>)) {
        for noted in self.journal.as_mut().map(|journal| journal.take()).into_iter().flatten() {
            if let Some((&table, key)) = noted.split_first() {
                visit(table, key, self.get(self.key(Table(table), key)));
            }
        }
    }

    /// Makes a change that [`Tables::drain_journal`] has given. `None` if there is no table with that number.
    pub fn apply(&mut self, table: u8, key: &[u8], value: Option<&[u8]>) -> Option<()> {
        let key = self.key((usize::from(table) < TABLE_COUNT).then_some(Table(table))?, key);
        match value {
            Some(value) => self.put(key, value),
            None => _ = self.remove(key),
        }
        Some(())
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Records that the state is unusable, as when the operator cannot decode a value. The first reason stays.
    #[cold]
    pub fn fail(&mut self, why: impl std::fmt::Display) {
        self.failure.get_or_insert_with(|| why.to_string());
    }

    /// Call this before using the hashed key at `place` in a list of keys, given by their hashes. It starts to fetch what
    /// later keys will need into the processor's cache: first their slots in the index, and then their values.
    #[inline]
    pub fn prefetch(&self, hashes: &[u64], place: usize) {
        if let Some(&hash) = hashes.get(place + 16) {
            self.active.prefetch_slot(hash);
            self.older.prefetch(hash);
        }
        if let Some(&hash) = hashes.get(place + 8) {
            self.active.prefetch_record(hash);
        }
    }

    #[inline]
    pub fn get(&mut self, key: Key) -> Option<&[u8]> {
        match self.active.get(key) {
            Some(found) => found,
            None if self.older.is_empty() => None,
            None => checked(self.older.get(key), &mut self.failure).flatten(),
        }
    }

    #[inline]
    pub fn put(&mut self, key: Key, value: &[u8]) {
        if let Some(journal) = &mut self.journal {
            journal.note(key);
        }
        let had_value = match self.active.put(key, Some(value), true) {
            Some(had_value) => had_value,
            None => !self.older.is_empty() && checked(self.older.get(key), &mut self.failure).flatten().is_some(),
        };
        if !had_value {
            self.lengths[usize::from(key.table.0)] += 1;
            if let Some(floor) = self.floors.get_mut(&key.table).filter(|floor| key.bytes < &floor[..]) {
                key.bytes.clone_into(floor);
            }
        }
    }

    /// Returns whether the key was there.
    pub fn remove(&mut self, key: Key) -> bool {
        let is_there = self.get(key).is_some();
        if is_there {
            if let Some(journal) = &mut self.journal {
                journal.note(key);
            }
            self.active.put(key, None, self.older.may_contain(key));
            let length = &mut self.lengths[usize::from(key.table.0)];
            *length = length.saturating_sub(1);
        }
        is_there
    }

    /// Removes every key of every table.
    pub fn clear(&mut self) {
        if let Some(mut journal) = self.journal.take() {
            for table in (0..TABLE_COUNT as u8).map(Table) {
                self.for_each_key(table, |key| journal.note(key));
            }
            self.journal = Some(journal);
        }
        self.active = Memtable::new(self.seed, self.active.page_numbers().end);
        self.older = OlderLayers::default();
        self.lengths.fill(0);
        self.floors.clear();
    }

    fn for_each_key(&mut self, table: Table, mut visit: impl FnMut(Key)) {
        let seed = self.seed;
        match self.len(table) {
            0 => {}
            _ if table.is_ordered() => self.walk(table, b"", b"", |key, _| {
                visit(Key::new(seed, table, key));
                true
            }),
            _ => self.scan(table, 0..=u64::MAX, |key, _| visit(key)),
        }
    }

    /// Gives `visit` the keys of a hashed table whose hash is in the range, with their values, in no order. A key's hash
    /// never changes, so a scan in several ranges sees each key once, whatever is written in between.
    pub fn scan(&mut self, table: Table, hashes: RangeInclusive<u64>, mut visit: impl FnMut(Key, &[u8])) {
        if self.older.is_empty() {
            return self.active.scan(&hashes, |key, value| {
                if let Some(value) = value.filter(|_| key.table == table) {
                    visit(key, value);
                }
            });
        }
        let mut latest = BTreeMap::new();
        let mut note = |key: Key, value: Option<&[u8]>| {
            if key.table == table {
                latest.insert((key.hash, key.bytes.to_vec()), value.map(<[u8]>::to_vec));
            }
        };
        checked(self.older.scan(self.seed, &hashes, &mut note), &mut self.failure);
        self.active.scan(&hashes, note);
        for ((hash, bytes), value) in &latest {
            if let Some(value) = value {
                visit(Key { table, bytes, hash: *hash }, value);
            }
        }
    }

    /// The range of hashes from `start` on that holds about this many entries, counting replaced and deleted ones.
    pub fn hashes_from(&self, start: u64, entries: usize) -> RangeInclusive<u64> {
        let in_memory = self.active.entries() + self.older.frozen().map_or(0, |frozen| frozen.entries());
        let all = in_memory as u64 + self.older.runs().map(|run| run.entries()).sum::<u64>();
        start..=start.saturating_add((u64::MAX / all.max(1)).saturating_mul(entries as u64))
    }

    /// The first entry of an ordered table.
    pub fn first(&mut self, table: Table) -> Option<Entry> {
        if self.len(table) == 0 {
            return None;
        }
        let floor = self.floors.remove(&table).unwrap_or_default();
        let first = self.seek(table, &floor, b"", Direction::Forward)?;
        self.floors.insert(table, first.0.clone());
        Some(first)
    }

    /// Among the keys of an ordered table that start with `prefix`: the first at or after `key`, or the last before it.
    pub fn seek(&mut self, table: Table, key: &[u8], prefix: &[u8], direction: Direction) -> Option<Entry> {
        let mut from = key.to_vec();
        loop {
            let nearest = self.nearest(table, &from, direction);
            let (key, value) = checked(nearest, &mut self.failure)?.filter(|(key, _)| key.starts_with(prefix))?;
            if let Some(value) = value {
                return Some((key, value));
            }
            from = key;
            if direction == Direction::Forward {
                from.push(0);
            }
        }
    }

    /// Gives `visit` the entries of an ordered table from `key` on that start with `prefix`, until it returns false.
    #[inline]
    pub fn walk(&mut self, table: Table, key: &[u8], prefix: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> bool) {
        if self.older.is_empty() {
            for (key, value) in self.active.range(table, (Bound::Included(key), Bound::Unbounded)) {
                if !key.starts_with(prefix) || value.is_some_and(|value| !visit(key, value)) {
                    break;
                }
            }
            return;
        }
        let mut next = self.seek(table, key, prefix, Direction::Forward);
        while let Some((mut key, _)) = next.filter(|(key, value)| visit(key, value)) {
            key.push(0);
            next = self.seek(table, &key, prefix, Direction::Forward);
        }
    }

    /// Like [`Tables::seek`], but the entry may be a tombstone.
    #[expect(clippy::type_complexity, reason = "it is an entry with an optional value")]
    fn nearest(
        &mut self,
        table: Table,
        from: &[u8],
        direction: Direction,
    ) -> io::Result<Option<(Vec<u8>, Option<Vec<u8>>)>> {
        let is_forward = direction == Direction::Forward;
        let (frozen, cursors) = self.older.parts();
        let mut nearest: Option<(&[u8], Option<&[u8]>)> = None;
        // Layers come newest first, so the first of equal keys stays.
        let mut consider = |entry| match (entry, nearest) {
            (Some((key, _)), Some((best, _))) if (is_forward && key >= best) || (!is_forward && key <= best) => {}
            (Some(_), _) => nearest = entry,
            (None, _) => {}
        };
        for memtable in std::iter::once(&self.active).chain(frozen) {
            consider(match direction {
                Direction::Forward => memtable.range(table, (Bound::Included(from), Bound::Unbounded)).next(),
                Direction::Backward => memtable.range(table, (Bound::Unbounded, Bound::Excluded(from))).next_back(),
            });
        }
        let mut sortable = None;
        for cursor in cursors {
            let sortable = sortable.get_or_insert_with(|| [&[table.0], from].concat());
            match direction {
                Direction::Forward => cursor.seek(sortable)?,
                Direction::Backward => cursor.seek_before(sortable)?,
            }
            consider(cursor.entry().and_then(|(key, value)| Some((key.strip_prefix(&[table.0])?, value))));
        }
        Ok(nearest.map(|(key, value)| (key.to_vec(), value.map(<[u8]>::to_vec))))
    }

    /// Gives memory and disk back after a batch of writes.
    pub(crate) fn tidy(&mut self) {
        if !self.older.is_empty() && self.is_empty() {
            self.clear();
        }
        self.active.clean();
    }

    /// Makes the active memtable the frozen one, which must not exist yet.
    pub(crate) fn freeze(&mut self) {
        let next = Memtable::new(self.seed, self.active.page_numbers().end);
        let mut full = std::mem::replace(&mut self.active, next);
        full.seal_from(0);
        self.freed.extend(full.take_freed());
        self.older.freeze(full);
    }
}

fn checked<T>(result: io::Result<T>, failure: &mut Option<String>) -> Option<T> {
    result.map_err(|error| failure.get_or_insert_with(|| error.to_string())).ok()
}
