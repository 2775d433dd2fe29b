//! Reads an Avro container file: a header with the schema, and then blocks of records.

use std::io::{self, BufRead, BufReader, Read};

use super::decode::{take_blocks, take_bytes};
use super::types::AvroSchema;
use headgate_data::codec::{Chunk, Codec, READ_SIZE};
use headgate_data::event::json;
use headgate_state::varint;

const MAGIC: &[u8] = b"Obj\x01";
const MAX_HEADER_SIZE: usize = 16 << 20;
/// Writers end a block at about 64 KiB, unless one record is larger.
const MAX_BLOCK_SIZE: usize = 256 << 20;
/// Records of an empty type take no bytes, so a block's size is no limit on their number.
const MAX_BLOCK_RECORDS: i64 = MAX_BLOCK_SIZE as i64;
const SYNC_SIZE: usize = 16;

#[derive(Clone, Copy)]
enum Compression {
    None,
    Deflate,
    Snappy,
    Zstandard,
}

pub(crate) struct ContainerReader<R> {
    input: BufReader<io::Chain<io::Cursor<Vec<u8>>, R>>,
    schema: AvroSchema,
    compression: Compression,
    sync: [u8; SYNC_SIZE],
    max_event_size: usize,
    /// The present block, how much of it has been read, and how many records are left in it.
    block: Vec<u8>,
    offset: usize,
    records_left: u64,
    /// The number of the next record in the file, and that of the first one to hand on.
    next_row: u64,
    first_row: u64,
}

struct Header<'a> {
    schema: &'a [u8],
    codec: &'a [u8],
    sync: [u8; SYNC_SIZE],
    length: usize,
}

/// `None` if `head` does not hold all of it.
fn parse_header(head: &[u8]) -> Option<Header<'_>> {
    let (mut rest, mut schema, mut codec) = (head.strip_prefix(MAGIC)?, &b""[..], &b"null"[..]);
    let read = take_blocks(&mut rest, |rest| {
        match (take_bytes(rest)?, take_bytes(rest)?) {
            (b"avro.schema", value) => schema = value,
            (b"avro.codec", value) => codec = value,
            _ => {}
        }
        Ok(())
    });
    let sync = read.ok().and_then(|()| varint::take_array(&mut rest))?;
    Some(Header { schema, codec, sync, length: head.len() - rest.len() })
}

fn explain(error: io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the Avro file is cut short".into(),
        _ => format!("the Avro file is damaged: {error}"),
    }
}

fn read_at_most(input: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
}

impl<R: Read> ContainerReader<R> {
    pub fn open(mut input: R, first_row: u64, max_event_size: usize) -> Result<ContainerReader<R>, String> {
        let mut head = read_at_most(&mut input, READ_SIZE).map_err(explain)?;
        if !head.starts_with(MAGIC) {
            return Err("it is not an Avro container file, since it does not start with `Obj`".into());
        } else if parse_header(&head).is_none() {
            head.extend(read_at_most(&mut input, MAX_HEADER_SIZE).map_err(explain)?);
        }
        let Header { schema, codec, sync, length } =
            parse_header(&head).ok_or("the Avro file's header is damaged or cut short")?;
        let schema = AvroSchema::parse(&String::from_utf8_lossy(schema), &[]);
        let schema = schema.map_err(|why| format!("the Avro file's schema is not valid: {why}"))?;
        let compression = match codec {
            b"null" => Compression::None,
            b"deflate" => Compression::Deflate,
            b"snappy" => Compression::Snappy,
            b"zstandard" => Compression::Zstandard,
            other => {
                let name = json::excerpt(&String::from_utf8_lossy(other)).into_owned();
                return Err(format!(
                    "the Avro file is compressed with `{name}`; only deflate, snappy and zstandard are read"
                ));
            }
        };
        let input = BufReader::new(io::Cursor::new(head.split_off(length)).chain(input));
        let (block, offset, records_left, next_row) = Default::default();
        Ok(ContainerReader {
            input,
            schema,
            compression,
            sync,
            max_event_size,
            block,
            offset,
            records_left,
            next_row,
            first_row,
        })
    }

