//! Where one message ends and the next begins.

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::codec::{Chunk, Decoding, Encoder, Framer, Input};
use headgate_data::event::Event;

const MAX_DIGITS: usize = 10;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Framing {
    /// Each line.
    #[default]
    Newline,
    /// Each datagram, or all that a connection carries.
    Message,
    /// After its length, as four bytes with the highest first.
    Length,
    /// After its length in digits and a space, as in syslog over TCP.
    OctetCount,
}

impl Framing {
    /// Appends an event with its frame, or nothing on an error.
    pub fn write(self, encoder: &mut Encoder, event: Event, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        if self == Framing::Newline {
            encoder.record(event, out)?;
            out.push(b'\n');
        } else {
            encoder.message(event, out)?;
        }
        let length = out.len() - start;
        let mut digits = itoa::Buffer::new();
        match self {
            Framing::Length => drop(out.splice(start..start, (length as u32).to_be_bytes())),
            Framing::OctetCount => drop(out.splice(start..start, digits.format(length).bytes().chain(*b" "))),
            Framing::Newline | Framing::Message => {}
        }
        Ok(())
    }
}

/// Cuts what one peer sends into chunks.
pub(super) enum Deframer<'a> {
    Lines(Box<Framer>),
    Frames(Frames<'a>),
}

pub(super) struct Frames<'a> {
    framing: Framing,
    decoding: &'a Decoding,
    buffer: Vec<u8>,
    /// Bytes of a refused message that are still to come.
    skipping: usize,
    messages: u64,
    /// The next message cannot be found.
    is_lost: bool,
}

impl<'a> Deframer<'a> {
    pub fn new(framing: Framing, decoding: &'a Decoding) -> Deframer<'a> {
        match framing {
            Framing::Newline => Deframer::Lines(Box::new(Framer::new(decoding.clone(), Default::default()))),
            _ => Deframer::Frames(Frames {
                framing,
                decoding,
                buffer: Vec::new(),
                skipping: 0,
                messages: 0,
                is_lost: false,
            }),
        }
    }

    pub fn is_lost(&self) -> bool {
        matches!(self, Deframer::Frames(frames) if frames.is_lost)
    }

    /// Refuses an unfinished message when the connection has broken or the source is stopping.
    pub fn break_off(&mut self) -> Option<Chunk> {
        match self {
            Deframer::Lines(framer) => framer.break_off(),
            Deframer::Frames(frames) => {
                let mut chunk = Chunk::default();
                chunk.provenance.lines_before = frames.messages;
                chunk.refuse(0, &frames.buffer, "the input was broken off in the middle of a message");
                (!frames.buffer.is_empty()).then_some(chunk)
            }
        }
    }

    pub fn push(&mut self, bytes: &[u8], has_ended: bool, mut send: impl FnMut(Chunk)) {
        match self {
            Deframer::Lines(framer) => {
                framer.push(bytes);
                while let Some(chunk) = framer.cut(if has_ended { Input::Ended } else { Input::Open }) {
                    send(chunk);
                }
            }
            Deframer::Frames(frames) => {
                let skipped = frames.skipping.min(bytes.len());
                frames.skipping -= skipped;
                frames.buffer.extend_from_slice(&bytes[skipped..]);
                if let Some(chunk) = frames.cut(has_ended) {
                    send(chunk);
                }
            }
        }
    }
}

impl Frames<'_> {
    /// The lengths of the next frame's prefix and message, if they are known yet.
    fn measure(&self, rest: &[u8], has_ended: bool) -> Result<Option<(usize, usize)>, &'static str> {
        match self.framing {
            Framing::Length => Ok(rest.first_chunk().map(|&prefix| (4, u32::from_be_bytes(prefix) as usize))),
            Framing::OctetCount => {
                let digits = rest.iter().take(MAX_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
                let length = rest[..digits].iter().fold(0, |length, digit| length * 10 + usize::from(digit - b'0'));
                match rest.get(digits) {
                    None => Ok(None),
                    Some(b' ') if digits > 0 => Ok(Some((digits + 1, length))),
                    Some(_) => Err("expected the message's length and a space; the connection is closed"),
                }
            }
            _ if rest.len() > self.decoding.max_event_size => Ok(Some((0, usize::MAX))),
            _ => Ok(has_ended.then_some((0, rest.len()))),
        }
    }

    fn cut(&mut self, has_ended: bool) -> Option<Chunk> {
        let limit = self.decoding.max_event_size;
        let codec = self.decoding.codec;
        let mut chunk = Chunk::framed(codec);
        let mut rest = &self.buffer[..];
        let mut count = 0;
        while !rest.is_empty() {
            // Some senders end each counted message with a newline as well.
            if self.framing == Framing::OctetCount && rest[0].is_ascii_whitespace() {
                rest = &rest[1..];
                continue;
            }
            let used = match self.measure(rest, has_ended) {
                Ok(Some((prefix, length))) if length > limit => {
                    chunk.refuse_oversized(count, &rest[prefix..], limit);
                    self.skipping = length.saturating_sub(rest.len() - prefix);
                    prefix.saturating_add(length).min(rest.len())
                }
                Ok(Some((prefix, length))) if prefix + length <= rest.len() => {
                    chunk.push_message(self.decoding, count, Some(&rest[prefix..prefix + length]));
                    prefix + length
                }
                Ok(_) if !has_ended => break,
                outcome => {
                    chunk.refuse(count, rest, outcome.err().unwrap_or("the input ends in the middle of a message"));
                    self.is_lost = true;
                    rest.len()
                }
            };
            rest = &rest[used..];
            count += 1;
        }
        self.buffer.drain(..self.buffer.len() - rest.len());
        chunk.provenance.lines_before = self.messages;
        self.messages += u64::from(count);
        (count > 0).then_some(chunk)
    }
}
