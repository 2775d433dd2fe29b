//! Cuts a byte stream into chunks of whole records, and keeps the position from which reading can resume.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use super::decoding::Decoding;
use super::documents::Documents;
use crate::codec::chunk::Chunk;
use crate::codec::csv::Header;
use crate::codec::format::Framing;
use crate::codec::records::{BYTE_ORDER_MARK, Input, Records, line_content, line_ranges};
use crate::event::{BYTES, InputWarning};

pub const READ_SIZE: usize = 512 << 10;
const MAX_WARNINGS: usize = 8;
const SNIFF_LIMIT: usize = 64 << 10;

/// A position between two records. Sources store it, so its serde form is part of the store's format.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct FramePosition {
    /// The number of bytes before this position, after unpacking.
    pub offset: u64,
    lines: u64,
    from_byte: u64,
    layout: Layout,
    /// Lines end in a lone carriage return.
    returns: bool,
    /// The rest of this line belongs to a record that is not wanted.
    skipping: bool,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
enum Layout {
    #[default]
    Unknown,
    Lines,
    Documents(Documents),
    Csv(Header),
}

impl FramePosition {
    /// Jumps to `offset`, keeping what the start of the input has shown about its layout.
    pub fn jump(self, offset: u64, inside_line: bool) -> FramePosition {
        let layout = if matches!(self.layout, Layout::Documents(_)) {
            Layout::Documents(Documents::default())
        } else {
            self.layout
        };
        FramePosition { offset, lines: 0, from_byte: offset, layout, skipping: inside_line, ..self }
    }
}

pub struct Framer {
    decoding: Decoding,
    position: FramePosition,
    /// The bytes that follow the position.
    buffer: Vec<u8>,
    /// Warnings to attach to the next chunk.
    warnings: Vec<InputWarning>,
}

impl Framer {
    pub fn new(decoding: Decoding, position: FramePosition) -> Framer {
        Framer { decoding, position, buffer: Vec::new(), warnings: Vec::new() }
    }

    pub fn frame_position(&self) -> &FramePosition {
        &self.position
    }

    /// Bytes that have been read but belong to no whole record yet.
    pub fn pending(&self) -> usize {
        self.buffer.len()
    }

