//! Produces to a topic. Only the broker's delivery report confirms an event.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Header;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientOptions, check_topic, explain, is_informative};
use crate::{FLUSH_TIMEOUT, POLL_INTERVAL};
use headgate_data::codec::{Encoder, Encoding};
use headgate_data::event::{Event, time};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::{
    Ack, ConnectorError, Context, EncodingOptions, Invalid, Next, Options, Runnable, Sink, SinkContext, SinkInput, Sql,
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
const REPORT_WAIT: Duration = Duration::from_millis(1);
const STALL_WARNING_AFTER: Duration = Duration::from_secs(10);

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
            config: self.client.build(context, DEFAULTS)?,
            topic: self.topic,
            key: self.key.map(|key| context.expression("key", &key)).transpose()?,
            encoding: self.encoding.build()?,
            stats: context.stats.clone(),
        })))
    }
}

struct KafkaSink {
    config: ClientConfig,
    topic: String,
    key: Option<Expression>,
    encoding: Encoding,
    stats: Arc<Stats>,
}

enum Outcome {
    Delivered,
    Refused(String),
    /// The event is not at fault, so it is sent again by a new client.
    Failed(Code),
}

impl From<&KafkaError> for Outcome {
    fn from(error: &KafkaError) -> Outcome {
        match error.rdkafka_error_code().unwrap_or(Code::Fail) {
            code @ (Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidTimestamp) => Outcome::Refused(format!("Kafka refused the record: {code}")),
            code => Outcome::Failed(code),
        }
    }
}

/// The outcomes of the unconfirmed events, in order, and the number of the first.
struct Reports {
    outcomes: Mutex<(usize, VecDeque<Option<Outcome>>)>,
    stats: Arc<Stats>,
}

impl Reports {
    fn record(&self, number: usize, outcome: Outcome) {
        let (first, outcomes) = &mut *self.outcomes.lock();
        if let Some(slot) = outcomes.get_mut(number.wrapping_sub(*first)) {
            *slot = Some(outcome);
        }
    }

    /// Confirms the events before the first that has no outcome yet. Returns how many, and how many are left.
    fn confirm(&self, context: &dyn SinkContext) -> Result<(usize, usize), Code> {
        let (first, outcomes) = &mut *self.outcomes.lock();
        let mut ack = Ack::default();
        while let Some(outcome) =
            outcomes.pop_front_if(|outcome| matches!(outcome, Some(Outcome::Delivered | Outcome::Refused(_))))
        {
            if let Some(Outcome::Refused(why)) = outcome {
                ack.refused.push((ack.events, why));
            }
            ack.events += 1;
        }
        let confirmed = ack.events;
        if confirmed > 0 {
            *first += confirmed;
            context.confirm(ack);
        }
        match outcomes.front() {
            Some(Some(Outcome::Failed(code))) => Err(*code),
            _ => Ok((confirmed, outcomes.len())),
        }
    }
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        if is_informative(&error) {
            self.stats.report_error(reason);
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, number: usize) {
        self.record(number, result.as_ref().map_or_else(|(error, _)| error.into(), |_| Outcome::Delivered));
    }
}

impl KafkaSink {
    fn connect(&self) -> Result<BaseProducer<Reports>, String> {
        let reports = Reports { outcomes: Mutex::default(), stats: self.stats.clone() };
        self.config.create_with_context(reports).map_err(|error| explain(&error))
    }

    fn record<'a>(
        &'a self,
        number: usize,
        event: Event<'a>,
        value: Option<&'a [u8]>,
        scope: &'a Scope,
    ) -> Result<BaseRecord<'a, [u8], [u8], usize>, String> {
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
            record.key = text.map_err(|fault| format!("key: {fault}"))?.map(str::as_bytes);
        }
        Ok(record)
    }

    fn produce(&self, producer: &BaseProducer<Reports>, context: &dyn SinkContext) -> Result<(), Code> {
        let reports = producer.context();
        let mut encoder = Encoder::new(&self.encoding);
        let mut value = Vec::new();
        let mut number = 0;
        let mut waiting = 0;
        let mut progress_at = Instant::now();
        loop {
            // While the broker is slow there is nothing to gain from looking for reports a thousand times a second.
            let timeout = if waiting == 0 { POLL_INTERVAL } else { (progress_at.elapsed() / 10).min(POLL_INTERVAL) };
            match context.next(timeout) {
                Next::Stop => return Ok(()),
                Next::Idle => producer.poll(REPORT_WAIT),
                // The client sends its records within milliseconds by itself.
                Next::Input(SinkInput::Barrier(_) | SinkInput::Committed(_)) => producer.poll(Duration::ZERO),
                Next::Input(SinkInput::Batch(batch)) => {
                    reports.outcomes.lock().1.extend(batch.iter().map(|_| None));
                    let mut scope = Scope::new(time::now());
                    for event in batch.iter() {
                        value.clear();
                        scope.reset();
                        let has_value = encoder.message(event, &mut value);
                        match has_value
                            .and_then(|has_value| self.record(number, event, has_value.then_some(&value), &scope))
                        {
                            Ok(record) => enqueue(producer, record, context)?,
                            Err(why) => reports.record(number, Outcome::Refused(why)),
                        }
                        number += 1;
                    }
                    producer.poll(Duration::ZERO);
                }
            }
            let (confirmed, left) = reports.confirm(context)?;
            if confirmed > 0 || waiting == 0 {
                progress_at = Instant::now();
            } else if progress_at.elapsed() > STALL_WARNING_AFTER && self.stats.status().1.is_none() {
                self.stats.report_error(format!(
                    "Kafka has confirmed nothing for `{}` in 10 seconds; does the topic exist?",
                    self.topic
                ));
            }
            waiting = left;
        }
    }
}

fn enqueue(
    producer: &BaseProducer<Reports>,
    mut record: BaseRecord<[u8], [u8], usize>,
    context: &dyn SinkContext,
) -> Result<(), Code> {
    while let Err((error, unsent)) = producer.send(record) {
        if error.rdkafka_error_code() != Some(Code::QueueFull) {
            producer.context().record(unsent.delivery_opaque, (&error).into());
            break;
        }
        producer.poll(10 * REPORT_WAIT);
        producer.context().confirm(context)?;
        if !context.sleep(Duration::ZERO) {
            break;
        }
        record = unsent;
    }
    Ok(())
}

impl Sink for KafkaSink {
    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        let producer = self.connect()?;
        let produced = self.produce(&producer, context).and_then(|()| {
            // Records in flight would otherwise be sent again by the sink that replaces this one.
            let _ = producer.flush(FLUSH_TIMEOUT);
            producer.context().confirm(context)
        });
        produced.map(drop).map_err(|code| format!("cannot produce to `{}`: {code}", self.topic).into())
    }
}
