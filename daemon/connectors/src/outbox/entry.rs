//! One staged batch in the log, and the marker that names a place in it. Both are stored formats.
//!
//! An entry is a header and a payload. The header has, in little-endian: the format's version and the payload's layout
//! (a byte each), the payload's length, its number of items and its CRC-32 (four bytes each), a random tag (eight bytes),
//! and the CRC-32 of all that.

use std::fmt;
use std::io;

use crate::segment_log::Segments;
use headgate_state::varint::take_array;

const VERSION: u8 = 1;
pub(super) const HEADER_SIZE: usize = 26;

pub(super) struct Header {
    pub layout: u8,
    length: u32,
    pub items: usize,
    checksum: u32,
    pub tag: u64,
}

/// Fills in the header of an entry, which starts with room for it.
pub(super) fn seal(entry: &mut [u8], layout: u8, items: usize) {
    let (header, payload) = entry.split_at_mut(HEADER_SIZE);
    let mut fields = vec![VERSION, layout];
    for number in [payload.len() as u32, items as u32, crc32fast::hash(payload)] {
        fields.extend(number.to_le_bytes());
    }
    fields.extend(fastrand::u64(..).to_le_bytes());
    fields.extend(crc32fast::hash(&fields).to_le_bytes());
    header.copy_from_slice(&fields);
}

/// `None` where the log is cut short.
fn read(segments: &Segments, offset: u64, length: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = vec![0; length];
    match segments.read(offset, &mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        outcome => outcome.map(|()| Some(bytes)),
    }
}

impl Header {
    /// `None` if it is damaged.
    pub fn read(segments: &Segments, offset: u64) -> io::Result<Option<Header>> {
        let bytes = read(segments, offset, HEADER_SIZE)?.unwrap_or_default();
        let checked =
            bytes.split_last_chunk().filter(|(fields, sum)| crc32fast::hash(fields) == u32::from_le_bytes(**sum));
        let Some(([version, layout, rest @ ..], _)) = checked else { return Ok(None) };
        if *version > VERSION {
            let why = format!("it has format {version}, from a newer Headgate; this one reads up to {VERSION}");
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        let mut rest = rest;
        let [length, items, checksum] = [(); 3].map(|()| take_array(&mut rest).map_or(0, u32::from_le_bytes));
        let tag = take_array(&mut rest).map_or(0, u64::from_le_bytes);
        Ok(Some(Header { layout: *layout, length, items: items as usize, checksum, tag }))
    }

    pub fn entry_size(&self) -> u64 {
        HEADER_SIZE as u64 + u64::from(self.length)
    }

    /// `None` if it is damaged. `offset` is the entry's.
    pub fn payload(&self, segments: &Segments, offset: u64) -> io::Result<Option<Vec<u8>>> {
        let payload = read(segments, offset + HEADER_SIZE as u64, self.length as usize)?;
        Ok(payload.filter(|payload| crc32fast::hash(payload) == self.checksum))
    }
}

/// The offset of an entry, and how many of its items are behind.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Place {
    pub offset: u64,
    pub items: usize,
}

/// A store that is restored from a backup uses offsets a second time. The tag shows whether the entry is still the same.
pub(super) struct Marker {
    pub place: Place,
    pub tag: u64,
}

impl Marker {
    pub fn parse(text: &str) -> Result<Marker, String> {
        let parse = || match text.split(' ').collect::<Vec<_>>()[..] {
            ["1", offset, items, tag] => Some(Marker {
                place: Place { offset: offset.parse().ok()?, items: items.parse().ok()? },
                tag: tag.parse().ok()?,
            }),
            _ => None,
        };
        parse().ok_or_else(|| format!("the marker {text:?} is damaged, or from a newer Headgate"))
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "1 {} {} {}", self.place.offset, self.place.items, self.tag)
    }
}
