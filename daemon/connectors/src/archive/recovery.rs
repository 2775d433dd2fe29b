//! Finds the unpublished files in a log.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::file::{ClosedFile, Extent, Settings, SpooledFile};
use super::record::{HEADER_SIZE, Header, Kind, State, checksum};
use crate::segment_log::{Log, Segments};

#[derive(Default)]
pub struct Recovered {
    pub open: BTreeMap<u64, SpooledFile>,
    /// In the order in which they were closed.
    pub closed: Vec<ClosedFile>,
    /// Some records could not be read.
    pub is_damaged: bool,
    /// The settings that were read last, with their text, for the next files to share.
    settings: Option<(Vec<u8>, Arc<Settings>)>,
}

/// Reads every header. Damage to one costs the rest of its segment, since nothing else says where a record begins.
pub fn recover(log: &Log) -> io::Result<Recovered> {
    let (segments, mut recovered) = (log.segments(0, u64::MAX), Recovered::default());
    for (mut offset, end) in segments.starts().zip(segments.starts().skip(1).chain([log.end()])) {
        while offset < end {
            match recovered.read_record(&segments, offset) {
                Ok(size) => offset += size,
                Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {
                    recovered.is_damaged = true;
                    break;
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(recovered)
}

impl Recovered {
    pub fn events(&self) -> usize {
        self.open.values().chain(self.closed.iter().map(|closed| &closed.file)).map(SpooledFile::events).sum()
    }

    /// Returns the record's size. The records of a file whose first segment is deleted are passed over: it is published.
    fn read_record(&mut self, segments: &Segments, offset: u64) -> io::Result<u64> {
        let mut bytes = [0; HEADER_SIZE];
        segments.read(offset, &mut bytes)?;
        let header = Header::read(&bytes).ok_or(io::ErrorKind::InvalidData)?;
        let payload = || {
            let mut payload = vec![0; header.length as usize];
            segments.read(offset + HEADER_SIZE as u64, &mut payload)?;
            io::Result::Ok(Some(payload).filter(|payload| checksum(payload) == header.checksum))
        };
        match header.kind {
            Kind::Open => match payload()?.and_then(|payload| self.opened_file(offset, &payload)) {
                Some(file) => _ = self.open.insert(offset, file),
                None => self.is_damaged = true,
            },
            Kind::Events => {
                if let Some(file) = self.open.get_mut(&header.file) {
                    file.extents.push(Extent { offset, length: header.length, events: header.events });
                }
            }
            Kind::Close if State::of_record(&bytes) == State::Published => _ = self.open.remove(&header.file),
            Kind::Close => match payload()?.and_then(|name| String::from_utf8(name).ok()) {
                Some(name) => {
                    let closed = |file| ClosedFile { file, name, closed_at: offset, state: State::of_record(&bytes) };
                    self.closed.extend(self.open.remove(&header.file).map(closed));
                }
                None => self.is_damaged = true,
            },
        }
        Ok(HEADER_SIZE as u64 + u64::from(header.length))
    }

    fn opened_file(&mut self, id: u64, payload: &[u8]) -> Option<SpooledFile> {
        let (partition, rest) = payload.split_at(memchr::memchr(0, payload)?);
        let text = &rest[1..];
        if self.settings.as_ref().is_none_or(|(known, _)| known != text) {
            self.settings = Some((text.to_vec(), serde_json::from_slice(text).ok()?));
        }
        let (partition, settings) = (str::from_utf8(partition).ok()?.into(), self.settings.as_ref()?.1.clone());
        Some(SpooledFile { id, partition, settings, extents: Vec::new() })
    }
}
