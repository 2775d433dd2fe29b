//! What the engine keeps for an operator: its instance if it is stateful, its signals, and what has been saved of it.

use std::task::Waker;

use headgate_data::event::time::{Micros, SECOND};
use headgate_data::event::{Batch, Output};
use headgate_model::node::{Delay, LoopDriver, Operator, OperatorFactory, Progress, SaveStatus, Signal, State, Work};
use headgate_state::{Delta, PoolRoom, Shard, Storage};

/// The stored changes may grow this far past the size of the whole state before a whole state replaces them.
const CHANGE_SLACK: usize = 1 << 20;
/// What a stored change costs besides its bytes.
const ROW_OVERHEAD: usize = 1_024;
/// How often a paused operator is asked whether it can go on.
const RETRY_INTERVAL: Micros = SECOND;

/// How much of an operator's state is in the store.
#[derive(Clone, Copy)]
struct StoredSize {
    whole: usize,
    changes: usize,
}

#[derive(Default)]
pub(crate) struct OperatorState {
    instance: Option<Box<dyn Operator>>,
    /// State that waits for the variables which its operator needs.
    dormant: Option<State>,
    /// A signal that the instance has not answered with [`Progress::Done`] yet.
    signal: Option<Signal>,
    /// The instance has sent a part of its answer to an end signal. Its state does not say which part.
    is_flushing: bool,
    /// Why the instance has not taken its signal or its first buffered batch, and when that was.
    delay: Option<(Delay, Micros)>,
    ports_ended: Vec<bool>,
    /// The last signal was a timer, although a port had ended.
    has_deferred_end: bool,
    /// The instance has handled the end of its input, perhaps in an earlier run, and no event has come since.
    has_finished: bool,
    /// `None` makes the next snapshot a whole state.
    stored_size: Option<StoredSize>,
    /// How many jobs have a batch for this stateless operator.
    jobs: usize,
}

impl OperatorState {
    pub fn new(has_finished: bool) -> OperatorState {
        OperatorState { has_finished, ..OperatorState::default() }
    }

    /// Whether batches that have left its feeders are with the workers. Nothing that came later may overtake them.
    pub fn has_jobs(&self) -> bool {
        self.jobs > 0
    }

    pub fn start_job(&mut self) {
        self.jobs += 1;
    }

    pub fn finish_job(&mut self) {
        self.jobs -= 1;
    }

    pub fn has_instance(&self) -> bool {
        self.instance.is_some()
    }

    pub fn instance(&self) -> Option<&dyn Operator> {
        self.instance.as_deref()
    }

    pub fn dormant(&self) -> Option<&State> {
        self.dormant.as_ref()
    }

    pub fn set_instance(&mut self, instance: Box<dyn Operator>) {
        self.instance = Some(instance);
        self.dormant = None;
    }

    pub fn take_instance(&mut self) -> Option<Box<dyn Operator>> {
        self.instance.take()
    }

    pub fn drop_instance(&mut self) {
        *self = OperatorState { ports_ended: std::mem::take(&mut self.ports_ended), ..OperatorState::default() };
    }

    /// Drops the instance for a reload, which gives the node a new one now or once its variables have values.
    pub fn hand_over(&mut self, state: Option<State>, inputs: usize, is_reset: bool) {
        let old = std::mem::take(self);
        self.dormant = state;
        self.has_finished = old.has_finished && !is_reset;
        if old.ports_ended.len() == inputs {
            // The successor may go by other times, and asks for its own watermark.
            self.signal = old.signal.filter(|signal| !matches!(signal, Signal::Watermark { .. }));
            self.ports_ended = old.ports_ended;
        }
    }

