//! A producer that writes records and offsets in transactions.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer, PurgeConfig};
use rdkafka::{ClientConfig, TopicPartitionList};

use super::client::{Connection, QuietCallbacks, explain};
use super::detached::Detached;
use super::producer::code_of;
use super::reports::Outcome;
use super::sender::{REPORT_WAIT, Record};
use crate::FLUSH_TIMEOUT;
use crate::outbox::Failure;

/// Calls are made in slices of this length, so that a stop is not kept waiting.
const CALL_TIMEOUT: Duration = Duration::from_millis(500);
/// After this long without an answer, the caller reports the failure and connects again.
const GIVE_UP_AFTER: Duration = Duration::from_secs(15);

/// A consumer that names a group without joining it, and sees only committed records.
pub(super) fn outside_consumer(
    connection: &Connection,
    group: &str,
) -> Result<Detached<BaseConsumer<QuietCallbacks>>, String> {
    let (mut config, callbacks) = connection.for_helper();
    config.remove("group.protocol").set("group.id", group).set("isolation.level", "read_committed");
    config.set("enable.auto.commit", "false").set("allow.auto.create.topics", "false");
    let consumer: BaseConsumer<_> = config.create_with_context(callbacks).map_err(|error| explain(&error))?;
    if connection.token_file.is_set() {
        // The first poll gives the client its token.
        let _ = consumer.poll(crate::POLL_INTERVAL);
    }
    Ok(Detached::new(consumer))
}

/// After any failure but [`Failure::Invalid`] it must be dropped, and the next one finds out what was committed.
pub(super) struct TransactionalProducer<'a> {
    producer: Detached<BaseProducer<QuietCallbacks>>,
    id: String,
    is_running: &'a dyn Fn() -> bool,
    is_open: bool,
}

impl<'a> TransactionalProducer<'a> {
    /// Once this returns, every earlier producer with the id has committed or aborted, and can never commit again.
    pub fn connect(
        connection: &Connection,
        tune: impl FnOnce(&mut ClientConfig),
        id: String,
        is_running: &'a dyn Fn() -> bool,
    ) -> Result<TransactionalProducer<'a>, Failure> {
        let (mut config, callbacks) = connection.for_helper();
        config.remove("message.timeout.ms").remove("group.protocol").set("transactional.id", &id);
        tune(&mut config);
        let producer = config.create_with_context(callbacks).map_err(|error| Failure::Unknown(explain(&error)))?;
        let own = TransactionalProducer { producer: Detached::new(producer), id, is_running, is_open: false };
        own.retry(|| own.producer.init_transactions(CALL_TIMEOUT))?;
        Ok(own)
    }

    /// Repeats a call that has timed out. The client goes on with the same request meanwhile.
    fn retry(&self, call: impl Fn() -> KafkaResult<()>) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            self.producer.poll(Duration::ZERO);
            match call() {
                Err(KafkaError::Transaction(error)) if error.is_retriable() && began.elapsed() < GIVE_UP_AFTER => {}
                outcome => return outcome.map_err(|error| self.unknown(&error)),
            }
            if !(self.is_running)() {
                return Err(Failure::Stop);
            }
            std::thread::sleep(10 * REPORT_WAIT);
        }
    }

    fn unknown(&self, error: &KafkaError) -> Failure {
        let code = self.producer.client().fatal_error().map(|(code, _)| code).or(error.rdkafka_error_code());
        let why = match (code, error) {
            (Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch), _) => {
                "another producer has taken its `transactional.id`, or the transaction took longer than \
                 `transaction.timeout.ms`"
                    .into()
            }
            (_, KafkaError::Transaction(error)) => error.string(),
            _ => explain(error),
        };
        let cause = self.producer.context().last_error().map(|cause| format!("; {cause}")).unwrap_or_default();
        Failure::Unknown(format!("the transaction of `{}` has failed: {why}{cause}", self.id))
    }

    fn begin(&mut self) -> Result<(), Failure> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.producer.begin_transaction().map_err(|error| self.unknown(&error))?;
        }
        Ok(())
    }

    /// Adds a record to the transaction, which begins if none is open.
    #[inline]
    pub fn send(&mut self, mut record: Record) -> Result<(), Failure> {
        self.begin()?;
        while let Err((error, unsent)) = self.producer.send(record) {
            if code_of(&error) != Code::QueueFull {
                self.producer.poll(Duration::ZERO);
                let (topic, code) =
                    self.producer.context().take_failure().unwrap_or((unsent.topic.into(), code_of(&error)));
                return Err(self.refused(&topic, code));
            }
            self.wait()?;
            record = unsent;
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<(), Failure> {
        self.producer.poll(REPORT_WAIT);
        match self.producer.context().take_failure() {
            Some((topic, code)) => Err(self.refused(&topic, code)),
            None if (self.is_running)() => Ok(()),
            None => Err(Failure::Stop),
        }
    }

    fn refused(&mut self, topic: &str, code: Code) -> Failure {
        match Outcome::refusal(code) {
            Some(why) if self.abort() => Failure::Invalid(why),
            _ if self.producer.client().fatal_error().is_some() => self.unknown(&KafkaError::MessageProduction(code)),
            _ => Failure::Unknown(format!("cannot produce to `{topic}`: {code}")),
        }
    }

    /// Returns whether the producer can be used again.
    fn abort(&mut self) -> bool {
        self.is_open = false;
        self.producer.purge(PurgeConfig::default().queue());
        let aborted = self.producer.flush(FLUSH_TIMEOUT).and_then(|()| self.producer.abort_transaction(FLUSH_TIMEOUT));
        self.producer.context().take_failure();
        aborted.is_ok()
    }

    pub fn commit(&mut self, offsets: &TopicPartitionList, group: &ConsumerGroupMetadata) -> Result<(), Failure> {
        self.begin()?;
        while self.producer.in_flight_count() > 0 {
            self.wait()?;
        }
        if let Some((topic, code)) = self.producer.context().take_failure() {
            return Err(self.refused(&topic, code));
        }
        // This call cannot be taken up again after its timeout, so it is not made in slices.
        self.retry(|| self.producer.send_offsets_to_transaction(offsets, group, 10 * CALL_TIMEOUT))?;
        // A commit whose outcome is not known must never be followed by an abort.
        self.is_open = false;
        self.retry(|| self.producer.commit_transaction(CALL_TIMEOUT))
    }
}

impl Drop for TransactionalProducer<'_> {
    /// An open transaction would hide all later records of its partitions until it has timed out.
    fn drop(&mut self) {
        if self.is_open {
            self.abort();
        }
    }
}
