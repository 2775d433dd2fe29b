//! Records in numbered pages. A later record of a key replaces an earlier one.
//!
//! A record in an *open* page is changed in place. A *sealed* page never changes, so that other threads can store it, and
//! a change to one of its records appends a new one.

use std::collections::VecDeque;

use bytes::Bytes;

use super::record::{self, Record};
use crate::key::Key;
use headgate_data::event::prefetch;

const MAX_PAGE_SIZE: usize = 64 << 10;
const MIN_PAGE_SIZE: usize = 512;
/// What a page costs besides its bytes, in memory and in the store. It is counted for freed pages too, until the pages
/// before them have gone.
const PAGE_OVERHEAD: usize = 96;
/// An address holds only this many values of a page's number.
const PAGE_NUMBERS: u64 = 1 << 24;
/// A log with less garbage than this is not worth cleaning.
const MIN_GARBAGE: usize = 128 << 10;

/// The low 24 bits of a page's number, and then 16 bits of offset. A larger record has a page to itself.
pub(super) type Address = u64;
pub(super) const ADDRESS_BITS: u32 = 40;

enum Content {
    Open(Vec<u8>),
    Sealed(Bytes),
}

struct Page {
    content: Content,
    /// The size of the records that the index points to.
    live: usize,
    /// A page with a tombstone must outlast the pages before it, or a restart would bring the deleted key back.
    has_tombstones: bool,
}

impl Page {
    fn new(content: Content) -> Page {
        Page { content, live: 0, has_tombstones: false }
    }

    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match &self.content {
            Content::Open(bytes) => bytes,
            Content::Sealed(bytes) => bytes,
        }
    }

    fn size(&self) -> usize {
        if let Content::Open(bytes) = &self.content { bytes.capacity() } else { self.bytes().len() }
    }
}

#[derive(Default)]
pub(super) struct Log {
    /// The number of the first page.
    first: u64,
    /// A page that was freed is left empty.
    pages: VecDeque<Page>,
    /// The size of all pages, and of the live records in them.
    size: usize,
    live: usize,
    /// The size of the records that have become garbage since the last call of [`Log::take_released`].
    released: usize,
    /// The sealed pages that were freed out of turn.
    freed: Vec<u64>,
}

fn address(page: u64, offset: usize) -> Address {
    (page % PAGE_NUMBERS) << 16 | offset as u64
}

impl Log {
    pub fn starting_at(first: u64) -> Log {
        Log { first, ..Log::default() }
    }

    pub fn first(&self) -> u64 {
        self.first
    }

    /// The number of the next page.
    pub fn end(&self) -> u64 {
        self.first + self.pages.len() as u64
    }

    pub fn size(&self) -> usize {
        self.size + self.pages.len() * PAGE_OVERHEAD
    }

    /// The page's index in `pages`, and the offset.
    #[inline(always)]
    fn locate(&self, address: Address) -> (usize, usize) {
        (((address >> 16).wrapping_sub(self.first) % PAGE_NUMBERS) as usize, address as u16 as usize)
    }

