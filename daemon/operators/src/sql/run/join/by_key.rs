//! The rows of a join without times. Each side of a key is a dense list whose rows are entries of their own, so a checkpoint
//! writes only those that have changed. All this is part of the store's format.

use xxhash_rust::xxh3::xxh3_128;

use super::backlog::{Arrival, Cursor};
use super::emitter::Emitter;
use super::setup::Setup;
use crate::keyed::{Entry, Keyed, MAIN, Opened, Sweep, Victim};
use headgate_data::event::RowKind;
use headgate_data::event::time::Micros;
use headgate_model::node::Progress;
use headgate_state::{Table, Tables, varint};

/// From a key's id, a side and a place in that side's list, to a [`Counts`] and the row. [`MAIN`] has the lists' lengths.
const ROWS: Table = Table::hashed(1);
/// For a side that is a changelog: from a key's id, the side and a row's hash, to the row's place.
const PLACES: Table = Table::hashed(2);

#[derive(Clone, Copy)]
struct Counts {
    /// How often the row is there.
    copies: u64,
    /// How many partners it has, if its side is sent without one too.
    matches: u64,
}

/// One side of one key.
#[derive(Clone, Copy)]
struct List {
    id: u64,
    side: usize,
}

/// Buffers for reading and writing one row at a time.
#[derive(Default)]
struct Lists {
    key: Vec<u8>,
    value: Vec<u8>,
    /// The row that was last read.
    row: Vec<u8>,
}

impl Lists {
    #[inline]
    fn set_key(&mut self, list: List, place: u64) {
        self.key.clear();
        varint::put(&mut self.key, list.id << 1 | list.side as u64);
        varint::put(&mut self.key, place);
    }

    fn set_row_key(&mut self, list: List, hash: u128) {
        self.set_key(list, 0);
        self.key.extend_from_slice(&hash.to_le_bytes());
    }

    #[inline]
    fn read(&mut self, tables: &mut Tables, list: List, place: u64) -> Counts {
        self.set_key(list, place);
        self.row.clear();
        let counts = tables.get(tables.key(ROWS, &self.key)).and_then(|mut value| {
            let counts = Counts { copies: varint::take(&mut value)?, matches: varint::take(&mut value)? };
            self.row.extend_from_slice(value);
            Some(counts)
        });
        counts.unwrap_or_else(|| {
            tables.fail("a row of the join is missing");
            Counts { copies: 0, matches: 0 }
        })
    }

    /// Writes `row`, or else the row that was last read.
    #[inline]
    fn write(&mut self, tables: &mut Tables, (list, place): (List, u64), counts: Counts, row: Option<&[u8]>) {
        self.set_key(list, place);
        self.value.clear();
        varint::put(&mut self.value, counts.copies);
        varint::put(&mut self.value, counts.matches);
        self.value.extend_from_slice(row.unwrap_or(&self.row));
        tables.put(tables.key(ROWS, &self.key), &self.value);
    }

    fn place_of(&mut self, tables: &mut Tables, list: List, row: &[u8]) -> Option<u64> {
        self.set_row_key(list, xxh3_128(row));
        tables.get(tables.key(PLACES, &self.key)).and_then(|mut value| varint::take(&mut value))
    }

    fn set_place(&mut self, tables: &mut Tables, list: List, hash: u128, place: Option<u64>) {
        self.set_row_key(list, hash);
        self.value.clear();
        match place {
            Some(place) => {
                varint::put(&mut self.value, place);
                tables.put(tables.key(PLACES, &self.key), &self.value);
            }
            None => _ = tables.remove(tables.key(PLACES, &self.key)),
        }
    }

    fn remove_row(&mut self, tables: &mut Tables, list: List, place: u64) {
        self.set_key(list, place);
        tables.remove(tables.key(ROWS, &self.key));
    }

    /// Removes the row that was last read, and moves the list's last row into its place.
    fn swap_remove(&mut self, tables: &mut Tables, list: List, place: u64, last: u64) {
        self.set_place(tables, list, xxh3_128(&self.row), None);
        if place != last {
            let counts = self.read(tables, list, last);
            self.write(tables, (list, place), counts, None);
            self.set_place(tables, list, xxh3_128(&self.row), Some(place));
        }
        self.remove_row(tables, list, last);
    }
}

