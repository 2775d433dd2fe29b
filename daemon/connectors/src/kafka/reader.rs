//! The loop that polls one consumer, sends its records on and commits their offsets.

use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};

use super::client::explain;
use super::cluster::{Subscription, Topics, fetch_bounds, offset_in};
use super::membership::{Client, REQUEST_TIMEOUT};
use super::partition::AssignedPartition;
use super::records::RecordDecoding;
use crate::POLL_INTERVAL;
use crate::schemas::RegistryWait;
use headgate_data::codec::READ_SIZE;
use headgate_model::node::{Room, stats};

/// Pausing throws away what was fetched ahead, so a short wait for room comes first.
const PAUSE_AFTER: Duration = Duration::from_millis(500);
const COMMIT_EVERY: Duration = Duration::from_millis(200);
const REFRESH_EVERY: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
pub(super) enum Ending {
    Done,
    NeedsNewClient,
}

pub(super) struct Reader<'a> {
    pub client: &'a Client,
    pub subscription: &'a Subscription,
    /// What the brokers last said of those topics.
    pub topics: Topics,
    pub decoding: RecordDecoding<'a>,
    pub stops_at_end: bool,
}

impl Reader<'_> {
    pub fn run(&mut self) -> Result<Ending, String> {
        let client = self.client;
        let membership = client.context();
        let context = &*membership.context;
        self.take_partitions().map_err(|error| format!("cannot start reading: {}", explain(&error)))?;
        self.report_unreadable();
        let lag = context.stats().cell(stats::KAFKA_LAG, &[]);
        let mut paused = false;
        let mut caught_up = false;
        let mut counted = None;
        let started_at = Instant::now();
        let mut committed_at = started_at;
        let mut refreshed_at = started_at;
        loop {
            let room = context.room(if paused { POLL_INTERVAL } else { PAUSE_AFTER });
            if room == Room::Stop {
                return Ok(Ending::Done);
            }
            // Polling goes on while paused, or the group would consider the member dead.
            if std::mem::replace(&mut paused, room == Room::Full) || paused {
                let set =
                    client.assignment().and_then(|all| if paused { client.pause(&all) } else { client.resume(&all) });
                set.map_err(|error| explain(&error))?;
            }
            if !self.gather(if paused { Duration::ZERO } else { POLL_INTERVAL }) {
                return Ok(Ending::Done);
            }
            if refreshed_at.elapsed() > REFRESH_EVERY {
                self.refresh(paused);
                refreshed_at = Instant::now();
            }
            let mut progress = membership.progress.lock();
            progress.send(context);
            if let Some(why) = membership.fault.lock().take() {
                return Err(why);
            }
            if progress.needs_new_client {
                return Ok(Ending::NeedsNewClient);
            }
            lag.set(progress.lag());
            if membership.has_group && committed_at.elapsed() > COMMIT_EVERY {
                let offsets = progress.uncommitted(context.committed());
                // The outcome comes by callback, and an offset is offered again until its commit succeeds.
                if offsets.count() > 0 {
                    let _ = client.commit(&offsets, CommitMode::Async);
                }
                committed_at = Instant::now();
            }
            let assigned = progress.is_assigned.then(|| progress.partitions().count());
            drop(progress);
            if let Some(count) = assigned.filter(|_| membership.has_group && counted != assigned) {
                self.warn_of_partial_state(count);
                counted = assigned;
            }
            if !caught_up && self.has_read_all_reachable() {
                match self.unreadable() {
                    None if self.stops_at_end => return Ok(Ending::Done),
                    Some(why) if self.stops_at_end && started_at.elapsed() > REQUEST_TIMEOUT => return Err(why),
                    _ if self.stops_at_end || self.topics.may_hide_records() || self.leaderless().is_some() => {}
                    _ => {
                        caught_up = true;
                        context.caught_up();
                    }
                }
            }
        }
    }

    /// Subscribes to the topics that can be read. Outside a group, assigns their partitions that are not yet assigned.
    fn take_partitions(&self) -> KafkaResult<()> {
        let membership = self.client.context();
        if membership.has_group {
            let names: Vec<_> = self.topics.leaders.keys().map(String::as_str).collect();
            return if names.is_empty() { Ok(()) } else { self.client.subscribe(&names) };
        }
        let assigned = self.client.assignment()?;
        let mut new = TopicPartitionList::new();
        for (topic, number) in self.topics.partitions() {
            if assigned.find_partition(topic, number).is_none() {
                new.add_partition(topic, number);
            }
        }
        if new.count() > 0 {
            membership.on_assign(self.client, &mut new)?;
            self.client.incremental_assign(&new)?;
        }
        Ok(())
    }

    /// Takes records until there is a chunk's worth or none is at hand. False means stop.
    fn gather(&mut self, mut timeout: Duration) -> bool {
        let (client, membership) = (self.client, self.client.context());
        for _ in 0..READ_SIZE / 128 {
            let polled = client.poll(std::mem::take(&mut timeout));
            if let Some(Ok(message)) = &polled
                && self.decoding.lacks_schema(message)
            {
                let context = &*membership.context;
                membership.progress.lock().send(context);
                if !self
                    .decoding
                    .load_schemas(message, &RegistryWait { stats: context.stats(), sleep: &|time| context.sleep(time) })
                {
                    return false;
                }
            }
            let mut progress = membership.progress.lock();
            if std::mem::take(&mut progress.has_stale_bounds) {
                drop(progress);
                membership.find_bounds(self.client);
                progress = membership.progress.lock();
            }
            let has_logged = std::mem::take(&mut progress.has_logged);
            match polled {
                _ if progress.needs_new_client => break,
                None if has_logged => {}
                None => break,
                Some(Ok(message)) => {
                    progress.add_message(&message, &self.decoding, self.stops_at_end);
                    if progress.gathered.size() >= READ_SIZE {
                        break;
                    }
                }
                Some(Err(KafkaError::PartitionEOF(number))) => {
                    drop(progress);
                    self.note_end(number);
                }
                Some(Err(
                    error @ (KafkaError::MessageConsumptionFatal(_)
                    | KafkaError::MessageConsumption(RDKafkaErrorCode::Fatal)),
                )) => {
                    let why = self.client.client().fatal_error().map_or_else(|| explain(&error), |(_, why)| why);
                    *membership.fault.lock() = Some(why);
                }
                // The client goes on by itself, and has given the reason to the callback.
                Some(Err(_)) => {}
            }
        }
        true
    }

    /// Moves past the transaction markers and aborted records at a partition's end. The client says which partition
    /// number has ended, but not of which topic.
    fn note_end(&self, number: i32) {
        let positions = self.client.position().unwrap_or_default();
        let mut progress = self.client.context().progress.lock();
        let is_clear = progress.partitions().filter(|&(_, known, _)| known == number).count() == 1;
        for (topic, _, partition) in progress.partitions().filter(|&(_, known, _)| known == number) {
            if let Some(position) = offset_in(&positions, topic, number) {
                partition.advance(position, self.stops_at_end);
            }
            if is_clear {
                partition.reach_end();
            } else if partition.is_empty() {
                partition.skip_expired();
            }
        }
    }

    /// Finds what fetching does not bring: new topics and partitions, and the ends of paused partitions.
    fn refresh(&mut self, paused: bool) {
        let membership = self.client.context();
        membership.find_bounds(self.client);
        if paused {
            let all = membership.progress.lock().select(|partition| !partition.needs_bounds());
            for (id, bounds) in fetch_bounds(self.client, &all, membership.query_timeout) {
                if let Some(partition) = membership.progress.lock().partition(&id.name, id.number) {
                    partition.note_end(bounds.end);
                }
            }
        } else if self.should_fetch_topics()
            && let Ok(topics) = self.subscription.fetch(self.client, membership.query_timeout)
        {
            let before = std::mem::replace(&mut self.topics, topics);
            if matches!(self.subscription, Subscription::Pattern(_)) {
                let new = self.topics.leaders.keys().filter(|name| !before.leaders.contains_key(*name));
                let mut progress = membership.progress.lock();
                progress.late_topics.retain(|name| self.topics.leaders.contains_key(name));
                progress.late_topics.extend(new.cloned());
            }
            let has_other_topics = !before.leaders.keys().eq(self.topics.leaders.keys());
            if (has_other_topics || !membership.has_group)
                && let Err(error) = self.take_partitions()
            {
                *membership.fault.lock() = Some(format!("cannot read new partitions: {}", explain(&error)));
            }
        }
        self.report_unreadable();
    }

    /// A group finds new partitions by itself, and a finite source does not want them. The query holds up reading, so
    /// those ask only if a topic is or may be missing.
    fn should_fetch_topics(&self) -> bool {
        let membership = self.client.context();
        let was_revoked = std::mem::take(&mut membership.progress.lock().has_stale_topics);
        let has_error = membership.context.stats().status().1.is_some();
        let may_match_more = matches!(self.subscription, Subscription::Pattern(_)) && !self.stops_at_end;
        was_revoked
            || has_error
            || may_match_more
            || !self.topics.refused.is_empty()
            || !(membership.has_group || self.stops_at_end)
    }

    fn warn_of_partial_state(&self, assigned: usize) {
        let (context, all) = (&self.client.context().context, self.topics.partitions().count());
        let warning = format!(
            "has {assigned} of {all} partitions and no `state_topic`, so the results of its stateful operators are partial"
        );
        context.stats().set_warning((assigned < all && context.feeds_state()).then_some(warning));
    }

    fn has_read_all_reachable(&self) -> bool {
        let mut progress = self.client.context().progress.lock();
        let is_done = |partition: &AssignedPartition| partition.has_caught_up() || partition.needs_bounds();
        progress.is_assigned && progress.partitions().all(|(.., partition)| is_done(partition))
    }

    fn leaderless(&self) -> Option<String> {
        let mut progress = self.client.context().progress.lock();
        let (topic, number, _) =
            progress.partitions().find(|(.., partition)| partition.needs_bounds() && !partition.has_caught_up())?;
        Some(format!("cannot read {topic} partition {number}: it has no leader that answers"))
    }

    /// Why a topic or a partition is not being read.
    fn unreadable(&self) -> Option<String> {
        self.topics.refusal().or_else(|| self.leaderless())
    }

    fn report_unreadable(&self) {
        if let Some(why) = self.unreadable() {
            self.client.context().context.stats().report_error(why);
        }
    }
}
