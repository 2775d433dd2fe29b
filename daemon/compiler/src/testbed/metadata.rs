//! Makes the chunk that a source would have read, with the metadata that a step gives.

use headgate_data::codec::{Chunk, Codec, Decoding};
use headgate_data::event::{KafkaRecord, KafkaRecords};
use headgate_model::plan::{TestEvents, TestKafka};

/// `sent` is how many events the source has been given before these.
pub(super) fn chunk_of(TestEvents { events, metadata }: &TestEvents, sent: u64) -> Chunk {
    let mut chunk = match &metadata.kafka {
        Some(kafka) => kafka_chunk(events, kafka, sent),
        None => Chunk::lines(Codec::Json, events.join("\n").into()),
    };
    chunk.provenance.lines_before = sent;
    chunk.provenance.file = metadata.file.as_deref().map(Into::into);
    chunk.provenance.peer = metadata.peer.as_deref().map(Into::into);
    chunk
}

fn kafka_chunk(events: &[String], kafka: &TestKafka, sent: u64) -> Chunk {
    let mut chunk = Chunk::framed(Codec::Json);
    let mut records = KafkaRecords { topics: vec![kafka.topic.as_str().into()], ..KafkaRecords::default() };
    for header in &kafka.headers {
        let name = records.keep(header.key.as_bytes());
        let value = header.value.as_ref().map(|value| records.keep(value.as_bytes()));
        records.headers.push((name, value));
    }
    let key = kafka.key.as_ref().map(|key| records.keep(key.as_bytes()));
    for (event, origin) in events.iter().zip(0..) {
        records.records.push(KafkaRecord {
            decoded_key: None,
            topic: 0,
            partition: kafka.partition,
            offset: kafka.offset.unwrap_or(sent as i64).saturating_add(i64::from(origin)),
            timestamp: kafka.timestamp,
            latest_timestamp: kafka.timestamp,
            key: key.clone(),
            headers: 0..records.headers.len() as u32,
            tombstone: kafka.tombstone,
        });
        chunk.push_message(&Decoding::default(), origin, (!kafka.tombstone).then_some(event.as_bytes()));
    }
    chunk.provenance.kafka = Some(records);
    chunk
}
