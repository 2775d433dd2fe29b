//! Aggregates over a frame, and LAG. Rows wait until the watermark passes them, and are then sent in the order of their
//! times. All that is stored here is part of the store's format.
//!
//! A key is a group. In place of a last row it has the number of its next row, the number of the first row that it still
//! has, and the number of the first row of each frame. Those rows' inputs are in the map table.

use std::sync::Arc;

use super::datum::{read_value, write_order, write_value};
use super::groups::Groups;
use super::inputs::numbered;
use super::open_windows::OpenWindows;
use super::rows::{MAX_ROWS_PER_CALL, Rows, object_of, with_members, write_key};
use super::signature::Signature;
use crate::keyed::{KeyLimits, KeyedOperator, MAIN, MAP, OWN_TABLES, ordered_time, time_of};
use crate::sql::step::{Aggregation, Over};
use headgate_data::event::time::{LastMinute, Micros, SECOND};
use headgate_data::event::{Batch, Event, OUT, Output};
use headgate_model::expr::{Row, Scope, Value};
use headgate_model::node::watermark::{Inputs, LATE, Watermark, WatermarkSetup};
use headgate_model::node::{Progress, Signal};
use headgate_state::{Direction, Table, Tables, varint};

const HEADER: &str = "next row";
/// From a time, a key after its length, the order among ties and a number, to a [`Waiting`] row.
const WAITING: Table = Table::ordered(OWN_TABLES + 2);
/// In place of a call's id, this marks a key's earlier rows in the map table.
const HISTORY: u32 = u32::MAX;
const NUMBER_BYTES: usize = 8;

pub(super) struct Setup {
    over: Over,
    rows: Rows,
    watermark: Option<WatermarkSetup>,
    limits: KeyLimits,
    max_rows: usize,
    signature: Signature,
    /// How long after its last row a key is of no more use, if all its frames end that soon.
    lifetime: Option<Micros>,
}

impl Setup {
    pub fn new(
        over: Over,
        watermark: Option<WatermarkSetup>,
        (limits, max_rows): (KeyLimits, usize),
        signature: Signature,
    ) -> Setup {
        let reaches = || over.aggregates.iter().map(|aggregate| aggregate.preceding);
        let calls = over.aggregates.iter().map(|aggregate| aggregate.call.clone()).collect();
        let retracts = reaches().any(|reach| reach.is_some());
        let rows = Rows { aggregation: Aggregation { calls, ..Aggregation::default() }, retracts, max_future: 0 };
        let lifetime = reaches().try_fold(0, |longest, reach| Some(reach?.max(longest)));
        let lifetime = lifetime.filter(|_| over.is_range && over.lags.is_empty() && over.time.is_some());
        Setup { over, rows, watermark, limits, max_rows, signature, lifetime }
    }
}

/// A row with all that was worked out when it came.
struct Waiting<'a> {
    /// The input of each aggregate, and then the JSON of each LAG's value.
    inputs: &'a [u8],
    /// The JSON of each LAG's default.
    defaults: &'a [u8],
    row: &'a [u8],
}

impl Waiting<'_> {
    fn read(mut value: &[u8]) -> Waiting<'_> {
        let [inputs, defaults] = [(); 2].map(|()| varint::take_bytes(&mut value).unwrap_or_default());
        Waiting { inputs, defaults, row: value }
    }
}

fn nth_value(mut values: &[u8], place: usize) -> Value<'_> {
    std::iter::from_fn(|| read_value(&mut values)).nth(place).unwrap_or(Value::Null)
}

#[derive(Default)]
struct Scratch {
    key: Vec<u8>,
    listed: Vec<u8>,
    value: Vec<u8>,
    inputs: Vec<u8>,
    text: Vec<u8>,
    minutes: [LastMinute; 2],
    known_inputs: Inputs,
}

/// The frames of the key that is being worked on.
#[derive(Default)]
struct Frames {
    next: u64,
    first_kept: u64,
    starts: Vec<u64>,
    /// The prefix of the key's earlier rows, and then a row's number.
    key: Vec<u8>,
    record: Vec<u8>,
}

impl Frames {
    fn read(&mut self, groups: &mut Groups, count: usize) {
        let mut stored = &groups.group.shown[..];
        let mut next = || varint::take(&mut stored).unwrap_or_default();
        (self.next, self.first_kept) = (next(), next());
        self.starts.clear();
        self.starts.extend(std::iter::repeat_with(next).take(count));
        groups.map_prefix(HISTORY).clone_into(&mut self.key);
        self.key.extend([0; NUMBER_BYTES]);
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.clear();
        for number in [self.next, self.first_kept].iter().chain(&self.starts) {
            varint::put(out, *number);
        }
    }

