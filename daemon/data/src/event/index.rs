//! Where the top-level fields of a block's events are.

use std::ops::Range;

use super::pool::Pool;
use super::simd::equal_tags;

/// Tags are compared this many at a time, since the order of keys can differ from event to event.
pub(super) const GROUP: usize = 16;

static FIELDS: Pool<Field> = Pool::new();
static TAGS: Pool<u16> = Pool::new();

/// One top-level member, as offsets in its block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    /// The key's opening quote.
    pub key: u32,
    /// Just past the key's closing quote.
    pub key_end: u32,
    pub value: u32,
    pub end: u32,
}

impl Field {
    /// The key between its quotes, still escaped.
    pub fn raw_key<'a>(&self, block: &'a [u8]) -> &'a [u8] {
        &block[self.key as usize + 1..self.key_end as usize - 1]
    }

    #[inline(always)]
    pub fn value<'a>(&self, block: &'a [u8]) -> &'a [u8] {
        &block[self.value as usize..self.end as usize]
    }

    /// `by` wraps around, so it may stand for a negative distance.
    #[inline(always)]
    pub fn moved(self, by: u32) -> Field {
        let [key, key_end, value, end] = [self.key, self.key_end, self.value, self.end].map(|at| at.wrapping_add(by));
        Field { key, key_end, value, end }
    }
}

#[derive(Default)]
pub(super) struct Index {
    pub fields: Vec<Field>,
    /// For each field, the tag of its unescaped key. A tag is a short hash, defined in `key.rs`.
    pub tags: Vec<u16>,
}

impl Index {
    pub fn with_room_for(bytes: usize) -> Index {
        Index::with_room(bytes / 20)
    }

    pub fn with_room(fields: usize) -> Index {
        Index { fields: FIELDS.take(fields), tags: TAGS.take(fields + GROUP) }
    }

    pub fn exact(fields: usize) -> Index {
        Index { fields: Vec::with_capacity(fields), tags: Vec::with_capacity(fields + GROUP) }
    }

    pub fn recycle(&mut self) {
        FIELDS.give(std::mem::take(&mut self.fields));
        TAGS.give(std::mem::take(&mut self.tags));
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn weight(&self) -> usize {
        size_of_val(&self.fields[..]) + size_of_val(&self.tags[..])
    }

    #[inline(always)]
    pub fn push(&mut self, field: Field, tag: u16) {
        self.fields.push(field);
        self.tags.push(tag);
    }

    pub fn truncate(&mut self, length: usize) {
        self.fields.truncate(length);
        self.tags.truncate(length);
    }

    /// Adds fields of another index, whose bytes have moved.
    #[inline(always)]
    pub fn copy(&mut self, from: &Index, run: Range<usize>, by: u32) {
        self.fields.extend(from.fields[run.clone()].iter().map(move |field| field.moved(by)));
        self.tags.extend_from_slice(&from.tags[run]);
    }

    /// Pads the tags, so that a whole group can be loaded starting at any field.
    pub fn seal(&mut self) {
        self.tags.extend([0; GROUP]);
    }

    /// A bit for each of up to [`GROUP`] fields from `first` on that may have this tag's key.
    #[inline(always)]
    pub fn matching(&self, first: usize, count: usize, tag: u16) -> u32 {
        let group = self.tags.get(first..first + GROUP).and_then(<[u16]>::first_chunk);
        let Some(group) = group else { return 0 };
        equal_tags(group, tag) & ((1 << count.min(GROUP)) - 1)
    }
}
