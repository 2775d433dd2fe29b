//! Written values. The latest stamp wins for each name, so the order of arrival does not matter.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use headgate_data::event::time::Micros;

const MAX_NAMES: usize = 1_000;
const MAX_BYTES: usize = 16 << 20;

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
    /// The length of the name and of the value's JSON text.
    pub size: usize,
    /// A hash of the default at the time of writing, by which a later edit of that default is noticed.
    pub hidden_default: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VariableValues {
    values: BTreeMap<String, Written>,
    size: usize,
}

impl VariableValues {
    pub fn get(&self, name: &str) -> Option<&Written> {
        self.values.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Written)> {
        self.values.iter()
    }

    /// A write with an equal stamp is not stale: it is the same record read again, or a later event from that record.
    pub fn is_stale(&self, name: &str, stamp: &Stamp) -> bool {
        self.get(name).is_some_and(|current| current.stamp > *stamp)
    }

    pub fn check_room(&self, writes: &[(String, Written)]) -> Result<(), String> {
        let replaced = || writes.iter().filter_map(|(name, _)| self.get(name));
        if self.values.len() + writes.len() - replaced().count() > MAX_NAMES {
            return Err("a node holds at most 1,000 variables".into());
        }
        let added: usize = writes.iter().map(|(_, written)| written.size).sum();
        let freed: usize = replaced().map(|written| written.size).sum();
        if self.size + added > MAX_BYTES + freed {
            return Err("a node holds at most 16 MiB of variables".into());
        }
        Ok(())
    }

    /// Tells whether the write took effect.
    pub fn merge(&mut self, name: &str, written: &Written) -> bool {
        if self.is_stale(name, &written.stamp) {
            return false;
        }
        self.size += written.size;
        self.size -= self.values.insert(name.into(), written.clone()).map_or(0, |old| old.size);
        true
    }
}