fn lengths(mut value: &[u8]) -> [u64; 2] {
    [(); 2].map(|()| varint::take(&mut value).unwrap_or(0))
}

pub(super) struct RowsByKey {
    pub keyed: Keyed,
    lists: Lists,
    /// At the end of finite input: the walk over the keys, those of its step that are left, and the next row of the last.
    padding: Option<(Sweep, Vec<Vec<u8>>, u64)>,
}

impl RowsByKey {
    pub fn new(setup: &Setup, tables: &mut Tables) -> RowsByKey {
        RowsByKey { keyed: Keyed::new(setup.limits.unchecked(), tables), lists: Lists::default(), padding: None }
    }

    /// Refuses a row for which there is no room. One that has been let in is joined, however long it then waits.
    #[inline]
    pub fn admit(&mut self, tables: &mut Tables, setup: &Setup, arrival: &Arrival) -> Result<(), String> {
        if arrival.kind.retracts() {
            return Ok(());
        }
        setup.limits.check_room(tables, arrival.key)?;
        if tables.len(ROWS) >= setup.max_rows {
            self.keyed.load(tables, tables.key(MAIN, arrival.key));
            let count = lengths(self.keyed.value())[arrival.side];
            if count >= setup.max_rows as u64 {
                return Err(format!("the join already has {count} rows with this key; raise `max_keys`"));
            }
        }
        Ok(())
    }

    fn forget(&mut self, tables: &mut Tables, setup: &Setup, victim: &Victim) {
        for (side, length) in lengths(self.keyed.value()).into_iter().enumerate() {
            let list = List { id: victim.entry.id, side };
            for place in 0..length {
                if setup.retracts[side] {
                    self.lists.read(tables, list, place);
                    self.lists.set_place(tables, list, xxh3_128(&self.lists.row), None);
                }
                self.lists.remove_row(tables, list, place);
            }
        }
        self.keyed.forget(tables, victim);
    }

    pub fn expire(&mut self, tables: &mut Tables, setup: &Setup, events: usize, now: Micros) {
        self.keyed.begin_upkeep(tables, events);
        while let Some(victim) = self.keyed.next_expired(tables, now) {
            self.forget(tables, setup, &victim);
        }
    }

    #[inline]
    fn open(&mut self, tables: &mut Tables, emitter: &mut Emitter, key: &[u8]) -> Option<Entry> {
        loop {
            match self.keyed.open(tables, tables.key(MAIN, key), emitter.now()) {
                Ok(Opened::Ready(entry)) => return Some(entry),
                Ok(Opened::Blocked(victim)) => self.forget(tables, emitter.setup, &victim),
                Err(why) => {
                    emitter.output.report(None, &why);
                    return None;
                }
            }
        }
    }

    /// Sends what a row adds to the result or takes from it, and then stores or removes the row.
    #[inline]
    pub fn join(
        &mut self,
        tables: &mut Tables,
        emitter: &mut Emitter,
        arrival: &Arrival,
        cursor: &mut Cursor,
    ) -> Progress {
        let (setup, &Arrival { side, kind, row, .. }, key) = (emitter.setup, arrival, tables.key(MAIN, arrival.key));
        let is_new = !std::mem::replace(&mut cursor.has_begun, true);
        let is_known = !kind.retracts() || tables.get(key).is_some();
        let entry =
            if is_new && is_known { self.open(tables, emitter, arrival.key) } else { self.keyed.load(tables, key) };
        let (mut lengths, own) = (lengths(self.keyed.value()), List { id: entry.map_or(0, |entry| entry.id), side });
        let place = entry.filter(|_| setup.retracts[side]).and_then(|_| self.lists.place_of(tables, own, row));
        let Some(mut entry) = entry.filter(|_| place.is_some() || !kind.retracts()) else {
            setup.unmatched.add(kind.retracts().into());
            return Progress::Done;
        };
        let progress =
            self.pair_up(tables, emitter, arrival, (List { side: 1 - side, ..own }, lengths[1 - side]), cursor);
        if progress == Progress::Done {
            let stored = place.map(|place| self.lists.read(tables, own, place));
            let Counts { copies, matches } = stored.unwrap_or(Counts { copies: 0, matches: cursor.matches });
            if matches == 0 && setup.keeps_alone(side) && !setup.finite {
                emitter.send(kind, side, row, b"");
            }
            let copies = if kind.retracts() { copies.saturating_sub(1) } else { copies + 1 };
            match place {
                Some(place) if copies > 0 => self.lists.write(tables, (own, place), Counts { copies, matches }, None),
                Some(place) => {
                    lengths[side] -= 1;
                    self.lists.swap_remove(tables, own, place, lengths[side]);
                }
                None => {
                    self.lists.write(tables, (own, lengths[side]), Counts { copies, matches }, Some(row));
                    if setup.retracts[side] {
                        self.lists.set_place(tables, own, xxh3_128(row), Some(lengths[side]));
                    }
                    lengths[side] += 1;
                }
            }
        }
        if lengths == [0, 0] {
            self.keyed.remove(tables, key, entry);
        } else {
            self.keyed.store(tables, key, &mut entry, |out| {
                varint::put(out, lengths[0]);
                varint::put(out, lengths[1]);
            });
        }
        progress
    }

