//! Joins the pieces of each stream into lines, and lines into multiline events.
//!
//! One stream may have an unfinished event while the other goes on. So a restart resumes at the oldest unfinished event,
//! and knows for each stream up to which offset it has been sent.

use std::time::Duration;

use regex::bytes::Regex;

use super::piece::Piece;
use crate::codec::records::{BYTE_ORDER_MARK, GAP, Records};
use crate::event::time::{self, Micros};

/// How long the pieces of a line wait for its end. A container that dies in the middle of a line never writes one.
pub const UNFINISHED_LINE_TIMEOUT: Duration = Duration::from_secs(30);

/// In the list of offsets, the lines that went to `err` count as a third stream.
const REFUSED: usize = 2;

/// Where a line of the file starts.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(in crate::codec) struct Place {
    pub offset: u64,
    /// The number of lines before it.
    pub line: u64,
}

/// Text that more may be added to.
struct Unfinished {
    start: Place,
    /// The time of its first piece.
    time: String,
    last_piece_at: Micros,
    text: Vec<u8>,
}

#[derive(Default)]
struct Stream {
    /// The whole lines of a multiline event.
    event: Option<Unfinished>,
    line: Option<Unfinished>,
}

pub(in crate::codec) struct Joiner {
    first_line: Option<Regex>,
    multiline_timeout: Micros,
    max_size: usize,
    streams: [Stream; 2],
    /// For each stream, an earlier run has sent everything before this offset.
    sent_before: [u64; 3],
    /// The records so far. Their origins count lines from `lines_before`.
    records: Records,
    lines_before: u64,
    count: usize,
}

impl Joiner {
    pub fn new(first_line: Option<Regex>, multiline_timeout: Micros, max_size: usize, sent_before: [u64; 3]) -> Joiner {
        let (streams, records) = (Default::default(), Records::framed());
        Joiner { first_line, multiline_timeout, max_size, streams, sent_before, records, lines_before: 0, count: 0 }
    }

    fn start_of(stream: &Stream) -> Option<Place> {
        stream.event.as_ref().or(stream.line.as_ref()).map(|unfinished| unfinished.start)
    }

    /// Where the oldest unfinished event starts.
    pub fn oldest(&self) -> Option<Place> {
        self.streams.iter().filter_map(Joiner::start_of).min()
    }

    pub fn has_unfinished_line(&self) -> bool {
        self.streams.iter().any(|stream| stream.line.is_some())
    }

    /// For each stream, the offset before which it has been sent, given that all lines before `offset` were added.
    pub fn sent_before(&self, offset: u64) -> [u64; 3] {
        std::array::from_fn(|stream| {
            let start = self.streams.get(stream).and_then(Joiner::start_of);
            start.map_or(offset, |start| start.offset).max(self.sent_before[stream])
        })
    }

    /// Starts the records of a chunk, whose next line has this many lines before it.
    pub fn begin(&mut self, line: u64) {
        self.lines_before = self.oldest().map_or(line, |oldest| oldest.line);
        self.count = 0;
    }

    /// How many records there have been since [`Self::begin`].
    pub fn count(&self) -> usize {
        self.count
    }

    /// Takes the records, with the number of lines before their origin 0.
    pub fn take(&mut self) -> (Records, u64) {
        (std::mem::replace(&mut self.records, Records::framed()), self.lines_before)
    }

    fn origin(&self, place: Place) -> u32 {
        u32::try_from(place.line - self.lines_before).map_or(u32::MAX, |origin| origin.min(u32::MAX >> 1))
    }

    pub fn refuse_oversized(&mut self, line: &[u8], place: Place) {
        if place.offset >= self.sent_before[REFUSED] {
            self.records.refuse_oversized(self.origin(place), line, self.max_size);
        }
    }

    /// Adds one line of the file.
    pub fn add(&mut self, line: &[u8], place: Place) {
        // A power cut can leave zeros where lines were never written.
        let line = without_leading_zeros(line);
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        // The zeros may also follow a torn line, and the first line after the reboot then follows them.
        if memchr::memchr(0, line).is_some()
            && let Some((torn, rest)) = memchr::memmem::find(line, GAP).map(|gap| line.split_at(gap))
            && let next = without_leading_zeros(rest)
            && Piece::parse(next).is_ok()
        {
            self.add_whole(torn, place);
            return self.add_whole(next, place);
        }
        self.add_whole(line, place);
    }

