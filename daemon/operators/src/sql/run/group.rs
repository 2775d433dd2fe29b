//! The serial half of an aggregate without a window: a changelog on endless input, and final rows on finite input.

use std::any::Any;
use std::sync::Arc;

use super::groups::{self, Group, has_room_for};
use super::local::Summary;
use super::rows::{MAX_ROWS_PER_CALL, Rows, Scratch};
use super::signature::Signature;
use crate::builtin::keyed::{KeyPolicy, Keyed};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, OUT, Output, RowKind};
use headgate_model::expr::Scope;
use headgate_model::node::{Operator, OperatorFactory, Progress, Signal, State, stats};

const NO_KEYS: &[u8] = b"[]";
/// Replaces the last sent row of an aggregate without keys once that row is final, so that a later run with no input
/// sends nothing.
const FINAL_ROW_SENT: &str = "";

pub(super) struct Setup {
    pub rows: Rows,
    pub key_policy: KeyPolicy,
    pub signature: Signature,
    pub finite: bool,
    /// Counts the rows that are taken back from a group that was forgotten.
    pub unmatched: stats::Cell,
}

struct GroupAggregate {
    setup: Arc<Setup>,
    groups: Keyed<Group>,
    /// The keys of the groups that the current batch has changed.
    touched: Vec<Box<[u8]>>,
    /// The index of the next group in a sweep over all groups. A sweep is needed when their rows may have changed
    /// without an event.
    sweep: Option<usize>,
    text: Vec<u8>,
}

pub(super) struct Factory(pub Arc<Setup>);

impl OperatorFactory for Factory {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let setup = &self.0;
        let (groups, _) = groups::restore(&setup.signature, state)?;
        let sweep = (!setup.finite && !groups.is_empty()).then_some(0);
        Ok(Box::new(GroupAggregate { setup: setup.clone(), groups, touched: Vec::new(), sweep, text: Vec::new() }))
    }
}

impl GroupAggregate {
    fn touch(&mut self, key: &[u8], now: Micros) -> Result<&mut Group, String> {
        let group = self.groups.touch(key, now, &self.setup.key_policy)?;
        if !self.setup.finite && !std::mem::replace(&mut group.is_touched, true) {
            self.touched.push(key.into());
        }
        Ok(group)
    }

    fn add(
        &mut self,
        setup: &Setup,
        event: Event,
        scope: &Scope,
        scratch: &mut Scratch,
        now: Micros,
        output: &mut Output,
    ) -> Result<(), String> {
        let row = setup.rows.read(event, scope, now, scratch)?;
        let inputs = row.inputs.unwrap_or_default();
        match self.groups.get(&scratch.key) {
            Some(group) => setup.rows.check_room(group, inputs, setup.key_policy.max_keys)?,
            // A group is about to be evicted, so its unsent changes must be sent first.
            None if setup.key_policy.evicts && self.groups.len() >= setup.key_policy.max_keys => {
                self.send_touched(now, output)
            }
            None => {}
        }
        setup.rows.add(self.touch(&scratch.key, now)?, inputs, row.sign);
        Ok(())
    }

    fn send_touched(&mut self, now: Micros, output: &mut Output) {
        let mut scope = Scope::new(now);
        for key in std::mem::take(&mut self.touched) {
            scope.reset();
            self.send(&key, &scope, output);
            let Some(group) = self.groups.get_mut(&key) else { continue };
            group.is_touched = false;
            if group.rows < 0 {
                self.setup.unmatched.add(group.rows.unsigned_abs());
            }
            if group.rows < 0 || (group.rows == 0 && *key != *NO_KEYS) {
                self.groups.remove(&key);
            }
        }
    }