    pub fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(instance) = &mut self.instance {
            instance.reconfigure(factory);
        }
    }

    pub fn loop_driver(&mut self) -> Option<&mut dyn LoopDriver> {
        self.instance.as_mut()?.as_loop_driver()
    }

    pub fn timer(&self) -> Option<Micros> {
        self.instance.as_ref()?.timer()
    }

    pub fn suspend_idle_timeouts(&mut self, now: Micros) {
        if let Some(instance) = &mut self.instance {
            instance.suspend_idle_timeouts(now);
        }
    }

    pub fn shard(&self) -> Option<&Shard> {
        self.instance.as_ref().map_or_else(|| self.dormant.as_ref()?.shard.as_ref(), |instance| instance.shard())
    }

    /// Why the operator's state can no longer be read.
    pub fn failure(&self) -> Option<String> {
        self.shard()?.failure().map(|why| format!("its state cannot be read: {why}"))
    }

    /// Whether the instance can deal with this work now.
    pub fn poll_ready(&mut self, work: Work, now: Micros, storage: Option<&Storage>, waker: &Waker) -> bool {
        let shard = self.instance.as_ref().and_then(|instance| instance.shard_for(work));
        let room = shard.zip(storage).map_or(PoolRoom::Free, |(shard, storage)| storage.poll_room(shard, waker));
        let delay = match room {
            _ if let Some(why) = self.failure() => Some(Delay::Paused(why)),
            PoolRoom::Free => self.instance.as_mut().and_then(|instance| instance.poll_ready(work, now, waker)),
            PoolRoom::Full => Some(Delay::Busy),
            PoolRoom::Stuck(why) => Some(Delay::Paused(why)),
        };
        self.delay = delay.map(|delay| (delay, now));
        self.delay.is_none()
    }

    pub fn cancel_work(&mut self) {
        if let Some(instance) = self.instance.as_mut().filter(|_| self.signal.is_none()) {
            instance.cancel_work();
            self.delay = None;
        }
    }

    /// Whether the instance has been offered work that it has not finished.
    pub fn is_delayed(&self) -> bool {
        self.delay.is_some()
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.delay, Some((Delay::Busy, _)))
    }

    /// Whether the instance itself has asked to be called again later.
    pub fn awaits_retry(&self) -> bool {
        matches!(self.delay, Some((Delay::PausedUntil(..), _)))
    }

    /// Why the instance has given up for now, and when to ask it again.
    pub fn pause(&self) -> Option<(&str, Micros)> {
        match self.delay.as_ref()? {
            (Delay::Paused(why), since) => Some((why, since + RETRY_INTERVAL)),
            (Delay::PausedUntil(why, time), _) => Some((why, *time)),
            (Delay::Busy, _) => None,
        }
    }

    pub fn process(&mut self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        self.has_finished = false;
        if let Some(instance) = &mut self.instance {
            instance.process(port, batch, now, output);
        }
    }

    pub fn signal(&self) -> Option<Signal> {
        self.signal
    }

    pub fn is_flushing(&self) -> bool {
        self.is_flushing
    }

    pub fn has_finished(&self) -> bool {
        self.has_finished
    }

    pub fn open_ports(&self) -> impl Iterator<Item = usize> {
        (0..self.ports_ended.len()).filter(|&port| !self.ports_ended[port])
    }

    /// Chooses the next signal, given a port that has just ended, whether the timer is due, and a new watermark.
    pub fn raise_signal(&mut self, ended_port: Option<usize>, is_timer_due: bool, watermark: Option<Signal>) {
        self.signal = match ended_port {
            // A timer goes first, but only once, or one that is always due would keep the end away.
            Some(port) if !is_timer_due || self.has_deferred_end => {
                Some(Signal::End { port, last: self.open_ports().count() == 1 })
            }
            None if watermark.is_some() => watermark,
            _ if is_timer_due => Some(Signal::Timer),
            _ => return,
        };
        self.has_deferred_end = ended_port.is_some() && self.signal == Some(Signal::Timer);
    }

    /// Gives the raised signal to the instance. Returns whether the operator has thereby ended.
    pub fn deliver_signal(&mut self, now: Micros, output: &mut Output) -> bool {
        let Some(signal) = self.signal else { return false };
        let progress = self.instance.as_mut().map_or(Progress::Done, |instance| instance.signal(signal, now, output));
        self.is_flushing = progress == Progress::More && matches!(signal, Signal::End { .. });
        if progress == Progress::More {
            return false;
        }
        self.signal = None;
        let Signal::End { port, last } = signal else { return false };
        self.ports_ended[port] = true;
        self.has_finished = last && self.instance.is_some();
        last
    }

    /// Ends all ports without telling the instance.
    pub fn end_ports(&mut self) {
        self.ports_ended.fill(true);
    }

    pub fn reopen_ports(&mut self) {
        self.ports_ended.fill(false);
    }

    /// After a change of the graph: `is_fed` tells for each port whether a node that has not ended feeds it now.
    pub fn relink_ports(&mut self, is_fed: &[bool]) {
        self.ports_ended.resize(is_fed.len(), false);
        for (has_ended, is_fed) in self.ports_ended.iter_mut().zip(is_fed) {
            *has_ended &= !is_fed;
        }
        // An end that is half delivered must be finished. One that is not may no longer be true, and nor may a watermark.
        let is_stale = |signal: &mut Signal| *signal != Signal::Timer && !self.is_flushing;
        if self.signal.take_if(is_stale).is_some() {
            self.delay = None;
        }
    }

    pub fn set_port_count(&mut self, inputs: usize) {
        self.ports_ended.resize(inputs, false);
    }

    /// Gets the instance ready for a snapshot. `interrupt` gives up a call that is under way.
    pub fn poll_save(&mut self, interrupt: bool, waker: &Waker) -> SaveStatus {
        self.instance.as_mut().map_or(SaveStatus::Ready, |instance| instance.poll_save(interrupt, waker))
    }

    /// What a checkpoint must store of the state, if anything.
    pub fn snapshot(&mut self, is_dirty: bool) -> Result<Option<(State, Option<Delta>)>, String> {
        if let Some(why) = self.failure() {
            return Err(why);
        }
        let mut state = match (&mut self.instance, self.stored_size) {
            (Some(_), Some(_)) if !is_dirty => return Ok(None),
            (Some(instance), size) => {
                instance.save(size.is_none_or(|size| size.changes > size.whole + CHANGE_SLACK))?
            }
            // An empty whole state clears what an operator that was reset has left in the store.
            (None, None) => self.dormant.clone().unwrap_or(State { whole: true, ..State::default() }),
            (None, Some(_)) => return Ok(None),
        };
        let delta = state.shard.take().map(|shard| shard.take_delta());
        self.stored_size = Some(match (self.stored_size, &delta) {
            (_, Some(delta)) => StoredSize { whole: delta.total_size as usize, changes: 0 },
            (Some(size), None) if !state.whole => {
                StoredSize { changes: size.changes + state.log.len() + ROW_OVERHEAD, ..size }
            }
            (_, None) => StoredSize { whole: state.log.len(), changes: 0 },
        });
        Ok(Some((state, delta)))
    }

    pub fn stored_bytes(&self) -> usize {
        self.stored_size.map_or(0, |size| size.whole + size.changes)
    }

    /// Changes that were taken for a snapshot will never be stored, so the next snapshot must be whole.
    pub fn discard_snapshot(&mut self) {
        self.stored_size = None;
        if let Some(shard) = self.shard() {
            shard.discard_delta();
        }
    }

    /// The whole state, for a successor. A shard is passed on as it is, at no cost.
    pub fn whole_state(&mut self) -> Result<Option<State>, String> {
        let Some(instance) = &mut self.instance else { return Ok(self.dormant.clone()) };
        // The instance now counts its changes from here, although this state may never be stored.
        self.stored_size = None;
        instance.save(true).map(Some)
    }
}
