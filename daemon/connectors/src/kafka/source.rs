//! Consumes topics, alone or in a group. Offsets are committed only for what a checkpoint has made safe.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{ClientOptions, check_topic, explain};
use super::membership::{Client, Membership, boundary_offsets, offset_in};
use super::progress::Progress;
use super::resume::Signature;
use crate::POLL_INTERVAL;
use headgate_data::codec::{Decoding, READ_SIZE};
use headgate_model::node::{
    ConnectorError, Context, DecodingOptions, Invalid, NodeShape, Options, Room, Runnable, Source, SourceContext,
    Start, stats,
};

const DEFAULTS: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    // Start offsets are always given, so this only applies to one that is out of range.
    ("auto.offset.reset", "earliest"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    // The default stalls for a second whenever the queue has filled.
    ("fetch.queue.backoff.ms", "10"),
    ("queued.max.messages.kbytes", "16384"),
    ("topic.metadata.refresh.interval.ms", "30000"),
    ("statistics.interval.ms", "1000"),
];
/// Pausing throws away what was fetched ahead, so a short wait for room comes first.
const PAUSE_AFTER: Duration = Duration::from_millis(500);
const COMMIT_EVERY: Duration = Duration::from_millis(200);
const REFRESH_EVERY: Duration = Duration::from_secs(5);
/// The runtime ends this wait at the shutdown's deadline.
const FINAL_COMMIT_TIMEOUT: Duration = Duration::from_secs(86_400);

/// Reads Kafka topics.
#[derive(Deserialize, JsonSchema)]
pub struct SourceOptions {
    /// The topics to read.
    #[schemars(length(min = 1))]
    topics: Vec<String>,
    /// The consumer group. Without one, every partition is read and no offset is committed.
    group: Option<String>,
    /// Where a partition with no stored or committed offset is read from.
    start: Option<Start>,
    /// `end` stops at the end that each partition had at the start.
    until: Option<Until>,
    #[serde(flatten)]
    client: ClientOptions,
    #[serde(flatten)]
    decoding: DecodingOptions,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Until {
    End,
}

impl Options for SourceOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        let has_group = options.get("group").is_some();
        Ok(NodeShape {
            acknowledges: has_group,
            shares_progress: has_group,
            ..NodeShape::source(options.get("until").is_some())
        })
    }

    fn prepare(mut self, context: &Context) -> Result<Runnable, Invalid> {
        for topic in &self.topics {
            check_topic("topics", topic)?;
        }
        self.topics.sort();
        self.topics.dedup();
        if self.group.as_deref().is_some_and(|group| group.is_empty() || group.contains('\0')) {
            return Err(Invalid::new("group", "must be a name"));
        }
        let mut config = self.client.build(context, DEFAULTS)?;
        // The client needs a group name even without a group. It never joins or commits under the placeholder.
        config.set("group.id", self.group.as_deref().unwrap_or("headgate-ungrouped"));
        Ok(Runnable::Source(Arc::new(KafkaSource {
            config,
            topics: self.topics,
            has_group: self.group.is_some(),
            start: self.start.unwrap_or_default(),
            stops_at_end: self.until.is_some(),
            decoding: self.decoding.build()?,
        })))
    }
}

struct KafkaSource {
    config: ClientConfig,
    topics: Vec<String>,
    has_group: bool,
    start: Start,
    stops_at_end: bool,
    decoding: Decoding,
}

impl Source for KafkaSource {
    fn run(&self, context: &Arc<dyn SourceContext>) -> Result<(), ConnectorError> {
        let signature = Signature::of(&**context).filter(|_| self.has_group);
        let progress = Mutex::new(Progress::new(&context.positions(), signature));
        let fault = Mutex::default();
        let membership =
            Membership { context: context.clone(), start: self.start, has_group: self.has_group, progress, fault };
        let client: Client = self.config.create_with_context(membership).map_err(|error| explain(&error))?;
        let Some(mut partitions) = self.wait_for_partitions(&client)? else { return Ok(()) };
        context.stats().clear_error();
        let joined = if self.has_group {
            client.subscribe(&self.topics.iter().map(String::as_str).collect::<Vec<_>>())
        } else {
            client.context().on_assign(&client, &mut partitions).and_then(|()| client.assign(&partitions))
        };
        joined.map_err(|error| format!("cannot start reading: {}", explain(&error)))?;
        self.consume(&client, &**context)?;
        context.end();
        let committed =
            if self.has_group { client.context().commit_checkpointed(&client, FINAL_COMMIT_TIMEOUT) } else { Ok(()) };
        committed.map_err(|error| format!("cannot commit the last offsets: {}", explain(&error)).into())
    }
}

impl KafkaSource {
    /// The topics' partitions, or `None` for stop. Short tries come first, so that a stop is not kept waiting.
    fn wait_for_partitions(&self, client: &Client) -> Result<Option<TopicPartitionList>, String> {
        let context = &client.context().context;
        let mut outcome = Ok(None);
        for seconds in [1, 1, 2, 4] {
            outcome = self.partitions(client, Duration::from_secs(seconds)).map(Some);
            if outcome.is_ok() || !context.sleep(POLL_INTERVAL) {
                break;
            }
            // Polling is what brings out the client's own reason, such as a refused password.
            for _ in 0..100 {
                let _ = client.poll(Duration::ZERO);
            }
        }
        match (outcome, context.stats().status().1) {
            (Err(_), _) if context.stopping() => Ok(None),
            (Err(why), Some(reason)) if !reason.starts_with(&why) => Err(format!("{why}; {reason}")),
            (outcome, _) => outcome,
        }
    }

