//! Whole records that a source has read but nobody has decoded yet.

use std::ops::Range;
use std::sync::Arc;

use super::{Codec, Decoding, Framer, Input};
use crate::event::{BYTES, Batch, Builder, Form, InputWarning, Provenance, WarningKind, json, write_undecoded};

/// How much of an oversized record its `err` event shows.
const SHOWN_BYTES: usize = 1024;

#[derive(Default)]
pub struct Chunk {
    /// CSV has already become JSON here.
    codec: Codec,
    bytes: Vec<u8>,
    /// Each has a newline after it. Without these, each line of `bytes` is a record.
    frames: Option<Vec<Frame>>,
    refused: Vec<(u32, Vec<u8>, String)>,
    pub(super) warnings: Vec<InputWarning>,
    pub provenance: Provenance,
}

struct Frame {
    origin: u32,
    content: Result<Range<usize>, Form>,
}

pub struct Decoded {
    pub events: Batch,
    pub errors: Batch,
    /// Invalid UTF-8 sequences that the `text` codec replaced.
    pub replaced: u64,
}

impl Chunk {
    pub fn lines(codec: Codec, bytes: Vec<u8>) -> Chunk {
        Chunk { codec, bytes, ..Chunk::default() }
    }

    pub fn framed(codec: Codec) -> Chunk {
        Chunk { codec, frames: Some(Vec::new()), ..Chunk::default() }
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        let refused: usize = self.refused.iter().map(|(_, raw, why)| raw.len() + why.len() + 64).sum();
        self.bytes.len() + self.frames.as_deref().map_or(0, size_of_val) + refused
    }

    pub fn byte_count(&self) -> usize {
        self.bytes.len() - self.frames.iter().flatten().filter(|frame| frame.content.is_ok()).count()
    }

    pub(super) fn push(&mut self, origin: u32, record: &[u8]) {
        self.push_written(origin, |out| out.extend_from_slice(record));
    }

    pub(super) fn push_written(&mut self, origin: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.frames.get_or_insert_default().push(Frame { origin, content: Ok(start..self.bytes.len()) });
        self.bytes.push(b'\n');
    }

    pub fn refuse(&mut self, origin: u32, raw: &[u8], why: impl Into<String>) {
        self.refused.push((origin, raw.to_vec(), why.into()));
    }

    pub fn refuse_oversized(&mut self, origin: u32, raw: &[u8], limit: usize) {
        let shown = &raw[..raw.len().min(SHOWN_BYTES)];
        let whole_characters = std::str::from_utf8(shown).err().filter(|error| error.error_len().is_none());
        let shown = whole_characters.map_or(shown, |error| &shown[..error.valid_up_to()]);
        self.refuse(origin, shown, format!("larger than max_event_size ({limit} bytes); only its start is shown"));
    }

    /// Adds a message that its transport has framed. `None` is a message with no value at all.
    pub fn push_message(&mut self, decoding: &Decoding, origin: u32, message: Option<&[u8]>) {
        let unmarked = |message| <[u8]>::strip_prefix(message, super::framer::BYTE_ORDER_MARK).unwrap_or(message);
        let blank = match (decoding.codec, if decoding.codec == Codec::Json { message.map(unmarked) } else { message })
        {
            (_, None) => Form::Tombstone,
            (Codec::Json | Codec::Csv, Some(b"")) => Form::Empty,
            (Codec::Json, Some(message)) if message.trim_ascii() == b"null" => Form::Null,
            (_, Some(message)) if message.len() > decoding.max_event_size => {
                return self.refuse_oversized(origin, message, decoding.max_event_size);
            }
            (Codec::Json, Some(message)) if !message.trim_ascii_start().starts_with(b"[") => {
                return self.push(origin, message);
            }
            (Codec::Json | Codec::Csv, Some(message)) => return self.push_stream(decoding, origin, message),
            (Codec::Text | Codec::Bytes, Some(message)) => return self.push(origin, message),
        };
        self.frames.get_or_insert_default().push(Frame { origin, content: Err(blank) });
    }

    /// Adds a message that holds several records: a JSON array, or CSV.
    fn push_stream(&mut self, decoding: &Decoding, origin: u32, message: &[u8]) {
        let mut framer = Framer::new(decoding.clone(), Default::default());
        framer.push(message);
        while let Some(inner) = framer.cut(Input::Ended) {
            for range in inner.frames.into_iter().flatten().filter_map(|frame| frame.content.ok()) {
                self.push(origin, &inner.bytes[range]);
            }
            if self.warnings.is_empty() {
                self.warnings = inner.warnings;
            }
            self.refused.extend(inner.refused.into_iter().map(|(_, raw, why)| (origin, raw, why)));
        }
    }