    /// Sends the changelog rows that turn the group's last sent row into its current one.
    fn send(&mut self, key: &[u8], scope: &Scope, output: &mut Output) {
        let is_final = |group: &&Group| group.rows == 0 && group.shown.as_deref() == Some(FINAL_ROW_SENT);
        let Some(group) = self.groups.get(key).filter(|group| !is_final(group)) else { return };
        let exists = (group.rows > 0 || (group.rows == 0 && key == NO_KEYS))
            && self.setup.rows.finish(key, group, scope, &mut self.text).unwrap_or_else(|why| {
                output.report(None, &why);
                false
            });
        let old = group.shown.as_deref().filter(|&shown| shown != FINAL_ROW_SENT).map(str::as_bytes);
        let new = exists.then_some(&self.text[..]);
        if old == new {
            return;
        }
        let changes = match (old, new) {
            _ if self.setup.finite => [(RowKind::Plain, None), (RowKind::Plain, new)],
            (Some(_), Some(_)) => [(RowKind::Before, old), (RowKind::After, new)],
            _ => [(RowKind::Delete, old), (RowKind::Insert, new)],
        };
        for (kind, text) in changes.into_iter().filter_map(|(kind, text)| Some((kind, text?))) {
            if let Err(why) = output.emit_as(OUT, kind, None, text) {
                output.report(None, &why);
            }
        }
        if let Some(group) = self.groups.get_mut(key) {
            group.shown = new.map(|text| String::from_utf8_lossy(text).into());
        }
    }

    /// Clears the groups. Final rows cannot be retracted, so a later run must not count their events again.
    fn forget(&mut self, now: Micros) {
        self.groups.clear();
        if self.setup.rows.aggregation.keys.is_empty()
            && let Ok(group) = self.groups.touch(NO_KEYS, now, &self.setup.key_policy)
        {
            group.shown = Some(FINAL_ROW_SENT.into());
        }
    }

    fn continue_sweep(&mut self, now: Micros, output: &mut Output) -> Progress {
        let Some(first) = self.sweep.take() else { return Progress::Done };
        let mut scope = Scope::new(now);
        let mut key = Vec::new();
        for index in first..first + MAX_ROWS_PER_CALL {
            let Some((found, _)) = self.groups.get_index(index) else { return Progress::Done };
            found.clone_into(&mut key);
            scope.reset();
            self.send(&key, &scope, output);
        }
        self.sweep = Some(first + MAX_ROWS_PER_CALL);
        Progress::More
    }
}

impl Operator for GroupAggregate {
    fn process(&mut self, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let setup = self.setup.clone();
        let mut scope = Scope::new(now);
        let mut scratch = Scratch::default();
        let limit = setup.key_policy.max_keys;
        self.groups.expire(now, &setup.key_policy);
        let fits = |summary: &&Summary| {
            self.groups.len() + summary.partials.len() <= limit
                && summary.partials.iter().all(|(key, partial)| has_room_for(self.groups.get(key), partial, limit))
        };
        match batch.summary::<Summary>().filter(fits) {
            Some(summary) => {
                for (key, partial) in &summary.partials {
                    if let Ok(group) = self.touch(key, now) {
                        setup.rows.merge(group, partial);
                    }
                }
            }
            None => {
                for event in batch.iter() {
                    scope.reset();
                    if let Err(why) = self.add(&setup, event, &scope, &mut scratch, now, output) {
                        output.reject(event, &why);
                    }
                }
            }
        }
        self.send_touched(now, output);
    }

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        let setup = self.setup.clone();
        if self.sweep.is_none_or(|index| index == 0) {
            self.groups.expire(now, &setup.key_policy);
        }
        // An aggregate without keys has a row even if no event arrived.
        if signal != Signal::Timer && self.groups.is_empty() && setup.rows.aggregation.keys.is_empty() {
            if let Ok(group) = self.groups.touch(NO_KEYS, now, &setup.key_policy) {
                setup.rows.accumulators(group);
            }
            self.sweep = Some(0);
        }
        if signal != Signal::Timer && setup.finite {
            self.sweep.get_or_insert(0);
        }
        let progress = self.continue_sweep(now, output);
        if signal != Signal::Timer && setup.finite && progress == Progress::Done {
            self.forget(now);
        }
        progress
    }

    fn timer(&self) -> Option<Micros> {
        self.sweep.map(|_| 0).or_else(|| self.groups.timer(&self.setup.key_policy))
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(Factory(setup)) = (factory as &dyn Any).downcast_ref() {
            self.setup = setup.clone();
        }
        if !self.setup.finite {
            self.sweep = Some(0);
        }
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        self.setup.signature.save(&mut self.groups, whole, None)
    }
}
