//! Whole records that a source has read but nobody has decoded yet.

use std::sync::Arc;

use super::batch_format::{self, BatchFormat};
use super::container;
use super::format::RecordDecoder;
use super::records::{CsvRows, Frame, Records, line_frames};
use super::registry::Codec;
use super::salvage::split_joined;
use crate::event::{BYTES, Batch, Builder, InputWarning, Provenance, WarningKind, write_undecoded};

#[derive(Default)]
pub struct Chunk {
    codec: Codec,
    pub(super) records: Records,
    pub(super) warnings: Vec<InputWarning>,
    /// The records are from a container's log, and this JSON object describes the container.
    container: Option<Arc<str>>,
    /// Takes the place of the codec, which is then `bytes`.
    pub decoder: Option<Box<dyn RecordDecoder>>,
    /// Set with [`Codec::Plugin`].
    pub(super) plugin: Option<Arc<dyn BatchFormat>>,
    /// What the plugin has made of the records, which are then gone.
    converted: Option<Builder>,
    pub provenance: Provenance,
}

pub struct Decoded {
    pub events: Batch,
    pub errors: Batch,
    /// Invalid UTF-8 sequences that the `text` codec replaced.
    pub replaced: u64,
}

impl Chunk {
    pub(super) fn new(codec: Codec, records: Records) -> Chunk {
        Chunk { codec, records, ..Chunk::default() }
    }

    /// A chunk in which each line is a record.
    pub fn lines(codec: Codec, bytes: Vec<u8>) -> Chunk {
        Chunk::new(codec, Records::lines(bytes))
    }

    /// An empty chunk for messages that their transport has framed.
    pub fn framed(codec: Codec) -> Chunk {
        Chunk::new(codec, Records::framed())
    }

    /// The memory that the chunk takes, with the keys and headers of its records.
    pub fn size(&self) -> usize {
        self.records.size() + self.converted.as_ref().map_or(0, Builder::size) + self.provenance.weight()
    }

    /// Makes room in an empty chunk for records of this size in all.
    pub fn reserve(&mut self, bytes: usize) {
        self.records.bytes = BYTES.take(bytes);
    }

    pub fn byte_count(&self) -> usize {
        self.records.byte_count()
    }

    pub fn describe_container(&mut self, description: Arc<str>) {
        self.container = Some(description);
    }

    /// Adds one record to a framed chunk.
    pub fn push_record(&mut self, origin: u32, record: &[u8]) {
        self.records.push(origin, record);
    }

    /// Adds input that goes to `err`.
    pub fn refuse(&mut self, origin: u32, raw: &[u8], why: impl Into<String>) {
        self.records.refuse(origin, raw, why);
    }

    pub fn refuse_oversized(&mut self, origin: u32, raw: &[u8], limit: usize) {
        self.records.refuse_oversized(origin, raw, limit);
    }

    /// Has an isolated plugin decode the records now. The source's thread calls this, since it alone may wait for one.
    pub fn convert_if_isolated(&mut self) {
        if let Some(plugin) = self.plugin.take_if(|plugin| plugin.is_isolated()) {
            self.converted = Some(batch_format::decode(&*plugin, &mut self.records));
        }
    }

