//! Reads one object from its position to its end.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;

use super::positions::{ObjectPositions, Progress};
use super::store::{Entry, Failure, Object};
use crate::parquet::{RangeReader, RowReader};
use crate::schemas::ContainerReader;
use crate::stream::damaged;
use headgate_data::codec::{Chunk, Decoding, FramePosition, Framer, Input, Packing, unpack};
use headgate_model::node::SourceContext;

const BLOCK_SIZE: u64 = 8 << 20;
/// Enough to tell whether an object is packed.
const HEAD_SIZE: u64 = 4;

pub(in crate::file) enum Format {
    Parquet {
        max_event_size: usize,
    },
    Avro {
        max_event_size: usize,
    },
    /// Records that a framing finds in a stream of bytes.
    Stream(Box<Decoding>),
}

/// A reader of a format whose position is a number of rows.
trait Rows {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, String>;
    fn rows_read(&self) -> u64;
}

impl Rows for RowReader {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, String> {
        RowReader::next_chunk(self)
    }

    fn rows_read(&self) -> u64 {
        RowReader::rows_read(self)
    }
}

impl<R: Read> Rows for ContainerReader<R> {
    fn next_chunk(&mut self) -> Result<Option<Chunk>, String> {
        ContainerReader::next_chunk(self)
    }

    fn rows_read(&self) -> u64 {
        ContainerReader::rows_read(self)
    }
}

/// An object that keeps its own failure. Decoders pass on only that a read has failed, and a failure to get the bytes
/// must not be taken for damage to them, after which the rest of the object is given up.
struct Content {
    object: Box<dyn Object>,
    size: u64,
    failure: Mutex<Option<Failure>>,
}

impl RangeReader for Content {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        self.object.read(range).map_err(|failure| {
            *self.failure.lock() = Some(failure);
            io::Error::other("the object cannot be read")
        })
    }
}

struct Cursor<'a> {
    content: &'a Content,
    /// Where `block` ends.
    offset: u64,
    block: Bytes,
}

impl Read for Cursor<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.block.is_empty() && self.offset < self.content.size {
            self.block = self.content.read(self.offset..self.content.size.min(self.offset + BLOCK_SIZE))?;
            self.offset += self.block.len() as u64;
        }
        (&mut self.block).reader().read(out)
    }
}

pub(super) struct ObjectReader<'a, 'b> {
    entry: &'a Entry,
    content: Arc<Content>,
    positions: &'a mut ObjectPositions<'b>,
    context: &'a dyn SourceContext,
}

impl<'a, 'b> ObjectReader<'a, 'b> {
    pub fn new(
        entry: &'a Entry,
        object: Box<dyn Object>,
        positions: &'a mut ObjectPositions<'b>,
        context: &'a dyn SourceContext,
    ) -> Self {
        let content = Arc::new(Content { object, size: entry.size, failure: Mutex::default() });
        ObjectReader { entry, content, positions, context }
    }

    /// A file without a valid Parquet footer or Avro header is left for later if it `may_be_unfinished`.
    pub fn read(mut self, format: &Format, may_be_unfinished: bool) -> Result<(), Failure> {
        let (progress, content) = (self.positions.progress(self.entry).cloned(), self.content.clone());
        let first_row = if let Some(Progress::Rows(rows)) = progress { rows } else { 0 };
        match (format, progress) {
            (&Format::Parquet { max_event_size }, _) => {
                self.read_rows(RowReader::open(content, first_row, max_event_size), first_row, may_be_unfinished)
            }
            (&Format::Avro { max_event_size }, _) => {
                let cursor = Cursor { content: &content, offset: 0, block: Bytes::new() };
                self.read_rows(ContainerReader::open(cursor, first_row, max_event_size), first_row, may_be_unfinished)
            }
            (Format::Stream(decoding), Some(Progress::Stream(position))) => self.read_stream(decoding, *position),
            (Format::Stream(decoding), _) => self.read_stream(decoding, FramePosition::default()),
        }
    }

