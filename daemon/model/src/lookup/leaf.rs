//! A leaf of a key map: a small hash table whose entries lie in one buffer.

use super::key;
use headgate_state::varint;

/// About what an entry takes besides its key and its value.
pub(super) const ENTRY_OVERHEAD: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Leaf {
    /// Each entry is its key and its value, with their lengths.
    bytes: Vec<u8>,
    /// Linear probing from the tag. The length is a power of two, and at least one slot is free.
    slots: Vec<Slot>,
    len: usize,
    /// How much of `bytes` belongs to entries that have been removed or replaced.
    garbage: usize,
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed(2))]
struct Slot {
    /// One more than the entry's offset, or 0 if the slot is free.
    start: u32,
    tag: u16,
}

/// A key and its value.
pub(super) type Entry<'a> = (&'a [u8], &'a [u8]);

pub(super) fn tag(hash: u64) -> u16 {
    (hash >> 48) as u16
}

pub(super) fn entry_size((key, value): Entry) -> usize {
    key.len() + value.len() + ENTRY_OVERHEAD
}

impl Leaf {
    pub fn with_room(entries: usize, bytes: usize) -> Leaf {
        let slots = vec![Slot::default(); (entries + entries / 8).next_power_of_two().max(4)];
        Leaf { bytes: Vec::with_capacity(bytes), slots, ..Leaf::default() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn live_bytes(&self) -> usize {
        self.bytes.len() - self.garbage
    }

    #[inline(always)]
    fn entry(&self, slot: Slot) -> Option<Entry<'_>> {
        let mut rest = self.bytes.get(slot.start.checked_sub(1)? as usize..)?;
        Some((varint::take_bytes(&mut rest)?, varint::take_bytes(&mut rest)?))
    }

    pub fn entries(&self) -> impl Iterator<Item = (u16, Entry<'_>)> {
        self.slots.iter().filter_map(|&slot| Some((slot.tag, self.entry(slot)?)))
    }

    /// The first entry with this hash whose key is wanted, and the index of its slot.
    #[inline(always)]
    pub fn find(&self, hash: u64, is_wanted: impl Fn(&[u8]) -> bool) -> Option<(usize, Entry<'_>)> {
        let mask = self.slots.len().checked_sub(1)?;
        let mut index = usize::from(tag(hash)) & mask;
        loop {
            let slot = self.slots[index];
            if slot.start == 0 {
                return None;
            } else if slot.tag == tag(hash)
                && let Some(entry) = self.entry(slot).filter(|(key, _)| is_wanted(key))
            {
                return Some((index, entry));
            }
            index = (index + 1) & mask;
        }
    }

    /// The leaf must not have the key.
    pub fn push(&mut self, tag: u16, (key, value): Entry) {
        self.len += 1;
        if self.len * 5 > self.slots.len() * 4 {
            let larger = vec![Slot::default(); (self.slots.len() * 2).max(4)];
            for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| slot.start != 0) {
                self.place(slot);
            }
        }
        // Doubling the buffer would leave a third of a large table's memory unused.
        let needed = entry_size((key, value));
        if self.bytes.capacity() - self.bytes.len() < needed {
            self.bytes.reserve_exact(needed + self.bytes.len() / 8);
        }
        self.place(Slot { start: self.bytes.len() as u32 + 1, tag });
        varint::put_bytes(&mut self.bytes, key);
        varint::put_bytes(&mut self.bytes, value);
    }

    fn place(&mut self, slot: Slot) {
        let mask = self.slots.len() - 1;
        let mut index = usize::from(slot.tag) & mask;
        while self.slots[index].start != 0 {
            index = (index + 1) & mask;
        }
        self.slots[index] = slot;
    }

    /// Returns the size of the entry.
    pub fn remove(&mut self, hash: u64, key: &[u8]) -> Option<usize> {
        let (mut index, entry) = self.find(hash, |own| key::is_same(own, key))?;
        let (size, end) = (entry_size(entry), entry.1.as_ptr_range().end.addr() - self.bytes.as_ptr().addr());
        self.garbage += end + 1 - std::mem::take(&mut self.slots[index]).start as usize;
        self.len -= 1;
        // A search stops at the slot that is now free, so the entries behind it are placed anew.
        loop {
            index = (index + 1) % self.slots.len();
            match std::mem::take(&mut self.slots[index]) {
                Slot { start: 0, .. } => break,
                slot => self.place(slot),
            }
        }
        if self.garbage * 3 > self.bytes.len() {
            let mut compact = Leaf::with_room(self.len, self.live_bytes() + ENTRY_OVERHEAD);
            for (tag, entry) in self.entries() {
                compact.push(tag, entry);
            }
            *self = compact;
        }
        Some(size)
    }
}