    fn key_of(&mut self, number: u64) -> &[u8] {
        let start = self.key.len() - NUMBER_BYTES;
        self.key[start..].copy_from_slice(&number.to_be_bytes());
        &self.key
    }

    /// The time and the inputs of an earlier row.
    fn earlier<'a>(&mut self, tables: &mut Tables, number: u64, scope: &'a Scope) -> (Micros, &'a [u8]) {
        let key = tables.key(MAP, self.key_of(number));
        let record = scope.keep(tables.get(key).unwrap_or_default());
        (time_of(record), record.get(size_of::<Micros>()..).unwrap_or_default())
    }

    /// Adds a row to the key's frames.
    fn push(
        &mut self,
        tables: &mut Tables,
        (groups, setup): (&mut Groups, &Setup),
        (time, mut inputs): (Micros, &[u8]),
        scope: &Scope,
    ) {
        let values = scope.values(setup.over.aggregates.len());
        self.record.clear();
        self.record.extend(ordered_time(time));
        for (value, call) in values.iter_mut().zip(&setup.rows.aggregation.calls) {
            *value = read_value(&mut inputs).unwrap_or(Value::Null);
            if call.goes_by_arrival() {
                *value = numbered(self.next, *value, scope);
            }
            write_value(*value, &mut self.record);
        }
        groups.add(tables, &setup.rows, values, 1);
        if setup.rows.retracts || !setup.over.lags.is_empty() {
            self.record.extend_from_slice(inputs);
            self.key_of(self.next);
            tables.put(tables.key(MAP, &self.key), &self.record);
        }
        self.next += 1;
    }

    /// Takes the rows out of each frame that it no longer reaches back to.
    fn slide(&mut self, tables: &mut Tables, (groups, setup): (&mut Groups, &Setup), time: Micros, scope: &Scope) {
        let values = scope.values(self.starts.len());
        for (place, aggregate) in setup.over.aggregates.iter().enumerate() {
            let Some(reach) = aggregate.preceding else { continue };
            while self.starts[place] + if setup.over.is_range { 0 } else { reach.unsigned_abs() } + 1 < self.next {
                let (then, inputs) = self.earlier(tables, self.starts[place], scope);
                if setup.over.is_range && then >= time - reach {
                    break;
                }
                values[place] = nth_value(inputs, place);
                groups.add(tables, &setup.rows, values, -1);
                self.starts[place] += 1;
            }
            values[place] = Value::Null;
        }
    }

    fn drop_unneeded(&mut self, tables: &mut Tables, setup: &Setup) {
        let frames = self.starts.iter().zip(&setup.over.aggregates).filter(|(_, it)| it.preceding.is_some());
        let lags = setup.over.lags.iter().map(|lag| self.next.saturating_sub(lag.offset));
        let Some(needed) = frames.map(|(start, _)| *start).chain(lags).min() else { return };
        for number in std::mem::replace(&mut self.first_kept, needed)..needed {
            let key = tables.key(MAP, self.key_of(number));
            tables.remove(key);
        }
    }
}

pub(super) struct OverAggregate {
    setup: Arc<Setup>,
    groups: Groups,
    frames: Frames,
    watermark: Option<Watermark>,
    /// The keys that have a lifetime, by when it is over.
    ending: OpenWindows,
    /// The time of the first row that waits.
    first_waiting: Option<Micros>,
    next_number: u64,
    text: Vec<u8>,
}

impl OverAggregate {
    fn take(
        &mut self,
        tables: &mut Tables,
        (batch, event): (&Batch, Event),
        (scope, scratch): (&Scope, &mut Scratch),
        output: &mut Output,
    ) -> Result<(), String> {
        let (setup, row, now) = (self.setup.clone(), Row::new(event, scope), scope.now());
        let Scratch { key, listed, value, inputs, text, minutes, known_inputs } = scratch;
        let mut time = now;
        if let (Some(watermark), Some(own)) = (&mut self.watermark, &setup.over.time) {
            time = own.read(&row, watermark.latest_allowed(now), minutes)?.own;
            if time < watermark.time {
                output.forward(LATE, event);
                return Ok(());
            }
            watermark.observe(known_inputs, (0, batch, event), time, now);
        }
        for buffer in [&mut *key, listed, value, inputs] {
            buffer.clear();
        }
        write_key(&setup.over.keys, &row, key)?;
        for call in &setup.rows.aggregation.calls {
            write_value(call.input(&row, text).map_err(|fault| format!("{}: {fault}", call.argument.text))?, inputs);
        }
        for is_default in [false, true] {
            for formula in setup.over.lags.iter().map(|lag| if is_default { &lag.default } else { &lag.value }) {
                text.clear();
                formula.term.write_json(&row, text).map_err(|fault| format!("LAG({}): {fault}", formula.text))?;
                write_value(Value::Json(text), inputs);
            }
            varint::put_bytes(value, inputs);
            inputs.clear();
        }
        value.extend_from_slice(object_of(event, text));
        setup.limits.check_room(tables, key)?;
        if self.watermark.is_none() {
            self.send_level_rows(tables, (key, time), &[Waiting::read(value)], scope, output);
            return Ok(());
        } else if tables.len(WAITING) >= setup.max_rows {
            return Err(format!("{} rows already wait for the watermark; raise `max_keys`", tables.len(WAITING)));
        }
        listed.extend(ordered_time(time));
        varint::put_bytes(listed, key);
        write_order(&setup.over.ties, &row, listed)?;
        listed.extend(self.next_number.to_be_bytes());
        self.next_number += 1;
        tables.put(tables.key(WAITING, listed), value);
        self.first_waiting = Some(self.first_waiting.map_or(time, |first| first.min(time)));
        Ok(())
    }

