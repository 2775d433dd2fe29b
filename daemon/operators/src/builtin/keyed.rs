//! Per-key state that is bounded, expires, and is saved incrementally. Operations on one key take constant time.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::event::Event;
use headgate_data::event::time::{self, Micros, SECOND};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::stats::{self, Cell, node_log};
use headgate_model::node::{Context, Invalid, Span, Sql, State, Stats};

/// A key is at most this long, so that `max_keys` bounds memory.
pub const MAX_KEY_BYTES: usize = 4 << 10;
const NONE: usize = usize::MAX;

#[derive(Deserialize, JsonSchema)]
pub struct KeyedOptions {
    /// Gives each value its own state.
    key: Option<Sql>,
    /// A key that no event has had for this long is forgotten.
    ttl: Option<Span>,
    /// The most keys at once. Default: 1,000,000.
    #[schemars(range(min = 1))]
    max_keys: Option<usize>,
    /// At `max_keys`: whether a new key's event goes to `err`, or the key that was used longest ago is forgotten.
    when_full: Option<WhenFull>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum WhenFull {
    Refuse,
    Evict,
}

pub struct KeyPolicy {
    key: Option<Expression>,
    ttl: Micros,
    pub max_keys: usize,
    pub evicts: bool,
    may_evict: bool,
    forgotten: Forgotten,
}

/// Counts the keys that are forgotten.
#[derive(Default)]
struct Forgotten {
    expired: Cell,
    evicted: Cell,
    stats: Arc<Stats>,
    warns: bool,
}

impl Forgotten {
    fn count(&self, cell: &Cell, option: &str) {
        if self.warns && cell.get() == 0 {
            node_log!(
                warn,
                self.stats,
                "`{option}` has forgotten a key, and whatever its `state` held; `{}` counts such keys",
                stats::KEYS_FORGOTTEN.name
            );
        }
        cell.add(1);
    }
}

impl KeyedOptions {
    pub fn build(self, context: &Context, default_ttl: Duration) -> Result<KeyPolicy, Invalid> {
        let given = [
            ("ttl", self.ttl.is_some()),
            ("max_keys", self.max_keys.is_some()),
            ("when_full", self.when_full.is_some()),
        ];
        if let Some((option, _)) = given.into_iter().find(|&(_, is_given)| is_given && self.key.is_none()) {
            return Err(Invalid::new(option, "applies only with `key`"));
        }
        let ttl = self.key.is_some().then(|| Span::or(self.ttl, default_ttl));
        let key = self.key.map(|key| context.expression("key", &key)).transpose()?;
        Ok(KeyPolicy { key, ..KeyPolicy::limits(ttl, self.max_keys, self.when_full, context.stats) })
    }
}

impl KeyPolicy {
    /// For an operator that makes its own keys.
    pub fn limits(
        ttl: Option<Duration>,
        max_keys: Option<usize>,
        when_full: Option<WhenFull>,
        stats: &Arc<Stats>,
    ) -> KeyPolicy {
        let ttl = ttl.map_or(Micros::MAX, time::span);
        let evicts = when_full == Some(WhenFull::Evict);
        let counter = |reason, applies| {
            if applies { stats.cell(stats::KEYS_FORGOTTEN, &[("reason", reason)]) } else { Cell::default() }
        };
        let forgotten = Forgotten {
            expired: counter("ttl", ttl < Micros::MAX),
            evicted: counter("evict", evicts),
            stats: stats.clone(),
            warns: false,
        };
        KeyPolicy { ttl, evicts, may_evict: true, forgotten, ..KeyPolicy::at_most(max_keys) }
    }

    /// For state that must never be forgotten.
    pub fn at_most(max_keys: Option<usize>) -> KeyPolicy {
        KeyPolicy {
            key: None,
            ttl: Micros::MAX,
            max_keys: max_keys.unwrap_or(1_000_000),
            evicts: false,
            may_evict: false,
            forgotten: Forgotten::default(),
        }
    }

    /// Logs the first key that is forgotten for each reason. For state that may hold what was never sent.
    pub fn with_warning(mut self) -> KeyPolicy {
        self.forgotten.warns = true;
        self
    }

    /// Replaces `out` with the JSON of the event's key. Equal values give the same bytes.
    pub fn key_of(&self, event: Event, scope: &Scope, out: &mut Vec<u8>) -> Result<(), String> {
        out.clear();
        let Some(key) = &self.key else { return Ok(()) };
        key.value(event, scope).and_then(|value| value.write_json(out)).map_err(|fault| format!("key: {fault}"))?;
        if out.len() > MAX_KEY_BYTES { Err("key: it is longer than 4 KiB".into()) } else { Ok(()) }
    }
}

/// A per-key value that can be written to the store and read back.
pub trait StateValue: Default {
    fn write(&self, out: &mut Vec<u8>);

