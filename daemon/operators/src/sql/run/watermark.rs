//! The watermark: the event time of the slowest input, minus the lateness.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, Partition};
use headgate_model::node::NodeId;

/// A source, and one of its files or partitions. The default partition stands for the whole source.
pub(super) type Input = (NodeId, Partition);

/// Maps the rows of one batch to the indices of their inputs. Each input is looked up only once.
#[derive(Default)]
pub(super) struct Inputs {
    last: Option<((u32, i32), usize)>,
    known: BTreeMap<(u32, i32), usize>,
}

impl Inputs {
    #[inline]
    pub fn index_of(&mut self, batch: &Batch, event: Event, find: impl FnOnce(Input) -> usize) -> usize {
        let record = event.kafka();
        let provenance = batch.provenance();
        let input_id =
            record.map_or((u32::MAX, event.was_read().into()), |(_, record)| (record.topic, record.partition));
        if let Some((_, index)) = self.last.filter(|(known, _)| *known == input_id) {
            return index;
        }
        let input = || match record {
            Some((records, record)) => {
                (provenance.source, Partition { name: records.topic(record).into(), number: record.partition })
            }
            None if event.was_read() => {
                (provenance.source, Partition { name: provenance.file.clone().unwrap_or_default(), number: 0 })
            }
            None => Input::default(),
        };
        self.last.insert((input_id, *self.known.entry(input_id).or_insert_with(|| find(input())))).1
    }
}

#[derive(Clone, Copy)]
pub(super) struct WatermarkPolicy {
    /// If `None`, windows stay open until the end of input.
    pub lateness: Option<Micros>,
    /// If `None`, no input is ever idle.
    pub idle_timeout: Option<Micros>,
    /// How far an idle input stays behind the clock, since upstream windows may still buffer its rows.
    pub delay: Micros,
}

struct Progress {
    latest: Micros,
    /// When the input last sent a row, by the clock. `None` until the operator is first given the time.
    last_seen: Option<Micros>,
}

pub(super) struct Watermark {
    /// Windows that end at or before this time are closed.
    pub time: Micros,
    pub policy: WatermarkPolicy,
    inputs: IndexMap<Input, Progress>,
    /// The partitions that each source last reported.
    partitions: BTreeMap<NodeId, Arc<[Partition]>>,
    /// A cache: the index of one input, and the position of the slowest of the others.
    others: Option<(usize, Micros)>,
}

impl Watermark {
    pub fn new(time: Option<Micros>, policy: WatermarkPolicy, sources: &BTreeSet<NodeId>) -> Watermark {
        let inputs = sources
            .iter()
            .map(|&source| ((source, Partition::default()), Progress { latest: Micros::MIN, last_seen: None }));
        let time = time.filter(|_| policy.lateness.is_some()).unwrap_or(Micros::MIN);
        Watermark { time, policy, inputs: inputs.collect(), partitions: BTreeMap::new(), others: None }
    }

    fn start_clocks(&mut self, now: Micros) {
        self.others = None;
        for input in self.inputs.values_mut() {
            input.last_seen.get_or_insert(now);
        }
    }

    /// Restarts the idle timeout of every input that was not yet idle at `since`.
    pub fn restart_idle_timeouts(&mut self, since: Micros, now: Micros) {
        let timeout = self.policy.idle_timeout.unwrap_or(Micros::MAX);
        for input in
            self.inputs.values_mut().filter(|input| input.last_seen.is_none_or(|last_seen| since - last_seen < timeout))
        {
            input.last_seen = Some(now);
        }
    }

    /// Call this before adding a batch's rows. From then on, the watermark waits only for the partitions that the
    /// batch's source currently has.
    pub fn begin(&mut self, batch: &Batch, now: Micros) {
        let source = batch.provenance().source;
        if let Some(partitions) = &batch.provenance().partitions
            && !self.partitions.get(&source).is_some_and(|known| Arc::ptr_eq(known, partitions))
            && self.inputs.keys().any(|(known, _)| *known == source)
            && !partitions.is_empty()
        {
            let listed: std::collections::HashSet<_> = partitions.iter().collect();
            self.inputs.retain(|(known, partition), _| *known != source || listed.contains(partition));
            for partition in partitions.iter() {
                self.index_of((source, partition.clone()));
            }
            self.partitions.insert(source, partitions.clone());
        }
        self.start_clocks(now);
    }

    pub fn index_of(&mut self, input: Input) -> usize {
        let entry = self.inputs.entry(input);
        let index = entry.index();
        entry.or_insert(Progress { latest: Micros::MIN, last_seen: None });
        self.others = None;
        index
    }

    fn idle_at(&self, input: &Progress) -> Option<Micros> {
        input.last_seen?.checked_add(self.policy.idle_timeout?)
    }

    /// An input's event time. An idle input follows the clock.
    fn position(&self, input: &Progress, now: Micros) -> Micros {
        if self.idle_at(input).is_some_and(|idle| idle <= now) {
            input.latest.max(now.saturating_sub(self.policy.delay))
        } else {
            input.latest
        }
    }

    /// Notes a time that an input has reached.
    #[inline]
    pub fn advance(&mut self, index: usize, time: Micros, now: Micros) {
        let Some(lateness) = self.policy.lateness else { return };
        let input = &mut self.inputs[index];
        input.latest = input.latest.max(time);
        input.last_seen = Some(now);
        let others = match self.others {
            Some((known, others)) if known == index => others,
            _ => {
                let others = self.inputs.values().enumerate().filter(|(other, _)| *other != index);
                let slowest = others.map(|(_, input)| self.position(input, now)).min().unwrap_or(Micros::MAX);
                self.others.insert((index, slowest)).1
            }
        };
        self.time = self.time.max(self.inputs[index].latest.min(others).saturating_sub(lateness));
    }

    /// When the clock alone will close a window that ends at `end`.
    pub fn due(&self, end: Micros) -> Option<Micros> {
        if end <= self.time || self.inputs.values().any(|input| input.last_seen.is_none()) {
            return Some(0);
        }
        let needed = end.checked_add(self.policy.lateness?)?;
        let mut behind = self.inputs.values().filter(|input| input.latest < needed);
        behind.try_fold(0, |due: Micros, input| {
            Some(due.max(self.idle_at(input)?).max(needed.checked_add(self.policy.delay)?))
        })
    }

    /// Lets the clock advance idle inputs, but only as far as the end of an open window that `last_end` finds.
    /// Otherwise all old events that arrive after a pause would be late.
    pub fn follow_clock(&mut self, now: Micros, last_end: impl FnOnce(Micros) -> Option<Micros>) {
        self.start_clocks(now);
        let slowest = self.inputs.values().map(|input| self.position(input, now)).min().unwrap_or(now);
        let reached = self.policy.lateness.and_then(|lateness| last_end(slowest.saturating_sub(lateness)));
        self.time = self.time.max(reached.unwrap_or(Micros::MIN));
    }
}
