//! The values of a script's `state`, as bytes in its tables.
//!
//! A key's value starts with a varint: the generation of the script that wrote it, above a bit that says whether it is
//! large. A small state follows. A large one is an entry of the map table, and stays decoded while it is in use.

use indexmap::IndexMap;
use vrl::value::Value;

use super::stored;
use crate::keyed::{Entry, MAP};
use headgate_state::{Tables, varint};

/// Decoding and encoding a larger state for each event would take longer than most scripts do.
const MAX_SMALL_SIZE: usize = 512;
/// The decoded states have at most this size as bytes, since a checkpoint waits while they are encoded. The one in use
/// does not count.
const MAX_DECODED_SIZE: usize = 4 << 20;
/// A decoded state is encoded again, to learn its size, after one use for each this many bytes.
const BYTES_FOR_EACH_USE: usize = 16;

struct Decoded {
    entry: Entry,
    value: Value,
    size: usize,
    uses_left: usize,
    is_changed: bool,
}

pub(super) struct States {
    /// The state of the key that was last checked out.
    pub current: Value,
    /// That state is the value of this entry of `decoded`.
    current_index: Option<usize>,
    /// The large states, by the ids of their keys.
    decoded: IndexMap<u64, Decoded, foldhash::fast::RandomState>,
    decoded_size: usize,
    key: Vec<u8>,
    bytes: Vec<u8>,
}

pub(super) fn write_small(generation: u64, state: &[u8], out: &mut Vec<u8>) {
    varint::put(out, generation << 1);
    out.extend_from_slice(state);
}

impl States {
    pub fn new() -> States {
        let (decoded, key, bytes) = Default::default();
        States { current: Value::Null, current_index: None, decoded, decoded_size: 0, key, bytes }
    }

    /// Makes a key's state the current one, and returns its generation. `None` for a new key, whose `value` is empty.
    /// Call [`States::check_in`] or [`States::discard`] next.
    #[inline]
    pub fn check_out(&mut self, tables: &mut Tables, entry: &mut Entry, mut value: &[u8]) -> Option<u64> {
        self.current_index = None;
        let head = varint::take(&mut value)?;
        let read = if head & 1 == 0 {
            stored::read_into(&mut value, &mut self.current)
        } else {
            self.check_out_large(tables, entry)
        };
        if read.is_none() {
            tables.fail("the state of a key is damaged");
        }
        read.map(|()| head >> 1)
    }

    fn check_out_large(&mut self, tables: &mut Tables, entry: &mut Entry) -> Option<()> {
        let index = match self.decoded.get_index_of(&entry.id) {
            Some(index) => index,
            None => {
                entry.map_prefix(&mut self.key);
                let mut bytes = tables.get(tables.key(MAP, &self.key))?;
                let (size, value) = (bytes.len(), stored::read(&mut bytes)?);
                self.keep_decoded(tables, *entry, value, size)
            }
        };
        std::mem::swap(&mut self.current, &mut self.decoded[index].value);
        self.current_index = Some(index);
        Some(())
    }

    fn keep_decoded(&mut self, tables: &mut Tables, entry: Entry, value: Value, size: usize) -> usize {
        while self.decoded_size > MAX_DECODED_SIZE {
            // Unlike the oldest, a random one keeps some keys decoded when many are used in turn.
            let Some((_, mut evicted)) = self.decoded.swap_remove_index(fastrand::usize(..self.decoded.len())) else {
                break;
            };
            self.decoded_size -= evicted.size;
            self.write_back(tables, &mut evicted);
        }
        self.decoded_size += size;
        let decoded = Decoded { entry, value, size, uses_left: size / BYTES_FOR_EACH_USE, is_changed: false };
        self.decoded.insert_full(entry.id, decoded).0
    }

    fn write_back(&mut self, tables: &mut Tables, decoded: &mut Decoded) {
        if std::mem::take(&mut decoded.is_changed) {
            self.bytes.clear();
            stored::write(&decoded.value, &mut self.bytes);
            decoded.entry.map_prefix(&mut self.key);
            tables.put(tables.key(MAP, &self.key), &self.bytes);
            decoded.size = self.bytes.len();
        }
    }

    /// Keeps the current state, and replaces `out` with the key's new value.
    #[inline]
    pub fn check_in(&mut self, tables: &mut Tables, entry: &mut Entry, generation: u64, out: &mut Vec<u8>) {
        out.clear();
        if let Some(index) = self.current_index.take_if(|&mut index| self.decoded[index].uses_left > 0) {
            let decoded = &mut self.decoded[index];
            std::mem::swap(&mut self.current, &mut decoded.value);
            decoded.uses_left -= 1;
            decoded.is_changed = true;
            return varint::put(out, generation << 1 | 1);
        }
        let was_large = self.current_index.is_some();
        self.discard();
        varint::put(out, generation << 1);
        let start = out.len();
        stored::write(&self.current, out);
        let size = out.len() - start;
        if size > MAX_SMALL_SIZE {
            entry.map_prefix(&mut self.key);
            tables.put(tables.key(MAP, &self.key), &out[start..]);
            let value = std::mem::replace(&mut self.current, Value::Null);
            self.keep_decoded(tables, *entry, value, size);
            out.truncate(start);
            out[0] |= 1;
        } else if was_large {
            entry.map_prefix(&mut self.key);
            tables.remove(tables.key(MAP, &self.key));
        }
    }

    /// Drops the current state from those that are decoded, with any changes that are not written.
    #[inline]
    pub fn discard(&mut self) {
        if let Some((_, dropped)) = self.current_index.take().and_then(|index| self.decoded.swap_remove_index(index)) {
            self.decoded_size -= dropped.size;
        }
    }

    /// Call this when a key is forgotten without being checked out.
    pub fn forget(&mut self, entry: &Entry) {
        self.current_index = self.decoded.get_index_of(&entry.id);
        self.discard();
    }

    /// Writes the decoded states that have changed.
    pub fn flush(&mut self, tables: &mut Tables) {
        let mut decoded = std::mem::take(&mut self.decoded);
        for state in decoded.values_mut() {
            self.write_back(tables, state);
        }
        self.decoded_size = decoded.values().map(|state| state.size).sum();
        self.decoded = decoded;
    }
}