    #[inline(always)]
    pub fn read(&self, address: Address) -> Option<Record<'_>> {
        let (page, offset) = self.locate(address);
        record::read(self.pages.get(page)?.bytes().get(offset..)?)
    }

    #[inline(always)]
    pub fn prefetch(&self, address: Address) {
        let (page, offset) = self.locate(address);
        if let Some(page) = self.pages.get(page) {
            let start = page.bytes().as_ptr().wrapping_add(offset);
            prefetch(start);
            prefetch(start.wrapping_add(48));
        }
    }

    #[inline]
    pub fn overwrite(&mut self, address: Address, value: Option<&[u8]>) -> bool {
        let (page, offset) = self.locate(address);
        let Page { content: Content::Open(bytes), has_tombstones, .. } = &mut self.pages[page] else { return false };
        let is_done = record::overwrite(&mut bytes[offset..], value);
        *has_tombstones |= is_done && value.is_none();
        is_done
    }

    #[inline]
    pub fn append(&mut self, key: Key, value: Option<&[u8]>) -> Address {
        let size = record::size_of(key, value);
        loop {
            let number = self.end().wrapping_sub(1);
            if let Some(Page { content: Content::Open(bytes), live, has_tombstones }) = self.pages.back_mut()
                && bytes.capacity() - bytes.len() >= size
                && bytes.len() < MAX_PAGE_SIZE
            {
                let offset = bytes.len();
                record::append(key, value, bytes);
                *live += size;
                *has_tombstones |= value.is_none();
                self.live += size;
                return address(number, offset);
            }
            self.add_page(size);
        }
    }

    /// Pages start small, since most operators have little state.
    #[cold]
    fn add_page(&mut self, record_size: usize) {
        // A large record can end a page early.
        if let Some(Page { content: Content::Open(last), .. }) = self.pages.back_mut()
            && last.len() < last.capacity() / 4 * 3
        {
            self.size -= last.capacity();
            last.shrink_to_fit();
            self.size += last.capacity();
        }
        let capacity = (self.size / 4).clamp(MIN_PAGE_SIZE, MAX_PAGE_SIZE).next_power_of_two();
        let bytes = Vec::with_capacity(if record_size > capacity / 4 { record_size } else { capacity });
        self.size += bytes.capacity();
        self.pages.push_back(Page::new(Content::Open(bytes)));
    }

    /// The index no longer points to this record.
    #[inline]
    pub fn release(&mut self, address: Address) {
        let size = self.read(address).map_or(0, |record| record.size);
        let (index, is_last) = (self.locate(address).0, self.locate(address).0 + 1 == self.pages.len());
        let page = &mut self.pages[index];
        page.live -= size;
        self.live -= size;
        self.released += size;
        if page.live == 0 && !page.has_tombstones && !is_last {
            self.size -= page.size();
            if let Content::Sealed(_) = std::mem::replace(&mut page.content, Content::Open(Vec::new())) {
                self.freed.push(self.first + index as u64);
            }
        }
    }

    pub fn take_released(&mut self) -> usize {
        std::mem::take(&mut self.released)
    }

    pub fn take_freed(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.freed)
    }

    fn seal(&mut self, index: usize) -> Bytes {
        let page = &mut self.pages[index];
        let sealed = match &mut page.content {
            Content::Sealed(bytes) => return bytes.clone(),
            Content::Open(bytes) if bytes.is_empty() => return Bytes::new(),
            Content::Open(bytes) => {
                self.size -= bytes.capacity() - bytes.len();
                // Shrinking a page that is nearly full would leave a gap in the heap that nothing can use.
                if bytes.len() < bytes.capacity() / 8 * 7 {
                    bytes.shrink_to_fit();
                }
                Bytes::from(std::mem::take(bytes))
            }
        };
        page.content = Content::Sealed(sealed.clone());
        sealed
    }

    /// Seals the pages from this number on.
    pub fn seal_from(&mut self, number: u64) {
        for index in number.saturating_sub(self.first) as usize..self.pages.len() {
            self.seal(index);
        }
    }

    /// The sealed pages from this number on.
    pub fn sealed_from(&self, number: u64) -> impl Iterator<Item = (u64, &Bytes)> {
        let skipped = (number.saturating_sub(self.first) as usize).min(self.pages.len());
        (self.first + skipped as u64..).zip(self.pages.range(skipped..)).filter_map(|(number, page)| {
            match &page.content {
                Content::Sealed(bytes) => Some((number, bytes)),
                Content::Open(_) => None,
            }
        })
    }

    /// Whether the first page should go: it has nothing live, or the log has three bytes of garbage for four live ones.
    pub fn needs_cleaning(&self) -> bool {
        self.pages.len() > 1 && (self.pages[0].live == 0 || self.size() - self.live > self.live / 4 * 3 + MIN_GARBAGE)
    }

    /// The first page's bytes if it has live records, and the address of its start.
    pub fn first_page(&mut self) -> (Bytes, Address) {
        (if self.pages[0].live > 0 { self.seal(0) } else { Bytes::new() }, address(self.first, 0))
    }

    /// Call this once the first page's live records have been appended again.
    pub fn remove_first_page(&mut self) {
        if let Some(page) = self.pages.pop_front() {
            self.first += 1;
            self.size -= page.size();
            self.live -= page.live;
        }
    }

    /// Adds a stored page, all of whose records count as live. `None` if its number cannot follow the others.
    pub fn restore_page(&mut self, number: u64, bytes: Bytes, has_tombstones: bool) -> Option<Address> {
        let index = number.checked_sub(self.first).filter(|&index| index < PAGE_NUMBERS && number >= self.end())?;
        self.pages.resize_with(index as usize, || Page::new(Content::Open(Vec::new())));
        self.size += bytes.len();
        self.live += bytes.len();
        self.pages.push_back(Page { live: bytes.len(), content: Content::Sealed(bytes), has_tombstones });
        Some(address(number, 0))
    }
}
