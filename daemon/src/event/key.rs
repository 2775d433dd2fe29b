//! Finds a key among an event's fields without a branch for each, since their order can differ from event to event.

use std::fmt;
use std::ops::Deref;

use super::batch::Field;
use super::json;

/// Fields are compared this many at a time.
pub(super) const GROUP: usize = 16;

/// A hash of a key's length and first eight bytes. `bytes` starts with the key, and may go on past it.
#[inline(always)]
pub(super) fn tag(bytes: &[u8], length: usize) -> u32 {
    let first = match bytes.first_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    tag_of_word(first, length)
}

#[inline(always)]
pub(super) fn tag_of_word(first: u64, length: usize) -> u32 {
    const MASKS: [u64; 9] = [0, !0 >> 56, !0 >> 48, !0 >> 40, !0 >> 32, !0 >> 24, !0 >> 16, !0 >> 8, !0];
    let own = first & MASKS[length.min(8)];
    (own.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32 ^ length as u32
}

/// The tags of up to [`GROUP`] fields.
pub(super) struct Tags {
    tags: Sixteen,
    present: u32,
}

impl Tags {
    /// `fields` goes on into those of later rows, which makes the loads the same for any `count`.
    #[inline(always)]
    pub fn load(fields: &[Field], count: usize) -> Tags {
        let tags = match fields.first_chunk() {
            Some(group) => Sixteen::tags_of(group),
            None => Sixteen::tags_of(&padded(fields)),
        };
        Tags { tags, present: (1 << count.min(GROUP)) - 1 }
    }

    /// A bit for each field that may have this tag's key.
    #[inline(always)]
    pub fn matching(&self, tag: u32) -> u32 {
        self.tags.equal_to(tag) & self.present
    }
}

#[cold]
fn padded(fields: &[Field]) -> [Field; GROUP] {
    std::array::from_fn(|index| fields.get(index).copied().unwrap_or_default())
}

/// In registers: through memory, four narrow stores and a wide load would stall.
#[cfg(target_arch = "x86_64")]
struct Sixteen([std::arch::x86_64::__m128i; 4]);

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
impl Sixteen {
    #[inline(always)]
    fn tags_of(fields: &[Field; GROUP]) -> Sixteen {
        use std::arch::x86_64::*;
        const { assert!(size_of::<Field>() == 16 && std::mem::offset_of!(Field, tag) == 4) };
        // SAFETY: every x86-64 has SSE2, and each unaligned load reads exactly one field.
        let four = |first: usize| unsafe {
            let load = |index: usize| _mm_loadu_si128((&raw const fields[first + index]).cast());
            _mm_unpackhi_epi64(_mm_unpacklo_epi32(load(0), load(1)), _mm_unpacklo_epi32(load(2), load(3)))
        };
        Sixteen([four(0), four(4), four(8), four(12)])
    }

    #[inline(always)]
    fn equal_to(&self, tag: u32) -> u32 {
        use std::arch::x86_64::*;
        // SAFETY: every x86-64 has SSE2.
        unsafe {
            let equal = |index: usize| _mm_cmpeq_epi32(self.0[index], _mm_set1_epi32(tag.cast_signed()));
            let halves = (_mm_packs_epi32(equal(0), equal(1)), _mm_packs_epi32(equal(2), equal(3)));
            _mm_movemask_epi8(_mm_packs_epi16(halves.0, halves.1)).cast_unsigned()
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
struct Sixteen([u32; GROUP]);

#[cfg(not(target_arch = "x86_64"))]
impl Sixteen {
    fn tags_of(fields: &[Field; GROUP]) -> Sixteen {
        Sixteen(fields.map(|field| field.tag))
    }

    fn equal_to(&self, tag: u32) -> u32 {
        self.0.iter().rev().fold(0, |bits, &own| bits << 1 | u32::from(own == tag))
    }
}

/// A field's name, made ready for finding and for writing.
#[derive(Clone, Debug)]
pub(crate) struct Key {
    pub(super) tag: u32,
    text: Box<str>,
    /// As JSON, with its colon.
    pub(super) written: Box<[u8]>,
    /// The same as one number, with the mask of its bytes, if it fits.
    short: Option<(u128, u128)>,
}

impl Key {
    /// As JSON, ready for its value.
    #[inline]
    pub fn with_colon(&self) -> &[u8] {
        &self.written
    }

    /// Whether the field of the event in `bytes` has this name.
    #[inline(always)]
    pub(super) fn names(&self, field: &Field, bytes: &[u8]) -> bool {
        let is_written_alike = || match (&bytes[field.key as usize - 1..], self.short) {
            (rest, Some((short, mask))) if let Some(start) = rest.first_chunk() => {
                u128::from_le_bytes(*start) & mask == short
            }
            (rest, _) => rest.starts_with(&self.written),
        };
        field.tag == self.tag && (is_written_alike() || json::key_is(field.raw_key(bytes), self))
    }
}

impl<T: Into<Box<str>>> From<T> for Key {
    fn from(text: T) -> Key {
        let (text, mut written) = (text.into(), Vec::new());
        json::write_string(&mut written, &text);
        written.push(b':');
        let pack = |(word, mask): (u128, u128), &byte| (word << 8 | u128::from(byte), mask << 8 | 0xff);
        let short = (written.len() <= 16).then(|| written.iter().rev().fold((0, 0), pack));
        Key { tag: tag(text.as_bytes(), text.len()), text, written: written.into(), short }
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
