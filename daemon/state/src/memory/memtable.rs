//! A log with its indexes.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeInclusive};

use bytes::Bytes;

use super::index::{HashIndex, Slot};
use super::log::{Address, Log};
use super::ordered_key::OrderedKey;
use super::record::{self, Record};
use crate::key::{Key, Table};

/// What a key of an ordered table costs in its index besides its bytes.
const ORDERED_OVERHEAD: usize = 64;
/// Cleaning looks at this many bytes of old pages for each byte that has become garbage, which is enough to keep up.
const CLEANING_RATE: usize = 3;
/// It looks at no more than this in one call.
const MAX_CLEANED_AT_ONCE: usize = 2 << 20;

/// A key's value, or `None` for a tombstone.
pub(crate) type Found<'a> = Option<&'a [u8]>;

pub(crate) struct Memtable {
    seed: u64,
    log: Log,
    hashed: HashIndex,
    ordered: BTreeMap<Table, BTreeMap<OrderedKey, Address>>,
    ordered_size: usize,
    /// The keys in the indexes, tombstones included.
    entries: usize,
}

/// Where an index has a key.
#[derive(Clone, Copy)]
enum Place {
    Hashed(Slot),
    Ordered(Address),
}

impl Place {
    #[inline]
    fn address(self) -> Address {
        let (Place::Hashed(Slot { address, .. }) | Place::Ordered(address)) = self;
        address
    }
}

/// Each record of a page, with its offset.
fn records(page: &[u8]) -> impl Iterator<Item = (Address, Record<'_>)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let record = record::read(&page[offset..])?;
        offset += record.size;
        Some(((offset - record.size) as Address, record))
    })
}

impl Memtable {
    pub fn new(seed: u64, first_page: u64) -> Memtable {
        let (hashed, ordered) = Default::default();
        Memtable { seed, log: Log::starting_at(first_page), hashed, ordered, ordered_size: 0, entries: 0 }
    }

    pub fn size(&self) -> usize {
        self.log.size() + self.hashed.size() + self.ordered_size
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    #[inline(always)]
    fn find(&self, key: Key) -> Option<Place> {
        if key.table.is_ordered() {
            return self.ordered.get(&key.table)?.get(&OrderedKey::new(key.bytes)).copied().map(Place::Ordered);
        }
        let is_match =
            |address| self.log.read(address).is_some_and(|record| record.table == key.table && record.key == key.bytes);
        self.hashed.find(key.hash, is_match).map(Place::Hashed)
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<Found<'_>> {
        Some(self.log.read(self.find(key)?.address())?.value)
    }

    #[inline]
    pub fn prefetch_slot(&self, hash: u64) {
        self.hashed.prefetch(hash);
    }

    #[inline]
    pub fn prefetch_record(&self, hash: u64) {
        if let Some(slot) = self.hashed.find(hash, |_| true) {
            self.log.prefetch(slot.address);
        }
    }

    /// Writes a value or a tombstone, and returns whether the key had a value here, if it was here at all. A tombstone
    /// stays in the index only if `is_indexed`, which it must while it hides a value in an older layer.
    #[inline]
    pub fn put(&mut self, key: Key, value: Option<&[u8]>, is_indexed: bool) -> Option<bool> {
        let old = self.find(key);
        let had_value = old.map(|old| self.log.read(old.address()).is_some_and(|record| record.value.is_some()));
        match old.filter(|old| self.log.overwrite(old.address(), value)) {
            Some(_) if is_indexed => {}
            Some(old) => self.unlink(key, old),
            None => {
                let address = self.log.append(key, value);
                self.replace(key, old, address, is_indexed);
            }
        }
        had_value
    }

    /// Makes the record at `address` the key's latest.
    #[inline]
    fn replace(&mut self, key: Key, old: Option<Place>, address: Address, is_indexed: bool) {
        if is_indexed {
            self.link(key, old, address);
            if let Some(old) = old {
                self.log.release(old.address());
            }
        } else {
            self.log.release(address);
            if let Some(old) = old {
                self.unlink(key, old);
            }
        }
    }

    #[inline]
    fn link(&mut self, key: Key, old: Option<Place>, address: Address) {
        self.entries += usize::from(old.is_none());
        match old {
            Some(Place::Hashed(slot)) => self.hashed.set(slot, address),
            None if !key.table.is_ordered() => self.hashed.insert(key.hash, address),
            None => {
                self.ordered_size += key.bytes.len() + ORDERED_OVERHEAD;
                self.ordered.entry(key.table).or_default().insert(OrderedKey::new(key.bytes), address);
            }
            Some(Place::Ordered(_)) => {
                if let Some(known) =
                    self.ordered.get_mut(&key.table).and_then(|index| index.get_mut(&OrderedKey::new(key.bytes)))
                {
                    *known = address;
                }
            }
        }
    }

    fn unlink(&mut self, key: Key, place: Place) {
        self.entries -= 1;
        self.log.release(place.address());
        if let Place::Hashed(slot) = place {
            self.hashed.remove(slot);
        } else if let Some(index) = self.ordered.get_mut(&key.table) {
            self.ordered_size -= key.bytes.len() + ORDERED_OVERHEAD;
            index.remove(&OrderedKey::new(key.bytes));
        }
    }

    /// Frees the oldest pages while the log has much garbage, by appending their live records again.
    pub fn clean(&mut self) {
        let mut budget = (self.log.take_released() * CLEANING_RATE).min(MAX_CLEANED_AT_ONCE);
        while self.log.needs_cleaning() {
            let (page, start) = self.log.first_page();
            if budget == 0 && !page.is_empty() {
                return;
            }
            budget = budget.saturating_sub(page.len());
            for (_, record) in records(&page) {
                self.hashed.prefetch(Key::new(self.seed, record.table, record.key).hash);
            }
            for (offset, record) in records(&page) {
                let key = Key::new(self.seed, record.table, record.key);
                let place = if key.table.is_ordered() {
                    self.find(key).filter(|place| place.address() == start + offset)
                } else {
                    self.hashed.find(key.hash, |address| address == start + offset).map(Place::Hashed)
                };
                if place.is_some() {
                    let address = self.log.append(key, record.value);
                    self.link(key, place, address);
                }
            }
            self.log.remove_first_page();
        }
    }

    /// Gives `visit` the entries of hashed tables whose hash is in the range, in no order.
    pub fn scan<'a>(&'a self, hashes: &RangeInclusive<u64>, mut visit: impl FnMut(Key<'a>, Found<'a>)) {
        let mut addresses = Vec::new();
        self.hashed.collect(hashes, &mut addresses);
        for (place, &address) in addresses.iter().enumerate() {
            if let Some(&later) = addresses.get(place + 8) {
                self.log.prefetch(later);
            }
            let Some(record) = self.log.read(address) else { continue };
            let key = Key::new(self.seed, record.table, record.key);
            if hashes.contains(&key.hash) {
                visit(key, record.value);
            }
        }
    }

