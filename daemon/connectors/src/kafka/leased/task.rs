//! Owns one partition: restores its state, reads it, and commits what each checkpoint covers.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseRecord;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::setup::{Shared, TaskStatus};
use super::state_topic::{self, MAX_RECORD_SIZE, Position, QUERY_TIMEOUT, Reader};
use crate::kafka::client::explain;
use crate::kafka::cluster::offset_in;
use crate::kafka::detached::Detached;
use crate::kafka::partition::AssignedPartition;
use crate::kafka::progress::report_expired;
use crate::kafka::records::{ChunkBuilder, RecordDecoding};
use crate::kafka::resume::PartitionOffset;
use crate::kafka::staged::staged_records;
use crate::kafka::transaction::{TransactionalProducer, outside_consumer};
use crate::outbox::Failure;
use crate::schemas::RegistryWait;
use crate::{FLUSH_TIMEOUT, POLL_INTERVAL};
use headgate_data::codec::READ_SIZE;
use headgate_data::event::Partition;
use headgate_model::node::stats::node_log;
use headgate_model::node::{Backoff, ChunkNumber, Lease, POSITION_KEY, Room};

/// Reading pauses while this much of a partition's output waits for its transaction.
const MAX_UNCOMMITTED_BYTES: usize = 16 << 20;
/// The same for chunks, whose offsets are all remembered.
const MAX_UNCOMMITTED_CHUNKS: usize = 100_000;
/// How soon a checkpoint is noticed while something waits for one.
const COMMIT_POLL_INTERVAL: Duration = Duration::from_millis(10);
const BOUNDS_INTERVAL: Duration = Duration::from_secs(5);

/// Set when the task is to give up its partition: the time by which it must have done so.
pub(super) type Deadline = OnceLock<Instant>;

/// After any failure the lease ends, so that all which it has led to and is not committed is thrown away, and the task
/// begins again from the state topic.
pub(super) fn run(shared: &Shared, number: i32, deadline: &Deadline) {
    let mut backoff = Backoff::up_to(Duration::from_secs(5));
    // The last commit of a run comes after the engine has told the source to abort, so it gets a little longer.
    let aborted_at = OnceLock::new();
    let is_running = || {
        let has_time = shared.context.may_commit() || aborted_at.get_or_init(Instant::now).elapsed() < FLUSH_TIMEOUT;
        has_time && deadline.get().is_none_or(|&deadline| Instant::now() < deadline)
    };
    shared.leases.assign(number);
    while deadline.get().is_none() {
        let began = Instant::now();
        let outcome = Task::begin(shared, number, deadline, &is_running).and_then(|mut task| task.work());
        if let Err(Failure::Unknown(why) | Failure::Invalid(why) | Failure::Local(why)) = outcome {
            shared.statuses.lock().insert(number, TaskStatus { failure: Some(why), ..TaskStatus::default() });
        }
        if began.elapsed() > Duration::from_secs(30) {
            backoff = Backoff::up_to(Duration::from_secs(5));
        }
        let until = Instant::now() + backoff.step();
        while deadline.get().is_none() && Instant::now() < until {
            std::thread::sleep(COMMIT_POLL_INTERVAL);
        }
    }
    shared.leases.unassign(number);
}

struct Task<'a> {
    shared: &'a Shared<'a>,
    deadline: &'a Deadline,
    is_running: &'a dyn Fn() -> bool,
    reader: Detached<Reader>,
    producer: TransactionalProducer<'a>,
    group: ConsumerGroupMetadata,
    lease: Arc<Lease>,
    decoding: RecordDecoding<'a>,
    /// This partition alone, since it has a watermark of its own.
    partitions: Arc<[Partition]>,
    partition: AssignedPartition,
    /// The offset and the latest timestamp after each chunk that is not committed.
    uncommitted: VecDeque<(ChunkNumber, i64, Option<i64>)>,
    committed: Position,
    /// The number of the last cut that was looked at.
    last_cut: u64,
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        self.shared.leases.revoke(&self.lease);
        // An empty chunk wakes the engine, whose operators then let go of the partition's state.
        if *self.shared.may_send.read() {
            self.shared.context.send(Default::default(), Vec::new());
        }
    }
}

fn tune(config: &mut ClientConfig) {
    config.set("partitioner", config.get("partitioner").unwrap_or("murmur2_random").to_owned());
    config.set("message.max.bytes", MAX_RECORD_SIZE).set("queue.buffering.max.kbytes", "65536");
}

/// Where a partition without state begins: at the group's offset, or else where `start` says.
fn first_offset(shared: &Shared, reader: &Reader, number: i32) -> Result<i64, KafkaError> {
    let (topic, mut wanted) = (shared.setup.topic, TopicPartitionList::new());
    wanted.add_partition(topic, number);
    let found = reader.committed_offsets(wanted.clone(), QUERY_TIMEOUT)?;
    found.elements().iter().try_for_each(|element| element.error())?;
    if let Some(offset) = offset_in(&found, topic, number) {
        return Ok(offset);
    }
    let (first, end) = reader.fetch_watermarks(topic, number, QUERY_TIMEOUT)?;
    let by_time = shared.setup.start.offsets(reader, &wanted, QUERY_TIMEOUT)?;
    Ok(offset_in(&by_time, topic, number).unwrap_or(if shared.setup.start.is_beginning() { first } else { end }))
}

