//! Where events came from: their metadata and position. One table serves every batch derived from one read.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Form, Path, RowKind, Step};

/// A buffered batch is stored with its provenance, so the serde form is part of the store's format.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Provenance {
    pub file: Option<Arc<str>>,
    pub peer: Option<Arc<str>>,
    /// The lines or messages that came before origin 0.
    pub lines_before: u64,
    /// Where counting lines began, for a file that was not read from its start.
    pub from_byte: u64,
    pub kafka: Option<KafkaRecords>,
    /// Metadata of single rows. If a row's origin has the bit [`NOTED`] set, its other bits index this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
    /// The id of the source node, or 0.
    #[serde(default)]
    pub source: u32,
    /// Behind a source with a state topic: the id of the lease on the partition that the events stem from. Otherwise 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lease: u64,
    /// Every partition that the source was reading, or had yet to read, when it read these events.
    #[serde(skip)]
    pub partitions: Option<Arc<[Partition]>>,
    #[serde(skip)]
    pub failed_input: Option<Arc<FailedInput>>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// Says of a batch of `err` events that each holds an input of its node, which a replay can therefore give it again.
#[derive(Debug)]
pub struct FailedInput {
    pub node: u32,
    /// The index of the input port.
    pub port: usize,
    /// The rows whose event was no plain object, which its JSON text does not show for certain.
    pub unusual: Vec<(usize, Form, RowKind)>,
}

/// A piece of a source's input that has an order of its own: a file, or a topic's partition.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Partition {
    pub name: Arc<str>,
    pub number: i32,
}

impl Partition {
    pub fn file(path: &std::path::Path) -> Partition {
        Partition { name: path.to_string_lossy().into(), number: 0 }
    }
}

pub(super) const NOTED: u32 = 1 << 31;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Note {
    /// The line or record that the row stems from.
    pub origin: u32,
    /// All of the row's metadata, as a JSON object. It has `kafka` only if a script has written that.
    pub metadata: Arc<str>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct KafkaRecords {
    pub topics: Vec<Arc<str>>,
    pub records: Vec<KafkaRecord>,
    /// Names and values, as ranges of `bytes`.
    pub headers: Vec<(Range<u32>, Option<Range<u32>>)>,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct KafkaRecord {
    /// An index into `topics`.
    pub topic: u32,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
    /// The partition's latest timestamp up to this record. If the record is a control message, this is its time.
    pub latest_timestamp: Option<i64>,
    pub key: Option<Range<u32>>,
    /// The key as JSON, for a source with a `key_codec`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decoded_key: Option<Range<u32>>,
    /// A range of `headers`.
    pub headers: Range<u32>,
    pub tombstone: bool,
}

impl KafkaRecords {
    pub fn keep(&mut self, bytes: &[u8]) -> Range<u32> {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes);
        start..self.bytes.len() as u32
    }

    /// Adds a record of another table with the same topics, and returns its new index.
    fn copy_from(&mut self, all: &KafkaRecords, record: &KafkaRecord) -> u32 {
        let first_header = self.headers.len() as u32;
        for (name, value) in all.headers(record) {
            let header = (self.keep(name), value.map(|value| self.keep(value)));
            self.headers.push(header);
        }
        let key = all.key(record).map(|key| self.keep(key));
        let decoded_key = all.decoded_key(record).map(|key| self.keep(key));
        self.records.push(KafkaRecord {
            key,
            decoded_key,
            headers: first_header..self.headers.len() as u32,
            ..*record
        });
        self.records.len() as u32 - 1
    }

    fn bytes_at(&self, range: &Range<u32>) -> &[u8] {
        self.bytes.get(range.start as usize..range.end as usize).unwrap_or_default()
    }

    pub fn topic(&self, record: &KafkaRecord) -> &str {
        self.topics.get(record.topic as usize).map_or("", |topic| topic)
    }

    pub fn key(&self, record: &KafkaRecord) -> Option<&[u8]> {
        record.key.as_ref().map(|key| self.bytes_at(key))
    }

    pub fn decoded_key(&self, record: &KafkaRecord) -> Option<&[u8]> {
        record.decoded_key.as_ref().map(|key| self.bytes_at(key))
    }

    pub fn headers(&self, record: &KafkaRecord) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let headers = self.headers.get(record.headers.start as usize..record.headers.end as usize).unwrap_or_default();
        headers.iter().map(|(name, value)| (self.bytes_at(name), value.as_ref().map(|value| self.bytes_at(value))))
    }

    /// A key or a header as text. Each byte that is not UTF-8 becomes U+FFFD and two hex digits, so that different bytes
    /// give different text.
    pub fn text(bytes: &[u8]) -> Cow<'_, str> {
        if let Ok(text) = std::str::from_utf8(bytes) {
            return text.into();
        }
        let mut text = String::new();
        for chunk in bytes.utf8_chunks() {
            // A U+FFFD among the bytes is spelled out too, or it could be taken for the start of an escape.
            text += &chunk.valid().replace('\u{fffd}', "\u{fffd}ef\u{fffd}bf\u{fffd}bd");
            for byte in chunk.invalid() {
                let _ = write!(text, "\u{fffd}{byte:02x}");
            }
        }
        text.into()
    }

    const FIELDS: [&str; 7] = ["key", "headers", "topic", "partition", "offset", "timestamp", "tombstone"];

    fn write_field(&self, record: &KafkaRecord, name: &str, out: &mut Vec<u8>) {
        use super::json::write_value;
        let text = KafkaRecords::text;
        match name {
            "key" if let Some(decoded) = self.decoded_key(record) => out.extend_from_slice(decoded),
            "key" => write_value(out, &self.key(record).map(text)),
            "headers" => {
                let header = |(key, value): (_, Option<_>)| json!({"key": text(key), "value": value.map(text)});
                write_value(out, &self.headers(record).map(header).collect::<Value>());
            }
            "topic" => write_value(out, self.topic(record)),
            "partition" => write_value(out, &record.partition),
            "offset" => write_value(out, &record.offset),
            "timestamp" => write_value(out, &record.timestamp),
            "tombstone" => write_value(out, &record.tombstone),
            _ => {}
        }
    }
}