    fn partitions(&self, client: &Client, timeout: Duration) -> Result<TopicPartitionList, String> {
        let mut partitions = TopicPartitionList::new();
        for topic in &self.topics {
            let unreadable = |why: String| format!("cannot read the topic `{topic}`: {why}");
            let metadata = client.fetch_metadata(Some(topic), timeout).map_err(|error| unreadable(explain(&error)))?;
            for found in metadata.topics() {
                if let Some(error) = found.error() {
                    return Err(unreadable(RDKafkaErrorCode::from(error).to_string()));
                }
                for partition in found.partitions() {
                    partitions.add_partition(topic, partition.id());
                }
            }
        }
        Ok(partitions)
    }

    fn consume(&self, client: &Client, context: &dyn SourceContext) -> Result<(), String> {
        let membership = client.context();
        let lag = context.stats().cell(stats::KAFKA_LAG, &[]);
        let mut paused = false;
        let mut caught_up = false;
        let mut committed_at = Instant::now();
        let mut refreshed_at = Instant::now();
        loop {
            let room = context.room(if paused { POLL_INTERVAL } else { PAUSE_AFTER });
            if room == Room::Stop {
                return Ok(());
            }
            // Polling goes on while paused, or the group would consider the member dead.
            if std::mem::replace(&mut paused, room == Room::Full) || paused {
                let set =
                    client.assignment().and_then(|all| if paused { client.pause(&all) } else { client.resume(&all) });
                set.map_err(|error| explain(&error))?;
            }
            self.gather(client, if paused { Duration::ZERO } else { POLL_INTERVAL })?;
            if refreshed_at.elapsed() > REFRESH_EVERY {
                self.refresh_partitions(client, paused);
                refreshed_at = Instant::now();
            }
            let mut progress = membership.progress.lock();
            progress.send(context);
            lag.set(progress.lag());
            if self.has_group && committed_at.elapsed() > COMMIT_EVERY {
                let offsets = progress.uncommitted(context.committed());
                // The outcome comes by callback, and an offset is offered again until its commit succeeds.
                if offsets.count() > 0 {
                    let _ = client.commit(&offsets, CommitMode::Async);
                }
                committed_at = Instant::now();
            }
            if !caught_up && progress.has_caught_up() {
                if self.stops_at_end {
                    return Ok(());
                }
                caught_up = true;
                context.caught_up();
            }
        }
    }

    /// Takes records until there is a chunk's worth or none is at hand.
    fn gather(&self, client: &Client, mut timeout: Duration) -> Result<(), String> {
        let membership = client.context();
        for _ in 0..READ_SIZE / 128 {
            match client.poll(std::mem::take(&mut timeout)) {
                None => break,
                Some(Ok(message)) => {
                    let mut progress = membership.progress.lock();
                    progress.add_message(&message, &self.decoding, self.stops_at_end);
                    if progress.gathered.size() >= READ_SIZE {
                        break;
                    }
                }
                Some(Err(KafkaError::PartitionEOF(number))) => note_end(client, number),
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                    *membership.fault.lock() = Some(explain(&error))
                }
                // The client goes on by itself, and has given the reason to the callback.
                Some(Err(_)) => {}
            }
        }
        let fault = membership.fault.lock().take();
        if let Some(why) = fault {
            membership.progress.lock().send(&*membership.context);
            return Err(why);
        }
        Ok(())
    }

    /// Finds what fetching does not bring: new partitions outside a group, and the ends of paused ones.
    fn refresh_partitions(&self, client: &Client, paused: bool) -> Option<()> {
        let membership = client.context();
        let timeout = Duration::from_secs(1);
        let assigned = client.assignment().ok()?;
        if paused {
            let ends = boundary_offsets(client, &assigned, Offset::End, timeout).ok()?;
            for (topic, number, partition) in membership.progress.lock().partitions() {
                partition.end = offset_in(&ends, topic, number).unwrap_or(partition.end);
            }
        } else if !self.has_group && !self.stops_at_end && membership.context.stats().status().1.is_none() {
            let mut new = TopicPartitionList::new();
            for found in self.partitions(client, timeout).ok()?.elements() {
                if assigned.find_partition(found.topic(), found.partition()).is_none() {
                    new.add_partition(found.topic(), found.partition());
                }
            }
            if new.count() > 0 && membership.on_assign(client, &mut new).is_ok() {
                let _ = client.incremental_assign(&new);
            }
        }
        Some(())
    }
}

/// The client says which partition number has ended, but not of which topic.
fn note_end(client: &Client, number: i32) {
    let positions = client.position().unwrap_or_default();
    let mut progress = client.context().progress.lock();
    let is_clear = progress.partitions().filter(|&(_, known, _)| known == number).count() == 1;
    for (topic, _, partition) in progress.partitions().filter(|&(_, known, _)| known == number) {
        partition.note_position(if is_clear { i64::MAX } else { offset_in(&positions, topic, number).unwrap_or(0) });
    }
}
