//! Gathers records into a chunk, with their keys and headers.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::message::{BorrowedMessage, Headers, Message};

use headgate_data::codec::{Chunk, Decoding};
use headgate_data::event::{KafkaRecord, KafkaRecords};

thread_local! {
    static EXPECTS_PANIC: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread is the client library's answer to text from the broker that is not UTF-8.
pub fn expects_panic() -> bool {
    EXPECTS_PANIC.get()
}

/// Reads text that the client library takes to be UTF-8. `None` if it is not.
pub(super) fn read_text<T>(read: impl FnOnce() -> T) -> Option<T> {
    EXPECTS_PANIC.set(true);
    let text = catch_unwind(AssertUnwindSafe(read));
    EXPECTS_PANIC.set(false);
    text.ok()
}

#[derive(Default)]
pub(super) struct ChunkBuilder {
    chunk: Option<Chunk>,
    records: KafkaRecords,
}

impl ChunkBuilder {
    pub fn size(&self) -> usize {
        self.chunk.as_ref().map_or(0, Chunk::size) + self.records.bytes.len() + self.records.records.len() * 64
    }

    pub fn push(&mut self, message: &BorrowedMessage, topic: &str, latest_timestamp: Option<i64>, decoding: &Decoding) {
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
        let record = KafkaRecord {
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
        let chunk = self.chunk.get_or_insert_with(|| Chunk::framed(decoding.codec));
        if has_readable_headers {
            chunk.push_message(decoding, origin, message.payload());
        } else {
            chunk.refuse(origin, message.payload().unwrap_or_default(), "a header's name is not UTF-8");
        }
    }

    pub fn take(&mut self) -> Chunk {
        let ChunkBuilder { chunk, records } = std::mem::take(self);
        let mut chunk = chunk.unwrap_or_default();
        chunk.provenance.kafka = Some(records);
        chunk
    }
}
