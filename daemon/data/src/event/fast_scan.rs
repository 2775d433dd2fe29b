//! The scanner's fast path, for lines as programs write them: no white space but one space after `:` or `,`.
//!
//! The fast path accepts a line or gives up without an error. The full grammar then scans that line from its start.
#![allow(unsafe_code)]

use super::batch::Row;
use super::grammar::{At, Text, leading_digits};
use super::index::{Field, Index};
use super::key::tag_of_word;

const WORD: usize = 8;
const TRUE: u64 = u32::from_le_bytes(*b"true") as u64;
const NULL: u64 = u32::from_le_bytes(*b"null") as u64;
const FALSE: u64 = u64::from_le_bytes(*b"false\0\0\0");

/// Reads without bounds checks. That is sound because no rule below steps over a newline: each moves only past
/// bytes that it has matched, or to the next mark. So every place is at or before `last_newline`, which is a mark,
/// has another mark after it, and has a whole word after it.
pub(super) struct FastScanner<'a> {
    text: Text<'a>,
    last_newline: usize,
}

impl<'a> FastScanner<'a> {
    /// `text` must not span lines.
    pub fn new(text: Text<'a>) -> FastScanner<'a> {
        let with_room = &text.bytes[..text.bytes.len().saturating_sub(WORD)];
        FastScanner { text, last_newline: memchr::memrchr(b'\n', with_room).unwrap_or(0) }
    }

    /// Indexes the lines from `start`, which is line number `line`. Returns the position and number of the first line
    /// that is left to the full grammar. The last line always is.
    #[inline(never)]
    pub fn lines(&self, mut start: At, mut line: u32, index: &mut Index, rows: &mut Vec<Row>) -> (At, u32) {
        let max_fields = (self.text.marks.len() - start.mark) / 2;
        let base = self.text.base;
        let before = index.len();
        index.fields.reserve(max_fields);
        index.tags.reserve(max_fields);
        let fields = index.fields.as_mut_ptr();
        let tags = index.tags.as_mut_ptr();
        let mut indexed = before;
        while start.byte < self.last_newline && self.word(start.byte) as u8 == b'{' {
            let mut next = indexed;
            let end = self.members::<1>(start, |key, close, value, end| {
                let tag = tag_of_word(self.word(key + 1), close - key - 1);
                let [key, key_end, value, end] = [key, close + 1, value, end].map(|at| (base + at) as u32);
                debug_assert!(next - before < max_fields);
                // SAFETY: there is room for a field for every two marks, and each key has two of its own.
                unsafe {
                    fields.add(next).write(Field { key, key_end, value, end });
                    tags.add(next).write(tag);
                }
                next += 1;
            });
            let Some(end) = end else { break };
            let newline = match self.word(end.byte).to_le_bytes() {
                [b'\n', ..] => end,
                [b'\r', b'\n', ..] => end.past_mark(),
                _ => break,
            };
            rows.push(Row { origin: line, ..Row::object(base + start.byte..base + end.byte, indexed..next) });
            start = newline.past_mark();
            line += 1;
            indexed = next;
        }
        // SAFETY: the loop has written both vectors up to `indexed`.
        unsafe {
            index.fields.set_len(indexed);
            index.tags.set_len(indexed);
        }
        (start, line)
    }

    #[inline(always)]
    fn word(&self, byte: usize) -> u64 {
        debug_assert!(byte <= self.last_newline);
        // SAFETY: the read is in bounds, as the comment on `FastScanner` shows.
        u64::from_le(unsafe { self.text.bytes.as_ptr().add(byte).cast::<u64>().read_unaligned() })
    }

    /// The place of the mark after the one at `at`.
    #[inline(always)]
    fn next_mark(&self, at: At) -> At {
        debug_assert_eq!(self.text.marks[at.mark] as usize, at.byte);
        // SAFETY: the read is in bounds, as the comment on `FastScanner` shows.
        At { byte: unsafe { *self.text.marks.get_unchecked(at.mark + 1) } as usize, mark: at.mark + 1 }
    }

    /// Calls `member` with the places of each key's quotes, and the start and end of its value.
    #[inline(always)]
    fn members<const DEPTH: usize>(&self, open: At, mut member: impl FnMut(usize, usize, usize, usize)) -> Option<At> {
        let mut key = open.skip(1);
        if self.word(key.byte) as u8 != b'"' {
            return None;
        }
        loop {
            let close = self.next_mark(key);
            let after = self.word(close.byte).to_le_bytes();
            let (value, end) = match after {
                [b'"', b':', b'"', ..] => (close.byte + 2, self.string(close.past_mark().skip(1))?),
                [b'"', b':', gap, ..] => {
                    let value = close.past_mark().skip(1 + usize::from(gap == b' '));
                    (value.byte, self.value::<DEPTH>(value)?)
                }
                _ => return None,
            };
            member(key.byte, close.byte, value, end.byte);
            let next = self.word(end.byte);
            key = match next.to_le_bytes() {
                _ if next as u16 == u16::from_le_bytes(*b",\"") => end.skip(1),
                [b'}', ..] => return Some(end.skip(1)),
                [b',', b' ', b'"', ..] => end.skip(2),
                _ => return None,
            };
        }
    }

    #[inline(always)]
    fn string(&self, open: At) -> Option<At> {
        let next = self.next_mark(open);
        if self.word(next.byte) as u8 == b'"' { Some(next.past_mark()) } else { self.text.escaped_string(next).ok() }
    }

    #[inline(always)]
    fn value<const DEPTH: usize>(&self, at: At) -> Option<At> {
        let word = self.word(at.byte);
        let digits = leading_digits(word);
        if digits > 0 {
            // Whole numbers and decimals take the same steps, since a branch between them would often be mispredicted.
            let has_point = self.word(at.byte + digits) as u8 == b'.';
            let fraction = at.byte + digits + usize::from(has_point);
            let decimals = leading_digits(self.word(fraction));
            let is_complete = digits < WORD && decimals < WORD && self.word(fraction + decimals) as u8 | 0x20 != b'e';
            if is_complete & (has_point == (decimals > 0)) & ((word as u8 != b'0') | (digits == 1)) {
                return Some(At { byte: fraction + decimals, ..at });
            }
        } else if word as u8 == b'"' {
            return self.string(at);
        } else if word as u8 == b'{' && DEPTH == 1 {
            return self.inner_object(at);
        } else if word as u8 == b'[' && DEPTH == 1 {
            return self.inner_list(at).or_else(|| self.any_value(at, DEPTH));
        } else {
            let is_false = word & 0xff_ffff_ffff == FALSE;
            if is_false | (word & 0xffff_ffff == TRUE) | (word & 0xffff_ffff == NULL) {
                return Some(at.skip(4 + usize::from(is_false)));
            }
        }
        self.any_value(at, DEPTH)
    }

    #[inline(never)]
    fn inner_object(&self, open: At) -> Option<At> {
        self.members::<2>(open, |_, _, _, _| {}).or_else(|| self.any_value(open, 1))
    }

    #[inline(never)]
    fn inner_list(&self, open: At) -> Option<At> {
        let mut item = open.skip(1);
        loop {
            let end = match self.word(item.byte) as u8 {
                b'{' => self.members::<3>(item, |_, _, _, _| {})?,
                _ => self.value::<2>(item)?,
            };
            item = match self.word(end.byte).to_le_bytes() {
                [b',', gap, ..] => end.skip(1 + usize::from(gap == b' ')),
                [b']', ..] => return Some(end.skip(1)),
                _ => return None,
            };
        }
    }

    #[inline(never)]
    fn any_value(&self, at: At, depth: usize) -> Option<At> {
        self.text.value(at, depth).ok()
    }
}