impl Provenance {
    /// The origin of a row that no input caused.
    pub const NOWHERE: u32 = u32::MAX;

    /// Keeps metadata that a source has for one record, and returns the origin to give that record.
    pub fn annotate(&mut self, origin: u32, metadata: &str) -> u32 {
        let same = self.notes.last().filter(|last| *last.metadata == *metadata).map(|last| last.metadata.clone());
        self.notes.push(Note { origin, metadata: same.unwrap_or_else(|| metadata.into()) });
        NOTED | (self.notes.len() as u32 - 1)
    }

    fn note(&self, origin: u32) -> Option<&Note> {
        self.notes.get(origin.checked_sub(NOTED)? as usize)
    }

    /// The line or record that a row was read from, even if a script has given the row a note since.
    pub(super) fn input_origin(&self, origin: u32) -> u32 {
        self.note(origin).map_or(origin, |note| note.origin)
    }

    pub(super) fn kafka(&self, origin: u32) -> Option<(&KafkaRecords, &KafkaRecord)> {
        let records = self.kafka.as_ref()?;
        Some((records, records.records.get(self.input_origin(origin) as usize)?))
    }

    #[inline]
    pub(super) fn written_kafka(&self, origin: u32) -> Option<&[u8]> {
        Step::member(self.note(origin)?.metadata.as_bytes(), "kafka")
    }

    /// Whether a batch with this many events uses less than half of the metadata.
    pub(super) fn is_mostly_unused(&self, events: usize) -> bool {
        self.kafka.as_ref().map_or(0, |kafka| kafka.records.len()).max(self.notes.len()) > 2 * events
    }