    fn read(bytes: &[u8]) -> Option<Self>;
}

struct Entry<V> {
    value: V,
    used: Micros,
    /// The indices of the neighbouring entries, in order of last use.
    older: usize,
    newer: usize,
    is_saved: bool,
}

pub struct Keyed<V> {
    entries: IndexMap<Box<[u8]>, Entry<V>, foldhash::fast::RandomState>,
    oldest: usize,
    newest: usize,
    /// The keys that were changed or removed since the last save. `None` if the next save must write every key.
    changed: Option<Vec<Box<[u8]>>>,
}

impl<V: StateValue> Keyed<V> {
    /// Each stored value is the time of its last use (i64, little-endian), and then its own bytes.
    pub fn restore(stored: IndexMap<&[u8], &[u8]>) -> Option<Keyed<V>> {
        let read = |(key, bytes): (&[u8], &[u8])| {
            let (used, own) = bytes.split_first_chunk()?;
            Some((Box::from(key), Micros::from_le_bytes(*used), V::read(own)?))
        };
        let mut stored = stored.into_iter().map(read).collect::<Option<Vec<_>>>()?;
        stored.sort_by_key(|&(_, used, _)| used);
        let mut keyed = Keyed { entries: IndexMap::default(), oldest: NONE, newest: NONE, changed: None };
        for (key, used, value) in stored {
            keyed.insert(key, used, value);
        }
        Some(keyed)
    }

    pub fn save(&mut self, whole: bool, version: u32) -> State {
        let changed = self.changed.replace(Vec::new()).filter(|_| !whole);
        let mut state = State { version, whole: changed.is_none(), log: Vec::new() };
        let mut bytes = Vec::new();
        let mut put = |key: &[u8], entry: Option<&mut Entry<V>>| {
            let Some(entry) = entry else {
                state.put(key, None);
                return;
            };
            entry.is_saved = true;
            bytes.clear();
            bytes.extend(entry.used.to_le_bytes());
            entry.value.write(&mut bytes);
            state.put(key, Some(&bytes[..]));
        };
        match changed {
            Some(keys) => {
                for key in &keys {
                    put(key, self.entries.get_mut(key));
                }
            }
            None => {
                for (key, entry) in &mut self.entries {
                    put(key, Some(entry));
                }
            }
        }
        state
    }

    /// Marks the key as used and returns its value. A new key starts with the default value.
    pub fn touch(&mut self, key: &[u8], now: Micros, key_policy: &KeyPolicy) -> Result<&mut V, String> {
        let index = match self.entries.get_index_of(key) {
            Some(index) => {
                self.unlink(index);
                self.link_as_newest(index);
                index
            }
            None if self.entries.len() >= key_policy.max_keys && !key_policy.evicts => {
                return Err(format!(
                    "there are already {} keys; raise `max_keys`{}",
                    self.entries.len(),
                    if key_policy.may_evict { ", or set `when_full: evict`" } else { "" }
                ));
            }
            None => {
                while self.entries.len() >= key_policy.max_keys {
                    self.remove_at(self.oldest);
                    key_policy.forgotten.count(&key_policy.forgotten.evicted, "when_full: evict");
                }
                self.insert(key.into(), now, V::default())
            }
        };
        if std::mem::take(&mut self.entries[index].is_saved) {
            self.note_change(key);
        }
        let entry = &mut self.entries[index];
        entry.used = now;
        Ok(&mut entry.value)
    }

