//! Cuts a byte stream into chunks of whole records, and keeps the position from which reading can resume.

use std::io::{self, Read};

use super::decoding::{Decoding, transcode};
use super::documents::Documents;
use super::layout::{Start, is_object};
use super::position::{FramePosition, Layout};
use crate::codec::chunk::Chunk;
use crate::codec::container::{Joiner, Place};
use crate::codec::csv::Header;
use crate::codec::format::Framing;
use crate::codec::records::{BYTE_ORDER_MARK, GAP, Input, Records, line_content, line_ranges};
use crate::event::{BYTES, InputWarning, WarningKind, time};

pub const READ_SIZE: usize = 512 << 10;
/// Each event of a container repeats its description, so a chunk of short lines can grow a hundredfold.
const MAX_CONTAINER_RECORDS: usize = 2_048;
const MAX_WARNINGS: usize = 8;
const SNIFF_LIMIT: usize = 64 << 10;

pub struct Framer {
    decoding: Decoding,
    position: FramePosition,
    /// The bytes that follow the position.
    buffer: Vec<u8>,
    /// How much of the buffer has had its carriage returns turned into newlines.
    translated: usize,
    /// Turns the bytes of [`Framer::push`] into UTF-8.
    decoder: Option<encoding_rs::Decoder>,
    /// Warnings to attach to the next chunk.
    warnings: Vec<InputWarning>,
    /// Holds the unfinished events of a container's log, whose lines are already before the position.
    joiner: Option<Box<Joiner>>,
    /// Less CSV than this is decoded at once, which costs less than preparing that for a worker.
    pub(in crate::codec) min_deferred_csv: usize,
}

impl Framer {
    pub fn new(decoding: Decoding, position: FramePosition) -> Framer {
        let decoder = decoding.encoding.map(|encoding| encoding.new_decoder());
        let joiner = decoding.container.as_ref().map(|logs| {
            let (timeout, sent_before) = (time::span(logs.multiline_timeout), position.sent_before.unwrap_or_default());
            Box::new(Joiner::new(decoding.multiline.clone(), timeout, decoding.max_event_size, sent_before))
        });
        let (buffer, warnings) = Default::default();
        Framer { decoding, position, buffer, translated: 0, decoder, warnings, joiner, min_deferred_csv: 1 << 10 }
    }

    /// The position from which a new framer gives the records that this one has not given yet.
    pub fn frame_position(&self) -> FramePosition {
        let mut position = self.position.clone();
        if let Some(joiner) = &self.joiner {
            position.sent_before = Some(joiner.sent_before(position.offset));
            if let Some(Place { offset, line }) = joiner.oldest() {
                position = FramePosition { offset, lines: line, skipping: false, ..position };
            }
        }
        position
    }

    pub fn has_partial_record(&self) -> bool {
        !self.buffer.is_empty() || self.joiner.as_ref().is_some_and(|joiner| joiner.oldest().is_some())
    }

    /// Whether a container's log has the first pieces of a line, and not its last.
    pub fn has_unfinished_line(&self) -> bool {
        self.joiner.as_ref().is_some_and(|joiner| joiner.has_unfinished_line())
    }

    /// Takes the unfinished lines of a container's log as they are.
    pub fn cut_unfinished(&mut self) -> Option<Chunk> {
        self.cut_container(Input::Quiet, true)
    }

    /// Bytes that have been read but belong to no whole record yet.
    pub fn pending(&self) -> usize {
        self.buffer.len()
    }

    pub fn unframed(&self) -> &[u8] {
        &self.buffer
    }

    /// Appends bytes in the source's own encoding.
    pub fn push(&mut self, bytes: &[u8]) {
        match &mut self.decoder {
            Some(decoder) => transcode(decoder, bytes, &mut self.buffer),
            None => self.buffer.extend_from_slice(bytes),
        }
    }

