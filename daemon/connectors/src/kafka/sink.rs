//! Produces to a topic. Only the broker's delivery report confirms an event.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::message::Header;
use rdkafka::producer::{BaseProducer, BaseRecord};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientOptions, Connection, check_topic};
use super::reports::Outcome;
use super::sender::{Interruption, REPORT_WAIT, Record, Sender};
use super::topic_config::TopicConfig;
use headgate_data::codec::{Encoder, Encoding};
use headgate_data::event::{Event, KafkaRecords, time};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::{
    ConnectorError, Context, EncodingOptions, Invalid, Next, Options, Runnable, Sink, SinkContext, SinkInput, Sql,
    Stats,
};

const DEFAULTS: &[(&str, &str)] = &[
    // Retries neither reorder nor repeat.
    ("enable.idempotence", "true"),
    // Keys go to the partitions that Java clients would choose.
    ("partitioner", "murmur2_random"),
    ("message.timeout.ms", "0"),
    ("queue.buffering.max.kbytes", "32768"),
];
/// The client's own default for `batch.size`.
const BATCH_SIZE: u64 = 1_000_000;

/// Sends each event to a topic, as one record.
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    /// The topic to write to.
    topic: String,
    /// The record's key. Default: the key that the event came with.
    key: Option<Sql>,
    #[serde(flatten)]
    client: ClientOptions,
    #[serde(flatten)]
    encoding: EncodingOptions,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        check_topic("topic", &self.topic)?;
        Ok(Runnable::Sink(Arc::new(KafkaSink {
            connection: self.client.build::<BaseProducer>(context, DEFAULTS)?,
            topic: self.topic,
            key: self.key.map(|key| context.expression("key", &key)).transpose()?,
            encoding: self.encoding.build()?,
            stats: context.stats.clone(),
        })))
    }
}

struct KafkaSink {
    connection: Connection,
    topic: String,
    key: Option<Expression>,
    encoding: Encoding,
    stats: Arc<Stats>,
}

impl KafkaSink {
    /// The client's configuration, with batches that the topic can take.
    fn config_for(&self, topic: &TopicConfig) -> ClientConfig {
        let mut config = self.connection.config.clone();
        let batch_size = config.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(BATCH_SIZE);
        if let Some(limit) = topic.max_batch_size.filter(|limit| (1..batch_size).contains(limit)) {
            config.set("batch.size", limit.to_string());
        }
        config
    }

    fn record<'a>(
        &'a self,
        number: usize,
        event: Event<'a>,
        value: Option<&'a [u8]>,
        scope: &'a Scope,
    ) -> Result<Record<'a>, String> {
        let mut record = BaseRecord::with_opaque_to(&self.topic, number);
        record.payload = value;
        if let Some((records, origin)) = event.kafka() {
            record.key = records.key(origin);
            for (name, value) in records.headers(origin) {
                let header = Header { key: &String::from_utf8_lossy(name), value };
                record.headers = Some(record.headers.unwrap_or_default().insert(header));
            }
        }
        // A tombstone has no fields to make a key of, and means nothing without the one that it came with.
        if let Some(key) = self.key.as_ref().filter(|_| value.is_some()) {
            let text = key.value(event, scope).and_then(|key| (!key.is_null()).then(|| key.text(scope)).transpose());
            let text = text.map_err(|fault| format!("key: {fault}"))?;
            // The text that `META` gives for a binary key stands for that key's bytes.
            let is_own_key = text
                .zip(record.key)
                .is_some_and(|(text, own)| text.len() > own.len() && text == KafkaRecords::text(own));
            if !is_own_key {
                record.key = text.map(str::as_bytes);
            }
        }
        Ok(record)
    }

    fn produce(&self, sender: &mut Sender, context: &dyn SinkContext) -> Result<(), Interruption> {
        let mut encoder = Encoder::new(&self.encoding);
        let mut value = Vec::new();
        loop {
            match context.next(sender.patience()) {
                Next::Stop => return Ok(()),
                Next::Idle => sender.poll(REPORT_WAIT)?,
                // The client sends its records within milliseconds by itself.
                Next::Input(SinkInput::Barrier(_) | SinkInput::Committed(_)) => sender.poll(Duration::ZERO)?,
                Next::Input(SinkInput::Batch(batch)) => {
                    let first = sender.reports().add(batch.len());
                    let mut scope = Scope::new(time::now());
                    for (number, event) in (first..).zip(batch.iter()) {
                        value.clear();
                        scope.reset();
                        let has_value = encoder.message(event, &mut value);
                        match has_value
                            .and_then(|has_value| self.record(number, event, has_value.then_some(&value), &scope))
                        {
                            Ok(record) => sender.send(record)?,
                            Err(why) => sender.reports().record(number, Outcome::Refused(why)),
                        }
                    }
                    sender.poll(Duration::ZERO)?;
                }
            }
        }
    }
}

impl Sink for KafkaSink {
    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        let Connection { config, token_file } = &self.connection;
        // The library's admin client cannot be given a token.
        let topic = if token_file.is_set() { None } else { TopicConfig::fetch(config, &self.topic) };
        let topic = topic.unwrap_or_default();
        let config = self.config_for(&topic);
        let mut sender = Sender::connect(&config, token_file.clone(), &self.topic, self.stats.clone(), context)?;
        sender.is_compacted = topic.is_compacted;
        let outcome = match self.produce(&mut sender, context) {
            Ok(()) | Err(Interruption::Stop) => sender.finish(),
            failed => failed,
        };
        match outcome {
            Err(Interruption::Failed(code)) => Err(format!("cannot produce to `{}`: {code}", self.topic).into()),
            Ok(()) | Err(Interruption::Stop) => Ok(()),
        }
    }
}
