//! An operator's state. The built-in operators have theirs in a shard. A plugin saves its state, or a change to it, as a
//! log of keyed entries, and so did the built-in operators in store formats 1 and 2.
//!
//! The log's bytes are stored as they are. Each entry is the key's length (u32, little-endian) and bytes, then the
//! value's in the same way; a value length of `u32::MAX` deletes the key.

use std::any::Any;
use std::sync::Arc;

use headgate_state::Shard;
use indexmap::IndexMap;

const DELETED: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct State {
    /// The operator's own number for its layout.
    pub version: u32,
    /// The log replaces all earlier state, and is not a change to it.
    pub whole: bool,
    pub log: Vec<u8>,
    /// The operator's tables themselves, and not a copy of them.
    pub shard: Option<Shard>,
    /// The calls that a plugin has had since this state, for a successor that can repeat them. They are never stored.
    pub later_calls: Option<Arc<dyn Any + Send + Sync>>,
}

impl State {
    pub fn of_log(version: u32, whole: bool, log: Vec<u8>) -> State {
        State { version, whole, log, shard: None, later_calls: None }
    }

    pub fn is_empty(&self) -> bool {
        self.log.is_empty() && self.later_calls.is_none() && self.shard.as_ref().is_none_or(Shard::is_empty)
    }

    /// The entries of a state whose layout is at most `version`. Without a state there are no entries.
    pub fn open(state: Option<&State>, version: u32) -> Result<IndexMap<&[u8], &[u8]>, String> {
        match state {
            Some(state) if state.version > version => Err("its state is from a newer version of Headgate".into()),
            Some(state) => state.entries().ok_or_else(|| "its stored state is damaged".into()),
            None => Ok(IndexMap::new()),
        }
    }

    pub fn put(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.log.extend((key.len() as u32).to_le_bytes());
        self.log.extend_from_slice(key);
        self.log.extend(value.map_or(DELETED, |value| value.len() as u32).to_le_bytes());
        self.log.extend_from_slice(value.unwrap_or_default());
    }

    /// The keys that exist, with their last values. `None` if the log is damaged.
    pub fn entries(&self) -> Option<IndexMap<&[u8], &[u8]>> {
        let mut entries = IndexMap::new();
        self.replay(|key, value| match value {
            Some(value) => _ = entries.insert(key, value),
            None => _ = entries.swap_remove(key),
        })?;
        Some(entries)
    }

    /// The last value of each key that the log names, or `None` for one that it deletes.
    pub fn changes(&self) -> Option<IndexMap<&[u8], Option<&[u8]>>> {
        let mut changes = IndexMap::new();
        self.replay(|key, value| _ = changes.insert(key, value))?;
        Some(changes)
    }

    fn replay<'a>(&'a self, mut visit: impl FnMut(&'a [u8], Option<&'a [u8]>)) -> Option<()> {
        fn part<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
            match u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) {
                DELETED => Some(None),
                length => rest.split_off(..length as usize).map(Some),
            }
        }
        let mut rest = &self.log[..];
        while !rest.is_empty() {
            visit(part(&mut rest)??, part(&mut rest)?);
        }
        Some(())
    }
}
