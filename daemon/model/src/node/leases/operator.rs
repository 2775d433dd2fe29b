//! Runs one instance of a stateful operator for each lease.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

use super::lease::Lease;
use super::records::Owner;
use super::registry::{Leases, PARTITION_MOVED};
use crate::node::stats::{self, node_log};
use crate::node::{Delay, Operator, OperatorFactory, Progress, SaveStatus, Signal, State, Stats, Work};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Output};
use headgate_state::{Shard, Table, Tables};

/// The version of the state that the daemon's own store has for such an operator. It says only where the state is.
pub const IN_STATE_TOPIC: u32 = u32::MAX;
/// Has the keys of a built-in operator, and the copy of a plugin's entries.
const MAIN: Table = Table::hashed(0);
/// How many of a partition's changed keys are looked for in the other partitions at each checkpoint.
const SAMPLED_KEYS: usize = 16;

#[derive(Clone)]
pub(in crate::node) struct PartitionedFactory {
    pub inner: Arc<dyn OperatorFactory>,
    pub leases: Arc<Leases>,
    pub node: String,
    pub title: String,
    pub stats: Arc<Stats>,
}

impl PartitionedFactory {
    fn instance_for(&self, lease: &Lease) -> Result<Box<dyn Operator>, String> {
        let mut states = lease.states.lock();
        let own = states.entry(self.node.clone()).or_default();
        own.shard.with(Tables::start_journal);
        let state = match &own.owner {
            Some(Owner { title, .. }) if *title != self.title => return Err(format!("its state belongs to {title}")),
            Some(Owner { version, has_log: true, .. }) => {
                let mut state = State::of_log(*version, true, Vec::new());
                own.shard
                    .with(|tables| tables.scan(MAIN, 0..=u64::MAX, |key, value| state.put(key.bytes(), Some(value))));
                Some(state)
            }
            Some(Owner { version, .. }) => {
                self.inner.check(&own.shard)?;
                Some(State {
                    version: *version,
                    whole: true,
                    log: Vec::new(),
                    shard: Some(own.shard.clone()),
                    later_calls: None,
                })
            }
            None => None,
        };
        let instance = self.inner.build(state.as_ref())?;
        if let Some(shard) = instance.shard().filter(|_| state.is_none()) {
            shard.with(Tables::start_journal);
        }
        Ok(instance)
    }
}

impl OperatorFactory for PartitionedFactory {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        if state.is_some_and(|state| state.version != IN_STATE_TOPIC && !state.is_empty()) {
            return Err("its state is local to this daemon, and cannot be divided among the partitions of a \
                `state_topic`"
                .into());
        }
        // A successor takes up the state at once, so that an edit which does not fit is refused.
        let mut parts = Vec::new();
        for lease in self.leases.held().into_iter().filter(|_| state.is_some()) {
            parts.push(Part::new(Some(self.instance_for(&lease)?), lease));
        }
        Ok(Box::new(Partitioned {
            factory: self.clone(),
            parts,
            generation: None,
            is_reset: state.is_none(),
            signalled: None,
        }))
    }
}

struct Part {
    lease: Arc<Lease>,
    /// `None` while the partition's state does not fit the operator.
    instance: Option<Box<dyn Operator>>,
    is_dirty: bool,
    has_saved: bool,
}

impl Part {
    fn new(instance: Option<Box<dyn Operator>>, lease: Arc<Lease>) -> Part {
        Part { lease, instance, is_dirty: true, has_saved: false }
    }

    /// Moves what has changed into the lease, and returns some of the keys.
    fn save(&mut self, factory: &PartitionedFactory) -> Result<Vec<Vec<u8>>, String> {
        let Some(instance) = self.instance.as_mut().filter(|_| self.is_dirty) else { return Ok(Vec::new()) };
        let saved = instance.save(!std::mem::replace(&mut self.has_saved, true))?;
        let mut states = self.lease.states.lock();
        let (own, has_log) = (states.entry(factory.node.clone()).or_default(), saved.shard.is_none());
        own.owner = Some(Owner { title: factory.title.clone(), version: saved.version, has_log });
        match &saved.shard {
            Some(shard) => own.shard = shard.clone(),
            None => own.shard.with(|tables| copy_log(&saved, tables)).ok_or("its state is damaged")?,
        }
        let mut sample = Vec::new();
        let changes = own.take_changes(&factory.node, |table, key| {
            // A plugin's keys are opaque, and need not be those of its events.
            if table == MAIN.number() && !has_log && sample.len() < SAMPLED_KEYS {
                sample.push(key.to_vec());
            }
        });
        factory.leases.add_changes(&self.lease, changes);
        self.is_dirty = false;
        own.shard.failure().map_or(Ok(sample), |why| Err(format!("its state cannot be read: {why}")))
    }
}

