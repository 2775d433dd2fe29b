//! Drives one producer: queues records, confirms what is delivered, and finds the bad records of a refused batch.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rdkafka::client::OAuthToken;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Message, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::client::{TokenFile, explain, is_informative};
use super::reports::{Outcome, Reports};
use crate::{FLUSH_TIMEOUT, POLL_INTERVAL};
use headgate_model::node::{SinkContext, Stats};

pub(super) const REPORT_WAIT: Duration = Duration::from_millis(1);
const STALL_WARNING_AFTER: Duration = Duration::from_secs(10);
/// How long one refusal of a record without a key stands for all such records. The topic's policy may be changed.
const KEYLESS_REFUSAL_LASTS: Duration = Duration::from_secs(10);

/// A record with its event's number.
pub(super) type Record<'a> = BaseRecord<'a, [u8], [u8], usize>;

/// Why sending has ended.
pub(super) enum Interruption {
    Stop,
    Failed(Code),
}

pub(super) struct Callbacks {
    reports: Mutex<Reports>,
    stats: Arc<Stats>,
    token_file: TokenFile,
}

impl ClientContext for Callbacks {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn error(&self, error: KafkaError, reason: &str) {
        if is_informative(&error) {
            self.stats.report_error(reason);
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        Ok(self.token_file.read()?)
    }
}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, number: usize) {
        match result {
            Ok(message) => self.reports.lock().note_delivered(number, message),
            Err((error, message)) => self.reports.lock().note_failed(number, message, code_of(error)),
        }
    }
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

pub(super) struct Sender<'a> {
    producer: BaseProducer<Callbacks>,
    context: &'a dyn SinkContext,
    topic: &'a str,
    /// The topic is known to be compacted, so it is likely to refuse a record without a key.
    pub is_compacted: bool,
    keyless_refused_at: Option<Instant>,
    /// When an event was last confirmed, or none was waiting.
    progress_at: Instant,
    is_waiting: bool,
}

impl<'a> Sender<'a> {
    pub fn connect(
        config: &ClientConfig,
        token_file: TokenFile,
        topic: &'a str,
        stats: Arc<Stats>,
        context: &'a dyn SinkContext,
    ) -> Result<Sender<'a>, String> {
        let callbacks = Callbacks { reports: Mutex::default(), stats, token_file };
        Ok(Sender {
            producer: config.create_with_context(callbacks).map_err(|error| explain(&error))?,
            context,
            topic,
            is_compacted: false,
            keyless_refused_at: None,
            progress_at: Instant::now(),
            is_waiting: false,
        })
    }

    pub fn reports(&self) -> MutexGuard<'_, Reports> {
        self.producer.context().reports.lock()
    }

    /// How long to wait for input. While the broker is slow, reports need not be looked for a thousand times a second.
    pub fn patience(&self) -> Duration {
        if self.is_waiting { (self.progress_at.elapsed() / 10).min(POLL_INTERVAL) } else { POLL_INTERVAL }
    }

    pub fn send(&mut self, record: Record) -> Result<(), Interruption> {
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
                self.enqueue(record_of(*number, message))?;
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
        let stats = self.context.stats();
        if ack.events > 0 || !self.is_waiting {
            self.progress_at = Instant::now();
        } else if self.progress_at.elapsed() > STALL_WARNING_AFTER && stats.status().1.is_none() {
            let topic = self.topic;
            stats.report_error(format!(
                "Kafka has confirmed nothing for `{topic}` in 10 seconds; does the topic exist?"
            ));
        }
        if ack.events > 0 {
            self.context.confirm(ack);
        }
        let unconfirmed = self.reports().unconfirmed();
        self.is_waiting = unconfirmed > 0;
        self.reports().failure().map_or(Ok(()), |code| Err(Interruption::Failed(code)))
    }
}

/// The record keeps its partition. It gets a new timestamp, since the client does not tell that of a failed record.
fn record_of(number: usize, message: &OwnedMessage) -> Record<'_> {
    Record {
        partition: Some(message.partition()),
        key: message.key(),
        payload: message.payload(),
        headers: message.headers().cloned(),
        ..BaseRecord::with_opaque_to(message.topic(), number)
    }
}
