//! Reads one file from its position on, and notices when what it has read is no longer there.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::content::{Content, extend_tail, holds, without_trailing_zeros};
use super::file_system::{FileStat, Nanos};
use super::position::{FilePosition, Fingerprint, HEAD, TAIL};
use super::positions::{FilePositions, Key};
use crate::stream::damaged;
use headgate_data::codec::{Chunk, Decoding, FramePosition, Framer, Input, Packing};

/// How much of a skipped file is read for its layout and its CSV header.
const LAYOUT_SAMPLE: usize = 128 << 10;

pub(super) enum Step {
    Read,
    /// There is no more for now.
    AtEnd,
    /// The file no longer has the content that it was opened with, or cannot be opened again.
    Replaced,
    /// The file's compressed data is cut short or damaged.
    Broken(io::Error),
}

/// A file's place among the generations of its log. It is stored with the position.
#[derive(Clone, Default)]
pub(super) struct Generation {
    pub log: PathBuf,
    pub order: u64,
    pub horizon: Option<Nanos>,
}

pub(super) struct Reader {
    pub content: Content,
    pub key: Key,
    pub generation: Generation,
    /// The name that the file's events carry.
    pub label: Arc<str>,
    framer: Framer,
    /// How far the file has been read, which is past the frame position while a record is unfinished.
    offset: u64,
    /// The bytes before `offset`. A packed file has them only once `unpacked` is open.
    tail: Vec<u8>,
    fingerprint: Fingerprint,
    unpacked: Option<Box<dyn Read + Send>>,
    /// The size on disk at which a packed file last came to an end, and whether that end was a proper one.
    stopped_at: Option<(u64, bool)>,
    /// The zeros before this offset have data behind them, so they will never be filled.
    gap_ends_at: u64,
    /// The state of the file when it was found to have only zeros after `offset`.
    unfilled_at: Option<FileStat>,
    is_replaced: bool,
}

impl Reader {
    pub fn new(content: Content, key: Key, position: FilePosition) -> Reader {
        let offset = position.frame_position.offset;
        let is_finished = position.packed_size == Some(content.stat.size) && position.inode == content.stat.id.inode;
        let is_plain = content.packing == Packing::None;
        let tail = if is_plain { content.before(offset, TAIL) } else { Vec::new() };
        Reader {
            key,
            generation: Generation { log: content.path.clone(), order: position.order, horizon: position.horizon },
            label: content.path.to_string_lossy().into(),
            framer: Framer::new(Decoding::clone(&content.decoding), position.frame_position),
            offset,
            is_replaced: is_plain && (tail.len() as u64) < offset.min(TAIL as u64),
            tail,
            fingerprint: position.read,
            unpacked: None,
            stopped_at: is_finished.then_some((content.stat.size, true)),
            gap_ends_at: 0,
            unfilled_at: None,
            content,
        }
    }

    /// The position at the present end of `content`, with the layout and CSV header that its beginning shows.
    pub fn end_of(content: &Content) -> FilePosition {
        let mut framer = Framer::new(Decoding::clone(&content.decoding), FramePosition::default());
        let length = content.length();
        framer.space().extend(content.before(length.min(LAYOUT_SAMPLE as u64), LAYOUT_SAMPLE));
        while framer.cut(Input::Quiet).is_some() {}
        framer.rest();
        let tail = content.before(length, TAIL);
        let is_inside_line = tail.last().is_some_and(|&last| last != b'\n');
        FilePosition {
            frame_position: framer.frame_position().jump(length, is_inside_line),
            read: Fingerprint { end: length, hash: xxh3_64(&tail) },
            ..FilePosition::default()
        }
    }

    /// The position in a copy that ends before what has been read of its original does.
    pub fn end_of_copy(copy: &Content, original: FilePosition) -> FilePosition {
        let length = copy.length();
        let frame_position = match original.frame_position {
            before_end if before_end.offset <= length => before_end,
            past_end => past_end.jump(length, false),
        };
        let end = frame_position.offset;
        FilePosition { frame_position, read: Fingerprint { end, hash: xxh3_64(&copy.before(end, TAIL)) }, ..original }
    }