    /// Sends rows of one key that all have the same frames.
    fn send_level_rows(
        &mut self,
        tables: &mut Tables,
        (key, time): (&[u8], Micros),
        rows: &[Waiting],
        scope: &Scope,
        output: &mut Output,
    ) {
        let (setup, frames, key) = (&*self.setup, &mut self.frames, tables.key(MAIN, key));
        let Over { aggregates, lags, .. } = &setup.over;
        if let Err(why) = self.groups.touch(tables, &setup.rows, key, scope.now()) {
            return output.report(None, &why);
        }
        frames.read(&mut self.groups, aggregates.len());
        let first = frames.next;
        for row in rows {
            frames.push(tables, (&mut self.groups, setup), (time, row.inputs), scope);
        }
        frames.slide(tables, (&mut self.groups, setup), time, scope);
        self.groups.look_up_results(tables, &setup.rows);
        for (Waiting { defaults, row, .. }, number) in rows.iter().zip(first..) {
            let columns = aggregates.iter().map(|it| &it.column).chain(lags.iter().map(|it| &it.column));
            let written = with_members(row, columns, &mut self.text, |place, out| {
                let value =
                    match place.checked_sub(aggregates.len()).map(|lag| (lag, number.checked_sub(lags[lag].offset))) {
                        None => self.groups.group.values[place].result(&aggregates[place].call, scope)?,
                        Some((_, Some(earlier))) => nth_value(frames.earlier(tables, earlier, scope).1, place),
                        Some((lag, None)) => nth_value(defaults, lag),
                    };
                value.write_json(out)
            });
            if let Err(why) =
                written.map_err(|fault| format!("OVER: {fault}")).and_then(|()| output.emit(OUT, None, &self.text))
            {
                output.report_with_event(row, &why);
            }
        }
        frames.drop_unneeded(tables, setup);
        frames.write(&mut self.groups.group.shown);
        if let Some(end) = setup.lifetime.map(|lifetime| time + lifetime + 1)
            && self.groups.group.end.replace(end).is_none()
        {
            self.ending.list(tables, end, key.bytes());
        }
        self.groups.store(tables, key);
    }

    /// The watermark from which on no row that is in time can come before this one, or be level with it.
    fn end_of(&self, time: Micros) -> Micros {
        time + Micros::from(self.setup.over.is_range || !self.setup.over.ties.is_empty())
    }

    fn send_due(
        &mut self,
        tables: &mut Tables,
        until: Micros,
        (events, now): (usize, Micros),
        output: &mut Output,
    ) -> Progress {
        let (mut scope, mut budget) = (Scope::new(now), MAX_ROWS_PER_CALL + 2 * events);
        while let Some(first) = self.first_waiting.filter(|&first| self.end_of(first) <= until) {
            if budget == 0 {
                return Progress::More;
            }
            scope.reset();
            let mut level = bumpalo::collections::Vec::<(&[u8], &[u8])>::new_in(scope.arena());
            self.first_waiting = None;
            let order = |listed: &[u8]| listed.len() - NUMBER_BYTES;
            tables.walk(WAITING, &ordered_time(first), b"", |listed, value| {
                let is_level =
                    |(own, _): &(&[u8], _)| self.setup.over.is_range && own[..order(own)] == listed[..order(listed)];
                if level.first().is_none_or(is_level) {
                    level.push((scope.keep(listed), scope.keep(value)));
                } else {
                    self.first_waiting = Some(time_of(listed));
                }
                self.first_waiting.is_none()
            });
            let Some(mut rest) = level.first().map(|(listed, _)| &listed[size_of::<Micros>()..]) else { break };
            let rows = scope.arena().alloc_slice_fill_iter(level.iter().map(|(_, value)| Waiting::read(value)));
            self.send_level_rows(
                tables,
                (varint::take_bytes(&mut rest).unwrap_or_default(), first),
                rows,
                &scope,
                output,
            );
            for (listed, value) in &level {
                tables.remove(tables.key(WAITING, listed));
                budget = budget.saturating_sub(1 + value.len() / 512);
            }
        }
        self.forget_ended_keys(tables, self.watermark.as_ref().map_or(Micros::MIN, |watermark| watermark.time), budget);
        Progress::Done
    }

