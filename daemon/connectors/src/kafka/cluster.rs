//! Asks the brokers about topics and offsets. A topic or a broker that fails does not hide the answers for the others.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::metadata::Metadata;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};
use regex::Regex;

use super::client::explain;
use headgate_data::event::Partition;

/// The topics that a source reads.
pub(super) enum Subscription {
    Names(Vec<String>),
    /// It matches a whole name.
    Pattern(Regex),
}

impl Subscription {
    /// Fails if no broker answers.
    pub fn fetch(&self, client: &BaseConsumer<impl ConsumerContext>, timeout: Duration) -> Result<Topics, String> {
        let pattern = match self {
            Subscription::Names(names) => return Topics::fetch(client, names.iter().map(String::as_str), timeout),
            Subscription::Pattern(pattern) => pattern,
        };
        let all = client
            .fetch_metadata(None, timeout)
            .map_err(|error| format!("cannot list the topics: {}", explain(&error)))?;
        let mut topics = Topics::default();
        // Kafka's own topics start with two underscores.
        topics.add(&all, |name| pattern.is_match(name) && !name.starts_with("__"));
        Ok(topics)
    }
}

pub(super) fn is_missing(error: RDKafkaRespErr) -> bool {
    RDKafkaErrorCode::from(error) == RDKafkaErrorCode::UnknownTopicOrPartition
}

/// What the brokers say of some topics.
#[derive(Default)]
pub(super) struct Topics {
    /// The leader of each partition of each topic that can be read. `None` for a partition without one.
    pub leaders: BTreeMap<String, BTreeMap<i32, Option<i32>>>,
    pub refused: BTreeMap<String, RDKafkaErrorCode>,
}

impl Topics {
    /// Fails if no broker answers.
    pub fn fetch<'a>(
        client: &BaseConsumer<impl ConsumerContext>,
        names: impl IntoIterator<Item = &'a str>,
        timeout: Duration,
    ) -> Result<Topics, String> {
        let mut topics = Topics::default();
        for name in names {
            let metadata =
                client.fetch_metadata(Some(name), timeout).map_err(|error| unreadable(name, &explain(&error)))?;
            topics.add(&metadata, |_| true);
        }
        Ok(topics)
    }

    fn add(&mut self, metadata: &Metadata, is_wanted: impl Fn(&str) -> bool) {
        let is_up = |id: &i32| metadata.brokers().iter().any(|broker| broker.id() == *id);
        for topic in metadata.topics().iter().filter(|topic| is_wanted(topic.name())) {
            if let Some(error) = topic.error() {
                self.refused.insert(topic.name().into(), error.into());
            } else {
                let partitions = topic.partitions().iter();
                let leaders = partitions.map(|partition| (partition.id(), Some(partition.leader()).filter(is_up)));
                self.leaders.insert(topic.name().into(), leaders.collect());
            }
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&str, i32)> {
        self.leaders.iter().flat_map(|(topic, leaders)| leaders.keys().map(move |&number| (topic.as_str(), number)))
    }

    /// Why the first of the refused topics cannot be read.
    pub fn refusal(&self) -> Option<String> {
        self.refused.first_key_value().map(|(topic, code)| unreadable(topic, &code.to_string()))
    }

    /// The refused topics that do not exist.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        let missing = self.refused.iter().filter(|(_, code)| **code == RDKafkaErrorCode::UnknownTopicOrPartition);
        missing.map(|(topic, _)| topic.as_str())
    }

    /// Whether a refused topic may hold records.
    pub fn may_hide_records(&self) -> bool {
        self.refused.len() > self.missing().count()
    }
}

fn unreadable(topic: &str, why: &str) -> String {
    format!("cannot read the topic `{topic}`: {why}")
}

/// The offsets that each partition holds. A partition is left out if it has no leader that answers.
pub(super) fn fetch_bounds(
    client: &BaseConsumer<impl ConsumerContext>,
    partitions: &[Partition],
    timeout: Duration,
) -> Vec<(Partition, Range<i64>)> {
    let mut names: Vec<&str> = partitions.iter().map(|partition| &*partition.name).collect();
    names.sort_unstable();
    names.dedup();
    let topics = Topics::fetch(client, names, timeout).unwrap_or_default();
    // The client fails a whole query for one partition, so each leader gets a query of its own.
    let mut by_leader: BTreeMap<i32, Vec<&Partition>> = BTreeMap::new();
    for partition in partitions {
        if let Some(&Some(leader)) = topics.leaders.get(&*partition.name).and_then(|all| all.get(&partition.number)) {
            by_leader.entry(leader).or_default().push(partition);
        }
    }
    let mut bounds = Vec::new();
    for led in by_leader.values() {
        let query = |boundary| {
            let mut list = TopicPartitionList::new();
            for partition in led {
                list.add_partition_offset(&partition.name, partition.number, boundary).ok()?;
            }
            client.offsets_for_times(list, timeout).ok()
        };
        let Some(firsts) = query(Offset::Beginning) else { continue };
        let Some(ends) = query(Offset::End) else { continue };
        for &partition in led {
            let offsets = [&firsts, &ends].map(|list| offset_in(list, &partition.name, partition.number));
            if let [Some(first), Some(end)] = offsets {
                bounds.push((partition.clone(), first..end));
            }
        }
    }
    bounds
}

pub(super) fn offset_in(list: &TopicPartitionList, topic: &str, partition: i32) -> Option<i64> {
    let element = list.find_partition(topic, partition).filter(|element| element.error().is_ok())?;
    element.offset().to_raw().filter(|&offset| offset >= 0)
}
