//! Encoded events: one as an item, and many as a request.

use std::sync::Arc;

use bytes::Bytes;
use indexmap::IndexSet;

/// Which other items an item must stay in order with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Order {
    #[default]
    Any,
    /// The item is appended to the stream that its `identity` names.
    Stream,
    /// The item replaces or deletes the row that its `identity` names. So an item that failed is not sent again once a
    /// later one is stored, and a `-U` row is not sent at all if the next event replaces it.
    Row,
}

/// One encoded event. The buffers are used again for the next event.
#[derive(Default)]
pub struct Item {
    /// Only items with the same key share a request.
    pub key: Vec<u8>,
    /// What many items of a request have in common, such as labels. A request holds and counts each group once.
    pub group: Vec<u8>,
    pub bytes: Vec<u8>,
    pub order: Order,
    /// Items with the same identity must have the same key.
    pub identity: Vec<u8>,
}

impl Item {
    pub(super) fn clear(&mut self) {
        self.key.clear();
        self.group.clear();
        self.bytes.clear();
        self.order = Order::Any;
        self.identity.clear();
    }
}

/// What a request knows about one item.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The event's position among all that the run has taken.
    pub number: u64,
    /// The hash of the identity, for an item that has [`Order::Row`].
    pub row: Option<u64>,
    length: u32,
    group: u32,
}

type Groups = IndexSet<Box<[u8]>, foldhash::fast::RandomState>;

/// A request that still takes items.
pub(super) struct RequestBuilder {
    key: Bytes,
    groups: Groups,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// The length of the key and of the groups.
    shared_size: usize,
}

impl RequestBuilder {
    /// `expected` is the size of an earlier request's items, since growing a large buffer copies it.
    pub fn new(key: &[u8], expected: usize) -> RequestBuilder {
        RequestBuilder {
            key: Bytes::copy_from_slice(key),
            groups: Groups::default(),
            bytes: Vec::with_capacity(expected),
            entries: Vec::new(),
            shared_size: key.len(),
        }
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn first_number(&self) -> u64 {
        self.entries.first().map_or(u64::MAX, |entry| entry.number)
    }

    #[inline]
    fn group_of(&self, item: &Item) -> Option<usize> {
        let last = self.entries.last()?.group as usize;
        if same_bytes(&self.groups[last], &item.group) { Some(last) } else { self.groups.get_index_of(&item.group[..]) }
    }

    #[inline]
    pub fn size_with(&self, item: &Item) -> usize {
        let group = if self.group_of(item).is_some() { 0 } else { item.group.len() };
        self.shared_size + group + self.bytes.len() + item.bytes.len()
    }

    #[inline]
    pub fn push(&mut self, number: u64, row: Option<u64>, item: &Item) {
        let group = self.group_of(item).unwrap_or_else(|| {
            self.shared_size += item.group.len();
            self.groups.insert_full(item.group[..].into()).0
        });
        self.bytes.extend_from_slice(&item.bytes);
        self.entries.push(Entry { number, row, length: item.bytes.len() as u32, group: group as u32 });
    }

    pub fn finish(mut self) -> Request {
        if self.bytes.capacity() > 4 * self.bytes.len() {
            self.bytes.shrink_to_fit();
        }
        let RequestBuilder { key, groups, bytes, entries, .. } = self;
        Request { key, groups: Arc::new(groups), bytes: bytes.into(), entries, is_retry: false }
    }
}

/// Compares lengths first, since most protocols leave keys and groups empty, and `memcmp` is slow on an empty buffer.
#[inline]
pub(super) fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len() && (left.is_empty() || left == right)
}

/// At least one item, in the order of their events.
pub struct Request {
    key: Bytes,
    groups: Arc<Groups>,
    bytes: Bytes,
    entries: Vec<Entry>,
    /// Its items have been sent before.
    pub(super) is_retry: bool,
}

impl Request {
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    #[expect(clippy::len_without_is_empty, reason = "a request is never empty")]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The position of an item's event among all that the run has taken.
    pub fn position_of(&self, item: usize) -> usize {
        self.entries[item].number as usize
    }

    /// The bytes of all items, one after the other.
    pub fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// The group and the bytes of each item.
    pub fn items(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.pieces().map(|(entry, bytes)| (&*self.groups[entry.group as usize], bytes))
    }

    /// Each group, with the bytes of its items in their order.
    pub fn by_group(&self) -> Vec<(&[u8], Vec<&[u8]>)> {
        let mut groups: Vec<_> = self.groups.iter().map(|group| (&**group, Vec::new())).collect();
        for (entry, bytes) in self.pieces() {
            groups[entry.group as usize].1.push(bytes);
        }
        groups.retain(|(_, items)| !items.is_empty());
        groups
    }

    /// The positions of the first and the last event among all that the run has taken. With the number of items, they
    /// tell the requests of a run apart, and stay the same when a request is sent again whole.
    pub fn span(&self) -> (u64, u64) {
        let number = |entry: Option<&Entry>| entry.map_or(0, |entry| entry.number);
        (number(self.entries.first()), number(self.entries.last()))
    }

    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    fn pieces(&self) -> impl Iterator<Item = (&Entry, &[u8])> {
        let mut rest = &self.bytes[..];
        self.entries.iter().map(move |entry| {
            let (bytes, later) = rest.split_at(entry.length as usize);
            rest = later;
            (entry, bytes)
        })
    }

    /// The size that the request would have with only its first item, with its first two, and so on.
    fn sizes(&self) -> impl Iterator<Item = usize> {
        let mut is_counted = vec![false; self.groups.len()];
        let mut size = self.key.len();
        self.entries.iter().map(move |entry| {
            if !std::mem::replace(&mut is_counted[entry.group as usize], true) {
                size += self.groups[entry.group as usize].len();
            }
            size += entry.length as usize;
            size
        })
    }

    pub(super) fn size(&self) -> usize {
        self.sizes().last().unwrap_or_default()
    }

    /// How many of the first items fit in this size. One item always does.
    pub(super) fn items_within(&self, max_size: usize) -> usize {
        self.sizes().take_while(|&size| size <= max_size).count().max(1)
    }

    /// Keeps the first `count` items, and returns the others, if there are any.
    pub(super) fn split_off(&mut self, count: usize) -> Option<Request> {
        if count >= self.len() {
            return None;
        }
        let entries = self.entries.split_off(count);
        let bytes = self.bytes.split_off(self.entries.iter().map(|entry| entry.length as usize).sum());
        Some(Request { key: self.key.clone(), groups: self.groups.clone(), bytes, entries, is_retry: self.is_retry })
    }

    /// The items whose positions `keep` accepts, if there are any.
    pub(super) fn select(&self, keep: impl Fn(usize, &Entry) -> bool) -> Option<Request> {
        let (mut bytes, mut entries) = (Vec::new(), Vec::new());
        for (_, (entry, piece)) in self.pieces().enumerate().filter(|(position, (entry, _))| keep(*position, entry)) {
            bytes.extend_from_slice(piece);
            entries.push(*entry);
        }
        let (key, groups, is_retry) = (self.key.clone(), self.groups.clone(), self.is_retry);
        (!entries.is_empty()).then(|| Request { key, groups, bytes: bytes.into(), entries, is_retry })
    }
}
