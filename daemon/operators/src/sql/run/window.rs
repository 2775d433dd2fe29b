//! The serial half of a windowed aggregate. Results are as if the watermark moved after every single row.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::groups::{self, Group, has_room_for};
use super::local::Summary;
use super::rows::{InputRow, MAX_ROWS_PER_CALL, Rows, START, Scratch, set_start, start_of};
use super::signature::Signature;
use super::watermark::{Inputs, Watermark, WatermarkPolicy};
use crate::builtin::keyed::{KeyPolicy, Keyed};
use crate::sql::step::{Window, WindowKind};
use headgate_data::event::time::{MILLISECOND, Micros};
use headgate_data::event::{Batch, OUT, Output};
use headgate_model::expr::Scope;
use headgate_model::node::{NodeId, Operator, OperatorFactory, Progress, Signal, State, Stats, stats};

const LATE: usize = 2;

pub(super) struct Setup {
    pub rows: Rows,
    pub key_policy: KeyPolicy,
    pub signature: Signature,
    pub policy: WatermarkPolicy,
    pub sources: BTreeSet<NodeId>,
    pub stats: Arc<Stats>,
}

struct WindowAggregate {
    setup: Arc<Setup>,
    /// The open groups, by the window's start and the group's key.
    groups: Keyed<Group>,
    /// The keys of `groups`, ordered by window end. A session that has grown is still listed under an earlier end.
    closing: BTreeSet<(Micros, Box<[u8]>)>,
    /// For each key, the starts and ends of its open sessions.
    sessions: HashMap<Box<[u8]>, BTreeMap<Micros, Micros>>,
    watermark: Watermark,
    /// When the operator was last called, by the clock.
    last_called: Micros,
}

pub(super) struct Factory(pub Arc<Setup>);

impl OperatorFactory for Factory {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let setup = &self.0;
        let (groups, time) = groups::restore(&setup.signature, state)?;
        let mut closing = BTreeSet::new();
        let mut sessions = HashMap::<_, BTreeMap<_, _>>::new();
        for (key, group) in (0..).map_while(|index| groups.get_index(index)) {
            let (end, own) = group.end.zip(key.get(START..)).ok_or("its stored state is damaged")?;
            closing.insert((end, key.into()));
            if setup.rows.aggregation.window.as_ref().is_some_and(|window| window.kind == WindowKind::Session) {
                sessions.entry(own.into()).or_default().insert(start_of(key), end);
            }
        }
        let watermark = Watermark::new(time, setup.policy, &setup.sources);
        Ok(Box::new(WindowAggregate { setup: setup.clone(), groups, closing, sessions, watermark, last_called: 0 }))
    }
}

impl WindowAggregate {
    fn open(&mut self, key: &[u8], end: Micros, now: Micros) -> Result<&mut Group, String> {
        let group = self.groups.touch(key, now, &self.setup.key_policy)?;
        if group.end.is_none() {
            self.closing.insert((end, key.into()));
        }
        group.end = Some(end);
        Ok(group)
    }

    /// Merges a whole batch from its summary. Returns false, and merges nothing, if a row may be late or exceed a
    /// limit.
    fn merge(&mut self, setup: &Setup, window: &Window, summary: &Summary, now: Micros) -> bool {
        let limit = setup.key_policy.max_keys;
        let mut key = Vec::new();
        let is_timely = setup
            .policy
            .lateness
            .is_none_or(|lateness| summary.first_end > self.watermark.time && summary.lag < lateness);
        if !is_timely || self.groups.len() + summary.partials.len() * (window.size / window.slide) as usize > limit {
            return false;
        }
        // Several partial groups may add to one window.
        let values: usize =
            summary.partials.values().flat_map(|partial| &partial.values).map(|value| value.size()).sum();
        for (own, partial) in summary.partials.iter().filter(|_| values > 0) {
            own[..].clone_into(&mut key);
            for start in window.starts(start_of(own)) {
                set_start(&mut key, start);
                if !has_room_for(self.groups.get(&key), partial, limit.saturating_sub(values)) {
                    return false;
                }
            }
        }
        for (own, partial) in &summary.partials {
            own[..].clone_into(&mut key);
            for start in window.starts(start_of(own)) {
                set_start(&mut key, start);
                if let Ok(group) = self.open(&key, start + window.size, now) {
                    setup.rows.merge(group, partial);
                }
            }
        }
        for (input, time) in &summary.latest {
            let index = self.watermark.index_of(input.clone());
            self.watermark.advance(index, *time, now);
        }
        true
    }