    fn add_whole(&mut self, line: &[u8], place: Place) {
        if line.len() > self.max_size {
            return self.refuse_oversized(line, place);
        }
        // Only a whole line can end in the carriage return of a terminal, but a file may have been saved with them.
        let parsed = Piece::parse(line).or_else(|why| Piece::parse(line.trim_ascii_end()).map_err(|_| why));
        match parsed {
            Ok(piece) => {
                self.finish_older_than(piece.micros);
                if place.offset >= self.sent_before[piece.stream] {
                    self.add_piece(&piece, place);
                }
            }
            Err(_) if place.offset < self.sent_before[REFUSED] || line.trim_ascii().is_empty() => {}
            Err(why) => {
                self.count += 1;
                self.records.refuse(self.origin(place), line, why);
            }
        }
    }

    /// Applies the timeouts by the log's own times, since a file whose other stream is busy is never quiet.
    #[inline]
    fn finish_older_than(&mut self, now: Micros) {
        let is_over = |unfinished: &Option<Unfinished>, timeout: Micros| {
            unfinished.as_ref().is_some_and(|it| now.saturating_sub(it.last_piece_at) > timeout)
        };
        for stream in 0..self.streams.len() {
            if is_over(&self.streams[stream].line, time::span(UNFINISHED_LINE_TIMEOUT)) {
                self.finish_line(stream);
            }
            if self.streams[stream].line.is_none() && is_over(&self.streams[stream].event, self.multiline_timeout) {
                self.finish_event(stream);
            }
        }
    }

    fn add_piece(&mut self, piece: &Piece, place: Place) {
        let stream = piece.stream;
        // A line that outgrows the limit is split there, which loses nothing.
        if self.streams[stream].line.as_ref().is_some_and(|line| line.text.len() + piece.text.len() > self.max_size) {
            self.finish_line(stream);
        }
        if piece.is_last && self.streams[stream].line.is_none() {
            return self.add_line(stream, place, (piece.time, piece.micros), &piece.text);
        }
        let new = || Unfinished { start: place, time: piece.time.into(), last_piece_at: 0, text: Vec::new() };
        let line = self.streams[stream].line.get_or_insert_with(new);
        line.text.extend_from_slice(&piece.text);
        line.last_piece_at = piece.micros;
        if piece.is_last {
            self.finish_line(stream);
        }
    }

    fn finish_line(&mut self, stream: usize) {
        if let Some(line) = self.streams[stream].line.take() {
            self.add_line(stream, line.start, (&line.time, line.last_piece_at), &line.text);
        }
    }

    fn add_line(&mut self, stream: usize, start: Place, (time, last_piece_at): (&str, Micros), text: &[u8]) {
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        let Some(first_line) = &self.first_line else { return self.write(stream, start, time, text) };
        match &mut self.streams[stream].event {
            Some(event) if event.text.len() + text.len() < self.max_size && !first_line.is_match(text) => {
                event.text.push(b'\n');
                event.text.extend_from_slice(text);
                event.last_piece_at = last_piece_at;
            }
            _ => {
                self.finish_event(stream);
                self.streams[stream].event =
                    Some(Unfinished { start, time: time.into(), last_piece_at, text: text.into() });
            }
        }
    }

    fn finish_event(&mut self, stream: usize) {
        if let Some(event) = self.streams[stream].event.take() {
            self.write(stream, event.start, &event.time, &event.text);
        }
    }

    /// Writes the multiline events that no unfinished line could continue.
    pub fn finish_events(&mut self) {
        for stream in self.oldest_first() {
            if self.streams[stream].line.is_none() {
                self.finish_event(stream);
            }
        }
    }

    pub fn finish_all(&mut self) {
        for stream in self.oldest_first() {
            self.finish_line(stream);
            self.finish_event(stream);
        }
    }

    fn oldest_first(&self) -> [usize; 2] {
        if Joiner::start_of(&self.streams[0]) <= Joiner::start_of(&self.streams[1]) { [0, 1] } else { [1, 0] }
    }

    /// A record is the stream's index, the length of the time, the time, and the message.
    fn write(&mut self, stream: usize, start: Place, time: &str, message: &[u8]) {
        self.count += 1;
        self.records.push_written(self.origin(start), |out| {
            out.extend_from_slice(&[stream as u8, time.len() as u8]);
            out.extend_from_slice(time.as_bytes());
            out.extend_from_slice(message);
        });
    }
}

fn without_leading_zeros(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|&&byte| byte == 0).count()..]
}

/// The time, the stream and the message of a record.
pub(super) fn split_record(record: &[u8]) -> (&str, usize, &[u8]) {
    let (time, message) = record[2..].split_at(usize::from(record[1]));
    (str::from_utf8(time).unwrap_or_default(), usize::from(record[0]), message)
}
