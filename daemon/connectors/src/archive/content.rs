//! Makes a file's content from its records in the log.

use std::io::{self, BufRead, Read, Write};

use super::file::{Extent, FileCodec, SpooledFile};
use super::record::{HEADER_SIZE, Header, checksum};
use crate::compression::{Compression, GZIP_LEVEL};
use crate::parquet::{Columns, Writer, read_lines};
use crate::segment_log::Segments;

/// Writes the whole file. Returns how many events it had to leave out, because their records are damaged.
pub fn write(file: &SpooledFile, segments: &Segments, out: &mut (dyn Write + Send)) -> io::Result<usize> {
    let (settings, mut lines) = (&file.settings, Lines::new(file, segments));
    match (settings.codec, settings.compression) {
        (FileCodec::Parquet, compression) => {
            let mut columns = Columns::declared(settings.columns.iter().map(|(name, kind)| (&**name, &**kind)));
            read_lines(Lines::new(file, segments), |batch| {
                for event in batch.iter() {
                    columns.observe(event);
                }
                Ok(())
            })?;
            let mut writer = Writer::new(out, &columns, compression)?;
            read_lines(&mut lines, |batch| writer.write(batch))?;
            writer.finish()?;
        }
        (_, Compression::None) => lines.copy_to(out)?,
        (_, Compression::Gzip) => {
            let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::new(GZIP_LEVEL));
            lines.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
        (_, Compression::Zstd) => {
            let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            encoder.include_checksum(true)?;
            lines.copy_to(&mut encoder)?;
            encoder.finish()?;
        }
    }
    Ok(lines.lost_events)
}

/// The payloads of a file's intact records, one after the other.
struct Lines<'a> {
    extents: std::slice::Iter<'a, Extent>,
    segments: &'a Segments,
    record: Vec<u8>,
    /// How much of the record has been read.
    done: usize,
    lost_events: usize,
}

impl<'a> Lines<'a> {
    fn new(file: &'a SpooledFile, segments: &'a Segments) -> Lines<'a> {
        Lines { extents: file.extents.iter(), segments, record: Vec::new(), done: 0, lost_events: 0 }
    }

    /// Returns whether the record is intact.
    fn load(&mut self, extent: Extent) -> io::Result<bool> {
        self.record.resize(HEADER_SIZE + extent.length as usize, 0);
        match self.segments.read(extent.offset, &mut self.record) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
            Err(error) => return Err(io::Error::other(format!("cannot read the spool: {error}"))),
        }
        let header = self.record.first_chunk().and_then(Header::read);
        Ok(header.is_some_and(|header| header.checksum == checksum(&self.record[HEADER_SIZE..])))
    }

    fn copy_to(&mut self, out: &mut dyn Write) -> io::Result<()> {
        while let lines @ [_, ..] = self.fill_buf()? {
            out.write_all(lines)?;
            self.done = self.record.len();
        }
        Ok(())
    }
}

impl BufRead for Lines<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.done == self.record.len()
            && let Some(&extent) = self.extents.next()
        {
            self.done = HEADER_SIZE;
            if !self.load(extent)? {
                self.done = self.record.len();
                self.lost_events += extent.events as usize;
            }
        }
        Ok(&self.record[self.done..])
    }

    fn consume(&mut self, length: usize) {
        self.done += length;
    }
}

impl Read for Lines<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(out)?;
        self.consume(length);
        Ok(length)
    }
}
