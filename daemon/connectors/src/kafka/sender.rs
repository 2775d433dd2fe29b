//! Drives one producer: queues records, confirms what is delivered, and finds the bad records of a refused batch.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use parking_lot::MutexGuard;
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Message, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::client::TokenFile;
use super::producer::{self, Callbacks, code_of};
use super::reports::{Outcome, Reports};
use crate::{FLUSH_TIMEOUT, POLL_INTERVAL};
use headgate_model::node::{Backoff, SinkContext, Stats};

pub(super) const REPORT_WAIT: Duration = Duration::from_millis(1);
const STALL_WARNING_AFTER: Duration = Duration::from_secs(10);
/// How long one refusal of a record without a key stands for all such records. The topic's policy may be changed.
const KEYLESS_REFUSAL_LASTS: Duration = Duration::from_secs(10);
/// A client never forgets a topic, so it is replaced once it has this many.
const MAX_TOPICS: usize = 1_000;
/// A topic that the brokers make on demand is missing for a moment, which `status` need not show.
const MISSING_TOPIC_WARNING_AFTER: Duration = Duration::from_secs(1);

/// A record with its event's number.
pub(super) type Record<'a> = BaseRecord<'a, [u8], [u8], usize>;

/// Why sending has ended.
pub(super) enum Interruption {
    Stop,
    Failed(String),
}

/// Where the records of a batch go. Call [`expect`](Self::expect), and then one other method for each event in order.
pub(super) trait RecordTarget {
    /// Returns the number of the first of the next `count` events.
    fn expect(&mut self, count: usize) -> usize;

    fn refuse(&mut self, number: usize, why: String);

    /// The event needs no record, since the next event's says all.
    fn merge_into_next(&mut self, number: usize);

    fn send(&mut self, record: Record) -> Result<(), Interruption>;
}

/// What the client does not tell of a record that has failed.
#[derive(Clone, Copy)]
struct Unconfirmed {
    /// The place in [`Sender::topics`].
    topic: usize,
    timestamp: Option<i64>,
}

/// Call [`poll`](Self::poll) between batches, and [`finish`](Self::finish) at a stop.
pub(super) struct Sender<'a> {
    producer: BaseProducer<Callbacks>,
    config: ClientConfig,
    context: &'a dyn SinkContext,
    /// The topics that the client knows. It is more than one only with a template.
    topics: IndexSet<String, foldhash::fast::RandomState>,
    /// How many topics the client has been asked about, with those whose names were refused.
    lookups: usize,
    /// One for each event from the number `confirmed` on.
    unconfirmed: VecDeque<Unconfirmed>,
    confirmed: usize,
    /// The topic is known to be compacted, so it is likely to refuse a record without a key.
    pub is_compacted: bool,
    keyless_refused_at: Option<Instant>,
    /// When an event was last confirmed, or none was waiting.
    progress_at: Instant,
    is_waiting: bool,
}

