//! The serial half of an aggregate without a window: a changelog on endless input, and final rows on finite input.

use std::sync::Arc;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::groups::{FINAL_ROW_SENT, Groups};
use super::local::Summary;
use super::partials::Partials;
use super::rows::{Rows, Scratch};
use super::shown::Columns;
use super::signature::Signature;
use crate::keyed::{KeyLimits, KeyedOperator, Log, MAIN, Sweep};
use headgate_data::event::time::{Micros, SECOND};
use headgate_data::event::{Batch, Event, OUT, Output, RowBuffer, RowKind};
use headgate_model::expr::Scope;
use headgate_model::node::{Progress, Signal, stats};
use headgate_state::{Key, Tables};

const NO_KEYS: &[u8] = b"[]";
const HEADER: &str = "sweep";

pub(super) struct Setup {
    pub rows: Rows,
    pub limits: KeyLimits,
    pub signature: Signature,
    /// A hash of all that decides a group's row, besides the group.
    pub row_digest: u64,
    pub finite: bool,
    /// Counts the rows that are taken back from a group that was forgotten.
    pub unmatched: stats::Cell,
}

/// Its serde form is part of the store's format.
#[derive(Default, Deserialize, Serialize)]
struct Sweeps {
    /// The `row_digest` with which every group's row has been sent. With any other, the groups must be swept, since
    /// their rows may have changed without an event.
    sent_with: Option<u64>,
    /// The sweep that sends the final rows of finite input.
    last: Option<Sweep>,
}

pub(super) struct GroupAggregate {
    setup: Arc<Setup>,
    groups: Groups,
    columns: Columns,
    sweeps: Sweeps,
    /// The sweep that brings the changelog up to date, and whether the options have changed again since it began.
    refresh: Option<(Sweep, bool)>,
    /// The keys of the groups that rows have changed, and whose changes are not sent yet.
    touched: IndexSet<Box<[u8]>, foldhash::fast::RandomState>,
    hashes: Vec<u64>,
    old_row: RowBuffer,
    new_row: RowBuffer,
}

impl GroupAggregate {
    /// Whether no row of a batch can be refused, and no group evicted.
    fn fits(&mut self, tables: &mut Tables, rows: &Rows, partials: &Partials) -> bool {
        let room = self.setup.limits.max_keys.saturating_sub(tables.len(MAIN));
        if partials.len() > room {
            let mut new = 0;
            for (place, (key, _)) in partials.iter().enumerate() {
                tables.prefetch(&self.hashes, place);
                new += usize::from(tables.get(tables.key(MAIN, key)).is_none());
            }
            if new > room {
                return false;
            }
        }
        !self.groups.may_overflow(tables, partials)
            || partials.iter().all(|(key, partial)| {
                let more = partial.values.iter().map(|value| value.size()).max().unwrap_or(0);
                self.groups.has_room_for(tables, rows, tables.key(MAIN, key), more)
            })
    }

    fn merge(&mut self, tables: &mut Tables, rows: &Rows, partials: &Partials, now: Micros, output: &mut Output) {
        let mut scope = Scope::new(now);
        for (place, (key, partial)) in partials.iter().enumerate() {
            tables.prefetch(&self.hashes, place);
            let key = tables.key(MAIN, key);
            if self.setup.finite {
                self.groups.merge_and_store(tables, rows, key, partial, now);
            } else if self.groups.touch(tables, rows, key, now).is_ok() {
                self.groups.merge(tables, rows, partial);
                scope.reset();
                self.send_and_store(tables, key, &scope, output);
            }
        }
    }

    fn add_rows(&mut self, tables: &mut Tables, rows: &Rows, batch: &Batch, now: Micros, output: &mut Output) {
        let (mut scope, mut scratch) = (Scope::new(now), Scratch::default());
        for event in batch.iter() {
            scope.reset();
            if let Err(why) = self.add(tables, rows, event, (&scope, &mut scratch), output) {
                output.reject(event, &why);
            }
        }
        self.send_touched(tables, now, output);
    }

