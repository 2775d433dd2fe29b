//! The serial half of a windowed aggregate. Results are as if the watermark moved after every single row.

use std::sync::Arc;

use super::groups::Groups;
use super::local::Summary;
use super::open_windows::OpenWindows;
use super::partials::Partial;
use super::rows::{InputRow, MAX_ROWS_PER_CALL, Rows, Scratch, set_start};
use super::signature::Signature;
use crate::keyed::{KeyLimits, KeyedOperator, Log, MAIN, time_of};
use crate::sql::step::{Window, WindowKind};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, OUT, Output, RowBuffer, RowKind};
use headgate_model::expr::Scope;
use headgate_model::node::watermark::{Inputs, LATE, Watermark, WatermarkSetup};
use headgate_model::node::{Progress, Signal};
use headgate_state::Tables;

pub(super) struct Setup {
    pub rows: Rows,
    pub limits: KeyLimits,
    pub signature: Signature,
    pub watermark: WatermarkSetup,
}

impl Setup {
    fn has_sessions(&self) -> bool {
        self.rows.aggregation.window.as_ref().is_some_and(|window| window.kind == WindowKind::Session)
    }
}

pub(super) struct WindowAggregate {
    setup: Arc<Setup>,
    /// The open groups, by the window's start and the group's key.
    groups: Groups,
    open: OpenWindows,
    watermark: Watermark,
}

impl WindowAggregate {
    /// Opens the group, lets `change` add to it, and stores it.
    #[inline]
    fn update(
        &mut self,
        tables: &mut Tables,
        (key, end): (&[u8], Micros),
        now: Micros,
        change: impl FnOnce(&mut Groups, &mut Tables, &Rows),
    ) -> Result<(), String> {
        let key = tables.key(MAIN, key);
        self.groups.touch(tables, &self.setup.rows, key, now)?;
        if self.groups.group.end.replace(end).is_none() {
            self.open.list(tables, end, key.bytes());
        }
        change(&mut self.groups, tables, &self.setup.rows);
        self.groups.store(tables, key);
        Ok(())
    }

    /// Merges a whole batch from its summary. Returns false, and merges nothing, if a row may be late or exceed a
    /// limit.
    fn merge(&mut self, tables: &mut Tables, window: &Window, summary: &Summary, now: Micros) -> bool {
        let (Setup { rows, limits, .. }, partials) = (&*self.setup, &summary.partials);
        let mut key = Vec::new();
        let follows_rows = window.attribute.is_none_or(|attribute| attribute.is_ordered);
        let is_timely = self.watermark.policy.lateness.is_none_or(|lateness| {
            summary.first_end > self.watermark.time && (summary.lag < lateness || !follows_rows)
        });
        if !is_timely || tables.len(MAIN) + partials.len() * (window.size / window.slide) as usize > limits.max_keys {
            return false;
        }
        if self.groups.may_overflow(tables, partials) {
            // Several partial groups may add to one window.
            let more = partials.distinct_values();
            for (own, _) in partials.iter() {
                own.clone_into(&mut key);
                for start in window.starts(time_of(own)) {
                    set_start(&mut key, start);
                    if !self.groups.has_room_for(tables, rows, tables.key(MAIN, &key), more) {
                        return false;
                    }
                }
            }
        }
        for (own, partial) in partials.iter() {
            own.clone_into(&mut key);
            for start in window.starts(time_of(own)) {
                set_start(&mut key, start);
                // There is room for the group, as was checked above.
                let _ = self.update(tables, (&key, start + window.size), now, |groups, tables, rows| {
                    groups.merge(tables, rows, partial)
                });
            }
        }
        for (input, time) in &summary.latest {
            let index = self.watermark.index_of(0, input.clone());
            self.watermark.advance(index, *time, now);
        }
        true
    }

