//! The full JSON grammar: validates a text, says what is wrong with it, and indexes an object's top-level fields.

use std::fmt;

use super::batch::Row;
use super::index::{Field, Index};
use super::key::tag;

/// Why and where a text is not valid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JsonError {
    pub offset: u32,
    pub cause: JsonErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JsonErrorKind {
    NotAnObject,
    Value,
    Key,
    Colon,
    ObjectEnd,
    ArrayEnd,
    Number,
    Escape,
    Control,
    Unfinished,
    Trailing,
    TooDeep,
    Utf8,
}

impl fmt::Display for JsonErrorKind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            JsonErrorKind::NotAnObject => "expected an object, which starts with `{`",
            JsonErrorKind::Value => "expected a value",
            JsonErrorKind::Key => "expected a key in double quotes",
            JsonErrorKind::Colon => "expected `:`",
            JsonErrorKind::ObjectEnd => "expected `,` or `}`",
            JsonErrorKind::ArrayEnd => "expected `,` or `]`",
            JsonErrorKind::Number => "malformed number",
            JsonErrorKind::Escape => "malformed escape in a string",
            JsonErrorKind::Control => "unescaped control character in a string",
            JsonErrorKind::Unfinished => "the string is not closed",
            JsonErrorKind::Trailing => "text follows the value",
            JsonErrorKind::TooDeep => "nested deeper than 128 levels",
            JsonErrorKind::Utf8 => "not valid UTF-8",
        })
    }
}

impl fmt::Display for JsonError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "invalid JSON at byte {}: {}", self.offset + 1, self.cause)
    }
}

/// How many of eight bytes, from the lowest on, are digits.
#[inline(always)]
pub(super) fn leading_digits(word: u64) -> usize {
    let values = word ^ 0x3030_3030_3030_3030;
    let others = (values.wrapping_add(0x7676_7676_7676_7676) | values) & 0x8080_8080_8080_8080;
    others.trailing_zeros() as usize / 8
}

#[cold]
fn tag_of_escaped(key: &[u8]) -> u16 {
    let name = super::json::unescape(key);
    tag(name.as_bytes(), name.len())
}

pub(super) fn check_utf8(bytes: &[u8]) -> Result<(), JsonError> {
    let invalid_at = |offset: usize| JsonError { offset: offset as u32, cause: JsonErrorKind::Utf8 };
    simdutf8::compat::from_utf8(bytes).map(drop).map_err(|error| invalid_at(error.valid_up_to()))
}

/// A byte offset, and the index of the first mark at or after it.
#[derive(Clone, Copy, Default)]
pub(super) struct At {
    pub byte: usize,
    pub mark: usize,
}

impl At {
    #[inline(always)]
    pub fn skip(self, bytes: usize) -> At {
        At { byte: self.byte + bytes, mark: self.mark }
    }

    #[inline(always)]
    pub fn past_mark(self) -> At {
        At { byte: self.byte + 1, mark: self.mark + 1 }
    }

