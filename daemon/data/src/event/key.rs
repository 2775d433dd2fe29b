//! The names of fields, and the short hashes by which they are found.

use std::fmt;
use std::ops::Deref;

use super::index::Field;
use super::json;

/// A hash of a key's length and first eight bytes. `bytes` starts with the key, and may go on past it.
#[inline(always)]
pub(super) fn tag(bytes: &[u8], length: usize) -> u16 {
    let first = match bytes.first_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => last_word(bytes),
    };
    tag_of_word(first, length)
}

#[cold]
fn last_word(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[inline(always)]
pub(super) fn tag_of_word(first: u64, length: usize) -> u16 {
    ((first & super::words::low(length)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16 ^ length as u16
}

/// A field's name, made ready for finding and for writing.
#[derive(Clone, Debug)]
pub struct Key {
    pub(super) tag: u16,
    text: Box<str>,
    /// The name as a JSON string, followed by a colon.
    pub(super) written: Box<[u8]>,
    /// The first sixteen bytes of `written` as one number, and a mask of the bytes that exist.
    pub(super) start: (u128, u128),
}

impl Key {
    /// The name as a JSON string and a colon, ready for a value to be appended.
    #[inline]
    pub fn with_colon(&self) -> &[u8] {
        &self.written
    }

    /// Appends the name and its colon. A short one takes a copy of fixed size, which needs no call.
    #[inline(always)]
    pub(super) fn append_to(&self, out: &mut Vec<u8>) {
        let length = out.len() + self.written.len();
        match self.written.len() {
            ..=16 => out.extend_from_slice(&self.start.0.to_le_bytes()),
            _ => out.extend_from_slice(&self.written),
        }
        out.truncate(length);
    }

    /// Whether the field's key is spelt just as this one would be written.
    #[inline(always)]
    pub(super) fn is_written_at(&self, field: &Field, block: &[u8]) -> bool {
        let key = field.key as usize;
        block.get(key..key + 16).and_then(<[u8]>::first_chunk).is_some_and(|start| {
            u128::from_le_bytes(*start) & self.start.1 == self.start.0
                && (self.written.len() <= 16 || block[key..].starts_with(&self.written))
        })
    }

    #[inline(always)]
    pub(super) fn names(&self, field: &Field, block: &[u8]) -> bool {
        self.is_written_at(field, block) || json::key_is(field.raw_key(block), self)
    }
}

impl<T: Into<Box<str>>> From<T> for Key {
    fn from(text: T) -> Key {
        let text = text.into();
        let mut written = Vec::new();
        json::write_string(&mut written, &text);
        written.push(b':');
        let pack = |(word, mask): (u128, u128), &byte| (word << 8 | u128::from(byte), mask << 8 | 0xff);
        let start = written.iter().take(16).rev().fold((0, 0), pack);
        Key { tag: tag(text.as_bytes(), text.len()), text, written: written.into(), start }
    }
}

impl PartialEq for Key {
    #[inline(always)]
    fn eq(&self, other: &Key) -> bool {
        self.tag == other.tag && self.text == other.text
    }
}

impl Deref for Key {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self)
    }
}