    /// Adds a row to those of its windows that are open. Returns false if the row is late for all of them.
    fn add(
        &mut self,
        tables: &mut Tables,
        window: &Window,
        (row, time): (&InputRow, Micros),
        key: &mut [u8],
        now: Micros,
    ) -> Result<bool, String> {
        let Some(inputs) = row.inputs else { return Ok(true) };
        let (closed, count) = (self.watermark.time, tables.len(MAIN));
        let mut room = self.setup.limits.max_keys.saturating_sub(count);
        let open = || window.starts(window.last_start(time)).filter(|start| start + window.size > closed);
        // Limits are checked first, so that a rejected row is added to none of its windows.
        for start in open() {
            set_start(key, start);
            if self.groups.load(tables, &self.setup.rows, tables.key(MAIN, key)) {
                self.groups.check_room(tables, &self.setup.rows, inputs)?;
            } else {
                let full = || format!("there are already {count} groups in open windows; raise `max_keys`");
                room = room.checked_sub(1).ok_or_else(full)?;
            }
        }
        for start in open() {
            set_start(key, start);
            self.update(tables, (key, start + window.size), now, |groups, tables, rows| {
                groups.add(tables, rows, inputs, 1)
            })?;
        }
        Ok(open().next().is_some())
    }

    /// Adds a row to its session, and merges the sessions that the row bridges. Returns false if the row is late.
    fn add_to_session(
        &mut self,
        tables: &mut Tables,
        gap: Micros,
        (row, time): (&InputRow, Micros),
        key: &mut [u8],
        now: Micros,
    ) -> Result<bool, String> {
        let mut near = |before| self.open.session_before(tables, key, before).filter(|&(_, end)| end >= time);
        // Sessions are at least a gap long, so a row touches two at most.
        let later = near(time + gap + 1);
        let earlier = later.filter(|&(start, _)| start >= time).and_then(|(start, _)| near(start));
        let start = earlier.or(later).map_or(time, |(start, _)| start.min(time));
        let end = later.map_or(time, |(_, end)| end).max(time + gap);
        if end <= self.watermark.time {
            return Ok(row.inputs.is_none());
        }
        let joined = earlier.into_iter().chain(later).map(|(start, _)| start);
        for (old, inputs) in joined.clone().filter_map(|old| Some((old, row.inputs?))) {
            set_start(key, old);
            if self.groups.load(tables, &self.setup.rows, tables.key(MAIN, key)) {
                self.groups.check_room(tables, &self.setup.rows, inputs)?;
            }
        }
        let mut absorbed = Vec::new();
        for old in joined.filter(|&old| old != start) {
            set_start(key, old);
            self.open.set_session(tables, key, None);
            if self.groups.load(tables, &self.setup.rows, tables.key(MAIN, key)) {
                absorbed.push(self.groups.take(tables, tables.key(MAIN, key)));
            }
        }
        set_start(key, start);
        self.update(tables, (key, end), now, |groups, tables, rows| {
            for (count, values) in &absorbed {
                groups.merge(tables, rows, Partial { rows: *count, values });
            }
            if let Some(inputs) = row.inputs {
                groups.add(tables, rows, inputs, 1);
            }
        })?;
        self.open.set_session(tables, key, Some(end));
        Ok(true)
    }

    /// Sends the rows of up to `limit` groups whose windows end by `until`.
    fn close(
        &mut self,
        tables: &mut Tables,
        until: Micros,
        limit: usize,
        now: Micros,
        output: &mut Output,
    ) -> Progress {
        if self.open.first_end().is_none_or(|end| end > until) {
            return Progress::Done;
        }
        let (setup, mut scope, mut row) = (&*self.setup, Scope::new(now), RowBuffer::default());
        for _ in 0..limit {
            let Some((listed, key)) = self.open.pop(tables, until) else { return Progress::Done };
            if !self.groups.load(tables, &setup.rows, tables.key(MAIN, &key)) {
                continue;
            } else if let Some(end) = self.groups.group.end.filter(|&end| end != listed) {
                self.open.list(tables, end, &key);
                continue;
            }
            scope.reset();
            let has_row = if self.groups.group.rows > 0 {
                self.groups.finish(tables, &setup.rows, &key, &scope, &mut row)
            } else {
                Ok(false)
            };
            let mut send = || output.emit_members(OUT, RowKind::Plain, None, |out| row.copy_to(out));
            let sent = has_row.and_then(|has_row| if has_row { send() } else { Ok(()) });
            if let Err(why) = sent {
                output.report(None, &why);
            }
            self.groups.remove(tables, tables.key(MAIN, &key));
            if setup.has_sessions() {
                self.open.set_session(tables, &key, None);
            }
        }
        Progress::More
    }

