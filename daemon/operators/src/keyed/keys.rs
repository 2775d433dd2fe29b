//! Keys with a value each, which are bounded in number and expire.

use serde::{Deserialize, Serialize};

use super::adapter::Log;
use super::entry::{
    ABANDONED, BY_DEADLINE, BY_USE, Entry, MAIN, MAP, Stamp, ordered_time, stamp_at, time_of, time_of_stamp,
};
use super::key::write_canonical_value;
use super::limits::{Cause, KeyLimits};
use super::sweep::Sweep;
use headgate_data::event::time::{Micros, SECOND};
use headgate_model::expr::Value;
use headgate_state::{Direction, Key, Tables};

const HEADER: &str = "keys";
/// The steps of upkeep in one call, besides two for each event of a batch.
const UPKEEP_STEPS: usize = 2_048;
/// A key's entries in [`MAP`] beyond this many are removed later.
const REMOVED_AT_ONCE: usize = 256;

/// Its serde form is part of the store's format.
#[derive(Default, Deserialize, Serialize)]
struct Header {
    next_id: u64,
    last_stamp: Stamp,
    /// Some keys came while there was no `ttl` and no eviction, so [`BY_USE`] lacks them.
    has_unlisted: bool,
}

/// To use a key: call [`Keyed::open`], change the entry and the value, and call [`Keyed::store`] or [`Keyed::remove`].
/// Before each batch and at each timer, call [`Keyed::begin_upkeep`] and forget what [`Keyed::next_expired`] gives.
pub struct Keyed {
    pub limits: KeyLimits,
    header: Header,
    /// No key in the first of [`BY_USE`] is listed before this stamp, and none has a deadline before this time.
    first_listed: Option<Stamp>,
    first_deadline: Option<Micros>,
    has_abandoned: bool,
    /// Adds the keys that [`BY_USE`] lacks.
    listing: Option<Sweep>,
    upkeep_steps: usize,
    /// The value of the last key that was read.
    value: Vec<u8>,
    record: Vec<u8>,
}

pub enum Opened {
    /// The key is marked as used. Its value is in [`Keyed::value`], and is empty if the key is new.
    Ready(Entry),
    /// This key must be forgotten first. It may be the same key, if that has expired.
    Blocked(Victim),
}

/// A key to forget. Its value is in [`Keyed::value`].
pub struct Victim {
    pub key: Vec<u8>,
    pub entry: Entry,
    pub cause: Cause,
}

fn stamp_of(index_key: &[u8]) -> Stamp {
    index_key.first_chunk().map_or(0, |bytes| Stamp::from_be_bytes(*bytes))
}

impl Keyed {
    pub fn new(limits: KeyLimits, tables: &mut Tables) -> Keyed {
        let header =
            tables.header(HEADER).map_or_else(|| Some(Header::default()), |text| serde_json::from_slice(text).ok());
        Keyed {
            limits,
            header: header.unwrap_or_else(|| damaged(tables)),
            first_listed: tables.first(BY_USE[0]).map(|(key, _)| stamp_of(&key)),
            first_deadline: tables.first(BY_DEADLINE).map(|(key, _)| time_of(&key)),
            has_abandoned: tables.len(ABANDONED) > 0,
            listing: None,
            upkeep_steps: 0,
            value: Vec::new(),
            record: Vec::new(),
        }
    }

    /// Fills empty tables from a state of version 1, in which each value came after the time of its last use (i64,
    /// little-endian). `convert` writes the new form of a value, and nothing for a key that is to be left out.
    pub fn import(
        log: Log,
        tables: &mut Tables,
        mut convert: impl FnMut(&mut Tables, &[u8], &mut Entry, &[u8], &mut Vec<u8>) -> Option<()>,
    ) -> Option<()> {
        let read = |(key, bytes)| {
            <[u8]>::split_first_chunk(bytes).map(|(used, value)| (key, Micros::from_le_bytes(*used), value))
        };
        let mut stored: Vec<(&[u8], _, _)> =
            log.iter().map(|(&key, &bytes)| read((key, bytes))).collect::<Option<_>>()?;
        stored.sort_by_key(|&(_, used, _)| used);
        let (mut keyed, mut value) = (Keyed::new(KeyLimits::at_most(None), tables), Vec::new());
        for (key, used, old) in stored {
            let mut entry = keyed.new_entry(used);
            value.clear();
            convert(tables, key, &mut entry, old, &mut value)?;
            // Scripts and `throttle` kept `1.0` apart from `1`. Where both exist, the first goes on under its old spelling.
            let mut canonical = Vec::new();
            if let [b'-' | b'0'..=b'9', ..] = key {
                write_canonical_value(Value::of_number(key), &mut canonical).ok()?;
            }
            let is_free = !canonical.is_empty() && !log.contains_key(&canonical[..]);
            let key = tables.key(MAIN, if is_free { &canonical } else { key });
            if !value.is_empty() {
                keyed.store(tables, key, &mut entry, |out| out.extend_from_slice(&value));
            }
        }
        keyed.flush(tables);
        Some(())
    }

