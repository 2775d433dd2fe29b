//! What a source has given in one poll. Each entry is an operation (u8), a length (u32, little-endian) and that many bytes.

use std::borrow::Cow;

use indexmap::IndexMap;

use crate::metadata;
use headgate_data::codec::{Chunk, Decoding, READ_SIZE};
use headgate_data::event::{BYTES, Partition};

const RECORD: u8 = 0;
/// The metadata of the record before it.
const METADATA: u8 = 1;
/// The partition of the records after it.
const PARTITION: u8 = 2;
/// The names of all partitions, as a JSON array.
const PARTITIONS: u8 = 3;

const MAX_SIZE: usize = 256 << 20;
const MAX_PARTITIONS: usize = 10_000;

pub(crate) struct RecordLog {
    bytes: Vec<u8>,
    partition: Vec<u8>,
    ends_in_record: bool,
    /// The plugin may have ignored that a record was refused, and gone on past it.
    is_overfull: bool,
}

/// A log as the pipeline takes it.
pub(crate) struct Polled {
    pub chunks: Vec<Chunk>,
    pub partitions: Option<Vec<Partition>>,
}

fn next_entry<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let &[operation, length @ ..] = rest.split_off(..5)?.first_chunk::<5>()?;
    Some((operation, rest.split_off(..u32::from_le_bytes(length) as usize)?))
}

impl RecordLog {
    pub fn new() -> RecordLog {
        RecordLog { bytes: BYTES.take(READ_SIZE), partition: Vec::new(), ends_in_record: false, is_overfull: false }
    }

    #[inline]
    fn add(&mut self, operation: u8, bytes: &[u8]) -> Result<(), String> {
        self.is_overfull |= self.bytes.len() + bytes.len() > MAX_SIZE;
        self.check_size()?;
        let [a, b, c, d] = (bytes.len() as u32).to_le_bytes();
        self.bytes.extend_from_slice(&[operation, a, b, c, d]);
        self.bytes.extend_from_slice(bytes);
        self.ends_in_record = operation == RECORD;
        Ok(())
    }

    fn check_size(&self) -> Result<(), String> {
        if self.is_overfull { Err("one poll gave more than 256 MiB".into()) } else { Ok(()) }
    }

    #[inline]
    pub fn record(&mut self, partition: &[u8], record: &[u8]) -> Result<(), String> {
        if !(partition.is_empty() && self.partition.is_empty()) && self.partition != partition {
            self.add(PARTITION, partition)?;
            self.partition = partition.into();
        }
        self.add(RECORD, record)
    }

    pub fn annotate(&mut self, metadata: &[u8]) -> Result<(), String> {
        if self.ends_in_record {
            self.add(METADATA, metadata)
        } else {
            Err("metadata is set once, right after its record".into())
        }
    }

    pub fn announce(&mut self, names: &[Cow<str>]) -> Result<(), String> {
        if names.len() > MAX_PARTITIONS {
            return Err("a source has at most 10,000 partitions".into());
        }
        self.add(PARTITIONS, serde_json::json!(names).to_string().as_bytes())
    }

    pub fn finish(self) -> Result<Vec<u8>, String> {
        self.check_size().map(|()| self.bytes)
    }

    /// Each partition's records are one chunk, so that a checkpoint takes all or none of them. `count` is the number of records so far,
    /// which gives each its `line`. `None` if the log is damaged.
    pub fn read(mut rest: &[u8], decoding: &Decoding, count: &mut u64) -> Option<Polled> {
        let (mut polled, mut open) =
            (Polled { chunks: Vec::new(), partitions: None }, IndexMap::<&[u8], Option<Chunk>>::new());
        let (mut partition, mut place) = (&[][..], None);
        while !rest.is_empty() {
            let record = match next_entry(&mut rest)? {
                (RECORD, record) => record,
                (PARTITION, name) => {
                    (partition, place) = (name, None);
                    continue;
                }
                (PARTITIONS, names) => {
                    let names =
                        serde_json::from_slice::<Vec<String>>(names).ok().filter(|it| it.len() <= MAX_PARTITIONS)?;
                    polled.partitions =
                        Some(names.into_iter().map(|name| Partition { name: name.into(), number: 0 }).collect());
                    continue;
                }
                _ => return None,
            };
            let place = *place.get_or_insert_with(|| {
                let entry = open.entry(partition);
                let index = entry.index();
                entry.or_default();
                index
            });
            let chunk = open[place].get_or_insert_with(|| {
                let mut chunk = Chunk::framed(decoding.codec);
                chunk.reserve(if partition.is_empty() { record.len() + rest.len() } else { 0 });
                chunk.provenance.lines_before = *count;
                chunk.provenance.file = (!partition.is_empty()).then(|| String::from_utf8_lossy(partition).into());
                chunk
            });
            let mut origin = (*count - chunk.provenance.lines_before) as u32;
            if rest.first() == Some(&METADATA) {
                let metadata = metadata::changed(None, next_entry(&mut rest)?.1).ok()?;
                origin = chunk.provenance.annotate(origin, str::from_utf8(&metadata).ok()?);
            }
            chunk.push_message(decoding, origin, Some(record));
            *count += 1;
        }
        polled.chunks.extend(open.into_values().flatten());
        Some(polled)
    }
}
