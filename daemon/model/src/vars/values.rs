//! Written values. The latest stamp wins for each name, so the order of arrival does not matter. A write that ends takes
//! part until its time, and afterwards counts as never written.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use headgate_data::event::time::Micros;

const MAX_NAMES: usize = 1_000;
const MAX_BYTES: usize = 16 << 20;
const MAX_ENDING_WRITES: usize = 100;

/// Ordered by its fields, in this order.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Stamp {
    pub time: Micros,
    pub origin: Arc<str>,
    pub sequence: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    /// `None` is an unset, which is kept so that an older write cannot undo it.
    pub value: Option<Arc<Value>>,
    pub stamp: Stamp,
    /// When the write ends. `None` if it lasts.
    pub until: Option<Micros>,
    /// The length of the name and of the value's JSON text.
    pub size: usize,
    /// A hash of the default at the time of writing, by which a later edit of that default is noticed.
    pub hidden_default: Option<u64>,
}

impl Written {
    fn end(&self) -> Micros {
        self.until.unwrap_or(Micros::MAX)
    }

    pub fn has_ended(&self, now: Micros) -> bool {
        self.end() <= now
    }

    /// Whether `other` can never be in force once this write is known.
    fn supersedes(&self, other: &Written) -> bool {
        self.stamp > other.stamp && self.end() >= other.end()
    }

    /// A write with an equal stamp is the same record read again, or a later event from that record.
    fn replaces(&self, other: &Written) -> bool {
        self.supersedes(other) || (self.stamp == other.stamp && self.until == other.until)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VariableValues {
    /// For each name, the writes in the order in which they are in force. Each is older than the one before, and ends later.
    values: BTreeMap<String, Vec<Written>>,
    size: usize,
}

impl VariableValues {
    /// The write that is in force, as of the last call of [`Self::expire`].
    pub fn get(&self, name: &str) -> Option<&Written> {
        self.writes(name).first()
    }

    /// The write that is in force, and those that will be when it has ended.
    pub fn writes(&self, name: &str) -> &[Written] {
        self.values.get(name).map_or(&[], Vec::as_slice)
    }

    /// The write that would be in force at `now` if `added` were merged.
    pub fn get_with<'a>(&'a self, name: &str, added: Option<&'a Written>, now: Micros) -> Option<&'a Written> {
        let known = self.writes(name).iter().find(|written| !written.has_ended(now));
        let is_first = |added: &&Written| known.is_none_or(|known| added.replaces(known) || added.end() < known.end());
        added.filter(|added| !self.is_stale(name, added) && !added.has_ended(now)).filter(is_first).or(known)
    }

    /// Every write, whether it is in force yet or not.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Written)> {
        self.values.iter().flat_map(|(name, writes)| writes.iter().map(move |written| (name, written)))
    }

    pub fn is_stale(&self, name: &str, written: &Written) -> bool {
        self.writes(name).iter().any(|known| known.supersedes(written))
    }

    pub fn check_room(&self, writes: &[(String, Written)]) -> Result<(), String> {
        if self.values.len() + writes.iter().filter(|(name, _)| self.get(name).is_none()).count() > MAX_NAMES {
            return Err("a node holds at most 1,000 variables".into());
        }
        let mut size = self.size;
        for (name, new) in writes {
            let (replaced, kept): (Vec<_>, Vec<_>) = self.writes(name).iter().partition(|known| new.replaces(known));
            size = (size + new.size).saturating_sub(replaced.iter().map(|known| known.size).sum());
            if new.until.is_some() && kept.iter().filter(|known| known.until.is_some()).count() >= MAX_ENDING_WRITES {
                return Err(format!(
                    "${name} already has {MAX_ENDING_WRITES} temporary values that have not expired, \
                    which is the limit"
                ));
            }
        }
        if size > MAX_BYTES { Err("a node holds at most 16 MiB of variables".into()) } else { Ok(()) }
    }

    /// Tells whether the write was kept.
    pub fn merge(&mut self, name: &str, written: &Written) -> bool {
        if self.is_stale(name, written) {
            return false;
        }
        let writes = self.values.entry(name.into()).or_default();
        self.size -= writes.extract_if(.., |known| written.replaces(known)).map(|old| old.size).sum::<usize>();
        self.size += written.size;
        writes.insert(writes.partition_point(|known| known.end() < written.end()), written.clone());
        true
    }

    /// When the next write ends.
    pub fn next_end(&self) -> Option<Micros> {
        self.values.values().filter_map(|writes| writes.first()?.until).min()
    }

    /// The names whose write in force has ended by `now`.
    pub fn ended(&self, now: Micros) -> impl Iterator<Item = &String> {
        self.values.iter().filter(move |(_, writes)| writes[0].has_ended(now)).map(|(name, _)| name)
    }

    /// Forgets the writes that have ended.
    pub fn expire(&mut self, now: Micros) {
        self.values.retain(|_, writes| {
            self.size -= writes.extract_if(.., |written| written.has_ended(now)).map(|old| old.size).sum::<usize>();
            !writes.is_empty()
        });
    }
}
