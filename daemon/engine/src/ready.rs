//! The ready list: the nodes that the engine looks at in each step, so that idle ones cost an event nothing.
//!
//! Any change of a node puts it on the list, and so does anything that concerns all nodes, such as an end of input. A node
//! leaves the list when the engine has nothing to do, if only such a change could give it work.

#[derive(Default)]
pub(crate) struct ReadyList {
    /// A bit for each place in the graph's order.
    bits: Vec<u64>,
    /// Each node's place in that order.
    places: Vec<usize>,
}

impl ReadyList {
    /// A list that has all nodes.
    pub fn new(order: &[usize]) -> ReadyList {
        let mut list = ReadyList { bits: vec![0; order.len().div_ceil(64)], places: vec![0; order.len()] };
        for (place, &index) in order.iter().enumerate() {
            list.places[index] = place;
        }
        list.add_all();
        list
    }

    #[inline]
    pub fn add(&mut self, index: usize) {
        self.bits[self.places[index] / 64] |= 1 << (self.places[index] % 64);
    }

    pub fn add_all(&mut self) {
        for (word, bits) in self.bits.iter_mut().enumerate() {
            *bits = u64::MAX >> (64 * (word + 1)).saturating_sub(self.places.len());
        }
    }

    pub fn remove(&mut self, index: usize) {
        self.bits[self.places[index] / 64] &= !(1 << (self.places[index] % 64));
    }

    pub fn contains(&self, index: usize) -> bool {
        self.bits[self.places[index] / 64] >> (self.places[index] % 64) & 1 == 1
    }

    /// The first place from `place` on whose node is on the list.
    #[inline]
    pub fn first_from(&self, place: usize) -> Option<usize> {
        let mut word = place / 64;
        let mut bits = *self.bits.get(word)? & u64::MAX << (place % 64);
        while bits == 0 {
            word += 1;
            bits = *self.bits.get(word)?;
        }
        Some(word * 64 + bits.trailing_zeros() as usize)
    }
}
