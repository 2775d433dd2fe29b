//! Takes the rows of both sides, and hands each to the store of its kind of join.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::backlog::{Arrival, Backlog, Cursor};
use super::by_key::RowsByKey;
use super::by_time::RowsByTime;
use super::emitter::Emitter;
use super::layout::{Layout, StoredFields};
use super::setup::Setup;
use crate::keyed::{DAMAGED, KeyedOperator, MAX_KEY_BYTES, write_canonical};
use crate::sql::run::calc::passes;
use crate::sql::run::signature::Signature;
use crate::sql::step::{JoinKind, SqlExpr};
use headgate_data::event::time::{LastMinute, Micros, SECOND};
use headgate_data::event::{Batch, Event, Output};
use headgate_model::expr::{Row, Scope, Value};
use headgate_model::node::watermark::{Inputs, LATE, Watermark};
use headgate_model::node::{Progress, Signal};
use headgate_state::Tables;

const HEADER: &str = "join";

/// Its serde form is part of the store's format.
#[derive(Default, Deserialize, Serialize)]
struct Header {
    fields: [StoredFields; 2],
    backlog: Backlog,
    next_number: u64,
}

enum Store {
    ByKey(RowsByKey),
    ByTime(RowsByTime, Watermark),
}

pub(in crate::sql::run) struct JoinOperator {
    setup: Arc<Setup>,
    signature: Signature,
    layouts: Arc<[Layout; 2]>,
    /// The fields that the stored rows lack.
    added: Vec<String>,
    store: Store,
    backlog: Backlog,
}

/// What is kept from one row of a batch to the next.
#[derive(Default)]
struct Scratch {
    key: Vec<u8>,
    row: Vec<u8>,
    minutes: [LastMinute; 2],
    inputs: Inputs,
}

/// Replaces `out` with the key, and returns false if a part of it is NULL, which equals nothing.
#[inline]
fn write_join_key<'a>(keys: &'a [SqlExpr], row: &Row<'a>, out: &mut Vec<u8>) -> Result<bool, String> {
    out.clear();
    for key in keys {
        let start = out.len();
        write_canonical(&key.term, row, out).map_err(|fault| format!("the key `{}`: {fault}", key.text))?;
        match &out[start..] {
            b"null" => return Ok(false),
            // Text that spells a number equals that number, as when a CSV file is joined to JSON.
            [b'"', digits @ .., _] if spells_number(digits) => {
                out.pop();
                out.remove(start);
            }
            _ => {}
        }
        out.push(b',');
    }
    if out.len() > MAX_KEY_BYTES { Err("the key is longer than 1 MiB".into()) } else { Ok(true) }
}

/// Whether the text is how a key spells some number. `007` and `1.50` are not, and stay apart from `7` and `1.5`.
#[inline]
fn spells_number(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, fraction) = unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let has_fraction = matches!(fraction, [b'.', digits @ .., b'1'..=b'9'] if digits.iter().all(u8::is_ascii_digit));
    matches!(whole, [b'0'] | [b'1'..=b'9', ..])
        && (fraction.is_empty() || has_fraction)
        && text != b"-0"
        && !matches!(Value::of_number(text), Value::Float(number) if !number.is_finite())
}

impl Store {
    #[inline]
    fn join(&mut self, tables: &mut Tables, emitter: &mut Emitter, arrival: &Arrival, cursor: &mut Cursor) -> Progress {
        match self {
            Store::ByKey(rows) => rows.join(tables, emitter, arrival, cursor),
            Store::ByTime(rows, _) => rows.join(tables, emitter, arrival, cursor),
        }
    }
}