    pub fn flush(&self, tables: &mut Tables) {
        tables.set_header(HEADER, serde_json::to_vec(&self.header).unwrap_or_default());
    }

    /// The value of the last key that was read.
    #[inline]
    pub fn value(&self) -> &[u8] {
        &self.value
    }

    /// Reads a key without marking it as used.
    #[inline(always)]
    pub fn load(&mut self, tables: &mut Tables, key: Key) -> Option<Entry> {
        self.value.clear();
        let mut record = tables.get(key)?;
        let entry = Entry::read(&mut record);
        self.value.extend_from_slice(record);
        entry.or_else(|| damaged(tables))
    }

    #[inline]
    fn next_stamp(&mut self, now: Micros) -> Stamp {
        let last = &mut self.header.last_stamp;
        // Stamps follow a clock that has been set back, or keys would seem to be used in the future.
        *last = if stamp_at(now.saturating_add(SECOND)) < *last { stamp_at(now) } else { stamp_at(now).max(*last + 1) };
        *last
    }

    fn new_entry(&mut self, now: Micros) -> Entry {
        self.header.next_id += 1;
        Entry { id: self.header.next_id - 1, used: self.next_stamp(now), ..Entry::default() }
    }

    #[inline(always)]
    pub fn open(&mut self, tables: &mut Tables, key: Key, now: Micros) -> Result<Opened, String> {
        if let Some(mut entry) = self.load(tables, key) {
            let (expiry, cause) = match entry.deadline {
                None => (self.limits.ttl.map(|ttl| entry.last_use().saturating_add(ttl)), Cause::Ttl),
                deadline => (deadline, Cause::Deadline),
            };
            if expiry.is_some_and(|expiry| expiry <= now) {
                return Ok(Opened::Blocked(Victim { key: key.bytes().into(), entry, cause }));
            }
            entry.used = self.next_stamp(now);
            return Ok(Opened::Ready(entry));
        } else if tables.len(MAIN) >= self.limits.max_keys {
            return self
                .make_room(tables, now)
                .map(Opened::Blocked)
                .ok_or_else(|| self.limits.refusal(tables.len(MAIN)));
        }
        Ok(Opened::Ready(self.new_entry(now)))
    }

    /// Like [`Keyed::open`], for an operator that has nothing to do before a key is forgotten.
    #[inline(always)]
    pub fn touch(&mut self, tables: &mut Tables, key: Key, now: Micros) -> Result<Entry, String> {
        loop {
            match self.open(tables, key, now)? {
                Opened::Ready(entry) => return Ok(entry),
                Opened::Blocked(victim) => self.forget(tables, &victim),
            }
        }
    }

    #[cold]
    fn make_room(&mut self, tables: &mut Tables, now: Micros) -> Option<Victim> {
        self.upkeep_steps = usize::MAX;
        let expired = self.next_expired(tables, now);
        if expired.is_some() || !self.limits.evicts || tables.failure().is_some() {
            return expired;
        }
        while self.header.has_unlisted && BY_USE.iter().all(|&index| tables.len(index) == 0) {
            self.list_some(tables);
        }
        let candidates = [0, 1].map(|index| self.least_recent(tables, index, Stamp::MAX));
        let (key, _) = candidates.into_iter().flatten().min_by_key(|(_, entry)| entry.used)?;
        let entry = self.load(tables, tables.key(MAIN, &key))?;
        Some(Victim { key, entry, cause: Cause::Eviction })
    }

    /// Writes a key whose value `write` appends. That value must not be empty.
    #[inline(always)]
    pub fn store(&mut self, tables: &mut Tables, key: Key, entry: &mut Entry, write: impl FnOnce(&mut Vec<u8>)) {
        if entry.deadline != entry.listed_deadline || (entry.listed.is_none() && self.limits.needs_order()) {
            self.list(tables, key, entry);
        }
        self.header.has_unlisted |= entry.listed.is_none();
        self.record.clear();
        entry.write(&mut self.record);
        write(&mut self.record);
        tables.put(key, &self.record);
    }