    pub fn rows_read(&self) -> u64 {
        self.next_row.max(self.first_row)
    }

    /// The records of the next block, or some of them. `None` at the end of the file.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>, String> {
        if self.records_left == 0 && !self.read_block().map_err(explain)? {
            return Ok(None);
        }
        let (mut chunk, mut text) = (Chunk::framed(Codec::Json), Vec::new());
        let first = self.rows_read();
        chunk.provenance.lines_before = first;
        let mut rest = &self.block[self.offset..];
        while self.records_left > 0 && chunk.size() < READ_SIZE {
            text.clear();
            let record = rest;
            let read = self.schema.write_event(&mut rest, self.max_event_size, &mut text);
            // Records have no lengths. If a bad one has no end, the next that can be found is the first of the next block.
            let has_end = read.is_ok() || {
                rest = record;
                self.schema.skip(&mut rest)
            };
            let count = if has_end { 1 } else { self.records_left };
            if let Some(origin) = self.next_row.checked_sub(first).map(|origin| origin as u32) {
                match read {
                    Ok(()) => chunk.push_record(origin, &text),
                    Err(fault) if has_end => {
                        let raw = &record[..(record.len() - rest.len()).min(self.max_event_size)];
                        chunk.refuse(origin, raw, fault.to_string());
                    }
                    Err(fault) => {
                        chunk.refuse(
                            origin,
                            b"",
                            format!("{fault}; the last {count} records of this block are skipped"),
                        );
                    }
                }
            }
            self.records_left -= count;
            self.next_row += count;
        }
        self.offset = self.block.len() - rest.len();
        Ok(Some(chunk))
    }

    fn read_long(&mut self) -> io::Result<i64> {
        let mut bytes = [0; 10];
        for byte in &mut bytes {
            self.input.read_exact(std::slice::from_mut(byte))?;
            if *byte < 0x80 {
                break;
            }
        }
        varint::take_signed(&mut &bytes[..]).ok_or_else(|| io::Error::other("a number is too long"))
    }

    /// Returns false at the end of the file.
    fn read_block(&mut self) -> io::Result<bool> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let too_large = || io::Error::other("a block claims more than 256 MiB");
        let (count @ 0..=MAX_BLOCK_RECORDS, Ok(size @ ..=MAX_BLOCK_SIZE)) =
            (self.read_long()?, self.read_long()?.try_into())
        else {
            return Err(too_large());
        };
        let (packed, mut sync) = (read_at_most(&mut self.input, size)?, [0; SYNC_SIZE]);
        self.input.read_exact(&mut sync)?;
        if sync != self.sync {
            return Err(io::Error::other("a block does not end with the file's marker"));
        } else if self.next_row + count.unsigned_abs() <= self.first_row {
            self.next_row += count.unsigned_abs();
            return Ok(true);
        }
        self.block = match self.compression {
            Compression::None => packed,
            Compression::Deflate => read_at_most(flate2::read::DeflateDecoder::new(&packed[..]), MAX_BLOCK_SIZE + 1)?,
            Compression::Zstandard => read_at_most(zstd::Decoder::new(&packed[..])?, MAX_BLOCK_SIZE + 1)?,
            Compression::Snappy => {
                let (packed, checksum) = packed.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
                if snap::raw::decompress_len(packed)? > MAX_BLOCK_SIZE {
                    return Err(too_large());
                }
                let block = Some(snap::raw::Decoder::new().decompress_vec(packed)?);
                let block = block.filter(|block| crc32fast::hash(block) == u32::from_be_bytes(*checksum));
                block.ok_or_else(|| io::Error::other("a block fails its checksum"))?
            }
        };
        (self.offset, self.records_left) = (0, count.unsigned_abs());
        if self.block.len() > MAX_BLOCK_SIZE { Err(too_large()) } else { Ok(true) }
    }
}
