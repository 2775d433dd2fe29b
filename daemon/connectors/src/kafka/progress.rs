//! The assigned partitions together, and the records that have been gathered from them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::{Offset, TopicPartitionList};

use super::identity::TopicIdentity;
use super::partition::AssignedPartition;
use super::records::{ChunkBuilder, RecordDecoding};
use super::resume::{PartitionOffset, Signature};
use headgate_data::event::Partition;
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{ChunkNumber, POSITIONS_WERE_RESET, PositionUpdates, Positions, SourceContext, Stats};

#[derive(Default)]
pub(super) struct Progress {
    pub topics: BTreeMap<Arc<str>, BTreeMap<i32, AssignedPartition>>,
    pub gathered: ChunkBuilder,
    /// The first assignment has come.
    pub is_assigned: bool,
    pub last_chunk: ChunkNumber,
    pub signature: Option<Signature>,
    pub cluster_id: Option<String>,
    topic_ids: BTreeMap<String, String>,
    /// Topics that did not exist when the source started, so that all their records are new.
    pub late_topics: BTreeSet<String>,
    /// A partition has gone out of range, so its bounds are needed before the next record.
    pub has_stale_bounds: bool,
    /// The last poll has served a log line, so it may have returned nothing although records are waiting.
    pub has_logged: bool,
    /// Partitions were revoked, perhaps because their topic is gone.
    pub has_stale_topics: bool,
    /// The client holds offsets that are void. A seek would not do, since a pause takes the client back to them.
    pub needs_new_client: bool,
    /// Positions that belong to no partition, and go with the first chunk.
    first_updates: PositionUpdates,
}

impl Progress {
    pub fn new(positions: &Positions, signature: Option<Signature>) -> Progress {
        let reset = positions.contains_key(POSITIONS_WERE_RESET).then(|| (POSITIONS_WERE_RESET.into(), None));
        let first_updates = reset.into_iter().chain(signature.as_ref().map(Signature::position)).collect();
        Progress { signature, first_updates, ..Progress::default() }
    }

    pub fn partitions(&mut self) -> impl Iterator<Item = (&Arc<str>, i32, &mut AssignedPartition)> {
        let topics = self.topics.iter_mut();
        topics.flat_map(|(topic, partitions)| {
            partitions.iter_mut().map(move |(&number, partition)| (topic, number, partition))
        })
    }

    pub fn partition(&mut self, topic: &str, number: i32) -> Option<&mut AssignedPartition> {
        self.topics.get_mut(topic)?.get_mut(&number)
    }

    pub fn select(&mut self, is_wanted: impl Fn(&AssignedPartition) -> bool) -> Vec<Partition> {
        let wanted = self.partitions().filter(|(.., partition)| is_wanted(partition));
        wanted.map(|(name, number, _)| Partition { name: name.clone(), number }).collect()
    }

    pub fn identity(&self, topic: &str) -> TopicIdentity {
        TopicIdentity { cluster_id: self.cluster_id.clone(), topic_id: self.topic_ids.get(topic).cloned() }
    }

    /// If the topic is not the one that was being read, its partitions are given up, and the next client reads them anew.
    pub fn note_topic_id(&mut self, topic: &str, id: &str, stats: &Stats) {
        self.topic_ids.insert(topic.into(), id.into());
        let identity = self.identity(topic);
        let Some(partitions) = self.topics.get_mut(topic) else { return };
        if partitions.values().any(|partition| partition.position.identity.differs_from(&identity)) {
            for (&number, partition) in partitions {
                report_expired(stats, topic, number, partition.take_expired() + partition.lag());
            }
            self.topics.remove(topic);
            self.needs_new_client = true;
        } else {
            for partition in partitions.values_mut() {
                partition.position.identity = identity.clone();
            }
        }
    }

    pub fn set_bounds(&mut self, Partition { name, number }: &Partition, bounds: Range<i64>, stats: &Stats) {
        let Some(partition) = self.partition(name, *number) else { return };
        if partition.is_past(&bounds) {
            node_log!(
                warn,
                stats,
                "{name} partition {number}: the partition ends at offset {}, before the position {} that the source \
                 had reached, so it is read from its beginning",
                bounds.end,
                partition.position.next
            );
            partition.rewind(bounds.start);
            self.needs_new_client = true;
        } else {
            partition.set_bounds(bounds);
        }
    }

    /// With `stops_at_end`, records that came after the start are left for another run.
    pub fn add_message(&mut self, message: &BorrowedMessage, decoding: &RecordDecoding, stops_at_end: bool) {
        let topic = message.topic();
        let Some(partition) = self.partition(topic, message.partition()) else { return };
        if partition.advance(message.offset(), stops_at_end) {
            let stamp = partition.pass_record(message.offset(), message.timestamp().to_millis());
            self.gathered.push(message, topic, stamp, decoding);
        }
    }

    /// Sends what has been gathered, with the positions after it.
    pub fn send(&mut self, context: &dyn SourceContext) {
        let mut position_updates = PositionUpdates::new();
        for (topic, number, partition) in self.partitions().filter(|(.., partition)| partition.has_moved()) {
            report_expired(context.stats(), topic, number, partition.take_expired());
            position_updates
                .push((PartitionOffset::key(topic, number), serde_json::to_string(&partition.position).ok()));
        }
        if position_updates.is_empty() && self.gathered.size() == 0 {
            return;
        }
        position_updates.append(&mut self.first_updates);
        context.announce(self.select(|_| true));
        let chunk_number = context.send(self.gathered.take(), position_updates);
        for (.., partition) in self.partitions().filter(|(.., partition)| partition.has_moved()) {
            partition.note_sent(chunk_number);
        }
        self.last_chunk = chunk_number;
    }

    /// The safe offsets that the group does not have yet.
    pub fn uncommitted(&mut self, safe_through: ChunkNumber) -> TopicPartitionList {
        let signed = self.signature.as_ref().map_or_else(|| "headgate".into(), Signature::metadata);
        let mut offsets = TopicPartitionList::new();
        for (topic, number, partition) in self.partitions() {
            if let Some(safe) = partition.uncommitted(safe_through) {
                let mut metadata = signed.clone();
                partition.position.identity.write_to(&mut metadata);
                let mut element = offsets.add_partition(topic, number);
                element.set_metadata(metadata);
                let _ = element.set_offset(Offset::Offset(safe));
            }
        }
        offsets
    }

    pub fn lag(&mut self) -> u64 {
        self.partitions().map(|(.., partition)| partition.lag()).sum()
    }
}

pub(super) fn report_expired(stats: &Stats, topic: &str, number: i32, count: u64) {
    if count > 0 {
        stats.cell(stats::DROPPED, &[("reason", "expired")]).add(count);
        node_log!(warn, stats, "{topic} partition {number}: the broker deleted {count} offsets before they were read");
    }
}