    #[cold]
    fn fail<T>(self, cause: JsonErrorKind) -> Result<T, JsonError> {
        Err(JsonError { offset: self.byte as u32, cause })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    pub bytes: &'a [u8],
    /// The offset of `bytes` in their block.
    pub base: usize,
    pub marks: &'a [u32],
    pub spans_lines: bool,
    pub max_depth: usize,
}

impl Text<'_> {
    /// Past the end this reads NUL, which no rule accepts.
    #[inline(always)]
    fn byte(&self, offset: usize) -> u8 {
        self.bytes.get(offset).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn space(&self, mut at: At) -> At {
        while self.byte(at.byte) <= b' ' {
            at = match self.byte(at.byte) {
                b' ' => at.skip(1),
                b'\t' | b'\r' => at.past_mark(),
                b'\n' if self.spans_lines => at.past_mark(),
                _ => break,
            };
        }
        at
    }

    /// The place of `wanted`, if only white space comes before it.
    #[inline(always)]
    fn expect(&self, at: At, wanted: u8, cause: JsonErrorKind) -> Result<At, JsonError> {
        if self.byte(at.byte) == wanted {
            return Ok(at);
        }
        let at = self.space(at);
        if self.byte(at.byte) == wanted { Ok(at) } else { at.fail(cause) }
    }

    pub fn finish(&self, at: At) -> Result<(), JsonError> {
        let at = self.space(at);
        if at.byte == self.bytes.len() { Ok(()) } else { at.fail(JsonErrorKind::Trailing) }
    }

    #[inline(always)]
    pub fn line(&self, start: At, all_utf8: bool, index: &mut Index) -> Result<(Option<Row>, At), JsonError> {
        if !all_utf8 {
            check_utf8(&self.bytes[start.byte..self.line_end(start).byte])
                .or_else(|error| start.skip(error.offset as usize).fail(error.cause))?;
        }
        let ends = |at: At| self.byte(at.byte) == b'\n' || at.byte == self.bytes.len();
        let at = self.space(start);
        if ends(at) {
            return Ok((None, at));
        }
        let (row, at) = self.root(at, index)?;
        let at = self.space(at);
        if ends(at) { Ok((Some(row), at)) } else { at.fail(JsonErrorKind::Trailing) }
    }

    pub fn line_end(&self, from: At) -> At {
        let rest = &self.marks[from.mark..];
        let ahead = rest.iter().position(|&mark| self.byte(mark as usize) == b'\n').unwrap_or(rest.len() - 1);
        At { byte: rest[ahead] as usize, mark: from.mark + ahead }
    }

    #[inline(always)]
    pub fn root(&self, open: At, index: &mut Index) -> Result<(Row, At), JsonError> {
        if self.byte(open.byte) != b'{' {
            return open.fail(JsonErrorKind::NotAnObject);
        }
        let first_field = index.len();
        let end = self.members(open, 1, |key, key_end, value, end| {
            let name = &self.bytes[key.byte + 1..];
            let length = key_end.byte - key.byte - 2;
            let tag = if key_end.mark == key.mark + 2 { tag(name, length) } else { tag_of_escaped(&name[..length]) };
            let [key, key_end, value, end] =
                [key, key_end, value, end].map(|at| self.base.wrapping_add(at.byte) as u32);
            index.push(Field { key, key_end, value, end }, tag);
        })?;
        Ok((
            Row::object(self.base.wrapping_add(open.byte)..self.base.wrapping_add(end.byte), first_field..index.len()),
            end,
        ))
    }

    #[inline(always)]
    fn members(&self, open: At, depth: usize, mut member: impl FnMut(At, At, At, At)) -> Result<At, JsonError> {
        let mut at = self.space(open.skip(1));
        if self.byte(at.byte) == b'}' {
            return Ok(at.skip(1));
        }
        loop {
            let key = self.expect(at, b'"', JsonErrorKind::Key)?;
            let key_end = self.string(key)?;
            let value = self.space(self.expect(key_end, b':', JsonErrorKind::Colon)?.skip(1));
            at = self.value(value, depth)?;
            member(key, key_end, value, at);
            if self.byte(at.byte) != b',' {
                at = self.space(at);
                match self.byte(at.byte) {
                    b'}' => return Ok(at.skip(1)),
                    b',' => {}
                    _ => return at.fail(JsonErrorKind::ObjectEnd),
                }
            }
            at = at.skip(1);
        }
    }

    #[inline(always)]
    pub fn value(&self, at: At, depth: usize) -> Result<At, JsonError> {
        let first = self.byte(at.byte);
        if first == b'"' {
            return self.string(at);
        }
        if first.is_ascii_digit() {
            return self.number(at);
        }
        let word = |word: &[u8]| {
            if self.bytes[at.byte..].starts_with(word) {
                Ok(at.skip(word.len()))
            } else {
                at.fail(JsonErrorKind::Value)
            }
        };
        match first {
            b'-' => self.number(at.skip(1)),
            b'{' | b'[' => self.nested(at, depth + 1),
            b't' => word(b"true"),
            b'f' => word(b"false"),
            b'n' => word(b"null"),
            _ => at.fail(JsonErrorKind::Value),
        }
    }

    #[inline(never)]
    fn nested(&self, open: At, depth: usize) -> Result<At, JsonError> {
        if depth > self.max_depth {
            return open.fail(JsonErrorKind::TooDeep);
        }
        if self.byte(open.byte) == b'{' {
            return self.members(open, depth, |_, _, _, _| {});
        }
        let mut at = self.space(open.skip(1));
        if self.byte(at.byte) == b']' {
            return Ok(at.skip(1));
        }
        loop {
            at = self.space(self.value(at, depth)?);
            match self.byte(at.byte) {
                b',' => at = self.space(at.skip(1)),
                b']' => return Ok(at.skip(1)),
                _ => return at.fail(JsonErrorKind::ArrayEnd),
            }
        }
    }

    #[inline(always)]
    fn string(&self, open: At) -> Result<At, JsonError> {
        let next = At { byte: self.marks[open.mark + 1] as usize, mark: open.mark + 1 };
        if self.byte(next.byte) == b'"' { Ok(next.past_mark()) } else { self.escaped_string(next) }
    }

    #[inline(never)]
    pub fn escaped_string(&self, mut at: At) -> Result<At, JsonError> {
        loop {
            let marks_used = match (self.byte(at.byte), self.byte(at.byte + 1)) {
                (b'"', _) => return Ok(at.past_mark()),
                (b'\\', b'"' | b'\\') => 2,
                (b'\\', b'/' | b'b' | b'f' | b'n' | b'r' | b't') => 1,
                (b'\\', b'u') => match super::json::unicode_escape(&self.bytes[at.byte..]) {
                    Some((_, length)) => length / 6,
                    None => return at.fail(JsonErrorKind::Escape),
                },
                (b'\\', _) => return at.fail(JsonErrorKind::Escape),
                (b'\n', _) | (b'\r', b'\n') => return at.fail(JsonErrorKind::Unfinished),
                _ if at.byte == self.bytes.len() => return at.fail(JsonErrorKind::Unfinished),
                _ => return at.fail(JsonErrorKind::Control),
            };
            at = At { byte: self.marks[at.mark + marks_used] as usize, mark: at.mark + marks_used };
        }
    }

    #[inline(always)]
    fn number(&self, start: At) -> Result<At, JsonError> {
        let mut at = self.digits(start)?;
        if self.byte(start.byte) == b'0' && at.byte > start.byte + 1 {
            return start.fail(JsonErrorKind::Number);
        }
        if self.byte(at.byte) == b'.' {
            at = self.digits(at.skip(1))?;
        }
        if self.byte(at.byte) | 0x20 == b'e' {
            at = self.digits(at.skip(if matches!(self.byte(at.byte + 1), b'+' | b'-') { 2 } else { 1 }))?;
        }
        Ok(at)
    }

    /// Skips one or more digits, eight at a time: a branch for each would be mispredicted on every number.
    #[inline(always)]
    fn digits(&self, start: At) -> Result<At, JsonError> {
        let mut at = start;
        loop {
            let Some(eight) = self.bytes.get(at.byte..at.byte + 8).and_then(|bytes| bytes.first_chunk()) else {
                while self.byte(at.byte).is_ascii_digit() {
                    at = at.skip(1);
                }
                break;
            };
            let digits = leading_digits(u64::from_le_bytes(*eight));
            at = at.skip(digits);
            if digits < 8 {
                break;
            }
        }
        if at.byte == start.byte { start.fail(JsonErrorKind::Number) } else { Ok(at) }
    }
}