/// Writes only the entries that differ, since a plugin may give its whole state each time.
fn copy_log(state: &State, tables: &mut Tables) -> Option<()> {
    let changes = state.changes()?;
    let mut gone = Vec::new();
    if state.whole {
        tables.scan(MAIN, 0..=u64::MAX, |key, _| {
            gone.extend((!changes.contains_key(key.bytes())).then(|| key.bytes().to_vec()))
        });
    }
    for (key, value) in gone.iter().map(|key| (&key[..], None)).chain(changes) {
        if tables.get(tables.key(MAIN, key)) != value {
            tables.apply(MAIN.number(), key, value)?;
        }
    }
    Some(())
}

struct Partitioned {
    factory: PartitionedFactory,
    parts: Vec<Part>,
    /// The generation of the leases that `parts` agrees with.
    generation: Option<u64>,
    /// The operator begins without state, even where its predecessor had some.
    is_reset: bool,
    /// The lease whose instance is being given a signal.
    signalled: Option<u64>,
}

impl Partitioned {
    fn is_current(&self) -> bool {
        self.generation == Some(self.factory.leases.generation())
    }

    /// Drops the instances of leases that have ended, and makes those of new ones.
    fn follow_leases(&mut self) -> Result<(), String> {
        if self.is_current() {
            return Ok(());
        }
        let (generation, held) = (self.factory.leases.generation(), self.factory.leases.held());
        self.parts.retain(|part| held.iter().any(|lease| lease.id == part.lease.id));
        for lease in held {
            if self.place_of(lease.id).is_none() {
                self.parts.push(Part::new(None, lease));
            }
        }
        for part in self.parts.iter_mut().filter(|part| part.instance.is_none()) {
            let built = self.factory.instance_for(&part.lease).map_err(|why| {
                let name = self.factory.node.split('#').next().unwrap_or_default();
                format!(
                    "partition {}: {why}; change the node back, or run `headgate reload --reset-state {name}`",
                    part.lease.partition
                )
            });
            part.instance.insert(built?).activate();
        }
        self.generation = Some(generation);
        Ok(())
    }

    fn place_of(&self, lease: u64) -> Option<usize> {
        self.parts.iter().position(|part| part.lease.id == lease)
    }

    fn instances(&self) -> impl Iterator<Item = &dyn Operator> {
        self.parts.iter().filter_map(|part| part.instance.as_deref())
    }

    fn instances_mut(&mut self) -> impl Iterator<Item = &mut Box<dyn Operator>> {
        self.parts.iter_mut().filter_map(|part| part.instance.as_mut())
    }

    /// The instance that a signal goes to. The engine repeats the signal for as long as another one is due.
    fn addressee(&self, signal: Signal, now: Micros) -> Option<u64> {
        let urgency = |instance: &dyn Operator| match signal {
            Signal::Timer => instance.timer().filter(|&due| due <= now),
            Signal::Watermark { port, time } => instance.input_watermark(port).filter(|&known| known < time),
            // The partitions go on in another daemon, so their input never ends.
            Signal::End { .. } => None,
        };
        let due = self.parts.iter().filter_map(|part| Some((urgency(part.instance.as_deref()?)?, part.lease.id)));
        self.signalled.filter(|_| !matches!(signal, Signal::End { .. })).or_else(|| due.min().map(|(_, lease)| lease))
    }

    fn instance_mut(&mut self, lease: u64) -> Option<&mut Box<dyn Operator>> {
        let part = self.parts.iter_mut().find(|part| part.lease.id == lease)?;
        part.is_dirty = true;
        part.instance.as_mut()
    }

    fn warn_of_shared_keys(&self, own: &Part, keys: &[Vec<u8>]) {
        for other in
            self.parts.iter().filter(|other| other.lease.id != own.lease.id && self.factory.stats.warning().is_none())
        {
            let shard = other.instance.as_ref().and_then(|instance| instance.shard());
            if shard.is_some_and(|shard| {
                shard.with(|tables| keys.iter().any(|key| tables.get(tables.key(MAIN, key)).is_some()))
            }) {
                let [first, second] = [own, other].map(|part| part.lease.partition);
                let warning = format!(
                    "has one key in the partitions {first} and {second}, so its results are partial; partition the \
                     topic by the same key that the node uses"
                );
                node_log!(warn, self.factory.stats, "it {warning}");
                self.factory.stats.set_warning(Some(warning));
            }
        }
    }
}

