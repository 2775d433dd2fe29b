//! Tables and their keys.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) const TABLE_COUNT: usize = 32;
const ORDERED: u8 = 16;

/// One of a shard's tables. Its number is stored with each entry.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Table(pub(crate) u8);

impl Table {
    /// A table that is quick to read by key, and is scanned in the order of its keys' hashes. There are 16.
    pub const fn hashed(number: u8) -> Table {
        assert!(number < ORDERED);
        Table(number)
    }

    /// A table that can be read in the order of its keys' bytes. There are 16.
    pub const fn ordered(number: u8) -> Table {
        assert!(number < ORDERED);
        Table(ORDERED | number)
    }

    pub fn number(self) -> u8 {
        self.0
    }

    #[inline]
    pub(crate) fn is_ordered(self) -> bool {
        self.0 & ORDERED != 0
    }
}

/// A key with its hash, from [`crate::Tables::key`].
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub(crate) table: Table,
    pub(crate) bytes: &'a [u8],
    pub(crate) hash: u64,
}

impl<'a> Key<'a> {
    #[inline]
    pub(crate) fn new(seed: u64, table: Table, bytes: &'a [u8]) -> Key<'a> {
        Key { table, bytes, hash: xxh3_64_with_seed(bytes, seed ^ u64::from(table.0)) }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn hash(self) -> u64 {
        self.hash
    }

    /// Replaces `out` with the bytes by which runs are sorted: 0, the hash, the table and the key for a hashed table, and
    /// the table and the key for an ordered one.
    pub(crate) fn write_sortable(self, out: &mut Vec<u8>) {
        out.clear();
        if !self.table.is_ordered() {
            out.extend_from_slice(&hash_prefix(self.hash));
        }
        out.push(self.table.0);
        out.extend_from_slice(self.bytes);
    }

    pub(crate) fn from_sortable(seed: u64, sortable: &'a [u8]) -> Option<Key<'a>> {
        match sortable.split_first()? {
            (0, rest) => {
                let (hash, rest) = rest.split_first_chunk()?;
                let (&table, bytes) = rest.split_first()?;
                Some(Key { table: Table(table), bytes, hash: u64::from_be_bytes(*hash) })
            }
            (&table, bytes) => Some(Key::new(seed, Table(table), bytes)),
        }
    }
}

/// How the sortable form of every hashed key with this hash begins.
pub(crate) fn hash_prefix(hash: u64) -> [u8; 9] {
    let mut prefix = [0; 9];
    prefix[1..].copy_from_slice(&hash.to_be_bytes());
    prefix
}
