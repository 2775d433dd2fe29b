//! The records that a framing has found, as bytes.

use std::ops::Range;
use std::sync::Arc;

use super::format::Framing;
use crate::event::{Builder, Form};

const ONLY_ITS_START: &str = "only its start is shown";
pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// This many zero bytes in a row are no text, but space that was never written, as after a power cut.
pub(super) const GAP: &[u8] = &[0; 8];
/// How much of an oversized record its `err` event shows.
const SHOWN_BYTES: usize = 1024;

/// Whether more bytes may come, as far as the reader knows.
#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Open,
    /// Nothing has come for a while, so a record that could be whole is taken to be.
    Quiet,
    Ended,
}

#[derive(Default)]
pub(super) struct Records {
    pub bytes: Vec<u8>,
    /// Each record has a newline after it in `bytes`. Without frames, each line of `bytes` is a record.
    pub frames: Option<Vec<Frame>>,
    /// What could not be framed: its origin, its bytes and the reason.
    pub refused: Vec<(u32, Vec<u8>, String)>,
    /// CSV rows may be added as they are, for whoever decodes the chunk.
    pub takes_rows: bool,
    pub rows: Vec<CsvRows>,
    /// The size of the input, where `bytes` has it in another form.
    pub input_size: Option<usize>,
}

/// A frame that holds several lines of CSV, and no JSON.
pub(super) struct CsvRows {
    pub frame: usize,
    pub count: u32,
    pub table: Arc<dyn RowDecoder>,
}

pub(super) trait RowDecoder: Send + Sync {
    /// The room that the names of the columns add to each row.
    fn size_of_names(&self) -> usize;

    /// Adds an event for each line, or tells `refuse` why not. `origin` is that of the first line.
    fn decode(&self, lines: &[u8], origin: u32, events: &mut Builder, refuse: &mut dyn FnMut(u32, &[u8], &str));
}

pub(super) struct Frame {
    /// The line or message that the record stems from.
    pub origin: u32,
    /// Where the record lies, or what stands for a message that has no content.
    pub content: Result<Range<usize>, Form>,
}

/// Whether an `err` event with this error holds only the start of its record.
pub fn is_oversized_error(error: &str) -> bool {
    error.ends_with(ONLY_ITS_START)
}

impl Records {
    pub fn lines(bytes: Vec<u8>) -> Records {
        Records { bytes, ..Records::default() }
    }

    pub fn framed() -> Records {
        Records { frames: Some(Vec::new()), ..Records::default() }
    }

    /// The memory that the records take.
    pub fn size(&self) -> usize {
        let refused: usize = self.refused.iter().map(|(_, raw, why)| raw.len() + why.len() + 64).sum();
        self.bytes.len() + self.frames.as_deref().map_or(0, size_of_val) + refused
    }

    pub fn byte_count(&self) -> usize {
        let newlines = || self.frames.iter().flatten().filter(|frame| frame.content.is_ok()).count();
        self.input_size.unwrap_or_else(|| self.bytes.len() - newlines())
    }

    pub fn push(&mut self, origin: u32, record: &[u8]) {
        self.push_written(origin, |out| out.extend_from_slice(record));
    }

    pub fn push_written(&mut self, origin: u32, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.frames.get_or_insert_default().push(Frame { origin, content: Ok(start..self.bytes.len()) });
        self.bytes.push(b'\n');
    }

    /// Adds `count` lines, each with its newline.
    pub fn push_rows(&mut self, origin: u32, count: u32, lines: &[u8], table: Arc<dyn RowDecoder>) {
        self.rows.push(CsvRows { frame: self.frames.as_ref().map_or(0, Vec::len), count, table });
        self.push(origin, lines);
    }

    pub fn refuse(&mut self, origin: u32, raw: &[u8], why: impl Into<String>) {
        self.refused.push((origin, raw.to_vec(), why.into()));
    }

    pub fn refuse_oversized(&mut self, origin: u32, raw: &[u8], limit: usize) {
        let shown = &raw[..raw.len().min(SHOWN_BYTES)];
        let whole_characters = std::str::from_utf8(shown).err().filter(|error| error.error_len().is_none());
        let shown = whole_characters.map_or(shown, |error| &shown[..error.valid_up_to()]);
        self.refuse(origin, shown, format!("larger than max_event_size ({limit} bytes); {ONLY_ITS_START}"));
    }

    pub fn push_blank(&mut self, origin: u32, form: Form) {
        self.frames.get_or_insert_default().push(Frame { origin, content: Err(form) });
    }

    /// Adds records that all stem from one message.
    pub fn append(&mut self, origin: u32, other: Records) {
        let frames = other.frames.unwrap_or_else(|| line_frames(&other.bytes, Framing::JsonValues));
        for range in frames.into_iter().filter_map(|frame| frame.content.ok()) {
            self.push(origin, &other.bytes[range]);
        }
        self.refused.extend(other.refused.into_iter().map(|(_, raw, why)| (origin, raw, why)));
    }
}

/// A line without its ending, or `None` for a blank one. Opaque bytes are never trimmed or skipped.
pub(super) fn line_content(line: &[u8], framing: Framing) -> Option<&[u8]> {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    match framing {
        Framing::RawLines => Some(line),
        _ => {
            // Joined files have a byte-order mark in the middle.
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            (!line.trim_ascii().is_empty()).then(|| line.strip_suffix(b"\r").unwrap_or(line))
        }
    }
}

pub(super) fn line_ranges(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', bytes).map(|newline| newline + 1).chain([bytes.len()]);
    ends.map(move |end| std::mem::replace(&mut start, end)..end).filter(|line| !line.is_empty())
}

pub(super) fn line_frames(bytes: &[u8], framing: Framing) -> Vec<Frame> {
    let frame = |(line, origin): (Range<usize>, u32)| {
        let content = line_content(&bytes[line], framing)?;
        let start = content.as_ptr().addr() - bytes.as_ptr().addr();
        Some(Frame { origin, content: Ok(start..start + content.len()) })
    };
    line_ranges(bytes).zip(0..).filter_map(frame).collect()
}