    /// Ends a line that the transport has ended, whatever the source's encoding is.
    pub fn push_line_end(&mut self) {
        self.buffer.push(b'\n');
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

    /// Appends what one `read` gives. The reader must be one that `unpack` has made.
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
        if self.joiner.is_some() {
            return self.cut_container(input, input == Input::Ended);
        } else if !self.decoding.codec.framing().has_lines() {
            return self.cut_binary(input);
        }
        let (chunk, warnings) = InputWarning::during(|| self.cut_before_gap(input));
        self.warnings.extend(warnings);
        self.warnings.truncate(MAX_WARNINGS);
        let mut chunk = chunk?;
        chunk.warnings = std::mem::take(&mut self.warnings);
        Some(chunk)
    }

    fn chunk(&self, records: Records, lines_before: u64) -> Chunk {
        let mut chunk = Chunk::new(self.decoding.codec, records);
        chunk.plugin.clone_from(&self.decoding.plugin);
        chunk.provenance.lines_before = lines_before;
        chunk.provenance.from_byte = self.position.from_byte;
        chunk
    }

    /// Each record counts as a line.
    fn cut_binary(&mut self, input: Input) -> Option<Chunk> {
        let (mut records, Framer { decoding, buffer, position, .. }) = (Records::framed(), &mut *self);
        let (framing, lines_before) = (decoding.codec.framing(), position.lines);
        let (used, count) =
            super::binary::cut(framing, buffer, input, decoding.max_event_size, &mut position.unwanted, &mut records);
        buffer.drain(..used);
        position.offset += used as u64;
        position.lines += u64::from(count);
        (used > 0).then(|| self.chunk(records, lines_before))
    }

    /// A gap ends the record before it, and is no part of the one after it.
    fn cut_before_gap(&mut self, input: Input) -> Option<Chunk> {
        let before = self.position.offset;
        let chunk = match self.find_gap() {
            None => self.cut_records(input),
            Some(0) => {
                let zeros = self.buffer.iter().take_while(|&&byte| byte == 0).count();
                // Enough zeros stay to show that the gap goes on into the next read.
                let may_go_on = zeros == self.buffer.len() && input != Input::Ended;
                self.position.skipping = false;
                self.consume(if may_go_on { zeros - GAP.len() } else { zeros });
                None
            }
            Some(start) => {
                let rest = self.buffer.split_off(start);
                let rest_translated = self.translated.saturating_sub(start);
                self.translated -= rest_translated;
                let chunk = self.cut_records(Input::Ended);
                self.consume(self.buffer.len());
                (self.buffer, self.translated) = (rest, rest_translated);
                chunk
            }
        };
        chunk.or_else(|| (self.position.offset > before).then(Chunk::default))
    }

    fn find_gap(&self) -> Option<usize> {
        let may_have_gap = match (&self.position.layout, self.decoding.codec.framing()) {
            (Layout::Documents(_), _) | (_, Framing::RawLines) => false,
            // A JSON line with a gap inside is split when it fails to parse, which spares all others this search.
            (Layout::Lines, Framing::JsonValues) => self.buffer.starts_with(GAP) || self.buffer.ends_with(GAP),
            _ => true,
        };
        may_have_gap.then(|| memchr::memmem::find(&self.buffer, GAP))?
    }

