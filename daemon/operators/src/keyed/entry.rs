//! The tables of a keyed operator, and what is stored before each key's value. All this is part of the store's format.

use headgate_data::event::time::Micros;
use headgate_state::{Table, varint};

/// From each key to its entry and its value.
pub const MAIN: Table = Table::hashed(0);
/// What a key has too much of to be one value. Its keys start with an entry's [`Entry::map_prefix`].
pub const MAP: Table = Table::ordered(0);
/// From a stamp and an id to the key, for the keys without a deadline of their own and for those with one.
pub(super) const BY_USE: [Table; 2] = [Table::ordered(1), Table::ordered(2)];
/// From a deadline and an id to the key.
pub(super) const BY_DEADLINE: Table = Table::ordered(3);
/// From the prefix in [`MAP`] of a key that is gone, to how far the removal of what it had there has got.
pub(super) const ABANDONED: Table = Table::ordered(4);
/// The number of the first ordered table that an operator may use for itself.
pub const OWN_TABLES: u8 = 8;

/// A time in microseconds, above bits that count the uses within it. Each use gets a higher stamp than the one before.
pub(super) type Stamp = u64;
const COUNTER_BITS: u32 = 11;

#[inline]
pub(super) fn stamp_at(time: Micros) -> Stamp {
    (time.clamp(0, Micros::MAX >> COUNTER_BITS) as Stamp) << COUNTER_BITS
}

#[inline]
pub(super) fn time_of_stamp(stamp: Stamp) -> Micros {
    (stamp >> COUNTER_BITS) as Micros
}

/// Bytes that sort as the time does.
pub fn ordered_time(time: Micros) -> [u8; 8] {
    (time ^ Micros::MIN).to_be_bytes()
}

/// The time that a key starts with.
pub fn time_of(key: &[u8]) -> Micros {
    key.first_chunk().map_or(0, |bytes| Micros::from_be_bytes(*bytes) ^ Micros::MIN)
}

const IS_LISTED: u64 = 1;
const HAS_DEADLINE: u64 = 2;
const HAS_MAP: u64 = 4;

#[derive(Clone, Copy, Default)]
pub struct Entry {
    /// Counts the keys in the order in which they came. No id is used twice.
    pub id: u64,
    /// When the key expires, in place of its last use plus `ttl`.
    pub deadline: Option<Micros>,
    pub(super) has_map: bool,
    pub(super) used: Stamp,
    /// The stamp that [`BY_USE`] has the key under. A use does not move it there, so it may be earlier than `used`.
    pub(super) listed: Option<Stamp>,
    /// The deadline that [`BY_DEADLINE`] has the key under.
    pub(super) listed_deadline: Option<Micros>,
}

impl Entry {
    #[inline(always)]
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let flag = |is_set: bool, flag: u64| if is_set { flag } else { 0 };
        let flags = flag(self.listed.is_some(), IS_LISTED) | flag(self.deadline.is_some(), HAS_DEADLINE);
        varint::put(out, self.id << 3 | flags | flag(self.has_map, HAS_MAP));
        out.extend_from_slice(&self.used.to_le_bytes());
        if let Some(listed) = self.listed {
            out.extend_from_slice(&listed.to_le_bytes());
        }
        if let Some(deadline) = self.deadline {
            out.extend_from_slice(&deadline.to_le_bytes());
        }
    }

    /// Leaves the value in `rest`.
    #[inline(always)]
    pub fn read(rest: &mut &[u8]) -> Option<Entry> {
        let head = varint::take(rest)?;
        let mut number = |is_there: bool| {
            if is_there { varint::take_array(rest).map(u64::from_le_bytes).map(Some) } else { Some(None) }
        };
        let (used, listed) = (number(true)??, number(head & IS_LISTED != 0)?);
        let deadline = number(head & HAS_DEADLINE != 0)?.map(|bits| bits as Micros);
        Some(Entry { id: head >> 3, deadline, has_map: head & HAS_MAP != 0, used, listed, listed_deadline: deadline })
    }

    pub fn last_use(&self) -> Micros {
        time_of_stamp(self.used)
    }

    /// Replaces `out` with what this key's keys in [`MAP`] start with. They are removed together with the key.
    pub fn map_prefix(&mut self, out: &mut Vec<u8>) {
        self.has_map = true;
        out.clear();
        varint::put(out, self.id);
    }

    /// A key of one of the indexes.
    pub(super) fn index_key(&self, order: [u8; 8]) -> [u8; 16] {
        let mut key = [0; 16];
        key[..8].copy_from_slice(&order);
        key[8..].copy_from_slice(&self.id.to_be_bytes());
        key
    }
}