impl JoinOperator {
    #[inline]
    fn take(
        &mut self,
        tables: &mut Tables,
        emitter: &mut Emitter,
        (side, batch, event): (usize, &Batch, Event),
        (scope, scratch): (&Scope, &mut Scratch),
    ) -> Result<(), String> {
        let (setup, row) = (emitter.setup, Row::new(event, scope));
        let (own, mut time) = (&setup.join.sides[side], Ok((0, false)));
        // A row that the filter drops still moves the watermark.
        if let (Store::ByTime(_, watermark), Some(times)) = (&mut self.store, &setup.join.times) {
            time =
                times.sides[side].read(&row, watermark.latest_allowed(scope.now()), &mut scratch.minutes).map(|time| {
                    let is_late = time.own < watermark.time;
                    watermark.observe(&mut scratch.inputs, (side, batch, event), time.reached, scope.now());
                    (time.own, is_late)
                });
        }
        if !passes("WHERE", &own.filter, &row)? {
            return Ok(());
        }
        let ((time, is_late), has_key) = (time?, write_join_key(&own.keys, &row, &mut scratch.key)?);
        scratch.row.clear();
        self.layouts[side].pack(event, &mut scratch.row);
        let arrival = Arrival { side, kind: event.kind(), time, key: &scratch.key, row: &scratch.row };
        match &mut self.store {
            _ if is_late => {
                emitter.output.forward(LATE, event);
                return Ok(());
            }
            _ if !has_key => {
                if setup.keeps_alone(side) {
                    emitter.send(arrival.kind, side, arrival.row, b"");
                }
                return Ok(());
            }
            Store::ByKey(rows) => rows.admit(tables, setup, &arrival)?,
            Store::ByTime(..) => RowsByTime::admit(tables, setup)?,
        }
        if self.backlog.is_empty()
            && self.store.join(tables, emitter, &arrival, &mut self.backlog.cursor) == Progress::Done
        {
            self.backlog.cursor = Cursor::default();
        } else {
            self.backlog.push(tables, &arrival);
        }
        Ok(())
    }

    /// Joins the rows that have waited, and then frees those that are due. A row that waits may need any of them.
    fn catch_up(&mut self, tables: &mut Tables, emitter: &mut Emitter) -> Progress {
        while let Some(bytes) = self.backlog.front(tables) {
            let Some(arrival) = Arrival::read(&bytes) else {
                tables.fail("a row that waits to be joined is damaged");
                return Progress::Done;
            };
            if emitter.is_spent()
                || self.store.join(tables, emitter, &arrival, &mut self.backlog.cursor) == Progress::More
            {
                return Progress::More;
            }
            emitter.spend(0);
            self.backlog.pop(tables);
        }
        match &mut self.store {
            Store::ByKey(rows) => rows.expire(tables, emitter.setup, 0, emitter.now()),
            Store::ByTime(rows, watermark) => {
                watermark.publish(emitter.now());
                return rows.free(tables, emitter, watermark.time);
            }
        }
        Progress::Done
    }

    fn event_time(&self) -> Option<&Watermark> {
        if let Store::ByTime(_, watermark) = &self.store { Some(watermark) } else { None }
    }
}

impl KeyedOperator for JoinOperator {
    type Setup = Setup;

    fn open(setup: Arc<Setup>, tables: &mut Tables) -> Result<JoinOperator, String> {
        let signature = setup.signature.open_unless(tables, tables.is_empty())?;
        let stored = tables.header(HEADER).filter(|_| !tables.is_empty()).map(serde_json::from_slice).transpose();
        let Header { fields: [left, right], backlog, next_number } = stored.map_err(|_| DAMAGED)?.unwrap_or_default();
        let sides = [Layout::new(&setup.join.sides[0], left), Layout::new(&setup.join.sides[1], right)];
        let mut added = Vec::new();
        for ((_, own), retracts) in sides.iter().zip(setup.retracts).filter(|_| !tables.is_empty()) {
            if retracts && !own.is_empty() {
                return Err(format!("its stored rows lack {}, so a changelog could not retract them", own.join(", ")));
            }
            added.extend_from_slice(own);
        }
        let store = match &setup.watermark {
            Some(own) => Store::ByTime(RowsByTime::new(next_number, tables), Watermark::new(signature.watermark, own)),
            None => Store::ByKey(RowsByKey::new(&setup, tables)),
        };
        Ok(JoinOperator { setup, signature, layouts: Arc::new(sides.map(|(layout, _)| layout)), added, store, backlog })
    }

    fn notice(&self) -> Option<String> {
        let added = self.added.join(", ");
        (!added.is_empty()).then(|| format!("the join did not keep {added} so far, so its stored rows have NULL there"))
    }

