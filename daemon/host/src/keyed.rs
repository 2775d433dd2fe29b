//! The map and the timers that the host keeps for an instance.
//!
//! An operator's are saved among the entries of its own state, under keys that begin with [`PREFIX`] and a table's letter.
//! A timer's value is its time (i64, little-endian).

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use headgate_plugin::abi;

use headgate_data::event::time::Micros;
use headgate_model::node::State;

/// The number is the version of this layout.
const PREFIX: &[u8] = b"\xff\xffheadgate keyed 1 ";
const ANY_VERSION: &[u8] = b"\xff\xffheadgate keyed ";
const LETTERS: [u8; 3] = *b"wev";
const WATERMARK: u8 = b'm';
const VALUES: usize = 2;
/// What an entry costs besides its bytes.
const OVERHEAD: usize = 96;

type Bytes = Box<[u8]>;

#[derive(Default)]
struct Table {
    entries: BTreeMap<Bytes, Bytes>,
    /// The keys that have changed since the last save, each with the value that it had then.
    changed: HashMap<Bytes, Option<Bytes>>,
}

pub(crate) struct Keyed {
    /// The timers on each clock, and then the map.
    tables: [Table; 3],
    due: [BTreeSet<(Micros, Bytes)>; 2],
    pub watermark: Micros,
    size: usize,
    max_size: usize,
    /// What the present call has replaced. The plugin may still point into it.
    replaced: Vec<Bytes>,
}

pub(crate) fn is_kept_by_host(key: &[u8]) -> bool {
    key.starts_with(ANY_VERSION)
}

fn time_of(value: &[u8]) -> Micros {
    value.first_chunk().map_or(0, |time| Micros::from_le_bytes(*time))
}

impl Keyed {
    pub fn new(max_size: usize) -> Keyed {
        let (tables, due, replaced) = Default::default();
        Keyed { tables, due, watermark: abi::NO_WATERMARK, size: 0, max_size, replaced }
    }

    /// A source's map, as a plain log holds it.
    pub fn of_source(log: &[u8], max_size: usize) -> Result<Keyed, String> {
        let (mut keyed, state) = (Keyed::new(max_size), State::of_log(0, true, log.into()));
        for (key, value) in state.entries().ok_or("its positions are damaged")? {
            keyed.put(key, Some(value))?;
        }
        keyed.tables[VALUES].changed.clear();
        Ok(keyed)
    }

    pub fn begin_call(&mut self) {
        self.replaced.clear();
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.tables[VALUES].entries.get(key).map(|value| &**value)
    }

    pub fn seek(&self, from: &[u8], is_after: bool) -> Option<(&[u8], &[u8])> {
        let from = if is_after { Bound::Excluded(from) } else { Bound::Included(from) };
        self.tables[VALUES]
            .entries
            .range::<[u8], _>((from, Bound::Unbounded))
            .next()
            .map(|(key, value)| (&**key, &**value))
    }

