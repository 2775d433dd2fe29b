//! The sink's client, and its callbacks.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::client::{TokenFile, explain, is_informative};
use super::reports::Reports;
use headgate_model::node::Stats;

/// Short enough that a stop is not kept waiting.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Callbacks {
    pub reports: Mutex<Reports>,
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

pub(super) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

pub(super) fn connect(
    config: &ClientConfig,
    token_file: TokenFile,
    stats: Arc<Stats>,
) -> Result<BaseProducer<Callbacks>, String> {
    let callbacks = Callbacks { reports: Mutex::default(), stats, token_file };
    config.create_with_context(callbacks).map_err(|error| explain(&error))
}

/// Another client like this one, which takes over its reports. No record may be in flight.
pub(super) fn successor(
    producer: &BaseProducer<Callbacks>,
    config: &ClientConfig,
) -> Result<BaseProducer<Callbacks>, String> {
    let Callbacks { reports, stats, token_file } = &**producer.context();
    let successor = connect(config, token_file.clone(), stats.clone())?;
    *successor.context().reports.lock() = std::mem::take(&mut *reports.lock());
    Ok(successor)
}

/// Asks the brokers whether a topic can be written to. That makes the topic, if they make topics on demand.
pub(super) fn look_up(producer: &BaseProducer<Callbacks>, topic: &str) -> Result<(), Code> {
    let metadata = producer.client().fetch_metadata(Some(topic), METADATA_TIMEOUT).map_err(|error| code_of(&error))?;
    let found = metadata.topics().first().ok_or(Code::UnknownTopicOrPartition)?;
    found.error().map_or(Ok(()), |error| Err(error.into()))
}
