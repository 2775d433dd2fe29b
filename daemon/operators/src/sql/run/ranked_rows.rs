//! The rows of one key of a rank, in their order. All this is part of the store's format.
//!
//! Each row is an entry of the map table, under the key's prefix, a 0, the sortable values of ORDER BY, and a number for
//! ties. For a changelog, the prefix, a 1, the row's hash and that number find the row again.

use xxhash_rust::xxh3::xxh3_128;

use crate::keyed::{Entry, MAP};
use crate::sql::step::RankFunction;
use headgate_state::{Direction, Tables, varint};

const NUMBER_BYTES: usize = 8;
/// A key with fewer rows than this is not worth a walk that only drops some.
const MIN_PRUNED_ROWS: u64 = 8;

/// The ranks that are sent and those that are kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Places {
    pub skipped: u64,
    pub last_sent: u64,
    /// Rows with a higher rank are dropped. `None` keeps all.
    pub depth: Option<u64>,
}

/// How a rank counts.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub function: RankFunction,
    pub places: Places,
    pub is_numbered: bool,
}

/// Gives each row its rank, as the rows are read in order.
#[derive(Default)]
struct Counter {
    rows: u64,
    rank: u64,
    last_order: Vec<u8>,
}

/// A row with the rank that it is sent with. That is 1 for all rows unless they are numbered.
pub(super) type RankedRow = (u64, Vec<u8>);

#[derive(Default)]
pub(super) struct Changes {
    pub gone: Vec<RankedRow>,
    pub came: Vec<RankedRow>,
}

/// What is stored for a key besides its rows.
#[derive(Default)]
pub(super) struct Partition {
    pub len: u64,
    next_number: u64,
    /// How many rows have been sent and not taken back.
    shown: u64,
    /// `len` after rows were last dropped.
    pruned_len: u64,
    /// No row that is ordered after this can be among the first `cutoff_depth` ranks.
    cutoff: Vec<u8>,
    cutoff_depth: u64,
    /// While final rows are being sent: where to go on, and the ranks so far.
    resume_at: Vec<u8>,
    counter: Counter,
    /// The prefix in the map table, and then scratch space.
    key: Vec<u8>,
    prefix_length: usize,
    value: Vec<u8>,
}

struct StoredRow<'a> {
    /// The row has been taken back, and stays only until that is sent on.
    is_retracted: bool,
    /// 0 if the row has not been sent.
    shown_as: u64,
    text: &'a [u8],
}

impl StoredRow<'_> {
    fn read(mut value: &[u8]) -> StoredRow<'_> {
        let head = varint::take(&mut value).unwrap_or_default();
        StoredRow { is_retracted: head & 1 == 1, shown_as: head >> 1, text: value }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.clear();
        varint::put(out, self.shown_as << 1 | u64::from(self.is_retracted));
        out.extend_from_slice(self.text);
    }
}

impl Counter {
    fn next(&mut self, function: RankFunction, order: &[u8]) -> u64 {
        self.rows += 1;
        if function == RankFunction::RowNumber {
            self.rank = self.rows;
        } else if self.rows == 1 || order != self.last_order {
            self.rank = if function == RankFunction::Rank { self.rows } else { self.rank + 1 };
            order.clone_into(&mut self.last_order);
        }
        self.rank
    }

    /// The ranks that are used up, so that a row ordered after the last one gets the next.
    fn used(&self, function: RankFunction) -> u64 {
        if function == RankFunction::DenseRank { self.rank } else { self.rows }
    }
}

impl Rules {
    fn shown_as(self, rank: u64) -> u64 {
        let is_sent = rank > self.places.skipped && rank <= self.places.last_sent;
        if self.is_numbered && is_sent { rank } else { is_sent.into() }
    }
}

impl Partition {
    /// An empty value is a new key.
    pub fn read(&mut self, entry: &mut Entry, mut value: &[u8]) {
        let Partition { len, next_number, shown, pruned_len, cutoff, cutoff_depth, resume_at, counter, .. } = self;
        for number in [len, next_number, shown, pruned_len, cutoff_depth, &mut counter.rows, &mut counter.rank] {
            *number = varint::take(&mut value).unwrap_or_default();
        }
        for bytes in [cutoff, resume_at, &mut counter.last_order] {
            varint::take_bytes(&mut value).unwrap_or_default().clone_into(bytes);
        }
        entry.map_prefix(&mut self.key);
        self.prefix_length = self.key.len();
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let Counter { rows, rank, last_order } = &self.counter;
        for number in [self.len, self.next_number, self.shown, self.pruned_len, self.cutoff_depth, *rows, *rank] {
            varint::put(out, number);
        }
        for bytes in [&self.cutoff, &self.resume_at, last_order] {
            varint::put_bytes(out, bytes);
        }
    }

    fn set_key(&mut self, parts: [&[u8]; 3]) {
        self.key.truncate(self.prefix_length);
        for part in parts {
            self.key.extend_from_slice(part);
        }
    }

    /// Whether a row with this order is sure to be dropped.
    pub fn is_beyond(&self, places: Places, order: &[u8]) -> bool {
        places.depth.is_some_and(|depth| depth <= self.cutoff_depth) && order > &self.cutoff[..]
    }

