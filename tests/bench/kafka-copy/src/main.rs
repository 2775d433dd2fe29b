//! The least that rdkafka can do: copies the first partition of one topic to another, and looks at nothing.

use std::error::Error;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const POLL_EVERY: i64 = 1024;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [brokers, from, to] = &arguments[..] else { return Err("usage: kafka-copy BROKERS FROM TO".into()) };
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "copy")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.queue.backoff.ms", "10")
        .set("queued.max.messages.kbytes", "16384")
        .create()?;
    let producer: BaseProducer =
        ClientConfig::new().set("bootstrap.servers", brokers).set("enable.idempotence", "true").create()?;
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(from, 0, Offset::Beginning)?;
    consumer.assign(&partitions)?;
    for message in consumer.iter().take_while(|message| !matches!(message, Err(KafkaError::PartitionEOF(_)))) {
        let message = message?;
        let mut record = BaseRecord::<(), _>::to(to).payload(message.payload().unwrap_or_default());
        while let Err((error, unsent)) = producer.send(record) {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            producer.poll(Duration::from_millis(1));
            record = unsent;
        }
        if message.offset() % POLL_EVERY == 0 {
            producer.poll(Duration::ZERO);
        }
    }
    Ok(producer.flush(Duration::from_secs(60))?)
}
