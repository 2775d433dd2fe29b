//! A map from keys to bytes, of which a copy costs one reference count.
//!
//! It is a trie over the keys' hashes, whose leaves are small hash tables over one buffer each. A write changes the
//! map in place, except that it first copies those nodes on its way that another copy of the map shares.

use std::sync::Arc;

use super::key;
use super::leaf::{self, ENTRY_OVERHEAD, Entry, Leaf};

const BITS_PER_LEVEL: u32 = 4;
const FAN_OUT: usize = 1 << BITS_PER_LEVEL;
/// The hash's other 16 bits are the tag.
const MAX_DEPTH: u32 = 48 / BITS_PER_LEVEL;
/// A larger leaf is split, so this is about the most that one write copies.
const MAX_LEAF_BYTES: usize = 32 << 10;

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
    pub fn size_of(entry: Entry) -> usize {
        leaf::entry_size(entry)
    }

    /// Makes room for the map to grow to `factor` times its size. Thousands of leaves that grow step by step leave holes
    /// in the heap, which add half as much again to the memory that a large table takes.
    pub fn reserve(&mut self, factor: f64) {
        // An entry's two lengths take a byte each at least.
        let bytes = self.size - self.len * (ENTRY_OVERHEAD - 2);
        let root = Node::with_room((self.len as f64 * factor) as usize, (bytes as f64 * factor) as usize);
        let old = std::mem::replace(self, KeyMap { root, ..KeyMap::default() });
        for (key, value) in old.iter() {
            self.insert(key, value);
        }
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
    fn with_room(entries: usize, bytes: usize) -> Node {
        // Leaves differ in size by chance, and most should neither grow nor split.
        let room = bytes + bytes / 12;
        if room > MAX_LEAF_BYTES && entries >= FAN_OUT {
            return Node::Branch(Arc::new(std::array::from_fn(|_| {
                Node::with_room(entries / FAN_OUT, bytes / FAN_OUT)
            })));
        }
        Node::Leaf(Arc::new(Leaf::with_room(entries, room)))
    }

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
        leaf.push(leaf::tag(hash), entry);
        if leaf.live_bytes() > MAX_LEAF_BYTES && leaf.len() > 1 && depth < MAX_DEPTH {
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
            if step == 25_000 {
                map.reserve(3.0);
            } else if step % 10_000 == 9_999 {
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