    pub fn get(&self, key: &[u8]) -> Option<&V> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    /// Returns the key's value for changing, without marking the key as used.
    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut V> {
        let index = self.entries.get_index_of(key)?;
        if std::mem::take(&mut self.entries[index].is_saved) {
            self.note_change(key);
        }
        Some(&mut self.entries[index].value)
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<V> {
        self.remove_at(self.entries.get_index_of(key)?)
    }

    pub fn clear(&mut self) {
        while let Some(last) = self.len().checked_sub(1) {
            self.remove_at(last);
        }
    }

    /// The key and value at an index. Indices stay valid until a key is added or removed.
    pub fn get_index(&self, index: usize) -> Option<(&[u8], &V)> {
        self.entries.get_index(index).map(|(key, entry)| (&**key, &entry.value))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn last_use(&self) -> Micros {
        self.entries.get_index(self.newest).map_or(0, |(_, newest)| newest.used)
    }

    /// Like [`Self::get_index`], but the value may be changed, so the next save writes every key.
    pub fn get_index_mut(&mut self, index: usize) -> Option<(&[u8], &mut V)> {
        self.changed = None;
        self.entries.get_index_mut(index).map(|(key, entry)| (&**key, &mut entry.value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = (&[u8], &mut V)> {
        self.changed = None;
        self.entries.iter_mut().map(|(key, entry)| (&**key, &mut entry.value))
    }

    pub fn expire(&mut self, now: Micros, key_policy: &KeyPolicy) {
        while self.first_expiry(key_policy).is_some_and(|due| due <= now) {
            self.remove_at(self.oldest);
            key_policy.forgotten.count(&key_policy.forgotten.expired, "ttl");
        }
    }

    /// When to expire keys if no event arrives. The time is a little late, so that one wake-up expires many keys.
    pub fn timer(&self, key_policy: &KeyPolicy) -> Option<Micros> {
        self.first_expiry(key_policy)?.checked_add(SECOND)
    }

    fn first_expiry(&self, key_policy: &KeyPolicy) -> Option<Micros> {
        self.entries.get_index(self.oldest).map(|(_, oldest)| oldest.used.saturating_add(key_policy.ttl))
    }

    fn insert(&mut self, key: Box<[u8]>, used: Micros, value: V) -> usize {
        let (index, _) = self.entries.insert_full(key, Entry { value, used, older: NONE, newer: NONE, is_saved: true });
        self.link_as_newest(index);
        index
    }

    fn remove_at(&mut self, index: usize) -> Option<V> {
        self.unlink(index);
        let removed = self.entries.swap_remove_index(index);
        // The last entry has moved to `index`, so its neighbours must point there.
        if let Some((_, &Entry { older, newer, .. })) = self.entries.get_index(index) {
            self.join(older, index);
            self.join(index, newer);
        }
        let (key, entry) = removed?;
        if entry.is_saved {
            self.note_change(&key);
        }
        Some(entry.value)
    }

    fn note_change(&mut self, key: &[u8]) {
        // Saves may stop for a long time, so the list of changes must not grow far beyond what a full save would write.
        match &mut self.changed {
            Some(changed) if changed.len() > 2 * self.entries.len() + 1_024 => self.changed = None,
            Some(changed) => changed.push(key.into()),
            None => {}
        }
    }

    fn unlink(&mut self, index: usize) {
        self.join(self.entries[index].older, self.entries[index].newer);
    }

    fn link_as_newest(&mut self, index: usize) {
        self.join(self.newest, index);
        self.join(index, NONE);
    }

    fn join(&mut self, older: usize, newer: usize) {
        *self.entries.get_index_mut(older).map_or(&mut self.oldest, |(_, entry)| &mut entry.newer) = newer;
        *self.entries.get_index_mut(newer).map_or(&mut self.newest, |(_, entry)| &mut entry.older) = older;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl StateValue for u8 {
        fn write(&self, out: &mut Vec<u8>) {
            out.push(*self);
        }

        fn read(bytes: &[u8]) -> Option<u8> {
            bytes.first().copied()
        }
    }

    #[test]
    fn it_agrees_with_a_plain_list_through_eviction_expiry_and_restores() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut now = 0;
            let mut stored = State::default();
            let key_policy = KeyPolicy { ttl: 40, evicts: rng.bool(), ..KeyPolicy::at_most(Some(5)) };
            let mut keyed = Keyed::<u8>::restore(IndexMap::new()).unwrap();
            let mut list = Vec::<(u8, Micros, u8)>::new();
            for _ in 0..200 {
                let key = rng.u8(..8);
                now += rng.i64(1..10);
                keyed.expire(now, &key_policy);
                list.retain(|&(_, used, _)| used + key_policy.ttl > now);
                let count = match list.iter().position(|entry| entry.0 == key) {
                    Some(index) => Some(list.remove(index).2),
                    None if list.len() < 5 => Some(0),
                    None if key_policy.evicts => {
                        list.remove(0);
                        Some(0)
                    }
                    None => None,
                };
                list.extend(count.map(|count| (key, now, count + 1)));
                assert_eq!(
                    keyed.touch(&[key], now, &key_policy).ok().map(|value| std::mem::replace(value, *value + 1)),
                    count
                );
                if rng.u8(..6) == 0 {
                    let change = keyed.save(rng.u8(..8) == 0, 1);
                    stored.log = if change.whole { change.log } else { [stored.log, change.log].concat() };
                    keyed = if rng.u8(..4) == 0 { Keyed::restore(stored.entries().unwrap()).unwrap() } else { keyed };
                }
            }
        }
    }
}
