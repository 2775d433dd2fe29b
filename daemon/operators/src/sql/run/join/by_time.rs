//! The rows of an interval join or a window join, which the watermark frees. All this is part of the store's format.

use super::backlog::{Arrival, Cursor};
use super::emitter::Emitter;
use super::setup::Setup;
use crate::keyed::{KeyList, OWN_TABLES, ordered_time, time_of};
use headgate_data::event::RowKind;
use headgate_data::event::time::Micros;
use headgate_model::node::Progress;
use headgate_state::{Direction, Table, Tables, varint};

/// For each side: from a key after its length, a time and a number, to a byte for having had a partner, and the row.
const ROWS: [Table; 2] = [Table::ordered(OWN_TABLES), Table::ordered(OWN_TABLES + 1)];
/// For each side: from that time and number to the key after its length.
const BY_TIME: [Table; 2] = [Table::ordered(OWN_TABLES + 2), Table::ordered(OWN_TABLES + 3)];
const FREED_AT_ONCE: usize = 1_024;

pub(super) struct RowsByTime {
    /// Tells rows with the same key and time apart.
    pub next_number: u64,
    /// The time of each side's oldest row.
    oldest: [Option<Micros>; 2],
    key: Vec<u8>,
    value: Vec<u8>,
}

/// The least and the most by which a partner's time may be later than that of a row of this side.
fn reach(setup: &Setup, side: usize) -> [Micros; 2] {
    let [low, high] = setup.bounds;
    if side == 0 { [low, high] } else { [-high, -low] }
}

/// The watermark from which on no row that is in time can be a partner of this one.
fn end_of(setup: &Setup, side: usize, time: Micros) -> Micros {
    time + reach(setup, side)[1] + 1
}

fn oldest(tables: &mut Tables, side: usize) -> Option<Micros> {
    tables.first(BY_TIME[side]).map(|(key, _)| time_of(&key))
}

impl RowsByTime {
    pub fn new(next_number: u64, tables: &mut Tables) -> RowsByTime {
        RowsByTime { next_number, oldest: [0, 1].map(|side| oldest(tables, side)), key: Vec::new(), value: Vec::new() }
    }

    pub fn admit(tables: &Tables, setup: &Setup) -> Result<(), String> {
        match tables.len(ROWS[0]) + tables.len(ROWS[1]) {
            count if count >= setup.max_rows => {
                Err(format!("{count} rows already wait for the watermark; raise `max_keys`"))
            }
            _ => Ok(()),
        }
    }

    pub fn oldest(&self) -> Option<Micros> {
        self.oldest.into_iter().flatten().min()
    }

    /// The first watermark that frees a row.
    pub fn first_end(&self, setup: &Setup) -> Option<Micros> {
        (0..2).filter_map(|side| Some(end_of(setup, side, self.oldest[side]?))).min()
    }

    /// The last watermark up to `until` that frees a row.
    pub fn last_end(tables: &mut Tables, setup: &Setup, until: Micros) -> Option<Micros> {
        let last = |side| {
            let before = ordered_time(until.saturating_sub(reach(setup, side)[1]));
            tables
                .seek(BY_TIME[side], &before, b"", Direction::Backward)
                .map(|(key, _)| end_of(setup, side, time_of(&key)))
        };
        (0..2).filter_map(last).max()
    }

    /// Sends a row's pairs, and then stores it.
    #[inline]
    pub fn join(
        &mut self,
        tables: &mut Tables,
        emitter: &mut Emitter,
        arrival: &Arrival,
        cursor: &mut Cursor,
    ) -> Progress {
        let (setup, &Arrival { side, time, row, .. }) = (emitter.setup, arrival);
        let [first, last] = reach(setup, side).map(|offset| time + offset);
        self.key.clear();
        varint::put_bytes(&mut self.key, arrival.key);
        let prefix = self.key.len();
        self.key.extend_from_slice(&ordered_time(first));
        let (from, mut newly_matched) = (std::mem::take(&mut cursor.stored_key), Vec::new());
        tables.walk(
            ROWS[1 - side],
            if from.is_empty() { &self.key } else { &from },
            &self.key[..prefix],
            |key, value| {
                let Some((&has_matched, other)) = value.split_first().filter(|_| time_of(&key[prefix..]) <= last)
                else {
                    return false;
                };
                if emitter.is_spent() {
                    cursor.stored_key = key.into();
                    return false;
                } else if emitter.matches(side, row, other) {
                    emitter.send(RowKind::Plain, side, row, other);
                    cursor.matches += 1;
                    if has_matched == 0 && setup.keeps_alone(1 - side) {
                        newly_matched.push((key.to_vec(), [&[1], other].concat()));
                    }
                }
                true
            },
        );
        for (key, value) in newly_matched {
            tables.put(tables.key(ROWS[1 - side], &key), &value);
        }
        if !cursor.stored_key.is_empty() {
            return Progress::More;
        }
        self.key.truncate(prefix);
        self.key.extend_from_slice([ordered_time(time), self.next_number.to_be_bytes()].as_flattened());
        self.next_number += 1;
        self.value.clear();
        self.value.push((cursor.matches > 0).into());
        self.value.extend_from_slice(row);
        tables.put(tables.key(ROWS[side], &self.key), &self.value);
        tables.put(tables.key(BY_TIME[side], &self.key[prefix..]), &self.key[..prefix]);
        self.oldest[side] = Some(self.oldest[side].map_or(time, |oldest| oldest.min(time)));
        Progress::Done
    }

    /// Frees the rows that can get no partner any more, and sends those alone that never had one.
    pub fn free(&mut self, tables: &mut Tables, emitter: &mut Emitter, watermark: Micros) -> Progress {
        let setup = emitter.setup;
        for side in 0..2 {
            let is_due = |time: Micros| end_of(setup, side, time) <= watermark;
            while let Some(first) = self.oldest[side].filter(|&first| is_due(first)) {
                if emitter.is_spent() {
                    return Progress::More;
                }
                let mut due = KeyList::default();
                tables.walk(BY_TIME[side], &ordered_time(first), b"", |listed, key| {
                    let is_taken = is_due(time_of(listed)) && due.len() < FREED_AT_ONCE;
                    if is_taken {
                        key.clone_into(&mut self.key);
                        self.key.extend_from_slice(listed);
                        due.push(&self.key);
                    }
                    is_taken
                });
                for key in due.iter() {
                    if setup.keeps_alone(side)
                        && let Some([0, row @ ..]) = tables.get(tables.key(ROWS[side], key))
                    {
                        emitter.send(RowKind::Plain, side, row, b"");
                    }
                    emitter.spend(0);
                    tables.remove(tables.key(ROWS[side], key));
                    tables.remove(tables.key(BY_TIME[side], &key[key.len() - 2 * size_of::<u64>()..]));
                }
                self.oldest[side] = oldest(tables, side).filter(|_| tables.failure().is_none());
            }
        }
        Progress::Done
    }
}