    fn add(
        &mut self,
        tables: &mut Tables,
        rows: &Rows,
        event: Event,
        (scope, scratch): (&Scope, &mut Scratch),
        output: &mut Output,
    ) -> Result<(), String> {
        let now = scope.now();
        let row = rows.read(event, scope, now, scratch)?;
        let (inputs, key) = (row.inputs.unwrap_or_default(), tables.key(MAIN, &scratch.key));
        while let Some(victim) = self.groups.open(tables, rows, key, now)? {
            // The victim may have changes that must be sent before it is forgotten.
            if self.touched.is_empty() {
                self.groups.keyed.forget(tables, &victim);
            } else {
                self.send_touched(tables, now, output);
            }
        }
        self.groups.check_room(tables, rows, inputs)?;
        self.groups.add(tables, rows, inputs, row.sign);
        self.groups.store(tables, key);
        if !self.setup.finite && !self.touched.contains(key.bytes()) {
            self.touched.insert(key.bytes().into());
        }
        Ok(())
    }

    fn send_touched(&mut self, tables: &mut Tables, now: Micros, output: &mut Output) {
        let mut scope = Scope::new(now);
        for key in std::mem::take(&mut self.touched) {
            let key = tables.key(MAIN, &key);
            if self.groups.load(tables, &self.setup.rows, key) {
                scope.reset();
                self.send_and_store(tables, key, &scope, output);
            }
        }
    }

    #[inline]
    fn send_and_store(&mut self, tables: &mut Tables, key: Key, scope: &Scope, output: &mut Output) {
        self.send(tables, key.bytes(), scope, output);
        let rows = self.groups.group.rows;
        if rows < 0 {
            self.setup.unmatched.add(rows.unsigned_abs());
        }
        if rows < 0 || (rows == 0 && key.bytes() != NO_KEYS) {
            self.groups.remove(tables, key);
        } else {
            self.groups.store(tables, key);
        }
    }

    /// Sends the rows that turn the group's last sent row into its present one, and returns whether there were any.
    #[inline]
    fn send(&mut self, tables: &mut Tables, key: &[u8], scope: &Scope, output: &mut Output) -> bool {
        let (rows, shown) = (self.groups.group.rows, &self.groups.group.shown);
        if rows == 0 && shown == FINAL_ROW_SENT {
            return false;
        }
        let has_old = !shown.is_empty() && self.columns.unpack(shown, &mut self.old_row).is_some();
        let has_new = (rows > 0 || (rows == 0 && key == NO_KEYS))
            && self.groups.finish(tables, &self.setup.rows, key, scope, &mut self.new_row).unwrap_or_else(|why| {
                output.report(None, &why);
                false
            });
        let (old, new) = (has_old.then_some(&self.old_row), has_new.then_some(&self.new_row));
        if old == new {
            return false;
        }
        let changes = match (old, new) {
            _ if self.setup.finite => [(RowKind::Plain, None), (RowKind::Plain, new)],
            (Some(_), Some(_)) => [(RowKind::Before, old), (RowKind::After, new)],
            _ => [(RowKind::Delete, old), (RowKind::Insert, new)],
        };
        for (kind, row) in changes.into_iter().filter_map(|(kind, row)| Some((kind, row?))) {
            if let Err(why) = output.emit_members(OUT, kind, None, |out| row.copy_to(out)) {
                output.report(None, &why);
            }
        }
        match new.filter(|_| !self.setup.finite) {
            Some(row) => self.columns.pack(|| row.members(), &mut self.groups.group.shown),
            None => self.groups.group.shown.clear(),
        }
        true
    }

    /// Sends the rows of the groups in a sweep's next step.
    fn send_some(&mut self, tables: &mut Tables, sweep: &mut Sweep, now: Micros, output: &mut Output) {
        let (setup, mut scope) = (self.setup.clone(), Scope::new(now));
        for key in sweep.step(tables).iter() {
            let key = tables.key(MAIN, key);
            scope.reset();
            if self.groups.load(tables, &setup.rows, key)
                && self.send(tables, key.bytes(), &scope, output)
                && !setup.finite
            {
                self.groups.store(tables, key);
            }
        }
    }

    fn request_refresh(&mut self) {
        self.sweeps.sent_with = None;
        match &mut self.refresh {
            // Beginning again at each change could keep the last keys from ever being reached.
            Some((_, is_outdated)) => *is_outdated = true,
            None => self.refresh = Some((Sweep::default(), false)),
        }
    }

    fn continue_refresh(&mut self, tables: &mut Tables, now: Micros, output: &mut Output) {
        let Some((mut sweep, is_outdated)) = self.refresh.take() else { return };
        let is_outdated = is_outdated && sweep.has_begun();
        self.send_some(tables, &mut sweep, now, output);
        if !sweep.is_done() {
            self.refresh = Some((sweep, is_outdated));
        } else if is_outdated {
            self.request_refresh();
        } else {
            self.sweeps.sent_with = Some(self.setup.row_digest);
        }
    }