    /// Adds a row to those of its windows that are open. Returns false if the row is late for all of them.
    fn add(
        &mut self,
        setup: &Setup,
        window: &Window,
        (row, time): (&InputRow, Micros),
        key: &mut [u8],
        now: Micros,
    ) -> Result<bool, String> {
        let Some(inputs) = row.inputs else { return Ok(true) };
        let closed = self.watermark.time;
        let mut room = setup.key_policy.max_keys.saturating_sub(self.groups.len());
        let open = || window.starts(window.last_start(time)).filter(|start| start + window.size > closed);
        // Limits are checked first, so that a rejected row is added to none of its windows.
        for start in open() {
            set_start(key, start);
            match self.groups.get(key) {
                Some(group) => setup.rows.check_room(group, inputs, setup.key_policy.max_keys)?,
                None if room == 0 => {
                    return Err(format!(
                        "there are already {} groups in open windows; raise `max_keys`",
                        self.groups.len()
                    ));
                }
                None => room -= 1,
            }
        }
        for start in open() {
            set_start(key, start);
            setup.rows.add(self.open(key, start + window.size, now)?, inputs, 1);
        }
        Ok(open().next().is_some())
    }

    /// Adds a row to its session, and merges the sessions that the row bridges. Returns false if the row is late.
    fn add_to_session(
        &mut self,
        setup: &Setup,
        gap: Micros,
        (row, time): (&InputRow, Micros),
        key: &mut [u8],
        now: Micros,
    ) -> Result<bool, String> {
        let near = self.sessions.get(&key[START..]).into_iter().flat_map(|own| own.range(..=time + gap).rev());
        let mut near = near.map(|(&start, &end)| (start, end)).take_while(|&(_, end)| end >= time);
        // Sessions are at least a gap long, so a row touches two at most.
        let later = near.next();
        let earlier = near.next();
        let start = earlier.or(later).map_or(time, |(start, _)| start.min(time));
        let end = later.map_or(time, |(_, end)| end).max(time + gap);
        if end <= self.watermark.time {
            return Ok(row.inputs.is_none());
        }
        let joined = earlier.into_iter().chain(later).map(|(start, _)| start);
        for old in joined.clone() {
            set_start(key, old);
            if let (Some(group), Some(inputs)) = (self.groups.get(key), row.inputs) {
                setup.rows.check_room(group, inputs, setup.key_policy.max_keys)?;
            }
        }
        let take = |old: Micros| {
            set_start(key, old);
            self.sessions.get_mut(&key[START..])?.remove(&old);
            self.groups.remove(key)
        };
        let absorbed: Vec<_> = joined.filter(|&old| old != start).filter_map(take).collect();
        set_start(key, start);
        let group = self.open(key, end, now)?;
        for later in &absorbed {
            setup.rows.merge(group, later);
        }
        if let Some(inputs) = row.inputs {
            setup.rows.add(group, inputs, 1);
        }
        match self.sessions.get_mut(&key[START..]) {
            Some(own) => _ = own.insert(start, end),
            None => _ = self.sessions.insert(key[START..].into(), BTreeMap::from([(start, end)])),
        }
        Ok(true)
    }