    fn take_rows(
        &mut self,
        tables: &mut Tables,
        setup: &Setup,
        window: &Window,
        batch: &Batch,
        now: Micros,
        output: &mut Output,
    ) {
        let mut scope = Scope::new(now);
        let mut scratch = Scratch::default();
        let mut inputs = Inputs::default();
        for event in batch.iter() {
            scope.reset();
            let taken = setup.rows.read(event, &scope, now, &mut scratch).and_then(|row| {
                let Some(time) = row.time else { return Ok(true) };
                let added = match window.kind {
                    WindowKind::Session => {
                        self.add_to_session(tables, window.size, (&row, time), &mut scratch.key, now)
                    }
                    _ => self.add(tables, window, (&row, time), &mut scratch.key, now),
                };
                // A row rejected for lack of room still advances the watermark, since only closing windows makes room.
                self.watermark.observe(&mut inputs, (0, batch, event), time, now);
                added
            });
            match taken {
                Ok(true) => {}
                Ok(false) => output.forward(LATE, event),
                Err(why) => output.reject(event, &why),
            }
            // A closed session must not be joined, and a closed window must not take up room.
            if window.kind == WindowKind::Session || tables.len(MAIN) * 2 > setup.limits.max_keys {
                self.close(tables, self.watermark.time, usize::MAX, now, output);
            }
        }
    }
}

impl KeyedOperator for WindowAggregate {
    type Setup = Setup;

    fn import(setup: &Setup, log: Log, tables: &mut Tables) -> Option<()> {
        let mut open = OpenWindows::default();
        Groups::import(log, tables, |tables, key, end| {
            open.list(tables, end, key);
            if setup.has_sessions() {
                open.set_session(tables, key, Some(end));
            }
        })
    }

    fn open(setup: Arc<Setup>, tables: &mut Tables) -> Result<WindowAggregate, String> {
        let groups = Groups::new(&setup.rows, &setup.signature, &setup.limits, tables)?;
        let watermark = Watermark::new(groups.signature.watermark, &setup.watermark);
        Ok(WindowAggregate { setup, groups, open: OpenWindows::new(tables), watermark })
    }

    fn notice(&self) -> Option<String> {
        self.groups.notice(&self.setup.rows)
    }

    fn reconfigure(&mut self, setup: Arc<Setup>) {
        self.groups.keyed.limits = setup.limits.clone();
        self.watermark.reconfigure(&setup.watermark);
        self.setup = setup;
    }

    fn process(&mut self, tables: &mut Tables, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let setup = self.setup.clone();
        let Some(window) = &setup.rows.aggregation.window else { return };
        self.groups.keyed.expire(tables, batch.len(), now);
        if window.kind == WindowKind::Session {
            self.close(tables, self.watermark.time, usize::MAX, now, output);
        }
        self.watermark.begin(0, batch, now);
        if !batch.summary().is_some_and(|summary| self.merge(tables, window, summary, now)) {
            self.take_rows(tables, &setup, window, batch, now, output);
        }
        self.close(tables, self.watermark.time, MAX_ROWS_PER_CALL, now, output);
        self.watermark.publish(now);
    }

    fn signal(&mut self, tables: &mut Tables, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        self.groups.keyed.expire(tables, 0, now);
        self.watermark.follow(signal, self.open.first_end(), now, |until| OpenWindows::last_end(tables, until));
        if matches!(signal, Signal::End { .. }) {
            return self.close(tables, Micros::MAX, MAX_ROWS_PER_CALL, now, output);
        }
        self.watermark.publish(now);
        self.close(tables, self.watermark.time, MAX_ROWS_PER_CALL, now, output)
    }

    fn timer(&self) -> Option<Micros> {
        self.groups.keyed.timer(0).or_else(|| self.watermark.due(self.open.first_end()?))
    }

    fn input_watermark(&self, port: usize) -> Option<Micros> {
        self.watermark.signalled(port)
    }

    fn output_watermark(&self) -> Option<Micros> {
        Some(self.open.closed_until(self.watermark.time))
    }

    fn suspend_idle_timeouts(&mut self, now: Micros) {
        self.watermark.restart_idle_timeouts(now);
    }

    fn flush(&mut self, tables: &mut Tables) {
        self.groups.signature.watermark = self.watermark.stored();
        self.groups.flush(tables);
    }
}