    fn check_access(&self) -> Result<(), Failure> {
        self.content.failure.lock().take().map_or(Ok(()), Err)
    }

    fn wait_for_room(&self) -> Result<(), Failure> {
        if self.context.wait_for_room() { Ok(()) } else { Err(Failure::Stopped) }
    }

    fn finish(&mut self, last: Chunk) -> Result<(), Failure> {
        self.positions.send(self.entry, last, Progress::Finished);
        Ok(())
    }

    fn read_rows(
        &mut self,
        opened: Result<impl Rows, String>,
        first_row: u64,
        may_be_unfinished: bool,
    ) -> Result<(), Failure> {
        let mut rows = match opened {
            Ok(rows) => rows,
            Err(_) if may_be_unfinished => return self.check_access(),
            Err(why) => return self.abandon_rows(first_row, why),
        };
        loop {
            self.wait_for_room()?;
            let rows_before = rows.rows_read();
            match rows.next_chunk() {
                Ok(Some(_)) if rows.rows_read() == rows_before => {}
                Ok(Some(chunk)) => self.positions.send(self.entry, chunk, Progress::Rows(rows.rows_read())),
                Ok(None) => return self.finish(Chunk::default()),
                Err(why) => return self.abandon_rows(rows.rows_read(), why),
            }
        }
    }

    /// Gives up on the rest of a file of rows, and says so on `err`.
    fn abandon_rows(&mut self, rows_read: u64, why: String) -> Result<(), Failure> {
        self.check_access()?;
        let mut refusal = Chunk::default();
        refusal.refuse(0, b"", why);
        refusal.provenance.lines_before = rows_read;
        self.finish(refusal)
    }

    fn read_stream(&mut self, decoding: &Decoding, position: FramePosition) -> Result<(), Failure> {
        let content = self.content.clone();
        let stream = self.open_stream(&content, decoding, position.offset);
        let mut framer = Framer::new(decoding.clone(), position);
        let mut stream = match stream {
            Ok(stream) => stream,
            Err(error) => return self.abandon_stream(&mut framer, &error),
        };
        loop {
            self.wait_for_room()?;
            match framer.fill(&mut stream) {
                Ok(0) => {
                    self.cut(&mut framer, Input::Ended);
                    return self.finish(Chunk::default());
                }
                Ok(_) => self.cut(&mut framer, Input::Open),
                Err(error) => return self.abandon_stream(&mut framer, &error),
            }
        }
    }

    /// The unpacked content from `offset` on.
    fn open_stream<'c>(
        &self,
        content: &'c Content,
        decoding: &Decoding,
        offset: u64,
    ) -> io::Result<Box<dyn Read + Send + 'c>> {
        let cursor = |offset| Cursor { content, offset, block: Bytes::new() };
        if offset > 0 && Packing::of(&content.read(0..content.size.min(HEAD_SIZE))?, decoding) == Packing::None {
            return Ok(Box::new(cursor(offset)));
        }
        let mut stream = unpack(cursor(0), decoding)?;
        // Unpacking up to the position can take long, so it is done in steps between which the source can stop.
        for start in (0..offset).step_by(BLOCK_SIZE as usize) {
            if self.context.stopping() {
                *content.failure.lock() = Some(Failure::Stopped);
                return Err(io::Error::other("the source is stopping"));
            }
            io::copy(&mut stream.by_ref().take(BLOCK_SIZE.min(offset - start)), &mut io::sink())?;
        }
        Ok(stream)
    }

    fn cut(&mut self, framer: &mut Framer, input: Input) {
        while let Some(chunk) = framer.cut(input) {
            self.positions.send(self.entry, chunk, Progress::Stream(Box::new(framer.frame_position())));
        }
    }

    /// Gives up on the rest of a compressed object, and says so on `err`.
    fn abandon_stream(&mut self, framer: &mut Framer, error: &io::Error) -> Result<(), Failure> {
        self.check_access()?;
        self.cut(framer, Input::Quiet);
        self.finish(damaged(framer, error))
    }
}
