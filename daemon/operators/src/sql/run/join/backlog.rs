//! The rows that have come and are not yet joined, because an earlier one has more partners than one call can send. They
//! are state, so a checkpoint need not wait for them. All this is part of the store's format.

use serde::{Deserialize, Serialize};

use crate::keyed::OWN_TABLES;
use headgate_data::event::RowKind;
use headgate_data::event::time::Micros;
use headgate_state::{Table, Tables, varint};

/// From a number in the order of arrival to an [`Arrival`].
const QUEUE: Table = Table::ordered(OWN_TABLES + 4);
const KINDS: [RowKind; 5] = [RowKind::Plain, RowKind::Insert, RowKind::Before, RowKind::After, RowKind::Delete];

pub(super) struct Arrival<'a> {
    pub side: usize,
    pub kind: RowKind,
    pub time: Micros,
    pub key: &'a [u8],
    pub row: &'a [u8],
}

/// How far one row has got through its partners.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Cursor {
    pub has_begun: bool,
    /// The next partner: its place among its key's rows, or the key that it is stored under.
    pub index: u64,
    pub stored_key: Vec<u8>,
    /// How many copies of that partner have been sent.
    pub copies: u64,
    pub matches: u64,
}

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Backlog {
    first: u64,
    end: u64,
    /// Of the first row.
    pub cursor: Cursor,
}

impl Arrival<'_> {
    pub fn read(mut bytes: &[u8]) -> Option<Arrival<'_>> {
        let [side, kind] = varint::take_array(&mut bytes)?;
        let (time, key) = (varint::take_signed(&mut bytes)?, varint::take_bytes(&mut bytes)?);
        Some(Arrival { side: usize::from(side & 1), kind: *KINDS.get(usize::from(kind))?, time, key, row: bytes })
    }
}

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first == self.end
    }

    pub fn push(&mut self, tables: &mut Tables, arrival: &Arrival) {
        let kind = KINDS.iter().position(|&kind| kind == arrival.kind).unwrap_or_default();
        let mut value = vec![arrival.side as u8, kind as u8];
        varint::put_signed(&mut value, arrival.time);
        varint::put_bytes(&mut value, arrival.key);
        value.extend_from_slice(arrival.row);
        tables.put(tables.key(QUEUE, &self.end.to_be_bytes()), &value);
        self.end += 1;
    }

    /// The bytes of the first arrival.
    pub fn front(&self, tables: &mut Tables) -> Option<Vec<u8>> {
        let number = self.first.to_be_bytes();
        (!self.is_empty()).then(|| tables.get(tables.key(QUEUE, &number)).unwrap_or_default().to_vec())
    }

    pub fn pop(&mut self, tables: &mut Tables) {
        tables.remove(tables.key(QUEUE, &self.first.to_be_bytes()));
        self.first += 1;
        self.cursor = Cursor::default();
    }
}