    /// Writes a key's entry, with the value that it was read with.
    fn store_entry(&mut self, tables: &mut Tables, key: Key, entry: &mut Entry) {
        let value = std::mem::take(&mut self.value);
        self.store(tables, key, entry, |out| out.extend_from_slice(&value));
        self.value = value;
    }

    fn list(&mut self, tables: &mut Tables, key: Key, entry: &mut Entry) {
        if entry.deadline.is_some() != entry.listed_deadline.is_some() {
            unlist_use(tables, entry);
        }
        if entry.deadline != entry.listed_deadline {
            unlist_deadline(tables, entry);
            entry.listed_deadline = entry.deadline;
            if let Some(deadline) = entry.deadline {
                tables.put(tables.key(BY_DEADLINE, &entry.index_key(ordered_time(deadline))), key.bytes());
                self.first_deadline = Some(self.first_deadline.map_or(deadline, |first| first.min(deadline)));
            }
        }
        if entry.listed.is_none() && self.limits.needs_order() {
            let index = BY_USE[usize::from(entry.deadline.is_some())];
            tables.put(tables.key(index, &entry.index_key(entry.used.to_be_bytes())), key.bytes());
            entry.listed = Some(entry.used);
            if entry.deadline.is_none() {
                self.first_listed = Some(self.first_listed.map_or(entry.used, |first| first.min(entry.used)));
            }
        }
    }

    pub fn remove(&mut self, tables: &mut Tables, key: Key, mut entry: Entry) {
        unlist_use(tables, &mut entry);
        unlist_deadline(tables, &mut entry);
        tables.remove(key);
        if entry.has_map {
            let mut prefix = Vec::new();
            entry.map_prefix(&mut prefix);
            self.abandon(tables, &prefix);
        }
    }

    /// Removes the keys in [`MAP`] that start with the prefix. Upkeep goes on with them if they are many.
    pub fn abandon(&mut self, tables: &mut Tables, prefix: &[u8]) {
        remove_prefixed(tables, prefix, prefix.to_vec(), REMOVED_AT_ONCE);
        self.has_abandoned = tables.len(ABANDONED) > 0;
    }

    pub fn forget(&mut self, tables: &mut Tables, victim: &Victim) {
        self.remove(tables, tables.key(MAIN, &victim.key), victim.entry);
        self.limits.count(victim.cause);
    }

    /// Removes every key of every table.
    pub fn clear(&mut self, tables: &mut Tables) {
        tables.clear();
        self.header.has_unlisted = false;
        self.flush(tables);
        *self = Keyed::new(self.limits.clone(), tables);
    }

    /// The key of one of [`BY_USE`] that was used longest ago, if that was by `until`. It moves the keys that have been
    /// used since they were listed, and gives up when the steps of upkeep run out.
    fn least_recent(&mut self, tables: &mut Tables, index: usize, until: Stamp) -> Option<(Vec<u8>, Entry)> {
        while self.upkeep_steps > 0 {
            self.upkeep_steps -= 1;
            let first = tables.first(BY_USE[index]);
            if index == 0 {
                self.first_listed = first.as_ref().map(|(listed, _)| stamp_of(listed));
            }
            let (_, bytes) = first.filter(|(listed, _)| stamp_of(listed) <= until)?;
            let key = tables.key(MAIN, &bytes);
            let mut entry = self.load(tables, key).or_else(|| damaged(tables))?;
            if entry.listed == Some(entry.used) {
                return Some((bytes, entry));
            }
            unlist_use(tables, &mut entry);
            self.store_entry(tables, key, &mut entry);
        }
        None
    }

    fn list_some(&mut self, tables: &mut Tables) {
        let listing = self.listing.get_or_insert_default();
        let (keys, is_done) = (listing.step(tables), listing.is_done());
        for key in keys.iter().map(|key| tables.key(MAIN, key)).collect::<Vec<_>>() {
            if let Some(mut entry) = self.load(tables, key).filter(|entry| entry.listed.is_none()) {
                self.store_entry(tables, key, &mut entry);
            }
        }
        if is_done {
            self.listing = None;
            self.header.has_unlisted = false;
        }
    }

