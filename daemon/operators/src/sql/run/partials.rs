//! The partial aggregates of one batch, by key, without an allocation for each key.

use std::hash::BuildHasher;

use super::accumulator::Accumulator;
use crate::keyed::KeyList;

pub(super) struct Partials {
    keys: KeyList,
    rows: Vec<i64>,
    /// `width` accumulators for each key.
    values: Vec<Accumulator>,
    width: usize,
    /// An open hash table that is at most half full. A slot is 0, or half of a key's hash above its index plus one.
    slots: Vec<u64>,
    hasher: foldhash::fast::RandomState,
}

#[derive(Clone, Copy)]
pub(super) struct Partial<'a> {
    pub rows: i64,
    pub values: &'a [Accumulator],
}

impl Partials {
    pub fn new(max_keys: usize, width: usize) -> Partials {
        let (keys, hasher) = Default::default();
        // Growing would copy them several times, and pages that stay unused cost nothing.
        let (rows, values) = (Vec::with_capacity(max_keys), Vec::with_capacity(max_keys.min(4_096) * width.min(8)));
        Partials { keys, rows, values, width, slots: vec![0; (2 * max_keys).next_power_of_two()], hasher }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Counts a row of this key, and returns the key's accumulators. `new` makes those of a new key.
    #[inline(always)]
    pub fn count<I: Iterator<Item = Accumulator>>(
        &mut self,
        key: &[u8],
        sign: i64,
        new: impl FnOnce() -> I,
    ) -> &mut [Accumulator] {
        let hash = self.hasher.hash_one(key);
        let mut position = hash as usize;
        let index = loop {
            position &= self.slots.len() - 1;
            let slot = self.slots[position];
            if slot == 0 {
                self.keys.push(key);
                self.rows.push(0);
                self.values.extend(new());
                self.slots[position] = hash >> 32 << 32 | self.rows.len() as u64;
                break self.rows.len() - 1;
            } else if slot >> 32 == hash >> 32 && self.keys.get(slot as u32 as usize - 1) == key {
                break slot as u32 as usize - 1;
            }
            position += 1;
        };
        self.rows[index] += sign;
        &mut self.values[index * self.width..][..self.width]
    }

    /// In the order in which the keys came.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Partial<'_>)> {
        self.keys.iter().zip(&self.rows).enumerate().map(|(index, (key, &rows))| {
            (key, Partial { rows, values: &self.values[index * self.width..][..self.width] })
        })
    }

    /// The number of distinct values in all accumulators together.
    pub fn distinct_values(&self) -> usize {
        self.values.iter().map(Accumulator::size).sum()
    }
}
