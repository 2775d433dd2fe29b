//! Handles the assignment and revocation of partitions. The client calls in here from inside `poll`.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, Statistics, TopicPartitionList};

use super::client::{explain, is_informative};
use super::progress::{AssignedPartition, Progress};
use super::records::read_text;
use super::resume::{Commit, KnownOffsets, PartitionOffset};
use headgate_model::node::stats::{self, node_log};
use headgate_model::node::{POSITIONS_WERE_RESET, SourceContext, Start};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a rebalance is held up for the sinks. After that the next owner reads the unconfirmed records again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) type Client = BaseConsumer<Membership>;

pub(super) struct Membership {
    pub context: Arc<dyn SourceContext>,
    pub start: Start,
    pub has_group: bool,
    pub progress: Mutex<Progress>,
    /// Why the client cannot go on.
    pub fault: Mutex<Option<String>>,
}

/// Asks the brokers for the first or the last offset of each partition.
pub(super) fn boundary_offsets(
    client: &Client,
    partitions: &TopicPartitionList,
    boundary: Offset,
    timeout: Duration,
) -> KafkaResult<TopicPartitionList> {
    let mut query = partitions.clone();
    query.set_all_offsets(boundary)?;
    let found = client.offsets_for_times(query, timeout)?;
    for element in found.elements() {
        element.error()?;
    }
    Ok(found)
}

pub(super) fn offset_in(list: &TopicPartitionList, topic: &str, partition: i32) -> Option<i64> {
    list.find_partition(topic, partition)?.offset().to_raw().filter(|&offset| offset >= 0)
}

impl Membership {
    /// Sets where each newly assigned partition is read from.
    pub fn on_assign(&self, client: &Client, partitions: &mut TopicPartitionList) -> KafkaResult<()> {
        if partitions.count() > 0 {
            let firsts = boundary_offsets(client, partitions, Offset::Beginning, REQUEST_TIMEOUT)?;
            let ends = boundary_offsets(client, partitions, Offset::End, REQUEST_TIMEOUT)?;
            let committed =
                self.has_group.then(|| client.committed_offsets(partitions.clone(), REQUEST_TIMEOUT)).transpose()?;
            for element in committed.iter().flat_map(TopicPartitionList::elements) {
                element.error()?;
            }
            let positions = self.context.positions();
            for mut element in partitions.elements() {
                let topic = element.topic().to_owned();
                let number = element.partition();
                let [first, end] = [&firsts, &ends].map(|list| offset_in(list, &topic, number).unwrap_or(0));
                let known = KnownOffsets {
                    stored: PartitionOffset::stored(&positions, &topic, number),
                    commit: committed.as_ref().and_then(|list| self.commit_in(list, &topic, number)),
                    was_reset: positions.contains_key(POSITIONS_WERE_RESET),
                    feeds_state: self.context.feeds_state(),
                };
                let next = self.first_to_read(&format!("{topic} partition {number}"), &known, first, end);
                element.set_offset(Offset::Offset(next))?;
                let latest_timestamp = known.stored.and_then(|stored| stored.latest_timestamp);
                let position = PartitionOffset { next, latest_timestamp, ignored_commit: known.ignored_commit() };
                let assigned = AssignedPartition::new(position, end, known.commit.map(|commit| commit.offset));
                self.progress.lock().topics.entry(topic.into()).or_default().insert(number, assigned);
            }
        }
        let mut progress = self.progress.lock();
        progress.is_assigned = true;
        progress.send(&*self.context);
        Ok(())
    }

    fn commit_in(&self, committed: &TopicPartitionList, topic: &str, partition: i32) -> Option<Commit> {
        let element = committed.find_partition(topic, partition)?;
        let metadata = read_text(|| element.metadata()).unwrap_or_default();
        let is_own = self.progress.lock().signature.as_ref().is_some_and(|signature| signature.has_signed(metadata));
        Some(Commit { offset: offset_in(committed, topic, partition)?, is_own })
    }