    #[inline]
    fn pair_up(
        &mut self,
        tables: &mut Tables,
        emitter: &mut Emitter,
        arrival: &Arrival,
        (others, length): (List, u64),
        cursor: &mut Cursor,
    ) -> Progress {
        let (setup, &Arrival { side, kind, row, .. }) = (emitter.setup, arrival);
        let is_counted = setup.keeps_alone(others.side);
        // On finite input, a row is sent alone only at the end, when that is final.
        let pads = is_counted && !setup.finite;
        while cursor.index < length {
            if emitter.is_spent() {
                return Progress::More;
            }
            let mut counts = self.lists.read(tables, others, cursor.index);
            if cursor.copies > 0 || emitter.matches(side, row, &self.lists.row) {
                while cursor.copies < counts.copies {
                    if emitter.is_spent() && cursor.copies > 0 {
                        return Progress::More;
                    } else if pads && !kind.retracts() && counts.matches == 0 {
                        emitter.send(RowKind::Delete, others.side, &self.lists.row, b"");
                    }
                    emitter.send(kind, side, row, &self.lists.row);
                    if pads && kind.retracts() && counts.matches == 1 {
                        emitter.send(RowKind::Insert, others.side, &self.lists.row, b"");
                    }
                    cursor.copies += 1;
                }
                cursor.matches += counts.copies;
                if is_counted {
                    counts.matches = counts.matches.saturating_add_signed(if kind.retracts() { -1 } else { 1 });
                    self.lists.write(tables, (others, cursor.index), counts, None);
                }
            }
            cursor.index += 1;
            cursor.copies = 0;
        }
        Progress::Done
    }

    /// At the end of finite input, sends the rows that have no partner. Each then counts as having one, so that a later run
    /// does not send it again.
    pub fn send_unmatched(&mut self, tables: &mut Tables, emitter: &mut Emitter) -> Progress {
        let (sweep, keys, next) = self.padding.get_or_insert_with(|| (Sweep::at_end_of_input(), Vec::new(), 0));
        while !emitter.is_spent() {
            let Some(key) = keys.last() else {
                if sweep.is_done() {
                    self.padding = None;
                    return Progress::Done;
                }
                keys.extend(sweep.step(tables).iter().map(Vec::from));
                keys.reverse();
                continue;
            };
            let id = self.keyed.load(tables, tables.key(MAIN, key)).map_or(0, |entry| entry.id);
            let stored = lengths(self.keyed.value());
            let [left, right] = [0, 1].map(|side| if emitter.setup.keeps_alone(side) { stored[side] } else { 0 });
            while *next < left + right && !emitter.is_spent() {
                let (side, place) = next.checked_sub(left).map_or((0, *next), |place| (1, place));
                let counts = self.lists.read(tables, List { id, side }, place);
                if counts.matches == 0 {
                    for _ in 0..counts.copies {
                        emitter.send(RowKind::Plain, side, &self.lists.row, b"");
                    }
                    self.lists.write(tables, (List { id, side }, place), Counts { matches: 1, ..counts }, None);
                }
                emitter.spend(0);
                *next += 1;
            }
            if *next >= left + right {
                keys.pop();
                *next = 0;
            }
        }
        Progress::More
    }
}
