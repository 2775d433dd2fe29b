//! Handles the assignment and revocation of partitions. The client calls in here from inside `poll`.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::client::{DefaultClientContext, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Statistics, TopicPartitionList};

use super::client::{TokenFile, explain, is_informative};
use super::cluster::{fetch_bounds, offset_in};
use super::notices::Notice;
use super::partition::AssignedPartition;
use super::progress::Progress;
use super::records::read_text;
use super::resume::{Commit, KnownOffsets, PartitionOffset};
use super::start::KafkaStart;
use crate::POLL_INTERVAL;
use headgate_model::node::stats::node_log;
use headgate_model::node::{POSITIONS_WERE_RESET, SourceContext, Start};

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a rebalance is held up for the sinks. After that the next owner reads the unconfirmed records again.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) type Client = BaseConsumer<Membership>;

pub(super) struct Membership {
    pub context: Arc<dyn SourceContext>,
    pub start: KafkaStart,
    pub has_group: bool,
    /// How long reading is held up for a broker's answer about topics or offsets.
    pub query_timeout: Duration,
    pub token_file: TokenFile,
    pub progress: Mutex<Progress>,
    /// Why the client cannot go on.
    pub fault: Mutex<Option<String>>,
}

impl Membership {
    /// Sets where each newly assigned partition is read from.
    pub fn on_assign(&self, client: &Client, partitions: &mut TopicPartitionList) -> KafkaResult<()> {
        if partitions.count() > 0 {
            let committed = if self.has_group {
                client.committed_offsets(partitions.clone(), REQUEST_TIMEOUT)?
            } else {
                TopicPartitionList::new()
            };
            for element in committed.elements() {
                element.error()?;
            }
            self.add_partitions(partitions, &committed, &self.start.offsets(client, partitions, REQUEST_TIMEOUT)?);
            self.find_bounds(client);
            let mut progress = self.progress.lock();
            for mut element in partitions.elements() {
                if let Some(partition) = progress.partition(element.topic(), element.partition()) {
                    partition.skip_expired();
                    element.set_offset(partition.start_offset())?;
                }
            }
        }
        let mut progress = self.progress.lock();
        progress.is_assigned = true;
        progress.send(&*self.context);
        Ok(())
    }

    fn add_partitions(
        &self,
        partitions: &TopicPartitionList,
        committed: &TopicPartitionList,
        by_time: &TopicPartitionList,
    ) {
        let positions = self.context.positions();
        let feeds_state = self.context.feeds_state();
        let mut progress = self.progress.lock();
        let mut replaced_topics = BTreeMap::new();
        for element in &partitions.elements() {
            let topic = element.topic();
            let number = element.partition();
            let identity = progress.identity(topic);
            let was_replaced = *replaced_topics
                .entry(topic)
                .or_insert_with(|| PartitionOffset::has_other_topic(&positions, topic, &identity));
            let mut stored = PartitionOffset::stored(&positions, topic, number);
            if let Some(void) = stored.take_if(|stored| stored.identity.differs_from(&identity)) {
                let what = if void.identity.is_in_another_cluster_than(&identity) {
                    "another cluster"
                } else {
                    "an earlier topic of this name"
                };
                let next = void.next;
                node_log!(
                    warn,
                    self.context.stats(),
                    "{topic} partition {number}: the stored offset {next} belongs to {what}, so it is not used"
                );
            }
            let commit = committed.find_partition(topic, number).and_then(|element| {
                let metadata = read_text(|| element.metadata()).unwrap_or_default();
                Commit::read(offset_in(committed, topic, number)?, metadata, &identity, progress.signature.as_ref())
            });
            let was_reset = positions.contains_key(POSITIONS_WERE_RESET);
            let known = KnownOffsets { stored, commit, was_reset, feeds_state };
            self.warn_if_store_is_behind(topic, number, &known);
            // Outside a group, a partition that is assigned later was made later, so all of it is new.
            let is_new =
                was_replaced || progress.late_topics.contains(topic) || (!self.has_group && progress.is_assigned);
            let (start, timed) = if is_new || known.is_store_behind() {
                (Start::Beginning, None)
            } else {
                (self.start.edge(), offset_in(by_time, topic, number))
            };
            let next = known.next().or(timed);
            let position = PartitionOffset {
                next: next.unwrap_or(0),
                ignored_commit: known.ignored_commit(),
                latest_timestamp: known.stored.as_ref().and_then(|stored| stored.latest_timestamp),
                identity: identity.or(known.stored.map(|stored| stored.identity).unwrap_or_default()),
            };
            let assigned =
                AssignedPartition::new(position, next.is_none().then_some(start), commit.map(|commit| commit.offset));
            progress.topics.entry(topic.into()).or_default().insert(number, assigned);
        }
    }

    fn warn_if_store_is_behind(&self, topic: &str, number: i32, known: &KnownOffsets) {
        if let Some(commit) = known.commit.filter(|_| known.is_store_behind()) {
            node_log!(
                warn,
                self.context.stats(),
                "{topic} partition {number}: this daemon has committed offset {}, but its store is older or was lost; it reads from {} so that its state misses no record, and sinks get those records again",
                commit.offset,
                known.next().map_or_else(|| "the beginning".into(), |next| format!("offset {next}"))
            );
        }
    }

    /// Asks for the first and last offsets of the partitions that lack them. Those without a leader go on lacking them.
    pub fn find_bounds(&self, client: &Client) {
        let wanted = self.progress.lock().select(AssignedPartition::needs_bounds);
        for (partition, bounds) in fetch_bounds(client, &wanted, self.query_timeout) {
            self.progress.lock().set_bounds(&partition, bounds, self.context.stats());
        }
    }

    /// Leaves the group. A static member that only closes keeps its partitions until its session has timed out.
    pub fn leave(&self, client: &Client) {
        client.unsubscribe();
        let began = Instant::now();
        while client.assignment().is_ok_and(|all| all.count() > 0) && began.elapsed() < LEAVE_TIMEOUT {
            let _ = client.poll(POLL_INTERVAL / 10);
        }
        // The client sends its request once its fetchers have stopped, and gives no sign of that.
        std::thread::sleep(POLL_INTERVAL);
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
        let mut progress = self.progress.lock();
        progress.has_stale_topics = true;
        for element in partitions.elements() {
            if let Some(known) = progress.topics.get_mut(element.topic()) {
                known.remove(&element.partition());
            }
        }
    }
}

impl ClientContext for Membership {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        Ok(self.token_file.read()?)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        let mut progress = self.progress.lock();
        progress.has_logged = true;
        match Notice::parse(facility, line) {
            Some(Notice::TopicId { topic, id }) => progress.note_topic_id(topic, id, self.context.stats()),
            Some(Notice::OutOfRange { topic, partition }) => {
                if let Some(partition) = progress.partition(topic, partition) {
                    partition.note_out_of_range();
                    progress.has_stale_bounds = true;
                }
            }
            None => {}
        }
        if !matches!(level, RDKafkaLogLevel::Debug) {
            DefaultClientContext.log(level, facility, line);
        }
    }

    fn stats(&self, statistics: Statistics) {
        for (topic, number, partition) in self.progress.lock().partitions() {
            let reported = statistics.topics.get(&**topic).and_then(|topic| topic.partitions.get(&number));
            // The last stable offset is before any open transaction, whose records cannot be read yet.
            partition.note_end(reported.map_or(0, |reported| reported.ls_offset));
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