    pub fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        self.write(VALUES, key, value)
    }

    fn write(&mut self, table: usize, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        let Table { entries, changed } = &mut self.tables[table];
        let size = |value: Option<&[u8]>| value.map_or(0, |value| key.len() + value.len() + OVERHEAD);
        let present = entries.get_mut(key);
        let total = self.size - size(present.as_ref().map(|old| &old[..])) + size(value);
        if total > self.max_size {
            return Err(format!("the plugin's keyed map would take more than {} MiB", self.max_size >> 20));
        }
        self.size = total;
        let old = match (present, value) {
            (Some(present), Some(value)) => Some(std::mem::replace(present, value.into())),
            (None, Some(value)) => entries.insert(key.into(), value.into()),
            (_, None) => entries.remove_entry(key).map(|(key, old)| (self.replaced.push(key), old).1),
        };
        match changed.get(key) {
            // Saves may never come, so a key that has come and gone since the last one must leave nothing behind.
            Some(None) if value.is_none() => _ = changed.remove(key),
            None if old.is_some() || value.is_some() => {
                changed.insert(key.into(), old);
                return Ok(());
            }
            _ => {}
        }
        self.replaced.extend(old);
        Ok(())
    }

    pub fn set_timer(&mut self, key: &[u8], clock: i32, time: Micros) -> Result<(), String> {
        let clock = usize::try_from(clock).ok().filter(|&it| it < VALUES).ok_or("a timer's clock is unknown")?;
        let old = self.tables[clock].entries.get(key).map(|old| time_of(old));
        self.write(clock, key, (time != abi::NEVER).then_some(&time.to_le_bytes()))?;
        if let Some(old) = old {
            self.due[clock].remove(&(old, key.into()));
        }
        self.due[clock].extend((time != abi::NEVER).then(|| (time, key.into())));
        Ok(())
    }

    pub fn first_timer(&self, clock: i32) -> Option<&(Micros, Bytes)> {
        self.due[clock as usize].first()
    }

    /// Appends an operator's tables to its state, or their changes if the state is not whole.
    pub fn save(&mut self, state: &mut State) {
        let mut stored_key = Vec::new();
        let is_whole = state.whole;
        let mut put = |letter: u8, key: &[u8], value: Option<&[u8]>| {
            stored_key.clear();
            stored_key.extend(PREFIX.iter().chain([&letter]).chain(key));
            state.put(&stored_key, value);
        };
        for (Table { entries, changed }, letter) in self.tables.iter_mut().zip(LETTERS) {
            let changed = std::mem::take(changed);
            for key in entries.keys().filter(|_| is_whole).chain(changed.keys().filter(|_| !is_whole)) {
                put(letter, key, entries.get(key).map(|value| &**value));
            }
        }
        if self.watermark != abi::NO_WATERMARK {
            put(WATERMARK, b"", Some(&self.watermark.to_le_bytes()));
        }
    }

    /// Takes the entries for which [`is_kept_by_host`] holds.
    pub fn restore<'a>(&mut self, entries: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result<(), String> {
        for (key, value) in entries {
            let own = key.strip_prefix(PREFIX).and_then(<[u8]>::split_first);
            let (letter, key) = own.ok_or("its keyed state is from a newer version of Headgate")?;
            match LETTERS.iter().position(|known| known == letter) {
                Some(VALUES) => self.put(key, Some(value))?,
                Some(clock) => self.set_timer(key, clock as i32, time_of(value))?,
                None => self.watermark = time_of(value),
            }
        }
        for table in &mut self.tables {
            table.changed = HashMap::new();
        }
        Ok(())
    }

    /// The changes to a source's map since the last call, as a plain log.
    pub fn take_changes(&mut self) -> Vec<u8> {
        let (Table { entries, changed }, mut state) = (&mut self.tables[VALUES], State::default());
        for (key, _) in changed.drain() {
            state.put(&key, entries.get(&key).map(|value| &**value));
        }
        state.log
    }

    /// Takes back the changes that [`Keyed::take_changes`] would give.
    pub fn discard_changes(&mut self) {
        let limit = std::mem::replace(&mut self.max_size, usize::MAX);
        for (key, old) in std::mem::take(&mut self.tables[VALUES].changed) {
            let _ = self.put(&key, old.as_deref());
        }
        self.max_size = limit;
        self.tables[VALUES].changed.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_save_and_its_changes_restore_the_map_and_the_timers() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut keyed, mut log) = (Keyed::new(1 << 20), Vec::new());
            for save in 0..rng.usize(1..6) {
                for _ in 0..rng.usize(..20) {
                    let (key, time) = ([rng.u8(..6)], [abi::NEVER, rng.i64(-5..5)][rng.usize(..2)]);
                    keyed.set_timer(&key, rng.i32(0..2), time).unwrap();
                    keyed.put(&key, rng.bool().then_some(&vec![1; rng.usize(..9)])).unwrap();
                }
                let mut state = State::of_log(0, save == 0, Vec::new());
                keyed.save(&mut state);
                log.extend(state.log);
            }
            let (mut restored, state) = (Keyed::new(1 << 20), State::of_log(0, true, log));
            restored.restore(state.entries().unwrap().into_iter()).unwrap();
            assert_eq!((&restored.due, restored.size), (&keyed.due, keyed.size));
            assert_eq!(restored.tables[VALUES].entries, keyed.tables[VALUES].entries);
        }
    }

    #[test]
    fn keys_that_come_and_go_leave_nothing_and_a_full_map_refuses_more() {
        let mut keyed = Keyed::new(1_000);
        for key in 0..1_000_u32 {
            keyed.put(&key.to_le_bytes(), Some(b"value")).unwrap();
            keyed.put(&key.to_le_bytes(), None).unwrap();
        }
        assert_eq!((keyed.size, keyed.tables[VALUES].changed.len()), (0, 0));
        assert!(keyed.put(b"key", Some(&[0; 1_000])).is_err() && keyed.get(b"key").is_none());
    }
}