    /// Sends the rows of up to `limit` groups whose windows end by `until`.
    fn close(&mut self, until: Micros, limit: usize, now: Micros, output: &mut Output) -> Progress {
        let is_due = |closing: &BTreeSet<(Micros, _)>| closing.first().is_some_and(|(end, _)| *end <= until);
        if !is_due(&self.closing) {
            return Progress::Done;
        }
        let mut scope = Scope::new(now);
        let mut text = Vec::new();
        for _ in 0..limit {
            if !is_due(&self.closing) {
                return Progress::Done;
            }
            let Some((listed, key)) = self.closing.pop_first() else { return Progress::Done };
            if let Some(end) = self.groups.get(&key).and_then(|group| group.end).filter(|&end| end != listed) {
                self.closing.insert((end, key));
                continue;
            }
            let Some(group) = self.groups.remove(&key) else { continue };
            if let Some(own) = self.sessions.get_mut(&key[START..]) {
                own.remove(&start_of(&key));
                if own.is_empty() {
                    self.sessions.remove(&key[START..]);
                }
            }
            scope.reset();
            let has_row =
                if group.rows > 0 { self.setup.rows.finish(&key, &group, &scope, &mut text) } else { Ok(false) };
            let sent = has_row.and_then(|has_row| if has_row { output.emit(OUT, None, &text) } else { Ok(()) });
            if let Err(why) = sent {
                output.report(None, &why);
            }
        }
        Progress::More
    }

    fn take_rows(&mut self, setup: &Setup, window: &Window, batch: &Batch, now: Micros, output: &mut Output) {
        let mut scope = Scope::new(now);
        let mut scratch = Scratch::default();
        let mut inputs = Inputs::default();
        for event in batch.iter() {
            scope.reset();
            let taken = setup.rows.read(event, &scope, now, &mut scratch).and_then(|row| {
                let Some(time) = row.time else { return Ok(true) };
                let added = match window.kind {
                    WindowKind::Session => self.add_to_session(setup, window.size, (&row, time), &mut scratch.key, now),
                    _ => self.add(setup, window, (&row, time), &mut scratch.key, now),
                };
                // A row rejected for lack of room still advances the watermark, since only closing windows makes room.
                let index = inputs.index_of(batch, event, |input| self.watermark.index_of(input));
                self.watermark.advance(index, time, now);
                added
            });
            match taken {
                Ok(true) => {}
                Ok(false) => output.forward(LATE, event),
                Err(why) => output.reject(event, &why),
            }
            // A closed session must not be joined, and a closed window must not take up room.
            if window.kind == WindowKind::Session || self.groups.len() * 2 > setup.key_policy.max_keys {
                self.close(self.watermark.time, usize::MAX, now, output);
            }
        }
    }

    fn publish(&mut self, now: Micros) {
        self.last_called = now;
        if self.watermark.time > 0 {
            self.setup.stats.cell(stats::WATERMARK, &[]).set((self.watermark.time / MILLISECOND) as u64);
        }
    }
}

impl Operator for WindowAggregate {
    fn process(&mut self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let setup = self.setup.clone();
        let Some(window) = &setup.rows.aggregation.window else { return };
        if window.kind == WindowKind::Session {
            self.close(self.watermark.time, usize::MAX, now, output);
        }
        self.watermark.begin(batch, now);
        if !batch.summary().is_some_and(|summary| self.merge(&setup, window, summary, now)) {
            self.take_rows(&setup, window, batch, now, output);
        }
        self.close(self.watermark.time, MAX_ROWS_PER_CALL, now, output);
        self.publish(now);
    }

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        if signal != Signal::Timer {
            return self.close(Micros::MAX, MAX_ROWS_PER_CALL, now, output);
        }
        let last_end = |until: Micros| {
            self.closing.range(..(until.saturating_add(1), Box::default())).next_back().map(|(end, _)| *end)
        };
        self.watermark.follow_clock(now, last_end);
        self.publish(now);
        self.close(self.watermark.time, MAX_ROWS_PER_CALL, now, output)
    }

    fn timer(&self) -> Option<Micros> {
        self.watermark.due(self.closing.first()?.0)
    }

    fn suspend_idle_timeouts(&mut self, now: Micros) {
        self.watermark.restart_idle_timeouts(std::mem::replace(&mut self.last_called, now), now);
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(Factory(setup)) = (factory as &dyn Any).downcast_ref() {
            self.setup = setup.clone();
        }
        self.watermark.policy = self.setup.policy;
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        self.setup.signature.save(&mut self.groups, whole, Some(self.watermark.time).filter(|&time| time > Micros::MIN))
    }
}