    /// A position from which nothing that `content` holds now is read. An archive is not unpacked for that.
    pub fn skipping(content: &Content) -> FilePosition {
        if content.packing != Packing::Compressed {
            return Reader::end_of(content);
        }
        FilePosition { inode: content.stat.id.inode, packed_size: Some(content.stat.size), ..FilePosition::default() }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the framer holds an unfinished record.
    pub fn has_partial_record(&self) -> bool {
        self.framer.has_partial_record()
    }

    pub fn has_unfinished_line(&self) -> bool {
        self.framer.has_unfinished_line()
    }

    /// Whether the file ends in space that its writer may fill without changing its size.
    pub fn has_unfilled_space(&self) -> bool {
        self.unfilled_at.is_some()
    }

    /// Whether the file, as it was last seen, goes on after what has been read.
    pub fn has_unread(&self) -> bool {
        match self.content.packing {
            _ if self.content.is_blank() => false,
            Packing::None => self.content.stat.size > self.offset && !self.has_unfilled_space(),
            _ => self.stopped_at.is_none_or(|(size, _)| size < self.content.stat.size),
        }
    }

    pub fn position(&self) -> FilePosition {
        let Content { path, real_path, stat, head, .. } = &self.content;
        let unless_path = |other: &Path| (other != path).then(|| other.to_string_lossy().into());
        FilePosition {
            path: path.to_string_lossy().into(),
            real_path: unless_path(real_path),
            log: unless_path(&self.generation.log),
            order: self.generation.order,
            horizon: self.generation.horizon,
            inode: stat.id.inode,
            head: xxh3_64(head),
            hashed: Some(head.len()),
            read: self.fingerprint,
            frame_position: self.framer.frame_position(),
            packed_size: self
                .stopped_at
                .filter(|&(_, is_proper)| is_proper && !self.has_partial_record())
                .map(|(size, _)| size),
            has_unread: self.has_unread(),
            ..FilePosition::default()
        }
    }

    pub fn mark_replaced(&mut self) {
        self.is_replaced = true;
    }

    /// Whether what has been read is still in the file.
    pub fn is_intact(&self) -> bool {
        let has_tail = || {
            let file = self.content.handle.file()?;
            match self.content.packing {
                Packing::None => holds(&*file, self.offset - self.tail.len() as u64, &self.tail),
                _ => Ok(file.stat()?.size >= self.content.stat.size),
            }
        };
        !self.is_replaced
            && self.content.has_same_head()
            && has_tail().unwrap_or_else(|error: io::Error| error.kind() != ErrorKind::NotFound)
    }

    /// Reads once, and sends the records that this completes.
    pub fn step(&mut self, positions: &mut FilePositions) -> io::Result<Step> {
        let start = self.framer.pending();
        let stopped_before = self.stopped_at;
        let outcome = match self.content.packing {
            _ if self.is_replaced => Ok(Step::Replaced),
            Packing::None => self.read_plain(),
            _ => self.read_packed(),
        };
        let step = match outcome {
            // What a blank file has got may be a copy, or may follow a rotation. That is judged as for a new file.
            Ok(Step::Read) if self.content.is_blank() => Step::Replaced,
            Ok(step) => step,
            Err(error) if error.kind() == ErrorKind::NotFound => Step::Replaced,
            Err(error) => {
                self.framer.space().truncate(start);
                return Err(error);
            }
        };
        match step {
            Step::Read => self.record_read(start, positions),
            Step::Replaced => {
                self.is_replaced = true;
                self.framer.space().truncate(start);
            }
            Step::AtEnd if self.stopped_at != stopped_before => {
                if self.content.packing == Packing::Compressed {
                    self.cut(Input::Ended, positions);
                }
                self.save(positions);
            }
            Step::AtEnd | Step::Broken(_) => {}
        }
        if !matches!(step, Step::Read) {
            self.framer.rest();
        }
        self.content.handle.set_has_unread(matches!(step, Step::Read));
        Ok(step)
    }

    fn read_plain(&mut self) -> io::Result<Step> {
        let file = self.content.handle.file()?;
        let start = self.framer.pending();
        let buffer = self.framer.space();
        let read = file.append_to(buffer, self.offset)?;
        // Checked after the read, so that bytes from a file that was refilled meanwhile are never used.
        if !holds(&*file, 0, &self.content.head)? || !holds(&*file, self.offset - self.tail.len() as u64, &self.tail)? {
            return Ok(Step::Replaced);
        }
        if self.content.may_be_preallocated() {
            let gap = self.gap_ends_at.saturating_sub(self.offset).min(read as u64) as usize;
            buffer.truncate(start + without_trailing_zeros(&buffer[start..]).max(gap));
        }
        if buffer.len() > start {
            self.unfilled_at = None;
            return Ok(Step::Read);
        } else if read == 0 {
            return Ok(Step::AtEnd);
        }
        // Only zeros have come. They are a gap if any data follows, and otherwise the end for now.
        let stat = file.stat()?;
        if self.unfilled_at.replace(stat) != Some(stat)
            && let Some(data) = self.content.next_data(self.offset)?
        {
            self.gap_ends_at = data;
            return self.read_plain();
        }
        Ok(Step::AtEnd)
    }

    fn read_packed(&mut self) -> io::Result<Step> {
        let size = self.content.handle.file()?.stat()?.size;
        if self.stopped_at.is_some_and(|(known, _)| known == size) {
            return Ok(if self.content.has_same_head() { Step::AtEnd } else { Step::Replaced });
        }
        let read = match self.unpacked.take().map_or_else(|| self.unpack_to_offset(), Ok) {
            Ok(stream) => self.framer.fill(self.unpacked.insert(stream)),
            Err(error) => Err(error),
        };
        self.stopped_at = (!matches!(read, Ok(1..))).then_some((size, read.is_ok()));
        // Encoded text can go on where it stopped. A decompressor that has met an end cannot.
        if read.is_err() || (self.stopped_at.is_some() && self.content.packing == Packing::Compressed) {
            self.unpacked = None;
        }
        match read {
            Ok(0) => Ok(Step::AtEnd),
            Ok(_) => Ok(Step::Read),
            Err(error) if error.raw_os_error().is_some() || error.kind() == ErrorKind::NotFound => {
                self.stopped_at = None;
                Err(error)
            }
            Err(error) => Ok(Step::Broken(error)),
        }
    }

    fn unpack_to_offset(&mut self) -> io::Result<Box<dyn Read + Send>> {
        let length = self.offset.min(TAIL as u64);
        let mut stream = self.content.stream(self.offset - length)?;
        self.tail.clear();
        stream.by_ref().take(length).read_to_end(&mut self.tail)?;
        let is_known = self.offset > 0 && self.fingerprint.end == self.offset;
        if self.tail.len() as u64 != length || (is_known && xxh3_64(&self.tail) != self.fingerprint.hash) {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(stream)
    }

    /// Accounts for the bytes that a read has put after `start` in the framer.
    fn record_read(&mut self, start: usize, positions: &mut FilePositions) {
        let new = &self.framer.unframed()[start..];
        let head = &mut self.content.head;
        if let Some(known) = (head.len() as u64).checked_sub(self.offset) {
            head.extend(new.iter().skip(known as usize).take(HEAD - head.len()));
        }
        extend_tail(&mut self.tail, new);
        self.offset += new.len() as u64;
        self.fingerprint = Fingerprint { end: self.offset, hash: xxh3_64(&self.tail) };
        self.cut(Input::Open, positions);
    }

    pub fn cut(&mut self, input: Input, positions: &mut FilePositions) {
        while let Some(chunk) = self.framer.cut(input) {
            self.save(positions);
            self.send(chunk, positions);
        }
    }

    /// Sends the pieces of a container's lines that have no end.
    pub fn cut_unfinished(&mut self, positions: &mut FilePositions) {
        while let Some(chunk) = self.framer.cut_unfinished() {
            self.save(positions);
            self.send(chunk, positions);
        }
    }

    /// Sends the unfinished record of a file that is gone, and whose position has been retired.
    pub fn flush_retired(&mut self, positions: &mut FilePositions) {
        while let Some(chunk) = self.framer.cut(Input::Ended) {
            self.send(chunk, positions);
        }
    }

    /// Gives up on the rest of a damaged file, and says so on `err`.
    pub fn abandon(&mut self, error: &io::Error, positions: &mut FilePositions) {
        self.cut(Input::Quiet, positions);
        let refusal = damaged(&self.framer, error);
        // This moves the frame position past the unfinished record, which the refusal carries.
        while self.framer.cut(Input::Ended).is_some() {}
        self.stopped_at = self.stopped_at.map(|(size, _)| (size, true));
        self.save(positions);
        self.send(refusal, positions);
    }

    pub fn save(&self, positions: &mut FilePositions) {
        positions.save(self.key, &self.position());
    }

    fn send(&self, mut chunk: Chunk, positions: &mut FilePositions) {
        chunk.provenance.file = Some(self.label.clone());
        if let Some(logs) = &self.content.decoding.container {
            chunk.describe_container((logs.describe)(&self.label));
        }
        positions.send(chunk);
    }
}
