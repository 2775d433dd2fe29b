//! What commands ask of a source's topics: `set --via` writes to them, and `rewind` finds offsets in them.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::client::{Connection, QuietCallbacks, explain};
use super::cluster::{Subscription, fetch_bounds, offset_in};
use super::resume::PartitionOffset;
use crate::POLL_INTERVAL;
use headgate_data::event::Partition;
use headgate_data::event::time::MILLISECOND;
use headgate_model::node::{ControlRecord, POSITIONS_WERE_RESET, Positions, Rewind};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Returns once the brokers have confirmed every record.
pub(super) fn publish(connection: &Connection, topic: &str, records: &[ControlRecord]) -> Result<(), String> {
    let (mut config, callbacks) = connection.for_helper();
    // Java's partitioner, so that a name has one partition whoever writes it, which compaction needs.
    config.set("partitioner", "murmur2_random").set("enable.idempotence", "true");
    config.set("message.timeout.ms", TIMEOUT.as_millis().to_string());
    let producer: BaseProducer<_> = config.create_with_context(callbacks).map_err(|error| explain(&error))?;
    for ControlRecord { key, message } in records {
        let mut record = BaseRecord::<str, str, _>::with_opaque_to(topic, 0).key(key);
        record.payload = message.as_deref();
        producer.send(record).map_err(|(error, _)| explain(&error))?;
    }
    producer.flush(2 * TIMEOUT).map_err(|error| explain(&error))?;
    let failure = producer.context().take_failure();
    failure.map_or(Ok(()), |(_, why)| Err(format!("cannot write to {topic}: {why}")))
}

/// The positions from which a source reads its topics as `to` says, whatever its group has committed.
pub(super) fn positions_at(
    connection: &Connection,
    subscription: &Subscription,
    has_group: bool,
    to: Rewind,
) -> Result<Positions, String> {
    let (config, callbacks) = connection.for_helper();
    let client: BaseConsumer<_> = config.create_with_context(callbacks).map_err(|error| explain(&error))?;
    // The first poll gives the client its token.
    let _ = client.poll(POLL_INTERVAL);
    if has_group {
        check_sole_member(&client, &config)?;
    }
    let topics = subscription.fetch(&client, TIMEOUT)?;
    let partitions: Vec<_> =
        topics.partitions().map(|(name, number)| Partition { name: name.into(), number }).collect();
    let bounds = fetch_bounds(&client, &partitions, TIMEOUT);
    if bounds.is_empty() || bounds.len() < partitions.len() {
        return Err(topics.refusal().unwrap_or_else(|| "some partitions have no leader at present".into()));
    }
    let mut by_time = TopicPartitionList::new();
    if let Rewind::Time(time) = to {
        for Partition { name, number } in &partitions {
            let millis = Offset::Offset((time / MILLISECOND).max(0));
            by_time.add_partition_offset(name, *number, millis).map_err(|error| explain(&error))?;
        }
        by_time = client.offsets_for_times(by_time, TIMEOUT).map_err(|error| explain(&error))?;
    }
    let mut positions = Positions::from([(POSITIONS_WERE_RESET.to_owned(), String::new())]);
    for (Partition { name, number }, range) in bounds {
        let next = match to {
            Rewind::Beginning => range.start,
            Rewind::End => range.end,
            Rewind::Time(_) => offset_in(&by_time, &name, number).unwrap_or(range.end),
        };
        let position =
            PartitionOffset { next, latest_timestamp: None, ignored_commit: None, identity: Default::default() };
        positions.insert(PartitionOffset::key(&name, number), serde_json::to_string(&position).unwrap_or_default());
    }
    Ok(positions)
}

/// Another member would go on from its own offsets, and commit them over the new ones.
fn check_sole_member(client: &BaseConsumer<QuietCallbacks>, config: &ClientConfig) -> Result<(), String> {
    let group = config.get("group.id").unwrap_or_default();
    if config.get("group.protocol").is_some_and(|protocol| protocol.trim() == "consumer") {
        return Err(format!(
            "with `group.protocol: consumer`, the members of the group `{group}` cannot be counted, so \
            Headgate cannot make sure that this daemon is the only one"
        ));
    }
    let groups = client.fetch_group_list(Some(group), TIMEOUT);
    let groups =
        groups.map_err(|error| format!("cannot list the members of the group `{group}`: {}", explain(&error)))?;
    match groups.groups().iter().map(|found| found.members().len()).sum() {
        0..=1_usize => Ok(()),
        members => Err(format!("the group `{group}` has {members} members; stop the others first")),
    }
}
