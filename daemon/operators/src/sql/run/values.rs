//! The distinct values of a stored group, each an entry of the operator's map table. A checkpoint therefore writes only the
//! values that have changed.
//!
//! An entry's key is the group's prefix, the id of the call, and the value: its JSON for DISTINCT, and its sortable
//! form for an extreme or a list. The entry holds the value's count, and for the last two the value itself.

use std::collections::HashMap;

use super::accumulator::StoredValues;
use super::datum::{Datum, read_value, write_sortable, write_value};
use super::inputs::split_item;
use crate::keyed::{Entry, MAP};
use headgate_data::codec::MAX_EVENT_SIZE;
use headgate_model::expr::Value;
use headgate_state::{Direction, Tables, varint};

const MAX_STARTS: usize = 4_096;
const MAX_START_LENGTH: usize = 256;

/// Buffers for one call's values at a time.
#[derive(Default)]
pub(super) struct ValueTable {
    key: Vec<u8>,
    prefix_length: usize,
    entry: Vec<u8>,
    /// By prefix, where the search for an extreme may start. Values that are taken back leave tombstones until their runs
    /// are merged, and each search would pass them all again.
    starts: HashMap<Vec<u8>, (Direction, Vec<u8>)>,
}

impl ValueTable {
    /// Chooses the values that the other methods work on.
    pub fn select(&mut self, group: &mut Entry, call: u32) -> &mut ValueTable {
        group.map_prefix(&mut self.key);
        varint::put(&mut self.key, call.into());
        self.prefix_length = self.key.len();
        self
    }

    pub fn prefix(&self) -> &[u8] {
        &self.key[..self.prefix_length]
    }

    fn set_key(&mut self, is_sorted: bool, value: Value) {
        self.key.truncate(self.prefix_length);
        match value {
            Value::Text(json) if !is_sorted => self.key.extend_from_slice(json.as_bytes()),
            _ => write_sortable(value, &mut self.key),
        }
    }

    pub fn contains(&mut self, tables: &mut Tables, is_sorted: bool, value: Value) -> bool {
        self.set_key(is_sorted, value);
        tables.get(tables.key(MAP, &self.key)).is_some()
    }

    pub fn add(&mut self, tables: &mut Tables, values: &mut StoredValues, value: Value, times: i64) {
        self.set_key(values.is_sorted, value);
        let key = tables.key(MAP, &self.key);
        let known = tables.get(key).and_then(|mut rest| Some((varint::take_signed(&mut rest)?, rest)));
        let (was_there, count) = (known.is_some(), known.map_or(0, |(count, _)| count) + times);
        self.entry.clear();
        varint::put_signed(&mut self.entry, count);
        match known {
            Some((_, spelling)) => self.entry.extend_from_slice(spelling),
            None if values.is_sorted => write_value(value, &mut self.entry),
            None => {}
        }
        if count == 0 {
            values.count(value, -i64::from(tables.remove(key)));
        } else {
            tables.put(key, &self.entry);
            let prefix = &self.key[..self.prefix_length];
            match self.starts.get_mut(prefix) {
                Some((Direction::Forward, start)) if self.key < *start => start.clone_from(&self.key),
                Some((Direction::Backward, start)) if self.key >= *start => *start = [&self.key[..], &[0]].concat(),
                _ => {}
            }
            if !was_there {
                values.count(value, 1);
            }
        }
    }

    /// The least or the greatest of sorted values. A value that was taken back more often than it came does not count.
    pub fn extreme(&mut self, tables: &mut Tables, direction: Direction) -> Datum {
        let prefix = &self.key[..self.prefix_length];
        let is_forward = direction == Direction::Forward;
        let outermost = || [prefix, if is_forward { &[] } else { &[0xff] }].concat();
        let mut from = self.starts.remove(prefix).map_or_else(outermost, |(_, start)| start);
        while let Some((key, entry)) = tables.seek(MAP, &from, prefix, direction) {
            let mut rest = &entry[..];
            if varint::take_signed(&mut rest).is_some_and(|count| count > 0) {
                if tables.has_spilled() && key.len() <= MAX_START_LENGTH {
                    if self.starts.len() == MAX_STARTS {
                        self.starts.clear();
                    }
                    let start = if is_forward { key } else { [&key[..], &[0]].concat() };
                    self.starts.insert(prefix.to_vec(), (direction, start));
                }
                return read_value(&mut rest).map_or(Datum::Null, Datum::of);
            }
            from = key;
            from.extend(is_forward.then_some(0));
        }
        Datum::Null
    }

    /// Gives `visit` each value with its count, in their order, until it returns false.
    pub fn each(&self, tables: &mut Tables, is_sorted: bool, mut visit: impl FnMut(Value, i64) -> bool) {
        let prefix = self.prefix();
        tables.walk(MAP, prefix, prefix, |key, mut entry| {
            let count = varint::take_signed(&mut entry).unwrap_or(1);
            let value = if is_sorted {
                read_value(&mut entry)
            } else {
                str::from_utf8(&key[prefix.len()..]).ok().map(Value::Text)
            };
            visit(value.unwrap_or(Value::Null), count)
        });
    }

    /// The JSON list of ordered items, or NULL if there are none. It is cut short once it is too long for an event.
    pub fn list(&self, tables: &mut Tables, is_distinct: bool) -> Datum {
        let mut list = Vec::new();
        self.each(tables, true, |item, count| {
            let Value::Json(item) = item else { return true };
            for _ in 0..if is_distinct { count.min(1) } else { count } {
                if list.len() <= MAX_EVENT_SIZE {
                    list.push(if list.is_empty() { b'[' } else { b',' });
                    list.extend_from_slice(split_item(item).1);
                }
            }
            list.len() <= MAX_EVENT_SIZE
        });
        if list.is_empty() { Datum::Null } else { Datum::of(Value::Json(&[&list[..], b"]"].concat())) }
    }
}
