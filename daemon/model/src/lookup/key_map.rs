//! A map from keys to bytes, of which a copy costs one reference count.
//!
//! It is a trie over the keys' hashes, whose leaves are small hash tables over one buffer each. A write changes the
//! map in place, except that it first copies those nodes on its way that another copy of the map shares.

use std::sync::Arc;

use super::{key, varint};

const BITS_PER_LEVEL: u32 = 4;
const FAN_OUT: usize = 1 << BITS_PER_LEVEL;
/// The hash's other 16 bits are the tag.
const MAX_DEPTH: u32 = 48 / BITS_PER_LEVEL;
/// A larger leaf is split, so this is about the most that one write copies.
const MAX_LEAF_BYTES: usize = 32 << 10;
/// About what an entry takes besides its key and its value.
const ENTRY_OVERHEAD: usize = 16;

#[derive(Clone, Default)]
pub struct KeyMap {
    root: Node,
    len: usize,
    size: usize,
}

#[derive(Clone, Default)]
enum Node {
    #[default]
    Empty,
    Leaf(Arc<Leaf>),
    Branch(Arc<[Node; FAN_OUT]>),
}

#[derive(Clone, Default)]
struct Leaf {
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
type Entry<'a> = (&'a [u8], &'a [u8]);

fn tag(hash: u64) -> u16 {
    (hash >> 48) as u16
}

fn child(hash: u64, depth: u32) -> usize {
    (hash >> (depth * BITS_PER_LEVEL)) as usize % FAN_OUT
}

impl KeyMap {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// About the memory that the entries take.
    pub fn size(&self) -> usize {
        self.size
    }

    /// What an entry adds to [`KeyMap::size`].
    pub fn size_of((key, value): Entry) -> usize {
        key.len() + value.len() + ENTRY_OVERHEAD
    }

    #[inline]
    fn leaf(&self, hash: u64) -> Option<&Leaf> {
        let (mut node, mut depth) = (&self.root, 0);
        while let Node::Branch(children) = node {
            node = &children[child(hash, depth)];
            depth += 1;
        }
        if let Node::Leaf(leaf) = node { Some(leaf) } else { None }
    }

    /// The entry with the same key.
    pub fn get(&self, key: &[u8]) -> Option<Entry<'_>> {
        let hash = key::hash(key);
        self.leaf(hash)?.find(hash, |own| key::is_same(own, key)).map(|(_, entry)| entry)
    }

    /// The entry with the same key, or else one whose key matches.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Entry<'_>> {
        let hash = key::hash(key);
        let leaf = self.leaf(hash)?;
        let found = leaf.find(hash, |own| key::is_same(own, key));
        found.or_else(|| leaf.find(hash, |own| key::matches(own, key))).map(|(_, entry)| entry)
    }

    /// Returns whether the entry has replaced one with the same key.
    pub fn insert(&mut self, key: &[u8], value: &[u8]) -> bool {
        let replaced = self.root.insert(key::hash(key), 0, (key, value));
        self.len += usize::from(replaced.is_none());
        self.size = self.size + KeyMap::size_of((key, value)) - replaced.unwrap_or(0);
        replaced.is_some()
    }

    pub fn remove(&mut self, key: &[u8]) {
        // A key that is not there must not cost a copy.
        if self.get(key).is_some()
            && let Some(size) = self.root.remove(key::hash(key), 0, key)
        {
            self.len -= 1;
            self.size -= size;
        }
    }

    /// All entries, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut open = vec![&self.root];
        let leaves = std::iter::from_fn(move || {
            loop {
                match open.pop()? {
                    Node::Empty => {}
                    Node::Leaf(leaf) => return Some(leaf),
                    Node::Branch(children) => open.extend(children.iter()),
                }
            }
        });
        leaves.flat_map(|leaf| leaf.entries().map(|(_, entry)| entry))
    }
}

