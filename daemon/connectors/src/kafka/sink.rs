//! Produces to a topic. Only the broker's delivery report confirms an event.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use rdkafka::ClientConfig;
use rdkafka::message::Header;
use rdkafka::producer::{BaseProducer, BaseRecord};
use schemars::JsonSchema;
use serde::Deserialize;

use super::changelog::{Spelling, is_update, write_envelope};
use super::client::{ClientOptions, Connection};
use super::sender::{Interruption, REPORT_WAIT, Record, Sender};
use super::topic_config::TopicConfig;
use super::topic_template::{check_template, render_topic};
use super::written;
use crate::event_time::EventTime;
use headgate_data::codec::{Codec, Encoder, Encoding};
use headgate_data::event::{Batch, Event, Form, KafkaRecords, time};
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
    /// How the rows of a [changelog](changelogs.md) are written. Default: `op`.
    #[schemars(extend("x-fixed" = true))]
    changelog: Option<Spelling>,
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
        let (changelog, encoding) = (self.changelog.unwrap_or_default(), self.encoding.build()?);
        if changelog == Spelling::Debezium && encoding.codec != Codec::default() {
            return Err(Invalid::new("changelog", "`debezium` applies only with `codec: json`"));
        }
        Ok(Runnable::Sink(Arc::new(KafkaSink {
            connection: self.client.build::<BaseProducer>(context, DEFAULTS)?,
            topic,
            headers,
            time: self.time.map(|time| EventTime::new(Some(&time), context)).transpose()?,
            key: self.key.map(|key| context.expression("key", &key)).transpose()?,
            encoding,
            changelog,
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
    changelog: Spelling,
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
        if let Some(written) = event.written_kafka() {
            written::apply(written, event, scope, &mut record)?;
        } else if let Some((records, origin)) = event.kafka() {
            record.key = records.key(origin);
            for (name, value) in records.headers(origin) {
                let header = Header { key: &String::from_utf8_lossy(name), value };
                record.headers = Some(record.headers.unwrap_or_default().insert(header));
            }
        }
        // A tombstone has no fields to make a key of, and means nothing without the one that it came with.
        if let Some(key) = self.key.as_ref().filter(|_| event.form() != Form::Tombstone) {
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
        if self.changelog == Spelling::Upsert && record.key.is_none() {
            return Err("`changelog: upsert` needs a key for each record, and this one's is missing or NULL".into());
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
            Ok(nanos) => record.timestamp = nanos.map(|nanos| (nanos / 1_000_000).max(1)).or(record.timestamp),
            Err(_) if is_tombstone => {}
            Err(why) => return Err(why),
        }
        Ok(())
    }

    /// Whether the record for the new row of an update also does away with the old one, by having its topic and key.
    fn replaces(&self, old: Event, new: Event, scope: &Scope) -> bool {
        let place = |event| {
            let mut topic = String::new();
            self.topic.render(event, scope, &mut topic).ok()?;
            Some((self.record(0, "", event, None, scope).ok()?.key, topic))
        };
        is_update(old, new) && place(old).is_some_and(|own| Some(own) == place(new))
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
        let (first, mut old_row) = (sender.expect(batch.len()), None);
        // An upsert's value has no `@op`.
        let values = if self.changelog == Spelling::Upsert { &batch.without_kinds() } else { batch };
        for ((number, event), row) in (first..).zip(batch.iter()).zip(values.iter()) {
            value.clear();
            scope.reset();
            if event.kind().retracts()
                && batch.get(number - first + 1).is_some_and(|next| self.replaces(event, next, &scope))
            {
                old_row = Some(event);
                sender.merge_into_next(number);
                continue;
            }
            let has_value = match (self.changelog, old_row.take()) {
                (Spelling::Debezium, old_row) => write_envelope(old_row, event, scope.now(), value),
                (Spelling::Upsert, _) if event.kind().retracts() => Ok(false),
                _ => encoder.message(row, value),
            };
            let name = match self.topic.constant() {
                Some(name) => Ok(name),
                None => render_topic(&self.topic, event, &scope, &control_topics, topic).map(|()| topic.as_str()),
            };
            let encoded = name.and_then(|name| Ok((name, has_value?)));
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
    fn takes_row_kinds(&self) -> bool {
        self.changelog != Spelling::Op
    }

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