    fn reconfigure(&mut self, setup: Arc<Setup>) {
        match (&mut self.store, &setup.watermark) {
            (Store::ByKey(rows), _) => rows.keyed.limits = setup.limits.unchecked(),
            (Store::ByTime(_, watermark), Some(own)) => watermark.reconfigure(own),
            (Store::ByTime(..), None) => {}
        }
        self.setup = setup;
    }

    fn process(&mut self, tables: &mut Tables, side: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let (setup, layouts) = (self.setup.clone(), self.layouts.clone());
        let mut emitter = Emitter::new(&setup, &layouts, (batch.len(), now), output);
        let (mut scope, mut scratch) = (Scope::new(now), Scratch::default());
        match &mut self.store {
            Store::ByTime(_, watermark) => watermark.begin(side, batch, now),
            Store::ByKey(rows) if self.backlog.is_empty() => rows.expire(tables, &setup, batch.len(), now),
            Store::ByKey(_) => {}
        }
        for event in batch.iter() {
            scope.reset();
            if let Err(why) = self.take(tables, &mut emitter, (side, batch, event), (&scope, &mut scratch)) {
                emitter.output.reject(event, &why);
            }
        }
        self.catch_up(tables, &mut emitter);
    }

    fn signal(&mut self, tables: &mut Tables, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        let (setup, layouts) = (self.setup.clone(), self.layouts.clone());
        let mut emitter = Emitter::new(&setup, &layouts, (0, now), output);
        if let Store::ByTime(rows, watermark) = &mut self.store {
            watermark.follow(signal, rows.first_end(&setup), now, |until| RowsByTime::last_end(tables, &setup, until));
        }
        if self.catch_up(tables, &mut emitter) == Progress::More {
            return Progress::More;
        }
        let is_inner = setup.join.pairing.kind == JoinKind::Inner;
        match &mut self.store {
            _ if !matches!(signal, Signal::End { last: true, .. }) => Progress::Done,
            Store::ByKey(rows) if setup.finite && !is_inner => rows.send_unmatched(tables, &mut emitter),
            Store::ByKey(_) => Progress::Done,
            Store::ByTime(rows, _) if is_inner => {
                tables.clear();
                *rows = RowsByTime::new(0, tables);
                Progress::Done
            }
            Store::ByTime(rows, _) => rows.free(tables, &mut emitter, Micros::MAX),
        }
    }

    fn timer(&self) -> Option<Micros> {
        match &self.store {
            _ if !self.backlog.is_empty() => Some(0),
            Store::ByKey(rows) => rows.keyed.timer(SECOND),
            Store::ByTime(rows, watermark) => watermark.due(rows.first_end(&self.setup)?),
        }
    }

    fn input_watermark(&self, port: usize) -> Option<Micros> {
        self.event_time()?.signalled(port)
    }

    /// A row that is yet to be sent is made of rows that are stored or yet to come.
    fn output_watermark(&self) -> Option<Micros> {
        let Store::ByTime(rows, watermark) = &self.store else { return None };
        self.backlog.is_empty().then(|| watermark.time.min(rows.oldest().unwrap_or(Micros::MAX)))
    }

    fn lagging_port(&self) -> Option<usize> {
        self.event_time()?.lagging_port()
    }

    fn suspend_idle_timeouts(&mut self, now: Micros) {
        if let Store::ByTime(_, watermark) = &mut self.store {
            watermark.restart_idle_timeouts(now);
        }
    }

    fn flush(&mut self, tables: &mut Tables) {
        let mut header = Header { fields: self.layouts.each_ref().map(Layout::stored_fields), ..Header::default() };
        match &self.store {
            Store::ByKey(rows) => rows.keyed.flush(tables),
            Store::ByTime(rows, watermark) => {
                (header.next_number, self.signature.watermark) = (rows.next_number, watermark.stored())
            }
        }
        std::mem::swap(&mut header.backlog, &mut self.backlog);
        tables.set_header(HEADER, serde_json::to_vec(&header).unwrap_or_default());
        self.backlog = header.backlog;
        self.signature.flush(tables);
    }
}