impl<'a> Sender<'a> {
    /// `topic` is the sink's only topic, unless it has a template.
    pub fn connect(
        config: ClientConfig,
        token_file: TokenFile,
        topic: Option<&str>,
        stats: Arc<Stats>,
        context: &'a dyn SinkContext,
    ) -> Result<Sender<'a>, String> {
        Ok(Sender {
            producer: producer::connect(&config, token_file, stats)?,
            config,
            context,
            topics: topic.into_iter().map(String::from).collect(),
            lookups: 0,
            unconfirmed: VecDeque::new(),
            confirmed: 0,
            is_compacted: false,
            keyless_refused_at: None,
            progress_at: Instant::now(),
            is_waiting: false,
        })
    }

    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.producer.context().reports.lock()
    }

    /// How long to wait for input. While the broker is slow, reports need not be looked for a thousand times a second.
    pub fn patience(&self) -> Duration {
        if self.is_waiting { (self.progress_at.elapsed() / 10).min(POLL_INTERVAL) } else { POLL_INTERVAL }
    }

    /// Takes the reports that come within this time, and acts on them.
    pub fn poll(&mut self, timeout: Duration) -> Result<(), Interruption> {
        self.producer.poll(timeout);
        if self.reports().returned() > 0 {
            self.resend_returned()?;
        }
        self.confirm()
    }

    /// Waits briefly for the records in flight, which the sink that replaces this one would otherwise send again.
    pub fn finish(&mut self) -> Result<(), Interruption> {
        let _ = self.producer.flush(FLUSH_TIMEOUT);
        self.confirm()
    }

    /// Waits until a new topic can be written to. False if the brokers will never take its name.
    ///
    /// Records must not queue for a missing topic. Their client would fail in the end, and the next one would repeat all
    /// that the other topics have had since.
    fn wait_for_topic(&mut self, topic: &str) -> Result<bool, Interruption> {
        if self.lookups == MAX_TOPICS {
            self.resend_returned()?;
            self.confirm()?;
            self.producer = producer::successor(&self.producer, &self.config).map_err(Interruption::Failed)?;
            self.topics.clear();
            self.lookups = 0;
        }
        self.lookups += 1;
        let (began, mut backoff) = (Instant::now(), Backoff::up_to(Duration::from_secs(2)));
        loop {
            // Polling also gives a new client its token.
            self.poll(Duration::ZERO)?;
            let code = match producer::look_up(&self.producer, topic) {
                Ok(()) => return Ok(true),
                Err(Code::InvalidTopic) => return Ok(false),
                Err(code) => code,
            };
            self.resend_returned()?;
            self.confirm()?;
            // If no broker answers, the client's own error says more, such as that a password is wrong.
            let stats = self.context.stats();
            let is_answer = !matches!(code, Code::BrokerTransportFailure | Code::OperationTimedOut);
            if began.elapsed() > MISSING_TOPIC_WARNING_AFTER && (is_answer || stats.status().1.is_none()) {
                stats.report_error(format!("cannot produce to `{topic}`: {code}"));
            }
            if !self.context.sleep(backoff.step()) {
                return Err(Interruption::Stop);
            }
        }
    }

    fn enqueue(&mut self, mut record: Record) -> Result<(), Interruption> {
        while let Err((error, unsent)) = self.producer.send(record) {
            if code_of(&error) != Code::QueueFull {
                self.reports().record(unsent.delivery_opaque, Outcome::of_failure(code_of(&error)));
                break;
            }
            self.wait(10 * REPORT_WAIT)?;
            record = unsent;
        }
        Ok(())
    }

    fn wait(&mut self, time: Duration) -> Result<(), Interruption> {
        self.producer.poll(time);
        self.confirm()?;
        if self.context.sleep(Duration::ZERO) { Ok(()) } else { Err(Interruption::Stop) }
    }

    /// Waits until every record that was queued has its report.
    fn settle(&mut self) -> Result<(), Interruption> {
        while self.producer.in_flight_count() > 0 {
            self.wait(self.patience().clamp(REPORT_WAIT, 10 * REPORT_WAIT))?;
        }
        Ok(())
    }

    /// Sends the returned records again, in order and in rounds. A round is half as large after a refusal and twice as
    /// large after a success, and a record that is returned from a round of its own is refused.
    fn resend_returned(&mut self) -> Result<(), Interruption> {
        self.settle()?;
        let mut size = self.reports().returned().div_ceil(2);
        loop {
            let mut round = self.reports().take_returned(size.max(1));
            if round.is_empty() {
                round = self.reports().take_overtaken_keys();
            }
            if round.is_empty() {
                return Ok(());
            }
            let others = self.reports().returned();
            for (number, message) in &round {
                let timestamp = self.unconfirmed.get(number - self.confirmed).and_then(|event| event.timestamp);
                self.enqueue(record_of(*number, message, timestamp))?;
            }
            self.settle()?;
            size = if self.reports().returned() > others { round.len() / 2 } else { round.len() * 2 };
            if let [(number, _)] = round[..] {
                self.reports().refuse_if_returned(number);
            }
        }
    }

    fn confirm(&mut self) -> Result<(), Interruption> {
        let ack = self.reports().take_ack();
        self.unconfirmed.drain(..ack.events);
        self.confirmed += ack.events;
        let oldest_topic = self.unconfirmed.front().and_then(|event| self.topics.get_index(event.topic));
        let stats = self.context.stats();
        if ack.events > 0 || !self.is_waiting {
            self.progress_at = Instant::now();
        } else if self.progress_at.elapsed() > STALL_WARNING_AFTER
            && stats.status().1.is_none()
            && let Some(topic) = oldest_topic
        {
            stats.report_error(format!(
                "Kafka has confirmed nothing for `{topic}` in 10 seconds; does the topic exist?"
            ));
        }
        if ack.events > 0 {
            self.context.confirm(ack);
        }
        let unconfirmed = self.reports().unconfirmed();
        self.is_waiting = unconfirmed > 0;
        match self.reports().failure().zip(oldest_topic) {
            Some((code, topic)) => Err(Interruption::Failed(format!("cannot produce to `{topic}`: {code}"))),
            None => Ok(()),
        }
    }
}

impl RecordTarget for Sender<'_> {
    fn expect(&mut self, count: usize) -> usize {
        self.reports().add(count)
    }

    fn refuse(&mut self, number: usize, why: String) {
        self.unconfirmed.push_back(Unconfirmed { topic: 0, timestamp: None });
        self.reports().record(number, Outcome::Refused(why));
    }

    fn merge_into_next(&mut self, number: usize) {
        self.unconfirmed.push_back(Unconfirmed { topic: 0, timestamp: None });
        self.reports().record(number, Outcome::AsNext);
    }

    fn send(&mut self, record: Record) -> Result<(), Interruption> {
        // For a single topic this compares the names, and computes no hash.
        let topic = match self.topics.get_index_of(record.topic) {
            Some(topic) => topic,
            None if self.wait_for_topic(record.topic)? => self.topics.insert_full(record.topic.into()).0,
            None => {
                self.refuse(record.delivery_opaque, format!("topic: Kafka refuses the name `{}`", record.topic));
                return Ok(());
            }
        };
        self.unconfirmed.push_back(Unconfirmed { topic, timestamp: record.timestamp });
        if !self.is_compacted || record.key.is_some() {
            return self.enqueue(record);
        }
        // In a batch, the record would take its neighbours with it, and later records would overtake those.
        let number = record.delivery_opaque;
        if self.keyless_refused_at.is_none_or(|then| then.elapsed() > KEYLESS_REFUSAL_LASTS) {
            self.resend_returned()?;
            self.enqueue(record)?;
            self.settle()?;
            let refusal = self.reports().refuse_if_returned(number);
            if refusal != Some(Code::InvalidRecord) {
                // A service that has taken the record needs no such care.
                self.is_compacted = refusal.is_some();
                return Ok(());
            }
            self.keyless_refused_at = Some(Instant::now());
        }
        self.reports()
            .record(number, Outcome::Refused("Kafka refused the record: a compacted topic needs a key".into()));
        Ok(())
    }
}

/// The record keeps its partition. Without `time` it gets a new timestamp.
fn record_of(number: usize, message: &OwnedMessage, timestamp: Option<i64>) -> Record<'_> {
    Record {
        partition: Some(message.partition()),
        timestamp,
        key: message.key(),
        payload: message.payload(),
        headers: message.headers().cloned(),
        ..BaseRecord::with_opaque_to(message.topic(), number)
    }
}
