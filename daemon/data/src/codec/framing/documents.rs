//! Finds the objects in a JSON array, or in a run of pretty-printed objects.

use serde::{Deserialize, Serialize};

use crate::codec::records::{BYTE_ORDER_MARK, Records};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct Documents {
    in_array: bool,
    /// An oversized value that has been refused and is still being passed over.
    skipping: Option<Value>,
}

/// How far one value has been read. Validating it is left to the scanner.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Value {
    first: u8,
    /// The last byte outside strings that was not white space.
    last: u8,
    depth: u64,
    in_string: bool,
    escaped: bool,
}

impl Value {
    /// The length of the part of `bytes` that completes the value.
    fn finish(&mut self, bytes: &[u8], in_array: bool) -> Option<usize> {
        for (at, &byte) in bytes.iter().enumerate() {
            if self.in_string && byte != b'\n' {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                continue;
            }
            self.in_string = byte == b'"';
            self.escaped = false;
            let container = matches!(self.first, b'{' | b'[');
            // A `{` where no object may open starts the next event, so a broken event does not swallow later ones.
            let next_begins = || match self.depth {
                0 => false,
                1 if self.first == b'{' => self.last != b':',
                _ => at > 0 && bytes[at - 1] == b'\n' && !matches!(self.last, b':' | b'[' | b','),
            };
            match byte {
                b'\n' if !container => return Some(at),
                b',' | b']' if !container && in_array => return Some(at),
                b'{' if container && next_begins() => return Some(at),
                b'{' | b'[' if container => self.depth += 1,
                b'}' | b']' if container && self.depth <= 1 => return Some(at + 1),
                b'}' | b']' if container => self.depth -= 1,
                _ => {}
            }
            if byte > b' ' {
                self.last = byte;
            }
        }
        None
    }
}

impl Documents {
    /// Adds each whole value to `records`, and returns the bytes used.
    pub fn cut(&mut self, bytes: &[u8], ended: bool, limit: usize, records: &mut Records) -> usize {
        let mut at = 0;
        let mut line = 0;
        while let Some(&first) = bytes.get(at) {
            let rest = &bytes[at..];
            let length = if let Some(mut value) = self.skipping.take() {
                let length = value.finish(rest, self.in_array);
                self.skipping = length.is_none().then_some(value);
                length.unwrap_or(rest.len())
            } else if first.is_ascii_whitespace() || first == b',' || first == 0 {
                1
            } else if rest.starts_with(BYTE_ORDER_MARK) {
                BYTE_ORDER_MARK.len()
            } else if first == if self.in_array { b']' } else { b'[' } {
                self.in_array = !self.in_array;
                1
            } else {
                let mut value = Value { first, ..Value::default() };
                let found = value.finish(rest, self.in_array);
                let length = found.unwrap_or(rest.len());
                if length > limit {
                    records.refuse_oversized(line, rest, limit);
                    self.skipping = found.is_none().then_some(value);
                } else if found.is_some() || ended {
                    records.push(line, rest[..length].trim_ascii_end());
                    // A truncated last value gets an error of its own, so the unclosed array is not reported too.
                    self.in_array &= found.is_some();
                } else {
                    break;
                }
                length
            };
            line += memchr::memchr_iter(b'\n', &rest[..length]).count() as u32;
            at += length;
        }
        if ended && std::mem::take(&mut self.in_array) {
            records.refuse(line, b"", "the input ends before its array is closed with `]`");
        }
        at
    }
}
