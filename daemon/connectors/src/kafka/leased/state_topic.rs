//! Makes and checks the state topic, and reads one partition of it.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::setup::LeasedSetup;
use crate::POLL_INTERVAL;
use crate::kafka::client::{QuietCallbacks, explain};
use crate::kafka::cluster::Topics;
use crate::kafka::topic_config::{TopicConfig, admin_client};
use crate::kafka::transaction::outside_consumer;
use crate::net::block_on;
use crate::outbox::Failure;
use headgate_model::node::RestoredState;

pub(super) const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// The largest value of one key, in a topic that the source makes.
pub(super) const MAX_RECORD_SIZE: &str = "33554432";
/// A restore that gets no record for this long is begun again, with the reason in `status`.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) type Reader = BaseConsumer<QuietCallbacks>;

/// The offset that a partition's state belongs to. The group has it too, but may forget it, or have it changed by hand.
/// Its serde form is a stored format.
#[derive(Deserialize, Serialize)]
pub(super) struct Position {
    pub group: String,
    pub topic: String,
    pub next: i64,
    pub latest_timestamp: Option<i64>,
}

/// The source's number of partitions, and whether the state topic exists.
pub(super) fn compare_counts(setup: &LeasedSetup, reader: &Reader) -> Result<(usize, bool), String> {
    let LeasedSetup { topic, state_topic, .. } = *setup;
    let topics = Topics::fetch(reader, [topic, state_topic], QUERY_TIMEOUT);
    let topics = topics
        .map_err(|why| reader.context().last_error().map_or_else(|| why.clone(), |cause| format!("{why}; {cause}")))?;
    match [topic, state_topic].map(|name| topics.leaders.get(name).map(|leaders| leaders.len())) {
        [Some(count), None] if topics.missing().any(|name| name == state_topic) => Ok((count, false)),
        [Some(count), Some(own)] if count == own => Ok((count, true)),
        [Some(count), Some(own)] => Err(format!(
            "`{topic}` has {count} partitions and the state topic `{state_topic}` has {own}; they must have the same number"
        )),
        _ => Err(topics.refusal().unwrap_or_default()),
    }
}

pub(super) fn create_or_check(setup: &LeasedSetup) -> Result<(), String> {
    let name = setup.state_topic;
    let (count, exists) = compare_counts(setup, &*outside_consumer(setup.connection, setup.group)?)?;
    if !exists {
        let topic = NewTopic::new(name, count as i32, TopicReplication::Fixed(-1));
        let topic = topic.set("cleanup.policy", "compact").set("max.message.bytes", MAX_RECORD_SIZE);
        let made = block_on(async {
            let (admin, options) =
                (admin_client(setup.connection)?, AdminOptions::new().request_timeout(Some(QUERY_TIMEOUT)));
            match admin.create_topics([&topic], &options).await.map_err(|error| explain(&error))?.pop() {
                Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => Err(code.to_string()),
                _ => Ok(()),
            }
        });
        return made.map_err(|why| format!("cannot create the state topic `{name}`: {why}; create it with {count} partitions and `cleanup.policy=compact`"));
    }
    if TopicConfig::fetch(setup.connection, name).is_some_and(|config| config.deletes) {
        return Err(format!(
            "the state topic `{name}` deletes old records, so it would lose state; set its `cleanup.policy` to `compact`"
        ));
    }
    Ok(())
}

pub(super) fn assign(reader: &Reader, topic: &str, number: i32, offset: Offset) -> Result<(), Failure> {
    let mut wanted = TopicPartitionList::new();
    let assigned = wanted.add_partition_offset(topic, number, offset).and_then(|()| reader.assign(&wanted));
    assigned.map_err(|error| Failure::Unknown(format!("cannot read `{topic}`: {}", explain(&error))))
}

/// The partition's producer must have been fenced, so that no transaction is open.
pub(super) fn restore(
    setup: &LeasedSetup,
    reader: &Reader,
    number: i32,
    is_running: &dyn Fn() -> bool,
) -> Result<(RestoredState, Option<Position>), Failure> {
    let unusable =
        |why: &str| Failure::Unknown(format!("cannot restore from the state topic `{}`: {why}", setup.state_topic));
    assign(reader, setup.state_topic, number, Offset::Beginning)?;
    let (mut state, mut heard_at) = (RestoredState::default(), Instant::now());
    for turn in 0_u64.. {
        let is_idle = match reader.poll(POLL_INTERVAL) {
            Some(Ok(record)) => state
                .apply(record.key().unwrap_or_default(), record.payload())
                .map(|()| false)
                .map_err(|why| unusable(&why))?,
            Some(Err(KafkaError::PartitionEOF(_))) => break,
            _ => true,
        };
        if !is_idle && turn % 1_024 == 0 {
            heard_at = Instant::now();
        }
        if (is_idle || turn % 1_024 == 0) && !is_running() {
            return Err(Failure::Stop);
        } else if is_idle && heard_at.elapsed() > STALL_TIMEOUT {
            return Err(unusable(&reader.context().last_error().unwrap_or_else(|| "its broker sends nothing".into())));
        }
    }
    let position = state
        .position()
        .map(serde_json::from_slice::<Position>)
        .transpose()
        .map_err(|error| unusable(&error.to_string()))?;
    match position {
        Some(Position { group, topic, .. }) if (&*group, &*topic) != (setup.group, setup.topic) => {
            Err(unusable(&format!(
                "it belongs to the group `{group}` and the topic `{topic}`; give this source a state topic of its own"
            )))
        }
        position => Ok((state, position)),
    }
}