impl<'a> Task<'a> {
    fn begin(
        shared: &'a Shared,
        number: i32,
        deadline: &'a Deadline,
        is_running: &'a dyn Fn() -> bool,
    ) -> Result<Task<'a>, Failure> {
        let (setup, began) = (&shared.setup, Instant::now());
        let unreadable = |error| Failure::Unknown(format!("cannot read `{}`: {}", setup.topic, explain(&error)));
        let reader = outside_consumer(setup.connection, setup.group).map_err(Failure::Unknown)?;
        let group = reader.group_metadata().ok_or_else(|| Failure::Unknown("the client has no group".into()))?;
        if !state_topic::compare_counts(setup, &reader).map_err(Failure::Unknown)?.1 {
            return Err(Failure::Unknown(format!("the state topic `{}` does not exist", setup.state_topic)));
        }
        let id = format!("headgate-{}-{number}", setup.state_topic);
        let producer = TransactionalProducer::connect(setup.connection, tune, id, is_running)?;
        let (state, position) = state_topic::restore(setup, &reader, number, &|| deadline.get().is_none())?;
        let (is_new, (first, end)) =
            (position.is_none(), reader.fetch_watermarks(setup.topic, number, QUERY_TIMEOUT).map_err(unreadable)?);
        let committed = match position {
            Some(position) => position,
            None => {
                let next = first_offset(shared, &reader, number).map_err(unreadable)?;
                Position { group: setup.group.into(), topic: setup.topic.into(), next, latest_timestamp: None }
            }
        };
        let Position { next, latest_timestamp, .. } = committed;
        let position = PartitionOffset { next, latest_timestamp, ignored_commit: None, identity: Default::default() };
        let mut partition = AssignedPartition::new(position, None, None);
        partition.set_bounds(first..end);
        partition.skip_expired();
        state_topic::assign(&reader, setup.topic, number, partition.start_offset())?;
        let decoding = RecordDecoding::open(setup.decoding, setup.schemas).map_err(Failure::Local)?;
        node_log!(
            info,
            shared.context.stats(),
            "took over partition {number} at offset {next}, with {} keys, in {:.1?}",
            state.keys(),
            began.elapsed()
        );
        let (partitions, lease) =
            (Arc::from([Partition { name: setup.topic.into(), number }]), shared.leases.grant(number, state));
        let uncommitted = VecDeque::new();
        let mut task = Task {
            shared,
            deadline,
            is_running,
            reader,
            producer,
            group,
            lease,
            decoding,
            partitions,
            partition,
            uncommitted,
            committed,
            last_cut: 0,
        };
        if is_new {
            // The next owner would otherwise go by `start` again, and with `end` skip what has come meanwhile.
            task.commit_position()?;
        }
        Ok(task)
    }

    fn work(&mut self) -> Result<(), Failure> {
        let (context, mut bounds_at) = (self.shared.context, Instant::now());
        // The first chunk is empty, and has the operators take up the state and its timers.
        self.send(ChunkBuilder::default());
        while self.deadline.get().is_none() {
            let is_waiting = !self.uncommitted.is_empty() || self.lease.uncommitted_bytes() > 0;
            let wait = if is_waiting { COMMIT_POLL_INTERVAL } else { POLL_INTERVAL };
            let is_full = self.lease.uncommitted_bytes() > MAX_UNCOMMITTED_BYTES
                || self.uncommitted.len() > MAX_UNCOMMITTED_CHUNKS;
            if is_full {
                self.request_checkpoint();
            }
            let room = if is_full || self.shared.leases.must_drain() { Room::Stop } else { context.room(wait) };
            match room {
                Room::Free => self.read(wait)?,
                Room::Full => {}
                Room::Stop => std::thread::sleep(wait),
            }
            self.commit()?;
            let Partition { name, number } = &self.partitions[0];
            if bounds_at.elapsed() > BOUNDS_INTERVAL {
                if let Ok((_, end)) = self.reader.fetch_watermarks(name, *number, 10 * POLL_INTERVAL) {
                    self.partition.note_end(end);
                }
                bounds_at = Instant::now();
            }
            let status = TaskStatus {
                is_reading: true,
                has_caught_up: self.partition.has_caught_up(),
                lag: self.partition.lag(),
                failure: None,
            };
            self.shared.statuses.lock().insert(*number, status);
        }
        self.drain()
    }

    fn request_checkpoint(&self) {
        if let Some(&(chunk, ..)) = self.uncommitted.back() {
            self.shared.context.await_commit(chunk, Duration::ZERO);
        }
    }

    /// Commits what was read, so that the next owner repeats nothing into the sinks that are not exactly-once.
    fn drain(&mut self) -> Result<(), Failure> {
        while (self.is_running)() {
            let is_last_look = !self.shared.context.may_commit();
            self.commit()?;
            if self.uncommitted.is_empty() || is_last_look {
                break;
            }
            self.request_checkpoint();
            std::thread::sleep(COMMIT_POLL_INTERVAL);
        }
        Ok(())
    }

    /// Takes records until there is a chunk's worth or none is at hand, and sends them.
    fn read(&mut self, mut timeout: Duration) -> Result<(), Failure> {
        let (context, Task { reader, partition, decoding, deadline, .. }) = (self.shared.context, &mut *self);
        let mut gathered = ChunkBuilder::default();
        let sleep = |time| context.sleep(time) && deadline.get().is_none();
        while gathered.size() < READ_SIZE
            && let Some(polled) = reader.poll(std::mem::take(&mut timeout))
        {
            match polled {
                Ok(message) if message.offset() < partition.position.next => {
                    let why = format!(
                        "the partition no longer has the offset {}, so the stored state does not match its records; \
                         use a new state topic",
                        partition.position.next
                    );
                    return Err(Failure::Unknown(why));
                }
                Ok(message) => {
                    if decoding.lacks_schema(&message)
                        && !decoding.load_schemas(&message, &RegistryWait { stats: context.stats(), sleep: &sleep })
                    {
                        return Err(Failure::Stop);
                    }
                    partition.advance(message.offset(), false);
                    let stamp = partition.pass_record(message.offset(), message.timestamp().to_millis());
                    gathered.push(&message, message.topic(), stamp, decoding);
                }
                Err(KafkaError::PartitionEOF(number)) => {
                    // This passes the markers of transactions at the partition's end.
                    let position =
                        reader.position().ok().and_then(|all| offset_in(&all, all.elements().first()?.topic(), number));
                    partition.advance(position.unwrap_or(0), false);
                    partition.reach_end();
                }
                Err(error @ KafkaError::MessageConsumptionFatal(_)) => return Err(Failure::Unknown(explain(&error))),
                Err(_) => {}
            }
        }
        if self.partition.has_moved() {
            self.send(gathered);
        }
        Ok(())
    }

    fn send(&mut self, mut gathered: ChunkBuilder) {
        let (Shared { context, may_send, .. }, Partition { name, number }) = (self.shared, &self.partitions[0]);
        report_expired(context.stats(), name, *number, self.partition.take_expired());
        let mut chunk = gathered.take();
        (chunk.provenance.lease, chunk.provenance.partitions) = (self.lease.id, Some(self.partitions.clone()));
        // The source never reads this position. It tells the engine that a stop may drop the chunk.
        let position = &self.partition.position;
        let update = (PartitionOffset::key(name, *number), serde_json::to_string(position).ok());
        let may_send = may_send.read();
        if *may_send {
            let number = context.send(chunk, vec![update]);
            self.uncommitted.push_back((number, position.next, position.latest_timestamp));
            self.partition.note_sent(number);
        }
    }

    /// Commits the state, the output and the offset as of the last cut, if there is a new one.
    fn commit(&mut self) -> Result<(), Failure> {
        // A cut that is taken after a failure would miss what has failed, so the cut is read first.
        let cut = self.shared.leases.cut_after(self.last_cut);
        if let Some(why) = self.lease.failure() {
            return Err(Failure::Local(why));
        }
        let Some(cut) = cut else { return Ok(()) };
        self.last_cut = cut.number;
        let before = self.committed.next;
        while let Some((_, next, stamp)) = self.uncommitted.pop_front_if(|(chunk, ..)| *chunk <= cut.chunk) {
            (self.committed.next, self.committed.latest_timestamp) = (next, stamp);
        }
        let (changes, outputs) = self.lease.take_covered(&cut);
        if changes.is_empty() && outputs.is_empty() && self.committed.next == before {
            return Ok(());
        }
        for (key, value) in changes.iter().flat_map(|changes| changes.records()) {
            self.send_state(key, value)?;
        }
        for record in outputs.iter().flat_map(|output| staged_records(output)) {
            self.producer.send(record)?;
        }
        self.commit_position()
    }

    fn send_state(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Failure> {
        let mut record =
            BaseRecord::with_opaque_to(self.shared.setup.state_topic, 0).partition(self.partitions[0].number).key(key);
        record.payload = value;
        self.producer.send(record)
    }

    fn commit_position(&mut self) -> Result<(), Failure> {
        self.send_state(POSITION_KEY, Some(&serde_json::to_vec(&self.committed).unwrap_or_default()))?;
        let mut offsets = TopicPartitionList::new();
        let added = offsets.add_partition_offset(
            self.shared.setup.topic,
            self.partitions[0].number,
            Offset::Offset(self.committed.next),
        );
        added.map_err(|error| Failure::Unknown(explain(&error)))?;
        self.producer.commit(&offsets, &self.group)
    }
}
