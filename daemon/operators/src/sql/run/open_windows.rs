//! The indexes of a windowed aggregate's open groups. Their tables are part of the store's format.

use super::rows::START;
use crate::keyed::{OWN_TABLES, ordered_time, time_of};
use headgate_data::event::time::Micros;
use headgate_state::{Direction, Table, Tables};

/// Each key is a window's end and a group's key. A session that has grown is still listed under an earlier end.
const BY_END: Table = Table::ordered(OWN_TABLES);
/// From a group's key without its start, and then that start, to the end of the session.
const SESSIONS: Table = Table::ordered(OWN_TABLES + 1);

#[derive(Default)]
pub(super) struct OpenWindows {
    first_end: Option<Micros>,
    key: Vec<u8>,
}

impl OpenWindows {
    pub fn new(tables: &mut Tables) -> OpenWindows {
        OpenWindows { first_end: tables.first(BY_END).map(|(key, _)| time_of(&key)), key: Vec::new() }
    }

    /// No group is listed under an earlier end.
    pub fn first_end(&self) -> Option<Micros> {
        self.first_end
    }

    /// The time by which every window that ends has been taken off the list, given the watermark.
    pub fn closed_until(&self, watermark: Micros) -> Micros {
        self.first_end.map_or(watermark, |first| watermark.min(first - 1))
    }

    fn set_key(&mut self, first: &[u8], second: &[u8]) {
        first.clone_into(&mut self.key);
        self.key.extend_from_slice(second);
    }

    pub fn list(&mut self, tables: &mut Tables, end: Micros, group: &[u8]) {
        self.set_key(&ordered_time(end), group);
        tables.put(tables.key(BY_END, &self.key), b"");
        self.first_end = Some(self.first_end.map_or(end, |first| first.min(end)));
    }

    /// Takes the first group off the list if it is listed under an end up to `until`, and returns that end and its key.
    pub fn pop(&mut self, tables: &mut Tables, until: Micros) -> Option<(Micros, Vec<u8>)> {
        self.first_end.filter(|&first| first <= until)?;
        let first = tables.first(BY_END).map(|(key, _)| key);
        self.first_end = first.as_deref().map(time_of);
        let mut key = first.filter(|key| time_of(key) <= until)?;
        tables.remove(tables.key(BY_END, &key));
        let end = time_of(&key);
        key.drain(..key.len().min(START));
        Some((end, key))
    }

    /// The latest end up to `until` that a group is listed under.
    pub fn last_end(tables: &mut Tables, until: Micros) -> Option<Micros> {
        tables
            .seek(BY_END, &ordered_time(until.saturating_add(1)), b"", Direction::Backward)
            .map(|(key, _)| time_of(&key))
    }

    pub fn set_session(&mut self, tables: &mut Tables, group: &[u8], end: Option<Micros>) {
        let (start, own) = group.split_at(group.len().min(START));
        self.set_key(own, start);
        match end {
            Some(end) => tables.put(tables.key(SESSIONS, &self.key), &ordered_time(end)),
            None => _ = tables.remove(tables.key(SESSIONS, &self.key)),
        }
    }

    /// The start and the end of the last session of this group's key that starts before `time`.
    pub fn session_before(&mut self, tables: &mut Tables, group: &[u8], time: Micros) -> Option<(Micros, Micros)> {
        let own = &group[START..];
        self.set_key(own, &ordered_time(time));
        let (key, end) = tables.seek(SESSIONS, &self.key, own, Direction::Backward)?;
        Some((time_of(&key[own.len()..]), time_of(&end)))
    }
}
