//! How far each assigned partition has been read, sent on, made safe and committed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::{Offset, TopicPartitionList};

use super::records::ChunkBuilder;
use super::resume::{PartitionOffset, Signature};
use headgate_data::codec::Decoding;
use headgate_data::event::Partition;
use headgate_model::node::{ChunkNumber, POSITIONS_WERE_RESET, PositionUpdates, Positions, SourceContext};

/// The most offsets that wait for a checkpoint in one partition. Beyond this, the newest replaces the last one.
const MAX_PENDING_OFFSETS: usize = 256;

impl PartitionOffset {
    fn key(topic: &str, partition: i32) -> String {
        format!("kafka:{topic}:{partition}")
    }

    pub fn stored(positions: &Positions, topic: &str, partition: i32) -> Option<PartitionOffset> {
        serde_json::from_str(positions.get(&PartitionOffset::key(topic, partition))?).ok()
    }
}

pub(super) struct AssignedPartition {
    position: PartitionOffset,
    has_moved: bool,
    /// The partition's end when it was assigned, and whether reading has got there.
    first_end: i64,
    pub reached_first_end: bool,
    pub end: i64,
    /// Offsets that have been sent on, each with the chunk that must be safe before it is committed.
    pending_offsets: VecDeque<(ChunkNumber, i64)>,
    safe: Option<i64>,
    pub committed: Option<i64>,
}

impl AssignedPartition {
    pub fn new(position: PartitionOffset, end: i64, committed: Option<i64>) -> AssignedPartition {
        let pending_offsets = VecDeque::new();
        let reached_first_end = position.next >= end;
        AssignedPartition {
            position,
            has_moved: true,
            first_end: end,
            reached_first_end,
            end,
            pending_offsets,
            safe: None,
            committed,
        }
    }

    /// Records that the group has accepted one of the source's commits.
    pub fn commit(&mut self, offset: Option<i64>) {
        self.committed = offset;
        self.position.ignored_commit = None;
    }

    /// Records the client's position, which is past the last record if transaction markers follow that record.
    pub fn note_position(&mut self, position: i64) {
        self.reached_first_end |= position >= self.first_end;
    }
}

#[derive(Default)]
pub(super) struct Progress {
    pub topics: BTreeMap<Arc<str>, BTreeMap<i32, AssignedPartition>>,
    pub gathered: ChunkBuilder,
    /// The first assignment has come.
    pub is_assigned: bool,
    pub last_chunk: ChunkNumber,
    pub signature: Option<Signature>,
    /// Positions that belong to no partition, and go with the first chunk.
    first_updates: PositionUpdates,
}

impl Progress {
    pub fn new(positions: &Positions, signature: Option<Signature>) -> Progress {
        let reset = positions.contains_key(POSITIONS_WERE_RESET).then(|| (POSITIONS_WERE_RESET.into(), None));
        let first_updates = reset.into_iter().chain(signature.as_ref().map(Signature::position)).collect();
        Progress { signature, first_updates, ..Progress::default() }
    }

    pub fn partitions(&mut self) -> impl Iterator<Item = (&str, i32, &mut AssignedPartition)> {
        let topics = self.topics.iter_mut();
        topics.flat_map(|(topic, partitions)| {
            partitions.iter_mut().map(|(&number, partition)| (&**topic, number, partition))
        })
    }

    pub fn partition(&mut self, topic: &str, number: i32) -> Option<&mut AssignedPartition> {
        self.topics.get_mut(topic)?.get_mut(&number)
    }

    /// With `stops_at_end`, records that came after the start are left for another run.
    pub fn add_message(&mut self, message: &BorrowedMessage, decoding: &Decoding, stops_at_end: bool) {
        let topic = message.topic();
        let Some(partition) = self.partition(topic, message.partition()) else { return };
        partition.note_position(message.offset() + 1);
        if stops_at_end && message.offset() >= partition.first_end {
            return;
        }
        // A timestamp far in the future is refused as an event's time, so it must not raise the time of later records.
        let own = message.timestamp().to_millis();
        let before = partition.position.latest_timestamp;
        let stamp = before.max(own);
        let is_plausible = stamp <= before || stamp <= Some(headgate_data::event::time::now() / 1_000 + 300_000);
        partition.position = PartitionOffset {
            next: message.offset() + 1,
            latest_timestamp: if is_plausible { stamp } else { before },
            ..partition.position
        };
        partition.has_moved = true;
        self.gathered.push(message, topic, stamp, decoding);
    }

    /// Sends what has been gathered, with the positions after it.
    pub fn send(&mut self, context: &dyn SourceContext) {
        let moved = self.partitions().filter(|(.., partition)| partition.has_moved);
        let mut position_updates: Vec<_> = moved
            .map(|(topic, number, partition)| {
                (PartitionOffset::key(topic, number), serde_json::to_string(&partition.position).ok())
            })
            .collect();
        if position_updates.is_empty() {
            return;
        }
        position_updates.append(&mut self.first_updates);
        let partitions = self
            .topics
            .iter()
            .flat_map(|(name, all)| all.keys().map(|&number| Partition { name: name.clone(), number }));
        context.announce(partitions.collect());
        let chunk_number = context.send(self.gathered.take(), position_updates);
        for (.., partition) in self.partitions().filter(|(.., partition)| partition.has_moved) {
            partition.pending_offsets.truncate(MAX_PENDING_OFFSETS - 1);
            partition.pending_offsets.push_back((chunk_number, partition.position.next));
            partition.has_moved = false;
        }
        self.last_chunk = chunk_number;
    }

    /// The safe offsets that the group does not have yet.
    pub fn uncommitted(&mut self, safe_through: ChunkNumber) -> TopicPartitionList {
        let mut offsets = TopicPartitionList::new();
        for (topic, number, partition) in self.partitions() {
            while let Some((_, offset)) =
                partition.pending_offsets.pop_front_if(|(chunk_number, _)| *chunk_number <= safe_through)
            {
                partition.safe = Some(offset);
            }
            if let Some(safe) = partition.safe.filter(|_| partition.safe != partition.committed) {
                let _ = offsets.add_partition_offset(topic, number, Offset::Offset(safe));
            }
        }
        if let Some(metadata) = self.signature.as_ref().map(Signature::metadata) {
            for mut element in offsets.elements() {
                element.set_metadata(&metadata);
            }
        }
        offsets
    }

    pub fn has_caught_up(&mut self) -> bool {
        self.is_assigned && self.partitions().all(|(.., partition)| partition.reached_first_end)
    }

    pub fn lag(&mut self) -> u64 {
        self.partitions().map(|(.., partition)| (partition.end - partition.position.next).max(0) as u64).sum()
    }
}
