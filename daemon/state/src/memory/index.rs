//! Finds a record's address by its key's hash, at 11 to 16 bytes a key.
//!
//! The top 8 bits of a hash choose one of 256 segments, which grow one at a time, so that no growth is a long pause. The
//! next 24 bits are the *tag*. A slot holds a tag and an address, and lies at or after the position that its tag scales to.
//! Slots are therefore nearly in the order of their hashes, and a range of hashes is a range of slots.

use std::ops::RangeInclusive;

use super::log::{ADDRESS_BITS, Address};
use headgate_data::event::prefetch;

const SEGMENTS: usize = 256;
const TAG_BITS: u32 = 24;
const EMPTY: u64 = 0;
/// Slots beyond the last position, since probing does not wrap around.
const OVERFLOW: usize = 8;

#[derive(Clone, Default)]
struct Segment {
    slots: Vec<u64>,
    positions: usize,
    len: usize,
}

#[derive(Default)]
pub(super) struct HashIndex {
    /// Empty until the first key comes.
    segments: Vec<Segment>,
    size: usize,
}

/// A slot that [`HashIndex::find`] has found. It is valid until a key is added or removed.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    segment: usize,
    position: usize,
    pub address: Address,
}

#[inline(always)]
fn split(hash: u64) -> (usize, u64) {
    ((hash >> 56) as usize, (hash >> 32 & ((1 << TAG_BITS) - 1)).max(1))
}

#[inline(always)]
fn address_of(slot: u64) -> Address {
    slot & ((1 << ADDRESS_BITS) - 1)
}

impl Segment {
    #[inline(always)]
    fn home(&self, tag: u64) -> usize {
        ((tag * self.positions as u64) >> TAG_BITS) as usize
    }

    #[inline]
    fn place(&mut self, slot: u64) {
        let home = self.home(slot >> ADDRESS_BITS);
        match self.slots[home..].iter_mut().find(|slot| **slot == EMPTY) {
            Some(free) => *free = slot,
            None => {
                self.slots.reserve_exact(OVERFLOW);
                self.slots.push(slot);
                self.slots.resize(self.slots.capacity(), EMPTY);
            }
        }
    }

    #[cold]
    fn resize(&mut self, positions: usize) {
        self.positions = positions;
        for slot in std::mem::replace(&mut self.slots, vec![EMPTY; positions + OVERFLOW]) {
            if slot != EMPTY {
                self.place(slot);
            }
        }
    }
}

impl HashIndex {
    pub fn size(&self) -> usize {
        self.size * size_of::<u64>() + size_of_val(&self.segments[..])
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        let (segment, tag) = split(hash);
        if let Some(segment) = self.segments.get(segment) {
            prefetch(segment.slots.as_ptr().wrapping_add(segment.home(tag)).cast());
        }
    }

    /// The first slot with this hash's tag whose address `is_match` accepts.
    #[inline(always)]
    pub fn find(&self, hash: u64, mut is_match: impl FnMut(Address) -> bool) -> Option<Slot> {
        let (number, tag) = split(hash);
        let segment = self.segments.get(number)?;
        let mut position = segment.home(tag);
        loop {
            let slot = *segment.slots.get(position).filter(|&&slot| slot != EMPTY)?;
            if slot >> ADDRESS_BITS == tag && is_match(address_of(slot)) {
                return Some(Slot { segment: number, position, address: address_of(slot) });
            }
            position += 1;
        }
    }

    #[inline]
    pub fn set(&mut self, slot: Slot, address: Address) {
        self.segments[slot.segment].slots[slot.position] ^= slot.address ^ address;
    }

    #[inline]
    pub fn insert(&mut self, hash: u64, address: Address) {
        if self.segments.is_empty() {
            self.segments = vec![Segment::default(); SEGMENTS];
        }
        let (number, tag) = split(hash);
        let segment = &mut self.segments[number];
        self.size -= segment.slots.len();
        if segment.len * 4 >= segment.positions * 3 {
            // Segments start at different sizes, so that they do not all grow in the same batch.
            segment.resize((segment.positions * 3 / 2).max(16 + number % 8));
        }
        segment.place(tag << ADDRESS_BITS | address);
        segment.len += 1;
        self.size += segment.slots.len();
    }

    pub fn remove(&mut self, slot: Slot) {
        let (segment, mut hole) = (&mut self.segments[slot.segment], slot.position);
        for position in hole + 1..segment.slots.len() {
            let next = segment.slots[position];
            if next == EMPTY {
                break;
            } else if segment.home(next >> ADDRESS_BITS) <= hole {
                segment.slots[hole] = next;
                hole = position;
            }
        }
        segment.slots[hole] = EMPTY;
        segment.len -= 1;
        if segment.len * 8 < segment.positions && segment.positions > 64 {
            self.size -= segment.slots.len();
            segment.resize(segment.positions / 3);
            self.size += segment.slots.len();
        }
    }

    /// Appends the addresses of all keys with a hash in the range, and of a few whose hash is near it.
    pub fn collect(&self, hashes: &RangeInclusive<u64>, out: &mut Vec<Address>) {
        let ((first, low), (last, high)) = (split(*hashes.start()), split(*hashes.end()));
        for (number, segment) in self.segments.iter().enumerate().take(last + 1).skip(first) {
            let tags = if number == first { low } else { 0 }..=if number == last { high } else { (1 << TAG_BITS) - 1 };
            let last_home = segment.home(*tags.end());
            for (position, &slot) in segment.slots.iter().enumerate().skip(segment.home(*tags.start())) {
                if slot == EMPTY && position >= last_home {
                    break;
                } else if slot != EMPTY && tags.contains(&(slot >> ADDRESS_BITS)) {
                    out.push(address_of(slot));
                }
            }
        }
    }
}
