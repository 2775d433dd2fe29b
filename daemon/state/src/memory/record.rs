//! One entry in a page of the log. Pages are stored as they are, so this layout is part of the store's format.
//!
//! A record is a tag, three lengths, the key, and room for the value. The lengths are of the key, of the room and of the
//! value. Each is one byte, or a little-endian u32 if the tag has [`WIDE`]. The low bits of the tag are the table.

use crate::key::{Key, TABLE_COUNT, Table};

const TOMBSTONE: u8 = 0x80;
const WIDE: u8 = 0x40;

pub(super) struct Record<'a> {
    pub table: Table,
    pub key: &'a [u8],
    /// `None` for a tombstone, which says that the key was deleted.
    pub value: Option<&'a [u8]>,
    pub size: usize,
}

struct Header {
    size: usize,
    key_length: usize,
    room: usize,
    value_length: usize,
}

#[inline(always)]
fn header(bytes: &[u8]) -> Option<Header> {
    let (&[tag, key_length, room, value_length], _) = bytes.split_first_chunk()?;
    if tag & WIDE == 0 {
        return Some(Header {
            size: 4,
            key_length: key_length.into(),
            room: room.into(),
            value_length: value_length.into(),
        });
    }
    let length = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    Some(Header { size: 13, key_length: length(1)?, room: length(5)?, value_length: length(9)? })
}

/// The record at the start of `bytes`. `None` if there is none.
#[inline(always)]
pub(super) fn read(bytes: &[u8]) -> Option<Record<'_>> {
    let header = header(bytes)?;
    let size = header.size + header.key_length + header.room;
    let (key, room) = bytes.get(header.size..size)?.split_at(header.key_length);
    let value = if bytes[0] & TOMBSTONE == 0 { Some(room.get(..header.value_length)?) } else { None };
    Some(Record { table: Table(bytes[0] % TABLE_COUNT as u8), key, value, size })
}

/// Leaves a value some room to grow in place, as a counter does.
#[inline]
fn room_for(value: Option<&[u8]>) -> usize {
    value.filter(|value| !value.is_empty()).map_or(0, |value| value.len() + 2 + value.len() / 16)
}

#[inline]
pub(super) fn size_of(key: Key, value: Option<&[u8]>) -> usize {
    let room = room_for(value);
    key.bytes.len() + room + if key.bytes.len().max(room) > 255 { 13 } else { 4 }
}

#[inline]
pub(super) fn append(key: Key, value: Option<&[u8]>, page: &mut Vec<u8>) {
    let tag = key.table.0 | if value.is_none() { TOMBSTONE } else { 0 };
    let (room, value) = (room_for(value), value.unwrap_or_default());
    let lengths = [key.bytes.len(), room, value.len()];
    if key.bytes.len().max(room) > 255 {
        page.push(tag | WIDE);
        page.extend(lengths.iter().flat_map(|&length| (length as u32).to_le_bytes()));
    } else {
        page.extend_from_slice(&[tag, lengths[0] as u8, lengths[1] as u8, lengths[2] as u8]);
    }
    page.extend_from_slice(key.bytes);
    page.extend_from_slice(value);
    page.resize(page.len() + room - value.len(), 0);
}

/// Changes the record at the start of `bytes` in place. False if the value does not fit, or would waste most of the room.
#[inline]
pub(super) fn overwrite(bytes: &mut [u8], value: Option<&[u8]>) -> bool {
    let Some(header) = header(bytes) else { return false };
    let new = value.unwrap_or_default();
    if new.len() > header.room || header.room > 2 * new.len() + 256 {
        return false;
    }
    bytes[0] = bytes[0] & !TOMBSTONE | if value.is_none() { TOMBSTONE } else { 0 };
    if bytes[0] & WIDE == 0 {
        bytes[3] = new.len() as u8;
    } else {
        bytes[9..13].copy_from_slice(&(new.len() as u32).to_le_bytes());
    }
    bytes[header.size + header.key_length..][..new.len()].copy_from_slice(new);
    true
}
