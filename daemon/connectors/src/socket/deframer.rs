//! Cuts what one peer sends into chunks, in any framing.

use super::frames::Frames;
use super::framing::Framing;
use super::terminator::nul_ends_messages;
use headgate_data::codec::{Chunk, Decoding, Framer, Input, READ_SIZE};

/// How much of an abandoned message its `err` event shows.
const SHOWN_BYTES: usize = 1_024;

/// Give it bytes with `push`, and take its whole messages with `cut` after each time.
pub(super) enum Deframer<'a> {
    Lines(Box<Lines<'a>>),
    Frames(Frames<'a>),
}

pub(super) struct Lines<'a> {
    framer: Framer,
    decoding: &'a Decoding,
    /// The first bytes of the input, of which `opening_length` have arrived.
    opening: [u8; 2],
    opening_length: usize,
    is_inside_line: bool,
}

impl Lines<'_> {
    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes.iter().take(self.opening.len() - self.opening_length) {
            self.opening[self.opening_length] = byte;
            self.opening_length += 1;
        }
        let mut start = 0;
        // In UTF-16 a zero byte is half of a character.
        let is_wide = self.decoding.encoding.is_some_and(|encoding| !encoding.is_ascii_compatible());
        if !is_wide && nul_ends_messages(self.decoding.codec, &self.opening[..self.opening_length]) {
            for nul in memchr::memchr_iter(0, bytes) {
                self.append(&bytes[start..nul]);
                self.end_line();
                start = nul + 1;
            }
        }
        self.append(&bytes[start..]);
    }

    fn append(&mut self, bytes: &[u8]) {
        if let Some(&last) = bytes.last() {
            self.is_inside_line = last != b'\n';
            self.framer.push(bytes);
        }
    }

    fn end_line(&mut self) {
        if self.is_inside_line {
            self.is_inside_line = false;
            self.framer.push_line_end();
        }
    }

    fn cut(&mut self, input: Input, mut send: impl FnMut(Chunk)) {
        let before = self.framer.pending();
        while let Some(chunk) = self.framer.cut(input) {
            send(chunk);
        }
        // A connection must not keep the memory that one large message took.
        if before > READ_SIZE / 2 {
            self.framer.rest();
        }
    }

    /// Passes over the unfinished line. Returns an empty chunk that has its position.
    fn skip(&mut self) -> Chunk {
        let mut chunk = Chunk::default();
        chunk.provenance = self.framer.refusal(String::new()).provenance;
        let position = self.framer.frame_position();
        let end = position.offset + self.framer.pending() as u64;
        self.framer = Framer::new(self.decoding.clone(), position.jump(end, self.is_inside_line));
        chunk
    }
}

impl<'a> Deframer<'a> {
    pub fn new(framing: Framing, decoding: &'a Decoding) -> Deframer<'a> {
        if framing != Framing::Newline {
            return Deframer::Frames(Frames::new(framing, decoding));
        }
        let framer = Framer::new(decoding.clone(), Default::default());
        Deframer::Lines(Box::new(Lines { framer, decoding, opening: [0; 2], opening_length: 0, is_inside_line: false }))
    }

    /// Whether the start of the next message cannot be found.
    pub fn is_lost(&self) -> bool {
        matches!(self, Deframer::Frames(frames) if frames.is_lost())
    }

    /// The bytes that belong to no whole message yet.
    pub fn unframed(&self) -> &[u8] {
        match self {
            Deframer::Lines(lines) => lines.framer.unframed(),
            Deframer::Frames(frames) => frames.unframed(),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        match self {
            Deframer::Lines(lines) => lines.push(bytes),
            Deframer::Frames(frames) => frames.push(bytes),
        }
    }

    /// Ends the line that a datagram has left open.
    pub fn end_line(&mut self) {
        if let Deframer::Lines(lines) = self {
            lines.end_line();
        }
    }

    pub fn cut(&mut self, input: Input, mut send: impl FnMut(Chunk)) {
        match self {
            Deframer::Lines(lines) => lines.cut(input, send),
            Deframer::Frames(frames) => {
                if let Some(chunk) = frames.cut(input == Input::Ended) {
                    send(chunk);
                }
            }
        }
    }

    /// Refuses an unfinished message when the connection has broken or the source is stopping.
    pub fn break_off(self, mut send: impl FnMut(Chunk)) {
        match self {
            Deframer::Lines(mut lines) => {
                // The lines that `multiline` holds back are whole.
                if lines.decoding.multiline.is_some() {
                    lines.cut(Input::Quiet, &mut send);
                }
                if let Some(chunk) = lines.framer.break_off() {
                    send(chunk);
                }
            }
            Deframer::Frames(frames) if frames.unframed().is_empty() => {}
            Deframer::Frames(mut frames) => {
                let raw = frames.unframed().to_vec();
                let mut chunk = frames.skip();
                chunk.refuse(0, &raw, "the input was broken off in the middle of a message");
                send(chunk);
            }
        }
    }

    /// Refuses the unfinished message to free its memory, and passes over the rest of it when that comes.
    pub fn abandon(&mut self, why: String) -> Chunk {
        let unframed = self.unframed();
        let mut start = unframed[..unframed.len().min(SHOWN_BYTES)].to_vec();
        if let Err(error) = str::from_utf8(&start)
            && error.error_len().is_none()
        {
            start.truncate(error.valid_up_to());
        }
        let mut chunk = match self {
            Deframer::Lines(lines) => lines.skip(),
            Deframer::Frames(frames) => frames.skip(),
        };
        chunk.refuse(0, &start, why);
        chunk
    }
}
