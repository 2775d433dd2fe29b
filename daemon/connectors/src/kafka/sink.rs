//! Produces to a topic. Only the broker's delivery report confirms an event.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use rdkafka::ClientConfig;
use rdkafka::message::Header;
use rdkafka::producer::{BaseProducer, BaseRecord};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientOptions, Connection};
use super::sender::{Interruption, REPORT_WAIT, Record, Sender};
use super::topic_config::TopicConfig;
use super::topic_template::{check_template, render_topic};
use crate::event_time::EventTime;
use headgate_data::codec::{Encoder, Encoding};
use headgate_data::event::{Batch, Event, KafkaRecords, time};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::{
    ConnectorError, Context, EncodingOptions, Invalid, Next, Options, Runnable, Sink, SinkContext, SinkInput, Sql,
    Stats, Template, TemplateText,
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
    /// The topic to write to. A [template](kafka.md#a-topic-for-each-event) must start with fixed text.
    topic: TemplateText,
    /// The record's key. Default: the key that the event came with.
    key: Option<Sql>,
    /// Headers to add after those that the event came with.
    headers: Option<IndexMap<String, TemplateText>>,
    /// The record's timestamp. Default: the clock.
    time: Option<Sql>,
    #[serde(flatten)]
    client: ClientOptions,
    #[serde(flatten)]
    encoding: EncodingOptions,
}

impl Options for SinkOptions {
    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let topic = context.template("topic", &self.topic)?;
        check_template(&topic)?;
        let mut headers = Vec::new();
        for (name, text) in self.headers.unwrap_or_default() {
            let value = context.template("headers", &text)?.of_entry(&name);
            headers.push((name, value));
        }
        Ok(Runnable::Sink(Arc::new(KafkaSink {
            connection: self.client.build::<BaseProducer>(context, DEFAULTS)?,
            topic,
            headers,
            time: self.time.map(|time| EventTime::new(Some(&time), context)).transpose()?,
            key: self.key.map(|key| context.expression("key", &key)).transpose()?,
            encoding: self.encoding.build()?,
            stats: context.stats.clone(),
        })))
    }
}

struct KafkaSink {
    connection: Connection,
    topic: Template,
    headers: Vec<(String, Template)>,
    time: Option<EventTime>,
    key: Option<Expression>,
    encoding: Encoding,
    stats: Arc<Stats>,
}

/// Room for the parts of one record.
#[derive(Default)]
struct Buffers {
    value: Vec<u8>,
    topic: String,
    header: String,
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
        topic: &'a str,
        event: Event<'a>,
        value: Option<&'a [u8]>,
        scope: &'a Scope,
    ) -> Result<Record<'a>, String> {
        let mut record = BaseRecord::with_opaque_to(topic, number);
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

    /// A tombstone has no fields, and must not be lost for the lack of one. So it goes without what cannot be worked out.
    fn add_headers_and_time(
        &self,
        record: &mut Record,
        event: Event,
        scope: &Scope,
        text: &mut String,
    ) -> Result<(), String> {
        let is_tombstone = record.payload.is_none();
        for (name, template) in &self.headers {
            match template.render(event, scope, text) {
                Ok(()) => {
                    let header = Header { key: name, value: Some(text.as_bytes()) };
                    record.headers = Some(record.headers.take().unwrap_or_default().insert(header));
                }
                Err(_) if is_tombstone => {}
                Err(why) => return Err(why),
            }
        }
        match self.time.as_ref().map_or(Ok(None), |time| time.of(event, scope)) {
            // The client takes 0 for the clock.
            Ok(nanos) => record.timestamp = nanos.map(|nanos| (nanos / 1_000_000).max(1)),
            Err(_) if is_tombstone => {}
            Err(why) => return Err(why),
        }
        Ok(())
    }

    fn send_batch(
        &self,
        batch: &Batch,
        sender: &mut Sender,
        context: &dyn SinkContext,
        encoder: &mut Encoder,
        buffers: &mut Buffers,
    ) -> Result<(), Interruption> {
        let (mut scope, control_topics) = (Scope::new(time::now()), context.control_topics());
        let Buffers { value, topic, header } = buffers;
        for (number, event) in (sender.expect(batch.len())..).zip(batch.iter()) {
            value.clear();
            scope.reset();
            let name = match self.topic.constant() {
                Some(name) => Ok(name),
                None => render_topic(&self.topic, event, &scope, &control_topics, topic).map(|()| topic.as_str()),
            };
            let encoded = name.and_then(|name| Ok((name, encoder.message(event, value)?)));
            let record = encoded.and_then(|(name, has_value)| {
                let mut record = self.record(number, name, event, has_value.then_some(&value[..]), &scope)?;
                self.add_headers_and_time(&mut record, event, &scope, header).map(|()| record)
            });
            match record {
                Ok(record) => sender.send(record)?,
                Err(why) => sender.refuse(number, why),
            }
        }
        Ok(())
    }

    fn produce(&self, sender: &mut Sender, context: &dyn SinkContext) -> Result<(), Interruption> {
        let (mut encoder, mut buffers) = (Encoder::new(&self.encoding), Buffers::default());
        loop {
            match context.next(sender.patience()) {
                Next::Stop => return Ok(()),
                Next::Idle => sender.poll(REPORT_WAIT)?,
                // The client sends its records within milliseconds by itself.
                Next::Input(SinkInput::Barrier(_) | SinkInput::Committed(_)) => sender.poll(Duration::ZERO)?,
                Next::Input(SinkInput::Batch(batch)) => {
                    self.send_batch(&batch, sender, context, &mut encoder, &mut buffers)?;
                    sender.poll(Duration::ZERO)?;
                }
            }
        }
    }
}

impl Sink for KafkaSink {
    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        let Connection { config, token_file } = &self.connection;
        let name = self.topic.constant();
        // The library's admin client cannot be given a token.
        let topic = name.filter(|_| !token_file.is_set()).and_then(|name| TopicConfig::fetch(config, name));
        let topic = topic.unwrap_or_default();
        let mut sender =
            Sender::connect(self.config_for(&topic), token_file.clone(), name, self.stats.clone(), context)?;
        sender.is_compacted = topic.is_compacted;
        let outcome = match self.produce(&mut sender, context) {
            Ok(()) | Err(Interruption::Stop) => sender.finish(),
            failed => failed,
        };
        match outcome {
            Err(Interruption::Failed(why)) => Err(why.into()),
            Ok(()) | Err(Interruption::Stop) => Ok(()),
        }
    }
}