    /// Does a bounded amount of the work that no event has asked for, in step with a batch of this many events.
    pub fn begin_upkeep(&mut self, tables: &mut Tables, events: usize) {
        let steps = UPKEEP_STEPS + 2 * events;
        if !self.limits.needs_order() {
            self.listing = None;
        } else if self.header.has_unlisted {
            self.list_some(tables);
        }
        if self.has_abandoned {
            if let Some((prefix, from)) = tables.first(ABANDONED) {
                remove_prefixed(tables, &prefix, from, steps);
            }
            self.has_abandoned = tables.len(ABANDONED) > 0;
        }
        // The first eviction would otherwise have to move every key that has been used since it came.
        if self.limits.evicts && tables.len(MAIN) > self.limits.max_keys / 8 * 7 {
            self.upkeep_steps = steps;
            self.least_recent(tables, 0, Stamp::MAX);
        }
        self.upkeep_steps = steps;
    }

    fn first_ttl_expiry(&self) -> Option<Micros> {
        Some(time_of_stamp(self.first_listed?).saturating_add(self.limits.ttl?))
    }

    /// A key whose time has come, until the steps of upkeep run out. Forget it, or give it a later deadline.
    pub fn next_expired(&mut self, tables: &mut Tables, now: Micros) -> Option<Victim> {
        let mut due = None;
        if tables.failure().is_some() {
            return None;
        }
        if self.first_deadline.is_some_and(|first| first <= now) && self.upkeep_steps > 0 {
            self.upkeep_steps -= 1;
            let first = tables.first(BY_DEADLINE);
            self.first_deadline = first.as_ref().map(|(listed, _)| time_of(listed));
            due = first.map(|(listed, key)| (time_of(&listed), key)).filter(|&(deadline, _)| deadline <= now);
        }
        let until = due.as_ref().map_or(now, |&(deadline, _)| deadline);
        if self.first_ttl_expiry().is_some_and(|first| first <= until) {
            let last_use = until.saturating_sub(self.limits.ttl.unwrap_or_default());
            if let Some((key, entry)) = self.least_recent(tables, 0, stamp_at(last_use + 1).saturating_sub(1)) {
                return Some(Victim { key, entry, cause: Cause::Ttl });
            }
        }
        let (_, key) = due?;
        let entry = self.load(tables, tables.key(MAIN, &key)).or_else(|| damaged(tables))?;
        Some(Victim { key, entry, cause: Cause::Deadline })
    }

    /// All upkeep, for an operator that has nothing to do before a key is forgotten.
    pub fn expire(&mut self, tables: &mut Tables, events: usize, now: Micros) {
        self.begin_upkeep(tables, events);
        while let Some(victim) = self.next_expired(tables, now) {
            self.forget(tables, &victim);
        }
    }

    /// When upkeep is due if no event arrives. With some `slack` after `ttl`, one wake-up expires many keys.
    pub fn timer(&self, slack: Micros) -> Option<Micros> {
        if self.has_abandoned || (self.header.has_unlisted && self.limits.needs_order()) {
            return Some(0);
        }
        self.first_ttl_expiry().map(|expiry| expiry.saturating_add(slack)).into_iter().chain(self.first_deadline).min()
    }
}

#[cold]
fn damaged<T: Default>(tables: &mut Tables) -> T {
    tables.fail("an entry is damaged");
    T::default()
}

fn unlist_use(tables: &mut Tables, entry: &mut Entry) {
    if let Some(listed) = entry.listed.take() {
        let index = BY_USE[usize::from(entry.listed_deadline.is_some())];
        tables.remove(tables.key(index, &entry.index_key(listed.to_be_bytes())));
    }
}

fn unlist_deadline(tables: &mut Tables, entry: &mut Entry) {
    if let Some(deadline) = entry.listed_deadline.take() {
        tables.remove(tables.key(BY_DEADLINE, &entry.index_key(ordered_time(deadline))));
    }
}

/// Removes up to `limit` of the keys in [`MAP`] that start with the prefix, and leaves the rest to [`ABANDONED`].
fn remove_prefixed(tables: &mut Tables, prefix: &[u8], mut from: Vec<u8>, limit: usize) {
    for _ in 0..limit {
        let Some((key, _)) = tables.seek(MAP, &from, prefix, Direction::Forward) else {
            tables.remove(tables.key(ABANDONED, prefix));
            return;
        };
        tables.remove(tables.key(MAP, &key));
        from = key;
    }
    tables.put(tables.key(ABANDONED, prefix), &from);
}
