//! The watermark: the event time of the slowest input, minus the lateness.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::ids::NodeId;
use super::operator::Signal;
use super::stats::{self, Stats};
use headgate_data::event::time::{MILLISECOND, Micros, SECOND};
use headgate_data::event::{Batch, Event, Partition};

/// The output port for rows that come after the watermark has passed them.
pub const LATE: usize = 2;
/// An input that holds the watermark back is named in the status once it has been silent for this long.
const SILENCE_SHOWN_AFTER: Micros = 5 * SECOND;

/// A source, and one of its files or partitions. The default partition stands for the whole source.
pub type Input = (NodeId, Partition);

/// Maps the rows of one batch to the indices of their inputs. Each input is looked up only once.
#[derive(Default)]
pub struct Inputs {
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
pub struct WatermarkPolicy {
    /// If `None`, windows stay open until the end of input.
    pub lateness: Option<Micros>,
    /// If `None`, no input is ever idle.
    pub idle_timeout: Option<Micros>,
    /// How far an idle input stays behind the clock, since upstream windows may still buffer its rows.
    pub delay: Micros,
}

/// Says that a column of times follows the watermark of an operator upstream, which is sent on as a signal.
#[derive(Clone, Copy, PartialEq)]
pub struct TimeAttribute {
    /// No row is yet to come whose time is further behind that watermark.
    pub lag: Micros,
    /// The rows come in the order of their times, so each of them moves the watermark too.
    pub is_ordered: bool,
}

#[derive(Clone)]
pub struct TimedPort {
    pub sources: BTreeSet<NodeId>,
    pub attribute: Option<TimeAttribute>,
}

#[derive(Clone)]
pub struct WatermarkSetup {
    pub policy: WatermarkPolicy,
    /// One for each input port.
    pub ports: Vec<TimedPort>,
    pub max_future: Micros,
    pub stats: Arc<Stats>,
}

struct Progress {
    latest: Micros,
    /// When the input last sent a row, by the clock. `None` until the operator is first given the time.
    last_seen: Option<Micros>,
    /// False if only signals say how far the input has got, because its rows come in no order.
    follows_rows: bool,
}

pub struct Watermark {
    /// Windows that end at or before this time are closed.
    pub time: Micros,
    pub policy: WatermarkPolicy,
    setup: WatermarkSetup,
    /// By input port and input.
    inputs: IndexMap<(usize, Input), Progress>,
    /// The partitions that each source last reported, by input port.
    partitions: BTreeMap<(usize, NodeId), Arc<[Partition]>>,
    /// The last watermark that each port has been sent as a signal.
    signalled: Vec<Micros>,
    /// A cache: the index of one input, and the position of the slowest of the others.
    others: Option<(usize, Micros)>,
    /// When the operator was last called, by the clock.
    last_called: Micros,
    /// The index of the input that the status names.
    shown_silent: Option<usize>,
}

impl Watermark {
    pub fn new(time: Option<Micros>, setup: &WatermarkSetup) -> Watermark {
        let (inputs, partitions, others, last_called) = Default::default();
        let mut watermark = Watermark {
            time: time.filter(|_| setup.policy.lateness.is_some()).unwrap_or(Micros::MIN),
            policy: setup.policy,
            setup: setup.clone(),
            signalled: vec![Micros::MIN; setup.ports.len()],
            shown_silent: Some(usize::MAX),
            inputs,
            partitions,
            others,
            last_called,
        };
        for (port, own) in setup.ports.iter().enumerate() {
            for &source in &own.sources {
                watermark.index_of(port, (source, Partition::default()));
            }
        }
        watermark
    }

    pub fn reconfigure(&mut self, setup: &WatermarkSetup) {
        (self.policy, self.setup) = (setup.policy, setup.clone());
    }

    /// What a checkpoint keeps.
    pub fn stored(&self) -> Option<Micros> {
        Some(self.time).filter(|&time| time > Micros::MIN)
    }

    /// The latest time that a row may have.
    #[inline]
    pub fn latest_allowed(&self, now: Micros) -> Micros {
        now.saturating_add(self.setup.max_future)
    }

    fn start_clocks(&mut self, now: Micros) {
        self.others = None;
        for input in self.inputs.values_mut() {
            input.last_seen.get_or_insert(now);
        }
    }

    /// Restarts the idle timeout of every input that was not yet idle when the operator was last called.
    pub fn restart_idle_timeouts(&mut self, now: Micros) {
        let since = std::mem::replace(&mut self.last_called, now);
        let timeout = self.policy.idle_timeout.unwrap_or(Micros::MAX);
        for input in
            self.inputs.values_mut().filter(|input| input.last_seen.is_none_or(|last_seen| since - last_seen < timeout))
        {
            input.last_seen = Some(now);
        }
    }

