//! Reads the framings other than `newline`, in which a message may hold any bytes.

use super::framing::Framing;
use super::terminator::without_nul;
use headgate_data::codec::{Chunk, Decoding, READ_SIZE};

const MAX_DIGITS: usize = 10;

pub(super) struct Frames<'a> {
    framing: Framing,
    decoding: &'a Decoding,
    buffer: Vec<u8>,
    /// What is still to come of a refused message.
    skipping: Rest,
    messages: u64,
    /// With `octet_count`: the last message was a line with no length before it.
    follows_line: bool,
    /// The next message cannot be found.
    is_lost: bool,
}

#[derive(Clone, Copy)]
enum Rest {
    Bytes(usize),
    Line,
}

/// The frame at the start of some input.
enum Frame {
    /// The lengths of its prefix and its message. The message may not have arrived whole.
    Sized {
        prefix: usize,
        length: usize,
    },
    /// A line with no prefix, and its length if its end has arrived.
    Line(Option<usize>),
    /// Too little has arrived to tell.
    Unknown,
    Invalid,
}

fn line_end(bytes: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\n', 0, bytes)
}

impl<'a> Frames<'a> {
    pub fn new(framing: Framing, decoding: &'a Decoding) -> Frames<'a> {
        Frames {
            framing,
            decoding,
            buffer: Vec::new(),
            skipping: Rest::Bytes(0),
            messages: 0,
            follows_line: false,
            is_lost: false,
        }
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub fn unframed(&self) -> &[u8] {
        &self.buffer
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let skipped = match self.skipping {
            Rest::Bytes(count) => {
                self.skipping = Rest::Bytes(count.saturating_sub(bytes.len()));
                count.min(bytes.len())
            }
            Rest::Line => {
                let Some(end) = line_end(bytes) else { return };
                self.skipping = Rest::Bytes(0);
                end
            }
        };
        self.buffer.extend_from_slice(&bytes[skipped..]);
    }

    /// Passes over the unfinished message. Returns an empty chunk that has its position.
    pub fn skip(&mut self) -> Chunk {
        self.skipping = match self.measure(&self.buffer, false) {
            Frame::Sized { prefix, length } => Rest::Bytes(length.saturating_sub(self.buffer.len() - prefix)),
            Frame::Line(_) => {
                self.follows_line = true;
                Rest::Line
            }
            Frame::Unknown | Frame::Invalid => Rest::Bytes(usize::MAX),
        };
        self.buffer = Vec::new();
        let mut chunk = Chunk::default();
        chunk.provenance.lines_before = self.messages;
        self.messages += 1;
        chunk
    }

    fn measure(&self, rest: &[u8], has_ended: bool) -> Frame {
        match self.framing {
            Framing::Length => match rest.first_chunk() {
                Some(&prefix) => Frame::Sized { prefix: 4, length: u32::from_be_bytes(prefix) as usize },
                None => Frame::Unknown,
            },
            Framing::OctetCount => self.measure_syslog(rest, has_ended),
            _ if rest.len() > self.decoding.max_event_size => Frame::Sized { prefix: 0, length: usize::MAX },
            _ if has_ended => Frame::Sized { prefix: 0, length: rest.len() },
            _ => Frame::Unknown,
        }
    }

    /// RFC 6587 tells its two framings apart by the first byte: a digit of the length, or the `<` of the priority.
    fn measure_syslog(&self, rest: &[u8], has_ended: bool) -> Frame {
        let digits = rest.iter().take(MAX_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
        let length = rest[..digits].iter().fold(0, |length, digit| length * 10 + usize::from(digit - b'0'));
        let sized = Frame::Sized { prefix: digits + 1, length };
        let line = || Frame::Line(line_end(rest).or(has_ended.then_some(rest.len())));
        match (&rest[digits..], self.follows_line) {
            ([b'<', ..], _) if digits == 0 => line(),
            ([b' ', ..], false) | ([b' ', b'<', ..], true) if digits > 0 => sized,
            ([], false) => Frame::Unknown,
            (_, false) => Frame::Invalid,
            // A sender without lengths cannot hide the newlines in a message, so a line may start with anything.
            ([] | [b' '], true) if digits > 0 && !has_ended => Frame::Unknown,
            (_, true) => line(),
        }
    }

    /// Whether a byte before a frame can be passed over. Some senders end each counted message as they would a line.
    fn is_padding(&self, byte: u8) -> bool {
        self.framing == Framing::OctetCount
            && (b"\r\n\0".contains(&byte) || (byte.is_ascii_whitespace() && !self.follows_line))
    }

    pub fn cut(&mut self, has_ended: bool) -> Option<Chunk> {
        let limit = self.decoding.max_event_size;
        let codec = self.decoding.codec;
        let mut chunk = Chunk::framed(codec);
        let mut rest = &self.buffer[..];
        let mut count = 0;
        while let Some(&first) = rest.first() {
            if self.is_padding(first) {
                rest = &rest[1..];
                continue;
            }
            let frame = self.measure(rest, has_ended);
            let used = match frame {
                Frame::Sized { prefix, length } if length > limit => {
                    chunk.refuse_oversized(count, &rest[prefix..], limit);
                    self.skipping = Rest::Bytes(length.saturating_sub(rest.len() - prefix));
                    prefix.saturating_add(length).min(rest.len())
                }
                Frame::Sized { prefix, length } if prefix + length <= rest.len() => {
                    chunk.push_message(self.decoding, count, Some(without_nul(codec, &rest[prefix..prefix + length])));
                    prefix + length
                }
                Frame::Line(Some(length)) => {
                    let line = &rest[..length];
                    if length > limit {
                        chunk.refuse_oversized(count, line, limit);
                    } else if !line.trim_ascii().is_empty() {
                        chunk.push_message(self.decoding, count, Some(line.strip_suffix(b"\r").unwrap_or(line)));
                    }
                    length
                }
                Frame::Line(None) if rest.len() > limit => {
                    chunk.refuse_oversized(count, rest, limit);
                    self.skipping = Rest::Line;
                    rest.len()
                }
                Frame::Invalid => {
                    chunk.refuse(count, rest, "expected the message's length and a space; the connection is closed");
                    self.is_lost = true;
                    rest.len()
                }
                _ if has_ended => {
                    chunk.refuse(count, rest, "the input ends in the middle of a message");
                    self.is_lost = true;
                    rest.len()
                }
                _ => break,
            };
            self.follows_line = matches!(frame, Frame::Line(_));
            rest = &rest[used..];
            count += 1;
        }
        self.buffer.drain(..self.buffer.len() - rest.len());
        // A connection must not keep the memory that one large message took.
        if count > 0 && self.buffer.capacity() > READ_SIZE / 2 {
            self.buffer.shrink_to_fit();
        }
        chunk.provenance.lines_before = self.messages;
        self.messages += u64::from(count);
        (count > 0).then_some(chunk)
    }
}