impl Node {
    /// Returns the size of the entry that this one has replaced.
    fn insert(&mut self, hash: u64, depth: u32, entry: Entry) -> Option<usize> {
        let leaf = match self {
            Node::Branch(children) => {
                return Arc::make_mut(children)[child(hash, depth)].insert(hash, depth + 1, entry);
            }
            Node::Empty => {
                *self = Node::Leaf(Arc::default());
                return self.insert(hash, depth, entry);
            }
            Node::Leaf(leaf) => Arc::make_mut(leaf),
        };
        let replaced = leaf.remove(hash, entry.0);
        leaf.push(tag(hash), entry);
        if leaf.bytes.len() - leaf.garbage > MAX_LEAF_BYTES && leaf.len > 1 && depth < MAX_DEPTH {
            let full = std::mem::take(leaf);
            *self = Node::Branch(Arc::default());
            for (_, entry) in full.entries() {
                self.insert(key::hash(entry.0), depth, entry);
            }
        }
        replaced
    }

    /// Returns the size of the entry.
    fn remove(&mut self, hash: u64, depth: u32, key: &[u8]) -> Option<usize> {
        match self {
            Node::Empty => None,
            Node::Leaf(leaf) => Arc::make_mut(leaf).remove(hash, key),
            Node::Branch(children) => Arc::make_mut(children)[child(hash, depth)].remove(hash, depth + 1, key),
        }
    }
}

impl Leaf {
    #[inline(always)]
    fn entry(&self, slot: Slot) -> Option<Entry<'_>> {
        let mut rest = self.bytes.get(slot.start.checked_sub(1)? as usize..)?;
        Some((varint::read_bytes(&mut rest)?, varint::read_bytes(&mut rest)?))
    }

    fn entries(&self) -> impl Iterator<Item = (u16, Entry<'_>)> {
        self.slots.iter().filter_map(|&slot| Some((slot.tag, self.entry(slot)?)))
    }

    /// The first entry with this hash whose key is wanted, and the index of its slot.
    #[inline(always)]
    fn find(&self, hash: u64, is_wanted: impl Fn(&[u8]) -> bool) -> Option<(usize, Entry<'_>)> {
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
    fn push(&mut self, tag: u16, (key, value): Entry) {
        self.len += 1;
        if self.len * 5 > self.slots.len() * 4 {
            let larger = vec![Slot::default(); (self.slots.len() * 2).max(4)];
            for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| slot.start != 0) {
                self.place(slot);
            }
        }
        // Doubling the buffer would leave a third of a large table's memory unused.
        let needed = KeyMap::size_of((key, value));
        if self.bytes.capacity() - self.bytes.len() < needed {
            self.bytes.reserve_exact(needed + self.bytes.len() / 8);
        }
        self.place(Slot { start: self.bytes.len() as u32 + 1, tag });
        varint::write_bytes(&mut self.bytes, key);
        varint::write_bytes(&mut self.bytes, value);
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
    fn remove(&mut self, hash: u64, key: &[u8]) -> Option<usize> {
        let (mut index, entry) = self.find(hash, |own| key::is_same(own, key))?;
        let (size, end) = (KeyMap::size_of(entry), entry.1.as_ptr_range().end.addr() - self.bytes.as_ptr().addr());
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
            let mut compact = Leaf { bytes: Vec::with_capacity(self.bytes.len() - self.garbage), ..Leaf::default() };
            for (tag, entry) in self.entries() {
                compact.push(tag, entry);
            }
            *self = compact;
        }
        Some(size)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_key_map_and_its_copies_agree_with_a_hash_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model, mut copies) = (KeyMap::default(), HashMap::new(), Vec::new());
        for step in 0..60_000 {
            let mut key = Vec::new();
            // Spellings of one number share a hash, so large values under them reach the trie's last level.
            key::push_text(&mut key, &format!("{:01$}", random.u32(..4_000), random.usize(4..6)));
            if random.u8(..3) == 0 {
                map.remove(&key);
                model.remove(&key);
            } else {
                let value = vec![step as u8; if random.u8(..) == 0 { 40_000 } else { random.usize(..300) }];
                assert_eq!(map.insert(&key, &value), model.insert(key, value).is_some());
            }
            if step % 10_000 == 9_999 {
                copies.push((map.clone(), model.clone()));
            }
        }
        for (map, model) in copies {
            assert_eq!([map.len(), map.iter().count()], [model.len(); 2]);
            assert_eq!(map.size(), map.iter().map(KeyMap::size_of).sum::<usize>());
            assert!(model.iter().all(|(key, value)| map.find(key) == Some((key, value))));
        }
    }
}