    fn cut_records(&mut self, input: Input) -> Option<Chunk> {
        let before = self.position.offset;
        if self.position.layout == Layout::Unknown {
            self.sniff(input)?;
        }
        self.translate_returns();
        self.skip_unwanted();
        let lines_before = self.position.lines;
        let limit = self.decoding.max_event_size;
        let ended = input == Input::Ended;
        let whole = self.whole_lines(input);
        self.warn_of_undecodable_text(whole);
        let mut records = Records::framed();
        let used = match &mut self.position.layout {
            Layout::Documents(documents) => documents.cut(&self.buffer, ended, limit, &mut records),
            Layout::Csv(header) => {
                records.takes_rows = whole >= self.min_deferred_csv;
                records.bytes = BYTES.take(whole + whole / 4);
                let used = header.cut(&self.buffer[..whole], input, limit, &mut records);
                *records.input_size.insert(used)
            }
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
        let chunk = self.chunk(records, lines_before);
        (self.position.offset > before || chunk.size() > 0).then_some(chunk)
    }

    fn skip_unwanted(&mut self) {
        if self.position.skipping {
            let newline = memchr::memchr(b'\n', &self.buffer);
            self.position.skipping = newline.is_none();
            self.consume(newline.map_or(self.buffer.len(), |newline| newline + 1));
        }
    }

    fn cut_container(&mut self, input: Input, ends_lines: bool) -> Option<Chunk> {
        let before = self.position.offset;
        self.skip_unwanted();
        let whole = self.whole_lines(input);
        let joiner = self.joiner.as_mut()?;
        let place = |used: usize, count: u64| Place {
            offset: self.position.offset + used as u64,
            line: self.position.lines + count,
        };
        let (mut used, mut count) = (0, 0);
        joiner.begin(self.position.lines);
        for line in line_ranges(&self.buffer[..whole]) {
            if joiner.count() >= MAX_CONTAINER_RECORDS {
                break;
            }
            joiner.add(&self.buffer[line.clone()], place(used, count));
            (used, count) = (line.end, count + 1);
        }
        if used == whole {
            if self.buffer.len() - whole > self.decoding.max_event_size + 1 {
                joiner.refuse_oversized(&self.buffer[whole..], place(used, count));
                self.position.skipping = true;
                used = self.buffer.len();
            }
            if ends_lines {
                joiner.finish_all();
            } else if input == Input::Quiet {
                joiner.finish_events();
            }
        }
        let (records, lines_before) = joiner.take();
        self.consume(used);
        let chunk = self.chunk(records, lines_before);
        (self.position.offset > before || chunk.size() > 0).then_some(chunk)
    }

    /// The length of the lines that are whole. A quiet input's last JSON object needs no line end to be so.
    fn whole_lines(&self, input: Input) -> usize {
        let ended_lines = memchr::memrchr(b'\n', &self.buffer).map_or(0, |at| at + 1);
        let is_json = self.decoding.codec.framing() == Framing::JsonValues;
        match input {
            Input::Ended => self.buffer.len(),
            Input::Quiet if is_json && self.decoding.multiline.is_none() && is_object(&self.buffer[ended_lines..]) => {
                self.buffer.len()
            }
            Input::Quiet | Input::Open => ended_lines,
        }
    }

    fn warn_of_undecodable_text(&self, length: usize) {
        if let Some(encoding) = self.decoding.encoding
            && memchr::memmem::find(&self.buffer[..length], "\u{fffd}".as_bytes()).is_some()
        {
            WarningKind::Encoding.raise(|| {
                format!(
                    "the input is not all {}, so invalid bytes are replaced with \
                    `\u{fffd}`",
                    encoding.name()
                )
            });
        }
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
        // A writer that does not append leaves a hole where its file was truncated, which may be shorter than a gap.
        self.consume(self.buffer.iter().take_while(|&&byte| byte == 0).count());
        let mark = if self.buffer.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        let text = self.buffer[mark..].trim_ascii_start();
        let start = Start { text, input, is_at_limit: self.buffer.len() > SNIFF_LIMIT };
        let (documents, returns) = if framing == Framing::JsonValues {
            let documents = start.is_json_document()?;
            // Between brackets a carriage return is white space anyway.
            (documents, !documents && start.ends_in_lone_return() == Some(true))
        } else {
            (false, start.ends_in_lone_return()?)
        };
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
        if !self.position.returns {
            return;
        }
        let new = &mut self.buffer[self.translated..];
        // In a log that has newlines, a carriage return belongs to its line, as in a progress bar.
        if self.decoding.codec.framing() == Framing::TextLines && new.contains(&b'\n') {
            self.position.returns = false;
            return;
        }
        for byte in new.iter_mut().filter(|byte| **byte == b'\r') {
            *byte = b'\n';
        }
        self.translated = self.buffer.len();
    }

    fn pass(&mut self, length: usize) {
        self.translated = self.translated.saturating_sub(length);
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