    fn forget_ended_keys(&mut self, tables: &mut Tables, watermark: Micros, limit: usize) {
        for _ in 0..limit {
            let Some((listed, key)) = self.ending.pop(tables, watermark) else { return };
            match self.groups.load(tables, &self.setup.rows, tables.key(MAIN, &key)).then_some(self.groups.group.end) {
                Some(Some(end)) if end > listed => self.ending.list(tables, end, &key),
                Some(_) => self.groups.remove(tables, tables.key(MAIN, &key)),
                None => {}
            }
        }
    }

    fn watermark_time(&mut self, now: Micros) -> Micros {
        let Some(watermark) = &mut self.watermark else { return Micros::MIN };
        watermark.publish(now);
        watermark.time
    }
}

impl KeyedOperator for OverAggregate {
    type Setup = Setup;

    fn open(setup: Arc<Setup>, tables: &mut Tables) -> Result<OverAggregate, String> {
        setup.signature.open_unless(tables, tables.len(WAITING) == 0)?;
        let groups = Groups::new(&setup.rows, &setup.signature, &setup.limits.unchecked(), tables)?;
        Ok(OverAggregate {
            watermark: setup.watermark.as_ref().map(|own| Watermark::new(groups.signature.watermark, own)),
            ending: OpenWindows::new(tables),
            first_waiting: tables.first(WAITING).map(|(listed, _)| time_of(&listed)),
            next_number: tables.header(HEADER).and_then(|mut stored| varint::take(&mut stored)).unwrap_or_default(),
            frames: Frames::default(),
            text: Vec::new(),
            setup,
            groups,
        })
    }

    fn reconfigure(&mut self, setup: Arc<Setup>) {
        self.groups.keyed.limits = setup.limits.unchecked();
        if let (Some(watermark), Some(own)) = (&mut self.watermark, &setup.watermark) {
            watermark.reconfigure(own);
        }
        self.setup = setup;
    }

    fn process(&mut self, tables: &mut Tables, _: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let (mut scope, mut scratch) = (Scope::new(now), Scratch::default());
        self.groups.keyed.expire(tables, batch.len(), now);
        if let Some(watermark) = &mut self.watermark {
            watermark.begin(0, batch, now);
        }
        for event in batch.iter() {
            scope.reset();
            if let Err(why) = self.take(tables, (batch, event), (&scope, &mut scratch), output) {
                output.reject(event, &why);
            }
        }
        let until = self.watermark_time(now);
        self.send_due(tables, until, (batch.len(), now), output);
    }

    fn signal(&mut self, tables: &mut Tables, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        self.groups.keyed.expire(tables, 0, now);
        let (first_end, after) = (self.first_waiting.map(|first| self.end_of(first)), self.end_of(0));
        if let Some(watermark) = &mut self.watermark {
            watermark.follow(signal, first_end, now, |until| {
                let last =
                    tables.seek(WAITING, &ordered_time(until.saturating_add(1 - after)), b"", Direction::Backward);
                last.map(|(listed, _)| time_of(&listed) + after)
            });
        }
        let until = if matches!(signal, Signal::End { .. }) { Micros::MAX } else { self.watermark_time(now) };
        self.send_due(tables, until, (0, now), output)
    }

    fn timer(&self) -> Option<Micros> {
        let sending = self.watermark.as_ref().and_then(|watermark| watermark.due(self.end_of(self.first_waiting?)));
        self.groups.keyed.timer(SECOND).into_iter().chain(sending).min()
    }

    fn input_watermark(&self, port: usize) -> Option<Micros> {
        self.watermark.as_ref()?.signalled(port)
    }

    fn output_watermark(&self) -> Option<Micros> {
        Some(self.watermark.as_ref()?.time.min(self.first_waiting.unwrap_or(Micros::MAX)))
    }

    fn suspend_idle_timeouts(&mut self, now: Micros) {
        if let Some(watermark) = &mut self.watermark {
            watermark.restart_idle_timeouts(now);
        }
    }

    fn flush(&mut self, tables: &mut Tables) {
        let mut number = Vec::new();
        varint::put(&mut number, self.next_number);
        tables.set_header(HEADER, number);
        self.groups.signature.watermark = self.watermark.as_ref().and_then(Watermark::stored);
        self.groups.flush(tables);
    }
}
