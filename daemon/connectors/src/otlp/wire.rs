//! Protobuf's wire format, read and written in place.

use std::borrow::Cow;

use headgate_data::event::words::plain_text;
use headgate_state::varint;

/// No message of OTLP has a higher field number.
const MAX_FIELD_NUMBER: usize = 16;
const LENGTH_DELIMITED: u64 = 2;
const TRUNCATED: &str = "a Protobuf message ends in the middle of a field";
const WRONG_TYPE: &str = "a field has the wrong Protobuf type";

pub(super) type Damaged = &'static str;

/// How a number is written. The discriminants are Protobuf's wire types.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Width {
    Varint = 0,
    Fixed64 = 1,
    Fixed32 = 5,
}

#[derive(Clone, Copy)]
pub(super) enum Wire<'a> {
    Number(Width, u64),
    Bytes(&'a [u8]),
}

impl<'a> Wire<'a> {
    pub fn number(self, expected: Width) -> Result<u64, Damaged> {
        match self {
            Wire::Number(width, bits) if width == expected => Ok(bits),
            _ => Err(WRONG_TYPE),
        }
    }

    pub fn bytes(self) -> Result<&'a [u8], Damaged> {
        match self {
            Wire::Bytes(bytes) => Ok(bytes),
            Wire::Number(..) => Err(WRONG_TYPE),
        }
    }

    #[inline]
    pub fn text(self) -> Result<&'a str, Damaged> {
        let bytes = self.bytes()?;
        plain_text(bytes).or_else(|| str::from_utf8(bytes).ok()).ok_or("a string is not UTF-8")
    }
}

/// The unread rest of a message.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Most tags and lengths take one byte.
    #[inline(always)]
    fn varint(&mut self) -> Result<u64, Damaged> {
        let [byte @ ..0x80, rest @ ..] = self.0 else { return self.long_varint() };
        self.0 = rest;
        Ok(u64::from(*byte))
    }

    fn long_varint(&mut self) -> Result<u64, Damaged> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first().ok_or(TRUNCATED)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err("a Protobuf number is longer than ten bytes")
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Damaged> {
        let (array, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub fn number(&mut self, width: Width) -> Result<u64, Damaged> {
        match width {
            Width::Varint => self.varint(),
            Width::Fixed64 => self.array().map(u64::from_le_bytes),
            Width::Fixed32 => self.array().map(|bytes| u32::from_le_bytes(bytes).into()),
        }
    }

    /// The next field, with its number.
    #[inline(always)]
    pub fn field(&mut self) -> Result<Option<(u64, Wire<'a>)>, Damaged> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint()?;
        let width = match (tag >> 3, tag & 7) {
            (1.., 0) => Width::Varint,
            (1.., 1) => Width::Fixed64,
            (1.., 5) => Width::Fixed32,
            (number @ 1.., LENGTH_DELIMITED) => {
                let length = usize::try_from(self.varint()?).map_err(|_| TRUNCATED)?;
                return Ok(Some((number, Wire::Bytes(self.0.split_off(..length).ok_or(TRUNCATED)?))));
            }
            _ => return Err("it is not a Protobuf message"),
        };
        Ok(Some((tag >> 3, Wire::Number(width, self.number(width)?))))
    }
}

/// Where the occurrences of one field lie in a message. They need not be next to each other.
#[derive(Clone, Copy, Default)]
struct Extent {
    first: usize,
    last: usize,
    end: usize,
    count: usize,
}

/// A whole message, indexed by field number, since a sender may write fields in any order.
pub(super) struct Fields<'a> {
    bytes: &'a [u8],
    extents: [Extent; MAX_FIELD_NUMBER + 1],
    /// A bit for each number that occurs.
    numbers: u32,
    /// A number that is too high for `extents`.
    high_number: Option<u64>,
}