    fn first_to_read(&self, partition: &str, known: &KnownOffsets, first: i64, end: i64) -> i64 {
        let stats = self.context.stats();
        if let Some(commit) = known.commit.filter(|_| known.is_store_behind()) {
            node_log!(
                warn,
                stats,
                "{partition}: this daemon has committed offset {}, but its store is older or was lost; it reads from offset {} so that its state misses no record, and sinks get those records again",
                commit.offset,
                known.next().unwrap_or(first)
            );
        }
        match known.next() {
            None if known.is_store_behind() => first,
            // Outside a group, a partition that is assigned later was made later, so all of it is new.
            None if self.start == Start::End && (self.has_group || !self.progress.lock().is_assigned) => end,
            None => first,
            Some(next) if next < first => {
                node_log!(
                    warn,
                    stats,
                    "{partition}: the broker deleted offsets {next} to {} before they were read",
                    first - 1
                );
                stats.cell(stats::DROPPED, &[("reason", "expired")]).add((first - next) as u64);
                first
            }
            // Should the partition really be shorter, as after its topic was made anew, the client starts it over.
            Some(next) => next,
        }
    }

    /// Waits until a checkpoint covers what was read, and commits the offsets that are covered.
    pub fn commit_checkpointed(&self, client: &Client, timeout: Duration) -> KafkaResult<()> {
        let chunk_number = {
            let mut progress = self.progress.lock();
            progress.send(&*self.context);
            progress.last_chunk
        };
        self.context.await_commit(chunk_number, timeout);
        let offsets = self.progress.lock().uncommitted(self.context.committed());
        if offsets.count() > 0 {
            client.commit(&offsets, CommitMode::Sync)?;
            self.commit_callback(Ok(()), &offsets);
        }
        Ok(())
    }

    fn on_revoke(&self, client: &Client, partitions: &TopicPartitionList) {
        // Partitions that were lost may have a new owner already, whose offsets a commit would move back.
        if client.assignment_lost() {
            self.progress.lock().send(&*self.context);
        } else if let Err(error) = self.commit_checkpointed(client, DRAIN_TIMEOUT) {
            node_log!(
                warn,
                self.context.stats(),
                "cannot commit before a rebalance, so records may repeat: {}",
                explain(&error)
            );
        }
        // A pause would outlast the assignment.
        let _ = client.resume(partitions);
        for element in partitions.elements() {
            if let Some(known) = self.progress.lock().topics.get_mut(element.topic()) {
                known.remove(&element.partition());
            }
        }
    }
}

impl ClientContext for Membership {
    fn stats(&self, statistics: Statistics) {
        for (topic, number, partition) in self.progress.lock().partitions() {
            let reported = statistics.topics.get(topic).and_then(|topic| topic.partitions.get(&number));
            partition.end = partition.end.max(reported.map_or(0, |reported| reported.hi_offset));
        }
        if statistics.brokers.values().any(|broker| broker.state == "UP") {
            self.context.stats().clear_error_after(REQUEST_TIMEOUT);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if is_informative(&error) {
            self.context.stats().report_error(reason);
        }
    }
}

impl ConsumerContext for Membership {
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let is_incremental = matches!(client.rebalance_protocol(), RebalanceProtocol::Cooperative);
        let outcome = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let taken = if self.context.stopping() { Ok(()) } else { self.on_assign(client, partitions) };
            // The client waits for the assignment even if finding the offsets failed.
            taken.and(if is_incremental { client.incremental_assign(partitions) } else { client.assign(partitions) })
        } else {
            self.on_revoke(client, partitions);
            if is_incremental { client.incremental_unassign(partitions) } else { client.unassign() }
        };
        if let Err(error) = outcome {
            *self.fault.lock() = Some(format!("cannot follow the group's rebalance: {}", explain(&error)));
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        if let Err(error) = result {
            return self.context.stats().report_error(format!("cannot commit offsets: {}", explain(&error)));
        }
        let mut progress = self.progress.lock();
        for element in offsets.elements().iter().filter(|element| element.error().is_ok()) {
            if let Some(partition) = progress.partition(element.topic(), element.partition()) {
                partition.commit(element.offset().to_raw());
            }
        }
    }
}