    pub fn insert(&mut self, tables: &mut Tables, (order, text): (&[u8], &[u8]), wins_ties: bool, is_indexed: bool) {
        let number = if wins_ties { !self.next_number } else { self.next_number }.to_be_bytes();
        self.set_key([&[0], order, &number]);
        StoredRow { is_retracted: false, shown_as: 0, text }.write(&mut self.value);
        tables.put(tables.key(MAP, &self.key), &self.value);
        if is_indexed {
            self.set_key([&[1], &xxh3_128(text).to_be_bytes(), &self.next_number.to_be_bytes()]);
            tables.put(tables.key(MAP, &self.key), &[order, &number].concat());
        }
        self.next_number += 1;
        self.len += 1;
    }

    /// Takes back the latest of the rows that have this text, and returns whether there was one.
    pub fn retract(&mut self, tables: &mut Tables, text: &[u8]) -> bool {
        self.set_key([&[1], &xxh3_128(text).to_be_bytes(), &[0xff]]);
        let found = tables.seek(MAP, &self.key, &self.key[..self.key.len() - 1], Direction::Backward);
        let Some((indexed, place)) = found else { return false };
        tables.remove(tables.key(MAP, &indexed));
        self.set_key([&[0], &place, &[]]);
        let key = tables.key(MAP, &self.key);
        match tables.get(key).map(StoredRow::read).filter(|row| row.shown_as != 0) {
            Some(row) => {
                StoredRow { is_retracted: true, ..row }.write(&mut self.value);
                tables.put(key, &self.value);
            }
            None => _ = tables.remove(key),
        }
        self.len = self.len.saturating_sub(1);
        true
    }

    /// Whether enough rows have come since the last time that it pays to drop those beyond the depth.
    pub fn should_prune(&self, places: Places) -> bool {
        places.depth.is_some_and(|depth| self.len > depth && self.len >= 2 * self.pruned_len.max(MIN_PRUNED_ROWS))
    }

    /// Drops the rows beyond the depth if that is due. With `changes`, it also brings the sent rows up to date.
    pub fn settle(&mut self, tables: &mut Tables, rules: Rules, mut changes: Option<&mut Changes>) {
        let places = rules.places;
        let prunes = self.should_prune(places) || places.depth == Some(places.last_sent);
        let (mut counter, mut writes) = (Counter::default(), Vec::new());
        let mut unseen = std::mem::take(&mut self.shown);
        self.set_key([&[0], &[], &[]]);
        tables.walk(MAP, &self.key, &self.key, |key, value| {
            let (row, order) = (StoredRow::read(value), &key[self.key.len()..key.len() - NUMBER_BYTES]);
            let rank = if row.is_retracted { 0 } else { counter.next(rules.function, order) };
            let shown_as = if changes.is_some() { rules.shown_as(rank) } else { row.shown_as };
            if let Some(changes) = changes.as_mut().filter(|_| shown_as != row.shown_as) {
                changes.gone.extend((row.shown_as != 0).then(|| (row.shown_as, row.text.into())));
                changes.came.extend((shown_as != 0).then(|| (shown_as, row.text.into())));
            }
            unseen = unseen.saturating_sub((row.shown_as != 0).into());
            if row.is_retracted || places.depth.is_some_and(|depth| rank > depth) {
                self.len = self.len.saturating_sub((!row.is_retracted).into());
                writes.push((key.to_vec(), None));
            } else {
                self.shown += u64::from(shown_as != 0);
                if shown_as != row.shown_as {
                    StoredRow { shown_as, ..row }.write(&mut self.value);
                    writes.push((key.to_vec(), Some(self.value.clone())));
                }
                if let Some(depth) = places.depth.filter(|&depth| counter.used(rules.function) >= depth) {
                    order.clone_into(&mut self.cutoff);
                    self.cutoff_depth = depth;
                }
            }
            prunes || unseen > 0 || counter.rank <= places.last_sent
        });
        for (key, value) in writes {
            match value {
                Some(value) => tables.put(tables.key(MAP, &key), &value),
                None => _ = tables.remove(tables.key(MAP, &key)),
            }
        }
        if prunes {
            self.pruned_len = self.len;
        }
    }

    /// Gives `send` the final rows until it returns false, and returns whether all have been given. The next call goes on
    /// from there.
    pub fn send_final(&mut self, tables: &mut Tables, rules: Rules, mut send: impl FnMut(u64, &[u8]) -> bool) -> bool {
        self.set_key([&[0], &[], &[]]);
        let from = std::mem::take(&mut self.resume_at);
        tables.walk(MAP, if from.is_empty() { &self.key } else { &from }, &self.key, |key, value| {
            let row = StoredRow::read(value);
            if row.is_retracted {
                return true;
            }
            let rank = self.counter.next(rules.function, &key[self.key.len()..key.len() - NUMBER_BYTES]);
            let shown_as = rules.shown_as(rank);
            if shown_as != 0 && shown_as != row.shown_as && !send(shown_as, row.text) {
                self.resume_at = [key, &[0]].concat();
            }
            self.resume_at.is_empty() && rank <= rules.places.last_sent
        });
        self.resume_at.is_empty()
    }
}