impl Operator for Partitioned {
    fn activate(&mut self) {
        if self.is_reset {
            self.factory.leases.reset(|node| node == self.factory.node);
            self.factory.stats.set_warning(None);
        }
        self.factory.leases.add_operator(&self.factory.node);
        self.factory.stats.dropped(PARTITION_MOVED);
        for instance in self.instances_mut() {
            instance.activate();
        }
    }

    fn poll_ready(&mut self, work: Work, now: Micros, waker: &Waker) -> Option<Delay> {
        // A watermark holds only for the leases that the operator before this one had when it was worked out.
        if matches!(work, Work::Batch(..) | Work::Signal(Signal::Timer))
            && let Err(why) = self.follow_leases()
        {
            return Some(Delay::Paused(why));
        }
        let lease = match work {
            Work::Batch(_, batch) => batch.provenance().lease,
            Work::Signal(signal) => *self.signalled.insert(self.addressee(signal, now)?),
        };
        self.instance_mut(lease)?.poll_ready(work, now, waker)
    }

    fn process(&mut self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        match self.instance_mut(batch.provenance().lease) {
            Some(instance) => instance.process(port, batch, now, output),
            None => self.factory.stats.dropped(PARTITION_MOVED).add(batch.len() as u64),
        }
    }

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        let Some(lease) = self.signalled.take().filter(|_| !matches!(signal, Signal::End { .. })) else {
            return Progress::Done;
        };
        output.set_lease(lease);
        let progress = self.instance_mut(lease).map_or(Progress::Done, |instance| instance.signal(signal, now, output));
        self.signalled = (progress == Progress::More).then_some(lease);
        progress
    }

    fn ready_rows(&self, batch: &Batch) -> usize {
        let instance = self.place_of(batch.provenance().lease).and_then(|place| self.parts[place].instance.as_ref());
        instance.map_or(batch.len(), |instance| instance.ready_rows(batch))
    }

    fn cancel_work(&mut self) {
        self.signalled = None;
        for instance in self.instances_mut() {
            instance.cancel_work();
        }
    }

    fn poll_save(&mut self, interrupt: bool, waker: &Waker) -> SaveStatus {
        let mut all = SaveStatus::Ready;
        for instance in self.parts.iter_mut().filter(|part| part.is_dirty).filter_map(|part| part.instance.as_mut()) {
            match instance.poll_save(interrupt, waker) {
                SaveStatus::Ready => {}
                SaveStatus::Saving => all = SaveStatus::Saving,
                other => return other,
            }
        }
        all
    }

    fn timer(&self) -> Option<Micros> {
        if self.is_current() { self.instances().filter_map(Operator::timer).min() } else { Some(0) }
    }

    fn input_watermark(&self, port: usize) -> Option<Micros> {
        self.instances().filter_map(|instance| instance.input_watermark(port)).min()
    }

    fn output_watermark(&self) -> Option<Micros> {
        self.instances().map(Operator::output_watermark).min()?.filter(|_| self.is_current())
    }

    fn suspend_idle_timeouts(&mut self, now: Micros) {
        for instance in self.instances_mut() {
            instance.suspend_idle_timeouts(now);
        }
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(factory) = (factory as &dyn Any).downcast_ref::<PartitionedFactory>() {
            self.factory = factory.clone();
            for instance in self.instances_mut() {
                instance.reconfigure(&*factory.inner);
            }
        }
    }

    fn save(&mut self, _whole: bool) -> Result<State, String> {
        for place in 0..self.parts.len() {
            match self.parts[place].save(&self.factory) {
                Ok(keys) => self.warn_of_shared_keys(&self.parts[place], &keys),
                Err(why) => _ = self.parts[place].lease.failure.set(format!("node `{}`: {why}", self.factory.node)),
            }
        }
        let memory = self.instances().filter_map(Operator::shard).map(Shard::memory_size).sum::<usize>();
        self.factory.stats.cell(stats::STATE_MEMORY, &[]).set(memory as u64);
        let mut marker = State::of_log(IN_STATE_TOPIC, true, Vec::new());
        marker.put(b"state_topic", Some(b""));
        Ok(marker)
    }

    fn shard_for(&self, work: Work) -> Option<&Shard> {
        let Work::Batch(_, batch) = work else { return None };
        self.parts[self.place_of(batch.provenance().lease)?].instance.as_ref()?.shard()
    }

    fn notice(&self) -> Option<String> {
        self.instances().find_map(Operator::notice)
    }
}
