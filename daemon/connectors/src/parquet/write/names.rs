//! Finds the column of a key.

use foldhash::HashMap;

use headgate_data::event::json;

/// The names of the columns, in order.
#[derive(Clone, Default)]
pub(super) struct Names {
    names: Vec<Box<str>>,
    by_text: HashMap<Box<[u8]>, usize>,
    /// The keys that were last found, each in the slot that its ends name. The length is a power of two.
    cache: Vec<Option<(Ends, usize)>>,
}

/// The length of a key and the bytes at its two ends, which together cover a key of up to `Ends::COVERED` bytes.
#[derive(Clone, Copy, PartialEq)]
struct Ends(usize, u64, u64);

impl Ends {
    const COVERED: usize = 16;

    #[inline]
    fn of(key: &[u8]) -> Ends {
        let (head, tail) = if let Some((head, tail)) = key.first_chunk().zip(key.last_chunk()) {
            (u64::from_le_bytes(*head), u64::from_le_bytes(*tail))
        } else if let Some((head, tail)) = key.first_chunk().zip(key.last_chunk()) {
            (u32::from_le_bytes(*head).into(), u32::from_le_bytes(*tail).into())
        } else {
            (key.iter().fold(0, |bytes, &byte| bytes << 8 | u64::from(byte)), 0)
        };
        Ends(key.len(), head, tail)
    }

    #[inline]
    fn slot(self, slots: usize) -> usize {
        let mixed = (self.1 ^ self.2.rotate_left(29)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed.swap_bytes() as usize) & slots.wrapping_sub(1)
    }
}

impl Names {
    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_text.contains_key(name.as_bytes())
    }

    pub fn push(&mut self, name: &str) {
        self.by_text.insert(name.as_bytes().into(), self.names.len());
        self.names.push(name.into());
        self.cache.resize((4 * self.names.len()).next_power_of_two(), None);
    }

    /// The column of a key that is still escaped.
    #[inline]
    pub fn find(&mut self, key: &[u8]) -> Option<usize> {
        let ends = Ends::of(key);
        if let Some(&Some((known, column))) = self.cache.get(ends.slot(self.cache.len()))
            && known == ends
            && (key.len() <= Ends::COVERED || self.names[column].as_bytes() == key)
        {
            return Some(column);
        }
        self.search(key, ends)
    }

    fn search(&mut self, key: &[u8], ends: Ends) -> Option<usize> {
        if key.contains(&b'\\') {
            return self.by_text.get(json::unescape(key).as_bytes()).copied();
        }
        let (column, slot) = (*self.by_text.get(key)?, ends.slot(self.cache.len()));
        self.cache[slot] = Some((ends, column));
        Some(column)
    }
}