    /// Clears the groups after the last final row. Those rows cannot be retracted, so a later run must not count their
    /// events again.
    fn continue_final_rows(&mut self, tables: &mut Tables, now: Micros, output: &mut Output) -> Progress {
        let mut sweep = self.sweeps.last.take().unwrap_or_else(Sweep::at_end_of_input);
        self.send_some(tables, &mut sweep, now, output);
        if !sweep.is_done() {
            self.sweeps.last = Some(sweep);
            return Progress::More;
        }
        self.groups.keyed.clear(tables);
        self.add_only_group(tables, FINAL_ROW_SENT, now);
        Progress::Done
    }

    /// An aggregate without keys has a row even if no event arrived. Returns whether that group was missing.
    fn add_only_group(&mut self, tables: &mut Tables, shown: &[u8], now: Micros) -> bool {
        let (rows, key) = (&self.setup.rows, tables.key(MAIN, NO_KEYS));
        let is_missing = rows.aggregation.keys.is_empty() && tables.len(MAIN) == 0;
        if is_missing && self.groups.touch(tables, rows, key, now).is_ok() {
            self.groups.group.shown = shown.into();
            self.groups.store(tables, key);
        }
        is_missing
    }
}

impl KeyedOperator for GroupAggregate {
    type Setup = Setup;

    fn import(_: &Setup, log: Log, tables: &mut Tables) -> Option<()> {
        Groups::import(log, tables, |_, _, _| {})
    }

    fn open(setup: Arc<Setup>, tables: &mut Tables) -> Result<GroupAggregate, String> {
        let groups = Groups::new(&setup.rows, &setup.signature, &setup.limits, tables)?;
        let mut sweeps: Sweeps =
            tables.header(HEADER).and_then(|text| serde_json::from_slice(text).ok()).unwrap_or_default();
        if setup.finite || tables.len(MAIN) == 0 {
            sweeps.sent_with = Some(setup.row_digest).filter(|_| !setup.finite);
        }
        sweeps.last.take_if(|_| !setup.finite);
        let is_outdated = !setup.finite && sweeps.sent_with != Some(setup.row_digest);
        let (refresh, touched, hashes, old_row, new_row) = Default::default();
        let columns = Columns::open(tables)?;
        let mut aggregate =
            GroupAggregate { setup, groups, columns, sweeps, refresh, touched, hashes, old_row, new_row };
        if is_outdated {
            aggregate.request_refresh();
        }
        Ok(aggregate)
    }

    fn notice(&self) -> Option<String> {
        self.groups.notice(&self.setup.rows)
    }

    fn reconfigure(&mut self, setup: Arc<Setup>) {
        self.groups.keyed.limits = setup.limits.clone();
        self.setup = setup;
        if !self.setup.finite {
            self.request_refresh();
        }
    }

    fn process(&mut self, tables: &mut Tables, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let setup = self.setup.clone();
        self.groups.keyed.expire(tables, batch.len(), now);
        let partials = batch.summary::<Summary>().map(|summary| &summary.partials);
        self.hashes.clear();
        self.hashes.extend(partials.into_iter().flat_map(Partials::iter).map(|(key, _)| tables.key(MAIN, key).hash()));
        match partials.filter(|partials| self.fits(tables, &setup.rows, partials)) {
            Some(partials) => self.merge(tables, &setup.rows, partials, now, output),
            None => self.add_rows(tables, &setup.rows, batch, now, output),
        }
    }

    /// At a timer, one step of a sweep is enough, so that events are taken between the steps.
    fn signal(&mut self, tables: &mut Tables, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        self.groups.keyed.expire(tables, 0, now);
        if signal != Signal::Timer && self.add_only_group(tables, &[], now) && !self.setup.finite {
            self.request_refresh();
        }
        if signal != Signal::Timer && self.setup.finite {
            return self.continue_final_rows(tables, now, output);
        }
        self.continue_refresh(tables, now, output);
        if signal != Signal::Timer && self.refresh.is_some() { Progress::More } else { Progress::Done }
    }

    fn timer(&self) -> Option<Micros> {
        self.refresh.as_ref().map(|_| 0).or_else(|| self.groups.keyed.timer(SECOND))
    }

    fn flush(&mut self, tables: &mut Tables) {
        self.groups.flush(tables);
        self.columns.flush(tables);
        tables.set_header(HEADER, serde_json::to_vec(&self.sweeps).unwrap_or_default());
    }
}
