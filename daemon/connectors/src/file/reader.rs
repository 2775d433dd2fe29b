//! Reads one file from its position on, and notices when what it has read is no longer there.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::content::{Content, FilePosition, Fingerprint, HEAD, TAIL};
use super::positions::{self, Key};
use crate::stream::damaged;
use headgate_data::codec::{Chunk, Decoding, Framer, Input, READ_SIZE};
use headgate_model::node::SourceContext;

const MAX_TRAIL: usize = 512;

pub(super) enum Step {
    Read,
    /// There is no more for now.
    AtEnd,
    /// The file was truncated or rewritten.
    Replaced,
    /// The file's compressed data is cut short or damaged.
    Broken(io::Error),
}

pub(super) struct Reader {
    pub content: Content,
    pub key: Key,
    framer: Framer,
    /// How far the file has been read, which is past the frame position while a record is unfinished.
    offset: u64,
    head: Vec<u8>,
    tail: Vec<u8>,
    trail: Vec<Fingerprint>,
    unpacked: Option<Box<dyn Read + Send>>,
    is_packed: bool,
    /// The size on disk at which a packed file last came to an end, and whether that end was a proper one.
    stopped_at: Option<(u64, bool)>,
}

impl Reader {
    pub fn new(content: Content, (key, position): (Key, FilePosition), decoding: &Decoding) -> Reader {
        let offset = position.frame_position.offset;
        let stopped_at = position.packed_size.filter(|&size| size == content.about.len()).map(|size| (size, true));
        let head = content.before(offset.min(HEAD as u64), HEAD);
        let is_packed = content.is_packed();
        // Finding the end of a finished archive would mean unpacking it at every start.
        let (tail, trail) = if stopped_at.is_some() {
            (Vec::new(), vec![position.read])
        } else {
            (content.before(offset, TAIL), Vec::new())
        };
        let framer = Framer::new(decoding.clone(), position.frame_position);
        Reader { content, key, framer, offset, head, tail, trail, unpacked: None, is_packed, stopped_at }
    }