    pub fn decode(self, node: &str) -> Decoded {
        let Chunk { codec, bytes, frames, refused, mut warnings, provenance } = self;
        let (mut errors, mut replaced) = (Builder::default(), 0);
        let mut refuse =
            |origin, raw: &[u8], why: &str| write_undecoded(&mut errors, node, &provenance, origin, raw, why);
        refused.iter().for_each(|(origin, raw, why)| refuse(*origin, raw, why));
        let events = if frames.is_none() && codec == Codec::Json {
            Builder::from_lines(bytes, |line, raw, flaw| refuse(line, raw, &flaw.to_string()))
        } else if let Some(frames) = frames.as_ref().filter(|frames| are_json_lines(codec, frames, &bytes)) {
            let origin = |line: u32| frames[line as usize].origin;
            let events = Builder::from_lines(bytes, |line, raw, flaw| refuse(origin(line), raw, &flaw.to_string()));
            events.with_origins(origin)
        } else {
            let mut events = Builder::with_room(bytes.len() + bytes.len() / 4);
            for Frame { origin, content } in frames.unwrap_or_else(|| line_frames(&bytes, codec)) {
                match (content.map(|range| &bytes[range]), codec) {
                    (Err(form), _) => events.push_blank(form, origin),
                    (Ok(record), Codec::Bytes) => events.push_opaque(record, origin),
                    (Ok(record), Codec::Text) => replaced += push_text(&mut events, record, origin),
                    (Ok(record), Codec::Json | Codec::Csv) => {
                        events
                            .push_json(record, origin)
                            .unwrap_or_else(|flaw| refuse(origin, record, &flaw.to_string()));
                    }
                }
            }
            BYTES.give(bytes);
            events
        };
        if replaced > 0 {
            let message =
                "the input is not all UTF-8, and what is not becomes `\u{fffd}`; `codec: bytes` keeps it".into();
            warnings.push(InputWarning { topic: WarningKind::Encoding, message });
        }
        for InputWarning { topic, message } in warnings {
            topic.raise(|| provenance.file.iter().map(|file| format!("{file}: ")).chain([message]).collect());
        }
        let provenance = Arc::new(provenance);
        Decoded { events: events.finish(provenance.clone()), errors: errors.finish(provenance), replaced }
    }
}

/// Whether each record is one line, so that all can be indexed where they lie.
fn are_json_lines(codec: Codec, frames: &[Frame], bytes: &[u8]) -> bool {
    let is_object = |frame: &Frame| frame.content.as_ref().is_ok_and(|range| bytes[range.start] == b'{');
    matches!(codec, Codec::Json | Codec::Csv)
        && frames.iter().all(is_object)
        && memchr::memchr_iter(b'\n', bytes).count() == frames.len()
        && memchr::memchr(b'\r', bytes).is_none()
}

/// A line without its ending, or `None` for a blank one. Opaque bytes are never trimmed or skipped.
pub(super) fn line_content(line: &[u8], codec: Codec) -> Option<&[u8]> {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    match codec {
        Codec::Bytes => Some(line),
        _ if line.trim_ascii().is_empty() => None,
        _ => Some(line.strip_suffix(b"\r").unwrap_or(line)),
    }
}

pub(super) fn line_ranges(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', bytes).map(|newline| newline + 1).chain([bytes.len()]);
    ends.map(move |end| std::mem::replace(&mut start, end)..end).filter(|line| !line.is_empty())
}

fn line_frames(bytes: &[u8], codec: Codec) -> Vec<Frame> {
    let frame = |(line, origin): (Range<usize>, u32)| {
        let length = line_content(&bytes[line.clone()], codec)?.len();
        Some(Frame { origin, content: Ok(line.start..line.start + length) })
    };
    line_ranges(bytes).zip(0..).filter_map(frame).collect()
}

/// Returns how many invalid sequences it replaced.
fn push_text(events: &mut Builder, line: &[u8], origin: u32) -> u64 {
    let valid = simdutf8::basic::from_utf8(line).ok();
    events.push_written(origin, |out| {
        out.extend_from_slice(b"{\"message\":");
        json::write_string(out, &valid.map_or_else(|| String::from_utf8_lossy(line), Into::into));
        out.push(b'}');
    });
    valid.map_or_else(|| line.utf8_chunks().filter(|part| !part.invalid().is_empty()).count() as u64, |_| 0)
}