    /// A copy with only the metadata of these origins. The origins are updated to point into the copy.
    pub(super) fn only_for<'a>(&self, origins: impl Iterator<Item = &'a mut u32>) -> Provenance {
        let mut kafka =
            self.kafka.as_ref().map(|all| KafkaRecords { topics: all.topics.clone(), ..KafkaRecords::default() });
        let mut notes = Vec::new();
        for origin in origins {
            let input_origin = match (&mut kafka, self.kafka(*origin)) {
                (Some(own), Some((all, record))) => own.copy_from(all, record),
                (Some(_), None) => Provenance::NOWHERE,
                (None, _) => self.input_origin(*origin),
            };
            *origin = match self.note(*origin) {
                Some(note) => {
                    notes.push(Note { origin: input_origin, metadata: note.metadata.clone() });
                    NOTED | (notes.len() as u32 - 1)
                }
                None => input_origin,
            };
        }
        let file = self.file.clone();
        let peer = self.peer.clone();
        let partitions = self.partitions.clone();
        Provenance { file, peer, kafka, notes, partitions, failed_input: self.failed_input.clone(), ..*self }
    }

    /// The memory that the metadata takes.
    pub fn weight(&self) -> usize {
        let size = |kafka: &KafkaRecords| size_of_val(&kafka.records[..]) + size_of_val(&kafka.headers[..]);
        let notes: usize = self.notes.iter().map(|note| size_of::<Note>() + note.metadata.len()).sum();
        self.kafka.as_ref().map_or(0, |kafka| kafka.bytes.len() + size(kafka)) + notes
    }

    pub(super) fn ordinal(&self, origin: u32) -> u64 {
        let line = self.lines_before + u64::from(self.input_origin(origin)) + 1;
        self.kafka(origin).map_or(line, |(_, record)| record.offset as u64 ^ (record.partition as u64) << 48)
    }

    pub(super) fn position(&self, origin: u32) -> Value {
        if let Some((records, record)) = self.kafka(origin) {
            return json!({"topic": records.topic(record), "partition": record.partition, "offset": record.offset});
        }
        let known = [
            ("file", self.file.as_deref().map(Value::from)),
            ("peer", self.peer.as_deref().map(Value::from)),
            ("line", (origin != Provenance::NOWHERE).then(|| self.ordinal(origin).into())),
            ("from_byte", (self.from_byte > 0).then(|| self.from_byte.into())),
        ];
        known.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub(super) fn place(&self, origin: u32) -> Option<String> {
        if let Some((records, record)) = self.kafka(origin) {
            return Some(format!("{} partition {} offset {}", records.topic(record), record.partition, record.offset));
        }
        let line = (self.input_origin(origin) != Provenance::NOWHERE).then(|| self.ordinal(origin))?;
        Some(match (self.file.as_ref().or(self.peer.as_ref()), self.from_byte) {
            (Some(name), 0) => format!("{name}:{line}"),
            (Some(name), byte) => format!("{name}, line {line} after byte {byte}"),
            (None, _) => format!("line {line}"),
        })
    }

    pub(super) fn write_own_metadata(&self, origin: u32, out: &mut Vec<u8>) {
        if let Some(note) = self.note(origin) {
            return out.extend_from_slice(note.metadata.as_bytes());
        }
        let known = [("file", &self.file), ("peer", &self.peer)].into_iter().filter(|_| origin != Provenance::NOWHERE);
        let known: indexmap::IndexMap<_, _> = known.filter_map(|(name, text)| Some((name, text.as_ref()?))).collect();
        super::json::write_value(out, &known);
    }

    pub(super) fn peer(&self, origin: u32) -> Option<Cow<'_, str>> {
        match self.note(origin) {
            Some(note) => Step::member(note.metadata.as_bytes(), "peer")
                .and_then(super::json::string_body)
                .map(super::json::unescape),
            None => self.peer.as_deref().map(Into::into),
        }
    }

    pub(super) fn write_metadata(&self, origin: u32, path: &Path, out: &mut Vec<u8>) {
        let start = out.len();
        let mut steps = &path.steps[..];
        let mut write_text = |text: &Option<Arc<str>>| {
            if let Some(text) = text {
                super::json::write_string(out, text);
            }
        };
        match (&*path.name, self.kafka(origin), steps) {
            (name, ..)
                if (name != "kafka" || self.written_kafka(origin).is_some())
                    && let Some(note) = self.note(origin) =>
            {
                out.extend_from_slice(Step::member(note.metadata.as_bytes(), name).unwrap_or_default());
            }
            _ if origin == Provenance::NOWHERE => {}
            ("file", ..) => write_text(&self.file),
            ("peer", ..) => write_text(&self.peer),
            ("kafka", Some((records, record)), [Step::Key(name), deeper @ ..]) => {
                records.write_field(record, name, out);
                steps = deeper;
            }
            ("kafka", Some((records, record)), _) => {
                for (index, name) in KafkaRecords::FIELDS.into_iter().enumerate() {
                    out.push(if index == 0 { b'{' } else { b',' });
                    super::json::write_string(out, name);
                    out.push(b':');
                    records.write_field(record, name, out);
                }
                out.push(b'}');
            }
            _ => {}
        }
        if !steps.is_empty() {
            let whole = out.split_off(start);
            out.extend_from_slice(
                steps.iter().try_fold(&whole[..], |value, step| step.follow(value)).unwrap_or_default(),
            );
        }
    }
}