    pub fn unframed(&self) -> &[u8] {
        &self.buffer
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The buffer, with spare capacity for one read to append to.
    pub fn space(&mut self) -> &mut Vec<u8> {
        if self.buffer.len() >= READ_SIZE / 2 {
            self.buffer.reserve(READ_SIZE);
        } else if self.buffer.capacity() < READ_SIZE {
            let partial = std::mem::replace(&mut self.buffer, BYTES.take_bounded(READ_SIZE));
            self.buffer.extend_from_slice(&partial);
        }
        &mut self.buffer
    }

    /// Appends what one `read` gives.
    pub fn fill(&mut self, reader: &mut dyn Read) -> io::Result<usize> {
        let buffer = self.space();
        let start = buffer.len();
        buffer.resize(start + READ_SIZE / 2, 0);
        let read = loop {
            match reader.read(&mut buffer[start..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read,
            }
        };
        buffer.truncate(start + read.as_ref().map_or(0, |&read| read));
        read
    }

    /// Returns the read buffer to the pool, so that a thousand idle files do not keep a thousand buffers.
    pub fn rest(&mut self) {
        if self.buffer.len() < READ_SIZE / 2 {
            let partial = self.buffer.clone();
            BYTES.give(std::mem::replace(&mut self.buffer, partial));
        }
    }

    /// Takes the whole records in the buffer, or returns `None` if the position cannot advance. Call this until it
    /// returns `None`.
    pub fn cut(&mut self, input: Input) -> Option<Chunk> {
        let (chunk, warnings) = InputWarning::during(|| self.cut_records(input));
        self.warnings.extend(warnings);
        self.warnings.truncate(MAX_WARNINGS);
        let mut chunk = chunk?;
        chunk.warnings = std::mem::take(&mut self.warnings);
        Some(chunk)
    }

    fn cut_records(&mut self, input: Input) -> Option<Chunk> {
        let before = self.position.offset;
        if self.position.layout == Layout::Unknown {
            self.sniff(input)?;
        }
        self.translate_returns();
        if self.position.skipping {
            let newline = memchr::memchr(b'\n', &self.buffer);
            self.position.skipping = newline.is_none();
            self.consume(newline.map_or(self.buffer.len(), |newline| newline + 1));
        }
        let lines_before = self.position.lines;
        let limit = self.decoding.max_event_size;
        let ended = input == Input::Ended;
        let whole = if ended { self.buffer.len() } else { memchr::memrchr(b'\n', &self.buffer).map_or(0, |at| at + 1) };
        let mut records = Records::framed();
        let used = match &mut self.position.layout {
            Layout::Documents(documents) => documents.cut(&self.buffer, ended, limit, &mut records),
            Layout::Csv(header) => header.cut(&self.buffer[..whole], input, limit, &mut records),
            _ if whole == 0 => 0,
            _ if self.decoding.multiline.is_some() || whole > limit => {
                self.cut_line_by_line(whole, input, &mut records)
            }
            _ => {
                records = Records::lines(self.take_lines(whole));
                0
            }
        };
        self.consume(used);
        let unfinished_line = memchr::memrchr(b'\n', &self.buffer).is_none() && self.buffer.len() > limit + 1;
        if unfinished_line && !matches!(self.position.layout, Layout::Documents(_)) {
            records.refuse_oversized((self.position.lines - lines_before) as u32, &self.buffer, limit);
            self.position.skipping = true;
            self.consume(self.buffer.len());
        }
        let mut chunk = Chunk::new(self.decoding.codec, records);
        chunk.provenance.lines_before = lines_before;
        chunk.provenance.from_byte = self.position.from_byte;
        (self.position.offset > before || chunk.size() > 0).then_some(chunk)
    }

    /// Sends the unfinished record to `err`, if there is one, for input that was broken off and did not end.
    pub fn break_off(&self) -> Option<Chunk> {
        (!self.buffer.trim_ascii().is_empty())
            .then(|| self.refusal("the input was broken off in the middle of a record".into()))
    }

    /// A chunk that sends only an error to `err`, with the bytes after the position.
    pub fn refusal(&self, why: String) -> Chunk {
        let mut chunk = Chunk::default();
        chunk.refuse(0, &self.buffer, why);
        chunk.provenance.lines_before = self.position.lines;
        chunk.provenance.from_byte = self.position.from_byte;
        chunk
    }

    /// Decides the layout from the start of the input, or gives `None` until enough has come.
    fn sniff(&mut self, input: Input) -> Option<()> {
        let framing = self.decoding.codec.framing();
        if !framing.is_text() {
            self.position.layout = Layout::Lines;
            return Some(());
        }
        // A writer that does not append leaves a hole where its file was truncated.
        self.consume(self.buffer.iter().take_while(|&&byte| byte == 0).count());
        let mark = if self.buffer.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let text = self.buffer[mark..].trim_ascii_start();
        let must_decide = (input == Input::Ended && !text.is_empty()) || self.buffer.len() > SNIFF_LIMIT;
        let (first_line, rest) = text.split_at(memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()));
        // Only the first line's end counts, since how much has been read after it depends on timing.
        let after_returns = rest.iter().find(|&&byte| byte != b'\r');
        let opens_array = framing == Framing::JsonValues && text.starts_with(b"[");
        if !(after_returns.is_some() || opens_array || must_decide) {
            return None;
        }
        // An array is known before its first line has ended. In JSON a carriage return is white space anyway.
        let returns = !opens_array && after_returns.is_some_and(|&byte| byte != b'\n');
        let documents = opens_array || (framing == Framing::JsonValues && first_line.trim_ascii() == b"{");
        super::foreign::warn_of_foreign_format(&self.buffer[mark..], framing);
        self.consume(mark);
        self.position.returns = returns;
        self.position.layout = match framing {
            Framing::CsvRows => {
                Layout::Csv(Header::new(self.decoding.delimiter, self.decoding.columns.clone(), self.decoding.quoting))
            }
            _ if documents && self.decoding.multiline.is_none() => Layout::Documents(Documents::default()),
            _ => Layout::Lines,
        };
        Some(())
    }

    fn translate_returns(&mut self) {
        if self.position.returns {
            for byte in self.buffer.iter_mut().filter(|byte| **byte == b'\r') {
                *byte = b'\n';
            }
        }
    }

    fn pass(&mut self, length: usize) {
        self.position.offset += length as u64;
        self.position.lines += memchr::memchr_iter(b'\n', &self.buffer[..length]).count() as u64;
    }

    fn consume(&mut self, length: usize) {
        self.pass(length);
        self.buffer.drain(..length);
    }

    /// Hands over the buffer itself unless the lines are a small part of it.
    fn take_lines(&mut self, length: usize) -> Vec<u8> {
        self.pass(length);
        if length < self.buffer.capacity() / 4 {
            return self.buffer.drain(..length).collect();
        }
        let partial = self.buffer.split_off(length);
        std::mem::replace(&mut self.buffer, partial)
    }

    /// Joins continuation lines and checks each record's size. Returns the bytes used.
    fn cut_line_by_line(&self, whole: usize, input: Input, records: &mut Records) -> usize {
        let Decoding { codec, multiline, max_event_size: limit, .. } = &self.decoding;
        let framing = codec.framing();
        let mut push = |origin, record: &[u8]| match line_content(record, framing) {
            Some(record) if record.len() > *limit => records.refuse_oversized(origin, record, *limit),
            Some(record) if framing == Framing::TextLines && record.contains(&b'\r') => {
                let lines: Vec<_> =
                    record.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect();
                records.push(origin, &lines.join(&b'\n'));
            }
            Some(record) => records.push(origin, record),
            None => {}
        };
        let mut start = 0;
        let mut end = 0;
        let mut origin = 0;
        for (line, number) in line_ranges(&self.buffer[..whole]).zip(0..) {
            let content = line_content(&self.buffer[line.clone()], framing);
            let opens = multiline.as_ref().is_none_or(|first| content.is_some_and(|content| first.is_match(content)));
            // A group that outgrows the limit is split there, which loses nothing.
            if opens || start == end || line.end - start > *limit {
                if end > start {
                    push(origin, &self.buffer[start..end]);
                }
                start = line.start;
                end = line.start;
                origin = number;
            }
            if content.is_some() {
                end = line.end;
            }
        }
        let may_continue = multiline.is_some() && input == Input::Open && self.buffer.len() - start <= *limit;
        if may_continue {
            return start;
        }
        if end > start {
            push(origin, &self.buffer[start..end]);
        }
        whole
    }
}