impl<'a> Fields<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Fields<'a>, Damaged> {
        let mut fields = Fields { bytes, extents: Default::default(), numbers: 0, high_number: None };
        let (mut reader, mut start) = (Reader(bytes), 0);
        while let Some((number, _)) = reader.field()? {
            let end = bytes.len() - reader.0.len();
            if number > MAX_FIELD_NUMBER as u64 {
                fields.high_number = Some(number);
            } else {
                let extent = &mut fields.extents[number as usize];
                let first = if extent.count == 0 { start } else { extent.first };
                *extent = Extent { first, last: start, end, count: extent.count + 1 };
                fields.numbers |= 1 << number;
            }
            start = end;
        }
        Ok(fields)
    }

    pub fn count(&self, number: u8) -> usize {
        self.extents[usize::from(number)].count
    }

    /// The number of a field that occurs, and whose bit is not set in `known`.
    pub fn unknown(&self, known: u32) -> Option<u64> {
        (self.numbers & !known).checked_ilog2().map(u64::from).or(self.high_number)
    }

    /// Whether one field occurs after all occurrences of another.
    pub fn follows(&self, number: u8, other: u8) -> bool {
        self.extents[usize::from(number)].end > self.extents[usize::from(other)].end
    }

    pub fn all(&self, number: u8) -> impl Iterator<Item = Wire<'a>> + use<'a> {
        let Extent { first, end, .. } = self.extents[usize::from(number)];
        let mut reader = Reader(&self.bytes[first..end]);
        let fields = std::iter::from_fn(move || reader.field().ok().flatten());
        fields.filter_map(move |(found, wire)| (found == u64::from(number)).then_some(wire))
    }

    /// The value of a field that holds one number or string. If it is repeated, the last one counts.
    pub fn last(&self, number: u8) -> Option<Wire<'a>> {
        let Extent { last, end, .. } = self.extents[usize::from(number)];
        Some(Reader(&self.bytes[last..end]).field().ok()??.1)
    }

    /// The value of a field that holds one message. If it is repeated, the pieces are merged.
    pub fn message(&self, number: u8) -> Result<Cow<'a, [u8]>, Damaged> {
        let mut merged = Cow::Borrowed(&[][..]);
        for piece in self.all(number) {
            if merged.is_empty() {
                merged = piece.bytes()?.into();
            } else {
                merged.to_mut().extend_from_slice(piece.bytes()?);
            }
        }
        Ok(merged)
    }
}

/// Appends a number without a tag.
#[inline]
pub(super) fn put_bits(out: &mut Vec<u8>, width: Width, bits: u64) {
    match width {
        Width::Varint => varint::put(out, bits),
        Width::Fixed64 => out.extend_from_slice(&bits.to_le_bytes()),
        Width::Fixed32 => out.extend_from_slice(&(bits as u32).to_le_bytes()),
    }
}

#[inline]
pub(super) fn put_number(out: &mut Vec<u8>, number: u8, width: Width, bits: u64) {
    put_bits(out, Width::Varint, u64::from(number) << 3 | width as u64);
    put_bits(out, width, bits);
}

#[inline]
pub(super) fn put_bytes(out: &mut Vec<u8>, number: u8, bytes: &[u8]) {
    put_bits(out, Width::Varint, u64::from(number) << 3 | LENGTH_DELIMITED);
    put_bits(out, Width::Varint, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// A field whose content is being appended, and whose length is not known yet.
#[must_use]
pub(super) struct OpenField {
    tag: usize,
    content: usize,
}

impl OpenField {
    #[inline]
    pub fn new(out: &mut Vec<u8>, number: u8) -> OpenField {
        let tag = out.len();
        put_bytes(out, number, &[]);
        OpenField { tag, content: out.len() }
    }

    /// Writes the length. The content moves if the length takes more than the one byte that was kept for it.
    #[inline]
    pub fn close(self, out: &mut Vec<u8>) {
        let (length, end) = (out.len() - self.content, out.len());
        if length < 0x80 {
            out[self.content - 1] = length as u8;
            return;
        }
        put_bits(out, Width::Varint, length as u64);
        let (mut digits, count) = ([0; 10], out.len() - end);
        digits[..count].copy_from_slice(&out[end..]);
        out.copy_within(self.content..end, self.content - 1 + count);
        out[self.content - 1..][..count].copy_from_slice(&digits[..count]);
        out.pop();
    }

    /// Takes the field back if it has no content and `is_unwanted` agrees. Otherwise closes it.
    #[inline]
    pub fn close_unless_empty_and(self, out: &mut Vec<u8>, is_unwanted: impl FnOnce() -> bool) {
        if out.len() == self.content && is_unwanted() { out.truncate(self.tag) } else { self.close(out) }
    }
}