    /// The entries of an ordered table within the bounds.
    pub fn range<'a>(
        &'a self,
        table: Table,
        bounds: (Bound<&[u8]>, Bound<&[u8]>),
    ) -> impl DoubleEndedIterator<Item = (&'a [u8], Found<'a>)> + use<'a> {
        let entries = self
            .ordered
            .get(&table)
            .map(|index| index.range((bounds.0.map(OrderedKey::new), bounds.1.map(OrderedKey::new))));
        entries
            .into_iter()
            .flatten()
            .filter_map(|(_, &address)| self.log.read(address).map(|record| (record.key, record.value)))
    }

    pub fn ordered_tables(&self) -> impl Iterator<Item = Table> {
        self.ordered.keys().copied()
    }

    /// The numbers of the pages, some of which may be freed.
    pub fn page_numbers(&self) -> std::ops::Range<u64> {
        self.log.first()..self.log.end()
    }

    pub fn seal_from(&mut self, number: u64) {
        self.log.seal_from(number);
    }

    pub fn sealed_from(&self, number: u64) -> impl Iterator<Item = (u64, &Bytes)> {
        self.log.sealed_from(number)
    }

    /// The sealed pages that were freed out of turn since the last call.
    pub fn take_freed(&mut self) -> Vec<u64> {
        self.log.take_freed()
    }

    /// Replays a stored page. `hides_older` says whether a tombstone is still needed. `None` if the page is damaged.
    pub fn restore_page(&mut self, number: u64, page: Bytes, hides_older: impl Fn(Key) -> bool) -> Option<()> {
        let (mut size, mut has_tombstones) = (0, false);
        for (offset, record) in records(&page) {
            u16::try_from(offset).ok()?;
            self.hashed.prefetch(Key::new(self.seed, record.table, record.key).hash);
            size += record.size;
            has_tombstones |= record.value.is_none();
        }
        let start = self.log.restore_page(number, page.clone(), has_tombstones).filter(|_| size == page.len())?;
        for (offset, record) in records(&page) {
            let key = Key::new(self.seed, record.table, record.key);
            self.replace(key, self.find(key), start + offset, record.value.is_some() || hides_older(key));
        }
        Some(())
    }
}