    /// Call this before adding a batch's rows. From then on, the watermark waits only for the partitions that the
    /// batch's source currently has.
    pub fn begin(&mut self, port: usize, batch: &Batch, now: Micros) {
        let source = batch.provenance().source;
        if let Some(partitions) = &batch.provenance().partitions
            && !self.partitions.get(&(port, source)).is_some_and(|known| Arc::ptr_eq(known, partitions))
            && self.inputs.keys().any(|(own, (known, _))| (*own, *known) == (port, source))
            && !partitions.is_empty()
        {
            let listed: std::collections::HashSet<_> = partitions.iter().collect();
            self.inputs
                .retain(|(own, (known, partition)), _| (*own, *known) != (port, source) || listed.contains(partition));
            for partition in partitions.iter() {
                self.index_of(port, (source, partition.clone()));
            }
            self.partitions.insert((port, source), partitions.clone());
            self.shown_silent = Some(usize::MAX);
        }
        self.start_clocks(now);
    }

    pub fn index_of(&mut self, port: usize, input: Input) -> usize {
        let follows_rows = self.setup.ports[port].attribute.is_none_or(|attribute| attribute.is_ordered);
        let entry = self.inputs.entry((port, input));
        let index = entry.index();
        entry.or_insert(Progress { latest: Micros::MIN, last_seen: None, follows_rows });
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

    /// Notes the time of a row that has come by this port. `inputs` is kept for the rows of one batch.
    #[inline]
    pub fn observe(
        &mut self,
        inputs: &mut Inputs,
        (port, batch, event): (usize, &Batch, Event),
        time: Micros,
        now: Micros,
    ) {
        let index = inputs.index_of(batch, event, |input| self.index_of(port, input));
        self.advance(index, time, now);
    }

    /// Notes the time of one of an input's rows.
    #[inline]
    pub fn advance(&mut self, index: usize, time: Micros, now: Micros) {
        self.reach(index, if self.inputs[index].follows_rows { time } else { Micros::MIN }, now);
    }

    #[inline]
    fn reach(&mut self, index: usize, time: Micros, now: Micros) {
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

    /// Takes a signal. `first_end` is the next watermark that the operator has something to do at, and `last_end` finds the
    /// last such up to a time.
    pub fn follow(
        &mut self,
        signal: Signal,
        first_end: Option<Micros>,
        now: Micros,
        last_end: impl FnOnce(Micros) -> Option<Micros>,
    ) {
        match signal {
            // The timer may be for upkeep alone, which must not move the watermark.
            Signal::Timer if first_end.and_then(|end| self.due(end)).is_none_or(|due| due > now) => {}
            Signal::Timer => self.follow_clock(now, last_end),
            Signal::Watermark { port, time } => {
                self.signalled[port] = time;
                // A signal is certain, so `lateness` must not hold it back.
                let lag = self.setup.ports[port].attribute.map_or(0, |attribute| attribute.lag);
                let index = self.index_of(port, Input::default());
                self.reach(index, time.saturating_sub(lag).saturating_add(self.policy.lateness.unwrap_or(0)), now);
            }
            Signal::End { last: true, .. } => self.setup.stats.set_silent_input(None),
            Signal::End { port, .. } => {
                for index in 0..self.inputs.len() {
                    if self.inputs.get_index(index).is_some_and(|((own, _), _)| *own == port) {
                        self.reach(index, Micros::MAX, now);
                    }
                }
            }
        }
    }

    /// The last signal of a port, if the operator goes by that port's signals.
    pub fn signalled(&self, port: usize) -> Option<Micros> {
        self.setup.ports[port].attribute.and(self.policy.lateness).map(|_| self.signalled[port])
    }

    /// The one of two ports whose input is behind.
    pub fn lagging_port(&self) -> Option<usize> {
        let slowest =
            |port| self.inputs.iter().filter(|((own, _), _)| *own == port).map(|(_, input)| input.latest).min();
        let (left, right) = (slowest(0)?, slowest(1)?);
        (left != right).then_some(usize::from(right < left))
    }

    /// Call this at the end of each call. It shows the watermark, and a silent input that holds it back.
    pub fn publish(&mut self, now: Micros) {
        self.last_called = now;
        if self.time > 0 {
            self.setup.stats.cell(stats::WATERMARK, &[]).set((self.time / MILLISECOND) as u64);
        }
        let positions = || self.inputs.values().map(|input| self.position(input, now));
        let is_silent = |input: &Progress| {
            input.latest == Micros::MIN || input.last_seen.is_some_and(|seen| now - seen >= SILENCE_SHOWN_AFTER)
        };
        let slowest = positions().enumerate().min_by_key(|&(_, position)| position);
        let silent = slowest
            .filter(|&(index, position)| is_silent(&self.inputs[index]) && positions().any(|other| other > position));
        let silent = silent.map(|(index, _)| index);
        if std::mem::replace(&mut self.shown_silent, silent) != silent {
            let input = silent.and_then(|index| self.inputs.get_index(index)).map(|((_, input), _)| input.clone());
            self.setup.stats.set_silent_input(input);
        }
    }

    /// Lets the clock advance idle inputs, but only as far as the end of an open window that `last_end` finds.
    /// Otherwise all old events that arrive after a pause would be late.
    fn follow_clock(&mut self, now: Micros, last_end: impl FnOnce(Micros) -> Option<Micros>) {
        self.start_clocks(now);
        let slowest = self.inputs.values().map(|input| self.position(input, now)).min().unwrap_or(now);
        let reached = self.policy.lateness.and_then(|lateness| last_end(slowest.saturating_sub(lateness)));
        self.time = self.time.max(reached.unwrap_or(Micros::MIN));
    }
}
