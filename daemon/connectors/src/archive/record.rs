//! The records in the log.
//!
//! A record is a header and a payload. The header has, little-endian: a [`State`] (u8), the [`Kind`] (u8), the file's id
//! (u64), the number of events (u32), the payload's length and checksum (u32 each), and the checksum (u32) of all that
//! but the state. A file's id is the offset of the record that opens it.

use xxhash_rust::xxh3::xxh3_64;

pub const HEADER_SIZE: usize = 26;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The payload is the file's partition, a NUL, and its settings as JSON.
    Open = 1,
    /// The payload is whole lines.
    Events = 2,
    /// The payload is the file's name.
    Close = 3,
}

/// How far the publishing of a file has got. It is overwritten in the record that closes the file, which a checkpoint
/// covers by then, so cutting off the log's end never forgets it. No flipped bit turns one state into another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Waiting = 0x00,
    /// The file's own target may have it.
    Attempted = 0x0f,
    /// That target has failed after a change of `to`, and the new one may have the file.
    Redirected = 0x33,
    Published = 0xff,
}

impl State {
    pub fn of_record(header: &[u8; HEADER_SIZE]) -> State {
        let others = [State::Waiting, State::Redirected, State::Published];
        others.into_iter().find(|&state| state as u8 == header[0]).unwrap_or(State::Attempted)
    }
}

pub struct Header {
    pub kind: Kind,
    pub file: u64,
    pub events: u32,
    pub length: u32,
    pub checksum: u32,
}

pub fn checksum(bytes: &[u8]) -> u32 {
    xxh3_64(bytes) as u32
}

impl Header {
    pub fn new(kind: Kind, file: u64, events: u32, payload: &[u8]) -> Header {
        Header { kind, file, events, length: payload.len() as u32, checksum: checksum(payload) }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([State::Waiting as u8, self.kind as u8]);
        out.extend(self.file.to_le_bytes());
        for number in [self.events, self.length, self.checksum] {
            out.extend(number.to_le_bytes());
        }
        out.extend(checksum(&out[start + 1..]).to_le_bytes());
    }

    /// `None` if the bytes are damaged.
    pub fn read(bytes: &[u8; HEADER_SIZE]) -> Option<Header> {
        let number = |at: usize| bytes[at..].first_chunk().copied().map(u32::from_le_bytes);
        if number(HEADER_SIZE - 4)? != checksum(&bytes[1..HEADER_SIZE - 4]) {
            return None;
        }
        Some(Header {
            kind: [Kind::Open, Kind::Events, Kind::Close].into_iter().find(|&kind| kind as u8 == bytes[1])?,
            file: u64::from_le_bytes(*bytes[2..].first_chunk()?),
            events: number(10)?,
            length: number(14)?,
            checksum: number(18)?,
        })
    }
}