    /// Starts at the file's present end, but with the layout and CSV header that its beginning shows.
    pub fn at_end(content: Content, key: Key, decoding: &Decoding) -> Reader {
        let mut framer = Framer::new(decoding.clone(), Default::default());
        let length = content.length();
        framer.push(&content.before(length.min(READ_SIZE as u64), READ_SIZE));
        while framer.cut(Input::Quiet).is_some() {}
        let inside_line = content.before(length, 1).first().is_some_and(|&last| last != b'\n');
        let position = FilePosition {
            frame_position: framer.frame_position().clone().jump(length, inside_line),
            ..FilePosition::default()
        };
        Reader::new(content, (key, position), decoding)
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the framer holds an unfinished record.
    pub fn has_partial_record(&self) -> bool {
        self.framer.pending() > 0
    }

    fn fingerprint(&self) -> Fingerprint {
        let known = self.trail.last().copied().filter(|fingerprint| fingerprint.end == self.offset);
        known.unwrap_or_else(|| Fingerprint { end: self.offset, hash: xxh3_64(&self.tail) })
    }

    fn position(&self) -> FilePosition {
        FilePosition {
            path: self.content.path.to_string_lossy().into(),
            real_path: (self.content.real_path != self.content.path)
                .then(|| self.content.real_path.to_string_lossy().into()),
            modified: Some(self.content.modified()),
            inode: self.content.inode(),
            head: xxh3_64(&self.head),
            read: self.fingerprint(),
            frame_position: self.framer.frame_position().clone(),
            packed_size: self
                .stopped_at
                .filter(|&(_, is_proper)| is_proper && !self.has_partial_record())
                .map(|(size, _)| size),
            ..FilePosition::default()
        }
    }

    pub fn position_with_history(&self) -> FilePosition {
        FilePosition { trail: self.trail.clone(), first_bytes: self.head.clone(), ..self.position() }
    }

    /// Whether another file starts with the same bytes, as far as both go.
    pub fn starts_like(&self, other: &[u8]) -> bool {
        let own = self.content.before(other.len() as u64, HEAD);
        [&own, &self.head].iter().any(|head| !head.is_empty() && head.iter().zip(other).all(|(a, b)| a == b))
    }

    /// Whether what has been read is still in the file.
    pub fn is_intact(&self) -> bool {
        self.is_packed || self.content.continues(&self.position())
    }

    /// Reads once, and sends the records that this completes.
    pub fn step(&mut self, context: &dyn SourceContext) -> io::Result<Step> {
        if self.offset == 0 {
            self.is_packed = self.content.is_packed();
        }
        let start = self.framer.pending();
        let stopped_before = self.stopped_at;
        let step = if self.is_packed { self.read_packed()? } else { self.read_plain()? };
        match step {
            Step::Read => self.record_read(start, context),
            Step::AtEnd if self.stopped_at != stopped_before && self.unpacked.is_none() => {
                self.cut(Input::Ended, context);
                self.store_position(context);
            }
            _ => self.framer.rest(),
        }
        Ok(step)
    }

    fn read_plain(&mut self) -> io::Result<Step> {
        let file = &*self.content.file;
        let buffer = self.framer.space();
        let start = buffer.len();
        let read =
            rustix::io::retry_on_intr(|| rustix::io::pread(file, rustix::buffer::spare_capacity(buffer), self.offset))?;
        // Checked after the read, so that bytes from a file that was refilled meanwhile are never used.
        let mut found = [0; HEAD];
        let mut is_at = |bytes: &[u8], offset| {
            file.read_exact_at(&mut found[..bytes.len()], offset).is_ok() && found[..bytes.len()] == *bytes
        };
        if !is_at(&self.head, 0) || !is_at(&self.tail, self.offset - self.tail.len() as u64) {
            buffer.truncate(start);
            return Ok(Step::Replaced);
        }
        Ok(if read == 0 { Step::AtEnd } else { Step::Read })
    }

    fn read_packed(&mut self) -> io::Result<Step> {
        let size = self.content.file.metadata()?.len();
        match self.stopped_at {
            Some((known, _)) if known == size => return Ok(Step::AtEnd),
            Some((known, _)) if size < known || self.unpacked.is_none() => {
                if !self.content.continues(&FilePosition { packed_size: None, ..self.position() }) {
                    return Ok(Step::Replaced);
                }
                self.tail = self.content.before(self.offset, TAIL);
            }
            _ => {}
        }
        let stream = self.unpacked.take().map_or_else(|| self.content.stream(self.offset), Ok);
        let read = stream.and_then(|stream| self.framer.fill(self.unpacked.insert(stream)));
        self.stopped_at = (!matches!(read, Ok(1..))).then_some((size, read.is_ok()));
        // UTF-16 can go on where it stopped. A decompressor that has met an end cannot.
        if self.stopped_at.is_some() && (read.is_err() || self.content.magic().first() < Some(&0xfe)) {
            self.unpacked = None;
        }
        match read {
            Ok(0) => Ok(Step::AtEnd),
            Ok(_) => Ok(Step::Read),
            Err(error) if error.raw_os_error().is_some() => {
                self.stopped_at = None;
                Err(error)
            }
            Err(error) => Ok(Step::Broken(error)),
        }
    }

    /// Accounts for the bytes that a read has put after `start` in the framer.
    fn record_read(&mut self, start: usize, context: &dyn SourceContext) {
        let new = &self.framer.unframed()[start..];
        self.head.extend(new.iter().take(HEAD - self.head.len()));
        self.tail.extend_from_slice(&new[new.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        self.offset += new.len() as u64;
        if self.trail.len() == MAX_TRAIL {
            self.trail.drain(..MAX_TRAIL / 2);
        }
        self.trail.push(self.fingerprint());
        self.cut(Input::Open, context);
    }

    pub fn cut(&mut self, input: Input, context: &dyn SourceContext) {
        while let Some(chunk) = self.framer.cut(input) {
            self.send(chunk, context);
        }
    }

    /// Sends the unfinished record of a file whose position has been retired.
    pub fn flush_retired(&mut self, context: &dyn SourceContext) {
        while let Some(mut chunk) = self.framer.cut(Input::Ended) {
            chunk.provenance.file = Some(self.name());
            context.send(chunk, Vec::new());
        }
    }

    fn name(&self) -> Arc<str> {
        self.content.path.to_string_lossy().into()
    }

    /// Gives up on the rest of a damaged file, and says so on `err`.
    pub fn abandon(&mut self, error: &io::Error, context: &dyn SourceContext) {
        self.cut(Input::Quiet, context);
        let refusal = damaged(&self.framer, error);
        // This moves the frame position past the unfinished record, which the refusal carries.
        while self.framer.cut(Input::Ended).is_some() {}
        self.stopped_at = self.stopped_at.map(|(size, _)| (size, true));
        self.send(refusal, context);
    }

    /// Stores the position although no record has moved it.
    pub fn store_position(&self, context: &dyn SourceContext) {
        self.send(Chunk::default(), context);
    }

    fn send(&self, mut chunk: Chunk, context: &dyn SourceContext) {
        chunk.provenance.file = Some(self.name());
        context.send(chunk, vec![positions::position_update(self.key, &self.position())]);
    }
}