    pub fn decode(mut self, node: &str) -> Decoded {
        let converted = self.plugin.map(|plugin| batch_format::decode(&*plugin, &mut self.records)).or(self.converted);
        let Chunk {
            codec,
            records: Records { bytes, frames, refused, rows, .. },
            mut warnings,
            container,
            decoder,
            provenance,
            ..
        } = self;
        let format = codec.format();
        let framing = codec.framing();
        let mut errors = Builder::default();
        let mut replaced = 0;
        let mut refuse =
            |origin, raw: &[u8], why: &str| write_undecoded(&mut errors, node, &provenance, origin, raw, why);
        for (origin, raw, why) in &refused {
            refuse(*origin, raw, why);
        }
        let mut joined = Vec::new();
        let mut reject =
            |origin, raw: &[u8], why: &str| match framing.yields_json().then(|| split_joined(raw)).flatten() {
                Some(pieces) => joined.extend(pieces.into_iter().map(|piece| (origin, piece.to_vec()))),
                None => refuse(origin, raw, why),
            };
        let mut events = match frames {
            _ if let Some(events) = converted => events,
            Some(frames) if !rows.is_empty() => {
                let (events, raised) = InputWarning::during(|| decode_csv(&bytes, &frames, &rows, &mut refuse));
                warnings.extend(raised);
                BYTES.give(bytes);
                events
            }
            None if framing.yields_json() => {
                Builder::from_lines(bytes, |line, raw, error| reject(line, raw, &error.to_string()))
            }
            Some(frames) if framing.yields_json() && are_lines(&frames, &bytes) => {
                let origin = |line: u32| frames[line as usize].origin;
                let events =
                    Builder::from_lines(bytes, |line, raw, error| reject(origin(line), raw, &error.to_string()));
                events.with_origins(origin)
            }
            Some(frames) if let Some(description) = container => {
                let mut events = Builder::with_room(bytes.len() + frames.len() * (description.len() + 80));
                for Frame { origin, content } in frames {
                    replaced +=
                        container::decode(&bytes[content.unwrap_or_default()], &description, origin, &mut events);
                }
                events
            }
            frames => {
                // A binary format leaves out the names of fields.
                let growth = if decoder.is_some() { bytes.len() } else { bytes.len() / 4 };
                let mut events = Builder::with_room(bytes.len() + growth);
                for Frame { origin, content } in frames.unwrap_or_else(|| line_frames(&bytes, framing)) {
                    match content.map(|range| &bytes[range]) {
                        Ok(record) if let Some(decoder) = &decoder => {
                            if let Err(why) = decoder.decode(record, origin, &mut events) {
                                reject(origin, record, &why);
                            }
                        }
                        Ok(record) => match format.decode(record, origin, &mut events) {
                            Ok(count) => replaced += count,
                            Err(why) => reject(origin, record, &why),
                        },
                        Err(form) => events.push_blank(form, origin),
                    }
                }
                BYTES.give(bytes);
                events
            }
        };
        for (origin, piece) in &joined {
            if let Err(error) = events.push_json(piece, *origin) {
                refuse(*origin, piece, &error.to_string());
            }
        }
        if !joined.is_empty() {
            events.sort_by_origin();
        }
        if !rows.is_empty() {
            errors.sort_by_origin();
        }
        if replaced > 0 {
            let message =
                "the input is not all UTF-8, so invalid bytes are replaced with `\u{fffd}`; set `encoding`, or keep \
                 the bytes with `codec: bytes`"
                    .into();
            warnings.push(InputWarning { kind: WarningKind::Encoding, message });
        }
        for InputWarning { kind, message } in warnings {
            kind.raise(|| provenance.file.iter().map(|file| format!("{file}: ")).chain([message]).collect());
        }
        let provenance = Arc::new(provenance);
        Decoded { events: events.finish(provenance.clone()), errors: errors.finish(provenance), replaced }
    }
}

/// The frames that are not among `rows` are JSON.
fn decode_csv(bytes: &[u8], frames: &[Frame], rows: &[CsvRows], mut refuse: impl FnMut(u32, &[u8], &str)) -> Builder {
    let names: usize = rows.iter().map(|rows| rows.count as usize * rows.table.size_of_names()).sum();
    // Rows that turn out to be bad need no room, so a wide header must not reserve much.
    let (mut events, mut rows) =
        (Builder::with_room(bytes.len() + names.min(4 * bytes.len()) + 64), rows.iter().peekable());
    for (number, Frame { origin, content }) in frames.iter().enumerate() {
        let record = &bytes[content.clone().unwrap_or_default()];
        match rows.next_if(|rows| rows.frame == number) {
            Some(rows) => rows.table.decode(record, *origin, &mut events, &mut refuse),
            None => events.push_written(*origin, |out| out.extend_from_slice(record)),
        }
    }
    events
}

/// Whether each record is one line, so that all of them can be indexed in place.
fn are_lines(frames: &[Frame], bytes: &[u8]) -> bool {
    let is_object = |frame: &Frame| frame.content.as_ref().is_ok_and(|range| bytes[range.start] == b'{');
    frames.iter().all(is_object)
        && memchr::memchr_iter(b'\n', bytes).count() == frames.len()
        && memchr::memchr(b'\r', bytes).is_none()
}
