//! Gathers records into a chunk, with their keys and headers.

use rdkafka::message::{BorrowedMessage, Headers, Message};

use crate::schemas::{Catalog, ChunkDecoder, KeyFormat, RegistryWait, Schemas};
use headgate_data::codec::{Chunk, Decoding};
use headgate_data::event::{KafkaRecord, KafkaRecords, Scanner, json};

/// Reads text that the client library takes to be UTF-8. `None` if it is not.
pub(super) fn read_text<T>(read: impl FnOnce() -> T) -> Option<T> {
    headgate_model::panics::catch(read).ok()
}

/// How a source reads keys and values, with the schemas that it has loaded.
pub(super) struct RecordDecoding<'a> {
    values: &'a Decoding,
    catalogs: Schemas<Catalog>,
}

impl<'a> RecordDecoding<'a> {
    pub fn open(values: &'a Decoding, schemas: &Schemas) -> Result<RecordDecoding<'a>, String> {
        Ok(RecordDecoding { values, catalogs: schemas.open()? })
    }

    fn catalogs<'m>(&mut self, message: &'m BorrowedMessage) -> impl Iterator<Item = (&mut Catalog, &'m [u8])> {
        let of_keys = if let KeyFormat::Schema(catalog) = &mut self.catalogs.key { Some(catalog) } else { None };
        self.catalogs.value.as_mut().zip(message.payload()).into_iter().chain(of_keys.zip(message.key()))
    }

    /// If so, call [`RecordDecoding::load_schemas`] before the message is pushed.
    #[inline]
    pub fn lacks_schema(&mut self, message: &BorrowedMessage) -> bool {
        self.catalogs(message).any(|(catalog, bytes)| catalog.lacks(bytes))
    }

    /// Waits for as long as the registry is down. False means stop.
    pub fn load_schemas(&mut self, message: &BorrowedMessage, patience: &RegistryWait) -> bool {
        self.catalogs(message).all(|(catalog, bytes)| !catalog.lacks(bytes) || catalog.load(bytes, patience))
    }

    /// Appends the key as JSON, and returns whether its codec gives any.
    fn write_key(&self, key: &[u8], out: &mut Vec<u8>) -> Result<bool, String> {
        match &self.catalogs.key {
            KeyFormat::Text => return Ok(false),
            KeyFormat::Json => {
                Scanner::default().validate(key).map_err(|error| error.to_string())?;
                json::write_compact(out, key);
            }
            KeyFormat::Schema(catalog) => catalog.schema_of(key)?.write_json(key, self.values.max_event_size, out)?,
        }
        Ok(true)
    }
}

#[derive(Default)]
pub(super) struct ChunkBuilder {
    chunk: Option<Chunk>,
    decoder: Option<ChunkDecoder>,
    records: KafkaRecords,
}

impl ChunkBuilder {
    pub fn size(&self) -> usize {
        self.chunk.as_ref().map_or(0, Chunk::size) + self.records.bytes.len() + self.records.records.len() * 64
    }

    pub fn push(
        &mut self,
        message: &BorrowedMessage,
        topic: &str,
        latest_timestamp: Option<i64>,
        decoding: &RecordDecoding,
    ) {
        let records = &mut self.records;
        let topic = records.topics.iter().position(|known| **known == *topic).unwrap_or_else(|| {
            records.topics.push(topic.into());
            records.topics.len() - 1
        });
        let origin = records.records.len() as u32;
        let first_header = records.headers.len() as u32;
        let has_readable_headers = message.headers().is_none_or(|headers| {
            let read = read_text(|| {
                for header in headers.iter() {
                    let kept = (records.keep(header.key.as_bytes()), header.value.map(|value| records.keep(value)));
                    records.headers.push(kept);
                }
            });
            read.is_some()
        });
        let start = records.bytes.len();
        let is_decoded = message.key().map_or(Ok(false), |key| decoding.write_key(key, &mut records.bytes));
        let record = KafkaRecord {
            decoded_key: (is_decoded == Ok(true)).then_some(start as u32..records.bytes.len() as u32),
            topic: topic as u32,
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis(),
            latest_timestamp,
            key: message.key().map(|key| records.keep(key)),
            headers: first_header..records.headers.len() as u32,
            tombstone: message.payload().is_none(),
        };
        records.records.push(record);
        let (values, payload) = (decoding.values, message.payload());
        let chunk = self.chunk.get_or_insert_with(|| Chunk::framed(values.codec));
        let schema = decoding.catalogs.value.as_ref().zip(payload).map(|(catalog, value)| catalog.schema_of(value));
        match (is_decoded, schema.transpose()) {
            _ if !has_readable_headers => {
                chunk.refuse(origin, payload.unwrap_or_default(), "a header's name is not UTF-8")
            }
            (Err(why), _) => chunk.refuse(origin, payload.unwrap_or_default(), format!("key: {why}")),
            (_, Err(why)) => chunk.refuse(origin, payload.unwrap_or_default(), why),
            (_, Ok(schema)) => {
                if let Some(schema) = schema {
                    self.decoder.get_or_insert_with(|| ChunkDecoder::new(values.max_event_size)).add(schema);
                }
                chunk.push_message(values, origin, payload);
            }
        }
    }

    pub fn take(&mut self) -> Chunk {
        let ChunkBuilder { chunk, decoder, records } = std::mem::take(self);
        let mut chunk = chunk.unwrap_or_default();
        chunk.provenance.kafka = Some(records);
        chunk.decoder = decoder.map(|decoder| Box::new(decoder) as _);
        chunk
    }
}
